//! Runs an emitted project on the model: its launcher, its tiling and its kernels.

use super::{Counters, Error, Executable, Toolchain, Word};
use crate::describe::Tensor;
use crate::{CORES, Program, Refusal, print};
use tilex_abi::{Fault, FaultKind};
use tilex_xir::interp::Argument;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub cores: i64,
    /// A line of the kernels' file whose flags and barriers do nothing, or 0. It tests the model.
    pub dropped_line: u32,
}

impl Default for Options {
    fn default() -> Self {
        Self { cores: CORES, dropped_line: 0 }
    }
}

/// A program, compiled for the model. It serves every shape and number of cores.
#[derive(Debug)]
pub struct Simulator {
    pub program: Program,
    executable: Executable,
}

impl Simulator {
    pub fn new(program: Program, toolchain: &Toolchain) -> Result<Self, Error> {
        let executable = toolchain.build(&print::model_main(&program), &program.files(""))?;
        Ok(Self { program, executable })
    }

    /// Takes what [`tilex_xir::interp::run`] takes. An error leaves the output as it was.
    pub fn run(
        &self,
        dims: &[i64],
        arguments: &mut [Argument<'_>],
        options: Options,
    ) -> Result<Counters, Error> {
        let operation = &self.program.operation;
        let output = operation[Tensor::Y].param.as_u32() as usize;
        let Argument::Output(y) = &arguments[output] else { panic!("the output is not writable") };
        let mut result = vec![0; y.len()];

        let inputs = operation.operands.iter().filter_map(|operand| {
            match arguments[operand.param.as_u32() as usize] {
                Argument::Input(bytes) => Some(Word::Input(bytes)),
                _ => None,
            }
        });
        let scalar = operation.scalar_argument().map(|(param, _)| {
            match arguments[param.as_u32() as usize] {
                Argument::Scalar(value) if value.dtype().is_float() => {
                    (value.as_f64() as f32).to_bits().into()
                }
                Argument::Scalar(value) => value.as_i64(),
                _ => panic!("a scalar parameter is given a tensor"),
            }
        });
        let numbers = self.program.open(dims).into_iter().chain(scalar).map(Word::Number);
        let mut words: Vec<_> = inputs.chain([Word::Output(&mut result)]).chain(numbers).collect();
        let counters = self.executable.run(&mut words, options)?;

        if let Some(code) = counters.get("error") {
            return Err(
                match (fault(code, &counters), self.program.tiled(dims, scalar, options.cores)) {
                    (Some(fault), _) => Error::Refused(Refusal::Fault(fault)),
                    (None, Err(refusal)) => Error::Refused(refusal),
                    (None, Ok(_)) => {
                        Error::Host(format!("the launcher failed on the model, with code {code}"))
                    }
                },
            );
        }
        if let Argument::Output(y) = &mut arguments[output] {
            y.copy_from_slice(&result);
        }
        Ok(counters)
    }
}

fn fault(code: i64, counters: &Counters) -> Option<Fault> {
    use FaultKind::*;
    let kinds = [
        IndexOutOfRange,
        EmptyReduction,
        LengthMismatch,
        NegativeCount,
        CountMismatch,
        IndexTooLong,
    ];
    Some(Fault {
        kind: kinds.into_iter().find(|&kind| kind as i64 == code)?,
        line: counters["line"] as u32,
        column: counters["column"] as u32,
        value: counters["value"],
        limit: counters["limit"],
        position: counters["position"],
    })
}
