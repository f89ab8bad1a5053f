//! Rows that the next programs read too, as in `x[r + 1] - x[r]`. A core keeps a *window* of them in UB, which slides
//! along with its programs.

use super::rows::is_nearly_whole;
use crate::{Analysed, Phase};
use tilex_xir::elementwise::Elementwise;
use tilex_xir::ir::{Op, Param, Subscript, Value};
use tilex_xir::sym::{Atom, Sym};

/// How many rows from its own a program may look, and how many may lie between those of neighbours.
const FARTHEST: i64 = 32;
const LONGEST_STEP: i64 = 8;

/// What a window slides over.
#[derive(Clone, Debug, PartialEq)]
pub struct Track {
    pub tensor: Param,
    /// The positions on all axes but the last two.
    pub outer: Vec<Subscript>,
    /// The rows by which it moves for each program.
    pub step: i64,
    /// The first column, and how many there are.
    pub start: Sym,
    pub len: Sym,
}

#[derive(Clone, Debug)]
pub struct Window {
    pub track: Track,
    /// The first row of the program whose last coordinate is 0.
    pub first: i64,
    /// How many of a program's rows the next one has too.
    pub halo: i64,
    /// About how many rows a program would load without it.
    pub taken: i64,
    /// Whether rows past one end of the axis are those at the other. Otherwise nothing reads them.
    pub wraps: bool,
    /// The loads that it serves, each with what it takes of the program's rows.
    pub loads: Vec<(Value, [Subscript; 2])>,
}

impl Window {
    /// Whether a program takes all its rows, so that it never loads more than the programs would.
    pub fn is_dense(&self) -> bool {
        self.halo + self.track.step <= self.taken
    }
}

/// A load of rows that move with the last coordinate.
struct Tap {
    value: Value,
    track: Track,
    /// Whether a window of its own columns would do.
    is_contiguous: bool,
    wraps: bool,
    /// Rows are counted from `step` times that coordinate, and lie within `ends`.
    at: [Subscript; 2],
    ends: [i64; 2],
    /// About how many rows it takes for each program.
    weight: i64,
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

fn tap(problem: &Analysed, phase: &Phase, value: Value) -> Option<Tap> {
    let (kernel, facts) = (problem.kernel, &problem.facts);
    let Op::Load { tensor, at } = kernel.definition(value)? else { return None };
    let [outer @ .., rows, columns @ Subscript::Range { start, step: along, len }] = &at[..] else {
        return None;
    };
    let (ty, (&last, others)) = (&kernel[*tensor].ty, kernel[phase.body].params.split_last()?);
    // A window fills before any check, so all but its rows must be in range.
    let position = |(subscript, len): (&Subscript, &Sym)| {
        let Subscript::Point(position) = subscript else { return None };
        let position = facts.expand(position);
        (facts.is_below(&position, len) && !position.any_value(|it| !others.contains(&it)))
            .then_some(position)
    };
    let outer = outer.iter().zip(&ty.shape).map(position).collect::<Option<Vec<_>>>()?;
    let (row, count) = match rows {
        Subscript::Point(row) => (row, 1),
        Subscript::Range { start, step, len } => (start, len.as_constant().filter(|_| step.is(1))?),
    };
    let wrapped = unwrapped(problem, row, &ty.shape[outer.len()]).filter(|_| count == 1);
    let row = wrapped.clone().unwrap_or_else(|| facts.expand(row));
    // Rows that do not change with every coordinate are shared in other ways.
    let is_used = |&counter: &Value| outer.iter().any(|each| each.any_value(|it| it == counter));
    let is_plain = kernel.is_constant(*tensor) && matches!(ty.dtype.size(), 2 | 4);
    if !is_plain || !others.iter().all(is_used) || !row.any_value(|it| it == last) {
        return None;
    }
    let step = row.split(&Atom::Value(last)).0.as_constant()?.clamp(1, LONGEST_STEP);
    let offset = row - &(Sym::from(last) * step);
    let near = || -FARTHEST..=FARTHEST;
    let ends = [
        near().rev().find(|&end| facts.is_at_most(&end.into(), &offset))?,
        near().find(|&end| facts.is_at_most(&(&offset + (count - 1)), &end.into()))?,
    ];
    let is_in_a_loop = offset
        .any_value(|it| kernel[it].inst.is_none() && !kernel[phase.body].params.contains(&it));
    let weight = if is_in_a_loop { ends[1] + 1 - ends[0] } else { count };
    let is_contiguous = along.is(1)
        && start.is_static()
        && len.is_static()
        && facts.is_nonnegative(start)
        && facts.is_at_most(&(start + len), ty.shape.last()?);
    let outer = outer.into_iter().map(Subscript::Point).collect();
    let track = Track { tensor: *tensor, outer, step, start: start.clone(), len: len.clone() };
    let at = [starting_at(rows, |_| offset), columns.clone()];
    Some(Tap { value, track, is_contiguous, wraps: wrapped.is_some(), at, ends, weight })
}

fn starting_at(subscript: &Subscript, change: impl FnOnce(&Sym) -> Sym) -> Subscript {
    let mut moved = subscript.clone();
    let (Subscript::Point(start) | Subscript::Range { start, .. }) = &mut moved;
    *start = change(start);
    moved
}

pub fn windows(problem: &Analysed, phase: &Phase) -> Vec<Window> {
    let (kernel, mut taps) = (problem.kernel, Vec::new());
    kernel.walk(phase.body, &mut |inst| {
        taps.extend(kernel[inst].results.iter().filter_map(|&value| tap(problem, phase, value)));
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
        let is_widened =
            taps.iter().filter(is_wide).any(|wide| whole(&wide.track) == whole(&tap.track));
        let track = if is_widened { whole(&tap.track) } else { tap.track.clone() };
        match tracks.iter_mut().find(|(known, _)| *known == track) {
            Some((_, taps)) => taps.push(tap),
            None => tracks.extend((is_widened || tap.is_contiguous).then(|| (track, vec![tap]))),
        }
    }
    let window = |(track, taps): (Track, Vec<&Tap>)| {
        let first = taps.iter().map(|tap| tap.ends[0]).min()?;
        let halo = taps.iter().map(|tap| tap.ends[1]).max()? + 1 - first - track.step;
        let taken = taps.iter().map(|tap| tap.weight).sum();
        // A window loads every row on its way, so the loads must take more than that.
        let is_worthwhile = halo > 0 && taken > track.step;
        let load = |tap: &&Tap| {
            let rows = starting_at(&tap.at[0], |row| row - first);
            (tap.value, [rows, starting_at(&tap.at[1], |column| column - &track.start)])
        };
        let (loads, wraps) = (taps.iter().map(load).collect(), taps.iter().any(|tap| tap.wraps));
        is_worthwhile.then_some(Window { track, first, halo, taken, wraps, loads })
    };
    tracks.into_iter().filter_map(window).collect()
}
