//! Runs a launch on the reference interpreter, which wants dense bytes.

use tilex_abi::{Role, Scalar};
use tilex_runtime::{Error, Launch, Result};
use tilex_xir::interp::{self, Argument};
use tilex_xir::ir::{Kernel, ParamKind};

enum Operand {
    Scalar(Scalar),
    Input(Vec<u8>),
    Output(Vec<u8>),
}

pub fn interpret(kernel: &Kernel, launch: &Launch) -> Result<()> {
    let bytes = |parameter| launch.tensor(parameter)?.to_bytes();
    let copy_in = |(parameter, kind)| match kind {
        ParamKind::Scalar => launch.scalar(parameter).map(Operand::Scalar),
        ParamKind::Tensor(Role::In) => bytes(parameter).map(Operand::Input),
        _ => bytes(parameter).map(Operand::Output),
    };
    let kinds = kernel.params.values().map(|param| param.kind);
    let given = kinds.filter(|&kind| kind != ParamKind::Scratch);
    let mut operands = given.enumerate().map(copy_in).collect::<Result<Vec<_>>>()?;

    let mut arguments: Vec<_> = (operands.iter_mut())
        .map(|operand| match operand {
            Operand::Scalar(scalar) => Argument::Scalar(*scalar),
            Operand::Input(bytes) => Argument::Input(bytes),
            Operand::Output(bytes) => Argument::Output(bytes),
        })
        .collect();
    interp::run(kernel, launch.call().dims(), &mut arguments).map_err(|error| match error {
        interp::Error::Fault(fault) => Error::Fault(fault),
        interp::Error::TooLarge => Error::Memory(error.to_string()),
    })?;

    for (parameter, operand) in operands.iter().enumerate() {
        if let Operand::Output(bytes) = operand {
            launch.tensor(parameter)?.write_bytes(bytes)?;
        }
    }
    Ok(())
}
