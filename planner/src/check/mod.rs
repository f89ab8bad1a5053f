//! Checks a resolved plan by following it, with no regard to how it was made.
//!
//! It confirms that:
//! - a packet holds several programs only if they are independent and their tiles have one shape;
//! - every store, check, loop and branch runs exactly once, with stores and checks each in order;
//! - every scalar exists before its use;
//! - a temporary has the right type for each value that it holds, and still holds it when it is read;
//! - an inlined load sees the stores that come before it, and none that come after;
//! - no point of a stage reads or writes what another point of it writes;
//! - the loops of a stage visit each point once, and keep the order of its reductions;
//! - a pipeline gives each program its own temporaries' values, and the first fault.

pub(crate) mod graph;
mod nest;
pub(crate) mod npu;
mod pipeline;

use crate::schedule::{Schedule, Sink, Stage, Step, Temp};
use crate::{Analysed, Phase, Problem, Resolved, Variant};
use rustc_hash::{FxHashMap, FxHashSet};
use tilex_xir::analysis::{Independence, Relation, User, relation};
use tilex_xir::ir::{Block, IndexMap, Inst, Op, Param, Subscript, Value};

/// A fault in the planner, not in the user's kernel.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the plan checker refuses the phase at {phase}: {reason}")]
pub struct CheckError {
    pub phase: String,
    pub reason: String,
}

type Checked = Result<(), String>;

fn require(holds: bool, reason: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { Err(reason()) }
}

pub fn check(problem: &Problem, resolved: &Resolved) -> Result<(), CheckError> {
    for (phase, plan) in problem.phases.iter().zip(&resolved.phases) {
        for variant in &plan.variants {
            check_variant(problem, phase, variant)
                .map_err(|reason| CheckError { phase: phase.key.clone(), reason })?;
        }
    }
    Ok(())
}

fn check_variant(problem: &Problem, phase: &Phase, variant: &Variant) -> Checked {
    let (schedule, choice) = (&variant.schedule, &variant.choice);
    let is_packed = choice.width != choice.local_lanes;
    if is_packed || choice.collapse || choice.grain.is_some() {
        require(matches!(phase.independence, Independence::Proven), || {
            "programs that may conflict run together".into()
        })?;
    }
    if let Some((pipeline, joined)) = &variant.pipeline {
        pipeline::check(problem, phase, variant, pipeline)?;
        nest::check(problem, variant, &pipeline.joined, joined)?;
    }
    check_schedule(problem, phase, schedule, is_packed)?;
    nest::check_programs(problem, phase, variant)
}

/// `is_packed` says that several programs run as one.
fn check_schedule(
    problem: &Analysed,
    phase: &Phase,
    schedule: &Schedule,
    is_packed: bool,
) -> Checked {
    let (kernel, mut ragged, mut stores) = (problem.kernel, false, Vec::new());
    kernel.walk(phase.body, &mut |inst| {
        let mut lengths = kernel[inst].results.iter().flat_map(|&result| &kernel.ty(result).shape);
        ragged |= lengths.any(|length| phase.varying.sym(length));
        stores.extend(matches!(kernel[inst].op, Op::Store { .. }).then_some(inst));
    });
    require(!(is_packed && ragged), || "tiles of different shapes share a packet".into())?;
    for (&value, &buffer) in &schedule.buffers {
        let (ty, temp) = (kernel.ty(value), &schedule.temps[buffer]);
        let capacity: Option<Vec<_>> =
            ty.shape.iter().map(|length| problem.facts.capacity(length)).collect();
        require(ty.dtype == temp.dtype && capacity.as_ref() == Some(&temp.capacity), || {
            format!("{value} does not fit {buffer}")
        })?;
    }
    let scalars = kernel[phase.body].params.iter().copied().collect();
    Checker { problem, schedule, stores, stores_done: 0, scalars, holds: FxHashMap::default() }
        .block(phase.body, &schedule.steps)
}

#[derive(Clone, Copy, PartialEq)]
enum Memory {
    Tensor(Param),
    Temp(Temp),
}

struct Touch {
    memory: Memory,
    map: IndexMap,
}

struct Checker<'a> {
    problem: &'a Analysed<'a>,
    schedule: &'a Schedule,
    /// In the order of the text, of which the first `stores_done` have run.
    stores: Vec<Inst>,
    stores_done: usize,
    scalars: FxHashSet<Value>,
    holds: FxHashMap<Temp, Value>,
}

impl Checker<'_> {
    fn position(&self, inst: Inst) -> u32 {
        self.problem.uses.position(User::Inst(inst))
    }

    fn block(&mut self, block: Block, steps: &[Step]) -> Checked {
        let kernel = self.problem.kernel;
        let mut ran = Vec::new();
        for step in steps {
            match step {
                Step::Scalar { inst, .. } => {
                    match kernel[*inst].results[..] {
                        [result] => self.compute(
                            result,
                            User::Inst(*inst),
                            true,
                            &mut FxHashSet::default(),
                            &mut Vec::new(),
                        )?,
                        _ => self.has_scalars(*inst)?,
                    }
                    self.scalars.extend(&kernel[*inst].results);
                    ran.push(*inst);
                }
                Step::Stage(stage) => self.stage(stage, block, &mut ran)?,
                Step::Product { inst, .. } => self.product(*inst, block)?,
                Step::For { inst, body, swaps, .. } => {
                    self.for_loop(*inst, body, swaps)?;
                    ran.push(*inst);
                }
                Step::If { inst, then, otherwise } => {
                    self.branch(*inst, [then, otherwise])?;
                    ran.push(*inst);
                }
            }
        }
        let in_order = |test: &dyn Fn(&Op) -> bool| {
            let chosen =
                |inst: &&Inst| test(&kernel[**inst].op) || !kernel[**inst].op.blocks().is_empty();
            ran.iter().filter(chosen).eq(kernel[block].insts.iter().filter(chosen))
        };
        require(in_order(&|op| matches!(op, Op::Store { .. })), || {
            format!("the stores of {block} are missing or out of order")
        })?;
        require(in_order(&|op| matches!(op, Op::Check(_))), || {
            format!("the checks of {block} are missing or out of order")
        })
    }

    fn has_scalars(&self, inst: Inst) -> Checked {
        let kernel = self.problem.kernel;
        let uses = kernel[inst].op.uses();
        uses.into_iter()
            .filter(|&value| kernel.ty(value).is_scalar())
            .try_for_each(|value| self.has(value))
    }

    /// Whether a scalar has been computed, or a tile is in its buffer.
    fn has(&self, value: Value) -> Checked {
        let is_there = match self.schedule.buffers.get(&value) {
            Some(buffer) => self.holds.get(buffer) == Some(&value),
            None => {
                self.scalars.contains(&value)
                    || self.problem.uses.defining_block(value) == self.problem.kernel.body
            }
        };
        require(is_there, || format!("{value} is not there when it is needed"))
    }

    /// Follows the computation of `root` for `user`, noting what it reads.
    fn compute(
        &self,
        root: Value,
        user: User,
        from_operands: bool,
        done: &mut FxHashSet<(Value, IndexMap)>,
        reads: &mut Vec<Touch>,
    ) -> Checked {
        let kernel = self.problem.kernel;
        let mut work = vec![(root, IndexMap::identity(&kernel.ty(root).shape))];
        while let Some(item) = work.pop() {
            if !done.insert(item.clone()) {
                continue;
            }
            let (value, map) = item;
            let buffer = self.schedule.buffers.get(&value);
            if (buffer.is_some() || kernel.ty(value).is_scalar())
                && !(from_operands && value == root)
            {
                self.has(value)?;
                reads.extend(buffer.map(|&buffer| Touch { memory: Memory::Temp(buffer), map }));
                continue;
            }
            let inst = kernel[value].inst.ok_or_else(|| format!("{value} has no buffer"))?;
            self.has_scalars(inst)?;
            let op = &kernel[inst].op;
            match op {
                Op::Const(_) | Op::Arg(_) | Op::Size(_) | Op::Iota(_) | Op::Blank(_) => {}
                Op::Map(_, args) => work.extend(args.iter().map(|&arg| (arg, map.clone()))),
                &Op::Broadcast { value: tile, .. } | &Op::Extract { tile, .. } => {
                    work.push((tile, map.through(kernel, op)))
                }
                Op::Reshape(reshape) => work.push((reshape.tile, map.through(kernel, op))),
                &Op::Lookup { tile, positions, .. } => {
                    work.extend([(tile, map.through(kernel, op)), (positions, map)])
                }
                Op::Load { tensor, .. } => {
                    let read =
                        Touch { memory: Memory::Tensor(*tensor), map: map.through(kernel, op) };
                    if !kernel.is_constant(*tensor) {
                        self.is_current(inst, &read, user)?;
                    }
                    reads.push(read);
                }
                _ => return Err(format!("{value} cannot stream")),
            }
        }
        Ok(())
    }

    fn relation(&self, access: &Touch, write: &Touch) -> Relation {
        let overlaps = match (access.memory, write.memory) {
            (Memory::Tensor(read), Memory::Tensor(written)) => {
                self.problem.kernel.aliases(read, written)
            }
            (read, written) => read == written,
        };
        if overlaps {
            relation(&self.problem.facts, &access.map.at, &write.map.at)
        } else {
            Relation::Disjoint
        }
    }

    fn store_touch(&self, store: Inst) -> Touch {
        let Op::Store { tensor, at, .. } = &self.problem.kernel[store].op else {
            unreachable!("a store")
        };
        Touch { memory: Memory::Tensor(*tensor), map: IndexMap::new(at.clone()) }
    }

    /// Whether memory is now as it was at `load`, as far as `read` goes.
    fn is_current(&self, load: Inst, read: &Touch, user: User) -> Checked {
        let Analysed { kernel, uses, .. } = self.problem;
        let count_before =
            |position: u32| self.stores.partition_point(|&store| self.position(store) < position);
        let due = count_before(self.position(load));
        let loops = uses.enclosing(user).filter(|&(_, owner)| {
            matches!(kernel[owner].op, Op::For { .. }) && self.position(owner) > self.position(load)
        });
        let end_of_loops = loops.map(|(body, _)| count_before(uses.span(body).end)).max();
        let may_have_run = self.stores_done.max(end_of_loops.unwrap_or(0));
        // A relation holds within one trip, and other trips take other parts of the load.
        let at = match &kernel[load].op {
            Op::Load { at, .. } if end_of_loops.is_some() => at,
            _ => &read.map.at,
        };
        let read = &Touch { map: IndexMap::new(at.clone()), ..*read };
        let differing = &self.stores[due.min(self.stores_done)..due.max(may_have_run)];
        let is_clean = differing
            .iter()
            .all(|&store| self.relation(read, &self.store_touch(store)) == Relation::Disjoint);
        require(is_clean, || {
            format!("{} would be loaded on the wrong side of a store", kernel[load].results[0])
        })
    }

    fn stage(&mut self, stage: &Stage, block: Block, ran: &mut Vec<Inst>) -> Checked {
        let kernel = self.problem.kernel;
        let (mut done, mut reads, mut writes, mut held) =
            (FxHashSet::default(), Vec::new(), Vec::new(), Vec::new());
        let buffer = |value: Value| {
            self.schedule
                .buffers
                .get(&value)
                .copied()
                .ok_or_else(|| format!("{value} has no buffer"))
        };
        let into = |temp, at| Touch { memory: Memory::Temp(temp), map: IndexMap::new(at) };
        for &sink in &stage.sinks {
            let operands = match sink {
                Sink::Snapshot(value) | Sink::Copy { value, .. } => {
                    let to = if let Sink::Copy { to, .. } = sink { to } else { buffer(value)? };
                    writes.push(into(to, Subscript::whole(&stage.shape)));
                    held.push((to, value));
                    vec![value]
                }
                Sink::Insert(inst) | Sink::Store(inst) | Sink::Reduce(inst) | Sink::Check(inst) => {
                    self.has_scalars(inst)?;
                    ran.push(inst);
                    let result = kernel[inst]
                        .results
                        .first()
                        .copied()
                        .filter(|&result| !kernel.ty(result).is_scalar());
                    held.extend(
                        result
                            .map(|result| buffer(result).map(|buffer| (buffer, result)))
                            .transpose()?,
                    );
                    match (&kernel[inst].op, result) {
                        (Op::Store { value, .. }, _) => {
                            writes.push(self.store_touch(inst));
                            vec![*value]
                        }
                        (Op::Insert { tile, at, value }, Some(result)) => {
                            require(self.holds.get(&buffer(result)?) == Some(tile), || {
                                format!("{result} does not start from {tile}")
                            })?;
                            writes.push(into(buffer(result)?, at.clone()));
                            vec![*value]
                        }
                        (op, _) => op.uses(),
                    }
                }
            };
            for value in operands {
                require(kernel.ty(value).shape == stage.shape, || {
                    format!("{value} is in a stage of another shape")
                })?;
                self.compute(
                    value,
                    User::Yield(block),
                    matches!(sink, Sink::Snapshot(_)),
                    &mut done,
                    &mut reads,
                )?;
            }
        }
        for (index, write) in writes.iter().enumerate() {
            let is_safe = |touch: &Touch| match self.relation(touch, write) {
                Relation::Disjoint => true,
                Relation::Same => touch.map.is_in_step(),
                Relation::Unknown => false,
            };
            require(reads.iter().chain(&writes[..index]).all(is_safe), || {
                "the points of a stage interfere".into()
            })?;
        }
        self.holds.extend(held);
        self.stores_done +=
            stage.sinks.iter().filter(|sink| matches!(sink, Sink::Store(_))).count();
        self.scalars.extend(stage.reductions(kernel).map(|(inst, _)| kernel[inst].results[0]));
        Ok(())
    }

    fn product(&mut self, inst: Inst, block: Block) -> Checked {
        let (data, mut reads) = (&self.problem.kernel[inst], Vec::new());
        for operand in data.op.uses() {
            self.compute(
                operand,
                User::Yield(block),
                false,
                &mut FxHashSet::default(),
                &mut reads,
            )?;
        }
        let buffer = *self
            .schedule
            .buffers
            .get(&data.results[0])
            .ok_or_else(|| format!("{inst} has no buffer"))?;
        require(reads.iter().all(|read| read.memory != Memory::Temp(buffer)), || {
            format!("{inst} overwrites its operand")
        })?;
        self.holds.insert(buffer, data.results[0]);
        Ok(())
    }

    /// Checks that each of `values` is ready to become the matching one of `receivers`.
    fn hand_over(&mut self, values: &[Value], receivers: &[Value]) -> Checked {
        for (&value, receiver) in values.iter().zip(receivers) {
            match self.schedule.buffers.get(receiver) {
                Some(buffer) => require(self.holds.get(buffer) == Some(&value), || {
                    format!("{value} does not reach {receiver}")
                })?,
                None => {
                    require(self.problem.kernel.ty(value).is_scalar(), || {
                        format!("{receiver} has no buffer")
                    })?;
                    self.has(value)?;
                }
            }
        }
        Ok(())
    }

    fn receive(&mut self, values: &[Value]) {
        for &value in values {
            match self.schedule.buffers.get(&value) {
                Some(&buffer) => self.holds.extend([(buffer, value)]),
                None => self.scalars.extend([value]),
            }
        }
    }

    fn for_loop(&mut self, inst: Inst, steps: &[Step], swaps: &[(Temp, Temp)]) -> Checked {
        let kernel = self.problem.kernel;
        let Op::For { carried, body, .. } = &kernel[inst].op else {
            return Err(format!("{inst} is not a loop"));
        };
        let (params, results) = (&kernel[*body].params, &kernel[inst].results);
        self.has_scalars(inst)?;
        self.hand_over(carried, &params[1..])?;
        self.hand_over(carried, results)?;
        // From the second trip on, what the body overwrites is gone.
        kernel.walk(*body, &mut |inner| {
            for buffer in
                kernel[inner].results.iter().filter_map(|result| self.schedule.buffers.get(result))
            {
                self.holds.remove(buffer);
            }
        });
        self.receive(params);
        let entering = self.holds.clone();
        self.block(*body, steps)?;
        let swapped: Vec<_> =
            swaps.iter().filter_map(|(to, from)| Some((*to, *self.holds.get(from)?))).collect();
        self.holds.extend(swapped);
        self.hand_over(&kernel[*body].yields, &params[1..])?;
        let is_kept = |(temp, value): (&Temp, &Value)| {
            params.contains(value) || self.holds.get(temp) == Some(value)
        };
        require(entering.iter().all(is_kept), || {
            format!("the loop {inst} overwrites a value from outside it")
        })?;
        self.holds = entering;
        self.receive(results);
        Ok(())
    }

    fn branch(&mut self, inst: Inst, steps: [&Vec<Step>; 2]) -> Checked {
        let kernel = self.problem.kernel;
        self.has_scalars(inst)?;
        let entering = self.holds.clone();
        let mut kept = entering.clone();
        for (block, steps) in kernel[inst].op.blocks().into_iter().zip(steps) {
            self.holds = entering.clone();
            self.block(block, steps)?;
            self.hand_over(&kernel[block].yields, &kernel[inst].results)?;
            kept.retain(|temp, value| self.holds.get(temp) == Some(value));
        }
        self.holds = kept;
        self.receive(&kernel[inst].results);
        Ok(())
    }
}
