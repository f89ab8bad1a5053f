//! `tilex compile`.

use super::subject::new_kernel;
use super::syntax::{Compile, Form};
use super::{Failure, Outcome, print, tell};
use crate::{Backend, Emit, Error, Kernel};
use std::fs;
use std::path::Path;
use tilex_runtime::files::Staged;

pub fn compile(command: &Compile) -> Outcome {
    let subject = &command.subject;
    let kernel = || {
        let mut options = subject.options(&subject.set)?;
        if let Some(symbol) = &command.symbol {
            options = options.symbol(symbol);
        }
        new_kernel(&subject.source()?, &options)
    };
    let path = command.output.as_deref();
    match command.emit {
        Form::Text(form) => show(&kernel()?, form, path),
        Form::AscendC => super::ascend::compile(command),
        _ if subject.backend == Some(Backend::Interp) => Err(Failure::Usage(
            "the interpreter makes no machine code; use --backend llvm or cranelift".into(),
        )),
        Form::Object => export(&kernel()?, false, path),
        Form::Shared => export(&kernel()?, true, path),
    }
}

fn show(kernel: &Kernel, form: Emit, path: Option<&Path>) -> Outcome {
    let text = kernel.emit(form)?;
    match path.filter(|&path| path != "-") {
        None => print(text.trim_end()),
        // A device or a pipe is written to, not replaced.
        Some(path) if path.metadata().is_ok_and(|old| !old.is_file()) => {
            fs::write(path, text).map_err(|cause| Error::io("write", path, cause).into())
        }
        Some(path) => Ok(Staged::new(path, text.as_bytes(), false)?.commit()?),
    }
}

fn export(kernel: &Kernel, is_shared: bool, path: Option<&Path>) -> Outcome {
    if path.is_some_and(|path| path == "-") {
        let message = "the code and its header are two files; give -o a file name";
        return Err(Failure::Usage(message.into()));
    }
    let object = kernel.export()?;
    let usual = object.file_name(is_shared);
    let file = path.unwrap_or(&usual);
    if is_shared { object.save_shared(file) } else { object.save(file) }?;
    object.notes().for_each(|note| tell(format_args!("note: {note}")));
    match path {
        Some(_) => Ok(()),
        None => print(format_args!("{}\n{}", file.display(), file.with_extension("h").display())),
    }
}
