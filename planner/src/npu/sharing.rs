//! Lets a snapshot overwrite the one that it is computed from, so that a softmax holds one row in UB.

use crate::schedule::{Access, Place, Schedule, Sink, Stage, Step, Temp};

/// Footprints keep naming the temporaries as they were.
pub fn share_temporaries(schedule: &mut Schedule) {
    let (steps, mut reached) = (schedule.steps.clone(), Vec::new());
    if !steps.iter().all(|step| matches!(step, Step::Scalar { .. } | Step::Stage(_))) {
        return;
    }
    let own = schedule.buffers.clone();
    let is_exclusive = |temp| own.values().filter(|&&each| each == temp).count() == 1;
    for (at, stage) in steps.iter().enumerate().filter_map(|(at, it)| Some((at, it.as_stage()?))) {
        let is_free = |temp: Temp| {
            let of_it = |read: &&Access| read.place == Place::Temp(temp);
            let is_in_step = |read: &Access| *read == whole(stage, read);
            steps[at + 1..].iter().all(|later| !reads(later).iter().any(|read| of_it(&read)))
                && stage.footprint.reads.iter().filter(of_it).all(is_in_step)
        };
        let mut snapshots = Vec::new();
        for &sink in &stage.sinks {
            let Sink::Snapshot(value) = sink else { continue };
            let temp = own[&value];
            if !is_exclusive(temp) {
                continue;
            }
            let is_like = |other: Temp| {
                let [a, b] = [temp, other].map(|each| &schedule.temps[each]);
                a.dtype.is_float() && a.dtype == b.dtype && a.capacity == b.capacity
            };
            let donor = reached.iter().position(|&old| is_like(own[&old]) && is_free(own[&old]));
            if let Some(donor) = donor {
                let storage = schedule.buffers[&reached.remove(donor)];
                schedule.buffers.insert(value, storage);
            }
            snapshots.push(value);
        }
        reached.extend(snapshots);
    }
}

fn reads(step: &Step) -> &[Access] {
    match step {
        Step::Scalar { footprint, .. } | Step::Stage(Stage { footprint, .. }) => &footprint.reads,
        _ => &[],
    }
}

/// `read`, if each point of `stage` took its own element.
fn whole(stage: &Stage, read: &Access) -> Access {
    Access { map: tilex_xir::ir::IndexMap::identity(&stage.shape), ..read.clone() }
}
