//! Calls tilex's own object: through the runtime, or straight at its entry.
#![allow(unsafe_code)]

use super::{Bench, Timed, clocked, scratch};
use crate::Result;
use crate::boundary::{Native, Runtime};
use crate::bundle::artifact::Artifact;
use crate::bundle::records::{Slot, slots};
use crate::error::refuse;
use crate::experiment::Case;
use memmap2::MmapRaw;
use tilex_abi::{Addressing, Bindings, Fault, Number, Query, Role, limits};
use tilex_runtime::{Argument, Call, Code, Executable, Threads, View};

/// Compiled for one case, by a [`Compiler`](crate::Compiler).
pub struct Object {
    pub code: Artifact,
    pub phases: usize,
    pub is_open: bool,
    pub threads: Threads,
}

impl Object {
    /// In its largest phase.
    pub fn tasks(&self, case: &Case) -> Result<usize> {
        let answer = self.query(&Code::load(self.code.bytes())?, &fill_slots(case, |_| 0));
        let tasks = |phase| {
            let [items, grain] = [Query::items(phase), Query::grain(phase)].map(|at| answer[at]);
            (items.max(0) as usize).div_ceil(grain.max(1) as usize)
        };
        Ok((0..self.phases).map(tasks).fold(1, usize::max))
    }

    fn query(&self, code: &Code, slots: &[i64]) -> Vec<i64> {
        let (mut answer, threads) = (vec![0; Query::len(self.phases)], self.threads.get() as i64);
        // SAFETY: the slots are those of the case, a query reads no tensor, and the answer has room.
        unsafe { code.query_entry()(slots.as_ptr(), threads, answer.as_mut_ptr()) };
        answer
    }
}

fn fill_slots(case: &Case, address: impl Fn(usize) -> i64) -> Vec<i64> {
    let mut tensors = 0..;
    let word = |slot| match slot {
        Slot::Word(word) => word,
        Slot::Tensor(_) => address(tensors.next().expect("the range is endless")),
    };
    slots(case).into_iter().map(word).collect()
}

/// At the `runtime` boundary.
pub struct Launched {
    executable: Executable,
    bindings: Bindings,
    threads: Threads,
}

impl Launched {
    pub fn new(object: &Object, case: &Case) -> Result<Self> {
        let mut bindings = case.bindings.clone();
        if object.is_open {
            bindings.dims.fill(None);
            bindings.parameters.fill(None);
        }
        let (code, dense) = (Code::load(object.code.bytes())?, Addressing::dense(&case.signature));
        let (signature, phases) = (case.signature.clone(), object.phases);
        // SAFETY: the `Compiler` promises that the object was compiled from these.
        let executable =
            unsafe { Executable::new(code, signature, bindings.clone(), dense, phases) };
        Ok(Self { executable, bindings, threads: object.threads })
    }
}

impl Timed<Runtime> for Launched {
    fn time(&mut self, bench: &mut Bench, calls: u64, batches: usize) -> Result<Vec<u64>> {
        let case = bench.case;
        let mut views = case.tensors.iter().enumerate().map(|(number, tensor)| {
            let (first, is_written) = (bench.arena.address(number), tensor.role != Role::In);
            // SAFETY: the arena holds this tensor, and is borrowed mutably while the view lives.
            unsafe { View::from_raw(first, tensor.dtype, &tensor.shape, None, is_written) }
        });
        let argument = |(number, bound): (&Option<Number>, &Option<Number>)| match (number, bound) {
            (_, Some(_)) => Ok(Argument::Missing),
            (Some(number), None) => Ok(Argument::Number(*number)),
            (None, None) => {
                views.next().expect("what is not a scalar is a tensor").map(Argument::Tensor)
            }
        };
        let numbers = case.bindings.parameters.iter().zip(&self.bindings.parameters);
        let arguments = numbers.map(argument).collect::<Result<Vec<_>, _>>()?;
        // A dim that no tensor decides has to be passed.
        let dims =
            case.signature.dims.iter().zip(&case.dims).map(|(dim, &size)| (&*dim.name, size));
        let is_decided = Call::check(&case.signature, &self.bindings, &arguments, &[]).is_ok();
        let dims = Vec::from_iter(dims.filter(|_| !is_decided));
        clocked(calls, batches, || {
            let call = Call::check(&case.signature, &self.bindings, &arguments, &dims)?;
            let launch = call.prepare(|_, _| false)?;
            Ok(self.executable.run(&launch, self.threads)?)
        })
    }
}

/// At the `native` boundary.
pub struct Entered {
    code: Code,
    slots: Vec<i64>,
    /// Each phase that has work items, and how many.
    phases: Vec<(i64, i64)>,
    shared: MmapRaw,
    local: MmapRaw,
}

impl Entered {
    pub fn new(object: &Object, bench: &Bench) -> Result<Self> {
        let code = Code::load(object.code.bytes())?;
        let slots = fill_slots(bench.case, |tensor| bench.arena.address(tensor) as i64);
        let answer = object.query(&code, &slots);
        let workspace = |at: usize| match answer[at] as u64 {
            bytes @ ..=limits::TEMPORARY_BYTES => {
                scratch(Fault::RESERVED_BYTES.max(bytes as usize))
            }
            bytes => {
                refuse!("its temporaries need {bytes} bytes, past the limit; use smaller dims")
            }
        };
        let (shared, local) = (workspace(Query::SHARED_BYTES)?, workspace(Query::LOCAL_BYTES)?);
        let phases = (0..object.phases).map(|phase| (phase as i64, answer[Query::items(phase)]));
        let phases = phases.filter(|&(_, items)| items > 0).collect();
        Ok(Self { code, slots, phases, shared, local })
    }
}

impl Timed<Native> for Entered {
    fn time(&mut self, _: &mut Bench, calls: u64, batches: usize) -> Result<Vec<u64>> {
        let (entry, slots) = (self.code.run_entry(), self.slots.as_ptr());
        let (shared, local) = (self.shared.as_mut_ptr(), self.local.as_mut_ptr());
        clocked(calls, batches, || {
            for &(phase, items) in &self.phases {
                // SAFETY: the code was compiled for this case, whose tensors are borrowed mutably,
                // and has the workspaces that it asked for.
                let status = unsafe { entry(slots, shared, local, phase, 0, items) };
                if status != 0 {
                    refuse!("it failed with the status {status}");
                }
            }
            Ok(())
        })
    }
}
