//! What one packet pays for each loop of a schedule, whatever the sizes.

use super::CostKey;
use super::profile::{LoopSummary, StrideClass, Traffic};
use crate::nest::{LoopKind, Nest, Vector};
use crate::operations::Operations;
use crate::schedule::Temp;
use crate::{Layout, Machine, Packet};
use rustc_hash::FxHashSet;
use tilex_xir::ir::Order;

const LINE_BYTES: f64 = Machine::LINE_BYTES as f64;
/// The first cache holds so many lines that lie whole pages apart.
const CACHE_WAYS: f64 = 8.0;
/// A chain of so many operations fills what the processor looks ahead.
const LOOK_AHEAD: f64 = 16.0;

/// What is left of a loop's arithmetic when it skips the masked part of its row.
const UNMASKED_SHARE: f64 = 0.6;

/// In cycles.
#[derive(Clone, Copy, Default)]
pub(super) struct Rate {
    pub start: f64,
    /// What the start costs more in a loop than written out.
    pub loop_start: f64,
    /// For one chunk, in a trip of 1, 2, 4 and 8: in a loop, and written out.
    pub chunk: [f64; 4],
    pub unrolled_chunk: [f64; 4],
    /// The loop that fills lanes, if there is one.
    pub vector: Option<Vector>,
    pub tail_piece: f64,
    /// For each partial of the reductions, and how many an ordered one has.
    pub join: f64,
    pub stripes: Option<f64>,
    /// Elements of one program in a chunk.
    pub lanes: f64,
    /// Bytes of a chunk that come from the tensors for the first time, and those met again.
    pub first_bytes: f64,
    pub reused_bytes: f64,
}

impl Rate {
    pub fn unroll(&self) -> usize {
        self.vector.map_or(1, |vector| vector.unroll)
    }
}

pub(super) struct Model<'a> {
    pub machine: &'a Machine,
    pub packet: Packet,
    pub key: &'a CostKey,
    /// The temporaries that the closed-alloca check is expected to refuse.
    pub refused: &'a FxHashSet<Temp>,
}

impl Model<'_> {
    /// The issue slots that an operation on `lanes` elements takes.
    fn slots(&self, lanes: f64, element_bytes: f64) -> f64 {
        (lanes * element_bytes / self.machine.datapath_bytes as f64).max(1.0)
    }

    /// The vector registers that `lanes` elements fill.
    fn registers(&self, lanes: f64, element_bytes: f64) -> f64 {
        (lanes * element_bytes / self.machine.vector_bytes as f64).max(1.0)
    }

    fn issue(&self, operations: &Operations, lanes: f64) -> f64 {
        let costs = &self.machine.costs;
        let slots = |by_size: [f64; 4]| -> f64 {
            by_size
                .iter()
                .zip([1.0, 2.0, 4.0, 8.0])
                .map(|(count, bytes)| count * self.slots(lanes, bytes))
                .sum()
        };
        let packing = operations.narrowings * self.slots(lanes, 2.0) * costs.narrowing;
        (slots(operations.all) * costs.operation + packing)
            .max(slots(operations.multiplications) * costs.multiplication)
            .max(slots(operations.divisions) * costs.division)
            + operations.per_lane * lanes * costs.integer_division
    }

    /// Cycles for one chunk in a trip of `unroll`, and how many separate runs of memory it touches.
    pub fn access(&self, traffic: &Traffic, local_lanes: f64, unroll: f64) -> (f64, f64) {
        let (costs, programs) = (&self.machine.costs, self.packet.programs() as f64);
        let (width, bytes) = (programs * local_lanes, traffic.element_bytes);
        let unit = if traffic.is_write { costs.store } else { costs.load };
        let whole_packet = (unit * self.slots(width, bytes), 0.0);
        let runs = match traffic.temp {
            Some(temp) if !self.refused.contains(&temp) => {
                let is_contiguous = self.key.layouts[temp] == Layout::Soa
                    && traffic.along_lanes != StrideClass::Scattered
                    && (traffic.across_programs == StrideClass::Zero || programs == 1.0);
                let lane_by_lane = (width * (unit + costs.insertion), 0.0);
                return if is_contiguous || width == 1.0 { whole_packet } else { lane_by_lane };
            }
            None if local_lanes == 1.0 && traffic.across_programs == StrideClass::Unit => {
                return whole_packet;
            }
            None if local_lanes == 1.0
                && traffic.across_programs == StrideClass::Near
                && !traffic.is_write =>
            {
                return (2.5 * (unit + costs.shuffle) * self.slots(width, bytes), 0.0);
            }
            None if traffic.across_programs == StrideClass::Zero => 1.0,
            _ => programs,
        };
        // Short runs are fetched several chunks at a time, and transposed.
        let is_short = traffic.along_lanes == StrideClass::Unit
            && local_lanes * bytes < 16.0
            && traffic.temp.is_none();
        let side = if is_short { unroll.min(runs).min(16.0 / (local_lanes * bytes)) } else { 1.0 };
        let join = if side * local_lanes * bytes < 16.0 { costs.insertion } else { costs.shuffle };
        let joins = (runs / side - self.slots(width, bytes)).max(0.0) * join;
        let spreading = if runs < programs && local_lanes > 1.0 { costs.shuffle } else { 0.0 };
        let transposing = side.log2() * self.slots(width, bytes) * costs.transposition;
        let each = match traffic.along_lanes {
            _ if local_lanes == 1.0 => unit,
            StrideClass::Zero => unit,
            StrideClass::Unit => {
                unit * self.slots(local_lanes, bytes) + self.splits(traffic, local_lanes)
            }
            StrideClass::Near if !traffic.is_write => {
                2.0 * (unit + costs.shuffle) * self.slots(local_lanes, bytes)
            }
            StrideClass::Near | StrideClass::Far | StrideClass::Scattered => {
                // Lanes are filled 16 bytes at a time, and those parts are then joined.
                let joins = (local_lanes * bytes / 16.0 - 1.0).max(0.0);
                local_lanes * (unit + costs.insertion) + 2.0 * joins * costs.shuffle
            }
        };
        let is_aliased =
            traffic.program_bytes.is_some_and(|apart| apart % Machine::PAGE_BYTES as f64 == 0.0);
        // Lines that share a set push each other out before they are used up.
        let evictions =
            if is_aliased && runs > CACHE_WAYS { LINE_BYTES * costs.past_first_cache } else { 0.0 };
        let rounds = if local_lanes > 1.0 { traffic.turns.log2().ceil() } else { 0.0 };
        let interleaving = 2.0 * rounds * self.slots(width, bytes) * costs.shuffle;
        (runs / side * (each + evictions) + joins + spreading + transposing + interleaving, runs)
    }

    /// Cycles that one run loses by lying across two lines, in the rows that do not start aligned.
    fn splits(&self, traffic: &Traffic, local_lanes: f64) -> f64 {
        let bytes = local_lanes * traffic.element_bytes;
        let widest = bytes.min(self.machine.vector_bytes as f64);
        let alignment = traffic.row_alignment.filter(|_| !self.key.collapse).unwrap_or(widest);
        let each = if traffic.is_write { 2.0 } else { 1.0 } * self.machine.costs.split_line;
        (1.0 - alignment / widest).max(0.0) * bytes / LINE_BYTES * each
    }

    /// The bytes of cache lines that one chunk moves.
    fn bytes(&self, traffic: &Traffic, local_lanes: f64, length: Option<i64>) -> f64 {
        let programs = self.packet.programs() as f64;
        let row = length.map(|length| length as f64 * traffic.element_bytes);
        // Short rows with gaps between them waste the rest of their first and last lines.
        let waste = match (row, traffic.row_bytes) {
            (Some(row @ 1.0..), Some(apart))
                if traffic.along_lanes == StrideClass::Unit && apart >= row + LINE_BYTES =>
            {
                let run = match traffic.program_bytes {
                    // Windows that overlap use up their lines between them.
                    Some(apart) if apart < row => f64::INFINITY,
                    Some(apart) if apart == row => row * programs,
                    _ => row,
                };
                1.0 + LINE_BYTES * self.machine.costs.stray_line / run
            }
            _ => 1.0,
        };
        let side_by_side = match (traffic.along_lanes, traffic.across_programs) {
            (StrideClass::Zero, _) if !traffic.is_first => return 0.0,
            // The next packet finds the rest of each line in the cache.
            (StrideClass::Far, StrideClass::Unit) if self.key.is_tiled => {
                programs.max(LINE_BYTES / traffic.element_bytes)
            }
            (StrideClass::Far, StrideClass::Unit) if traffic.temp.is_none() => programs,
            (StrideClass::Far, _) if traffic.temp.is_none() => 1.0,
            // One row stays in the cache and is prefetched, but several do not.
            (StrideClass::Scattered, _) if programs > 1.0 => 1.0,
            (_, StrideClass::Zero) if traffic.temp.is_none() => {
                return traffic.element_bytes * local_lanes;
            }
            _ => return traffic.element_bytes * local_lanes * programs * waste,
        };
        let lines = (side_by_side * traffic.element_bytes / LINE_BYTES).ceil();
        local_lanes * programs / side_by_side * lines * LINE_BYTES * self.machine.costs.stray_line
    }

    pub fn rate(&self, summary: &LoopSummary, nest: &Nest) -> Rate {
        let (costs, programs) = (&self.machine.costs, self.packet.programs() as f64);
        if let Some((operations, bytes)) = summary.product {
            // A packet of several registers leaves room for only a small tile.
            let width = self.packet.width as f64;
            let slots = self.slots(width, bytes) * self.registers(width, bytes).sqrt();
            let chunk = [operations * costs.multiplication * slots / width; 4];
            return Rate { lanes: 1.0, chunk, unrolled_chunk: chunk, ..Rate::default() };
        }
        let vector = nest.vector().map(|(_, vector)| vector);
        let sizes = 1 + vector.map_or(0, |vector| vector.unroll.ilog2() as usize);
        let constant = summary.length.as_ref().and_then(|length| length.as_constant());
        let lanes = if vector.is_some() { self.packet.local_lanes as f64 } else { 1.0 };
        let width = if programs > 1.0 { self.packet.width as f64 } else { lanes };
        let mut rate = Rate { lanes, vector, ..Rate::default() };
        let (mut memory, mut rows) = ([0.0; 4], 0.0);
        for traffic in &summary.traffic {
            for (memory, unroll) in memory.iter_mut().zip(Packet::UNROLLS).take(sizes) {
                let (cycles, runs) = self.access(traffic, lanes, unroll as f64);
                *memory += cycles;
                rows += if unroll == 1 { runs } else { 0.0 };
            }
            // A line of a temporary comes in to be written, and goes out again.
            let trips = if traffic.is_write && traffic.temp.is_some() { 2.0 } else { 1.0 };
            let is_first = traffic.is_first
                && (traffic.across_programs != StrideClass::Zero || self.key.collapse);
            *if is_first { &mut rate.first_bytes } else { &mut rate.reused_bytes } +=
                self.bytes(traffic, lanes, constant) * trips;
        }
        let chain = summary.operations.depth * costs.latency;
        if summary.length.is_none() {
            let vector = if programs > 1.0 { self.issue(&summary.varying, width) } else { 0.0 };
            let issue = summary.operations.usual() * costs.scalar_operation
                + summary.operations.per_lane * costs.integer_division
                + vector
                + memory[0]
                + costs.loop_trip;
            let waiting = if summary.is_chained { chain } else { chain * costs.exposed_latency };
            let chunk = [issue.max(waiting); 4];
            return Rate { chunk, unrolled_chunk: chunk, ..rate };
        }

        rate.start = chain * costs.stage_latency;
        rate.tail_piece = rows * costs.tail_piece;
        rate.loop_start = costs.loop_start;
        if constant.is_none() {
            rate.loop_start +=
                costs.open_loop_start + if programs > 1.0 { rows * costs.open_row } else { 0.0 };
        }
        let mut arithmetic = self.issue(&summary.operations, width);
        // Registers that the partials hold, and the least time for a chunk that has one partial.
        let (mut held, mut dependent, mut in_memory) = (0.0, 0.0f64, 0.0);
        for (reduction, accumulator) in summary.reductions.iter().zip(&nest.accumulators) {
            let slots = self.slots(width, reduction.element_bytes);
            let step = reduction.operations * slots * costs.operation;
            arithmetic += step;
            dependent = dependent.max(costs.latency);
            if nest.loops.iter().any(|each| matches!(each.kind, LoopKind::Tree(_))) {
                dependent = 0.0;
                continue;
            }
            if let Some(rows) = nest.rows() {
                in_memory += (costs.load + costs.store) * slots / rows.group as f64;
                continue;
            }
            if accumulator.partials.is_none() {
                // Each trip down a column starts on a line of its own, and waits for it.
                dependent = vector.map_or(dependent, |_| costs.latency * (2.0 + costs.stray_line));
                continue;
            }
            rate.join += step;
            rate.start += lanes.log2() * (step + costs.butterfly * slots) + costs.reduction;
            rate.loop_start += lanes.log2() * costs.butterfly_latency;
            if accumulator.is_striped {
                let stripes = Order::Striped.stripes() as f64 / lanes;
                rate.stripes = Some(stripes);
                if accumulator.in_memory {
                    in_memory += costs.partial_in_memory * slots;
                } else {
                    held += accumulator.partials.unwrap_or(1) as f64
                        * self.registers(width, reduction.element_bytes);
                }
            }
        }
        if summary.has_own_threshold && vector.is_some_and(|vector| vector.split.is_some()) {
            arithmetic *= UNMASKED_SHARE;
        }
        let registers = self.registers(width, 4.0);
        arithmetic *= 1.0 + costs.crowding * (registers - 1.0);
        let fullness = (summary.operations.usual() / LOOK_AHEAD).min(1.0);
        for (at, unroll) in Packet::UNROLLS.into_iter().enumerate().take(sizes) {
            let (unroll, waiting) = (unroll as f64, chain * fullness);
            let live = held + unroll * registers * (1.0 + costs.live_values * fullness);
            let spills = (live - self.machine.vector_registers as f64).max(0.0) * costs.spill;
            // A trip that does not reach all the partials has to rotate them.
            let rotation = if rate.stripes.is_some_and(|stripes| unroll < stripes) {
                held * costs.rotation
            } else {
                0.0
            };
            // Loads and arithmetic use different ports, but share the front end.
            let issue =
                arithmetic.max(memory[at]) + costs.port_overlap * arithmetic.min(memory[at]);
            let is_one_chain =
                nest.accumulators.iter().any(|each| each.partials == Some(1)) && lanes == 1.0;
            let least = dependent / rate.stripes.unwrap_or(if is_one_chain { 1.0 } else { unroll });
            let chunk = |each_trip: f64| (issue + (spills + each_trip) / unroll).max(least);
            rate.chunk[at] =
                chunk(costs.loop_trip + rotation + waiting * costs.trip_latency) + in_memory;
            rate.unrolled_chunk[at] = chunk(waiting * costs.straight_latency);
        }
        rate
    }
}
