//! Stores a value along the axes that it really has, and in the pieces that it really is.

use super::pieces::{Piece, pieces};
use super::trace::trace;
use crate::partition::writer::{Canvas, Parts, Share, Writer, with};
use std::ops::Range;
use tilex_abi::limits;
use tilex_xir::ir::{Op, Reshape, Subscript, Value};
use tilex_xir::sym::Sym;

/// An innermost axis this short is written out, so that the one before it fills the lanes.
const MOST_UNROLLED: i64 = 4;
/// A piece may show merges and concatenations of its own, to this depth.
const MOST_DEPTH: usize = 2;

/// A value whose merged axes are apart again.
struct Refined {
    value: Value,
    /// For each axis that is stored, those of the value.
    groups: Vec<Range<usize>>,
}

impl Refined {
    /// Where the part `at` of the value goes, if each group has at most one range.
    fn place(&self, shape: &[Sym], at: &[Subscript]) -> Option<Vec<Subscript>> {
        self.groups
            .iter()
            .map(|group| Reshape::flatten(&at[group.clone()], &shape[group.clone()]))
            .collect()
    }
}

impl Writer<'_> {
    /// Writes `value` all over `canvas`.
    pub(super) fn store(&mut self, canvas: &mut Canvas, value: Value) {
        self.store_at(canvas, &Subscript::whole(&self.shape(value)), value, 0);
    }

    pub(super) fn store_at(
        &mut self,
        canvas: &mut Canvas,
        target: &[Subscript],
        value: Value,
        depth: usize,
    ) {
        if depth == MOST_DEPTH {
            return self.write(canvas, target, value);
        }
        let refined = self.refine(value);
        let shape = self.shape(refined.value);
        let whole = || vec![Piece { at: Subscript::whole(&shape), parts: Parts::default() }];
        let pieces = pieces(self.b, refined.value).unwrap_or_else(whole);
        if refined.value == value && matches!(&pieces[..], [only] if only.parts.holders.is_empty())
        {
            return self.write(canvas, target, value);
        }
        for Piece { at, mut parts } in pieces {
            let part = self.part_with(refined.value, &at, &mut parts);
            match refined.place(&shape, &at) {
                Some(place) => {
                    self.store_at(canvas, &Subscript::compose(target, &place), part, depth + 1)
                }
                None => self.store_in_loops(canvas, target, &refined, &at, part),
            }
        }
    }

    fn refine(&mut self, value: Value) -> Refined {
        let mut refined = Refined {
            value,
            groups: (0..self.shape(value).len()).map(|axis| axis..axis + 1).collect(),
        };
        while let Some((axis, lengths)) = self.merge_in(refined.value) {
            let more = lengths.len() - 1;
            for group in refined.groups.iter_mut().filter(|group| group.end > axis) {
                *group = group.start + if group.start > axis { more } else { 0 }..group.end + more;
            }
            refined.value =
                self.reshape(Reshape { tile: refined.value, axes: axis..axis + 1, lengths });
        }
        refined
    }

    /// An axis of `value` that follows all of a merged one, and the lengths that were merged.
    fn merge_in(&self, value: Value) -> Option<(usize, Vec<Sym>)> {
        let (kernel, shape, mut found) = (self.b.kernel(), self.shape(value), None);
        trace(kernel, value, |_, op, map| {
            match op {
                Op::Reshape(merge @ Reshape { tile, axes, lengths })
                    if merge.is_merge() && shape.len() + axes.len() - 1 <= limits::RANK =>
                {
                    let sources = &kernel.ty(*tile).shape[axes.clone()];
                    // In memory, short rows mostly follow on from each other, and are best read as one.
                    let is_flat = matches!(kernel.definition(*tile), Some(Op::Load { .. }))
                        && is_tiny(&sources[sources.len() - 1]);
                    let is_whole = map.at[axes.start] == Subscript::prefix(lengths[0].clone());
                    let axis = map.loops[axes.start]
                        .filter(|&axis| is_whole && !is_flat && shape[axis] == lengths[0]);
                    found = found.take().or(axis.map(|axis| (axis, sources.to_vec())));
                }
                Op::Concatenate { tiles, axis } => {
                    let mut map = map.clone();
                    map.loops[*axis] = None;
                    return tiles.iter().map(|&tile| (tile, map.clone())).collect();
                }
                _ => {}
            }
            Vec::new()
        });
        found
    }

    /// Stores `part`, which is what `piece` takes of the refined value, though some group has several ranges.
    fn store_in_loops(
        &mut self,
        canvas: &mut Canvas,
        target: &[Subscript],
        refined: &Refined,
        piece: &[Subscript],
        part: Value,
    ) {
        let (whole, shape) = (self.shape(refined.value), self.shape(part));
        let owners = Vec::from_iter(
            (0..piece.len()).filter(|&axis| matches!(piece[axis], Subscript::Range { .. })),
        );
        let has_next_in_group = |axis: usize| {
            owners.get(axis + 1).is_some_and(|next| {
                refined
                    .groups
                    .iter()
                    .any(|group| group.contains(&owners[axis]) && group.contains(next))
            })
        };
        let last = shape.len() - 1;
        let unrolled = shape[last]
            .as_constant()
            .filter(|_| is_tiny(&shape[last]) && has_next_in_group(last - 1));
        let lanes = last - usize::from(unrolled.is_some());
        let looped = Vec::from_iter((0..lanes).filter(|&axis| has_next_in_group(axis)));

        // A program that has all that a reduction serves computes that reduction for itself.
        let apart =
            self.axes_outside_reductions(part).filter(|&count| count > 0 && !self.is_in_program);
        let share = |axis| {
            if axis < apart.unwrap_or(lanes).min(lanes) { Share::Point } else { Share::Whole }
        };
        self.programs(&shape, &Vec::from_iter((0..shape.len()).map(share)), |w, program, _| {
            let mut parts = Parts::default();
            parts.reduces = apart.is_some();
            let tile = w.part_with(part, program, &mut parts);
            let outer = program.len() - w.shape(tile).len();
            w.each_of(program, &looped, canvas, &mut |w, at, canvas| {
                let turns = match unrolled {
                    Some(count) => (0..count)
                        .map(|turn| with(at, last, Subscript::Point(turn.into())))
                        .collect(),
                    None => vec![at.to_vec()],
                };
                let rows = Vec::from_iter(turns.iter().map(|at| w.part(tile, &at[outer..])));
                for (at, row) in turns.iter().zip(rows) {
                    let place = refined
                        .place(&whole, &Subscript::compose(piece, at))
                        .expect("one range to a group");
                    w.write(canvas, &Subscript::compose(target, &place), row);
                }
            });
        });
    }

    /// How many leading axes of `value` every reduction in it varies along. `None` if it has no reduction.
    fn axes_outside_reductions(&self, value: Value) -> Option<usize> {
        let mut least = None;
        trace(self.b.kernel(), value, |_, op, map| {
            if let Op::Reduce(_) = op {
                let count =
                    (0..map.rank).take_while(|&counter| map.along(counter).is_some()).count();
                least = Some(least.map_or(count, |least: usize| least.min(count)));
            }
            Vec::new()
        });
        least
    }
}

fn is_tiny(length: &Sym) -> bool {
    length.as_constant().is_some_and(|length| length <= MOST_UNROLLED)
}
