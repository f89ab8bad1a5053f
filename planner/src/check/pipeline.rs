//! Checks a pipeline against how it runs: segment `s` of program `i` goes point by point with segment
//! `s - 1` of program `i + 1`, the older first, and all programs share one copy of each temporary.

use super::{Checked, require};
use crate::schedule::{Access, Pipeline, Place, Step};
use crate::{Phase, Problem, Variant};
use tilex_xir::analysis::Independence;
use tilex_xir::ir::{IndexMap, Op};

pub(super) fn check(
    problem: &Problem,
    phase: &Phase,
    variant: &Variant,
    Pipeline { head, segments, joined }: &Pipeline,
) -> Checked {
    let is_independent = matches!(phase.independence, Independence::Proven);
    require(is_independent && variant.choice.packet().programs() == 1, || {
        "a pipeline overlaps programs that may conflict, or that share a packet".into()
    })?;
    let steps = head.iter().chain(segments.iter().flat_map(|segment| &segment.steps));
    let sinks = segments.iter().rev().flat_map(|segment| &segment.stage.sinks);
    require(steps.eq(&variant.schedule.steps) && sinks.eq(&joined.sinks), || {
        "a pipeline does not run the schedule's steps".into()
    })?;

    let is_temp = |access: &&Access| matches!(access.place, Place::Temp(_));
    let mut failing = 0;
    for (number, segment) in segments.iter().enumerate() {
        let (first, rest) = segment.steps.split_first().ok_or("a segment is empty")?;
        let is_its_loop = matches!(first, Step::Stage(own)
            if own.sinks == segment.stage.sinks && own.shape == joined.shape);
        require(is_its_loop, || "a segment does not start with its part of the loop".into())?;
        for read in segment.stage.footprint.reads.iter().filter(is_temp) {
            let fills = |&writer: &usize| {
                segments[writer].stage.writes.iter().any(|write| write.place == read.place)
            };
            let is_handed_on = (0..segments.len()).filter(fills).eq(number.checked_sub(1))
                && number > 0
                && read.map == IndexMap::identity(&joined.shape);
            require(is_handed_on, || {
                format!("a later program overwrites {} too soon", read.value)
            })?;
        }
        let mut can_fail = false;
        for step in rest.iter().chain(head.iter().filter(|_| number == 0)) {
            let keeps_to_tensors = match step {
                Step::Scalar { inst, footprint } => {
                    can_fail |= matches!(problem.kernel[*inst].op, Op::Check(_));
                    footprint.reads.iter().find(is_temp).is_none()
                }
                Step::Stage(stage) => stage.accesses().find(is_temp).is_none(),
                Step::Product { .. } | Step::For { .. } | Step::If { .. } => false,
            };
            require(keeps_to_tensors, || "a step outside the loop may use a temporary".into())?;
        }
        failing += usize::from(can_fail);
    }
    require(failing <= 1, || "a later program's fault could overtake an earlier one's".into())
}
