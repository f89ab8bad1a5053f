//! Takes apart the words of a command line. Paths may hold spaces, colons, `=` and any bytes.

use super::{Failure, Outcome};
use crate::options::is_plan_file;
use crate::{Error, Result, Setting, Source};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// `NAME=VALUE`, cut at the first `=`.
#[derive(Clone, Debug)]
pub struct Assignment {
    pub name: String,
    pub value: OsString,
}

pub fn assignment(word: OsString) -> Result<Assignment, &'static str> {
    let (name, value) = cuts(&word, b'=')
        .next()
        .filter(|(name, value)| is_name(name) && !value.is_empty())
        .ok_or("write NAME=VALUE, as in x=in.npy or eps=1e-6")?;
    Ok(Assignment { name: name.to_string_lossy().into(), value: value.into() })
}

pub fn setting(word: &str) -> Result<(String, Setting), String> {
    let (name, value) = word.split_once('=').ok_or("write NAME=VALUE, as in N=4096 or T=bf16")?;
    Ok((name.trim().into(), value.parse().map_err(|error: Error| error.to_string())?))
}

/// Checks factors now, so that a mistake in them is a usage error.
pub fn plan(word: &str) -> Result<String, tilex_planner::PlanError> {
    if !is_plan_file(word) {
        word.parse::<tilex_planner::Forced>()?;
    }
    Ok(word.into())
}

pub fn threads(word: &str) -> Result<usize, String> {
    let limit = tilex_runtime::Threads::LIMIT;
    let count = word.parse().ok().filter(|count| (1..=limit).contains(count));
    count.ok_or_else(|| format!("give a whole number from 1 to {limit}"))
}

/// Whether a word could be a name in a kernel, and so is not a path with a folder or an extension.
pub fn is_name(word: &OsStr) -> bool {
    let is_part = |character: char| character.is_alphanumeric() || character == '_';
    word.to_str().is_some_and(|word| !word.is_empty() && word.chars().all(is_part))
}

/// What lies before and after each `separator`, from the left.
fn cuts(word: &OsStr, separator: u8) -> impl DoubleEndedIterator<Item = (&OsStr, &OsStr)> {
    let bytes = word.as_bytes();
    (0..bytes.len())
        .filter(move |&at| bytes[at] == separator)
        .map(|at| (OsStr::from_bytes(&bytes[..at]), OsStr::from_bytes(&bytes[at + 1..])))
}

/// `FILE` or `FILE:NAME` for a file to read. Which files exist settles where to cut.
pub fn existing_file<'a>(word: &'a OsStr, extensions: &[&str]) -> (&'a Path, Option<&'a str>) {
    let is_there = |path: &OsStr| Path::new(path).metadata().is_ok_and(|found| !found.is_dir());
    if is_there(word) {
        return (Path::new(word), None);
    }
    let cut = |(path, name): (&'a OsStr, &'a OsStr)| Some((Path::new(path), Some(name.to_str()?)));
    let found = cuts(word, b':').rev().filter(|(path, _)| is_there(path)).find_map(cut);
    found.unwrap_or_else(|| file_by_extension(word, extensions))
}

/// `FILE` or `FILE:NAME` for a file that may not exist. The cut follows one of `extensions`.
pub fn file_by_extension<'a>(word: &'a OsStr, extensions: &[&str]) -> (&'a Path, Option<&'a str>) {
    let cut = |(path, name): (&'a OsStr, &'a OsStr)| {
        let path = Path::new(path);
        let name = name.to_str().filter(|name| !name.is_empty())?;
        let extension = path.extension()?;
        extensions
            .iter()
            .any(|each| extension.eq_ignore_ascii_case(each))
            .then_some((path, Some(name)))
    };
    cuts(word, b':').rev().find_map(cut).unwrap_or((Path::new(word), None))
}

/// What `KERNEL` names, with a path relative to `folder`. A library name wins over a file of that
/// name, which `./name` reaches.
pub fn source(kernel: &OsStr, folder: &Path) -> Result<Source> {
    let word = folder.join(kernel);
    if is_name(kernel) {
        match Source::library(&kernel.to_string_lossy()) {
            Err(_) if word.is_file() => {}
            found => return found,
        }
    }
    let (path, kernel) = existing_file(word.as_os_str(), &["tile"]);
    let source = Source::file(path)?;
    Ok(match kernel {
        Some(kernel) => source.select(kernel),
        None => source,
    })
}

/// The file that `KERNEL` names, if it names one.
pub fn source_file(kernel: &OsStr) -> Option<&Path> {
    let is_in_library = is_name(kernel) && Source::library(&kernel.to_string_lossy()).is_ok();
    (!is_in_library).then(|| existing_file(kernel, &["tile"]).0)
}

pub fn refuse_repeats<'a>(settings: impl IntoIterator<Item = &'a (String, Setting)>) -> Outcome {
    let mut seen: Vec<&(String, Setting)> = Vec::new();
    for setting @ (name, value) in settings {
        if let Some((_, first)) = seen.iter().find(|(other, _)| other == name) {
            let message = format!("`{name}` is given twice, as {first} and {value}; drop one");
            return Err(Failure::Usage(message));
        }
        seen.push(setting);
    }
    Ok(())
}
