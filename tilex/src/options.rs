//! What is decided before a kernel is compiled.

use crate::calibrate::Request;
use crate::compile::Planning;
use crate::source::read_text;
use crate::values::Constant;
use crate::wording::alternatives;
use crate::{Error, ErrorKind, Result, Setting};
use std::path::Path;
use std::time::Duration;
use tilex_abi::{Bindings, DTypeSpec, Number, ParameterKind, Signature, limits};
use tilex_backends::Target;
use tilex_backends::aot::Symbol;
use tilex_planner::{Forced, Plan, PlanError};
use tilex_runtime::Threads;

/// A saved report lists every candidate, so it is far larger than the plan inside it.
const PLAN_FILE_BYTES: usize = 32 << 20;

/// How to compile and run a kernel. [`Kernel::new`](crate::Kernel::new) reports any mistake.
///
/// ```
/// use tilex::{DType, Options};
///
/// let options = Options::new().set("N", 4096).set("T", DType::BF16).plan("width=8").threads(2);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    settings: Vec<(String, Setting)>,
    plan: PlanRequest,
    pub(crate) backend: Backend,
    pub(crate) threads: Option<usize>,
    specialise_after: Option<Option<Duration>>,
    target: Option<String>,
    cpu: Option<String>,
    symbol: Option<String>,
    pub(crate) calibration: Request,
    pub(crate) skips_disk: bool,
    /// Whether a setting may have a name that the kernel lacks.
    pub(crate) ignores_unknown: bool,
}

#[derive(Clone, Debug, Default)]
enum PlanRequest {
    #[default]
    Search,
    Factors(Forced),
    FactorsOrFile(String),
    Json(String),
}

/// What runs a kernel. All give the same bits. The default is the fastest in this build.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// The fastest code. Needs the `llvm` cargo feature.
    #[cfg_attr(feature = "llvm", default)]
    Llvm,
    /// Compiles quicker than LLVM and is always built in, but keeps to 128-bit vectors.
    #[cfg_attr(not(feature = "llvm"), default)]
    Cranelift,
    /// The reference interpreter: slow, on one thread, and with no use for a plan.
    Interp,
    /// AscendC for the Ascend 910B, run on a model of that chip. It needs a C++ compiler.
    AscendSim,
}

impl Options {
    /// Leaves everything open, and every choice to the planner.
    pub fn new() -> Self {
        Self::default()
    }

    /// Binds a dim, a dtype variable or a scalar parameter at compile time. Calls must then agree
    /// with it. A later value for a name replaces an earlier one.
    pub fn set(mut self, name: impl Into<String>, value: impl Into<Setting>) -> Self {
        let name = name.into();
        self.settings.retain(|(other, _)| *other != name);
        self.settings.push((name, value.into()));
        self
    }

    /// Takes what the command line's `--plan` takes: the path of a plan file, or factors to force,
    /// such as `distribution=local,width=8`. A factor applies wherever it is legal, and the
    /// [report](crate::Report::notes) says where it was not.
    pub fn plan(self, factors_or_file: impl Into<String>) -> Self {
        Self { plan: PlanRequest::FactorsOrFile(factors_or_file.into()), ..self }
    }

    /// Follows a whole plan, given as the text of [`Report::to_json`](crate::Report::to_json) or of
    /// its `plan` field. This is strict: a choice that is illegal for a call is an error.
    pub fn plan_json(self, json: impl Into<String>) -> Self {
        Self { plan: PlanRequest::Json(json.into()), ..self }
    }

    /// Chooses what runs the kernel.
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// The most threads that a call may use, its own included. The default is `TILEX_NUM_THREADS`,
    /// else as many as the process's CPU quota and affinity allow.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// How long a shape must have run before a call stops to compile code for it alone. `None` is
    /// never. The default is `TILEX_SPECIALISE_AFTER`, else 10 ms.
    pub fn specialise_after(self, time: Option<Duration>) -> Self {
        Self { specialise_after: Some(time), ..self }
    }

    /// Compiles for another system, such as `aarch64-unknown-linux-gnu` or `arm64-apple-darwin`.
    /// Such a kernel can be [exported](crate::Kernel::export) and explained, but not run here.
    pub fn target(self, triple: impl Into<String>) -> Self {
        Self { target: Some(triple.into()), ..self }
    }

    /// Compiles for a CPU such as `x86-64-v4`, `neoverse-v2` or `apple-m1`. The default is this
    /// machine's or, with a [`target`](Self::target), the oldest that tilex supports there.
    pub fn cpu(self, name: impl Into<String>) -> Self {
        Self { cpu: Some(name.into()), ..self }
    }

    /// The C name to [export](crate::Kernel::export) the kernel under. The default is its own.
    pub fn symbol(self, name: impl Into<String>) -> Self {
        Self { symbol: Some(name.into()), ..self }
    }

    /// Whether to look for code in the disk cache, and to keep it there. The default is to do so,
    /// unless `TILEX_CACHE_DIR` is `off`.
    pub fn disk_cache(self, is_used: bool) -> Self {
        Self { skips_disk: !is_used, ..self }
    }

    /// Plans with a file that `tilex calibrate` wrote, or with none if this is `off`. The default is
    /// this machine's own, if it has one, except for a kernel that is [exported](crate::Kernel::export).
    pub fn calibration(self, file_or_off: impl AsRef<Path>) -> Self {
        Self { calibration: Request::of(file_or_off.as_ref()), ..self }
    }

    pub(crate) fn forced(self, factors: Forced) -> Self {
        Self { plan: PlanRequest::Factors(factors), ..self }
    }

    pub(crate) fn is_for_ascend(&self) -> bool {
        self.backend == Backend::AscendSim || self.target.as_deref() == Some(tilex_ascend::TARGET)
    }

    /// The inner error is for a machine that gets no CPU code, where other back ends still work.
    pub(crate) fn chosen_target(&self) -> Result<Result<Target>> {
        match (self.target.as_deref(), self.cpu.as_deref()) {
            (None | Some(tilex_ascend::TARGET), None) if self.is_for_ascend() => {
                let why = "the Ascend 910B takes no CPU code; `tilex compile --emit ascendc` writes \
                           its project, `tilex plan` shows its tiling, and the back end \
                           `ascend-sim` runs it on a model of the chip";
                Ok(Err(Error::new(ErrorKind::Unsupported, why)))
            }
            _ if self.is_for_ascend() => {
                let why = "the Ascend 910B goes with no other target, and with no CPU; drop one";
                Err(Error::new(ErrorKind::Value, why))
            }
            (None, None) => {
                Ok(Target::host().map_err(|why| Error::new(ErrorKind::Unsupported, why)))
            }
            (triple, cpu) => {
                Target::new(triple, cpu).map(Ok).map_err(|why| Error::new(ErrorKind::Value, why))
            }
        }
    }

    pub(crate) fn chosen_symbol(&self) -> Result<Option<Symbol>> {
        let symbol = self.symbol.as_deref().map(Symbol::new).transpose();
        symbol.map_err(|why| Error::new(ErrorKind::Value, why))
    }

    pub(crate) fn thread_limit(&self) -> Result<Threads> {
        self.threads.map_or_else(Threads::from_environment, Threads::new).map_err(Error::runtime)
    }

    pub(crate) fn wait_to_specialise(&self) -> Result<Option<Duration>> {
        self.specialise_after.map_or_else(crate::hot::wait_from_environment, Ok)
    }

    pub(crate) fn planning(&self) -> Result<Planning> {
        let planning = match &self.plan {
            PlanRequest::Search => Ok(Planning::Search(Forced::default())),
            PlanRequest::Factors(forced) => Ok(Planning::Search(forced.clone())),
            PlanRequest::Json(json) => Plan::from_json(json).map(Planning::Given),
            PlanRequest::FactorsOrFile(path) if is_plan_file(path) => {
                let json = read_text(Path::new(path), PLAN_FILE_BYTES, ErrorKind::Plan)?;
                let in_file = |error| PlanError(format!("{path}: {error}"));
                Plan::from_json(&json).map(Planning::Given).map_err(in_file)
            }
            PlanRequest::FactorsOrFile(factors) => factors.parse().map(Planning::Search),
        };
        planning.map_err(|error| Error::new(ErrorKind::Plan, error))
    }

    pub(crate) fn bindings(&self, signature: &Signature) -> Result<Bindings> {
        let mut bindings = Bindings::open(signature);
        for (name, value) in &self.settings {
            if !self.ignores_unknown || settable(signature).any(|each| each == name) {
                bind(signature, &mut bindings, name, *value)?;
            }
        }
        Ok(bindings)
    }

    /// For an operation or a generic kernel, whose instances differ in their dims.
    pub(crate) fn ignoring_unknown(self) -> Self {
        Self { ignores_unknown: true, ..self }
    }

    pub(crate) fn refuse_unknown(&self, kernel: &str, known: Vec<&str>) -> Result<()> {
        match self.settings.iter().find(|(name, _)| !known.contains(&name.as_str())) {
            Some((name, _)) => Err(unknown(kernel, name, known)),
            None => Ok(()),
        }
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.settings.iter().map(|(name, _)| name.as_str())
    }

    pub(crate) fn setting(&self, name: &str) -> Option<Setting> {
        self.settings.iter().find(|(each, _)| each == name).map(|&(_, value)| value)
    }

    pub(crate) fn unset(&mut self, name: &str) -> Option<Setting> {
        let value = self.setting(name);
        self.settings.retain(|(other, _)| other != name);
        value
    }
}

/// Whether what was given for a plan names a file rather than factors.
pub(crate) fn is_plan_file(text: &str) -> bool {
    text.to_ascii_lowercase().ends_with(".json") || Path::new(text).is_file() && !text.contains('=')
}

/// The names that [`Options::set`] takes.
pub(crate) fn settable(signature: &Signature) -> impl Iterator<Item = &str> {
    let scalars = (signature.parameters.iter())
        .filter(|parameter| matches!(parameter.kind, ParameterKind::Scalar { .. }));
    (signature.dims.iter().map(|dim| &dim.name))
        .chain(&signature.dtype_variables)
        .chain(scalars.map(|parameter| &parameter.name))
        .map(String::as_str)
}

fn bind(signature: &Signature, bindings: &mut Bindings, name: &str, value: Setting) -> Result<()> {
    let refuse = |kind, what: &str| {
        Err(Error::new(kind, format!("cannot set `{name}` to {value}: it is {what}")))
    };
    let is_scalar_named = |parameter: &tilex_abi::Parameter| {
        parameter.name == name && matches!(parameter.kind, ParameterKind::Scalar { .. })
    };
    if let Some(dim) = signature.dims.iter().position(|dim| dim.name == name) {
        let wanted = format!("a dim, and takes a whole number from 0 to 2^{}", limits::DIM.ilog2());
        match value.0 {
            Constant::Number(Number::Int(size @ 0..=limits::DIM)) => {
                bindings.dims[dim] = Some(size);
            }
            Constant::Number(Number::Int(_)) => return refuse(ErrorKind::Value, &wanted),
            _ => return refuse(ErrorKind::Type, &wanted),
        }
    } else if let Some(variable) = signature.dtype_variables.iter().position(|each| each == name) {
        let Constant::DType(dtype) = value.0 else {
            return refuse(
                ErrorKind::Type,
                &format!(
                    "a dtype variable, and takes one of {}",
                    crate::wording::list(tilex_abi::DType::ALL)
                ),
            );
        };
        bindings.dtype_variables[variable] = Some(dtype.to_abi());
    } else if let Some(parameter) = signature.parameters.iter().position(is_scalar_named) {
        let Constant::Number(number) = value.0 else {
            return refuse(ErrorKind::Type, "a scalar, and takes a number");
        };
        if let DTypeSpec::Fixed(dtype) = signature.parameters[parameter].dtype
            && number.to_scalar(dtype).is_none()
        {
            return refuse(ErrorKind::Value, &format!("{dtype}, which cannot hold that"));
        }
        bindings.parameters[parameter] = Some(number);
    } else {
        return Err(unknown(&signature.name, name, settable(signature).collect()));
    }
    Ok(())
}

fn unknown(kernel: &str, name: &str, known: Vec<&str>) -> Error {
    let others = alternatives(name, known);
    let message =
        format!("`{kernel}` has no dim, dtype variable or scalar called `{name}`; {others}");
    Error::new(ErrorKind::Type, message)
}
