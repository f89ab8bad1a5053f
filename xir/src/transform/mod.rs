//! Passes from one kernel to another with the same meaning.

mod copier;
mod specialise;
mod tidy;

pub use copier::{Copier, Rewrite, Verbatim};
pub use specialise::simplify;
pub(crate) use specialise::{Constants, specialise};
pub use tidy::tidy;
