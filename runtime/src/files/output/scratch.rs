//! Temporary files and folders, which a program can remove when a signal ends it.
//!
//! Signals belong to the program, so nothing here handles one. The `tilex` command calls
//! [`Scratch::track_all`] as it starts, and [`Scratch::abandon_all`] from the thread that waits for
//! signals. In any other host there is no list and no lock.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread;

static LIVE: OnceLock<Mutex<Vec<PathBuf>>> = OnceLock::new();
static IS_ENDING: OnceLock<Arc<AtomicBool>> = OnceLock::new();

fn live() -> Option<MutexGuard<'static, Vec<PathBuf>>> {
    LIVE.get().map(|live| live.lock().unwrap_or_else(PoisonError::into_inner))
}

/// A file or a folder that is removed when this is dropped.
#[derive(Debug)]
pub struct Scratch(PathBuf);

impl Scratch {
    /// A new file in `parent`, with what the umask leaves of `mode`.
    pub fn file(parent: &Path, mode: u32) -> io::Result<(Self, File)> {
        Self::create(mode, |builder| Ok(builder.tempfile_in(parent)?.keep()?))
    }

    /// A new, private folder in `parent`.
    pub fn folder(parent: &Path) -> io::Result<Self> {
        Ok(Self::create(0o700, |builder| Ok(((), builder.tempdir_in(parent)?.keep())))?.0)
    }

    fn create<T>(
        mode: u32,
        make: impl FnOnce(&tempfile::Builder) -> io::Result<(T, PathBuf)>,
    ) -> io::Result<(Self, T)> {
        let live = live();
        let mut builder = tempfile::Builder::new();
        builder.prefix(".tilex-").permissions(Permissions::from_mode(mode));
        // The full error would name the temporary file, which means nothing to the reader.
        let (made, path) = make(&builder).map_err(|error| error.kind())?;
        if let Some(mut live) = live {
            live.push(path.clone());
        }
        Ok((Self(path), made))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Leaves it on the disk.
    pub fn keep(mut self) -> PathBuf {
        if let Some(mut live) = live() {
            live.retain(|path| *path != self.0);
        }
        std::mem::take(&mut self.0)
    }

    /// Starts the list that [`abandon_all`](Self::abandon_all) goes through. A signal's handler sets
    /// the returned flag to promise that call.
    pub fn track_all() -> Arc<AtomicBool> {
        LIVE.get_or_init(Mutex::default);
        IS_ENDING.get_or_init(Arc::default).clone()
    }

    /// Makes [`abandon_all`](Self::abandon_all) wait for `work`, which must neither make nor drop a
    /// `Scratch`. Once a signal has come, `work` does not start.
    pub fn uninterrupted<T>(work: impl FnOnce() -> T) -> T {
        while IS_ENDING.get().is_some_and(|flag| flag.load(Ordering::SeqCst)) {
            thread::park();
        }
        let _live = live();
        work()
    }

    /// Removes them all, and calls `end_process` while no other thread can make another.
    pub fn abandon_all(end_process: impl FnOnce()) {
        let live = live();
        live.iter().flat_map(|live| live.iter()).for_each(|path| remove(path));
        end_process();
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove(&self.0);
        if let Some(mut live) = live() {
            live.retain(|path| *path != self.0);
        }
    }
}

/// It is gone already if it was renamed into place.
fn remove(path: &Path) {
    let _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
}
