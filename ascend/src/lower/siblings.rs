//! Loads that take turns along a row, and so can share a copy of their span.

use tilex_planner::schedule::Access;
use tilex_xir::ir::{Subscript, Value};
use tilex_xir::sym::Sym;

/// Where `other` starts along the last axis, if that is all that it differs in.
fn start_if_alike<'a>(own: &[Subscript], other: &'a [Subscript]) -> Option<&'a Sym> {
    let (Subscript::Range { step, len, .. }, outer) = own.split_last()? else { return None };
    let (Subscript::Range { start, step: its_step, len: its_len }, rest) = other.split_last()?
    else {
        return None;
    };
    ((its_step, its_len, rest) == (step, len, outer)).then_some(start)
}

/// The shifts from the load `value` of those among `reads` in its group: `x[0::2]` and `x[1::2]` give 0 and 1.
pub fn shifts(reads: &[Access], value: Value) -> Option<Vec<i64>> {
    let [own] = Vec::from_iter(reads.iter().filter(|read| read.value == value))[..] else {
        return None;
    };
    let is_alike = |other: &&Access| {
        other.place == own.place && other.map.loops == own.map.loops && !other.map.is_gathered(None)
    };
    let Subscript::Range { start, step, .. } = own.map.at.last()? else { return None };
    let shift =
        |other: &Access| (start_if_alike(&own.map.at, &other.map.at)? - start).as_constant();
    let mut shifts: Vec<_> = reads.iter().filter(is_alike).filter_map(shift).collect();
    shifts.sort();
    shifts.dedup();
    // A span holds one step's worth for each lane.
    let reach = shifts.last()?.checked_sub(*shifts.first()?)?;
    (reach.unsigned_abs() < step.as_constant()?.unsigned_abs()).then_some(shifts)
}
