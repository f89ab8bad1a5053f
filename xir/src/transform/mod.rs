//! Passes from one kernel to another with the same meaning.

mod copier;
mod index;
mod phases;
mod specialise;
mod tidy;

pub use index::Mode;
pub use phases::{allows_in_place, in_place_pairs, phases};
pub(crate) use specialise::{Constants, specialise};
pub use tidy::tidy;

use crate::elementwise::Elementwise;

/// Whether a pass should keep the result of `op` rather than compute it again.
fn is_costly(op: Elementwise) -> bool {
    use Elementwise::*;
    matches!(op, Exp | Log | Tanh | Sigmoid | Erf | Sin | Cos | Pow)
}
