//! Prefetches and non-temporal stores. Outside a tile, both are for packets of one program.

use super::Lowering;
use super::frame::Frame;
use super::nest::Body;
use super::position::{Position, Trip};
use super::tiles::Elements;
use crate::packet::{Builder, Emit, Stmt, Val};
use tilex_abi::Scalar;
use tilex_planner::schedule::{Access, Place, Prefetch, Reach, Stage};
use tilex_planner::{Machine, Misses, Variant};
use tilex_xir::ir::{IndexMap, Param, Subscript, Value};
use tilex_xir::sym::Sym;

const LINE_BYTES: usize = Machine::LINE_BYTES;
/// How far a loop asks ahead of itself: about what is used up while one line is on its way.
const AHEAD_BYTES: i64 = 1024;
/// How much of a row that an index picks is asked for. The CPU follows on from there by itself.
const ROW_HEAD_BYTES: usize = 512;

/// Each `Val` is a bool that says whether this launch is large enough.
pub struct Uses {
    prefetches: Val,
    prefetches_in_tiles: Val,
    non_temporal_stores: Val,
    /// Whether reads only ask for their memory, and give zeros.
    pub is_prefetching: bool,
}

impl Uses {
    pub fn new(b: &mut Builder, frame: &Frame, variant: &Variant) -> Self {
        let (choice, bytes) = (&variant.choice, frame.sym(b, &variant.schedule.tensor_bytes));
        let prefetches_in_tiles = b.le(variant.programs.prefetch_from, bytes);
        let mut reaches =
            |least: Option<i64>| match least.filter(|_| choice.packet().programs() == 1) {
                Some(least @ 1..) => b.le(least, bytes),
                other => b.constant(Scalar::bool(other.is_some())),
            };
        Self {
            prefetches_in_tiles,
            is_prefetching: false,
            prefetches: reaches(choice.prefetch_from),
            non_temporal_stores: reaches(choice.non_temporal_from),
        }
    }
}

impl Lowering<'_> {
    /// Asks for what a packet of `value` at `index` would load, through any reshapes. That may lie past the end.
    pub(super) fn prefetch_elements(&mut self, value: Value, index: &[Position]) {
        self.caches.is_prefetching = true;
        self.elements(value, index, &mut Elements::new(Trip::SINGLE, index));
        self.caches.is_prefetching = false;
    }

    /// Stands for a read while [prefetching](Self::prefetch_elements).
    pub(super) fn prefetch_read(&mut self, place: Place, at: &[Position]) -> Val {
        let is_run = at.iter().any(|position| !self.b.is(position.lane_step, 0));
        let dtype = match place {
            Place::Temp(temp) => self.schedule.temps[temp].dtype,
            Place::Tensor(tensor) => {
                if is_run && let Some(pointer) = self.address(tensor, at) {
                    self.b.push(Stmt::Prefetch(pointer));
                }
                self.kernel[tensor].ty.dtype
            }
        };
        self.b.constant(Scalar::from_bits(dtype, 0))
    }

    /// Asks for as many lines as the trip covers, for each of the stage's prefetches.
    pub(super) fn prefetch(&mut self, stage: &Stage, index: &[Position], trip: Trip) {
        if trip.is_main {
            self.prefetch_in_tile(index, trip);
        }
        let is_masked_off = trip.settled.is_some_and(|(side, _)| !side.holds);
        // Where a launch that prefetches also bypasses the caches, the ordinary loop sees only what is left over.
        let is_leftover = trip.non_temporal.is_none()
            && self.can_store_non_temporally(stage)
            && self.choice.non_temporal_from <= self.choice.prefetch_from;
        if !trip.is_main || is_masked_off || is_leftover || stage.prefetches.is_empty() {
            return;
        }
        self.when(self.caches.prefetches, |this| {
            for prefetch in &stage.prefetches {
                // A line that non-temporal stores fill would only have to be thrown out again.
                let is_wanted = match this.is_non_temporal(prefetch.tensor) {
                    true if trip.non_temporal.is_some() => continue,
                    true => this.b.not(this.caches.non_temporal_stores),
                    false => this.b.constant(Scalar::bool(true)),
                };
                this.when(is_wanted, |this| this.ask_for(prefetch, stage, index, trip));
            }
        });
    }

    /// Asks for the line after each one that neighbouring programs share.
    fn prefetch_in_tile(&mut self, index: &[Position], trip: Trip) {
        for (tensor, map) in &self.variant.programs.prefetches {
            let at = self.locate(map, index);
            let steps =
                self.steps_of(*tensor, &at).filter(|steps| self.b.is(steps.program_step, 1));
            let Some((first, steps)) = self.address(*tensor, &at).zip(steps) else { continue };
            let (size, rows) =
                (self.kernel[*tensor].ty.dtype.size(), trip.chunks * self.packet.local_lanes);
            self.b.when(self.caches.prefetches_in_tiles, |b| {
                let next = b.offset(first, LINE_BYTES as i64, 1);
                for row in 0..rows as i64 {
                    let distance = b.mul(steps.lane_step, row);
                    let pointer = b.offset(next, distance, size);
                    b.push(Stmt::Prefetch(pointer));
                }
            });
        }
    }

    fn ask_for(&mut self, prefetch: &Prefetch, stage: &Stage, index: &[Position], trip: Trip) {
        let (tensor, at) = (prefetch.tensor, self.locate(&prefetch.map, index));
        let Some(here) = self.address(tensor, &at) else { return };
        let size = self.kernel[tensor].ty.dtype.size();
        let first = match &prefetch.reach {
            Reach::Sweep { .. } => {
                let trips = self.frame.sym(&mut self.b, &stage.shape[0]);
                return self.sweep(prefetch, index[0].base, trip.chunks * self.packet.width, trips);
            }
            Reach::ThisProgram => here,
            Reach::Ahead => self.b.offset(here, AHEAD_BYTES, 1),
            Reach::NextProgram { axis, distance } => {
                let distance = self.next_program(tensor, *axis, distance, &stage.shape);
                self.b.offset(here, distance, size)
            }
        };
        let step = if at.iter().any(|at| self.b.is(at.lane_step, 2)) { 2 } else { 1 };
        for line in (0..trip.chunks * self.packet.width * step * size).step_by(LINE_BYTES) {
            let pointer = self.b.offset(first, line as i64, 1);
            self.b.push(Stmt::Prefetch(pointer));
        }
    }

    /// In trip `trip` of a scalar loop of `trips`.
    pub(super) fn prefetch_in_loop(&mut self, prefetches: &[Prefetch], trip: Val, trips: Val) {
        if !prefetches.is_empty() && self.packet.programs() == 1 {
            self.when(self.caches.prefetches, |this| {
                prefetches.iter().for_each(|prefetch| this.sweep(prefetch, trip, 1, trips));
            });
        }
    }

    /// Asks for the part of the next program's row that `count` steps from `first` on are of `steps`.
    fn sweep(&mut self, prefetch: &Prefetch, first: Val, count: usize, steps: Val) {
        let Prefetch { tensor, map: IndexMap { at, .. }, reach: Reach::Sweep { axis, distance } } =
            prefetch
        else {
            unreachable!("a sweep")
        };
        let Some(start) = self.start_of(*tensor, at) else { return };
        let (shape, size) = (Subscript::shape(at), self.kernel[*tensor].ty.dtype.size());
        let distance = self.next_program(*tensor, *axis, distance, &shape);
        let bytes = self.frame.sym(&mut self.b, &(&shape[0] * size as i64));
        let b = &mut self.b;
        let (steps, zero) = (b.max(steps, 1), b.int(0));
        let each = b.div(bytes, steps);
        // Steps that are fewer than the lines would leave most of the row unused.
        let is_dense = b.le(each, LINE_BYTES as i64);
        let each = b.select(is_dense, each, zero);
        let (next, offset) = (b.offset(start, distance, size), b.mul(first, each));
        let pointer = b.offset(next, offset, 1);
        if count == 1 {
            return b.push(Stmt::Prefetch(pointer));
        }
        let part = b.mul(each, count as i64);
        b.count(zero, part, LINE_BYTES, |b, line| {
            let pointer = b.offset(pointer, line, 1);
            b.push(Stmt::Prefetch(pointer));
        });
    }

    fn start_of(&mut self, tensor: Param, at: &[Subscript]) -> Option<Val> {
        let zero = self.b.int(0);
        let origin = vec![Position::at(&mut self.b, zero); Subscript::shape(at).len()];
        let at = self.locate(&IndexMap::new(at.to_vec()), &origin);
        self.address(tensor, &at)
    }

    /// Asks for the start of a part of a tensor.
    pub(super) fn prefetch_part(&mut self, tensor: Param, at: &[Subscript]) {
        let (Some(first), shape) = (self.start_of(tensor, at), Subscript::shape(at)) else {
            return;
        };
        let size = self.kernel[tensor].ty.dtype.size() as i64;
        let last_byte = self.frame.sym(&mut self.b, &(&Sym::product(&shape) * size - 1));
        for line in (0..ROW_HEAD_BYTES as i64).step_by(LINE_BYTES) {
            let offset = self.b.min(line, last_byte);
            let pointer = self.b.offset(first, offset, 1);
            self.b.push(Stmt::Prefetch(pointer));
            if offset == last_byte {
                break;
            }
        }
    }

    /// Elements from this program's row to the next one's. Zero if there is none, or if the row is
    /// so long that it would be gone from the cache before its turn.
    fn next_program(&mut self, tensor: Param, axis: usize, distance: &Sym, shape: &[Sym]) -> Val {
        let (b, data) = (&mut self.b, &self.frame.tensors[tensor]);
        let stride = match &data.batch {
            Some((_, strides)) if axis == 0 => strides[strides.len() - 1],
            _ => data.strides[axis],
        };
        let (distance, zero) = (self.frame.sym(b, distance), b.int(0));
        let (distance, elements) =
            (b.mul(distance, stride), self.frame.sym(b, &Sym::product(shape)));
        let most =
            self.problem.machine.cache_bytes[1] as usize / 4 / self.kernel[tensor].ty.dtype.size();
        let fits = b.le(elements, most as i64);
        let distance = b.select(fits, distance, zero);
        self.programs.has_next.map_or(zero, |has_next| b.select(has_next, distance, zero))
    }

    /// Whether any stage streams its stores in this launch.
    pub(super) fn is_any_non_temporal(&mut self) -> Val {
        match self.schedule.outermost_stages().any(|stage| self.can_store_non_temporally(stage)) {
            true => self.caches.non_temporal_stores,
            false => self.b.constant(Scalar::bool(false)),
        }
    }

    fn is_non_temporal(&self, tensor: Param) -> bool {
        let fills =
            |stage: &Stage| stage.writes.iter().any(|write| write.place == Place::Tensor(tensor));
        self.kernel[tensor].kind.is_writable()
            && self
                .schedule
                .outermost_stages()
                .any(|stage| fills(stage) && self.can_store_non_temporally(stage))
    }

    fn can_store_non_temporally(&self, stage: &Stage) -> bool {
        self.nests[stage.number].is_non_temporal
    }

    /// Streams whole trips from `begin` on, if the launch is large enough. Returns where they ended.
    ///
    /// Unless the first output happens to be aligned, one ordinary trip leads up to a position where
    /// it is, and the next overlaps it. Only an output that is aligned from there on can stream.
    pub(super) fn store_non_temporally(
        &mut self,
        stage: &Stage,
        chunks: usize,
        index: &[Position],
        (begin, end): (Val, Val),
        body: &mut Body<Self>,
    ) -> Val {
        let step = chunks * self.packet.width;
        let last = self.b.sub(end, step as i64);
        let has_trip = self.b.le(begin, last);
        let non_temporal = self.b.and(self.caches.non_temporal_stores, has_trip);
        let trips = |this: &mut Self| {
            let (head, aligned_writes) = this.alignment(stage, index, begin, step);
            let (next, zero) = (this.b.variable(begin), this.b.int(0));
            let aligned = this.b.add(begin, head);
            this.repeat(|this| {
                let first = this.b.get(next);
                let is_aligned = this.b.le(aligned, first);
                let non_temporal = Some(this.b.select(is_aligned, aligned_writes, zero));
                let position = Position::chunk(&mut this.b, first);
                body(this, position, Trip { chunks, is_main: true, non_temporal, ..Trip::SINGLE });
                let following = this.b.add(first, step as i64);
                let following = this.b.select(is_aligned, following, aligned);
                this.b.set(next, following);
                this.b.le(following, last)
            });
            vec![this.b.get(next)]
        };
        // As a rare branch, it costs a small launch one test.
        self.branch(non_temporal, true, trips, |_| vec![begin])[0]
    }

    /// How far after `begin` the first output is aligned, which is less than `step`, and a bit for
    /// each write that streams from there.
    fn alignment(
        &mut self,
        stage: &Stage,
        index: &[Position],
        begin: Val,
        step: usize,
    ) -> (Val, Val) {
        let mut index = index.to_vec();
        *index.last_mut().expect("an axis") = Position::at(&mut self.b, begin);
        let (mut head, zero) = (None, self.b.int(0));
        let mut aligned_writes = zero;
        for (number, write) in stage.writes.iter().enumerate() {
            let at = self.locate(&write.map, &index);
            let pointer = self.address(output(write), &at).expect("one element has an address");
            let (b, size) = (&mut self.b, self.kernel[output(write)].ty.dtype.size());
            let (address, vector_bytes) = (b.address_of(pointer), self.packet.width * size);
            let head = *head.get_or_insert_with(|| {
                let gap = b.sub(0, address);
                let gap = b.and(gap, LINE_BYTES.clamp(vector_bytes, step * size) as i64 - 1);
                b.shr(gap, i64::from(size.ilog2()))
            });
            let start = b.mul_add(head, size as i64, address);
            let excess = b.and(start, vector_bytes as i64 - 1);
            let (is_aligned, bit) = (b.eq(excess, 0), b.int(1 << number));
            let bit = b.select(is_aligned, bit, zero);
            aligned_writes = b.or(aligned_writes, bit);
        }
        if stage.writes.len() > 1 && self.problem.machine.misses == Misses::Overlap {
            // On such a core, a loop with both kinds of store is slower than with either.
            let all = self.b.eq(aligned_writes, (1i64 << stage.writes.len()) - 1);
            aligned_writes = self.b.select(all, aligned_writes, zero);
        }
        (head.expect("a write"), aligned_writes)
    }
}

fn output(write: &Access) -> Param {
    let Place::Tensor(tensor) = write.place else { unreachable!("only tensors stream") };
    tensor
}
