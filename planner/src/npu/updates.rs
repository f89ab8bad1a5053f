//! Rows that a program updates and then uses, as in `x[r] += u[r]` before a norm. A streamed variant would need a
//! temporary in GM for one, but the row itself can serve.

use super::own_subscripts;
use crate::schedule::{Schedule, Sink, can_inline};
use crate::{Analysed, Phase};
use rustc_hash::FxHashSet;
use tilex_xir::ir::{Inst, Op, Param, Subscript, Value};

/// The only store to a tensor, which fills the program's own row of it with `value`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Update {
    pub store: Inst,
    pub tensor: Param,
    pub value: Value,
}

impl Update {
    pub fn is_the_only_store(&self, problem: &Analysed, phase: &Phase) -> bool {
        let (kernel, mut stores) = (problem.kernel, Vec::new());
        kernel.walk(phase.body, &mut |inst| {
            if matches!(kernel[inst].op, Op::Store { tensor, .. } if tensor == self.tensor) {
                stores.push(inst);
            }
        });
        stores == [self.store]
    }

    /// Whether `schedule` would fill a temporary, which holds nothing else, as it stores the row.
    pub fn spares_a_temporary(&self, schedule: &Schedule) -> bool {
        let sinks = [Sink::Snapshot(self.value), Sink::Store(self.store)];
        let own = schedule.buffers.get(&self.value);
        schedule.outermost_stages().any(|stage| sinks.iter().all(|it| stage.sinks.contains(it)))
            && schedule.buffers.values().filter(|&each| Some(each) == own).count() == 1
    }
}

pub fn updates(problem: &Analysed, phase: &Phase) -> Vec<Update> {
    let (kernel, own) = (problem.kernel, own_subscripts(problem, phase));
    let update = |&store: &Inst| {
        let &Op::Store { tensor, ref at, value } = &kernel[store].op else { return None };
        let ty = &kernel[tensor].ty;
        let is_whole = at.strip_prefix(&own[..])? == Subscript::whole(&ty.shape[own.len()..]);
        // A temporary may hold integers in fewer bits than the tensor.
        let is_row = ty.dtype.is_float() && !kernel.ty(value).is_scalar();
        let update = Update { store, tensor, value };
        (is_whole
            && is_row
            && kernel.loads_from(phase.body, tensor)
            && update.is_the_only_store(problem, phase))
        .then_some(update)
    };
    let mut updates = Vec::from_iter(kernel[phase.body].insts.iter().filter_map(update));
    // A value that goes to two tensors has only one temporary.
    let mut values = FxHashSet::default();
    updates.retain(|update| can_inline(kernel, update.value) && values.insert(update.value));
    updates
}
