//! Runs an emitted project on the model: its launcher, its tiling and its kernels.

use super::{Counters, Error, Executable, Toolchain, Word};
use crate::interface::{Operand, ScalarArgument};
use crate::limits::FAULTS;
use crate::{CORES, Program, Refusal, print};
use tilex_abi::{Fault, Role};
use tilex_xir::interp::Argument;
use tilex_xir::ir::Param;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub cores: i64,
    /// A line of the kernels' file whose flags and barriers give no order, or 0. It tests the model.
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
    pub executable: Executable,
}

impl Simulator {
    pub fn new(program: Program, toolchain: &Toolchain) -> Result<Self, Error> {
        let executable = toolchain.build(&print::model_main(&program), &print::code(&program))?;
        Ok(Self { program, executable })
    }

    /// Takes what [`tilex_xir::interp::run`] takes. An error leaves the outputs as they were.
    pub fn run(
        &self,
        dims: &[i64],
        arguments: &mut [Argument<'_>],
        options: Options,
    ) -> Result<Counters, Error> {
        let (interface, place) = (&self.program.interface, |param: Param| param.as_u32() as usize);
        let copy = |operand: &Operand| match &arguments[place(operand.param)] {
            Argument::Output(bytes) => bytes.to_vec(),
            _ => Vec::new(),
        };
        let mut results: Vec<_> = interface.tensors.iter().map(copy).collect();
        let tensors = interface.tensors.iter().zip(&mut results).map(|(operand, result)| {
            match (&arguments[place(operand.param)], operand.role) {
                (Argument::Input(bytes), _) => Word::Input(bytes),
                (_, Role::InOut) => Word::Update(result),
                _ => Word::Output(result),
            }
        });
        let bits = |scalar: &ScalarArgument| match arguments[place(scalar.param)] {
            Argument::Scalar(value) if value.dtype().is_float() => {
                (value.as_f64() as f32).to_bits().into()
            }
            Argument::Scalar(value) => value.as_i64(),
            _ => panic!("a scalar parameter is given a tensor"),
        };
        let scalars: Vec<i64> = interface.scalars.iter().map(bits).collect();
        let numbers = [self.program.open(dims), scalars.clone()].concat();
        let mut words: Vec<_> = tensors.chain(numbers.into_iter().map(Word::Number)).collect();
        let counters = self.executable.run(&mut words, options)?;

        if let Some(code) = counters.get("error") {
            return Err(
                match (
                    fault(code, &counters),
                    self.program.tiled(dims, scalars.first().copied(), options.cores),
                ) {
                    (Some(fault), _) => Error::Refused(Refusal::Fault(fault)),
                    (None, Err(refusal)) => Error::Refused(refusal),
                    (None, Ok(_)) => {
                        Error::Host(format!("the launcher failed on the model, with code {code}"))
                    }
                },
            );
        }
        for (operand, result) in interface.tensors.iter().zip(results) {
            if let Argument::Output(bytes) = &mut arguments[place(operand.param)] {
                bytes.copy_from_slice(&result);
            }
        }
        Ok(counters)
    }
}

fn fault(code: i64, counters: &Counters) -> Option<Fault> {
    Some(Fault {
        kind: FAULTS.iter().find(|(kind, _)| *kind as i64 == code)?.0,
        line: counters["line"] as u32,
        column: counters["column"] as u32,
        value: counters["value"],
        limit: counters["limit"],
        position: counters["position"],
    })
}
