//! What an op has to work out the right value of an element.

use std::any::Any;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

use truespan_core::problem::View;
use truespan_core::{DType, Result, Scalar};
use truespan_oracle::{Format, Row, Source, Value, for_each_point};

use super::Point;

/// A row is read in boxes of at most this many elements.
const BOX_ELEMENTS: u64 = 1 << 18;

type Remembered = Arc<Mutex<Option<Box<dyn Any + Send>>>>;

pub struct Given<'a> {
    pub(crate) views: &'a [View<'a>],
    sources: &'a [&'a (dyn Source + Sync)],
    /// The result's.
    pub(crate) shape: &'a [u64],
    pub(crate) format: Format,
    rows: Mutex<HashMap<Point, Remembered>>,
    pub(super) stopped: AtomicBool,
}

pub fn format_of(dtype: DType) -> Format {
    Format::named(&dtype.to_string()).unwrap_or(Format::Unsigned(8 * dtype.size() as u32))
}

/// A scalar as `dtype` holds it.
pub(crate) fn held(scalar: Scalar, dtype: DType) -> Result<Value> {
    Ok(format_of(dtype).decode(scalar.to_bits(dtype)?))
}

impl<'a> Given<'a> {
    pub(crate) fn new(
        views: &'a [View<'a>],
        sources: &'a [&'a (dyn Source + Sync)],
        result: View<'a>,
    ) -> Self {
        let (shape, format) = (result.layout.shape(), format_of(result.dtype));
        Self { views, sources, shape, format, rows: Mutex::default(), stopped: AtomicBool::new(false) }
    }

    pub(crate) fn input(&self, at: usize) -> &'a dyn Source {
        self.sources[at]
    }

    pub(crate) fn optional(&self, at: usize) -> Option<&'a dyn Source> {
        (at < self.sources.len()).then(|| self.input(at))
    }

    /// The row-major position of a point of the result.
    pub(crate) fn position(&self, at: &[u64]) -> u64 {
        at.iter().zip(self.shape).fold(0, |position, (at, extent)| position * extent + at)
    }

    pub(crate) fn all_of(&self, input: usize) -> Region<'_> {
        let source = self.input(input);
        Region {
            source,
            ranges: source.shape().iter().map(|&extent| 0..extent).collect(),
            stopped: &self.stopped,
        }
    }

    /// The box of the first input through `at`, with all of each axis that `is_whole`.
    pub(crate) fn row(&self, at: &[u64], is_whole: impl Fn(usize) -> bool) -> Region<'_> {
        let mut row = self.all_of(0);
        (0..row.ranges.len())
            .filter(|&axis| !is_whole(axis))
            .for_each(|axis| row.ranges[axis] = at[axis]..at[axis] + 1);
        row
    }

    /// Calls `work` with what is known of a row, which `first` finds out once.
    pub(crate) fn with_row<T: Any + Send, R>(
        &self,
        row: &Region<'_>,
        first: impl FnOnce() -> T,
        work: impl FnOnce(&mut T) -> R,
    ) -> R {
        let corner = row.ranges.iter().map(|range| range.start).collect();
        let slot =
            Arc::clone(self.rows.lock().unwrap_or_else(PoisonError::into_inner).entry(corner).or_default());
        let mut slot = slot.lock().unwrap_or_else(PoisonError::into_inner);
        let mut known =
            slot.take().and_then(|known| known.downcast().ok()).unwrap_or_else(|| Box::new(first()));
        let answer = work(&mut known);
        *slot = Some(known);
        answer
    }
}

/// A box of an input, in row-major order.
#[derive(Clone)]
pub(crate) struct Region<'a> {
    source: &'a dyn Source,
    pub ranges: Vec<Range<u64>>,
    stopped: &'a AtomicBool,
}

impl Region<'_> {
    fn extents(&self) -> Vec<u64> {
        self.ranges.iter().map(|range| range.end - range.start).collect()
    }

    /// The elements at these positions of its order.
    pub fn part(&self, positions: Range<u64>) -> impl Row {
        struct Part<'r>(&'r Region<'r>, Range<u64>);
        impl Row for Part<'_> {
            fn for_each(&self, mut visit: impl FnMut(Value)) {
                self.0.visit(self.1.clone(), &mut visit);
            }
        }
        Part(self, positions)
    }

    fn visit(&self, positions: Range<u64>, visit: &mut impl FnMut(Value)) {
        let mut extents = self.extents();
        let count: u64 = extents.iter().product();
        if positions.start >= count.min(positions.end) || self.stopped.load(Relaxed) {
            return;
        }
        let is_whole = positions.start == 0 && positions.end >= count;
        let Some(last) = extents.iter().rposition(|&extent| extent > 1) else {
            return visit(self.source.at(&self.ranges.iter().map(|range| range.start).collect::<Vec<_>>()));
        };
        if !is_whole || count > BOX_ELEMENTS {
            let axis = extents.iter().position(|&extent| extent > 1).unwrap_or(last);
            let (mut head, mut tail, half) = (self.clone(), self.clone(), extents[axis] / 2);
            (head.ranges[axis].end, tail.ranges[axis].start) = [self.ranges[axis].start + half; 2].into();
            let before = count / extents[axis] * half;
            head.visit(positions.clone(), visit);
            return tail
                .visit(positions.start.saturating_sub(before)..positions.end.saturating_sub(before), visit);
        }
        let near = self.source.near(&self.ranges);
        let (source, mut through) = (near.as_deref().unwrap_or(self.source), vec![0; extents.len()]);
        extents[last] = 1;
        for_each_point(&extents, |point| {
            (0..point.len()).for_each(|axis| through[axis] = self.ranges[axis].start + point[axis]);
            source.stretch(&through, last, self.ranges[last].clone()).into_iter().for_each(&mut *visit);
        });
    }
}

impl Row for Region<'_> {
    fn for_each(&self, mut visit: impl FnMut(Value)) {
        self.visit(0..u64::MAX, &mut visit);
    }
}
