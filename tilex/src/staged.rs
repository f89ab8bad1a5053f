//! Writes a file so that it appears whole or not at all.

use crate::{Error, Result};
use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

/// A complete file under a temporary name, beside its target. Dropping it deletes it.
pub struct Staged {
    file: NamedTempFile,
    target: PathBuf,
}

impl Staged {
    pub fn new(path: &Path, contents: &[u8], is_executable: bool) -> Result<Self> {
        let stage = || {
            if path.metadata().is_ok_and(|old| !old.is_file()) {
                return Err(io::Error::other("it exists and is not a regular file"));
            }
            // Write through a symbolic link, not over it.
            let target = path.canonicalize().unwrap_or_else(|_| Path::new(".").join(path));
            let mode = if is_executable { 0o777 } else { 0o666 };
            let mut builder = tempfile::Builder::new();
            builder.prefix(".tilex-").permissions(Permissions::from_mode(mode));
            // The full error would name the temporary file.
            let created = builder.tempfile_in(target.parent().unwrap_or(&target));
            let mut file = created.map_err(|error| match error.kind() {
                io::ErrorKind::NotFound => io::Error::other("its folder does not exist"),
                kind => kind.into(),
            })?;
            file.as_file_mut().write_all(contents)?;
            Ok(Self { file, target })
        };
        stage().map_err(|cause| Error::io("write", path, cause))
    }

    pub fn commit(self) -> Result<()> {
        let Self { file, target } = self;
        file.persist(&target).map(drop).map_err(|failed| Error::io("write", &target, failed.error))
    }
}
