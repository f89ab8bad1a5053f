//! Strip-mining and vectorisation of programs: a band of neighbours becomes one program, whose tiles
//! have an axis more.
//!
//! ```text
//! for j in parallel(N):           for band in parallel(N / 1024):
//!     y[j] = sum(x[:, j])             j = 1024 * band
//!                                     y[j:j + 1024] = sum(x[:, j:j + 1024], axis=0)
//! ```
//!
//! Each reduction keeps its order. The new axis comes last, so loops follow rows instead of crossing them.

use super::interchange::FEW_PROGRAMS;
use super::locality::{CLEAR_GAIN, Locality, dependents};
use super::rewrite_phases;
use cranelift_entity::EntitySet;
use tilex_abi::{Strides, limits};
use tilex_xir::analysis::{Facts, Independence, independence};
use tilex_xir::ir::{Block, Inst, Kernel, Op, Reduce, Subscript, Value};
use tilex_xir::sym::{Atom, Sym};
use tilex_xir::transform::{Copier, Rewrite, remove_dead_code};

/// A page of `f32`s. Longer runs read no faster.
const WIDEST: i64 = 1024;
/// Whole cache lines of each row, and enough packets to hide the latency of their sums.
pub(super) const NARROW: i64 = 128;
/// Where there is much work, threads are worth bands this narrow.
const NARROWEST: i64 = 32;
const MUCH_WORK: f64 = 4096.0;
/// Programs that move no more elements than this do well with a lane each.
const FEW_ELEMENTS: f64 = 16.0;
/// The most elements of one program in a tile that must be kept, and in one that may be.
const MOST_KEPT: i64 = 4096;
const MOST_ELEMENTS: i64 = limits::TEMPORARY_BYTES as i64 / 16 / WIDEST;

/// The width of bands that cut `length` evenly, and give each thread a program if they can. `outer`
/// are the other extents.
pub(super) fn width(length: &Sym, outer: &[Sym], threads: usize, least: i64) -> i64 {
    let others = Sym::product(outer).as_constant().unwrap_or(1).max(1);
    let wanted = (threads as u64).div_ceil(others as u64);
    let Some(length) = length.as_constant().map(i64::unsigned_abs) else {
        return if wanted > 1 { 2 * NARROW } else { WIDEST };
    };
    let bands = length.div_ceil(WIDEST as u64).max(wanted);
    (length.div_ceil(bands).next_multiple_of(NARROWEST as u64) as i64).max(least)
}

pub(super) fn apply(kernel: &Kernel, strides: &[Strides], threads: usize) -> Option<Kernel> {
    let facts = &Facts::of(kernel);
    let banded = rewrite_phases(
        kernel,
        |phase| plan(kernel, facts, strides, threads, phase),
        |copier, extents, body, (width, wide)| {
            let mut extents: Vec<Sym> = extents.iter().map(|extent| copier.sym(extent)).collect();
            let length = extents.pop().expect("a counter");
            let is_whole = length.as_constant().is_some_and(|length| length <= width);
            extents.extend((!is_whole).then(|| Sym::quotient(&length + (width - 1), width.into())));
            let (&counter, outer) = kernel[body].params.split_last().expect("a counter");
            let copies = copier.builder.open(&extents, &[]);
            outer.iter().zip(&copies).for_each(|(&old, &new)| copier.bind(old, new));
            let start = copies.get(outer.len()).map_or(0.into(), |&band| Sym::from(band) * width);
            let len = copier.builder.facts().min(width.into(), length - &start);
            let mut band = Band { facts, counter, wide, start, len };
            let positions = band.range(copier, &counter.into());
            let positions = copier.builder.positions_of(&positions);
            copier.bind(counter, positions);
            copier.insts(body, &mut band);
            extents
        },
    );
    // Threads must not be lost to a proof that no longer goes through.
    let ordered = |kernel: &Kernel| {
        let facts = Facts::of(kernel);
        let is_ordered = |&&inst: &&Inst| {
            matches!(kernel[inst].op, Op::Parallel { .. })
                && independence(kernel, &facts, inst) != Independence::Proven
        };
        kernel[kernel.body].insts.iter().filter(is_ordered).count()
    };
    Some(remove_dead_code(&banded?)).filter(|banded| ordered(banded) <= ordered(kernel))
}

/// If a phase gains by bands: their width, and the values that get an axis more.
fn plan(
    kernel: &Kernel,
    facts: &Facts,
    strides: &[Strides],
    threads: usize,
    phase: Inst,
) -> Option<(i64, EntitySet<Value>)> {
    let Op::Parallel { extents, body } = &kernel[phase].op else { return None };
    let ((length, outer), &counter) = (extents.split_last()?, kernel[*body].params.last()?);
    let locality = Locality::of(kernel, facts, strides, *body);
    let gains = match length.as_constant() {
        // A tiny axis becomes a tile, and the one before it fills the lanes.
        Some(..FEW_PROGRAMS) => !outer.is_empty() && !length.is(1) && locality.largest() <= 1.0,
        _ => {
            locality.largest() > FEW_ELEMENTS
                && locality.along_counter(counter) * CLEAR_GAIN < locality.within_programs()
        }
    };
    let wide = gains.then(|| dependents(kernel, *body, counter))?;
    let band = Band { facts, counter, wide, start: 0.into(), len: 0.into() };
    let mut is_possible =
        length.is_static() && independence(kernel, facts, phase) == Independence::Proven;
    kernel.walk(*body, &mut |inst| is_possible &= band.can_widen(kernel, inst));
    let least = if locality.largest() >= MUCH_WORK { NARROWEST } else { NARROW };
    (is_possible && keeps_little(kernel, *body))
        .then(|| (width(length, outer, threads, least), band.wide))
}

/// Whether no tile has to be kept because a store could overtake its load.
fn keeps_little(kernel: &Kernel, body: Block) -> bool {
    let (mut stores, mut is_safe) = (Vec::new(), true);
    kernel.walk(body, &mut |inst| {
        if let Op::Store { tensor, at, value } = &kernel[inst].op {
            stores.extend((!kernel.ty(*value).is_scalar()).then_some((*tensor, at)));
        }
    });
    kernel.walk(body, &mut |inst| {
        if let Op::Load { tensor, at } = &kernel[inst].op
            && stores.iter().any(|(stored, _)| stored == tensor)
        {
            is_safe &= stores == [(*tensor, at)];
        }
    });
    is_safe
}

struct Band<'a> {
    facts: &'a Facts,
    counter: Value,
    /// The source's values that differ within a band.
    wide: EntitySet<Value>,
    /// The counter's first value and how many it takes, in terms of the copy.
    start: Sym,
    len: Sym,
}

impl Band<'_> {
    fn varies(&self, sym: &Sym) -> bool {
        sym.any_value(|value| self.wide.contains(value))
    }

    /// `(step, rest)` such that `position` is `step * counter + rest`, if there are such.
    fn affine(&self, position: &Sym) -> Option<(i64, Sym)> {
        let (step, rest) = self.facts.expand(position).split(&Atom::Value(self.counter));
        step.as_constant().filter(|&step| step != 0 && !self.varies(&rest)).map(|step| (step, rest))
    }

    /// The one axis along which `at` moves with the counter, if it is a single position there.
    fn moving_axis(&self, at: &[Subscript]) -> Option<usize> {
        let moves = |&axis: &usize| match &at[axis] {
            Subscript::Point(position) => self.varies(position),
            Subscript::Range { start, step, len } => {
                [start, step, len].into_iter().any(|sym| self.varies(sym))
            }
        };
        let [axis] = (0..at.len()).filter(moves).collect::<Vec<_>>()[..] else { return None };
        matches!(&at[axis], Subscript::Point(position) if self.affine(position).is_some())
            .then_some(axis)
    }

    fn can_widen(&self, kernel: &Kernel, inst: Inst) -> bool {
        let (op, results) = (&kernel[inst].op, &kernel[inst].results);
        let is_wide = |&value: &Value| self.wide.contains(value);
        let elements = |value: Value| {
            let capacity = |length| self.facts.capacity(length)?.as_constant();
            kernel
                .ty(value)
                .shape
                .iter()
                .try_fold(1i64, |total, length| Some(total.saturating_mul(capacity(length)?)))
        };
        let fits = |&value: &Value| {
            let shape = &kernel.ty(value).shape;
            shape.len() < limits::RANK
                && !shape.iter().any(|length| self.varies(length))
                && elements(value).is_none_or(|count| count <= MOST_ELEMENTS)
        };
        let is_small = |&value: &Value| elements(value).is_some_and(|count| count <= MOST_KEPT);
        results.iter().filter(|value| is_wide(value)).all(fits)
            && match op {
                Op::Check(_) => false,
                Op::For { count, .. } => !self.varies(count) && results.iter().all(is_small),
                Op::If { condition, .. } => !is_wide(condition) && results.is_empty(),
                Op::Store { at, .. } => self.moving_axis(at).is_some(),
                _ if !op.uses().iter().any(is_wide) => true,
                Op::Load { at, .. } => self.moving_axis(at).is_some(),
                Op::Size(sym) => self.affine(sym).is_some(),
                Op::Map(..) | Op::Broadcast { .. } => true,
                Op::Extract { tile, .. } => {
                    op.uses().iter().all(|used| used == tile || !is_wide(used))
                }
                Op::Reduce(_) => is_small(&results[0]),
                _ => false,
            }
    }

    /// What `position` takes over the band.
    fn range(&self, copier: &Copier<'_>, position: &Sym) -> Subscript {
        let (step, rest) = self.affine(position).expect("it was checked");
        Subscript::Range {
            start: &self.start * step + &copier.sym(&rest),
            step: step.into(),
            len: self.len.clone(),
        }
    }

    /// The subscripts for the whole band, and the band's place among their ranges.
    fn subscripts(&self, copier: &Copier<'_>, at: &[Subscript]) -> (Vec<Subscript>, usize) {
        let axis = self.moving_axis(at).expect("it was checked");
        let [before, after] = [&at[..axis], &at[axis + 1..]].map(|part| copier.subscripts(part));
        let place = Subscript::shape(&before).len();
        ([before, vec![self.range(copier, at[axis].start())], after].concat(), place)
    }

    /// The copy of `value` with the band's axis, along which it repeats if it has none.
    fn widened(&self, copier: &mut Copier<'_>, value: Value) -> Value {
        let copy = copier.values[&value];
        if self.wide.contains(value) {
            return copy;
        }
        let mut shape = copier.builder.ty(copy).shape.clone();
        let axes = (0..shape.len()).collect();
        shape.push(self.len.clone());
        copier.builder.value(Op::Broadcast { value: copy, axes, shape })
    }

    fn for_loop(
        &mut self,
        copier: &mut Copier<'_>,
        count: &Sym,
        carried: &[Value],
        body: Block,
    ) -> Op {
        let (source, count) = (copier.source, copier.sym(count));
        let carried: Vec<Value> =
            carried.iter().map(|&value| self.widened(copier, value)).collect();
        let types: Vec<_> = carried.iter().map(|&value| copier.builder.ty(value).clone()).collect();
        for (&param, copy) in source[body]
            .params
            .iter()
            .zip(copier.builder.open(std::slice::from_ref(&count), &types))
        {
            copier.bind(param, copy);
        }
        copier.insts(body, self);
        let yields = source[body].yields.iter().map(|&value| self.widened(copier, value)).collect();
        Op::For { count, carried, body: copier.builder.close(yields) }
    }
}

/// Moves axis `from` of a tile to the place `to`.
fn move_axis(copier: &mut Copier<'_>, value: Value, from: usize, to: usize) -> Op {
    let old = &copier.builder.ty(value).shape;
    let mut order: Vec<usize> = (0..old.len()).filter(|&axis| axis != from).collect();
    order.insert(to, from);
    let axes =
        (0..old.len()).filter_map(|own| order.iter().position(|&axis| axis == own)).collect();
    Op::Broadcast { value, axes, shape: order.iter().map(|&axis| old[axis].clone()).collect() }
}

impl Rewrite for Band<'_> {
    fn inst(&mut self, copier: &mut Copier<'_>, inst: Inst) {
        let data = &copier.source[inst];
        let rank = |value: Value| copier.source.ty(value).shape.len();
        let own_rank = data.results.first().map_or(0, |&result| rank(result));
        let op = match &data.op {
            Op::For { count, carried, body } => self.for_loop(copier, count, carried, *body),
            Op::Store { tensor, at, value } => {
                let ((at, place), last) = (self.subscripts(copier, at), rank(*value));
                let value = self.widened(copier, *value);
                let moved = move_axis(copier, value, last, place);
                Op::Store { tensor: *tensor, at, value: copier.builder.value(moved) }
            }
            _ if !data.results.iter().any(|&result| self.wide.contains(result)) => {
                return copier.copy(inst, self);
            }
            Op::Load { tensor, at } => {
                let (at, place) = self.subscripts(copier, at);
                let loaded = copier.builder.value(Op::Load { tensor: *tensor, at });
                move_axis(copier, loaded, place, own_rank)
            }
            Op::Size(sym) => {
                let range = self.range(copier, sym);
                let positions = copier.builder.positions_of(&range);
                return copier.bind(data.results[0], positions);
            }
            Op::Map(function, args) => {
                Op::Map(*function, args.iter().map(|&arg| self.widened(copier, arg)).collect())
            }
            Op::Broadcast { value, axes, shape } => Op::Broadcast {
                value: self.widened(copier, *value),
                axes: axes.iter().copied().chain([own_rank]).collect(),
                shape: shape
                    .iter()
                    .map(|length| copier.sym(length))
                    .chain([self.len.clone()])
                    .collect(),
            },
            Op::Extract { tile, at } => Op::Extract {
                tile: copier.values[tile],
                at: [copier.subscripts(at), vec![Subscript::prefix(self.len.clone())]].concat(),
            },
            Op::Reduce(reduce) => Op::Reduce(Reduce {
                value: self.widened(copier, reduce.value),
                times: reduce.times.map(|times| self.widened(copier, times)),
                ..*reduce
            }),
            op => unreachable!("{op:?} cannot be widened"),
        };
        copier.builder.site = data.site;
        for (&result, copy) in data.results.iter().zip(copier.builder.push(op)) {
            copier.bind(result, copy);
        }
    }
}
