//! Builds a phase's schedule in one pass over its instructions.

use super::buffers::Allocator;
use super::footprint::{Seen, Tracer};
use super::open_stage::{Entry, OpenStage};
use super::{Access, Footprint, Place, Schedule, Sink, Step, Temp, can_inline};
use crate::{Analysed, Phase};
use rustc_hash::FxHashSet;
use tilex_xir::analysis::{Relation, User};
use tilex_xir::ir::{Block, Check, Inst, Op, Site, Subscript, Value};

/// How many values the stages may compute in all, for each instruction of the kernel.
const RECOMPUTATION_FACTOR: usize = 400;
/// A load with more stores than this before its use is not worth proving safe.
const MAX_STORES_CROSSED: usize = 32;

/// A value that cannot be inlined, because what it reads is overwritten at `site` before its use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hazard {
    pub value: Value,
    pub site: Site,
}

#[derive(Debug)]
pub enum Unschedulable {
    Hazards(Vec<Hazard>),
    /// Inlining would repeat so much that the code would outgrow the source.
    Recomputation,
}

/// `fuse` lets a snapshot share its stage with its first users.
pub fn build(
    problem: &Analysed,
    phase: &Phase,
    snapshots: &FxHashSet<Value>,
    fuse: bool,
) -> Result<Schedule, Unschedulable> {
    let kernel = problem.kernel;
    let mut stores = Vec::new();
    kernel.walk(phase.body, &mut |inst| {
        if let Op::Store { tensor, at, value } = &kernel[inst].op {
            let write = Access::write(Place::Tensor(*tensor), *value, at.clone());
            stores.push((problem.uses.position(User::Inst(inst)), inst, write));
        }
    });
    let mut builder = Builder {
        problem,
        phase,
        allocator: Allocator { problem, snapshots },
        fuse,
        stores,
        budget: RECOMPUTATION_FACTOR * kernel.insts.len(),
        schedule: Schedule::default(),
        open: OpenStage::default(),
        hazards: Vec::new(),
    };
    builder.schedule.steps = builder.block(phase.body)?;
    number_stages(&mut builder.schedule.steps, &mut (0..));
    builder.schedule.tensor_bytes =
        super::prefetch::assign(problem, phase, &mut builder.schedule.steps);
    if builder.hazards.is_empty() {
        Ok(builder.schedule)
    } else {
        Err(Unschedulable::Hazards(builder.hazards))
    }
}

fn number_stages(steps: &mut [Step], numbers: &mut std::ops::RangeFrom<usize>) {
    for step in steps {
        match step {
            Step::Scalar { .. } | Step::Product { .. } => {}
            Step::Stage(stage) => stage.number = numbers.next().expect("they do not end"),
            Step::For { body, .. } => number_stages(body, numbers),
            Step::If { then, otherwise, .. } => {
                [then, otherwise].into_iter().for_each(|branch| number_stages(branch, numbers))
            }
        }
    }
}

type Built<T = ()> = Result<T, Unschedulable>;

struct Builder<'a> {
    problem: &'a Analysed<'a>,
    phase: &'a Phase,
    allocator: Allocator<'a>,
    fuse: bool,
    /// The phase's stores, by position.
    stores: Vec<(u32, Inst, Access)>,
    budget: usize,
    schedule: Schedule,
    open: OpenStage,
    hazards: Vec<Hazard>,
}

impl Builder<'_> {
    fn block(&mut self, block: Block) -> Built<Vec<Step>> {
        let mut steps = Vec::new();
        for &inst in &self.problem.kernel[block].insts {
            self.inst(inst, &mut steps)?;
        }
        self.open.close(&mut steps);
        Ok(steps)
    }

    fn inst(&mut self, inst: Inst, steps: &mut Vec<Step>) -> Built {
        let kernel = self.problem.kernel;
        let (user, result) = (User::Inst(inst), kernel[inst].results.first().copied());
        match (&kernel[inst].op, result) {
            (Op::For { carried, body, .. }, _) => self.for_loop(inst, carried, *body, steps),
            (Op::If { then, otherwise, .. }, _) => self.branch(inst, *then, *otherwise, steps),
            (Op::Store { .. }, _) => self.join(Sink::Store(inst), user, steps),
            (Op::Product(product), Some(result)) => {
                self.open.close(steps);
                let mut footprint = |operand| {
                    let (footprint, _) = self.trace(&[operand], None, &Seen::default())?;
                    self.note_stale_loads(&footprint, user);
                    Ok(footprint)
                };
                let operands = [footprint(product.left)?, footprint(product.right)?];
                self.allocate(result);
                steps.push(Step::Product { inst, operands });
                Ok(())
            }
            (Op::Reduce(_), Some(result)) => {
                if !kernel.ty(result).is_scalar() {
                    self.allocate(result);
                }
                self.join(Sink::Reduce(inst), user, steps)
            }
            (Op::Insert { tile, value, .. }, Some(result)) => {
                let reusable = self.allocator.reusable(
                    &self.schedule,
                    *tile,
                    user,
                    self.problem.uses.position(user),
                );
                // In `t[::-1] = t` the old elements are read while the new ones are written.
                let reusable =
                    reusable.filter(|buffer| self.schedule.buffers.get(value) != Some(buffer));
                let buffer = reusable.unwrap_or_else(|| self.allocate(result));
                self.schedule.buffers.insert(result, buffer);
                if reusable.is_none() {
                    self.alone(&[Sink::Copy { value: *tile, to: buffer }], user, steps)?;
                }
                self.alone(&[Sink::Insert(inst)], user, steps)
            }
            (Op::Check(Check::Divisor(tile)), _) if !kernel.ty(*tile).is_scalar() => {
                self.alone(&[Sink::Check(inst)], user, steps)
            }
            (_, Some(tile)) if self.allocator.snapshots.contains(&tile) => {
                self.allocate(tile);
                if self.fuse {
                    self.join(Sink::Snapshot(tile), user, steps)
                } else {
                    self.alone(&[Sink::Snapshot(tile)], user, steps)
                }
            }
            (_, Some(tile)) if can_inline(kernel, tile) => Ok(()),
            _ => self.scalar(inst, steps),
        }
    }

    fn allocate(&mut self, tile: Value) -> Temp {
        let buffer = self.allocator.fresh(&mut self.schedule, tile);
        self.schedule.buffers.insert(tile, buffer);
        buffer
    }

    /// Runs a scalar instruction ahead of the open stage where it can, so that the stage may grow.
    fn scalar(&mut self, inst: Inst, steps: &mut Vec<Step>) -> Built {
        let data = &self.problem.kernel[inst];
        let result = data.results.first().copied();
        let footprint = match result {
            Some(result) => self.trace(&[result], Some(result), &Seen::default())?.0,
            None => Footprint { scalars: data.op.uses(), ..Footprint::default() },
        };
        if self.open.precedes(self.problem, &footprint) {
            match result {
                Some(result) if footprint.reads.is_empty() => {
                    self.open.defer(Step::Scalar { inst, footprint }, result);
                    return Ok(());
                }
                _ => self.open.close(steps),
            }
        }
        self.note_stale_loads(&footprint, User::Inst(inst));
        steps.push(Step::Scalar { inst, footprint });
        Ok(())
    }

    fn trace(
        &mut self,
        roots: &[Value],
        defined: Option<Value>,
        known: &Seen,
    ) -> Built<(Footprint, Seen)> {
        let tracer = Tracer { kernel: self.problem.kernel, buffers: &self.schedule.buffers, known };
        let (footprint, seen) =
            tracer.trace(roots, defined, self.budget).ok_or(Unschedulable::Recomputation)?;
        self.budget -= seen.len();
        Ok((footprint, seen))
    }

    /// What `sink` would add to the open stage.
    fn entry(&mut self, sink: Sink, user: User) -> Built<Entry> {
        let kernel = self.problem.kernel;
        let whole = |temp, value| {
            Access::write(Place::Temp(temp), value, Subscript::whole(&kernel.ty(value).shape))
        };
        let (roots, write) = match sink {
            Sink::Snapshot(value) => {
                (vec![value], Some(whole(self.schedule.buffers[&value], value)))
            }
            Sink::Copy { value, to } => (vec![value], Some(whole(to, value))),
            Sink::Insert(inst) | Sink::Store(inst) | Sink::Reduce(inst) | Sink::Check(inst) => {
                match &kernel[inst].op {
                    Op::Store { tensor, at, value } => (
                        vec![*value],
                        Some(Access::write(Place::Tensor(*tensor), *value, at.clone())),
                    ),
                    Op::Insert { at, value, .. } => {
                        let buffer = self.schedule.buffers[&kernel[inst].results[0]];
                        (vec![*value], Some(Access::write(Place::Temp(buffer), *value, at.clone())))
                    }
                    op => (op.uses(), None),
                }
            }
        };
        let defined = if let Sink::Snapshot(value) = sink { Some(value) } else { None };
        let known = std::mem::take(&mut self.open.seen);
        let (mut footprint, seen) = self.trace(&roots, defined, &known)?;
        self.open.seen = known;
        if let Sink::Store(inst) | Sink::Insert(inst) = sink {
            let uses = kernel[inst].op.uses();
            footprint.scalars.extend(uses.into_iter().filter(|&used| kernel.ty(used).is_scalar()));
        }
        Ok(Entry { sink, user, shape: kernel.ty(roots[0]).shape.clone(), footprint, seen, write })
    }

    /// Adds `sink` to the open stage, or else to a new one.
    fn join(&mut self, sink: Sink, user: User, steps: &mut Vec<Step>) -> Built {
        let mut entry = self.entry(sink, user)?;
        if !self.open.stage.sinks.is_empty() && !self.open.accepts(self.problem, &entry) {
            self.open.close(steps);
            entry = self.entry(sink, user)?;
        }
        self.note_stale_loads(&entry.footprint, user);
        self.note_overwritten_reads(&entry, entry.write.as_slice());
        self.open.add(self.problem, entry);
        Ok(())
    }

    /// Runs `sinks` as if all read before any wrote, in stages that nothing else shares.
    fn alone(&mut self, sinks: &[Sink], user: User, steps: &mut Vec<Step>) -> Built {
        self.open.close(steps);
        let mut entries =
            sinks.iter().map(|&sink| self.entry(sink, user)).collect::<Built<Vec<_>>>()?;
        let writes: Vec<Access> = entries.iter().filter_map(|entry| entry.write.clone()).collect();
        entries.sort_by(|a, b| a.shape.cmp(&b.shape));
        for entry in entries {
            if self.open.stage.shape != entry.shape {
                self.open.close(steps);
            }
            self.note_stale_loads(&entry.footprint, user);
            self.note_overwritten_reads(&entry, &writes);
            self.open.add(self.problem, entry);
        }
        self.open.close(steps);
        Ok(())
    }

    fn site(&self, user: User) -> Site {
        let owner =
            || self.problem.uses.enclosing(user).next().map_or(self.phase.inst, |(_, owner)| owner);
        self.problem.kernel[if let User::Inst(inst) = user { inst } else { owner() }].site
    }

    /// Finds reads that `writes`, in the same stage, may overtake.
    fn note_overwritten_reads(&mut self, entry: &Entry, writes: &[Access]) {
        let (kernel, facts) = (self.problem.kernel, &self.problem.facts);
        for read in &entry.footprint.reads {
            if writes.iter().any(|write| read.relation(kernel, facts, write) == Relation::Unknown) {
                let value = match (read.place, &entry.write) {
                    (Place::Temp(_), Some(write)) => write.value,
                    _ => read.value,
                };
                self.hazards.push(Hazard { value, site: self.site(entry.user) });
            }
        }
    }

    /// Finds inlined loads whose tensor is written between the load and its use by `user`.
    fn note_stale_loads(&mut self, footprint: &Footprint, user: User) {
        let Analysed { kernel, facts, uses, .. } = self.problem;
        for read in &footprint.reads {
            let (Place::Tensor(tensor), Some(load)) = (read.place, kernel[read.value].inst) else {
                continue;
            };
            if kernel.is_constant(tensor) {
                continue;
            }
            let whole;
            let (read, end) = match (uses.loop_between(kernel, read.value, user), &kernel[load].op)
            {
                // One trip's store may hit the part that another trip takes.
                (Some(body), Op::Load { at, .. }) => {
                    whole = Access::write(read.place, read.value, at.clone());
                    (&whole, uses.span(body).end)
                }
                _ => (read, self.open.first_write().unwrap_or(uses.position(user))),
            };
            let first = self
                .stores
                .partition_point(|&(position, ..)| position < uses.position(User::Inst(load)));
            let crossed = self.stores[first..].iter().take_while(|&&(position, ..)| position < end);
            let clobber = crossed.enumerate().find(|(count, (.., write))| {
                *count >= MAX_STORES_CROSSED
                    || read.relation(kernel, facts, write) != Relation::Disjoint
            });
            if let Some((_, &(_, store, _))) = clobber {
                self.hazards.push(Hazard { value: read.value, site: kernel[store].site });
            }
        }
    }

    /// The positions at which `values` are tiles.
    fn tiles(&self, values: &[Value]) -> Vec<usize> {
        (0..values.len())
            .filter(|&index| !self.problem.kernel.ty(values[index]).is_scalar())
            .collect()
    }

    /// The copies that put each value in its temporary, where it is not there already.
    fn copies(&self, moves: impl Iterator<Item = (Value, Temp)>) -> Vec<Sink> {
        let needed = moves.filter(|(value, to)| self.schedule.buffers.get(value) != Some(to));
        needed.map(|(value, to)| Sink::Copy { value, to }).collect()
    }

    fn for_loop(
        &mut self,
        inst: Inst,
        carried: &[Value],
        body: Block,
        steps: &mut Vec<Step>,
    ) -> Built {
        let Analysed { kernel, uses, .. } = self.problem;
        let (user, results) = (User::Inst(inst), &kernel[inst].results);
        let mut temps: Vec<(usize, Temp)> = Vec::new();
        for index in self.tiles(carried) {
            let reusable =
                self.allocator.reusable(&self.schedule, carried[index], user, uses.position(user));
            let unclaimed =
                reusable.filter(|buffer| temps.iter().all(|(_, taken)| taken != buffer));
            let buffer = unclaimed.unwrap_or_else(|| self.allocate(results[index]));
            self.schedule
                .buffers
                .extend([(results[index], buffer), (kernel[body].params[index + 1], buffer)]);
            temps.push((index, buffer));
        }
        let entering = self.copies(temps.iter().map(|&(index, buffer)| (carried[index], buffer)));
        self.alone(&entering, user, steps)?;

        let mut body_steps = self.block(body)?;
        let yields = &kernel[body].yields;
        let swaps = self
            .swaps(body, temps.iter().map(|&(index, buffer)| (yields[index], buffer)).collect());
        temps.retain(|(_, buffer)| swaps.iter().all(|(to, _)| to != buffer));
        let leaving = self.copies(temps.iter().map(|&(index, buffer)| (yields[index], buffer)));
        self.alone(&leaving, User::Yield(body), &mut body_steps)?;
        steps.push(Step::For { inst, body: body_steps, swaps, prefetches: Vec::new() });
        Ok(())
    }

    /// Carried tiles that only change places swap storage instead of being copied. All programs of
    /// a packet swap at once, so they must all make the same trips.
    fn swaps(&self, body: Block, moves: Vec<(Value, Temp)>) -> Vec<(Temp, Temp)> {
        let kernel = self.problem.kernel;
        let mut enclosing = self.problem.uses.enclosing(User::Yield(body));
        let diverges = enclosing.any(|(_, owner)| self.phase.varying.diverges(&kernel[owner].op));
        let carried: FxHashSet<Temp> = moves.iter().map(|&(_, to)| to).collect();
        let swaps: Vec<(Temp, Temp)> = (moves.iter())
            .filter_map(|(value, to)| Some((*to, *self.schedule.buffers.get(value)?)))
            .filter(|(to, from)| to != from && carried.contains(from))
            .collect();
        let (takers, givers): (FxHashSet<_>, FxHashSet<_>) = swaps.iter().copied().unzip();
        if takers == givers && !diverges { swaps } else { Vec::new() }
    }

    fn branch(
        &mut self,
        inst: Inst,
        then: Block,
        otherwise: Block,
        steps: &mut Vec<Step>,
    ) -> Built {
        let Analysed { kernel, uses, .. } = self.problem;
        self.open.close(steps);
        let (mut then_steps, mut otherwise_steps) = (self.block(then)?, self.block(otherwise)?);
        let (results, end) = (&kernel[inst].results, uses.span(otherwise).end - 1);
        let mut temps: Vec<(usize, Temp)> = Vec::new();
        for index in self.tiles(results) {
            let reusable = |block: Block| {
                self.allocator.reusable(
                    &self.schedule,
                    kernel[block].yields[index],
                    User::Yield(block),
                    end,
                )
            };
            let unclaimed = [then, otherwise]
                .into_iter()
                .filter_map(reusable)
                .find(|buffer| temps.iter().all(|(_, taken)| taken != buffer));
            let buffer = unclaimed.unwrap_or_else(|| self.allocate(results[index]));
            self.schedule.buffers.insert(results[index], buffer);
            temps.push((index, buffer));
        }
        for (block, steps) in [(then, &mut then_steps), (otherwise, &mut otherwise_steps)] {
            let leaving = self
                .copies(temps.iter().map(|&(index, buffer)| (kernel[block].yields[index], buffer)));
            self.alone(&leaving, User::Yield(block), steps)?;
        }
        steps.push(Step::If { inst, then: then_steps, otherwise: otherwise_steps });
        Ok(())
    }
}
