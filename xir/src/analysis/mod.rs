//! Side tables and questions about a kernel. None of them changes it.

mod prover;
mod ranges;

pub use prover::End;
pub use ranges::Facts;
