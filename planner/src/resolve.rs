//! Works out what a plan means for one kernel, refusing any choice that is illegal there.

use crate::cost::{CostKey, Work, Workload};
use crate::nest::{Factors, Nest, ProductNest, ProgramLoop, Shape, Skeleton};
use crate::schedule::{self, Pipeline, Schedule, Stage, Temp, Unschedulable, can_inline};
use crate::{Choice, Layout, Packet, Phase, PhasePlan, Plan, PlanError, Problem, legality};
use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};
use tilex_abi::{WORKSPACE_ALIGN, limits};
use tilex_xir::ir::{Dim, Inst};
use tilex_xir::sym::Sym;

/// More choices than this for one phase only multiply the compile time.
const MAX_CHOICES: usize = 8;
/// Temporaries this small may stay on the stack, where they can turn into registers.
const STACK_TEMP_BYTES: f64 = 512.0;
const STACK_TOTAL_BYTES: f64 = 2048.0;

/// All that a back end needs to know of a plan. Its phases are those of the [`Problem`].
#[derive(Clone, Debug)]
pub struct Resolved {
    pub phases: Vec<ResolvedPhase>,
}

#[derive(Clone, Debug)]
pub struct ResolvedPhase {
    pub variants: Vec<Variant>,
}

#[derive(Clone, Debug)]
pub struct Variant {
    pub choice: Choice,
    /// [`Choice::up_to`], by dim.
    pub up_to: Vec<(Dim, i64)>,
    pub schedule: Schedule,
    pub programs: ProgramLoop,
    /// How the schedule runs on rows of up to [`Choice::pipeline_up_to`], and the joined loop's nest.
    pub pipeline: Option<(Pipeline, Nest)>,
    /// The temporaries that need no workspace, with their bytes.
    pub on_stack: FxHashMap<Temp, usize>,
    /// The layouts asked for, which the closed-alloca check may refuse.
    pub layouts: SecondaryMap<Temp, Layout>,
    pub work: Work,
    pub products: FxHashMap<Inst, ProductNest>,
}

impl Variant {
    /// A constant that `length` cannot exceed in a launch that this variant admits.
    pub fn greatest(&self, problem: &Problem, length: &Sym) -> i64 {
        crate::nest::greatest(&self.up_to, problem.facts.capacity(length).as_ref())
    }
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
    let Some((last, limited)) =
        plan.choices.split_last().filter(|(_, rest)| rest.len() < MAX_CHOICES)
    else {
        return Err(format!("it needs from 1 to {MAX_CHOICES} choices"));
    };
    let is_limited = |choice: &Choice| {
        !choice.up_to.is_empty() || choice.min_programs.is_some() || choice.min_fill.is_some()
    };
    if is_limited(last) || !limited.iter().all(is_limited) {
        return Err("each choice but the last needs an `up_to` or a `min_programs`, and the last \
                    takes every launch"
            .into());
    }
    let variants = plan.choices.iter().map(|choice| resolve_choice(problem, phase, choice));
    Ok(ResolvedPhase { variants: variants.collect::<Result<_, _>>()? })
}

fn resolve_choice(problem: &Problem, phase: &Phase, choice: &Choice) -> Result<Variant, String> {
    let (kernel, packet) = (problem.kernel, choice.packet());
    let limit = |(name, &most): (&String, &i64)| {
        let dim = kernel.dims.iter().find(|(_, each)| *each == name);
        let (dim, _) =
            dim.ok_or_else(|| format!("`up_to` names `{name}`, which is no dim of the kernel"))?;
        (0..=limits::DIM)
            .contains(&most)
            .then_some((dim, most))
            .ok_or("`up_to` is from 0 to 2^48".into())
    };
    let up_to: Vec<_> = choice.up_to.iter().map(limit).collect::<Result<_, String>>()?;
    if Packet::all().all(|each| each != packet) {
        return Err(
            "`width` and `local_lanes` are each 1, 2, 4, 8 or 16, the second at most the first"
                .into(),
        );
    }
    if choice.min_fill.is_some_and(|fill| fill > 100) {
        return Err("`min_fill` is from 0 to 100".into());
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
    if let Some(reason) = legality::why_too_narrow(problem, phase, packet) {
        return Err(reason);
    }
    if choice.grain.is_some()
        && let Some(reason) = legality::why_ordered(problem, phase)
    {
        return Err(format!("{reason}; remove `grain`"));
    }

    let mut tiles = FxHashMap::default();
    kernel.walk(phase.body, &mut |inst| {
        let inlinable = kernel[inst].results.iter().filter(|&&value| can_inline(kernel, value));
        tiles.extend(inlinable.map(|&tile| (problem.key(tile), tile)));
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
    if choice.collapse
        && (packet.programs() > 1 || !legality::can_collapse(problem, phase, &schedule))
    {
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
        // A number after `#` counts the compiler's own values, which may differ between releases.
        let is_renumbered = |other: &String| {
            other.split('#').next() == key.split('#').next() && !choice.layouts.contains_key(other)
        };
        let renumbered =
            || temps.iter().filter(|(other, _)| is_renumbered(other)).map(|it| it.1).min();
        let temp = temps.get(key).or_else(renumbered);
        layouts[*temp.ok_or_else(|| format!("there is no temporary at {key}"))?] = layout;
    }

    let tile = ProgramLoop::tile(problem, phase, &schedule, packet);
    let bytes = schedule.tensor_bytes.as_constant();
    let is_large = choice
        .non_temporal_from
        .is_some_and(|from| from < 1 || bytes.is_none_or(|bytes| bytes >= from));
    let nest = |stage: &Stage, unroll: usize| {
        let is_spanned = choice.collapse || tile.is_some();
        let is_non_temporal = is_large && stage.can_store_non_temporally(problem, packet);
        let factors = Factors { packet, unroll, is_spanned, is_non_temporal, up_to: &up_to };
        Skeleton::of(problem, phase, &schedule, stage).nest(problem.machine, factors)
    };
    let nests = |unroll| schedule.stages().into_iter().map(|stage| nest(stage, unroll)).collect();
    let programs = ProgramLoop {
        tile,
        prefetches: tile.map_or(Vec::new(), |_| ProgramLoop::prefetches(problem, &schedule)),
        prefetch_from: problem.machine.cache_bytes[2] as i64,
        may_overlap: packet.programs() > 1 && ProgramLoop::may_overlap(problem, phase),
        nests: nests(choice.unroll),
        // A choice for short rows alone is not worth two copies.
        remainder: (packet.programs() > 1 && up_to.is_empty()).then(|| nests(1)),
    };
    let pipeline = pipeline.map(|pipeline| {
        let joined = nest(&pipeline.joined, choice.unroll);
        (pipeline, joined)
    });
    let key = CostKey::of(choice, &programs, &layouts);
    let work = Workload::of(problem, phase, &schedule).work(problem.machine, key, &programs.nests);
    let on_stack = on_stack(&schedule, packet);
    let product = |(inst, operands)| {
        let key = problem.key(kernel.insts[inst].results[0]);
        let tiling = choice
            .products
            .get(&key)
            .ok_or_else(|| format!("`products` lacks the one at {key}"))?;
        Ok((
            inst,
            Shape::of(problem, &schedule, inst, operands).nest(problem.machine, packet, *tiling)?,
        ))
    };
    let products: FxHashMap<_, _> =
        schedule.products().map(product).collect::<Result<_, String>>()?;
    if products.len() < choice.products.len() {
        return Err("`products` names one that is not there".into());
    }
    Ok(Variant {
        choice: choice.clone(),
        up_to,
        schedule,
        programs,
        pipeline,
        on_stack,
        layouts,
        work,
        products,
    })
}

fn on_stack(schedule: &Schedule, packet: Packet) -> FxHashMap<Temp, usize> {
    let mut total = 0.0;
    let place = |(temp, data): (Temp, &schedule::TempData)| {
        let fits = |&bytes: &f64| bytes <= STACK_TEMP_BYTES && total + bytes <= STACK_TOTAL_BYTES;
        let bytes = data.fixed_bytes(packet).filter(fits)?;
        total += bytes.max(WORKSPACE_ALIGN as f64);
        Some((temp, bytes as usize))
    };
    schedule.temps.iter().filter_map(place).collect()
}
