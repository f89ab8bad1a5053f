//! Computes from the visits what `summary.json` must say.

use crate::experiment::Design;
use crate::figure::Figure::{self, Count, Fields, List, Name, Null, Number};
use crate::findings::{Finding, Findings, Location};
use crate::format::{Case, Comparison, Experiment, Operand, Role, SUMMARY};
use crate::visits::{Records, Timing};
use crate::{json, statistics};
use std::collections::HashMap;

/// Gives how many numbers agree.
pub fn check(figures: &Figure, text: &[u8], findings: &mut Findings) -> Result<usize, Finding> {
    let file = Location::file(SUMMARY);
    Ok(figures.compare(&json::parse(text, file.clone())?, &file, "", findings))
}

pub fn recompute<'a>(design: &Design<'a>, records: &Records) -> Figure<'a> {
    let experiment = design.experiment;
    let (mut cases, mut medians) = (Vec::new(), Vec::new());
    for (index, case) in experiment.cases.iter().enumerate() {
        let visits_of = |arm: usize| {
            (0..design.rounds).map(move |round| &records.timings[design.turn(index, round, arm)])
        };
        let pair = |comparison: &Comparison| -> Vec<f64> {
            let [arm, baseline] = [&comparison.arm, &comparison.baseline]
                .map(|name| visits_of(design.arms[name.as_str()]));
            arm.zip(baseline).map(|(arm, baseline)| arm.time / baseline.time).collect()
        };
        let paired: Vec<_> = experiment.comparisons.iter().map(pair).collect();
        let bytes = moved_bytes(case, 2);
        let arms = (experiment.arms.iter().enumerate())
            .map(|(index, name)| arm(name, bytes, &visits_of(index).collect::<Vec<_>>()));
        let ratios = experiment.comparisons.iter().zip(&paired).map(|(of, each)| ratio(of, each));
        let mut caches = experiment.machine.caches.iter();
        let working_set = moved_bytes(case, 1);
        let cache = caches.find(|cache| cache.bytes >= working_set);
        cases.push(Fields(vec![
            ("name", Name(&case.name)),
            ("bytes", Count(bytes)),
            ("cache", Name(cache.map_or("memory", |cache| &cache.name))),
            ("arms", List(arms.collect())),
            ("ratios", List(ratios.collect())),
        ]));
        medians.push(paired.iter().map(|ratios| statistics::median(ratios)).collect());
    }
    Fields(vec![
        ("boundary", Name(experiment.boundary.name())),
        ("visits", Count(records.timings.len() as u64)),
        ("cases", List(cases)),
        ("means", List(means(experiment, &medians))),
    ])
}

fn moved_bytes(case: &Case, inout_times: u64) -> u64 {
    let bytes = |tensor: &Operand| {
        let times = if tensor.role == Role::InOut { inout_times } else { 1 };
        tensor.touched.saturating_mul(times * tensor.dtype.size() as u64)
    };
    case.tensors.iter().map(bytes).fold(0, u64::saturating_add)
}

fn arm<'a>(name: &'a str, bytes: u64, visits: &[&Timing]) -> Figure<'a> {
    let times = statistics::sorted(&visits.iter().map(|visit| visit.time).collect::<Vec<_>>());
    let total = |of: fn(&Timing) -> u64| {
        Count(visits.iter().map(|visit| of(visit)).fold(0, u64::saturating_add))
    };
    Fields(vec![
        ("name", Name(name)),
        ("median_ns", Number(statistics::median(&times))),
        ("min_ns", Number(times[0])),
        ("gb_per_s", Number(bytes as f64 / times[0])),
        ("flagged", total(|visit| visit.is_flagged.into())),
        ("total_ns", total(|visit| visit.total_ns)),
        ("total_calls", total(|visit| visit.total_calls)),
    ])
}

fn ratio<'a>(comparison: &'a Comparison, paired: &[f64]) -> Figure<'a> {
    Fields(vec![
        ("arm", Name(&comparison.arm)),
        ("baseline", Name(&comparison.baseline)),
        ("paired", Figure::numbers(paired)),
        ("median", Number(statistics::median(paired))),
        ("interval", statistics::interval(paired).map_or(Null, |ends| Figure::numbers(&ends))),
    ])
}

/// `medians` is by case, then by comparison.
fn means<'a>(experiment: &'a Experiment, medians: &[Vec<f64>]) -> Vec<Figure<'a>> {
    let (mut groups, mut members) = (Vec::new(), HashMap::<&str, Vec<&[f64]>>::new());
    for (case, medians) in experiment.cases.iter().zip(medians) {
        for group in &case.groups {
            if !members.contains_key(group.as_str()) {
                groups.push(group.as_str());
            }
            members.entry(group).or_default().push(medians);
        }
    }
    let mut means = Vec::new();
    for group in groups {
        let cases = &members[group];
        for (index, comparison) in experiment.comparisons.iter().enumerate() {
            let ratios: Vec<f64> = cases.iter().map(|medians| medians[index]).collect();
            means.push(Fields(vec![
                ("group", Name(group)),
                ("arm", Name(&comparison.arm)),
                ("baseline", Name(&comparison.baseline)),
                ("cases", Count(ratios.len() as u64)),
                ("geomean", Number(statistics::geometric_mean(&ratios))),
                ("worst", Number(ratios.iter().copied().fold(0.0, f64::max))),
            ]));
        }
    }
    means
}
