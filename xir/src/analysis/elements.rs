//! What a tile's definition says about its elements.

use crate::elementwise::Elementwise;
use crate::ir::{Kernel, Op, Reduce, ReduceKind, Value};

/// Whether every element of a float tile is a NaN or at most zero, as in `x - max(x)`.
pub fn is_nonpositive(kernel: &Kernel, tile: Value) -> bool {
    let Some(Op::Map(Elementwise::Sub, args)) = kernel.definition(tile) else { return false };
    let Some(Op::Broadcast { value, axes, shape }) = kernel.definition(args[1]) else {
        return false;
    };
    matches!(
        kernel.definition(*value),
        Some(&Op::Reduce(Reduce { kind: ReduceKind::Max, value: reduced, axis, .. }))
            if reduced == args[0] && axes.iter().copied().eq((0..shape.len()).filter(|&kept| kept != axis))
    )
}

/// A mask of rank 1 that changes once along its axis, as `arange(N) <= r` does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Threshold {
    /// The `i64` scalar that positions are compared with.
    pub bound: Value,
    /// What the mask is below the bound. Above it, it is the opposite.
    pub below: bool,
    /// Whether the bound itself counts as below.
    pub is_inclusive: bool,
}

impl Threshold {
    pub fn of(kernel: &Kernel, mask: Value) -> Option<Self> {
        let Op::Map(test @ (Elementwise::Lt | Elementwise::Le), args) = kernel.definition(mask)?
        else {
            return None;
        };
        let (bound, below) = match (kernel.definition(args[0])?, kernel.definition(args[1])?) {
            (Op::Iota(_), &Op::Broadcast { value, .. }) => (value, true),
            (&Op::Broadcast { value, .. }, Op::Iota(_)) => (value, false),
            _ => return None,
        };
        let is_inclusive = below == (*test == Elementwise::Le);
        kernel.ty(bound).is_scalar().then_some(Self { bound, below, is_inclusive })
    }
}
