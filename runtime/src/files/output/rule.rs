//! The one rule for when an output may replace what is there.
//!
//! It may if nothing would be lost: the file is empty, or is an earlier output of the same
//! [kind](Kind) with nothing else in it, and is not an input. `--force` waives that, and nothing
//! else. What `cp` refuses, such as a read-only file or a dangling link, is always refused.

use super::{Kind, Output};
use crate::files::read::map;
use crate::{Error, Result};
use rustix::fs::{Access, AtFlags, CWD, accessat};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

#[derive(Clone, Debug)]
pub struct Rule {
    is_forced: bool,
    /// How the user gets past a refusal.
    remedy: &'static str,
    /// By [`identity`].
    inputs: Vec<(u64, u64)>,
}

impl Rule {
    /// For a command that has `--force`.
    pub fn command(is_forced: bool) -> Self {
        Self { is_forced, remedy: "add --force", inputs: Vec::new() }
    }

    /// For a function of the library.
    pub fn library() -> Self {
        Self { remedy: "remove it first", ..Self::command(false) }
    }

    /// Protects files that the same command reads, under any of their names.
    #[must_use]
    pub fn reading(mut self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        self.inputs.extend(paths.into_iter().filter_map(|path| identity(path.as_ref())));
        self
    }

    /// Finds out, before any work is done, whether a file of this kind may be written to `path`.
    pub fn claim(&self, path: &Path, kind: Kind) -> Result<Output> {
        Output::new(self.clone(), path, kind)
    }

    /// Refuses to replace `path`, unless forced to, if `loss` says what would be lost.
    pub fn allow(&self, path: &Path, loss: impl FnOnce() -> Option<String>) -> Result<()> {
        let Some(loss) = (!self.is_forced).then(loss).flatten() else { return Ok(()) };
        let cause = io::Error::other(format!("{loss}; choose another name, or {}", self.remedy));
        Err(Error::Io { action: "replace", path: path.into(), cause })
    }

    /// What is at `path`, through any links, with its real path. `None` if the name is free.
    pub fn occupant(path: &Path) -> io::Result<Option<(PathBuf, Metadata)>> {
        match fs::metadata(path) {
            Ok(old) => Ok(Some((fs::canonicalize(path)?, old))),
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(cause),
            Err(_) if path.is_symlink() => Err(io::Error::other(
                "it is a link to something that does not exist; remove the link, or name its target",
            )),
            Err(_) => Ok(None),
        }
    }

    /// A rename would not ask for this permission, so it has to be checked apart.
    pub fn check_writable(path: &Path) -> io::Result<()> {
        Ok(accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS)?)
    }

    pub(super) fn judge(&self, path: &Path, kind: &Kind) -> Result<()> {
        self.allow(path, || {
            let old = fs::metadata(path).ok()?;
            if old.file_type().is_block_device() {
                return Some("it is a block device".into());
            }
            if Output::is_stream(path) || !old.is_file() || old.len() == 0 {
                return None;
            }
            if self.inputs.contains(&(old.dev(), old.ino())) {
                return Some("it is an input of this command".into());
            }
            match File::open(path).and_then(|file| map(&file)) {
                Ok(contents) => kind.loss(&contents),
                Err(cause) => Some(format!("there is no telling what it holds ({cause})")),
            }
        })
    }
}

/// A file's device and inode, which are the same for all its names.
pub fn identity(path: &Path) -> Option<(u64, u64)> {
    fs::metadata(path).ok().map(|about| (about.dev(), about.ino()))
}
