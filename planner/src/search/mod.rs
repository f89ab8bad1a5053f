//! Lists the candidates for each phase, costs the legal ones and picks the cheapest.

mod samples;

use crate::caches::Thresholds;
use crate::cost::{CostKey, Rates, Workload};
use crate::materialise::{Materialised, materialisations};
use crate::nest::{Factors, ProgramLoop, Shape};
use crate::schedule::Temp;
use crate::{
    Choice, Forced, Layout, Machine, Packet, Phase, PhasePlan, Plan, PlanError, Policy, Problem,
    legality,
};
use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashSet;
use samples::{Region, Samples, Scores};
use std::collections::BTreeSet;
use tilex_xir::ir::Dim;
use tilex_xir::sym::{Atom, Sym};

const MAX_TRIP_REGISTERS: usize = 8;
/// In per cent. Packets this full are taken to pay wherever full ones do.
const FULL_ENOUGH: f64 = 85.0;
const HANDICAP_PER_REGISTER: f64 = 0.008;

/// How much code a plan may ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// One choice for each phase, whatever the sizes.
    Quick,
    Full,
}

pub struct Search {
    pub plan: Plan,
    pub phases: Vec<PhaseSearch>,
}

pub struct PhaseSearch {
    /// One for each choice in the plan.
    pub comparisons: Vec<Comparison>,
    pub illegal: Vec<(Candidate, String)>,
    /// Where a forced factor did not apply, and what constrains every plan.
    pub notes: Vec<String>,
}

pub struct Comparison {
    /// The values assumed for open dims.
    pub assumed: Vec<(Dim, i64)>,
    pub chosen: Candidate,
    /// Estimated nanoseconds on one thread, least first.
    pub costs: Vec<(Candidate, f64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Candidate {
    pub packet: Packet,
    pub policy: Policy,
    /// `None` where there is no temporary to lay out. `Soa` leaves out any that would not gain by it.
    pub layout: Option<Layout>,
    pub collapse: bool,
    pub unroll: usize,
}

pub fn search(problem: &Problem, forced: &Forced, effort: Effort) -> Result<Search, PlanError> {
    let searched = problem.phases.iter().map(|phase| search_phase(problem, phase, forced, effort));
    let (plans, phases) = searched.collect::<Result<_, _>>()?;
    let plan =
        Plan { version: Plan::VERSION, transforms: BTreeSet::new(), threads: None, phases: plans };
    Ok(Search { plan, phases })
}

/// A legal candidate, with the position of its materialisation.
struct Entry {
    candidate: Candidate,
    option: usize,
    layouts: SecondaryMap<Temp, Layout>,
    rates: Rates,
}

fn search_phase(
    problem: &Problem,
    phase: &Phase,
    forced: &Forced,
    effort: Effort,
) -> Result<(PhasePlan, PhaseSearch), PlanError> {
    let options = materialisations(problem, phase, forced);
    let workloads: Vec<_> =
        options.iter().map(|option| Workload::of(problem, phase, &option.schedule)).collect();
    let (one_program, ordered) =
        (legality::why_one_program(problem, phase), legality::why_ordered(problem, phase));
    let mut notes = Vec::from_iter(ordered.clone());
    let mut forced = forced.clone();
    if let Some(reason) = &one_program
        && !Packet::all().any(|packet| packet.programs() == 1 && forced.admits(packet))
    {
        notes.push(format!("the forced distribution does not apply: {reason}"));
        (forced.distribution, forced.local_lanes) = (None, None);
    }
    let too_narrow = |packet| legality::why_too_narrow(problem, phase, packet);
    if let Some(reasons) = Packet::all()
        .filter(|&packet| forced.admits(packet) && packet.programs() == 1)
        .map(too_narrow)
        .collect::<Option<Vec<_>>>()
        && let Some(reason) = reasons.first()
    {
        notes.push(format!("the forced width does not apply: {reason}"));
        (forced.width, forced.local_lanes) = (None, None);
    }
    if effort == Effort::Quick {
        forced.pipeline.get_or_insert(false);
    }
    if ordered.is_some() && forced.grain.take().is_some() {
        notes.push("the forced grain does not apply: ordered programs are one task".into());
    }

    let (mut entries, mut illegal) = (Vec::new(), Vec::new());
    for (index, option) in options.iter().enumerate() {
        let collapses =
            forced.grain.is_none() && legality::can_collapse(problem, phase, &option.schedule);
        let layouts = match forced.layout {
            _ if option.schedule.temps.is_empty() => vec![None],
            Some(layout) => vec![Some(layout)],
            None => vec![Some(Layout::Soa), Some(Layout::Aos)],
        };
        for packet in Packet::all().filter(|&packet| forced.admits(packet)) {
            let refusal = (one_program.clone().filter(|_| packet.programs() > 1))
                .or_else(|| too_narrow(packet))
                .or_else(|| legality::why_too_large(problem, &option.schedule, packet));
            let unrolls = unrolls(problem.machine, &workloads[index], packet, &forced);
            let collapse = collapses && packet.programs() == 1;
            let candidate = |layout, unroll| Candidate {
                packet,
                policy: option.policy,
                layout,
                collapse,
                unroll,
            };
            if let Some(reason) = refusal {
                illegal.extend(
                    layouts.iter().map(|&layout| (candidate(layout, unrolls[0]), reason.clone())),
                );
                continue;
            }
            let (workload, machine) = (&workloads[index], problem.machine);
            let is_tiled = ProgramLoop::tile(problem, phase, &option.schedule, packet).is_some();
            let nests = |&unroll: &usize| {
                let is_spanned = collapse || is_tiled;
                workload.nests(
                    machine,
                    Factors { packet, unroll, is_spanned, is_non_temporal: false, up_to: &[] },
                )
            };
            let nests: Vec<_> = unrolls.iter().map(nests).collect();
            for &layout in &layouts {
                let allows = |forced: Option<bool>| forced != Some(false) && packet.programs() == 1;
                let mut key = CostKey {
                    packet,
                    layouts: SecondaryMap::new(),
                    collapse,
                    is_tiled,
                    pipelined: allows(forced.pipeline),
                    prefetches: allows(forced.prefetch),
                };
                workload.temps().for_each(|temp| key.layouts[temp] = layout.unwrap_or_default());
                if forced.layout.is_none() && layout == Some(Layout::Soa) {
                    key.layouts = workload.layouts(machine, &key);
                }
                entries.extend(unrolls.iter().zip(&nests).map(|(&unroll, nests)| Entry {
                    candidate: candidate(layout, unroll),
                    option: index,
                    layouts: key.layouts.clone(),
                    rates: workload.rates(machine, key.clone(), nests),
                }));
            }
        }
    }
    if entries.is_empty() {
        let reason = illegal
            .iter()
            .map(|(_, reason)| reason)
            .find(|&reason| Some(reason) != one_program.as_ref());
        return Err(PlanError(
            reason.cloned().unwrap_or("the kernel recomputes too much to compile; split it".into()),
        ));
    }

    // A factor that is forced on keeps the candidates that can have it, if there are any.
    let mut keep = |wanted: Option<bool>, suits: &dyn Fn(&Entry) -> bool| {
        let has_it = |entry: &Entry| entry.candidate.packet.programs() == 1 && suits(entry);
        if wanted == Some(true) && entries.iter().any(has_it) {
            entries.retain(has_it);
        }
    };
    keep(forced.non_temporal_stores, &|entry| {
        options[entry.option].schedule.can_store_non_temporally(problem, entry.candidate.packet)
    });
    keep(forced.pipeline, &|entry| workloads[entry.option].has_pipeline());
    // A packet to each program makes the least code, and has no cliff at a few long rows.
    let has_open_rows = workloads[0].lengths().any(|length| length.as_constant().is_none());
    keep(Some(effort == Effort::Quick && has_open_rows), &|_| true);

    let samples = Samples::of(&workloads[0], phase, effort);
    let estimate = |sample: usize| {
        let size = |atom: &_| samples.size(sample, atom);
        let counts: Vec<_> = workloads.iter().map(|workload| workload.counts(&size)).collect();
        let cost = |Entry { option, rates, .. }: &Entry| {
            workloads[*option].estimate(problem.machine, rates, &counts[*option])
        };
        entries.iter().map(cost).collect()
    };
    let costs: Vec<Vec<f64>> = (0..samples.count()).map(estimate).collect();
    let handicapped = |(cost, entry): (&f64, &Entry)| {
        cost.clamp(1e-9, 1e300) * handicap(problem.machine, &entry.candidate).exp()
    };
    let scores =
        Scores::of(costs.iter().map(|costs| costs.iter().zip(&entries).map(handicapped).collect()));

    let regions = samples.regions(&scores);
    let mut winners: Vec<(&Region, usize)> =
        regions.iter().map(|each| (each, scores.winner(each).0)).collect();
    let programs = |entry: usize| entries[entry].candidate.packet.programs();
    let (region, last) = winners[winners.len() - 1];
    // The estimates assumed full packets, and a launch may have too few programs to fill one.
    let may_be_few = phase.extents.last().is_some_and(|extent| extent.as_constant().is_none());
    if effort == Effort::Full && may_be_few && programs(last) > 1 {
        let single = scores.best(region, (0..entries.len()).filter(|&entry| programs(entry) == 1));
        winners.extend(single.map(|(entry, _)| (region, entry)));
    }
    let fallback = winners[winners.len() - 1].1;

    let open: BTreeSet<Dim> = workloads[0].sizes().flat_map(Sym::dims).collect();
    let (mut choices, mut comparisons) = (Vec::new(), Vec::new());
    for (region, winner) in winners {
        let (entry, middle) = (&entries[winner], region.samples[region.samples.len() / 2]);
        let (option, Candidate { packet, unroll, collapse, .. }) =
            (&options[entry.option], entry.candidate);
        let thresholds = Thresholds::of(problem, phase, &option.schedule, packet, &forced);
        for note in thresholds.notes.into_iter().chain(option_notes(problem, option, &forced)) {
            if !notes.contains(&note) {
                notes.push(note);
            }
        }
        let temps = option.schedule.temps.iter();
        let gains = region.samples.iter().map(|&at| costs[at][fallback] / costs[at][winner]);
        let least_gain = gains.fold(f64::MAX, f64::min);
        let may_idle = may_be_few && packet.programs() > programs(fallback);
        choices.push(Choice {
            up_to: region
                .up_to
                .iter()
                .map(|(&dim, &most)| (problem.kernel.dims[dim].clone(), most))
                .collect(),
            min_programs: may_idle.then_some(packet.programs() as i64 / 2 + 1),
            min_fill: Some((100.0 / least_gain).min(FULL_ENOUGH) as u8)
                .filter(|&fill| may_idle && fill > 50),
            width: packet.width,
            local_lanes: packet.local_lanes,
            unroll,
            prefetch_from: thresholds.prefetch_from,
            non_temporal_from: thresholds.non_temporal_from,
            pipeline_up_to: thresholds.pipeline_up_to,
            collapse,
            grain: forced.grain,
            fuse: option.policy != Policy::Snapshot,
            snapshots: option.snapshots.iter().map(|&value| problem.key(value)).collect(),
            layouts: temps
                .map(|(temp, data)| (problem.key(data.origin), entry.layouts[temp]))
                .collect(),
            products: option
                .schedule
                .products()
                .map(|(inst, operands)| {
                    let tiling = Shape::of(problem, &option.schedule, inst, operands).choose(
                        problem.machine,
                        packet,
                        &forced.product,
                    );
                    (problem.key(problem.kernel[inst].results[0]), tiling)
                })
                .collect(),
        });
        comparisons.push(Comparison {
            assumed: open.iter().map(|&dim| (dim, samples.size(middle, &Atom::Dim(dim)))).collect(),
            chosen: entry.candidate,
            costs: ranking(&entries, &costs[middle], entry.candidate),
        });
    }
    Ok((
        PhasePlan { at: phase.key.clone(), by: None, choices },
        PhaseSearch { comparisons, illegal, notes },
    ))
}

/// Of candidates that differ only in their unroll, one stands for all.
fn ranking(entries: &[Entry], costs: &[f64], chosen: Candidate) -> Vec<(Candidate, f64)> {
    let mut ranked: Vec<_> =
        entries.iter().map(|entry| entry.candidate).zip(costs.iter().copied()).collect();
    ranked.sort_by(|a, b| a.1.total_cmp(&b.1));
    let family = |candidate: &Candidate| Candidate { unroll: 1, ..*candidate };
    let mut shown = FxHashSet::from_iter([family(&chosen)]);
    ranked.retain(|(candidate, _)| *candidate == chosen || shown.insert(family(candidate)));
    ranked
}

/// The vector registers that one trip's `f32`s fill.
fn trip_registers(machine: &Machine, packet: Packet, unroll: usize) -> usize {
    unroll * (4 * packet.width).div_ceil(machine.vector_bytes)
}

fn unrolls(machine: &Machine, workload: &Workload, packet: Packet, forced: &Forced) -> Vec<usize> {
    let is_useful = |&unroll: &usize| {
        unroll == 1
            || unroll <= workload.most_unroll()
                && trip_registers(machine, packet, unroll) <= MAX_TRIP_REGISTERS
    };
    forced
        .unroll
        .map_or_else(|| Packet::UNROLLS.into_iter().filter(is_useful).collect(), |only| vec![only])
}

/// What a candidate must gain, as a logarithm, to repay the time that its code takes to compile.
fn handicap(machine: &Machine, candidate: &Candidate) -> f64 {
    HANDICAP_PER_REGISTER * trip_registers(machine, candidate.packet, candidate.unroll) as f64
}

fn option_notes(problem: &Problem, option: &Materialised, forced: &Forced) -> Vec<String> {
    let mut notes: Vec<_> =
        option.hazards.iter().map(|&hazard| legality::explain_hazard(problem, hazard)).collect();
    if forced.materialise == Some(Policy::Inline) && option.snapshots.len() > option.hazards.len() {
        notes.push(
            "some values do not stream, because repeating them would make the code huge".into(),
        );
    }
    if forced.layout.is_some() && option.schedule.temps.is_empty() {
        notes.push("the forced layout has no effect: there is no temporary".into());
    }
    notes
}
