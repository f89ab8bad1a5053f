//! Holds each line of `visits.jsonl` against the experiment, the other visits and its own clock.

use crate::experiment::Design;
use crate::findings::{Check, Finding, Findings, Location, count, quote};
use crate::format::{Attempt, Case, EXPERIMENT, Fingerprints, Kind, Operand, VISITS, Visit};
use crate::{json, limits, statistics};
use std::collections::BTreeMap;

/// What the figures need of one visit.
pub struct Timing {
    line: usize,
    /// Nanoseconds for one call.
    pub time: f64,
    pub is_flagged: bool,
    pub total_ns: u64,
    pub total_calls: u64,
}

/// Every visit that the design calls for, each with sound samples.
pub struct Records {
    /// By turn.
    pub timings: Vec<Timing>,
    /// By case that has a `tilex` arm: the first line that gives its outputs, and those.
    pub outputs: BTreeMap<usize, (usize, Fingerprints)>,
}

/// Gives nothing if the figures cannot be formed.
pub fn check(
    design: &Design,
    text: &[u8],
    findings: &mut Findings,
) -> Result<Option<Records>, Finding> {
    let mut reader = Reader {
        design,
        findings,
        place: Location::file(VISITS),
        line: 0,
        timings: BTreeMap::new(),
        outputs: BTreeMap::new(),
        last_turn: None,
        clock: None,
        is_sound: true,
    };
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        reader.read(line)?;
        if reader.findings.is_full() {
            return Ok(None);
        }
    }
    reader.find_gaps();
    let Reader { timings, outputs, is_sound, .. } = reader;
    Ok(is_sound.then(|| Records { timings: timings.into_values().collect(), outputs }))
}

struct Reader<'a> {
    design: &'a Design<'a>,
    findings: &'a mut Findings,
    place: Location,
    line: usize,
    timings: BTreeMap<usize, Timing>,
    outputs: BTreeMap<usize, (usize, Fingerprints)>,
    last_turn: Option<usize>,
    /// The latest reading.
    clock: Option<u64>,
    is_sound: bool,
}

impl Reader<'_> {
    fn add(&mut self, check: Check, field: &str, why: impl std::fmt::Display) {
        self.is_sound &= !matches!(check, Check::Coverage | Check::Sample);
        let place = if field.is_empty() { self.place.clone() } else { self.place.field(field) };
        self.findings.add(check, place, why);
    }

    fn read(&mut self, line: &[u8]) -> Result<(), Finding> {
        self.line += 1;
        self.place.line = Some(self.line);
        let refuse = |why: &str| Err(self.place.clone().finding(Check::Format, why));
        if line.len() > limits::LINE_BYTES {
            return refuse(&format!("is past the limit of {} MiB", limits::LINE_BYTES >> 20));
        } else if !line.ends_with(b"\n") {
            return refuse("is cut short; get a whole copy of the bundle");
        } else if line.trim_ascii().is_empty() {
            return refuse("is blank");
        }
        let visit: Visit = json::parse(line, self.place.clone())?;
        let experiment = self.design.experiment;
        if visit.boundary != experiment.boundary {
            let why =
                format!("is {}, but {EXPERIMENT} has {}", visit.boundary, experiment.boundary);
            self.add(Check::Boundary, "boundary", why);
        }
        let timing = self.time(&visit);
        let Some((case, arm)) = self.file_in_turn(&visit, timing) else { return Ok(()) };
        let (case, index, arm) = (&experiment.cases[case], case, &experiment.cases[case].arms[arm]);
        if visit.code != arm.code.digest {
            let why = format!("is {}, but the arm's code is {}", visit.code, arm.code.path());
            self.add(Check::Artifact, "code", why);
        }
        self.check_inputs(case, &visit);
        self.check_counts(case, arm.kind, &visit);
        self.check_outputs(index, arm.kind, visit.outputs);
        Ok(())
    }

    /// Gives the case and the arm, if the design has such a visit.
    fn file_in_turn(&mut self, visit: &Visit, timing: Timing) -> Option<(usize, usize)> {
        let design = self.design;
        let mut unknown = |field, value: String| {
            self.add(Check::Coverage, field, format!("{EXPERIMENT} has no {field} {value}"));
            None
        };
        let (case, arm) = (design.cases.get(&*visit.case), design.arms.get(&*visit.arm));
        let Some(&case) = case else { return unknown("case", quote(&visit.case)) };
        let Some(&arm) = arm else { return unknown("arm", quote(&visit.arm)) };
        if visit.round >= design.rounds as u64 {
            return unknown("round", visit.round.to_string());
        }
        let turn = design.turn(case, visit.round as usize, arm);
        if let Some(Timing { line, .. }) = self.timings.insert(turn, timing) {
            let why = format!("repeats the visit of line {line}: {}", design.describe(turn));
            self.add(Check::Coverage, "", why);
        } else if let Some(last) = self.last_turn.filter(|&last| last > turn) {
            let (this, last) = (design.describe(turn), design.describe(last));
            self.add(Check::Coverage, "", format!("is out of order: {this} comes before {last}"));
        }
        self.last_turn = Some(turn);
        Some((case, arm))
    }

    fn find_gaps(&mut self) {
        let present = self.timings.iter().map(|(&turn, timing)| (turn, timing.line));
        let mut next = 0;
        for (turn, line) in present.chain([(self.design.visits(), self.line + 1)]) {
            if turn > next && !self.findings.is_full() {
                let first = self.design.describe(next);
                let why = match turn - next {
                    1 => format!("a visit is missing here: {first}"),
                    several => format!("{several} visits are missing here, from {first}"),
                };
                self.findings.add(Check::Coverage, self.place.line(line), why);
            }
            self.is_sound &= turn == next;
            next = turn + 1;
        }
    }

    fn check_inputs(&mut self, case: &Case, visit: &Visit) {
        let inputs = || case.tensors.iter().filter(|tensor| tensor.is_input());
        if !has_exactly(&visit.inputs, inputs()) {
            return self.add(Check::Input, "inputs", "must name exactly the case's inputs");
        }
        for input in inputs() {
            let given = visit.inputs[&input.name];
            if let Some(expected) = input.fingerprint.filter(|&expected| expected != given) {
                let why = format!("is {given}, but {EXPERIMENT} has {expected}");
                self.add(Check::Input, &format!("inputs.{}", input.name), why);
            }
        }
    }

    fn check_counts(&mut self, case: &Case, kind: Kind, visit: &Visit) {
        let outputs = || case.tensors.iter().filter(|tensor| tensor.is_output());
        let checked = outputs().filter(|_| kind != Kind::Traffic);
        let elements: u128 = checked.map(|output| u128::from(output.elements())).sum();
        let each_side = u128::from(self.design.experiment.protocol.guards);
        let guards = 2 * each_side * outputs().count() as u128;
        for (when, counts) in [("before", &visit.before), ("after", &visit.after)] {
            if u128::from(counts.elements) != elements {
                let why = format!("is {}, but there are {elements} to check", counts.elements);
                self.add(Check::Oracle, &format!("{when}.elements"), why);
            }
            if u128::from(counts.guards) != guards {
                let why = format!("is {}, but the outputs have {guards}", counts.guards);
                self.add(Check::Oracle, &format!("{when}.guards"), why);
            }
        }
    }

    fn check_outputs(&mut self, case: usize, kind: Kind, given: Fingerprints) {
        let tensors = self.design.experiment.cases[case].tensors.iter();
        if !has_exactly(&given, tensors.filter(|each| each.is_output() && kind != Kind::Traffic)) {
            return self.add(Check::Output, "outputs", "must name exactly the arm's outputs");
        }
        if kind == Kind::Tilex {
            let (line, first) = self.outputs.entry(case).or_insert((self.line, given.clone()));
            if let Some((name, digest)) = given.iter().find(|&(name, each)| first[name] != *each) {
                let why = format!("is {digest}, but line {line} has {}", first[name]);
                self.add(Check::Output, &format!("outputs.{name}"), why);
            }
        }
    }

    /// The result means nothing once a sample has been found at fault.
    fn time(&mut self, visit: &Visit) -> Timing {
        let mut timing =
            Timing { line: self.line, time: 0.0, is_flagged: false, total_ns: 0, total_calls: 0 };
        if visit.calls == 0 {
            self.add(Check::Sample, "calls", "must be at least 1");
        }
        if !(1..=3).contains(&visit.attempts.len()) {
            self.add(Check::Sample, "attempts", "must be one to three");
            return timing;
        }
        for (index, attempt) in visit.attempts.iter().enumerate() {
            if !self.check_readings(attempt, index) {
                continue;
            }
            let is_last = index + 1 == visit.attempts.len();
            timing.is_flagged = statistics::is_dispersed(&attempt.ns);
            if index < 2 && timing.is_flagged == is_last {
                let why = match is_last {
                    true => "is dispersed, so it had to be taken again",
                    false => "is not dispersed, so it could not be taken again",
                };
                self.add(Check::Sample, &format!("attempts[{index}]"), why);
            }
            let samples: Vec<f64> = attempt.ns.iter().map(|&ns| ns as f64).collect();
            timing.time = statistics::median(&samples) / visit.calls as f64;
            timing.total_ns = timing.total_ns.saturating_add(attempt.ns.iter().sum());
            let calls = visit.calls.saturating_mul(samples.len() as u64);
            timing.total_calls = timing.total_calls.saturating_add(calls);
        }
        timing
    }

    /// Whether the attempt has samples, and they are the steps of its clock.
    fn check_readings(&mut self, Attempt { clock, ns }: &Attempt, index: usize) -> bool {
        let protocol = &self.design.experiment.protocol;
        let field = |name: &str| format!("attempts[{index}].{name}");
        if ns.len() as u64 != protocol.batches || clock.len() != ns.len() + 1 || ns.is_empty() {
            let (samples, readings) = (count(ns.len(), "sample"), count(clock.len(), "reading"));
            let why = format!("has {samples} and {readings} for {} batches", protocol.batches);
            self.add(Check::Sample, &format!("attempts[{index}]"), why);
            return false;
        }
        let last = self.clock.replace(clock[ns.len()]);
        let warm_up = if index == 0 { protocol.warmup_ms.saturating_mul(1_000_000) } else { 0 };
        match last.map(|last| clock[0].checked_sub(last)) {
            Some(None) => self.add(Check::Sample, &field("clock[0]"), "the clock runs backwards"),
            Some(Some(gap)) if gap < warm_up => {
                let why = format!("leaves {gap} ns for a warm-up of {} ms", protocol.warmup_ms);
                self.add(Check::Sample, &field("clock[0]"), why);
            }
            _ => {}
        }
        let step = |at: usize| i128::from(clock[at + 1]) - i128::from(clock[at]);
        let Some(at) = (0..ns.len()).find(|&at| step(at) != ns[at].into() || ns[at] == 0) else {
            return true;
        };
        let why = match ns[at] {
            0 => "must be at least 1".into(),
            sample => format!("is {sample}, but its clock readings are {} apart", step(at)),
        };
        self.add(Check::Sample, &field(&format!("ns[{at}]")), why);
        false
    }
}

fn has_exactly<'a>(given: &Fingerprints, tensors: impl Iterator<Item = &'a Operand>) -> bool {
    let mut names: Vec<&String> = tensors.map(|tensor| &tensor.name).collect();
    names.sort();
    given.keys().eq(names)
}
