//! The CPU back end of truespan. This crate is internal; use the `truespan` crate.

#[cfg(not(all(unix, target_pointer_width = "64", target_endian = "little")))]
compile_error!("truespan's CPU back end needs a 64-bit little-endian Unix");

mod attention;
mod autovec;
mod backend;
mod conv;
mod element;
mod fold;
mod gemm;
mod index;
mod isa;
mod map;
mod matmul;
mod memory;
mod number;
mod per_process;
mod reduce;
mod simd;
mod stencil;
mod threads;
mod walk;

pub use backend::Cpu;
pub use isa::Isa;
pub use memory::{ensure_available, ensure_output_fits};
