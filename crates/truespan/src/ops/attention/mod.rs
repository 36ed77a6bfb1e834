//! Scaled dot-product attention.

mod audit;

use std::fmt;
use std::str::FromStr;

use smallvec::SmallVec;
use truespan_core::problem::attention::{self, Scores};
use truespan_core::problem::{View, map};
use truespan_core::{DType, Error, Index, Layout, PerAxis, Result, ensure, error};

use super::definition::{check_companion, common_dtype, restrided};
use super::packing::{Packing, Sequences};
use super::{Definition, Output, Slot, Work};
use crate::{Call, Tensor};

/// The order of the axes of `q`, `k`, `v` and the result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum AttentionLayout {
    /// Batch, heads, sequence, head dim.
    #[default]
    Bhsd,
    /// Batch, sequence, heads, head dim.
    Bshd,
    /// Tokens, heads, head dim: sequences [`packed`](Call::packed) one after another.
    Thd,
}

impl fmt::Display for AttentionLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Bhsd => "bhsd",
            Self::Bshd => "bshd",
            Self::Thd => "thd",
        })
    }
}

impl FromStr for AttentionLayout {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "bhsd" => Ok(Self::Bhsd),
            "bshd" => Ok(Self::Bshd),
            "thd" => Ok(Self::Thd),
            _ => Err(error!(Shape, "unknown layout {name:?}; use bhsd, bshd or thd")),
        }
    }
}

impl AttentionLayout {
    /// The view as batch, heads, sequence and head dim.
    pub(super) fn as_bhsd(self, layout: &Layout) -> Result<Layout> {
        let rank = if self == Self::Thd { 3 } else { 4 };
        ensure!(layout.rank() == rank, Shape, "the arrays must have the {rank} axes of {self}");
        match self {
            Self::Bhsd => Ok(layout.clone()),
            Self::Bshd => layout.transpose(&[0, 2, 1, 3]),
            Self::Thd => layout.transpose(&[1, 0, 2])?.slice(&[Index::NewAxis]),
        }
    }

    /// The axes of the result that the log-sum-exp has, in its order.
    pub(super) fn lse_axes(self) -> &'static [usize] {
        match self {
            Self::Bhsd => &[0, 1, 2],
            Self::Bshd => &[0, 2, 1],
            Self::Thd => &[1, 0],
        }
    }

    /// The shape of the log-sum-exp of rows whose shape as `bhsd` starts so.
    pub(super) fn lse_shape(self, bhsd: &[u64]) -> &[u64] {
        &bhsd[usize::from(self == Self::Thd)..3]
    }
}

/// Which keys a query may see.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Causal {
    /// All of them.
    #[default]
    No,
    /// Those up to its own position. It is an error if there are more or fewer keys than queries.
    Square,
    /// Those up to its own position, counting both from the start.
    TopLeft,
    /// Those up to its own position, counting both from the end.
    BottomRight,
}

impl FromStr for Causal {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "square" => Ok(Self::Square),
            "top_left" => Ok(Self::TopLeft),
            "bottom_right" => Ok(Self::BottomRight),
            _ => Err(error!(Shape, "unknown causal {name:?}; use square, top_left or bottom_right")),
        }
    }
}

/// The op of [`attention()`].
#[derive(Default)]
pub struct Attention {
    scale: Option<f64>,
    causal: Causal,
    layout: AttentionLayout,
    has_mask: bool,
    window: [Option<u64>; 2],
    softcap: Option<f64>,
    packing: Option<Packing>,
    gives_lse: bool,
}

/// `softmax(scale · q kᵀ) v`, without ever storing the scores.
///
/// `k` and `v` may have fewer heads than `q`, each shared by a group of query heads, and `v` may
/// have another head dim. A query that sees no key gives zeros.
pub fn attention<'a>(q: &'a Tensor, k: &'a Tensor, v: &'a Tensor) -> Call<'a, Attention> {
    Call::new(Attention::default(), [q, k, v])
}

impl<'a> Call<'a, Attention> {
    /// The factor on the scores, in place of `1 / sqrt(head dim)`.
    pub fn scale(self, scale: f64) -> Self {
        self.changing(|op| op.scale = Some(scale))
    }

    /// Hides later keys from each query.
    pub fn causal(self, causal: Causal) -> Self {
        self.changing(|op| op.causal = causal)
    }

    /// The order of the axes.
    pub fn layout(self, layout: AttentionLayout) -> Self {
        self.changing(|op| op.layout = layout)
    }

    /// A mask that broadcasts to `[batch, heads, queries, keys]`, whatever the layout. A bool one keeps
    /// the keys where it is true. One of `q`'s dtype or f32 is added to the scores.
    pub fn mask(mut self, mask: &'a Tensor) -> Self {
        self.site.inputs = self.site.inputs[..3].iter().copied().chain([mask]).collect();
        self.changing(|op| op.has_mask = true)
    }

    /// Lets each query see at most `left` keys before its own position and `right` after it. Positions
    /// are counted as [`causal`](Self::causal) counts them, and otherwise from the start.
    pub fn window(self, left: Option<u64>, right: Option<u64>) -> Self {
        self.changing(|op| op.window = [left, right])
    }

    /// Bounds each scaled score `s` to `softcap · tanh(s / softcap)`, before any mask is added.
    pub fn softcap(self, softcap: f64) -> Self {
        self.changing(|op| op.softcap = Some(softcap))
    }

    /// Takes [`AttentionLayout::Thd`], with sequence `i` at tokens `queries[i]..queries[i + 1]` of `q` and
    /// `keys[i]..keys[i + 1]` of `k` and `v`. Each has the bits that it would have alone.
    pub fn packed(self, queries: &[u64], keys: &[u64]) -> Self {
        self.layout(AttentionLayout::Thd)
            .changing(|op| op.packing = Some(Packing([queries.into(), keys.into()])))
    }

    /// Gives a second result: the f32 natural logarithm of each row's sum of exponentials, as
    /// `[batch, heads, queries]`, or `[heads, tokens]` if packed. It is minus infinity where no key is open.
    pub fn return_lse(self) -> Self {
        self.changing(|op| op.gives_lse = true)
    }
}

impl Attention {
    /// The runs of sequences that are alike, which without packing are the one batch.
    fn sequences(&self, [queries, keys]: [u64; 2]) -> Result<Vec<Sequences>> {
        let is_thd = self.layout == AttentionLayout::Thd;
        ensure!(
            is_thd == self.packing.is_some(),
            Shape,
            "the layout thd and cu_seqlens go together; give both"
        );
        let whole = || Ok(vec![Sequences { count: 1, starts: [0; 2], lengths: [queries, keys] }]);
        self.packing.as_ref().map_or_else(whole, |packing| packing.runs([queries, keys]))
    }

    fn scores(&self, depth: u64, [queries, keys]: [u64; 2], mask: Option<DType>) -> Scores {
        let own =
            if self.causal == Causal::BottomRight { keys.cast_signed() - queries.cast_signed() } else { 0 };
        let [left, right] = self.window;
        Scores {
            scale: self.scale.unwrap_or((depth as f64).sqrt().recip()),
            diagonal: if self.causal == Causal::No {
                right.map(|right| own.saturating_add_unsigned(right))
            } else {
                Some(own)
            },
            trailing: left.map(|left| own.saturating_sub_unsigned(left)),
            softcap: self.softcap,
            mask,
            gives_lse: self.gives_lse,
        }
    }
}

/// A view of queries, results or a mask, with its heads split into key heads and their groups.
fn grouped(view: View<'_>, key_heads: u64) -> Result<Layout> {
    let mut dims: PerAxis<(u64, i64)> = view.layout.dims().collect();
    let ((heads, stride), group) = (dims[1], dims[1].0 / key_heads);
    dims[1] = (heads / group, stride.saturating_mul(group.cast_signed()));
    dims.insert(2, (group, stride));
    restrided(view, dims)
}

impl Definition for Attention {
    fn name(&self) -> &'static str {
        "attention"
    }

    fn output(&self, inputs: &[View<'_>]) -> Result<Output> {
        let (dtype, layout) = (common_dtype(&inputs[..3], DType::is_float)?, self.layout);
        let [q, k, v] = [0, 1, 2].map(|input| layout.as_bhsd(inputs[input].layout));
        let (q, k, v) = (q?, k?, v?);
        let (q, k, v) = (q.shape(), k.shape(), v.shape());
        ensure!(q[0] == k[0] && k[0] == v[0], Shape, "q, k and v must have the same batch");
        ensure!(k[1..3] == v[1..3], Shape, "k and v must have the same heads and length in {layout}");
        ensure!(
            q[1].is_multiple_of(k[1]),
            Shape,
            "q's {} heads are no multiple of k's {}; is the layout {layout}?",
            q[1],
            k[1]
        );
        ensure!(q[3] == k[3], Shape, "q and k have head dims {} and {}; they must be equal", q[3], k[3]);
        ensure!(q[3] > 0 || v[3] == 0, Shape, "q and k have a head dim of 0, which gives no scores");
        ensure!(v[3] > 0 || !self.gives_lse, Shape, "v has a head dim of 0, for which no lse is computed");
        for Sequences { lengths: [queries, keys], .. } in self.sequences([q[2], k[2]])? {
            ensure!(
                self.causal != Causal::Square || queries == keys,
                Shape,
                "causal is ambiguous for {queries} queries and {keys} keys; say top_left or bottom_right"
            );
        }
        let largest = if dtype == DType::F64 { f64::MAX / 2.0 } else { f64::from(f32::MAX / 2.0) };
        ensure!(
            self.scale.is_none_or(|scale| scale.abs() <= largest),
            Shape,
            "the scale must be a finite number within ±{largest:.1e}"
        );
        let caps = |cap: f64| (1e-30..=1e30).contains(&cap);
        ensure!(
            self.softcap.is_none_or(caps),
            Shape,
            "softcap must be a positive number, from 1e-30 to 1e30; leave it out for none"
        );
        if let Some(&mask) = inputs.get(3) {
            if mask.dtype != DType::Bool {
                check_companion(mask, dtype, "the mask bool,")?;
            }
            mask.layout.broadcast_to(&[q[0], q[1], q[2], k[2]])?;
        }
        let mut shape = PerAxis::from_slice(inputs[0].layout.shape());
        shape.last_mut().into_iter().for_each(|depth| *depth = v[3]);
        let lse = self.gives_lse.then(|| Layout::contiguous(layout.lse_shape(q))).transpose()?;
        Ok(Output { second: lse.map(|layout| (layout, DType::F32)), ..Output::new(&shape, dtype)? })
    }

    fn lower(&self, inputs: &[View<'_>], out: View<'_>) -> Result<Work> {
        // Each operand as batch, heads and sequence first, and which of the two sequences it follows.
        let mut operands = SmallVec::<[(Layout, DType, &[usize]); 6]>::new();
        for (view, follows) in [(out, &[0]), (inputs[0], &[0]), (inputs[1], &[1]), (inputs[2], &[1])] {
            operands.push((self.layout.as_bhsd(view.layout)?, view.dtype, follows));
        }
        let [[batch, heads, queries, depth], [_, key_heads, keys, _]] =
            [1, 2].map(|at| [0, 1, 2, 3].map(|axis| operands[at].0.shape()[axis]));
        let mask = self.has_mask.then(|| inputs[3]);
        if let Some(mask) = mask {
            operands.push((mask.layout.broadcast_to(&[batch, heads, queries, keys])?, mask.dtype, &[0, 1]));
        }
        if let Some(lse) = inputs.last().filter(|_| self.gives_lse) {
            operands.push((lse.layout.broadcast_to(&[batch, heads, queries])?, lse.dtype, &[0]));
        }

        let mut work = Work::default();
        for run in self.sequences([queries, keys])?.into_iter().filter(|run| run.lengths[0] > 0) {
            let part = |(layout, dtype, follows): &(Layout, DType, &[usize])| {
                let layout = &run.of(layout, follows)?;
                if follows[0] == 0 {
                    grouped(View { layout, dtype: *dtype }, key_heads)
                } else {
                    Ok(layout.clone())
                }
            };
            let layouts = operands.iter().map(part).collect::<Result<SmallVec<[_; 6]>>>()?;
            let views: SmallVec<[_; 6]> = layouts
                .iter()
                .zip(&operands)
                .map(|(layout, operand)| View { layout, dtype: operand.1 })
                .collect();
            if run.lengths[1] > 0 {
                let scores = self.scores(depth, run.lengths, mask.map(|mask| mask.dtype));
                work.append(Work::of(attention::problem(&views, scores), 0..inputs.len()));
                continue;
            }
            work.append(Work::generating(map::fill(views[0], 0)));
            if let Some(&lse) = views.last().filter(|_| self.gives_lse) {
                work.push(
                    map::fill(lse, f32::NEG_INFINITY.to_bits().into()),
                    [Slot::Argument(inputs.len() - 1)],
                );
            }
        }
        Ok(work)
    }
}
