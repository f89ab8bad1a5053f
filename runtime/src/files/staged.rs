//! Writes a file so that it appears whole or not at all.

use crate::{Error, Result};
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

/// A complete file under a temporary name, beside its target. Dropping it deletes it.
#[derive(Debug)]
#[must_use]
pub struct Staged {
    file: NamedTempFile,
    target: PathBuf,
}

impl Staged {
    /// Unless it is executable, the file keeps the permissions of one that it replaces.
    pub fn new(path: &Path, contents: &[u8], is_executable: bool) -> Result<Self> {
        Self::filled(path, is_executable, |file| file.write_all(contents))
    }

    pub(super) fn filled(
        path: &Path,
        is_executable: bool,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> Result<Self> {
        let stage = || {
            // Write through a symbolic link, not over it.
            let target = fs::canonicalize(path).unwrap_or_else(|_| path.into());
            let old = fs::metadata(&target).ok();
            if old.as_ref().is_some_and(|old| !old.is_file()) {
                let reason = "it exists and is not a regular file; choose another name";
                return Err(io::Error::other(reason));
            }
            let mut file = create_beside(&target, if is_executable { 0o777 } else { 0o666 })?;
            if let Some(old) = old.filter(|_| !is_executable) {
                file.as_file().set_permissions(old.permissions())?;
            }
            fill(file.as_file_mut())?;
            Ok(Self { file, target })
        };
        stage().map_err(|cause| failed(path, cause))
    }

    /// Gives the file its name.
    pub fn commit(self) -> Result<()> {
        let Self { file, target } = self;
        file.persist(&target).map(drop).map_err(|error| failed(&target, error.error))
    }
}

/// A temporary file in the target's folder, with what the umask leaves of `mode`.
fn create_beside(target: &Path, mode: u32) -> io::Result<NamedTempFile> {
    let folder = target.parent().filter(|folder| !folder.as_os_str().is_empty());
    let mut builder = tempfile::Builder::new();
    builder.prefix(".tilex-").permissions(Permissions::from_mode(mode));
    // The full error would name the temporary file, which means nothing to the reader.
    builder.tempfile_in(folder.unwrap_or(Path::new("."))).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => io::Error::new(error.kind(), "its folder does not exist"),
        kind => kind.into(),
    })
}

fn failed(path: &Path, cause: io::Error) -> Error {
    Error::Io { action: "write", path: path.into(), cause }
}
