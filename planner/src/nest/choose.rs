//! Chooses a stage's loops: first what its accesses decide, and then what the packet does.

use super::{Accumulator, Loop, LoopKind, Nest, Rows, Split, Vector};
use crate::schedule::{Access, Place, Schedule, Sink, Stage, Walk, is_order_sensitive};
use crate::{Machine, Packet, Phase, Problem};
use std::ops::Range;
use tilex_abi::DType;
use tilex_xir::analysis::Threshold;
use tilex_xir::ir::{Dim, Order, Reduce, ReduceKind, Subscript, Value};
use tilex_xir::sym::{Atom, Sym};

/// A trip, or a loop that is unrolled in full, has at most about so many operations.
const BODY_OPERATIONS: u32 = 160;
/// More partials than this stay in memory.
const PARTIALS_IN_REGISTERS: usize = 8;
/// Positions within a block of an arg-reduction fit an `i32`.
const ARG_BLOCK: usize = 1 << 30;
/// A loop is split at a mask only with so many local lanes. With fewer, a sum keeps its partials in
/// memory, and a trip cannot start just anywhere.
const LEAST_SPLIT_LANES: usize = 4;
/// A row of fewer trips has too little to skip.
const LEAST_SPLIT_TRIPS: usize = 3;
/// Lanes in a row of accumulators: a page of `f32`s, so that each read follows a page to its end.
const ROW_LANES: usize = 1024;
/// As many streams as a core's prefetchers follow with ease.
const ROWS_IN_A_GROUP: usize = 8;

/// A striped sum of so many rows is written out. In memory, its stripes would be too short to pay.
const LONGEST_TREE: i64 = 2 * Order::Striped.stripes() as i64;
const TREE_LEVELS: usize = Order::Striped.stripes().ilog2() as usize + 1;

/// The factors of a plan that shape a nest.
#[derive(Clone, Copy)]
pub struct Factors<'a> {
    pub packet: Packet,
    pub unroll: usize,
    /// Whether the loop over programs hands the stage only a span of its axis.
    pub is_spanned: bool,
    pub is_non_temporal: bool,
    /// The greatest value of some open dims.
    pub up_to: &'a [(Dim, i64)],
}

/// What a stage's nest has in common under all factors.
#[derive(Clone, Debug)]
pub struct Skeleton {
    /// The axes, outermost first. The last fills the lanes, unless a reduction's order forbids it.
    pub axes: Vec<usize>,
    /// By axis: the length if it is a constant, and its capacity.
    lengths: Vec<(Option<i64>, Option<Sym>)>,
    walk: Option<Walk>,
    /// For each reduction, the block that its order asks for and whether it is striped.
    reductions: Vec<(Option<usize>, bool)>,
    /// Whether a walk down one column would miss the caches at every row.
    prefers_rows: bool,
    most_unroll: usize,
    max_full_unroll: i64,
    longest_tree: i64,
    /// Masks that change once along the row, each with whether programs differ in where.
    thresholds: Vec<(Value, Threshold, bool)>,
    pub interleaved: Vec<Range<usize>>,
}

impl Skeleton {
    pub fn of(problem: &Problem, phase: &Phase, schedule: &Schedule, stage: &Stage) -> Self {
        let (kernel, walk) = (problem.kernel, stage.walk(problem.kernel));
        let (axes, operations) = (loop_order(problem, stage), stage.footprint.operations(kernel));
        let order_of = |(_, reduce): (_, &Reduce)| match is_order_sensitive(kernel, reduce) {
            true => (Some(reduce.order.block()), reduce.order == Order::Striped),
            false => (is_arg(reduce).then_some(ARG_BLOCK), false),
        };
        let threshold = |&mask: &Value| {
            let found =
                Threshold::of(kernel, mask).filter(|_| kernel.ty(mask).shape == stage.shape)?;
            Some((mask, found, phase.varying.value(found.bound)))
        };
        let follows_rows = axes.is_sorted() && walk.is_none_or(|walk| walk.shared);
        let copies = if let [Sink::Check(_)] = stage.sinks[..] { 1 } else { BODY_OPERATIONS };
        Self {
            lengths: (stage.shape.iter())
                .map(|length| (length.as_constant(), problem.facts.capacity(length)))
                .collect(),
            reductions: stage.reductions(kernel).map(order_of).collect(),
            prefers_rows: walk
                .is_some_and(|walk| prefers_rows(problem, schedule, stage, walk.axis)),
            most_unroll: 1 << (copies / operations.max(1)).clamp(1, 8).ilog2(),
            max_full_unroll: i64::from(BODY_OPERATIONS / (operations + stage.sinks.len() as u32)),
            longest_tree: i64::from(BODY_OPERATIONS / operations.max(1)).min(LONGEST_TREE),
            thresholds: stage.footprint.computed.iter().filter_map(threshold).collect(),
            interleaved: (0..stage.writes.len())
                .filter(|_| follows_rows)
                .filter_map(|first| Some(first..first + turns(&stage.writes[first..])?))
                .collect(),
            axes,
            walk,
        }
    }

    /// The most packets that a trip would take.
    pub fn most_unroll(&self) -> usize {
        self.most_unroll
    }

    pub fn nest(&self, machine: &Machine, factors: Factors) -> Nest {
        let Factors { packet, is_non_temporal, .. } = factors;
        let Some((&last, outer)) = self.axes.split_last() else { return Nest::default() };
        let (lanes, unroll) = (packet.local_lanes, factors.unroll.min(self.most_unroll));
        let greatest = |axis: usize| greatest(factors.up_to, self.lengths[axis].1.as_ref());
        // `is_whole` is false where a loop around it cuts the axis.
        let vector = |is_whole: bool, holds_loop: bool| {
            // Non-temporal stores take what they can first, and leave a rest that alignment decides.
            let is_fixed = |&length: &i64| {
                is_whole
                    && !factors.is_spanned
                    && !(is_non_temporal && length >= (unroll * lanes) as i64)
            };
            let length = self.lengths[last].0.filter(is_fixed);
            let most = self.max_full_unroll.min(machine.max_full_unroll(packet.width));
            Vector {
                unroll,
                is_constant: length.is_some(),
                is_fully_unrolled: !holds_loop && length.is_some_and(|n| n / lanes as i64 <= most),
                split: self.split(packet, unroll, length, greatest(last)),
            }
        };

        let is_kept = |&&axis: &&usize| self.walk.is_none_or(|walk| walk.axis != axis);
        let mut loops: Vec<_> =
            outer.iter().filter(is_kept).map(|&axis| (axis, LoopKind::Serial)).collect();
        let mut accumulators =
            vec![
                Accumulator { partials: None, is_striped: false, in_memory: false };
                self.reductions.len()
            ];
        let blocks = self.reductions.iter().filter_map(|&(block, _)| block);
        let block = self
            .walk
            .and_then(|walk| blocks.min().filter(|&block| greatest(walk.axis) > block as i64));
        let reduce = LoopKind::Reduce { block };
        match self.walk {
            None => loops.push((last, LoopKind::Vector(vector(true, false)))),
            Some(Walk { shared: true, .. }) => {
                let vector = vector(block.is_none(), false);
                loops.extend([(last, reduce), (last, LoopKind::Vector(vector))]);
                for (accumulator, &(_, is_striped)) in accumulators.iter_mut().zip(&self.reductions)
                {
                    let stripes = is_striped.then(|| Order::Striped.stripes() / lanes);
                    let count = partial_count(
                        stripes,
                        unroll,
                        (greatest(last) as u64).div_ceil(lanes as u64),
                    );
                    let in_memory = count > PARTIALS_IN_REGISTERS && !vector.is_fully_unrolled;
                    *accumulator = Accumulator { partials: Some(count), is_striped, in_memory };
                }
            }
            // With a lane to a program, the packets of a trip are read together and taken in in turn.
            Some(Walk { axis, .. }) if axis == last && lanes == 1 => {
                loops.extend([
                    (last, reduce),
                    (last, LoopKind::Vector(vector(block.is_none(), false))),
                ]);
                accumulators.iter_mut().for_each(|accumulator| accumulator.partials = Some(1));
            }
            Some(Walk { axis, is_striped: true, .. })
                if let Some(length) =
                    self.lengths[axis].0.filter(|&length| length <= self.longest_tree) =>
            {
                // Each level of the tree holds a register for each packet.
                let unroll = unroll.min(
                    (machine.vector_registers
                        / TREE_LEVELS
                        / (4 * packet.width).div_ceil(machine.vector_bytes))
                    .max(1),
                );
                let vector = Vector { unroll: 1 << unroll.ilog2(), ..vector(true, true) };
                loops.extend([
                    (last, LoopKind::Vector(vector)),
                    (axis, LoopKind::Tree(length as usize)),
                ]);
            }
            Some(Walk { axis, .. }) if axis == last => {
                loops.extend([(last, reduce), (last, LoopKind::Serial)])
            }
            Some(Walk { axis, is_striped, .. })
                if is_striped
                    || self.prefers_rows
                        && packet.programs() == 1
                        && greatest(last) > (unroll * lanes) as i64 =>
            {
                let (tile, rows) = (ROW_LANES / packet.programs(), greatest(axis).max(1) as usize);
                let stripes = if is_striped {
                    rows.min(Order::Striped.stripes()).next_power_of_two()
                } else {
                    1
                };
                let rows = Rows {
                    block,
                    stripes,
                    group: ROWS_IN_A_GROUP,
                    depth: (block.map_or(1, |block| rows.div_ceil(block)) * stripes).ilog2()
                        as usize
                        + 2,
                    packets: tile.min(greatest(last) as usize).div_ceil(lanes),
                };
                let is_whole = greatest(last) <= tile as i64;
                loops.extend((!is_whole).then_some((last, LoopKind::Tile(tile))));
                let vector = LoopKind::Vector(vector(is_whole, true));
                loops.extend([
                    (axis, LoopKind::Rows(rows)),
                    (last, vector),
                    (axis, LoopKind::Serial),
                ]);
                accumulators.iter_mut().for_each(|accumulator| accumulator.in_memory = true);
            }
            Some(Walk { axis, .. }) => {
                loops.extend([
                    (last, LoopKind::Vector(vector(true, true))),
                    (axis, reduce),
                    (axis, LoopKind::Serial),
                ]);
            }
        }
        let loops = loops.into_iter().map(|(axis, kind)| Loop { axis, kind }).collect();
        Nest { loops, accumulators, interleaved: self.interleaved.clone(), is_non_temporal }
    }

    /// Only at a mask whose bound all programs of the packet share.
    fn split(
        &self,
        packet: Packet,
        unroll: usize,
        length: Option<i64>,
        most: i64,
    ) -> Option<Split> {
        let least = (LEAST_SPLIT_TRIPS * packet.local_lanes) as i64;
        let &(mask, threshold, _) =
            self.thresholds.iter().find(|(.., varies)| !varies || packet.programs() == 1)?;
        // Each side has about half of the row, and that of a short one seldom makes a whole trip.
        let unroll = if most < least * unroll as i64 { 1 } else { unroll };
        (packet.local_lanes >= LEAST_SPLIT_LANES && length.is_none_or(|length| length >= least))
            .then_some(Split { mask, threshold, unroll })
    }
}

/// A constant that a length of this capacity cannot exceed, given the greatest value of some dims.
pub fn greatest(up_to: &[(Dim, i64)], capacity: Option<&Sym>) -> i64 {
    let bound = |capacity: &Sym| {
        let limit = up_to.iter().find(|&&(dim, _)| capacity.as_atom() == Some(&Atom::Dim(dim)));
        capacity.as_constant().or(limit.map(|&(_, most)| most))
    };
    capacity.and_then(bound).unwrap_or(i64::MAX).max(0)
}

/// The vectors of partials for a reduction over `chunks` packets: its `stripes`, if it has an order.
/// Otherwise enough to hide a step's latency, but not so many that joining them costs more.
pub fn partial_count(stripes: Option<usize>, unroll: usize, chunks: u64) -> usize {
    const MOST_UNORDERED: usize = 4;
    const LEAST_CHUNKS_EACH: u64 = 4;
    match stripes {
        // Partials that no element reaches would stay at the identity.
        Some(stripes) => chunks.min(stripes as u64).next_power_of_two() as usize,
        None => {
            1 << (chunks / LEAST_CHUNKS_EACH).clamp(1, unroll.min(MOST_UNORDERED) as u64).ilog2()
        }
    }
}

fn is_arg(reduce: &Reduce) -> bool {
    matches!(reduce.kind, ReduceKind::ArgMax | ReduceKind::ArgMin)
}

/// A stage that only stores goes in the memory order of its first output, unless it would then read
/// across the rows of a temporary. Any other keeps its axes in order.
fn loop_order(problem: &Problem, stage: &Stage) -> Vec<usize> {
    let declared = || (0..stage.shape.len()).collect();
    let Some(Access { place: Place::Tensor(tensor), map, .. }) = stage.writes.first() else {
        return declared();
    };
    if !problem.interchanges {
        return declared();
    }
    let in_memory = problem.strides(*tensor).order(map.at.len());
    let axes: Vec<usize> = in_memory.filter_map(|axis| map.loops[axis]).collect();
    let crosses_rows = |read: &Access| {
        let moved = axes.last().and_then(|&lanes| read.map.along(lanes));
        matches!(read.place, Place::Temp(_))
            && moved.is_some_and(|(axis, _)| axis + 1 < read.map.at.len())
    };
    let only_stores = stage.sinks.iter().all(|sink| matches!(sink, Sink::Store(_)));
    if only_stores && !stage.footprint.reads.iter().any(crosses_rows) { axes } else { declared() }
}

fn prefers_rows(problem: &Problem, schedule: &Schedule, stage: &Stage, reduced: usize) -> bool {
    let (kernel, machine) = (problem.kernel, problem.machine);
    let spans_the_cache = |access: &Access| {
        let (strides, shape) = access.place.layout(problem, schedule);
        let Some((axis, step)) = access.map.along(reduced) else { return false };
        let Some(rows) = problem.facts.capacity(&stage.shape[reduced]) else { return false };
        let elements = crate::problem::packed_stride(strides, shape, axis) * step * &rows;
        let bytes =
            |count: i64| count.unsigned_abs() as f64 * kernel.ty(access.value).dtype.size() as f64;
        access.map.along_row().is_some()
            && elements.as_constant().is_none_or(|count| bytes(count) > machine.cache_bytes[1])
    };
    let is_one_number =
        |(_, reduce): (_, &Reduce)| !is_arg(reduce) && kernel.ty(reduce.value).dtype != DType::Bool;
    stage.reductions(kernel).all(is_one_number) && stage.accesses().any(spans_the_cache)
}

/// How many of the first `writes` fill a row between them, if they do.
fn turns(writes: &[Access]) -> Option<usize> {
    let (Subscript::Range { start, step, len }, outer) = writes[0].map.at.split_last()? else {
        return None;
    };
    let count = usize::try_from(step.as_constant()?).ok().filter(|&count| count > 1)?;
    let follows = |(turn, write): (i64, &Access)| {
        let shifted =
            Subscript::Range { start: start + turn, step: step.clone(), len: len.clone() };
        write.place == writes[0].place && write.map.at.split_last() == Some((&shifted, outer))
    };
    (matches!(writes[0].place, Place::Tensor(_)) && (0..).zip(writes.get(..count)?).all(follows))
        .then_some(count)
}
