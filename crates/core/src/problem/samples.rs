//! Problems that between them reach every variant of a GPU back end's kernels, for the tests that
//! compile those without a GPU.

use super::attention::Scores;
use super::conv::Sampling;
use super::elementwise::{Argument, Formula};
use super::fold::Rows;
use super::matmul::Factors;
use super::reduce::Bounds;
use super::stencil::StencilOp;
use super::{
    PadMode, Problem, View, attention, conv, elementwise, fold, index, map, matmul, reduce, stencil,
};
use crate::formula::{Domain, Function, Reduction};
use crate::{DType, Index, Layout, PerAxis, Result};

const FLOATS: [DType; 4] = [DType::F16, DType::BF16, DType::F32, DType::F64];
const ORIENTATIONS: [[bool; 2]; 4] = [[false, true], [false, false], [true, false], [true, true]];

fn view(layout: &Layout, dtype: DType) -> View<'_> {
    View { layout, dtype }
}

fn matrix(rows: u64, columns: u64, transposed: bool) -> Result<Layout> {
    match transposed {
        true => Layout::contiguous(&[columns, rows])?.transpose(&[1, 0]),
        false => Layout::contiguous(&[rows, columns]),
    }
}

/// A matmul of `[m, n, k]`, with each factor transposed or not.
pub fn product(dtype: DType, [m, n, k]: [u64; 3], transposed: [bool; 2]) -> Result<Problem> {
    let layouts = [matrix(m, n, false)?, matrix(m, k, transposed[0])?, matrix(k, n, transposed[1])?];
    let [out, a, b] = layouts.each_ref().map(|layout| view(layout, dtype));
    Ok(matmul::problem(Factors { out, a, b, bias: None, reduced_rank: 1 }))
}

/// Two heads attending to themselves.
pub fn heads(dtype: DType, length: u64, depth: u64) -> Result<Problem> {
    let (rows, keys) =
        (Layout::contiguous(&[1, 2, 1, length, depth])?, Layout::contiguous(&[1, 2, length, depth])?);
    let (rows, keys) = (view(&rows, dtype), view(&keys, dtype));
    Ok(attention::problem(&[rows, rows, keys, keys], Scores::plain(0.125)))
}

pub fn all() -> Result<Vec<Problem>> {
    Ok([
        maps()?,
        products()?,
        windows_and_heads()?,
        formulas()?,
        folds()?,
        indexings()?,
        stencils()?,
        masked_heads()?,
    ]
    .concat())
}

fn maps() -> Result<Vec<Problem>> {
    let (small, padded) = (matrix(90, 70, false)?, matrix(93, 75, false)?);
    let inputs =
        [small.clone(), matrix(90, 139, false)?.slice(&[Index::ALL, Index::step(2)])?, matrix(90, 70, true)?];
    let mut layouts = inputs.iter().cycle();
    let mut problems = Vec::new();
    for &dtype in DType::NUMERIC {
        for (&other, input) in DType::NUMERIC.iter().zip(&mut layouts) {
            problems.push(map::copy(view(&small, other), view(input, dtype)));
        }
        for input in layouts.by_ref().take(2) {
            problems.push(reduce::check(view(input, dtype), Bounds::new(dtype, None, None)?)?);
        }
    }
    let (whole_vectors, turned) = (matrix(96, 72, false)?, matrix(96, 72, true)?);
    for (to, from) in [(DType::F16, DType::F16), (DType::BF16, DType::U8)] {
        problems.push(map::copy(view(&whole_vectors, to), view(&turned, from)));
    }
    for dtype in [DType::U8, DType::F16, DType::F32, DType::I64] {
        for mode in [PadMode::Constant, PadMode::Edge, PadMode::Reflect, PadMode::Symmetric, PadMode::Wrap] {
            problems.push(map::pad(view(&padded, dtype), view(&small, dtype), &[1, 2], mode, 0));
        }
        problems.push(map::fill(view(&small, dtype), 1));
    }
    for dtype in FLOATS {
        problems.push(map::normal(view(&small, dtype), 1, 0)?);
    }
    Ok(problems)
}

fn products() -> Result<Vec<Problem>> {
    let mut problems = Vec::new();
    for &dtype in DType::NUMERIC {
        let few = if dtype.is_float() { &[(1, 4096), (8, 4097)][..] } else { &[(3, 4096)] };
        for &(few, k) in few {
            problems.push(product(dtype, [512, few, k], [false; 2])?);
            problems.push(product(dtype, [512, few, k], [true; 2])?);
            problems.push(product(dtype, [few, 512, k], [false, true])?);
        }
        for transposed in ORIENTATIONS {
            problems.push(product(dtype, [100, 100, 100], transposed)?);
        }
    }
    let large = [[8192, 8192, 8192], [500_000, 1152, 1536], [1500, 1400, 64], [4096, 4096, 1 << 16]];
    for (shape, transposed) in large.into_iter().zip(ORIENTATIONS) {
        problems.push(product(DType::BF16, shape, transposed)?);
    }
    for transposed in ORIENTATIONS {
        problems.push(product(DType::F16, [8192; 3], transposed)?);
    }
    problems.push(product(DType::F32, [512, 512, 1 << 23], [false; 2])?);
    for dtype in [DType::F16, DType::F64] {
        problems.push(product(dtype, [1 << 16, 1, 1 << 16], [true; 2])?);
    }
    Ok(problems)
}

fn windows_and_heads() -> Result<Vec<Problem>> {
    let (image, taps) = (Layout::contiguous(&[2, 5, 9, 9, 40])?, Layout::contiguous(&[40, 3, 3, 3, 40])?);
    let sampling = [Sampling { before: 1, ..Sampling::PLAIN }; 3];
    let mut problems = vec![heads(DType::F32, 1 << 21, 64)?];
    let line = Layout::contiguous(&[2, 3, 3, 120, 40])?;
    for mode in [PadMode::Constant, PadMode::Reflect] {
        let [line, taps] = [&line, &taps].map(|layout| view(layout, DType::BF16));
        problems.push(conv::problem(line, line, taps, None, sampling.map(|axis| Sampling { mode, ..axis })));
    }
    for dtype in FLOATS {
        problems.push(conv::problem(
            view(&image, dtype),
            view(&image, dtype),
            view(&taps, dtype),
            None,
            sampling,
        ));
        for depth in [20, 64, 72, 80, 128, 256, 512] {
            problems.push(heads(dtype, 2048, depth)?);
        }
    }
    Ok(problems)
}

/// Every function in one dtype that it takes, with the dtypes in turn, and every kind of argument.
fn formulas() -> Result<Vec<Problem>> {
    let (layout, mut dtypes, mut problems) =
        (matrix(90, 70, false)?, DType::NUMERIC.iter().copied().cycle(), Vec::new());
    let position = map::row_major(&layout, 0)?;
    let mut add = |function: Function, dtype, arguments: &[Argument]| {
        let formula = Formula::new(function, Domain::of([dtype]), &arguments[..function.arity()]);
        problems.push(elementwise::problem(
            formula,
            view(&layout, dtype),
            &[view(&layout, dtype); 4],
            Some(position.clone()),
        ));
    };
    let [a, b, c, d] = [1, 2, 3, 4].map(Argument::Operand);
    for &function in Function::ALL {
        let dtype = dtypes.find(|&dtype| function.takes().accepts(dtype)).unwrap_or(DType::F32);
        add(function, dtype, &[a, b, c, d, Argument::Position]);
        if dtype == DType::F64 {
            add(function, DType::F32, &[a, b, c, d, Argument::Position]);
        }
    }
    add(Function::Identity, DType::F16, &[Argument::Uniform { seed: 1, bits: 11 }]);
    add(Function::Add, DType::I32, &[Argument::Integer { seed: 1, range: 5 }, Argument::Constant(1)]);
    Ok(problems)
}

/// Every reduction, of short and long rows in both orientations.
fn folds() -> Result<Vec<Problem>> {
    let (mut problems, groups) = (Vec::new(), &[PerAxis::from_elem(1, 1)]);
    let mut dtypes = DType::NUMERIC.iter().copied().cycle();
    let mut orientations = [false, true, true].into_iter().cycle();
    for &reduction in Reduction::ALL {
        for (length, transposed) in [200, 1 << 20].into_iter().zip(&mut orientations) {
            let is_real = reduction.applies() || reduction == Reduction::Mean;
            let dtype = dtypes.find(|dtype| dtype.is_float() || !is_real).unwrap_or(DType::F32);
            let (x, results) = (matrix(9, length, transposed)?, matrix(9, 1, false)?);
            let out = if reduction.applies() || reduction.scans() { &x } else { &results };
            let out = view(out, if reduction.locates() { DType::I64 } else { dtype });
            let affine = (reduction == Reduction::Standardize).then_some(view(&x, DType::F32));
            problems.push(fold::problem(
                reduction,
                0.0,
                Rows { out, x: view(&x, dtype), weight: affine, bias: affine, groups },
            ));
        }
    }
    Ok(problems)
}

fn indexings() -> Result<Vec<Problem>> {
    let mut problems = Vec::new();
    for (dtype, given, rows) in
        [(DType::Bool, DType::U8, 90), (DType::F16, DType::I64, 9000), (DType::I64, DType::I32, 90)]
    {
        let (table, indices) = (matrix(rows, 70, false)?, Layout::contiguous(&[rows])?);
        let (table, indices) = (view(&table, dtype), view(&indices, given));
        problems.push(index::take(table, table, indices, 0)?);
        problems.extend([false, true].map(|adds| index::scatter(table, indices, table, 0, adds)));
    }
    Ok(problems)
}

fn stencils() -> Result<Vec<Problem>> {
    use StencilOp::{Linear, Max, Mean, Nearest, Weighted};
    let last = Layout::contiguous(&[2, 9, 9, 9, 9])?;
    let (first, weights) = (last.transpose(&[0, 2, 3, 4, 1])?, Layout::contiguous(&[9, 2, 2, 2])?);
    let mut problems = Vec::new();
    for (op, dtype) in [
        (Nearest, DType::U8),
        (Linear, DType::F16),
        (Max, DType::I32),
        (Mean, DType::F32),
        (Weighted, DType::BF16),
    ] {
        let (divisor, taps) =
            (if matches!(op, Nearest | Linear) { 2 } else { 1 }, if op == Nearest { 1 } else { 2 });
        let mode = if matches!(op, Linear | Weighted) { PadMode::Edge } else { PadMode::Constant };
        for image in [&first, &last] {
            let operands = [image, image, &weights].map(|layout| view(layout, dtype));
            let sampling = Sampling { divisor, mode, ..Sampling::PLAIN };
            problems.push(stencil::problem(
                op,
                &operands[..if op == Weighted { 3 } else { 2 }],
                [taps; 3],
                [sampling; 3],
            ));
        }
    }
    // Aligned lines, with a small window and with a large one, and channels in pairs.
    let paired = Layout::contiguous(&[2, 16, 9, 9, 16])?;
    let aligned = paired.transpose(&[0, 2, 3, 4, 1])?;
    for (image, dtype, taps) in
        [(&aligned, DType::F16, 3), (&aligned, DType::F32, 5), (&paired, DType::BF16, 3)]
    {
        let weights = Layout::contiguous(&[16, taps, taps, taps])?;
        let operands = [image, image, &weights].map(|layout| view(layout, dtype));
        let sampling = Sampling { before: taps / 2, ..Sampling::PLAIN };
        problems.push(stencil::problem(Weighted, &operands, [taps; 3], [sampling; 3]));
    }
    Ok(problems)
}

fn masked_heads() -> Result<Vec<Problem>> {
    let mut problems = Vec::new();
    let (window, cap) = (
        Scores { trailing: Some(-99), ..Scores::plain(0.125) },
        Scores { softcap: Some(30.0), ..Scores::plain(0.125) },
    );
    for (dtype, keys, scores, mask) in [
        (DType::BF16, 2048, window, DType::Bool),
        (DType::F16, 1 << 18, cap, DType::F16),
        (DType::F16, 2048, window, DType::Bool),
        (DType::BF16, 2048, Scores::plain(0.125), DType::BF16),
        (DType::BF16, 2047, Scores::plain(0.125), DType::BF16),
        (DType::F32, 2048, cap, DType::F32),
    ] {
        let shapes: [&[u64]; 4] =
            [&[1, 2, 1, 256, 128], &[1, 2, keys, 128], &[1, 2, 1, 256, keys], &[1, 2, 1, 256]];
        let [rows, keys, scored, lse] = shapes.map(Layout::contiguous);
        let (rows, keys, scored, lse) = (rows?, keys?, scored?, lse?);
        let views = [
            (&rows, dtype),
            (&rows, dtype),
            (&keys, dtype),
            (&keys, dtype),
            (&scored, mask),
            (&lse, DType::F32),
        ];
        let scores = Scores { mask: Some(mask), gives_lse: true, ..scores };
        problems.push(attention::problem(&views.map(|(layout, dtype)| view(layout, dtype)), scores));
    }
    Ok(problems)
}
