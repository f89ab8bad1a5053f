//! Rows that the next programs read too, as in `x[r + 1] - x[r]`. A core keeps a *window* of them in UB, which slides
//! along with its programs.
//!
//! In a stencil over `x[h, w, :]`, the window has a few *lines* of rows. It covers a strip of `w`, and slides along `h`.

use super::Order;
use super::rows::is_nearly_whole;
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

    fn join(self, other: Self) -> Self {
        let first = self.first.min(other.first);
        let end = (self.first + self.span).max(other.first + other.span);
        Self { first, span: end - first, wraps: self.wraps || other.wraps, ..self }
    }
}

#[derive(Clone, Debug)]
pub struct Window {
    pub track: Track,
    /// Of its lines if it has any, and then of its rows. It slides along the first.
    pub reaches: Vec<Reach>,
    /// About how many rows a program would load without it.
    pub taken: i64,
    /// The loads that it serves, each with what it takes of the program's lines, rows and columns.
    pub loads: Vec<(Value, Vec<Subscript>)>,
}

impl Window {
    pub fn lines(&self) -> Option<&Reach> {
        self.reaches.iter().rev().nth(1)
    }

    pub fn rows(&self) -> &Reach {
        &self.reaches[self.reaches.len() - 1]
    }

    /// Whether a program takes all its rows, so that it never loads more than the programs would.
    pub fn is_dense(&self) -> bool {
        self.reaches.iter().map(|reach| reach.span.max(reach.step)).product::<i64>() <= self.taken
    }
}

/// A load of rows that move with the last coordinates.
struct Tap {
    value: Value,
    track: Track,
    /// Whether a window of its own columns would do.
    is_contiguous: bool,
    reaches: Vec<Reach>,
    /// Counted from where each reach would start, if its `first` were 0.
    offsets: Vec<Subscript>,
    columns: Subscript,
    /// About how many rows it takes for each program.
    weight: i64,
}

impl Tap {
    fn moves_with(&self, other: &Self) -> bool {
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
fn tap(problem: &Analysed, phase: &Phase, value: Value, rank: usize) -> Option<Tap> {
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

fn starting_at(subscript: &Subscript, change: impl FnOnce(&Sym) -> Sym) -> Subscript {
    let mut moved = subscript.clone();
    let (Subscript::Point(start) | Subscript::Range { start, .. }) = &mut moved;
    *start = change(start);
    moved
}

/// The window for `taps`, if it would spare loads.
fn window(track: Track, taps: &[&Tap]) -> Option<Window> {
    let reach = |axis: usize| taps.iter().map(|tap| tap.reaches[axis]).reduce(Reach::join);
    let reaches = (0..taps[0].reaches.len()).map(reach).collect::<Option<Vec<_>>>()?;
    let mut taken = taps.iter().map(|tap| tap.weight).sum::<i64>();
    // A window loads every row on its way, so the loads must take more than that.
    let passed = reaches.iter().map(|reach| reach.step).product();
    let programs: i64 = reaches.iter().map(|reach| reach.divisor).product();
    if taken * programs <= passed || !reaches.iter().any(Reach::is_shared) {
        return None;
    }
    if let [lines, rows] = reaches[..]
        && lines.halo() > 0
    {
        // Each line would have a window of its own.
        taken = taken.min(lines.span * rows.step);
    }
    let load = |tap: &&Tap| {
        let offsets = tap.offsets.iter().zip(&reaches);
        let offsets = offsets.map(|(offset, reach)| starting_at(offset, |it| it - reach.first));
        let columns = starting_at(&tap.columns, |column| column - &track.start);
        (tap.value, offsets.chain([columns]).collect())
    };
    let loads = taps.iter().map(load).collect();
    Some(Window { track, reaches, taken, loads })
}

/// Those for programs in this `order`. Where the last coordinate is outermost, they have lines.
pub fn windows(problem: &Analysed, phase: &Phase, order: Order) -> Vec<Window> {
    let (kernel, mut taps) = (problem.kernel, Vec::new());
    let rank = if order == Order::RowMajor { 1 } else { 2 };
    kernel.walk(phase.body, &mut |inst| {
        taps.extend(kernel[inst].results.iter().filter_map(|&it| tap(problem, phase, it, rank)));
    });
    // Where one load takes nearly all of a row, whole rows serve all that move with it.
    let whole = |track: &Track| {
        let shape = &kernel[track.tensor].ty.shape;
        Track { start: 0.into(), len: shape[shape.len() - 1].clone(), ..track.clone() }
    };
    let is_wide =
        |tap: &&Tap| is_nearly_whole(&problem.facts, &tap.track.len, &whole(&tap.track).len);
    let mut tracks: Vec<(Track, Vec<&Tap>)> = Vec::new();
    for tap in &taps {
        let is_widened = taps.iter().filter(is_wide).any(|wide| wide.moves_with(tap));
        let track = if is_widened { whole(&tap.track) } else { tap.track.clone() };
        match tracks.iter_mut().find(|(known, all)| *known == track && all[0].moves_with(tap)) {
            Some((_, taps)) => taps.push(tap),
            None => tracks.extend((is_widened || tap.is_contiguous).then(|| (track, vec![tap]))),
        }
    }
    let windows = Vec::from_iter(tracks.into_iter().filter_map(|(it, taps)| window(it, &taps)));
    // A new order must keep something from one line to the next.
    let slides = windows.iter().any(|window| window.reaches[0].is_shared());
    if slides && (rank == 1 || !phase.is_ordered()) { windows } else { Vec::new() }
}
