//! Fuses neighbouring phases, and drops the scratch tensors that only went between them.

use crate::partition::can_fail;
use cranelift_entity::{EntitySet, PrimaryMap, SecondaryMap};
use rustc_hash::FxHashMap;
use tilex_xir::analysis::{Facts, are_independent_if_fused};
use tilex_xir::ir::{Block, Inst, Kernel, Op, Param, ParamKind, Site, Subscript, Value};
use tilex_xir::sym::Sym;
use tilex_xir::transform::remove_dead_code;
use tilex_xir::transform::{Copier, Verbatim};

/// Each addition judges the whole group again, so groups stay small to keep the time linear.
const MAX_FUSED: usize = 32;

/// Phases that become one.
struct Group<'a> {
    extents: &'a [Sym],
    bodies: Vec<Block>,
    site: Site,
    has_checks: bool,
    /// It ends with a phase that only checks. What follows may rely on all of those programs.
    is_barrier: bool,
}

/// Takes a kernel whose phases use only launch scalars from outside.
pub(super) fn fuse(kernel: &Kernel) -> Kernel {
    let facts = Facts::of(kernel);
    let mut copier = Copier::new(kernel);
    let mut groups: Vec<Group> = Vec::new();
    for &inst in &kernel[kernel.body].insts {
        let Op::Parallel { extents, body } = &kernel[inst].op else {
            copier.copy(inst, &mut Verbatim);
            continue;
        };
        let has_checks = can_fail(kernel, *body);
        let is_barrier = !kernel.contains(*body, |op| matches!(op, Op::Store { .. }));
        let accepts = |group: &&mut Group| {
            // If both could fail, a later phase's error could overtake an earlier one's.
            let is_safe = || {
                let bodies = [&group.bodies[..], &[*body]].concat();
                !(group.is_barrier || group.has_checks && has_checks)
                    && bodies.len() <= MAX_FUSED
                    && are_independent_if_fused(kernel, &facts, extents, &bodies)
            };
            group.extents == extents && (extents.is_empty() || is_safe())
        };
        if let Some(group) = groups.last_mut().filter(accepts) {
            group.bodies.push(*body);
            group.has_checks |= has_checks;
            group.is_barrier = is_barrier;
        } else {
            groups.push(Group {
                extents,
                bodies: vec![*body],
                site: kernel[inst].site,
                has_checks,
                is_barrier,
            });
        }
    }
    let mut stores = SecondaryMap::new();
    kernel.walk(kernel.body, &mut |inst| {
        if let Op::Store { tensor, .. } = kernel[inst].op {
            stores[tensor] += 1;
        }
    });
    groups.iter().for_each(|group| copy_group(&mut copier, group, &stores));
    without_unread_scratch(copier.builder.finish())
}

/// `stores` counts the instructions that store to each tensor.
fn copy_group(copier: &mut Copier<'_>, group: &Group, stores: &SecondaryMap<Param, usize>) {
    let source = copier.source;
    let extents = copier.open_programs(group.extents, &group.bodies);
    // What the only store to a scratch tensor put there, which nothing can make stale.
    let mut spilled: FxHashMap<(Param, Vec<Subscript>), Value> = FxHashMap::default();
    let insts = group.bodies.iter().flat_map(|&body| &source[body].insts);
    for &inst in insts {
        match &source[inst].op {
            Op::Load { tensor, at }
                if let Some(&value) = spilled.get(&(*tensor, copier.subscripts(at))) =>
            {
                copier.bind(source[inst].results[0], value);
                continue;
            }
            Op::Store { tensor, at, value }
                if source[*tensor].kind == ParamKind::Scratch && stores[*tensor] == 1 =>
            {
                spilled.insert((*tensor, copier.subscripts(at)), copier.values[value]);
            }
            _ => {}
        }
        copier.copy(inst, &mut Verbatim);
    }
    copier.close_programs(extents, group.site);
}

fn without_unread_scratch(mut kernel: Kernel) -> Kernel {
    let mut is_read = EntitySet::new();
    for data in kernel.insts.values() {
        if let Op::Load { tensor, .. } = data.op {
            is_read.insert(tensor);
        }
    }
    let mut params = PrimaryMap::new();
    let mut renumbered: SecondaryMap<Param, Option<Param>> = SecondaryMap::new();
    for (param, data) in &kernel.params {
        if data.kind != ParamKind::Scratch || is_read.contains(param) {
            renumbered[param] = Some(params.push(data.clone()));
        }
    }
    kernel.params = params;
    let mut keeps = |inst: &Inst| match &mut kernel.insts[*inst].op {
        Op::Load { tensor, .. } | Op::Store { tensor, .. } => {
            renumbered[*tensor].map(|param| *tensor = param).is_some()
        }
        _ => true,
    };
    kernel.blocks.values_mut().for_each(|block| block.insts.retain(&mut keeps));
    remove_dead_code(&kernel)
}
