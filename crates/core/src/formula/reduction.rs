//! The table of reductions, and of the ops that rescale a row by its own statistics.
//!
//! A row is taken in chunks. A chunk's [`State`] is found in up to three steps, each of which folds
//! one term of every element, and may use what the steps before it found. States are then joined in
//! the order of their chunks. An op with an output for each element applies the row's state to them.

use super::Number;
use super::function::weights;

/// The count of elements, and then what each step found.
pub type State<N> = [N; 4];

/// How a step combines its terms. The numbers are those that GPU kernels know them by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fold {
    Sum = 0,
    Max = 1,
    Min = 2,
}

macro_rules! reductions {
    ($($variant:ident $name:literal [$($fold:ident),+];)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Reduction {
            $($variant),+
        }

        impl Reduction {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name),+
                }
            }

            /// One for each step.
            #[inline(always)]
            pub const fn folds(self) -> &'static [Fold] {
                match self {
                    $(Self::$variant => &[$(Fold::$fold),+]),+
                }
            }

            /// Calls `code` with this reduction as a constant, so that a loop in there has no choice to make.
            #[inline(always)]
            pub fn specialised(self, code: impl Fn(Self)) {
                match self {
                    $(Self::$variant => code(Self::$variant)),+
                }
            }
        }
    };
}

reductions! {
    Sum "sum" [Sum];
    Mean "mean" [Sum];
    Max "max" [Max];
    Min "min" [Min];
    Any "any" [Max];
    All "all" [Min];
    ArgMax "argmax" [Max, Min];
    ArgMin "argmin" [Min, Min];
    CumSum "cumsum" [Sum];
    Softmax "softmax" [Max, Sum];
    RmsNorm "rms_norm" [Sum];
    Standardize "standardize" [Sum, Sum, Sum];
}

/// Above the index of any element in a chunk, and exact in every type of number.
const NOWHERE: f64 = 16_777_216.0;

impl Reduction {
    /// The folds as the digits of a number in base 4, the first lowest, as GPU kernels take them.
    pub fn encoded_folds(self) -> u64 {
        self.folds().iter().rev().fold(0, |digits, &fold| digits * 4 + fold as u64)
    }

    /// Whether the result is the position of an element. The second step finds it in its chunk.
    #[inline(always)]
    pub const fn locates(self) -> bool {
        matches!(self, Self::ArgMax | Self::ArgMin)
    }

    /// Whether the row's state is [`applied`](Self::applied) to each of its elements.
    #[inline(always)]
    pub const fn applies(self) -> bool {
        matches!(self, Self::Softmax | Self::RmsNorm | Self::Standardize)
    }

    /// Whether each element's result is the sum of the row up to it.
    #[inline(always)]
    pub const fn scans(self) -> bool {
        matches!(self, Self::CumSum)
    }

    /// What element `index` of a chunk gives to each step. A step reads only what earlier ones found.
    #[inline(always)]
    pub fn terms<N: Number>(self, x: N, index: N, [_, first, second, _]: State<N>) -> [N; 3] {
        match self {
            Self::Any | Self::All => [x.not().not(), x, x],
            Self::ArgMax | Self::ArgMin => {
                [x, (x.is_equal(first) + x.is_nan()).choose(index, x.constant(NOWHERE)), x]
            }
            Self::Softmax => [x, (x - first).exp(), x],
            Self::RmsNorm => [x * x, x, x],
            // The mean is kept in two parts, because one number cannot hold a large mean to a
            // fraction of a small spread.
            Self::Standardize => [x, x - first, (x - first - second) * (x - first - second)],
            _ => [x; 3],
        }
    }

    /// What each step finds, if its terms fold to `total`.
    #[inline(always)]
    pub fn settled<N: Number>(self, total: N, count: N) -> [N; 3] {
        match self {
            Self::Softmax => [total.max(-total.largest()), total, total],
            Self::Standardize => [total / count, total / count, total],
            _ => [total; 3],
        }
    }

    /// The state of two runs of elements, neither of them empty. Those that locate take the better.
    #[inline(always)]
    pub fn joined<N: Number>(self, a: State<N>, b: State<N>) -> State<N> {
        let count = a[0] + b[0];
        match (self, self.folds()[0]) {
            (Self::Softmax, _) => {
                let ([a_weight, b_weight], peak) = weights(a[1], b[1]);
                [count, peak, a[2] * a_weight + b[2] * b_weight, a[3]]
            }
            (Self::Standardize, _) => {
                let gap = (b[1] - a[1]) + (b[2] - a[2]);
                let shift = gap * (b[0] / count);
                [count, a[1], a[2] + shift, a[3] + b[3] + gap * shift * a[0]]
            }
            (_, fold) => [count, fold.combine(a[1], b[1]), a[2], a[3]],
        }
    }

    /// For those that locate: whether the `later` run holds the element.
    #[inline(always)]
    pub fn is_better<N: Number>(self, [_, earlier, ..]: State<N>, [_, later, ..]: State<N>) -> N {
        let beats = if self == Self::ArgMin { later.is_less(earlier) } else { earlier.is_less(later) };
        beats + later.is_nan() * earlier.is_nan().not()
    }

    /// From a whole row's state: its result, first, or else what is applied to its elements.
    #[inline(always)]
    pub fn finished<N: Number>(self, [count, first, second, third]: State<N>, epsilon: N) -> [N; 3] {
        let one = count.constant(1.0);
        match self {
            Self::Mean => [first / count; 3],
            Self::Softmax => [first, first, one / second],
            Self::RmsNorm => [first, first, norm_scale(first / count, epsilon)],
            Self::Standardize => [first, second, norm_scale(third / count, epsilon)],
            _ => [first; 3],
        }
    }

    /// An element's result, before any weight and bias.
    #[inline(always)]
    pub fn applied<N: Number>(self, x: N, [first, second, scale]: [N; 3]) -> N {
        match self {
            Self::Softmax => (x - first).exp() * scale,
            Self::Standardize => (x - first - second) * scale,
            _ => x * scale,
        }
    }
}

/// Squares that overflowed would scale every element to a plausible zero, so they give NaN.
#[inline(always)]
fn norm_scale<N: Number>(variance: N, epsilon: N) -> N {
    let scale = variance.constant(1.0) / (variance + epsilon).sqrt();
    variance.largest().is_less(variance).choose(variance * scale, scale)
}

impl Fold {
    #[inline(always)]
    pub fn combine<N: Number>(self, a: N, b: N) -> N {
        match self {
            Self::Sum => a + b,
            Self::Max => a.max(b),
            Self::Min => a.min(b),
        }
    }
}
