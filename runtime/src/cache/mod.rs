//! A disk cache of compiled code, shared by one user's processes. `docs/cache.md` gives its rules.
//!
//! ```
//! use tilex_runtime::cache::{Cache, Key};
//!
//! # let temporary = tempfile::tempdir().unwrap();
//! let cache = Cache::inside(temporary.path(), Cache::DEFAULT_MAX_BYTES);
//! let key = Key::builder().part("compiler build").part("source").part("target").finish();
//! assert_eq!(cache.get(&key), None);
//! cache.put(&key, b"machine code");
//! assert_eq!(cache.get(&key).unwrap(), b"machine code");
//! ```

mod entry;
mod folder;
mod key;
mod ledger;
mod settings;

pub use key::{Key, KeyBuilder};

use crate::{Error, Result, files};
use folder::Folder;
use ledger::Ledger;
use std::io;
use std::path::{Path, PathBuf};

/// Bytes stored by [`Key`]. It may be switched off, and then it holds nothing and takes nothing.
///
/// Open it once and share it between threads. It keeps one file descriptor, and survives `fork`.
#[derive(Debug)]
pub struct Cache {
    /// Or why the cache is off.
    folder: Result<Folder, String>,
    max_bytes: u64,
}

/// What a cache holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Info {
    /// Where the entries are, or why the cache is off.
    pub folder: Result<PathBuf, String>,
    pub entries: usize,
    /// What counts against `max_bytes`: each entry's size in whole blocks of 4 KiB.
    pub bytes: u64,
    pub max_bytes: u64,
}

impl Cache {
    pub const DEFAULT_MAX_BYTES: u64 = 256 << 20;

    /// The cache that `TILEX_CACHE_DIR` and `TILEX_CACHE_MAX_BYTES` describe.
    ///
    /// The only error is a `TILEX_CACHE_MAX_BYTES` that is not a number. A folder that cannot be
    /// used gives a cache that is off, and [`info`](Self::info) says why.
    pub fn from_environment() -> Result<Self> {
        let max_bytes = settings::max_bytes()?;
        Ok(Self {
            folder: settings::parent().and_then(|parent| Folder::inside(&parent)),
            max_bytes,
        })
    }

    /// The cache in this user's private subfolder of `parent`. Creates whichever is missing.
    pub fn inside(parent: &Path, max_bytes: u64) -> Self {
        Self { folder: Folder::inside(parent), max_bytes }
    }

    /// Exactly what was last put under `key`, if it is still there. Takes no lock.
    pub fn get(&self, key: &Key) -> Option<Vec<u8>> {
        entry::read(self.folder.as_ref().ok()?, key, self.max_bytes)
    }

    /// Stores `payload` under `key`, evicting old entries to make room. Does nothing if the payload
    /// alone passes the bound or `ulimit -f`, or the disk refuses it, since the caller can do without.
    pub fn put(&self, key: &Key, payload: &[u8]) {
        let size = entry::file_size(payload);
        let charge = ledger::charge(size);
        if let Ok(folder) = &self.folder
            && charge <= self.max_bytes
            // The ledger is smaller than any entry, so this covers it too.
            && files::check_size(size as usize).is_ok()
        {
            let _ = Ledger::lock(folder).and_then(|ledger| {
                ledger.reserve(charge, self.max_bytes)?;
                entry::write(folder, key, payload)
            });
        }
    }

    /// Removes every entry and nothing else. Returns what the cache held.
    pub fn clear(&self) -> Result<Info> {
        self.survey("clear", |folder| Ledger::lock(folder)?.clear())
    }

    /// Counts the entries, which takes a scan of the folder.
    pub fn info(&self) -> Result<Info> {
        self.survey("read", entry::list)
    }

    fn survey(
        &self,
        action: &'static str,
        list: impl FnOnce(&Folder) -> io::Result<Vec<entry::Listed>>,
    ) -> Result<Info> {
        let (folder, entries) = match &self.folder {
            Ok(folder) => {
                let path = folder.path().to_owned();
                let failed = |cause| Error::Io { action, path: path.clone(), cause };
                let entries = list(folder).map_err(failed)?;
                (Ok(path), entries)
            }
            Err(reason) => (Err(reason.clone()), Vec::new()),
        };
        let bytes = ledger::total(&entries);
        Ok(Info { folder, entries: entries.len(), bytes, max_bytes: self.max_bytes })
    }
}
