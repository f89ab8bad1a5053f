//! A kernel, and the code that it has compiled so far.
#![allow(unsafe_code)]

use crate::cache::Cache;
use crate::compile::{Job, Planning, param, pass, phases, verified};
use crate::interpret::interpret;
use crate::wording::list;
use crate::{Backend, Call, Error, ErrorKind, Options, Parameter, Report, Result, Source, Tensor};
use std::cell::Cell;
use std::fmt;
use std::sync::Arc;
use tilex_abi::{Addressing, Bindings, DType, DTypeSpec, Signature};
use tilex_runtime::{self as runtime, Code, Executable, Launch, Threads};
use tilex_xir::{analysis, ir};

/// A kernel that is ready to call, from any number of threads at once. It prints as its signature.
///
/// It compiles on first use, once for each set of dtypes and each kind of strides that it meets.
/// One compilation serves every size of the dims that [`Options::set`] left open.
pub struct Kernel {
    source: Source,
    /// Its place among the source's kernels.
    position: usize,
    doc: Option<String>,
    signature: Arc<Signature>,
    parameters: Vec<Parameter>,
    bindings: Bindings,
    planning: Planning,
    backend: Backend,
    threads: Threads,
    typed: Cache<Typed>,
}

/// The kernel at one value of each dtype variable.
struct Typed {
    bindings: Bindings,
    xir: ir::Kernel,
    /// For pairs `(input, output)` met so far: whether they may be the same elements.
    in_place: Cache<((usize, usize), bool)>,
    code: Cache<(Addressing, Executable)>,
}

/// A form in which [`Kernel::emit`] can show a kernel. These are for reading, and may change
/// between releases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Emit {
    /// Tile SSA, before any planning.
    Xir,
    /// Loops over SIMD packets, as planned.
    Packet,
    /// LLVM IR.
    Llvm,
    /// Assembly for this machine.
    Asm,
}

impl Kernel {
    /// Parses the source and checks the options against it.
    ///
    /// What a kernel's body means depends on its dtypes. If a dtype variable is left open, a
    /// mistake in the body shows in the first call, or in [`check`](Self::check).
    pub fn new(source: &Source, options: &Options) -> Result<Self> {
        let position = source.choose()?;
        let declared = &source.module()?.kernels()[position];
        let signature = Arc::new(declared.signature.clone());
        let describe = |parameter| Parameter::new(&signature, parameter);
        let kernel = Self {
            source: source.clone(),
            doc: declared.docstring.clone(),
            position,
            parameters: signature.parameters.iter().map(describe).collect(),
            bindings: options.bindings(&signature)?,
            signature,
            planning: options.planning()?,
            backend: options.backend,
            threads: options.thread_limit()?,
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
        self.doc.as_deref()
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

    /// Finds any mistake in the body or the plan, under the assumptions of
    /// [`explain`](Self::explain).
    pub fn check(&self) -> Result<()> {
        let typed = self.typed_by_default()?;
        match self.backend {
            Backend::Llvm => self.job(typed, &self.dense()).run(|_| Ok(())),
            Backend::Interp => Ok(()),
        }
    }

    /// The plan for row-major tensors that do not overlap, and why. An open dtype variable is taken
    /// to be `f32`, or `i64` where it serves as an index. See also [`Call::explain`].
    pub fn explain(&self) -> Result<Report> {
        self.report(self.typed_by_default()?, &self.dense())
    }

    /// The kernel at one stage of compilation, under the assumptions of [`explain`](Self::explain).
    pub fn emit(&self, form: Emit) -> Result<String> {
        let (typed, dense) = (self.typed_by_default()?, self.dense());
        let job = self.job(typed, &dense);
        match form {
            Emit::Xir => pass("the printer", || typed.xir.to_string()),
            Emit::Packet => job.run(|stages| Ok(stages.lowered.module.to_string())),
            Emit::Llvm | Emit::Asm => job.run(|stages| stages.llvm_text(form)),
        }
    }

    #[inline]
    pub(crate) fn signature(&self) -> &Signature {
        &self.signature
    }

    #[inline]
    pub(crate) fn bindings(&self) -> &Bindings {
        &self.bindings
    }

    pub(crate) fn source(&self) -> &Source {
        &self.source
    }

    pub(crate) fn run(&self, call: &runtime::Call) -> Result<Vec<Tensor>> {
        let typed = self.typed(call.dtype_variables())?;
        let launch = self.prepare(typed, call)?;
        if !launch.is_empty() {
            let outcome = match self.backend {
                Backend::Llvm => self.code(typed, &launch)?.run(&launch, self.threads),
                Backend::Interp => pass("the interpreter", || interpret(&typed.xir, &launch))?,
            };
            outcome.map_err(|error| self.source.locate(error))?;
        }
        Ok(launch.into_outputs().into_iter().map(Tensor).collect())
    }

    pub(crate) fn explain_call(&self, call: &runtime::Call) -> Result<Report> {
        let typed = self.typed(call.dtype_variables())?;
        self.report(typed, self.prepare(typed, call)?.addressing())
    }

    fn report(&self, typed: &Typed, addressing: &Addressing) -> Result<Report> {
        let job = self.job(typed, addressing);
        job.run(|stages| Ok(Report::new(self, &typed.bindings, &self.planning, stages)))
    }

    fn dense(&self) -> Addressing {
        Addressing::dense(&self.signature)
    }

    fn job<'a>(&'a self, typed: &'a Typed, addressing: &'a Addressing) -> Job<'a> {
        Job { kernel: &typed.xir, signature: &self.signature, addressing, planning: &self.planning }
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

    pub(crate) fn check_dtypes(&self, dtypes: &[DType]) -> Result<()> {
        self.typed(dtypes).map(drop)
    }

    #[inline]
    fn typed(&self, dtypes: &[DType]) -> Result<&Typed> {
        let wanted = || dtypes.iter().copied().map(Some);
        let fits = |typed: &Typed| typed.bindings.dtype_variables.iter().copied().eq(wanted());
        self.typed.find_or_make(fits, || {
            let bindings =
                Bindings { dtype_variables: wanted().collect(), ..self.bindings.clone() };
            let xir = self.elaborate(&bindings)?;
            Ok(Typed { bindings, xir, in_place: Cache::default(), code: Cache::default() })
        })
    }

    fn elaborate(&self, bindings: &Bindings) -> Result<ir::Kernel> {
        let module = self.source.module()?;
        let xir = pass("the front end", || module.elaborate(self.position, bindings))?
            .map_err(|diagnostic| self.source.render(ErrorKind::Source, &diagnostic))?;
        verified("the front end", xir)
    }

    #[inline(always)]
    fn prepare<'a>(&self, typed: &Typed, call: &'a runtime::Call) -> Result<Launch<'a>> {
        // A given plan was made for tensors that do not overlap, and may stream what must be kept.
        let can_adapt = matches!(self.planning, Planning::Search(_));
        let failure = Cell::new(None);
        let launch = call.prepare(|input, output| {
            let allowed = || typed.allows_in_place(input, output).map_err(|e| failure.set(Some(e)));
            can_adapt && allowed() == Ok(true)
        });
        match failure.into_inner() {
            Some(error) => Err(error),
            None => launch.map_err(Error::runtime),
        }
    }

    #[inline]
    fn code<'a>(&self, typed: &'a Typed, launch: &Launch) -> Result<&'a Executable> {
        let addressing = launch.addressing();
        let compile = || {
            runtime::check_host().map_err(Error::runtime)?;
            let (object, phases) = (self.job(typed, addressing))
                .run(|stages| Ok((stages.object()?, stages.problem.phases.len())))?;
            let code = Code::load(&object).map_err(Error::runtime)?;
            let (signature, bindings) = (self.signature.clone(), typed.bindings.clone());
            // SAFETY: the object was just compiled for the host from exactly these, out of verified
            // XIR and a checked plan, and lowering keeps to the contract in `tilex_abi`.
            let executable =
                unsafe { Executable::new(code, signature, bindings, addressing.clone(), phases) };
            Ok((addressing.clone(), executable))
        };
        // Code for looser strides would be right too, but slower.
        let found = typed.code.find_or_make(|(assumed, _)| assumed == addressing, compile);
        found.map(|(_, executable)| executable)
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
