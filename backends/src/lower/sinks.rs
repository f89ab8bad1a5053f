//! The body of a nest: feeds the sinks of a stage at one point.

use super::Lowering;
use super::bundle::{Bundle, chunk};
use super::cursor::Accumulator;
use super::position::{Position, Trip};
use super::tiles::Elements;
use crate::memory::take_turns;
use crate::packet::Val;
use tilex_planner::schedule::{Place, Sink, Stage};
use tilex_xir::ir::{Check, Op};

/// A write that waits until all values of the trip are known.
struct Write {
    sink: Sink,
    at: Vec<Position>,
    /// Empty if nobody needs them.
    values: Bundle,
}

impl Lowering<'_> {
    /// Feeds every sink at one point. `accumulators` are those of the stage's reductions, in order.
    pub(super) fn point(
        &mut self,
        stage: &Stage,
        index: &[Position],
        trip: Trip,
        accumulators: &mut [Accumulator],
    ) {
        if !self.flights.is_empty() {
            return self.point_of_flights(index, trip, accumulators);
        }
        let kernel = self.kernel;
        self.prefetch(stage, index, trip);
        let (elements, mut accumulators, mut writes) =
            (&mut Elements::new(trip, index), accumulators.iter_mut(), Vec::new());
        for &sink in &stage.sinks {
            let (at, values) = match sink {
                Sink::Snapshot(_) if self.is_idle(sink, trip) => (Vec::new(), Bundle::new()),
                Sink::Snapshot(value) => (index.to_vec(), self.compute(value, index, elements)),
                Sink::Copy { value, .. } => (index.to_vec(), self.elements(value, index, elements)),
                Sink::Insert(inst) | Sink::Store(inst) | Sink::Reduce(inst) | Sink::Check(inst) => {
                    match &kernel[inst].op {
                        Op::Store { value, .. } | Op::Insert { value, .. } => (
                            self.locate(&stage.writes[writes.len()].map, index),
                            self.elements(*value, index, elements),
                        ),
                        Op::Reduce(reduce) => {
                            let values = self.elements(reduce.value, index, elements);
                            let factors =
                                reduce.times.map(|times| self.elements(times, index, elements));
                            let accumulator =
                                accumulators.next().expect("an accumulator for each reduction");
                            self.accumulate(
                                accumulator,
                                &values,
                                factors.as_deref(),
                                index[reduce.axis],
                                trip,
                            );
                            continue;
                        }
                        Op::Check(Check::Divisor(divisor)) => {
                            // An earlier trip may have stopped some programs.
                            self.refresh_active();
                            let values = self.elements(*divisor, index, elements);
                            self.check_divisors(inst, values[0], &stage.shape, index, trip);
                            continue;
                        }
                        op => unreachable!("{op:?} is no sink"),
                    }
                }
            };
            writes.push(Write { sink, at, values });
        }

        let mut next = 0;
        while let Some(Write { sink, at, values }) = writes.get(next) {
            match (*sink, &stage.writes[next].place) {
                _ if values.is_empty() => {}
                (_, &Place::Temp(temp)) => {
                    self.write_temp(temp, at, values, trip, !matches!(sink, Sink::Insert(_)))
                }
                (_, &Place::Tensor(tensor))
                    if trip.count.is_none()
                        && let Some(turns) = self.nests[stage.number]
                            .interleaved
                            .iter()
                            .find(|turns| turns.start == next) =>
                {
                    let run = (0..trip.chunks).flat_map(|index| {
                        let each = writes[turns.clone()].iter().map(|write| {
                            self.b.widen(chunk(&write.values, index), self.packet.width)
                        });
                        let each = each.collect();
                        take_turns(&mut self.b, each, self.packet.local_lanes)
                    });
                    let (values, mut at): (Vec<Val>, _) = (run.collect(), at.clone());
                    at.last_mut().expect("an axis").lane_step = self.b.int(1);
                    self.write_tensor(tensor, &at, &values, Trip { chunks: values.len(), ..trip });
                    next = turns.end - 1;
                }
                (_, &Place::Tensor(tensor)) => {
                    let non_temporal = trip.non_temporal.map(|bits| self.b.and(bits, 1i64 << next));
                    self.write_tensor(tensor, at, values, Trip { non_temporal, ..trip });
                }
            }
            next += 1;
        }
    }
}
