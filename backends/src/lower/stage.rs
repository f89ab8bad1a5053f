//! The loops of a stage: unmasked whole packets, then one explicit tail.

use super::Lowering;
use super::bundle::{Bundle, chunk};
use super::position::{Position, Trip};
use super::reduce::Accumulator;
use super::tiles::Elements;
use crate::memory::interleave;
use crate::packet::{Emit, Val};
use tilex_abi::Scalar;
use tilex_planner::schedule::{Place, Sink, Stage};
use tilex_xir::ir::{Check, Op, Subscript};

pub(super) type Body<'b, L> = dyn FnMut(&mut L, Position, Trip) + 'b;

/// A write that waits until all values of the trip are known.
struct Write {
    sink: Sink,
    at: Vec<Position>,
    /// Empty if nobody needs them.
    values: Bundle,
}

impl Lowering<'_> {
    pub(super) fn stage(&mut self, stage: &Stage) {
        self.storage.spilled = 0;
        let zero = self.b.int(0);
        let mut index = vec![Position::at(&mut self.b, zero); stage.shape.len()];
        if index.is_empty() {
            return self.point(stage, &index, Trip::SINGLE, &mut []);
        }
        self.outer_loops(stage, 0, &mut index);
    }

    /// Scalar loops over the axes that are neither last nor reduced.
    fn outer_loops(&mut self, stage: &Stage, axis: usize, index: &mut Vec<Position>) {
        let (walk, last) = (stage.walk(self.kernel), stage.shape.len() - 1);
        let (zero, length) = (self.b.int(0), self.frame.sym(&mut self.b, &stage.shape[axis]));
        match walk {
            Some(walk) if walk.axis == last && axis == last => {
                self.reduction(stage, walk, index, Trip::SINGLE)
            }
            Some(walk) if walk.axis == axis => self.outer_loops(stage, axis + 1, index),
            _ if axis < last => self.count(zero, length, 1, |this, position| {
                index[axis] = Position::at(&mut this.b, position);
                this.outer_loops(stage, axis + 1, index);
            }),
            _ => {
                let ((begin, end), outer) = (self.span.unwrap_or((zero, length)), index.clone());
                let body = &mut |this: &mut Self, position, trip| {
                    index[last] = position;
                    match walk {
                        Some(walk) => this.reduction(stage, walk, index, trip),
                        None => this.point(stage, index, trip, &mut []),
                    }
                };
                let begin = self.stream(stage, &outer, (begin, end), body);
                self.chunks(stage, begin, end, body);
            }
        }
    }

    pub(super) fn unroll(&self, stage: &Stage) -> usize {
        if self.programs.is_last_few || matches!(stage.sinks[..], [Sink::Check(_)]) {
            1
        } else {
            stage.unroll(self.kernel, self.choice.unroll)
        }
    }

    /// Whether [`Lowering::chunks`] writes a loop over `length` elements out in full.
    pub(super) fn is_straight(&self, stage: &Stage, length: Val) -> bool {
        let chunks = self.b.as_int(length).map(|length| length / self.packet.local_lanes as i64);
        let widest = self.problem.machine.most_straight(self.packet.width);
        let most = stage.most_straight(self.kernel).map(|most| most.min(widest));
        chunks.zip(most).is_some_and(|(chunks, most)| chunks <= most)
    }

    /// Goes from `begin` to `end` along the last axis.
    pub(super) fn chunks(&mut self, stage: &Stage, begin: Val, end: Val, body: &mut Body<Self>) {
        let (lanes, length) = (self.packet.local_lanes, self.b.sub(end, begin));
        let whole = self.b.and(length, -(lanes as i64));
        let first = self.b.add(begin, whole);
        let settled = match self.threshold(stage, length) {
            Some(threshold) => Some(self.around_threshold(stage, (begin, first), threshold, body)),
            None => {
                self.whole_chunks(stage, begin, length, body);
                None
            }
        };
        let count = self.b.and(length, lanes as i64 - 1);
        let mut tail = |this: &mut Self, applies: Val, trip: Trip| {
            let has_tail = this.b.ne(count, 0);
            let runs = this.b.and(has_tail, applies);
            this.when(runs, |this| {
                let position = Position::chunk(&mut this.b, first);
                body(this, position, Trip { count: Some(count), ..trip });
            });
        };
        let mut is_open = self.b.constant(Scalar::bool(true));
        if let Some((has_changed, trip)) = settled {
            tail(self, has_changed, trip);
            is_open = self.b.not(has_changed);
        }
        tail(self, is_open, Trip::SINGLE);
    }

    fn whole_chunks(&mut self, stage: &Stage, begin: Val, length: Val, body: &mut Body<Self>) {
        let (unroll, is_straight) = (self.unroll(stage), self.is_straight(stage, length));
        let mut sizes: Vec<usize> = (0..=unroll.ilog2()).rev().map(|power| 1 << power).collect();
        // With the length unknown, each size of trip is another copy of the body.
        sizes.retain(|&chunks| chunks == unroll || chunks == 1 || self.b.as_int(length).is_some());

        let mut done = self.b.int(0);
        for chunks in sizes {
            let step = chunks * self.packet.local_lanes;
            let trip = Trip { chunks, is_main: chunks == unroll, ..Trip::SINGLE };
            let covered = if step == 1 { length } else { self.b.and(length, -(step as i64)) };
            let (from, to) = (self.b.add(begin, done), self.b.add(begin, covered));
            match (self.b.as_int(done), self.b.as_int(covered)) {
                (Some(from), Some(to)) if is_straight => {
                    (from..to).step_by(step).for_each(|offset| {
                        let first = self.b.add(begin, offset);
                        let position = Position::chunk(&mut self.b, first);
                        body(self, position, trip);
                    })
                }
                _ => self.trips(from, to, trip, body),
            }
            done = covered;
        }
    }

    pub(super) fn trips(&mut self, from: Val, to: Val, trip: Trip, body: &mut Body<Self>) {
        self.count(from, to, trip.chunks * self.packet.local_lanes, |this, first| {
            let position = Position::chunk(&mut this.b, first);
            body(this, position, trip);
        });
    }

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
                        Op::Store { at, value, .. } | Op::Insert { at, value, .. } => {
                            (self.through(at, index), self.elements(*value, index, elements))
                        }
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
                    if trip.count.is_none() && self.are_interleaved(stage, next) =>
                {
                    let (zipped, lanes) = (&writes[next + 1].values, self.packet.local_lanes);
                    let pairs = (0..trip.chunks).flat_map(|index| {
                        let [even, odd] = [values, zipped]
                            .map(|side| self.b.widen(chunk(side, index), self.packet.width));
                        if lanes == 1 {
                            [even, odd]
                        } else {
                            interleave(&mut self.b, even, odd, 1, lanes)
                        }
                    });
                    let (values, mut at): (Vec<Val>, _) = (pairs.collect(), at.clone());
                    at.last_mut().expect("an axis").lane_step = self.b.int(1);
                    self.write_tensor(tensor, &at, &values, Trip { chunks: values.len(), ..trip });
                    next += 1;
                }
                (_, &Place::Tensor(tensor)) => {
                    let streams = trip.streams.map(|bits| self.b.and(bits, 1i64 << next));
                    self.write_tensor(tensor, at, values, Trip { streams, ..trip });
                }
            }
            next += 1;
        }
    }

    /// Whether a write and the next one take turns along the last axis, so that together they are
    /// one run.
    fn are_interleaved(&self, stage: &Stage, first: usize) -> bool {
        let [even, odd, ..] = &stage.writes[first..] else { return false };
        let Some((Subscript::Range { start, step, len }, outer)) = even.at.split_last() else {
            return false;
        };
        let shifted = Subscript::Range { start: start + 1, step: step.clone(), len: len.clone() };
        let is_chunked = stage.walk(self.kernel).is_none_or(|walk| walk.shared);
        is_chunked
            && step.is(2)
            && even.place == odd.place
            && odd.at.split_last() == Some((&shifted, outer))
    }
}
