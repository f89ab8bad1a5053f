//! Which loop asks for which memory ahead of time.
//!
//! A program that goes over a row several times waits for memory in the loop that first touches it,
//! and leaves memory idle in the others. So the busiest of the others asks for it. A loop that looks
//! things up, or that is scalar, sweeps over the next program's rows as it goes.

use super::{Access, Place, Stage, Step};
use crate::{Analysed, Phase};
use rustc_hash::FxHashSet;
use tilex_abi::Role;
use tilex_xir::ir::{IndexMap, Kernel, Param, ParamKind, Subscript};
use tilex_xir::sym::{Atom, Sym};

/// A loop with so many operations to a packet has issue slots to spare for prefetches, and enough
/// work to hide even the last cache behind.
const BUSY_OPERATIONS: u32 = 12;
/// More streams than this leave no room for the loads themselves.
const MOST_IN_A_STAGE: usize = 6;

#[derive(Clone, Debug, PartialEq)]
pub struct Prefetch {
    pub tensor: Param,
    /// From the stage's loops, unless it sweeps.
    pub map: IndexMap,
    pub reach: Reach,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reach {
    /// What a later stage of this program touches at the same point.
    ThisProgram,
    /// What the next program touches at the same point, `distance` positions along `axis`.
    NextProgram { axis: usize, distance: Sym },
    /// What this stage touches a little later.
    Ahead,
    /// The whole row that the next program has `distance` positions along `axis`, a part in each trip.
    Sweep { axis: usize, distance: Sym },
}

impl Stage {
    pub fn is_busy(&self, kernel: &Kernel) -> bool {
        self.footprint.operations(kernel) >= BUSY_OPERATIONS
    }

    /// Whether it prefetches an output that another stage writes.
    pub fn fetches_for_another_store(&self, kernel: &Kernel) -> bool {
        let is_for_another = |prefetch: &Prefetch| prefetch.reach != Reach::Ahead;
        (self.prefetches.iter()).any(|prefetch| {
            kernel[prefetch.tensor].kind == ParamKind::Tensor(Role::Out) && is_for_another(prefetch)
        })
    }
}

/// Fills in each stage's prefetches. Returns the bytes of the rows in question, over all programs.
pub fn assign(problem: &Analysed, phase: &Phase, steps: &mut [Step]) -> Sym {
    let bytes = assign_rows(problem, phase, steps) + &assign_lookups(problem, phase, steps);
    let mut rows = Vec::new();
    for step in steps {
        match step {
            Step::Stage(stage) => {
                rows =
                    stage.accesses().filter_map(|access| sweep(problem, phase, access)).collect();
                rows.truncate(MOST_IN_A_STAGE);
            }
            Step::For { body, prefetches, .. } if is_scalar(body) => {
                *prefetches = std::mem::take(&mut rows)
            }
            _ => {}
        }
    }
    bytes
}

fn is_scalar(steps: &[Step]) -> bool {
    steps.iter().all(|step| match step {
        Step::Stage(stage) => stage.shape.is_empty(),
        step => matches!(step, Step::Scalar { .. }),
    })
}

fn assign_lookups(problem: &Analysed, phase: &Phase, steps: &mut [Step]) -> Sym {
    let mut bytes = Sym::from(0);
    for step in steps {
        let Step::Stage(Stage { shape, footprint, prefetches, .. }) = step else { continue };
        let scattered =
            footprint.reads.iter().filter(|read| shape.len() == 1 && read.map.is_gathered(Some(0)));
        for prefetch in
            scattered.filter_map(|read| sweep(problem, phase, read)).take(MOST_IN_A_STAGE)
        {
            bytes = bytes + &bytes_of(problem, phase, &prefetch);
            prefetches.push(prefetch);
        }
    }
    bytes
}

/// Over all programs.
fn bytes_of(problem: &Analysed, phase: &Phase, prefetch: &Prefetch) -> Sym {
    let elements = Sym::product(phase.extents.iter().chain(&Subscript::shape(&prefetch.map.at)));
    &elements * problem.kernel[prefetch.tensor].ty.dtype.size() as i64
}

fn assign_rows(problem: &Analysed, phase: &Phase, steps: &mut [Step]) -> Sym {
    let mut stages: Vec<&mut Stage> = (steps.iter_mut())
        .filter_map(|step| if let Step::Stage(stage) = step { Some(stage) } else { None })
        .collect();
    let load =
        |stage: &Stage| stage.footprint.operations(problem.kernel) as usize + stage.writes.len();
    let loads: Vec<usize> = stages.iter().map(|stage| load(stage)).collect();
    let (mut touched, mut bytes) = (FxHashSet::default(), Sym::from(0));
    for own in 0..stages.len() {
        // On a walk down columns, the loads of many rows are in flight as it is.
        if stages[own]
            .walk(problem.kernel)
            .is_some_and(|walk| walk.axis + 1 < stages[own].shape.len())
        {
            continue;
        }
        if !stages[own].shape.iter().chain(&phase.extents).all(Sym::is_static) {
            continue;
        }
        // Outputs first: a processor's own prefetchers serve them least.
        let accesses = stages[own].writes.iter().chain(&stages[own].footprint.reads);
        let first_touches: Vec<_> = accesses
            .filter(|access| {
                access.map.is_in_step() && touched.insert((access.place, access.map.at.clone()))
            })
            .filter_map(|access| next_program(problem, phase, access))
            .collect();
        for prefetch in first_touches {
            bytes = bytes + &bytes_of(problem, phase, &prefetch);
            let is_written = problem.kernel[prefetch.tensor].kind.is_writable();
            // Looking only at the neighbours keeps the time linear in a long kernel.
            let nearby = own.saturating_sub(8)..stages.len().min(own + 8);
            let host = nearby
                .filter(|&other| other != own && stages[other].shape == stages[own].shape)
                .max_by_key(|&other| loads[other])
                // An output is best fetched beside the next input, unless there is work to hide it behind.
                .filter(|&other| {
                    other > own || stages[other].is_busy(problem.kernel) || !is_written
                })
                .unwrap_or(own);
            let reach = match host.cmp(&own) {
                std::cmp::Ordering::Less => Reach::ThisProgram,
                std::cmp::Ordering::Equal => Reach::Ahead,
                std::cmp::Ordering::Greater => prefetch.reach,
            };
            if stages[host].prefetches.len() < MOST_IN_A_STAGE {
                stages[host].prefetches.push(Prefetch { reach, ..prefetch });
            }
        }
    }
    bytes
}

/// A sweep over the access as the next program makes it, if that is one row of a fixed length.
fn sweep(problem: &Analysed, phase: &Phase, access: &Access) -> Option<Prefetch> {
    let prefetch = next_program(problem, phase, access)?;
    let Reach::NextProgram { axis, distance } = prefetch.reach else { return None };
    let shape = Subscript::shape(&access.map.at);
    (shape.len() == 1 && shape.iter().chain(&phase.extents).all(Sym::is_static))
        .then_some(Prefetch { reach: Reach::Sweep { axis, distance }, ..prefetch })
}

/// The access as the next program makes it, if it is a row that each program has to itself and whose
/// position every stage knows.
fn next_program(problem: &Analysed, phase: &Phase, access: &Access) -> Option<Prefetch> {
    let (Place::Tensor(tensor), counters) = (access.place, &problem.kernel[phase.body].params)
    else {
        return None;
    };
    let is_plain = |subscript: &Subscript| match subscript {
        Subscript::Point(_) => true,
        Subscript::Range { step, .. } => step.is_static(),
    };
    let ((axis, _), map) = (access.map.along_row()?, || IndexMap::new(access.map.at.clone()));
    // Of two accesses that take turns along a row, the even one stands for both.
    let is_row = matches!(&access.map.at[axis], Subscript::Range { start, step, .. }
        if step.is(1) || step.is(2) && start.is(0))
        && access.map.at.iter().all(is_plain);
    let is_contiguous = problem.is_contiguous(tensor, axis);
    if !is_row || !is_contiguous || access.map.mentions(|value| !counters.contains(&value)) {
        return None;
    }
    let Some(&counter) = counters.last() else {
        return Some(Prefetch { tensor, map: map(), reach: Reach::ThisProgram });
    };
    let reach = access.map.at.iter().enumerate().find_map(|(axis, subscript)| {
        let distance = subscript.start().split(&Atom::Value(counter)).0;
        (!distance.is(0) && distance.is_static()).then_some(Reach::NextProgram { axis, distance })
    })?;
    Some(Prefetch { tensor, map: map(), reach })
}
