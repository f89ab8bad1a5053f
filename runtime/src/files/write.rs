//! Writes tensor files so that they appear whole or not at all.

use super::{Kind, Output, Rule, Staged, commit, npy, safetensors};
use crate::{Error, Result, View};
use std::io::Write;
use std::path::Path;

/// Writes named tensors in the format that the extension of `path` says. A `.npy` file takes one
/// tensor and does not keep its name.
///
/// An old file is replaced, not overwritten, so tensors that were read from it stay as they are.
pub fn write(path: &Path, tensors: &[(&str, View)]) -> Result<()> {
    let names = tensors.iter().map(|&(name, _)| name.into()).collect();
    let TensorFile { output, is_npy } = TensorFile::claim(&Rule::command(true), path, names)?;
    commit([TensorFile { output: output.never_in_place(), is_npy }.stage(tensors)?])
}

/// A file that tensors may be written to.
#[derive(Debug)]
pub struct TensorFile {
    output: Output,
    is_npy: bool,
}

impl TensorFile {
    /// `names` are those of the tensors to come.
    pub fn claim(rule: &Rule, path: &Path, names: Vec<String>) -> Result<Self> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let is_npy = extension == "npy";
        // A device has no extension to go by, and gets the format that holds anything.
        if !is_npy && extension != "safetensors" && !Output::is_stream(path) {
            let reason = "the name must end in .npy or .safetensors, which chooses the format";
            return Err(Error::File { path: path.into(), reason: reason.into() });
        }
        let kind = if is_npy { Kind::Npy } else { Kind::Safetensors(names) };
        Ok(Self { output: rule.claim(path, kind)?, is_npy })
    }

    /// Whether the format can hold tensors of these names and dtypes.
    pub fn check(&self, tensors: &[(&str, View)]) -> Result<()> {
        self.arrange(&mut tensors.to_vec()).map(drop)
    }

    pub fn stage(self, tensors: &[(&str, View)]) -> Result<Staged> {
        let mut tensors = tensors.to_vec();
        let header = self.arrange(&mut tensors)?;
        let sizes = tensors.iter().map(|(_, view)| view.layout().bytes());
        self.output.stage_with(sizes.fold(header.len(), usize::saturating_add), |file| {
            file.write_all(&header)?;
            tensors.iter().try_for_each(|(_, view)| view.write_to(file))
        })
    }

    /// Sorts `tensors` into the order in which to write them, and gives all that comes before them.
    fn arrange(&self, tensors: &mut [(&str, View)]) -> Result<Vec<u8>> {
        let header = match (self.is_npy, &*tensors) {
            (true, [(_, view)]) => npy::header(view),
            (true, _) => Err(format!(
                "a .npy file holds one tensor, not {}; use a .safetensors file",
                tensors.len()
            )),
            (false, _) => safetensors::arrange(tensors),
        };
        header.map_err(|reason| Error::File { path: self.output.path().into(), reason })
    }
}
