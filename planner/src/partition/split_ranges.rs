//! Index-set splitting: the programs near each end of the last axis get a phase of their own, so that
//! those between lose their tests for padding and their clamps.

use super::can_fail;
use rustc_hash::FxHashMap;
use tilex_abi::limits;
use tilex_xir::analysis::{End, Facts, Independence, independence};
use tilex_xir::elementwise::Elementwise::{Eq, Le, Lt, Maximum, Minimum, Ne};
use tilex_xir::ir::{Block, Inst, Kernel, Op, OperandMut, Value};
use tilex_xir::sym::{Atom, PairOp, Sym, Term};
use tilex_xir::transform::{Copier, Verbatim, simplify};

/// The widest border of known width.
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
                for (start, count) in parts.iter().filter(|(_, count)| !count.is(0)) {
                    let mut extents = extents.clone();
                    *extents.last_mut().expect("a counter") = count.clone();
                    let extents = copier.open_programs(&extents, &[*body]);
                    let counter = kernel[*body].params[extents.len() - 1];
                    let position = Op::Size(Sym::from(copier.values[&counter]) + start);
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

/// The start and length of the border, the interior and the other border, if a phase is worth splitting.
fn parts(kernel: &Kernel, facts: &Facts, phase: Inst) -> Option<[(Sym, Sym); 3]> {
    let Op::Parallel { extents, body } = &kernel[phase].op else { return None };
    let (length, counter) =
        (extents.last().filter(|it| cannot_wrap(it))?, *kernel[*body].params.last()?);
    let is_short = |len: &Sym| facts.is_at_most(len, &SHORT_TILE.into());
    let is_long = |op: &Op| {
        op.uses().iter().any(|&used| !kernel.ty(used).shape.iter().all(is_short))
            || matches!(op, Op::Prefetch { .. })
    };
    if kernel.contains(*body, is_long) {
        return None;
    }
    let mut tests = tests(kernel, facts, *body);
    tests.retain(|test| test.any_value(|value| value == counter));
    tests.iter_mut().for_each(|test| *test = unclamped(test, counter));
    tests.sort();
    tests.dedup();

    let mut borders = [Sym::default(), Sym::default()];
    for (side, width) in
        tests.iter().take(MOST_TESTS).filter_map(|test| border(facts, test, counter, length))
    {
        let is_narrow = match (width.as_constant(), length.as_constant()) {
            (Some(width), length) => width <= MOST_BORDER.min(length.unwrap_or(i64::MAX) / 8),
            // A border that grows with the programs leaves no interior.
            (None, _) => !extents.iter().flat_map(Sym::dims).any(|dim| width.dims().contains(&dim)),
        };
        if is_narrow && cannot_wrap(&width) {
            borders[side] = facts.max(borders[side].clone(), width);
        }
    }
    let is_worth = borders.iter().any(|width| !width.is(0))
        && independence(kernel, facts, phase) == Independence::Proven;
    let [low, high] = borders;
    let first = facts.min(low.clone(), length.clone());
    let interior = facts.max(length - &low - &high, 0.into());
    let last = facts.min(high, length - &first);
    is_worth.then(|| [(0.into(), first), (low, interior), (length - &last, last)])
}

/// Whether the dims alone decide it, and keep it so small that a few such add up within an `i64`.
fn cannot_wrap(sym: &Sym) -> bool {
    fn magnitude(sym: &Sym) -> f64 {
        let of_atom = |atom: &Atom| match atom {
            Atom::Dim(_) => limits::DIM as f64,
            Atom::Value(_) => f64::INFINITY,
            Atom::Pair(_, pair) => magnitude(&pair[0]).max(magnitude(&pair[1])),
        };
        let of_term = |term: &Term| {
            term.coefficient.unsigned_abs() as f64 * term.atoms.iter().map(of_atom).product::<f64>()
        };
        sym.terms().iter().map(of_term).sum()
    }
    magnitude(sym) < (i64::MAX / 8) as f64
}

/// What `sym` comes to in the interior, where `counter` reaches none of its clamps.
fn unclamped(sym: &Sym, counter: Value) -> Sym {
    let moves = |side: &&Sym| side.any_value(|value| value == counter);
    sym.atoms().fold(sym.clone(), |sym, atom| match atom {
        Atom::Pair(PairOp::Min | PairOp::Max, pair) if let Some(side) = pair.iter().find(moves) => {
            sym.replace(atom, &unclamped(side, counter))
        }
        _ => sym,
    })
}

/// Which end of the axis `test` may fail at, 0 or 1, and at how many positions.
fn border(facts: &Facts, test: &Sym, counter: Value, length: &Sym) -> Option<(usize, Sym)> {
    let (step, rest) = test.split(&Atom::Value(counter));
    let step = step.as_constant().filter(|&step| step != 0)?;
    // It holds wherever `step * counter + least` is not negative.
    let least = facts.bound(&rest, End::Low, &|_| true)?;
    let reach = Sym::quotient(least, step.checked_abs()?.into());
    Some(if step > 0 { (0, -&reach) } else { (1, length - &reach - 1) })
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
            let excess = &pair[0] - &pair[1];
            tests.extend([-&excess, excess]);
        }
        pair.iter().for_each(|side| add_clamps(side, tests));
    }
}
