//! Whether a kernel treats every position of its tensors alike.

use crate::ir::{Block, Kernel, Op, Subscript, Value};
use crate::sym::Sym;

/// Whether each element of an output follows only from the elements at the same position of the
/// tensors, whatever that position is. Tensors of one shape may then lie in any one order.
pub fn is_pointwise(kernel: &Kernel) -> bool {
    is_pointwise_within(kernel, kernel.body, &[], &[])
}

fn is_pointwise_within(kernel: &Kernel, block: Block, counters: &[Value], extents: &[Sym]) -> bool {
    kernel[block].insts.iter().all(|&inst| match &kernel[inst].op {
        Op::Parallel { extents, body } => {
            is_pointwise_within(kernel, *body, &kernel[*body].params, extents)
        }
        Op::Load { tensor, at } | Op::Store { tensor, at, .. } => {
            let points = counters.iter().map(|&counter| Subscript::Point(counter.into()));
            let stores_counter =
                matches!(kernel[inst].op, Op::Store { value, .. } if counters.contains(&value));
            let rest = kernel[*tensor].ty.shape.strip_prefix(extents).filter(|_| !stores_counter);
            rest.is_some_and(|rest| points.chain(Subscript::whole(rest)).eq(at.iter().cloned()))
        }
        Op::Broadcast { value, .. } if !kernel.ty(*value).is_scalar() => false,
        op @ (Op::Const(_) | Op::Arg(_) | Op::Size(_) | Op::Map(..) | Op::Broadcast { .. }) => {
            op.uses().iter().all(|used| !counters.contains(used))
        }
        _ => false,
    })
}
