//! Passes from one kernel to another with the same meaning.

mod copier;
mod phases;
mod tidy;

pub use phases::phases;
pub use tidy::tidy;
