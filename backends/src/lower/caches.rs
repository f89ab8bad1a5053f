//! Prefetches and streaming stores. Both are for packets of one program, whose rows are contiguous.

use super::Lowering;
use super::position::{Position, Trip};
use super::stage::Body;
use crate::packet::{Emit, Stmt, Val};
use tilex_abi::{Scalar, Strides};
use tilex_planner::schedule::{Access, Place, Prefetch, Reach, Stage};
use tilex_xir::ir::Param;
use tilex_xir::sym::Sym;

const LINE_BYTES: usize = 64;
/// How far a loop asks ahead of itself: about what arrives while one line is on its way.
const AHEAD_BYTES: i64 = 1024;
/// The narrowest streaming store of a vector.
const STREAMED_BYTES: usize = 16;

impl Lowering<'_> {
    /// Asks for as many lines as the trip covers, for each of the stage's prefetches.
    pub(super) fn prefetch(&mut self, stage: &Stage, index: &[Position], trip: Trip) {
        let is_masked_off = trip.settled.is_some_and(|(_, holds)| self.b.is(holds, 0));
        if !self.choice.prefetch || !trip.is_main || is_masked_off || self.packet.programs() > 1 {
            return;
        }
        for Prefetch { tensor, at, reach } in &stage.prefetches {
            // A line that streaming stores will fill would only have to be thrown out again.
            let streams = self.streamed_outputs.get(tensor).copied();
            if streams.is_some_and(|streams| self.b.is(streams, 1)) {
                continue;
            }
            let at = self.through(at, index);
            let Some(mut first) = self.address(*tensor, &at) else { continue };
            let size = self.kernel[*tensor].ty.dtype.size();
            first = match reach {
                Reach::ThisProgram => first,
                Reach::Ahead => self.b.offset(first, AHEAD_BYTES, 1),
                Reach::NextProgram { axis, distance } => {
                    let distance = self.next_program(*tensor, *axis, distance, stage);
                    self.b.offset(first, distance, size)
                }
            };
            if let Some(streams) = streams {
                first = self.b.select(streams, self.storage.fault, first);
            }
            for line in (0..trip.chunks * self.packet.width * size).step_by(LINE_BYTES) {
                let pointer = self.b.offset(first, line as i64, 1);
                self.b.push(Stmt::Prefetch(pointer));
            }
        }
    }

    /// Elements from this program's row to the next one's. Zero if there is none, or if the row is
    /// so long that it would be gone from the cache before its turn.
    fn next_program(&mut self, tensor: Param, axis: usize, distance: &Sym, stage: &Stage) -> Val {
        let (b, data) = (&mut self.b, &self.frame.tensors[tensor]);
        let stride = match &data.batch {
            Some((_, strides)) if axis == 0 => strides[strides.len() - 1],
            _ => data.strides[axis],
        };
        let (distance, zero) = (self.frame.sym(b, distance), b.int(0));
        let (distance, elements) =
            (b.mul(distance, stride), self.frame.sym(b, &Sym::product(&stage.shape)));
        let most =
            self.problem.machine.caches[1].0 as usize / 4 / self.kernel[tensor].ty.dtype.size();
        let fits = b.le(elements, most as i64);
        let distance = b.select(fits, distance, zero);
        self.programs.has_next.map_or(zero, |has_next| b.select(has_next, distance, zero))
    }

    /// Notes the outputs that are large enough to stream, each with a bool that says whether it is.
    pub(super) fn find_streamed_outputs(&mut self) {
        let Some(least) = self
            .choice
            .stream_from
            .filter(|_| self.problem.machine.has_streaming_stores && self.packet.programs() == 1)
        else {
            return;
        };
        for stage in self
            .schedule
            .outermost_stages()
            .filter(|stage| self.can_stream(stage))
            .collect::<Vec<_>>()
        {
            let sizes = stage.writes.iter().map(|write| self.kernel.ty(write.value).dtype.size());
            let bytes = Sym::product(self.phase.extents.iter().chain(&stage.shape))
                * sizes.sum::<usize>() as i64;
            let is_large = if least == 0 {
                self.b.constant(Scalar::bool(true))
            } else {
                let bytes = self.frame.sym(&mut self.b, &bytes);
                self.b.le(least, bytes)
            };
            self.streamed_outputs
                .extend(stage.writes.iter().map(|write| (output(write), is_large)));
        }
    }

    fn can_stream(&self, stage: &Stage) -> bool {
        let is_wide = |write: &Access| {
            let tensor = output(write);
            self.packet.width * self.kernel[tensor].ty.dtype.size() >= STREAMED_BYTES
                && matches!(self.problem.strides(tensor), Strides::Dense | Strides::UnitLast)
                && (write.at.len() > 1 || self.frame.tensors[tensor].batch.is_none())
        };
        stage.can_stream(self.kernel) && stage.writes.iter().all(is_wide)
    }

    /// As [`Lowering::chunks`]. With streaming stores the loops run twice: up to the start of a cache
    /// line of the first output, and from there on.
    pub(super) fn aligned_chunks(
        &mut self,
        stage: &Stage,
        index: &[Position],
        (begin, end): (Val, Val),
        body: &mut Body<Self>,
    ) {
        let is_large = (self
            .can_stream(stage)
            .then(|| self.streamed_outputs.get(&output(&stage.writes[0])).copied()))
        .flatten();
        let Some(is_large) = is_large.filter(|&is_large| !self.b.is(is_large, 0)) else {
            return self.chunks(stage, begin, end, body);
        };
        let mut index = index.to_vec();
        *index.last_mut().expect("an axis") = Position::at(&mut self.b, begin);
        let (mut head, mut streams) = (None, is_large);
        for write in &stage.writes {
            let at = self.through(&write.at, &index);
            let pointer = self.address(output(write), &at).expect("one element has an address");
            let (b, size) = (&mut self.b, self.kernel[output(write)].ty.dtype.size());
            let address = b.address_of(pointer);
            let head = *head.get_or_insert_with(|| {
                let gap = b.sub(0, address);
                let gap = b.and(gap, LINE_BYTES.max(self.packet.width * size) as i64 - 1);
                b.shr(gap, i64::from(size.ilog2()))
            });
            let start = b.mul_add(head, size as i64, address);
            let excess = b.and(start, (self.packet.width * size) as i64 - 1);
            let is_aligned = b.eq(excess, 0);
            streams = b.and(streams, is_aligned);
        }
        let b = &mut self.b;
        let aligned = b.add(begin, head.expect("a write"));
        let aligned = b.min(aligned, end);
        let aligned = b.select(streams, aligned, begin);
        let next = b.variable(begin);
        self.repeat(|this| {
            let from = this.b.get(next);
            let is_past_head = this.b.le(aligned, from);
            let (to, streams) =
                (this.b.select(is_past_head, end, aligned), this.b.and(streams, is_past_head));
            this.chunks(stage, from, to, &mut |this, position, trip| {
                body(this, position, Trip { streams: trip.is_main.then_some(streams), ..trip });
            });
            this.b.set(next, to);
            this.b.lt(to, end)
        });
    }
}

fn output(write: &Access) -> Param {
    let Place::Tensor(tensor) = write.place else { unreachable!("only tensors stream") };
    tensor
}
