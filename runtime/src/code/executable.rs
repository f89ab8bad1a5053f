//! Runs loaded code on a prepared launch, phase by phase.
#![allow(unsafe_code)]

use super::Code;
use super::memory::RunEntry;
use super::workspace::{Keeper, Workspace};
use crate::tensor::Buffer;
use crate::{Error, Launch, Result, Threads, pool, with_default_floats};
use smallvec::{SmallVec, smallvec};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use tilex_abi::{Addressing, Bindings, Fault, Query, Signature};

/// Code together with what it was compiled for, which makes it safe to run.
#[derive(Debug)]
pub struct Executable {
    code: Code,
    signature: Arc<Signature>,
    bindings: Bindings,
    addressing: Addressing,
    phases: usize,
    keeper: Keeper,
}

impl Executable {
    /// # Safety
    /// `code` was compiled for this CPU and for exactly these `signature`, `bindings` and
    /// `addressing`, and has this many `phases`. On any launch that fits them it keeps to the
    /// contract in `tilex_abi`: it touches only its tensors' elements and the workspace that it asked
    /// for, writes no input, stores a `bool` as 0 or 1, and its work items do not race.
    pub unsafe fn new(
        code: Code,
        signature: Arc<Signature>,
        bindings: Bindings,
        addressing: Addressing,
        phases: usize,
    ) -> Self {
        Self { code, signature, bindings, addressing, phases, keeper: Keeper::default() }
    }

    /// Whether `launch` meets all that the code assumes. It is quickest when the launch borrows the
    /// very signature that this holds.
    #[inline]
    pub fn accepts(&self, launch: &Launch) -> bool {
        let (call, assumed, actual) = (launch.call(), &self.addressing, launch.addressing());
        let is_bound_to = |(parameter, bound): (usize, &Option<tilex_abi::Number>)| {
            bound.is_none_or(|bound| {
                let bound = with_default_floats(|| bound.to_scalar(call.dtype(parameter)));
                bound == launch.scalar(parameter).ok()
            })
        };
        (std::ptr::eq(&*self.signature, launch.signature())
            || same(&self.signature, launch.signature()))
            && agree(&self.bindings.dtype_variables, call.dtype_variables())
            && agree(&self.bindings.dims, call.dims())
            && assumed
                .strides
                .iter()
                .zip(&actual.strides)
                .all(|(assumed, &actual)| assumed.includes(actual))
            && assumed.batch_axes.iter().eq(&actual.batch_axes)
            && assumed.in_place.iter().eq(&actual.in_place)
            && self.bindings.parameters.iter().enumerate().all(is_bound_to)
    }

    /// Of several faults, reports the one from the earliest task. The outputs are then unspecified.
    pub fn run(&self, launch: &Launch, threads: Threads) -> Result<()> {
        if !self.accepts(launch) {
            return Err(Error::Value(format!(
                "this code for `{}` was compiled for other dtypes, dims, scalars or strides",
                self.signature.name
            )));
        }
        if launch.is_empty() {
            return Ok(());
        }
        // SAFETY: the launch was just accepted.
        unsafe { self.run_unchecked(launch.slots(), threads) }
    }

    /// # Safety
    /// `slots` are those of a launch that this [accepts](Self::accepts), whose tensors are alive.
    #[inline]
    pub(super) unsafe fn run_unchecked(&self, slots: &[i64], threads: Threads) -> Result<()> {
        with_default_floats(|| self.run_phases(slots, threads.get()))
    }

    fn run_phases(&self, slots: &[i64], threads: usize) -> Result<()> {
        let mut answer: SmallVec<[i64; 16]> = smallvec![0; Query::len(self.phases)];
        // SAFETY: the slots fit the code, and the answer has room for every phase.
        unsafe { self.code.query_entry()(slots.as_ptr(), threads as i64, answer.as_mut_ptr()) };
        let shared_bytes = Workspace::Shared.admit(answer[Query::SHARED_BYTES])?;
        let local_bytes = Workspace::Local.admit(answer[Query::LOCAL_BYTES])?;
        let outcome = Workspace::Shared.with(shared_bytes, &self.keeper, |shared| {
            (0..self.phases).try_for_each(|index| {
                let phase = Phase {
                    entry: self.code.run_entry(),
                    slots,
                    shared,
                    keeper: &self.keeper,
                    local_bytes: local_bytes.max(Fault::RESERVED_BYTES),
                    index,
                    items: answer[Query::items(index)].max(0) as u64,
                    grain: answer[Query::grain(index)].max(1) as u64,
                };
                phase.run(threads)
            })
        });
        self.keeper.end_launch(shared_bytes.max(local_bytes));
        outcome
    }
}

/// Compares as `==` does, but a NaN default equals itself.
#[cold]
fn same(left: &Signature, right: &Signature) -> bool {
    left == right || format!("{left:?}") == format!("{right:?}")
}

#[inline]
fn agree<T: Copy + PartialEq>(bound: &[Option<T>], actual: &[T]) -> bool {
    bound.iter().zip(actual).all(|(bound, actual)| bound.is_none_or(|bound| bound == *actual))
}

struct Phase<'a> {
    entry: RunEntry,
    slots: &'a [i64],
    shared: &'a Buffer,
    keeper: &'a Keeper,
    local_bytes: usize,
    index: usize,
    items: u64,
    grain: u64,
}

impl Phase<'_> {
    #[inline]
    fn run(&self, threads: usize) -> Result<()> {
        if threads > 1 && self.items > self.grain {
            return self.run_shared(threads);
        }
        Workspace::Local.with(self.local_bytes, self.keeper, |local| {
            let mut begin = 0;
            while begin < self.items {
                self.run_task(begin, local).map_err(Error::Fault)?;
                begin += self.grain;
            }
            Ok(())
        })
    }

    /// Tasks are claimed in order, so when one fails, every earlier one is under way or done.
    fn run_shared(&self, threads: usize) -> Result<()> {
        let tasks = self.items.div_ceil(self.grain);
        let next = AtomicU64::new(0);
        let earliest = Mutex::new(None::<(u64, Fault)>);
        let work = || {
            Workspace::Local.with(self.local_bytes, self.keeper, |local| {
                let claims = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
                for task in claims.take_while(|&task| task < tasks) {
                    let Err(fault) = self.run_task(task * self.grain, local) else { continue };
                    next.store(tasks, Relaxed);
                    let mut earliest = earliest.lock().unwrap_or_else(PoisonError::into_inner);
                    if earliest.is_none_or(|(other, _)| task < other) {
                        *earliest = Some((task, fault));
                    }
                }
                Ok(())
            })
        };
        let helpers = tasks.min(threads as u64) as usize - 1;
        // A helper with no memory for its workspace has claimed nothing, and leaves it to the others.
        pool::share(helpers, &|| drop(with_default_floats(work)), work)?;
        match earliest.into_inner().unwrap_or_else(PoisonError::into_inner) {
            Some((_, fault)) => Err(Error::Fault(fault)),
            None => Ok(()),
        }
    }

    #[inline]
    fn run_task(&self, begin: u64, local: &Buffer) -> Result<(), Fault> {
        let end = self.items.min(begin + self.grain);
        let (slots, shared, local) = (self.slots.as_ptr(), self.shared.as_ptr(), local.as_ptr());
        // SAFETY: the promise made to `Executable::new` applies: the launch was accepted and outlives
        // this call, the workspaces have the sizes asked for, and each task runs once. Code that
        // fails leaves its record at the start of `local`.
        unsafe {
            match (self.entry)(slots, shared, local, self.index as i64, begin as i64, end as i64) {
                0 => Ok(()),
                _ => Err(local.cast::<Fault>().read()),
            }
        }
    }
}
