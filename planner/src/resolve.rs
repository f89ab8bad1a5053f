//! Works out what a plan means for one kernel, refusing any choice that is illegal there.

use crate::cost::{Work, Workload};
use crate::schedule::{self, Pipeline, Schedule, Temp, Unschedulable, is_streamable};
use crate::{Choice, Layout, Packet, Phase, PhasePlan, Plan, PlanError, Problem, legality};
use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};
use tilex_abi::limits;
use tilex_xir::ir::Dim;

/// More choices than this for one phase only multiply the compile time.
const MAX_CHOICES: usize = 8;

/// All that a back end needs to know of a plan. Its phases are those of the [`Problem`].
#[derive(Clone, Debug)]
pub struct Resolved {
    pub phases: Vec<ResolvedPhase>,
}

#[derive(Clone, Debug)]
pub struct ResolvedPhase {
    /// The dim that [`Choice::up_to`] limits.
    pub by: Option<Dim>,
    pub variants: Vec<Variant>,
}

#[derive(Clone, Debug)]
pub struct Variant {
    pub choice: Choice,
    pub schedule: Schedule,
    /// How the schedule runs on rows of up to [`Choice::pipeline_up_to`].
    pub pipeline: Option<Pipeline>,
    /// The layouts asked for, which the closed-alloca check may refuse.
    pub layouts: SecondaryMap<Temp, Layout>,
    pub work: Work,
}

pub fn resolve(problem: &Problem, plan: &Plan) -> Result<Resolved, PlanError> {
    let keys = || problem.phases.iter().map(|phase| phase.key.as_str());
    if !keys().eq(plan.phases.iter().map(|phase| phase.at.as_str())) {
        return Err(PlanError(format!(
            "the plan is not for this kernel, whose phases are at [{}]; make it again with `tilex plan --json`",
            keys().collect::<Vec<_>>().join(", ")
        )));
    }
    let phases = problem.phases.iter().zip(&plan.phases).map(|(phase, plan)| {
        resolve_phase(problem, phase, plan).map_err(|reason| {
            PlanError(format!("the plan for the phase at {} is illegal: {reason}", phase.key))
        })
    });
    Ok(Resolved { phases: phases.collect::<Result<_, _>>()? })
}

fn resolve_phase(
    problem: &Problem,
    phase: &Phase,
    plan: &PhasePlan,
) -> Result<ResolvedPhase, String> {
    let find = |name: &String| {
        let dim = problem.kernel.dims.iter().find(|(_, each)| *each == name);
        dim.map(|(dim, _)| dim).ok_or_else(|| format!("the kernel has no dim `{name}`"))
    };
    let by = plan.by.as_ref().map(find).transpose()?;
    let Some((last, limited)) =
        plan.choices.split_last().filter(|(_, rest)| rest.len() < MAX_CHOICES)
    else {
        return Err(format!("it needs from 1 to {MAX_CHOICES} choices"));
    };
    let is_limited = |choice: &Choice| {
        by.is_some() && choice.up_to.is_some_and(|most| (0..=limits::DIM).contains(&most))
    };
    if last.up_to.is_some() || !limited.iter().all(is_limited) {
        return Err(
            "each choice but the last needs an `up_to`, and then the phase needs a `by`".into()
        );
    }
    if last.min_programs.is_some() {
        return Err("the last choice takes every launch, so it has no `min_programs`".into());
    }
    let variants = plan.choices.iter().map(|choice| resolve_choice(problem, phase, choice));
    Ok(ResolvedPhase { by, variants: variants.collect::<Result<_, _>>()? })
}

fn resolve_choice(problem: &Problem, phase: &Phase, choice: &Choice) -> Result<Variant, String> {
    let (kernel, packet) = (problem.kernel, choice.packet());
    if Packet::all().all(|each| each != packet) {
        return Err(
            "`width` and `local_lanes` are each 1, 2, 4, 8 or 16, the second at most the first"
                .into(),
        );
    }
    if !Packet::UNROLLS.contains(&choice.unroll) {
        return Err("`unroll` is 1, 2, 4 or 8".into());
    }
    if choice.grain.is_some_and(|grain| !(1..=limits::DIM).contains(&grain)) {
        return Err("`grain` is from 1 to 2^48".into());
    }
    if packet.programs() > 1
        && let Some(reason) = legality::why_one_program(problem, phase)
    {
        return Err(format!("{reason}; set `local_lanes` to the width"));
    }
    if choice.grain.is_some()
        && let Some(reason) = legality::why_ordered(problem, phase)
    {
        return Err(format!("{reason}; remove `grain`"));
    }

    let mut tiles = FxHashMap::default();
    kernel.walk(phase.body, &mut |inst| {
        let streamable = kernel[inst].results.iter().filter(|&&value| is_streamable(kernel, value));
        tiles.extend(streamable.map(|&tile| (problem.key(tile), tile)));
    });
    let find = |key: &String| {
        tiles.get(key).copied().ok_or_else(|| format!("there is no tile value at {key}"))
    };
    let snapshots: FxHashSet<_> = choice.snapshots.iter().map(find).collect::<Result<_, _>>()?;
    let schedule =
        schedule::build(problem, phase, &snapshots, choice.fuse).map_err(|error| match error {
            Unschedulable::Hazards(hazards) => format!(
                "{}; add \"{}\" to `snapshots`",
                legality::explain_hazard(problem, hazards[0]),
                problem.key(hazards[0].value)
            ),
            Unschedulable::Recomputation => {
                "it streams so much that the code would be huge; add snapshots".into()
            }
        })?;
    if let Some(reason) = legality::why_too_large(problem, &schedule, packet) {
        return Err(reason);
    }
    if choice.merge && (packet.programs() > 1 || !legality::can_merge(problem, phase, &schedule)) {
        return Err(
            "`merge` needs one element-wise loop over dense tensors, with one program to a packet"
                .into(),
        );
    }

    let pipeline = choice.pipeline_up_to.and_then(|_| Pipeline::of(problem, phase, &schedule));
    if let Some(most) = choice.pipeline_up_to {
        if !(1..=limits::DIM).contains(&most) {
            return Err("`pipeline_up_to` is from 1 to 2^48".into());
        }
        if packet.programs() > 1 || pipeline.is_none() {
            return Err(format!("a pipeline needs {}; remove `pipeline_up_to`", Pipeline::NEEDS));
        }
    }

    let temps: FxHashMap<_, _> =
        schedule.temps.iter().map(|(temp, data)| (problem.key(data.origin), temp)).collect();
    let mut layouts = SecondaryMap::new();
    for (key, &layout) in &choice.layouts {
        layouts[*temps.get(key).ok_or_else(|| format!("there is no temporary at {key}"))?] = layout;
    }
    let work = Workload::of(problem, phase, &schedule).work(problem.machine, choice);
    Ok(Variant { choice: choice.clone(), schedule, pipeline, layouts, work })
}
