//! Cuts a long reduction of a whole tensor into programs, so that threads can share it.
//!
//! The bits stay the same. Blocks join pairwise, so an aligned run of 2^k of them is a subtree of the
//! sum. A striped reduction of 32 elements joins `j` with `j + 16` first, so with the runs' results in
//! bit-reversed order it is the rest of that tree.

use super::is_costly;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use tilex_xir::Builder;
use tilex_xir::elementwise::Elementwise::{And, Shr};
use tilex_xir::ir::{Kernel, Op, Order, Reduce, ReduceKind, Subscript, Type, Value};
use tilex_xir::sym::Sym;
use tilex_xir::transform::{Copier, Verbatim};

const RUNS: i64 = Order::Striped.stripes() as i64;
const BLOCK: i64 = Order::Striped.block() as i64;
/// The most tiles that are computed again for one reduction, which keeps the time linear.
const MOST_TILES: usize = 64;

pub(super) fn apply(kernel: &Kernel) -> Option<Kernel> {
    let statements = &kernel[kernel.body].insts;
    let is_tile_store =
        |op: &Op| matches!(op, Op::Store { value, .. } if !kernel.ty(*value).is_scalar());
    let stores_tiles = statements.iter().any(|&inst| is_tile_store(&kernel[inst].op));
    let operands =
        |&inst| Some((inst, operand_tiles(kernel, &kernel.insts[inst].op, stores_tiles)?));
    let splits: FxHashMap<_, _> = statements.iter().filter_map(operands).collect();
    if splits.is_empty() {
        return None;
    }
    let mut copier = Copier::new(kernel);
    for inst in statements {
        copier.builder.site = kernel[*inst].site;
        match (&kernel[*inst].op, splits.get(inst)) {
            (Op::Reduce(reduce), Some(tiles)) => {
                let total = split(&mut copier, reduce, tiles);
                copier.bind(kernel[*inst].results[0], total);
            }
            _ => copier.copy(*inst, &mut Verbatim),
        }
    }
    Some(copier.builder.finish())
}

/// If `op` is a reduction worth splitting, the element-wise work that feeds it, in order.
fn operand_tiles(kernel: &Kernel, op: &Op, stores_tiles: bool) -> Option<BTreeSet<Value>> {
    let Op::Reduce(Reduce { kind, value, order: Order::Striped, .. }) = op else { return None };
    let [length] = &kernel.ty(*value).shape[..] else { return None };
    if length.as_constant()? < RUNS * BLOCK
        || matches!(kind, ReduceKind::ArgMax | ReduceKind::ArgMin)
    {
        return None;
    }
    let (mut tiles, mut pending) = (BTreeSet::new(), op.uses());
    while let Some(tile) = pending.pop().filter(|_| tiles.len() <= MOST_TILES) {
        match kernel.definition(tile)? {
            _ if !tiles.insert(tile) => {}
            // A store might need the same value, and would have to compute it again.
            Op::Map(function, args) if !(stores_tiles && is_costly(*function)) => {
                pending.extend(args)
            }
            Op::Load { tensor, .. } if kernel.is_constant(*tensor) => {}
            Op::Broadcast { .. } => {}
            _ => return None,
        }
    }
    (tiles.len() <= MOST_TILES).then_some(tiles)
}

/// Appends a program for each run, and the reduction of their results.
fn split(copier: &mut Copier<'_>, reduce: &Reduce, tiles: &BTreeSet<Value>) -> Value {
    let (source, site, shape) = (copier.source, copier.builder.site, vec![Sym::from(RUNS)]);
    let ty = source.ty(reduce.value);
    let name = format!("partials.{}", copier.builder.kernel().params.len());
    let tensor = copier.builder.scratch(name, Type { dtype: ty.dtype, shape: shape.clone() });
    let slot = copier.builder.open(&shape, &[])[0];
    let length = ty.shape[0].as_constant().expect("it is bound");
    let run = [run_for(&mut copier.builder, slot, length)];

    let mut parts: FxHashMap<Value, Value> = FxHashMap::default();
    for &tile in tiles {
        let op = match source.definition(tile) {
            Some(Op::Map(function, args)) => {
                Op::Map(*function, args.iter().map(|arg| parts[arg]).collect())
            }
            Some(Op::Load { tensor, at }) => {
                Op::Load { tensor: *tensor, at: Subscript::compose(&copier.subscripts(at), &run) }
            }
            Some(Op::Broadcast { value, .. }) => {
                let (value, shape) = (copier.values[value], Subscript::shape(&run));
                Op::Broadcast { value, axes: Vec::new(), shape }
            }
            op => unreachable!("{op:?} cannot be cut into runs"),
        };
        parts.insert(tile, copier.builder.value(op));
    }
    let (value, times) = (parts[&reduce.value], reduce.times.map(|times| parts[&times]));
    let value = copier.builder.value(Op::Reduce(Reduce { value, times, ..*reduce }));
    copier.builder.push(Op::Store { tensor, at: vec![Subscript::Point(slot.into())], value });
    copier.close_programs(shape.clone(), site);

    let value = copier.builder.value(Op::Load { tensor, at: Subscript::whole(&shape) });
    copier.builder.value(Op::Reduce(Reduce { value, times: None, ..*reduce }))
}

/// The run whose result goes in `slot`. One past the end is empty, and gives the identity.
fn run_for(b: &mut Builder, slot: Value, length: i64) -> Subscript {
    let each = (length as u64).div_ceil(RUNS as u64).next_power_of_two() as i64;
    let mut start = Sym::from(0);
    for bit in 0..RUNS.ilog2() {
        let [shift, one] = [i64::from(bit), 1].map(|number| b.value(Op::Size(number.into())));
        let shifted = b.map(Shr, &[slot, shift]);
        let is_set = b.map(And, &[shifted, one]);
        start = start + &(Sym::from(is_set) * (each * (RUNS >> (bit + 1))));
    }
    let start = b.facts().min(start, length.into());
    let len = b.facts().max(b.facts().min(each.into(), Sym::from(length) - &start), 0.into());
    Subscript::Range { start, step: 1.into(), len }
}
