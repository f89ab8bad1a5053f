//! Loads that take turns along a row, and so can share a copy of their span.

use tilex_planner::schedule::Access;
use tilex_xir::ir::{Subscript, Value};
use tilex_xir::sym::Sym;

/// The subscripts before the last range, and its length.
fn outline(at: &[Subscript]) -> Option<(&[Subscript], &Sym)> {
    at.iter().enumerate().rev().find_map(|(axis, subscript)| match subscript {
        Subscript::Range { len, .. } => Some((&at[..axis], len)),
        Subscript::Point(_) => None,
    })
}

/// The shifts from the load `value` of those among `reads` in its group: `x[0::2]` and `x[1::2]` give 0 and 1, and so
/// do `x[:, 0]` and `x[:, 1]`.
pub fn shifts(reads: &[Access], value: Value, shape: &[Sym]) -> Option<Vec<i64>> {
    let [own] = Vec::from_iter(reads.iter().filter(|read| read.value == value))[..] else {
        return None;
    };
    let is_alike = |other: &&Access| {
        other.place == own.place && other.map.loops == own.map.loops && !other.map.is_gathered(None)
    };
    let ((start, step), form) = (Subscript::flatten(&own.map.at, shape), outline(&own.map.at)?);
    let shift = |other: &Access| {
        let (its_start, its_step) = Subscript::flatten(&other.map.at, shape);
        (its_start - &start)
            .as_constant()
            .filter(|_| its_step == step && outline(&other.map.at) == Some(form))
    };
    let mut shifts: Vec<_> = reads.iter().filter(is_alike).filter_map(shift).collect();
    shifts.sort();
    shifts.dedup();
    // A span holds one step's worth for each lane.
    let reach = shifts.last()?.checked_sub(*shifts.first()?)?;
    (reach.unsigned_abs() < step.as_constant()?.unsigned_abs()).then_some(shifts)
}
