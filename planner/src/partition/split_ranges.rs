//! Index-set splitting: the programs near each end of the last axis get a phase of their own, so that
//! those between lose their tests for padding and their clamps.

use super::{can_fail, contains};
use rustc_hash::FxHashMap;
use std::ops::Range;
use tilex_xir::analysis::{Facts, Independence, independence};
use tilex_xir::elementwise::Elementwise::{Eq, Le, Lt, Maximum, Minimum, Ne};
use tilex_xir::ir::{Block, Inst, Kernel, Op, OperandMut};
use tilex_xir::sym::{Atom, PairOp, Sym};
use tilex_xir::transform::{Copier, Verbatim, simplify};

/// The widest border. Each position in it takes a proof.
const MOST_BORDER: i64 = 32;
const MOST_TESTS: usize = 64;
/// A program with a longer tile than this spends its time on the tile, and not on the tests.
const SHORT_TILE: i64 = 16;

pub(super) fn apply(kernel: &Kernel) -> Option<Kernel> {
    let (facts, phases) = (Facts::of(kernel), &kernel[kernel.body].insts);
    let parts_of = |&phase: &Inst| Some((phase, parts(kernel, &facts, phase)?));
    let parts: FxHashMap<Inst, _> = phases.iter().filter_map(parts_of).collect();
    if parts.is_empty() {
        return None;
    }
    let mut copier = Copier::new(kernel);
    for &inst in phases {
        match (&kernel[inst].op, parts.get(&inst)) {
            (Op::Parallel { extents, body }, Some(parts)) => {
                for part in parts.iter().filter(|part| !part.is_empty()) {
                    let count = [Sym::from(part.end - part.start)];
                    let extents = [&extents[..extents.len() - 1], &count].concat();
                    let extents = copier.open_programs(&extents, &[*body]);
                    let counter = kernel[*body].params[extents.len() - 1];
                    let position = Op::Size(Sym::from(copier.values[&counter]) + part.start);
                    let position = copier.builder.value(position);
                    copier.bind(counter, position);
                    copier.insts(*body, &mut Verbatim);
                    copier.close_programs(extents, kernel[inst].site);
                }
            }
            _ => copier.copy(inst, &mut Verbatim),
        }
    }
    let split = simplify(&copier.builder.finish());

    // If two parts could fail, a later program's fault could overtake an earlier one's.
    let mut failing = FxHashMap::default();
    for data in split[split.body].insts.iter().map(|&inst| &split[inst]) {
        if let Op::Parallel { body, .. } = data.op {
            *failing.entry(data.site).or_insert(0) += usize::from(can_fail(&split, body));
        }
    }
    let is_ordered =
        |&phase: &Inst| failing.get(&kernel[phase].site).is_none_or(|&count| count < 2);
    parts.keys().all(is_ordered).then_some(split)
}

/// The border, the interior and the other border of a phase that is worth splitting.
fn parts(kernel: &Kernel, facts: &Facts, phase: Inst) -> Option<[Range<i64>; 3]> {
    let Op::Parallel { extents, body } = &kernel[phase].op else { return None };
    let (length, counter) = (extents.last()?.as_constant()?, *kernel[*body].params.last()?);
    let is_short = |len: &Sym| {
        facts.capacity(len).and_then(|most| most.as_constant()).is_some_and(|it| it <= SHORT_TILE)
    };
    let is_long = |op: &Op| {
        op.uses().iter().any(|&used| !kernel.ty(used).shape.iter().all(is_short))
            || matches!(op, Op::Prefetch { .. })
    };
    if contains(kernel, *body, is_long) {
        return None;
    }
    let mut tests = tests(kernel, facts, *body);
    tests.retain(|test| test.any_value(|value| value == counter));
    tests.sort();
    tests.dedup();

    let (widest, mut borders) = (MOST_BORDER.min(length / 8), [0, 0]);
    for test in tests.iter().take(MOST_TESTS) {
        let holds_at = |position: i64| {
            facts.is_nonnegative(&test.replace(&Atom::Value(counter), &position.into()))
        };
        if holds_at(length / 2)
            && let Some(low) = (0..=widest).find(|&width| holds_at(width))
            && let Some(high) = (0..=widest).find(|&width| holds_at(length - 1 - width))
        {
            borders = [borders[0].max(low), borders[1].max(high)];
        }
    }
    let (start, end) = (borders[0], length - borders[1]);
    (borders != [0, 0] && independence(kernel, facts, phase) == Independence::Proven).then_some([
        0..start,
        start..end,
        end..length,
    ])
}

/// Formulas of which each settles a comparison, a `min` or a `max` where it is not negative.
fn tests(kernel: &Kernel, facts: &Facts, body: Block) -> Vec<Sym> {
    let mut tests = Vec::new();
    kernel.walk(body, &mut |inst| {
        let mut op = kernel[inst].op.clone();
        if let Op::Map(function, args) = &op
            && let &[a, b] = &args[..]
            && kernel.ty(a).is_scalar()
            && kernel.ty(a).dtype.is_integer()
        {
            let excess = facts.exact(a) - &facts.exact(b);
            match function {
                Minimum | Maximum => tests.extend([-&excess, excess]),
                Lt => tests.extend([-&excess - 1, excess]),
                Le => tests.extend([-&excess, excess - 1]),
                Eq | Ne => tests.extend([-&excess - 1, excess - 1]),
                _ => {}
            }
        }
        for operand in op.operands_mut() {
            if let OperandMut::Sym(sym) = operand {
                add_clamps(&facts.expand(sym), &mut tests);
            }
        }
    });
    tests
}

fn add_clamps(sym: &Sym, tests: &mut Vec<Sym>) {
    for atom in sym.atoms() {
        let Atom::Pair(op, pair) = atom else { continue };
        if *op != PairOp::Div {
            tests.extend([&pair[0] - &pair[1], &pair[1] - &pair[0]]);
        }
        pair.iter().for_each(|side| add_clamps(side, tests));
    }
}
