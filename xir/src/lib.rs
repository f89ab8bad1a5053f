//! The tile language and its IR. Knows no target.

pub mod analysis;
pub mod basic;
pub mod builder;
pub mod elementwise;
pub mod ir;
pub mod maths;
pub mod sym;
pub mod transform;
