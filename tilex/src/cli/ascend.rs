//! `tilex plan` and `tilex compile` for the Ascend 910B.

use super::arguments::Invocation;
use super::subject::new_kernel;
use super::syntax::{Compile, Plan};
use super::{Failure, Outcome, print, tell};
use crate::{Error, ErrorKind, Result, ascend};
use std::fs;
use std::path::{Path, PathBuf};
use tilex_ascend::{DESCRIPTION_FILE, File, TARGET, is_plain_name};
use tilex_runtime::files::Staged;

pub fn plan(command: &Plan) -> Outcome {
    let subject = &command.subject;
    if subject.plan.is_some() {
        tell("note: this target has no use for --plan");
    }
    let plan = match &command.arguments[..] {
        [] => {
            let kernel = subject.kernel()?;
            let typed = kernel.typed_by_default()?;
            ascend::plan(typed, &typed.bindings.dims)?
        }
        arguments => Invocation::new(subject, arguments)?.with_call(|call| {
            call.resolved(|call, _| {
                call.checked(|checked| {
                    let dims: Vec<_> = checked.dims().iter().copied().map(Some).collect();
                    ascend::plan(call.kernel().typed(checked.dtype_variables())?, &dims)
                })
            })
        })?,
    };
    if command.json { print(plan.to_json()) } else { print(plan) }
}

pub fn compile(command: &Compile) -> Outcome {
    let subject = &command.subject;
    let options =
        subject.options(&subject.set)?.target(subject.target.as_deref().unwrap_or(TARGET));
    if subject.target.as_deref().is_some_and(|target| target != TARGET) {
        return Err(Failure::Usage(format!("--emit ascendc is for --target {TARGET} only")));
    }
    let kernel = new_kernel(&subject.source()?, &options)?;
    let name = command.symbol.as_deref().unwrap_or(kernel.name());
    if !is_plain_name(name) {
        return Err(Failure::Usage(format!(
            "`{name}` cannot name files and C++ code; give --symbol up to 128 ASCII letters, \
             digits and underscores"
        )));
    }
    kernel.check()?;
    let files = ascend::program(kernel.typed_by_default()?, name)?.files(kernel.source().code());
    match command.output.as_deref() {
        Some(path) if path == "-" => {
            Err(Failure::Usage("a project is several files; give -o a folder".into()))
        }
        Some(folder) => Ok(save(&files, name, folder)?),
        None => {
            let folder = PathBuf::from(format!("{name}-ascendc"));
            save(&files, name, &folder)?;
            print(folder.display())
        }
    }
}

/// Replaces the files of an earlier project of this name, and nobody else's.
fn save(files: &[File], name: &str, folder: &Path) -> Result<()> {
    let paths: Vec<_> = files.iter().map(|file| folder.join(&file.name)).collect();
    let description = fs::read(folder.join(DESCRIPTION_FILE)).unwrap_or_default();
    let is_project = serde_json::from_slice::<serde_json::Value>(&description)
        .is_ok_and(|description| description["tilex"].is_string() && description["name"] == name);
    if let Some(taken) = paths.iter().find(|path| !is_project && path.exists()) {
        let message = format!(
            "{} exists and is not part of a project for `{name}`; give -o another folder",
            taken.display()
        );
        return Err(Error::new(ErrorKind::Io, message));
    }
    fs::create_dir_all(folder).map_err(|cause| Error::io("create", folder, cause))?;
    let stage = |(file, path): (&File, &PathBuf)| Staged::new(path, file.text.as_bytes(), false);
    let staged: Result<Vec<_>, _> = files.iter().zip(&paths).map(stage).collect();
    staged.and_then(|all| all.into_iter().try_for_each(Staged::commit)).map_err(Error::runtime)
}
