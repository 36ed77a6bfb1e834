//! `softmax(scale · q kᵀ) v`, with no score matrix.
//!
//! Axes are `[batch, heads, group, queries, keys, depth, value depth]`, where `heads` counts key
//! heads and `group` the query heads that share each. Operands are
//! `out [batch, heads, group, queries, value depth]`, `q [batch, heads, group, queries, depth]`,
//! `k [batch, heads, keys, depth]` and `v [batch, heads, keys, value depth]`. A mask
//! `[batch, heads, group, queries, keys]` may follow, and then a second output, the f32 natural logarithm
//! of each row's sum of exponentials, `[batch, heads, group, queries]`. A row with no open key gives
//! zeros, and minus infinity there.

use super::{Axis, Family, Operand, Problem, View};
use crate::plan::Piece;
use crate::wide::{clamp_signed, product, quotient};
use crate::{DType, SMALL_WINDOW};

pub const OUT: usize = 0;
pub const Q: usize = 1;
pub const K: usize = 2;
pub const V: usize = 3;
pub const MASK: usize = 4;

pub const BATCH: usize = 0;
pub const HEADS: usize = 1;
pub const GROUP: usize = 2;
pub const QUERIES: usize = 3;
pub const KEYS: usize = 4;
pub const DEPTH: usize = 5;
pub const VALUE_DEPTH: usize = 6;

/// How products of queries and keys become scores.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scores {
    /// Any finite number, zero and negative ones included.
    pub scale: f64,
    /// If causal, key `j` is open to query `i` where `j <= i + diagonal`.
    pub diagonal: Option<i64>,
    /// Under a window, it is open only where `j >= i + trailing` too.
    pub trailing: Option<i64>,
    /// If there is one, a scaled score `s` becomes `softcap · tanh(s / softcap)`.
    pub softcap: Option<f64>,
    /// The mask's dtype. A bool one closes keys with false. Any other is added to the capped scores,
    /// and closes keys with minus infinity.
    pub mask: Option<DType>,
    pub gives_lse: bool,
}

impl Scores {
    /// Every key is open.
    pub const fn plain(scale: f64) -> Self {
        Self { scale, diagonal: None, trailing: None, softcap: None, mask: None, gives_lse: false }
    }

    /// Whether a score is more than its product times the scale.
    pub fn are_adjusted(&self) -> bool {
        self.softcap.is_some() || self.mask.is_some_and(|dtype| dtype != DType::Bool)
    }

    /// The trailing edge and the diagonal, with queries and keys counted from the piece's first. They lie
    /// between `-queries` and `keys` of the piece, and at those ends where they close nothing.
    pub fn band_in(&self, piece: &Piece) -> [i64; 2] {
        let (least, most) = (i128::from(piece.extents[QUERIES]).saturating_neg(), piece.extents[KEYS].into());
        let shift = i128::from(piece.start[QUERIES]).saturating_sub(piece.start[KEYS].into());
        [(self.trailing, least), (self.diagonal, most)].map(|(edge, open)| {
            clamp_signed(edge.map_or(open, |edge| shift.saturating_add(edge.into())).clamp(least, most))
        })
    }
}

/// The keys in a block: a power of two up to `most`, whose keys or values fit a [`SMALL_WINDOW`].
pub fn key_block(problem: &Problem, most: u64) -> u64 {
    let widest = problem.axes[DEPTH].extent.max(problem.axes[VALUE_DEPTH].extent);
    let fitting = quotient(SMALL_WINDOW, widest.saturating_mul(problem.dtype().size()));
    1 << fitting.clamp(1, most).ilog2()
}

/// The most states that a piece of these extents leaves: one for each row and each segment of keys that
/// it touches. It may start inside a segment.
pub fn segment_states(extents: &[u64], segment: u64) -> u64 {
    let segments = extents[KEYS].saturating_sub(1).div_ceil(segment).saturating_add(1);
    product(extents[..KEYS].iter().copied().chain([segments]))
}

/// The views are the operands, with their dims in the order above.
pub fn problem(views: &[View<'_>], scores: Scores) -> Problem {
    let rows = views[Q].layout.shape()[..KEYS].iter().copied().map(Axis::parallel);
    let (k, v) = (views[K].layout.shape(), views[V].layout.shape());
    let inner = [Axis::reduced(k[2]), Axis::whole(k[3]), Axis::whole(v[3])];
    let followed: [&[usize]; 4] = [
        &[BATCH, HEADS, GROUP, QUERIES, VALUE_DEPTH],
        &[BATCH, HEADS, GROUP, QUERIES, DEPTH],
        &[BATCH, HEADS, KEYS, DEPTH],
        &[BATCH, HEADS, KEYS, VALUE_DEPTH],
    ];
    let followed = followed.into_iter().chain([&[BATCH, HEADS, GROUP, QUERIES, KEYS][..]; 2]);
    let operands = views.iter().zip(followed).map(|(&view, axes)| Operand::new(view, axes.iter().copied()));
    let (axes, operands) = (rows.chain(inner).collect(), operands.collect());
    Problem { family: Family::Attention(scores), axes, operands, position: None }
}
