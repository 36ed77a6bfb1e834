//! Scaled dot-product attention.

use std::str::FromStr;

use truespan_core::problem::attention::{self, Scores};
use truespan_core::problem::{View, map};
use truespan_core::{DType, Error, Layout, Result, ensure, error};

use super::definition::{common_dtype, restrided};
use super::{Definition, Output, Work};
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
}

impl FromStr for AttentionLayout {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "bhsd" => Ok(Self::Bhsd),
            "bshd" => Ok(Self::Bshd),
            _ => Err(error!(Shape, "unknown layout {name:?}; use bhsd or bshd")),
        }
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

/// The op of [`attention`].
#[derive(Default)]
pub struct Attention {
    scale: Option<f64>,
    causal: Causal,
    layout: AttentionLayout,
}

/// `softmax(scale · q kᵀ) v`, without ever storing the scores.
///
/// `k` and `v` may have fewer heads than `q`, each shared by a group of query heads, and `v` may
/// have another head dim. A query that sees no key gives zeros.
pub fn attention<'a>(q: &'a Tensor, k: &'a Tensor, v: &'a Tensor) -> Call<'a, Attention> {
    Call::new(Attention::default(), [q, k, v])
}

impl Call<'_, Attention> {
    /// The factor on the scores, in place of `1 / sqrt(head dim)`.
    pub fn scale(mut self, scale: f64) -> Self {
        self.op.scale = Some(scale);
        self
    }

    /// Hides later keys from each query.
    pub fn causal(mut self, causal: Causal) -> Self {
        self.op.causal = causal;
        self
    }

    /// The order of the axes.
    pub fn layout(mut self, layout: AttentionLayout) -> Self {
        self.op.layout = layout;
        self
    }
}

impl Attention {
    /// The dims as batch, heads, sequence and head dim.
    fn dims(&self, view: View<'_>) -> [(u64, i64); 4] {
        let order = if self.layout == AttentionLayout::Bhsd { [0, 1, 2, 3] } else { [0, 2, 1, 3] };
        order.map(|axis| (view.layout.shape()[axis], view.layout.strides()[axis]))
    }

    /// A view of queries or results with its heads split into key heads and their groups.
    fn grouped(&self, view: View<'_>, key_heads: u64) -> Result<Layout> {
        let [batch, (heads, stride), sequence, depth] = self.dims(view);
        let group = heads / key_heads;
        restrided(
            view,
            [
                batch,
                (key_heads, stride.saturating_mul(group.cast_signed())),
                (group, stride),
                sequence,
                depth,
            ],
        )
    }
}

impl Definition for Attention {
    fn name(&self) -> &'static str {
        "attention"
    }

    fn output(&self, inputs: &[View<'_>]) -> Result<Output> {
        let dtype = common_dtype(inputs, DType::is_float)?;
        let layout = self.layout;
        ensure!(
            inputs.iter().all(|input| input.layout.rank() == 4),
            Shape,
            "q, k and v must have the 4 axes of {layout:?}"
        );
        let [q, k, v] = [0, 1, 2].map(|input| self.dims(inputs[input]).map(|dim| dim.0));
        ensure!(q[0] == k[0] && k[0] == v[0], Shape, "q, k and v must have the same batch");
        ensure!(k[1..3] == v[1..3], Shape, "k and v must have the same heads and length in {layout:?}");
        ensure!(
            q[1].is_multiple_of(k[1]),
            Shape,
            "q's {} heads are no multiple of k's {}; is the layout {layout:?}?",
            q[1],
            k[1]
        );
        ensure!(q[3] == k[3], Shape, "q and k have head dims {} and {}; they must be equal", q[3], k[3]);
        ensure!(q[3] > 0 || v[3] == 0, Shape, "q and k have a head dim of 0, which gives no scores");
        ensure!(
            self.causal != Causal::Square || q[2] == k[2],
            Shape,
            "causal is ambiguous for {} queries and {} keys; say top_left or bottom_right",
            q[2],
            k[2]
        );
        let fits = |scale: f64| {
            scale.abs() <= if dtype == DType::F64 { f64::MAX / 2.0 } else { f64::from(f32::MAX / 2.0) }
        };
        ensure!(self.scale.is_none_or(fits), Shape, "the scale must be a finite number");
        let shape = inputs[0].layout.shape();
        Output::new(&[shape[0], shape[1], shape[2], v[3]], dtype)
    }

    fn lower(&self, inputs: &[View<'_>], out: View<'_>) -> Result<Work> {
        if inputs[1].layout.is_empty() {
            return Ok(Work::generating(map::fill(out, 0)));
        }
        let [_, key_heads, keys, depth] = self.dims(inputs[1]).map(|dim| dim.0);
        let queries = self.dims(out)[2].0;
        let diagonal = match self.causal {
            Causal::No => None,
            Causal::Square | Causal::TopLeft => Some(0),
            Causal::BottomRight => Some(keys.cast_signed() - queries.cast_signed()),
        };
        let scores = Scores { scale: self.scale.unwrap_or((depth as f64).sqrt().recip()), diagonal };
        let layouts = [
            self.grouped(out, key_heads)?,
            self.grouped(inputs[0], key_heads)?,
            restrided(inputs[1], self.dims(inputs[1]))?,
            restrided(inputs[2], self.dims(inputs[2]))?,
        ];
        let [out, q, k, v] = layouts.each_ref().map(|layout| View { layout, dtype: out.dtype });
        Ok(Work { problem: attention::problem(out, q, k, v, scores), reads: 0..3 })
    }
}
