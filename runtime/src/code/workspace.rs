//! Scratch memory that is kept from one launch to the next.
//!
//! A small workspace belongs to its thread. A large one is used by one thread too, for any kernel,
//! but belongs to the [`Keeper`] of the kernel that needed it. So it goes back to the system with
//! that kernel, even while its thread sleeps in the pool.

use crate::tensor::Buffer;
use crate::{Error, Result};
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use tilex_abi::limits::TEMPORARY_BYTES;

const SMALL_BYTES: usize = 256 << 10;
/// A larger workspace is freed after its launch.
const KEPT_BYTES: usize = 64 << 20;

/// Only its thread ever locks it.
type Large = Mutex<Option<Buffer>>;

thread_local! {
    static SMALL: [Cell<Option<Buffer>>; 2] = const { [Cell::new(None), Cell::new(None)] };
    static LARGE: [Cell<Option<Loan>>; 2] = const { [Cell::new(None), Cell::new(None)] };
}

/// A thread's use of a large workspace. The memory is freed when the thread ends or outgrows it.
struct Loan(Weak<Large>);

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some(large) = self.0.upgrade()
            && let Ok(mut buffer) = large.try_lock()
        {
            *buffer = None;
        }
    }
}

/// Owns the large workspaces that were allocated for one kernel.
#[derive(Debug, Default)]
pub struct Keeper {
    /// Nobody waits for this lock, so a `fork` may catch it held. A workspace that misses it is
    /// only allocated again.
    kept: Mutex<Vec<Arc<Large>>>,
    has_launched: AtomicBool,
}

impl Keeper {
    /// Many kernels are called once and then live as long as the process, so large workspaces are
    /// kept only from the second launch that needs them.
    #[inline]
    pub fn end_launch(&self, largest_bytes: usize) {
        if largest_bytes > SMALL_BYTES
            && !self.has_launched.swap(true, Relaxed)
            && let Ok(mut kept) = self.kept.try_lock()
        {
            kept.clear();
        }
    }

    fn keep(&self, buffer: Buffer) -> Option<Loan> {
        let large = Arc::new(Mutex::new(Some(buffer)));
        let mut kept = self.kept.try_lock().ok()?;
        kept.retain(|other| Arc::weak_count(other) > 0);
        let loan = Loan(Arc::downgrade(&large));
        kept.push(large);
        Some(loan)
    }
}

#[derive(Clone, Copy)]
pub enum Workspace {
    Shared,
    Local,
}

impl Workspace {
    /// The size that a kernel asked for, if it is within the limit.
    #[inline]
    pub fn admit(self, bytes: i64) -> Result<usize> {
        if bytes as u64 <= TEMPORARY_BYTES { Ok(bytes as usize) } else { Err(self.refuse(bytes)) }
    }

    /// Lends `work` a workspace of at least `bytes`. Its contents are arbitrary.
    #[inline]
    pub fn with<T>(
        self,
        bytes: usize,
        keeper: &Keeper,
        work: impl FnOnce(&Buffer) -> Result<T>,
    ) -> Result<T> {
        if bytes > SMALL_BYTES {
            return self.with_large(bytes, keeper, work);
        }
        // A thread that is exiting has no spare.
        let spare = SMALL.try_with(|spare| spare[self as usize].take()).ok().flatten();
        let buffer = match spare.filter(|spare| spare.len() >= bytes) {
            Some(spare) => spare,
            // Rounding up spares a length that grows by one from allocating on every call.
            None => Buffer::zeroed(bytes.next_power_of_two())?,
        };
        let result = work(&buffer);
        SMALL.try_with(|spare| spare[self as usize].set(Some(buffer))).ok();
        result
    }

    #[inline(never)]
    fn with_large<T>(
        self,
        bytes: usize,
        keeper: &Keeper,
        work: impl FnOnce(&Buffer) -> Result<T>,
    ) -> Result<T> {
        if bytes > KEPT_BYTES {
            return work(&Buffer::mapped(bytes)?);
        }
        let put_back = |loan| LARGE.try_with(|loans| loans[self as usize].set(loan)).ok();
        let loan = LARGE.try_with(|loans| loans[self as usize].take()).ok().flatten();
        if let Some(large) = loan.as_ref().and_then(|loan| loan.0.upgrade())
            && let Ok(buffer) = large.try_lock()
            && let Some(buffer) = buffer.as_ref().filter(|buffer| buffer.len() >= bytes)
        {
            put_back(loan);
            return work(buffer);
        }
        drop(loan);
        let buffer = Buffer::mapped(bytes.next_power_of_two())?;
        let result = work(&buffer);
        put_back(keeper.keep(buffer));
        result
    }

    #[cold]
    fn refuse(self, bytes: i64) -> Error {
        let holder = match self {
            Self::Shared => "shared between threads",
            Self::Local => "on each thread",
        };
        let at_least = if (0..i64::MAX).contains(&bytes) { "" } else { "at least " };
        Error::Memory(format!(
            "the kernel needs {at_least}{} bytes of temporaries {holder}, past the limit of {} GiB; \
             use smaller tiles or split the call",
            bytes as u64,
            TEMPORARY_BYTES >> 30
        ))
    }
}
