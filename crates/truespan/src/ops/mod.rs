//! The ops' own types, which name a [`Call`](crate::Call). Their functions are at the crate's root,
//! but for [`asarray`].

pub(crate) mod attention;
pub(crate) mod concat;
pub(crate) mod conv;
pub(crate) mod conv_transpose;
pub(crate) mod copy;
mod definition;
pub(crate) mod elementwise;
pub(crate) mod generate;
pub(crate) mod image;
pub(crate) mod index;
pub(crate) mod matmul;
pub(crate) mod merge_attention;
pub(crate) mod norm;
mod packing;
pub(crate) mod pad;
pub(crate) mod pool;
pub(crate) mod random;
pub(crate) mod reduce;
pub(crate) mod rope;
pub(crate) mod upsample;

pub use attention::Attention;
pub use concat::Concat;
pub use conv::Conv;
pub use conv_transpose::ConvTranspose;
pub use copy::{AsArray, Copy, asarray};
pub(crate) use definition::{Definition, Output, Slot, Step, Work};
pub use elementwise::Elementwise;
pub use generate::{Arange, Full};
pub use index::{Scatter, Take};
pub use matmul::{Linear, Matmul};
pub use merge_attention::MergeAttention;
pub use norm::{Norm, Softmax};
pub use pad::Pad;
pub use pool::Pool;
pub use random::{Normal, Random};
pub use reduce::Reduce;
pub use rope::Rope;
pub use upsample::Upsample;
