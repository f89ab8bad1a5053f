//! The tile language and its IR. Knows no target.

pub mod basic;
pub mod elementwise;
pub mod maths;
