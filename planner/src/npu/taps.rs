//! Loads whose rows move with the last coordinates, and so could come from a [window](super::Window).

use crate::{Analysed, Phase};
use tilex_xir::elementwise::Elementwise;
use tilex_xir::ir::{Op, Param, Subscript, Value};
use tilex_xir::sym::{Atom, PairOp, Sym};

/// How far from its own a program may look on an axis, and how far apart neighbours may be.
const FARTHEST: i64 = 32;
const LONGEST_STEP: i64 = 8;

/// What a window slides over.
#[derive(Clone, Debug, PartialEq)]
pub struct Track {
    pub tensor: Param,
    /// The positions on the axes before the window's own.
    pub outer: Vec<Subscript>,
    /// The first column, and how many there are.
    pub start: Sym,
    pub len: Sym,
}

/// What the programs along one coordinate take of one axis.
#[derive(Clone, Copy, Debug)]
pub struct Reach {
    /// The program at `c` starts at `first + c / divisor * step`.
    pub first: i64,
    pub divisor: i64,
    pub step: i64,
    /// How many positions a program spans.
    pub span: i64,
    /// Whether those past one end of the axis are those at the other. Otherwise nothing reads them.
    pub wraps: bool,
}

impl Reach {
    /// How many of a program's positions it still has after a step.
    pub fn halo(&self) -> i64 {
        (self.span - self.step).max(0)
    }

    /// Whether neighbouring programs have a position in common.
    pub fn is_shared(&self) -> bool {
        self.halo() > 0 || self.divisor > 1
    }

    pub(super) fn join(self, other: Self) -> Self {
        let first = self.first.min(other.first);
        let end = (self.first + self.span).max(other.first + other.span);
        Self { first, span: end - first, wraps: self.wraps || other.wraps, ..self }
    }
}

/// A load of rows that move with the last coordinates.
pub struct Tap {
    pub value: Value,
    pub track: Track,
    /// Whether a window of its own columns would do.
    pub is_contiguous: bool,
    pub reaches: Vec<Reach>,
    /// Counted from where each reach would start, if its `first` were 0.
    pub offsets: Vec<Subscript>,
    pub columns: Subscript,
    /// About how many rows it takes for each program.
    pub weight: i64,
}

impl Tap {
    pub fn moves_with(&self, other: &Self) -> bool {
        (self.track.tensor, &self.track.outer) == (other.track.tensor, &other.track.outer)
            && self
                .reaches
                .iter()
                .zip(&other.reaches)
                .all(|(a, b)| (a.step, a.divisor) == (b.step, b.divisor))
    }
}

/// The `i` of a position that is `i` modulo `len`, as a negative subscript is.
fn unwrapped(problem: &Analysed, position: &Sym, len: &Sym) -> Option<Sym> {
    let (kernel, exact) = (problem.kernel, |value| problem.facts.exact(value));
    let Some(&Atom::Value(value)) = position.as_atom() else { return None };
    match kernel.definition(value)? {
        Op::Map(Elementwise::Mod, args) if exact(args[1]) == *len => Some(exact(args[0])),
        Op::Map(Elementwise::Select, args) if exact(args[1]) == exact(args[2]) + len => {
            Some(exact(args[2]))
        }
        _ => None,
    }
}

/// The 2 of a `position` such as `counter // 2` or `min((counter + 1) // 2, len - 1)`, or else 1.
fn divisor_of(position: &Sym, counter: Value) -> i64 {
    let mut divisor = None;
    position.substitute(&mut |atom| {
        if let Atom::Pair(PairOp::Div, pair) = atom
            && (&pair[0] - &Sym::from(counter)).as_constant().is_some()
        {
            divisor = pair[1].as_constant().filter(|it| (2..=FARTHEST).contains(it));
        }
        None
    });
    divisor.unwrap_or(1)
}

/// If `subscript` stays near a multiple of `counter` on an axis of `len`: its reach, its offset from that multiple, and
/// about how many positions it takes.
fn follow(
    problem: &Analysed,
    phase: &Phase,
    (subscript, len): (&Subscript, &Sym),
    counter: Value,
) -> Option<(Reach, Subscript, i64)> {
    let (kernel, facts) = (problem.kernel, &problem.facts);
    let (start, count) = match subscript {
        Subscript::Point(position) => (position, 1),
        Subscript::Range { start, step, len } => (start, len.as_constant().filter(|_| step.is(1))?),
    };
    let wrapped = unwrapped(problem, start, len).filter(|_| count == 1);
    let start = wrapped.clone().unwrap_or_else(|| facts.expand(start));
    if !start.any_value(|it| it == counter) {
        return None;
    }
    let divisor = divisor_of(&start, counter);
    let base = Sym::quotient(counter.into(), divisor.into());
    let step = start.split(base.as_atom()?).0.as_constant()?.clamp(1, LONGEST_STEP);
    let offset = start - &(base * step);
    let near = || -FARTHEST..=FARTHEST;
    let first = near().rev().find(|&end| facts.is_at_most(&end.into(), &offset))?;
    let last = near().find(|&end| facts.is_at_most(&(&offset + (count - 1)), &end.into()))?;
    let reach = Reach { first, divisor, step, span: last + 1 - first, wraps: wrapped.is_some() };
    let is_in_a_loop = offset
        .any_value(|it| kernel[it].inst.is_none() && !kernel[phase.body].params.contains(&it));
    Some((reach, starting_at(subscript, |_| offset), if is_in_a_loop { reach.span } else { count }))
}

/// `rank` is the number of coordinates that it moves with.
pub fn tap(problem: &Analysed, phase: &Phase, value: Value, rank: usize) -> Option<Tap> {
    let (kernel, facts) = (problem.kernel, &problem.facts);
    let Op::Load { tensor, at } = kernel.definition(value)? else { return None };
    let [rows @ .., columns @ Subscript::Range { start, step, len }] = &at[..] else { return None };
    let (ty, counters) = (&kernel[*tensor].ty, &kernel[phase.body].params);
    let (others, counters) = counters.split_at(counters.len().checked_sub(rank)?);
    let mut axes = rows.iter().zip(&ty.shape);
    // A window fills before any check, so all but its own axes must be in range.
    let position = |(subscript, len): (&Subscript, &Sym)| {
        let Subscript::Point(position) = subscript else { return None };
        let position = facts.expand(position);
        (facts.is_below(&position, len) && !position.any_value(|it| !others.contains(&it)))
            .then_some(position)
    };
    let outer = axes.by_ref().take(rows.len().checked_sub(rank)?);
    let outer = outer.map(position).collect::<Option<Vec<_>>>()?;
    // Rows that do not change with every coordinate are shared in other ways.
    let is_used = |&counter: &Value| outer.iter().any(|each| each.any_value(|it| it == counter));
    let is_plain = kernel.is_constant(*tensor) && matches!(ty.dtype.size(), 2 | 4);
    if !is_plain || !others.iter().all(is_used) {
        return None;
    }
    let followed = axes.zip(counters).map(|(axis, &counter)| follow(problem, phase, axis, counter));
    let (reaches, offsets, counts): (_, _, Vec<_>) = followed.collect::<Option<_>>()?;
    let is_contiguous = step.is(1)
        && start.is_static()
        && len.is_static()
        && facts.is_nonnegative(start)
        && facts.is_at_most(&(start + len), ty.shape.last()?);
    let outer = outer.into_iter().map(Subscript::Point).collect();
    let track = Track { tensor: *tensor, outer, start: start.clone(), len: len.clone() };
    let (columns, weight) = (columns.clone(), counts.iter().product());
    Some(Tap { value, track, is_contiguous, reaches, offsets, columns, weight })
}

pub fn starting_at(subscript: &Subscript, change: impl FnOnce(&Sym) -> Sym) -> Subscript {
    let mut moved = subscript.clone();
    let (Subscript::Point(start) | Subscript::Range { start, .. }) = &mut moved;
    *start = change(start);
    moved
}
