//! The table of elementwise functions.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, SQRT_2};

use super::Number;
use super::series::sigmoid;
use crate::DType;

pub const MOST_ARGUMENTS: usize = 5;

/// The dtypes that a function is defined on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Takes {
    All,
    /// All but bool.
    Numbers,
    Floats,
}

impl Takes {
    pub fn accepts(self, dtype: DType) -> bool {
        match self {
            Self::All => dtype.is_numeric(),
            Self::Numbers => dtype.is_numeric() && dtype != DType::Bool,
            Self::Floats => dtype.is_float(),
        }
    }
}

macro_rules! functions {
    ($($variant:ident $name:literal $takes:ident |$($argument:ident),+| $body:expr;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Function {
            $($variant),+
        }

        impl Function {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// The op that it belongs to.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name),+
                }
            }

            pub const fn takes(self) -> Takes {
                match self {
                    $(Self::$variant => Takes::$takes),+
                }
            }

            pub const fn arity(self) -> usize {
                match self {
                    $(Self::$variant => [$(stringify!($argument)),+].len()),+
                }
            }

            /// Arguments past its arity are ignored.
            #[inline(always)]
            pub fn apply<N: Number>(self, arguments: [N; MOST_ARGUMENTS]) -> N {
                match self {
                    $(Self::$variant => {
                        let [$($argument),+, ..] = arguments;
                        $body
                    })+
                }
            }

            /// Calls `code` with this function as a constant, so that a loop in there has no choice to make.
            #[inline(always)]
            pub fn specialised(self, code: impl Fn(Self)) {
                match self {
                    $(Self::$variant => code(Self::$variant)),+
                }
            }
        }
    };
}

functions! {
    Identity "identity" All |x| x;
    Add "add" All |a, b| a + b;
    Subtract "subtract" Numbers |a, b| a - b;
    Multiply "multiply" All |a, b| a * b;
    Divide "divide" Floats |a, b| a / b;
    Maximum "maximum" All |a, b| a.max(b);
    Minimum "minimum" All |a, b| a.min(b);
    Equal "equal" All |a, b| a.is_equal(b);
    NotEqual "not_equal" All |a, b| a.is_equal(b).not();
    Less "less" All |a, b| a.is_less(b);
    LessEqual "less_equal" All |a, b| a.is_less(b) + a.is_equal(b);
    Greater "greater" All |a, b| b.is_less(a);
    GreaterEqual "greater_equal" All |a, b| b.is_less(a) + a.is_equal(b);
    Where "where" All |condition, a, b| condition.choose(a, b);
    Clip "clip" All |x, least, most| x.max(least).min(most);
    Abs "abs" All |x| x.abs();
    Negative "negative" Numbers |x| -x;
    Exp "exp" Floats |x| x.exp();
    Log "log" Floats |x| x.log();
    Sqrt "sqrt" Floats |x| x.sqrt();
    Tanh "tanh" Floats |x| x.tanh();
    Sigmoid "sigmoid" Floats |x| sigmoid(x);
    Silu "silu" Floats |x| x * sigmoid(x);
    Gelu "gelu" Floats |x| x * x.constant(0.5) * (x * x.constant(-FRAC_1_SQRT_2)).erfc();
    TanhGelu "gelu" Floats |x| {
        x * sigmoid(x * x.constant(FRAC_2_SQRT_PI * SQRT_2) * (x.constant(1.0) + x.constant(0.044_715) * x * x))
    };
    Rotate "rope" Floats |x, partner, cos, sin, is_second| x * cos + partner * is_second.choose(sin, -sin);
    MergeOutputs "merge_attention" Floats |a, b, a_lse, b_lse| {
        let ([a_weight, b_weight], _) = weights(a_lse, b_lse);
        let (total, zero) = (a_weight + b_weight, a.constant(0.0));
        // A part with no open key may hold anything.
        total.choose((a_weight.choose(a * a_weight, zero) + b_weight.choose(b * b_weight, zero)) / total, zero)
    };
    MergeLses "merge_attention" Floats |a, b| {
        let ([a_weight, b_weight], peak) = weights(a, b);
        peak + (a_weight + b_weight).log()
    };
}

impl Function {
    /// Whether its result is a bool.
    pub const fn compares(self) -> bool {
        use Function::{Equal, Greater, GreaterEqual, Less, LessEqual, NotEqual};
        matches!(self, Equal | NotEqual | Less | LessEqual | Greater | GreaterEqual)
    }
}

/// The exponentials of two logarithms relative to the greater, and that one, kept finite.
#[inline(always)]
pub(super) fn weights<N: Number>(a: N, b: N) -> ([N; 2], N) {
    let peak = a.max(b).max(-a.largest());
    ([(a - peak).exp(), (b - peak).exp()], peak)
}
