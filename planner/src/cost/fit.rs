//! Fits the cost model's numbers to measured times.

use super::{CostKey, Counts, Workload};
use crate::nest::Nests;
use crate::{Costs, Machine, Problem, Resolved};
use cranelift_entity::EntityRef;
use tilex_xir::sym::Atom;

/// What an error in a whole group's level counts for, next to one in its ratios. Only ratios pick a plan.
const LEVEL_WEIGHT: f64 = 0.1;
/// The pull towards the starting numbers, which keeps those that the samples say little about.
const PRIOR_WEIGHT: f64 = 0.5;
/// Errors in the logarithm of a time count linearly past this, so that a disturbed sample weighs less.
const USUAL_ERROR: f64 = 0.1;
/// What the time lost by the plan that would be picked counts for, next to the errors of them all.
const REGRET_WEIGHT: f64 = 2.0;
/// Estimates whose logarithms are so close might have come out either way.
const NEAR_TIE: f64 = 0.025;
/// The factors that each number is tried with, round by round.
const STEPS: [f64; 12] = [1.6, 1.6, 1.4, 1.4, 1.25, 1.25, 1.25, 1.12, 1.12, 1.12, 1.05, 1.05];

/// A plan at given sizes, ready to be estimated under any numbers.
pub struct Sample(Vec<(Workload, CostKey, Nests, Counts)>);

impl Sample {
    /// For a plan with one choice to a phase. `dims` has every dim's size.
    pub fn new(problem: &Problem, resolved: &Resolved, dims: &[i64]) -> Self {
        let size = |atom: &Atom| if let Atom::Dim(dim) = atom { dims[dim.index()] } else { 1 };
        let phases = problem.phases.iter().zip(&resolved.phases).map(|(phase, plan)| {
            let variant = &plan.variants[0];
            let workload = Workload::of(problem, phase, &variant.schedule);
            let counts = workload.counts(&size);
            let key = CostKey::of(&variant.choice, &variant.programs, &variant.layouts);
            (workload, key, variant.programs.nests.clone(), counts)
        });
        Self(phases.collect())
    }

    /// Nanoseconds on one thread.
    pub fn estimate(&self, machine: &Machine) -> f64 {
        let phase = |(workload, key, nests, counts): &(Workload, CostKey, Nests, Counts)| {
            workload.estimate(machine, &workload.rates(machine, key.clone(), nests), counts)
        };
        self.0.iter().map(phase).sum()
    }
}

/// The numbers, near `machine`'s own, that best explain the nanoseconds measured. Each group has
/// rival plans for one kernel and size.
pub fn fit(machine: &Machine, groups: &[Vec<(Sample, f64)>]) -> Costs {
    let loss = |costs: Costs| {
        let tried = Machine { costs, ..machine.clone() };
        let (mut costs, mut start) = (costs, machine.costs);
        let drift =
            costs.named().zip(start.named()).map(|((_, now), (_, was))| (*now / *was).ln().powi(2));
        PRIOR_WEIGHT * drift.sum::<f64>()
            + groups.iter().map(|group| misfit(&tried, group)).sum::<f64>()
    };
    let (mut best, mut least) = (machine.costs, loss(machine.costs));
    for step in STEPS {
        for index in 0..best.named().count() {
            for factor in [step, 1.0 / step] {
                let mut tried = best;
                tried.named().skip(index).take(1).for_each(|(_, value)| *value *= factor);
                let found = loss(tried);
                if found < least {
                    (best, least) = (tried, found);
                    break;
                }
            }
        }
    }
    best
}

fn misfit(machine: &Machine, group: &[(Sample, f64)]) -> f64 {
    let robust = |error: f64| error.hypot(USUAL_ERROR) - USUAL_ERROR;
    let logs: Vec<(f64, f64)> =
        group.iter().map(|(sample, ns)| (sample.estimate(machine).ln(), ns.ln())).collect();
    let level =
        logs.iter().map(|(estimate, time)| estimate - time).sum::<f64>() / logs.len() as f64;
    let error = |(estimate, time): &(f64, f64)| {
        robust(estimate - time - level) + LEVEL_WEIGHT * robust(level)
    };
    logs.iter().map(error).sum::<f64>() + REGRET_WEIGHT * logs.len() as f64 * likely_regret(&logs)
}

/// From logarithms of estimates and times. Near ties count in part, so that it changes smoothly.
fn likely_regret(logs: &[(f64, f64)]) -> f64 {
    let least = |of: fn(&(f64, f64)) -> f64| logs.iter().map(of).fold(f64::MAX, f64::min);
    let (lowest, fastest) = (least(|log| log.0), least(|log| log.1));
    let chance = |log: &(f64, f64)| ((lowest - log.0) / NEAR_TIE).exp();
    logs.iter().map(|log| chance(log) * (log.1 - fastest)).sum::<f64>()
        / logs.iter().map(chance).sum::<f64>()
}
