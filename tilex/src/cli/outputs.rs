//! Which of a kernel's outputs go to which files.

use super::arguments::Value;
use super::spec::{assignment, file_by_extension};
use super::{Failure, Outcome};
use crate::wording::alternatives;
use crate::{Error, Kernel, Parameter, ParameterKind, Result, View};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use tilex_runtime::files::{self, Rule, TensorFile, commit};

/// What `-o` asks for.
pub struct Requests(Vec<(PathBuf, Contents)>);

/// The files, once it is known that they may be written.
pub struct Outputs(Vec<(TensorFile, Contents)>);

/// Each tensor's name in the file, and its parameter.
type Contents = Vec<(String, usize)>;

/// The `Out` and `InOut` parameters, with their positions.
pub fn written(kernel: &Kernel) -> impl Iterator<Item = (usize, &Parameter)> {
    let is_written = |kind| matches!(kind, ParameterKind::Out | ParameterKind::InOut);
    kernel.parameters().iter().enumerate().filter(move |(_, each)| is_written(each.kind()))
}

impl Requests {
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
        let (path, name) = file_by_extension(word, &["safetensors"]);
        let tensor = (name.unwrap_or(parameter.name()).into(), position);
        match self.0.iter_mut().find(|(other, _)| is_same_file(other, path)) {
            Some((_, contents)) => contents.push(tensor),
            None => self.0.push((path.into(), vec![tensor])),
        }
    }

    pub fn includes(&self, parameter: usize) -> bool {
        self.0.iter().any(|(_, contents)| holds(contents, parameter))
    }

    /// `values` are the arguments, by parameter. Their files are protected, except that an `InOut`
    /// tensor may go back where it came from.
    pub fn claim(&self, rule: &Rule, values: &[Value]) -> Result<Outputs> {
        let claim = |(path, contents): &(PathBuf, Contents)| {
            let inputs = values.iter().enumerate().filter_map(|(parameter, value)| match value {
                Value::Tensor { file, watched, .. } if !holds(contents, parameter) => {
                    Some([file.as_path(), watched.input.path()])
                }
                _ => None,
            });
            let names = contents.iter().map(|(name, _)| name.clone()).collect();
            let file = TensorFile::claim(&rule.clone().reading(inputs.flatten()), path, names);
            Ok((file.map_err(Error::runtime)?, contents.clone()))
        };
        self.0.iter().map(claim).collect::<Result<_>>().map(Outputs)
    }
}

impl Outputs {
    /// Whether each format can hold tensors like those that `view_of` each parameter gives.
    pub fn check<'a>(&self, view_of: impl Fn(usize) -> View<'a>) -> Result<()> {
        let mut files = self.0.iter();
        (files.try_for_each(|(file, contents)| file.check(&named(contents, &view_of))))
            .map_err(Error::runtime)
    }

    /// No file appears unless all can be written.
    pub fn write<'a>(self, view_of: impl Fn(usize) -> View<'a>) -> Result<()> {
        let files = self.0.into_iter();
        let staged = files.map(|(file, contents)| file.stage(&named(&contents, &view_of)));
        staged.collect::<Result<Vec<_>, _>>().and_then(commit).map_err(Error::runtime)
    }
}

fn holds(contents: &Contents, parameter: usize) -> bool {
    contents.iter().any(|&(_, each)| each == parameter)
}

fn named<'n, 'a>(
    contents: &'n Contents,
    view_of: impl Fn(usize) -> View<'a>,
) -> Vec<(&'n str, tilex_runtime::View<'a>)> {
    contents.iter().map(|(name, parameter)| (name.as_str(), view_of(*parameter).0)).collect()
}

/// The files need not exist yet.
fn is_same_file(left: &Path, right: &Path) -> bool {
    let identity = |path: &Path| match files::identity(path) {
        Some(file) => Some((file, None)),
        None => {
            let folder = files::identity(&Path::new(".").join(path.parent()?))?;
            Some((folder, Some(path.file_name()?.to_owned())))
        }
    };
    left == right || identity(left).is_some_and(|left| Some(left) == identity(right))
}
