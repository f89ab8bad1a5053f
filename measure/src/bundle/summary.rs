//! `summary.json`: every figure, from the samples.

use super::records::{self, Experiment, Visit};
use crate::boundary::{Boundary, BoundaryName, Time};
use crate::experiment::Comparison;
use crate::statistics::{geometric_mean, greatest, interval, is_dispersed, least, median};
use serde::{Deserialize, Serialize};
use tilex_abi::DType;

#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub boundary: BoundaryName,
    pub visits: usize,
    pub cases: Vec<Case>,
    pub means: Vec<Mean>,
}

#[derive(Serialize, Deserialize)]
pub struct Case {
    pub name: String,
    pub bytes: u64,
    pub cache: String,
    pub arms: Vec<Arm>,
    pub ratios: Vec<Ratio>,
}

#[derive(Serialize, Deserialize)]
pub struct Arm {
    pub name: String,
    pub median_ns: f64,
    pub min_ns: f64,
    pub gb_per_s: f64,
    pub flagged: usize,
    pub total_ns: u64,
    pub total_calls: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Ratio {
    #[serde(flatten)]
    pub of: Comparison,
    pub paired: Vec<f64>,
    pub median: f64,
    pub interval: Option<[f64; 2]>,
}

#[derive(Serialize, Deserialize)]
pub struct Mean {
    pub group: String,
    #[serde(flatten)]
    pub of: Comparison,
    pub cases: usize,
    pub geomean: f64,
    pub worst: f64,
}

pub fn summarise<B: Boundary>(experiment: &Experiment, visits: &[Visit]) -> Summary {
    let cases = experiment.cases.iter().map(|case| summarise_case::<B>(experiment, case, visits));
    let (cases, mut means) = (Vec::from_iter(cases), Vec::<Mean>::new());
    for group in experiment.cases.iter().flat_map(|case| &case.groups) {
        if means.iter().any(|mean| mean.group == *group) {
            continue;
        }
        for (at, comparison) in experiment.comparisons.iter().enumerate() {
            let members = experiment.cases.iter().zip(&cases);
            let members = members.filter(|(case, _)| case.groups.contains(group));
            let ratios = Vec::from_iter(members.map(|(_, figures)| figures.ratios[at].median));
            means.push(Mean {
                group: group.clone(),
                of: comparison.clone(),
                cases: ratios.len(),
                geomean: geometric_mean(&ratios),
                worst: greatest(ratios),
            });
        }
    }
    Summary { boundary: B::NAME, visits: visits.len(), cases, means }
}

fn summarise_case<B>(experiment: &Experiment, case: &records::Case, visits: &[Visit]) -> Case {
    let moved = |tensor: &records::Tensor| {
        (tensor.touched * DType::from_name(&tensor.dtype).map_or(0, DType::size)) as u64
    };
    let working_set: u64 = case.tensors.iter().map(moved).sum();
    let twice = case.tensors.iter().filter(|tensor| tensor.role == "inout");
    let bytes = working_set + twice.map(moved).sum::<u64>();
    let cache = experiment.machine.caches.iter().find(|cache| cache.bytes >= working_set);

    let visits_to = |arm: &str| {
        Vec::from_iter(visits.iter().filter(|visit| visit.case == case.name && visit.arm == arm))
    };
    let times = |arm: &str| Vec::from_iter(visits_to(arm).into_iter().map(time::<B>));
    let arm = |name: &String| {
        let (visits, times) = (visits_to(name), times(name));
        let min_ns = least(times.iter().map(Time::ns));
        let attempts = visits.iter().flat_map(|visit| &visit.attempts);
        Arm {
            name: name.clone(),
            median_ns: median(times.iter().map(Time::ns)),
            min_ns,
            gb_per_s: bytes as f64 / min_ns,
            flagged: visits.iter().filter(|visit| is_dispersed(samples(visit))).count(),
            total_ns: attempts.flat_map(|attempt| &attempt.ns).sum(),
            total_calls: visits.iter().map(|visit| total_calls(visit)).sum(),
        }
    };
    let ratio = |of: &Comparison| {
        let pairs = times(&of.arm).into_iter().zip(times(&of.baseline));
        let paired = Vec::from_iter(pairs.map(|(arm, baseline)| arm.over(&baseline)));
        let (median, interval) = (median(paired.iter().copied()), interval(&paired));
        Ratio { of: of.clone(), paired, median, interval }
    };
    Case {
        name: case.name.clone(),
        bytes,
        cache: cache.map_or("memory", |cache| &cache.name).into(),
        arms: experiment.arms.iter().map(arm).collect(),
        ratios: experiment.comparisons.iter().map(ratio).collect(),
    }
}

fn total_calls(visit: &Visit) -> u64 {
    visit.attempts.iter().map(|attempt| visit.calls * attempt.ns.len() as u64).sum()
}

/// Those that count.
fn samples(visit: &Visit) -> &[u64] {
    &visit.attempts.last().expect("a visit makes an attempt").ns
}

fn time<B>(visit: &Visit) -> Time<B> {
    Time::from_ns(median(samples(visit).iter().map(|&ns| ns as f64)) / visit.calls as f64)
}
