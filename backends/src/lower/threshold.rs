//! Masks that change once along a row, such as `arange(N) <= r`.

use super::Lowering;
use super::bundle::Bundle;
use super::combine::is_idempotent;
use super::nest::Body;
use super::position::{Position, Trip};
use crate::memory::prefix_mask;
use crate::packet::Val;
use tilex_abi::Scalar;
use tilex_planner::nest::Split;
use tilex_planner::schedule::{Sink, Stage};
use tilex_xir::analysis::{Side, Threshold};
use tilex_xir::ir::{Op, Value};

/// In a row of this length, the distance between any two chunks fits an `i32`.
const NARROW_LENGTH: i64 = 1 << 30;

impl Lowering<'_> {
    /// Only one whose bound all programs of the packet share.
    pub(super) fn uniform_threshold(&self, mask: Value) -> Option<Threshold> {
        let is_uniform = |each: &Threshold| self.b.lanes(self.frame.scalars[&each.bound]) == 1;
        Threshold::of(self.kernel, mask).filter(is_uniform)
    }

    /// Goes over whole chunks, so that each side of the change drops the work that the mask discards.
    /// The chunks in between have an element of each side that exists. Gives whether the mask has
    /// changed by the end, and the trip for what then follows.
    pub(super) fn around_threshold(
        &mut self,
        stage: &Stage,
        (from, to): (Val, Val),
        Split { mask, threshold, unroll }: Split,
        body: &mut Body<Self>,
    ) -> (Val, Trip) {
        let (lanes, change) = (self.packet.local_lanes as i64, self.change(threshold, from, to));
        let b = &mut self.b;
        let (before, after) = (b.sub(change, 1), b.add(change, lanes));
        let [before, after] = [before, after].map(|offset| b.and(offset, -lanes));
        let [before, after] = [before, after].map(|offset| b.add(from, offset));
        let (changing, changed) = (b.max(before, from), b.min(after, to));
        let [first, second] = [threshold.below, !threshold.below].map(|holds| Trip {
            settled: Some((Side { mask, holds }, b.constant(Scalar::bool(holds)))),
            ..Trip::SINGLE
        });

        self.side(stage, (from, changing), unroll, first, body);
        self.trips(changing, changed, Trip::SINGLE, body);
        self.side(stage, (changed, to), unroll, second, body);
        let length = self.b.sub(to, from);
        (self.b.lt(change, length), second)
    }

    fn side(
        &mut self,
        stage: &Stage,
        (from, to): (Val, Val),
        chunks: usize,
        trip: Trip,
        body: &mut Body<Self>,
    ) {
        if stage.sinks.iter().all(|&sink| self.is_idle(sink, trip)) {
            return;
        }
        let length = self.b.sub(to, from);
        let covered = self.b.and(length, -((chunks * self.packet.local_lanes) as i64));
        let middle = self.b.add(from, covered);
        self.trips(from, middle, Trip { chunks, is_main: true, ..trip }, body);
        if chunks > 1 {
            self.trips(middle, to, trip, body);
        }
    }

    /// Whether `sink` has nothing to do on the trip's side of the mask: nobody needs the snapshot
    /// there, or the reduction has the same constant from the chunks where the mask changes.
    pub(super) fn is_idle(&self, sink: Sink, trip: Trip) -> bool {
        let (Some((side, _)), kernel) = (trip.settled, self.kernel) else { return false };
        match sink {
            Sink::Snapshot(value) => {
                Side::needing(kernel, &self.problem.uses, value)
                    == Some(Side { holds: !side.holds, ..side })
            }
            Sink::Reduce(inst)
                if let Op::Reduce(reduce) = &kernel[inst].op
                    && reduce.times.is_none()
                    && let Some(Op::Broadcast { value, .. }) =
                        kernel.definition(side.pick(kernel, reduce.value))
                    && let Some(&scalar) = self.frame.scalars.get(value) =>
            {
                self.b.as_constant(scalar).is_some_and(|each| is_idempotent(reduce.kind, each))
            }
            _ => false,
        }
    }

    /// How many of the positions from `from` to `to` come before the change.
    fn change(&mut self, threshold: Threshold, from: Val, to: Val) -> Val {
        let (b, bound) = (&mut self.b, self.frame.scalars[&threshold.bound]);
        // Clamped first, so that adding one cannot wrap.
        let bound = b.min(bound, to);
        let bound = b.add(bound, i64::from(threshold.is_inclusive));
        let bound = b.min(bound, to);
        let bound = b.max(bound, from);
        b.sub(bound, from)
    }

    /// The mask at consecutive positions, by comparing narrow lane numbers.
    pub(super) fn threshold_mask(
        &mut self,
        (mask, threshold): (Value, Threshold),
        at: Position,
        trip: Trip,
    ) -> Bundle {
        let (lanes, width) = (self.packet.local_lanes, self.packet.width);
        let change = if self.variant.greatest(self.problem, &self.kernel.ty(mask).shape[0])
            <= NARROW_LENGTH
        {
            // Clamping to the whole row can be done outside the loop.
            let (zero, end) = (self.b.int(0), self.b.int(NARROW_LENGTH));
            let change = self.change(threshold, zero, end);
            self.b.sub(change, at.base)
        } else {
            let end = self.b.add(at.base, (trip.chunks * lanes) as i64);
            self.change(threshold, at.base, end)
        };
        let mask = |chunk: usize| {
            let count = self.b.sub(change, (chunk * lanes) as i64);
            let before = prefix_mask(&mut self.b, count, lanes, width);
            if threshold.below { before } else { self.b.not(before) }
        };
        (0..trip.chunks).map(mask).collect()
    }
}
