//! One output element of an op, from its coordinates, naively, in f64 or i128.
//!
//! This crate is internal, and depends on nothing: it shares no code with the planner or with any
//! kernel. It reads inputs through [`Source`], so only the elements that an answer needs have to
//! be on the host. Its arguments must be ones that the op itself accepts.
//!
//! ```
//! use truespan_oracle::{Format, Value, from_fn, matmul};
//!
//! let a = from_fn(&[1 << 40, 3], |at| Value::Float(at[1] as f64));
//! let v = from_fn(&[3], |_| Value::Float(2.0));
//! let last = matmul(&a, &v, Format::F32, &[(1 << 40) - 1]);
//! assert!(last.admits(Value::Float(6.0)) && !last.admits(Value::Float(6.001)));
//! ```

#![forbid(unsafe_code)]

mod attention;
mod check;
mod expected;
mod format;
mod function;
mod image;
mod pad;
mod product;
mod random;
mod rows;
mod source;
mod sum;

pub use attention::{Attention, merged};
pub use check::{Findings, check};
pub use expected::Expected;
pub use format::{Format, Value};
pub use function::{function, rotation};
pub use image::{Conv, Upsample};
pub use pad::{Padding, pad};
pub use product::{linear, matmul};
pub use random::{integer, normal, philox, uniform};
pub use rows::{Norm, RunningSum, Softmax, reduce, running_sums, softmax};
pub use source::{Row, Source, broadcast_at, coordinates, for_each_point, from_fn};
