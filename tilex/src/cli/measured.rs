//! The compiler, as `measure` sees it.
#![allow(unsafe_code)]

use super::spec;
use crate::codegen::Product;
use crate::{Backend, Error, ErrorKind, Kernel, Options, Result, Setting, Source, library};
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::Path;
use tilex_abi::{AxisOrder, Bindings};
use tilex_measure::{Compiled, Compiler, Job, KernelSource};
use tilex_xir::Declaration;

pub struct ThisCompiler;

// SAFETY: the code is compiled afresh from the job, for this machine, by the steps that a call takes.
unsafe impl Compiler for ThisCompiler {
    fn source(&self, kernel: &str, folder: &Path) -> tilex_measure::Result<KernelSource> {
        source(kernel, folder).map_err(|error| tilex_measure::Error(error.to_string()))
    }

    fn instance(
        &self,
        source: &KernelSource,
        set: &BTreeMap<&str, &str>,
    ) -> tilex_measure::Result<(Declaration, Bindings)> {
        let kernel = ordinary(source, set, Options::new())
            .map_err(|error| tilex_measure::Error(error.to_string()))?;
        Ok((kernel.declaration().clone(), kernel.bindings().clone()))
    }

    fn compile(&self, job: &Job) -> tilex_measure::Result<Compiled> {
        compile(job).map_err(|error| tilex_measure::Error(error.to_string()))
    }
}

fn source(kernel: &str, folder: &Path) -> Result<KernelSource> {
    let source = spec::source(kernel.as_ref(), folder)?;
    Ok(KernelSource {
        file: source.name().into(),
        text: source.code().into(),
        kernel: source.kernels()?.swap_remove(source.choose()?),
        is_built_in: spec::is_name(kernel.as_ref()) && Source::library(kernel).is_ok(),
    })
}

/// For a generic kernel or an operation, the form that the settings pick.
fn ordinary(
    source: &KernelSource,
    set: &BTreeMap<&str, &str>,
    mut options: Options,
) -> Result<Kernel> {
    for (&name, value) in set {
        options = options.set(name, value.parse::<Setting>()?);
    }
    let source = match source.is_built_in && source.text == library::OPERATIONS.1 {
        true => Source::library(&source.kernel)?,
        false => Source::text(&source.file, &source.text).select(&source.kernel),
    };
    Kernel::new(&source, &options)?.into_ordinary()
}

fn compile(job: &Job) -> Result<Compiled> {
    let backend = match job.backend {
        None => Backend::default(),
        Some("llvm") => Backend::Llvm,
        Some("cranelift") => Backend::Cranelift,
        Some(other) => {
            let message = format!("`backend` takes llvm or cranelift, not `{other}`");
            return Err(Error::new(ErrorKind::Value, message));
        }
    };
    let mut options = Options::new().backend(backend).plan(job.plan).disk_cache(false);

    if let Some(symbol) = job.symbol {
        options = options.symbol(symbol);
    }
    let mut kernel = ordinary(job.source, &job.set, options.threads(job.threads))?;
    for (name, (shape, strides)) in &job.permuted {
        kernel.assume_order(name, AxisOrder::of(shape, strides).expect("it has no gaps"));
    }
    let (code, ir) = match job.symbol {
        None => kernel.inspect_assumed(|stages| {
            let ir = String::from_utf8_lossy(&stages.make(Product::Ir)?).into_owned();
            Ok((stages.make(Product::Object)?, ir))
        })?,
        Some(_) => {
            let is_llvm = backend == Backend::Llvm;
            let form = if is_llvm { crate::Emit::Llvm } else { crate::Emit::Clif };
            (kernel.export()?.link("kernel.so")?, kernel.emit(form)?)
        }
    };
    let report = kernel.explain()?;
    let fields: Value = serde_json::from_str(&report.to_json()).expect("it is JSON");
    Ok(Compiled {
        code,
        backend: format!("{backend:?}").to_lowercase(),
        ir,
        plan: format!("{:#}\n", fields["plan"]),
        phases: items(&fields["phases"]).len(),
        notes: report.notes().map(Into::into).collect(),
        predicted_ns: items(&fields["phases"]).iter().map(estimate).sum(),
    })
}

/// The planner's time for a phase of a report, if it was searched with its sizes known.
fn estimate(phase: &Value) -> Option<f64> {
    let [choice] = items(&phase["choices"]) else { return None };
    choice["assumed"].as_object().filter(|assumed| assumed.is_empty())?;
    items(&choice["candidates"]).iter().find(|each| each["chosen"] == true)?["estimated_ns"]
        .as_f64()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
