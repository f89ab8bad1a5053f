//! `tilex plan` and `tilex compile` for the Ascend 910B.

use super::arguments::Invocation;
use super::subject::new_kernel;
use super::syntax::{Compile, Plan};
use super::{Failure, Outcome, print, tell};
use crate::options::is_plan_file;
use crate::{Error, ascend};
use std::fs;
use std::path::{Path, PathBuf};
use tilex_ascend::{File, TARGET, is_plain_name};
use tilex_runtime::files::{Kind, Rule, commit, digest};

pub fn plan(command: &Plan) -> Outcome {
    let subject = &command.subject;
    let plan = match &command.arguments[..] {
        [] => {
            let kernel = subject.kernel()?.into_ordinary()?;
            let typed = kernel.typed_by_default()?;
            ascend::plan(typed, &kernel.planning, &typed.bindings.dims)?
        }
        arguments => Invocation::new(subject, arguments)?.with_call(|call| {
            call.resolved(|call, _| {
                call.checked(|checked| {
                    let dims: Vec<_> = checked.dims().iter().copied().map(Some).collect();
                    let kernel = call.kernel();
                    ascend::plan(kernel.typed(checked.dtype_variables())?, &kernel.planning, &dims)
                })
            })
        })?,
    };
    if subject.plan.as_deref().is_some_and(is_plan_file) {
        tell("note: a plan file is for a CPU; this target takes factors, as in --plan buffers=1");
    } else if subject.plan.is_some() && plan.pattern.is_some() {
        tell("note: an index operation by itself has no factors to force");
    }
    if command.json { print(plan.to_json()) } else { print(plan) }
}

pub fn compile(command: &Compile) -> Outcome {
    let subject = &command.subject;
    let options =
        subject.options(&subject.set)?.target(subject.target.as_deref().unwrap_or(TARGET));
    if subject.target.as_deref().is_some_and(|target| target != TARGET) {
        return Err(Failure::Usage(format!("--emit ascendc is for --target {TARGET} only")));
    }
    let kernel = new_kernel(&subject.source()?, &options)?.into_ordinary()?;
    let name = command.symbol.as_deref().unwrap_or(kernel.name());
    if !is_plain_name(name) {
        return Err(Failure::Usage(format!(
            "`{name}` cannot name files and C++ code; give --symbol up to 128 ASCII letters, \
             digits and underscores"
        )));
    }
    kernel.check()?;
    let mut program = ascend::program(kernel.typed_by_default()?, &kernel.planning, name)?;
    program.origin = kernel.source().module()?.origin(kernel.declaration());
    let files = program.files(kernel.source().code());
    // The source needs no protection of its own: a project holds an exact copy of it.
    let rule = command.replacing.rule();
    match command.output.as_deref() {
        Some(path) if path == "-" => {
            Err(Failure::Usage("a project is several files; give -o a folder".into()))
        }
        Some(folder) => save(&files, name, folder, &rule),
        None => {
            let folder = PathBuf::from(format!("{name}-ascendc"));
            save(&files, name, &folder, &rule)?;
            print(folder.display())
        }
    }
}

/// The project's checksums go with it, so that the next one of this name can tell which files are
/// as they were written.
fn save(files: &[File], name: &str, folder: &Path, rule: &Rule) -> Outcome {
    fs::create_dir_all(folder).map_err(|cause| Error::io("create", folder, cause))?;
    let list_path = folder.join(format!("tilex_{name}.sha256"));
    let old_list = list_path.is_file().then(|| fs::read_to_string(&list_path).ok()).flatten();
    let (old_list, mut list) = (old_list.unwrap_or_default(), String::new());
    let mut claimed = Vec::new();
    for File { name, text } in files {
        let entries = old_list.lines().filter_map(|line| line.split_once("  "));
        let old = entries.filter(|(_, file)| file == name).map(|(digest, _)| digest.to_owned());
        let new = digest(text.as_bytes());
        list += &format!("{new}  {name}\n");
        let kind = Kind::ProjectFile(old.chain([new]).collect());
        claimed.push((rule.claim(&folder.join(name), kind)?, text));
    }
    claimed.push((rule.claim(&list_path, Kind::Checksums)?, &list));
    let staged = claimed.into_iter().map(|(file, text)| file.stage_text(text));
    Ok(commit(staged.collect::<Result<Vec<_>, _>>()?)?)
}
