//! Writes tensor files so that they appear whole or not at all.

use super::{Staged, npy, safetensors};
use crate::{Error, Result, View};
use std::io::Write;
use std::path::Path;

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
    Staged::filled(path, false, |file| {
        file.write_all(&header)?;
        tensors.iter().try_for_each(|(_, view)| view.write_to(file))
    })
}
