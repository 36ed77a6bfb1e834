//! Test data on the host, out of reach of the code under test.

use std::ops::Range;
use std::sync::OnceLock;

use truespan::{DType, Device, Result, Tensor, bf16, f16};
use truespan_oracle::{Format, Source, Value};

/// SplitMix64's finaliser. Every bit of `index` counts, so a wrapped index gives another value.
pub fn hash(seed: u64, index: u64) -> u64 {
    let mut bits = index.wrapping_add(seed.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

pub fn format_of(dtype: DType) -> Format {
    Format::named(&dtype.to_string()).expect("the oracle knows every dtype")
}

/// The values that an op's inputs hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Data {
    /// Floats from -1 to 1, any integers, and bools that are mostly false.
    Tame,
    /// Any bits, with many values at the edges of some dtype's range or precision.
    Wild,
    /// Floats from -1 to 1 and integers 0 and 1, but for a wild value now and then.
    Flawed,
    /// Any bits, which must arrive as they are: the oracle reads them as unsigned integers.
    Bits,
    /// Floats of many sizes but no subnormal f32, and any integers, with many small and special values.
    Varied,
    /// Floats whose mean is 1000 times their spread.
    Offset,
    /// Floats from -20 to 20, and now and then minus infinity.
    Scores,
    /// As `Tame`, but floats rarely reach their ends, and very rarely are NaN.
    Peaked,
    /// Nearly all true, or nearly all false.
    Mostly(bool),
    /// Bools that are true, and floats from -3 to 3, but for a third that close their keys.
    Mask,
    /// A mask of this many keys in patches, which are closed, or change nothing, or are as `Mask`.
    Patches(u64),
    /// Indices into an axis of this length, from either end.
    Indices(u64),
}

const EDGES: [f64; 16] = [
    f64::NAN,
    f64::INFINITY,
    0.0,
    0.5,
    127.5,
    255.9,
    257.0,
    2049.0,
    2049.000001,
    65519.0,
    65520.0,
    2_147_483_648.0,
    9_223_372_036_854_775_808.0,
    3.4e38,
    3e-8,
    1e-40,
];

impl Data {
    /// The bits of element `at`.
    fn bits_at(self, format: Format, seed: u64, at: u64) -> u64 {
        let Self::Patches(keys) = self else { return self.bits(format, hash(seed, at)) };
        // Closed, idle and mixed, for three stretches of rows.
        let patches = [b"iimcc", b"ccccc", b"cmcii"];
        let [closed, idle] = if format == Format::Bool { [0.0, 1.0] } else { [f64::NEG_INFINITY, 0.0] };
        match patches[(at / keys / 270 % 3) as usize][(at % keys / 260 % 5) as usize] {
            b'c' => format.encode(Value::Float(closed)),
            b'i' => format.encode(Value::Float(idle)),
            _ => Self::Mask.bits(format, hash(seed, at)),
        }
    }

    fn bits(self, format: Format, random: u64) -> u64 {
        let unit = (random as i64 >> 10) as f64 / (1u64 << 53) as f64;
        let (real, whole) =
            (|real: f64| format.encode(Value::Float(real)), |whole: i128| format.encode(Value::Int(whole)));
        match (self, format) {
            (Self::Mostly(truth), _) if truth == random.is_multiple_of(61 << (format.size() / 2)) => 0,
            (Self::Mostly(_), Format::Float { .. }) => {
                real([f64::NAN, -1e-3, 5.0][(random >> 20) as usize % 3])
            }
            (Self::Mostly(_), _) => 1 << ((random >> 20) % (8 * format.size() as u64)),
            (Self::Mask | Self::Varied, Format::Bool) => [0, 1, 0x80][(random % 3) as usize],
            (Self::Mask | Self::Patches(_), _) => {
                real(if random.is_multiple_of(3) { f64::NEG_INFINITY } else { 3.0 * unit })
            }
            (Self::Indices(length), Format::Unsigned(_)) => random % length,
            (Self::Indices(length), _) => whole(i128::from(random % (2 * length)) - i128::from(length)),
            (Self::Offset, _) => real(577.0 + unit),
            (Self::Scores, _) => {
                real(if random.is_multiple_of(97) { f64::NEG_INFINITY } else { 20.0 * unit })
            }
            (Self::Peaked, Format::Float { .. }) if random.is_multiple_of(50_021) => real(f64::NAN),
            (Self::Peaked, Format::Float { .. }) => real(unit / (1.000_01 - unit.abs()).sqrt()),
            (Self::Peaked, _) => Self::Tame.bits(format, random),
            (Self::Varied, Format::Float { .. }) if random.is_multiple_of(4) => real(
                [f64::NAN, f64::INFINITY, 0.0, 0.0, 1.0, 1.0, 0.5, 3e38][(random >> 2) as usize % 8]
                    .copysign(unit),
            ),
            (Self::Varied, Format::Float { .. }) => real(unit * 2f64.powi(7 - (random >> 2 & 15) as i32)),
            (Self::Varied, _) if random.is_multiple_of(2) => whole(i128::from(random >> 62) - 2),
            (_, Format::Bool) => [1, 1, 2, 0x80].get((random % 32) as usize).copied().unwrap_or(0),
            (Self::Flawed, _) if random.is_multiple_of(199) => Self::Wild.bits(format, hash(0, random)),
            (Self::Tame | Self::Flawed, Format::F16) => f16::from_f32(unit as f32).to_bits().into(),
            (Self::Tame | Self::Flawed, Format::BF16) => bf16::from_f32(unit as f32).to_bits().into(),
            (Self::Tame | Self::Flawed, Format::F32) => (unit as f32).to_bits().into(),
            (Self::Tame | Self::Flawed, Format::F64) => unit.to_bits(),
            (Self::Flawed, _) => random & 1,
            (Self::Tame | Self::Bits | Self::Varied, _) => random,
            (Self::Wild, _) => match random % 4 {
                0 => format.encode(Value::Float(EDGES[(random >> 2) as usize % EDGES.len()].copysign(unit))),
                1 => format.encode(Value::Float(unit * 300.0)),
                // One more than a tie of bf16 or f32, which rounding twice would get wrong.
                2 => format.encode(Value::Int((0x101 << (random >> 58).min(54)) + 1)),
                _ => hash(1, random),
            },
        }
    }
}

/// Elements in row-major order.
#[derive(Clone)]
pub struct Array {
    pub shape: Vec<u64>,
    pub dtype: DType,
    pub bytes: Vec<u8>,
    /// How the oracle reads them.
    pub format: Format,
    widened: OnceLock<Vec<u64>>,
}

impl Array {
    pub fn new(shape: &[u64], dtype: DType, bytes: Vec<u8>) -> Self {
        Self { shape: shape.to_vec(), dtype, bytes, format: format_of(dtype), widened: OnceLock::new() }
    }

    /// The array whose element at each row-major position has the bits that `bits` gives.
    pub fn from_bits(shape: &[u64], dtype: DType, bits: impl Fn(u64) -> u64) -> Self {
        let (count, size) = (shape.iter().product::<u64>() as usize, dtype.size() as usize);
        let mut bytes = vec![0; count * size + 8];
        for position in 0..count {
            bytes[position * size..][..8].copy_from_slice(&bits(position as u64).to_le_bytes());
        }
        bytes.truncate(count * size);
        Self::new(shape, dtype, bytes)
    }

    pub fn from_values(shape: &[u64], dtype: DType, value: impl Fn(u64) -> f64) -> Self {
        let format = format_of(dtype);
        Self::from_bits(shape, dtype, |position| format.encode(Value::Float(value(position))))
    }

    pub fn random(shape: &[u64], dtype: DType, data: Data, seed: u64) -> Self {
        let format = format_of(dtype);
        Self::from_bits(shape, dtype, |position| data.bits_at(format, seed, position)).holding(data)
    }

    /// The same bytes, read as `data` asks.
    pub fn holding(mut self, data: Data) -> Self {
        if data == Data::Bits {
            self.format = Format::Unsigned(8 * self.size() as u32);
        }
        self
    }

    /// A dense copy on `device`.
    pub fn on(&self, device: Device) -> Result<Tensor> {
        Tensor::from_bytes(&self.bytes, &self.shape, self.dtype)?.to_device(device)
    }

    pub fn size(&self) -> usize {
        self.format.size()
    }

    pub fn count(&self) -> u64 {
        self.shape.iter().product()
    }

    pub fn element(&self, position: u64) -> &[u8] {
        &self.bytes[position as usize * self.size()..][..self.size()]
    }

    pub fn value(&self, position: u64) -> Value {
        self.format.read(self.element(position))
    }

    /// The array whose `i`th position along `axis` is this one's `positions[i]`.
    pub fn take(&self, axis: usize, positions: impl Iterator<Item = u64> + Clone) -> Self {
        let item = self.shape[axis + 1..].iter().product::<u64>() as usize * self.size();
        let mut bytes = Vec::new();
        for outer in self.bytes.chunks((item * self.shape[axis] as usize).max(1)) {
            positions.clone().for_each(|at| bytes.extend_from_slice(&outer[at as usize * item..][..item]));
        }
        let mut shape = self.shape.clone();
        shape[axis] = positions.count() as u64;
        Self { format: self.format, ..Self::new(&shape, self.dtype, bytes) }
    }

    fn position(&self, coordinates: &[u64]) -> u64 {
        coordinates.iter().zip(&self.shape).fold(0, |position, (at, extent)| position * extent + at)
    }
}

impl Source for Array {
    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn at(&self, coordinates: &[u64]) -> Value {
        self.value(self.position(coordinates))
    }

    fn stretch(&self, through: &[u64], axis: usize, range: Range<u64>) -> Vec<Value> {
        let step: u64 = self.shape[axis + 1..].iter().product();
        let first = self.position(through) - through[axis] * step;
        let positions = range.map(|at| first + at * step);
        // Floats are kept as the bits of an f64, and integers as those of an i64.
        let widen = |position| match self.value(position) {
            Value::Float(real) => real.to_bits(),
            Value::Int(whole) => whole as u64,
        };
        let widened = self.widened.get_or_init(|| (0..self.count()).map(widen).collect());
        let bits = positions.map(|position| widened[position as usize]);
        if self.format.is_float() {
            bits.map(|bits| Value::Float(f64::from_bits(bits))).collect()
        } else {
            bits.map(|bits| Value::Int(bits.cast_signed().into())).collect()
        }
    }
}
