//! Partitioning: which axes of a kernel make programs, what fuses, and what is computed again.

mod index;
mod phases;

pub use index::Mode;
pub use phases::{allows_in_place, in_place_pairs, phases};

use tilex_xir::elementwise::Elementwise;

/// Whether a pass should keep the result of `op` rather than compute it again.
fn is_costly(op: Elementwise) -> bool {
    use Elementwise::*;
    matches!(op, Exp | Log | Tanh | Sigmoid | Erf | Sin | Cos | Pow)
}
