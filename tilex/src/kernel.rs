//! A kernel, and the code that it has compiled so far.

use crate::cache::Cache;
use crate::compile::{param, pass, phases, verified};
use crate::interpret::interpret;
use crate::wording::list;
use crate::{Backend, Call, Error, ErrorKind, Options, Parameter, Result, Source, Tensor};
use std::cell::Cell;
use std::fmt;
use std::sync::Arc;
use tilex_abi::{Bindings, DType, DTypeSpec, Signature};
use tilex_runtime::{self as runtime, Launch};
use tilex_xir::{Module, analysis, ir};

/// A kernel that is ready to call, from any number of threads at once. It prints as its signature.
///
/// It compiles on first use, once for each set of dtypes and each kind of strides that it meets.
/// One compilation serves every size of the dims that [`Options::set`] left open.
pub struct Kernel {
    source: Source,
    module: Module,
    /// Its place in the module.
    position: usize,
    signature: Arc<Signature>,
    parameters: Vec<Parameter>,
    bindings: Bindings,
    backend: Backend,
    typed: Cache<Typed>,
}

/// The kernel at one value of each dtype variable.
struct Typed {
    bindings: Bindings,
    xir: ir::Kernel,
    /// For pairs `(input, output)` met so far: whether they may be the same elements.
    in_place: Cache<((usize, usize), bool)>,
}

impl Kernel {
    /// Parses the source and checks the options against it.
    ///
    /// What a kernel's body means depends on its dtypes. If a dtype variable is left open, a
    /// mistake in the body shows in the first call, or in [`check`](Self::check).
    pub fn new(source: &Source, options: &Options) -> Result<Self> {
        let module = source.parse()?;
        options.thread_limit()?;
        let position = source.choose(&module)?;
        let signature = Arc::new(module.kernels()[position].signature.clone());
        let describe = |parameter| Parameter::new(&signature, parameter);
        let kernel = Self {
            source: source.clone(),
            module,
            position,
            parameters: signature.parameters.iter().map(describe).collect(),
            bindings: options.bindings(&signature)?,
            signature,
            backend: options.backend,
            typed: Cache::default(),
        };
        if kernel.bindings.dtype_variables.iter().all(Option::is_some) {
            kernel.typed_by_default()?;
        }
        Ok(kernel)
    }

    /// The name after `def`.
    pub fn name(&self) -> &str {
        &self.signature.name
    }

    /// Its docstring.
    pub fn doc(&self) -> Option<&str> {
        self.module.kernels()[self.position].docstring.as_deref()
    }

    /// Its parameters, in declared order.
    #[inline]
    pub fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    /// Starts a call with no arguments yet.
    #[inline]
    pub fn call(&self) -> Call<'_> {
        Call::new(self)
    }

    /// Finds any mistake in the body.
    pub fn check(&self) -> Result<()> {
        self.typed_by_default().map(drop)
    }

    #[inline]
    pub(crate) fn signature(&self) -> &Signature {
        &self.signature
    }

    #[inline]
    pub(crate) fn bindings(&self) -> &Bindings {
        &self.bindings
    }

    pub(crate) fn run(&self, call: &runtime::Call) -> Result<Vec<Tensor>> {
        let typed = self.typed(call.dtype_variables())?;
        let launch = self.prepare(typed, call)?;
        if !launch.is_empty() {
            let outcome = match self.backend {
                Backend::Interp => pass("the interpreter", || interpret(&typed.xir, &launch))?,
            };
            outcome.map_err(|error| self.source.locate(error))?;
        }
        Ok(launch.into_outputs().into_iter().map(Tensor).collect())
    }

    fn typed_by_default(&self) -> Result<&Typed> {
        if let Some(dtypes) =
            self.bindings.dtype_variables.iter().copied().collect::<Option<Vec<_>>>()
        {
            return self.typed(&dtypes);
        }
        // The front end picks the defaults, and they show in the parameters' types.
        let xir = self.elaborate(&self.bindings)?;
        let mut dtypes = vec![DType::F32; self.signature.dtype_variables.len()];
        for (declared, param) in self.signature.parameters.iter().zip(xir.params.values()) {
            if let DTypeSpec::Variable(variable) = declared.dtype {
                dtypes[variable] = param.ty.dtype;
            }
        }
        self.typed(&dtypes)
    }

    #[inline]
    fn typed(&self, dtypes: &[DType]) -> Result<&Typed> {
        let wanted = || dtypes.iter().copied().map(Some);
        let fits = |typed: &Typed| typed.bindings.dtype_variables.iter().copied().eq(wanted());
        self.typed.find_or_make(fits, || {
            let bindings =
                Bindings { dtype_variables: wanted().collect(), ..self.bindings.clone() };
            let xir = self.elaborate(&bindings)?;
            Ok(Typed { bindings, xir, in_place: Cache::default() })
        })
    }

    fn elaborate(&self, bindings: &Bindings) -> Result<ir::Kernel> {
        let xir = pass("the front end", || self.module.elaborate(self.position, bindings))?
            .map_err(|diagnostic| self.source.render(ErrorKind::Source, &diagnostic))?;
        verified("the front end", xir)
    }

    #[inline(always)]
    fn prepare<'a>(&self, typed: &Typed, call: &'a runtime::Call) -> Result<Launch<'a>> {
        let failure = Cell::new(None);
        let launch = call.prepare(|input, output| {
            let allowed = || typed.allows_in_place(input, output).map_err(|e| failure.set(Some(e)));
            allowed() == Ok(true)
        });
        match failure.into_inner() {
            Some(error) => Err(error),
            None => launch.map_err(Error::runtime),
        }
    }
}

impl Typed {
    fn allows_in_place(&self, input: usize, output: usize) -> Result<bool> {
        let decide = || {
            let phased = phases(&self.xir, &[])?;
            let analyse = || analysis::allows_in_place(&phased, param(input), param(output));
            Ok(((input, output), pass("the in-place analysis", analyse)?))
        };
        let found = self.in_place.find_or_make(|(pair, _)| *pair == (input, output), decide);
        found.map(|&(_, allowed)| allowed)
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({})", self.name(), list(&self.parameters))
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({self})")
    }
}
