//! How the elements of a result draw on a call's operands, and on what a framework would build from them.

use std::ops::Range;

/// Frameworks often hold the hidden arrays of halves in f32.
pub(crate) const F32_BYTES: u64 = 4;

/// How a dim follows an axis of the result: position `p` reads `reach` elements from
/// `p * step / divisor - before` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    pub axis: usize,
    pub step: u64,
    pub divisor: u64,
    pub before: u64,
    pub reach: u64,
}

/// One for each dim; none where every element of the result may read all of it.
pub type Links = Vec<Option<Link>>;

/// Those of a dense array, each with its extent.
pub type Dims = Vec<(u64, Option<Link>)>;

impl Link {
    pub const fn to(axis: usize) -> Self {
        Self { axis, step: 1, divisor: 1, before: 0, reach: 1 }
    }

    /// Dim `i` follows axis `i`.
    pub fn alike(rank: usize) -> Links {
        (0..rank).map(|axis| Some(Self::to(axis))).collect()
    }

    /// Those of a shape that broadcasts to the first `rank` axes.
    pub fn broadcast(shape: &[u64], rank: usize) -> Links {
        let axes = rank - shape.len()..;
        axes.zip(shape).map(|(axis, &extent)| (extent != 1).then_some(Self::to(axis))).collect()
    }

    /// What these positions read, the padding around the dim included.
    pub(super) fn reads(&self, positions: Range<u64>) -> Range<i128> {
        let first = |at: u64| {
            (u128::from(at) * u128::from(self.step) / u128::from(self.divisor)) as i128
                - i128::from(self.before)
        };
        first(positions.start)..first(positions.end - 1) + i128::from(self.reach)
    }

    /// The first position whose reads start at this element or later.
    pub(super) fn reader_of(&self, element: u64) -> u64 {
        let padded = (u128::from(element) + u128::from(self.before)) * u128::from(self.divisor);
        padded.div_ceil(self.step.into()).try_into().unwrap_or(u64::MAX)
    }
}

/// A dense array that a framework may build on its way to the result.
pub struct Hidden {
    pub name: &'static str,
    pub dims: Dims,
}

#[derive(Default)]
pub struct Anatomy {
    /// Each input's name and links.
    pub(super) operands: Vec<(String, Links)>,
    pub(super) hidden: Vec<Hidden>,
    /// Likewise arrays, as the least bytes in an element and the dims, that count only toward the call's size:
    /// `verify` finds their boundaries through the operand or the result that each mirrors.
    pub(super) mirrors: Vec<(u64, Dims)>,
    /// The axes along which the call falls into calls of the same op, best first, each with its granule.
    pub(super) cuts: Vec<(usize, u64)>,
    /// The axes of batch items and heads.
    pub(super) items: Vec<usize>,
    /// The terms of the longest sum behind one element.
    pub(super) terms: u64,
    /// The multiply-adds that one element takes to recompute.
    pub(super) cost: u64,
}

impl Anatomy {
    /// That of an op whose leading axes, before a matrix, are its batch.
    pub(crate) fn new(out: &[u64], terms: u64) -> Self {
        Self {
            items: (0..out.len().saturating_sub(2)).collect(),
            terms,
            cost: terms.max(1),
            ..Self::default()
        }
    }

    /// Notes that each term takes this many multiply-adds.
    pub(crate) fn costing(self, each: u64) -> Self {
        Self { cost: self.terms.saturating_mul(each).max(1), ..self }
    }

    pub(crate) fn operand(mut self, name: impl Into<String>, links: Links) -> Self {
        self.operands.push((name.into(), links));
        self
    }

    pub(crate) fn hidden(
        mut self,
        name: &'static str,
        dims: impl IntoIterator<Item = (u64, Option<Link>)>,
    ) -> Self {
        self.hidden.push(Hidden { name, dims: dims.into_iter().collect() });
        self
    }

    pub(crate) fn mirror(
        mut self,
        least_size: u64,
        dims: impl IntoIterator<Item = (u64, Option<Link>)>,
    ) -> Self {
        self.mirrors.push((least_size, dims.into_iter().collect()));
        self
    }

    pub(crate) fn mirror_of_result(self, least_size: u64, out: &[u64]) -> Self {
        self.mirror(least_size, out.iter().copied().zip(Link::alike(out.len())))
    }

    /// Adds axes that may be cut anywhere.
    pub(crate) fn cuts(self, axes: impl IntoIterator<Item = usize>) -> Self {
        axes.into_iter().fold(self, |anatomy, axis| anatomy.cuts_every(axis, 1))
    }

    pub(crate) fn cuts_every(mut self, axis: usize, granule: u64) -> Self {
        self.cuts.push((axis, granule));
        self
    }

    pub(crate) fn items(self, axes: impl IntoIterator<Item = usize>) -> Self {
        Self { items: axes.into_iter().collect(), ..self }
    }
}
