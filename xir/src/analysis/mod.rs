//! Side tables and questions about a kernel. None of them changes it.

mod prover;
mod ranges;
mod uses;
mod varying;

pub use prover::End;
pub use ranges::Facts;
pub use uses::{User, Uses};
pub use varying::Varying;
