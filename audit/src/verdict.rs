//! The result of an audit: what failed, what was checked and what was not.

use crate::Options;
use crate::digest::Digest;
use crate::findings::{Finding, Findings, count, printable, quote};
use crate::format::{Experiment, Kind, Oracle};
use crate::limits;
use crate::visits::Records;
use serde::Serialize;
use std::collections::BTreeMap;
use std::fmt;

/// It prints as all but its findings, which [`errors`](Self::errors) gives.
#[derive(Debug, Serialize)]
pub struct Verdict {
    pub ok: bool,
    pub root_digest: Option<Digest>,
    pub findings: Vec<Finding>,
    pub counts: Counts,
    /// What a reader of the figures should know, though it breaks no rule.
    pub notes: Vec<String>,
    pub not_verified: Vec<String>,
    #[serde(skip)]
    title: Option<String>,
    #[serde(skip)]
    is_as_published: bool,
}

/// How many of each were checked.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Counts {
    pub files: usize,
    pub visits: usize,
    /// Numbers in `summary.json` that agree with the visits.
    pub figures: usize,
    pub report_figures: usize,
    /// Input tensors that were regenerated.
    pub inputs: usize,
    /// Arms, counted once in each case, whose machine code was run.
    pub replayed: usize,
    /// Arms for which the interpreter stood in.
    pub interpreted: usize,
}

/// The last part of the audit that was completed.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub enum Stage {
    #[default]
    None,
    Files,
    Experiment,
    Visits,
    Figures,
    Replay,
}

#[derive(Default)]
pub struct Progress {
    pub stage: Stage,
    pub root: Option<Digest>,
    pub counts: Counts,
    /// Why the archived code could not run here.
    pub objection: Option<String>,
    /// The outputs that a replay could neither confirm nor refute.
    pub unconfirmed: Vec<String>,
    title: Option<String>,
    notes: Vec<String>,
    foreign_arms: usize,
}

impl Progress {
    pub fn note_experiment(&mut self, experiment: &Experiment) {
        let Experiment { name, boundary, protocol, cases, arms, machine, omitted, .. } = experiment;
        let version = experiment.versions.get("tilex").map_or("unknown", String::as_str);
        self.title = Some(format!(
            "{}: {} and {} at the {boundary} boundary, by tilex {} on {}",
            quote(name),
            count(cases.len(), "case"),
            count(arms.len(), "arm"),
            printable(version, 40),
            quote(&machine.cpu),
        ));
        let arms = || cases.iter().flat_map(|case| &case.arms);
        self.foreign_arms = arms().filter(|arm| arm.kind != Kind::Tilex).count();
        if !protocol.standard {
            self.notes.push(format!(
                "the protocol is not the standard one: a warm-up of {} ms, then {} batches of {} ms",
                protocol.warmup_ms, protocol.batches, protocol.batch_ms
            ));
        }
        if !omitted.is_empty() {
            self.notes
                .push(format!("{} of the definition's cases and arms left out", omitted.len()));
        }
        let unforced = arms().filter(|arm| arm.kind == Kind::Tilex && !arm.notes.is_empty());
        self.note(unforced.count(), "arm", "in which a forced factor could not apply");
        let own_oracles = cases.iter().filter(|case| case.oracle == Oracle::F64);
        self.note(own_oracles.count(), "case", "whose oracle is the kernel itself, in f64");
    }

    pub fn note_visits(&mut self, records: &Records) {
        self.counts.visits = records.timings.len();
        let flagged = records.timings.iter().filter(|timing| timing.is_flagged);
        self.note(flagged.count(), "visit", "still dispersed after three attempts");
    }

    fn note(&mut self, number: usize, noun: &str, rest: &str) {
        self.notes.extend((number > 0).then(|| format!("{} {rest}", count(number, noun))));
    }

    fn not_verified(&self, options: Options) -> Vec<String> {
        let unreached = match self.stage {
            Stage::None => {
                return vec!["anything: the folder could not be read as a bundle".into()];
            }
            Stage::Files => Some("the visits and the figures, which need a sound experiment"),
            Stage::Experiment => Some("the figures, which need every visit and sound samples"),
            Stage::Visits => Some("the figures in a file that could not be read"),
            Stage::Figures | Stage::Replay => None,
        };
        let mut list: Vec<String> = unreached.into_iter().map(String::from).collect();
        let mut add = |applies: bool, text: &str| list.extend(applies.then(|| text.into()));
        add(
            options.expect.is_none(),
            "that this is the bundle that was published: give its root digest to --expect",
        );
        let replay = match options.replay {
            None => "add --replay, which runs the bundle's code",
            Some(_) => "only a bundle that passes every other check is replayed",
        };
        add(
            self.stage < Stage::Replay,
            &format!("that the generator and the code give the recorded fingerprints: {replay}"),
        );
        let because = self.objection.as_ref().map(|why| format!(", as {}", printable(why, 200)));
        add(
            self.counts.interpreted > 0,
            &format!(
                "the machine code of {}: the interpreter ran the source instead{}",
                count(self.counts.interpreted, "arm"),
                because.unwrap_or_default()
            ),
        );
        let foreign = count(self.foreign_arms, "peer or traffic arm");
        add(self.foreign_arms > 0, &format!("the code and outputs of {foreign}, never replayed"));
        add(
            self.stage >= Stage::Figures && self.counts.report_figures == 0,
            "any figure in the report: it marks none that could be confirmed",
        );
        list.extend_from_slice(&self.unconfirmed);
        list.extend(NEVER_VERIFIED.map(String::from));
        list
    }
}

const NEVER_VERIFIED: [&str; 4] = [
    "that the samples were measured and the oracle's checks were made: neither is done again",
    "that the code was compiled from the archived sources and plans",
    "descriptions: names, the definition, the machine, versions, `set`, `touched`, tolerances, \
     thread and task counts, notes and pilot times",
    "the report's words, charts and unmarked numbers, and where it shows each figure",
];

impl Verdict {
    pub(crate) fn new(findings: Findings, progress: Progress, options: Options) -> Self {
        Self {
            ok: findings.is_empty(),
            root_digest: progress.root,
            findings: findings.into_vec(),
            counts: progress.counts,
            not_verified: progress.not_verified(options),
            notes: progress.notes,
            title: progress.title,
            is_as_published: options.expect.is_some() && options.expect == progress.root,
        }
    }

    /// A line for each of the first few findings of each kind. One edit can contradict every visit.
    pub fn errors(&self) -> Vec<String> {
        const SHOWN: usize = 5;
        let (mut lines, mut seen) = (Vec::new(), BTreeMap::new());
        for finding in &self.findings {
            let times = seen.entry(finding.check).or_insert(0);
            *times += 1;
            lines.extend((*times <= SHOWN).then(|| finding.to_string()));
        }
        for (check, times) in seen.into_iter().filter(|&(_, times)| times > SHOWN) {
            lines.push(format!("error[{check}]: and {} more, which --json lists", times - SHOWN));
        }
        lines
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.title.iter().try_for_each(|title| writeln!(f, "{title}"))?;
        if let Some(root) = self.root_digest {
            let suffix = if self.is_as_published { ", as expected" } else { "" };
            writeln!(f, "root digest: {root}{suffix}")?;
        }
        let counts = self.counts;
        let checked = [
            (counts.files, "file", "hashed"),
            (
                counts.visits,
                "visit",
                "in order, with their inputs, code, oracle counts and samples",
            ),
            (counts.figures, "figure", "of the summary, recomputed from the samples"),
            (counts.report_figures, "figure", "of the report"),
            (counts.inputs, "input", "regenerated"),
            (counts.replayed, "arm", "replayed from the archived machine code"),
            (counts.interpreted, "arm", "replayed by the interpreter"),
        ];
        let checked: Vec<_> = (checked.iter().filter(|(number, ..)| self.ok && *number > 0))
            .map(|&(number, noun, rest)| format!("{} {rest}", count(number, noun)))
            .collect();
        let sections =
            [("checked", &checked), ("notes", &self.notes), ("not verified", &self.not_verified)];
        for (heading, lines) in sections.into_iter().filter(|(_, lines)| !lines.is_empty()) {
            writeln!(f, "{heading}:")?;
            lines.iter().try_for_each(|line| writeln!(f, "  - {line}"))?;
        }
        match self.findings.len() {
            0 => write!(f, "passed"),
            limits::FINDINGS => write!(f, "rejected: stopped at {} findings", limits::FINDINGS),
            found => write!(f, "rejected: {}", count(found, "finding")),
        }
    }
}
