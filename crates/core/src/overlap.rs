//! Whether two views, or two positions of one view, share a byte.
//!
//! Both questions ask for bounded whole numbers `x` with `Σ stride · x = target`. That is hard
//! in general, so the search gives up after a fixed effort, and then the answer is "yes".

use crate::wide::{distance, reach};
use crate::{Layout, PerAxis};

const EFFORT: u32 = 1 << 20;

/// A view and where it lies: the address of its storage and the size of its elements.
#[derive(Clone, Copy)]
pub struct Located<'a> {
    pub layout: &'a Layout,
    pub base: u64,
    pub size: u64,
}

impl Located<'_> {
    fn address(&self, element: u64) -> i128 {
        i128::from(element).saturating_mul(self.size.into()).saturating_add(self.base.into())
    }

    /// Its dims in bytes, with one more for the bytes inside an element.
    fn terms(&self) -> impl Iterator<Item = Term> {
        let in_bytes =
            |(extent, stride): (u64, i64)| Term::new(distance(self.size, stride), extent.saturating_sub(1));
        self.layout.dims().map(in_bytes).chain([Term::new(1, self.size.saturating_sub(1))])
    }
}

/// `stride · x` for some `x` from 0 to `most`.
#[derive(Clone, Copy)]
struct Term {
    stride: u128,
    most: u128,
}

impl Term {
    fn new(stride: i128, most: u64) -> Self {
        Self { stride: stride.unsigned_abs(), most: most.into() }
    }

    fn largest(self) -> u128 {
        self.stride.saturating_mul(self.most)
    }
}

/// Whether the two views may share a byte.
pub fn views_overlap(a: Located<'_>, b: Located<'_>) -> bool {
    let (a_span, b_span) = (a.layout.span(), b.layout.span());
    let (a_low, b_end) = (a.address(a_span.start), b.address(b_span.end));
    if a_span.is_empty()
        || b_span.is_empty()
        || b_end <= a_low
        || a.address(a_span.end) <= b.address(b_span.start)
    {
        return false;
    }
    // Count up from a's lowest byte and down from b's highest: they meet if the steps fill the gap.
    reachable(a.terms().chain(b.terms()), b_end.saturating_sub(1).saturating_sub(a_low))
}

/// Whether two positions of the view may be the same element.
pub fn overlaps_itself(layout: &Layout) -> bool {
    let mut dims: PerAxis<(u64, i64)> = layout.dims().filter(|dim| dim.0 > 1).collect();
    if layout.is_empty() {
        return false;
    }
    dims.sort_by_key(|dim| dim.1.unsigned_abs());
    // Some dim is the longest-strided one in which two coinciding positions differ.
    dims.iter().enumerate().any(|(at, &(extent, stride))| {
        let inner = &dims[..at];
        let (low, high) = reach(inner.iter().copied());
        let either_way =
            inner.iter().map(|dim| Term::new(dim.1.into(), dim.0.saturating_sub(1).saturating_mul(2)));
        let further_steps = Term::new(stride.into(), extent.saturating_sub(2));
        let target = high.saturating_sub(low).saturating_sub(stride.unsigned_abs().into());
        reachable(either_way.chain([further_steps]), target)
    })
}

fn reachable(terms: impl Iterator<Item = Term>, target: i128) -> bool {
    let Ok(target) = u128::try_from(target) else { return false };
    let mut terms: Vec<Term> = terms.filter(|term| term.largest() > 0).collect();
    terms.sort_by_key(|term| std::cmp::Reverse(term.stride));
    terms.dedup_by(|term, kept| {
        let same = term.stride == kept.stride;
        if same {
            kept.most = kept.most.saturating_add(term.most);
        }
        same
    });
    let mut effort = EFFORT;
    search(&terms, target, &mut effort)
}

fn search(terms: &[Term], target: u128, effort: &mut u32) -> bool {
    let Some((first, rest)) = terms.split_first() else { return target == 0 };
    if *effort == 0 {
        return true;
    }
    *effort = effort.saturating_sub(1);
    if !target.is_multiple_of(terms.iter().fold(0, |divisor, term| gcd(divisor, term.stride))) {
        return false;
    }
    let rest_reach = rest.iter().fold(0u128, |sum, term| sum.saturating_add(term.largest()));
    let least = target.saturating_sub(rest_reach).div_ceil(first.stride);
    let most = target.checked_div(first.stride).unwrap_or(0).min(first.most);
    (least..=most)
        .any(|steps| search(rest, target.saturating_sub(steps.saturating_mul(first.stride)), effort))
}

fn gcd(a: u128, b: u128) -> u128 {
    a.checked_rem(b).map_or(a, |rest| gcd(b, rest))
}
