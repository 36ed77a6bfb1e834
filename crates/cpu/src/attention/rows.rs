//! A launch's operands, and which keys are open to its rows.

use std::iter::from_fn;
use std::ops::Range;

use truespan_core::plan::Launch;
use truespan_core::problem::attention::{KEYS, QUERIES};

use crate::gemm::matrix::Array;

pub struct Operands<'a> {
    pub launch: &'a Launch,
    pub out: Array,
    pub q: Array,
    pub k: Array,
    pub v: Array,
    pub carry: Option<Array>,
    /// Borrowed, so that `None` has no undefined bytes: the optimiser tests them early, which valgrind reports.
    pub mask: Option<&'a Array>,
    pub lse: Option<Array>,
    /// Key `j` of the piece is open to its query `i` where `j - i` lies between these, inclusive.
    pub band: [i64; 2],
}

/// Adjacent queries of one group.
pub struct Run {
    /// Batch, head, group and query, within the piece.
    pub first: [usize; 4],
    pub count: usize,
    /// Where it starts among the rows that were asked for.
    pub offset: usize,
}

impl Operands<'_> {
    fn queries(&self) -> usize {
        self.launch.piece.extents[QUERIES] as usize
    }

    pub fn runs(&self, [batch, head]: [usize; 2], rows: Range<usize>) -> impl Iterator<Item = Run> {
        let (queries, mut row) = (self.queries(), rows.start);
        from_fn(move || {
            (row < rows.end).then(|| {
                let (first, offset) = ([batch, head, row / queries, row % queries], row - rows.start);
                let count = (queries - first[QUERIES]).min(rows.end - row);
                row += count;
                Run { first, count, offset }
            })
        })
    }

    /// The keys that are open to all of these rows, and the least range that holds those open to any.
    pub fn open_to(&self, rows: &Range<usize>) -> [Range<usize>; 2] {
        let (queries, keys) = (self.queries(), self.launch.piece.extents[KEYS] as usize);
        let edge = |query: usize, shift: i64| query.saturating_add_signed(shift as isize).min(keys);
        let own = rows.start % queries..rows.start % queries + rows.len();
        let (first, last) = if own.end <= queries { (own.start, own.end - 1) } else { (0, queries - 1) };
        [(last, first), (first, last)].map(|(from, to)| edge(from, self.band[0])..edge(to + 1, self.band[1]))
    }
}
