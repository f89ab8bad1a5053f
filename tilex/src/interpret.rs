//! Runs a launch on the reference interpreter, or on anything else that wants dense bytes.

use crate::compile::pass;
use crate::{Error, Result, Source};
use once_cell::race::OnceBox;
use std::io::Write;
use tilex_abi::{Role, Scalar};
use tilex_runtime::{self as runtime, Launch};
use tilex_xir::interp::{self, Argument};
use tilex_xir::ir::{Kernel, ParamData, ParamKind};

enum Operand {
    Scalar(Scalar),
    Input(Vec<u8>),
    Output(Vec<u8>),
}

static PRINTER: OnceBox<fn(&str)> = OnceBox::new();

/// Sends the lines that kernels print somewhere else than to standard output.
#[doc(hidden)]
pub fn set_printer(printer: fn(&str)) {
    PRINTER.get_or_init(|| Box::new(printer));
}

fn print(line: &str) {
    // A reader that has gone away is no reason to stop the kernel.
    PRINTER
        .get()
        .map_or_else(|| drop(writeln!(std::io::stdout(), "{line}")), |printer| printer(line));
}

pub fn interpret(source: &Source, kernel: &Kernel, launch: &Launch) -> Result<()> {
    with_dense_copies(kernel, launch, |arguments| {
        let run = || interp::run_printing(kernel, launch.call().dims(), arguments, &print);
        pass("the interpreter", run)?.map_err(|error| located(source, error))
    })
}

/// For a launch whose outputs are all empty.
pub fn check_sizes(source: &Source, kernel: &Kernel, launch: &Launch) -> Result<()> {
    let argument = |(parameter, param): (usize, &ParamData)| match param.kind {
        ParamKind::Scalar => launch.scalar(parameter).map(Argument::Scalar),
        _ => Ok(Argument::Input(&[])),
    };
    let arguments: runtime::Result<Vec<_>> =
        kernel.params.values().enumerate().map(argument).collect();
    let mut arguments = arguments.map_err(Error::runtime)?;
    let run = || interp::check_sizes(kernel, launch.call().dims(), &mut arguments);
    pass("the interpreter", run)?.map_err(|error| located(source, error))
}

fn located(source: &Source, error: interp::Error) -> Error {
    source.locate(match error {
        interp::Error::Fault(fault) => runtime::Error::Fault(fault),
        interp::Error::TooLarge => runtime::Error::Memory(error.to_string()),
    })
}

/// Lends `work` row-major copies of the arguments, and copies the outputs back if it succeeds.
pub fn with_dense_copies<T>(
    kernel: &Kernel,
    launch: &Launch,
    work: impl FnOnce(&mut [Argument]) -> Result<T>,
) -> Result<T> {
    let bytes = |parameter| launch.tensor(parameter)?.to_bytes();
    let copy_in = |(parameter, kind)| match kind {
        ParamKind::Scalar => launch.scalar(parameter).map(Operand::Scalar),
        ParamKind::Tensor(Role::In) => bytes(parameter).map(Operand::Input),
        _ => bytes(parameter).map(Operand::Output),
    };
    let kinds = kernel.params.values().map(|param| param.kind);
    let given = kinds.filter(|&kind| kind != ParamKind::Scratch);
    let operands: runtime::Result<Vec<_>> = given.enumerate().map(copy_in).collect();
    let mut operands = operands.map_err(Error::runtime)?;

    let mut arguments: Vec<_> = (operands.iter_mut())
        .map(|operand| match operand {
            Operand::Scalar(scalar) => Argument::Scalar(*scalar),
            Operand::Input(bytes) => Argument::Input(bytes),
            Operand::Output(bytes) => Argument::Output(bytes),
        })
        .collect();
    let result = work(&mut arguments)?;

    for (parameter, operand) in operands.iter().enumerate() {
        if let Operand::Output(bytes) = operand {
            let written = launch.tensor(parameter).and_then(|view| view.write_bytes(bytes));
            written.map_err(Error::runtime)?;
        }
    }
    Ok(result)
}
