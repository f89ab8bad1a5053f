//! Store-to-load forwarding, so that a run of updates to `InOut` tensors can be one loop.

use rustc_hash::{FxHashMap, FxHashSet};
use tilex_abi::Role;
use tilex_xir::ir::{Inst, Kernel, Op, Param, ParamKind, Subscript, Value};
use tilex_xir::transform::{Copier, Rewrite, remove_dead_code};

const IN_OUT: ParamKind = ParamKind::Tensor(Role::InOut);

pub(super) fn apply(kernel: &Kernel) -> Option<Kernel> {
    kernel.params.values().find(|param| param.kind == IN_OUT)?;
    let openers = kernel.blocks.values().filter_map(|block| block.insts.first().copied()).collect();
    let mut forwarder = Forwarder { openers, stored: FxHashMap::default(), has_forwarded: false };
    let mut copier = Copier::new(kernel);
    copier.insts(kernel.body, &mut forwarder);
    forwarder.has_forwarded.then(|| remove_dead_code(&copier.builder.finish()))
}

struct Forwarder {
    /// The first instruction of each block.
    openers: FxHashSet<Inst>,
    /// The last store to each tensor, in terms of the source.
    stored: FxHashMap<Param, (Vec<Subscript>, Value)>,
    has_forwarded: bool,
}

impl Rewrite for Forwarder {
    fn inst(&mut self, copier: &mut Copier<'_>, inst: Inst) {
        let source = copier.source;
        if self.openers.contains(&inst) {
            self.stored.clear();
        }
        match &source[inst].op {
            Op::Load { tensor, at }
                if let Some((place, value)) = self.stored.get(tensor)
                    && place == at =>
            {
                copier.bind(source[inst].results[0], copier.values[value]);
                self.has_forwarded = true;
            }
            Op::Store { tensor, at, value } if source[*tensor].kind == IN_OUT => {
                copier.copy(inst, self);
                self.stored.insert(*tensor, (at.clone(), *value));
            }
            op => {
                copier.copy(inst, self);
                // What follows a reduction is another loop, where reading back spares a temporary.
                if matches!(op, Op::Reduce(_)) || !op.blocks().is_empty() {
                    self.stored.clear();
                }
            }
        }
    }
}
