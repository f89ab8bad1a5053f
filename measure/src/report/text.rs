//! Markdown tables, aligned so that they suit a terminal too.

use super::{figure, is_qualified, method, microseconds, printable, ratio, title, with_interval};
use crate::bundle::records::{self, ArmKind, Experiment};
use crate::bundle::summary::{self, Summary};
use crate::error::list;
use std::collections::BTreeMap;
use std::iter::once;

type Row = Vec<String>;

pub fn tables(experiment: &Experiment, summary: &Summary) -> String {
    let lines =
        |lines: Vec<String>| Vec::from_iter(lines.iter().map(|line| printable(line))).join("\n");
    let mut parts = vec![lines(method(experiment, summary)), table(times(experiment, summary))];
    if !experiment.comparisons.is_empty() {
        parts.push(table(ratios(experiment, summary)));
    }
    parts.push(lines(footnotes(experiment, summary)));
    parts.join("\n\n").trim_end().into()
}

fn times(experiment: &Experiment, summary: &Summary) -> Vec<Row> {
    let first_arms = experiment.cases.iter().take(1).flat_map(|case| &case.arms);
    let ours = first_arms.into_iter().position(|arm| arm.kind == ArmKind::Tilex).unwrap_or(0);
    let rate = experiment.arms.get(ours).map(|name| format!("{name}, GB/s"));
    let header = once("Time, µs".into()).chain(experiment.arms.iter().cloned()).chain(rate);
    let rows = experiment.cases.iter().zip(&summary.cases).map(|(case, figures)| {
        let times = case.arms.iter().zip(&figures.arms).map(|(arm, figures)| time(arm, figures));
        let rate =
            figures.arms.get(ours).map(|arm| format!("{} {}", figure(arm.gb_per_s), figures.cache));
        once(case.name.clone()).chain(times).chain(rate).collect()
    });
    once(header.collect()).chain(rows).collect()
}

fn time(arm: &records::Arm, figures: &summary::Arm) -> String {
    let marks = [(is_qualified(arm), "†"), (figures.flagged > 0, "~")];
    let marks: String =
        marks.iter().filter(|(applies, _)| *applies).map(|(_, mark)| *mark).collect();
    let time = microseconds(figures.median_ns);
    match arm.threads {
        1 => format!("{marks}{time}"),
        threads => format!("{marks}{time} ({threads} threads, {} tasks)", arm.tasks),
    }
}

fn ratios(experiment: &Experiment, summary: &Summary) -> Vec<Row> {
    let header = once("Ratio of times".into()).chain(experiment.comparisons.iter().map(title));
    let mut rows = vec![header.collect()];
    for case in &summary.cases {
        let ratios = case.ratios.iter().map(|each| with_interval(each, |_, value| ratio(value)));
        rows.push(once(case.name.clone()).chain(ratios).collect());
    }
    for means in summary.means.chunk_by(|a, b| a.group == b.group) {
        let (group, cases) = (&means[0].group, means[0].cases);
        let geomeans = means.iter().map(|mean| ratio(mean.geomean));
        rows.push(once(format!("{group}, geometric mean of {cases}")).chain(geomeans).collect());
        let worst = means.iter().map(|mean| ratio(mean.worst));
        rows.push(once(format!("{group}, highest")).chain(worst).collect());
    }
    rows
}

fn footnotes(experiment: &Experiment, summary: &Summary) -> Vec<String> {
    let mut noted: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for case in &experiment.cases {
        for note in case.arms.iter().filter(|arm| is_qualified(arm)).flat_map(|arm| &arm.notes) {
            let cases = noted.entry(note).or_default();
            if cases.last() != Some(&case.name.as_str()) {
                cases.push(&case.name);
            }
        }
    }
    let mut lines =
        Vec::from_iter(noted.iter().map(|(note, cases)| format!("- † {note} ({})", list(cases))));
    if summary.cases.iter().flat_map(|case| &case.arms).any(|arm| arm.flagged > 0) {
        lines.push("- ~ in some visit the samples stayed more than 10% apart".into());
    }
    lines
}

/// The first row is the header, and the first column is text.
fn table(mut rows: Vec<Row>) -> String {
    rows.iter_mut().flatten().for_each(|cell| *cell = printable(cell).replace('|', "\\|"));
    let widths = Vec::from_iter((0..rows[0].len()).map(|column| {
        let cells = rows.iter().filter_map(|row| row.get(column));
        cells.map(|cell| cell.chars().count()).fold(2, usize::max)
    }));
    let rule = |(column, &width)| "-".repeat(width - 1) + if column == 0 { "-" } else { ":" };
    rows.insert(1, widths.iter().enumerate().map(rule).collect());
    let line = |row: &Row| {
        let cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, width))| {
            let gap = " ".repeat(width - cell.chars().count());
            if column == 0 { format!(" {cell}{gap} |") } else { format!(" {gap}{cell} |") }
        });
        format!("|{}", String::from_iter(cells))
    };
    Vec::from_iter(rows.iter().map(line)).join("\n")
}
