//! One function for each op.

mod attention;
mod elementwise;
mod guards;
mod images;
mod moves;
mod products;
mod rows;

/// The widths before and after each axis, which C lists in turn.
fn pairs(widths: &[u64]) -> Vec<(u64, u64)> {
    widths.as_chunks().0.iter().map(|&[before, after]| (before, after)).collect()
}
