//! Takes parts of a row from the copy that is in UB anyway, so that the row comes in once and goes out once.

use cranelift_entity::EntitySet;
use rustc_hash::{FxHashMap, FxHashSet};
use tilex_xir::analysis::Facts;
use tilex_xir::ir::{Block, Inst, Kernel, Op, Param, ParamKind, Subscript, Value};
use tilex_xir::sym::Sym;
use tilex_xir::transform::{Copier, Rewrite};

/// Whether a slice of `len` is as good as all of its `row`.
pub fn is_nearly_whole(facts: &Facts, len: &Sym, row: &Sym) -> bool {
    const MOST_MISSING: i64 = 32;
    facts.is_at_most(&(row - MOST_MISSING), len)
}

/// A tensor, and a position on each axis but its last.
type Row = (Param, Vec<Subscript>);

/// Also drops prefetches. Nothing may copy the result, as that would fold its extracts back into loads.
pub fn read_rows_once(phased: &Kernel) -> Kernel {
    let mut copier = Copier::new(phased);
    copier.insts(phased.body, &mut Widener(overlapped(phased)));
    let mut kernel = copier.builder.finish();
    for block in Vec::from_iter(kernel.blocks.keys()) {
        let mut whole = FxHashMap::default();
        for inst in kernel[block].insts.clone() {
            extract_from_whole(&mut kernel, inst, &mut whole);
        }
        remove_overwritten(&mut kernel, block);
    }
    // A load that goes may have been the last of its spill.
    while remove_unused(&mut kernel) {}
    kernel
}

/// The row that `op` loads or stores, and what it takes along that.
fn row_of(op: &Op) -> Option<(Row, &Subscript)> {
    let (Op::Load { tensor, at } | Op::Store { tensor, at, .. }) = op else { return None };
    let (along, outer) = at.split_last()?;
    Subscript::shape(outer).is_empty().then(|| ((*tensor, outer.to_vec()), along))
}

fn all_of(kernel: &Kernel, (tensor, outer): &Row) -> Subscript {
    Subscript::prefix(kernel[*tensor].ty.shape[outer.len()].clone())
}

/// The first load of each row of an input that has several slices taken, one of them nearly whole.
fn overlapped(kernel: &Kernel) -> FxHashSet<Inst> {
    let (facts, mut firsts) = (Facts::of(kernel), FxHashSet::default());
    for block in kernel.blocks.values() {
        let mut slices: FxHashMap<Row, Vec<_>> = FxHashMap::default();
        for &inst in &block.insts {
            if let Some((row, Subscript::Range { len, .. })) = row_of(&kernel[inst].op)
                && kernel.is_constant(row.0)
            {
                let is_wide = is_nearly_whole(&facts, len, &kernel[row.0].ty.shape[row.1.len()]);
                slices.entry(row).or_default().push((inst, is_wide));
            }
        }
        let overlap = |all: &&Vec<(Inst, bool)>| all.len() > 1 && all.iter().any(|each| each.1);
        firsts.extend(slices.values().filter(overlap).map(|all| all[0].0));
    }
    firsts
}

/// Loads the whole row before each of these loads.
struct Widener(FxHashSet<Inst>);

impl Rewrite for Widener {
    fn inst(&mut self, copier: &mut Copier<'_>, inst: Inst) {
        let source = copier.source;
        match row_of(&source[inst].op) {
            // A vector core has no cache to warm.
            _ if matches!(source[inst].op, Op::Prefetch { .. }) => return,
            Some((row, _)) if self.0.contains(&inst) => {
                let at = copier.subscripts(&[&row.1[..], &[all_of(source, &row)]].concat());
                copier.builder.value(Op::Load { tensor: row.0, at });
            }
            _ => {}
        }
        copier.copy(inst, self);
    }
}

/// Notes a row that `inst` loads or stores whole, or turns a load from such a row into an extract.
fn extract_from_whole(kernel: &mut Kernel, inst: Inst, whole: &mut FxHashMap<Row, Value>) {
    let op = kernel[inst].op.clone();
    if !op.blocks().is_empty() || matches!(op, Op::Store { .. }) {
        let is_stored = |tensor: Param| {
            matches!(op, Op::Store { tensor: it, .. } if it == tensor)
                || op.blocks().into_iter().any(|block| kernel.stores_to(block, tensor))
        };
        whole.retain(|(tensor, _), _| !is_stored(*tensor));
    }
    let Some((row, along)) = row_of(&op) else { return };
    let (data, is_whole) = (&kernel[row.0], *along == all_of(kernel, &row));
    // A lone integer may be a position, and an extracted one would count as varying between programs.
    let is_plain = data.ty.dtype.is_float() || matches!(along, Subscript::Range { .. });
    match op {
        Op::Store { value, .. } if is_whole => {
            whole.insert(row, value);
        }
        Op::Load { .. } if is_plain && let Some(&tile) = whole.get(&row) => {
            kernel.insts[inst].op = Op::Extract { tile, at: vec![along.clone()] };
        }
        Op::Load { .. } if is_whole && kernel.is_constant(row.0) => {
            whole.insert(row, kernel[inst].results[0]);
        }
        _ => {}
    }
}

/// Drops each store to a row that `block` stores whole before anything loads it.
fn remove_overwritten(kernel: &mut Kernel, block: Block) {
    let (mut overwritten, mut insts) = (FxHashSet::<Row>::default(), kernel[block].insts.clone());
    insts.reverse();
    insts.retain(|&inst| {
        let op = &kernel[inst].op;
        overwritten.retain(|&(own, _)| {
            !matches!(op, Op::Load { tensor, .. } if *tensor == own)
                && !op.blocks().into_iter().any(|inner| kernel.loads_from(inner, own))
        });
        let (Op::Store { .. }, Some((row, along))) = (op, row_of(op)) else { return true };
        let is_needed = !overwritten.contains(&row);
        overwritten.extend((*along == all_of(kernel, &row)).then_some(row));
        is_needed
    });
    kernel.blocks[block].insts = insts.into_iter().rev().collect();
}

/// Spills that nothing loads go too. Gives whether anything went.
fn remove_unused(kernel: &mut Kernel) -> bool {
    let mut insts = Vec::new();
    kernel.walk(kernel.body, &mut |inst| insts.push(inst));
    let loaded = |&inst: &Inst| {
        if let Op::Load { tensor, .. } = kernel[inst].op { Some(tensor) } else { None }
    };
    let loaded: FxHashSet<Param> = insts.iter().filter_map(loaded).collect();
    let yields = kernel.blocks.values().flat_map(|block| block.yields.iter().copied());
    let (mut used, mut is_live): (FxHashSet<Value>, _) = (yields.collect(), EntitySet::new());
    for &inst in insts.iter().rev() {
        let data = &kernel[inst];
        let has_effect = match data.op {
            Op::Store { tensor, .. } => {
                kernel[tensor].kind != ParamKind::Scratch || loaded.contains(&tensor)
            }
            _ => data.results.is_empty() || !data.op.blocks().is_empty(),
        };
        if has_effect || data.results.iter().any(|result| used.contains(result)) {
            used.extend(data.op.uses());
            is_live.insert(inst);
        }
    }
    for block in kernel.blocks.values_mut() {
        block.insts.retain(|&inst| is_live.contains(inst));
    }
    insts.iter().any(|&inst| !is_live.contains(inst))
}
