//! Which of a kernel's outputs go to which files.

use super::spec::{assignment, file_by_extension};
use super::{Failure, Outcome};
use crate::wording::alternatives;
use crate::{Error, Kernel, Parameter, ParameterKind, Result, View};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use tilex_runtime::files::{Staged, stage};

pub struct Outputs(Vec<OutputFile>);

struct OutputFile {
    path: PathBuf,
    /// Each tensor's name in the file, and its parameter.
    tensors: Vec<(String, usize)>,
}

/// The `Out` and `InOut` parameters, with their positions.
pub fn written(kernel: &Kernel) -> impl Iterator<Item = (usize, &Parameter)> {
    let is_written = |kind| matches!(kind, ParameterKind::Out | ParameterKind::InOut);
    kernel.parameters().iter().enumerate().filter(move |(_, each)| is_written(each.kind()))
}

impl Outputs {
    /// Reads the values of `-o`.
    pub fn new(kernel: &Kernel, words: &[OsString]) -> Outcome<Self> {
        let mut outputs = Self(Vec::new());
        for word in words {
            let Ok(given) = assignment(word.clone()) else {
                written(kernel).for_each(|(position, each)| outputs.add(word, position, each));
                continue;
            };
            let Some((position, parameter)) =
                written(kernel).find(|(_, each)| each.name() == given.name)
            else {
                let others =
                    alternatives(&given.name, written(kernel).map(|(_, each)| each.name()));
                let (kernel, name) = (kernel.name(), given.name);
                return Err(Failure::Usage(format!(
                    "`{kernel}` has no output called `{name}`; {others}"
                )));
            };
            outputs.add(&given.value, position, parameter);
        }
        Ok(outputs)
    }

    fn add(&mut self, word: &OsStr, position: usize, parameter: &Parameter) {
        let (path, name) = file_by_extension(word, "safetensors");
        let tensor = (name.unwrap_or(parameter.name()).into(), position);
        match self.0.iter_mut().find(|file| identity(&file.path) == identity(path)) {
            Some(file) => file.tensors.push(tensor),
            None => self.0.push(OutputFile { path: path.into(), tensors: vec![tensor] }),
        }
    }

    pub fn includes(&self, parameter: usize) -> bool {
        self.0.iter().flat_map(|file| &file.tensors).any(|&(_, each)| each == parameter)
    }

    pub fn replaces(&self, path: &Path) -> bool {
        self.0.iter().any(|file| identity(&file.path) == identity(path))
    }

    /// Writes every file under a temporary name, with the tensors that `view_of` each parameter
    /// gives. Dropping the result leaves nothing behind.
    pub fn stage<'a>(&self, view_of: impl Fn(usize) -> View<'a>) -> Result<Vec<Staged>> {
        let stage_file = |file: &OutputFile| {
            let named = file.tensors.iter().map(|(name, each)| (name.as_str(), view_of(*each).0));
            stage(&file.path, &named.collect::<Vec<_>>()).map_err(Error::runtime)
        };
        self.0.iter().map(stage_file).collect()
    }
}

/// The same for every spelling of one file, which need not exist yet.
fn identity(path: &Path) -> PathBuf {
    let in_folder = || {
        let folder = Path::new(".").join(path.parent()?).canonicalize().ok()?;
        Some(folder.join(path.file_name()?))
    };
    path.canonicalize().ok().or_else(in_folder).unwrap_or_else(|| path.into())
}
