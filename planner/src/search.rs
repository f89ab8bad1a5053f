//! Lists the candidates for each phase, costs the legal ones and picks the cheapest.

use crate::caches::Thresholds;
use crate::cost::{Rates, Shape, Workload};
use crate::schedule::{self, Hazard, Place, Schedule, Step, Temp, Unschedulable};
use crate::{
    Choice, Forced, Layout, Machine, Packet, Phase, PhasePlan, Plan, PlanError, Policy, Problem,
};
use crate::{legality, materialise};
use rustc_hash::FxHashSet;
use std::rc::Rc;
use tilex_xir::ir::{Dim, Value};
use tilex_xir::sym::Atom;

/// The lengths at which candidates are compared when the length is open.
const SAMPLE_LENGTHS: [i64; 10] = [4, 8, 16, 32, 65, 255, 1025, 4096, 1 << 16, 1 << 22];
/// What any other open dim is taken to be, and a scalar that counts something. Like most counts of
/// programs, it does not fill its last wide packet.
const ASSUMED_DIM: i64 = 56;
const ASSUMED_SCALAR: i64 = 16;
/// At one length there are so many programs that they overflow the caches, as the same code must
/// serve that case too.
const MANY_PROGRAMS_AT: (i64, i64) = (1025, 1 << 14);
/// A second or third choice is compiled only if it divides the time by this, multiplied over the
/// sample lengths.
const WORTH_A_CHOICE: f64 = 2.5;
const MAX_CHOICES: usize = 3;
const MAX_TRIP_REGISTERS: usize = 8;
const HANDICAP_PER_REGISTER: f64 = 0.008;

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
    /// `None` where there is no temporary to lay out.
    pub layout: Option<Layout>,
    pub merge: bool,
    pub unroll: usize,
}

/// A policy's snapshots, together with those that it cannot do without.
struct Materialised {
    policy: Policy,
    snapshots: FxHashSet<Value>,
    hazards: Vec<Hazard>,
    schedule: Schedule,
}

pub fn search(problem: &Problem, forced: &Forced) -> Result<Search, PlanError> {
    let searched = problem.phases.iter().map(|phase| search_phase(problem, phase, forced));
    let (plans, phases) = searched.collect::<Result<_, _>>()?;
    let plan = Plan { version: Plan::VERSION, transforms: Default::default(), phases: plans };
    Ok(Search { plan, phases })
}

fn materialise(problem: &Problem, phase: &Phase, policy: Policy) -> Option<Materialised> {
    let fuse = policy != Policy::Snapshot;
    let (mut snapshots, mut hazards) = (materialise::choose(problem, phase, policy), Vec::new());
    let mut schedule = loop {
        match schedule::build(problem, phase, &snapshots, fuse) {
            Ok(schedule) => break schedule,
            Err(Unschedulable::Recomputation) => return None,
            Err(Unschedulable::Hazards(found)) => {
                let known = hazards.len();
                hazards.extend(found.into_iter().filter(|hazard| snapshots.insert(hazard.value)));
                assert!(hazards.len() > known, "a snapshot cannot have a hazard");
            }
        }
    };
    // A snapshot that only its own stage uses is a store for nothing.
    let mut read = FxHashSet::default();
    collect_read_temps(&schedule.steps, &mut read);
    let is_read = |value: &Value| read.contains(&schedule.homes[value]);
    let needed: FxHashSet<Value> = snapshots.iter().copied().filter(is_read).collect();
    if needed.len() < snapshots.len()
        && let Ok(leaner) = schedule::build(problem, phase, &needed, fuse)
    {
        (snapshots, schedule) = (needed, leaner);
    }
    hazards.retain(|hazard| snapshots.contains(&hazard.value));
    Some(Materialised { policy, snapshots, hazards, schedule })
}

fn collect_read_temps(steps: &[Step], read: &mut FxHashSet<Temp>) {
    for step in steps {
        let footprint = match step {
            Step::Scalar { footprint, .. } => footprint,
            Step::Stage(stage) => &stage.footprint,
            Step::For { body, trades, .. } => {
                read.extend(trades.iter().map(|&(_, from)| from));
                collect_read_temps(body, read);
                continue;
            }
            Step::If { then, otherwise, .. } => {
                [then, otherwise].into_iter().for_each(|branch| collect_read_temps(branch, read));
                continue;
            }
        };
        read.extend(footprint.reads.iter().filter_map(|access| match access.place {
            Place::Temp(temp) => Some(temp),
            Place::Tensor(_) => None,
        }));
    }
}

/// The distinct ways to materialise that `forced` allows.
fn materialisations(problem: &Problem, phase: &Phase, forced: &Forced) -> Vec<Materialised> {
    let mut found: Vec<Materialised> = Vec::new();
    let asked = Policy::ALL
        .into_iter()
        .filter(|&policy| forced.materialise.is_none_or(|only| only == policy));
    for option in asked.filter_map(|policy| materialise(problem, phase, policy)) {
        if found.iter().all(|each| each.schedule != option.schedule) {
            found.push(option);
        }
    }
    if found.is_empty() {
        found.extend(materialise(problem, phase, Policy::Reused));
    }
    found
}

/// A legal candidate, with the position of its materialisation.
struct Entry {
    candidate: Candidate,
    option: usize,
    rates: Rc<Rates>,
}

fn search_phase(
    problem: &Problem,
    phase: &Phase,
    forced: &Forced,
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
    if ordered.is_some() && forced.grain.take().is_some() {
        notes.push("the forced grain does not apply: ordered programs are one task".into());
    }

    let (mut entries, mut illegal) = (Vec::new(), Vec::new());
    for (index, option) in options.iter().enumerate() {
        let mergeable =
            forced.grain.is_none() && legality::can_merge(problem, phase, &option.schedule);
        let layouts = match forced.layout {
            _ if option.schedule.temps.is_empty() => vec![None],
            Some(layout) => vec![Some(layout)],
            None => vec![Some(Layout::Soa), Some(Layout::Aos)],
        };
        for packet in Packet::all().filter(|&packet| forced.admits(packet)) {
            let refusal = (one_program.clone().filter(|_| packet.programs() > 1))
                .or_else(|| legality::why_too_large(problem, &option.schedule, packet));
            let unrolls = unrolls(problem.machine, &workloads[index], packet, &forced);
            for &layout in &layouts {
                let merge = mergeable && packet.programs() == 1;
                let candidate =
                    |unroll| Candidate { packet, policy: option.policy, layout, merge, unroll };
                if let Some(reason) = &refusal {
                    illegal.push((candidate(unrolls[0]), reason.clone()));
                    continue;
                }
                let allows = |forced: Option<bool>| forced != Some(false) && packet.programs() == 1;
                let shape = Shape {
                    packet,
                    layout: layout.unwrap_or_default(),
                    merge,
                    pipelined: allows(forced.pipeline),
                    prefetches: allows(forced.prefetch),
                };
                let rates = Rc::new(workloads[index].rates(problem.machine, shape));
                let entry = |&unroll| Entry {
                    candidate: candidate(unroll),
                    option: index,
                    rates: rates.clone(),
                };
                entries.extend(unrolls.iter().map(entry));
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
    keep(forced.streaming_stores, &|entry| {
        options[entry.option].schedule.can_stream(problem, entry.candidate.packet)
    });
    keep(forced.pipeline, &|entry| workloads[entry.option].has_pipeline());

    let by = open_length(&workloads[0]);
    let lengths = if by.is_some() { &SAMPLE_LENGTHS[..] } else { &[0] };
    let counts_programs = phase.extents.first().map_or(Vec::new(), dims_of);
    let assume = |dim: Dim, length: i64| match MANY_PROGRAMS_AT {
        _ if Some(dim) == by => length,
        (at, many) if at == length && counts_programs.contains(&dim) => many,
        _ => ASSUMED_DIM,
    };
    let costs: Vec<Vec<f64>> = (lengths.iter())
        .map(|&length| {
            let size = |atom: &Atom| match atom {
                Atom::Dim(dim) => assume(*dim, length),
                _ => ASSUMED_SCALAR,
            };
            let counts: Vec<_> = workloads.iter().map(|workload| workload.counts(&size)).collect();
            entries
                .iter()
                .map(|Entry { candidate, option, rates }| {
                    workloads[*option].estimate(
                        problem.machine,
                        rates,
                        candidate.unroll,
                        &counts[*option],
                    )
                })
                .collect()
        })
        .collect();

    let handicaps: Vec<f64> =
        entries.iter().map(|entry| handicap(problem.machine, &entry.candidate)).collect();
    let (mut choices, mut comparisons) = (Vec::new(), Vec::new());
    for (samples, winner) in partition(&costs, &handicaps) {
        let (entry, middle) = (&entries[winner], (samples.start + samples.end) / 2);
        let option = &options[entry.option];
        let layout = |origin| Some((problem.key(origin), entry.candidate.layout?));
        let thresholds =
            Thresholds::of(problem, phase, &option.schedule, entry.candidate.packet, &forced);
        notes.extend(
            thresholds.notes.into_iter().filter(|note| !notes.contains(note)).collect::<Vec<_>>(),
        );
        choices.push(Choice {
            up_to: (samples.end < lengths.len()).then(|| lengths[samples.end - 1]),
            min_programs: None,
            width: entry.candidate.packet.width,
            local_lanes: entry.candidate.packet.local_lanes,
            unroll: entry.candidate.unroll,
            prefetch_from: thresholds.prefetch_from,
            stream_from: thresholds.stream_from,
            pipeline_up_to: thresholds.pipeline_up_to,
            merge: entry.candidate.merge,
            grain: forced.grain,
            fuse: option.policy != Policy::Snapshot,
            snapshots: option.snapshots.iter().map(|&value| problem.key(value)).collect(),
            layouts: option
                .schedule
                .temps
                .values()
                .filter_map(|temp| layout(temp.origin))
                .collect(),
        });
        for note in option_notes(problem, option, &forced) {
            if !notes.contains(&note) {
                notes.push(note);
            }
        }
        let mut ranked: Vec<_> = entries
            .iter()
            .map(|entry| entry.candidate)
            .zip(costs[middle].iter().copied())
            .collect();
        ranked.sort_by(|a, b| a.1.total_cmp(&b.1));
        // Of candidates that differ only in their unroll, one stands for all.
        let family = |candidate: &Candidate| Candidate { unroll: 1, ..*candidate };
        let mut shown = FxHashSet::from_iter([family(&entry.candidate)]);
        ranked.retain(|(candidate, _)| {
            *candidate == entry.candidate || shown.insert(family(candidate))
        });
        let assumed =
            open_dims(&workloads[0]).into_iter().map(|dim| (dim, assume(dim, lengths[middle])));
        comparisons.push(Comparison {
            assumed: assumed.collect(),
            chosen: entry.candidate,
            costs: ranked,
        });
    }
    // The estimates assumed full packets. With most lanes idle, the last choice does better.
    if let Some((last, earlier)) = choices.split_last_mut() {
        for choice in earlier
            .iter_mut()
            .filter(|choice| choice.packet().programs() > last.packet().programs())
        {
            choice.min_programs = Some(choice.packet().programs() as i64 / 2 + 1);
        }
    }
    let by = by.filter(|_| choices.len() > 1).map(|dim| problem.kernel.dims[dim].clone());
    Ok((
        PhasePlan { at: phase.key.clone(), by, choices },
        PhaseSearch { comparisons, illegal, notes },
    ))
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
    if forced.materialise == Some(Policy::Stream) && option.snapshots.len() > option.hazards.len() {
        notes.push(
            "some values do not stream, because repeating them would make the code huge".into(),
        );
    }
    if forced.layout.is_some() && option.schedule.temps.is_empty() {
        notes.push("the forced layout has no effect: there is no temporary".into());
    }
    notes
}

fn dims_of(sym: &tilex_xir::sym::Sym) -> Vec<Dim> {
    let of_atom = |atom: &Atom| match atom {
        Atom::Dim(dim) => vec![*dim],
        Atom::Value(_) => Vec::new(),
        Atom::Pair(_, pair) => pair.iter().flat_map(dims_of).collect(),
    };
    sym.atoms().flat_map(of_atom).collect()
}

fn open_dims(workload: &Workload) -> Vec<Dim> {
    let mut dims: Vec<Dim> = workload.sizes().flat_map(dims_of).collect();
    dims.sort();
    dims.dedup();
    dims
}

/// The open dim that the most innermost loops run over.
fn open_length(workload: &Workload) -> Option<Dim> {
    let dims: Vec<Dim> = workload.lengths().flat_map(dims_of).collect();
    let distinct: FxHashSet<Dim> = dims.iter().copied().collect();
    distinct.into_iter().max_by_key(|dim| (dims.iter().filter(|&each| each == dim).count(), *dim))
}

/// Cuts the samples into a few runs, each with the candidate that is best over all of it.
fn partition(costs: &[Vec<f64>], handicaps: &[f64]) -> Vec<(std::ops::Range<usize>, usize)> {
    // Sums of logarithms, so that each length counts by its ratio.
    let mut prefix = vec![vec![0.0; costs[0].len()]];
    for sample in costs {
        let sums = prefix[prefix.len() - 1]
            .iter()
            .zip(sample.iter().zip(handicaps))
            .map(|(sum, (cost, handicap))| sum + cost.max(1e-9).ln() + handicap);
        prefix.push(sums.collect());
    }
    let best = |run: &std::ops::Range<usize>| {
        let totals = prefix[run.end].iter().zip(&prefix[run.start]).map(|(end, start)| end - start);
        // Earlier candidates are simpler, so they win unless a later one is clearly better.
        totals
            .enumerate()
            .reduce(
                |best, next| if next.1 < best.1 - 0.002 * run.len() as f64 { next } else { best },
            )
            .expect("a legal candidate")
    };
    let mut runs = Vec::with_capacity(MAX_CHOICES);
    runs.push(0..costs.len());
    while runs.len() < MAX_CHOICES {
        let cuts = runs
            .iter()
            .enumerate()
            .flat_map(|(index, run)| (run.start + 1..run.end).map(move |cut| (index, cut)));
        let gain = |&(index, cut): &(usize, usize)| {
            let run = &runs[index];
            best(run).1 - best(&(run.start..cut)).1 - best(&(cut..run.end)).1
        };
        match cuts
            .max_by(|a, b| gain(a).total_cmp(&gain(b)))
            .filter(|cut| gain(cut) > WORTH_A_CHOICE.ln())
        {
            Some((index, cut)) => {
                runs.insert(index + 1, cut..runs[index].end);
                runs[index].end = cut;
            }
            None => break,
        }
    }
    runs.into_iter().map(|run| (run.clone(), best(&run).0)).collect()
}
