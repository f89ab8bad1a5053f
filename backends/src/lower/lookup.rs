//! Reads at positions that the data gives.

use super::Lowering;
use super::bundle::{Bundle, chunk};
use super::position::{Position, Trip};
use super::tiles::Elements;
use crate::packet::Val;
use tilex_planner::schedule::{Place, Sink, Stage};
use tilex_xir::ir::{Op, Value};

/// Room for a load, a cast and the wrap of negative positions.
const MOST_SCALAR_VALUES: usize = 24;

impl Lowering<'_> {
    /// The elements at `index` of an [`Op::Lookup`].
    pub(super) fn lookup(
        &mut self,
        tile: Value,
        positions: Value,
        axis: usize,
        index: &[Position],
        elements: &mut Elements,
    ) -> Bundle {
        let (trip, lanes) = (elements.trip, self.packet.local_lanes);
        let positions = match self.is_quick_by_lane(positions, index) {
            true => self.by_scalars(positions, index, trip),
            false => self.elements(positions, index, elements),
        };
        if let [position] = positions[..]
            && (lanes == 1 || self.b.lanes(position) == 1)
        {
            let mut at = index.to_vec();
            at[axis] = Position::of(&mut self.b, position);
            return self.elements(tile, &at, elements);
        }
        self.scattered(tile, index, trip, |this, at, number| {
            at[axis] = Position::of(&mut this.b, chunk(&positions, number))
        })
    }

    /// The elements of `tile` where each lane has a position of its own. For the chunk of each number, `place`
    /// turns its part of `index` into those positions.
    pub(super) fn scattered(
        &mut self,
        tile: Value,
        index: &[Position],
        trip: Trip,
        place: impl Fn(&mut Self, &mut Vec<Position>, usize),
    ) -> Bundle {
        let read = |number: usize| {
            let mut at = self.in_chunk(index, number);
            place(self, &mut at, number);
            let mut own = Elements::new(Trip { count: trip.count, ..Trip::SINGLE }, &at);
            own.is_scattered = true;
            self.elements(tile, &at, &mut own)[0]
        };
        (0..trip.chunks).map(read).collect()
    }

    /// Whether working out each lane's position as a scalar beats taking a packet of them apart.
    fn is_quick_by_lane(&self, positions: Value, index: &[Position]) -> bool {
        // One position for all lanes is a scalar anyway.
        let is_fixed = |axis: usize| self.b.is(index[axis].lane_step, 0);
        let is_shared = match self.kernel.definition(positions) {
            Some(Op::Broadcast { axes, .. }) => axes.iter().copied().all(is_fixed),
            _ => (0..index.len()).all(is_fixed),
        };
        if is_shared {
            return false;
        }
        let mut pending = vec![positions];
        for _ in 0..MOST_SCALAR_VALUES {
            let Some(value) = pending.pop() else {
                return self.packet.programs() == 1 && index.iter().all(|at| at.spread.is_none());
            };
            match self.kernel.definition(value) {
                _ if self.kernel.ty(value).is_scalar() => {}
                _ if self.schedule.buffers.contains_key(&value) => return false,
                Some(Op::Load { .. }) => {}
                Some(&Op::Broadcast { value, .. } | &Op::Extract { tile: value, .. }) => {
                    pending.push(value)
                }
                Some(Op::Map(_, args)) if !self.kernel.ty(value).dtype.is_float() => {
                    pending.extend(args)
                }
                _ => return false,
            }
        }
        false
    }

    /// The elements of `value`, each computed by itself.
    fn by_scalars(&mut self, value: Value, index: &[Position], trip: Trip) -> Bundle {
        let lanes = self.packet.local_lanes;
        let chunk = |number: usize| {
            let first = self.in_chunk(index, number);
            let scalar = |lane: usize| {
                let at: Vec<_> = first.iter().map(|&at| self.in_lane(at, lane, trip)).collect();
                self.elements(value, &at, &mut Elements::new(Trip::SINGLE, &at))[0]
            };
            let scalars: Vec<Val> = (0..lanes).map(scalar).collect();
            match scalars.iter().all(|&scalar| scalar == scalars[0]) {
                true => scalars[0],
                false => self.b.vector(&scalars),
            }
        };
        (0..trip.chunks).map(chunk).collect()
    }

    pub(super) fn in_chunk(&mut self, index: &[Position], number: usize) -> Vec<Position> {
        let offset = (number * self.packet.local_lanes) as i64;
        let advance = |&position: &Position| Position {
            base: self.b.mul_add(position.lane_step, offset, position.base),
            ..position
        };
        index.iter().map(advance).collect()
    }

    /// Reads memory, lane by lane if each has a position of its own.
    pub(super) fn read(&mut self, place: Place, at: &[Position], elements: &Elements) -> Bundle {
        if self.caches.is_prefetching {
            return Bundle::from_slice(&[self.prefetch_read(place, at)]);
        }
        let read = |this: &mut Self, at: &[Position], trip| match place {
            Place::Tensor(tensor) => this.read_tensor(tensor, at, trip),
            Place::Temp(temp) => this.read_temp(temp, at, trip),
        };
        let lanes = self.packet.local_lanes;
        if !elements.is_scattered || lanes == 1 || at.iter().all(|at| at.spread.is_none()) {
            return read(self, at, elements.trip);
        }
        let read_lane = |lane: usize| {
            let at: Vec<_> = at.iter().map(|&at| self.in_lane(at, lane, elements.trip)).collect();
            read(self, &at, Trip::SINGLE)[0]
        };
        let by_lane: Vec<Val> = (0..lanes).map(read_lane).collect();
        let scalars: Vec<Val> =
            (0..self.packet.width).map(|lane| self.b.lane(by_lane[lane % lanes], lane)).collect();
        Bundle::from_slice(&[self.b.vector(&scalars)])
    }

    /// The position of one lane of each program. Past a tail's end, it is that of the first lane.
    fn in_lane(&mut self, position: Position, lane: usize, trip: Trip) -> Position {
        let (b, lanes, width) = (&mut self.b, self.packet.local_lanes, self.packet.width);
        let is_within = trip.count.filter(|_| lane > 0).map(|count| b.lt(lane as i64, count));
        let mut offsets = [0, lane].map(|lane| {
            let offset = b.mul(position.lane_step, lane as i64);
            let Some(spread) = position.spread else { return offset };
            let own = match self.packet.programs() {
                1 => b.lane(spread, lane),
                _ => b.shuffle(spread, spread, (0..width).map(|each| each / lanes * lanes + lane)),
            };
            b.add(own, offset)
        });
        if let Some(is_within) = is_within {
            offsets[1] = b.select(is_within, offsets[1], offsets[0]);
        }
        let (zero, one, offset) = (b.int(0), b.int(1), Position::of(b, offsets[1]));
        Position { spread: None, lane_step: zero, ..position }.add_scaled(b, offset, one)
    }

    /// Whether a stage only fills temporaries with what nobody reads.
    pub(super) fn is_blank(&self, stage: &Stage) -> bool {
        stage.sinks.iter().all(|sink| {
            matches!(*sink, Sink::Copy { value, .. }
                if matches!(self.kernel.definition(value), Some(Op::Blank(_))))
        })
    }
}
