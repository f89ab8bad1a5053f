//! Side tables and questions about a kernel. None of them changes it.

mod checks;
mod coverage;
mod elements;
mod in_place;
mod independence;
mod pointwise;
mod prover;
mod ranges;
mod region;
mod relation;
mod route;
mod span;
#[cfg(test)]
mod tests;
mod uses;
mod varying;

pub use coverage::outputs_to_zero;
pub use elements::{Side, Threshold, is_nonpositive};
pub use in_place::{allows_in_place, outputs_in_place, slab_to_snapshot};
pub use independence::{Independence, are_independent_if_fused, independence};
pub use pointwise::is_pointwise;
pub use prover::End;
pub use ranges::Facts;
pub use relation::{Relation, relation};
pub use route::{Pattern, Route, routes};
pub(crate) use span::are_always_apart;
pub use uses::{User, Uses};
pub use varying::Varying;
