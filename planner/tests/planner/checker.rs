//! The plan checker refuses each kind of wrong plan.

use super::*;
use tilex_planner::Variant;
use tilex_planner::nest::{LoopKind, Nest};
use tilex_planner::schedule::Sink;

/// What the checker says once `spoil` has changed a good plan.
fn verdict(source: &str, forced: &str, spoil: impl FnOnce(&mut Variant)) -> String {
    with_problem(source, &[64, 1000], |problem| {
        let mut resolved = planned(problem, forced).1;
        spoil(&mut resolved.phases[0].variants[0]);
        check(problem, &resolved).map_or_else(|error| error.reason, |()| "accepted".into())
    })
}

#[test]
fn dropping_any_step_is_noticed() {
    for source in [NORM, SOFTMAX, SHIFT, TALLY, SWAP, ORDERED] {
        for index in 0..schedule(source, "materialise=snapshot").steps.len() {
            let said = verdict(source, "materialise=snapshot", |variant| {
                _ = variant.schedule.steps.remove(index)
            });
            assert_ne!(said, "accepted", "step {index} of {source}");
        }
    }
}

#[test]
fn a_stage_may_not_run_before_what_it_needs() {
    let said = verdict(SOFTMAX, "", |variant| variant.schedule.steps.rotate_right(1));
    assert!(said.contains("is not there when it is needed"), "{said}");
}

#[test]
fn two_live_values_may_not_share_a_temporary() {
    let source = "
def k(x: f32[R, N], u: f32[R, N], y: Out[f32[R, N]]):
    for r in parallel(R):
        y[r, :] = x[r, :] - u[r, :]
";
    let said = verdict(source, "materialise=snapshot", |variant| {
        let first = variant.schedule.temps.keys().next().unwrap();
        variant.schedule.buffers.values_mut().for_each(|buffer| *buffer = first);
    });
    assert!(said.contains("is not there when it is needed"), "{said}");
}

fn stream_everything(variant: &mut Variant) {
    variant.schedule.buffers.clear();
    variant.schedule.steps.retain(
        |step| !matches!(step, Step::Stage(stage) if matches!(stage.sinks[0], Sink::Snapshot(_))),
    );
}

#[test]
fn a_load_may_not_stream_into_a_store_that_overtakes_it() {
    assert_eq!(
        verdict(SHIFT, "materialise=snapshot", stream_everything),
        "the points of a stage interfere"
    );
    assert_eq!(verdict(NORM, "materialise=snapshot", stream_everything), "accepted");
}

#[test]
fn a_load_may_not_stream_past_a_store_even_on_a_later_trip() {
    let source = "
def k(x: InOut[f32[R, N]], y: Out[f32[R]], steps: i64):
    for r in parallel(R):
        old = x[r, :]
        for _ in range(steps):
            y[r] = sum(old)
            x[r, :] = 1.0
";
    let said = with_problem(source, &[64, 1000], |problem| {
        let mut resolved = planned(problem, "materialise=snapshot").1;
        stream_everything(&mut resolved.phases.last_mut().unwrap().variants[0]);
        check(problem, &resolved).unwrap_err().reason
    });
    assert!(said.contains("wrong side of a store"), "{said}");
}

#[test]
fn carried_tiles_must_reach_the_next_trip() {
    let said = verdict(SWAP, "materialise=stream", |variant| {
        for step in &mut variant.schedule.steps {
            if let Step::For { swaps, .. } = step {
                swaps.clear();
            }
        }
    });
    assert!(said.contains("does not reach"), "{said}");
}

#[test]
fn a_temporary_must_be_large_enough() {
    let said = verdict(SOFTMAX, "", |variant| {
        variant.schedule.temps.values_mut().for_each(|temp| temp.capacity[0] = 999.into())
    });
    assert!(said.contains("does not fit"), "{said}");
}

#[test]
fn ordered_programs_may_not_share_a_packet() {
    let said = verdict(ORDERED, "width=8", |variant| variant.choice.local_lanes = 1);
    assert_eq!(said, "programs that may conflict run together");
}

#[test]
fn a_pipeline_must_hand_each_temporary_to_the_next_segment() {
    const FORCED: &str = "pipeline=on,materialise=snapshot";
    let source = "
def k(x: f32[R, N], y: Out[f32[R, N]]):
    for r in parallel(R):
        y[r, :] = sum(x[r, :])
";
    assert_eq!(verdict(source, FORCED, |variant| assert!(variant.pipeline.is_some())), "accepted");
    let said = verdict(source, FORCED, |variant| {
        let segments = &mut variant.pipeline.as_mut().unwrap().0.segments;
        let writes = segments[0].stage.writes.clone();
        segments[2].stage.writes.extend(writes);
    });
    assert!(said.contains("a later program overwrites"), "{said}");
    let said = verdict(source, FORCED, |variant| {
        variant.pipeline.as_mut().unwrap().0.joined.sinks.reverse();
    });
    assert_eq!(said, "a pipeline does not run the schedule's steps");
}

#[test]
fn a_nest_must_cover_its_axes_and_keep_the_order_of_a_sum() {
    let spoilt = |spoil: fn(&mut Nest)| {
        verdict(NORM, "width=8,local_lanes=8,pipeline=off", |variant| {
            spoil(&mut variant.programs.nests[0])
        })
    };
    assert_eq!(spoilt(|_| {}), "accepted");
    assert!(spoilt(|nest| _ = nest.loops.pop()).contains("one loop for each axis"));
    assert!(spoilt(|nest| _ = nest.loops.remove(0)).contains("no loop of the nest reduces"));
    for spoil in [
        |nest: &mut Nest| nest.accumulators[0].partials = Some(2),
        |nest: &mut Nest| nest.accumulators[0].is_striped = false,
        |nest: &mut Nest| nest.loops[0].kind = LoopKind::Reduce { block: Some(512) },
    ] {
        assert!(spoilt(spoil).contains("changes the order"));
    }
}

#[test]
fn only_one_element_wise_loop_may_be_tiled_and_only_a_pure_program_repeated() {
    assert!(
        verdict(NORM, "", |variant| variant.programs.tile = Some(64)).contains("cut into parts")
    );
    assert!(
        verdict(SHIFT, "", |variant| variant.programs.may_overlap = true).contains("may run twice")
    );
}
