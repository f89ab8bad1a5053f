//! Accesses that share a row of a tensor between them, and so can share a copy.

use super::region::MOST_STEP;
use tilex_planner::schedule::Access;
use tilex_xir::ir::{Subscript, Value};
use tilex_xir::sym::Sym;

/// One of `count` equal parts that together are a row: side by side as in `x[:H]` and `x[H:]`, or taking turns as
/// in `x[0::2]` and `x[1::2]`.
#[derive(Clone, Copy)]
pub struct Part {
    pub number: i64,
    pub count: i64,
    pub takes_turns: bool,
}

impl Part {
    /// Which part `own` is among `all`, and the length of the row that they make.
    pub fn of<'a>(
        own: &[Subscript],
        all: impl Iterator<Item = &'a [Subscript]>,
    ) -> Option<(Self, Sym)> {
        let (Subscript::Range { start, step, len }, _) = own.split_last()? else { return None };
        let mut starts = Vec::from_iter(all.filter_map(|other| start_if_alike(own, other)));
        starts.sort();
        starts.dedup();
        let (count, takes_turns) = (starts.len() as i64, !step.is(1));
        let start_of =
            |number: i64| if takes_turns { number.into() } else { len * &Sym::from(number) };
        let is_row = (2..=MOST_STEP).contains(&count)
            && (!takes_turns || step.is(count))
            && (0..count).all(|number| starts.contains(&&start_of(number)));
        let number = (0..count).find(|&number| start_of(number) == *start).filter(|_| is_row)?;
        Some((Self { number, count, takes_turns }, len * &Sym::from(count)))
    }
}

/// Where `other` starts along the last axis, if that is all that it differs in.
fn start_if_alike<'a>(own: &[Subscript], other: &'a [Subscript]) -> Option<&'a Sym> {
    let (Subscript::Range { step, len, .. }, outer) = own.split_last()? else { return None };
    let (Subscript::Range { start, step: its_step, len: its_len }, rest) = other.split_last()?
    else {
        return None;
    };
    ((its_step, its_len, rest) == (step, len, outer)).then_some(start)
}

/// The subscripts of the load `value`, and those of all that read its tensor in the same way.
pub fn loads(reads: &[Access], value: Value) -> Option<(&[Subscript], Vec<&[Subscript]>)> {
    let [own] = Vec::from_iter(reads.iter().filter(|read| read.value == value))[..] else {
        return None;
    };
    let is_alike = |other: &&Access| {
        other.place == own.place && other.map.loops == own.map.loops && !other.map.is_gathered(None)
    };
    Some((&own.map.at, reads.iter().filter(is_alike).map(|other| &other.map.at[..]).collect()))
}

/// The shifts from `own` of those in its group: `x[0::2]` and `x[1::2]` give 0 and 1.
pub fn shifts(own: &[Subscript], all: &[&[Subscript]]) -> Option<Vec<i64>> {
    let Subscript::Range { start, step, .. } = own.last()? else { return None };
    let shift = |other: &&[Subscript]| (start_if_alike(own, other)? - start).as_constant();
    let mut shifts: Vec<_> = all.iter().filter_map(shift).collect();
    shifts.sort();
    shifts.dedup();
    // A span holds one step's worth for each lane.
    let reach = shifts.last()?.checked_sub(*shifts.first()?)?;
    (reach.unsigned_abs() < step.as_constant()?.unsigned_abs()).then_some(shifts)
}
