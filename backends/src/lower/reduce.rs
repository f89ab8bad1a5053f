//! Reductions, in the order that [`Order`] fixes whatever the packet.
//!
//! The 32 partials of a striped sum are `32 / L` vectors. A loop that is not unrolled so far rotates
//! them, which changes nothing: the butterfly pairs vectors half a turn apart.

use super::Lowering;
use super::bundle::chunk;
use super::combine::{Combiner, Partial, is_idempotent};
use super::cursor::{Accumulator, Cursor, Partials};
use super::frame::stored;
use super::position::{Position, Trip};
use crate::packet::{Builder, Emit, Ty, Val, Var};
use tilex_abi::{DType, limits};
use tilex_planner::nest::{self, Loop};
use tilex_xir::ir::Order;

/// How many results of blocks can wait to be joined.
const PENDING_BLOCKS: usize = limits::DIM.ilog2() as usize + 2;

/// Each part of a block's result, with the stack where earlier blocks' results wait.
type Running = (Combiner, Vec<(Var, Val)>);

impl Lowering<'_> {
    /// Runs the loops inside for each block of `axis`, and delivers the results.
    pub(super) fn reduction(
        &mut self,
        cursor: &mut Cursor,
        axis: usize,
        block: Option<usize>,
        inner: &[Loop],
    ) {
        let (nest, combiners) = (cursor.nest, Combiner::all(self.problem, cursor.stage));
        let (zero, length) = self.span(cursor, axis);
        let lanes = if nest.vector().is_some() { self.packet.width } else { self.varying_lanes() };
        let mut reduce_block = |this: &mut Self, begin: Val, end: Val| {
            cursor.accumulators = (nest.accumulators.iter().zip(&combiners))
                .map(|(planned, &combiner)| {
                    this.accumulator(planned, combiner, lanes, cursor.trip, begin)
                })
                .collect();
            cursor.spans[axis] = Some((begin, end));
            this.loops(cursor, inner);
            (cursor.accumulators.iter().zip(&nest.accumulators))
                .flat_map(|(accumulator, planned)| {
                    this.finish(accumulator, planned.partials.is_some())
                })
                .collect::<Vec<_>>()
        };
        let results = match block {
            Some(block) => self.join_blocks(length, block, reduce_block),
            None => reduce_block(self, zero, length),
        };
        self.deliver(cursor, axis, &results);
    }

    /// The result of every `step`th stripe from `first` on, along an axis of a constant length.
    pub(super) fn tree(
        &mut self,
        cursor: &mut Cursor,
        (axis, length): (usize, usize),
        first: usize,
        step: usize,
    ) -> Vec<(Combiner, Partial)> {
        if step < Order::Striped.stripes() && first + step < length {
            let [low, high] = [first, first + step]
                .map(|first| self.tree(cursor, (axis, length), first, 2 * step));
            let join = |((combiner, low), (_, high)): ((Combiner, _), (_, _))| {
                (combiner, combiner.join(&mut self.b, &low, &high))
            };
            return low.into_iter().zip(high).map(join).collect();
        }
        let (combiners, zero) = (Combiner::all(self.problem, cursor.stage), self.b.int(0));
        let mut accumulators: Vec<_> = (cursor.nest.accumulators.iter().zip(combiners))
            .map(|(planned, combiner)| {
                self.accumulator(planned, combiner, self.packet.width, cursor.trip, zero)
            })
            .collect();
        for position in (first..length).step_by(step) {
            let position = self.b.int(position as i64);
            cursor.index[axis] = Position::at(&mut self.b, position);
            self.point(cursor.stage, &cursor.index, cursor.trip, &mut accumulators);
        }
        accumulators.iter().flat_map(|accumulator| self.finish(accumulator, false)).collect()
    }

    /// `results` has each packet of the trip, for one reduction after another.
    pub(super) fn deliver(
        &mut self,
        cursor: &Cursor,
        axis: usize,
        results: &[(Combiner, Partial)],
    ) {
        let (kernel, trip, mut at) = (self.kernel, cursor.trip, cursor.index.clone());
        at.remove(axis);
        for ((inst, _), partials) in
            cursor.stage.reductions(kernel).zip(results.chunks(trip.chunks))
        {
            let values: Vec<Val> = partials
                .iter()
                .map(|(combiner, partial)| combiner.result(&mut self.b, partial))
                .collect();
            let result = kernel[inst].results[0];
            match self.schedule.buffers.get(&result) {
                Some(&buffer) => self.write_temp(buffer, &at, &values, trip, true),
                None => _ = self.frame.scalars.insert(result, values[0]),
            }
        }
    }

    fn accumulator(
        &mut self,
        planned: &nest::Accumulator,
        combiner: Combiner,
        lanes: usize,
        trip: Trip,
        begin: Val,
    ) -> Accumulator {
        let (identity, count) =
            (combiner.identity(&mut self.b, lanes), planned.partials.unwrap_or(trip.chunks));
        let partials = if planned.in_memory {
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
        Accumulator { combiner, partials, is_striped: planned.is_striped, block_start: begin }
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
    fn finish(&mut self, accumulator: &Accumulator, is_shared: bool) -> Vec<(Combiner, Partial)> {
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
        if is_shared {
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
            this.unlikely(has_several, |this| {
                this.join_pending(&running, depth, begin, block, has_more)
            });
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
    fn join_pending(
        &mut self,
        running: &[Running],
        depth: Var,
        begin: Val,
        block: usize,
        has_more: Val,
    ) {
        let b = &mut self.b;
        let earlier_blocks = b.shr(begin, i64::from(block.ilog2()));
        let top = carry(b, depth, earlier_blocks, has_more, |b, top| {
            for (combiner, parts) in running {
                let later: Partial = parts.iter().map(|&(var, _)| b.get(var)).collect();
                let pop = |(&(_, stack), &like): (&(Var, Val), &Val)| {
                    let ty = b.ty(like);
                    let pointer = b.offset(stack, top, ty.bytes());
                    let loaded = b.load(pointer, Ty::Data(stored(ty.dtype()), ty.lanes()));
                    if ty.dtype() == DType::Bool { b.ne(loaded, 0) } else { loaded }
                };
                let earlier = parts.iter().zip(&later).map(pop).collect();
                let joined = combiner.join(b, &earlier, &later);
                parts.iter().zip(joined).for_each(|(&(var, _), val)| b.set(var, val));
            }
        });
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

/// Pops a stack of `depth` pending results for as long as counting past `earlier` carries, or to its
/// bottom if no more will come. `join` is given the place of each. Returns the depth that is left.
pub fn carry(
    b: &mut Builder,
    depth: Var,
    earlier: Val,
    has_more: Val,
    join: impl FnOnce(&mut Builder, Val),
) -> Val {
    let everything = b.int(-1);
    let carries = b.select(has_more, earlier, everything);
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
            join(b, top);
        });
        joins
    });
    b.get(depth)
}
