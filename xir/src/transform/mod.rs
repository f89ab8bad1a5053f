//! Passes from one kernel to another with the same meaning.

mod copier;
mod tidy;

pub use tidy::tidy;
