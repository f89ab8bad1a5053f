//! A forward look at the top level of a kernel: its statements, and what each value would cost.

use super::Guide;
use super::slice::Slice;
use crate::partition::is_costly;
use cranelift_entity::{EntitySet, SecondaryMap};
use tilex_abi::Strides;
use tilex_xir::ir::{Block, Inst, Kernel, Op, Reduce, Subscript, Value};
use tilex_xir::sym::Sym;

/// An expression of at most this many simple operations is computed again rather than kept.
const CHEAP: u32 = 16;

/// An index into [`Outline::branches`], or `None` for what always runs.
pub(super) type Guard = Option<usize>;

/// One side of an `If` on a launch scalar, whose statements count as top-level ones.
pub(super) struct Branch {
    pub parent: Guard,
    pub condition: Value,
    pub is_then: bool,
}

/// A set of axes, one bit each.
type Axes = u32;

#[derive(Clone, Copy, Default)]
struct Summary {
    /// The size of its expression, back to loads and reductions.
    cost: u32,
    /// The axes that the reductions in its expression carry through. None if there are none.
    carried: Axes,
    /// Whether its last axis is the last of each reduced tile too, so that it runs over columns.
    has_columns: bool,
    /// Whether it comes from a load whose last axis crosses memory while another follows it.
    is_transposed: bool,
}

#[derive(Default)]
pub(super) struct Outline {
    pub launch_scalars: Vec<Inst>,
    pub statements: Vec<(Inst, Guard)>,
    /// Each comes after its parent.
    pub branches: Vec<Branch>,
    is_launch_scalar: EntitySet<Value>,
    /// For the results of statements.
    summaries: SecondaryMap<Value, Option<Summary>>,
}

impl Outline {
    pub fn of(kernel: &Kernel, guide: Guide) -> Self {
        let mut outline = Self::default();
        outline.scan(kernel, guide, kernel.body, None);
        outline
    }

    fn scan(&mut self, kernel: &Kernel, guide: Guide, block: Block, guard: Guard) {
        for &inst in &kernel[block].insts {
            let (op, results) = (&kernel[inst].op, &kernel[inst].results);
            let is_early = || op.uses().iter().all(|&value| self.is_launch_scalar.contains(value));
            match *op {
                Op::Const(_) | Op::Arg(_) | Op::Size(_) | Op::Map(..) if is_early() => {
                    self.launch_scalars.push(inst);
                    self.is_launch_scalar.insert(results[0]);
                }
                Op::If { condition, then, otherwise }
                    if results.is_empty()
                        && is_early()
                        && (has_programs(kernel, then) || has_programs(kernel, otherwise)) =>
                {
                    for (side, is_then) in [(then, true), (otherwise, false)] {
                        self.branches.push(Branch { parent: guard, condition, is_then });
                        self.scan(kernel, guide, side, Some(self.branches.len() - 1));
                    }
                }
                _ => {
                    self.statements.push((inst, guard));
                    let summary = self.summarise(kernel, guide, op);
                    results.iter().for_each(|&result| self.summaries[result] = Some(summary));
                }
            }
        }
    }

    fn summary(&self, value: Value) -> Summary {
        self.summaries[value].unwrap_or_default()
    }

    fn summarise(&self, kernel: &Kernel, guide: Guide, op: &Op) -> Summary {
        let carried = |value: Value| self.summary(value).carried;
        // The set of a result whose axes come from these axes of an operand.
        let gather = |of: Axes, sources: &mut dyn Iterator<Item = usize>| {
            sources.enumerate().fold(0, |set, (axis, source)| set | (of >> source & 1) << axis)
        };
        let mut operands = op.uses();
        let carried = match op {
            Op::Map(_, args) => args.iter().map(|&arg| carried(arg)).fold(0, agree),
            Op::Broadcast { value, axes, .. } => (axes.iter().enumerate())
                .fold(0, |set, (own, axis)| set | (carried(*value) >> own & 1) << axis),
            Op::Reduce(reduce) => {
                let rank = kernel.ty(reduce.value).shape.len();
                let inner = operands.drain(..).map(carried).fold(0, agree);
                let kept = gather(inner, &mut (0..rank).filter(|&axis| axis != reduce.axis));
                if kept == 0 { (1 << (rank - 1)) - 1 } else { kept }
            }
            Op::Extract { tile, at } => match Slice::of_extract(kernel, *tile, at) {
                Some(slice) => gather(carried(*tile), &mut slice.remaining(0..)),
                None => {
                    // The tile will be in memory by then.
                    operands.retain(|operand| operand != tile);
                    0
                }
            },
            Op::Insert { .. } | Op::For { .. } | Op::If { .. } => {
                operands.clear();
                0
            }
            _ => 0,
        };
        let is_last = |value: Value, axis: usize| axis + 1 == kernel.ty(value).shape.len();
        let mut reduced = operands.iter().filter(|&&operand| self.summary(operand).carried != 0);
        let is_transposed = match op {
            Op::Load { tensor, at } => {
                guide.strides(*tensor).order(at.len()).last().is_some_and(|inner| {
                    let is_range = |at: &Subscript| matches!(at, Subscript::Range { .. });
                    is_range(&at[inner]) && at[inner + 1..].iter().any(is_range)
                })
            }
            Op::Map(..) | Op::Broadcast { .. } | Op::Reduce(_) => {
                op.uses().iter().any(|&used| self.summary(used).is_transposed)
            }
            _ => false,
        };
        let has_columns = match op {
            Op::Reduce(reduce) => !is_last(reduce.value, reduce.axis) && !is_transposed,
            Op::Map(..) => carried != 0 && reduced.all(|&operand| self.has_columns(operand)),
            Op::Broadcast { value, axes, shape } => {
                self.has_columns(*value) && axes.last().is_some_and(|last| last + 1 == shape.len())
            }
            Op::Extract { tile, at } => {
                carried != 0
                    && self.has_columns(*tile)
                    && matches!(at.last(), Some(Subscript::Range { .. }))
            }
            _ => false,
        };
        operands.dedup();
        let costs = operands.iter().map(|&operand| self.summary(operand).cost);
        Summary {
            cost: costs.fold(own_cost(op), u32::saturating_add),
            carried,
            has_columns,
            is_transposed,
        }
    }

    /// Whether a statement defines `value`.
    pub fn defines(&self, value: Value) -> bool {
        self.summaries[value].is_some()
    }

    pub fn has_columns(&self, value: Value) -> bool {
        self.summary(value).has_columns
    }

    pub fn is_cheap(&self, value: Value) -> bool {
        self.summary(value).cost <= CHEAP
    }

    pub fn is_known_at_launch(&self, sym: &Sym) -> bool {
        !sym.any_value(|value| !self.is_launch_scalar.contains(value))
    }

    /// The axes along which a phase that computes `value` has its programs, outermost first. The
    /// value goes to memory of the class `strides`.
    pub fn program_axes(&self, kernel: &Kernel, value: Value, strides: Strides) -> Vec<usize> {
        let shape = &kernel.ty(value).shape;
        let mut axes: Vec<usize> = match self.summary(value).carried {
            0 => strides.order(shape.len()).take(shape.len().saturating_sub(1)).collect(),
            carried => (0..shape.len()).filter(|axis| carried >> axis & 1 == 1).collect(),
        };
        axes.retain(|&axis| self.is_known_at_launch(&shape[axis]));
        axes
    }
}

/// The axes that two reductions both carry. If there are none, one of them must be spilled: the
/// other is the one that carries the outermost axis.
fn agree(a: Axes, b: Axes) -> Axes {
    match a & b {
        0 if a.trailing_zeros() < b.trailing_zeros() => a,
        0 => b,
        both => both,
    }
}

fn own_cost(op: &Op) -> u32 {
    match *op {
        Op::Map(function, _) if is_costly(function) => CHEAP + 1,
        _ => 1,
    }
}

/// Whether something in `block` would run on several threads, were it at the top level.
fn has_programs(kernel: &Kernel, block: Block) -> bool {
    kernel.contains(block, |op| match op {
        Op::Parallel { .. } => true,
        Op::Store { value, .. } | Op::Reduce(Reduce { value, .. }) => {
            kernel.ty(*value).shape.len() > 1
        }
        _ => false,
    })
}
