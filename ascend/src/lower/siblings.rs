//! Loads that take turns along a row, and so can share a copy of their span.

use tilex_planner::schedule::Access;
use tilex_xir::ir::{Subscript, Value};
use tilex_xir::sym::Sym;

/// Where `at` starts in a tensor of this `shape`, counted from the axis of its last range, and the step of that range.
/// Also gives the subscripts before it, and its length.
fn flattened<'a>(
    at: &'a [Subscript],
    shape: &[Sym],
) -> Option<(Sym, (Sym, &'a [Subscript], &'a Sym))> {
    let axis = at.iter().rposition(|subscript| matches!(subscript, Subscript::Range { .. }))?;
    let Subscript::Range { step, len, .. } = &at[axis] else { return None };
    let stride = |axis: usize| Sym::product(&shape[axis + 1..]);
    let start = at.iter().enumerate().skip(axis).fold(Sym::default(), |sum, (axis, subscript)| {
        let (Subscript::Point(start) | Subscript::Range { start, .. }) = subscript;
        sum + &(start * &stride(axis))
    });
    Some((start, (step * &stride(axis), &at[..axis], len)))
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
    let (start, form) = flattened(&own.map.at, shape)?;
    let shift = |other: &Access| {
        let (its, _) = flattened(&other.map.at, shape).filter(|(_, its)| *its == form)?;
        (its - &start).as_constant()
    };
    let mut shifts: Vec<_> = reads.iter().filter(is_alike).filter_map(shift).collect();
    shifts.sort();
    shifts.dedup();
    // A span holds one step's worth for each lane.
    let reach = shifts.last()?.checked_sub(*shifts.first()?)?;
    (reach.unsigned_abs() < form.0.as_constant()?.unsigned_abs()).then_some(shifts)
}
