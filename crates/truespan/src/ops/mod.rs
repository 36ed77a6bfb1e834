//! The ops' own types, which name a [`Call`](crate::Call). Their functions are at the crate's root.

pub(crate) mod attention;
pub(crate) mod conv;
pub(crate) mod copy;
mod definition;
pub(crate) mod generate;
pub(crate) mod matmul;
pub(crate) mod pad;

pub use attention::Attention;
pub use conv::Conv;
pub use copy::{AsArray, Copy, asarray};
pub(crate) use definition::{Definition, Output, Work};
pub use generate::{Full, Normal};
pub use matmul::{Linear, Matmul};
pub use pad::Pad;
