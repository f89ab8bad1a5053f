//! Which scalars may differ between neighbouring programs.

use super::{User, Uses};
use crate::ir::{Inst, Kernel, Op, Value};
use crate::sym::Sym;
use cranelift_entity::EntitySet;

/// The scalars of one `Parallel` that may change with its last counter. Whatever comes out of a
/// tile counts as changing. A loop's counter does not, since every program counts from 0.
pub struct Varying(EntitySet<Value>);

impl Varying {
    pub fn of(kernel: &Kernel, uses: &Uses, parallel: Inst) -> Self {
        let body = kernel[parallel].op.blocks()[0];
        let mut work: Vec<Value> = kernel[body].params.last().copied().into_iter().collect();
        kernel.walk(body, &mut |inst| {
            if matches!(kernel[inst].op, Op::Extract { .. } | Op::Reduce(_)) {
                work.extend(&kernel[inst].results);
            }
        });

        let mut varying = EntitySet::new();
        while let Some(value) = work.pop() {
            if !kernel.ty(value).is_scalar() || !varying.insert(value) {
                continue;
            }
            for &user in uses.users(value) {
                let (inst, passed) = match user {
                    User::Yield(block) => match uses.enclosing(user).next() {
                        Some((_, owner)) => (owner, Some(&kernel[block].yields)),
                        None => continue,
                    },
                    User::Inst(inst) => match &kernel[inst].op {
                        Op::For { count, carried, .. }
                            if !count.any_value(|each| each == value) =>
                        {
                            (inst, Some(carried))
                        }
                        _ => (inst, None),
                    },
                };
                for (index, &result) in kernel[inst].results.iter().enumerate() {
                    if passed.is_none_or(|passed| passed[index] == value) {
                        work.push(result);
                        if let Op::For { body, .. } = kernel[inst].op {
                            work.push(kernel[body].params[index + 1]);
                        }
                    }
                }
            }
        }
        Self(varying)
    }

    pub fn value(&self, value: Value) -> bool {
        self.0.contains(value)
    }

    pub fn sym(&self, sym: &Sym) -> bool {
        sym.any_value(|value| self.value(value))
    }

    /// Whether neighbouring programs may take different paths through a loop or a branch.
    pub fn diverges(&self, op: &Op) -> bool {
        match op {
            Op::For { count, .. } => self.sym(count),
            Op::If { condition, .. } => self.value(*condition),
            _ => false,
        }
    }
}
