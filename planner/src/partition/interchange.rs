//! Loop interchange: puts a phase's counters in the memory order of its output.

use super::can_fail;
use cranelift_entity::EntityRef;
use tilex_abi::Strides;
use tilex_xir::analysis::{Facts, Independence, independence};
use tilex_xir::ir::{Block, Kernel, Op, Subscript};
use tilex_xir::transform::{Copier, Verbatim};

/// `strides` is by parameter.
pub(super) fn apply(kernel: &Kernel, strides: &[Strides]) -> Kernel {
    let (facts, mut copier) = (Facts::of(kernel), Copier::new(kernel));
    for &inst in &kernel[kernel.body].insts {
        // The order of the programs decides which fault is reported.
        if let Op::Parallel { extents, body } = &kernel[inst].op
            && let Some(order) = counter_order(kernel, &facts, *body, strides)
            && !can_fail(kernel, *body)
            && independence(kernel, &facts, inst) == Independence::Proven
        {
            let extents: Vec<_> = order.iter().map(|&old| copier.sym(&extents[old])).collect();
            for (&old, counter) in order.iter().zip(copier.builder.open(&extents, &[])) {
                copier.bind(kernel[*body].params[old], counter);
            }
            copier.insts(*body, &mut Verbatim);
            copier.close_programs(extents, kernel[inst].site);
        } else {
            copier.copy(inst, &mut Verbatim);
        }
    }
    copier.builder.finish()
}

/// The positions of the counters, outermost first, in the first store to a permuted tensor.
fn counter_order(
    kernel: &Kernel,
    facts: &Facts,
    body: Block,
    strides: &[Strides],
) -> Option<Vec<usize>> {
    let mut store = None;
    kernel.walk(body, &mut |inst| {
        if let Op::Store { tensor, at, .. } = &kernel[inst].op
            && let Some(&class @ Strides::Permuted(_)) = strides.get(tensor.index())
        {
            store.get_or_insert((class, at));
        }
    });
    let (class, at) = store?;
    let depth = |counter| {
        class.order(at.len()).position(|axis| {
            let (Subscript::Point(start) | Subscript::Range { start, .. }) = &at[axis];
            facts.expand(start).any_value(|value| value == counter)
        })
    };
    let depths: Vec<usize> =
        kernel[body].params.iter().copied().map(depth).collect::<Option<_>>()?;
    let mut order: Vec<usize> = (0..depths.len()).collect();
    order.sort_by_key(|&counter| depths[counter]);
    Some(order)
}
