//! An experiment: read, checked, and narrowed to what the command line asks for.

mod built_in;
mod case;
mod quick_look;
mod syntax;

pub use case::{Case, Tensor, tolerance};
pub use quick_look::QuickLook;
pub use syntax::Peer;

use crate::boundary::{BoundaryName, Pace};
use crate::error::{list, refuse};
use crate::{Compiler, Error, KernelSource, Result};
use serde::{Deserialize, Serialize};
use std::io::Read;
use std::path::{Path, PathBuf};
use syntax::{Cases, File, Settings};
use tilex_runtime::Threads;

const FILE_BYTES: u64 = 1 << 20;
const CASES_LIMIT: usize = 1000;
const ARMS_LIMIT: usize = 64;
const ROUNDS_LIMIT: usize = 1000;

/// What the command line changes about an experiment.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Keeps the cases that are in one of these groups, or have one of these in their name.
    pub cases: Vec<String>,
    pub arms: Vec<String>,
    pub is_quick: bool,
    pub repeats: Option<usize>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Comparison {
    pub arm: String,
    pub baseline: String,
}

pub struct Experiment {
    pub(crate) name: String,
    pub(crate) definition: String,
    pub(crate) boundary: BoundaryName,
    pub(crate) pace: Pace,
    pub(crate) repeats: usize,
    pub(crate) arms: Vec<Arm>,
    pub(crate) comparisons: Vec<Comparison>,
    pub(crate) cases: Vec<Case>,
    pub(crate) omitted: Vec<String>,
}

pub struct Arm {
    pub name: String,
    pub subject: Subject,
}

/// A user's own Python function, and the text of its file.
#[derive(Clone, PartialEq, Eq, Serialize)]
pub struct TorchFunction {
    pub path: String,
    pub text: String,
    pub name: String,
}

impl TorchFunction {
    fn read(word: &str, folder: &Path) -> Result<Self> {
        let Some((file, name)) = word.rsplit_once(':').filter(|(_, name)| !name.is_empty()) else {
            refuse!("`{word}` names no function; write FILE.py:FUNCTION");
        };
        let path = folder.join(file);
        let path = path.canonicalize().map_err(Error::io("read", &path))?;
        Ok(Self { text: read(&path)?, path: path.to_string_lossy().into(), name: name.into() })
    }
}

/// What an arm times. Of several plans or peers, a pilot run keeps the fastest.
pub enum Subject {
    Tilex { plans: Vec<String>, backend: Option<String>, threads: Threads, is_open: bool },
    Peers(Vec<Peer>),
    Library { path: PathBuf, symbol: String },
}

impl Experiment {
    /// The names that [`load`](Self::load) knows, as a list to show.
    pub fn built_in_names() -> String {
        built_in::names(built_in::EXPERIMENTS)
    }

    /// Whether `word` is for [`load`](Self::load), and not a kernel.
    pub fn is_named_by(word: &Path) -> bool {
        word.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
            || built_in::find(built_in::EXPERIMENTS, &word.to_string_lossy()).is_some()
    }

    /// Reads a built-in experiment or a file.
    pub fn load(word: &Path, selection: &Selection, compiler: &dyn Compiler) -> Result<Self> {
        let text = match built_in::find(built_in::EXPERIMENTS, &word.to_string_lossy()) {
            Some(text) => text.into(),
            None => read(word)?,
        };
        let name = word.file_stem().unwrap_or_default().to_string_lossy();
        let folder = word.parent().unwrap_or(Path::new(""));
        Self::parse(&name, text, folder, selection, compiler)
            .map_err(|error| error.within(word.display()))
    }

    /// Whether it has a single case, and a plan that could be the fastest there.
    pub fn has_one_winner(&self) -> bool {
        let is_tilex = |arm: &Arm| matches!(arm.subject, Subject::Tilex { .. });
        self.cases.len() == 1 && self.arms.iter().any(is_tilex)
    }

    /// The plan files that its arms follow, and the files of its torch functions.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let plans = self.arms.iter().flat_map(|arm| match &arm.subject {
            Subject::Tilex { plans, .. } => &plans[..],
            _ => &[],
        });
        let functions = self.cases.iter().filter_map(|case| Some(&case.torch.as_ref()?.path));
        plans.filter(|plan| is_plan_file(plan)).chain(functions).map(Path::new)
    }

    fn parse(
        name: &str,
        definition: String,
        folder: &Path,
        selection: &Selection,
        compiler: &dyn Compiler,
    ) -> Result<Self> {
        let file = File::parse(&definition)?;
        let arm = |written: &syntax::Arm| match subject(&file, written, folder) {
            Ok(subject) => Ok(Arm { name: written.name.clone(), subject }),
            Err(error) => Err(error.within(format_args!("the arm `{}`", written.name))),
        };
        let pace = file.pace.unwrap_or(file.boundary.standard_pace());
        let mut experiment = Self {
            name: file.name.clone().unwrap_or(name.into()),
            boundary: file.boundary,
            pace: if selection.is_quick { Pace::QUICK } else { pace },
            repeats: selection.repeats.or(file.repeats).unwrap_or(1),
            arms: file.arm.iter().map(arm).collect::<Result<_>>()?,
            comparisons: comparisons(&file)?,
            cases: cases(&file, folder, compiler)?,
            omitted: Vec::new(),
            definition,
        };
        experiment.narrow(selection)?;
        experiment.check_protocol()?;
        Ok(experiment)
    }

    fn narrow(&mut self, selection: &Selection) -> Result<()> {
        let fits =
            |case: &Case, word: &String| case.name.contains(word) || case.groups.contains(word);
        let is_idle = |word: &&String| !self.cases.iter().any(|case| fits(case, word));
        if let Some(word) = selection.cases.iter().find(is_idle) {
            let names = list(self.cases.iter().map(|case| &case.name));
            refuse!("no case or group matches `{word}`; the cases are {names}");
        }
        let arms = || self.arms.iter().map(|arm| &arm.name);
        if let Some(word) = selection.arms.iter().find(|word| arms().all(|name| name != *word)) {
            refuse!("there is no arm called `{word}`; the arms are {}", list(arms()));
        }
        let keeps = |name: &String| selection.arms.is_empty() || selection.arms.contains(name);
        let is_unwanted = |case: &mut Case| {
            !selection.cases.is_empty() && !selection.cases.iter().any(|word| fits(case, word))
        };
        self.omitted.extend(self.cases.extract_if(.., is_unwanted).map(|case| case.name));
        self.omitted.extend(self.arms.extract_if(.., |arm| !keeps(&arm.name)).map(|arm| arm.name));
        self.comparisons.retain(|pair| keeps(&pair.arm) && keeps(&pair.baseline));
        Ok(())
    }

    fn check_protocol(&self) -> Result<()> {
        let Pace { warmup_ms, batches, batch_ms } = self.pace;
        if warmup_ms > 10_000 || !(3..=100).contains(&batches) || !(1..=10_000).contains(&batch_ms)
        {
            refuse!(
                "`pace` takes `warmup_ms` up to 10000, `batches` from 3 to 100, and `batch_ms` \
                 from 1 to 10000"
            );
        }
        let most = ROUNDS_LIMIT / self.boundary.orders(self.arms.len()).len();
        if !(1..=most).contains(&self.repeats) {
            refuse!("`repeats` must be from 1 to {most}, for at most {ROUNDS_LIMIT} rounds");
        }
        // These keep a bundle within what `audit` reads.
        let (cases, arms, pairs) = (self.cases.len(), self.arms.len(), self.comparisons.len());
        let rounds = cases * self.repeats * self.boundary.orders(arms).len();
        let sizes = [
            ("arms over all cases", cases * arms, 4_000),
            ("samples", rounds * arms * batches, 500_000),
            ("paired ratios", rounds * pairs, 50_000),
        ];
        if let Some((what, count, limit)) = sizes.iter().find(|(_, count, limit)| count > limit) {
            refuse!("it has {count} {what}, past the limit of {limit}; split it");
        }
        Ok(())
    }
}

fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read = |file: std::fs::File| file.take(FILE_BYTES + 1).read_to_end(&mut bytes);
    std::fs::File::open(path).and_then(read).map_err(Error::io("read", path))?;
    if bytes.len() as u64 > FILE_BYTES {
        refuse!("{} is past the limit of 1 MiB; split it", path.display());
    }
    String::from_utf8(bytes)
        .map_err(|_| Error(format!("{} is not UTF-8; save it as UTF-8", path.display())))
}

fn subject(file: &File, arm: &syntax::Arm, folder: &Path) -> Result<Subject> {
    let syntax::Arm { plan, backend, threads, open, best_of, peers, library, symbol, .. } = arm;
    let is_tilex = [plan.is_some(), backend.is_some(), threads.is_some(), open.is_some()];
    let is_tilex = is_tilex.contains(&true) || best_of.is_some();
    let boundary = file.boundary;
    match (peers, library, symbol) {
        (Some(peers), None, None) if !is_tilex => {
            if let Some(peer) = peers.iter().find(|peer| peer.boundary() != boundary) {
                let (name, wanted) = (peer.name(), peer.boundary());
                refuse!("{name} is timed at the `{wanted}` boundary, not at `{boundary}`");
            }
            if peers.is_empty() || peers.len() > 1 && peers.contains(&Peer::Traffic) {
                refuse!("`peers` takes one or more peers, or `traffic` alone");
            }
            Ok(Subject::Peers(peers.clone()))
        }
        (None, Some(_), Some(_)) if boundary == BoundaryName::Runtime => {
            refuse!("a library is timed at the `native` or `host` boundary, not at `runtime`")
        }
        (None, Some(path), Some(symbol)) if !is_tilex => {
            Ok(Subject::Library { path: folder.join(path), symbol: symbol.clone() })
        }
        (None, None, None) => {
            let threads = Threads::new(threads.or(file.threads).unwrap_or(1))?;
            if threads != Threads::ONE && boundary != BoundaryName::Runtime {
                refuse!("the `{boundary}` boundary has one thread; use `runtime` for more");
            }
            let plans = match (plan, best_of) {
                (_, None) => vec![plan.clone().unwrap_or_default()],
                (None, Some(plans)) if !plans.is_empty() => plans.clone(),
                _ => refuse!("give either `plan`, or one or more plans in `best_of`"),
            };
            let locate = |plan: String| match is_plan_file(&plan) {
                true => folder.join(plan).to_string_lossy().into(),
                false => plan,
            };
            let (plans, backend) = (plans.into_iter().map(locate).collect(), backend.clone());
            Ok(Subject::Tilex { plans, backend, threads, is_open: *open == Some(true) })
        }
        _ => refuse!("give `peers`, or `library` with `symbol`, or tilex's keys, and no mixture"),
    }
}

fn is_plan_file(plan: &str) -> bool {
    plan.to_ascii_lowercase().ends_with(".json")
}

/// By default each arm is compared with the first.
fn comparisons(file: &File) -> Result<Vec<Comparison>> {
    let names: Vec<_> = file.arm.iter().map(|arm| &arm.name).collect();
    if !(1..=ARMS_LIMIT).contains(&names.len()) {
        refuse!("it has {} [[arm]] tables, and needs from 1 to {ARMS_LIMIT}", names.len());
    }
    if let Some(at) = (0..names.len()).find(|&at| names[..at].contains(&names[at])) {
        refuse!("two arms are called `{}`; rename one", names[at]);
    }
    let mut pairs: Vec<_> = file.comparisons.iter().map(<[_; 2]>::each_ref).collect();
    if pairs.is_empty() {
        pairs.extend(names[1..].iter().map(|&arm| [arm, names[0]]));
    }
    let mut comparisons = Vec::new();
    for [arm, baseline] in pairs {
        if arm == baseline || !names.contains(&arm) || !names.contains(&baseline) {
            refuse!("cannot compare `{arm}` with `{baseline}`; name two of {}", list(&names));
        }
        let comparison = Comparison { arm: arm.clone(), baseline: baseline.clone() };
        if !comparisons.contains(&comparison) {
            comparisons.push(comparison);
        }
    }
    Ok(comparisons)
}

fn cases(file: &File, folder: &Path, compiler: &dyn Compiler) -> Result<Vec<Case>> {
    let mut written = Vec::new();
    for suite in &file.suites {
        let Some(text) = built_in::find(built_in::SUITES, suite) else {
            refuse!("there is no suite `{suite}`; there are {}", built_in::names(built_in::SUITES));
        };
        let grouped = |cases| Cases { groups: vec![suite.clone()], ..cases };
        written.extend(File::parse(text)?.case.into_iter().map(grouped));
    }
    let count: usize = written.iter().chain(&file.case).map(|each| each.shapes.len().max(1)).sum();
    if count > CASES_LIMIT {
        refuse!("it has {count} cases, past the limit of {CASES_LIMIT}; split it");
    }
    let (mut cases, no_shape) = (Vec::new(), [Settings::new()]);
    for each in written.iter().chain(&file.case) {
        let source = source(&each.kernel, folder, compiler)?;
        let torch =
            each.torch.as_deref().map(|word| TorchFunction::read(word, folder)).transpose()?;
        for shape in if each.shapes.is_empty() { &no_shape[..] } else { &each.shapes } {
            let case = Case::new(&source, each, shape, torch.clone(), compiler)
                .map_err(|error| error.within(format_args!("the kernel `{}`", source.kernel)))?;
            if !each.order.is_empty() && file.boundary != BoundaryName::Host {
                refuse!("`order` is for the `host` boundary; the others take row-major tensors");
            }
            add(&mut cases, case)?;
        }
    }
    if cases.is_empty() {
        refuse!("it has no cases; add a [[case]] table or `suites`");
    }
    Ok(cases)
}

/// A case that two suites share is timed once, and counts in both.
fn add(cases: &mut Vec<Case>, mut case: Case) -> Result<()> {
    let groups = std::mem::take(&mut case.groups);
    let at = cases.iter().position(|other| other.name == case.name).unwrap_or(cases.len());
    let is_same = |other: &Case| {
        (&other.source, &other.operation, &other.torch)
            == (&case.source, &case.operation, &case.torch)
            && (other.settings(), &other.tensors) == (case.settings(), &case.tensors)
    };
    match cases.get(at) {
        None => cases.push(case),
        Some(other) if is_same(other) => {}
        Some(_) => refuse!(
            "two different cases are called `{}`; give them a `name`, in which {{N}} stands for \
             the value of N",
            case.name
        ),
    }
    for group in groups {
        if !cases[at].groups.contains(&group) {
            cases[at].groups.push(group);
        }
    }
    Ok(())
}

fn source(kernel: &str, folder: &Path, compiler: &dyn Compiler) -> Result<KernelSource> {
    if let Some((file, kernel)) = kernel.split_once(':')
        && let Some(text) = built_in::find(built_in::KERNELS, file)
    {
        let (file, text, kernel) = (file.into(), text.into(), kernel.into());
        return Ok(KernelSource { file, text, kernel, is_built_in: true });
    }
    compiler.source(kernel, folder)
}

#[cfg(test)]
pub(crate) mod tests;
