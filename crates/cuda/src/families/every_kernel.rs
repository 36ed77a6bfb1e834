//! Compiles every kernel with NVRTC, in the variants that real problems ask for. It needs no GPU.

use std::collections::HashSet;
use std::sync::Mutex;

use truespan_core::plan::{Launch, Placement, Plan, Request, check};
use truespan_core::problem::{Problem, samples};
use truespan_core::storage::adopt;
use truespan_core::{Bindings, Context, DType, Kernel, KernelSpec, Limits, Result, Storage};

use super::{Card, Cores, Recipe, select};
use crate::nvrtc::Nvrtc;
use crate::program::{KERNELS, Program};

/// Collects the programs that launches would run.
struct Collector<'a> {
    recipe: Box<dyn Recipe + 'a>,
    programs: &'a Mutex<HashSet<Program>>,
}

impl Kernel for Collector<'_> {
    fn spec(&self) -> &KernelSpec {
        self.recipe.spec()
    }

    fn workspace(&self, extents: &[u64]) -> u64 {
        self.recipe.workspace(extents)
    }

    fn launch(&self, launch: &Launch, bindings: &Bindings<'_>, _: &Context<'_>) -> Result<()> {
        self.recipe.commands(launch, bindings, &mut |command| {
            assert!((1..=launch.groups).contains(&command.blocks), "{:?} leaves its grid", command.program);
            let is_hoppers = command.program.file.starts_with("hopper/");
            assert!(
                is_hoppers || command.shared_bytes <= 99 << 10,
                "{:?} is too large for consumer cards",
                command.program
            );
            self.programs.lock().unwrap().insert(command.program);
            Ok(())
        })
    }
}

fn programs(problems: &[Problem], cores: Cores, limits: Limits) -> HashSet<Program> {
    let (programs, storage) = (Mutex::default(), Storage::from_block(adopt(1 << 40, 1 << 60, ())));
    let bindings = Bindings { operands: &[&storage; 6], scratch: &storage };
    for problem in problems {
        let kernel =
            Collector { recipe: select(problem, Card { cores, multiprocessors: 132 }), programs: &programs };
        let request = Request { problem, kernel: &kernel, placements: &[Placement::UNBOUNDED; 6], limits };
        for launch in Plan::new(request).take(4).map(Result::unwrap) {
            check(&request, &launch).unwrap();
            kernel.launch(&launch, &bindings, &Context::default()).unwrap();
        }
    }
    programs.into_inner().unwrap()
}

#[test]
fn every_kernel_compiles_without_a_warning() {
    let nvrtc = Nvrtc::load(i32::MAX).expect("scripts/test installs NVRTC");
    let narrow = Limits { window: 1 << 16, ..Limits::NONE };
    let samples = samples::all().unwrap();
    let mut hopper = programs(&samples, Cores::Hopper, Limits::NONE);
    let cut = [
        samples::product(DType::BF16, [256, 256, 4096], [true, false]),
        samples::heads(DType::BF16, 4096, 128),
    ];
    hopper.extend(programs(&cut.map(Result::unwrap), Cores::Hopper, narrow));
    let general = programs(&samples, Cores::General, Limits::NONE);

    // Each general kernel is also compiled for the oldest card that is supported.
    let mut seen = HashSet::new();
    let oldest: Vec<_> =
        general.iter().filter(|program| seen.insert(program.file)).map(|program| (program, 75)).collect();
    let mma = programs(&samples, Cores::Mma, Limits::NONE);
    let on_ampere = mma.difference(&general).map(|program| (program, 80));
    let jobs: Vec<(&Program, u64)> =
        hopper.union(&general).map(|program| (program, 90)).chain(on_ampere).chain(oldest).collect();
    for (file, _) in KERNELS {
        assert!(jobs.iter().any(|job| job.0.file == *file), "no problem here reaches {file}");
    }
    let jobs = Mutex::new(jobs);
    let compile_some = || {
        while let Some((program, capability)) = { jobs.lock().unwrap().pop() } {
            let compiled =
                program.compile(&nvrtc, capability).unwrap_or_else(|cause| panic!("{program:?}: {cause}"));
            // The log is where the compiler says that it had to serialise wgmma.
            assert_eq!(compiled.log, "", "{program:?}");
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(compile_some);
        }
    });
}
