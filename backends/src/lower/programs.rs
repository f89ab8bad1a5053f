//! The loop over a task's programs.
//!
//! A packet takes neighbours along the last axis. Where too few are left, the spare lanes repeat the
//! last program: they compute the same values and store them in the same places, so they need no mask.

use super::Lowering;
use super::position::Position;
use crate::packet::{Emit, Val};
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
    /// Counters that run over a batch of several axes, each with its position along all of them.
    pub coordinates: Vec<(Dim, Position, Vec<Position>)>,
}

/// The axes that one counter runs over.
struct Extent {
    batch: Option<Dim>,
    sizes: Vec<Val>,
}

impl Lowering<'_> {
    pub(super) fn work_items(&mut self, begin: Val, end: Val) {
        let (phase, zero) = (self.phase, self.b.int(0));
        if self.choice.merge || phase.extents.is_empty() {
            self.frame
                .scalars
                .extend(self.kernel[phase.body].params.iter().map(|&counter| (counter, zero)));
            self.programs.offsets = vec![zero];
            self.span = self.choice.merge.then_some((begin, end));
            let any = self.b.lt(begin, end);
            return self.when(any, Self::packet);
        }
        let extents: Vec<Extent> = (phase.extents.iter())
            .map(|extent| self.frame.axes(&mut self.b, extent))
            .map(|(batch, sizes)| Extent { batch, sizes })
            .collect();
        let sizes: Vec<Val> = extents.iter().flat_map(|extent| extent.sizes.clone()).collect();
        if sizes.len() == 1 {
            return self.run_of_programs(&extents, &[], begin, end);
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
            this.run_of_programs(extents, &outer, first, stop);

            let b = &mut this.b;
            let (zero, mut carry) = (b.int(0), b.int(1));
            b.set(digits[outer.len()], zero);
            for (axis, &digit) in outer.iter().enumerate().rev() {
                let next = b.add(digit, carry);
                let wraps = b.eq(next, sizes[axis]);
                let next = b.select(wraps, zero, next);
                b.set(digits[axis], next);
                carry = b.convert(wraps, tilex_abi::DType::I64);
            }
            let left = b.sub(wanted, stop);
            b.set(remaining, left);
            b.lt(0, left)
        });
    }

    /// The programs from `begin` to `end` along the last axis.
    fn run_of_programs(&mut self, extents: &[Extent], outer: &[Val], begin: Val, end: Val) {
        let (together, lanes) = (self.packet.programs(), self.packet.local_lanes);
        self.count(begin, end, together, |this, first| {
            let b = &mut this.b;
            let left = b.sub(end, first);
            let last = b.sub(left, 1);
            let offsets: Vec<Val> = (0..together as i64)
                .map(|program| if program == 0 { b.int(0) } else { b.min(last, program) })
                .collect();
            let by_lane: Vec<Val> =
                (0..this.packet.width).map(|lane| offsets[lane / lanes]).collect();
            let (offset_lanes, is_full) =
                (Some(b.vector(&by_lane)), Some(b.le(together as i64, left)));
            this.programs = Programs { offsets, offset_lanes, is_full, ..Programs::default() };

            let mut places: Vec<Position> =
                outer.iter().map(|&digit| Position::at(b, digit)).collect();
            places.push(Position {
                program_step: b.int((together > 1).into()),
                ..Position::at(b, first)
            });
            let mut places = &places[..];
            for (extent, &counter) in extents.iter().zip(&this.kernel[this.phase.body].params) {
                let (own, rest) = places.split_at(extent.sizes.len());
                let join = |outer: Position, (inner, &size): (&Position, &Val)| {
                    inner.add_scaled(&mut this.b, outer, size)
                };
                let position = own[1..].iter().zip(&extent.sizes[1..]).fold(own[0], join);
                let val = this.by_program(position, 0);
                this.frame.scalars.insert(counter, val);
                this.programs.counter = Some((counter, position));
                this.programs
                    .coordinates
                    .extend(extent.batch.map(|dim| (dim, position, own.to_vec())));
                places = rest;
            }
            this.packet();
        });
    }

    fn packet(&mut self) {
        self.steps(&self.schedule.steps);
        self.return_if_failed();
    }
}
