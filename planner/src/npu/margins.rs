//! An `Out` tensor starts as zeros. Where a kernel stores only a box of it, as `y[1:] = x[1:] - x[:-1]` does, the zeros
//! need go only round that box.

use tilex_abi::Scalar;
use tilex_xir::analysis::{Facts, outputs_to_zero};
use tilex_xir::ir::{Inst, Kernel, Op, Param, Subscript};
use tilex_xir::sym::Sym;
use tilex_xir::transform::{Copier, Verbatim};

pub fn zero_margins(mut kernel: Kernel) -> Kernel {
    let to_zero = |kernel: &Kernel| outputs_to_zero(kernel, &Facts::of(kernel));
    for tensor in to_zero(&kernel) {
        // Unless the analysis sees that the margins fill the tensor, all of it gets zeros anyway.
        let changed = with_margins(&kernel, tensor).filter(|it| !to_zero(it).contains(&tensor));
        kernel = changed.unwrap_or(kernel);
    }
    kernel
}

/// The only access of `tensor`, if that is a store which always happens.
fn only_store(kernel: &Kernel, tensor: Param) -> Option<(Inst, &[Subscript])> {
    let mut accesses = Vec::new();
    kernel.walk(kernel.body, &mut |inst| match kernel[inst].op {
        Op::Load { tensor: it, .. } | Op::Store { tensor: it, .. } if it == tensor => {
            accesses.push(inst)
        }
        _ => {}
    });
    let [inst] = accesses[..] else { return None };
    let Op::Store { at, .. } = &kernel[inst].op else { return None };
    kernel[kernel.body].insts.contains(&inst).then_some((inst, at))
}

fn with_margins(kernel: &Kernel, tensor: Param) -> Option<Kernel> {
    let ((store, at), ty, facts) =
        (only_store(kernel, tensor)?, &kernel[tensor].ty, Facts::of(kernel));
    let mut margins = Vec::new();
    for (axis, (subscript, size)) in at.iter().zip(&ty.shape).enumerate() {
        let Subscript::Range { start, step, len } = subscript else { return None };
        (step.is(1) && start.is_static() && len.is_static()).then_some(())?;
        let [start, end] = [start.clone(), start + len].map(|it| facts.min(it, size.clone()));
        for (start, len) in [(Sym::default(), start), (end.clone(), size - &end)] {
            let is_empty = facts.is_at_most(&len, &0.into());
            let own = Subscript::Range { start, step: 1.into(), len };
            let rest = Subscript::whole(&ty.shape[axis + 1..]);
            margins.extend((!is_empty).then(|| [&at[..axis], &[own], &rest].concat()));
        }
    }
    let mut copier = Copier::new(kernel);
    for &inst in &kernel[kernel.body].insts {
        copier.copy(inst, &mut Verbatim);
        // Those of the innermost axis come first, as they can fuse with the store.
        for at in margins.iter().rev().filter(|_| inst == store) {
            let zero = copier.builder.constant(Scalar::from_bits(ty.dtype, 0));
            let value = copier.builder.splat(zero, &Subscript::shape(at));
            copier.builder.push(Op::Store { tensor, at: at.clone(), value });
        }
    }
    Some(copier.builder.finish())
}
