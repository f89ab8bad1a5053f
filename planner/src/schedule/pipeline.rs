//! Whether a program's loops over one row can run as a single loop, each for another program.
//!
//! Within a program, each loop waits for the reduction before it, and most use either the memory or
//! the arithmetic units. With the loops `a`, `b` and `c`, a pipeline runs `a` of program `i`, `b` of
//! `i - 1` and `c` of `i - 2` together, so that they fill each other's gaps.

use super::{Access, Place, Prefetch, Reach, Schedule, Sink, Stage, Step};
use crate::{Misses, Phase, Problem};
use tilex_xir::analysis::Threshold;
use tilex_xir::ir::{IndexMap, Inst, Op};

/// With more loops, or more operations in them, the registers run out.
const MOST_SEGMENTS: usize = 4;
const MOST_OPERATIONS: u32 = 80;
/// With fewer, a busy loop's constants leave no room for other loops.
const REGISTERS_FOR_A_BUSY_LOOP: usize = 32;

#[derive(Clone, Debug)]
pub struct Pipeline {
    /// The scalar steps before the first loop.
    pub head: Vec<Step>,
    pub segments: Vec<Segment>,
    /// All loops as one, the last first: it reads each temporary before the next program overwrites it.
    pub joined: Stage,
}

/// A loop, and the scalar steps up to the next one.
#[derive(Clone, Debug)]
pub struct Segment {
    pub steps: Vec<Step>,
    /// The loop as it runs in the pipeline, where it prefetches only for itself.
    pub stage: Stage,
}

fn as_loop(step: &Step) -> Option<&Stage> {
    step.as_stage().filter(|stage| !stage.shape.is_empty())
}

impl Pipeline {
    /// The main conditions, for a message.
    pub const NEEDS: &'static str = "independent programs, one to a packet, with two to four short \
        loops over one row and no branch or mask by position";

    pub fn of(problem: &Problem, phase: &Phase, schedule: &Schedule) -> Option<Self> {
        let (kernel, steps) = (problem.kernel, &schedule.steps[..]);
        let (head, rest) = steps.split_at(steps.iter().position(|step| as_loop(step).is_some())?);
        let parts: Vec<&[Step]> = rest.chunk_by(|_, next| as_loop(next).is_none()).collect();
        let loops: Vec<&Stage> = steps.iter().filter_map(as_loop).collect();
        if phase.is_ordered()
            || phase.extents.is_empty()
            || !(2..=MOST_SEGMENTS).contains(&loops.len())
        {
            return None;
        }
        // Each segment takes the programs in order, so within one the first fault is the right one.
        let checks = |steps: &[Step]| {
            let is_check = |inst: Inst| matches!(kernel[inst].op, Op::Check(_));
            steps.iter().any(|step| matches!(step, &Step::Scalar { inst, .. } if is_check(inst)))
        };
        let checking =
            parts.iter().enumerate().filter(|&(at, part)| checks(part) || at == 0 && checks(head));
        let is_legal = checking.count() <= 1
            && steps.iter().filter(|step| as_loop(step).is_none()).all(is_scalar_on_tensors)
            && (0..loops.len()).all(|at| can_join(problem, &loops, at));
        if !is_legal {
            return None;
        }

        let mut joined = Stage { shape: loops[0].shape.clone(), ..Stage::default() };
        for stage in loops.iter().rev() {
            joined.sinks.extend(&stage.sinks);
            joined.footprint.extend(stage.footprint.clone());
            joined.writes.extend(stage.writes.iter().cloned());
        }
        let mut segments: Vec<Segment> = (parts.into_iter().zip(&loops))
            .map(|(steps, &stage)| Segment {
                steps: steps.to_vec(),
                stage: Stage { prefetches: Vec::new(), ..stage.clone() },
            })
            .collect();
        for prefetch in loops.iter().flat_map(|stage| &stage.prefetches) {
            let is_it = |access: &Access| {
                access.place == Place::Tensor(prefetch.tensor) && access.map == prefetch.map
            };
            let mut stages = segments.iter_mut().map(|segment| &mut segment.stage);
            if let Some(first) = stages.find(|stage| stage.accesses().any(is_it)) {
                let reach = match &prefetch.reach {
                    sweep @ Reach::Sweep { .. } => sweep.clone(),
                    _ => Reach::Ahead,
                };
                first.prefetches.push(Prefetch { reach, ..prefetch.clone() });
            }
        }
        (joined.walk(kernel).is_some() && joined.footprint.operations(kernel) <= MOST_OPERATIONS)
            .then_some(Self { head: head.to_vec(), segments, joined })
    }

    /// With fewer programs in a run, the pipeline never fills.
    pub fn least_programs(&self) -> i64 {
        self.segments.len() as i64
    }

    /// The longest rows that gain. Light loops gain only while all rows in flight stay in the first
    /// cache, but a busy one hides the second as well, and so do prefetches that start there.
    pub fn pays_up_to(&self, problem: &Problem) -> i64 {
        let size = |access: &Access| problem.kernel.ty(access.value).dtype.size();
        let element_bytes = self.joined.accesses().map(size).sum::<usize>().max(1);
        let [first, second, _] = problem.machine.cache_bytes;
        let is_busy = self.segments.iter().any(|each| each.stage.is_busy(problem.kernel));
        let room = match is_busy {
            true if problem.machine.vector_registers < REGISTERS_FOR_A_BUSY_LOOP => 0.0,
            true => second / 2.0,
            false if problem.machine.misses == Misses::HoldUpStores => second / 2.0,
            false => first,
        };
        room as i64 / element_bytes as i64
    }
}

/// A temporary would be another program's by the time such a step runs.
fn is_scalar_on_tensors(step: &Step) -> bool {
    let is_tensor = |access: &Access| matches!(access.place, Place::Tensor(_));
    match step {
        Step::Scalar { footprint, .. } => footprint.reads.iter().all(is_tensor),
        Step::Stage(stage) => stage.accesses().all(is_tensor),
        Step::Product { .. } | Step::For { .. } | Step::If { .. } => false,
    }
}

/// All programs share one copy of each temporary, so it may only pass from a loop to the next, in step.
fn can_join(problem: &Problem, loops: &[&Stage], at: usize) -> bool {
    let (kernel, stage) = (problem.kernel, loops[at]);
    let is_handed_on = |read: &Access| {
        at > 0
            && read.map == IndexMap::identity(&stage.shape)
            && loops[at - 1].writes.iter().any(|write| write.place == read.place)
    };
    let is_plain =
        |sink: &Sink| matches!(sink, Sink::Snapshot(_) | Sink::Store(_) | Sink::Reduce(_));
    matches!(&stage.shape[..], [length] if length.is_static())
        && stage.shape == loops[0].shape
        && stage.sinks.iter().all(is_plain)
        && stage.walk(kernel).is_none_or(|walk| walk.shared)
        && (stage.footprint.reads.iter())
            .all(|read| matches!(read.place, Place::Tensor(_)) || is_handed_on(read))
        // Splitting a loop where its mask changes gains more.
        && stage.footprint.computed.iter().all(|&value| Threshold::of(kernel, value).is_none())
}
