//! Finds where each tile is used for the last time, so that its storage can be freed or reused.

use crate::ir::{Block, Inst, Kernel, Op, Value};
use cranelift_entity::{EntitySet, SecondaryMap};

/// A tile that a loop takes from outside is never let go inside it: the next trip needs it.
#[derive(Default)]
pub(super) struct LastUses {
    /// The operands that nothing needs once the instruction has read them.
    pub of_inst: SecondaryMap<Inst, Vec<Value>>,
    /// Likewise for what a block yields.
    pub of_yields: SecondaryMap<Block, Vec<Value>>,
}

impl LastUses {
    pub fn of(kernel: &Kernel) -> Self {
        let mut scan = Scan {
            kernel,
            found: Self::default(),
            loops_around: SecondaryMap::new(),
            live: EntitySet::new(),
            trail: Vec::new(),
        };
        scan.block(kernel.body, 0);
        scan.found
    }
}

/// A backward walk.
struct Scan<'a> {
    kernel: &'a Kernel,
    found: LastUses,
    loops_around: SecondaryMap<Value, usize>,
    live: EntitySet<Value>,
    /// The live tiles, in the order they were met.
    trail: Vec<Value>,
}

impl Scan<'_> {
    /// Notes some uses, and returns those that are the last.
    fn uses(&mut self, mut values: Vec<Value>, loops: usize) -> Vec<Value> {
        values.retain(|&value| !self.kernel.ty(value).is_scalar() && self.live.insert(value));
        self.trail.extend(&values);
        values.retain(|&value| self.loops_around[value] == loops);
        values
    }

    fn block(&mut self, block: Block, loops: usize) {
        let kernel = self.kernel;
        let results = kernel[block].insts.iter().flat_map(|&inst| &kernel[inst].results);
        results.chain(&kernel[block].params).for_each(|&value| self.loops_around[value] = loops);
        self.found.of_yields[block] = self.uses(kernel[block].yields.clone(), loops);
        for &inst in kernel[block].insts.iter().rev() {
            match kernel[inst].op {
                Op::For { body, .. } | Op::Parallel { body, .. } => self.block(body, loops + 1),
                Op::If { then, otherwise, .. } => {
                    // A use in one branch does not keep a tile alive in the other.
                    let before = self.trail.len();
                    self.block(then, loops);
                    let used_by_then = self.trail.split_off(before);
                    for &value in &used_by_then {
                        self.live.remove(value);
                    }
                    self.block(otherwise, loops);
                    self.uses(used_by_then, loops);
                }
                _ => {}
            }
            self.found.of_inst[inst] = self.uses(kernel[inst].op.uses(), loops);
        }
    }
}
