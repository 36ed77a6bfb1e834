//! The list of a call's inputs.

use std::ops::Deref;

use crate::Tensor;

const FEW: usize = 4;

/// A short list is held inline. Unlike a `SmallVec` this is covariant in `'a`, so a call can take
/// options that live less long than its inputs.
pub(crate) enum Inputs<'a> {
    Few([&'a Tensor; FEW], usize),
    Any(Vec<&'a Tensor>),
}

impl<'a> FromIterator<&'a Tensor> for Inputs<'a> {
    fn from_iter<I: IntoIterator<Item = &'a Tensor>>(tensors: I) -> Self {
        let mut inputs = Self::Any(Vec::new());
        for tensor in tensors {
            match &mut inputs {
                Self::Any(none) if none.is_empty() => inputs = Self::Few([tensor; FEW], 1),
                Self::Few(full, FEW) => inputs = Self::Any([&full[..], &[tensor]].concat()),
                Self::Few(few, count) => {
                    few[*count] = tensor;
                    *count += 1;
                }
                Self::Any(many) => many.push(tensor),
            }
        }
        inputs
    }
}

impl<'a> Deref for Inputs<'a> {
    type Target = [&'a Tensor];

    fn deref(&self) -> &Self::Target {
        match self {
            Self::Few(few, count) => &few[..*count],
            Self::Any(any) => any,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Call, Op};

    #[test]
    fn a_list_of_any_length_keeps_its_order() {
        let tensors: Vec<_> = (0..7u8).map(|at| Tensor::from_slice(&[at], &[]).unwrap()).collect();
        for count in 0..=tensors.len() {
            let inputs: Inputs<'_> = tensors[..count].iter().collect();
            assert!(
                inputs
                    .iter()
                    .copied()
                    .map(std::ptr::from_ref)
                    .eq(tensors[..count].iter().map(std::ptr::from_ref))
            );
        }
    }

    #[test]
    fn a_call_takes_an_out_that_lives_less_long() {
        fn into_local(call: Call<'_, impl Op>) -> Vec<u8> {
            let out = Tensor::from_slice(&[0u8; 2], &[2]).unwrap();
            call.out(&out).run().unwrap();
            out.to_vec().unwrap()
        }
        assert_eq!(into_local(crate::copy(&Tensor::from_slice(&[3u8, 4], &[2]).unwrap())), [3, 4]);
    }
}
