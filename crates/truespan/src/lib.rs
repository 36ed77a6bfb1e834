//! Tensor kernels that give the right answer at any size and on any strided view, in bounded
//! memory, with the same bits whatever the batch.
//!
//! An op returns a [`Call`]. Set its options, then [`run`](Call::run) or
//! [`explain`](Call::explain) it.
//!
//! ```
//! use truespan::{Index, Tensor};
//!
//! let a = Tensor::from_slice(&[1f32, 2., 3., 4., 5., 6.], &[2, 3])?;
//! let v = Tensor::from_slice(&[10f32, 1.], &[2])?;
//! let last_columns = a.slice(&[Index::ALL, Index::range(1, 3)])?;
//! let y = truespan::matmul(&last_columns, &v).run()?;
//! assert_eq!(y.to_vec::<f32>()?, [23., 56.]);
//! # Ok::<(), truespan::Error>(())
//! ```
//!
//! [`scope`] lends slices and `ndarray` views to ops without a copy, and [`Call::on`] names a [`Device`].
//! Every failure is an [`Error`], whose message names the op, the shapes and the cause.
//!
//! ```
//! use truespan::{Causal, DType, Device, ErrorKind};
//!
//! let device = Device::best()?;
//! let q = truespan::random::normal(&[1, 4, 100, 64], 7).dtype(DType::BF16).on(device).run()?;
//! let call = truespan::attention(&q, &q, &q).causal(Causal::Square);
//! assert!(call.explain()?.scratch_bytes < 256 << 20);
//! let y = call.run()?;
//! call.verify(&y).run()?;
//! assert_eq!(truespan::check(&y).max(0).run().unwrap_err().kind(), ErrorKind::BadTensor);
//! # Ok::<(), truespan::Error>(())
//! ```
//!
//! # Features
//!
//! | Feature | Default | Gives |
//! |---|---|---|
//! | `cuda` | Yes | NVIDIA GPUs. Nothing of NVIDIA's is needed to build. |
//! | `wgpu` | Yes | Vulkan and Metal. Nothing has run on Apple hardware. |
//! | `ndarray` | No | `Scope::view` and `Scope::view_mut` |
//!
//! With `default-features = false` no GPU crate is built, and naming a GPU is an error.

#![warn(missing_docs)]

mod access;
#[doc(hidden)]
#[allow(missing_docs)]
pub mod audit;
mod call;
mod device;
mod element;
mod execute;
mod explain;
mod gpus;
mod guards;
mod inputs;
mod journey;
mod limits;
mod memory;
pub mod ops;
mod scope;
mod site;
mod streaming;
mod temporary;
mod tensor;
#[cfg(feature = "testing")]
#[doc(hidden)]
pub mod testing;
mod transfer;

pub use audit::Verify;
pub use call::{Call, Op};
pub use device::{Device, DeviceKind, DeviceReport, devices};
pub use element::Element;
pub use explain::Explanation;
pub use guards::{Check, check};
pub use half::{bf16, f16};
pub use limits::{Limits, limits};
pub use memory::{Allocator, Memory, RawView};
pub use ops::attention::{AttentionLayout, Causal, attention};
pub use ops::concat::{Sections, concat, split};
pub use ops::conv::conv;
pub use ops::conv_transpose::conv_transpose;
pub use ops::copy::copy;
pub use ops::elementwise::{
    Value, abs, add, clip, divide, equal, exp, gelu, gelu_tanh, greater, greater_equal, less, less_equal,
    log, maximum, minimum, multiply, negative, not_equal, sigmoid, silu, sqrt, subtract, tanh, r#where,
};
pub use ops::generate::{arange, full};
pub use ops::image::ConvLayout;
pub use ops::index::{scatter, take};
pub use ops::matmul::{linear, matmul};
pub use ops::merge_attention::merge_attention;
pub use ops::norm::{group_norm, layer_norm, rms_norm, softmax};
pub use ops::pad::pad;
pub use ops::pool::{avg_pool, max_pool};
pub use ops::reduce::{all, any, argmax, argmin, cumsum, max, mean, min, sum};
pub use ops::rope::rope;
pub use ops::upsample::{UpsampleMode, upsample};
pub use scope::{Scope, scope};
pub use tensor::Tensor;
pub use truespan_core::plan::Cuts;
pub use truespan_core::problem::PadMode;
pub use truespan_core::{
    DType, Damage, Error, ErrorKind, Findings, Index, OpaqueType, Result, Scalar, Stream,
};
#[cfg(feature = "cuda")]
pub use truespan_cuda::add_library_root;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct Manual;

/// Random numbers that depend only on a seed and each element's 64-bit index.
pub mod random {
    pub use crate::ops::random::{integers, normal, uniform};
}
