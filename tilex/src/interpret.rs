//! Runs a launch on the reference interpreter, or on anything else that wants dense bytes.

use crate::compile::pass;
use crate::{Error, Result, Source};
use tilex_abi::{Role, Scalar};
use tilex_runtime::{self as runtime, Launch};
use tilex_xir::interp::{self, Argument};
use tilex_xir::ir::{Kernel, ParamKind};

enum Operand {
    Scalar(Scalar),
    Input(Vec<u8>),
    Output(Vec<u8>),
}

pub fn interpret(source: &Source, kernel: &Kernel, launch: &Launch) -> Result<()> {
    with_dense_copies(kernel, launch, |arguments| {
        let run = || interp::run(kernel, launch.call().dims(), arguments);
        pass("the interpreter", run)?.map_err(|error| {
            source.locate(match error {
                interp::Error::Fault(fault) => runtime::Error::Fault(fault),
                interp::Error::TooLarge => runtime::Error::Memory(error.to_string()),
            })
        })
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
