//! Writes tensor files so that they appear whole or not at all.

use super::{npy, safetensors};
use crate::{Error, Result, View};
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

/// Writes named tensors in the format that the extension of `path` says. A `.npy` file takes one
/// tensor and does not keep its name.
///
/// An old file is replaced, not overwritten, so tensors that were read from it stay as they are.
pub fn write(path: &Path, tensors: &[(&str, View)]) -> Result<()> {
    stage(path, tensors)?.commit()
}

/// The first half of [`write()`]. Staging several files before committing any keeps one bad path
/// from leaving the others behind.
pub fn stage(path: &Path, tensors: &[(&str, View)]) -> Result<Staged> {
    let refuse = |reason| Error::File { path: path.into(), reason };
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let mut tensors = tensors.to_vec();
    let header = match (extension.to_str(), &tensors[..]) {
        (Some("npy"), [(_, view)]) => npy::header(view),
        (Some("npy"), _) => Err(format!(
            "a .npy file holds one tensor, not {}; use a .safetensors file",
            tensors.len()
        )),
        (Some("safetensors"), _) => safetensors::arrange(&mut tensors),
        _ => Err("the name must end in .npy or .safetensors, which chooses the format".into()),
    };
    let header = header.map_err(refuse)?;

    // Write through a symbolic link, not over it.
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let old = fs::metadata(&target).ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return Err(refuse("this exists and is not a regular file; choose another name".into()));
    }
    let fill = || {
        let mut file = create_beside(&target)?;
        if let Some(old) = old {
            file.as_file().set_permissions(old.permissions())?;
        }
        file.as_file_mut().write_all(&header)?;
        tensors.iter().try_for_each(|(_, view)| view.write_to(file.as_file_mut()))?;
        Ok(file)
    };
    let file = fill().map_err(|cause| failed(path, cause))?;
    Ok(Staged { file, target })
}

/// A complete file under a temporary name. Dropping it deletes it.
#[derive(Debug)]
#[must_use]
pub struct Staged {
    file: NamedTempFile,
    target: PathBuf,
}

impl Staged {
    /// Gives the file its name.
    pub fn commit(self) -> Result<()> {
        let Self { file, target } = self;
        file.persist(&target).map(drop).map_err(|error| failed(&target, error.error))
    }
}

/// A temporary file in the target's folder, with the permissions that any new file would get.
fn create_beside(target: &Path) -> io::Result<NamedTempFile> {
    let folder = target.parent().filter(|folder| !folder.as_os_str().is_empty());
    let mut builder = tempfile::Builder::new();
    builder.prefix(".tilex-").permissions(Permissions::from_mode(0o666));
    // The full error would name the temporary file, which means nothing to the reader.
    builder.tempfile_in(folder.unwrap_or(Path::new("."))).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => io::Error::new(error.kind(), "its folder does not exist"),
        kind => kind.into(),
    })
}

fn failed(path: &Path, cause: io::Error) -> Error {
    Error::Io { action: "write", path: path.into(), cause }
}
