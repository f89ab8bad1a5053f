//! Plans as stored values.

use super::*;
use tilex_planner::{Layout, Plan};

#[test]
fn a_plan_survives_json_with_a_byte_order_mark_and_crlf() {
    let plan = searched(SOFTMAX, &[], "").plan;
    let text = format!("\u{feff}{:#}", plan.to_json()).replace('\n', "\r\n");
    assert_eq!(Plan::from_json(&text), Ok(plan));
}

#[test]
fn a_plan_made_at_one_size_serves_another() {
    let plan = searched(SOFTMAX, &[17, 65], "").plan;
    with_problem(SOFTMAX, &[], |problem| {
        let temps = resolve(problem, &plan).unwrap().phases[0].variants[0].schedule.temps.len();
        assert!(temps > 0 && temps == plan.phases[0].choices[0].snapshots.len());
    });
}

#[test]
fn an_unknown_version_or_field_is_refused() {
    assert!(
        Plan::from_json(r#"{"version": 3, "phases": []}"#)
            .unwrap_err()
            .0
            .contains("format version 3")
    );
    assert!(
        Plan::from_json(r#"{"version": 1, "phases": [], "speed": 9}"#)
            .unwrap_err()
            .0
            .contains("unknown field")
    );
}

#[test]
fn an_illegal_choice_is_an_error() {
    let refusal = |source, spoil: fn(&mut Plan)| {
        with_problem(source, &[64, 1000], |problem| {
            let mut plan = planned(problem, "width=8,local_lanes=8").0.plan;
            spoil(&mut plan);
            resolve(problem, &plan).unwrap_err().0
        })
    };
    for (said, wanted) in [
        (
            refusal(ORDERED, |plan| plan.phases[0].choices[0].local_lanes = 1),
            "take effect in order",
        ),
        (refusal(SHIFT, |plan| plan.phases[0].choices[0].snapshots.clear()), "cannot stream"),
        (refusal(NORM, |plan| plan.phases[0].choices[0].collapse = true), "`merge` needs"),
        (refusal(NORM, |plan| plan.phases[0].choices[0].pipeline_up_to = Some(-5)), "from 1 to"),
        (
            refusal(ORDERED, |plan| plan.phases[0].choices[0].pipeline_up_to = Some(8)),
            "a pipeline needs",
        ),
        (refusal(NORM, |plan| plan.phases[0].choices[0].width = 0), "1, 2, 4, 8 or 16"),
        (
            refusal(NORM, |plan| plan.phases[0].choices[0].up_to = [("N".into(), 8)].into()),
            "each choice but the last",
        ),
        (refusal(NORM, |plan| plan.phases[0].at.push('0')), "not for this kernel"),
        (
            refusal(NORM, |plan| {
                _ = plan.phases[0].choices[0].layouts.insert("1:1-1:2".into(), Layout::Soa)
            }),
            "no temporary at",
        ),
    ] {
        assert!(said.contains(wanted), "{said}");
    }
}

#[test]
fn the_one_dim_of_version_1_moves_into_each_limit() {
    let plan = searched(SOFTMAX, &[], "").plan;
    let mut old = plan.to_json();
    old["version"] = 1.into();
    old["phases"][0]["by"] = "N".into();
    for choice in old["phases"][0]["choices"].as_array_mut().unwrap() {
        choice["up_to"] = choice["up_to"]["N"].clone();
    }
    assert_eq!(Plan::from_json(&old.to_string()), Ok(Plan { version: 1, ..plan }));
}
