//! Loop interchange: puts a phase's counters in the order of memory.

use super::locality::{CLEAR_GAIN, Locality};
use super::{can_fail, rewrite_phases};
use cranelift_entity::EntityRef;
use tilex_abi::Strides;
use tilex_xir::analysis::{Facts, Independence, independence};
use tilex_xir::ir::{Block, Inst, Kernel, Op};
use tilex_xir::transform::Verbatim;

/// With fewer programs than this along it, a counter would leave most of a packet idle.
pub(super) const FEW_PROGRAMS: i64 = 8;

/// `strides` is by parameter.
pub(super) fn apply(kernel: &Kernel, strides: &[Strides]) -> Option<Kernel> {
    let facts = Facts::of(kernel);
    rewrite_phases(
        kernel,
        |phase| order(kernel, &facts, strides, phase),
        |copier, extents, body, order| {
            let extents: Vec<_> = order.iter().map(|&old| copier.sym(&extents[old])).collect();
            for (&old, counter) in order.iter().zip(copier.builder.open(&extents, &[])) {
                copier.bind(kernel[body].params[old], counter);
            }
            copier.insts(body, &mut Verbatim);
            extents
        },
    )
}

/// The positions of the counters, outermost first, if a better order exists.
fn order(kernel: &Kernel, facts: &Facts, strides: &[Strides], phase: Inst) -> Option<Vec<usize>> {
    let Op::Parallel { extents, body } = &kernel[phase].op else { return None };
    // The order of the programs decides which fault is reported.
    if extents.len() < 2 || can_fail(kernel, *body) {
        return None;
    }
    let (locality, counters) = (Locality::of(kernel, facts, strides, *body), &kernel[*body].params);
    let costs: Vec<f64> = counters.iter().map(|&counter| locality.along_counter(counter)).collect();
    let (declared, (stored, is_permuted)) =
        (Vec::from_iter(0..extents.len()), output_order(kernel, facts, *body, strides).unzip());
    let mut order =
        stored.clone().filter(|_| is_permuted == Some(true)).unwrap_or(declared.clone());

    let has_many =
        |&counter: &usize| extents[counter].as_constant().is_none_or(|count| count >= FEW_PROGRAMS);
    let last = order[order.len() - 1];
    let best =
        order.iter().copied().rev().filter(has_many).min_by(|&a, &b| costs[a].total_cmp(&costs[b]));
    if let Some(best) =
        best.filter(|&best| costs[best] * CLEAR_GAIN < costs[last] || extents[last].is(1))
    {
        order = stored.unwrap_or(order);
        order.retain(|&counter| counter != best);
        order.push(best);
    }
    (order != declared && independence(kernel, facts, phase) == Independence::Proven)
        .then_some(order)
}

/// The order of the counters in the first store, and whether that is to a permuted tensor.
fn output_order(
    kernel: &Kernel,
    facts: &Facts,
    body: Block,
    strides: &[Strides],
) -> Option<(Vec<usize>, bool)> {
    let mut store = None;
    kernel.walk(body, &mut |inst| {
        if let Op::Store { tensor, at, .. } = &kernel[inst].op {
            store.get_or_insert((strides.get(tensor.index()).copied().unwrap_or_default(), at));
        }
    });
    let (class, at) = store?;
    let depth = |&counter| {
        class
            .order(at.len())
            .position(|axis| facts.expand(at[axis].start()).any_value(|value| value == counter))
    };
    let depths: Vec<usize> = kernel[body].params.iter().map(depth).collect::<Option<_>>()?;
    let mut order: Vec<usize> = (0..depths.len()).collect();
    order.sort_by_key(|&counter| depths[counter]);
    Some((order, class.is_permuted()))
}
