//! How many threads a launch may use.

use crate::{Error, Result};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const VARIABLE: &str = "TILEX_NUM_THREADS";

/// The most threads that a launch may use, the caller included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Threads(usize);

impl Threads {
    pub const ONE: Self = Self(1);
    pub const LIMIT: usize = 1024;

    /// Any count from 1 to [`LIMIT`](Self::LIMIT), however many cores there are.
    pub fn new(count: usize) -> Result<Self> {
        if !(1..=Self::LIMIT).contains(&count) {
            return Err(Error::Value(format!(
                "the number of threads must be from 1 to {}, not {count}",
                Self::LIMIT
            )));
        }
        Ok(Self(count))
    }

    /// `TILEX_NUM_THREADS` if it is set, else as many as the CPU quota and the process's affinity allow.
    /// The first answer stands for the life of the process.
    #[inline]
    pub fn from_environment() -> Result<Self> {
        // A `OnceLock` could be caught half set by a `fork`.
        static KNOWN: AtomicUsize = AtomicUsize::new(0);
        match KNOWN.load(Relaxed) {
            0 => Self::discover().inspect(|threads| KNOWN.store(threads.0, Relaxed)),
            known => Ok(Self(known)),
        }
    }

    #[inline]
    pub fn get(self) -> usize {
        self.0
    }

    #[cold]
    fn discover() -> Result<Self> {
        let setting = std::env::var_os(VARIABLE).unwrap_or_default();
        let setting = setting.to_string_lossy();
        if setting.trim().is_empty() {
            let available =
                super::unpinned(std::thread::available_parallelism).map_or(1, usize::from);
            return Ok(Self(available.min(Self::LIMIT)));
        }
        setting.trim().parse().ok().and_then(|count| Self::new(count).ok()).ok_or_else(|| {
            Error::Value(format!(
                "{VARIABLE} is `{setting}`; set it to a whole number from 1 to {}, or unset it",
                Self::LIMIT
            ))
        })
    }
}
