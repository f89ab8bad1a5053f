//! Column reductions that go along with the work on rows, as a norm's gradient has both. Alone, each would read the
//! rows again.
//!
//! Such a reduction becomes a store of its operand to a scratch tensor, and a reduction of that tensor's first rows.
//! The store is then *folded*: each core joins its own rows, and writes one. A dim of the launch counts those.

use super::prepare::{LaunchDims, cut};
use rustc_hash::FxHashSet;
use tilex_abi::DType;
use tilex_xir::analysis::{User, Uses};
use tilex_xir::elementwise::Elementwise;
use tilex_xir::ir::{Inst, Kernel, Op, Param, Reduce, ReduceKind, Site, Subscript};
use tilex_xir::sym::Sym;
use tilex_xir::transform::{Copier, Verbatim};

#[derive(Clone, Copy, Debug)]
pub struct Fold {
    pub tensor: Param,
    pub kind: ReduceKind,
}

/// The phases of `source` with folds, if it has any that go along with other work.
pub fn phases_with_folds(source: &Kernel) -> Option<(Kernel, Vec<Fold>)> {
    let (folded, named) = with_stores(source)?;
    let kernel = cut(&folded);
    // Partitioning numbers the scratch tensors anew.
    let fold = |(name, kind)| {
        Some(Fold { tensor: kernel.params.iter().find(|(_, param)| param.name == name)?.0, kind })
    };
    let folds = named.into_iter().map(fold).collect::<Option<Vec<_>>>()?;
    go_along(&kernel, &folds).then_some((kernel, folds))
}

/// Also gives the name of each scratch tensor, which no variable can have, and the kind of its reduction.
fn with_stores(source: &Kernel) -> Option<(Kernel, Vec<(String, ReduceKind)>)> {
    let (uses, insts) = (Uses::of(source), &source[source.body].insts);
    let followers = |&inst: &Inst| Some((inst, followers(source, &uses, inst)?));
    let found = Vec::from_iter(insts.iter().filter_map(followers));
    found.first()?;

    let count = Sym::from(LaunchDims::of(source).partials);
    let (mut copier, mut named, mut late) = (Copier::new(source), Vec::new(), Vec::new());
    for &inst in insts {
        copier.builder.site = source[inst].site;
        if let Op::Reduce(reduce) = &source[inst].op
            && found.iter().any(|(own, _)| *own == inst)
        {
            let (ty, mut value) = (source.ty(reduce.value), copier.values[&reduce.value]);
            if let Some(times) = reduce.times {
                value = copier.builder.map(Elementwise::Mul, &[value, copier.values[&times]]);
            }
            let Site { line, column, .. } = source[inst].site;
            let name = format!("column reduction {} ({line}:{column})", named.len() + 1);
            let tensor = copier.builder.scratch(name.clone(), ty.clone());
            copier.builder.push(Op::Store { tensor, at: Subscript::whole(&ty.shape), value });
            named.push((name, reduce.kind));
            late.push((inst, Some((tensor, reduce))));
        } else if found.iter().any(|(_, followers)| followers.contains(&inst)) {
            late.push((inst, None));
        } else {
            copier.copy(inst, &mut Verbatim);
        }
    }
    // What takes the results comes last, so that it does not stand between statements on rows.
    for (inst, fold) in late {
        copier.builder.site = source[inst].site;
        let Some((tensor, reduce)) = fold else {
            copier.copy(inst, &mut Verbatim);
            continue;
        };
        let mut shape = source.ty(reduce.value).shape.clone();
        shape[0] = copier.builder.facts().min(shape[0].clone(), count.clone());
        let value = copier.builder.value(Op::Load { tensor, at: Subscript::whole(&shape) });
        let total = copier.builder.value(Op::Reduce(Reduce { value, times: None, ..*reduce }));
        copier.bind(source[inst].results[0], total);
    }
    Some((copier.builder.finish(), named))
}

/// If `inst` reduces columns, and all that depends on it can wait until the end: those instructions.
fn followers(kernel: &Kernel, uses: &Uses, inst: Inst) -> Option<FxHashSet<Inst>> {
    let Op::Reduce(reduce) = &kernel[inst].op else { return None };
    let ty = kernel.ty(reduce.value);
    let is_of_columns = (reduce.axis, ty.shape.len(), ty.dtype) == (0, 2, DType::F32)
        && ty.shape.iter().all(Sym::is_static)
        && !matches!(reduce.kind, ReduceKind::ArgMax | ReduceKind::ArgMin);
    let can_wait = |user: Inst| match &kernel[user].op {
        Op::Map(..) | Op::Broadcast { .. } | Op::Extract { .. } => {
            kernel.ty(kernel[user].results[0]).shape.iter().filter(|len| !len.is(1)).count() <= 1
        }
        own @ Op::Store { tensor, .. } => !kernel.contains(kernel.body, |op| {
            matches!(op, Op::Load { tensor: it, .. } | Op::Store { tensor: it, .. } if it == tensor)
                && !std::ptr::eq(op, own)
        }),
        _ => false,
    };
    let (mut found, mut work) = (FxHashSet::default(), vec![is_of_columns.then_some(inst)?]);
    while let Some(inst) = work.pop() {
        for &user in kernel[inst].results.iter().flat_map(|&result| uses.users(result)) {
            match user {
                User::Inst(next) if uses.block_of(user) == kernel.body && can_wait(next) => {
                    work.extend(found.insert(next).then_some(next));
                }
                _ => return None,
            }
        }
    }
    Some(found)
}

/// Whether, in a partitioned kernel, one phase stores a row of each of the `folds` for each program, and has other work.
fn go_along(kernel: &Kernel, folds: &[Fold]) -> bool {
    kernel[kernel.body].insts.iter().any(|&inst| {
        let Op::Parallel { body, .. } = kernel[inst].op else { return false };
        let [counter] = kernel[body].params[..] else { return false };
        let has_row = |fold: &Fold| {
            let row = Subscript::prefix(kernel[fold.tensor].ty.shape[1].clone());
            let own = [Subscript::Point(counter.into()), row];
            kernel[body].insts.iter().any(|&inst| {
                matches!(&kernel[inst].op, Op::Store { tensor, at, .. } if *tensor == fold.tensor && *at == own)
            })
        };
        let is_other = |op: &Op| {
            matches!(op, Op::Store { tensor, .. } if folds.iter().all(|it| it.tensor != *tensor))
        };
        folds.iter().all(has_row) && kernel.contains(body, is_other)
    })
}
