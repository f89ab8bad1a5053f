//! A kernel with its options: what can be asked of it, and the way from a call to its code.

use crate::ascend;
use crate::cache::Cache;
use crate::calibrate::Request;
use crate::codegen::{Generator, Product};
use crate::compile::{Job, Planning, Stages, pass};
use crate::disk::Disk;
use crate::export::{Assembled, assemble};
use crate::generic::Generic;
use crate::hot::HotShapes;
use crate::interpret::{check_sizes, interpret};
use crate::operations::Operation;
use crate::typed::{Origin, Typed};
use crate::wording::list;
use crate::{Backend, Call, Error, Object, Options, Parameter, Report, Result, Source, Tensor};
use std::cell::Cell;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tilex_abi::{Addressing, AxisOrder, Bindings, DType, DTypeSpec, Signature, Strides};
use tilex_ascend::model::Counters;
use tilex_backends::aot::Symbol;
use tilex_backends::{Target, packet};
use tilex_planner::{Effort, Forced};
use tilex_runtime::{self as runtime, Launch, LaunchCache, Threads};
use tilex_xir::Declaration;

/// Work is cut for at most so many threads, and for exported code whose options name none, for so many.
const MOST_PLANNED_THREADS: usize = 16;
const EXPORTED_THREADS: usize = 4;

/// A kernel that is ready to call, from any number of threads at once. It prints as its signature.
///
/// It compiles on first use, once for each set of dtypes and each kind of strides that it meets.
/// One compilation serves every size of the dims that [`Options::set`] left open. A shape that
/// has run [for a while](Options::specialise_after) then gets code of its own, with the same bits.
pub struct Kernel {
    origin: Origin,
    doc: Option<String>,
    parameters: Vec<Parameter>,
    bindings: Bindings,
    pub(crate) planning: Planning,
    backend: Backend,
    pub(crate) is_for_ascend: bool,
    /// An error where tilex cannot compile for this machine.
    target: Result<Target>,
    /// The same, without a calibration that was not asked for.
    export_target: Result<Target>,
    symbol: Option<Symbol>,
    threads: Threads,
    export_threads: usize,
    /// How tensors are taken to lie where no call says.
    assumed: Addressing,
    typed: Cache<Typed>,
    hot: HotShapes,
    pub(crate) launch_cache: LaunchCache,
    /// If it is one, each call picks another kernel, and only `parameters` describes the calls.
    pub(crate) operation: Option<Box<Operation>>,
    /// Likewise.
    pub(crate) generic: Option<Box<Generic>>,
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
    /// LLVM IR, whichever back end is chosen.
    Llvm,
    /// Cranelift IR, whichever back end is chosen.
    Clif,
    /// The chosen back end's assembly for the target.
    Asm,
}

impl Kernel {
    /// Parses the source and checks the options against it.
    ///
    /// What a kernel's body means depends on its dtypes. If a dtype variable is left open, a
    /// mistake in the body shows in the first call, or in [`check`](Self::check).
    pub fn new(source: &Source, options: &Options) -> Result<Self> {
        if let Some(definition) = source.operation() {
            let (operation, kernel) = Operation::new(definition, options)?;
            let (parameters, operation) = (definition.parameters(), Some(Box::new(operation)));
            return Ok(Self { parameters, operation, ..kernel });
        }
        let position = source.choose()?;
        Self::declared(source, position, source.module()?.kernels()[position].clone(), options)
    }

    /// For the kernel at `position` in `source`, or for an instance of that.
    pub(crate) fn declared(
        source: &Source,
        position: usize,
        declared: Declaration,
        options: &Options,
    ) -> Result<Self> {
        let generic = declared
            .template
            .as_ref()
            .map(|template| Generic::new(source, position, template, options))
            .transpose()?;
        let signature = Arc::new(declared.signature.clone());
        let describe = |parameter| Parameter::new(&declared, parameter);
        let disk = match options.skips_disk || options.backend == Backend::Interp {
            true => Disk::OFF,
            false => Disk::new(source.code(), position, &declared),
        };
        let built_in = options.chosen_target()?;
        let target = match &built_in {
            Ok(target) => Ok(options.calibration.apply(target)?),
            Err(error) => Err(error.clone()),
        };
        let mut planning = options.planning()?;
        if let Planning::Given(plan) = &mut planning {
            crate::library::migrate(plan, source, &signature.name);
        }
        // A given plan is for the dims as they were set.
        let wait =
            options.wait_to_specialise()?.filter(|_| matches!(planning, Planning::Search(_)));
        let kernel = Self {
            doc: declared.docstring.clone(),
            parameters: (0..signature.parameters.len()).map(describe).collect(),
            bindings: generic.as_ref().map_or(options, Generic::options).bindings(&signature)?,
            assumed: Addressing::dense(&signature),
            origin: Origin {
                source: source.clone(),
                declared: Arc::new(declared),
                signature,
                disk,
            },
            planning,
            backend: options.backend,
            is_for_ascend: options.is_for_ascend(),
            export_target: match options.calibration {
                Request::File(_) => target.clone(),
                Request::Usual | Request::Off => built_in,
            },
            target,
            symbol: options.chosen_symbol()?,
            threads: options.thread_limit()?,
            export_threads: options.threads.unwrap_or(EXPORTED_THREADS),
            typed: Cache::default(),
            hot: HotShapes::new(wait),
            launch_cache: LaunchCache::default(),
            operation: None,
            generic: generic.map(Box::new),
        };
        if kernel.generic.is_none() && kernel.bindings.dtype_variables.iter().all(Option::is_some) {
            kernel.typed_by_default()?;
        }
        Ok(kernel)
    }

    /// Itself or, if it is generic, the instance that [`explain`](Self::explain) describes.
    pub(crate) fn into_ordinary(mut self) -> Result<Self> {
        self.generic.take().map_or(Ok(self), |generic| generic.into_assumed())
    }

    /// The name after `def`.
    pub fn name(&self) -> &str {
        &self.signature().name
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
        if let Some(generic) = &self.generic {
            return generic.without_tensors()?.check();
        }
        let typed = self.typed_by_default()?;
        match self.backend {
            _ if self.is_for_ascend => {
                ascend::plan(typed, &self.planning, &typed.bindings.dims).map(drop)
            }
            Backend::Interp => Ok(()),
            _ => self.inspect(typed, &self.assumed, |_| Ok(())),
        }
    }

    /// The plan for row-major tensors that do not overlap, and why. An open dtype variable is taken
    /// to be `f32`, or `i64` where it serves as an index, and a `...` to be two axes. See also [`Call::explain`].
    pub fn explain(&self) -> Result<Report> {
        if let Some(generic) = &self.generic {
            return generic.without_tensors()?.explain();
        }
        let typed = self.typed_by_default()?;
        self.inspect(typed, &self.assumed, |stages| Ok(self.report(&typed.bindings, stages)))
    }

    /// The kernel at one stage of compilation, under the assumptions of [`explain`](Self::explain).
    /// With a [symbol](Options::symbol), this is the code that [`export`](Self::export) gives.
    pub fn emit(&self, form: Emit) -> Result<String> {
        if let Some(generic) = &self.generic {
            return generic.without_tensors()?.emit(form);
        }
        let xir = self.typed_by_default()?.xir()?;
        let (generator, product) = match form {
            Emit::Xir => return pass("the printer", || xir.to_string()),
            Emit::Packet => (Generator::of(self.backend), None),
            Emit::Llvm => (Generator::Llvm, Some(Product::Ir)),
            Emit::Clif => (Generator::Cranelift, Some(Product::Ir)),
            Emit::Asm => (Generator::of(self.backend), Some(Product::Assembly)),
        };
        let show = |module: &packet::Module, target: &Target| match product {
            None => pass("the printer", || module.to_string()),
            Some(product) => {
                Ok(String::from_utf8_lossy(&generator.make(product, module, target)?).into())
            }
        };
        if self.symbol.is_some() {
            let Assembled { module, target, .. } = &self.assemble(generator)?;
            return show(module, target);
        }
        self.job(&self.assumed, generator)?
            .run(xir, |stages| show(&stages.lowered.module, stages.target))
    }

    /// Compiles ahead of time, to an object and a C header that need nothing of tilex. The code is
    /// for row-major tensors, and dtypes are as [`explain`](Self::explain) takes them.
    pub fn export(&self) -> Result<Object> {
        if let Some(generic) = &self.generic {
            return generic.without_tensors()?.export();
        }
        let generator = Generator::of(self.backend);
        let assembled = self.assemble(generator)?;
        let bytes = generator.make(Product::Object, &assembled.module, &assembled.target)?;
        Ok(Object::new(bytes, assembled))
    }

    fn assemble(&self, generator: Generator) -> Result<Assembled> {
        let typed = self.typed_by_default()?;
        let target = generator.view_of(self.export_target.as_ref().map_err(Error::clone)?);
        let job =
            Job { target, threads: self.export_threads, ..self.job(&self.assumed, generator)? };
        assemble(self, typed.xir()?, &typed.bindings, self.symbol.as_ref(), &job)
    }

    #[inline]
    pub(crate) fn signature(&self) -> &Signature {
        &self.origin.signature
    }

    #[inline]
    pub(crate) fn bindings(&self) -> &Bindings {
        &self.bindings
    }

    /// Whether [`Options::set`] gave the parameter its value.
    pub(crate) fn is_bound(&self, parameter: usize) -> bool {
        match (&self.operation, &self.generic) {
            (Some(operation), _) => operation.bound(parameter).is_some(),
            (_, Some(generic)) if generic.bound(parameter).is_some() => true,
            _ => self.bindings.parameters[parameter].is_some(),
        }
    }

    pub(crate) fn declaration(&self) -> &Declaration {
        &self.origin.declared
    }

    pub(crate) fn source(&self) -> &Source {
        &self.origin.source
    }

    /// The quick way for arguments that are like those of a recent run.
    #[inline]
    pub(crate) fn repeat(&self, arguments: &[runtime::Argument]) -> Option<Result<()>> {
        let outcome = self.launch_cache.repeat(arguments, self.threads)?;
        Some(outcome.map_err(|error| self.source().locate(error)))
    }

    /// A run on the model of the 910B also fills in `counters`.
    pub(crate) fn run(
        &self,
        call: &runtime::Call,
        counters: &mut Option<Counters>,
    ) -> Result<Vec<Tensor>> {
        let typed = self.typed(call.dtype_variables())?;
        let launch = self.prepare(typed, call)?;
        match self.backend {
            _ if launch.is_empty() => check_sizes(self.source(), typed.xir()?, &launch)?,
            Backend::Interp => interpret(self.source(), typed.xir()?, &launch)?,
            Backend::AscendSim => {
                *counters = Some(ascend::simulate(typed, &self.planning, &launch)?)
            }
            Backend::Llvm | Backend::Cranelift => self.run_compiled(typed, &launch)?,
        }
        Ok(launch.into_outputs().into_iter().map(Tensor).collect())
    }

    #[allow(unsafe_code)]
    fn run_compiled(&self, typed: &Typed, launch: &Launch) -> Result<()> {
        let job = || self.job(launch.addressing(), Generator::of(self.backend));
        let (own, meter) = self.hot.code(typed, launch, job);
        // Whoever forces a factor or binds every dim wants that code from the first call on.
        let is_unforced =
            matches!(&self.planning, Planning::Search(forced) if *forced == Forced::default());
        let starts_quickly =
            own.is_none() && meter.is_some() && self.backend == Backend::Llvm && is_unforced;
        let first = self.hot.first_code().filter(|_| starts_quickly);
        let quick = || {
            Ok(Job {
                effort: Effort::Quick,
                ..self.job(launch.addressing(), Generator::Cranelift)?
            })
        };
        let code = match own {
            Some(own) => own,
            None if first.is_some() => typed.code(launch.addressing(), Effort::Quick, quick)?,
            None => typed.code(launch.addressing(), Effort::Full, job)?,
        };
        let start = meter.is_some().then(Instant::now);
        code.run(launch, self.threads).map_err(|error| self.source().locate(error))?;
        let repeats = start.map_or(u64::MAX, |start| {
            let (time, runs) = (start.elapsed(), 1 + self.launch_cache.repeats_of(launch));
            meter
                .iter()
                .chain(&first)
                .map(|meter| meter.charge(time, runs))
                .fold(u64::MAX, u64::min)
        });
        // SAFETY: `self.typed` and `self.hot` keep all code in boxes until `self` is dropped.
        unsafe { self.launch_cache.record(launch, code, repeats) };
        Ok(())
    }

    /// Compiles afresh what [`run`](Self::run) would once warm, as far as packet IR. Lends `finish` the
    /// bindings, each step's result, and how long the shape has to run first, if at all.
    pub(crate) fn inspect_call<T>(
        &self,
        call: &runtime::Call,
        finish: impl Fn(&Bindings, &Stages, Option<Duration>) -> Result<T>,
    ) -> Result<T> {
        let typed = self.typed(call.dtype_variables())?;
        let launch = self.prepare(typed, call)?;
        let inspect = |typed: &Typed, wait| {
            self.inspect(typed, launch.addressing(), |stages| finish(&typed.bindings, stages, wait))
        };
        let own =
            self.hot.eventual(typed, &launch).and_then(|(own, wait)| inspect(&own, wait).ok());
        own.map_or_else(|| inspect(typed, None), Ok)
    }

    pub(crate) fn explain_call(&self, call: &runtime::Call) -> Result<Report> {
        self.inspect_call(call, |bindings, stages, wait| {
            Ok(self.report(bindings, stages).after(wait))
        })
    }

    /// Compiles afresh, under the assumptions of [`explain`](Self::explain).
    pub(crate) fn inspect_assumed<T>(
        &self,
        finish: impl FnOnce(&Stages) -> Result<T>,
    ) -> Result<T> {
        self.inspect(self.typed_by_default()?, &self.assumed, finish)
    }

    fn inspect<T>(
        &self,
        typed: &Typed,
        addressing: &Addressing,
        finish: impl FnOnce(&Stages) -> Result<T>,
    ) -> Result<T> {
        self.job(addressing, Generator::of(self.backend))?.run(typed.xir()?, finish)
    }

    fn report(&self, bindings: &Bindings, stages: &Stages) -> Report {
        Report::new(self, bindings, &self.planning, stages)
    }

    /// Makes exported code, reports and listings be for a tensor with its axes in this order.
    pub(crate) fn assume_order(&mut self, tensor: &str, order: AxisOrder) {
        let position = self.signature().parameters.iter().position(|each| each.name == tensor);
        self.assumed.strides[position.expect("a tensor")] = Strides::Permuted(order);
    }

    fn job<'a>(&'a self, addressing: &'a Addressing, generator: Generator) -> Result<Job<'a>> {
        let target = generator.view_of(self.target.as_ref().map_err(Error::clone)?);
        let (signature, planning) = (self.signature(), &self.planning);
        let threads = self.threads.get().next_power_of_two().min(MOST_PLANNED_THREADS);
        Ok(Job {
            signature,
            addressing,
            planning,
            target,
            generator,
            effort: Effort::Full,
            threads,
        })
    }

    pub(crate) fn typed_by_default(&self) -> Result<&Typed> {
        if let Some(generic) = &self.generic {
            return generic.without_tensors()?.typed_by_default();
        }
        if let Some(dtypes) =
            self.bindings.dtype_variables.iter().copied().collect::<Option<Vec<_>>>()
        {
            return self.typed(&dtypes);
        }
        // The front end picks the defaults, and they show in the parameters' types.
        let xir = self.origin.elaborate(&self.bindings)?;
        let mut dtypes = vec![DType::F32; self.signature().dtype_variables.len()];
        for (declared, param) in self.signature().parameters.iter().zip(xir.params.values()) {
            if let DTypeSpec::Variable(variable) = declared.dtype {
                dtypes[variable] = param.ty.dtype;
            }
        }
        self.typed(&dtypes)
    }

    #[inline]
    pub(crate) fn typed(&self, dtypes: &[DType]) -> Result<&Typed> {
        let wanted = || dtypes.iter().copied().map(Some);
        let fits = |typed: &Typed| typed.bindings.dtype_variables.iter().copied().eq(wanted());
        self.typed.find_or_make(fits, || {
            let bindings =
                Bindings { dtype_variables: wanted().collect(), ..self.bindings.clone() };
            Typed::new(self.origin.clone(), bindings)
        })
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
        let mut launch = failure.into_inner().map_or(launch.map_err(Error::runtime), Err)?;
        let is_compiled = matches!(self.backend, Backend::Llvm | Backend::Cranelift);
        if launch.has_one_other_order() && is_compiled && typed.is_pointwise()? {
            launch.ignore_order();
        }
        Ok(launch)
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
