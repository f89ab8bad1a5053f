//! Cuts a long reduction of a whole vector, or down a few columns, into programs, so that threads can share it.
//!
//! The bits stay the same: blocks join pairwise, so an aligned run of 2^k of them is a subtree of the sum.
//! The runs have one length, so a packet can read several of them as streams far apart.

use super::bands::NARROW;
use super::is_costly;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use tilex_abi::DType;
use tilex_xir::Builder;
use tilex_xir::elementwise::Elementwise;
use tilex_xir::ir::{Kernel, Op, Reduce, ReduceKind, Subscript, Type, Value};
use tilex_xir::sym::Sym;
use tilex_xir::transform::{Copier, Verbatim, simplify};

/// The most runs of a vector, and of columns, whose results take longer to join.
const MOST_RUNS: [u64; 2] = [64, 16];
/// A reduction of fewer elements takes less time than waking a thread.
const LEAST_ELEMENTS: i64 = 1 << 17;
/// The most tiles that are computed again for one reduction, which keeps the time linear.
const MOST_TILES: usize = 64;

pub(super) fn apply(kernel: &Kernel) -> Option<Kernel> {
    let reduces_much =
        |op: &Op| matches!(op, Op::Reduce(reduce) if length_to_split(kernel, reduce, 0).is_some());
    let kernel =
        &kernel.contains(kernel.body, reduces_much).then(|| without_single_programs(kernel))?;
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
                let total = split(&mut copier, reduce, tiles, 0);
                copier.bind(kernel[*inst].results[0], total);
            }
            _ => copier.copy(*inst, &mut Verbatim),
        }
    }
    Some(copier.builder.finish())
}

/// How much of the reduced axis lies from `first` on, if that is worth splitting.
fn length_to_split(kernel: &Kernel, reduce: &Reduce, first: i64) -> Option<i64> {
    let (length, columns) = match (&kernel.ty(reduce.value).shape[..], reduce.axis) {
        ([length], _) => (length, 1),
        // Wider rows have bands for programs.
        ([length, columns], 0) => (length, columns.as_constant().filter(|&count| count <= NARROW)?),
        _ => return None,
    };
    let length = length.as_constant()? - first;
    let is_arg = matches!(reduce.kind, ReduceKind::ArgMax | ReduceKind::ArgMin);
    (length.saturating_mul(columns) >= LEAST_ELEMENTS && !is_arg).then_some(length)
}

/// Replaces each `Parallel` of one program with its body.
fn without_single_programs(kernel: &Kernel) -> Kernel {
    let mut copier = Copier::new(kernel);
    for &inst in &kernel[kernel.body].insts {
        copier.builder.site = kernel[inst].site;
        match &kernel[inst].op {
            Op::Parallel { extents, body } if extents.iter().all(|extent| extent.is(1)) => {
                let zero = copier.builder.value(Op::Size(0.into()));
                copier.values.extend(kernel[*body].params.iter().map(|&counter| (counter, zero)));
                copier.insts(*body, &mut Verbatim);
            }
            _ => copier.copy(inst, &mut Verbatim),
        }
    }
    simplify(&copier.builder.finish())
}

/// If `op` is a reduction worth splitting, the element-wise work that feeds it, in order.
fn operand_tiles(kernel: &Kernel, op: &Op, stores_tiles: bool) -> Option<BTreeSet<Value>> {
    let Op::Reduce(reduce) = op else { return None };
    length_to_split(kernel, reduce, 0)?;
    let (mut tiles, mut pending) = (BTreeSet::new(), op.uses());
    while let Some(tile) = pending.pop().filter(|_| tiles.len() <= MOST_TILES) {
        match kernel.definition(tile)? {
            _ if !tiles.insert(tile) => {}
            // A store might need the same value, and would have to compute it again.
            Op::Map(function, args) if !(stores_tiles && is_costly(*function)) => {
                pending.extend(args)
            }
            Op::Load { tensor, .. } if kernel.is_constant(*tensor) => {}
            Op::Broadcast { axes, .. } if !axes.contains(&0) => {}
            _ => return None,
        }
    }
    (tiles.len() <= MOST_TILES).then_some(tiles)
}

/// The reduction of the elements from `first` on.
fn split(copier: &mut Copier<'_>, reduce: &Reduce, tiles: &BTreeSet<Value>, first: i64) -> Value {
    let (ty, site) = (copier.source.ty(reduce.value), copier.builder.site);
    let Some(length) = length_to_split(copier.source, reduce, first) else {
        let rest = ty.shape[0].as_constant().expect("it is bound") - first;
        return reduce_run(copier, reduce, tiles, first.into(), rest);
    };
    let columns = &ty.shape[1..];
    let each = (length as u64).div_ceil(MOST_RUNS[columns.len()]).next_power_of_two();
    let each = each.max(reduce.order.block() as u64) as i64;
    let row = |run: Sym| [vec![Subscript::Point(run)], Subscript::whole(columns)].concat();
    let (runs, name) =
        (length / each, format!("partials.{}", copier.builder.kernel().params.len()));
    let shape = vec![Sym::from(runs)];
    let tensor =
        copier.builder.scratch(name, Type { dtype: ty.dtype, shape: [&shape, columns].concat() });
    let run = copier.builder.open(&shape, &[])[0];
    let value = reduce_run(copier, reduce, tiles, Sym::from(run) * each + first, each);
    copier.builder.push(Op::Store { tensor, at: row(run.into()), value });
    copier.close_programs(shape, site);

    let rest = (length % each > 0).then(|| split(copier, reduce, tiles, first + runs * each));
    let load = |run: i64| copier.builder.value(Op::Load { tensor, at: row(run.into()) });
    let partials: Vec<Value> = (0..runs).map(load).chain(rest).collect();
    let join = match (reduce.kind, ty.dtype) {
        (ReduceKind::Sum, _) => Elementwise::Add,
        (ReduceKind::Prod, _) => Elementwise::Mul,
        (ReduceKind::Max, DType::Bool) => Elementwise::Or,
        (_, DType::Bool) => Elementwise::And,
        (ReduceKind::Max, _) => Elementwise::Maximum,
        _ => Elementwise::Minimum,
    };
    pairwise(&mut copier.builder, join, &partials)
}

fn pairwise(b: &mut Builder, join: Elementwise, partials: &[Value]) -> Value {
    if let &[only] = partials {
        return only;
    }
    let (earlier, later) = partials.split_at(partials.len().next_power_of_two() / 2);
    let halves = [earlier, later].map(|half| pairwise(b, join, half));
    b.map(join, &halves)
}

fn reduce_run(
    copier: &mut Copier<'_>,
    reduce: &Reduce,
    tiles: &BTreeSet<Value>,
    start: Sym,
    len: i64,
) -> Value {
    let source = copier.source;
    let mut run = Subscript::whole(&source.ty(reduce.value).shape);
    run[0] = Subscript::Range { start, step: 1.into(), len: len.into() };
    let mut parts: FxHashMap<Value, Value> = FxHashMap::default();
    for &tile in tiles {
        let op = match source.definition(tile) {
            Some(Op::Map(function, args)) => {
                Op::Map(*function, args.iter().map(|arg| parts[arg]).collect())
            }
            Some(Op::Load { tensor, at }) => {
                Op::Load { tensor: *tensor, at: Subscript::compose(&copier.subscripts(at), &run) }
            }
            Some(Op::Broadcast { value, axes, .. }) => {
                let (value, shape) = (copier.values[value], Subscript::shape(&run));
                Op::Broadcast { value, axes: axes.clone(), shape }
            }
            op => unreachable!("{op:?} cannot be cut into runs"),
        };
        parts.insert(tile, copier.builder.value(op));
    }
    let (value, times) = (parts[&reduce.value], reduce.times.map(|times| parts[&times]));
    copier.builder.value(Op::Reduce(Reduce { value, times, ..*reduce }))
}
