//! What is decided before a kernel is compiled.

use crate::values::Constant;
use crate::wording::alternatives;
use crate::{Error, ErrorKind, Result, Setting};
use tilex_abi::{Bindings, DTypeSpec, Number, ParameterKind, Signature, limits};
use tilex_runtime::Threads;

/// How to compile and run a kernel. [`Kernel::new`](crate::Kernel::new) reports any mistake.
///
/// ```
/// use tilex::{DType, Options};
///
/// let options = Options::new().set("N", 4096).set("T", DType::BF16).threads(2);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    settings: Vec<(String, Setting)>,
    pub(crate) backend: Backend,
    threads: Option<usize>,
}

/// What runs a kernel. All give the same bits. The default is the fastest in this build.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// The reference interpreter: slow, on one thread, and with no use for a plan.
    #[default]
    Interp,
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

    /// Chooses what runs the kernel.
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// The most threads that a call may use, its own included. The default is `TILEX_NUM_THREADS`,
    /// else as many as the process's CPU quota and affinity allow.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    pub(crate) fn thread_limit(&self) -> Result<Threads> {
        self.threads.map_or_else(Threads::from_environment, Threads::new).map_err(Error::runtime)
    }

    pub(crate) fn bindings(&self, signature: &Signature) -> Result<Bindings> {
        let mut bindings = Bindings::open(signature);
        for (name, value) in &self.settings {
            bind(signature, &mut bindings, name, *value)?;
        }
        Ok(bindings)
    }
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
            return refuse(ErrorKind::Type, "a dtype variable, and takes a dtype such as f32");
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
        let (kernel, others) = (&signature.name, alternatives(name, settable(signature)));
        let message =
            format!("`{kernel}` has no dim, dtype variable or scalar called `{name}`; {others}");
        return Err(Error::new(ErrorKind::Type, message));
    }
    Ok(())
}
