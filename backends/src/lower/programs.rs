//! The loop over a task's programs.
//!
//! A packet takes neighbours along the last axis. Where too few are left, the spare lanes repeat the
//! last program: they compute the same values and store them in the same places, so they need no mask.
//! Where a program may run twice, that packet instead starts early enough to be full.

use super::Lowering;
use super::position::Position;
use crate::packet::{Emit, Val};
use tilex_abi::{DType, Scalar};
use tilex_planner::nest::ProgramLoop;
use tilex_xir::ir::{Dim, Value};

/// The programs of the current packet.
#[derive(Default)]
pub struct Programs {
    /// The last counter, which is the one that differs between them.
    pub counter: Option<(Value, Position)>,
    /// How far each is from the first, and the same by lane.
    pub offsets: Vec<Val>,
    pub offset_lanes: Option<Val>,
    /// Whether no program is repeated.
    pub is_full: Option<Val>,
    /// Whether another packet follows in this run.
    pub has_next: Option<Val>,
    /// Counters that run over a batch of several axes, each with its position along all of them.
    pub coordinates: Vec<(Dim, Position, Vec<Position>)>,
}

/// The axes that one counter runs over.
struct Extent {
    batch: Option<Dim>,
    sizes: Vec<Val>,
}

/// The programs from `begin` to `end` along the last axis, at one place along the others.
#[derive(Clone, Copy)]
pub struct ProgramRange<'r> {
    extents: &'r [Extent],
    outer: &'r [Val],
    pub begin: Val,
    pub end: Val,
}

impl Lowering<'_> {
    pub(super) fn work_items(&mut self, begin: Val, end: Val) {
        let (phase, zero) = (self.phase, self.b.int(0));
        if self.choice.collapse || phase.extents.is_empty() {
            self.frame
                .scalars
                .extend(self.kernel[phase.body].params.iter().map(|&counter| (counter, zero)));
            self.programs.offsets = vec![zero];
            self.span = self.choice.collapse.then_some((begin, end));
            let any = self.b.lt(begin, end);
            return self.when(any, Self::packet);
        }
        let extents: Vec<Extent> = (phase.extents.iter())
            .map(|extent| self.frame.axes(&mut self.b, extent))
            .map(|(batch, sizes)| Extent { batch, sizes })
            .collect();
        let sizes: Vec<Val> = extents.iter().flat_map(|extent| extent.sizes.clone()).collect();
        if sizes.len() == 1 {
            return self.tiled_run(ProgramRange { extents: &extents, outer: &[], begin, end });
        }
        let any = self.b.lt(begin, end);
        self.when(any, |this| this.odometer(&extents, &sizes, begin, end));
    }

    /// The position along each of `sizes` of the row-major `index`.
    pub(super) fn unravel(&mut self, mut index: Val, sizes: &[Val]) -> Vec<Val> {
        let b = &mut self.b;
        let mut coordinates = vec![index; sizes.len()];
        for axis in (1..sizes.len()).rev() {
            let size = b.max(sizes[axis], 1);
            let quotient = b.div(index, size);
            let whole = b.mul(quotient, size);
            coordinates[axis] = b.sub(index, whole);
            index = quotient;
        }
        coordinates[0] = index;
        coordinates
    }

    /// Divides once, and then counts.
    fn odometer(&mut self, extents: &[Extent], sizes: &[Val], begin: Val, end: Val) {
        let digits: Vec<_> =
            self.unravel(begin, sizes).into_iter().map(|digit| self.b.variable(digit)).collect();
        let remaining = self.b.sub(end, begin);
        let remaining = self.b.variable(remaining);
        self.repeat(|this| {
            let mut outer: Vec<Val> = digits.iter().map(|&digit| this.b.get(digit)).collect();
            let (first, left) = (outer.pop().expect("an axis"), this.b.get(remaining));
            let wanted = this.b.add(first, left);
            let stop = this.b.min(wanted, sizes[outer.len()]);
            this.tiled_run(ProgramRange { extents, outer: &outer, begin: first, end: stop });

            let b = &mut this.b;
            let (zero, mut carry) = (b.int(0), b.int(1));
            b.set(digits[outer.len()], zero);
            for (axis, &digit) in outer.iter().enumerate().rev() {
                let next = b.add(digit, carry);
                let wraps = b.eq(next, sizes[axis]);
                let next = b.select(wraps, zero, next);
                b.set(digits[axis], next);
                carry = b.convert(wraps, DType::I64);
            }
            let left = b.sub(wanted, stop);
            b.set(remaining, left);
            b.lt(0, left)
        });
    }

    fn tiled_run(&mut self, run: ProgramRange) {
        let Some(tile) = self.variant.programs.tile else { return self.run_of_programs(run) };
        let (zero, length) = (self.b.int(0), &self.schedule.stages()[0].shape[0]);
        let length = self.frame.sym(&mut self.b, length);
        self.tiles(zero, length, tile, |this, span| {
            this.span = Some(span);
            this.run_of_programs(run);
        });
    }

    /// Full packets, then the last few.
    fn run_of_programs(&mut self, run: ProgramRange) {
        let (together, ProgramRange { begin, end, .. }) = (self.packet.programs() as i64, run);
        if together == 1 {
            let one = self.b.int(1);
            return match self.pipeline(run) {
                Some((pipeline, applies)) => self.pipelined(pipeline, applies, run),
                None => self.packets(run, one, false),
            };
        }
        let count = self.b.sub(end, begin);
        let mut in_full = self.b.and(count, -together);
        let ProgramLoop { may_overlap, nests, remainder, .. } = &self.variant.programs;
        if *may_overlap {
            let fills_one = self.b.le(together, count);
            in_full = self.b.select(fills_one, count, in_full);
        }
        let (middle, all) = (self.b.add(begin, in_full), self.b.int(together));
        let few = self.b.sub(count, in_full);
        if let Some(remainder) = remainder {
            self.packets(ProgramRange { end: middle, ..run }, all, false);
            self.nests = remainder;
            self.packets(ProgramRange { begin: middle, ..run }, few, true);
            self.nests = nests;
            return;
        }
        // One copy runs twice.
        let next = self.b.variable(begin);
        self.repeat(|this| {
            let from = this.b.get(next);
            let is_full = this.b.lt(from, middle);
            let (to, each) =
                (this.b.select(is_full, middle, end), this.b.select(is_full, all, few));
            this.packets(ProgramRange { begin: from, end: to, ..run }, each, false);
            this.b.set(next, to);
            this.b.lt(to, end)
        });
    }

    /// Packets with `each` programs in each.
    fn packets(&mut self, run: ProgramRange, each: Val, is_last_few: bool) {
        let (together, ProgramRange { begin, end, .. }) = (self.packet.programs(), run);
        let latest = self.variant.programs.may_overlap.then(|| self.b.sub(end, each));
        self.count(begin, end, together, |this, first| {
            let first = latest.map_or(first, |latest| this.b.min(first, latest));
            this.enter(run, first, each, is_last_few);
            this.packet();
        });
    }

    /// Makes the packet of `each` programs from `first` on the current one.
    pub(super) fn enter(&mut self, run: ProgramRange, first: Val, each: Val, is_last_few: bool) {
        let (b, together, lanes) = (&mut self.b, self.packet.programs(), self.packet.local_lanes);
        let (last, next) = (b.sub(each, 1), b.add(first, together as i64));
        let offsets: Vec<Val> = (0..together as i64)
            .map(|program| if program == 0 { b.int(0) } else { b.min(last, program) })
            .collect();
        let by_lane: Vec<Val> = (0..self.packet.width).map(|lane| offsets[lane / lanes]).collect();
        let is_full =
            if is_last_few { b.constant(Scalar::bool(false)) } else { b.le(together as i64, each) };
        self.programs = Programs {
            offsets,
            offset_lanes: Some(b.vector(&by_lane)),
            is_full: Some(is_full),
            has_next: Some(b.lt(next, run.end)),
            ..Programs::default()
        };

        let mut places: Vec<Position> =
            run.outer.iter().map(|&digit| Position::at(b, digit)).collect();
        places.push(Position {
            program_step: b.int((together > 1).into()),
            ..Position::at(b, first)
        });
        let mut places = &places[..];
        for (extent, &counter) in run.extents.iter().zip(&self.kernel[self.phase.body].params) {
            let (own, rest) = places.split_at(extent.sizes.len());
            let join = |outer: Position, (inner, &size): (&Position, &Val)| {
                inner.add_scaled(&mut self.b, outer, size)
            };
            let position = own[1..].iter().zip(&extent.sizes[1..]).fold(own[0], join);
            let val = self.by_program(position, 0);
            self.frame.scalars.insert(counter, val);
            self.programs.counter = Some((counter, position));
            self.programs.coordinates.extend(extent.batch.map(|dim| (dim, position, own.to_vec())));
            places = rest;
        }
    }

    fn packet(&mut self) {
        self.steps(&self.schedule.steps);
        self.return_if_failed();
    }
}
