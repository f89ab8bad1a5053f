//! Rows that programs share or come back to, records that are taken in parts, and the width of bands.

use crate::axes::everyday;
use crate::support::{Subject, is_full, program};
use tilex_ascend::Refusal;

const PARAMETERS: [&str; 10] = [
    "x: T[B, S, N]",
    "tall: T[B, 2 * S + 3, N]",
    "wide: T[B, S, N + 5]",
    "cells: T[B, S, 3]",
    "state: InOut[T[B, S, N + 5]]",
    "spare: InOut[T[B, S, N + 5]]",
    "halves: InOut[T[B, S, 2 * N]]",
    "y: Out[T[B, S, N]]",
    "two: Out[T[B, S, 2, N]]",
    "joined: Out[T[B, S, N + 6]]",
];

/// Runs `statements` for each `b, s`, and gives the variant that each shape takes.
fn variants(statements: &str, dtype: &str) -> Vec<String> {
    let body = format!("for b, s in parallel(B, S):\n    {}", statements.replace('\n', "\n    "));
    let subject = Subject::of_body(&PARAMETERS, &body, &format!("T={dtype}"));
    let shapes = [
        ("B=2 S=601 N=5", 3),
        ("B=3 S=19 N=1024", 2),
        ("B=2 S=14 N=2500", 3),
        ("B=9 S=2 N=33", 1),
        ("B=5 S=1 N=8", 2),
        ("B=1 S=3 N=70001", 1),
    ];
    let variant = |(shape, cores)| {
        let call = subject.call(&format!("{shape} odd=0"));
        subject.agree(&call, cores).unwrap();
        subject.plan(&call, cores).phases.pop().unwrap().taken.unwrap().variant
    };
    shapes.map(variant).into()
}

/// Each statement has one dtype, or all of them in a full run.
fn with_dtypes<const N: usize>(all: [&str; N]) -> impl Iterator<Item = (&str, &str)> {
    let dtypes = ["f32", "bf16"].into_iter().cycle();
    let each = if is_full() { 2 } else { 1 };
    all.into_iter().flat_map(move |statements| std::iter::repeat_n(statements, each)).zip(dtypes)
}

#[test]
fn a_window_holds_the_rows_at_both_ends_of_a_run() {
    for (statements, dtype) in with_dtypes([
        "y[b, s] = x[b, maximum(s - 2, 0)] - x[b, minimum(s + 1, S - 1)]",
        "y[b, s] = x[b, s - 1] - x[b, (s + 3) % S]",
        "y[b, s] = tall[b, 2 * s] - tall[b, 2 * s + 1] * tall[b, 2 * s + 4]",
        "y[b, s] = tall[b, s // 3] - tall[b, s // 3 + 1] * x[b, s // 2]",
        "y[b, s] = wide[b, s, 5:] - wide[b, s - 1, :N] * wide[b, s, 4::-1][0]",
    ]) {
        let taken = variants(statements, dtype);
        let expected = ["batched and packed, sliding", "batched, sliding", "resident, sliding"];
        assert_eq!(taken[..3], expected, "{statements}");
    }
}

#[test]
fn and_serves_loops_and_branches() {
    for (statements, dtype) in with_dtypes([
        "v = f32(x[b, s])\nif s > 0:\n    v = v - x[b, s - 1]\ny[b, s] = v",
        "v = f32(tall[b, s])\nfor k in range(3):\n    v = maximum(v, tall[b, s + k + 1])\ny[b, s] = v",
    ]) {
        let taken = variants(statements, dtype);
        assert_eq!(taken[..2], ["grouped, sliding", "resident, sliding"], "{statements}");
    }
}

#[test]
fn a_long_halo_is_kept_only_where_it_is_repaid() {
    let subject = Subject::of_body(
        &["x: f32[B, S + 16, N]", "y: Out[f32[B, S, N]]"],
        "y[...] = x[:, 16:] - x[:, :-16]",
        "",
    );
    for (shape, variant, rows_in) in [
        ("B=40 S=2 N=1024", "batched", 160),
        ("B=2 S=200 N=256", "batched, sliding", 432),
        ("B=1 S=100 N=4096", "streamed", 200),
    ] {
        let call = subject.call(&format!("{shape} odd=0"));
        let moved = subject.agree(&call, 2).unwrap().bytes_moved() as usize - call.bytes[1].len();
        let taken = subject.plan(&call, 2).phases.remove(0).taken.unwrap().variant;
        assert_eq!((&*taken, moved as i64 / 4 / call.dims[2]), (variant, rows_in), "{shape}");
    }
}

#[test]
fn the_parts_of_a_record_keep_their_order() {
    for (statements, dtype) in with_dtypes([
        "joined[b, s, 6:] = x[b, s]\njoined[b, s, 5] = cells[b, s, 2]\njoined[b, s, :5] = wide[b, s, N:]",
        "two[b, s, 1] = wide[b, s, :N]\ntwo[b, s, 0] = x[b, s] * cells[b, s, 0]",
        "y[b, s, :4] = x[b, s, :4] * 2\ny[b, s, 4:] = x[b, s, 4:] * 3",
        // The second statement reads what the first has stored.
        "state[b, s, :5] *= 2\nstate[b, s, 5:] += max(state[b, s, :5])",
        "state[b, s, :5] *= 2\nstate[b, s, 5:] += 1\nstate[b, s, 1] = 7",
        "row = f32(halves[b, s]) * 2\nhalves[b, s, :N] = row[N:]\nhalves[b, s, N:] = row[:N]",
    ]) {
        assert!(variants(statements, dtype)[0].starts_with("batched"), "{statements}");
    }
}

#[test]
fn short_rows_move_as_one_piece_in_either_direction() {
    for (statements, dtype) in with_dtypes([
        "y[b, s] = x[b, S - 1 - s] - x[b, s, ::-1] * x[b, S - 1 - s, ::-1]",
        "y[b, S - 1 - s, ::-1] = x[b, s]\nhalves[b, S - 1 - s] *= 2",
    ]) {
        assert_eq!(variants(statements, dtype)[0], "batched and packed", "{statements}");
    }
}

#[test]
fn a_row_that_is_stored_and_loaded_again_has_its_latest_values() {
    for (statements, dtype) in with_dtypes([
        "state[b, s] += wide[b, s]\ny[b, s] = state[b, s, 5:] - max(state[b, s])\nstate[b, s] *= 2",
        "y[b, s] = x[b, s]\ny[b, s, 0] = 7\nstate[b, s, 5:] = y[b, s]\ny[b, s] = max(y[b, s])",
        "y[b, s] = x[b, s]\nfor k in range(2):\n    state[b, s] -= max(state[b, s]) + y[b, s, 0]\ny[b, s] = 3",
        "v = T(state[b, s] - spare[b, s])\nstate[b, s], spare[b, s] = v, v\ny[b, s] = v[5:] - max(v)",
        "state[b, s] = wide[b, s]\nif s > 1:\n    state[b, s] *= 2\ny[b, s] = state[b, s, :N]",
    ]) {
        variants(statements, dtype);
    }
}

#[test]
fn a_spill_goes_with_the_overwritten_store_that_needed_it() {
    let parameters = ["x: f32[R, N]", "state: InOut[f32[R, N]]"];
    let subject = Subject::of_body(&parameters, "state[...] = state[::-1]\nstate[...] = x", "");
    subject.agree(&subject.call("R=5 N=9 odd=0"), 2).unwrap();
}

#[test]
fn too_many_bands_are_refused() {
    let text = "def k(a: f32[A], b: f32[B], x: f32[R, N], y: Out[f32]):\n    y[...] = max(sum(a[:, None, None, None] * b[:, None, None] * x, axis=2))\n";
    let dims = [1 << 40, 1 << 40, 2, 1 << 39].map(Some);
    let refusal = program(text, "").unwrap().0.plan(&dims, 40).unwrap_err();
    assert!(matches!(refusal, Refusal::Limit(_, why) if why.contains("2^40")), "{refusal:?}");
}

#[test]
fn a_band_is_a_whole_row_or_an_even_share_if_ub_holds_that() {
    let subject = everyday("channel_softmax", "T=f32");
    for (shape, cores, band) in [
        ("B=2 S=9 N=153", 1, 153),
        ("B=1 S=9 N=4000", 4, 1024),
        ("B=1 S=200 N=1000", 3, 128),
        ("B=1 S=700 N=200", 2, 32),
    ] {
        let call = subject.call(&format!("{shape} odd=0"));
        subject.agree(&call, cores).unwrap();
        let taken = subject.plan(&call, cores).phases.remove(0).taken.unwrap();
        assert_eq!((taken.band, &*taken.variant), (Some(band), "resident"), "{shape}");
    }
}

#[test]
fn a_row_that_a_loop_comes_back_to_is_grouped_while_one_copy_holds_it() {
    for (dtype, len, is_grouped) in [
        ("f32", 4099, true),
        ("f32", 8192, true),
        ("f32", 16376, true),
        ("f32", 16384, false),
        ("f16", 16368, true),
        ("f16", 16383, false),
    ] {
        let subject = everyday("refine", &format!("T={dtype}"));
        let call = subject.call(&format!("R=3 N={len} odd=0"));
        subject.agree(&call, 2).unwrap();
        let taken = subject.plan(&call, 2).phases.remove(0).taken.unwrap();
        assert_eq!(taken.variant == "grouped", is_grouped, "{len}");
    }
}
