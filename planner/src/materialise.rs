//! Which tile values are worth keeping in a temporary.

use crate::cost::operation_count;
use crate::schedule::is_streamable;
use crate::{Phase, Problem};
use rustc_hash::{FxHashMap, FxHashSet};
use std::fmt;
use tilex_xir::analysis::{Threshold, User};
use tilex_xir::elementwise::Elementwise;
use tilex_xir::ir::{Kernel, Op, Value};

/// One instruction, that takes as long as so many.
const DIVISION_OPERATIONS: u32 = 8;
/// About one for each lane.
const LOOKUP_OPERATIONS: u32 = 8;

/// A rule for choosing snapshots. Whatever must be a snapshot is one under every rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Policy {
    /// Reload or recompute wherever a value is used.
    Stream,
    /// Keep what is used again and takes more than a few operations.
    Costly,
    /// Keep whatever is used again.
    Reused,
    /// Keep every load and whatever is used again, each filled by a loop of its own.
    Snapshot,
}

impl Policy {
    pub const ALL: [Self; 4] = [Self::Stream, Self::Costly, Self::Reused, Self::Snapshot];

    /// The most basic operations that are repeated rather than kept. The bound on `Stream` keeps
    /// the code's size in proportion to the source's.
    fn recomputes(self) -> u32 {
        match self {
            Self::Stream => 160,
            Self::Costly => 7,
            Self::Reused | Self::Snapshot => 0,
        }
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Stream => "stream",
            Self::Costly => "snapshot costly",
            Self::Reused => "snapshot reused",
            Self::Snapshot => "snapshot",
        })
    }
}

/// The loop that would compute a streamed value: the one for this user, or several.
#[derive(Clone, Copy, PartialEq)]
enum Context {
    One(User),
    Many,
}

pub fn choose(problem: &Problem, phase: &Phase, policy: Policy) -> FxHashSet<Value> {
    let (kernel, uses) = (problem.kernel, &problem.uses);
    let mut tiles = Vec::new();
    let mut weights: FxHashMap<Value, u32> = FxHashMap::default();
    kernel.walk(phase.body, &mut |inst| {
        let &[tile] = &kernel[inst].results[..] else { return };
        if !is_streamable(kernel, tile) {
            return;
        }
        let op = &kernel[inst].op;
        let own = match op {
            Op::Map(Elementwise::Div | Elementwise::Sqrt, _) => DIVISION_OPERATIONS,
            Op::Map(function, args) => {
                operation_count(*function, kernel.ty(args[args.len() - 1]).dtype)
            }
            Op::Load { .. } | Op::Extract { .. } => 1,
            Op::Lookup { .. } => LOOKUP_OPERATIONS,
            _ => 0,
        };
        let operands = op.uses().into_iter().filter_map(|operand| weights.get(&operand).copied());
        weights.insert(tile, operands.fold(own, u32::saturating_add));
        tiles.push((tile, inst));
    });

    let mut snapshots = FxHashSet::default();
    let mut contexts: FxHashMap<Value, Context> = FxHashMap::default();
    for &(tile, inst) in tiles.iter().rev() {
        let through = |&user: &User| {
            let User::Inst(consumer) = user else { return Context::One(user) };
            let inherited =
                kernel[consumer].results.first().and_then(|result| contexts.get(result));
            match (&kernel[consumer].op, inherited) {
                (Op::Map(..), Some(&context)) => context,
                (Op::Broadcast { .. }, _) | (_, Some(Context::Many)) => Context::Many,
                _ => Context::One(user),
            }
        };
        let users = uses.users(tile);
        let is_repeated = users.iter().any(|&user| uses.loop_between(kernel, tile, user).is_some());
        let joined =
            users.iter().map(through).reduce(|a, b| if a == b { a } else { Context::Many });
        let context = joined.filter(|_| !is_repeated).unwrap_or(Context::Many);
        let keep = match kernel[inst].op {
            Op::Load { .. } if policy == Policy::Snapshot => true,
            Op::Broadcast { .. } => false,
            // Loops are split where it changes, which a snapshot would hide.
            _ if Threshold::of(kernel, tile).is_some() => false,
            // Its costly side is kept instead, and the constant one is neither stored nor loaded.
            Op::Map(Elementwise::Select, ref args)
                if policy == Policy::Costly && is_constant_past_threshold(kernel, args) =>
            {
                false
            }
            Op::Extract { .. } if policy != Policy::Stream => false,
            _ => context == Context::Many && weights[&tile] > policy.recomputes(),
        };
        if keep {
            snapshots.insert(tile);
        }
        contexts.insert(tile, if keep { Context::One(User::Inst(inst)) } else { context });
    }
    snapshots
}

fn is_constant_past_threshold(kernel: &Kernel, select: &[Value]) -> bool {
    let is_uniform = |&side: &Value| matches!(kernel.definition(side), Some(Op::Broadcast { .. }));
    Threshold::of(kernel, select[0]).is_some() && select[1..].iter().any(is_uniform)
}
