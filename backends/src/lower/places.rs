//! Reads and writes of tensors and temporaries.

use super::Lowering;
use super::bundle::{Bundle, chunk};
use super::frame::{ArrayAddress, stored};
use super::position::{Position, Trip};
use crate::memory::{MOST_SHUFFLED_STEP, Run, Transfer};
use crate::packet::{Emit, Expr, Guard, Limits, Stmt, TempPosition, Ty, Val};
use tilex_abi::DType;
use tilex_planner::schedule::Temp;
use tilex_xir::ir::Param;

/// Where a tensor's elements lie, as positions with their strides.
type Terms = Vec<(Position, Val)>;

impl Lowering<'_> {
    fn guard(&self) -> Option<Guard> {
        self.masks.active.map(|mask| Guard { mask, dummy: self.storage.dummy })
    }

    fn decode(&mut self, dtype: DType, loaded: impl IntoIterator<Item = Val>) -> Bundle {
        loaded
            .into_iter()
            .map(|val| if dtype == DType::Bool { self.b.ne(val, 0) } else { val })
            .collect()
    }

    fn encode(&mut self, values: &[Val], trip: Trip) -> Vec<Val> {
        let dtype = stored(self.b.ty(values[0]).dtype());
        (0..trip.chunks).map(|index| self.b.convert(chunk(values, index), dtype)).collect()
    }

    /// `None` if the lanes run along a batch of several axes, where no stride describes them.
    fn terms(&mut self, tensor: Param, at: &[Position]) -> Option<Terms> {
        let mut terms: Terms =
            at.iter().copied().zip(self.frame.tensors[tensor].strides.clone()).collect();
        let Some((dim, strides)) = self.frame.tensors[tensor].batch.clone() else {
            return Some(terms);
        };
        let position = Position { is_aligned: false, ..at[0] };
        let counted = self
            .programs
            .coordinates
            .iter()
            .find(|(each, counter, _)| (*each, *counter) == (dim, position));
        let coordinates = match counted {
            Some((.., coordinates)) => coordinates.clone(),
            None if !self.b.is(position.lane_step, 0) => return None,
            None => {
                let index = self.by_program(position, 0);
                let coordinates = self.unravel(index, &self.frame.batches[dim].clone());
                coordinates
                    .into_iter()
                    .map(|coordinate| Position::of(&mut self.b, coordinate))
                    .collect()
            }
        };
        terms.splice(..1, coordinates.into_iter().zip(strides));
        Some(terms)
    }

    fn access(&mut self, tensor: Param, runs: Vec<Run>, count: Option<Val>) -> Transfer {
        let (dtype, masked) =
            (stored(self.kernel[tensor].ty.dtype), self.problem.machine.masked_access);
        let guard = self.guard();
        Transfer { dtype, lanes: self.packet.width / runs.len(), runs, count, masked }
            .guarded(&mut self.b, guard)
    }

    /// The first program's address, moved by `offset` elements. Outer axes come first, so that what
    /// does not change in a loop is hoisted out of it. The offset comes last, so that all programs
    /// share one base register, and tensors with equal strides share their offsets.
    fn start(&mut self, tensor: Param, terms: &Terms, offset: Val) -> Val {
        let (b, size) = (&mut self.b, self.kernel[tensor].ty.dtype.size());
        let first = terms.iter().fold(
            self.frame.tensors[tensor].pointer,
            |pointer, &(position, stride)| {
                let distance = b.mul(position.base, stride);
                b.offset(pointer, distance, size)
            },
        );
        b.offset(first, offset, size)
    }

    /// The address of the first lane's element, if strides describe the access.
    pub(super) fn address(&mut self, tensor: Param, at: &[Position]) -> Option<Val> {
        let (terms, zero) = (self.terms(tensor, at)?, self.b.int(0));
        Some(self.start(tensor, &terms, zero))
    }

    /// The elements from lane to lane and from program to program, likewise.
    pub(super) fn steps_of(&mut self, tensor: Param, at: &[Position]) -> Option<Position> {
        let terms = self.terms(tensor, at)?;
        Some(self.total(&terms))
    }

    pub(super) fn total(&mut self, terms: &Terms) -> Position {
        let zero = self.b.int(0);
        let origin = Position::at(&mut self.b, zero);
        terms.iter().fold(origin, |total, &(position, stride)| {
            total.add_scaled(&mut self.b, position, stride)
        })
    }

    /// One run for each program.
    fn program_runs(&mut self, tensor: Param, terms: &Terms, trip: Trip) -> Transfer {
        let (total, programs) = (self.total(terms), self.packet.programs());
        let run = |program: usize| {
            let mut offset = self.b.mul(self.programs.offsets[program], total.program_step);
            if let Some(spread) = total.spread {
                let spread = self.b.lane(spread, program * self.packet.local_lanes);
                offset = self.b.add(offset, spread);
            }
            Run { start: self.start(tensor, terms, offset), step: total.lane_step }
        };
        let runs = (0..programs).map(run).collect();
        self.access(tensor, runs, trip.count)
    }

    /// One run for each lane of one chunk.
    fn lane_runs(&mut self, tensor: Param, at: &[Position], index: usize, trip: Trip) -> Transfer {
        let mut coordinates: Vec<Val> =
            at.iter().map(|&position| self.by_lane(position, index, trip)).collect();
        let (dim, mut strides) =
            self.frame.tensors[tensor].batch.clone().expect("a batch of several axes");
        let leading = self.unravel(coordinates[0], &self.frame.batches[dim].clone());
        coordinates.splice(..1, leading);
        let (b, data) = (&mut self.b, &self.frame.tensors[tensor]);
        strides.extend(&data.strides[1..]);
        let zero = b.int(0);
        let offsets = coordinates
            .into_iter()
            .zip(strides)
            .fold(zero, |sum, (coordinate, stride)| b.mul_add(coordinate, stride, sum));
        let run = |lane: usize| {
            let offset = b.lane(offsets, lane);
            Run {
                start: b.offset(data.pointer, offset, self.kernel[tensor].ty.dtype.size()),
                step: zero,
            }
        };
        let runs = (0..self.packet.width).map(run).collect();
        self.access(tensor, runs, None)
    }

    /// Calls `operate` with accesses that cover the trip's chunks, each with its range of them.
    /// Programs that are up to `most_step` elements apart make one run.
    fn with_access(
        &mut self,
        tensor: Param,
        at: &[Position],
        trip: Trip,
        most_step: i64,
        operate: impl Fn(&mut Self, Transfer, std::ops::Range<usize>) -> Vec<Val>,
    ) -> Vec<Val> {
        let by_chunk = |this: &mut Self, access: &dyn Fn(&mut Self, usize) -> Transfer| {
            let each = (0..trip.chunks).flat_map(|index| {
                let access = access(this, index);
                operate(this, access, index..index + 1)
            });
            each.collect()
        };
        let Some(terms) = self.terms(tensor, at) else {
            return by_chunk(self, &|this, index| this.lane_runs(tensor, at, index, trip));
        };
        let total = self.total(&terms);
        let by_program = |this: &mut Self| {
            let access = this.program_runs(tensor, &terms, trip);
            operate(this, access, 0..trip.chunks)
        };
        let are_neighbours = self.packet.local_lanes == 1
            && self
                .b
                .as_int(total.program_step)
                .is_some_and(|step| (1..=most_step).contains(&step))
            && total.spread.is_none();
        let Some(is_full) =
            self.programs.is_full.filter(|_| are_neighbours && self.masks.active.is_none())
        else {
            return by_program(self);
        };
        // Neighbouring programs take neighbouring elements, so a full packet is one run.
        let across = |this: &mut Self| {
            by_chunk(this, &|this, index| {
                let offset = this.b.mul(total.lane_step, index as i64);
                let run =
                    Run { start: this.start(tensor, &terms, offset), step: total.program_step };
                this.access(tensor, vec![run], None)
            })
        };
        let is_partial = self.b.not(is_full);
        self.branch(is_partial, true, by_program, across)
    }

    /// The trip as far as a read at `at` goes: one chunk serves if they are all alike.
    fn distinct(&self, at: &[Position], trip: Trip) -> Trip {
        if at.iter().all(|position| self.b.is(position.lane_step, 0)) { Trip::SINGLE } else { trip }
    }

    pub(super) fn read_tensor(&mut self, tensor: Param, at: &[Position], trip: Trip) -> Bundle {
        let mut loaded = self.with_access(
            tensor,
            at,
            self.distinct(at, trip),
            MOST_SHUFFLED_STEP,
            |this, access, chunks| access.load(&mut this.b, chunks.len()),
        );
        if let Some(mask) = self.masks.active {
            // A scalar may decide how long a loop runs, so it must not be whatever the dummy held.
            for val in loaded.iter_mut() {
                if self.b.lanes(*val) == 1 {
                    let (any, zero) = (self.b.any(mask), self.b.zero(self.b.ty(*val)));
                    *val = self.b.select(any, *val, zero);
                }
            }
        }
        self.decode(self.kernel[tensor].ty.dtype, loaded)
    }

    pub(super) fn write_tensor(
        &mut self,
        tensor: Param,
        at: &[Position],
        values: &[Val],
        trip: Trip,
    ) {
        let values = self.encode(values, trip);
        self.with_access(tensor, at, trip, 1, |this, access, chunks| {
            let values = &values[chunks];
            let non_temporal = trip.non_temporal.unwrap_or_else(|| this.b.int(0));
            let non_temporal = this.b.ne(non_temporal, 0);
            this.b.either(
                non_temporal,
                |b| access.store_non_temporally(b, values),
                |b| access.store(b, values),
            );
            Vec::new()
        });
    }

    /// The abstract address of each chunk, and whether these are the lanes' own slots.
    fn temp_addresses(&mut self, temp: Temp, at: &[Position], trip: Trip) -> (Vec<Val>, bool) {
        let data = &self.storage.arrays[temp];
        let (elements, dtype) = (data.elements, stored(self.schedule.temps[temp].dtype));
        let array = match data.address {
            ArrayAddress::Fixed(array) => array,
            ArrayAddress::Swapped(var) => self.b.get(var),
        };
        let total = self.total(&at.iter().copied().zip(data.strides.clone()).collect());
        let (last, outer) = at.split_last().expect("a temporary is a tile");
        let is_along_row = self.b.is(last.lane_step, 1)
            && outer.iter().all(|position| self.b.is(position.lane_step, 0));
        let is_own = self.packet.local_lanes == 1 || is_along_row && last.is_aligned;
        let address = |index: usize| {
            let place =
                TempPosition { array, dtype, elements, position: self.by_program(total, index) };
            self.b.define(
                if is_own {
                    Expr::Slot(place)
                } else {
                    Expr::Element { place, step: total.lane_step }
                },
                Ty::Pointer,
            )
        };
        ((0..trip.chunks).map(address).collect(), is_own)
    }

    pub(super) fn read_temp(&mut self, temp: Temp, at: &[Position], trip: Trip) -> Bundle {
        let trip = self.distinct(at, trip);
        let (addresses, is_own) = self.temp_addresses(temp, at, trip);
        let dtype = self.schedule.temps[temp].dtype;
        let is_one_element = at.iter().all(|position| self.b.is(position.lane_step, 0));
        let ty = Ty::Data(
            stored(dtype),
            if is_one_element { self.varying_lanes() } else { self.packet.width },
        );
        // Rows are padded, so a lane's own slot exists even past the end.
        let limits = Limits { count: trip.count.filter(|_| !is_own), guard: self.guard() };
        let loaded: Vec<Val> = addresses
            .into_iter()
            .map(|address| self.b.define(Expr::LoadLanes { address, limits }, ty))
            .collect();
        self.decode(dtype, loaded)
    }

    /// `ends_rows` says that nothing worth keeping lies past the elements written.
    pub(super) fn write_temp(
        &mut self,
        temp: Temp,
        at: &[Position],
        values: &[Val],
        trip: Trip,
        ends_rows: bool,
    ) {
        let (addresses, is_own) = self.temp_addresses(temp, at, trip);
        let limits =
            Limits { count: trip.count.filter(|_| !(is_own && ends_rows)), guard: self.guard() };
        for (address, value) in addresses.into_iter().zip(self.encode(values, trip)) {
            self.b.push(Stmt::StoreLanes { address, value, limits });
        }
    }
}
