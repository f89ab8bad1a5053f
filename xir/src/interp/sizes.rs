//! The checks that a launch with nothing to write still makes, since a bad size may be why it has nothing.

use super::{Argument, Error, Machine};
use crate::elementwise::evaluate;
use crate::ir::{Check, Kernel, Op};
use cranelift_entity::SecondaryMap;
use tilex_abi::FaultKind::{Assertion, BadCount, ShapeMismatch};

/// Makes those of them that dims and scalars decide, outside any loop or branch. It reads no tensor of `args`.
pub fn check_sizes(kernel: &Kernel, dims: &[i64], args: &mut [Argument]) -> Result<(), Error> {
    let (scratch, tensors, values) = (Vec::new(), Vec::new(), SecondaryMap::new());
    let mut machine = Machine {
        kernel,
        dims,
        args,
        evaluate: &evaluate,
        printer: &|_| {},
        scratch,
        tensors,
        values,
        footprint: None,
    };
    for &inst in &kernel[kernel.body].insts {
        let op = &kernel[inst].op;
        let counts = matches!(
            op,
            Op::Const(_)
                | Op::Arg(_)
                | Op::Size(_)
                | Op::Map(..)
                | Op::Check(Check::Holds { fault: Assertion | BadCount | ShapeMismatch, .. })
        );
        if counts && op.uses().into_iter().all(|value| machine.values[value].is_some()) {
            let results = machine.step(inst, &[])?;
            machine.bind(&kernel[inst].results, results);
        }
    }
    Ok(())
}
