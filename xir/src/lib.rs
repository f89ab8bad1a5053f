//! The tile language and its IR. Knows no target.

pub mod analysis;
pub mod basic;
pub mod builder;
pub mod elementwise;
pub mod interp;
pub mod ir;
pub mod maths;
pub mod sym;
pub mod text;
pub mod transform;
mod verify;

pub use verify::{VerifyError, verify};
