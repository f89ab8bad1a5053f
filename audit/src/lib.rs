//! Checks a bundle of measurements against `docs/bundle.md`, and against itself.
//!
//! It shares no code with what wrote the bundle, and trusts nothing in it. It reads only inside the
//! folder. It runs nothing itself: for a replay, the caller lends a [`Runner`].

mod checksums;
mod digest;
mod experiment;
mod figure;
mod findings;
mod folder;
mod format;
mod inputs;
mod json;
mod limits;
mod orders;
mod replay;
mod report;
mod statistics;
mod summary;
mod tensor;
mod verdict;
mod visits;

pub use digest::Digest;
pub use findings::{Check, Finding, Location};
pub use format::{Machine, Slot};
pub use replay::{Job, Program, Runner};
pub use tensor::{DType, Tensor};
pub use verdict::{Counts, Verdict};

use findings::Findings;
use folder::Folder;
use format::{EXPERIMENT, Experiment};
use std::path::Path;
use verdict::{Progress, Stage};

/// What to check beyond the bundle's agreement with itself.
#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    /// The root digest that was published.
    pub expect: Option<Digest>,
    /// Replays the bundle with this, provided that every other check passes.
    pub replay: Option<&'a dyn Runner>,
}

/// Audits the bundle in `folder`. Whatever is wrong, down to a missing folder, is a finding.
pub fn audit(folder: &Path, options: Options) -> Verdict {
    let (mut findings, mut progress) = (Findings::default(), Progress::default());
    if let Err(refusal) = examine(folder, options, &mut findings, &mut progress) {
        findings.push(refusal);
    }
    Verdict::new(findings, progress, options)
}

/// Goes on past a finding for as long as the later checks mean something, so that an edit is named
/// for what it is and not only as a wrong checksum.
fn examine(
    path: &Path,
    options: Options,
    findings: &mut Findings,
    progress: &mut Progress,
) -> Result<(), Finding> {
    let folder = Folder::open(path)?;
    let definition = folder.read(EXPERIMENT)?;
    format::refuse_other_versions(&definition)?;
    let Some(files) = checksums::read_files(&folder, &definition, findings)? else { return Ok(()) };
    progress.root = Some(files.check(options.expect, findings));
    progress.counts.files = files.count();
    progress.stage = Stage::Files;

    let experiment: Experiment = json::parse(&definition, Location::file(EXPERIMENT))?;
    experiment::check_artifacts(&experiment, &files, findings);
    let Some(design) = experiment::check(&experiment, findings) else { return Ok(()) };
    progress.note_experiment(&experiment);
    progress.stage = Stage::Experiment;

    let Some(records) = visits::check(&design, &files.visits, findings)? else { return Ok(()) };
    progress.note_visits(&records);
    progress.stage = Stage::Visits;

    let figures = summary::recompute(&design, &records);
    progress.counts.figures = summary::check(&figures, &files.summary, findings)?;
    progress.counts.report_figures = report::check(&figures, &files.report, findings)?;
    progress.stage = Stage::Figures;

    if let Some(runner) = options.replay.filter(|_| findings.is_empty()) {
        replay::replay(&design, &records, &folder, runner, findings, progress)?;
        progress.stage = Stage::Replay;
    }
    Ok(())
}
