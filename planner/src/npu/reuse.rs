//! Rows that several programs read: the order that brings those programs together, and the tables that stay in UB.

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
    let counters = &problem.kernel[phase.body].params;
    let stays = match (order, &counters[..]) {
        (_, []) => false,
        (Order::LastOutermost, &[.., next, _]) => {
            let stays = |operand: OperandMut| {
                let OperandMut::Sym(position) = operand else { return false };
                // Heads that share their keys, as in `k[b, head // G, s]`, are neighbours.
                let slow = |atom: &Atom| {
                    matches!(atom, Atom::Pair(PairOp::Div, pair) if pair[0] == next.into())
                        .then(Sym::default)
                };
                let rest = problem.facts.expand(position).substitute(&mut { slow });
                !rest.any_value(|it| it == next || !counters.contains(&it))
            };
            op.clone().operands_mut().into_iter().all(stays)
        }
        _ => !op.uses().into_iter().any(|value| phase.varying.value(value)),
    };
    constant_rows(problem, op).is_some() && stays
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
