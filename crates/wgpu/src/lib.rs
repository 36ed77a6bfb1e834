//! The wgpu back end of truespan, for Metal and Vulkan. This crate is internal; use the `truespan`
//! crate.
//!
//! It has never run on Apple hardware. So every shader that leans on more than core WGSL is held
//! against the oracle before its first use on an adapter, and has a plain shader to fall back on.

mod adapter;
mod backend;
mod batch;
mod dispatch;
mod families;
mod ledger;
mod memory;
mod pool;
mod session;
mod shader;
mod transfer;
mod trial;

pub use adapter::HostMemory;
pub use backend::{Fault, Gpu};
