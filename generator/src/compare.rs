//! Runs a case in this process. The reference is the interpreter with every dim open, and each back
//! end and each binding is held to that.

use crate::arguments::Arguments;
use crate::case::{Case, Inputs, Trial};
use crate::parameter::Parameter;
use crate::plans;
use crate::random::Random;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::time::Duration;
use tilex::{Backend, ErrorKind, Kernel, Options, Source};

/// The compiled back ends, and whether this build has each.
const BACKENDS: &[(&str, Backend, bool)] =
    &[("llvm", Backend::Llvm, cfg!(feature = "llvm")), ("cranelift", Backend::Cranelift, true)];

pub fn backends() -> impl Iterator<Item = &'static str> {
    BACKENDS.iter().filter(|(.., is_built)| *is_built).map(|(name, ..)| *name)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    /// `launches` were compared, of which `faults` ended in the same error about their data.
    Agreed {
        launches: usize,
        faults: usize,
    },
    /// Nothing could be compared, as when the front end refuses the kernel.
    Skipped(String),
    Failed(Failure),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub symptom: Symptom,
    pub details: String,
}

/// What shrinking must preserve.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Symptom {
    WrongValue,
    WrongError,
    StrayWrite,
    InternalError,
    Crash,
    Hang,
}

impl Verdict {
    pub(crate) fn failed(symptom: Symptom, details: impl Into<String>) -> Self {
        Self::Failed(Failure { symptom, details: details.into() })
    }
}

impl From<tilex::Error> for Verdict {
    fn from(error: tilex::Error) -> Self {
        match error.kind() {
            ErrorKind::Internal => Self::failed(Symptom::InternalError, error.to_string()),
            _ => Self::Skipped(error.to_string()),
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Agreed { launches, .. } => write!(f, "agreed in {launches} launches"),
            Self::Skipped(why) => write!(f, "skipped: {why}"),
            Self::Failed(Failure { symptom, details }) => write!(f, "{symptom:?}: {details}"),
        }
    }
}

/// The buffers after a launch, or the text of its error.
type Outcome = Result<Vec<Vec<u8>>, String>;

pub fn judge(case: &Case) -> Verdict {
    compare(case).unwrap_or_else(|early| early)
}

fn compare(case: &Case) -> Result<Verdict, Verdict> {
    let parameters = Parameter::all(&case.source).map_err(Verdict::Skipped)?;
    let source = Source::text("case.tile", &case.source);
    let options = bind(&case.setup.bound, &case.inputs[0])?;
    let interpreted = |options: Options| Kernel::new(&source, &options.backend(Backend::Interp));
    let open = interpreted(Options::new());
    let mut references = Vec::new();
    for inputs in &case.inputs {
        let arguments =
            Arguments::new(&parameters, &case.setup, inputs).map_err(Verdict::Skipped)?;
        let is_dim = |name: &&String| parameters.iter().any(|each| each.mentions(name));
        let bound = arguments.bind_scalars(bind(inputs.sizes.keys().filter(is_dim), inputs)?);
        let (open, bound) = both_or_neither(open.as_ref(), interpreted(bound))?;
        let expected = launch(open, &arguments)?;
        if let Some((symptom, what)) =
            difference(&arguments, &expected, &launch(&bound, &arguments)?)
        {
            return Err(Verdict::failed(symptom, format!("with everything bound: {what}")));
        }
        references.push((arguments, expected));
    }

    let (mut launches, mut faults) = (0, 0);
    for trial in &case.trials {
        let Some(&(_, backend, _)) = BACKENDS.iter().find(|(name, ..)| *name == trial.backend)
        else {
            return Err(Verdict::Skipped(format!("there is no back end `{}`", trial.backend)));
        };
        // Any run is as long as this, so a shape's second run has its own code.
        let wait = trial.turns_hot.then_some(Duration::from_nanos(1));
        let options =
            options.clone().backend(backend).threads(trial.threads).specialise_after(wait);
        both_or_neither(open.as_ref(), Kernel::new(&source, &options))?;
        let kernel = Kernel::new(&source, &planned(&source, options, trial)?)?;
        let again = references.last().filter(|_| trial.turns_hot);
        for (arguments, expected) in references.iter().chain(again) {
            if let Some((symptom, what)) =
                difference(arguments, expected, &launch(&kernel, arguments)?)
            {
                return Err(Verdict::failed(symptom, format!("{}: {what}", trial.backend)));
            }
            launches += 1;
            faults += usize::from(expected.is_err());
        }
    }
    Ok(Verdict::Agreed { launches, faults })
}

fn bind<'a>(dims: impl IntoIterator<Item = &'a String>, to: &Inputs) -> Result<Options, Verdict> {
    dims.into_iter().try_fold(Options::new(), |options, dim| {
        Ok(options.set(dim, to.evaluate(dim).map_err(Verdict::Skipped)?))
    })
}

/// A source is accepted with bindings just when it is without, and is refused in the same words.
fn both_or_neither<'a>(
    open: Result<&'a Kernel, &tilex::Error>,
    bound: tilex::Result<Kernel>,
) -> Result<(&'a Kernel, Kernel), Verdict> {
    match (open, bound) {
        (Ok(open), Ok(bound)) => Ok((open, bound)),
        (Err(open), Err(bound)) if open.to_string() == bound.to_string() => Err(bound.into()),
        (open, bound) => {
            let [open, bound] = [open.err(), bound.as_ref().err()]
                .map(|error| error.map_or("no error".into(), ToString::to_string));
            let what = format!("bound: {bound}\nbut open: {open}");
            Err(Verdict::failed(Symptom::WrongError, what))
        }
    }
}

/// `options` with the trial's plan. A varied plan that is illegal gives way to the plain one.
fn planned(source: &Source, options: Options, trial: &Trial) -> Result<Options, Verdict> {
    let plain = options.clone().plan(&trial.plan);
    let Some(seed) = trial.vary else { return Ok(plain) };
    let report = |policy: &str| -> tilex::Result<String> {
        let options = options.clone().plan(format!("{},materialise={policy}", trial.plan));
        Ok(Kernel::new(source, &options)?.explain()?.to_json())
    };
    let plan = plans::blend(&Random::new(seed, "plan"), &report("stream")?, &report("snapshot")?)
        .map_err(|error| {
        Verdict::failed(Symptom::InternalError, format!("bad report: {error}"))
    })?;
    let varied = options.plan_json(plan);
    match Kernel::new(source, &varied)?.check() {
        Ok(()) => Ok(varied),
        Err(error) if error.kind() == ErrorKind::Plan => Ok(plain),
        Err(error) => Err(error.into()),
    }
}

fn launch(kernel: &Kernel, arguments: &Arguments) -> Result<Outcome, Verdict> {
    let (result, after) = arguments.run(kernel);
    for (buffer, bytes) in arguments.buffers.iter().zip(&after) {
        let (mut restored, size) = (bytes.clone(), buffer.dtype.size());
        for &place in &buffer.writable {
            restored[place * size..][..size].copy_from_slice(&buffer.bytes[place * size..][..size]);
        }
        if let Some(byte) = restored.iter().zip(&buffer.bytes).position(|(now, was)| now != was) {
            let what = format!("place {} in the memory of `{}` changed", byte / size, buffer.name);
            return Err(Verdict::failed(Symptom::StrayWrite, what));
        }
    }
    match result {
        Ok(()) => Ok(Ok(after)),
        // An error in the data has a place in the source. Any other is about the call as a whole.
        Err(error) if error.location().is_some() && error.kind() != ErrorKind::Source => {
            Ok(Err(error.to_string()))
        }
        Err(error) => Err(error.into()),
    }
}

fn difference(
    arguments: &Arguments,
    expected: &Outcome,
    found: &Outcome,
) -> Option<(Symptom, String)> {
    let (Ok(expected), Ok(found)) = (expected, found) else {
        let [expected, found] = [expected, found]
            .map(|outcome| outcome.as_ref().err().map_or("no error", String::as_str));
        let what = format!("{found}\nbut the interpreter gives: {expected}");
        return (expected != found).then_some((Symptom::WrongError, what));
    };
    arguments.buffers.iter().zip(expected).zip(found).find_map(|((buffer, expected), found)| {
        buffer.writable.iter().enumerate().find_map(|(index, &place)| {
            let [expected, found] = [expected, found].map(|bytes| buffer.element(bytes, place));
            let what =
                || format!("element {index} of `{}` is {found}, not {expected}", buffer.name);
            (!expected.same_as(found)).then(|| (Symptom::WrongValue, what()))
        })
    })
}
