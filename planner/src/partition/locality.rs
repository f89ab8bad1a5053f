//! Which loop of a phase walks memory most closely, and so should be innermost.
//!
//! A step along a loop costs each access the bytes that it moves on by, from an element to a line. With
//! row-major `f32`s, `y[j] = sum(x[:, j])` costs 4 for each element along `j`, and 64 along its tile.

use crate::Machine;
use crate::problem::stride;
use cranelift_entity::{EntityRef, EntitySet};
use tilex_abi::Strides;
use tilex_xir::analysis::Facts;
use tilex_xir::ir::{Block, Kernel, Op, Param, Subscript, Value};
use tilex_xir::sym::{Atom, Sym};

/// Stands in for a length that is open.
const ASSUMED_LENGTH: f64 = 64.0;
/// One order replaces another only if it divides the cost by this.
pub(super) const CLEAR_GAIN: f64 = 1.5;

pub(super) struct Locality<'a> {
    kernel: &'a Kernel,
    facts: &'a Facts,
    /// By parameter. Any past the end are dense.
    strides: &'a [Strides],
    body: Block,
    ops: Vec<MemoryOp<'a>>,
}

/// A load or a store.
struct MemoryOp<'a> {
    tensor: Param,
    at: &'a [Subscript],
    /// How many one program moves.
    elements: f64,
    is_store: bool,
    /// The counter of the innermost ordered loop around it.
    within: Option<Value>,
}

impl<'a> Locality<'a> {
    pub fn of(kernel: &'a Kernel, facts: &'a Facts, strides: &'a [Strides], body: Block) -> Self {
        let mut locality = Self { kernel, facts, strides, body, ops: Vec::new() };
        locality.add(body, 1.0, None);
        locality
    }

    fn add(&mut self, block: Block, trips: f64, within: Option<Value>) {
        let (kernel, facts) = (self.kernel, self.facts);
        let size = |length: &Sym| {
            facts
                .capacity(length)
                .and_then(|most| most.as_constant())
                .map_or(ASSUMED_LENGTH, |most| most as f64)
        };
        for op in kernel[block].insts.iter().map(|&inst| &kernel[inst].op) {
            match op {
                Op::Load { tensor, at } | Op::Store { tensor, at, .. } => {
                    let elements = trips * Subscript::shape(at).iter().map(size).product::<f64>();
                    let is_store = matches!(op, Op::Store { .. });
                    self.ops.push(MemoryOp { tensor: *tensor, at, elements, is_store, within });
                }
                Op::For { count, body, .. } => {
                    self.add(*body, trips * size(count), Some(kernel[*body].params[0]))
                }
                _ => op.blocks().into_iter().for_each(|side| self.add(side, trips, within)),
            }
        }
    }

    /// The most elements that one load or store moves in one program.
    pub fn largest(&self) -> f64 {
        self.ops.iter().map(|each| each.elements).fold(0.0, f64::max)
    }

    pub fn along_counter(&self, counter: Value) -> f64 {
        let moving = dependents(self.kernel, self.body, counter);
        self.total(|op| self.step(op, counter, &|value| moving.contains(value)))
    }

    /// Along the innermost loops that a program has of its own.
    pub fn within_programs(&self) -> f64 {
        // Only element-wise work may take the axes of a tile in any order.
        let is_free = !self.kernel.contains(self.body, |op| matches!(op, Op::Reduce(_)));
        self.total(|op| {
            let ranges = op.at.iter().enumerate().rev().filter_map(|(axis, at)| match at {
                Subscript::Range { step, .. } => Some(self.elements(op.tensor, axis, step)),
                Subscript::Point(_) => None,
            });
            let closest = ranges.take(if is_free { usize::MAX } else { 1 }).reduce(f64::min);
            let in_loop = |counter| self.step(op, counter, &|value| value == counter);
            closest.or(op.within.map(in_loop)).unwrap_or(1.0)
        })
    }

    /// `step` gives the elements by which a op moves on.
    fn total(&self, step: impl Fn(&MemoryOp) -> f64) -> f64 {
        let cost = |op: &MemoryOp| {
            let bytes = step(op).max(1.0) * self.kernel[op.tensor].ty.dtype.size() as f64;
            // A line comes in to be written, and goes out again.
            bytes.min(Machine::LINE_BYTES as f64)
                * op.elements
                * if op.is_store { 2.0 } else { 1.0 }
        };
        self.ops.iter().map(cost).sum()
    }

    fn step(&self, op: &MemoryOp, counter: Value, moves: &dyn Fn(Value) -> bool) -> f64 {
        let along = |(axis, at): (usize, &Subscript)| {
            let (factor, rest) = self.facts.expand(at.start()).split(&Atom::Value(counter));
            match factor.is(0) {
                _ if rest.any_value(moves) => f64::INFINITY,
                true => 0.0,
                false => self.elements(op.tensor, axis, &factor),
            }
        };
        op.at.iter().enumerate().map(along).sum()
    }

    /// In `count` positions along an axis. Infinite if that is not known.
    fn elements(&self, tensor: Param, axis: usize, count: &Sym) -> f64 {
        let class = self.strides.get(tensor.index()).copied().unwrap_or_default();
        let known = stride(class, &self.kernel[tensor].ty.shape, axis)
            .and_then(|it| (it * count).as_constant());
        known.map_or(f64::INFINITY, |elements| elements.unsigned_abs() as f64)
    }
}

/// The values in `body` that may change with `counter`, itself included.
pub(super) fn dependents(kernel: &Kernel, body: Block, counter: Value) -> EntitySet<Value> {
    let mut found = EntitySet::new();
    found.insert(counter);
    kernel.walk(body, &mut |inst| {
        let op = &kernel[inst].op;
        // Whatever a loop or a branch hands on counts, which spares a search for a fixed point.
        if !op.blocks().is_empty() || op.uses().into_iter().any(|used| found.contains(used)) {
            let carried =
                op.blocks().into_iter().flat_map(|block| kernel[block].params.iter().skip(1));
            kernel[inst].results.iter().chain(carried).for_each(|&value| _ = found.insert(value));
        }
    });
    found
}
