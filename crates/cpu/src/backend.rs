//! The processor as a device.

use std::env::{self, VarError};
use std::{ptr, thread};

use rayon::ThreadPool;
use truespan_core::problem::{Family, Problem};
use truespan_core::{
    Allocator, Backend, Block, Context, DeviceInfo, Kernel, Limits, Result, Stream, ensure, error,
};

use crate::per_process::PerProcess;
use crate::{Isa, memory};

const ISA_VARIABLE: &str = "TRUESPAN_CPU_ISA";
const THREADS_VARIABLE: &str = "TRUESPAN_THREADS";
const MOST_THREADS: usize = 1024;

/// The processor, with an instruction set that it is known to have.
pub struct Cpu {
    isa: Isa,
    threads: usize,
    pub(crate) pool: PerProcess<Option<ThreadPool>>,
}

impl Cpu {
    /// Fails if the processor lacks `isa`. Threads start when they are first needed.
    pub fn new(isa: Isa, threads: usize) -> Result<Self> {
        ensure!(
            isa.is_available(),
            Device,
            "this processor lacks {isa}; use one of {}",
            Isa::list(&Isa::available())
        );
        ensure!(
            (1..=MOST_THREADS).contains(&threads),
            Device,
            "cannot run on {threads} threads; use 1 to {MOST_THREADS}"
        );
        Ok(Self { isa, threads, pool: PerProcess::new() })
    }

    /// The best instruction set on every usable core, unless `TRUESPAN_CPU_ISA` or
    /// `TRUESPAN_THREADS` says otherwise.
    pub fn detect() -> Result<Self> {
        let isa = setting(ISA_VARIABLE, |name| Ok(Self::new(name.parse()?, 1)?.isa))?;
        let threads = setting(THREADS_VARIABLE, |count| {
            let count = count.parse().map_err(|_| error!(Device, "{count:?} is not a number of threads"))?;
            Ok(Self::new(Isa::Portable, count)?.threads)
        })?;
        let cores = || thread::available_parallelism().map_or(1, |cores| cores.get().min(MOST_THREADS));
        Self::new(isa.unwrap_or_else(|| Isa::available()[0]), threads.unwrap_or_else(cores))
    }

    pub fn isa(&self) -> Isa {
        self.isa
    }

    pub fn threads(&self) -> usize {
        self.threads
    }
}

/// The value of an environment variable; none if it is unset or empty.
fn setting<T>(variable: &str, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
    match env::var(variable) {
        Err(VarError::NotPresent) => Ok(None),
        Err(cause) => Err(error!(Device, "{variable}: {cause}")),
        Ok(text) if text.trim().is_empty() => Ok(None),
        Ok(text) => parse(text.trim()).map(Some).map_err(|cause| cause.within(variable)),
    }
}

fn processor_name() -> String {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    model.map_or_else(|| format!("{} processor", env::consts::ARCH), |(_, name)| name.trim().to_owned())
}

/// The address of `bytes` bytes at `offset` in a block.
fn inside(block: &Block, offset: u64, bytes: usize) -> Result<*mut u8> {
    let fits = offset.checked_add(bytes as u64).is_some_and(|end| end <= block.bytes());
    ensure!(fits, Internal, "{bytes} bytes at {offset} leave a block of {}", block.bytes());
    Ok((block.address() + offset) as *mut u8)
}

impl Backend for Cpu {
    fn info(&self) -> DeviceInfo {
        let plural = if self.threads == 1 { "" } else { "s" };
        DeviceInfo {
            name: processor_name(),
            detail: format!("{}, {} thread{plural}", self.isa, self.threads),
            total_memory: memory::total(),
        }
    }

    fn limits(&self) -> Limits {
        Limits { scratch: Limits::default_scratch(memory::recently_available()), ..Limits::NONE }
    }

    fn free_memory(&self) -> u64 {
        memory::available()
    }

    fn allocator(&self) -> &dyn Allocator {
        &memory::HostAllocator
    }

    fn select<'a>(&'a self, problem: &'a Problem, limits: &Limits) -> Result<Box<dyn Kernel + 'a>> {
        let kernel: Result<Box<dyn Kernel + 'a>> = match problem.family {
            Family::Map(op) => crate::map::select(self, problem, op),
            Family::Elementwise(formula) => crate::map::formula::select(self, problem, formula),
            Family::Fold(folding) => crate::fold::select(self, problem, folding),
            Family::Index(op) => crate::index::select(self, problem, op, limits),
            Family::Stencil(op) => crate::stencil::select(self, problem, op),
            Family::Reduce(op) => crate::reduce::select(self, problem, op),
            Family::Matmul => crate::matmul::select(self, problem, limits),
            Family::Conv => crate::conv::select(self, problem, limits),
            Family::Attention(scores) => crate::attention::select(self, problem, scores, limits),
        };
        Ok(memory::guard_output(kernel?, &problem.operands[0]))
    }

    fn upload(&self, source: &[u8], block: &Block, offset: u64, _: Context<'_>) -> Result<()> {
        let target = inside(block, offset, source.len())?;
        // SAFETY: the range lies inside a live block.
        unsafe { ptr::copy(source.as_ptr(), target, source.len()) };
        Ok(())
    }

    fn download(&self, block: &Block, offset: u64, target: &mut [u8], _: Context<'_>) -> Result<()> {
        let source = inside(block, offset, target.len())?;
        // SAFETY: the range lies inside a live block.
        unsafe { ptr::copy(source, target.as_mut_ptr(), target.len()) };
        Ok(())
    }

    fn order(&self, _: Stream, _: Stream) -> Result<()> {
        Ok(())
    }

    fn synchronize(&self, _: Context<'_>) -> Result<()> {
        Ok(())
    }
}
