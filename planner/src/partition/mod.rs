//! Partitioning: which axes of a kernel make programs, what fuses, and what is computed again.

mod forward_stores;
mod index;
mod interchange;
mod phases;
mod prefetch_rows;
mod split_ranges;
mod split_reductions;

pub use index::Mode;
pub use phases::{allows_in_place, in_place_pairs, phases};

use crate::{Machine, Transform};
use std::collections::BTreeSet;
use tilex_abi::Strides;
use tilex_xir::elementwise::Elementwise;
use tilex_xir::ir::{Block, Kernel, Op, Param};

/// A kernel in [`phases`], and the transforms that changed it on the way.
pub struct Partition {
    pub kernel: Kernel,
    pub transforms: BTreeSet<Transform>,
}

/// Cuts a kernel into [`phases`], and applies those of the `allowed` transforms that suit it.
pub fn partition(
    source: &Kernel,
    in_place: &[(Param, Param)],
    strides: &[Strides],
    machine: &Machine,
    allowed: &BTreeSet<Transform>,
) -> Partition {
    let mut transforms = BTreeSet::new();
    // Whether a pair may be in place was judged on the plain phases.
    if !in_place.is_empty() {
        return Partition { kernel: phases(source, in_place), transforms };
    }
    let mut parameters = source.params.values().zip(strides);
    let interchanges = allowed.contains(&Transform::Interchange)
        && parameters.any(|(param, class)| {
            param.kind.is_writable() && matches!(class, Strides::Permuted(_))
        });
    let strides = if interchanges { strides } else { &[] };
    let split =
        allowed.contains(&Transform::SplitReductions).then(|| split_reductions::apply(source));
    let split = split.flatten();
    transforms.extend(split.is_some().then_some(Transform::SplitReductions));
    let mut kernel = phases::cut(split.as_ref().unwrap_or(source), &[], strides);
    for &transform in allowed {
        let changed = match transform {
            Transform::SplitReductions => continue,
            Transform::Interchange => interchanges.then(|| interchange::apply(&kernel, strides)),
            Transform::ForwardStores => forward_stores::apply(&kernel),
            Transform::SplitRanges => split_ranges::apply(&kernel),
            Transform::PrefetchRows => prefetch_rows::apply(&kernel, machine),
        };
        if let Some(changed) = changed {
            kernel = changed;
            transforms.insert(transform);
        }
    }
    Partition { kernel, transforms }
}

/// Whether some operation in `block`, at any depth, passes `test`.
fn contains(kernel: &Kernel, block: Block, test: impl Fn(&Op) -> bool) -> bool {
    let mut found = false;
    kernel.walk(block, &mut |inst| found |= test(&kernel[inst].op));
    found
}

fn can_fail(kernel: &Kernel, block: Block) -> bool {
    contains(kernel, block, |op| matches!(op, Op::Check(_)))
}

/// Whether a pass should keep the result of `op` rather than compute it again.
fn is_costly(op: Elementwise) -> bool {
    use Elementwise::*;
    matches!(op, Exp | Log | Tanh | Sigmoid | Erf | Sin | Cos | Pow)
}
