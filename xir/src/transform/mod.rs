//! Passes from one kernel to another with the same meaning.

mod copier;
mod index;
mod phases;
mod tidy;

pub use index::Mode;
pub use phases::{allows_in_place, phases};
pub use tidy::tidy;
