//! Which tile values are worth keeping in a temporary.

use crate::operations::operation_count;
use crate::schedule::{self, Hazard, Place, Schedule, Stage, Step, Unschedulable, can_inline};
use crate::{Analysed, Forced, Phase};
use rustc_hash::{FxHashMap, FxHashSet};
use std::fmt;
use tilex_xir::analysis::{Threshold, User};
use tilex_xir::elementwise::Elementwise;
use tilex_xir::ir::{Kernel, Op, Value};

/// One instruction, that takes as long as so many.
const DIVISION_OPERATIONS: u32 = 8;
/// About one for each lane.
const LOOKUP_OPERATIONS: u32 = 8;

/// The most work that a product does on an operand as it goes, even where that repeats.
const HIDDEN_OPERATIONS: u32 = 16;

/// A rule for choosing snapshots. Whatever must be a snapshot is one under every rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Policy {
    /// Reload or recompute wherever a value is used.
    Inline,
    /// Keep what is used again and takes more than a few operations.
    Costly,
    /// Keep whatever is used again.
    Reused,
    /// Keep every load and whatever is used again, each filled by a loop of its own.
    Snapshot,
}

impl Policy {
    pub const ALL: [Self; 4] = [Self::Inline, Self::Costly, Self::Reused, Self::Snapshot];

    /// The most basic operations that are repeated rather than kept. The bound on `Inline` keeps
    /// the code's size in proportion to the source's.
    fn recomputes(self) -> u32 {
        match self {
            Self::Inline => 160,
            Self::Costly => 7,
            Self::Reused | Self::Snapshot => 0,
        }
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Inline => "stream",
            Self::Costly => "snapshot costly",
            Self::Reused => "snapshot reused",
            Self::Snapshot => "snapshot",
        })
    }
}

/// A policy's snapshots, together with those that it cannot do without.
pub struct Materialised {
    pub policy: Policy,
    pub snapshots: FxHashSet<Value>,
    pub hazards: Vec<Hazard>,
    pub schedule: Schedule,
}

fn materialise(problem: &Analysed, phase: &Phase, policy: Policy) -> Option<Materialised> {
    materialise_from(problem, phase, policy, choose(problem, phase, policy))
}

/// Starts from `snapshots`, in place of all that the policy [chooses](choose).
pub(crate) fn materialise_from(
    problem: &Analysed,
    phase: &Phase,
    policy: Policy,
    mut snapshots: FxHashSet<Value>,
) -> Option<Materialised> {
    let (fuse, mut hazards) = (policy != Policy::Snapshot, Vec::new());
    let mut schedule = loop {
        match schedule::build(problem, phase, &snapshots, fuse) {
            Ok(schedule) => break schedule,
            Err(Unschedulable::Recomputation) => return None,
            Err(Unschedulable::Hazards(found)) => {
                let known = hazards.len();
                hazards.extend(found.into_iter().filter(|hazard| snapshots.insert(hazard.value)));
                assert!(hazards.len() > known, "a snapshot cannot have a hazard");
            }
        }
    };
    // A snapshot that only its own stage uses is a store for nothing.
    let footprints = schedule.walk().flat_map(|step| match step {
        Step::Scalar { footprint, .. } | Step::Stage(Stage { footprint, .. }) => {
            std::slice::from_ref(footprint)
        }
        Step::Product { operands, .. } => &operands[..],
        _ => &[],
    });
    let reads = footprints.flat_map(|footprint| &footprint.reads);
    let read: FxHashSet<_> =
        reads.map(|access| access.place).chain(schedule.swapped().map(Place::Temp)).collect();
    let is_read = |value: &Value| read.contains(&Place::Temp(schedule.buffers[value]));
    let needed: FxHashSet<Value> = snapshots.iter().copied().filter(is_read).collect();
    if needed.len() < snapshots.len()
        && let Ok(leaner) = schedule::build(problem, phase, &needed, fuse)
    {
        (snapshots, schedule) = (needed, leaner);
    }
    hazards.retain(|hazard| snapshots.contains(&hazard.value));
    Some(Materialised { policy, snapshots, hazards, schedule })
}

/// The distinct ways to materialise that `forced` allows.
pub fn materialisations(problem: &Analysed, phase: &Phase, forced: &Forced) -> Vec<Materialised> {
    let mut found: Vec<Materialised> = Vec::new();
    // A product makes its own copies, in blocks that fit the caches.
    let packs = crate::partition::has_product(problem.kernel, phase.body);
    let asked = Policy::ALL.into_iter().filter(|&policy| {
        forced.materialise.map_or(policy != Policy::Snapshot || !packs, |only| only == policy)
    });
    for option in asked.filter_map(|policy| materialise(problem, phase, policy)) {
        if found.iter().all(|each| each.schedule != option.schedule) {
            found.push(option);
        }
    }
    if found.is_empty() {
        found.extend(materialise(problem, phase, Policy::Reused));
    }
    found
}

/// The loop that would compute an inlined value: the one for this user, or several.
#[derive(Clone, Copy, PartialEq)]
enum Context {
    One(User),
    Many,
}

pub(crate) fn choose(problem: &Analysed, phase: &Phase, policy: Policy) -> FxHashSet<Value> {
    let (kernel, uses) = (problem.kernel, &problem.uses);
    let mut tiles = Vec::new();
    let mut weights: FxHashMap<Value, u32> = FxHashMap::default();
    kernel.walk(phase.body, &mut |inst| {
        let &[tile] = &kernel[inst].results[..] else { return };
        if !can_inline(kernel, tile) {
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
        let weight = operands.fold(own, u32::saturating_add);
        // A costly operand of a broadcast is kept, and then only has to be read.
        let is_read = repeats(op) && weight > policy.recomputes();
        weights.insert(tile, if is_read { 1 } else { weight });
        tiles.push((tile, inst));
    });

    let (mut snapshots, mut in_products) = (FxHashSet::default(), FxHashSet::default());
    let mut contexts: FxHashMap<Value, Context> = FxHashMap::default();
    for &(tile, inst) in tiles.iter().rev() {
        let through = |&user: &User| {
            let User::Inst(consumer) = user else { return Context::One(user) };
            let inherited =
                kernel[consumer].results.first().and_then(|result| contexts.get(result));
            match (&kernel[consumer].op, inherited) {
                (Op::Map(..), Some(&context)) => context,
                (op, _) if repeats(op) => Context::Many,
                (Op::Broadcast { .. }, Some(&context)) | (_, Some(&context @ Context::Many)) => {
                    context
                }
                _ => Context::One(user),
            }
        };
        let users = uses.users(tile);
        let is_repeated = users.iter().any(|&user| uses.loop_between(kernel, tile, user).is_some());
        let joined =
            users.iter().map(through).reduce(|a, b| if a == b { a } else { Context::Many });
        let context = joined.filter(|_| !is_repeated).unwrap_or(Context::Many);
        let is_for_product = |user: &User| matches!(*user, User::Inst(user) if matches!(kernel[user].op, Op::Product(_)) || kernel[user].results.first().is_some_and(|result| in_products.contains(result)));
        let is_in_product = users.iter().all(is_for_product);
        let keep = match kernel[inst].op {
            Op::Load { .. } if policy == Policy::Snapshot => true,
            Op::Broadcast { .. } => false,
            // In a loop of its own, it would wait for memory with no multiplications to hide that.
            _ if is_in_product
                && policy != Policy::Snapshot
                && weights[&tile] <= HIDDEN_OPERATIONS =>
            {
                false
            }
            // Loops are split where it changes, which a snapshot would hide.
            _ if Threshold::of(kernel, tile).is_some() => false,
            // Its costly side is kept instead, and the constant one is neither stored nor loaded.
            Op::Map(Elementwise::Select, ref args)
                if policy == Policy::Costly && is_constant_past_threshold(kernel, args) =>
            {
                false
            }
            Op::Extract { .. } if policy != Policy::Inline => false,
            _ => context == Context::Many && weights[&tile] > policy.recomputes(),
        };
        if keep {
            snapshots.insert(tile);
        } else if is_in_product {
            in_products.insert(tile);
        }
        contexts.insert(tile, if keep { Context::One(User::Inst(inst)) } else { context });
    }
    snapshots
}

/// Whether `op` is a broadcast that does more than transpose.
fn repeats(op: &Op) -> bool {
    matches!(op, Op::Broadcast { axes, shape, .. } if axes.len() < shape.len())
}

fn is_constant_past_threshold(kernel: &Kernel, select: &[Value]) -> bool {
    let is_uniform = |&side: &Value| matches!(kernel.definition(side), Some(Op::Broadcast { .. }));
    Threshold::of(kernel, select[0]).is_some() && select[1..].iter().any(is_uniform)
}
