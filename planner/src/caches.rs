//! At what sizes a phase prefetches, writes past the caches, and is pipelined. Each costs a little
//! at other sizes, so the size is compared at launch if a dim is open.

use crate::schedule::{Pipeline, Schedule};
use crate::{Forced, Misses, Packet, Phase, Problem};
use tilex_abi::limits;
use tilex_xir::sym::Sym;

pub struct Thresholds {
    pub prefetch_from: Option<i64>,
    pub non_temporal_from: Option<i64>,
    pub pipeline_up_to: Option<i64>,
    /// Where a forced factor did not apply.
    pub notes: Vec<String>,
}

impl Thresholds {
    pub fn of(
        problem: &Problem,
        phase: &Phase,
        schedule: &Schedule,
        packet: Packet,
        forced: &Forced,
    ) -> Self {
        let (kernel, machine, mut notes) = (problem.kernel, problem.machine, Vec::new());
        let stages = || schedule.outermost_stages().filter(|_| packet.programs() == 1);
        let mut decide = |applies: bool, forced: Option<bool>, pays_from: f64, unmet: &str| {
            let is_reached = pays_from.is_finite()
                && schedule
                    .tensor_bytes
                    .as_constant()
                    .is_none_or(|bytes| bytes as f64 >= pays_from);
            match forced {
                Some(true) if !applies => {
                    notes.push(unmet.to_string());
                    None
                }
                Some(wanted) => wanted.then_some(0),
                None => (applies && is_reached).then_some(pays_from as i64),
            }
        };

        let hosts = || stages().filter(|stage| !stage.prefetches.is_empty());
        let [first, second, last] = machine.cache_bytes;
        let busy_hosts = || hosts().filter(|stage| stage.is_busy(kernel));
        let hides_output = forced.prefetch != Some(false)
            && busy_hosts().any(|stage| stage.fetches_for_another_store(kernel));
        let (prefetches_pay, non_temporal_pays) = match machine.misses {
            Misses::Overlap if busy_hosts().next().is_none() => (last, last),
            Misses::Overlap => (2.0 * second, last),
            Misses::SetBandwidth => (2.0 * second, f64::INFINITY),
            Misses::HoldUpStores if hides_output => (first, f64::INFINITY),
            Misses::HoldUpStores => (first, last),
        };
        let prefetch_from = decide(
            hosts().next().is_some(),
            forced.prefetch,
            prefetches_pay,
            "the forced prefetch does not apply: no packet works along the rows of one program",
        );
        let mut non_temporal_from = decide(
            schedule.can_store_non_temporally(problem, packet),
            forced.non_temporal_stores,
            non_temporal_pays,
            "the forced streaming stores do not apply: they need LLVM on x86-64, one program to a \
             packet, and a loop that only fills contiguous rows of outputs from inputs, \
             16 bytes or more at a time",
        );
        let pipeline = Pipeline::of(problem, phase, schedule).filter(|_| packet.programs() == 1);
        let pipeline_up_to = match (pipeline, forced.pipeline) {
            (None, Some(true)) => {
                let needs = Pipeline::NEEDS;
                notes.push(format!("the forced pipeline does not apply: it needs {needs}"));
                None
            }
            (Some(_), Some(true)) if non_temporal_from == Some(0) => {
                notes.push("the forced pipeline does not apply beside streaming stores".into());
                None
            }
            (Some(_), Some(true)) => {
                non_temporal_from = None;
                Some(limits::DIM)
            }
            (Some(pipeline), None) => {
                let most = pipeline.pays_up_to(problem);
                let is_over = |size: &Sym, most| size.as_constant().is_some_and(|size| size > most);
                let is_few = |extent: &Sym| {
                    extent.as_constant().is_some_and(|count| count < pipeline.least_programs())
                };
                let never_runs = most == 0
                    || is_over(&pipeline.joined.shape[0], most)
                    || phase.extents.last().is_some_and(is_few)
                    || non_temporal_from
                        .is_some_and(|from| is_over(&schedule.tensor_bytes, from - 1));
                (!never_runs).then_some(most)
            }
            _ => None,
        };
        Self { prefetch_from, non_temporal_from, pipeline_up_to, notes }
    }
}
