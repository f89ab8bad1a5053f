//! The cost model: the time that a phase takes on one thread, without running it.
//!
//! A [`Workload`] is a schedule boiled down. Its [`Rates`] depend on the nests and the layouts, its
//! [`Counts`] on the sizes, and the estimate multiplies the two.

mod fit;
mod profile;
mod rates;

pub use fit::{Sample, fit};

use crate::nest::{Factors, Nest, Nests, ProgramLoop, partial_count};
use crate::schedule::{Pipeline, Place, Schedule, Stage, Temp, TempData};
use crate::{Choice, Layout, Machine, Packet, Phase, Problem};
use cranelift_entity::{EntityRef, SecondaryMap};
use profile::{LoopSummary, Profile, StrideClass, Traffic};
use rates::{Model, Rate};
use rustc_hash::FxHashSet;
use std::collections::BTreeSet;
use tilex_abi::limits;
use tilex_xir::ir::Op;
use tilex_xir::sym::{Atom, Sym};

/// One stream of reads keeps too few lines in flight, and takes so many times as long as several.
const LONE_STREAM: f64 = 1.6;

/// Nanoseconds for one work item: the sum of each coefficient times its count.
#[derive(Clone, Debug, Default)]
pub struct Work(pub Vec<(f64, Sym)>);

/// The factors that the rates depend on, given a schedule.
#[derive(Clone, Debug)]
pub struct CostKey {
    pub packet: Packet,
    pub layouts: SecondaryMap<Temp, Layout>,
    pub collapse: bool,
    pub is_tiled: bool,
    /// Whether it runs as a pipeline, and prefetches, at the sizes where those pay.
    pub pipelined: bool,
    pub prefetches: bool,
}

impl CostKey {
    pub fn of(
        choice: &Choice,
        programs: &ProgramLoop,
        layouts: &SecondaryMap<Temp, Layout>,
    ) -> Self {
        Self {
            packet: choice.packet(),
            layouts: layouts.clone(),
            is_tiled: programs.tile.is_some(),
            collapse: choice.collapse,
            pipelined: choice.pipeline_up_to.is_some(),
            prefetches: choice.prefetch_from.is_some(),
        }
    }
}

pub struct Workload {
    summaries: Vec<LoopSummary>,
    extents: Vec<Sym>,
    temps: Vec<TempData>,
    swapped: FxHashSet<Temp>,
    /// The loops that a pipeline would join, their length, and the longest that gains by it.
    pipeline: Option<(usize, Sym, i64)>,
    has_prefetches: bool,
    /// Whether its loops store no tensor, and have too little work to hide a miss behind.
    only_reads: bool,
    /// Of all tensors that it touches.
    tensor_bytes: Sym,
}

pub struct Rates(CostKey, Vec<Rate>);

pub struct Counts {
    /// Repeats and length, by summary.
    summaries: Vec<(f64, f64)>,
    outer_programs: f64,
    inner_programs: f64,
    tensor_bytes: f64,
    /// Of the temporaries, for one program.
    temp_bytes: f64,
    /// The share of all loops that a pipeline would run beside another one.
    overlapped: f64,
}

impl Workload {
    pub fn of(problem: &Problem, phase: &Phase, schedule: &Schedule) -> Self {
        let is_light_read = |stage: &Stage| {
            let stores = stage.writes.iter().any(|write| matches!(write.place, Place::Tensor(_)));
            stage.shape.is_empty() || !stores && !stage.is_busy(problem.kernel)
        };
        let mut tensors = BTreeSet::new();
        problem.kernel.walk(phase.body, &mut |inst| {
            if let Op::Load { tensor, .. } | Op::Store { tensor, .. } = problem.kernel[inst].op {
                tensors.insert(tensor);
            }
        });
        let types = tensors.into_iter().map(|tensor| &problem.kernel[tensor].ty);
        Self {
            only_reads: schedule.stages().into_iter().all(is_light_read),
            tensor_bytes: types.fold(0.into(), |sum: Sym, ty| {
                Sym::product(&ty.shape) * ty.dtype.size() as i64 + &sum
            }),
            summaries: Profile::of(problem, phase, schedule).summaries,
            swapped: schedule.swapped().collect(),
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
        self.summaries.iter().filter_map(|summary| summary.length.as_ref())
    }

    /// Every count that the cost depends on.
    pub fn sizes(&self) -> impl Iterator<Item = &Sym> {
        let repeats = self.summaries.iter().map(|summary| &summary.repeats);
        self.extents.iter().chain(repeats).chain(self.lengths())
    }

    /// The most packets that any loop would put in one trip.
    pub fn most_unroll(&self) -> usize {
        let stages = self.summaries.iter().filter_map(|summary| summary.stage.as_ref());
        stages.map(|(_, skeleton)| skeleton.most_unroll()).max().unwrap_or(1)
    }

    pub fn nests(&self, machine: &Machine, factors: Factors) -> Nests {
        let mut nests = Nests::new();
        for (number, skeleton) in self.summaries.iter().filter_map(|summary| summary.stage.as_ref())
        {
            nests.resize_with(nests.len().max(number + 1), Nest::default);
            nests[*number] = skeleton.nest(machine, factors);
        }
        nests
    }

    fn traffic(&self) -> impl Iterator<Item = &Traffic> {
        self.summaries.iter().flat_map(|summary| &summary.traffic)
    }

    /// The temporaries that the closed-alloca check is expected to refuse.
    fn refused(&self, packet: Packet) -> FxHashSet<Temp> {
        let unowned =
            self.traffic().filter(|traffic| traffic.alignment % packet.local_lanes as i64 != 0);
        unowned.filter_map(|traffic| traffic.temp).chain(self.swapped.iter().copied()).collect()
    }

    /// The better layout for each temporary, of those in `key`, which has them all as `soa`. That pays
    /// only where some access takes one slot of all lanes.
    pub fn layouts(&self, machine: &Machine, key: &CostKey) -> SecondaryMap<Temp, Layout> {
        let (packet, refused) = (key.packet, &self.refused(key.packet));
        let plain = CostKey { layouts: SecondaryMap::new(), ..key.clone() };
        let mut layouts = SecondaryMap::new();
        for traffic in self.traffic() {
            let Some(temp) = traffic.temp else { continue };
            let cost = |key| {
                Model { machine, packet, key, refused }
                    .access(traffic, packet.local_lanes as f64, 1.0)
                    .0
            };
            // The check has the last word on a refusal, and the report gives its reason.
            if cost(key) < cost(&plain) || packet.width == 1 || refused.contains(&temp) {
                layouts[temp] = Layout::Soa;
            }
        }
        layouts
    }

    pub fn temps(&self) -> impl Iterator<Item = Temp> {
        (0..self.temps.len()).map(Temp::new)
    }

    pub fn counts(&self, sizes: &dyn Fn(&Atom) -> i64) -> Counts {
        let size = |sym: &Sym| sym.evaluate(sizes).max(0) as f64;
        let (inner, outer) = self.extents.split_last().unzip();
        let scalar = Packet { width: 1, local_lanes: 1 };
        let count = |summary: &LoopSummary| {
            (size(&summary.repeats), summary.length.as_ref().map_or(1.0, size))
        };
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
            tensor_bytes: size(&self.tensor_bytes),
            summaries: self.summaries.iter().map(count).collect(),
            outer_programs: outer.into_iter().flatten().map(size).product(),
            inner_programs,
            temp_bytes: self
                .temps
                .iter()
                .filter_map(|temp| temp.bytes(scalar, |length| Some(size(length))))
                .sum(),
        }
    }

    pub fn rates(&self, machine: &Machine, key: CostKey, nests: &[Nest]) -> Rates {
        let (packet, scalars) = (key.packet, Nest::default());
        let model = Model { machine, packet, key: &key, refused: &self.refused(packet) };
        let rate = |summary: &LoopSummary| {
            model.rate(
                summary,
                summary.stage.as_ref().map_or(&scalars, |(number, _)| &nests[*number]),
            )
        };
        let rates = self.summaries.iter().map(rate).collect();
        Rates(key, rates)
    }

    /// How many runs of memory a packet follows at once in a loop over `length` elements.
    fn streams(&self, summary: &LoopSummary, length: f64, programs: f64) -> f64 {
        let streams = |traffic: &Traffic| match traffic.along_lanes {
            _ if traffic.across_programs == StrideClass::Zero && !self.extents.is_empty() => 0.0,
            // Short rows follow each other, and are one stream.
            StrideClass::Unit if length * traffic.element_bytes < Machine::PAGE_BYTES as f64 => 1.0,
            StrideClass::Unit => programs,
            _ => f64::INFINITY,
        };
        summary.traffic.iter().filter(|traffic| traffic.is_first).map(streams).sum::<f64>().max(1.0)
    }

    /// Nanoseconds for the whole phase.
    pub fn estimate(&self, machine: &Machine, Rates(key, rates): &Rates, counts: &Counts) -> f64 {
        let together = key.packet.programs() as f64;
        if counts.temp_bytes * together > limits::TEMPORARY_BYTES as f64 {
            return f64::MAX;
        }
        let (outer, inner) = (counts.outer_programs, counts.inner_programs);
        let (full, last_few, stretch) = match key.collapse {
            true => (1.0, 0.0, outer * inner),
            false => (
                outer * (inner / together).floor(),
                if inner % together > 0.0 { outer } else { 0.0 },
                1.0,
            ),
        };
        let [mut cycles, mut first_bytes, mut scarce_bytes, mut reused_bytes] = [0.0; 4];
        for ((summary, rate), &(repeats, length)) in
            self.summaries.iter().zip(rates).zip(&counts.summaries)
        {
            let length = length * stretch;
            // A packet makes the trips of its longest program: this many times the mean, if they
            // spread evenly from none upwards.
            let trips =
                repeats * if summary.is_ragged { 2.0 * together / (together + 1.0) } else { 1.0 };
            cycles += trips * full * one_loop(rate, length, rate.unroll());
            if last_few > 0.0 {
                cycles += trips * last_few * one_loop(rate, length, 1);
            }
            let first = repeats * length / rate.lanes * rate.first_bytes;
            first_bytes += first;
            if self.only_reads {
                let streams = self.streams(summary, length, inner.min(together));
                scarce_bytes += first * (LONE_STREAM / streams.sqrt() - 1.0).max(0.0);
            }
            reused_bytes += repeats * length / rate.lanes * rate.reused_bytes;
        }
        if key.pipelined {
            cycles /= 1.0 + machine.costs.pipeline_gain * counts.overlapped;
        }
        let packets = full + last_few;
        let prefetches = self.has_prefetches && key.prefetches && !self.only_reads;
        let per_byte = |bytes| machine.cycles_per_byte(bytes, prefetches);
        // Programs that read the same elements find them in a cache.
        let in_all = (first_bytes * packets).min(counts.tensor_bytes);
        let from_afar = if in_all > machine.cache_bytes[2] / 2.0 {
            first_bytes + scarce_bytes
        } else {
            first_bytes
        };
        let misses = packets
            * (reused_bytes * per_byte(first_bytes + counts.temp_bytes * together)
                + from_afar * per_byte(in_all));
        (cycles.max(misses) + machine.costs.miss_overlap * cycles.min(misses))
            * machine.costs.cycle_ns
    }

    /// The cost in a form that compiled code can work out at launch, to size its tasks.
    pub fn work(&self, machine: &Machine, key: CostKey, nests: &[Nest]) -> Work {
        let Rates(key, rates) = self.rates(machine, key, nests);
        let per_program = machine.costs.cycle_ns / key.packet.programs() as f64;
        let mut terms: Vec<(f64, Sym)> = Vec::new();
        let mut add = |ns: f64, count: Sym| match terms.iter_mut().find(|(_, each)| *each == count)
        {
            Some(term) => term.0 += ns,
            None => terms.push((ns, count)),
        };
        for (summary, rate) in self.summaries.iter().zip(rates) {
            let chunk = rate.chunk[rate.unroll().ilog2() as usize];
            let element = chunk.max(rate.first_bytes * machine.costs.past_first_cache) / rate.lanes
                * per_program;
            match &summary.length {
                Some(_) if key.collapse => add(element, 1.into()),
                None if key.collapse => {}
                Some(length) => {
                    add(rate.start * per_program, summary.repeats.clone());
                    add(element, &summary.repeats * length);
                }
                None => add(element, summary.repeats.clone()),
            }
        }
        Work(terms)
    }
}

/// Cycles for one packet to go once over `length` elements: whole trips, smaller ones, and a tail.
fn one_loop(rate: &Rate, length: f64, unroll: usize) -> f64 {
    let (length, is_bound) =
        (length.min(limits::DIM as f64), rate.vector.is_none_or(|it| it.is_constant));
    let (chunks, tail) = ((length / rate.lanes) as u64, (length % rate.lanes) as u64);
    let left = chunks % unroll as u64;
    let is_fully_unrolled = rate.vector.is_some_and(|vector| vector.is_fully_unrolled);
    let (start, chunk) = match is_fully_unrolled {
        true => (rate.start, &rate.unrolled_chunk),
        false => (rate.start + rate.loop_start, &rate.chunk),
    };
    let mut cycles = start + (chunks - left) as f64 * chunk[unroll.ilog2() as usize];
    let odd_chunk = if is_bound { &rate.unrolled_chunk } else { &[rate.chunk[0]; 4] };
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
