//! Threads that each have a share of a launch's workspace, and that can be stopped mid-task.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use truespan_core::plan::Launch;
use truespan_core::{Bindings, Context, Limits, Result, ensure};

use crate::Cpu;
use crate::simd::{Address, CACHE_LINE};

/// Units are handed out in tasks of about this much work.
const WORK_PER_TASK: usize = 1 << 19;

/// The workspace that a kernel plans for. The rest of the scratch is for carries and staging.
pub fn budget(limits: &Limits) -> usize {
    (limits.scratch / 3) as usize
}

/// The product of `factors`, or the greatest number.
pub fn product(factors: impl IntoIterator<Item = usize>) -> usize {
    factors.into_iter().fold(1, usize::saturating_mul)
}

/// The workspace of a piece: what the whole problem would take, but no more than all `threads`
/// could use for the piece's `elements`, and no less than the `least` that works.
pub fn workspace(whole: usize, threads: usize, elements: usize, least: usize) -> u64 {
    whole.min(product([threads, elements.saturating_add(least), 8])).max(least) as u64
}

/// The sizes of the parts of one worker's workspace.
#[derive(Clone, Copy)]
pub struct Regions<const N: usize>(pub [usize; N]);

impl<const N: usize> Regions<N> {
    pub fn bytes(self) -> usize {
        self.0.iter().map(|bytes| bytes.next_multiple_of(CACHE_LINE)).sum()
    }

    pub fn carve(self, mut next: Address) -> [Address; N] {
        self.0.map(|bytes| {
            let region = next;
            next = next.plus(bytes.next_multiple_of(CACHE_LINE));
            region
        })
    }
}

/// How a launch is shared out.
#[derive(Clone, Copy)]
pub struct Shares {
    pub workers: usize,
    /// Of the workspace, for each worker.
    pub bytes: usize,
    /// Independent parts of the launch.
    pub units: usize,
    /// In each unit.
    pub work: usize,
}

impl Shares {
    pub fn total_bytes(&self) -> usize {
        self.workers.saturating_mul(self.bytes)
    }
}

/// What a unit runs with.
pub struct Worker<'a> {
    pub workspace: Address,
    must_stop: &'a dyn Fn() -> bool,
}

impl Worker<'_> {
    /// Whether the call was interrupted. A long unit asks now and then, and gives up if so.
    pub fn must_stop(&self) -> bool {
        (self.must_stop)()
    }
}

pub struct Crew<'a> {
    cpu: &'a Cpu,
    context: &'a Context<'a>,
    workspace: Address,
    bytes: usize,
}

impl<'a> Crew<'a> {
    pub fn new(
        cpu: &'a Cpu,
        launch: &Launch,
        bindings: &Bindings<'_>,
        context: &'a Context<'a>,
    ) -> Result<Self> {
        let window = launch.workspace.as_ref();
        let workspace = Address::new(window.map_or(Ok(0), |window| bindings.address(window))?);
        Ok(Self { cpu, context, workspace, bytes: window.map_or(0, |window| window.span() as usize) })
    }

    /// The size of the workspace.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Takes whole cache lines off the workspace, for all workers to share.
    pub fn reserve(&mut self, bytes: usize) -> Result<Address> {
        let (needed, given) = (bytes.next_multiple_of(CACHE_LINE), self.bytes);
        ensure!(needed <= given, Internal, "a kernel shares {needed} bytes of workspace and has {given}");
        let reserved = self.workspace;
        (self.workspace, self.bytes) = (reserved.plus(needed), given - needed);
        Ok(reserved)
    }

    /// Runs each unit once, on a worker whose `shares.bytes` of workspace are its own meanwhile.
    pub fn run(&self, shares: Shares, run_unit: &(dyn Fn(&Worker<'_>, usize) + Sync)) -> Result<()> {
        let (needed, given) = (shares.total_bytes(), self.bytes);
        ensure!(needed <= given, Internal, "a kernel needs {needed} bytes of workspace and has {given}");
        let stopped = AtomicBool::new(false);
        let interrupt = || {
            if !stopped.load(Relaxed) && self.context.poll().is_err() {
                stopped.store(true, Relaxed);
            }
            stopped.load(Relaxed)
        };
        let context = Context { interrupt: Some(&interrupt), ..*self.context };
        let per_task = (WORK_PER_TASK / shares.work.max(1)).max(1);
        self.cpu.for_each_task(
            shares.units.div_ceil(per_task) as u64,
            shares.workers,
            &context,
            &|index, task| {
                // Only the calling thread may ask the caller.
                let must_stop = || if index == 0 { interrupt() } else { stopped.load(Relaxed) };
                let worker =
                    Worker { workspace: self.workspace.plus(index * shares.bytes), must_stop: &must_stop };
                let first = task as usize * per_task;
                (first..shares.units.min(first + per_task)).for_each(|unit| run_unit(&worker, unit));
            },
        )?;
        Context { interrupt: Some(&|| stopped.load(Relaxed)), ..context }.poll()
    }
}
