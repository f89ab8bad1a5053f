//! The cost model: the time that a phase takes on one thread, without running it.
//!
//! It adds up, for each loop, issue slots or the latency chain if that is longer, the shuffling that
//! each access needs under the packet and the layout, tails, and the traffic that misses the
//! first-level cache. Its constants come from instruction timings and are not fitted.

mod operations;
mod profile;

pub use operations::{Operations, operation_count};
pub use profile::Profile;

use crate::schedule::Temp;
use crate::{Choice, Layout, Machine, Packet};
use profile::{Gap, Piece, Traffic};
use rustc_hash::FxHashSet;
use tilex_abi::limits;
use tilex_xir::ir::Order;
use tilex_xir::sym::{Atom, Sym};

// All in cycles.
const LOAD: f64 = 0.5;
const STORE: f64 = 1.0;
const SHUFFLE: f64 = 0.7;
const SCALAR_OPERATION: f64 = 0.35;
const VECTOR_DIVISION: f64 = 3.5;
const INTEGER_DIVISION: f64 = 10.0;
const LOOP_TRIP: f64 = 0.6;
const LOOP_START: f64 = 3.0;
const PARTIAL_ACCESS: f64 = 2.5;
/// The share of a chain's latency that the next program does not hide.
const EXPOSED_LATENCY: f64 = 0.4;
/// What each further register to a vector adds, through spills and split masks.
const CROWDING: f64 = 0.08;
/// Beyond this many, a reduction's accumulators live in memory.
const ACCUMULATOR_REGISTERS: f64 = 8.0;

/// Nanoseconds for one work item: the sum of each coefficient times its count.
#[derive(Clone, Debug, Default)]
pub struct Work(pub Vec<(f64, Sym)>);

/// The factors that the cost depends on, given a schedule.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub packet: Packet,
    pub layout: Layout,
    pub unroll: usize,
    pub merge: bool,
}

/// What one packet pays for a [`Piece`], in cycles.
#[derive(Clone, Copy, Default)]
struct Rate {
    start: f64,
    chunk: f64,
    tail: f64,
    /// Elements of one program in a chunk.
    lanes: f64,
    /// Bytes of a chunk that come from the tensors for the first time, and those met again.
    first_bytes: f64,
    reused_bytes: f64,
    temp_bytes: f64,
}

/// A schedule's rates under one [`Shape`].
pub struct Rates(Shape, Vec<Rate>);

/// A schedule's counts at one set of sizes.
pub struct Counts {
    /// Repeats and length, by piece.
    pieces: Vec<(f64, f64)>,
    outer_programs: f64,
    inner_programs: f64,
    /// Of the temporaries, for one program.
    temp_bytes: f64,
}

impl Profile<'_> {
    pub fn counts(&self, sizes: &dyn Fn(&Atom) -> i64) -> Counts {
        let size = |sym: &Sym| sym.evaluate(sizes).max(0) as f64;
        let (inner, outer) = self.phase.extents.split_last().unzip();
        let scalar = Packet { width: 1, local_lanes: 1 };
        Counts {
            pieces: self
                .pieces
                .iter()
                .map(|piece| (size(&piece.repeats), piece.length.as_ref().map_or(1.0, size)))
                .collect(),
            outer_programs: outer.into_iter().flatten().map(size).product(),
            inner_programs: inner.map_or(1.0, size),
            temp_bytes: self
                .schedule
                .temps
                .values()
                .filter_map(|temp| temp.bytes(scalar, |length| Some(size(length))))
                .sum(),
        }
    }

    pub fn rates(&self, shape: Shape) -> Rates {
        let lanes = shape.packet.local_lanes as i64;
        let unowned = self
            .pieces
            .iter()
            .flat_map(|piece| &piece.traffic)
            .filter(|traffic| traffic.alignment % lanes != 0);
        let refused: FxHashSet<Temp> =
            unowned.filter_map(|traffic| traffic.temp).chain(self.traded.iter().copied()).collect();
        let model = Model { machine: self.problem.machine, shape, refused };
        Rates(shape, self.pieces.iter().map(|piece| model.rate(piece)).collect())
    }

    /// Nanoseconds for the whole phase.
    pub fn estimate(&self, Rates(shape, rates): &Rates, counts: &Counts) -> f64 {
        let machine = self.problem.machine;
        let together = shape.packet.programs() as f64;
        if counts.temp_bytes * together > limits::TEMPORARY_BYTES as f64 {
            return f64::MAX;
        }
        let (packets, stretch) = if shape.merge {
            (1.0, counts.outer_programs * counts.inner_programs)
        } else {
            (counts.outer_programs * (counts.inner_programs / together).ceil(), 1.0)
        };
        let [mut cycles, mut first_bytes, mut reused_bytes] = [0.0; 3];
        for (rate, &(repeats, length)) in rates.iter().zip(&counts.pieces) {
            let exact = length * stretch / rate.lanes;
            let tail = if exact.fract() > 0.0 { rate.tail } else { 0.0 };
            cycles += repeats * (rate.start + exact.ceil() * rate.chunk + tail);
            first_bytes += repeats * exact * rate.first_bytes;
            reused_bytes += repeats * exact * (rate.reused_bytes + rate.temp_bytes);
        }
        // Loads that miss the cache partly hide behind arithmetic.
        let misses = reused_bytes
            * machine.cycles_per_byte(first_bytes + counts.temp_bytes * together)
            + first_bytes * machine.cycles_per_byte(first_bytes * packets);
        packets * (cycles.max(misses) + 0.5 * cycles.min(misses)) / machine.cycles_per_ns
    }

    /// The cost in a form that compiled code can work out at launch, to size its tasks.
    pub fn work(&self, choice: &Choice) -> Work {
        let machine = self.problem.machine;
        let shape = Shape {
            packet: choice.packet(),
            layout: Layout::Soa,
            unroll: choice.unroll,
            merge: choice.merge,
        };
        let per_program = 1.0 / (machine.cycles_per_ns * shape.packet.programs() as f64);
        let mut terms: Vec<(f64, Sym)> = Vec::new();
        let mut add = |ns: f64, count: Sym| match terms.iter_mut().find(|(_, each)| *each == count)
        {
            Some(term) => term.0 += ns,
            None => terms.push((ns, count)),
        };
        for (piece, rate) in self.pieces.iter().zip(self.rates(shape).1) {
            let element =
                rate.chunk.max(rate.first_bytes / machine.caches[0].1) / rate.lanes * per_program;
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

struct Model<'a> {
    machine: &'a Machine,
    shape: Shape,
    /// The temporaries that the closed-alloca check is expected to refuse.
    refused: FxHashSet<Temp>,
}

impl Model<'_> {
    /// The vector registers that `lanes` elements fill.
    fn registers(&self, lanes: f64, element_bytes: f64) -> f64 {
        (lanes * element_bytes / self.machine.vector_bytes as f64).max(1.0)
    }

    fn issue(&self, operations: &Operations, lanes: f64) -> f64 {
        if operations.count == 0 {
            return 0.0;
        }
        let count = f64::from(operations.count);
        let scale = self.registers(lanes, operations.bytes / count) * count / operations.bytes;
        let slots = (operations.bytes / self.machine.vector_issue)
            .max(operations.multiplied_bytes / self.machine.multiply_issue)
            .max(operations.divided_bytes * VECTOR_DIVISION);
        slots * scale + operations.per_lane * lanes * INTEGER_DIVISION
    }

    /// Cycles for one chunk, and how many separate runs of memory it touches.
    fn access(&self, traffic: &Traffic, local_lanes: f64, is_unrolled: bool) -> (f64, f64) {
        let programs = self.shape.packet.programs() as f64;
        let (width, bytes) = (programs * local_lanes, traffic.element_bytes);
        let unit = if traffic.is_write { STORE } else { LOAD };
        let whole_packet = (unit * self.registers(width, bytes), 0.0);
        let lane_by_lane = (width * (unit + SHUFFLE), 0.0);
        let runs = match traffic.temp {
            Some(temp) if !self.refused.contains(&temp) => {
                let is_contiguous = self.shape.layout == Layout::Soa
                    && (traffic.across_programs == Gap::Zero || programs == 1.0);
                return if is_contiguous || width == 1.0 { whole_packet } else { lane_by_lane };
            }
            None if local_lanes == 1.0 && traffic.across_programs == Gap::Unit => {
                return whole_packet;
            }
            None if traffic.across_programs == Gap::Zero => 1.0,
            _ => programs,
        };
        let joining = (runs - 1.0) * SHUFFLE + if runs < programs { SHUFFLE } else { 0.0 };
        let each = match traffic.along_lanes {
            Gap::Unit if local_lanes == 1.0 && is_unrolled && runs >= 4.0 => {
                return (
                    runs / 4.0 * (unit + SHUFFLE) + 2.0 * SHUFFLE * self.registers(width, bytes),
                    0.0,
                );
            }
            _ if local_lanes == 1.0 => return (runs * unit + joining, 0.0),
            Gap::Zero => unit,
            Gap::Unit => unit * self.registers(local_lanes, bytes),
            Gap::Near if !traffic.is_write => {
                (2.0 * unit + 2.0 * SHUFFLE) * self.registers(local_lanes, bytes)
            }
            Gap::Near | Gap::Far => local_lanes * (unit + SHUFFLE),
        };
        (runs * each + joining, runs)
    }

    fn rate(&self, piece: &Piece) -> Rate {
        let machine = self.machine;
        let programs = self.shape.packet.programs() as f64;
        let lanes = if piece.is_shared { self.shape.packet.local_lanes as f64 } else { 1.0 };
        let width = if programs > 1.0 { self.shape.packet.width as f64 } else { lanes };
        let unroll = self.shape.unroll.min(piece.most_unroll) as f64;
        let mut rate = Rate { lanes, ..Rate::default() };
        let mut memory = 0.0;
        for traffic in &piece.traffic {
            let (cycles, runs) = self.access(traffic, lanes, piece.is_shared && unroll >= 4.0);
            memory += cycles;
            rate.tail += runs * PARTIAL_ACCESS;
            let bytes = traffic.element_bytes * lanes * programs;
            match traffic.temp {
                Some(_) => rate.temp_bytes += bytes,
                None if traffic.is_first
                    && (traffic.across_programs != Gap::Zero || self.shape.merge) =>
                {
                    rate.first_bytes += bytes
                }
                None => rate.reused_bytes += bytes,
            }
        }
        let chain = piece.operations.depth * machine.fma_latency;
        if piece.length.is_none() {
            let vector = if programs > 1.0 { self.issue(&piece.varying, width) } else { 0.0 };
            let issue = f64::from(piece.operations.count) * SCALAR_OPERATION
                + piece.operations.per_lane * INTEGER_DIVISION
                + vector
                + memory
                + LOOP_TRIP;
            rate.chunk = issue.max(if piece.is_chained { chain } else { chain * EXPOSED_LATENCY });
            return rate;
        }

        let mut arithmetic = self.issue(&piece.operations, width);
        let mut least = 0.0f64;
        rate.start = LOOP_START + chain * EXPOSED_LATENCY;
        for reduction in &piece.reductions {
            let registers = self.registers(width, reduction.element_bytes);
            let step = reduction.operations * registers / machine.vector_issue;
            let stripes = if piece.joins_lanes && reduction.is_ordered {
                Order::Striped.stripes() as f64 / lanes
            } else {
                unroll
            };
            arithmetic += step;
            if reduction.is_ordered {
                least =
                    least.max(machine.fma_latency / if piece.is_shared { stripes } else { 1.0 });
            }
            if stripes * registers > ACCUMULATOR_REGISTERS {
                memory += (LOAD + STORE) * registers;
            }
            if piece.joins_lanes {
                rate.start += stripes * step
                    + (lanes.log2() + 1.0) * (step + (machine.fma_latency + 2.0) * EXPOSED_LATENCY);
            }
        }
        arithmetic *= 1.0 + CROWDING * (self.registers(width, 4.0) - 1.0);
        // Loads and arithmetic use different ports, but share the front end.
        rate.chunk =
            (arithmetic.max(memory) + 0.4 * arithmetic.min(memory) + LOOP_TRIP / unroll).max(least);
        rate
    }
}
