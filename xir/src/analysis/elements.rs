//! What a tile's definition says about its elements.

use super::{User, Uses};
use crate::elementwise::Elementwise;
use crate::ir::{Kernel, Op, Reduce, ReduceKind, Value};

/// How many users [`Side::needing`] looks at before it gives up.
const MOST_USERS: usize = 16;

/// The elements at which a mask has one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Side {
    pub mask: Value,
    pub holds: bool,
}

impl Side {
    /// The only elements of `tile` that matter, if a `where` discards the rest on every way out.
    pub fn needing(kernel: &Kernel, uses: &Uses, tile: Value) -> Option<Self> {
        let (mut pending, mut found, mut seen) = (vec![tile], None, 0);
        while let Some(tile) = pending.pop() {
            for &user in uses.users(tile) {
                seen += 1;
                let User::Inst(inst) = user else { return None };
                let Op::Map(op, args) = &kernel[inst].op else { return None };
                match (op, &args[..]) {
                    _ if seen > MOST_USERS => return None,
                    (Elementwise::Select, &[mask, then, otherwise])
                        if mask != tile && then != otherwise =>
                    {
                        let side = Self { mask, holds: then == tile };
                        if *found.get_or_insert(side) != side {
                            return None;
                        }
                    }
                    _ => pending.push(kernel[inst].results[0]),
                }
            }
        }
        found
    }

    /// What `tile` equals on this side.
    pub fn pick(self, kernel: &Kernel, tile: Value) -> Value {
        match kernel.definition(tile) {
            Some(Op::Map(Elementwise::Select, args)) if args[0] == self.mask => {
                args[if self.holds { 1 } else { 2 }]
            }
            _ => tile,
        }
    }
}

/// Whether each element of a float tile that matters is a NaN or at most zero, as in `x - max(x)`.
pub fn is_nonpositive(kernel: &Kernel, uses: &Uses, tile: Value) -> bool {
    let Some(Op::Map(Elementwise::Sub, args)) = kernel.definition(tile) else { return false };
    let Some(Op::Broadcast { value, axes, shape }) = kernel.definition(args[1]) else {
        return false;
    };
    // An `init` can only raise it.
    let greatest = match kernel.definition(*value) {
        Some(Op::Map(Elementwise::Maximum, sides)) => sides
            .iter()
            .filter_map(|&side| kernel.definition(side))
            .find(|op| matches!(op, Op::Reduce(_))),
        other => other,
    };
    let Some(&Op::Reduce(Reduce { kind: ReduceKind::Max, value: reduced, axis, .. })) = greatest
    else {
        return false;
    };
    let is_among_reduced = |side: Side| side.pick(kernel, reduced) == args[0];
    axes.iter().copied().eq((0..shape.len()).filter(|&kept| kept != axis))
        && (reduced == args[0] || Side::needing(kernel, uses, tile).is_some_and(is_among_reduced))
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
