//! The router: sorts each use of an index into a pattern, by the direction in which the data moves
//! and by the shape of the index. Every back end starts from it.

use crate::elementwise::Elementwise;
use crate::ir::{Block, Inst, Kernel, Op, ReduceKind, Scatter, Subscript, Value};
use crate::sym::Sym;
use cranelift_entity::EntitySet;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pattern {
    /// P1: `y[k] = x[index[k]]`.
    Take,
    /// P2: `y[o, k, i] = x[o, index[o, k, i], i]`.
    Gather,
    /// P3: `y[o, index[o, k, i], i] = src[o, k, i]`.
    Scatter,
    /// P4: as P3, but the updates combine.
    ScatterReduce,
    /// P5: `y[o, k, i] = x[o, index[k], i]`.
    IndexSelect,
    /// P6: `y[o, index[k], i]` takes `src[o, k, i]`, however they combine.
    IndexAdd,
    /// P7: each position of the axis, a given number of times.
    RepeatInterleave,
    /// `argmax` or `argmin`.
    ArgReduction,
    Scan,
    /// Of the whole axis, or of its first few.
    Sort,
}

/// One use of an index, seen on the axes `[outer, axis, inner]` of the tile or tensor that is indexed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    /// A `Gather`, `Scatter`, `Repeat`, `Reduce`, `Scan` or `Sort`, or a `Load` or `Store` at a loaded position.
    pub inst: Inst,
    pub pattern: Pattern,
    pub axis: usize,
    /// The product of the lengths before the axis, its own length, and the product of those after.
    pub outer: Sym,
    pub size: Sym,
    pub inner: Sym,
    /// Whether it lies in a `parallel` loop, rather than working on whole tensors.
    pub is_in_program: bool,
}

/// The routes of a kernel as the front end gives it, in the order of the text.
pub fn routes(kernel: &Kernel) -> Vec<Route> {
    let mut router = Router { kernel, loaded: EntitySet::new(), routes: Vec::new() };
    router.block(kernel.body, false);
    router.routes
}

struct Router<'a> {
    kernel: &'a Kernel,
    /// The integer scalars that come from a tensor's elements.
    loaded: EntitySet<Value>,
    routes: Vec<Route>,
}

impl<'a> Router<'a> {
    fn block(&mut self, block: Block, is_in_program: bool) {
        let kernel = self.kernel;
        for &inst in &kernel[block].insts {
            let op = &kernel[inst].op;
            if let Some((pattern, shape, axis)) = self.classify(op) {
                let [outer, inner] = [&shape[..axis], &shape[axis + 1..]].map(Sym::product);
                let size = shape[axis].clone();
                self.routes.push(Route { inst, pattern, axis, outer, size, inner, is_in_program });
            }
            self.note_loaded(inst);
            for inner in op.blocks() {
                self.block(inner, is_in_program || matches!(op, Op::Parallel { .. }));
            }
        }
    }

    fn note_loaded(&mut self, inst: Inst) {
        let (op, kernel) = (&self.kernel[inst].op, self.kernel);
        let &[result] = &kernel[inst].results[..] else { return };
        let is_loaded = match op {
            Op::Load { .. } => true,
            Op::Map(Elementwise::Select, args) => {
                args[1..].iter().any(|&a| self.loaded.contains(a))
            }
            Op::Map(..) | Op::Size(_) => op.uses().iter().any(|&used| self.loaded.contains(used)),
            _ => false,
        };
        if is_loaded && kernel.ty(result).is_scalar() && kernel.ty(result).dtype.is_integer() {
            self.loaded.insert(result);
        }
    }

    /// The pattern, the shape of what is indexed, and the axis.
    fn classify(&self, op: &Op) -> Option<(Pattern, &'a [Sym], usize)> {
        let kernel = self.kernel;
        let (pattern, tile, axis) = match *op {
            Op::Gather { tile, index, axis } => match kernel.ty(tile).shape.len() {
                1 => (Pattern::Take, tile, axis),
                _ if kernel.is_shared_index(tile, index) => (Pattern::IndexSelect, tile, axis),
                _ => (Pattern::Gather, tile, axis),
            },
            Op::Scatter(Scatter { tile, index, axis, combine, .. }) => match combine {
                _ if kernel.is_shared_index(tile, index) => (Pattern::IndexAdd, tile, axis),
                None => (Pattern::Scatter, tile, axis),
                Some(_) => (Pattern::ScatterReduce, tile, axis),
            },
            Op::Scan(ref scan) => (Pattern::Scan, scan.value, scan.axis),
            Op::Sort(ref sort) => (Pattern::Sort, sort.value, sort.axis),
            Op::Repeat { tile, axis, .. } => (Pattern::RepeatInterleave, tile, axis),
            Op::Reduce(ref reduce)
                if matches!(reduce.kind, ReduceKind::ArgMax | ReduceKind::ArgMin) =>
            {
                (Pattern::ArgReduction, reduce.value, reduce.axis)
            }
            Op::Load { tensor, ref at } | Op::Store { tensor, ref at, .. } => {
                let is_loaded = |at: &Subscript| matches!(at, Subscript::Point(at) if at.any_value(|v| self.loaded.contains(v)));
                let pattern = match (op, Subscript::shape(at).is_empty()) {
                    (Op::Load { .. }, true) if at.len() == 1 => Pattern::Take,
                    (Op::Load { .. }, true) => Pattern::Gather,
                    (Op::Load { .. }, false) => Pattern::IndexSelect,
                    (_, true) => Pattern::Scatter,
                    (_, false) => Pattern::IndexAdd,
                };
                return Some((pattern, &kernel[tensor].ty.shape, at.iter().position(is_loaded)?));
            }
            _ => return None,
        };
        Some((pattern, &kernel.ty(tile).shape, axis))
    }
}

impl Route {
    /// Why it has its pattern.
    pub fn reason(&self, kernel: &Kernel) -> &'static str {
        match (&kernel[self.inst].op, self.pattern) {
            (Op::Load { .. }, _) => "a loaded scalar picks what to read",
            (Op::Store { .. }, _) => "a loaded scalar picks where to write",
            (_, Pattern::Take) => "the index picks what to read from a single axis",
            (_, Pattern::Gather) => "the index picks what to read, element by element",
            (_, Pattern::Scatter) => "the index picks where to write, element by element",
            (_, Pattern::ScatterReduce) => "the index picks where to combine, element by element",
            (_, Pattern::IndexSelect) => {
                "the index picks what to read, and the other axes share it"
            }
            (_, Pattern::IndexAdd) => "the index picks where to write, and the other axes share it",
            (_, Pattern::RepeatInterleave) => "counts take the place of an index",
            (_, Pattern::Scan) => "each result takes in all the elements before it",
            (_, Pattern::Sort) => "the result is an order of the positions along the axis",
            (_, Pattern::ArgReduction) => "the result is a position along the axis",
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Take => "P1 take",
            Self::Gather => "P2 gather",
            Self::Scatter => "P3 scatter",
            Self::ScatterReduce => "P4 scatter-reduce",
            Self::IndexSelect => "P5 index-select",
            Self::IndexAdd => "P6 index-add",
            Self::RepeatInterleave => "P7 repeat-interleave",
            Self::ArgReduction => "arg-reduction",
            Self::Scan => "scan",
            Self::Sort => "sort",
        })
    }
}
