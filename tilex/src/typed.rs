//! A kernel at one value of each dtype variable, and the code that it has compiled so far.
#![allow(unsafe_code)]

use crate::cache::Cache;
use crate::codegen::Product;
use crate::compile::{Job, param, pass, verified};
use crate::disk::{Disk, Question};
use crate::{Error, ErrorKind, Result, Source};
use once_cell::race::{OnceBool, OnceBox};
use std::sync::Arc;
use tilex_abi::{Addressing, Bindings, Signature};
use tilex_ascend::model::Simulator;
use tilex_planner::{Effort, partition};
use tilex_runtime::{self as runtime, Code, Executable};
use tilex_xir::{Declaration, analysis, ir};

/// Where a kernel comes from.
#[derive(Clone)]
pub struct Origin {
    pub source: Source,
    pub declared: Arc<Declaration>,
    pub signature: Arc<Signature>,
    pub disk: Disk,
}

impl Origin {
    pub fn elaborate(&self, bindings: &Bindings) -> Result<ir::Kernel> {
        let module = self.source.module()?;
        let xir = pass("the front end", || module.elaborate_declared(&self.declared, bindings))?
            .map_err(|diagnostic| self.source.render(ErrorKind::Source, &diagnostic))?;
        verified("the front end", xir)
    }
}

/// It exists only if the front end accepts the kernel.
pub struct Typed {
    pub origin: Origin,
    pub bindings: Bindings,
    /// Never made while the disk cache has all the answers.
    xir: OnceBox<ir::Kernel>,
    /// For pairs `(input, output)` met so far: whether they may be the same elements.
    in_place: Cache<((usize, usize), bool)>,
    is_pointwise: OnceBool,
    code: Cache<(Addressing, Effort, Executable)>,
    pub simulator: OnceBox<Simulator>,
}

impl Typed {
    pub fn new(origin: Origin, bindings: Bindings) -> Result<Self> {
        let (xir, in_place, is_pointwise, code, simulator) = Default::default();
        let typed = Self { origin, bindings, xir, in_place, is_pointwise, code, simulator };
        typed.recall(Question::IsValid, || typed.xir().map(|_| Vec::new()))?;
        Ok(typed)
    }

    pub fn xir(&self) -> Result<&ir::Kernel> {
        self.xir.get_or_try_init(|| self.origin.elaborate(&self.bindings).map(Box::new))
    }

    pub fn allows_in_place(&self, input: usize, output: usize) -> Result<bool> {
        let analyse = || {
            let xir = self.xir()?;
            let analyse = || partition::allows_in_place(xir, param(input), param(output));
            Ok(vec![u8::from(pass("the in-place analysis", analyse)?)])
        };
        let decide = || {
            let answer = self.recall(Question::AllowsInPlace { input, output }, analyse)?;
            Ok(((input, output), answer == [1]))
        };
        let found = self.in_place.find_or_make(|(pair, _)| *pair == (input, output), decide);
        found.map(|&(_, allowed)| allowed)
    }

    pub fn is_pointwise(&self) -> Result<bool> {
        let analyse = || Ok(vec![u8::from(analysis::is_pointwise(self.xir()?))]);
        self.is_pointwise
            .get_or_try_init(|| Ok(self.recall(Question::IsPointwise, analyse)? == [1]))
    }

    /// The code for `addressing` and `effort`. `job` must be the same each time, but for those.
    #[inline]
    pub fn code<'a>(
        &self,
        addressing: &Addressing,
        effort: Effort,
        job: impl FnOnce() -> Result<Job<'a>>,
    ) -> Result<&Executable> {
        let load = || job().and_then(|job| Ok((job.addressing.clone(), effort, self.load(&job)?)));
        // Code for looser strides would be right too, but slower.
        let found = self
            .code
            .find_or_make(|(assumed, made, _)| assumed == addressing && *made == effort, load);
        found.map(|(.., executable)| executable)
    }

    /// Compiles, or asks the disk cache. The caller keeps the code.
    pub fn load(&self, job: &Job) -> Result<Executable> {
        job.target.check_runs_here().map_err(|why| Error::new(ErrorKind::Unsupported, why))?;
        runtime::check_host().map_err(Error::runtime)?;
        let answer = self.recall(Question::Code(job), || {
            job.run(self.xir()?, |stages| {
                let mut answer = stages.make(Product::Object)?;
                answer.extend(stages.problem.phases.len().to_le_bytes());
                Ok(answer)
            })
        })?;
        let (object, phases) = answer.split_last_chunk().expect("it ends with the count");
        let code = Code::load(object).map_err(Error::runtime)?;
        code.announce(&self.origin.signature.name);
        let (signature, bindings) = (self.origin.signature.clone(), self.bindings.clone());
        let (addressing, phases) = (job.addressing.clone(), usize::from_le_bytes(*phases));
        // SAFETY: this build compiled the object from exactly these, for a target that runs here:
        // just now, or into a private cache whose key covers them all and whose checksum held. It
        // came out of verified XIR and a checked plan, and lowering keeps to `tilex_abi`'s contract.
        Ok(unsafe { Executable::new(code, signature, bindings, addressing, phases) })
    }

    fn recall(
        &self,
        question: Question,
        work: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        self.origin.disk.recall(&self.bindings, question, work)
    }
}
