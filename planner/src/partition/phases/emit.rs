//! Writes out the phases of a schedule.

use super::outline::Outline;
use super::schedule::{Phase, Programs, Task};
use super::slice::{Pick, Slice};
use crate::partition::writer::Writer;
use rustc_hash::{FxHashMap, FxHashSet};
use tilex_abi::{DType, Scalar};
use tilex_xir::analysis::{End, Facts};
use tilex_xir::elementwise::Elementwise;
use tilex_xir::ir::*;
use tilex_xir::sym::Sym;
use tilex_xir::transform::{Copier, Rewrite};

pub(super) fn emit(source: &Kernel, facts: &Facts, outline: &Outline, phases: &[Phase]) -> Kernel {
    let mut copier = Copier::new(source);
    let mut emitter = Emitter {
        facts,
        scratch: FxHashMap::default(),
        names: source.params.values().map(|param| param.name.clone()).collect(),
        counters: Vec::new(),
        coordinates: Vec::new(),
        slices: FxHashMap::default(),
        places: FxHashMap::default(),
    };
    for &inst in &outline.launch_scalars {
        copier.copy(inst, &mut emitter);
    }
    let mut guards: Vec<Value> = Vec::new();
    for branch in &outline.branches {
        let mut guard = copier.values[&branch.condition];
        if !branch.is_then {
            guard = copier.builder.map(Elementwise::Not, &[guard]);
        }
        if let Some(parent) = branch.parent {
            guard = copier.builder.map(Elementwise::And, &[guards[parent], guard]);
        }
        guards.push(guard);
    }
    for phase in phases {
        emitter.phase(&mut copier, phase, phase.guard.map(|guard| guards[guard]));
    }
    copier.builder.finish()
}

/// The maps are keyed by the source's values.
struct Emitter<'a> {
    facts: &'a Facts,
    scratch: FxHashMap<Value, Param>,
    /// The names that parameters have taken.
    names: FxHashSet<String>,
    /// The rest is about the current phase.
    counters: Vec<Value>,
    /// What each counter picks.
    coordinates: Vec<Subscript>,
    /// The copier holds the whole values.
    slices: FxHashMap<(Value, Slice), Value>,
    places: FxHashMap<Value, (Param, Vec<Subscript>)>,
}

impl Emitter<'_> {
    fn phase(&mut self, copier: &mut Copier<'_>, phase: &Phase, guard: Option<Value>) {
        copier.builder.site = phase.site;
        let mut extents: Vec<Sym> = phase.extents.iter().map(|extent| copier.sym(extent)).collect();
        if let (Some(guard), Some(first)) = (guard, extents.first_mut()) {
            let factor = copier.builder.map(Elementwise::Cast(DType::I64), &[guard]);
            *first = &*first * &copier.builder.facts().exact(factor);
        }
        self.counters = copier.builder.open(&extents, &[]);
        self.coordinates =
            self.counters.iter().map(|&each| Subscript::Point(each.into())).collect();
        if let (Some((len, band)), Some(&counter)) = (&phase.banded, self.counters.last()) {
            let start = &Sym::from(counter) * band;
            let len = copier.builder.facts().min(band.clone(), copier.sym(len) - &start);
            self.coordinates[extents.len() - 1] = Subscript::Range { start, step: 1.into(), len };
        }
        (self.slices, self.places) = Default::default();

        // With no extent to multiply, the guard is a branch.
        let condition = guard.filter(|_| extents.is_empty());
        if condition.is_some() {
            copier.builder.open(&[], &[]);
        }
        phase.tasks.iter().for_each(|task| self.task(copier, task));
        if let Programs::Explicit(body) = phase.programs {
            for (&counter, &copy) in copier.source[body].params.iter().zip(&self.counters) {
                copier.bind(counter, copy);
            }
            copier.insts(body, self);
        }
        let builder = &mut copier.builder;
        builder.site = phase.site;
        if let Some(condition) = condition {
            let then = builder.close(Vec::new());
            builder.open(&[], &[]);
            let otherwise = builder.close(Vec::new());
            builder.push(Op::If { condition, then, otherwise });
        }
        copier.close_programs(extents, phase.site);
    }

    fn task(&mut self, copier: &mut Copier<'_>, task: &Task) {
        let source = copier.source;
        let inst = match task {
            Task::Store(inst, _) | Task::Run(inst) => *inst,
            Task::Compute(value, _)
            | Task::Locate(value)
            | Task::LocateSpilled(value)
            | Task::Fetch(value, _)
            | Task::Spill(value, _) => source[*value].inst.expect("a statement defines it"),
        };
        copier.builder.site = source[inst].site;
        match (task, &source[inst].op) {
            (Task::Compute(value, slice), op) => {
                let copy = self.compute(copier, op, slice);
                self.bind(copier, *value, slice, copy);
            }
            (Task::Locate(value), op) => {
                self.places.insert(*value, self.place(copier, op).expect("it is a load"));
            }
            (Task::LocateSpilled(value), _) => {
                self.places.insert(*value, (self.scratch[value], whole(copier, *value)));
            }
            (Task::Fetch(value, slice), _) => {
                let at = slice.narrow(&whole(copier, *value), &self.coordinates);
                let copy = match self.places.get(value) {
                    Some(&(tensor, _)) => {
                        let loaded = copier.builder.value(Op::Load { tensor, at });
                        self.restore_bounds(copier, *value, loaded)
                    }
                    None => copier.builder.value(Op::Extract { tile: copier.values[value], at }),
                };
                self.bind(copier, *value, slice, copy);
            }
            (Task::Spill(value, slice), _) => {
                let tensor = self.new_scratch(copier, *value);
                let at = slice.narrow(&whole(copier, *value), &self.coordinates);
                let value = self.get(copier, *value, slice);
                copier.builder.push(Op::Store { tensor, at, value });
            }
            (Task::Store(_, slice), Op::Store { tensor, at, value }) => {
                let at = slice.narrow(&copier.subscripts(at), &self.coordinates);
                let value = self.get(copier, *value, slice);
                copier.builder.push(Op::Store { tensor: *tensor, at, value });
            }
            (Task::Store(..) | Task::Run(_), _) => self.inst(copier, inst),
        }
    }

    fn get(&self, copier: &Copier<'_>, value: Value, slice: &Slice) -> Value {
        if slice.is_whole() { copier.values[&value] } else { self.slices[&(value, slice.clone())] }
    }

    fn bind(&mut self, copier: &mut Copier<'_>, value: Value, slice: &Slice, copy: Value) {
        if slice.is_whole() {
            return copier.bind(value, copy);
        }
        if let Some(name) = &copier.source[value].name {
            copier.builder.name(copy, name);
        }
        self.slices.insert((value, slice.clone()), copy);
    }

    /// Where in memory the result of `op` lies, if it does.
    fn place(&self, copier: &Copier<'_>, op: &Op) -> Option<(Param, Vec<Subscript>)> {
        match op {
            Op::Load { tensor, at } => Some((*tensor, copier.subscripts(at))),
            Op::Extract { tile, at } => {
                let (tensor, outer) = self.places.get(tile)?;
                Some((*tensor, Subscript::compose(outer, &copier.subscripts(at))))
            }
            _ => None,
        }
    }

    fn compute(&self, copier: &mut Copier<'_>, op: &Op, slice: &Slice) -> Value {
        let op = match (op, slice.of_operands(copier.source, op)) {
            (Op::Map(function, args), Some(part)) => {
                Op::Map(*function, args.iter().map(|&arg| self.get(copier, arg, &part)).collect())
            }
            (Op::Broadcast { value, axes, shape }, Some(part)) => Op::Broadcast {
                value: self.get(copier, *value, &part),
                axes: part.remaining(axes).map(|&axis| slice.renumber(axis)).collect(),
                shape: Subscript::shape(
                    &slice.narrow(&copier.subscripts(&Subscript::whole(shape)), &self.coordinates),
                ),
            },
            (Op::Reduce(reduce), Some(part)) => Op::Reduce(Reduce {
                value: self.get(copier, reduce.value, &part),
                times: reduce.times.map(|times| self.get(copier, times, &part)),
                axis: part.renumber(reduce.axis),
                ..*reduce
            }),
            (Op::Reshape(reshape), Some(part)) => {
                let (first, lengths) = (
                    part.renumber(reshape.axes.start),
                    Vec::from_iter(reshape.lengths.iter().map(|length| copier.sym(length))),
                );
                let taken = Slice(slice.0[reshape.made()].to_vec())
                    .narrow(&Subscript::whole(&lengths), &self.coordinates);
                let (tile, axes) =
                    (self.get(copier, reshape.tile, &part), first..first + reshape.axes.len());
                let mut w = Writer { b: &mut copier.builder, is_in_program: true };
                let whole = w.b.value(Op::Reshape(Reshape { tile, axes, lengths }));
                let mut at = Subscript::whole(&w.shape(whole));
                at.splice(first..first + taken.len(), taken);
                return w.part(whole, &at);
            }
            (Op::Extract { tile, .. }, Some(part)) => return self.get(copier, *tile, &part),
            _ if let Some((tensor, at)) = self.place(copier, op) => {
                Op::Load { tensor, at: slice.narrow(&at, &self.coordinates) }
            }
            (Op::Extract { tile, at }, _) => Op::Extract {
                tile: copier.values[tile],
                at: slice.narrow(&copier.subscripts(at), &self.coordinates),
            },
            (Op::Iota(_), _) => match slice.0[0] {
                Pick::Whole => copier.op(op),
                Pick::Program(coordinate) => return self.counters[coordinate],
                Pick::Band(coordinate) => {
                    return copier.builder.positions_of(&self.coordinates[coordinate]);
                }
                Pick::Fixed(position) => Op::Const(Scalar::int(DType::I64, position)),
            },
            _ => copier.op(op),
        };
        copier.builder.value(op)
    }

    fn new_scratch(&mut self, copier: &mut Copier<'_>, value: Value) -> Param {
        let ValueData { ty, name, .. } = &copier.source[value];
        let capacity = |len: &Sym| {
            let capacity = self.facts.capacity(len).expect("a verified length has a capacity");
            self.facts.max(capacity, 0.into())
        };
        let ty = Type { dtype: ty.dtype, shape: ty.shape.iter().map(capacity).collect() };
        let mut name = name.clone().unwrap_or_else(|| "spill".to_owned());
        while !self.names.insert(name.clone()) {
            name = format!("{name}.{}", self.scratch.len());
        }
        let tensor = copier.builder.scratch(name, ty);
        self.scratch.insert(value, tensor);
        tensor
    }

    /// Clamps the reloaded `copy` of an integer scalar to the bounds it had. That changes nothing
    /// but what the range analysis knows, so lengths that depend on it keep their capacity.
    fn restore_bounds(&self, copier: &mut Copier<'_>, value: Value, mut copy: Value) -> Value {
        let ty = copier.source.ty(value);
        if !ty.is_scalar() || !ty.dtype.is_integer() {
            return copy;
        }
        for (end, clamp, loosest) in [
            (End::High, Elementwise::Minimum, ReduceKind::Min),
            (End::Low, Elementwise::Maximum, ReduceKind::Max),
        ] {
            let bound = self.facts.bound(&value.into(), end, &|_| true);
            let Some(bound) = bound.filter(|bound| self.facts.is_moderate(bound)) else { continue };
            let op = match bound.as_constant().map(|bound| (bound, Scalar::int(ty.dtype, bound))) {
                Some((bound, narrow))
                    if narrow.as_i64() == bound && narrow != loosest.identity(ty.dtype) =>
                {
                    Op::Const(narrow)
                }
                None if ty.dtype == DType::I64 => Op::Size(bound),
                _ => continue,
            };
            let bound = copier.builder.value(op);
            copy = copier.builder.map(clamp, &[copy, bound]);
        }
        copy
    }

    /// Emits one ordered loop for each counter, around `body`.
    fn ordered(&mut self, copier: &mut Copier<'_>, extents: &[Sym], body: Block) {
        let site = copier.builder.site;
        let counts: Vec<Sym> = extents.iter().map(|extent| copier.sym(extent)).collect();
        for (count, &counter) in counts.iter().zip(&copier.source[body].params) {
            let copy = copier.builder.open(std::slice::from_ref(count), &[])[0];
            copier.bind(counter, copy);
        }
        copier.insts(body, self);
        copier.builder.site = site;
        for count in counts.into_iter().rev() {
            let body = copier.builder.close(Vec::new());
            copier.builder.push(Op::For { count, carried: Vec::new(), body });
        }
    }
}

impl Rewrite for Emitter<'_> {
    fn inst(&mut self, copier: &mut Copier<'_>, inst: Inst) {
        let data = &copier.source[inst];
        match &data.op {
            Op::Parallel { extents, body } => self.ordered(copier, extents, *body),
            Op::Extract { .. } if let Some((tensor, at)) = self.place(copier, &data.op) => {
                let copy = copier.builder.value(Op::Load { tensor, at });
                copier.bind(data.results[0], copy);
            }
            _ => copier.copy(inst, self),
        }
    }
}

/// Subscripts that take all of a value of the source.
fn whole(copier: &Copier<'_>, value: Value) -> Vec<Subscript> {
    copier.subscripts(&Subscript::whole(&copier.source.ty(value).shape))
}
