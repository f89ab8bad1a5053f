//! Prefetches for rows that an index picks, as in `table[ids[i], :]`. No hardware can foresee those.

use crate::Machine;
use std::collections::BTreeSet;
use tilex_abi::DType;
use tilex_xir::elementwise::Elementwise::*;
use tilex_xir::ir::{Inst, Kernel, Op, Param, Subscript, Value};
use tilex_xir::sym::Sym;
use tilex_xir::transform::{Copier, Rewrite};

/// About as many misses as a core keeps in flight.
const TRIPS_AHEAD: i64 = 8;
/// The most scalars that are looked at, and computed again, to find a later row.
const MOST_SCALARS: usize = 24;

pub(super) fn apply(kernel: &Kernel, machine: &Machine) -> Option<Kernel> {
    let has = |test: &dyn Fn(&Op) -> bool| kernel.contains(kernel.body, test);
    let loads_index =
        |op: &Op| matches!(op, Op::Load { tensor, .. } if kernel[*tensor].ty.dtype.is_integer());
    // An index operation has placed its own.
    if !has(&loads_index) || has(&|op| matches!(op, Op::Prefetch { .. })) {
        return None;
    }
    let mut prefetcher = Prefetcher { machine, counter: None, has_prefetched: false };
    let mut copier = Copier::new(kernel);
    copier.insts(kernel.body, &mut prefetcher);
    prefetcher.has_prefetched.then(|| copier.builder.finish())
}

struct Prefetcher<'a> {
    machine: &'a Machine,
    /// That of the innermost loop.
    counter: Option<Value>,
    has_prefetched: bool,
}

impl Rewrite for Prefetcher<'_> {
    fn inst(&mut self, copier: &mut Copier<'_>, inst: Inst) {
        let (source, outer) = (copier.source, self.counter);
        match &source[inst].op {
            Op::For { body, .. } => self.counter = source[*body].params.first().copied(),
            Op::Parallel { body, .. } => self.counter = source[*body].params.last().copied(),
            op @ Op::Load { tensor, at } if self.is_cold_row(source, *tensor, at) => {
                if let Some(slice) = outer.and_then(|counter| backward_slice(source, op, counter)) {
                    prefetch(copier, *tensor, at, &slice);
                    self.has_prefetched = true;
                }
            }
            _ => {}
        }
        copier.copy(inst, self);
        self.counter = outer;
    }
}

impl Prefetcher<'_> {
    /// Whether this is a long row of an input that may not fit the second cache. With rows of one
    /// line, the core looks as many trips ahead by itself.
    fn is_cold_row(&self, kernel: &Kernel, tensor: Param, at: &[Subscript]) -> bool {
        let ty = &kernel[tensor].ty;
        let may_exceed = |elements: &Sym, bytes: f64| {
            elements.as_constant().is_none_or(|count| count as f64 * ty.dtype.size() as f64 > bytes)
        };
        kernel.is_constant(tensor)
            && may_exceed(&Sym::product(&ty.shape), self.machine.cache_bytes[1])
            && Subscript::shape(at).len() == 1
            && matches!(at.last(), Some(Subscript::Range { start, step, len })
                if step.is(1) && start.is_static() && len.is_static() && may_exceed(len, Machine::LINE_BYTES as f64))
    }
}

/// The scalars that lead from `counter` through an index to `row`, in order of definition. `None`
/// unless they are all safe to compute for a trip that may never come.
fn backward_slice(kernel: &Kernel, row: &Op, counter: Value) -> Option<Vec<Value>> {
    let (mut reached, mut pending) = (BTreeSet::new(), row.uses());
    while let Some(value) = pending.pop() {
        // What was defined before the counter is the same on every trip.
        if value > counter && reached.insert(value) {
            let op = kernel.definition(value).filter(|op| is_speculable(kernel, op))?;
            (reached.len() <= MOST_SCALARS).then(|| pending.extend(op.uses()))?;
        }
    }
    let (mut slice, mut has_index) = (vec![counter], false);
    for value in reached {
        let op = kernel.definition(value)?;
        if op.uses().iter().any(|used| slice.contains(used)) {
            has_index |= matches!(op, Op::Load { .. });
            slice.push(value);
        }
    }
    has_index.then_some(slice)
}

/// A load is speculable once its position is clamped.
fn is_speculable(kernel: &Kernel, op: &Op) -> bool {
    match op {
        Op::Const(_) | Op::Arg(_) | Op::Size(_) => true,
        Op::Load { tensor, .. } => kernel.is_constant(*tensor),
        Op::Map(function, _) => matches!(
            function,
            Add | Sub | Mul | Minimum | Maximum | Lt | Le | Select | Cast(DType::I64)
        ),
        _ => false,
    }
}

/// Computes `slice` again for a later trip, and asks for that trip's row.
fn prefetch(copier: &mut Copier<'_>, tensor: Param, row: &[Subscript], slice: &[Value]) {
    let source = copier.source;
    let current: Vec<_> = slice.iter().map(|&value| (value, copier.values[&value])).collect();
    for &(value, copy) in &current {
        let mut op = match source.definition(value) {
            Some(op) => copier.op(op),
            None => Op::Size(Sym::from(copy) + TRIPS_AHEAD),
        };
        let builder = &mut copier.builder;
        if let Op::Load { tensor, at } = &mut op {
            // No axis is empty, since this trip has loaded from the same tensor.
            for (subscript, length) in at.iter_mut().zip(&source[*tensor].ty.shape) {
                let Subscript::Point(position) = subscript else { unreachable!("it is a scalar") };
                let [wanted, first, last] = [position.clone(), 0.into(), length - 1]
                    .map(|sym| builder.value(Op::Size(sym)));
                let raised = builder.map(Maximum, &[wanted, first]);
                *position = builder.map(Minimum, &[raised, last]).into();
            }
        }
        let later = builder.value(op);
        copier.values.insert(value, later);
    }
    copier.builder.push(Op::Prefetch { tensor, at: copier.subscripts(row) });
    copier.values.extend(current);
}
