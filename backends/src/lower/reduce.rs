//! Reductions, in the order that [`Order`] fixes whatever the packet.
//!
//! The 32 partials of a striped sum are `32 / L` vectors. A loop that is not unrolled so far rotates
//! them, which changes nothing: the butterfly pairs vectors half a turn apart.

use super::Lowering;
use super::bundle::chunk;
use super::combine::{Combiner, Partial, is_idempotent};
use super::frame::stored;
use super::position::{Position, Trip};
use crate::packet::{Builder, Emit, Ty, Val, Var};
use tilex_abi::{DType, limits};
use tilex_planner::schedule::{Stage, Walk, is_order_sensitive, partial_count};
use tilex_xir::ir::{Order, Reduce};
use tilex_xir::sym::{Atom, Sym};

/// More partials than this stay in memory.
const PARTIALS_IN_REGISTERS: usize = 8;
/// Positions within a block of an arg-reduction fit an `i32`.
const ARG_BLOCK: usize = 1 << 30;
/// How many results of blocks can wait to be joined.
const PENDING_BLOCKS: usize = limits::DIM.ilog2() as usize + 2;

pub struct Accumulator {
    combiner: Combiner,
    partials: Partials,
    /// Whether element `i` must join partial `i % stripes`.
    is_striped: bool,
    block_start: Val,
}

enum Partials {
    Registers(Vec<Vec<Var>>),
    Memory { start: Val, count: usize, ty: Ty },
}

/// Each part of a block's result, with the stack where earlier blocks' results wait.
type Running = (Combiner, Vec<(Var, Val)>);

impl Lowering<'_> {
    /// Runs the stage along its reduced axis and delivers the results. `trip` is that of the loop over
    /// the last axis, if the reduced axis is another one.
    pub(super) fn reduction(
        &mut self,
        stage: &Stage,
        walk: Walk,
        index: &mut [Position],
        trip: Trip,
    ) {
        let (kernel, arch) = (self.kernel, self.problem.machine.arch);
        let reductions: Vec<_> = stage.reductions(kernel).collect();
        let combiners: Vec<_> = reductions
            .iter()
            .map(|(_, reduce)| Combiner {
                kind: reduce.kind,
                dtype: kernel.ty(reduce.value).dtype,
                arch,
            })
            .collect();
        let block_of = |(&(_, reduce), combiner): (&(_, &Reduce), &Combiner)| {
            is_order_sensitive(kernel, reduce)
                .then(|| reduce.order.block())
                .or(combiner.is_arg().then_some(ARG_BLOCK))
        };
        let most = self.greatest(&stage.shape[walk.axis]);
        let block = reductions
            .iter()
            .zip(&combiners)
            .filter_map(block_of)
            .min()
            .filter(|&block| most > block as i64);
        let (zero, length) = (self.b.int(0), self.frame.sym(&mut self.b, &stage.shape[walk.axis]));

        let mut reduce_block = |this: &mut Self, begin: Val, end: Val| {
            let mut accumulators: Vec<Accumulator> = (reductions.iter().zip(&combiners))
                .map(|(&(_, reduce), &combiner)| {
                    this.accumulator(stage, reduce, combiner, trip, (begin, end))
                })
                .collect();
            let mut visit = |this: &mut Self, position: Position, trip: Trip| {
                index[walk.axis] = position;
                this.point(stage, index, trip, &mut accumulators);
            };
            if walk.shared {
                this.chunks(stage, begin, end, &mut visit);
            } else {
                this.count(begin, end, 1, |this, position| {
                    let position = Position::at(&mut this.b, position);
                    visit(this, position, trip);
                });
            }
            accumulators
                .iter()
                .flat_map(|accumulator| this.finish(accumulator, walk))
                .collect::<Vec<_>>()
        };
        let results = match block {
            Some(block) => self.join_blocks(length, block, reduce_block),
            None => reduce_block(self, zero, length),
        };

        let mut at = index.to_vec();
        at.remove(walk.axis);
        for (&(inst, _), partials) in reductions.iter().zip(results.chunks(trip.chunks)) {
            let values: Vec<Val> = partials
                .iter()
                .map(|(combiner, partial)| combiner.result(&mut self.b, partial))
                .collect();
            let result = kernel[inst].results[0];
            match self.schedule.homes.get(&result) {
                Some(&home) => self.write_temp(home, &at, &values, trip, true),
                None => _ = self.frame.scalars.insert(result, values[0]),
            }
        }
    }

    /// A constant that `length` cannot exceed.
    pub(super) fn greatest(&self, length: &Sym) -> i64 {
        let facts = &self.problem.facts;
        let limited = |dim| self.choice.up_to.filter(|_| Some(dim) == self.by);
        let bound = |capacity: Sym| match capacity.as_atom() {
            Some(&Atom::Dim(dim)) => limited(dim),
            _ => capacity.as_constant(),
        };
        facts.capacity(length).and_then(bound).unwrap_or(i64::MAX)
    }

    fn accumulator(
        &mut self,
        stage: &Stage,
        reduce: &Reduce,
        combiner: Combiner,
        trip: Trip,
        (begin, end): (Val, Val),
    ) -> Accumulator {
        let (walk, local_lanes) = (Walk::of(self.kernel, reduce), self.packet.local_lanes);
        let is_striped = is_order_sensitive(self.kernel, reduce) && reduce.order == Order::Striped;
        assert!(walk.shared || !is_striped, "only a last axis is striped");
        let is_one_lane = !walk.shared && walk.axis + 1 == stage.shape.len();
        let lanes = if is_one_lane { self.varying_lanes() } else { self.packet.width };
        let identity = combiner.identity(&mut self.b, lanes);
        let count = if walk.shared {
            let reached =
                (self.greatest(&stage.shape[walk.axis]) as u64).div_ceil(local_lanes as u64);
            let stripes = is_striped.then(|| Order::Striped.stripes() / local_lanes);
            partial_count(stripes, self.unroll(stage), reached)
        } else {
            trip.chunks
        };

        let length = self.b.sub(end, begin);
        let partials = if count > PARTIALS_IN_REGISTERS && !self.is_straight(stage, length) {
            let ty = self.b.ty(identity[0]);
            let start = self.storage.spill(&mut self.b, count * ty.bytes());
            for slot in 0..count {
                let pointer = self.b.offset(start, slot as i64, ty.bytes());
                self.b.store(pointer, identity[0]);
            }
            Partials::Memory { start, count, ty }
        } else {
            Partials::Registers(
                (0..count)
                    .map(|_| identity.iter().map(|&val| self.b.variable(val)).collect())
                    .collect(),
            )
        };
        Accumulator { combiner, partials, is_striped, block_start: begin }
    }

    /// Takes in one trip's elements, which lie at `position` along the reduced axis.
    pub(super) fn accumulate(
        &mut self,
        accumulator: &Accumulator,
        values: &[Val],
        factors: Option<&[Val]>,
        position: Position,
        trip: Trip,
    ) {
        let (mask, local_lanes) = (self.tail_mask(trip), self.packet.local_lanes);
        let b = &mut self.b;
        // The chunks where the mask changes take in this same constant, and once is enough.
        let is_repeat = trip.settled.is_some()
            && factors.is_none()
            && values.iter().all(|&value| {
                b.as_constant(value)
                    .is_some_and(|each| is_idempotent(accumulator.combiner.kind, each))
            });
        let offset = b.sub(position.base, accumulator.block_start);
        let chunk_length = if b.is(position.lane_step, 0) { 0 } else { local_lanes };
        let take = |b: &mut Builder, old: &Partial, index: usize| {
            let first = b.convert(offset, DType::I32);
            let first = b.add(first, (index * chunk_length) as i64);
            let factor = factors.map(|factors| chunk(factors, index));
            let new = accumulator.combiner.take(b, old, chunk(values, index), factor, first);
            new.into_iter()
                .zip(old)
                .map(|(new, &old)| mask.map_or(new, |mask| b.select(mask, new, old)))
                .collect::<Partial>()
        };
        match &accumulator.partials {
            Partials::Registers(slots) => {
                let mut partials: Vec<Partial> =
                    slots.iter().map(|vars| vars.iter().map(|&var| b.get(var)).collect()).collect();
                let count = partials.len();
                for index in (0..trip.chunks).filter(|_| !is_repeat) {
                    partials[index % count] = take(b, &partials[index % count], index);
                }
                // Repeats come before all other elements or after them, so they need no turn.
                if accumulator.is_striped && !is_repeat {
                    partials.rotate_left(trip.chunks % count);
                }
                slots
                    .iter()
                    .flatten()
                    .zip(partials.into_iter().flatten())
                    .for_each(|(&var, val)| b.set(var, val));
            }
            &Partials::Memory { start, count, ty } => {
                // A trip starts at a multiple of its length, so its slots do not wrap round.
                let stripe = b.and(offset, (count * local_lanes) as i64 - 1);
                let first = b.offset(start, stripe, ty.bytes() / local_lanes);
                for index in 0..trip.chunks {
                    let pointer = b.offset(first, index as i64, ty.bytes());
                    let old = vec![b.load(pointer, ty)];
                    let new = take(b, &old, index);
                    b.store(pointer, new[0]);
                }
            }
        }
    }

    /// The block's result: one if the lanes shared the axis, else one for each chunk.
    fn finish(&mut self, accumulator: &Accumulator, walk: Walk) -> Vec<(Combiner, Partial)> {
        let (combiner, packet, b) = (accumulator.combiner, self.packet, &mut self.b);
        let mut partials: Vec<Partial> = match &accumulator.partials {
            Partials::Registers(slots) => {
                slots.iter().map(|vars| vars.iter().map(|&var| b.get(var)).collect()).collect()
            }
            &Partials::Memory { start, count, ty } => (0..count as i64)
                .map(|slot| {
                    let pointer = b.offset(start, slot, ty.bytes());
                    vec![b.load(pointer, ty)]
                })
                .collect(),
        };
        if walk.shared {
            while partials.len() > 1 {
                let upper = partials.split_off(partials.len() / 2);
                partials = partials
                    .iter()
                    .zip(&upper)
                    .map(|(low, high)| combiner.join(b, low, high))
                    .collect();
            }
            let partial = &mut partials[0];
            if combiner.is_arg() {
                let places = b.sequence(DType::I32, packet.width, |lane| lane % packet.local_lanes);
                partial[1] = b.add(partial[1], places);
            }
            for half in (0..packet.local_lanes.ilog2()).rev().map(|power| 1 << power) {
                let (low, high): (Partial, Partial) = (partial.iter())
                    .map(|&val| match packet.programs() {
                        1 => (b.part(val, 0, half), b.part(val, half, half)),
                        _ => (val, b.shuffle(val, val, (0..packet.width).map(|lane| lane ^ half))),
                    })
                    .unzip();
                *partial = combiner.join(b, &low, &high);
            }
        }
        for partial in partials.iter_mut().filter(|_| combiner.is_arg()) {
            let within = b.convert(partial[1], DType::I64);
            partial[1] = b.add(within, accumulator.block_start);
        }
        partials.into_iter().map(|partial| (combiner, partial)).collect()
    }

    /// Reduces block by block, joining results of equal size as a binary counter carries.
    fn join_blocks(
        &mut self,
        length: Val,
        block: usize,
        reduce_block: impl FnOnce(&mut Self, Val, Val) -> Vec<(Combiner, Partial)>,
    ) -> Vec<(Combiner, Partial)> {
        let zero = self.b.int(0);
        let (next, depth) = (self.b.variable(zero), self.b.variable(zero));
        let mut running: Vec<Running> = Vec::new();
        self.repeat(|this| {
            let begin = this.b.get(next);
            let limit = this.b.add(begin, block as i64);
            let end = this.b.min(limit, length);
            for (combiner, partial) in reduce_block(this, begin, end) {
                let hold = |val: Val| {
                    let stack_bytes = PENDING_BLOCKS * this.b.ty(val).bytes();
                    (this.b.variable(val), this.storage.spill(&mut this.b, stack_bytes))
                };
                running.push((combiner, partial.into_iter().map(hold).collect()));
            }
            let (has_more, has_several) =
                (this.b.lt(limit, length), this.b.lt(block as i64, length));
            this.rarely(has_several, |this| this.carry(&running, depth, begin, block, has_more));
            this.b.set(next, limit);
            has_more
        });
        running
            .into_iter()
            .map(|(combiner, parts)| {
                (combiner, parts.into_iter().map(|(var, _)| self.b.get(var)).collect())
            })
            .collect()
    }

    /// Joins the running results with the pending ones that are due, and leaves them pending in turn.
    fn carry(&mut self, running: &[Running], depth: Var, begin: Val, block: usize, has_more: Val) {
        let b = &mut self.b;
        let (earlier_blocks, everything) = (b.shr(begin, i64::from(block.ilog2())), b.int(-1));
        let carries = b.select(has_more, earlier_blocks, everything);
        let carries = b.variable(carries);
        b.repeat(|b| {
            let (bits, pending) = (b.get(carries), b.get(depth));
            let low_bit = b.and(bits, 1);
            let (is_due, has_pending) = (b.ne(low_bit, 0), b.lt(0, pending));
            let joins = b.and(is_due, has_pending);
            b.when(joins, |b| {
                let (top, higher_bits) = (b.sub(pending, 1), b.shr(bits, 1));
                b.set(depth, top);
                b.set(carries, higher_bits);
                for (combiner, parts) in running {
                    let later: Partial = parts.iter().map(|&(var, _)| b.get(var)).collect();
                    let pop = |(&(_, stack), &like): (&(Var, Val), &Val)| {
                        let ty = b.ty(like);
                        let pointer = b.offset(stack, top, ty.bytes());
                        let loaded = b.load(pointer, Ty::Data(stored(ty.dtype()), ty.lanes()));
                        if ty.dtype() == DType::Bool { b.ne(loaded, 0) } else { loaded }
                    };
                    let earlier = parts.iter().zip(&later).map(pop).collect();
                    parts
                        .iter()
                        .zip(combiner.join(b, &earlier, &later))
                        .for_each(|(&(var, _), val)| b.set(var, val));
                }
            });
            joins
        });
        let top = b.get(depth);
        for &(var, stack) in running.iter().flat_map(|(_, parts)| parts) {
            let val = b.get(var);
            let (pointer, val) = (
                b.offset(stack, top, b.ty(val).bytes()),
                b.convert(val, stored(b.ty(val).dtype())),
            );
            b.store(pointer, val);
        }
        let deeper = b.add(top, 1);
        b.set(depth, deeper);
    }
}
