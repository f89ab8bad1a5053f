//! The loop over a phase's programs, and the nests of the stages inside it.

use super::Nest;
use crate::schedule::{Access, Place, Schedule, Sink, Step};
use crate::{Packet, Phase, Problem};
use tilex_xir::ir::{IndexMap, Op, Param};

/// A line from each of so many rows of a transposed operand stays in a cache until the next packet.
const TILE: usize = 256;

/// By [`Stage::number`](crate::schedule::Stage::number).
pub type Nests = Vec<Nest>;

#[derive(Clone, Debug)]
pub struct ProgramLoop {
    /// Cache blocking: all programs of a run do so many elements of their rows before any goes on.
    pub tile: Option<usize>,
    /// The accesses that a tile crosses. From so many bytes of tensors, a packet fetches their next lines.
    pub prefetches: Vec<(Param, IndexMap)>,
    pub prefetch_from: i64,
    /// Whether a program may run twice, so that the last packet can overlap the one before it.
    pub may_overlap: bool,
    pub nests: Nests,
    /// A smaller copy of the body for a last packet that is not full. That leaves the programs of the
    /// others at fixed distances.
    pub remainder: Option<Nests>,
}

impl ProgramLoop {
    /// Tiles pay where neighbouring programs share the cache lines of an operand that their rows cross.
    pub fn tile(
        problem: &Problem,
        phase: &Phase,
        schedule: &Schedule,
        packet: Packet,
    ) -> Option<usize> {
        let kernel = problem.kernel;
        let (Step::Stage(stage), scalars) = schedule.steps.split_last()? else { return None };
        let [length] = &stage.shape[..] else { return None };
        let can_repeat = |step: &Step| {
            matches!(step, Step::Scalar { inst, footprint }
                if !matches!(kernel[*inst].op, Op::Check(_))
                    && footprint.reads.iter().all(|read| read.place.is_constant(kernel)))
        };
        let pays = packet.programs() > 1
            && length.as_constant().is_none_or(|length| length > TILE as i64)
            && stage.accesses().any(|access| crossed(problem, access).is_some());
        let is_legal = !phase.is_ordered()
            && length.is_static()
            && scalars.iter().all(can_repeat)
            && stage.sinks.iter().all(|sink| matches!(sink, Sink::Store(_)));
        (pays && is_legal).then_some(TILE)
    }

    /// A tile's rows are too many for the CPU to follow by itself.
    pub fn prefetches(problem: &Problem, schedule: &Schedule) -> Vec<(Param, IndexMap)> {
        let accesses = schedule.outermost_stages().flat_map(|stage| stage.accesses());
        let direct = accesses.filter(|access| !access.map.is_gathered(Some(0)));
        direct.filter_map(|access| Some((crossed(problem, access)?, access.map.clone()))).collect()
    }

    /// A program does the same when it runs again if it reads nothing that is written.
    pub fn may_overlap(problem: &Problem, phase: &Phase) -> bool {
        let kernel = problem.kernel;
        !kernel.contains(
            phase.body,
            |op| matches!(op, Op::Load { tensor, .. } if !kernel.is_constant(*tensor)),
        )
    }
}

/// The tensor, if a program's loop goes across its rows.
fn crossed(problem: &Problem, access: &Access) -> Option<Param> {
    match (access.place, access.map.along_row()) {
        (Place::Tensor(tensor), Some((axis, _))) if !problem.is_contiguous(tensor, axis) => {
            Some(tensor)
        }
        _ => None,
    }
}
