//! Outputs: whether one may replace what is there, and how it gets there whole.

mod kind;
mod rule;
mod scratch;
mod seal;
mod staged;

pub use kind::Kind;
pub use rule::{Rule, identity};
pub use scratch::Scratch;
pub use seal::{Seal, digest};
pub use staged::{Output, Staged, check_size, commit};
