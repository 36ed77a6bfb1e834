//! Every row of the matrix-vector products, summed on the host in f64, which not every device has.
//!
//! The matrices of all widths are prefixes of one array, so it is brought to the host only once.

use rayon::prelude::*;
use truespan::Tensor;

const SLICES: usize = 4;
/// How many values one thread holds at a time.
const BAND: u64 = 1 << 20;
const LANES: usize = 8;

/// One row's sum over each slice of its columns.
pub type Sliced = [f64; SLICES];

/// The last two slices start off every vector boundary.
pub fn slice_edges(width: u64) -> [u64; SLICES + 1] {
    [0, width / 4, width / 2 + 1, 3 * width / 4 + 2, width]
}

/// For each width, the first `rows` rows of that width in `values`, times the start of `vector`.
pub fn sliced_products(
    values: &Tensor,
    vector: &[f32],
    rows: u64,
    widths: &[u64],
) -> truespan::Result<Vec<Vec<Sliced>>> {
    let of_band = |band: u64| {
        let (start, end) = (band * BAND, values.count().min((band + 1) * BAND));
        let held = values.narrow(0, start, end - start)?.to_vec::<f32>()?;
        let mut parts = Vec::new();
        for (matrix, &width) in widths.iter().enumerate() {
            for row in start / width..rows.min(end.div_ceil(width)) {
                let edges = slice_edges(width).map(|edge| (row * width + edge).clamp(start, end));
                let sums: Sliced = std::array::from_fn(|slice| {
                    let (from, to) = (edges[slice], edges[slice + 1]);
                    let terms = &held[(from - start) as usize..(to - start) as usize];
                    dot(terms, &vector[(from - row * width) as usize..][..terms.len()])
                });
                parts.push((matrix, row as usize, sums));
            }
        }
        Ok(parts)
    };
    let bands = (0..values.count().div_ceil(BAND)).into_par_iter().map(of_band);
    let mut products = vec![vec![Sliced::default(); rows as usize]; widths.len()];
    for (matrix, row, sums) in bands.collect::<truespan::Result<Vec<_>>>()?.into_iter().flatten() {
        products[matrix][row].iter_mut().zip(sums).for_each(|(total, sum)| *total += sum);
    }
    Ok(products)
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    let mut sums = [0.0; LANES];
    for (a, b) in a.chunks(LANES).zip(b.chunks(LANES)) {
        for (sum, (&a, &b)) in sums.iter_mut().zip(a.iter().zip(b)) {
            *sum += f64::from(a) * f64::from(b);
        }
    }
    sums.iter().sum()
}
