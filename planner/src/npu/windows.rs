//! Rows that the next programs read too, as in `x[r + 1] - x[r]`. A core keeps a *window* of them in UB, which slides
//! along with its programs.
//!
//! In a stencil over `x[h, w, :]`, the window has a few *lines* of rows. It covers a strip of `w`, and slides along `h`.

use super::rows::is_nearly_whole;
use super::taps::{Tap, starting_at, tap};
use super::{Integer, Order, Reach, Track};
use crate::{Analysed, Phase};
use tilex_xir::ir::{Subscript, Value};

/// The most rows of a window that move within UB for each program. More take as long as loading a row again.
const MOST_MOVES: i64 = 8;

#[derive(Clone, Debug)]
pub struct Window {
    pub track: Track,
    /// Of its lines if it has any, and then of its rows. It slides along the first.
    pub reaches: Vec<Reach>,
    /// About how many rows a program would load without it: one by one, or into a window for each line.
    pub taken: i64,
    /// The loads that it serves, each with what it takes of the program's lines, rows and columns.
    pub loads: Vec<(Value, Vec<Subscript>)>,
}

impl Window {
    pub fn lines(&self) -> Option<&Reach> {
        if let [lines, _] = &self.reaches[..] { Some(lines) } else { None }
    }

    pub fn rows(&self) -> &Reach {
        &self.reaches[self.reaches.len() - 1]
    }

    /// Whether a program takes all its rows, so that it never loads more than the programs would.
    pub fn is_dense(&self) -> bool {
        self.reaches.iter().map(|reach| reach.span.max(reach.step)).product::<i64>() <= self.taken
    }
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

/// Whether `window` spares a tenth of the loads, where a core has `each` programs and moves so many `together`.
pub fn is_repaid<N: Integer>(window: &Window, extents: &[N], [together, each]: [&N; 2]) -> N {
    // The halo comes in anew for each core and each run, and moves down after each batch.
    let (along, halo) = (&extents[extents.len() - window.reaches.len()], window.reaches[0].halo());
    let (runs, is_short) = match window.lines() {
        Some(_) => (
            vec![each.over(together).least(along), together.clone()],
            N::from(MOST_MOVES).at_least(halo),
        ),
        None => (vec![each.least(along)], together.times(MOST_MOVES).at_least(halo)),
    };
    let (mut taken, mut loaded) = (N::from(10 * window.taken), N::from(11));
    for (run, Reach { divisor, step, span, .. }) in runs.iter().zip(&window.reaches) {
        (taken, loaded) =
            (taken.times(run), loaded.times(run.div_up(*divisor).times(*step).plus(span - step)));
    }
    taken.at_least(loaded).and(is_short)
}
