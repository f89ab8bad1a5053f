//! Settles near ties as the kernel's own precision does.
//!
//! Say that `x / scale` is exactly 63.5 in f32, and 63.4999999 in f64. `round` then gives 64 or 63,
//! and no tolerance on the output can tell that from a mistake. So the tolerance moves to the step
//! itself: the interpreter runs the kernel as written beside the oracle, and at each discontinuous
//! operation the oracle adopts its operands, provided that they are within tolerance of its own.

use super::is_close;
use super::widened::{self, Evaluation};
use crate::Result;
use crate::experiment::{Case, tolerance};
use std::sync::mpsc::sync_channel;
use tilex_abi::{DType, Scalar};
use tilex_xir::elementwise::{self, Elementwise};

/// How many operands the interpreter may be ahead of the oracle.
const LEAD: usize = 1 << 16;

/// Whether the last bit of an operand can move the result by more than f32's last bit. `argmax` and
/// `argmin` compare with `Lt`. The answer is the same for a kernel and for its widened copy.
fn is_discontinuous(op: Elementwise, args: &[Scalar]) -> bool {
    use Elementwise::*;
    matches!(args[0].dtype(), DType::F32 | DType::F64)
        && match op {
            Round | Floor | Ceil | FloorDiv | Mod | Eq | Ne | Lt | Le => true,
            Cast(to) => !matches!(to, DType::F32 | DType::F64),
            _ => false,
        }
}

pub fn evaluate(case: &Case, inputs: &[Vec<u8>]) -> Result<Evaluation> {
    let loosest = case.outputs().map(|(_, output)| output.tolerance).fold(0.0, f64::max);
    let (sender, receiver) = sync_channel::<Scalar>(LEAD);
    std::thread::scope(|scope| {
        scope.spawn(move || {
            // If this fails or the oracle ends first, the oracle keeps its own operands.
            _ = widened::run_as_written(case, inputs, &|op, args| {
                if is_discontinuous(op, args) {
                    args.iter().for_each(|&arg| _ = sender.send(arg));
                }
                elementwise::evaluate(op, args)
            });
        });
        let adopt = move |own: Scalar| match receiver.recv() {
            Ok(other)
                if is_close(
                    other.as_f64(),
                    own.as_f64(),
                    loosest.max(tolerance(other.dtype())),
                ) =>
            {
                Scalar::float(own.dtype(), other.as_f64())
            }
            _ => own,
        };
        widened::evaluate(case, inputs, &|op, args| match *args {
            [a] if is_discontinuous(op, args) => widened::apply(op, &[adopt(a)]),
            [a, b] if is_discontinuous(op, args) => widened::apply(op, &[adopt(a), adopt(b)]),
            _ => widened::apply(op, args),
        })
    })
}
