//! The base class of `tilex.Kernel`, whose calls never pass through Python code.
#![allow(unsafe_code)]

use crate::arguments::{Arguments, plain};
use crate::failure::{Failure, Outcome, refuse};
use crate::fork::name;
use crate::tensors::Loans;
use once_cell::race::OnceBox;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use tilex::{Backend, Call, ErrorKind, Kernel, Options, Setting, Source};

/// Getting the GIL back can take milliseconds, so a call keeps it if it is this small and the last
/// such call was this quick.
const SMALL_ELEMENTS: usize = 1 << 15;
const QUICK: Duration = Duration::from_micros(200);

/// `tilex._kernel.Recipe`.
struct Recipe {
    file: String,
    /// `None` for a kernel of the library.
    code: Option<String>,
    name: Option<String>,
    backend: Option<String>,
    factors: Option<String>,
    plan_json: Option<String>,
    threads: Option<usize>,
    settings: Vec<(String, String)>,
}

impl Recipe {
    /// Deriving this would bring in cells that a `fork` could catch locked.
    fn read(recipe: &Bound<PyAny>) -> PyResult<Self> {
        Ok(Self {
            file: recipe.getattr("file")?.extract()?,
            code: recipe.getattr("code")?.extract()?,
            name: recipe.getattr("name")?.extract()?,
            backend: recipe.getattr("backend")?.extract()?,
            factors: recipe.getattr("factors")?.extract()?,
            plan_json: recipe.getattr("plan_json")?.extract()?,
            threads: recipe.getattr("threads")?.extract()?,
            settings: recipe.getattr("settings")?.extract()?,
        })
    }

    fn follow(self) -> Outcome<Kernel> {
        let mut options = Options::new().backend(backend(self.backend.as_deref())?);
        for (name, value) in BTreeMap::from_iter(self.settings) {
            options = options.set(name, value.parse::<Setting>()?);
        }
        options = self.factors.into_iter().fold(options, Options::plan);
        options = self.plan_json.into_iter().fold(options, Options::plan_json);
        options = self.threads.into_iter().fold(options, Options::threads);
        let source = match (self.code, self.name) {
            (None, _) => Source::library(&self.file)?,
            (Some(code), None) => Source::text(&self.file, &code),
            (Some(code), Some(name)) => Source::text(&self.file, &code).select(&name),
        };
        Ok(Kernel::new(&source, &options)?)
    }
}

fn backend(name: Option<&str>) -> Outcome<Backend> {
    Ok(match name {
        None => Backend::default(),
        Some("llvm") => Backend::Llvm,
        Some("cranelift") => Backend::Cranelift,
        Some("interp") => Backend::Interp,
        Some("ascend-sim") => Backend::AscendSim,
        Some(other) => {
            let known = "llvm, cranelift, interp or ascend-sim";
            return refuse(
                ErrorKind::Value,
                format!("there is no back end `{other}`; use {known}"),
            );
        }
    })
}

#[pyclass(frozen, subclass, module = "tilex._native")]
#[derive(Default)]
pub struct Compiled {
    /// Made from the subclass's recipe on first use. It has no lock that a `fork` could catch.
    /// It stays empty in a kernel made from a function, which passes its calls on.
    kernel: OnceBox<Kernel>,
    was_quick: AtomicBool,
}

#[pymethods]
impl Compiled {
    #[new]
    #[pyo3(signature = (*_positional, **_keywords))]
    fn new(_positional: &Bound<PyTuple>, _keywords: Option<&Bound<PyDict>>) -> Self {
        Self::default()
    }

    #[pyo3(signature = (*positional, **keywords))]
    fn __call__<'py>(
        this: &Bound<'py, Self>,
        positional: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        Self::with_kernel(this, |kernel| {
            let arguments = Arguments::bind(kernel, positional, keywords)?;
            arguments.run(|call, elements| this.get().run(this.py(), call, elements))
        })
    }

    #[pyo3(signature = (*positional, **keywords))]
    fn _explain<'py>(
        this: &Bound<'py, Self>,
        positional: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<String> {
        Self::with_kernel(this, |kernel| {
            let report = match positional.is_empty() && keywords.is_none_or(|each| each.is_empty())
            {
                true => kernel.explain()?,
                false => Arguments::bind(kernel, positional, keywords)?.explain()?,
            };
            Ok(report.to_string())
        })
    }

    /// This kernel or, if it was made from a function, the one with the helpers as they are now.
    #[inline]
    fn _latest<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, Self>> {
        if this.get().kernel.get().is_some() {
            return Ok(this.clone());
        }
        // `tilex._kernel.Version`.
        if let Ok(version) = this.getattr(name!(this.py(), "_version"))?.cast::<PyTuple>()
            && are_unchanged(version.get_item(1)?.cast()?)?
        {
            return Ok(version.get_item(0)?.cast_into()?);
        }
        Ok(this.call_method0("_renew")?.cast_into()?)
    }

    /// The signature, as JSON.
    fn _describe(this: &Bound<Self>) -> PyResult<String> {
        Self::with_kernel(this, |kernel| Ok(kernel.description()))
    }

    /// That of the instance of a generic kernel for these `literals`, and for tensors of these dtypes and shapes.
    fn _describe_instance(
        this: &Bound<Self>,
        tensors: Vec<(String, String, Vec<usize>)>,
        literals: Vec<(String, Bound<PyAny>)>,
    ) -> PyResult<String> {
        Self::with_kernel(this, |kernel| {
            let stand_in = |(_, dtype, shape): &(_, String, Vec<usize>)| {
                tilex::Tensor::zeros(dtype.parse()?, shape)
            };
            let stand_ins = tensors.iter().map(stand_in).collect::<tilex::Result<Vec<_>>>()?;
            let (mut call, loans) = (kernel.call(), Loans::new(this.py()));
            tensors
                .iter()
                .zip(&stand_ins)
                .for_each(|((name, ..), tensor)| _ = call.named(name, tensor));
            for (name, value) in &literals {
                call.named(name, plain(&loans, name, value)?);
            }
            Ok(call.description()?)
        })
    }
}

impl Compiled {
    #[inline]
    fn with_kernel<T>(this: &Bound<Self>, work: impl FnOnce(&Kernel) -> Outcome<T>) -> PyResult<T> {
        let this = &Self::_latest(this)?;
        Self::built(this).and_then(work).map_err(|failure: Failure| failure.raise_for(this))
    }

    /// For one that has a recipe of its own.
    #[inline]
    pub fn built<'a>(this: &'a Bound<Self>) -> Outcome<&'a Kernel> {
        let build = || Recipe::read(&this.getattr("_own_recipe")?)?.follow().map(Box::new);
        this.get().kernel.get_or_try_init(build)
    }

    fn run(&self, py: Python, call: &Call, elements: usize) -> tilex::Result<()> {
        if elements > SMALL_ELEMENTS {
            return run_detached(py, call);
        }
        let start = Instant::now();
        let outcome = match self.was_quick.load(Relaxed) {
            true => call.run().map(drop),
            false => run_detached(py, call),
        };
        self.was_quick.store(start.elapsed() < QUICK, Relaxed);
        outcome
    }
}

/// Whether each `tilex._scope.Binding` still holds. An absent name is bound to its own namespace.
fn are_unchanged(bindings: &Bound<PyTuple>) -> PyResult<bool> {
    for binding in bindings.iter_borrowed() {
        let (holder, name, value): (Bound<PyAny>, Bound<PyString>, Bound<PyAny>) =
            binding.extract()?;
        let held = match holder.cast::<PyDict>() {
            Ok(namespace) => namespace.get_item(name)?,
            Err(_) => Some(holder.getattr(name)?),
        };
        if !held.unwrap_or(holder).is(&value) {
            return Ok(false);
        }
    }
    Ok(true)
}

fn run_detached(py: Python, call: &Call) -> tilex::Result<()> {
    run_all_detached(py, [call].into_iter().map(Ok))
}

/// Runs the calls in turn with the GIL released, up to the first that fails.
pub fn run_all_detached<'a>(
    py: Python,
    calls: impl Iterator<Item = tilex::Result<impl Borrow<Call<'a>>>>,
) -> tilex::Result<()> {
    struct OnThisThread<T>(T);
    // SAFETY: `detach` runs its closure on this thread. It asks for `Send` only to keep Python
    // objects out, and neither a call nor what makes one touches any.
    unsafe impl<T> Send for OnThisThread<T> {}
    let calls = OnThisThread(calls);
    py.detach(move || { calls }.0.try_for_each(|call| call?.borrow().run().map(drop)))
}
