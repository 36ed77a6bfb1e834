//! What a patch does on every call of a framework, which in Python would double its detour.

mod arguments;
pub mod aten;
pub mod conv;
pub mod gate;
mod objects;
mod stack;
