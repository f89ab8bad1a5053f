//! The stage that later statements may still join.

use super::footprint::Seen;
use super::{Access, Footprint, Place, Sink, Stage, Step, Walk};
use crate::Analysed;
use rustc_hash::FxHashSet;
use tilex_xir::analysis::{Relation, User};
use tilex_xir::ir::{Op, Value};
use tilex_xir::sym::Sym;

/// More sinks than this would spill registers.
const MAX_SINKS: usize = 8;

#[derive(Default)]
pub(super) struct OpenStage {
    pub stage: Stage,
    pub seen: Seen,
    /// The position of each of the stage's writes.
    write_positions: Vec<u32>,
    /// Values that exist only once the stage has run.
    pending: FxHashSet<Value>,
    /// Scalar steps that wait for the stage.
    deferred: Vec<Step>,
}

/// A sink with everything that it touches.
pub(super) struct Entry {
    pub sink: Sink,
    pub user: User,
    pub shape: Vec<Sym>,
    pub footprint: Footprint,
    pub seen: Seen,
    pub write: Option<Access>,
}

impl OpenStage {
    /// The position of the stage's first write.
    pub fn first_write(&self) -> Option<u32> {
        self.write_positions.first().copied()
    }

    /// Whether `footprint` needs something that only exists once the stage has run.
    pub fn precedes(&self, problem: &Analysed, footprint: &Footprint) -> bool {
        let needs_write = |read: &Access| {
            let loaded_at =
                problem.kernel[read.value].inst.map(|inst| problem.uses.position(User::Inst(inst)));
            self.stage.writes.iter().zip(&self.write_positions).any(|(write, &written_at)| {
                match read.relation(problem.kernel, &problem.facts, write) {
                    // Behind a check that always fails, a part may lie outside its tile.
                    Relation::Disjoint => read.place == write.place && read.value == write.value,
                    Relation::Same => {
                        matches!(read.place, Place::Temp(_)) || loaded_at > Some(written_at)
                    }
                    Relation::Unknown => true,
                }
            })
        };
        footprint.scalars.iter().any(|scalar| self.pending.contains(scalar))
            || footprint
                .reads
                .iter()
                .any(|read| self.pending.contains(&read.value) || needs_write(read))
    }

    pub fn accepts(&self, problem: &Analysed, entry: &Entry) -> bool {
        let kernel = problem.kernel;
        let walks_alike = match (entry.sink, self.stage.walk(kernel)) {
            (Sink::Reduce(inst), Some(walk)) if let Op::Reduce(reduce) = &kernel[inst].op => {
                Walk::of(kernel, reduce) == walk
            }
            _ => true,
        };
        let spoils = |write: &Access| {
            let mut earlier = self.stage.footprint.reads.iter().chain(&self.stage.writes);
            earlier
                .any(|access| access.relation(kernel, &problem.facts, write) == Relation::Unknown)
        };
        self.stage.sinks.len() < MAX_SINKS
            && self.stage.shape == entry.shape
            && walks_alike
            && !self.precedes(problem, &entry.footprint)
            && !entry.write.as_ref().is_some_and(spoils)
    }

    pub fn add(&mut self, problem: &Analysed, entry: Entry) {
        if let Sink::Reduce(inst) = entry.sink {
            self.pending.extend(&problem.kernel[inst].results);
        }
        if let Some(write) = entry.write {
            self.stage.writes.push(write);
            self.write_positions.push(problem.uses.position(entry.user));
        }
        self.stage.shape = entry.shape;
        self.stage.sinks.push(entry.sink);
        self.stage.footprint.extend(entry.footprint);
        self.seen.extend(entry.seen);
    }

    pub fn defer(&mut self, step: Step, result: Value) {
        self.pending.insert(result);
        self.deferred.push(step);
    }

    /// Appends the stage, and what waited for it, to `steps`.
    pub fn close(&mut self, steps: &mut Vec<Step>) {
        let closed = std::mem::take(self);
        if !closed.stage.sinks.is_empty() {
            steps.push(Step::Stage(closed.stage));
            steps.extend(closed.deferred);
        }
    }
}
