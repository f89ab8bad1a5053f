//! From what size on a phase prefetches, and writes past the caches. Both cost a little while its
//! tensors are in a cache, so the size is compared at launch if a dim is open.

use crate::schedule::Schedule;
use crate::{Forced, Packet, Problem};

pub struct Thresholds {
    pub prefetch_from: Option<i64>,
    pub stream_from: Option<i64>,
    /// Where a forced factor did not apply.
    pub notes: Vec<String>,
}

impl Thresholds {
    pub fn of(problem: &Problem, schedule: &Schedule, packet: Packet, forced: &Forced) -> Self {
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
        let (second, last) = (machine.cache_bytes[1], machine.cache_bytes[2]);
        let pays_early = machine.waits_on_misses || hosts().any(|stage| stage.is_busy(kernel));
        let prefetch_from = decide(
            hosts().next().is_some(),
            forced.prefetch,
            if pays_early { 2.0 * second } else { last },
            "the forced prefetch does not apply: no packet works along the rows of one program",
        );
        let stream_from = decide(
            machine.has_streaming_stores && stages().any(|stage| stage.can_stream(kernel)),
            forced.streaming_stores,
            if machine.waits_on_misses { f64::INFINITY } else { last },
            "the forced streaming stores do not apply: they need LLVM on x86-64, one program to a \
             packet, and a loop that only fills rows of outputs from inputs",
        );
        Self { prefetch_from, stream_from, notes }
    }
}
