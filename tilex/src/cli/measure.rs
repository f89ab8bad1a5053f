//! `tilex measure`.

use super::measured::ThisCompiler;
use super::syntax::Replacing;
use super::{Failure, Outcome, print, spec};
use crate::wording::printable;
use crate::{Error, ErrorKind, Setting};
use clap::Args;
use std::path::{Path, PathBuf};
use tilex_measure::{Bundle, Destination, Experiment, QuickLook, Selection, Session};
use tilex_runtime::files::{Kind, Seal, commit};

#[derive(Args)]
#[command(after_help = format!("\
Built-in experiments: {}, models

Examples:
  tilex measure layout -o results
  tilex measure peers --cases rmsnorm --quick
  tilex measure k.tile --set R=64 --set N=256 --vary layout,distribution
  tilex measure k.tile --set R=64 --set N=256 --torch mine.py:reference",
    Experiment::built_in_names()))]
pub struct Measure {
    /// A built-in experiment, a .toml file, or a kernel to take a quick look at
    #[arg(required_unless_present = "show")]
    experiment: Option<PathBuf>,

    /// Write a bundle to this folder: samples, code and an HTML report, for `tilex audit` to check
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,

    #[command(flatten)]
    replacing: Replacing,

    /// Keep only the cases that have one of these in their name, or are in such a group
    #[arg(long, value_name = "TEXT,...", value_delimiter = ',')]
    cases: Vec<String>,

    /// Keep only this arm. May be repeated
    #[arg(long, value_name = "NAME")]
    arm: Vec<String>,

    /// Make each visit last about 20 ms. The bundle says that its protocol is not the standard one
    #[arg(long)]
    quick: bool,

    /// Go through the orders of the arms this many times
    #[arg(long, value_name = "N")]
    repeats: Option<usize>,

    /// Compile every arm, which caches the peers' libraries, and time nothing
    #[arg(long, conflicts_with_all = ["output", "save_plan"])]
    prepare: bool,

    /// Save the plan of the fastest tilex arm, for --plan. Needs a single case
    #[arg(long, value_name = "FILE.json")]
    save_plan: Option<PathBuf>,

    /// Print the tables of a bundle, as Markdown, and time nothing
    #[arg(long, value_name = "DIR", exclusive = true)]
    show: Option<PathBuf>,

    #[command(flatten)]
    look: Look,
}

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "For a kernel")]
struct Look {
    /// Give a dim, dtype variable or scalar its value. Every dim needs one
    #[arg(long, value_name = "NAME=VALUE", value_parser = spec::setting)]
    set: Vec<(String, Setting)>,

    /// Leave dims and scalars open, as in a first call from Python or Rust. By default they are bound, as a hot shape's dims are
    #[arg(long)]
    open: bool,

    /// Add an arm for each combination of these factors' values
    #[arg(long, value_name = "FACTOR,...", value_delimiter = ',', value_parser = clap::builder::PossibleValuesParser::new(QuickLook::factors()))]
    vary: Vec<String>,

    /// Add an arm for each of these peers
    #[arg(long, value_name = "PEER,...", value_delimiter = ',', value_parser = ["inductor", "halide", "traffic", "aten", "compile", "numpy", "onnxruntime"])]
    against: Vec<String>,

    /// What PyTorch runs for this kernel. Without --against, it is timed eagerly and under torch.compile
    #[arg(long, value_name = "FILE.py:FUNCTION")]
    torch: Option<String>,

    /// Force these factors in every tilex arm, or follow this plan file
    #[arg(long, value_name = "KEY=VALUE,...|FILE.json", value_parser = spec::plan)]
    plan: Option<String>,

    /// What compiles the kernel [default: llvm if built in, else cranelift]
    #[arg(long, value_parser = ["llvm", "cranelift"])]
    backend: Option<String>,

    /// The most threads to use [default: 1]
    #[arg(long, value_name = "N", value_parser = spec::threads)]
    threads: Option<usize>,

    /// What lies inside the clock [default: that of the peers, else runtime]
    #[arg(long, value_parser = ["runtime", "native", "host"])]
    boundary: Option<String>,
}

pub fn measure(command: &Measure) -> Outcome {
    if let Some(folder) = &command.show {
        return print(Bundle::tables_of(folder)?);
    }
    let word = command.experiment.as_deref().expect("clap requires it");
    if word == Path::new("models") {
        return models(command);
    }
    let experiment = experiment(command, word)?;
    let inputs = spec::source_file(word.as_os_str()).into_iter().chain(experiment.files());
    let rule = command.replacing.rule().reading(inputs);
    if let Some(path) = &command.save_plan {
        if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
            return Err(Failure::Usage("--save-plan writes JSON; give it a .json file".into()));
        }
        if !experiment.has_one_winner() {
            let message = "--save-plan needs a tilex arm and a single case; pick one with --cases";
            return Err(Failure::Usage(message.into()));
        }
    }
    let claim = |path| rule.claim(path, Kind::Text(Seal::field("plan")));
    let plan_file = command.save_plan.as_deref().map(claim).transpose()?;
    let output = command.output.as_deref();
    let destination = output.map(|folder| Destination::new(folder, &rule)).transpose()?;
    let session = Session::prepare(experiment, &ThisCompiler)?;
    if command.prepare {
        return print("every arm is compiled");
    }
    let bundle = session.run()?;

    // The bundle is saved even if nobody is left to read the tables, and the other way round.
    let saved = destination.map(|destination| bundle.save(&destination)).transpose();
    print(bundle.tables())?;
    if let Some((root, folder)) = saved?.zip(output) {
        let report = printable(&folder.join("report.html").to_string_lossy());
        print(format_args!("\nreport: {report}\nroot digest: {root}"))?;
    }
    if let Some((file, (arm, plan))) = plan_file.zip(bundle.fastest_plan()) {
        let saved = format!("\nsaved the plan of `{arm}` in {}", file.path().display());
        // Laid out as a report is, which leaves room for the seal beside the plan.
        let plan = String::from_utf8_lossy(plan).trim_end().replace('\n', "\n  ");
        commit([file.stage_text(&format!("{{\n  \"plan\": {plan}\n}}\n"))?])?;
        print(printable(&saved))?;
    }
    Ok(())
}

fn selection(command: &Measure) -> Selection {
    Selection {
        cases: command.cases.clone(),
        arms: command.arm.clone(),
        is_quick: command.quick,
        repeats: command.repeats,
    }
}

fn models(command: &Measure) -> Outcome {
    let threads = command.look.threads;
    let writes = command.output.is_some() || command.save_plan.is_some() || command.prepare;
    if writes || command.look != (Look { threads, ..Look::default() }) {
        return Err(Failure::Usage("`models` only prints its tables, and takes --cases, --arm, --quick, --repeats and --threads".into()));
    }
    Ok(tilex_measure::measure_models(&selection(command), threads.unwrap_or(1))?)
}

fn experiment(command: &Measure, word: &Path) -> Outcome<Experiment> {
    let selection = selection(command);
    let usage = |message: String| Err(Failure::Usage(message));
    let Look { set, open, vary, against, torch, plan, backend, threads, boundary } = &command.look;
    if Experiment::is_named_by(word) {
        if command.look != Look::default() {
            return usage(format!(
                "{} is an experiment, which has its own arms and cases; --set, --open, --vary, \
                 --against, --torch, --plan, --backend, --threads and --boundary are for a kernel",
                word.display()
            ));
        }
        return Ok(Experiment::load(word, &selection, &ThisCompiler)?);
    }
    let Some(kernel) = word.to_str() else {
        return usage(format!("a bundle cannot record {}, which is not UTF-8", word.display()));
    };
    if spec::is_name(word.as_os_str()) && spec::source(word.as_os_str(), Path::new("")).is_err() {
        return usage(format!(
            "`{kernel}` is neither a kernel (see `tilex list`) nor a built-in experiment ({})",
            Experiment::built_in_names()
        ));
    }
    spec::refuse_repeats(set)?;
    let look = QuickLook {
        kernel: kernel.into(),
        set: set.iter().map(|(name, value)| (name.clone(), value.to_string())).collect(),
        is_open: *open,
        plan: plan.clone(),
        backend: backend.clone(),
        threads: *threads,
        boundary: boundary.clone(),
        vary: vary.clone(),
        against: against.clone(),
        torch: torch.clone(),
    };
    Ok(look.experiment(&selection, &ThisCompiler)?)
}

impl From<tilex_measure::Error> for Failure {
    fn from(error: tilex_measure::Error) -> Self {
        Error::new(ErrorKind::Value, error).into()
    }
}
