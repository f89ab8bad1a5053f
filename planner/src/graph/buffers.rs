//! Linear-scan allocation of buffers: one serves again once its value is dead.

use super::{Group, Operator};

pub(super) fn assign(operators: &[Operator], groups: &mut [Group]) {
    let mut last_use = vec![0; operators.len()];
    for (step, group) in groups.iter().enumerate() {
        group.loads(operators).for_each(|source| last_use[source] = step);
    }
    // Each buffer's dtype and extent, and by step the buffers that it frees.
    let mut buffers: Vec<(&str, u64)> = Vec::new();
    let (mut freed, mut free) = (vec![Vec::new(); groups.len()], Vec::<usize>::new());
    for (step, group) in groups.iter_mut().enumerate() {
        let Operator { is_output, ref dtype, extent, .. } = operators[group.root()];
        if !is_output {
            // The smallest that is large enough, or else the one that has to grow least.
            let misfit = |&at: &usize| {
                let room = buffers[free[at]].1;
                (room < extent, room.abs_diff(extent))
            };
            let best =
                (0..free.len()).filter(|&at| buffers[free[at]].0 == dtype).min_by_key(misfit);
            let buffer = best.map_or(buffers.len(), |at| free.remove(at));
            match buffers.get_mut(buffer) {
                Some((_, room)) => *room = extent.max(*room),
                None => buffers.push((dtype, extent)),
            }
            group.buffer = Some(buffer);
            freed[last_use[group.root()]].push(buffer);
        }
        free.append(&mut freed[step]);
    }
}
