//! `tilex compile`.

use super::subject::new_kernel;
use super::syntax::{Compile, Form};
use super::{Failure, Outcome, print, tell};
use crate::export::{Destination, usual_name};
use crate::{Backend, Emit, Kernel, Options};
use std::path::Path;
use tilex_backends::aot::Symbol;
use tilex_runtime::files::{Kind, Rule, Seal, commit};

pub fn compile(command: &Compile) -> Outcome {
    let subject = &command.subject;
    let mut options = subject.options(&subject.set)?;
    if let Some(symbol) = &command.symbol {
        options = options.symbol(symbol);
    }
    let kernel = || new_kernel(&subject.source()?, &options);
    let path = command.output.as_deref();
    let rule = command.replacing.rule().reading(subject.files());
    match command.emit {
        Form::Text(form) => show(&kernel()?, form, path, &rule),
        Form::AscendC => super::ascend::compile(command),
        _ if subject.backend == Some(Backend::Interp) => Err(Failure::Usage(
            "the interpreter makes no machine code; use --backend llvm or cranelift".into(),
        )),
        Form::Object => export(&kernel()?, &options, false, path, &rule),
        Form::Shared => export(&kernel()?, &options, true, path, &rule),
    }
}

fn show(kernel: &Kernel, form: Emit, path: Option<&Path>, rule: &Rule) -> Outcome {
    let Some(path) = path.filter(|&path| path != "-") else {
        return print(kernel.emit(form)?.trim_end());
    };
    let (opening, closing) = match form {
        // The one kind of comment that the assemblers of all targets share.
        Emit::Asm => ("/* ", " */"),
        Emit::Xir | Emit::Packet | Emit::Llvm | Emit::Clif => ("; ", ""),
    };
    let file = rule.claim(path, Kind::Text(Seal::comment("listing", opening, closing)))?;
    Ok(commit([file.stage_text(&kernel.emit(form)?)?])?)
}

fn export(
    kernel: &Kernel,
    options: &Options,
    is_shared: bool,
    path: Option<&Path>,
    rule: &Rule,
) -> Outcome {
    if path.is_some_and(|path| path == "-") {
        let message = "the code and its header are two files; give -o a file name";
        return Err(Failure::Usage(message.into()));
    }
    let symbol = options.chosen_symbol()?.unwrap_or_else(|| Symbol::for_kernel(kernel.name()).0);
    let usual = usual_name(&symbol.to_string(), &options.chosen_target()??, is_shared);
    let file = path.unwrap_or(&usual);
    let destination = Destination::claim(rule, file, &usual, is_shared)?;
    let object = kernel.export()?;
    destination.write(&object)?;
    object.notes().for_each(|note| tell(format_args!("note: {note}")));
    match path {
        Some(_) => Ok(()),
        None => print(format_args!("{}\n{}", file.display(), file.with_extension("h").display())),
    }
}
