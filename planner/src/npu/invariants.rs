//! What all programs of a phase share, and so a core computes once: weights, and `1 / N`.

use crate::{Analysed, Phase};
use rustc_hash::FxHashSet;
use tilex_xir::analysis::User;
use tilex_xir::ir::{Op, Subscript, Value};

pub struct Invariants {
    /// In order of definition. Those from outside the phase are among them.
    pub scalars: Vec<Value>,
    /// The rows that are worth keeping in UB, in order.
    pub rows: Vec<Value>,
    pub all: FxHashSet<Value>,
}

pub fn invariants(problem: &Analysed, phase: &Phase) -> Invariants {
    let kernel = problem.kernel;
    let mut needed = FxHashSet::default();
    kernel.walk(phase.body, &mut |inst| {
        let op = &kernel[inst].op;
        needed.extend(op.uses());
        needed.extend(op.blocks().into_iter().flat_map(|block| kernel[block].yields.clone()));
    });
    needed.extend(kernel[phase.inst].op.uses());
    let mut outside = Vec::new();
    for &inst in kernel[kernel.body].insts.iter().rev() {
        if let [scalar] = kernel[inst].results[..]
            && needed.contains(&scalar)
        {
            needed.extend(kernel[inst].op.uses());
            outside.push(inst);
        }
    }

    let (mut found, mut costly) = (Vec::new(), FxHashSet::default());
    let mut all = FxHashSet::default();
    for &inst in outside.iter().rev().chain(&kernel[phase.body].insts) {
        let (op, [value]) = (&kernel[inst].op, &kernel[inst].results[..]) else { continue };
        let (shape, uses) = (&kernel.ty(*value).shape, op.uses());
        let is_safe_anywhere = match op {
            Op::Const(_) | Op::Arg(_) | Op::Size(_) | Op::Iota(_) | Op::Map(..) => true,
            Op::Broadcast { axes, .. } => axes.is_empty(),
            // A part of a tensor may be in range only once a check has passed.
            Op::Load { tensor, at } => {
                kernel.is_constant(*tensor)
                    && shape.len() == 1
                    && *at == Subscript::whole(&kernel[*tensor].ty.shape)
            }
            _ => false,
        };
        if is_safe_anywhere
            && shape.len() <= 1
            && shape.iter().all(|len| len.is_static())
            && uses.iter().all(|used| all.contains(used))
        {
            let is_costly = match op {
                Op::Load { .. } => true,
                Op::Map(..) => uses.iter().any(|used| {
                    costly.contains(used)
                        || kernel.ty(*value).dtype.is_float()
                            && matches!(kernel.definition(*used), Some(Op::Iota(_)))
                }),
                _ => false,
            };
            costly.extend(is_costly.then_some(*value));
            all.insert(*value);
            found.push(*value);
        }
    }

    let feeds_a_program = |&user: &User| match user {
        User::Inst(inst) => kernel[inst].results.first().is_none_or(|each| !all.contains(each)),
        User::Yield(_) => true,
    };
    let is_kept = |row: &Value| {
        !phase.extents.is_empty()
            && costly.contains(row)
            && problem.uses.users(*row).iter().any(feeds_a_program)
    };
    let (scalars, rows): (_, Vec<_>) = found.iter().partition(|&&each| kernel.ty(each).is_scalar());
    Invariants { scalars, rows: rows.into_iter().filter(is_kept).collect(), all }
}
