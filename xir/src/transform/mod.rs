//! Passes from one kernel to another with the same meaning.

mod copier;
mod dead_code;
mod specialise;

pub use copier::{Copier, Rewrite, Verbatim};
pub use dead_code::remove_dead_code;
pub use specialise::simplify;
pub(crate) use specialise::{Constants, specialise};
