//! What every truespan back end shares: layouts, limits, problems and the planner.
//!
//! This crate is internal. Its items may change in any release; use the `truespan` crate.
//!
//! Sizes here saturate instead of wrapping. A saturated size exceeds every limit, so an
//! overflow can only lead to a cut or an error.

#![forbid(unsafe_code)]
#![deny(clippy::arithmetic_side_effects, clippy::cast_possible_truncation, clippy::cast_possible_wrap)]
#![deny(clippy::cast_sign_loss)]

mod backend;
mod dtype;
mod error;
pub mod formula;
mod layout;
mod limits;
pub mod overlap;
pub mod plan;
pub mod problem;
mod scalar;
pub mod storage;
mod view;
mod wide;

pub use backend::{
    Arrival, Backend, Bindings, Context, Demand, DeviceInfo, Kernel, KernelSpec, Stream, Tiling, WHOLE,
};
pub use dtype::{DType, OpaqueType};
pub use error::{Damage, Error, ErrorKind, Findings, Result};
pub use layout::Layout;
pub use limits::{Limits, SMALL_WINDOW};
pub use scalar::{Scalar, narrow_to_odd};
pub use storage::{Allocator, Block, Storage};
pub use view::{Index, merge_dims};

/// One value per axis, inline up to the rank that most problems have.
pub type PerAxis<T> = smallvec::SmallVec<[T; 6]>;
