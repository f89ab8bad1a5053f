//! Keeps the cache within its bound, by a running total in a file that is also the writers' lock.
//!
//! The total grows before an entry is written and shrinks after entries are removed, so a kill can
//! only leave it too high. That merely brings forward the next scan, which corrects it.

use super::entry::{self, Listed};
use super::folder::Folder;
use rustix::fs::OFlags;
use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

const NAME: &str = "ledger";
const BLOCK: u64 = 4096;

/// A suspended process may hold the lock for ever, and must not hang the others.
const PATIENCE: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_micros(200);

/// About what a file of `size` bytes takes on disk.
pub fn charge(size: u64) -> u64 {
    size.next_multiple_of(BLOCK)
}

pub fn total(entries: &[Listed]) -> u64 {
    entries.iter().map(|entry| charge(entry.size)).fold(0, u64::saturating_add)
}

/// The right to add entries, until it is dropped or the process dies.
pub struct Ledger<'a> {
    folder: &'a Folder,
    file: File,
}

impl<'a> Ledger<'a> {
    pub fn lock(folder: &'a Folder) -> io::Result<Self> {
        let open = || folder.open(NAME, OFlags::RDWR | OFlags::CREATE);
        // The first attempt removes whatever else had the name.
        let (file, _) = open().or_else(|_| open())?;
        let start = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Self { folder, file }),
                Err(TryLockError::Error(cause)) => return Err(cause),
                Err(TryLockError::WouldBlock) if start.elapsed() > PATIENCE => {
                    return Err(io::Error::other("another process is writing to it; try again"));
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(RETRY_AFTER),
            }
        }
    }

    /// Makes room for `wanted` more bytes, and counts them as taken.
    pub fn reserve(&self, wanted: u64, max_bytes: u64) -> io::Result<()> {
        let taken = match self.recorded() {
            Some(taken) if taken.saturating_add(wanted) <= max_bytes => taken,
            // Freeing an eighth more than is needed puts off the next scan.
            _ => self.evict_down_to((max_bytes - max_bytes / 8).saturating_sub(wanted))?,
        };
        self.record(taken + wanted)
    }

    /// Removes every entry, and lists them.
    pub fn clear(&self) -> io::Result<Vec<Listed>> {
        let entries = entry::list(self.folder)?;
        entries.iter().try_for_each(|entry| self.folder.remove(&entry.name))?;
        self.folder.remove(entry::UNFINISHED)?;
        self.record(0)?;
        Ok(entries)
    }

    /// Removes the entries that have gone unused for longest. Returns what the others take.
    fn evict_down_to(&self, goal: u64) -> io::Result<u64> {
        let mut entries = entry::list(self.folder)?;
        entries.sort_unstable_by_key(|entry| std::cmp::Reverse(entry.last_use));
        let (mut seen, mut kept) = (0u64, 0);
        for entry in entries {
            seen = seen.saturating_add(charge(entry.size));
            if seen <= goal {
                kept = seen;
            } else {
                self.folder.remove(&entry.name)?;
            }
        }
        Ok(kept)
    }

    /// The total is stored with its complement, so that a new or damaged ledger has none.
    fn recorded(&self) -> Option<u64> {
        let mut words = [[0; 8]; 2];
        self.file.read_exact_at(words.as_flattened_mut(), 0).ok()?;
        let [taken, complement] = words.map(u64::from_le_bytes);
        (taken == !complement).then_some(taken)
    }

    fn record(&self, taken: u64) -> io::Result<()> {
        self.file.write_all_at([taken, !taken].map(u64::to_le_bytes).as_flattened(), 0)
    }
}

impl Drop for Ledger<'_> {
    fn drop(&mut self) {
        // Closing is not enough: a child forked meanwhile shares the lock through its copy.
        let _ = self.file.unlock();
    }
}
