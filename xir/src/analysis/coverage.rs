//! Which `Out` tensors a kernel surely writes in full before it reads them.
//!
//! What is surely written is a few boxes, each with one [`Comb`] of positions per axis. A box claims
//! nothing about positions outside the tensor, so its ends need no clamps.

use super::Facts;
use crate::ir::{Block, Kernel, Op, Param, ParamKind, Subscript, Value};
use crate::sym::{Atom, PairOp, Sym};
use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::FxHashMap;
use tilex_abi::Role;

/// Boxes remembered for one tensor in one block. Forgetting one only risks needless zeroing.
const MAX_BOXES: usize = 12;
/// Heavier boxes are forgotten too.
const MAX_WEIGHT: usize = 100;

/// The `Out` tensors that may be read before they are written, or not be written in full.
pub fn outputs_to_zero(kernel: &Kernel, facts: &Facts) -> Vec<Param> {
    let (depths, read_early) = (SecondaryMap::new(), EntitySet::new());
    let mut coverage = Coverage { kernel, facts, scopes: Vec::new(), depths, read_early };
    let written = coverage.block(kernel.body);
    let is_covered = |tensor: Param| {
        let geometry = coverage.geometry(tensor);
        let whole: Vec<Comb> = geometry.shape.iter().map(Comb::whole).collect();
        let mut boxes = written.get(&tensor).into_iter().flatten();
        !coverage.read_early.contains(tensor) && boxes.any(|each| geometry.holds(each, &whole))
    };
    kernel.params.keys().filter(|&param| coverage.is_out(param) && !is_covered(param)).collect()
}

/// The positions in `start..end` that lie less than `width` past `start + period * k`.
#[derive(Clone, Debug, PartialEq)]
struct Comb {
    start: Sym,
    end: Sym,
    period: Sym,
    width: Sym,
}

impl Comb {
    fn dense(start: Sym, end: Sym) -> Self {
        Self { start, end, period: 1.into(), width: 1.into() }
    }

    fn whole(size: &Sym) -> Self {
        Self::dense(0.into(), size.clone())
    }

    fn periodic(start: Sym, end: Sym, period: Sym, width: Sym) -> Self {
        if period == width { Self::dense(start, end) } else { Self { start, end, period, width } }
    }

    /// Exactly what `subscript` takes of an axis of length `size`.
    fn of(facts: &Facts, subscript: &Subscript, size: &Sym) -> Option<Self> {
        let [mut start, step, mut len] = match subscript {
            Subscript::Point(at) => [at, &1.into(), &1.into()].map(|sym| facts.expand(sym)),
            Subscript::Range { start, step, len } => {
                [start, step, len].map(|sym| facts.expand(sym))
            }
        };
        if facts.is_nonnegative(&step)
            && let Some(clamp @ Atom::Pair(PairOp::Min, pair)) = start.clone().as_atom()
            && let Some(side) = pair.iter().position(|side| side == size)
        {
            (start, len) = (pair[1 - side].clone(), len.replace(clamp, &pair[1 - side]));
        }
        Self::progression(facts, start, step, &len, 1.into())
    }

    /// `count` stretches of `width` positions, `step` apart.
    fn progression(facts: &Facts, start: Sym, step: Sym, count: &Sym, width: Sym) -> Option<Self> {
        let beyond = &step * count + &start;
        if facts.is_nonnegative(&step) {
            Some(Self::periodic(start, beyond, step, width))
        } else {
            let period = Some(-&step).filter(|period| facts.is_nonnegative(period))?;
            Some(Self::periodic(beyond + &period, start + &period, period, width))
        }
    }

    fn is_dense(&self) -> bool {
        self.period.is(1) && self.width.is(1)
    }

    fn syms(&self) -> [&Sym; 4] {
        [&self.start, &self.end, &self.period, &self.width]
    }

    fn mentions(&self, test: impl Fn(Value) -> bool) -> bool {
        self.syms().iter().any(|sym| sym.any_value(&test))
    }
}

type Boxes = Vec<Vec<Comb>>;

/// Compares and joins the boxes of one tensor.
struct Geometry<'a> {
    facts: &'a Facts,
    shape: &'a [Sym],
}

impl Geometry<'_> {
    /// Whether every position of the axis that is below `a` is below `b`.
    fn precedes(&self, axis: usize, a: &Sym, b: &Sym) -> bool {
        let clamped = || Sym::pair(PairOp::Min, a.clone(), self.shape[axis].clone());
        self.facts.is_at_most(a, b) || self.facts.is_at_most(&clamped(), b)
    }

    fn run_holds(&self, axis: usize, outer: &Comb, inner: &Comb) -> bool {
        let in_step = || {
            (&outer.start, &outer.period) == (&inner.start, &inner.period)
                && self.facts.is_at_most(&inner.width, &outer.width)
        };
        outer == inner
            || (outer.is_dense() || in_step())
                && (outer.start.is(0) || self.precedes(axis, &outer.start, &inner.start))
                && self.precedes(axis, &inner.end, &outer.end)
    }

    fn holds(&self, outer: &[Comb], inner: &[Comb]) -> bool {
        (0..outer.len()).all(|axis| self.run_holds(axis, &outer[axis], &inner[axis]))
    }

    fn join_runs(&self, axis: usize, a: &Comb, b: &Comb) -> Option<Comb> {
        let facts = self.facts;
        if a.is_dense() && b.is_dense() {
            let touch =
                self.precedes(axis, &a.start, &b.end) && self.precedes(axis, &b.start, &a.end);
            return touch.then(|| {
                let start = facts.min(a.start.clone(), b.start.clone());
                Comb::dense(start, facts.max(a.end.clone(), b.end.clone()))
            });
        }
        let follows =
            |(a, b): &(&Comb, &Comb)| a.period == b.period && &a.start + &a.width == b.start;
        let (a, b) = [(a, b), (b, a)].into_iter().find(follows)?;
        let width = Some(&a.width + &b.width).filter(|width| facts.is_at_most(width, &a.period))?;
        let end = facts.min(a.end.clone(), b.end.clone());
        Some(Comb::periodic(a.start.clone(), end, a.period.clone(), width))
    }

    /// One box for two that differ along one axis only.
    fn join(&self, a: &[Comb], b: &[Comb]) -> Option<Vec<Comb>> {
        let agree = |axis: usize| {
            self.run_holds(axis, &a[axis], &b[axis]) && self.run_holds(axis, &b[axis], &a[axis])
        };
        let mut differing = (0..a.len()).filter(|&axis| !agree(axis));
        let (Some(axis), None) = (differing.next(), differing.next()) else { return None };
        let mut joined = a.to_vec();
        joined[axis] = self.join_runs(axis, &a[axis], &b[axis])?;
        Some(joined)
    }

    fn add(&self, boxes: &mut Boxes, mut new: Vec<Comb>) {
        if boxes.iter().any(|old| self.holds(old, &new)) {
            return;
        }
        while let Some((index, joined)) =
            (boxes.iter().enumerate()).find_map(|(index, old)| Some((index, self.join(old, &new)?)))
        {
            boxes.remove(index);
            new = joined;
        }
        if new.iter().flat_map(Comb::syms).all(|sym| sym.weight() <= MAX_WEIGHT) {
            boxes.retain(|old| !self.holds(&new, old));
            boxes.truncate(MAX_BOXES - 1);
            boxes.push(new);
        }
    }

    /// What all trips of a loop write, if each writes `runs`.
    fn sweep(&self, mut runs: Vec<Comb>, counter: Value, count: &Sym) -> Option<Vec<Comb>> {
        let facts = self.facts;
        let count = facts.max(facts.expand(count), 0.into());
        let mut moving = (0..runs.len()).filter(|&axis| runs[axis].mentions(|v| v == counter));
        match (moving.next(), moving.next()) {
            (None, _) => {
                // An empty tensor needs no trip, so any axis's length counts as at least 1.
                let least = self.shape.iter().cloned().chain([1.into()]);
                least.into_iter().any(|least| facts.is_at_most(&least, &count)).then_some(runs)
            }
            (Some(axis), None) => {
                runs[axis] = self.sweep_run(axis, &runs[axis], counter, &count)?;
                Some(runs)
            }
            _ => None,
        }
    }

    fn sweep_run(&self, axis: usize, run: &Comb, counter: Value, count: &Sym) -> Option<Comb> {
        if !run.is_dense() {
            return None;
        }
        let atom = Atom::Value(counter);
        let (step, first) = run.start.split(&atom);
        let width = &run.end - &run.start;
        let is_steady = [&step, &first, &width].iter().all(|sym| !sym.any_value(|v| v == counter));
        let fits = |period: &Sym| self.facts.is_at_most(&width, period);
        if is_steady && self.facts.is_nonnegative(&width) && (fits(&step) || fits(&-&step)) {
            return Comb::progression(self.facts, first, step, count, width);
        }
        // Otherwise each trip must reach where the next one starts.
        let start_of = |trip: Sym| run.start.replace(&atom, &trip);
        (self.precedes(axis, &start_of(Sym::from(counter) + 1), &run.end))
            .then(|| Comb::dense(start_of(0.into()), start_of(count.clone())))
    }
}

struct Coverage<'a> {
    kernel: &'a Kernel,
    facts: &'a Facts,
    /// What each open block has written so far, innermost last.
    scopes: Vec<FxHashMap<Param, Boxes>>,
    /// How many blocks are open where an instruction defines the value.
    depths: SecondaryMap<Value, usize>,
    read_early: EntitySet<Param>,
}

impl<'a> Coverage<'a> {
    fn is_out(&self, param: Param) -> bool {
        self.kernel[param].kind == ParamKind::Tensor(Role::Out)
    }

    fn geometry(&self, tensor: Param) -> Geometry<'a> {
        Geometry { facts: self.facts, shape: &self.kernel[tensor].ty.shape }
    }

    fn record(&mut self, tensor: Param, runs: Vec<Comb>) {
        let geometry = self.geometry(tensor);
        let scope = self.scopes.last_mut().expect("a block is open");
        geometry.add(scope.entry(tensor).or_default(), runs);
    }

    /// What one run of `block` writes, in terms of its parameters and of values from outside.
    fn block(&mut self, block: Block) -> FxHashMap<Param, Boxes> {
        let kernel = self.kernel;
        self.scopes.push(FxHashMap::default());
        let depth = self.scopes.len();
        for &inst in &kernel[block].insts {
            self.inst(&kernel[inst].op);
            kernel[inst].results.iter().for_each(|&result| self.depths[result] = depth);
        }
        let mut written = self.scopes.pop().expect("a block is open");
        let is_local = |run: &Comb| run.mentions(|value| self.depths[value] == depth);
        if !self.scopes.is_empty() {
            written.values_mut().for_each(|boxes| boxes.retain(|runs| !runs.iter().any(is_local)));
        }
        written
    }

    fn inst(&mut self, op: &Op) {
        let facts = self.facts;
        match op {
            Op::Store { tensor, at, .. } if self.is_out(*tensor) => {
                let axes = at.iter().zip(self.geometry(*tensor).shape);
                if let Some(runs) = axes.map(|(at, size)| Comb::of(facts, at, size)).collect() {
                    self.record(*tensor, runs);
                }
            }
            Op::Load { tensor, at }
                if self.is_out(*tensor) && !self.read_early.contains(*tensor) =>
            {
                let geometry = self.geometry(*tensor);
                let run =
                    |(at, size)| Comb::of(facts, at, size).unwrap_or_else(|| Comb::whole(size));
                let read: Vec<Comb> = at.iter().zip(geometry.shape).map(run).collect();
                let mut boxes = self.scopes.iter().filter_map(|scope| scope.get(tensor)).flatten();
                if !boxes.any(|written| geometry.holds(written, &read)) {
                    self.read_early.insert(*tensor);
                }
            }
            Op::For { count, body, .. } => self.repeat(*body, std::slice::from_ref(count)),
            Op::Parallel { extents, body } => self.repeat(*body, extents),
            Op::If { then, otherwise, .. } => {
                let sides = [self.block(*then), self.block(*otherwise)];
                for (side, other) in [(&sides[0], &sides[1]), (&sides[1], &sides[0])] {
                    for (&tensor, boxes) in side {
                        let geometry = self.geometry(tensor);
                        for runs in boxes {
                            let mut others = other.get(&tensor).into_iter().flatten();
                            if others.any(|other| geometry.holds(other, runs)) {
                                self.record(tensor, runs.clone());
                            }
                        }
                    }
                }
            }
            _ => {}
        }
    }

    fn repeat(&mut self, body: Block, counts: &[Sym]) {
        let (counters, carried) = self.kernel[body].params.split_at(counts.len());
        carried.iter().for_each(|&value| self.depths[value] = self.scopes.len() + 1);
        for (tensor, boxes) in self.block(body) {
            let geometry = self.geometry(tensor);
            for runs in boxes {
                let sweep = |runs, (&counter, count)| geometry.sweep(runs, counter, count);
                if let Some(runs) = counters.iter().zip(counts).rev().try_fold(runs, sweep) {
                    self.record(tensor, runs);
                }
            }
        }
    }
}
