//! What a back end provides. It sees problems and launches, never tensors.

use smallvec::SmallVec;

use crate::plan::{Launch, Place, Window};
use crate::problem::Problem;
use crate::{Allocator, Block, Limits, PerAxis, Result, Storage, ensure, error};

/// A queue of work on a device: a CUDA stream's handle. Zero is the device's default queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stream(pub u64);

/// A device, in words.
#[derive(Clone, Debug)]
pub struct DeviceInfo {
    pub name: String,
    /// What its kernels run on: the instruction set and threads, or the architecture and compiler.
    pub detail: String,
    pub total_memory: u64,
}

/// Waits until a download's target holds its bytes, while the device goes on with the work queued
/// since. Dropping it abandons the download.
pub type Arrival<'t> = Box<dyn FnOnce() -> Result<()> + 't>;

/// One device. Whatever waits for it keeps polling the context, and then leaves the work queued.
pub trait Backend: Send + Sync {
    fn info(&self) -> DeviceInfo;

    /// The device's own limits. Called for every op, so it must be cheap.
    fn limits(&self) -> Limits;

    /// Bytes that could be allocated now.
    fn free_memory(&self) -> u64;

    fn allocator(&self) -> &dyn Allocator;

    /// The kernel for a problem. It neither compiles nor runs anything.
    ///
    /// The order in which the kernel sums may depend on dtypes, reduced lengths, N, head dims and
    /// which dims have unit stride. It may not depend on the batch, M, alignment or `limits`.
    fn select<'a>(&'a self, problem: &'a Problem, limits: &Limits) -> Result<Box<dyn Kernel + 'a>>;

    /// Copies host bytes into a block, in order with the work on the stream. `source` may be reused
    /// once this returns. A back end that queues the bytes must bound how many it holds.
    fn upload(&self, source: &[u8], block: &Block, offset: u64, context: Context<'_>) -> Result<()>;

    /// Copies bytes of a block to the host, after the work queued on the stream, and waits for them.
    fn download(&self, block: &Block, offset: u64, target: &mut [u8], context: Context<'_>) -> Result<()>;

    /// Starts a [`download`](Self::download) of the bytes that the work now queued on the stream
    /// leaves in the block. Work queued afterwards may overwrite them, and need not be waited for.
    fn start_download<'t>(
        &'t self,
        block: &Block,
        offset: u64,
        target: &'t mut [u8],
        context: Context<'t>,
    ) -> Result<Arrival<'t>> {
        self.download(block, offset, target, context)?;
        Ok(Box::new(|| Ok(())))
    }

    /// Makes work queued on `later` from now on wait for the work now queued on `earlier`.
    fn order(&self, earlier: Stream, later: Stream) -> Result<()>;

    /// Waits for the work queued on the stream.
    fn synchronize(&self, context: Context<'_>) -> Result<()>;
}

/// Code that can run any piece of one problem.
pub trait Kernel {
    fn spec(&self) -> &KernelSpec;

    /// Bytes of scratch that a launch over a piece of these extents needs for itself. It must
    /// not grow when an extent shrinks.
    fn workspace(&self, _extents: &[u64]) -> u64 {
        0
    }

    /// Runs or queues one launch, which the checker has passed.
    fn launch(&self, launch: &Launch, bindings: &Bindings<'_>, context: &Context<'_>) -> Result<()>;
}

/// As a granule or a tile: all of the axis.
pub const WHOLE: u64 = u64::MAX;

/// How a kernel walks one axis of its problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling {
    /// The axis is cut only at multiples of this. On a reduced axis it is the chunk that keeps
    /// the bits the same.
    pub granule: u64,
    /// Positions that one group covers, a multiple of the granule. Cuts prefer its multiples.
    pub tile: u64,
    /// The longest extent that one launch takes, at least one granule.
    pub most: u64,
}

impl Tiling {
    /// An axis that is never cut.
    pub const UNCUT: Self = Self::chunks(WHOLE);

    /// An axis that may be cut anywhere, with a group for each `tile` positions.
    pub const fn tiles(tile: u64) -> Self {
        Self { granule: 1, tile, most: u64::MAX }
    }

    /// An axis that is cut only between chunks, and that one group walks alone.
    pub const fn chunks(chunk: u64) -> Self {
        Self { granule: chunk, tile: WHOLE, most: u64::MAX }
    }

    #[must_use]
    pub const fn at_most(self, most: u64) -> Self {
        Self { most, ..self }
    }
}

/// The layout that a kernel needs of an operand. The planner stages a window that lacks it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Demand {
    /// This dim must have stride 1, unless its extent is 1.
    pub unit_dim: usize,
    /// The first element's address and every other stride must be multiples of this many bytes,
    /// a power of two up to 256. Those strides may be zero but not negative.
    pub alignment: u64,
}

/// What the planner must know of a kernel.
#[derive(Clone, Debug)]
pub struct KernelSpec {
    /// What `explain` shows.
    pub name: std::borrow::Cow<'static, str>,
    /// One entry for each axis of the problem.
    pub axes: PerAxis<Tiling>,
    /// A launch has `ceil(product of ceil(extent / tile) / tiles_per_group)` groups.
    pub tiles_per_group: u64,
    /// But it has this many, if the grid holds them: for a kernel that shares out work which the tiles do not show.
    pub least_groups: u64,
    /// Points of the problem that cost one unit of [`Limits::work`].
    pub points_per_work: u64,
    /// Bytes of state, for each point of the parallel axes, that a launch hands to the next when
    /// a reduced axis is cut.
    pub carry_bytes: u64,
    /// By operand; operands past the end may have any layout.
    pub demands: SmallVec<[Option<Demand>; 4]>,
}

impl KernelSpec {
    /// A kernel that carries nothing and takes any layout.
    pub fn new(
        name: impl Into<std::borrow::Cow<'static, str>>,
        axes: impl IntoIterator<Item = Tiling>,
    ) -> Self {
        let axes = axes.into_iter().collect();
        Self {
            name: name.into(),
            axes,
            tiles_per_group: 1,
            least_groups: 0,
            points_per_work: 1,
            carry_bytes: 0,
            demands: SmallVec::new(),
        }
    }

    pub fn demand(&self, operand: usize) -> Option<Demand> {
        self.demands.get(operand).copied().flatten()
    }
}

/// The memory behind a launch's windows.
pub struct Bindings<'a> {
    pub operands: &'a [&'a Storage],
    pub scratch: &'a Storage,
}

impl<'a> Bindings<'a> {
    pub fn storage(&self, place: Place) -> &'a Storage {
        match place {
            Place::Operand(operand) => self.operands[operand],
            Place::Scratch => self.scratch,
        }
    }

    /// The address of a window's first element; zero for an empty window.
    pub fn address(&self, window: &Window) -> Result<u64> {
        if window.bytes().is_empty() {
            return Ok(0);
        }
        let (block, inside) = self.storage(window.place()).locate(window.first())?;
        block
            .address()
            .checked_add(inside)
            .ok_or_else(|| error!(Internal, "a window leaves the address space"))
    }
}

/// The circumstances of one call.
#[derive(Clone, Copy, Default)]
pub struct Context<'a> {
    pub stream: Stream,
    /// Says whether the caller wants the call stopped. Only the calling thread may ask, and it
    /// may ask often.
    pub interrupt: Option<&'a (dyn Fn() -> bool + Sync)>,
}

impl Context<'_> {
    /// Fails if the caller wants the call stopped.
    pub fn poll(&self) -> Result<()> {
        ensure!(!self.interrupt.is_some_and(|asked| asked()), Interrupted, "stopped by the caller");
        Ok(())
    }
}
