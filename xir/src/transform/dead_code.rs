//! Drops what has no effect, and numbers the rest in order.

use super::copier::{Copier, Rewrite};
use crate::ir::{Block, Inst, Kernel, Op, Value};
use cranelift_entity::{EntitySet, SecondaryMap};

pub fn remove_dead_code(kernel: &Kernel) -> Kernel {
    let mut copier = Copier::new(kernel);
    copier.insts(kernel.body, &mut Live::of(kernel));
    copier.builder.finish()
}

/// The instructions and values that some store, check or hint depends on.
#[derive(Default)]
struct Live {
    insts: EntitySet<Inst>,
    values: EntitySet<Value>,
}

enum Item {
    Inst(Inst),
    Value(Value),
}

impl Live {
    fn of(kernel: &Kernel) -> Self {
        let mut parents: SecondaryMap<Inst, Option<Inst>> = SecondaryMap::new();
        // For a carried value: the loop's result in the same position.
        let mut twins: SecondaryMap<Value, Option<Value>> = SecondaryMap::new();
        let mut work = Vec::new();
        kernel.walk(kernel.body, &mut |inst| {
            for block in kernel[inst].op.blocks() {
                kernel[block].insts.iter().for_each(|&child| parents[child] = Some(inst));
                for (&param, &result) in
                    kernel[block].params.iter().skip(1).zip(&kernel[inst].results)
                {
                    twins[param] = Some(result);
                }
            }
            if matches!(
                kernel[inst].op,
                Op::Store { .. } | Op::Check(_) | Op::Prefetch { .. } | Op::Print { .. }
            ) {
                work.push(Item::Inst(inst));
            }
        });

        let mut live = Self::default();
        while let Some(item) = work.pop() {
            match item {
                Item::Inst(inst) if live.insts.insert(inst) => {
                    work.extend(parents[inst].map(Item::Inst));
                    match &kernel[inst].op {
                        Op::For { count, .. } => {
                            count.for_each_value(&mut |v| work.push(Item::Value(v)))
                        }
                        op => work.extend(op.uses().into_iter().map(Item::Value)),
                    }
                }
                Item::Value(value) if live.values.insert(value) => {
                    work.extend(twins[value].map(Item::Value));
                    let Some(inst) = kernel[value].inst else { continue };
                    work.push(Item::Inst(inst));
                    let position =
                        value.as_u32() as usize - kernel[inst].results[0].as_u32() as usize;
                    let yielded = |block: Block| Item::Value(kernel[block].yields[position]);
                    work.extend(kernel[inst].op.blocks().into_iter().map(yielded));
                    if let Op::For { carried, .. } = &kernel[inst].op {
                        work.push(Item::Value(carried[position]));
                    }
                }
                _ => {}
            }
        }
        live
    }
}

impl Rewrite for Live {
    fn inst(&mut self, copier: &mut Copier<'_>, inst: Inst) {
        if self.insts.contains(inst) {
            copier.copy(inst, self);
        }
    }

    fn keeps(&self, result: Value) -> bool {
        self.values.contains(result)
    }
}
