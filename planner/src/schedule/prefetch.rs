//! Which loop asks for which memory ahead of time.
//!
//! A program that goes over a row several times waits for memory in the loop that first touches it,
//! and leaves memory idle in the others. So the busiest of the others asks for it.

use super::{Access, Place, Stage, Step};
use crate::{Phase, Problem};
use rustc_hash::FxHashSet;
use tilex_abi::Strides;
use tilex_xir::ir::{Param, Subscript};
use tilex_xir::sym::{Atom, Sym};

/// More streams than this leave no room for the loads themselves.
const MOST_IN_A_STAGE: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub struct Prefetch {
    pub tensor: Param,
    /// Of the stage's shape.
    pub at: Vec<Subscript>,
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
}

/// Fills in each stage's prefetches. Returns the bytes of the rows in question, over all programs.
pub fn assign(problem: &Problem, phase: &Phase, steps: &mut [Step]) -> Sym {
    let mut stages: Vec<&mut Stage> = (steps.iter_mut())
        .filter_map(|step| if let Step::Stage(stage) = step { Some(stage) } else { None })
        .collect();
    let load =
        |stage: &Stage| stage.footprint.operations(problem.kernel) as usize + stage.writes.len();
    let loads: Vec<usize> = stages.iter().map(|stage| load(stage)).collect();
    let (mut touched, mut bytes) = (FxHashSet::default(), Sym::from(0));
    for own in 0..stages.len() {
        if !stages[own].shape.iter().chain(&phase.extents).all(Sym::is_static) {
            continue;
        }
        let elements = Sym::product(phase.extents.iter().chain(&stages[own].shape));
        let accesses = stages[own].footprint.reads.iter().chain(&stages[own].writes);
        let first_touches: Vec<_> = accesses
            .filter(|access| touched.insert((access.place, access.at.clone())))
            .filter_map(|access| next_program(problem, phase, access))
            .collect();
        for prefetch in first_touches {
            bytes = bytes + &(&elements * problem.kernel[prefetch.tensor].ty.dtype.size() as i64);
            // Looking only at the neighbours keeps the time linear in a long kernel.
            let nearby = own.saturating_sub(8)..stages.len().min(own + 8);
            let host = nearby
                .filter(|&other| other != own && stages[other].shape == stages[own].shape)
                .max_by_key(|&other| loads[other])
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

/// The access as the next program makes it, if it is a row that each program has to itself and whose
/// position every stage knows.
fn next_program(problem: &Problem, phase: &Phase, access: &Access) -> Option<Prefetch> {
    let (Place::Tensor(tensor), counters) = (access.place, &problem.kernel[phase.body].params)
    else {
        return None;
    };
    let is_plain = |subscript: &Subscript| match subscript {
        Subscript::Point(_) => true,
        Subscript::Range { step, .. } => step.is_static(),
    };
    let is_row = access.in_step && access.is_along_row() && access.at.iter().all(is_plain);
    let is_contiguous = matches!(problem.strides(tensor), Strides::Dense | Strides::UnitLast);
    if !is_row || !is_contiguous || access.mentions(|value| !counters.contains(&value)) {
        return None;
    }
    let Some(&counter) = counters.last() else {
        return Some(Prefetch { tensor, at: access.at.clone(), reach: Reach::ThisProgram });
    };
    let reach = access.at.iter().enumerate().find_map(|(axis, subscript)| {
        let (Subscript::Point(start) | Subscript::Range { start, .. }) = subscript;
        let distance = start.split(&Atom::Value(counter)).0;
        (!distance.is(0) && distance.is_static()).then_some(Reach::NextProgram { axis, distance })
    })?;
    Some(Prefetch { tensor, at: access.at.clone(), reach })
}
