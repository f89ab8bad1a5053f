//! Which phases and scratch tensors a kernel gets.

use super::{checked_phases, compile, phases, source};
use tilex_xir::analysis::{Facts, Independence, independence};
use tilex_xir::ir::{Kernel, Op, ParamKind};

/// Each phase's extents, then each scratch tensor's type.
fn outline(phased: &Kernel) -> String {
    let extents = phased[phased.body].insts.iter().filter_map(|&inst| {
        let Op::Parallel { extents, .. } = &phased[inst].op else { return None };
        let shown =
            extents.iter().map(|sym| if sym.is_static() { phased.show(sym) } else { "?".into() });
        Some(format!("({})", shown.collect::<Vec<_>>().join(", ")))
    });
    let scratch = phased.params.values().filter(|param| param.kind == ParamKind::Scratch);
    extents.chain(scratch.map(|param| phased.show_type(&param.ty))).collect::<Vec<_>>().join(" ")
}

const MATRICES: &str =
    "x: f32[R, N], w: f32[N], y: InOut[f32[R, N]], z: InOut[f32[R, N]], flag: bool";

#[track_caller]
fn check_with(parameters: &str, body: &str, expected: &str) -> Kernel {
    let phased = checked_phases(&source(parameters, body));
    assert_eq!(outline(&phased), expected, "{phased}");
    phased
}

#[track_caller]
fn check(body: &str, expected: &str) -> Kernel {
    check_with(MATRICES, body, expected)
}

fn verdicts(phased: &Kernel) -> Vec<Independence> {
    let phases = phased[phased.body].insts.iter().filter(|&&inst| phased[inst].results.is_empty());
    phases.map(|&inst| independence(phased, &Facts::of(phased), inst)).collect()
}

#[test]
fn programs_are_all_axes_but_the_last() {
    check("y[...] = x * sigmoid(x) * w", "(R)");
    check_with(
        "x: f32[A, B, C], y: Out[f32[A, B, C]]",
        "y[...] = x + f32(arange(B))[:, None]",
        "(A, B)",
    );
    check_with("x: f32[N], y: Out[f32[N]]", "y[...] = x - max(x)", "()");
    check_with("x: f32[N], y: Out[f32[()]]", "y[...] = sum(x)", "()");
}

#[test]
fn programs_are_the_axes_that_reductions_carry() {
    let softmax =
        "e = exp(x - max(x, axis=1, keepdims=True))\ny[...] = e / sum(e, axis=1, keepdims=True)";
    check_with("x: f32[O, A, I], y: Out[f32[O, A, I]]", softmax, "() (O, div(I + 127, 128))");
    check_with("x: f32[A, B, C], y: Out[i64[A, B]]", "y[...] = argmax(x, axis=-1)", "() (A, B)");
    check("y[...] = x - mean(x, axis=0)", "(div(N + 127, 128))");
    check_with("x: f32[R, 5], y: Out[f32[R, 5]]", "y[...] = x - mean(x, axis=0)", "()");
}

#[test]
fn other_reductions_are_spilled() {
    check(
        "y[...] = x - sum(x, axis=0) - sum(x, axis=1)[:, None]",
        "(div(N + 127, 128)) (R) f32[N]",
    );
    check("y[...] = x / sum(sum(x, axis=1))", "(R) () (R) f32[R] f32");
    check("total = sum(w)\nfor r in parallel(R):\n    y[r, :] = x[r, :] / total", "() (R) f32");
}

#[test]
fn only_cheap_values_are_computed_again_by_each_program() {
    check("scale = w * 2 + w[::-1]\nfor r in parallel(R):\n    y[r, :] = x[r, :] * scale", "(R)");
    check("y[...] = x * exp(w)", "() (R) f32[N]");
}

#[test]
fn a_load_is_spilled_only_if_a_store_could_overtake_it() {
    check("y[...] = y * 2", "(R)");
    check("y[:, 1:] = y[:, :-1]", "(R)");
    check("y[...] = y[::-1, :]", "(R) (R) f32[R, N]");
    check("old = y[...]\ny[...] = x\nz[...] = old[::-1, :]", "(R) (R) f32[R, N]");
    check(
        "old = y[...]\nfor r in parallel(R):\n    y[r, :] = old[R - 1 - r, :]",
        "(R) (R) f32[R, N]",
    );
    let shifted = checked_phases(&source(MATRICES, "y[1:, :] = y[:-1, :]"));
    assert_eq!(shifted.params.len(), 6);
    assert!(verdicts(&shifted).iter().all(|verdict| *verdict == Independence::Proven));
}

#[test]
fn neighbours_fuse_and_pass_values_directly() {
    check("old = y[...]\ny[...] = z\nz[...] = old", "(R)");
    check("e = exp(x - sum(x, axis=1, keepdims=True))\ny[...] = e\nz[...] = e * 2", "(R)");
    check("t = x * 2\nfor r in parallel(R):\n    y[r, :] = t[r, :]", "(R)");
    check("y[...] = x\nz[...] = y[::-1, :]", "(R) (R)");
}

#[test]
fn phases_that_can_both_fail_stay_apart() {
    let failing = |tensor| format!("for r in parallel(R):\n    {tensor}[r, i64(x[r, 0])] = 1\n");
    check(&(failing("y") + &failing("z")), "(R) (R)");
    check(&(failing("y") + "z[...] = x"), "(R)");
}

#[test]
fn serial_statements_share_a_phase() {
    check(
        "t = w * 2\nt[0] = 1\nfor i in range(N):\n    t[i] += t[0]\ny[...] = x * t",
        "() (R) f32[N]",
    );
    check("for _ in range(3):\n    for r in parallel(R):\n        y[r, :] += x[r, :]", "()");
    check("for r in parallel(minimum(R, argmax(w))):\n    y[r, :] = w", "()");
}

#[test]
fn a_branch_on_a_launch_scalar_keeps_its_programs() {
    let body =
        "if flag:\n    for r in parallel(R):\n        y[r, :] = w\nelse:\n    y[...] = x / sum(w)";
    let phased = check(body, "(?) () (?) f32");
    assert!(verdicts(&phased).iter().all(|verdict| *verdict == Independence::Proven));
}

#[test]
fn a_spilled_length_keeps_its_capacity() {
    check("n = argmax(w)\nt = exp(f32(arange(n)))\ny[:, :n] = t", "() (R) i64 f32[max(0, N - 1)]");
}

#[test]
fn a_loop_not_proven_independent_stays_parallel() {
    let body = "for r in parallel(R):\n    y[i64(x[r, 0]), :] = w * f32(r)";
    assert!(matches!(verdicts(&check(body, "(R)"))[..], [Independence::Unknown { .. }]));
}

#[test]
fn usual_loops_are_proven_independent() {
    for (extents, body) in [
        ("p in parallel((N + 15) // 16)", "y[:, p * 16:p * 16 + 16] = 1"),
        ("p in parallel(R)", "y[:, p * (N // R):(p + 1) * (N // R)] = 1"),
        ("p in parallel(R)", "y[0, p::R] = 1"),
        ("p in parallel(4)", "y[:, p::4] = 1"),
        ("p in parallel(N)", "y[:, N - 1 - p] = 1"),
        ("p in parallel(N)", "y[:, -1 - p] = 1"),
        ("p in parallel(N - 1)", "y[:, p + 1] = 1"),
        ("p in parallel(R)", "y[0, p] = 1"),
        ("p, q in parallel(R, 4)", "y[0, p * 4 + q] = 1"),
        ("p, q in parallel(N // R, R)", "y[0, p * R + q] = 1"),
        ("p in parallel(N // 4)", "for i in range(p * 4, p * 4 + 4):\n        y[0, i] += 1"),
    ] {
        let phased = checked_phases(&source(MATRICES, &format!("for {extents}:\n    {body}")));
        assert!(
            verdicts(&phased).iter().all(|verdict| *verdict == Independence::Proven),
            "{phased}"
        );
    }
}

#[test]
fn a_tile_that_programs_write_to_is_read_afresh() {
    let body = "t = x * 2\nfor r in parallel(R):\n    t[r, :] = w\ny[...] = t";
    check(body, "(R) f32[R, N]");
}

#[test]
fn slices_of_slices_do_not_pile_up() {
    let halvings = "t = t[::2]\n".repeat(140);
    check(&format!("t = y[0, :]\n{halvings}z[0, 0] = sum(t)"), "()");
}

#[test]
fn size_stays_linear() {
    let step = "t = t * t + x\ny[...] = y[::-1, :] + t\n";
    let kernel = compile(&source(MATRICES, &format!("t = x * 2\n{}", step.repeat(300))));
    assert!(phases(&kernel, &[]).insts.len() < 10 * kernel.insts.len());

    let chain = compile(&source(
        MATRICES,
        &format!("t = x * 2\n{}y[...] = t", "t = t + x\n".repeat(10_000)),
    ));
    assert_eq!(outline(&phases(&chain, &[])), "(R)");
}
