//! Problems that between them reach every variant of a GPU back end's kernels, for the tests that
//! compile those without a GPU.

use super::attention::Scores;
use super::conv::Sampling;
use super::matmul::Factors;
use super::reduce::Bounds;
use super::{PadMode, Problem, View, attention, conv, map, matmul, reduce};
use crate::{DType, Index, Layout, Result};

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
    Ok(attention::problem(rows, rows, keys, keys, Scores { scale: 0.125, diagonal: None }))
}

pub fn all() -> Result<Vec<Problem>> {
    Ok([maps()?, products()?, windows_and_heads()?].concat())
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
    problems.push(product(DType::F32, [512, 512, 1 << 23], [false; 2])?);
    Ok(problems)
}

fn windows_and_heads() -> Result<Vec<Problem>> {
    let (image, taps) = (Layout::contiguous(&[2, 5, 9, 9, 40])?, Layout::contiguous(&[40, 3, 3, 3, 40])?);
    let sampling = [Sampling { stride: 1, dilation: 1, before: 1 }; 3];
    let mut problems = vec![heads(DType::F32, 1 << 21, 64)?];
    for dtype in FLOATS {
        problems.push(conv::problem(
            view(&image, dtype),
            view(&image, dtype),
            view(&taps, dtype),
            None,
            sampling,
        ));
        for depth in [20, 64, 72, 80, 128, 256] {
            problems.push(heads(dtype, 2048, depth)?);
        }
    }
    Ok(problems)
}
