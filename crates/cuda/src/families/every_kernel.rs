//! Compiles every kernel with NVRTC, in the variants that real problems ask for. It needs no GPU.

use std::collections::HashSet;
use std::sync::Mutex;

use truespan_core::plan::{Launch, Placement, Plan, Request, check};
use truespan_core::problem::attention::Scores;
use truespan_core::problem::conv::Sampling;
use truespan_core::problem::matmul::Factors;
use truespan_core::problem::reduce::Bounds;
use truespan_core::problem::{PadMode, Problem, View, attention, conv, map, matmul, reduce};
use truespan_core::storage::adopt;
use truespan_core::{Bindings, Context, DType, Index, Kernel, KernelSpec, Layout, Limits, Result, Storage};

use super::{Card, Recipe, select};
use crate::nvrtc::Nvrtc;
use crate::program::{KERNELS, Program};

const FLOATS: [DType; 4] = [DType::F16, DType::BF16, DType::F32, DType::F64];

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
            self.programs.lock().unwrap().insert(command.program);
            Ok(())
        })
    }
}

fn programs(problems: &[Problem], is_hopper: bool, limits: Limits) -> HashSet<Program> {
    let (programs, storage) = (Mutex::default(), Storage::from_block(adopt(1 << 40, 1 << 60, ())));
    let bindings = Bindings { operands: &[&storage; 4], scratch: &storage };
    for problem in problems {
        let kernel = Collector {
            recipe: select(problem, Card { is_hopper, multiprocessors: 132 }),
            programs: &programs,
        };
        let request = Request { problem, kernel: &kernel, placements: &[Placement::UNBOUNDED; 4], limits };
        for launch in Plan::new(request).take(4).map(Result::unwrap) {
            check(&request, &launch).unwrap();
            kernel.launch(&launch, &bindings, &Context::default()).unwrap();
        }
    }
    programs.into_inner().unwrap()
}

fn dense(shape: &[u64]) -> Layout {
    Layout::contiguous(shape).unwrap()
}

fn matrix(rows: u64, columns: u64, transposed: bool) -> Layout {
    if transposed { dense(&[columns, rows]).transpose(&[1, 0]).unwrap() } else { dense(&[rows, columns]) }
}

fn view(layout: &Layout, dtype: DType) -> View<'_> {
    View { layout, dtype }
}

fn product(dtype: DType, [m, n, k]: [u64; 3], [a_transposed, b_transposed]: [bool; 2]) -> Problem {
    let (out, a, b) = (dense(&[m, n]), matrix(m, k, a_transposed), matrix(k, n, b_transposed));
    matmul::problem(Factors {
        out: view(&out, dtype),
        a: view(&a, dtype),
        b: view(&b, dtype),
        bias: None,
        reduced_rank: 1,
    })
}

fn heads(dtype: DType, length: u64, depth: u64, diagonal: Option<i64>) -> Problem {
    let (rows, keys) = (dense(&[1, 2, 1, length, depth]), dense(&[1, 2, length, depth]));
    let (rows, keys) = (view(&rows, dtype), view(&keys, dtype));
    attention::problem(rows, rows, keys, keys, Scores { scale: 0.125, diagonal })
}

fn maps() -> Vec<Problem> {
    let (small, padded, turned) = (dense(&[90, 70]), dense(&[93, 75]), matrix(90, 70, true));
    let stepped =
        dense(&[90, 141]).slice(&[Index::ALL, Index::Slice { start: Some(1), stop: None, step: 2 }]).unwrap();
    let mut problems = Vec::new();
    for (at, &dtype) in DType::NUMERIC.iter().enumerate() {
        for (other, input) in [(1, &small), (4, &stepped), (7, &turned)] {
            let other = DType::NUMERIC[(at + other) % DType::NUMERIC.len()];
            problems.push(map::copy(view(&small, other), view(input, dtype)));
        }
        let input = if at % 2 == 0 { &small } else { &stepped };
        problems.push(reduce::check(view(input, dtype), Bounds::new(dtype, None, None).unwrap()).unwrap());
    }
    let modes = [PadMode::Constant, PadMode::Edge, PadMode::Reflect, PadMode::Symmetric, PadMode::Wrap];
    for (mode, dtype) in modes.into_iter().zip([DType::U8].into_iter().chain(FLOATS)) {
        problems.push(map::pad(view(&padded, dtype), view(&small, dtype), &[1, 2], mode, 0));
        problems.push(map::fill(view(&small, dtype), 1));
    }
    problems.extend(FLOATS.map(|dtype| map::normal(view(&small, dtype), 1, 0).unwrap()));
    problems
}

fn general_sums() -> Vec<Problem> {
    let mut problems = Vec::new();
    for (at, &dtype) in DType::NUMERIC.iter().enumerate() {
        let (few, k) = (1 << (at % 4), 4096 + at as u64 % 2);
        problems.extend([false, true].map(|transposed| product(dtype, [512, few, k], [transposed, false])));
        problems.extend([few, 512].map(|m| product(dtype, [m, 512, k], [false, true])));
    }
    problems.extend(
        [[4096, 1, 4096], [4096, 8, 4096], [512, 512, 1 << 23]]
            .map(|shape| product(DType::F32, shape, [false; 2])),
    );
    for dtype in FLOATS {
        let (image, taps) = (dense(&[2, 5, 9, 9, 40]), dense(&[40, 3, 3, 3, 40]));
        let sampling = [Sampling { stride: 1, dilation: 1, before: 1 }; 3];
        problems.push(conv::problem(
            view(&image, dtype),
            view(&image, dtype),
            view(&taps, dtype),
            None,
            sampling,
        ));
        problems.push(heads(dtype, 1000, 128, None));
    }
    problems.push(heads(DType::F32, 1 << 21, 64, None));
    problems
}

fn hopper_sums() -> Vec<Problem> {
    let shapes =
        [[8192, 8192, 8192], [500_000, 1152, 1536], [1500, 1400, 64], [100, 100, 100], [4096, 4096, 1 << 16]];
    let layouts = [[false, true], [false, false], [true, false], [true, true]].into_iter().cycle();
    let dtypes = || [DType::BF16, DType::F16].into_iter().cycle();
    let products = shapes
        .into_iter()
        .zip(layouts)
        .zip(dtypes())
        .map(|((shape, layout), dtype)| product(dtype, shape, layout));
    let depths = [128, 72, 64, 80, 256, 20].into_iter().zip(dtypes());
    let attentions = depths.map(|(depth, dtype)| heads(dtype, 4096, depth, (depth == 80).then_some(0)));
    products.chain(attentions).collect()
}

#[test]
fn every_kernel_compiles_without_a_warning() {
    let nvrtc = Nvrtc::load(i32::MAX).expect("scripts/test installs NVRTC");
    let narrow = Limits { window: 1 << 16, ..Limits::NONE };
    let mut hopper = programs(&hopper_sums(), true, Limits::NONE);
    hopper.extend(programs(
        &[product(DType::BF16, [256, 256, 4096], [true, false]), heads(DType::BF16, 4096, 128, None)],
        true,
        narrow,
    ));
    let mut general = programs(&maps(), false, Limits::NONE);
    general.extend(programs(&general_sums(), false, Limits::NONE));

    // Each general kernel is also compiled for the oldest card that is supported.
    let mut seen = HashSet::new();
    let oldest: Vec<_> =
        general.iter().filter(|program| seen.insert(program.file)).map(|program| (program, 75)).collect();
    let jobs: Vec<(&Program, u64)> =
        hopper.iter().chain(&general).map(|program| (program, 90)).chain(oldest).collect();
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
