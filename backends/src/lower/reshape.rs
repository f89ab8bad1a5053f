//! Reads through a reshape. A split multiplies positions out, and a merge divides them back.

use super::Lowering;
use super::bundle::{Bundle, apply_once};
use super::position::{Position, Trip};
use super::tiles::Elements;
use crate::packet::Val;
use tilex_abi::Strides;
use tilex_xir::elementwise::Elementwise;
use tilex_xir::ir::{Op, Reshape, Subscript};
use tilex_xir::sym::Sym;

impl Lowering<'_> {
    pub(super) fn reshaped(
        &mut self,
        reshape: &Reshape,
        index: &[Position],
        elements: &mut Elements,
    ) -> Bundle {
        let (made, zero) = (reshape.made(), self.b.int(0));
        let origin = Position::at(&mut self.b, zero);
        let merged = index[made.start];
        let positions = if !reshape.is_merge() {
            let add = |sum: Position, (axis, &position): (usize, &Position)| {
                let stride =
                    self.frame.sym(&mut self.b, &Sym::product(&reshape.lengths[axis + 1..]));
                sum.add_scaled(&mut self.b, position, stride)
            };
            vec![index[made.clone()].iter().enumerate().fold(origin, add)]
        } else if self.is_one_run(reshape) {
            // The innermost axis runs on past its end, into the next row.
            [vec![origin; reshape.axes.len() - 1], vec![merged]].concat()
        } else if self.b.is(merged.lane_step, 0) {
            let position = self.by_program(merged, 0);
            self.divided(reshape, position)
        } else if self.stays_in_row(reshape, merged) {
            let trip = Trip { count: elements.trip.count, ..Trip::SINGLE };
            let chunk = |number| {
                let (mut at, position) =
                    (self.in_chunk(index, number), self.by_program(merged, number));
                let mut positions = self.divided(reshape, position);
                let inner = positions.last_mut().expect("an axis");
                *inner = Position::chunk(&mut self.b, inner.base);
                at.splice(made.clone(), positions);
                let mut own = Elements::new(trip, &at);
                own.is_scattered = elements.is_scattered;
                self.elements(reshape.tile, &at, &mut own)[0]
            };
            return (0..elements.trip.chunks).map(chunk).collect();
        } else {
            let trip = elements.trip;
            return self.scattered(reshape.tile, index, trip, |this, at, number| {
                let position = this.by_lane(merged, number, trip);
                at.splice(made.clone(), this.divided(reshape, position));
            });
        };
        self.elements(
            reshape.tile,
            &[&index[..made.start], &positions, &index[made.end..]].concat(),
            elements,
        )
    }

    /// Whether all lanes of a chunk from `merged` on lie in one row of the innermost merged axis.
    fn stays_in_row(&self, merge: &Reshape, merged: Position) -> bool {
        let inner = &self.kernel.ty(merge.tile).shape[merge.axes.end - 1];
        self.is_consecutive(merged)
            && merged.is_aligned
            && inner.divide_exactly(&(self.packet.local_lanes as i64).into()).is_some()
    }

    /// The positions along the merged axes that `position` stands for.
    fn divided(&mut self, merge: &Reshape, mut position: Val) -> Vec<Position> {
        let mut positions = Vec::new();
        for length in self.kernel.ty(merge.tile).shape[merge.axes.clone()][1..].iter().rev() {
            let length = self.frame.sym(&mut self.b, length);
            let power =
                self.b.as_int(length).filter(|&length| length > 1 && length.count_ones() == 1);
            if let Some(power) = power
                && self.b.lanes(position) == 1
                && let Some((multiple, rest)) = self.b.split_multiple(position, power)
            {
                positions.push(self.b.int(rest));
                position = self.b.shr(multiple, i64::from(power.ilog2()));
                continue;
            }
            let outer = apply_once(&mut self.b, Elementwise::FloorDiv, &[position, length]);
            let before = self.b.mul(outer, length);
            positions.push(self.b.sub(position, before));
            position = outer;
        }
        positions.push(position);
        positions.into_iter().rev().map(|each| Position::of(&mut self.b, each)).collect()
    }

    /// Whether the merged axes are read straight from memory, where they follow on from each other.
    fn is_one_run(&self, merge: &Reshape) -> bool {
        let Some(Op::Load { tensor, at }) = self.kernel.definition(merge.tile) else {
            return false;
        };
        let ranges = Vec::from_iter(
            (0..at.len()).filter(|&axis| matches!(at[axis], Subscript::Range { .. })),
        );
        let (first, last) = (ranges[merge.axes.start], ranges[merge.axes.end - 1]);
        self.problem.strides(*tensor) == Strides::Dense
            && !self.schedule.buffers.contains_key(&merge.tile)
            && matches!(&at[first], Subscript::Range { step, .. } if step.is(1))
            && at[first + 1..=last]
                == Subscript::whole(&self.kernel[*tensor].ty.shape[first + 1..=last])
    }
}
