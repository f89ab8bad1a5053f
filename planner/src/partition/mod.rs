//! Partitioning: which axes of a kernel make programs, what fuses, and what is computed again.

mod bands;
mod forward_stores;
mod index;
mod interchange;
mod locality;
mod order;
mod phases;
mod prefetch_rows;
mod products;
mod shapes;
mod split_ranges;
mod split_reductions;
mod writer;

pub use index::Mode;
pub use phases::{allows_in_place, in_place_pairs, phases};

use crate::{Machine, Transform};
use std::collections::BTreeSet;
use tilex_abi::Strides;
use tilex_xir::elementwise::Elementwise;
use tilex_xir::ir::{Block, Inst, Kernel, Op, Param};
use tilex_xir::sym::Sym;
use tilex_xir::transform::{Copier, Verbatim};

/// A kernel in [`phases`], and the transforms that changed it on the way.
pub struct Partition {
    pub kernel: Kernel,
    pub transforms: BTreeSet<Transform>,
}

/// What a kernel is partitioned for.
pub struct Conditions<'a> {
    pub in_place: &'a [(Param, Param)],
    /// By parameter. Any past the end are dense.
    pub strides: &'a [Strides],
    pub machine: &'a Machine,
    pub threads: usize,
    pub allowed: &'a BTreeSet<Transform>,
}

/// Cuts a kernel into [`phases`], and applies those of the allowed transforms that suit it.
pub fn partition(source: &Kernel, conditions: &Conditions) -> Partition {
    let (&Conditions { in_place, strides, machine, threads, allowed }, mut transforms) =
        (conditions, BTreeSet::new());
    let mut applies = |transform, suits: bool| {
        suits && allowed.contains(&transform) && transforms.insert(transform)
    };
    let writes_permuted = (source.params.values().zip(strides))
        .any(|(param, class)| class.is_permuted() && param.kind.is_writable());
    // Whether a pair may be in place was judged on the plain phases, so only their stages may change.
    if !in_place.is_empty() {
        applies(Transform::Interchange, writes_permuted);
        return Partition { kernel: phases(source, in_place), transforms };
    }
    let split = allowed
        .contains(&Transform::SplitReductions)
        .then(|| split_reductions::apply(source))
        .flatten();
    applies(Transform::SplitReductions, split.is_some());

    // These two also guide the cutting of whole-tensor statements.
    let reduces_columns = source[source.body].insts.iter().any(|&inst| {
        matches!(&source[inst].op, Op::Reduce(reduce) if reduce.axis + 1 < source.ty(reduce.value).shape.len())
    });
    let is_permuted =
        writes_permuted || reduces_columns && strides.iter().any(|class| class.is_permuted());
    let guide = phases::Guide {
        strides: if applies(Transform::Interchange, is_permuted) { strides } else { &[] },
        threads: applies(Transform::Bands, reduces_columns).then_some(threads),
        band: None,
        product_threads: threads,
        lacks_f64: false,
    };
    let mut kernel = phases::cut(split.as_ref().unwrap_or(source), &[], guide);
    for &transform in allowed {
        let changed = match transform {
            Transform::SplitReductions => continue,
            Transform::Interchange => interchange::apply(&kernel, strides),
            Transform::ForwardStores => forward_stores::apply(&kernel),
            Transform::SplitRanges => split_ranges::apply(&kernel),
            Transform::Bands => bands::apply(&kernel, strides, threads),
            Transform::PrefetchRows => prefetch_rows::apply(&kernel, machine),
        };
        if let Some(changed) = changed {
            kernel = changed;
            transforms.insert(transform);
        }
    }
    Partition { kernel, transforms }
}

/// The [`phases`] for a vector core. The other transforms are for caches, and it has none.
pub(crate) fn for_npu(source: &Kernel, band: &Sym) -> Kernel {
    let guide = phases::Guide { band: Some(band), lacks_f64: true, ..Default::default() };
    let kernel = phases::cut(source, &[], guide);
    forward_stores::apply(&kernel).unwrap_or(kernel)
}

/// Copies a kernel, unless `plan` has nothing for any of its phases. For one that it has, `rewrite` is
/// given the extents and the body, opens and fills a block, and returns the new extents.
fn rewrite_phases<'k, P>(
    kernel: &'k Kernel,
    plan: impl Fn(Inst) -> Option<P>,
    rewrite: impl Fn(&mut Copier<'k>, &[Sym], Block, P) -> Vec<Sym>,
) -> Option<Kernel> {
    // A product's programs were cut for it.
    let is_plain =
        |inst: Inst| !kernel[inst].op.blocks().into_iter().any(|body| has_product(kernel, body));
    let plans: Vec<_> = kernel[kernel.body]
        .insts
        .iter()
        .map(|&inst| (inst, is_plain(inst).then(|| plan(inst)).flatten()))
        .collect();
    plans.iter().find(|(_, plan)| plan.is_some())?;
    let mut copier = Copier::new(kernel);
    for (inst, plan) in plans {
        copier.builder.site = kernel[inst].site;
        match (&kernel[inst].op, plan) {
            (Op::Parallel { extents, body }, Some(plan)) => {
                let extents = rewrite(&mut copier, extents, *body, plan);
                copier.close_programs(extents, kernel[inst].site);
            }
            _ => copier.copy(inst, &mut Verbatim),
        }
    }
    Some(copier.builder.finish())
}

pub(crate) fn has_product(kernel: &Kernel, block: Block) -> bool {
    kernel.contains(block, |op| matches!(op, Op::Product(_)))
}

fn can_fail(kernel: &Kernel, block: Block) -> bool {
    kernel.contains(block, |op| matches!(op, Op::Check(_)))
}

/// Whether a pass should keep the result of `op` rather than compute it again.
fn is_costly(op: Elementwise) -> bool {
    use Elementwise::*;
    matches!(
        op,
        Exp | Exp2 | Expm1 | Log | Log2 | Log1p | Tanh | Sigmoid | Erf | Sin | Cos | Pow | Random
    )
}
