//! Cuts a nest into tiles that fit a cache, and deals them out to the cores.

use std::ops::Range;

use truespan_core::problem::Problem;
use truespan_core::{Context, PerAxis, Result, Tiling};

use super::Nest;
use crate::Cpu;

/// Less than this is not worth waking a thread for.
const LEAST_TASK_BYTES: usize = 128 << 10;
/// Enough that two threads seldom fault in the same huge page, and little enough to stop soon.
const MOST_TASK_BYTES: usize = 4 << 20;
const TASKS_PER_THREAD: usize = 4;
/// What an element with a page to itself costs, in bytes of streaming.
const PAGE_BYTES: usize = 4096;
/// What the planner counts as one group.
const GROUP_POINTS: u64 = 1024;

/// Tells the planner that a problem may be cut anywhere, and best along its outer axes.
pub(crate) fn declared_tiling(problem: &Problem) -> PerAxis<Tiling> {
    let mut room = GROUP_POINTS;
    let mut tiling = PerAxis::from_elem(Tiling::tiles(1), problem.axes.len());
    for (tiling, axis) in tiling.iter_mut().zip(&problem.axes).rev() {
        tiling.tile = axis.extent.min(room);
        room /= tiling.tile;
    }
    tiling
}

/// One axis, in tiles of `length`.
#[derive(Clone, Copy)]
struct Ruler {
    extent: usize,
    length: usize,
}

pub(crate) struct Tiles {
    rulers: PerAxis<Ruler>,
    /// Roughly the bytes of memory that a tile draws in, of the operand for which that is most.
    tile_bytes: usize,
}

impl Tiles {
    /// Tiles of at most `points` points. They run along the inner loops, and also along those on
    /// which another operand is densest, so that each operand's cache lines are used whole.
    pub fn new<const N: usize>(nest: &Nest<N>, points: usize) -> Self {
        let rulers = nest.loops.iter().map(|level| Ruler { extent: level.extent, length: 1 }).collect();
        let mut tiles = Self { rulers, tile_bytes: 0 };
        let inner_first = (0..nest.loops.len()).rev();
        if nest.points() <= points {
            tiles.rulers.iter_mut().for_each(|ruler| ruler.length = ruler.extent);
        } else {
            for operand in 1..N {
                let step = |axis: usize| nest.loops[axis].steps[operand].unsigned_abs();
                let mut dense_first: PerAxis<usize> =
                    inner_first.clone().filter(|&axis| step(axis) > 0).collect();
                dense_first.sort_by_key(|&axis| step(axis));
                tiles.grow(dense_first, 1 << (points.ilog2() / 2), points);
            }
            tiles.grow(inner_first, points, points);
        }
        let span = |operand: usize| {
            let reaches = nest
                .loops
                .iter()
                .map(|level| level.steps[operand].unsigned_abs().saturating_mul(level.extent - 1));
            reaches.fold(0, usize::saturating_add)
        };
        let spread = (0..N).map(span).max().unwrap_or(0).div_ceil(nest.points());
        tiles.tile_bytes = tiles.points() * spread.clamp(1, PAGE_BYTES);
        tiles
    }

    /// Counts each point as at least `bytes` bytes, for work that is more than moving it.
    pub fn costing(self, bytes: usize) -> Self {
        Self { tile_bytes: self.tile_bytes.max(self.points() * bytes), ..self }
    }

    fn points(&self) -> usize {
        self.rulers.iter().map(|ruler| ruler.length).product()
    }

    /// Lengthens `axes` in turn until they hold `run` points, within `most` for the whole tile.
    fn grow(&mut self, axes: impl IntoIterator<Item = usize>, mut run: usize, most: usize) {
        for axis in axes {
            let room = most / (self.points() / self.rulers[axis].length);
            let ruler = &mut self.rulers[axis];
            ruler.length = ruler.length.max(run.min(room).min(ruler.extent));
            run /= ruler.length;
        }
    }

    fn count(&self) -> usize {
        self.rulers.iter().map(|ruler| ruler.extent.div_ceil(ruler.length)).product()
    }

    fn ranges(&self, mut index: usize) -> PerAxis<Range<usize>> {
        let mut ranges: PerAxis<_> = self.rulers.iter().map(|ruler| 0..ruler.extent).collect();
        for (range, ruler) in ranges.iter_mut().zip(&self.rulers).rev() {
            if ruler.length < ruler.extent {
                let count = ruler.extent.div_ceil(ruler.length);
                let start = index % count * ruler.length;
                *range = start..ruler.extent.min(start + ruler.length);
                index /= count;
            }
        }
        ranges
    }

    /// Calls `visit` with the ranges of each tile, on all cores.
    pub fn for_each(
        &self,
        cpu: &Cpu,
        context: &Context<'_>,
        visit: &(dyn Fn(&[Range<usize>]) + Sync),
    ) -> Result<()> {
        let count = self.count();
        let share = count.saturating_mul(self.tile_bytes) / (cpu.threads() * TASKS_PER_THREAD);
        let per_task = share.clamp(LEAST_TASK_BYTES, MOST_TASK_BYTES).div_ceil(self.tile_bytes);
        cpu.for_each_task(count.div_ceil(per_task) as u64, cpu.threads(), context, &|_, task| {
            let first = task as usize * per_task;
            (first..count.min(first + per_task)).for_each(|index| visit(&self.ranges(index)));
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::walk::Loop;

    fn lengths(loops: &[(usize, [isize; 2])]) -> Vec<usize> {
        let loops = loops.iter().map(|&(extent, steps)| Loop { extent, steps }).collect();
        Tiles::new(&Nest { firsts: [0; 2], loops }, 4096).rulers.iter().map(|ruler| ruler.length).collect()
    }

    #[test]
    fn tiles_follow_both_operands() {
        assert_eq!(lengths(&[(1 << 33, [1, 1])]), [4096]);
        assert_eq!(lengths(&[(9999, [16, 3]), (16, [1, 1])]), [256, 16]);
        assert_eq!(lengths(&[(9999, [9999, 1]), (9999, [1, 9999])]), [64, 64]);
        assert_eq!(lengths(&[(4, [9999, 1]), (9999, [1, 4])]), [4, 1024]);
    }
}
