//! A bundle's figures for people: tables as text, and one HTML page with charts.

mod charts;
mod html;
mod markup;
mod text;

pub use html::page;
pub use text::tables;

use crate::boundary::{BoundaryName, Pace};
use crate::bundle::records::{Arm, ArmKind, Experiment};
use crate::bundle::summary::{Ratio, Summary};
use crate::error::list;
use crate::experiment::Comparison;
use crate::oracle::OracleKind;

/// Replaces what could steer a terminal or break a line.
pub fn printable(text: &str) -> String {
    text.chars().map(|each| if each.is_control() { '\u{fffd}' } else { each }).collect()
}

/// Three significant digits, or all the whole ones.
fn figure(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 6.0) as usize;
    format!("{value:.decimals$}")
}

fn microseconds(ns: f64) -> String {
    figure(ns / 1000.0)
}

fn ratio(value: f64) -> String {
    if value < 0.1 { format!("{value:.3}") } else { format!("{value:.2}") }
}

/// `show` is given each figure with the name of its field.
fn with_interval(figures: &Ratio, show: impl Fn(&str, f64) -> String) -> String {
    let median = show("median", figures.median);
    let Some([low, high]) = figures.interval else { return median };
    format!("{median} ({} to {})", show("interval/0", low), show("interval/1", high))
}

fn title(of: &Comparison) -> String {
    format!("{} / {}", of.arm, of.baseline)
}

/// Whether the arm is not quite what its name says.
fn is_qualified(arm: &Arm) -> bool {
    arm.kind == ArmKind::Tilex && !arm.notes.is_empty()
}

/// Sentences on where and how the figures were taken.
fn method(experiment: &Experiment, summary: &Summary) -> Vec<String> {
    let Experiment { boundary, protocol, machine, cases, .. } = experiment;
    let Pace { warmup_ms, batches, batch_ms } = protocol.pace;
    let inside = match boundary {
        BoundaryName::Runtime => "launch checks, dispatch and threads are inside the clock",
        BoundaryName::Native => "a compiled loop calls each entry on one thread",
        BoundaryName::Host => "a Python loop calls each arm on one thread",
    };
    let versions = experiment.versions.iter().filter(|(name, _)| *name != "build");
    let versions = list(versions.map(|(name, version)| format!("{name} {version}")));
    let rounds = summary.visits / cases.len().saturating_mul(experiment.arms.len()).max(1);
    let spread = match rounds {
        6.. => "with a 95% interval",
        _ => "which are too few for an interval",
    };
    let pace = if protocol.standard { "" } else { " This is not the standard protocol." };
    let mut sentences = vec![
        format!("Boundary `{boundary}`: {inside}."),
        format!("{}, {} CPUs; {versions}.", machine.cpu, machine.cpus),
        format!(
            "{} visits, each {warmup_ms} ms of warm-up and {batches} batches of {batch_ms} ms.{pace}",
            summary.visits
        ),
        format!("A ratio is the median of paired times from {rounds} rounds, {spread}."),
    ];
    let ours = |is_open: bool| {
        let arms = cases.iter().take(1).flat_map(|case| &case.arms);
        let ours = arms.filter(|arm| arm.kind == ArmKind::Tilex);
        ours.filter(|arm| arm.open.is_empty() != is_open).map(|arm| &arm.name).collect::<Vec<_>>()
    };
    let bound = "a call from Python or Rust runs such code once its shape is hot";
    sentences.extend(match (&ours(true)[..], &ours(false)[..]) {
        ([], []) => None,
        (_, []) => Some("Dims are open, as in a first call from Python or Rust.".into()),
        ([], _) => Some(format!("Dims are bound at compile time: {bound}.")),
        (open, _) => {
            Some(format!("Dims are open in {}, and bound elsewhere: {bound}.", list(open)))
        }
    });
    let evaluated = Vec::from_iter(cases.iter().filter(|case| case.oracle == OracleKind::F64));
    if !evaluated.is_empty() {
        let names = list(evaluated.iter().map(|case| &case.name));
        sentences.push(format!("The oracle is the kernel itself, in f64, for {names}."));
    }
    if !experiment.omitted.is_empty() {
        let count = experiment.omitted.len();
        sentences
            .push(format!("The command line left out {count} of the experiment's cases and arms."));
    }
    sentences
}
