//! Cuts a kernel into phases: the form that the planner takes.

mod emit;
mod merge;
mod outline;
mod prepare;
mod schedule;
mod slice;
#[cfg(test)]
mod tests;

use super::tidy;
use crate::analysis::{Facts, outputs_to_zero};
use crate::ir::{Kernel, Param};
use outline::Outline;

/// A tidy kernel with the same meaning, whose body holds only these:
///
/// - **Launch scalars:** `Const`, `Arg`, `Size` and scalar `Map`s of them.
/// - **Phases:** `Parallel`s with none inside, which use nothing from outside but launch scalars.
///   One with no extents is a single serial program.
///
/// Values pass from phase to phase in scratch tensors. The result does not rely on `Out` tensors
/// starting as zeros: those that need it get a phase of their own first, at the parameter's site.
///
/// `in_place` becomes [`Kernel::in_place`]. Each pair must be one that
/// [`allows_in_place`](crate::analysis::allows_in_place) accepts of `phases(kernel, &[])`.
pub fn phases(kernel: &Kernel, in_place: &[(Param, Param)]) -> Kernel {
    // Aliasing comes in last, so that it cannot change the phases that it was judged on.
    let source = tidy(&Kernel { in_place: Vec::new(), ..kernel.clone() });
    let facts = Facts::of(&source);
    let outline = Outline::of(&source);
    let schedule = schedule::schedule(&source, &facts, &outline);
    let mut merged = merge::merge(&emit::emit(&source, &facts, &outline, &schedule));
    merged.in_place = in_place.to_vec();
    tidy(&prepare::prepare(&merged, &outputs_to_zero(&source, &facts)))
}
