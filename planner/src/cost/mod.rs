//! The cost model: the time that a phase takes on one thread, without running it.
//!
//! A [`Workload`] is a schedule boiled down. Its [`Rates`] depend on the packet and the layout, its
//! [`Counts`] on the sizes, and the estimate multiplies the two.

mod constants;
mod fit;
mod operations;
mod profile;
mod rates;

pub use constants::Costs;
pub use fit::{Sample, fit};
pub use operations::{Operations, operation_count};

use crate::schedule::{Pipeline, Schedule, Temp, TempData, partial_count};
use crate::{Choice, Layout, Machine, Packet, Phase, Problem};
use profile::{Piece, Profile};
use rates::{Model, Rate};
use rustc_hash::FxHashSet;
use tilex_abi::limits;
use tilex_xir::sym::{Atom, Sym};

/// Nanoseconds for one work item: the sum of each coefficient times its count.
#[derive(Clone, Debug, Default)]
pub struct Work(pub Vec<(f64, Sym)>);

/// The factors that the rates depend on, given a schedule.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub packet: Packet,
    pub layout: Layout,
    pub merge: bool,
    /// Whether it runs as a pipeline, and prefetches, at the sizes where those pay.
    pub pipelined: bool,
    pub prefetches: bool,
}

impl Shape {
    fn of(choice: &Choice) -> Self {
        let layout = choice.layouts.values().next().copied().unwrap_or_default();
        Self {
            packet: choice.packet(),
            layout,
            merge: choice.merge,
            pipelined: choice.pipeline_up_to.is_some(),
            prefetches: choice.prefetch_from.is_some(),
        }
    }
}

pub struct Workload {
    pieces: Vec<Piece>,
    extents: Vec<Sym>,
    temps: Vec<TempData>,
    traded: FxHashSet<Temp>,
    /// The loops that a pipeline would join, their length, and the longest that gains by it.
    pipeline: Option<(usize, Sym, i64)>,
    has_prefetches: bool,
}

pub struct Rates(Shape, Vec<Rate>);

pub struct Counts {
    /// Repeats and length, by piece.
    pieces: Vec<(f64, f64)>,
    outer_programs: f64,
    inner_programs: f64,
    /// Of the temporaries, for one program.
    temp_bytes: f64,
    /// The share of all loops that a pipeline would run beside another one.
    overlapped: f64,
}

impl Workload {
    pub fn of(problem: &Problem, phase: &Phase, schedule: &Schedule) -> Self {
        let Profile { pieces, traded, .. } = Profile::of(problem, phase, schedule);
        Self {
            pieces,
            traded,
            extents: phase.extents.clone(),
            temps: schedule.temps.values().cloned().collect(),
            has_prefetches: schedule.outermost_stages().any(|stage| !stage.prefetches.is_empty()),
            pipeline: Pipeline::of(problem, phase, schedule).map(|pipeline| {
                let length = pipeline.joined.shape[0].clone();
                (pipeline.segments.len(), length, pipeline.pays_up_to(problem))
            }),
        }
    }

    pub fn has_pipeline(&self) -> bool {
        self.pipeline.is_some()
    }

    /// The lengths of the innermost loops.
    pub fn lengths(&self) -> impl Iterator<Item = &Sym> {
        self.pieces.iter().filter_map(|piece| piece.length.as_ref())
    }

    /// Every count that the cost depends on.
    pub fn sizes(&self) -> impl Iterator<Item = &Sym> {
        let repeats = self.pieces.iter().map(|piece| &piece.repeats);
        self.extents.iter().chain(repeats).chain(self.lengths())
    }

    /// The most packets that any loop would put in one trip.
    pub fn most_unroll(&self) -> usize {
        self.pieces.iter().map(Piece::most_unroll).max().unwrap_or(1)
    }

    pub fn counts(&self, sizes: &dyn Fn(&Atom) -> i64) -> Counts {
        let size = |sym: &Sym| sym.evaluate(sizes).max(0) as f64;
        let (inner, outer) = self.extents.split_last().unzip();
        let scalar = Packet { width: 1, local_lanes: 1 };
        let count = |piece: &Piece| (size(&piece.repeats), piece.length.as_ref().map_or(1.0, size));
        let inner_programs = inner.map_or(1.0, size);
        let overlapped = match &self.pipeline {
            Some((loops, length, most)) if size(length) <= *most as f64 => {
                let lag = (loops - 1) as f64;
                lag / *loops as f64 * (1.0 - lag / inner_programs).max(0.0)
            }
            _ => 0.0,
        };
        Counts {
            overlapped,
            pieces: self.pieces.iter().map(count).collect(),
            outer_programs: outer.into_iter().flatten().map(size).product(),
            inner_programs,
            temp_bytes: self
                .temps
                .iter()
                .filter_map(|temp| temp.bytes(scalar, |length| Some(size(length))))
                .sum(),
        }
    }

    pub fn rates(&self, machine: &Machine, shape: Shape) -> Rates {
        let Shape { packet, layout, merge, .. } = shape;
        let unowned = (self.pieces.iter().flat_map(|piece| &piece.traffic))
            .filter(|traffic| traffic.alignment % packet.local_lanes as i64 != 0);
        let refused =
            unowned.filter_map(|traffic| traffic.temp).chain(self.traded.iter().copied()).collect();
        let model = Model { machine, packet, layout, merge, refused };
        Rates(shape, self.pieces.iter().map(|piece| model.rate(piece)).collect())
    }

    /// Nanoseconds for the whole phase.
    pub fn estimate(
        &self,
        machine: &Machine,
        Rates(shape, rates): &Rates,
        unroll: usize,
        counts: &Counts,
    ) -> f64 {
        let together = shape.packet.programs() as f64;
        if counts.temp_bytes * together > limits::TEMPORARY_BYTES as f64 {
            return f64::MAX;
        }
        let (outer, inner) = (counts.outer_programs, counts.inner_programs);
        let (full, last_few, stretch) = match shape.merge {
            true => (1.0, 0.0, outer * inner),
            false => (
                outer * (inner / together).floor(),
                if inner % together > 0.0 { outer } else { 0.0 },
                1.0,
            ),
        };
        let [mut cycles, mut first_bytes, mut reused_bytes] = [0.0; 3];
        for ((piece, rate), &(repeats, length)) in self.pieces.iter().zip(rates).zip(&counts.pieces)
        {
            let length = length * stretch;
            let is_bound = !shape.merge
                && piece.length.as_ref().is_none_or(|length| length.as_constant().is_some());
            cycles += repeats * full * one_loop(piece, rate, length, unroll, is_bound);
            if last_few > 0.0 {
                cycles += repeats * last_few * one_loop(piece, rate, length, 1, is_bound);
            }
            first_bytes += repeats * length / rate.lanes * rate.first_bytes;
            reused_bytes += repeats * length / rate.lanes * rate.reused_bytes;
        }
        if shape.pipelined {
            cycles /= 1.0 + machine.costs.pipeline_gain * counts.overlapped;
        }
        let packets = full + last_few;
        let prefetches = self.has_prefetches && shape.prefetches;
        let per_byte = |bytes| machine.cycles_per_byte(bytes, prefetches);
        let misses = packets
            * (reused_bytes * per_byte(first_bytes + counts.temp_bytes * together)
                + first_bytes * per_byte(first_bytes * packets));
        (cycles.max(misses) + machine.costs.miss_overlap * cycles.min(misses))
            * machine.costs.cycle_ns
    }

    /// The cost in a form that compiled code can work out at launch, to size its tasks.
    pub fn work(&self, machine: &Machine, choice: &Choice) -> Work {
        let per_program = machine.costs.cycle_ns / choice.packet().programs() as f64;
        let mut terms: Vec<(f64, Sym)> = Vec::new();
        let mut add = |ns: f64, count: Sym| match terms.iter_mut().find(|(_, each)| *each == count)
        {
            Some(term) => term.0 += ns,
            None => terms.push((ns, count)),
        };
        for (piece, rate) in self.pieces.iter().zip(self.rates(machine, Shape::of(choice)).1) {
            let chunk = rate.chunk[choice.unroll.min(piece.most_unroll()).ilog2() as usize];
            let element = chunk.max(rate.first_bytes * machine.costs.past_first_cache) / rate.lanes
                * per_program;
            match &piece.length {
                Some(_) if choice.merge => add(element, 1.into()),
                None if choice.merge => {}
                Some(length) => {
                    add(rate.start * per_program, piece.repeats.clone());
                    add(element, &piece.repeats * length);
                }
                None => add(element, piece.repeats.clone()),
            }
        }
        Work(terms)
    }
}

/// Cycles for one packet to go once over `length` elements: whole trips, smaller ones, and a tail.
fn one_loop(piece: &Piece, rate: &Rate, length: f64, unroll: usize, is_bound: bool) -> f64 {
    let (unroll, length) = (unroll.min(piece.most_unroll()), length.min(limits::DIM as f64));
    let (chunks, tail) = ((length / rate.lanes) as u64, (length % rate.lanes) as u64);
    let left = chunks % unroll as u64;
    let is_straight = is_bound && rate.most_straight.is_some_and(|most| chunks <= most as u64);
    let (start, chunk) = match is_straight {
        true => (rate.start, &rate.straight_chunk),
        false => (rate.start + rate.loop_start, &rate.chunk),
    };
    let mut cycles = start + (chunks - left) as f64 * chunk[unroll.ilog2() as usize];
    let odd_chunk = if is_bound { &rate.straight_chunk } else { &[rate.chunk[0]; 4] };
    for (power, each) in odd_chunk.iter().enumerate() {
        cycles += (left & 1 << power) as f64 * each;
    }
    if tail > 0 {
        // With the length open, each possible piece is at least a test.
        let tests = if is_bound { 0.0 } else { rate.lanes.log2() / 2.0 };
        cycles += odd_chunk[0] + (f64::from(tail.count_ones()) + tests) * rate.tail_piece;
    }
    // With the length open, the code is made for a longer row.
    let reached = (chunks + u64::from(tail > 0)) * if is_bound { 1 } else { 2 };
    let stripes = rate.stripes.map(|stripes| stripes as usize);
    cycles + rate.join * (partial_count(stripes, unroll, reached) - 1) as f64
}
