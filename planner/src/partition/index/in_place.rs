//! A scatter whose output is exactly its input has nothing to copy.

use tilex_abi::Role;
use tilex_xir::ir::{Inst, Kernel, Op, Param, ParamKind, Subscript};

/// The first `(x, y)` of a `y[...] = scatter(x, ...)` that means the same with `y` in place of `x`.
pub(in crate::partition) fn updated_pair(kernel: &Kernel) -> Option<(Param, Param)> {
    let (store, input, output) = kernel[kernel.body].insts.iter().find_map(|&inst| {
        let Op::Store { tensor: output, at, value } = &kernel[inst].op else { return None };
        let Op::Scatter(scatter) = kernel.definition(*value)? else { return None };
        let Op::Load { tensor: input, at: loaded } = kernel.definition(scatter.tile)? else {
            return None;
        };
        let (x, y) = (&kernel[*input], &kernel[*output]);
        let fits = [x.kind, y.kind] == [Role::In, Role::Out].map(ParamKind::Tensor)
            && x.ty == y.ty
            && at == loaded
            && *at == Subscript::whole(&x.ty.shape);
        fits.then_some((inst, *input, *output))
    })?;
    // Up to that store only the input is touched, and from there on only the output.
    let (mut forbidden, mut is_touched) = (output, false);
    kernel.walk(kernel.body, &mut |inst: Inst| {
        if inst == store {
            forbidden = input;
        }
        if let Op::Load { tensor, .. } | Op::Store { tensor, .. } = kernel[inst].op {
            is_touched |= tensor == forbidden;
        }
    });
    (!is_touched).then_some((input, output))
}

/// The kernel for launches in which its [`updated_pair`] is one tensor.
pub(in crate::partition) fn update_in_place(
    kernel: &Kernel,
    (input, output): (Param, Param),
) -> Kernel {
    let mut kernel = kernel.clone();
    kernel.params[output].kind = ParamKind::Tensor(Role::InOut);
    for inst in kernel.insts.values_mut() {
        if let Op::Load { tensor, .. } = &mut inst.op
            && *tensor == input
        {
            *tensor = output;
        }
    }
    kernel
}
