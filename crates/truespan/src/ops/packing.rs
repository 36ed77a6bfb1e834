//! Sequences that are packed one after another.
//!
//! Neighbours of equal lengths form a batch, and each such batch is an attention of its own. So no
//! kernel knows of packing, and no sequence can reach another.

use std::ops::Range;

use truespan_core::{Layout, PerAxis, Result, ensure};

/// Where each sequence starts, and where the last ends, among the queries and among the keys.
pub(super) struct Packing(pub [Vec<u64>; 2]);

/// Neighbouring sequences of one size. Each pair is of the queries and of the keys.
pub(super) struct Sequences {
    pub count: u64,
    pub starts: [u64; 2],
    pub lengths: [u64; 2],
}

impl Packing {
    /// The queries and the keys of the sequence that holds this query.
    pub fn around(&self, query: u64) -> [Range<u64>; 2] {
        let next = self.0[0].partition_point(|&start| start <= query);
        self.0.each_ref().map(|starts| starts[next - 1]..starts[next])
    }

    pub fn runs(&self, tokens: [u64; 2]) -> Result<Vec<Sequences>> {
        let Self([queries, keys]) = self;
        ensure!(queries.len() == keys.len(), Shape, "cu_seqlens_q and cu_seqlens_k must be equally long");
        for ((edges, tokens), name) in self.0.iter().zip(tokens).zip(["cu_seqlens_q", "cu_seqlens_k"]) {
            let spans_all = edges.first() == Some(&0) && edges.last() == Some(&tokens) && edges.is_sorted();
            ensure!(spans_all, Shape, "{name} must start at 0, never fall, and end at its {tokens} tokens");
        }
        let mut runs = Vec::<Sequences>::new();
        for (queries, keys) in queries.windows(2).zip(keys.windows(2)) {
            let lengths = [queries[1] - queries[0], keys[1] - keys[0]];
            match runs.last_mut() {
                Some(run) if run.lengths == lengths => run.count += 1,
                _ => runs.push(Sequences { count: 1, starts: [queries[0], keys[0]], lengths }),
            }
        }
        Ok(runs)
    }
}

impl Sequences {
    /// Their part of a view whose axes are a batch, heads, and then the sequences that it `follows`: 0
    /// for the queries and 1 for the keys. Several of them take the place of a batch of one.
    pub fn of(&self, layout: &Layout, follows: &[usize]) -> Result<Layout> {
        let (mut part, mut apart) = (layout.clone(), 0i64);
        for (axis, &side) in (2..).zip(follows) {
            part = part.narrow(axis, self.starts[side], self.lengths[side])?;
            apart =
                apart.saturating_add(layout.strides()[axis].saturating_mul(self.lengths[side].cast_signed()));
        }
        let (mut shape, mut strides) =
            (PerAxis::from_slice(part.shape()), PerAxis::from_slice(part.strides()));
        if self.count > 1 {
            (shape[0], strides[0]) = (self.count, apart);
        }
        Layout::new(&shape, &strides, part.offset())
    }
}
