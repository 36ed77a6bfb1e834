//! `softmax(scale · q kᵀ) v`, with no score matrix.
//!
//! Axes are `[batch, heads, group, queries, keys, depth, value depth]`, where `heads` counts key
//! heads and `group` the query heads that share each. Operands are
//! `out [batch, heads, group, queries, value depth]`, `q [batch, heads, group, queries, depth]`,
//! `k [batch, heads, keys, depth]` and `v [batch, heads, keys, value depth]`. A row with no open
//! key gives zeros.

use smallvec::smallvec;

use super::{Axis, Family, Operand, Problem, View};
use crate::plan::Piece;
use crate::wide::clamp_signed;

pub const OUT: usize = 0;
pub const Q: usize = 1;
pub const K: usize = 2;
pub const V: usize = 3;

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
}

impl Scores {
    /// The diagonal with queries and keys counted from the piece's first. It lies between
    /// `-queries` and `keys` of the piece, and is `keys` when every key is open.
    pub fn diagonal_in(&self, piece: &Piece) -> i64 {
        let [queries, keys] = [QUERIES, KEYS].map(|axis| i128::from(piece.extents[axis]));
        let shift = i128::from(piece.start[QUERIES]).saturating_sub(piece.start[KEYS].into());
        let diagonal = self.diagonal.map_or(keys, |diagonal| shift.saturating_add(diagonal.into()));
        clamp_signed(diagonal.clamp(queries.saturating_neg(), keys))
    }
}

/// The views have their dims in the order above.
pub fn problem(out: View<'_>, q: View<'_>, k: View<'_>, v: View<'_>, scores: Scores) -> Problem {
    let rows = q.layout.shape()[..KEYS].iter().copied().map(Axis::parallel);
    let inner = [
        Axis::reduced(k.layout.shape()[2]),
        Axis::whole(k.layout.shape()[3]),
        Axis::whole(v.layout.shape()[3]),
    ];
    let operands = smallvec![
        Operand::new(out, [BATCH, HEADS, GROUP, QUERIES, VALUE_DEPTH]),
        Operand::new(q, [BATCH, HEADS, GROUP, QUERIES, DEPTH]),
        Operand::new(k, [BATCH, HEADS, KEYS, DEPTH]),
        Operand::new(v, [BATCH, HEADS, KEYS, VALUE_DEPTH]),
    ];
    Problem { family: Family::Attention(scores), axes: rows.chain(inner).collect(), operands, position: None }
}
