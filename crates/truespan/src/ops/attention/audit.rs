//! Attention, as the oracle sees it.

use std::ops::Range;

use truespan_core::Result;
use truespan_core::problem::View;
use truespan_oracle::{self as oracle, Expected, Source, Value};

use super::{Attention, AttentionLayout};
use crate::audit::{Anatomy, Audited, F32_BYTES, Given, Link, Point, spread};

/// An input as batch, heads, sequence and one more axis.
struct AsBhsd<'a> {
    own: &'a dyn Source,
    /// The same, if it had to be brought near.
    near: Option<Box<dyn Source>>,
    /// For each of its own dims, the axis that it stands for; none if it is broadcast.
    axes: Vec<Option<usize>>,
    shape: [u64; 4],
}

impl<'a> AsBhsd<'a> {
    /// It is going to be read inside `wanted`.
    fn new(own: &'a dyn Source, axes: Vec<Option<usize>>, wanted: [Range<u64>; 4]) -> Self {
        let mut shape = [1; 4];
        axes.iter()
            .zip(own.shape())
            .for_each(|(axis, &extent)| axis.iter().for_each(|&axis| shape[axis] = extent));
        let ranges: Vec<_> = axes.iter().map(|axis| axis.map_or(0..1, |axis| wanted[axis].clone())).collect();
        Self { own, near: own.near(&ranges), axes, shape }
    }

    fn read<R>(&self, at: &[u64], read: impl FnOnce(&dyn Source, &[u64]) -> R) -> R {
        let own: [u64; 4] =
            std::array::from_fn(|dim| self.axes.get(dim).copied().flatten().map_or(0, |axis| at[axis]));
        read(self.near.as_deref().unwrap_or(self.own), &own[..self.axes.len()])
    }
}

impl Source for AsBhsd<'_> {
    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn at(&self, coordinates: &[u64]) -> Value {
        self.read(coordinates, |source, at| source.at(at))
    }

    /// The oracle reads only rows this way.
    fn reals(&self, through: &[u64], _: usize, range: Range<u64>, reals: &mut Vec<f64>) {
        self.read(through, |source, at| source.reals(at, at.len() - 1, range, reals));
    }
}

impl AttentionLayout {
    /// Where the batch, if there is one, the heads and the sequence come.
    fn axes(self) -> (Option<usize>, usize, usize) {
        let axes = self.lse_axes();
        ((self != Self::Thd).then_some(0), axes[axes.len() - 2], axes[axes.len() - 1])
    }
}

impl Attention {
    /// The right value of an element, and that of its row's log-sum-exp.
    fn recomputed(&self, given: &Given<'_>, at: &[u64]) -> [Expected; 2] {
        let ((batch, heads, sequence), last) = (self.layout.axes(), at.len() - 1);
        let (q, k) = (given.input(0).shape(), given.input(1).shape());
        let row = [batch.map_or(0, |axis| at[axis]), at[heads], at[sequence], at[last]];
        let [queries, keys] =
            self.packing.as_ref().map_or([0..q[sequence], 0..k[sequence]], |packing| packing.around(row[2]));
        let scores = self.scores(q[last], [&queries, &keys].map(|range| range.end - range.start), None);

        // The band of the row's own sequence, among all the keys.
        let edge =
            |shift: i64| shift.saturating_add_unsigned(keys.start).saturating_sub_unsigned(queries.start);
        let [least, most] = [keys.start, keys.end].map(|key| key.cast_signed() - row[2].cast_signed());
        let attention = oracle::Attention {
            scale: Some(scores.scale),
            diagonal: Some(scores.diagonal.map_or(most - 1, edge).min(most - 1)),
            trailing: Some(scores.trailing.map_or(least, edge).max(least)),
            softcap: scores.softcap,
            sequence_first: false,
            is_rough: true,
        };

        let one = |position: u64| position..position + 1;
        let axes: Vec<_> = (0..=last)
            .map(|dim| {
                [batch, Some(heads), Some(sequence), Some(last)].iter().position(|&axis| axis == Some(dim))
            })
            .collect();
        let key_head = one(row[1] / (q[heads] / k[heads]));
        let q =
            AsBhsd::new(given.input(0), axes.clone(), [one(row[0]), one(row[1]), one(row[2]), 0..q[last]]);
        let k = AsBhsd::new(
            given.input(1),
            axes.clone(),
            [one(row[0]), key_head.clone(), keys.clone(), 0..k[last]],
        );
        let v = AsBhsd::new(given.input(2), axes, [one(row[0]), key_head, keys.clone(), one(row[3])]);
        let mask = given.optional(3).map(|mask| {
            let axes =
                Link::broadcast(mask.shape(), 4).iter().map(|link| link.map(|link| link.axis)).collect();
            AsBhsd::new(mask, axes, [one(row[0]), one(row[1]), one(row[2]), keys.clone()])
        });
        let (column, lse) = attention.columns(
            [&q, &k, &v],
            mask.as_ref().map(|mask| mask as _),
            given.format,
            &row,
            one(row[3]),
        );
        [column[0], lse]
    }
}

impl Audited for Attention {
    fn anatomy(&self, inputs: &[View<'_>], out: &[u64]) -> Result<Anatomy> {
        let ((batch, heads, sequence), last) = (self.layout.axes(), out.len() - 1);
        let k = inputs[1].layout.shape();
        let (group, mut of_q) = (out[heads] / k[heads], Link::alike(out.len()));
        let mut of_v = of_q.clone();
        (of_q[last], of_v[heads], of_v[sequence]) =
            (None, Some(Link { divisor: group, ..Link::to(heads) }), None);
        let of_k = [&of_v[..last], &[None]].concat();
        let of_scores = [batch, Some(heads), Some(sequence), None].map(|axis| axis.map(Link::to));
        let mask = inputs.get(3).map_or(&[][..], |mask| mask.layout.shape());
        let of_mask =
            Link::broadcast(mask, 4).iter().map(|link| link.and_then(|link| of_scores[link.axis])).collect();
        let scores = [batch.map_or(1, |axis| out[axis]), out[heads], out[sequence], k[sequence]];
        let anatomy = Anatomy::new(out, k[sequence]).costing(k[last]).items(batch.into_iter().chain([heads]));
        let anatomy =
            anatomy.operand("q", of_q).operand("k", of_k).operand("v", of_v).operand("the mask", of_mask);
        let anatomy = anatomy.hidden("the scores", scores.into_iter().zip(of_scores));
        // An unfused attention converts q, k and v, and repeats the last two for each head of a group.
        let depth = k[last].max(out[last]);
        let of_queries = scores.into_iter().zip(of_scores).take(3);
        let of_keys = of_queries.clone().take(2).chain([(k[sequence], None)]);
        let anatomy = anatomy
            .mirror(F32_BYTES, of_queries.chain([(depth, None)]))
            .mirror(F32_BYTES, of_keys.chain([(depth, None)]));
        Ok(anatomy.cuts(batch).cuts_every(heads, group).cuts(batch.map(|_| sequence)))
    }

    fn expected(&self, given: &Given<'_>, at: &[u64]) -> Result<Expected> {
        Ok(self.recomputed(given, at)[0])
    }

    fn expected_second(&self, given: &Given<'_>, at: &[u64]) -> Result<(Point, Expected)> {
        Ok((self.layout.lse_axes().iter().map(|&axis| at[axis]).collect(), self.recomputed(given, at)[1]))
    }

    fn landmarks(&self, given: &Given<'_>) -> Result<Vec<(usize, u64)>> {
        let starts = self.packing.as_ref().map_or(&[][..], |packing| &packing.0[0]);
        let starts = spread(starts.len() as u64).map(|number| starts[number as usize]);
        Ok(starts.filter(|&start| start < given.shape[0]).map(|start| (0, start)).collect())
    }
}
