//! Rows that several programs read: the order that brings those programs together, and the tables that stay in UB.

use super::{Integer, Machine};
use crate::{Analysed, Phase};
use rustc_hash::FxHashSet;
use tilex_abi::DType;
use tilex_xir::ir::{Op, OperandMut, Param, Subscript, Value};
use tilex_xir::sym::{Atom, PairOp, Sym};

/// How the programs of a loop over `b, s` follow each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Every `s` for one `b`, which share `gate[b]`.
    RowMajor,
    /// Every `b` for one batch of `s`, which share `position[s]`.
    LastOutermost,
}

pub fn order(problem: &Analysed, phase: &Phase) -> Order {
    let sharers = |order| {
        let mut count = 0;
        problem.kernel.walk(phase.body, &mut |inst| {
            let op = &problem.kernel[inst].op;
            // A row that does not change with the last coordinate is no reason to make that outermost.
            let changes = |value| order == Order::RowMajor || phase.varying.value(value);
            count += i64::from(
                is_shared_row(problem, phase, order, op) && op.uses().into_iter().any(changes),
            );
        });
        count
    };
    let may_turn = phase.extents.len() > 1 && !phase.is_ordered();
    match may_turn && sharers(Order::LastOutermost) >= sharers(Order::RowMajor).max(1) {
        true => Order::LastOutermost,
        false => Order::RowMajor,
    }
}

/// Whether `op` loads a row that the next program, or batch, is likely to want too.
pub fn is_shared_row(problem: &Analysed, phase: &Phase, order: Order, op: &Op) -> bool {
    let stays = match (order, &problem.kernel[phase.body].params[..]) {
        (_, []) => false,
        (Order::RowMajor, _) => !op.uses().into_iter().any(|value| phase.varying.value(value)),
        (Order::LastOutermost, counters) => op.clone().operands_mut().into_iter().all(|operand| {
            matches!(operand, OperandMut::Sym(it) if lasts_for_lines(&problem.facts.expand(it), counters))
        }),
    };
    constant_rows(problem, op).is_some() && stays
}

/// Whether `position` stays the same over several values of the counter before the last, as in `cos[b, s]` or
/// `keys[b, head // G, s]` for a loop over `b, head, s`.
fn lasts_for_lines(position: &Sym, counters: &[Value]) -> bool {
    let &[.., line, last] = counters else { return false };
    let is_slow =
        |atom: &Atom| matches!(atom, Atom::Pair(PairOp::Div, pair) if pair[0] == line.into());
    let rest = position.substitute(&mut |atom| is_slow(atom).then(|| 1.into()));
    // A kept batch is known by its first row, so the step to the others must not change.
    position.split(&Atom::Value(last)).0.is_static()
        && !rest.any_value(|it| it == line || !counters.contains(&it))
}

/// About how many rows of `table` a program takes.
pub fn rows_taken(problem: &Analysed, phase: &Phase, table: Param) -> Sym {
    let mut taken = Sym::default();
    problem.kernel.walk(phase.body, &mut |inst| {
        if let Op::Load { tensor, at } = &problem.kernel[inst].op
            && *tensor == table
        {
            let rows = Sym::product(&Subscript::shape(&at[..at.len() - 1]));
            taken = &taken + &if rows.is_static() { rows } else { 1.into() };
        }
    });
    taken
}

/// If `op` loads dense rows of a tensor that nothing writes: that tensor, and how many axes the tile has.
fn constant_rows(problem: &Analysed, op: &Op) -> Option<(Param, usize)> {
    let Op::Load { tensor, at } = op else { return None };
    let is_dense = matches!(at.last(), Some(Subscript::Range { step, .. }) if step.is(1));
    (is_dense && problem.kernel.is_constant(*tensor)).then(|| (*tensor, Subscript::shape(at).len()))
}

/// The tensors whose rows programs come back to in a way that `order` does not serve, as in `table[ids[r]]`.
/// `invariants` are the same for all programs.
pub fn tables(
    problem: &Analysed,
    phase: &Phase,
    order: Order,
    invariants: &FxHashSet<Value>,
) -> Vec<Param> {
    let kernel = problem.kernel;
    let Some(first) = kernel[phase.body].params.first() else { return Vec::new() };
    let comes_back = |table: Param, op: &Op| {
        let Some((tensor, axes)) = constant_rows(problem, op) else { return false };
        // A lone row that is the same for all programs is kept anyway.
        tensor == table
            && !op.uses().contains(first)
            && (axes > 1 || op.uses().iter().any(|used| !invariants.contains(used)))
            && !(order == Order::LastOutermost && is_shared_row(problem, phase, order, op))
    };
    let is_table = |&tensor: &Param| {
        kernel[tensor].ty.dtype != DType::Bool
            && kernel.contains(phase.body, |op| comes_back(tensor, op))
    };
    kernel.params.keys().filter(is_table).collect()
}

/// Whether a core keeps one of so many `tables`, with `rows` of so many `bytes`, if its programs take `taken` of those.
/// The tables may have half of UB, if the rest holds eight such rows, and each row must be likely to serve twice.
pub fn keeps_table<N: Integer>(
    machine: &Machine,
    tables: usize,
    [rows, bytes, taken]: [&N; 3],
) -> N {
    let (all, room) = (rows.times(bytes), N::from(machine.ub_bytes / 2 / tables as i64));
    let is_small = room.at_least(&all).and(N::from(machine.ub_bytes / 16).at_least(bytes));
    is_small.and(all.at_least(1)).and(taken.at_least(rows.times(2)))
}
