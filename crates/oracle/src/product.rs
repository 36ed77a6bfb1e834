//! Matrix products.

use crate::sum::{Sum, dot};
use crate::{Expected, Format, Source, Value};

/// Terms that are read at a time.
const BLOCK: u64 = 1 << 13;

/// Element `at` of `a @ b`, by NumPy's rules.
pub fn matmul(a: &dyn Source, b: &dyn Source, format: Format, at: &[u64]) -> Expected {
    let (a_rank, b_rank) = (a.shape().len(), b.shape().len());
    let (rest, column) = at.split_at(at.len() - usize::from(b_rank > 1));
    let (batch, row) = rest.split_at(rest.len() - usize::from(a_rank > 1));
    let item = |side: &dyn Source| -> Vec<u64> {
        let own = &side.shape()[..side.shape().len().saturating_sub(2)];
        let aligned = own.iter().zip(&batch[batch.len() - own.len()..]);
        aligned.map(|(&extent, &position)| if extent == 1 { 0 } else { position }).collect()
    };
    let left = (a, &[&item(a), row, &[0]].concat()[..], a_rank - 1);
    let right = (b, &[&item(b)[..], &[0], column].concat()[..], b_rank.saturating_sub(2));
    dot_of_lines([left, right], None, format)
}

/// The dot product of two lines, each a tensor, a point and an axis, plus a last term.
fn dot_of_lines(
    lines: [(&dyn Source, &[u64], usize); 2],
    last: Option<(Value, Value)>,
    format: Format,
) -> Expected {
    let length = lines[0].0.shape()[lines[0].2];
    let blocks = (0..length).step_by(BLOCK as usize).map(|start| start..length.min(start + BLOCK));
    if !format.is_float() {
        let pairs = blocks.flat_map(|block| {
            let [left, right] = lines.map(|(x, through, axis)| x.stretch(through, axis, block.clone()));
            left.into_iter().zip(right)
        });
        return dot(pairs.chain(last), format);
    }
    let (mut sum, mut reals) = (Sum::default(), [Vec::new(), Vec::new()]);
    for block in blocks {
        for ((x, through, axis), reals) in lines.into_iter().zip(&mut reals) {
            x.reals(through, axis, block.clone(), reals);
        }
        sum.add_products(&reals[0], &reals[1]);
    }
    last.into_iter().for_each(|(a, b)| sum.add(a.real() * b.real()));
    sum.expected(format)
}

/// Element `at` of `x @ wᵀ + bias`.
pub fn linear(
    x: &dyn Source,
    w: &dyn Source,
    bias: Option<&dyn Source>,
    format: Format,
    at: &[u64],
) -> Expected {
    let last = at.len() - 1;
    let lines = [(x, &[&at[..last], &[0]].concat()[..], last), (w, &[at[last], 0], 1)];
    dot_of_lines(lines, bias_term(bias, at[last]), format)
}

pub(crate) fn bias_term(bias: Option<&dyn Source>, channel: u64) -> Option<(Value, Value)> {
    bias.map(|bias| (bias.at(&[channel]), Value::Int(1)))
}
