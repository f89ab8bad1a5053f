//! Joins neighbouring axes that a kernel never tells apart. Tensors on an NPU are dense, so `x[B, C, 7, 7] * g[C]` can
//! have rows of 49, and a loop over `t, head` that only takes `x[t, head]` can have one counter.

use super::ASCEND_910B;
use super::prepare::substituted;
use rustc_hash::{FxHashMap, FxHashSet};
use tilex_xir::analysis::{User, Uses};
use tilex_xir::ir::{Block, Inst, Kernel, Op, OperandMut, Param, ReduceKind, Subscript, Value};
use tilex_xir::sym::{Atom, Sym};
use tilex_xir::transform::remove_dead_code;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Axes {
    Tensor(Param),
    Tile(Value),
    Counters(Block),
}

/// Between an axis and the next.
type Boundary = (Axes, usize);

pub fn coalesce(source: &Kernel) -> Kernel {
    // Cores cannot share a lone program that has such a step, so rows must remain programs.
    let is_serial = |&inst: &Inst| match &source[inst].op {
        Op::For { .. } | Op::If { .. } => true,
        op => matches!(op, Op::Check(_)) && !op.uses().is_empty(),
    };
    if source[source.body].insts.iter().any(is_serial) {
        return source.clone();
    }
    let (links, needed) = Default::default();
    let mut survey = Survey { kernel: source, uses: Uses::of(source), links, needed };
    source.walk(source.body, &mut |inst| survey.inst(inst));
    survey.keep_rows();
    let needed = survey.reached(survey.needed.clone());
    let of_tensors = source.params.iter().flat_map(|(param, data)| {
        (1..data.ty.shape.len()).map(move |axis| (Axes::Tensor(param), axis - 1))
    });
    let joined = survey.reached(of_tensors.filter(|each| !needed.contains(each)).collect());
    remove_dead_code(&Joined(joined).rewrite(source))
}

struct Survey<'a> {
    kernel: &'a Kernel,
    uses: Uses,
    /// Boundaries that go or stay together.
    links: FxHashMap<Boundary, Vec<Boundary>>,
    needed: Vec<Boundary>,
}

impl Survey<'_> {
    fn reached(&self, mut work: Vec<Boundary>) -> FxHashSet<Boundary> {
        let mut reached = FxHashSet::default();
        while let Some(boundary) = work.pop() {
            if reached.insert(boundary) {
                work.extend(self.links.get(&boundary).into_iter().flatten());
            }
        }
        reached
    }

    /// Element-wise work is collapsed by a variant, so that a plan can still force it into rows. And what is broadcast,
    /// as in `x + places[S, N]`, comes in once only if its rows fit UB.
    fn keep_rows(&mut self) {
        let (kernel, needed) = (self.kernel, self.reached(self.needed.clone()));
        if kernel.contains(kernel.body, |op| matches!(op, Op::Reduce(_))) {
            return;
        }
        for &inst in &kernel[kernel.body].insts {
            if let Op::Broadcast { value, axes, shape } = &kernel[inst].op {
                let len = Sym::product(&kernel.ty(*value).shape).as_constant();
                let is_short = len.is_some_and(|len| len <= ASCEND_910B.widest_row());
                let has_rows = axes.len() < shape.len() && axes.last() == Some(&(shape.len() - 1));
                self.needed
                    .extend(self.boundaries(*value).last().filter(|_| has_rows && !is_short));
            }
            let Op::Store { value, .. } = kernel[inst].op else { continue };
            let own = self.boundaries(value);
            if !own.iter().any(|each| needed.contains(each)) {
                self.needed.extend(own.last());
            }
        }
    }

    fn link(&mut self, a: Boundary, b: Boundary) {
        self.links.entry(a).or_default().push(b);
        self.links.entry(b).or_default().push(a);
    }

    fn boundaries(&self, tile: Value) -> Vec<Boundary> {
        (1..self.kernel.ty(tile).shape.len()).map(|axis| (Axes::Tile(tile), axis - 1)).collect()
    }

    /// Axis `i` of `tile` is `axes[i]` of `outer`. Gives the boundaries of `outer` that the tile has too.
    fn embed(&mut self, tile: Value, outer: Axes, axes: &[Option<usize>]) -> Vec<usize> {
        let mut shared = Vec::new();
        for (own, pair) in self.boundaries(tile).into_iter().zip(axes.windows(2)) {
            match *pair {
                [Some(axis), Some(next)] if axis + 1 == next => {
                    self.link(own, (outer, axis));
                    shared.push(axis);
                }
                _ => self.needed.push(own),
            }
        }
        shared
    }

    fn need(&mut self, axes: Axes, rank: usize, is_spare: impl Fn(usize) -> bool) {
        let all = 0..rank.saturating_sub(1);
        self.needed.extend(all.filter(|&axis| !is_spare(axis)).map(|axis| (axes, axis)));
    }

    fn inst(&mut self, inst: Inst) {
        let (kernel, results) = (self.kernel, &self.kernel[inst].results);
        let alike = |this: &mut Self, a, b| {
            let pairs = this.boundaries(a).into_iter().zip(this.boundaries(b));
            pairs.for_each(|(a, b)| this.link(a, b));
        };
        match &kernel[inst].op {
            Op::Map(_, args) => args.iter().for_each(|&arg| alike(self, arg, results[0])),
            Op::Broadcast { value, axes, shape } => {
                let outer = Axes::Tile(results[0]);
                let shared =
                    self.embed(*value, outer, &Vec::from_iter(axes.iter().copied().map(Some)));
                let repeats = |axis| !axes.contains(&axis) && !axes.contains(&(axis + 1));
                self.need(outer, shape.len(), |axis| shared.contains(&axis) || repeats(axis));
            }
            Op::Reduce(reduce) => {
                reduce.times.into_iter().for_each(|times| alike(self, times, reduce.value));
                let (outer, rank) = (Axes::Tile(reduce.value), kernel.ty(reduce.value).shape.len());
                let kept = (0..rank).filter(|&axis| axis != reduce.axis).map(Some);
                let shared = self.embed(results[0], outer, &Vec::from_iter(kept));
                let goes_on = matches!(self.uses.users(results[0]), &[User::Inst(next)]
                    if continued(kernel, &kernel[next].op).is_some());
                let is_inside = |axis| goes_on && axis + 1 == reduce.axis;
                self.need(outer, rank, |axis| shared.contains(&axis) || is_inside(axis));
            }
            Op::Load { tensor, at } => self.part(inst, Axes::Tensor(*tensor), at, results[0]),
            Op::Store { tensor, at, value } => self.part(inst, Axes::Tensor(*tensor), at, *value),
            Op::Extract { tile, at } => self.part(inst, Axes::Tile(*tile), at, results[0]),
            Op::Parallel { extents, body } => self.counters(extents, *body),
            op => {
                let blocks = op.blocks().into_iter().map(|block| &kernel[block]);
                let passed = blocks.flat_map(|block| block.params.iter().chain(&block.yields));
                for &tile in op.uses().iter().chain(results).chain(passed) {
                    self.needed.extend(self.boundaries(tile));
                }
            }
        }
    }

    fn shape(&self, axes: Axes) -> &[Sym] {
        match axes {
            Axes::Tensor(tensor) => &self.kernel[tensor].ty.shape,
            Axes::Tile(tile) => &self.kernel.ty(tile).shape,
            Axes::Counters(_) => unreachable!("nothing subscripts them"),
        }
    }

    /// `tile` is what `at` takes of `outer`.
    fn part(&mut self, inst: Inst, outer: Axes, at: &[Subscript], tile: Value) {
        let (kernel, whole) = (self.kernel, Subscript::whole(self.shape(outer)));
        let ranges = (0..at.len()).filter(|&axis| matches!(at[axis], Subscript::Range { .. }));
        let axes = Vec::from_iter(ranges.map(|axis| (at[axis] == whole[axis]).then_some(axis)));
        let mut shared = self.embed(tile, outer, &axes);
        for (_, owner) in self.uses.enclosing(User::Inst(inst)).collect::<Vec<_>>() {
            let Op::Parallel { extents, body } = &kernel[owner].op else { continue };
            for (number, pair) in kernel[*body].params.windows(2).enumerate() {
                if let Some(axis) = place_of(pair, at)
                    && self.shape(outer)[axis..axis + 2] == extents[number..number + 2]
                {
                    self.link((outer, axis), (Axes::Counters(*body), number));
                    shared.push(axis);
                } else if place_of(pair, at).is_some() {
                    self.needed.push((Axes::Counters(*body), number));
                }
            }
        }
        self.need(outer, at.len(), |axis| shared.contains(&axis));
    }

    /// Two counters may be one if they only stand side by side in subscripts, or as `a * B + b`.
    fn counters(&mut self, extents: &[Sym], body: Block) {
        let kernel = self.kernel;
        let are_one = |number: usize| {
            let pair = &kernel[body].params[number..number + 2];
            let flat = &Sym::from(pair[0]) * &extents[number + 1] + &Sym::from(pair[1]);
            let parts = |operand: &OperandMut| match operand {
                OperandMut::Value(value) => pair.contains(value),
                OperandMut::Sym(sym) => {
                    let joined = sym.replace(&Atom::Value(pair[0]), &0.into());
                    joined.replace(&Atom::Value(pair[1]), &flat) != **sym
                }
            };
            let is_yielded = |counter: &Value| {
                self.uses.users(*counter).iter().any(|user| matches!(user, User::Yield(_)))
            };
            let tells_apart = |op: &Op| {
                let mut op = op.clone();
                if let Op::Load { at, .. } | Op::Store { at, .. } | Op::Extract { at, .. } = &mut op
                    && let Some(axis) = place_of(pair, at)
                {
                    at.drain(axis..axis + 2);
                }
                op.operands_mut().iter().any(parts)
            };
            !pair.iter().any(is_yielded) && !kernel.contains(body, tells_apart)
        };
        let spare = Vec::from_iter((1..extents.len()).map(|next| are_one(next - 1)));
        self.need(Axes::Counters(body), extents.len(), |number| spare[number]);
    }
}

/// The first of two neighbouring axes that `at` gives to these counters.
fn place_of(pair: &[Value], at: &[Subscript]) -> Option<usize> {
    let points = [0, 1].map(|number| Subscript::Point(pair[number].into()));
    at.windows(2).position(|each| each == points)
}

/// If `op` carries a reduction on to the axis before, as in `sum(x, axis=(2, 3))`: the boundary between the two.
fn continued(kernel: &Kernel, op: &Op) -> Option<Boundary> {
    let Op::Reduce(outer) = op else { return None };
    let Op::Reduce(inner) = kernel.definition(outer.value)? else { return None };
    let is_one = (inner.kind, inner.axis, None) == (outer.kind, outer.axis + 1, outer.times)
        && !matches!(inner.kind, ReduceKind::ArgMax | ReduceKind::ArgMin);
    is_one.then_some((Axes::Tile(inner.value), outer.axis))
}

/// The boundaries that go.
struct Joined(FxHashSet<Boundary>);

impl Joined {
    /// Cuts what each axis has into what each joined axis has.
    fn runs<'a, T>(&self, axes: Axes, items: &'a [T]) -> impl Iterator<Item = &'a [T]> {
        let ends = (1..=items.len()).filter(move |end| !self.0.contains(&(axes, end - 1)));
        ends.scan(0, |start, end| Some(&items[std::mem::replace(start, end)..end]))
    }

    fn shape(&self, axes: Axes, shape: &[Sym]) -> Vec<Sym> {
        self.runs(axes, shape).map(Sym::product).collect()
    }

    fn renumber(&self, axes: Axes, axis: usize) -> usize {
        (0..axis).filter(|&before| !self.0.contains(&(axes, before))).count()
    }

    fn subscripts(&self, axes: Axes, at: &[Subscript]) -> Vec<Subscript> {
        let join = |run: &[Subscript]| match run {
            [only] | [.., only @ Subscript::Point(_)] => only.clone(),
            _ => Subscript::prefix(Sym::product(&Subscript::shape(run))),
        };
        self.runs(axes, at).map(join).collect()
    }

    fn rewrite(&self, source: &Kernel) -> Kernel {
        let mut kernel = source.clone();
        for (param, data) in &mut kernel.params {
            data.ty.shape = self.shape(Axes::Tensor(param), &data.ty.shape);
        }
        // Of each run of counters the last remains, and the others are 0.
        let mut dropped = FxHashSet::default();
        for (block, data) in &mut kernel.blocks {
            let runs = Vec::from_iter(self.runs(Axes::Counters(block), &source[block].params));
            data.params = runs.iter().map(|run| run[run.len() - 1]).collect();
            dropped.extend(
                runs.iter().flat_map(|run| &run[..run.len() - 1]).map(|&it| Atom::Value(it)),
            );
        }
        let zeroed = |atom: &Atom| dropped.contains(atom).then(Sym::default);
        let (source, mut kernel) = (&substituted(source, zeroed), substituted(&kernel, zeroed));
        source.walk(source.body, &mut |inst| {
            let op = self.op(&kernel, source, inst);
            if let ([result], []) = (&source[inst].results[..], &op.blocks()[..]) {
                kernel.values[*result].ty = kernel.result_types(&op).remove(0);
            }
            kernel.insts[inst].op = op;
        });
        kernel
    }

    /// `kernel` has the new types of its operands.
    fn op(&self, kernel: &Kernel, source: &Kernel, inst: Inst) -> Op {
        let mut op = source[inst].op.clone();
        let is_done = continued(source, &op).is_some_and(|boundary| self.0.contains(&boundary));
        match &mut op {
            Op::Load { tensor, at } | Op::Store { tensor, at, .. } => {
                *at = self.subscripts(Axes::Tensor(*tensor), at);
            }
            Op::Extract { tile, at } => *at = self.subscripts(Axes::Tile(*tile), at),
            Op::Broadcast { value, axes, shape } => {
                let own = Axes::Tile(source[inst].results[0]);
                let runs = self.runs(Axes::Tile(*value), axes);
                *axes = runs.map(|run| self.renumber(own, run[0])).collect();
                *shape = self.shape(own, shape);
            }
            Op::Reduce(reduce) if is_done => {
                let at = Subscript::whole(&kernel.ty(reduce.value).shape);
                return Op::Extract { tile: reduce.value, at };
            }
            Op::Reduce(reduce) => {
                reduce.axis = self.renumber(Axes::Tile(reduce.value), reduce.axis)
            }
            Op::Parallel { extents, body } => *extents = self.shape(Axes::Counters(*body), extents),
            _ => {}
        }
        op
    }
}
