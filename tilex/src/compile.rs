//! The way from elaborated XIR to machine code.

use crate::codegen::{Generator, Product};
use crate::{Error, ErrorKind, Result};
use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use tilex_abi::{Addressing, Signature};
use tilex_backends::{Lowered, Target, lower};
use tilex_planner::partition::{Conditions, Partition, partition};
use tilex_planner::{
    Effort, Forced, Layout, Plan, PlanError, Problem, Resolved, Search, Transform,
};
use tilex_runtime::with_default_floats;
use tilex_xir::ir::{Kernel, Param};
use tilex_xir::verify;

/// Passes recurse as deep as the source nests, and a caller's thread may have little stack.
const STACK_BYTES: usize = 64 << 20;

/// Where the plan comes from.
#[derive(Debug)]
pub enum Planning {
    Search(Forced),
    Given(Plan),
}

/// All that decides a kernel's code, besides its XIR.
pub struct Job<'a> {
    pub signature: &'a Signature,
    pub addressing: &'a Addressing,
    pub planning: &'a Planning,
    /// As the [generator sees it](Generator::view_of).
    pub target: Target,
    pub generator: Generator,
    pub effort: Effort,
    /// How many threads the work is cut for.
    pub threads: usize,
}

/// What each step of the pipeline gave.
pub struct Stages<'a> {
    /// As the front end gave it.
    pub xir: &'a Kernel,
    pub target: &'a Target,
    pub generator: Generator,
    pub problem: &'a Problem<'a>,
    pub plan: &'a Plan,
    /// `None` where the plan was given.
    pub search: Option<&'a Search>,
    pub resolved: &'a Resolved,
    pub lowered: &'a Lowered,
}

impl Job<'_> {
    /// Takes the kernel as far as packet IR, then lets `finish` make code or a report of it.
    pub fn run<T>(&self, kernel: &Kernel, finish: impl FnOnce(&Stages) -> Result<T>) -> Result<T> {
        let refused = |error: PlanError| Error::new(ErrorKind::Plan, error);
        pass("the compiler", || {
            let (target, generator) = (&self.target, self.generator);
            let Partition { kernel: phased, transforms } = &self.partition(kernel)?;
            let interchanges = transforms.contains(&Transform::Interchange);
            let problem = &pass("the analyses", || {
                Problem::new(phased, self.addressing, &target.machine, interchanges)
            })?;

            let mut searched;
            let (plan, search) = match self.planning {
                Planning::Given(plan) => (plan, None),
                Planning::Search(forced) => {
                    searched = pass("the planner", || {
                        tilex_planner::search(problem, forced, self.effort)
                    })?
                    .map_err(refused)?;
                    searched.plan.transforms = transforms.clone();
                    let has_products = searched
                        .plan
                        .phases
                        .iter()
                        .flat_map(|phase| &phase.choices)
                        .any(|choice| !choice.products.is_empty());
                    searched.plan.threads = (has_products
                        || transforms.contains(&Transform::Bands))
                    .then_some(self.threads);
                    (&searched.plan, Some(&searched))
                }
            };
            let resolved = &pass("the planner", || tilex_planner::resolve(problem, plan))?
                .map_err(|error| match search {
                    Some(_) => Error::internal("the planner", error),
                    None => refused(error),
                })?;
            pass("the plan checker", || tilex_planner::check(problem, resolved))?
                .map_err(|error| Error::internal("the planner", error))?;

            let lowered = &pass("lowering", || lower(problem, resolved, self.signature))?;
            let stages =
                Stages { xir: kernel, target, generator, problem, plan, search, resolved, lowered };
            if search.is_none() {
                stages.require_layouts().map_err(refused)?;
            }
            finish(&stages)
        })?
    }

    fn partition(&self, kernel: &Kernel) -> Result<Partition> {
        const PASS: &str = "partitioning";
        let Addressing { strides, in_place, .. } = self.addressing;
        let pairs: Vec<_> =
            in_place.iter().map(|&(input, output)| (param(input), param(output))).collect();
        let (allowed, threads) = match self.planning {
            Planning::Given(plan) => (&plan.transforms, plan.threads.unwrap_or(1)),
            Planning::Search(forced) => (&forced.transforms(), self.threads),
        };
        let conditions = Conditions {
            in_place: &pairs,
            strides,
            machine: &self.target.machine,
            threads,
            allowed,
        };
        let Partition { kernel, transforms } = pass(PASS, || partition(kernel, &conditions))?;
        Ok(Partition { kernel: verified(PASS, kernel)?, transforms })
    }
}

impl Stages<'_> {
    /// Only lowering can tell whether a temporary may be `soa`.
    fn require_layouts(&self) -> Result<(), PlanError> {
        for temporary in &self.lowered.temporaries {
            let variant = &self.resolved.phases[temporary.phase].variants[temporary.variant];
            if let Some(refusal) = &temporary.refusal
                && variant.layouts[temporary.temp] == Layout::Soa
            {
                let origin = variant.schedule.temps[temporary.temp].origin;
                return Err(PlanError(format!(
                    "the plan for the phase at {} is illegal: {} cannot be `soa` ({refusal}); \
                     make \"{}\" `aos` in `layouts`",
                    self.problem.phases[temporary.phase].key,
                    self.problem.describe(origin),
                    self.problem.key(origin),
                )));
            }
        }
        Ok(())
    }

    pub fn make(&self, product: Product) -> Result<Vec<u8>> {
        self.generator.make(product, &self.lowered.module, self.target)
    }
}

pub fn param(position: usize) -> Param {
    Param::from_u32(position as u32)
}

/// Blames `maker` for a kernel that breaks the IR's rules.
pub fn verified(maker: &str, kernel: Kernel) -> Result<Kernel> {
    match pass("the verifier", || verify(&kernel))? {
        Ok(()) => Ok(kernel),
        Err(errors) => Err(Error::internal(maker, &errors[0])),
    }
}

/// Runs part of the compiler with room on the stack and the default floating-point mode, which
/// constant folding relies on. A panic becomes an error that names the part.
pub fn pass<T>(name: &str, work: impl FnOnce() -> T) -> Result<T> {
    let guarded = || panic::catch_unwind(AssertUnwindSafe(|| with_default_floats(work)));
    stacker::maybe_grow(STACK_BYTES / 2, STACK_BYTES, guarded)
        .map_err(|payload| Error::internal(name, panic_message(&*payload)))
}

fn panic_message(payload: &(dyn Any + Send)) -> &str {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    formatted.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("it panicked")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error_that_names_the_pass() {
        let error: Result<()> =
            pass("the example", || panic!("lane {} is lost", std::hint::black_box(3)));
        let error = error.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Internal);
        assert!(error.to_string().starts_with("internal error in the example: lane 3 is lost"));
    }
}
