//! Matrix products.

use crate::sum::dot;
use crate::{Expected, Format, Source, Value};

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
    let left = a.line(&[&item(a), row, &[0]].concat(), a_rank - 1);
    let right = b.line(&[&item(b)[..], &[0], column].concat(), b_rank.saturating_sub(2));
    dot(left.into_iter().zip(right), format)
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
    let products = x.line(&[&at[..last], &[0]].concat(), last).into_iter().zip(w.line(&[at[last], 0], 1));
    dot(products.chain(bias_term(bias, at[last])), format)
}

pub(crate) fn bias_term(bias: Option<&dyn Source>, channel: u64) -> Option<(Value, Value)> {
    bias.map(|bias| (bias.at(&[channel]), Value::Int(1)))
}
