//! Loops, snapshots and temporaries.

use super::*;

#[test]
fn a_costly_value_is_kept_by_the_loop_that_first_needs_it() {
    let kept = schedule(SOFTMAX, "");
    assert_eq!((kept.temps.len(), stages(&kept.steps)), (1, 3));
    assert!(schedule(SOFTMAX, "materialise=stream").temps.is_empty());
    assert!(schedule(NORM, "").temps.is_empty());
}

#[test]
fn forced_snapshots_are_really_written_and_read_back() {
    let kept = schedule(NORM, "materialise=snapshot");
    assert_eq!((kept.temps.len(), stages(&kept.steps)), (1, 3));
}

#[test]
fn a_load_that_its_own_store_would_overtake_cannot_stream() {
    assert_eq!(schedule(SHIFT, "materialise=stream").temps.len(), 1);
    let notes = &searched(SHIFT, &[], "materialise=stream").phases[0].notes;
    assert!(notes[0].starts_with("the load of `x` (4:20) cannot stream"), "{notes:?}");
}

#[test]
fn stores_to_the_elements_just_read_share_one_loop() {
    let source = "
def k(x: InOut[f32[R, 2 * H]]):
    for r in parallel(R):
        a, b = x[r, 0::2], x[r, 1::2]
        x[r, 0::2] = a + b
        x[r, 1::2] = a - b
";
    let fused = schedule(source, "materialise=stream");
    assert_eq!((fused.temps.len(), stages(&fused.steps)), (0, 1));
}

#[test]
fn independent_reductions_share_one_loop() {
    let source = "
def k(x: f32[R, N], y: Out[f32[R]]):
    for r in parallel(R):
        y[r] = mean(x[r, :] * x[r, :]) - mean(x[r, :]) ** 2
";
    let steps = schedule(source, "").steps;
    assert!(steps.iter().any(|step| matches!(step, Step::Stage(stage) if stage.sinks.len() == 2)));
}

#[test]
fn a_tile_updated_under_a_branch_in_a_loop_is_never_copied() {
    assert_eq!(schedule(TALLY, "materialise=stream").temps.len(), 1);
}

#[test]
fn tiles_that_change_places_swap_storage() {
    let steps = schedule(SWAP, "materialise=stream").steps;
    let swapped = |step: &Step| matches!(step, Step::For { swaps, body, .. } if swaps.len() == 2 && stages(body) == 1);
    assert!(steps.iter().any(swapped));
}

#[test]
fn streaming_never_makes_the_code_grow_faster_than_the_source() {
    let lines = "        t = t[::-1] * t + sum(t)\n".repeat(200);
    let source = format!(
        "def k(x: f32[R, N], y: Out[f32[R, N]]):\n    for r in parallel(R):\n        t = x[r, :]\n{lines}        y[r, :] = t\n"
    );
    let computed = |step: &Step| {
        if let Step::Stage(stage) = step { stage.footprint.computed.len() } else { 0 }
    };
    assert!(
        schedule(&source, "materialise=stream").steps.iter().map(computed).sum::<usize>()
            < 200 * 100
    );
}
