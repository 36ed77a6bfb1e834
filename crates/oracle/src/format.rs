//! Element types, their bits, and casts between them.

use std::fmt;

/// One element, held exactly. A bool is 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    Int(i128),
    Float(f64),
}

impl Value {
    /// The nearest f64.
    #[inline]
    pub fn real(self) -> f64 {
        match self {
            // Without the barrier, the compiler pays for this slow conversion on floats too.
            Self::Int(value) => std::hint::black_box(value) as f64,
            Self::Float(value) => value,
        }
    }

    /// The value without its fraction.
    #[inline]
    pub fn whole(self) -> i128 {
        match self {
            Self::Int(value) => value,
            Self::Float(value) => value as i128,
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
        }
    }
}

/// How an element is stored. The fields count bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Bool,
    Unsigned(u32),
    Signed(u32),
    Float { exponent: u32, fraction: u32 },
}

/// `2^exponent`, for an exponent that f64 holds as a normal number.
pub(crate) const fn two_to(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// The exponent of the leading bit of `value`, or `least` if that is more.
fn leading_exponent(value: f64, least: i32) -> i32 {
    ((value.abs().to_bits() >> 52) as i32 - 1023).max(least)
}

impl Format {
    pub const F16: Self = Self::Float { exponent: 5, fraction: 10 };
    pub const BF16: Self = Self::Float { exponent: 8, fraction: 7 };
    pub const F32: Self = Self::Float { exponent: 8, fraction: 23 };
    pub const F64: Self = Self::Float { exponent: 11, fraction: 52 };

    /// The format of a dtype as truespan prints it. An opaque type reads as unsigned.
    pub fn named(name: &str) -> Option<Self> {
        let bits = |prefix| name.strip_prefix(prefix)?.parse().ok();
        match name {
            "bool" => Some(Self::Bool),
            "f16" => Some(Self::F16),
            "bf16" => Some(Self::BF16),
            "f32" => Some(Self::F32),
            "f64" => Some(Self::F64),
            _ => bits("i").map(Self::Signed).or(bits("u").or(bits("opaque")).map(Self::Unsigned)),
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Float { .. })
    }

    /// Bytes in one element.
    #[inline]
    pub fn size(self) -> usize {
        match self {
            Self::Bool => 1,
            Self::Unsigned(bits) | Self::Signed(bits) => bits as usize / 8,
            Self::Float { exponent, fraction } => (1 + exponent + fraction) as usize / 8,
        }
    }

    /// The largest relative error of one rounding; zero for integers.
    pub fn roundoff(self) -> f64 {
        if let Self::Float { fraction, .. } = self { two_to(-1 - fraction as i32) } else { 0.0 }
    }

    /// The float format that sums of this one are kept in.
    pub fn accumulator(self) -> Self {
        if self == Self::F64 { self } else { Self::F32 }
    }

    /// The least positive normal number of a float format.
    pub(crate) fn least_normal(self) -> f64 {
        if let Self::Float { exponent, .. } = self { two_to(2 - (1 << (exponent - 1))) } else { 0.0 }
    }

    /// The element whose little-endian bytes start `bytes`.
    #[inline]
    pub fn read(self, bytes: &[u8]) -> Value {
        self.decode(bytes[..self.size()].iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte)))
    }

    /// The element with these bits.
    #[inline]
    pub fn decode(self, bits: u64) -> Value {
        match self {
            Self::Bool => Value::Int((bits != 0).into()),
            Self::Unsigned(_) | Self::Signed(_) => self.cast(Value::Int(bits.into())),
            Self::F64 => Value::Float(f64::from_bits(bits)),
            Self::F32 => Value::Float(f32::from_bits(bits as u32).into()),
            Self::Float { exponent, fraction } => {
                let (top, low) = ((1 << exponent) - 1, bits & ((1 << fraction) - 1));
                let field = (bits >> fraction) as i32 & top;
                let unit = two_to(field.max(1) - top / 2 - fraction as i32);
                let magnitude = match field {
                    0 => low as f64 * unit,
                    _ if field < top => (low + (1 << fraction)) as f64 * unit,
                    _ if low == 0 => f64::INFINITY,
                    _ => f64::NAN,
                };
                Value::Float(if bits >> (exponent + fraction) & 1 == 1 { -magnitude } else { magnitude })
            }
        }
    }

    /// The bits of `value`, once it is cast to this format.
    pub fn encode(self, value: Value) -> u64 {
        let value = self.cast(value);
        let Self::Float { exponent, fraction } = self else {
            return value.whole() as u64 & u64::MAX >> (64 - 8 * self.size());
        };
        let real = value.real();
        if self == Self::F64 {
            return real.to_bits();
        }
        let (top, least) = ((1u64 << exponent) - 1, 2 - (1 << (exponent - 1)));
        let magnitude = if real.is_finite() {
            let leading = leading_exponent(real, least);
            (((leading - least) as u64) << fraction) + (real.abs() * two_to(fraction as i32 - leading)) as u64
        } else {
            top << fraction | u64::from(real.is_nan()) << (fraction - 1)
        };
        u64::from(real.is_sign_negative()) << (exponent + fraction) | magnitude
    }

    /// What `copy` makes of `value` in this format. Floats round once to nearest even, floats
    /// become integers by truncating and saturating, integers wrap, and bool is `value != 0`.
    pub fn cast(self, value: Value) -> Value {
        let (least, span) = match self {
            Self::Bool => return Value::Int((value.real() != 0.0).into()),
            Self::F64 => return Value::Float(value.real()),
            Self::Float { exponent, fraction } => return Value::Float(round(value, exponent, fraction)),
            Self::Unsigned(bits) => (0, 1i128 << bits),
            Self::Signed(bits) => (-1 << (bits - 1), 1 << bits),
        };
        Value::Int(match value {
            Value::Int(whole) => (whole.wrapping_sub(least) & (span - 1)) + least,
            Value::Float(_) => value.whole().clamp(least, least + span - 1),
        })
    }
}

/// Rounds to a float format that is narrower than f64.
fn round(value: Value, exponent: u32, fraction: u32) -> f64 {
    let real = match value {
        Value::Float(real) => real,
        // The bits that f64 would round away are kept as one sticky bit.
        Value::Int(whole) if whole.unsigned_abs() >> 53 != 0 => {
            (whole & !0xfff | i128::from(whole & 0xfff != 0) << 11) as f64
        }
        Value::Int(whole) => whole as f64,
    };
    let greatest = (1 << (exponent - 1)) - 1;
    let unit = two_to(leading_exponent(real, 1 - greatest) - fraction as i32);
    let rounded = (real / unit).round_ties_even() * unit;
    if rounded.abs() >= two_to(greatest + 1) { f64::INFINITY.copysign(real) } else { rounded }
}
