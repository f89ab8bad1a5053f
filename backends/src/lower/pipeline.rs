//! Runs a [`Pipeline`]. With three segments and the programs 0 to 4:
//!
//! ```text
//! filling    a0 b0, a1
//! full       (c0 b1 a2), (c1 b2 a3), (c2 b3 a4)
//! draining   c3, b4 c4
//! ```
//!
//! Filling and draining go a program at a time, through one copy of the body that skips some segments.
//! A launch that the pipeline does not suit runs only that copy, and skips nothing.

use super::Lowering;
use super::cursor::Accumulator;
use super::position::{Position, Trip};
use super::programs::{ProgramRange, Programs};
use crate::packet::{Emit, Val, Var};
use rustc_hash::FxHashMap;
use std::mem::{swap, take};
use tilex_planner::schedule::{Pipeline, Stage};
use tilex_xir::ir::Value;

/// Where the scalars of a program wait between two segments.
type Handover = Vec<(Value, Var)>;

/// One of the programs in a full pipeline, and the loop that it has reached.
pub struct Flight {
    stage: Stage,
    programs: Programs,
    scalars: FxHashMap<Value, Val>,
}

impl<'a> Lowering<'a> {
    /// The pipeline and whether this run uses it, unless it never does.
    pub(super) fn pipeline(&mut self, run: ProgramRange) -> Option<(&'a Pipeline, Val)> {
        let most = self.choice.pipeline_up_to?;
        let (pipeline, _) = self.variant.pipeline.as_ref()?;
        let non_temporal = self.is_any_non_temporal();
        let b = &mut self.b;
        let (length, count) =
            (self.frame.sym(b, &pipeline.joined.shape[0]), b.sub(run.end, run.begin));
        let tests =
            [b.le(length, most), b.le(pipeline.least_programs(), count), b.not(non_temporal)];
        let applies = tests.into_iter().reduce(|a, c| b.and(a, c))?;
        (!b.is(applies, 0)).then_some((pipeline, applies))
    }

    pub(super) fn pipelined(&mut self, pipeline: &Pipeline, applies: Val, run: ProgramRange) {
        let (b, segments) = (&mut self.b, pipeline.segments.len() as i64);
        let (lag, zero, all) = (segments - 1, b.int(0), b.int(segments));
        let (count, filling_and_draining) = (b.sub(run.end, run.begin), b.int(2 * lag));
        let turns = b.select(applies, filling_and_draining, count);
        self.count(zero, turns, 1, |this, turn| {
            let b = &mut this.b;
            let (is_early, is_late) = (b.lt(turn, lag), b.le(lag, turn));
            let (fills, drains) = (b.and(applies, is_early), b.and(applies, is_late));
            let (left, filled) = (b.sub(2 * lag, turn), b.sub(lag, turn));
            let (from_begin, from_end) = (b.add(run.begin, turn), b.sub(run.end, left));
            let program = b.select(drains, from_end, from_begin);
            let range = [b.select(drains, left, zero), b.select(fills, filled, all)];
            let is_last_to_fill = b.eq(filled, 1);
            let is_full = b.and(applies, is_last_to_fill);

            let handovers = this.some_segments(pipeline, run, program, range);
            this.when(is_full, |this| {
                let first = this.b.add(run.begin, lag);
                this.count(first, run.end, 1, |this, newest| {
                    this.all_segments(pipeline, &handovers, run, newest)
                });
            });
        });
    }

    /// Runs one program's segments from `from` to before `to`. Returns what each one is handed.
    fn some_segments(
        &mut self,
        pipeline: &Pipeline,
        run: ProgramRange,
        program: Val,
        [from, to]: [Val; 2],
    ) -> Vec<Handover> {
        let (depth, counters) = (self.b.depth(), &self.kernel[self.phase.body].params);
        let (mut handovers, known) = (vec![Handover::new()], self.frame.scalars.clone());
        for (number, segment) in pipeline.segments.iter().enumerate() {
            let (has_begun, goes_on) =
                (self.b.le(from, number as i64), self.b.lt(number as i64, to));
            let is_due = self.b.and(has_begun, goes_on);
            self.when(is_due, |this| {
                this.take_over(run, program, &handovers[number]);
                this.steps(if number == 0 { &pipeline.head } else { &[] });
                this.steps(&segment.steps);
                // What is the same for all programs has been hoisted, and needs no variable.
                let mut own: Vec<(Value, Val)> = (this.frame.scalars.iter())
                    .map(|(&value, &val)| (value, val))
                    .filter(|(value, _)| !known.contains_key(value) && !counters.contains(value))
                    .filter(|&(_, val)| this.b.depth_of(val) >= depth)
                    .collect();
                own.sort();
                handovers.push(
                    own.into_iter().map(|(value, val)| (value, this.b.variable(val))).collect(),
                );
            });
        }
        handovers
    }

    /// Runs the first segment of program `newest`, the second of the one before it, and so on.
    fn all_segments(
        &mut self,
        pipeline: &Pipeline,
        handovers: &[Handover],
        run: ProgramRange,
        newest: Val,
    ) {
        let mut flights = Vec::new();
        for (number, segment) in pipeline.segments.iter().enumerate() {
            let program = self.b.sub(newest, number as i64);
            self.take_over(run, program, &handovers[number]);
            self.steps(if number == 0 { &pipeline.head } else { &[] });
            let (programs, scalars) = (take(&mut self.programs), self.frame.scalars.clone());
            flights.push(Flight { stage: segment.stage.clone(), programs, scalars });
        }
        self.flights = flights;
        let (_, joined) = self.variant.pipeline.as_ref().expect("a pipeline");
        self.nest(&pipeline.joined, joined);
        let results = take(&mut self.frame.scalars);

        for (number, flight) in take(&mut self.flights).into_iter().enumerate() {
            (self.programs, self.frame.scalars) = (flight.programs, flight.scalars);
            for (inst, _) in flight.stage.reductions(self.kernel) {
                let result = self.kernel[inst].results[0];
                self.frame.scalars.insert(result, results[&result]);
            }
            self.steps(&pipeline.segments[number].steps[1..]);
            for (value, var) in &handovers[number + 1] {
                self.b.set(*var, self.frame.scalars[value]);
            }
        }
    }

    fn take_over(&mut self, run: ProgramRange, program: Val, handover: &Handover) {
        let one = self.b.int(1);
        self.enter(run, program, one, false);
        for &(value, var) in handover {
            let val = self.b.get(var);
            self.frame.scalars.insert(value, val);
        }
    }

    /// One point of the joined loop: each flight's own, the oldest first.
    pub(super) fn point_of_flights(
        &mut self,
        index: &[Position],
        trip: Trip,
        mut accumulators: &mut [Accumulator],
    ) {
        let mut flights = take(&mut self.flights);
        for Flight { stage, programs, scalars } in flights.iter_mut().rev() {
            let count = stage.reductions(self.kernel).count();
            let own = accumulators.split_off_mut(..count).expect("one for each reduction");
            swap(&mut self.programs, programs);
            swap(&mut self.frame.scalars, scalars);
            self.point(stage, index, trip, own);
            swap(&mut self.programs, programs);
            swap(&mut self.frame.scalars, scalars);
        }
        self.flights = flights;
    }
}
