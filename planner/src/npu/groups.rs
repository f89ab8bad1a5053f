//! The tensors of which each program touches only its own row. Programs that cannot be batched still run one at a
//! time, but a *group* of them can share each copy of such a tensor.

use crate::{Analysed, Phase};
use tilex_abi::DType;
use tilex_xir::ir::{Op, Param, Subscript};

#[derive(Clone, Copy, Debug)]
pub struct Grouped {
    pub tensor: Param,
    /// Whether the group's rows come in before it runs, and whether they go out after.
    pub is_loaded: bool,
    pub is_stored: bool,
}

pub fn grouped(problem: &Analysed, phase: &Phase) -> Vec<Grouped> {
    let (kernel, body) = (problem.kernel, &problem.kernel[phase.body]);
    let ([extent], [counter], false) = (&phase.extents[..], &body.params[..], phase.is_ordered())
    else {
        return Vec::new();
    };
    let own = Subscript::Point((*counter).into());
    let of = |tensor: Param| {
        let ty = &kernel[tensor].ty;
        let (rows, row) = ty.shape.split_first()?;
        let (mut is_read, mut is_stored, mut is_filled, mut is_own) = (false, false, false, true);
        kernel.walk(phase.body, &mut |inst| match &kernel[inst].op {
            Op::Load { tensor: it, at } if *it == tensor => {
                (is_read, is_own) = (true, is_own && at[0] == own);
            }
            Op::Store { tensor: it, at, .. } if *it == tensor => {
                (is_stored, is_own) = (true, is_own && at[0] == own);
                is_filled |= body.insts.contains(&inst) && at[1..] == Subscript::whole(row);
            }
            _ => {}
        });
        let has_rows = *rows == problem.facts.expand(extent) && ty.dtype != DType::Bool;
        (is_own && has_rows && (is_read || is_stored)).then_some(Grouped {
            tensor,
            is_loaded: is_read || !is_filled,
            is_stored,
        })
    };
    kernel.params.keys().filter_map(of).collect()
}
