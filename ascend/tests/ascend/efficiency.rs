//! Balance, traffic and vector cycles on large shapes. With `TILEX_TEST_FULL=1` there are 40 cores
//! and more cases, and `--nocapture` prints the figures of `docs/ascend.md`.

use crate::axes::everyday;
use crate::library::{row_kernel, shape};
use crate::support::{Call, Subject, is_full, subject};
use tilex_ascend::model::{Counters, Options};

fn cores() -> i64 {
    if is_full() { 40 } else { 2 }
}

/// Each core gets at least a dozen rows, and about 50,000 elements.
fn rows_for(len: i64) -> i64 {
    (cores() * (50_000 / len).max(12) + 3) / 3 * 3
}

/// The counters, and the bytes moved over the least possible.
fn run(subject: &Subject, call: &Call) -> (Counters, f64) {
    let counters =
        subject.simulate(call, Options { cores: cores(), ..Options::default() }).0.unwrap();
    let passes = subject.kernel.params.values().map(|param| match param.kind {
        tilex_xir::ir::ParamKind::Tensor(tilex_abi::Role::InOut) => 2,
        _ => 1,
    });
    let least: usize =
        call.bytes.iter().zip(passes).map(|(bytes, passes)| bytes.len() * passes).sum();
    let traffic = counters.bytes_moved() as f64 / least as f64;
    (counters, traffic)
}

fn assert_once_and_evenly(
    title: &str,
    subject: &Subject,
    shapes: impl IntoIterator<Item = String>,
) {
    let figures = |shape: String| {
        let (counters, traffic) = run(subject, &subject.call(&format!("{shape} odd=0")));
        (counters.byte_balance(), traffic)
    };
    let (balance, traffic): (Vec<_>, Vec<_>) = shapes.into_iter().map(figures).unzip();
    println!("{title}: balance {balance:.2?}, traffic {traffic:.2?}");
    assert!(balance.iter().all(|&each| each >= 0.9), "{title}: {balance:?}");
    assert!(traffic.iter().all(|&each| each <= 1.1), "{title}: {traffic:?}");
}

/// The vendor's cycles for a row, from the instructions of its kernels at their peak rates. The
/// work on a row's statistics is left out, and a softmax is given the quickest reductions.
fn vendor_cycles(name: &str, len: i64, is_narrow: bool) -> f64 {
    let (groups, flat) = ((len as f64 / 64.0).ceil(), len as f64 / 64.0);
    let (casts, whole_reduce) = (f64::from(u8::from(is_narrow)), 7.0);
    match name {
        // Squares, a zeroed partial, strided sums and a WholeReduceSum, then two products.
        "rmsnorm" if len <= 2000 => flat * (3.0 + 2.0 * casts) + groups + 1.0 + whole_reduce,
        "rmsnorm" => groups * (4.0 + 2.0 * casts) - 1.0 + whole_reduce,
        // Two products with 1 / N, two sums, a subtraction, squares, two products and an addition.
        "layernorm" => flat * (3.0 + 2.0 * casts) + groups * 6.0 + 2.0 * (whole_reduce - 1.0),
        // A maximum, a subtraction, Exp, a sum and Div. Each reduction ends in BlockReduces and a Brcb.
        "softmax" => flat * (2.0 + 2.0 * casts) + groups * 5.0 + 2.0 * 0.25,
        // A negation, Exp, an addition, Div and a product.
        _ => flat * (7.0 + 3.0 * casts),
    }
}

#[test]
fn vector_cycles_are_near_the_vendors() {
    let lengths: &[i64] = if is_full() {
        &[
            8, 33, 57, 58, 59, 64, 65, 100, 128, 129, 197, 257, 384, 515, 581, 1000, 2048, 4096,
            8192, 12288,
        ]
    } else {
        &[65, 128, 1000, 4096]
    };
    for name in ["rmsnorm", "layernorm", "softmax", "swiglu"] {
        for dtype in ["f32", "bf16"].into_iter().take(1 + usize::from(is_full())) {
            let subject = row_kernel(name, dtype);
            let ratio = |&len: &i64| {
                let (counters, _) =
                    run(&subject, &subject.call(&format!("{} odd=0", shape(rows_for(len), len))));
                counters["vectorCycles"] as f64
                    / rows_for(len) as f64
                    / vendor_cycles(name, len, dtype != "f32")
            };
            let ratios = Vec::from_iter(lengths.iter().map(ratio));
            println!("{name} {dtype} at {lengths:?}: {ratios:.2?} of the vendor's cycles");
            assert!(ratios.iter().all(|&ratio| ratio <= 1.25), "{name} {dtype}: {ratios:?}");
        }
    }
}

#[test]
fn rows_that_fit_move_once_and_evenly() {
    let lengths: &[i64] = if is_full() {
        &[1, 3, 8, 11, 33, 40, 59, 64, 65, 128, 197, 257, 321, 515, 1000, 4096, 8192]
    } else {
        &[8, 64, 65, 4096]
    };
    let names =
        ["rmsnorm", "layernorm", "add_rmsnorm", "softmax", "masked_softmax", "swiglu", "rope"];
    for (name, dtype) in names.into_iter().zip(["f32", "bf16"].into_iter().cycle()) {
        // Each core reads the weights, which thirty rows make up for.
        let shapes = lengths.iter().map(|&len| shape(rows_for(len).max(30 * cores()), len));
        assert_once_and_evenly(
            &format!("{name} {dtype} at {lengths:?}"),
            &row_kernel(name, dtype),
            shapes,
        );
    }
}

#[test]
fn so_do_those_of_the_other_row_kernels() {
    let lengths: &[i64] = if is_full() { &[8, 33, 64, 65, 160, 257, 1000] } else { &[9] };
    let names = [
        "route_top2",
        "route_topk",
        "rope_interleaved",
        "log_softmax",
        "causal_softmax",
        "gelu",
        "_layernorm_backward",
        "_add_rmsnorm_backward",
        "_rope_backward",
    ];
    for name in names {
        // In this shape a token has three heads.
        let shapes =
            lengths.iter().map(|&len| shape(rows_for(len).max(600 * cores()) / 3 * 3, len));
        assert_once_and_evenly(&format!("{name} at {lengths:?}"), &row_kernel(name, "f32"), shapes);
    }
}

#[test]
fn so_do_those_of_a_users_kernels() {
    // The dim that grows with the cores, what it is for each, and the rest.
    let cases: [(&str, &str, i64, &[&str]); 46] = [
        ("head_norm", "S", 200, &["A=3 N=33", "A=1 N=72", "A=2 N=128"]),
        ("modulated_norm", "B", 20, &["S=13 N=65", "S=3 N=520", "S=20 N=1152"]),
        ("rope_by_token", "S", 100, &["A=3 N=9", "A=2 N=40", "A=8 N=64"]),
        ("add_positions", "B", 4, &["A=4 S=49 N=49", "A=2 S=300 N=64", "A=4 S=8 N=4096"]),
        ("add_segments", "R", 400, &["P=2 N=100", "P=30 N=33", "P=2 N=2048"]),
        ("channel_scale", "B", 8, &["C=128 H=7 W=7", "C=3 H=57 W=57"]),
        ("instance_norm", "B", 8, &["C=128 H=7 W=7", "C=3 H=57 W=57"]),
        ("group_norm", "B", 2, &["G=32 C=16 N=49", "G=32 C=2 N=784"]),
        ("column_means", "R", 4000, &["N=33", "N=3", "N=153", "N=330", "N=1000"]),
        ("squared_error", "R", 4000, &["N=65", "N=3"]),
        ("two_statistics", "R", 200, &["N=65", "N=3000"]),
        ("clip_rows", "S", 50, &["A=3 N=65", "A=1 N=257", "A=2 N=1000"]),
        ("rotate_half", "B", 2, &["A=4 S=120 N=33", "A=4 S=120 N=40", "A=4 S=120 N=64"]),
        ("norm_then_gate", "R", 400, &["N=33", "N=64", "N=2048"]),
        ("smooth", "R", 400, &["N=65", "N=512", "N=4096"]),
        ("quantise", "R", 200, &["N=65", "N=1000"]),
        ("differences", "R", 200, &["N=65", "N=9", "N=1000", "N=4096"]),
        ("token_shift", "B", 1, &["S=200 N=65", "S=100 N=768", "S=50 N=4096"]),
        ("causal_filter", "B", 1, &["S=300 N=65", "S=100 N=1536", "S=50 N=4096"]),
        ("laplacian", "R", 100, &["N=65", "N=1000", "N=4096"]),
        ("downsample", "R", 100, &["N=65", "N=1000", "N=4096"]),
        ("join", "R", 400, &["N=65 A=40", "N=200 A=9", "N=3000 A=77"]),
        ("join", "R", 4000, &["N=3 A=1"]),
        ("partial_rope", "R", 400, &["N=12 A=72", "N=16 A=48", "N=32 A=64"]),
        ("pool", "B", 100, &["S=3 N=100", "S=3 N=130", "S=50 N=153"]),
        ("channel_softmax", "B", 100, &["S=13 N=8", "S=2 N=72", "S=21 N=130"]),
        ("previous_token", "B", 1, &["S=200 N=65", "S=100 N=768", "S=50 N=4096"]),
        ("taps", "B", 1, &["S=200 N=64", "S=100 N=1024"]),
        ("max_pool", "B", 20, &["S=28 N=28", "S=7 N=112"]),
        ("max_pool", "B", 200, &["S=7 N=7"]),
        ("gated_cell", "R", 400, &["N=65", "N=16", "N=1024"]),
        ("corners", "R", 4000, &[""]),
        ("grey", "R", 8000, &[""]),
        ("channel_means", "C", 8, &["B=32 N=784"]),
        ("pad", "R", 200, &["N=65", "N=1000"]),
        ("steps", "R", 200, &["N=65", "N=1000"]),
        ("cross", "B", 1, &["H=28 W=28 N=64", "H=56 W=56 N=33", "H=112 W=224 N=3"]),
        ("depthwise", "B", 1, &["H=28 W=28 N=65", "H=14 W=14 N=256"]),
        ("guarded_step", "B", 1, &["S=200 N=65", "S=100 N=768"]),
        ("flip", "R", 2000, &["N=65", "N=8", "N=3"]),
        ("upsample", "B", 1, &["H=14 W=14 N=64", "H=28 W=112 N=3"]),
        ("share_heads", "B", 1, &["A=2 G=4 S=100 N=128"]),
        ("update", "R", 100, &["N=65", "N=1000"]),
        ("add_mask", "B", 1, &["A=8 S=128 N=128", "A=4 S=197 N=197"]),
        ("softmax_in_place", "R", 200, &["N=65", "N=768"]),
        ("refine", "R", 100, &["N=65", "N=500", "N=4096"]),
    ];
    for (name, dim, each, rest) in cases.into_iter().step_by(if is_full() { 1 } else { 2 }) {
        for dtype in ["f32", "bf16"].into_iter().take(1 + usize::from(is_full())) {
            let rest = if is_full() { rest } else { &rest[..1] };
            let shapes = rest.iter().map(|rest| format!("{dim}={} {rest}", each * cores()));
            assert_once_and_evenly(
                &format!("{name} {dtype} at {rest:?}"),
                &everyday(name, &format!("T={dtype}")),
                shapes,
            );
        }
    }
}

#[test]
fn narrow_integers_stay_on_the_vector_unit() {
    let subject = everyday("quantise", "T=f32");
    let counters = subject.agree(&subject.call("R=40 N=1000"), 2).unwrap();
    assert!(counters["scalarSteps"] < 40, "{counters}");
}

#[test]
fn a_row_that_neighbouring_programs_share_comes_in_once() {
    let text = "def k(x: T[B, S, N], gate: T[B, N], y: Out[T[B, S, N]]):\n    y[...] = x * gate[:, None]\n";
    let subject = subject(text, "T=f32");
    for len in [65, 1536, 4096] {
        let call = subject.call(&format!("B=3 S={} N={len} odd=0", 12 * cores()));
        subject.agree(&call, cores()).unwrap();
        let (_, traffic) = run(&subject, &call);
        assert!(traffic <= 1.1, "{len}: {traffic}");
    }
}

#[test]
fn a_softmax_holds_one_row_as_large_as_ub_allows() {
    let subject = row_kernel("softmax", "f32");
    let (_, traffic) = run(&subject, &subject.call(&format!("R={} N=32768 odd=0", cores())));
    assert_eq!(traffic, 1.0);
}

#[test]
fn a_check_of_the_dims_takes_no_launch() {
    let text = "def k(x: T[R, N], y: Out[i64[R]]):\n    y[...] = argmax(x, axis=1)\n";
    let subject = subject(text, "");
    assert_eq!(run(&subject, &subject.call("R=80 N=9")).0["launches"], 1);
}

#[test]
fn cores_share_few_long_rows_and_long_columns() {
    let along = |axis, kept| {
        format!("def k(x: T[R, N], y: Out[J[{kept}]]):\n    y[...] = argmax(x, axis={axis})\n")
    };
    let (down, across) = (subject(&along(0, "N"), "J=i64"), subject(&along(1, "R"), "J=i64"));
    let scale = 40 / cores();
    for (subject, shape) in [
        (&down, format!("R={} N=64", 100_000 / scale)),
        (&across, format!("R=1 N={}", 4_000_000 / scale)),
        (&across, format!("R={} N=64", 100_000 / scale)),
        (&row_kernel("softmax", "f32"), format!("R=3 N={}", 1_000_000 / scale)),
    ] {
        let (counters, traffic) = run(subject, &subject.call(&format!("{shape} odd=0")));
        println!("{shape}: balance {:.2}, traffic {traffic:.2}", counters.byte_balance());
        assert!(counters.byte_balance() >= 0.9, "{shape}: {counters}");
        assert!(counters["scalarSteps"] * 100 < counters["asked"] / 4, "{shape}: {counters}");
    }
}

#[test]
fn a_table_that_each_program_reads_whole_comes_in_once_for_each_core() {
    let text = "def k(x: T[R, N], c: T[P, N], y: Out[T[R, N]]):\n    for r in parallel(R):\n        y[r] = max(x[r] - c, axis=0)\n";
    let subject = subject(text, "T=f32");
    let counters = subject.agree(&subject.call("R=20 P=50 N=64 odd=0"), 2).unwrap();
    assert_eq!(counters.bytes_moved(), (20 + 20 + 2 * 50) * 256);
}

#[test]
fn a_long_row_that_is_updated_needs_no_temporary() {
    let text = "def k(x: InOut[T[R, N]], u: T[R, N], y: Out[T[R, N]]):\n    x[...] += u\n    y[...] = x - max(x, axis=1, keepdims=True)\n";
    for parts in [1, 2] {
        let subject = subject(text, &format!("T=f32 plan=parts={parts}"));
        let moved = subject.agree(&subject.call("R=2 N=64000 odd=0"), 2).unwrap().bytes_moved();
        // The second loop reads `x` again.
        assert_eq!(moved / (2 * 64000 * 4), 5);
    }
}
