//! One call's launches, staging copies included: all checked before the first one runs.

use smallvec::SmallVec;

use super::{Launch, Place, Placement, Plan, Request, Transfer, check, transfers};
use crate::problem::{Problem, Role};
use crate::{Backend, Bindings, Context, Kernel, Limits, Result, Storage};

/// Which kinds of cut a plan took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cuts {
    /// An axis of independent results was cut.
    pub parallel: bool,
    /// A summed axis was cut, and its accumulators carried.
    pub reduced: bool,
    /// An axis was cut whose pieces read beyond their own positions, as in pad and conv.
    pub halo: bool,
    /// Parts of an operand pass through scratch.
    pub staged: bool,
    /// Host arrays pass through the device in pieces.
    pub streamed: bool,
}

/// What a call will do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub launches: u64,
    pub scratch_bytes: u64,
    /// Bytes on the host in which streamed boxes are packed.
    pub host_scratch_bytes: u64,
    pub transfer_bytes: u64,
    /// The most bytes that a launch addresses in one operand.
    pub widest_window: u64,
    pub cuts: Cuts,
}

/// A problem that is known to fit its limits.
pub struct Schedule<'a> {
    backend: &'a dyn Backend,
    problem: &'a Problem,
    kernel: Box<dyn Kernel + 'a>,
    placements: SmallVec<[Placement; 4]>,
    limits: Limits,
    summary: Summary,
    /// The whole plan, when it is one launch. Longer plans are made again as they run.
    only: Option<Launch>,
}

/// Receives each launch, with its kernel and, for a staging copy, where its operands lie.
pub(super) type Visitor<'v> = dyn FnMut(&dyn Kernel, Launch, Option<[Place; 2]>) -> Result<()> + 'v;

impl<'a> Schedule<'a> {
    /// Picks the kernel, then plans and checks every launch. Nothing runs.
    pub fn new(
        backend: &'a dyn Backend,
        problem: &'a Problem,
        operands: &[&Storage],
        limits: Limits,
        context: &Context<'_>,
    ) -> Result<Self> {
        let kernel = backend.select(problem, &limits)?;
        let placements = operands.iter().map(|storage| storage.placement(&limits)).collect();
        let mut schedule =
            Self { backend, problem, kernel, placements, limits, summary: Summary::default(), only: None };
        let (mut summary, mut only) = (Summary::default(), None);
        schedule.walk(context, &mut |_, launch, places| {
            summary.note(problem, &launch, places);
            only = (summary.launches == 1).then_some(launch);
            Ok(())
        })?;
        (schedule.summary, schedule.only) = (summary, only);
        Ok(schedule)
    }

    pub fn kernel_name(&self) -> &str {
        &self.kernel.spec().name
    }

    pub fn summary(&self) -> Summary {
        self.summary
    }

    /// Runs the launches. The operands lie as they did in [`Self::new`], and the scratch holds
    /// the summary's bytes.
    pub fn run(&self, bindings: &Bindings<'_>, context: &Context<'_>) -> Result<()> {
        if let Some(launch) = &self.only {
            return self.kernel.launch(launch, bindings, context);
        }
        self.walk(context, &mut |kernel, launch, places| perform(kernel, &launch, places, bindings, context))
    }

    fn walk(&self, context: &Context<'_>, visit: &mut Visitor<'_>) -> Result<()> {
        let (problem, kernel) = (self.problem, self.kernel.as_ref());
        let request = Request { problem, kernel, placements: &self.placements, limits: self.limits };
        walk(self.backend, Plan::new(request), context, visit)
    }
}

/// Runs what a [`Visitor`] receives.
pub(super) fn perform(
    kernel: &dyn Kernel,
    launch: &Launch,
    places: Option<[Place; 2]>,
    bindings: &Bindings<'_>,
    context: &Context<'_>,
) -> Result<()> {
    let Some(places) = places else { return kernel.launch(launch, bindings, context) };
    let operands = places.map(|place| bindings.storage(place));
    kernel.launch(launch, &Bindings { operands: &operands, scratch: bindings.scratch }, context)
}

/// Checks and visits each launch of `plan`, between the copies that stage its operands.
pub(super) fn walk(
    backend: &dyn Backend,
    plan: Plan<'_>,
    context: &Context<'_>,
    visit: &mut Visitor<'_>,
) -> Result<()> {
    let request = plan.request;
    for launch in plan {
        let launch = launch?;
        check(&request, &launch)?;
        context.poll()?;
        let (before, after) = transfers(request.problem, &launch)?;
        before.iter().try_for_each(|transfer| walk_transfer(backend, &request, transfer, visit))?;
        visit(request.kernel, launch, None)?;
        after.iter().try_for_each(|transfer| walk_transfer(backend, &request, transfer, visit))?;
    }
    Ok(())
}

fn walk_transfer(
    backend: &dyn Backend,
    staged: &Request<'_>,
    Transfer { problem, places }: &Transfer,
    visit: &mut Visitor<'_>,
) -> Result<()> {
    // The scratch is in use, and a copy can always be cut down to single elements.
    let limits = Limits { scratch: 0, ..staged.limits };
    let kernel = backend.select(problem, &limits)?;
    let placements = places.map(|place| match place {
        Place::Operand(index) => staged.placements[index],
        Place::Scratch => Placement::UNBOUNDED,
    });
    let request = Request { problem, kernel: kernel.as_ref(), placements: &placements, limits };
    Plan::new(request).try_for_each(|launch| {
        let launch = launch?;
        check(&request, &launch)?;
        visit(kernel.as_ref(), launch, Some(*places))
    })
}

impl Summary {
    /// What a call does that does this and then `next`, in the same scratch.
    #[must_use]
    pub fn then(self, next: Self) -> Self {
        let (own, later) = (self.cuts, next.cuts);
        Self {
            launches: self.launches.saturating_add(next.launches),
            scratch_bytes: self.scratch_bytes.max(next.scratch_bytes),
            host_scratch_bytes: self.host_scratch_bytes.max(next.host_scratch_bytes),
            transfer_bytes: self.transfer_bytes.saturating_add(next.transfer_bytes),
            widest_window: self.widest_window.max(next.widest_window),
            cuts: Cuts {
                parallel: own.parallel || later.parallel,
                reduced: own.reduced || later.reduced,
                halo: own.halo || later.halo,
                staged: own.staged || later.staged,
                streamed: own.streamed || later.streamed,
            },
        }
    }

    /// Counts what a [`Visitor`] receives.
    pub(super) fn note(&mut self, problem: &Problem, launch: &Launch, places: Option<[Place; 2]>) {
        self.launches = self.launches.saturating_add(1);
        if places.is_some() {
            self.cuts.staged = true;
            return;
        }
        self.scratch_bytes = self.scratch_bytes.max(launch.scratch_bytes());
        self.widest_window =
            launch.windows.iter().map(|window| window.span()).fold(self.widest_window, u64::max);
        for (at, axis) in
            problem.axes.iter().enumerate().filter(|(at, axis)| launch.piece.extents[*at] < axis.extent)
        {
            let mut dims = problem.operands.iter().flat_map(|operand| &operand.dims);
            self.cuts.halo |= dims.any(|dim| dim.axis == at && dim.halo().is_some());
            self.cuts.parallel |= axis.role == Role::Parallel;
            self.cuts.reduced |= axis.role == Role::Reduced;
        }
    }
}
