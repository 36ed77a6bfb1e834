//! Counts NaN, infinite and out-of-range values, and finds the first.
//!
//! A clean tile costs one pass for its extremes. Only a bad tile is counted, and
//! only one that could hold the first bad value is searched.

use std::marker::PhantomData;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use truespan_core::plan::Launch;
use truespan_core::problem::Problem;
use truespan_core::problem::reduce::{Bounds, Tally};
use truespan_core::{Bindings, Context, Kernel, KernelSpec, Result, error};

use super::key::Keyed;
use crate::autovec::{Compiled, Routine, compiled, load, store};
use crate::element::with_element;
use crate::walk::{Mover, Nest, Track, declared_tiling};
use crate::{Cpu, Isa};

/// The least and greatest key of a good value.
type Good = (i64, i64);

/// The address and number of packed elements.
type Run = (usize, usize, Good);

/// How many values are NaN, infinite and out of range.
type Counts = [u32; 3];

/// What `check` needs to know of a dtype.
struct Judge {
    good: Good,
    count: Compiled<Run, Counts>,
    /// The position of the first bad value of a tile, in loop order.
    search: unsafe fn(&Nest<2>, Good) -> Option<usize>,
}

impl Judge {
    fn new<T: Keyed>(isa: Isa, bounds: Bounds) -> Self {
        let (low, high) = match (bounds, T::INFINITE) {
            (Bounds::Float { min, max }, Some(infinity)) => {
                let (key, finite) = (|bound| T::from_f64(bound).key().into(), infinity.into() - 1);
                // The two zeros are equal but have different keys.
                let (min, max) = (if min == 0.0 { -0.0 } else { min }, if max == 0.0 { 0.0 } else { max });
                (i64::max(key(min), !finite), i64::min(key(max), finite))
            }
            (Bounds::Float { min, max }, None) => (min.ceil() as i64, max.floor() as i64),
            (Bounds::Int { min, max }, _) => (min, max),
        };
        let (least, greatest) = (T::LEAST.into(), T::GREATEST.into());
        let (low, high) = (low.max(least), high.min(greatest));
        let good = if low <= high { (low, high) } else { (greatest, least) };
        Self { good, count: compiled::<Count<T>, _, _>(isa), search: search::<T> }
    }
}

struct Count<T>(PhantomData<T>);

impl<T: Keyed> Routine<Run, Counts> for Count<T> {
    #[inline(always)]
    unsafe fn run((address, length, good): Run) -> Counts {
        // SAFETY: the run holds `length` elements, and is not empty.
        let value = |at| unsafe { load::<T>(address, at) };
        let (low, high) = (good.0.try_into().unwrap_or(T::LEAST), good.1.try_into().unwrap_or(T::GREATEST));
        // If two extreme elements are good, all are. Finding them by their bits takes the fewest
        // instructions, and with fewer the processor keeps more loads in flight.
        let (mut lower, mut upper) = (value(0).bits(), value(0).bits());
        let all_bits = (0..length).map(|at| value(at).bits());
        if T::INFINITE.is_some() && good.0 < 0 && good.1 >= 0 {
            for bits in all_bits {
                (lower, upper) = (T::unsigned_max(lower, bits), upper.max(bits));
            }
        } else {
            for bits in all_bits {
                (lower, upper) = (lower.min(bits), upper.max(bits));
            }
        }
        if [lower, upper].iter().all(|&bits| (low..=high).contains(&T::key_of(bits))) {
            return [0; 3];
        }
        let (mut nan, mut not_finite, mut bad) = (0, 0, 0);
        for at in 0..length {
            let (key, magnitude) = (value(at).key(), value(at).magnitude());
            nan += u32::from(T::INFINITE.is_some_and(|infinity| magnitude > infinity));
            not_finite += u32::from(T::INFINITE.is_some_and(|infinity| magnitude >= infinity));
            bad += u32::from((key < low) | (key > high));
        }
        [nan, not_finite - nan, bad - not_finite]
    }
}

unsafe fn search<T: Keyed>(tile: &Nest<2>, (low, high): Good) -> Option<usize> {
    // SAFETY: the caller's tile is readable.
    let is_bad =
        |[address, _]: [usize; 2]| !(low..=high).contains(&unsafe { load::<T>(address, 0) }.key().into());
    tile.find_point(is_bad).map(|[_, position]| position)
}

pub(super) struct Check<'a> {
    cpu: &'a Cpu,
    problem: &'a Problem,
    spec: KernelSpec,
    judge: Judge,
    mover: Mover,
}

impl<'a> Check<'a> {
    pub fn new(cpu: &'a Cpu, problem: &'a Problem, bounds: Bounds) -> Result<Self> {
        let dtype = problem.operands[1].dtype;
        let judge = with_element!(dtype, T => Judge::new::<T>(cpu.isa(), bounds))?;
        let spec = KernelSpec::new("cpu check", declared_tiling(problem));
        Ok(Self { cpu, problem, spec, judge, mover: Mover::new(cpu.isa(), dtype.size()) })
    }

    /// The tally of a nest whose operands are the values and their positions.
    ///
    /// # Safety
    /// Every value must be readable.
    unsafe fn tally(&self, mut nest: Nest<2>, context: &Context<'_>) -> Result<Tally> {
        // Each value of a broadcast is read once, at its least position, and counted many times.
        nest = nest.in_order_of(1);
        let points = nest.points();
        nest.loops.retain(|level| level.steps[0] != 0);
        let copies = (points / nest.points()) as u64;
        nest = nest.in_order_of(0);

        let (counts, not_first) = ([const { AtomicU64::new(0) }; 3], AtomicU64::new(0));
        let Judge { good, count, search } = self.judge;
        let tiles = self.mover.tiles_of_runs(&nest, 0);
        tiles.for_each(self.cpu, context, &|ranges| {
            let (tile, mut found) = (nest.part(ranges), [0; 3]);
            // SAFETY: the tile is readable, and so is each of its runs.
            unsafe {
                self.mover.for_each_run(&tile, 0, |address, length| {
                    let more = count((address, length, good));
                    found = std::array::from_fn(|kind| found[kind] + more[kind]);
                });
            }
            if found == [0; 3] {
                return;
            }
            for (total, found) in counts.iter().zip(found).filter(|(_, found)| *found > 0) {
                total.fetch_add(u64::from(found) * copies, Relaxed);
            }
            let tile = tile.in_order_of(1);
            if !(tile.firsts[1] as u64) > not_first.load(Relaxed) {
                // SAFETY: the tile is readable.
                let first = unsafe { search(&tile, good) };
                not_first.fetch_max(first.map_or(0, |position| !(position as u64)), Relaxed);
            }
        })?;
        let [nan, infinite, out_of_range] = counts.map(AtomicU64::into_inner);
        Ok(Tally { nan, infinite, out_of_range, not_first: not_first.into_inner() })
    }
}

impl Kernel for Check<'_> {
    fn spec(&self) -> &KernelSpec {
        &self.spec
    }

    fn launch(&self, launch: &Launch, bindings: &Bindings<'_>, context: &Context<'_>) -> Result<()> {
        let position =
            self.problem.position.as_ref().ok_or_else(|| error!(Internal, "check has no position"))?;
        let values = Track::of_window(&launch.windows[1], bindings)?;
        let extents = &launch.piece.extents[..values.steps.len()];
        let nest = Nest::new(extents, [values, Track::of_position(position, &launch.piece)]);
        let out = bindings.address(&launch.windows[0])? as usize;
        // SAFETY: the checker has passed both windows, and the output's holds a tally's words.
        unsafe {
            let earlier = if launch.resumes { Tally::from_words(load(out, 0)) } else { Tally::default() };
            store(out, 0, earlier.join(self.tally(nest, context)?).words());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_screen_passes_no_bad_value() {
        let values = [f32::NAN, f32::INFINITY, f32::MAX, 2.0, 1.0, 1e-40, 0.0].map(|value| [value, -value]);
        let values = values.as_flattened();
        let pairs = || values.iter().flat_map(|&a| values.iter().map(move |&b| (a, b)));
        for (isa, (min, max)) in
            Isa::available().into_iter().flat_map(|isa| pairs().map(move |pair| (isa, pair)))
        {
            if min <= max {
                let judge = Judge::new::<f32>(isa, Bounds::Float { min: min.into(), max: max.into() });
                for (usual, odd) in pairs() {
                    let mut run = [usual; 150];
                    run[70] = odd;
                    let is_outside = |value: f32| value.is_finite() && !(min..=max).contains(&value);
                    let kinds: [&dyn Fn(f32) -> bool; 3] = [&f32::is_nan, &f32::is_infinite, &is_outside];
                    let expected =
                        kinds.map(|is_kind| run.iter().filter(|&&value| is_kind(value)).count() as u32);
                    // SAFETY: the run is the array.
                    let found = unsafe { (judge.count)((run.as_ptr() as usize, run.len(), judge.good)) };
                    assert_eq!(found, expected, "{odd} among {usual}, from {min} to {max}, on {isa}");
                }
            }
        }
    }
}
