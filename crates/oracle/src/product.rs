//! Matrix products and convolution.

use crate::sum::dot;
use crate::{Expected, Format, Source, Value, for_each_point};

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

fn bias_term(bias: Option<&dyn Source>, channel: u64) -> Option<(Value, Value)> {
    bias.map(|bias| (bias.at(&[channel]), Value::Int(1)))
}

/// The options of a convolution, with one entry for each spatial axis.
#[derive(Clone, Debug)]
pub struct Conv {
    pub stride: Vec<u64>,
    /// How many zeros come before the input.
    pub before: Vec<u64>,
    pub channels_last: bool,
}

impl Conv {
    /// Element `at` of the cross-correlation of `x` with `w`, plus `bias`.
    pub fn element(
        &self,
        x: &dyn Source,
        w: &dyn Source,
        bias: Option<&dyn Source>,
        format: Format,
        at: &[u64],
    ) -> Expected {
        let axes = at.len() - 2;
        let (channel, space) = if self.channels_last { (axes + 1, 1) } else { (1, 2) };
        let (mut in_x, mut in_w) = (vec![0; at.len()], vec![0; at.len()]);
        (in_x[0], in_w[0]) = (at[0], at[channel]);
        let mut pairs = Vec::new();
        for_each_point(&w.shape()[space..][..axes], |tap| {
            in_w[space..][..axes].copy_from_slice(tap);
            let inside = (0..axes).all(|axis| {
                let padded = at[space + axis] * self.stride[axis] + tap[axis];
                in_x[space + axis] = padded.wrapping_sub(self.before[axis]);
                in_x[space + axis] < x.shape()[space + axis]
            });
            if inside {
                pairs.extend(x.line(&in_x, channel).into_iter().zip(w.line(&in_w, channel)));
            }
        });
        dot(pairs.into_iter().chain(bias_term(bias, at[channel])), format)
    }
}
