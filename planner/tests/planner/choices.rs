//! What the search picks, and what it says of the rest.

use super::*;
use tilex_planner::{Forced, Layout, Packet};

fn packet(source: &str, dims: &[i64], forced: &str) -> Packet {
    searched(source, dims, forced).plan.phases[0].choices[0].packet()
}

#[test]
fn long_rows_share_a_packet_and_short_or_sequential_ones_take_a_lane_each() {
    assert_eq!(packet(NORM, &[64, 4096], "").distribution(), "local");
    assert_eq!(packet(SOFTMAX, &[4096, 3], "").distribution(), "program");
    let recurrence = "
def k(x: f32[R, N], y: Out[f32[R]]):
    for r in parallel(R):
        level = 0.0
        for i in range(N):
            level = tanh(level + x[r, i])
        y[r] = level
";
    assert_eq!(packet(recurrence, &[64, 4096], "").distribution(), "program");
}

#[test]
fn an_open_length_gets_a_choice_for_short_rows_and_one_for_long() {
    let plan = &searched(SOFTMAX, &[], "").plan.phases[0];
    assert!(plan.choices[0].up_to.contains_key("N"));
    assert!(plan.choices[0].packet().programs() > 1);
    assert_eq!(plan.choices.last().unwrap().packet().programs(), 1);
}

#[test]
fn each_factor_can_be_forced_without_fixing_another() {
    for wanted in Packet::all() {
        for layout in [Layout::Aos, Layout::Soa] {
            let forced = format!(
                "width={},local_lanes={},layout={layout},materialise=snapshot,grain=3",
                wanted.width, wanted.local_lanes
            );
            let choice = &searched(SOFTMAX, &[17, 65], &forced).plan.phases[0].choices[0];
            assert_eq!((choice.packet(), choice.grain), (wanted, Some(3)));
            assert_eq!(Vec::from_iter(choice.layouts.values()), [&layout; 2]);
        }
    }
    assert!(packet(NORM, &[1, 1], "distribution=program").programs() > 1);
}

#[test]
fn prefetches_and_streaming_stores_follow_what_a_miss_costs() {
    let scaled = "
def k(x: f32[R, N], y: Out[f32[R, N]]):
    for r in parallel(R):
        y[r, :] = x[r, :] / sum(exp(x[r, :]))
";
    let uses = |machine: &Machine, source: &str, rows: i64| {
        with_problem_on(machine, source, &[rows, 1024], |problem| {
            let choice = &planned(problem, "materialise=stream").0.plan.phases[0].choices[0];
            (choice.prefetch_from.is_some(), choice.non_temporal_from.is_some())
        })
    };
    // Within the first cache, within the second, and past the last.
    for (machine, wanted) in [
        (Machine::AVX512, [(false, false), (false, false), (true, true)]),
        (Machine::SKYLAKE_SERVER, [(false, false), (false, false), (true, false)]),
        (Machine::SAPPHIRE_RAPIDS, [(false, false), (true, false), (true, true)]),
    ] {
        assert_eq!([2, 64, 8192].map(|rows| uses(&machine, NORM, rows)), wanted, "{machine:?}");
    }
    assert_eq!(uses(&Machine::AVX512, scaled, 8192), (true, true));
    assert_eq!(uses(&Machine::SAPPHIRE_RAPIDS, scaled, 8192), (true, false));
}

#[test]
fn forced_streaming_stores_get_a_plan_that_can_have_them() {
    for dims in [[4096, 3], [64, 1000]] {
        let found = searched(SOFTMAX, &dims, "stores=streaming");
        assert_eq!(found.plan.phases[0].choices[0].non_temporal_from, Some(0), "{dims:?}");
    }
    let too_narrow = searched(SOFTMAX, &[64, 1000], "stores=streaming,width=2");
    assert_eq!(too_narrow.plan.phases[0].choices[0].non_temporal_from, None);
    assert!(too_narrow.phases[0].notes.concat().contains("16 bytes or more"));
}

#[test]
fn programs_that_may_conflict_run_in_order_and_the_plan_says_so() {
    let found = searched(ORDERED, &[], "distribution=program,grain=1");
    assert!(
        found.plan.phases[0]
            .choices
            .iter()
            .all(|choice| choice.packet().programs() == 1 && choice.grain.is_none())
    );
    let notes = found.phases[0].notes.join("\n");
    assert!(
        notes.contains(
            "distribution does not apply: programs may touch the same elements of `y` (4:"
        ),
        "{notes}"
    );
    assert!(notes.contains("grain does not apply"), "{notes}");
}

#[test]
fn tiles_whose_length_differs_between_programs_cannot_share_a_packet() {
    let source = "
def k(x: f32[R, N], y: Out[f32[R]]):
    for r in parallel(R):
        y[r] = sum(x[r, :r])
";
    let illegal = &searched(source, &[], "materialise=stream").phases[0].illegal;
    assert_eq!(illegal.len(), Packet::all().filter(|packet| packet.programs() > 1).count());
    assert!(illegal[0].1.contains("may differ between programs"));
}

#[test]
fn only_dense_element_wise_phases_collapse() {
    let merges = |body: &str| {
        let source = format!("def k(x: f32[R, N], w: f32[N], y: InOut[f32[R, N]]):\n    {body}\n");
        searched(&source, &[17, 65], "distribution=local").plan.phases.last().unwrap().choices[0]
            .collapse
    };
    assert!(merges("y[...] = x * y + w[0]"));
    assert!(!merges("y[...] = x * w"));
    assert!(!merges("y[...] = x + arange(N)"));
    assert!(!merges("y[:, 1:] = x[:, 1:]"));
    assert!(!merges("for r in parallel(R): y[r, :] = x[r, :] * r"));
}

#[test]
fn a_temporary_past_the_limit_streams_if_it_can_and_is_refused_if_not() {
    assert!(searched(SOFTMAX, &[1, 1 << 32], "").plan.phases[0].choices[0].snapshots.is_empty());
    let error = with_problem(SHIFT, &[1, 1 << 32], |problem| {
        search(problem, &Forced::default(), Effort::Full).err().unwrap()
    });
    assert!(error.0.contains("past the limit of 2 GiB"), "{error}");
}

#[test]
fn bad_factors_are_refused_with_the_way_out() {
    for (text, wanted) in [
        ("width=3", "1, 2, 4, 8 or 16"),
        ("layout=SoA", "`aos` or `soa`"),
        ("colour=red", "the factors are"),
        ("local", "not KEY=VALUE"),
        ("grain=0", "from 1"),
        ("width=4,local_lanes=8", "does not fit"),
        ("distribution=program,local_lanes=4", "drop one"),
    ] {
        let error = text.parse::<Forced>().unwrap_err();
        assert!(error.0.contains(wanted), "{text}: {error}");
    }
    assert_eq!(" local_lanes = 0 ,".parse(), Ok(Forced::default()));
}

#[test]
fn a_launch_of_few_programs_gets_a_packet_for_each() {
    let source = "
def k(x: f32[R, N], u: f32[R, M], y: Out[f32[R]]):
    for r in parallel(R):
        y[r] = sum(x[r, :]) + sum(u[r, :])
";
    let choices = &searched(source, &[], "").plan.phases[0].choices;
    let (last, others) = choices.split_last().unwrap();
    assert_eq!(last.packet().programs(), 1);
    assert!(others.iter().any(|choice| choice.packet().programs() > 1), "{choices:?}");
    for choice in others {
        assert_eq!(choice.min_programs.is_some(), choice.packet().programs() > 1);
    }
}
