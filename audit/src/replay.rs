//! Regenerates the inputs, has the archived code run, and compares fingerprints.

use crate::digest::Digest;
use crate::experiment::Design;
use crate::findings::{Check, Finding, Findings, Location, printable, quote};
use crate::folder::Folder;
use crate::format::{Arm, Artifact, Boundary, Case, EXPERIMENT, Fingerprints, Kind, Machine, Slot};
use crate::tensor::Tensor;
use crate::verdict::Progress;
use crate::visits::Records;
use crate::{inputs, json, limits};
use serde::de::IgnoredAny;
use std::collections::BTreeMap;

/// Runs a bundle's code.
pub trait Runner {
    /// Why machine code that was made for `machine` cannot run here, if it cannot.
    fn objection(&self, machine: &Machine) -> Option<String>;

    /// The version of the numerics by which it interprets a [`Program::Source`].
    fn numerics(&self) -> u32;

    /// Calls the program once. `tensors` are its tensor parameters, in declared order.
    fn run(&self, job: &Job, tensors: &mut [Tensor]) -> Result<(), String>;
}

pub struct Job<'a> {
    pub program: Program<'a>,
    /// The processor time after which to give up.
    pub seconds: u64,
}

/// The three ways to replay in `docs/bundle.md`.
pub enum Program<'a> {
    Object { bytes: &'a [u8], slots: &'a [Slot], phases: usize },
    Library { bytes: &'a [u8], open_dims: &'a [i64] },
    Source { text: &'a str, kernel: &'a str, set: &'a BTreeMap<String, String> },
}

pub fn replay(
    design: &Design,
    records: &Records,
    folder: &Folder,
    runner: &dyn Runner,
    findings: &mut Findings,
    progress: &mut Progress,
) -> Result<(), Finding> {
    let experiment = design.experiment;
    progress.objection = runner.objection(&experiment.machine);
    let runs_here = progress.objection.is_none() && experiment.boundary != Boundary::Device;
    let (recorded, own) = (experiment.numerics(), runner.numerics().to_string());
    for (index, case) in experiment.cases.iter().enumerate() {
        let place = Location::file(EXPERIMENT).field(format!("cases[{index}]"));
        let mut bench = match Bench::new(case, &place, folder, runner) {
            Ok(bench) => bench,
            Err(finding) => {
                findings.push(finding);
                continue;
            }
        };
        progress.counts.inputs += case.tensors.iter().filter(|each| each.is_input()).count();
        let Some((line, expected)) = records.outputs.get(&index) else { continue };
        let mut judge = |field: String, what: String, outcome: Result<(), String>| {
            if let Err(why) = outcome {
                let why = format!("in case {}, {what} {why}", quote(&case.name));
                findings.add(Check::Replay, place.field(field), why);
            }
        };
        let mut arms_left = 0;
        for (position, arm) in case.arms.iter().enumerate().filter(|(_, a)| a.kind == Kind::Tilex) {
            if runs_here && matches!(arm.code.extension(), "o" | "so") {
                let time = records.timings[design.turn(index, 0, position)].time;
                let run = bench.run_code(arm, patience(time, arm.threads))?;
                let outcome = run.and_then(|()| bench.compare(expected, *line));
                judge(
                    format!("arms[{position}].code"),
                    format!("arm {}", quote(&arm.name)),
                    outcome,
                );
                progress.counts.replayed += 1;
            } else {
                arms_left += 1;
            }
        }
        if arms_left > 0 {
            let outcome = bench.interpret()?.and_then(|()| bench.compare(expected, *line));
            // Under other numerics, equal bits still confirm the visits, but unequal ones refute nothing.
            if outcome.is_err() && recorded != own {
                progress.unconfirmed.push(format!(
                    "the outputs of case {}: its code cannot run here, and the interpreter does not \
                     reproduce them, as its numerics are {own} and the bundle's are {}",
                    quote(&case.name),
                    printable(recorded, 60)
                ));
            } else {
                judge("source".into(), "the interpreter".into(), outcome);
                progress.counts.interpreted += arms_left;
            }
        }
    }
    Ok(())
}

/// Far more than a slow machine or an emulator needs, but an endless loop soon ends.
fn patience(recorded_ns: f64, threads: u64) -> u64 {
    ((2.0 + 1000.0 * recorded_ns * 1e-9 * threads as f64) as u64).min(limits::REPLAY_SECONDS)
}

/// One case, with its inputs made.
struct Bench<'a> {
    case: &'a Case,
    folder: &'a Folder,
    runner: &'a dyn Runner,
    tensors: Vec<Tensor>,
}

/// The outer error ends the audit, and the inner one is what the program did.
type Replayed = Result<Result<(), String>, Finding>;

impl<'a> Bench<'a> {
    fn new(
        case: &'a Case,
        place: &Location,
        folder: &'a Folder,
        runner: &'a dyn Runner,
    ) -> Result<Self, Finding> {
        let refuse = |why: String| place.field("tensors").finding(Check::Replay, why);
        // Each tensor costs its guards too.
        let bytes: u64 = case.tensors.iter().map(|tensor| tensor.bytes().max(1 << 14)).sum();
        if bytes > limits::REPLAY_BYTES {
            let limit = limits::REPLAY_BYTES >> 30;
            return Err(refuse(format!(
                "have {bytes} bytes, past a replay's limit of {limit} GiB"
            )));
        }
        let mut tensors = Vec::new();
        for (index, operand) in case.tensors.iter().enumerate() {
            let mut tensor = Tensor::spoiled(operand)
                .ok_or_else(|| refuse(format!("need {bytes} bytes, which this machine lacks")))?;
            if let Some((fill, claimed)) = operand.fill.zip(operand.fingerprint) {
                inputs::generate(fill, operand.dtype, tensor.bytes_mut());
                let actual = tensor.fingerprint();
                if actual != claimed {
                    let why = format!("is {claimed}, but the tensor's `fill` gives {actual}");
                    let field = format!("tensors[{index}].fingerprint");
                    return Err(place.field(field).finding(Check::Input, why));
                }
            }
            tensors.push(tensor);
        }
        Ok(Self { case, folder, runner, tensors })
    }

    fn run_code(&mut self, arm: &Arm, seconds: u64) -> Replayed {
        #[derive(serde::Deserialize)]
        struct Plan {
            phases: Vec<IgnoredAny>,
        }
        let (bytes, case) = (&self.read(&arm.code)?, self.case);
        let sizes = arm.open.iter().filter_map(|name| case.set.get(name)?.parse().ok());
        let open_dims = &Vec::from_iter(sizes);
        let program = match &arm.plan {
            Some(path) if arm.code.extension() == "o" => {
                let plan: Plan = json::parse(&self.read(path)?, Location::file(path.path()))?;
                Program::Object { bytes, slots: &case.slots, phases: plan.phases.len() }
            }
            _ => Program::Library { bytes, open_dims },
        };
        Ok(self.run(&Job { program, seconds }))
    }

    fn interpret(&mut self) -> Replayed {
        let Case { source, kernel, set, .. } = self.case;
        let bytes = self.read(source)?;
        let Ok(text) = str::from_utf8(&bytes) else { return Ok(Err("needs UTF-8 text".into())) };
        let program = Program::Source { text, kernel, set };
        Ok(self.run(&Job { program, seconds: limits::REPLAY_SECONDS }))
    }

    /// Checks the digest again, so that only the audited bytes are ever run.
    fn read(&self, artifact: &Artifact) -> Result<Vec<u8>, Finding> {
        let bytes = self.folder.read(artifact.path())?;
        if Digest::of(&bytes) != artifact.digest {
            let place = Location::file(artifact.path());
            return Err(place.finding(Check::Artifact, "changed during the audit"));
        }
        Ok(bytes)
    }

    fn run(&mut self, job: &Job) -> Result<(), String> {
        for (tensor, operand) in self.tensors.iter_mut().zip(&self.case.tensors) {
            if tensor.is_output {
                tensor.spoil();
                if let Some(fill) = operand.fill {
                    inputs::generate(fill, operand.dtype, tensor.bytes_mut());
                }
            }
        }
        self.runner.run(job, &mut self.tensors)
    }

    fn compare(&self, expected: &Fingerprints, line: usize) -> Result<(), String> {
        for tensor in self.tensors.iter().filter(|tensor| tensor.is_output) {
            let name = quote(&tensor.name);
            if !tensor.has_intact_guards() {
                return Err(format!("wrote outside {name}"));
            }
            let (actual, expected) = (tensor.fingerprint(), expected[&tensor.name]);
            if actual != expected {
                return Err(format!(
                    "gives {name} the fingerprint {actual}, but the visit on line {line} has \
                     {expected}"
                ));
            }
        }
        Ok(())
    }
}
