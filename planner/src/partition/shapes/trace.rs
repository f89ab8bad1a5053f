//! Follows a value back through element-wise work and index maps.

use rustc_hash::FxHashSet;
use tilex_xir::ir::{IndexMap, Kernel, Op, Value};

/// Keeps the time linear.
const MOST_VISITS: usize = 256;

/// Shows `visit` each tile that `root` comes from, with the map to it from the positions of `root`. It stops
/// at what is no map, where `visit` may give more tiles to follow.
pub(super) fn trace(
    kernel: &Kernel,
    root: Value,
    mut visit: impl FnMut(Value, &Op, &IndexMap) -> Vec<(Value, IndexMap)>,
) {
    let mut pending = vec![(root, IndexMap::identity(&kernel.ty(root).shape))];
    let mut seen = FxHashSet::default();
    while let Some((value, map)) = pending.pop().filter(|_| seen.len() < MOST_VISITS) {
        let Some(op) = kernel.definition(value).filter(|_| !kernel.ty(value).is_scalar()) else {
            continue;
        };
        if !seen.insert((value, map.clone())) {
            continue;
        }
        pending.extend(visit(value, op, &map));
        let tile = match op {
            Op::Map(_, args) => {
                pending.extend(args.iter().map(|&arg| (arg, map.clone())));
                continue;
            }
            Op::Broadcast { value: tile, .. } | Op::Extract { tile, .. } => *tile,
            Op::Reshape(reshape) => reshape.tile,
            _ => continue,
        };
        // Past a map that only bounds the positions, there is nothing to learn.
        pending.extend(
            Some((tile, map.through(kernel, op))).filter(|(_, map)| !map.is_gathered(None)),
        );
    }
}
