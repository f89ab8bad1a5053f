//! Moves a reshape towards the loads, where a split may meet the merge that it undoes.

use crate::partition::writer::Writer;
use rustc_hash::FxHashMap;
use std::ops::Range;
use tilex_abi::limits;
use tilex_xir::ir::{Op, Reshape, Subscript, Value};
use tilex_xir::sym::Sym;

/// How many operations one reshape may pass through.
const BUDGET: usize = 64;

type Moved = FxHashMap<Reshape, Option<Value>>;

impl Writer<'_> {
    pub fn reshape(&mut self, reshape: Reshape) -> Value {
        self.moved(reshape, &mut Moved::default())
    }

    fn moved(&mut self, reshape: Reshape, moved: &mut Moved) -> Value {
        if let Some(&Some(known)) = moved.get(&reshape) {
            return known;
        }
        let is_new = moved.insert(reshape.clone(), None).is_none();
        let passed =
            if is_new && moved.len() <= BUDGET { self.passed(&reshape, moved) } else { None };
        let value = passed.unwrap_or_else(|| self.b.value(Op::Reshape(reshape.clone())));
        moved.insert(reshape, Some(value));
        value
    }

    /// The result of `reshape`, from reshapes of its operand's operands.
    fn passed(&mut self, reshape: &Reshape, moved: &mut Moved) -> Option<Value> {
        let Reshape { tile, axes, lengths } = reshape;
        let (old, of) = (self.shape(*tile), |tile| Reshape { tile, ..reshape.clone() });
        let renumbered =
            |axis: usize| if axis < axes.start { axis } else { axis + lengths.len() - axes.len() };
        let op = match self.b.kernel().definition(*tile)?.clone() {
            Op::Map(op, args) => {
                Op::Map(op, args.into_iter().map(|arg| self.moved(of(arg), moved)).collect())
            }
            Op::Broadcast { mut value, axes: places, .. } => {
                let first = places.iter().position(|place| axes.contains(place));
                let own = first.map_or(0..0, |first| first..first + axes.len());
                if first.is_some() {
                    places.get(own.clone()).filter(|run| run.iter().copied().eq(axes.clone()))?;
                    value = self.moved(Reshape { axes: own.clone(), ..of(value) }, moved);
                }
                let [before, after] = [&places[..own.start], &places[own.end..]]
                    .map(|run| run.iter().map(|&place| renumbered(place)));
                let axes =
                    before.chain(reshape.made().filter(|_| first.is_some())).chain(after).collect();
                Op::Broadcast { value, axes, shape: reshape.shape(&old) }
            }
            Op::Concatenate { tiles, axis } if !axes.contains(&axis) => Op::Concatenate {
                tiles: tiles.into_iter().map(|tile| self.moved(of(tile), moved)).collect(),
                axis: renumbered(axis),
            },
            Op::Extract { .. } => {
                let direct = self.part(*tile, &Subscript::whole(&old));
                let is_stuck =
                    matches!(self.b.kernel().definition(direct), Some(Op::Extract { .. }));
                return (!is_stuck).then(|| self.moved(of(direct), moved));
            }
            Op::Reshape(inner) => return self.past_reshape(reshape, &inner, moved),
            _ => return None,
        };
        Some(self.b.value(op))
    }

    fn past_reshape(
        &mut self,
        outer: &Reshape,
        inner: &Reshape,
        moved: &mut Moved,
    ) -> Option<Value> {
        let (made, sources) = (inner.made(), self.shape(inner.tile));
        let shifted = |axes: &Range<usize>, by: &Reshape, is_back: bool| {
            let (more, fewer) = if is_back {
                (by.axes.len(), by.lengths.len())
            } else {
                (by.lengths.len(), by.axes.len())
            };
            if axes.start < by.axes.start {
                axes.clone()
            } else {
                axes.start + more - fewer..axes.end + more - fewer
            }
        };
        if outer.axes.end <= made.start || made.end <= outer.axes.start {
            if sources.len() + outer.lengths.len() - outer.axes.len() > limits::RANK {
                return None;
            }
            let first = Reshape {
                tile: inner.tile,
                axes: shifted(&outer.axes, inner, true),
                lengths: outer.lengths.clone(),
            };
            let axes = shifted(&inner.axes, &first, false);
            let tile = self.moved(first, moved);
            return Some(self.b.value(Op::Reshape(Reshape {
                tile,
                axes,
                lengths: inner.lengths.clone(),
            })));
        }
        if outer.axes != made {
            return None;
        }
        // The two together take `from` to `to`. Both are runs of finer axes, if their lengths divide.
        let (from, to, start) = (&sources[inner.axes.clone()], &outer.lengths, made.start);
        let [splits, merges] = common_refinement(from, to)?;
        if sources.len() - from.len() + splits.iter().map(Vec::len).sum::<usize>() > limits::RANK {
            return None;
        }
        let mut tile = inner.tile;
        for (axis, lengths) in
            splits.into_iter().enumerate().rev().filter(|(_, lengths)| lengths.len() > 1)
        {
            tile =
                self.moved(Reshape { tile, axes: start + axis..start + axis + 1, lengths }, moved);
        }
        for (axis, run) in merges.iter().enumerate().filter(|(_, run)| run.len() > 1) {
            let axes = start + axis..start + axis + run.len();
            tile =
                self.b.value(Op::Reshape(Reshape { tile, axes, lengths: vec![to[axis].clone()] }));
        }
        Some(tile)
    }
}

/// The finest axes of which those of both shapes are runs: for each axis of each shape, its run.
/// `[12, 5]` and `[3, 20]` are `[[3, 4], [5]]` and `[[3], [4, 5]]`.
fn common_refinement(a: &[Sym], b: &[Sym]) -> Option<[Vec<Vec<Sym>>; 2]> {
    let mut rests = [a, b].map(|shape| Vec::from_iter(shape.iter().rev().cloned()));
    let mut runs = [a, b].map(|shape| vec![Vec::new(); shape.len()]);
    while let [Some(left), Some(right)] = rests.each_ref().map(|rest| rest.last()) {
        let finer =
            if left == right || right.divide_exactly(left).is_some() { left } else { right }
                .clone();
        for (rest, runs) in rests.iter_mut().zip(&mut runs) {
            let (axis, length) = (runs.len() - rest.len(), rest.pop()?);
            runs[axis].push(finer.clone());
            if length != finer {
                rest.push(length.divide_exactly(&finer).filter(|left| !left.is(0))?);
            }
        }
    }
    rests.iter().all(Vec::is_empty).then_some(runs)
}
