//! Scratch memory that each thread keeps from one launch to the next.

use crate::tensor::Buffer;
use crate::{Error, Result};
use std::cell::Cell;
use tilex_abi::limits::TEMPORARY_BYTES;

/// A larger workspace is freed after its launch.
const KEPT_BYTES: usize = 64 << 20;

thread_local! {
    static SPARE: [Cell<Option<Buffer>>; 2] = const { [Cell::new(None), Cell::new(None)] };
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

    /// Lends `work` this thread's workspace, grown to at least `bytes`. Its contents are arbitrary.
    #[inline]
    pub fn with<T>(self, bytes: usize, work: impl FnOnce(&Buffer) -> Result<T>) -> Result<T> {
        // A thread that is exiting has no spare.
        let spare = SPARE.try_with(|spare| spare[self as usize].take()).ok().flatten();
        let buffer = match spare.filter(|spare| spare.len() >= bytes) {
            Some(spare) => spare,
            // Rounding up spares a length that grows by one from allocating on every call.
            None if bytes <= KEPT_BYTES => Buffer::zeroed(bytes.next_power_of_two())?,
            None => return work(&Buffer::zeroed(bytes)?),
        };
        let result = work(&buffer);
        SPARE.try_with(|spare| spare[self as usize].set(Some(buffer))).ok();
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
