//! Kernels of several axes: which of them are joined, and how programs then share their rows.

use crate::support::{Subject, subject};

/// The kernel with `body` agrees with the interpreter. Gives each phase's programs and variant.
fn phases(body: &str, shape: &str) -> Vec<(i64, String)> {
    let parameters = [
        "x: f32[B, C, H, W]",
        "u: f32[B, C, W, H]",
        "plane: f32[H, W]",
        "gain: f32[C]",
        "w: f32[W]",
        "table: f32[A, W]",
        "index: i64[B, C]",
        "y: Out[f32[B, C, H, W]]",
        "z: Out[f32[B, C]]",
        "places: Out[i64[B, C]]",
    ];
    let subject = Subject::of_body(&parameters, body, "");
    let call = subject.call(&format!("{shape} A=7 odd=0"));
    subject.agree(&call, 2).unwrap();
    let taken = subject.plan(&call, 2).phases.into_iter().filter_map(|phase| phase.taken);
    taken.map(|taken| (taken.programs, taken.variant)).collect()
}

#[test]
fn axes_are_joined_unless_something_tells_them_apart() {
    for (body, programs) in [
        ("y[...] = x * gain[:, None, None]", 6),
        // Joined, a plane might not fit UB, and would come in for each program.
        ("y[...] = x * gain[:, None, None] + plane", 30),
        ("z[...] = mean(x * x, axis=(2, 3))\ny[...] = x - max(x, axis=(2, 3), keepdims=True)", 6),
        ("y[...] = x - min(x, axis=(1, 2, 3), keepdims=True)", 2),
        ("y[...] = x * gain[:, None, None] + w", 30),
        ("y[...] = x[:, :, ::-1] * gain[:, None, None] + transpose(u, (0, 1, 3, 2))", 30),
        (
            "z[...] = max(mean(x, axis=3), axis=2)\nplaces[...] = argmax(argmax(x, axis=3), axis=2)",
            6,
        ),
    ] {
        assert_eq!(phases(body, "B=2 C=3 H=5 W=7").last().unwrap().0, programs, "{body}");
    }
}

#[test]
fn so_are_counters() {
    for (statement, variant) in [
        ("y[b, c, h] = x[b, c, h] * w", "batched and packed"),
        ("y[b, c, h] = x[b, c, h] + table[index[b, c]]", "batched across runs"),
        ("y[b, c, h] = x[b, c, h] + plane[h] * (b - c)", "batched across runs"),
        ("y[b, c, H - 1 - h] = x[b, c, h] * gain[c]", "batched across runs"),
    ] {
        let body = format!("for b, c, h in parallel(B, C, H):\n    {statement}");
        assert_eq!(phases(&body, "B=4 C=50 H=3 W=9"), [(600, variant.into())], "{statement}");
    }
}

pub fn everyday(name: &str, settings: &str) -> std::sync::Arc<Subject> {
    subject(include_str!("everyday.tile"), &format!("kernel={name} {settings}"))
}

#[test]
fn shared_rows_are_right_wherever_they_are_kept() {
    for name in [
        "modulated_norm",
        "rope_by_token",
        "rotate_half",
        "add_segments",
        "norm_then_gate",
        "smooth",
    ] {
        let subject = everyday(name, "T=f32");
        for (shape, cores) in [
            ("B=70 S=3 A=3 N=5 R=700 P=3", 1),
            ("B=3 S=301 A=2 N=33 R=90 P=80", 3),
            ("B=5 S=7 A=3 N=640 R=60 P=2", 2),
            ("B=2 S=2 A=3 N=9001 R=5 P=1", 1),
            ("B=1 S=2 A=2 N=50001 R=2 P=2", 2),
        ] {
            subject.agree(&subject.call(&format!("{shape} odd=0")), cores).unwrap();
        }
    }
}

#[test]
fn columns_are_reduced_along_with_the_rows() {
    let parameters =
        ["x: f32[R, N]", "u: f32[R, N]", "y: Out[f32[R, N]]", "c: Out[f32[N]]", "d: Out[f32[N]]"];
    let body = "c[...] = mean(x * u, axis=0) - 1\ny[...] = x - max(u, axis=1, keepdims=True)\nd[...] = min(x, axis=0)";
    let (subject, mut taken) = (Subject::of_body(&parameters, body, ""), Vec::new());
    for (rows, len, cores) in
        [(700, 3, 2), (61, 128, 3), (9, 3001, 2), (23, 30_001, 1), (2, 70_001, 7)]
    {
        let call = subject.call(&format!("R={rows} N={len} odd=0"));
        subject.agree(&call, cores).unwrap();
        let first = subject.plan(&call, cores).phases.remove(0).taken.unwrap();
        assert_eq!(first.programs, rows);
        taken.push((first.variant, first.parts > 1));
    }
    let expected = [
        ("batched and packed", false),
        ("batched", false),
        ("resident", false),
        ("streamed", false),
        ("streamed", true),
    ];
    assert_eq!(taken, expected.map(|(name, is_split)| (String::from(name), is_split)));
}

#[test]
fn a_short_batch_leaves_the_other_rows_of_a_fold_alone() {
    let parameters = ["x: f32[R, N]", "z: Out[f32[R]]", "c: Out[f32[N]]", "d: Out[f32[1]]"];
    for body in [
        "d[...] = max(mean(erf(x), axis=1, keepdims=True) ** 2, axis=0)",
        "c[...] = mean(erf(x) * min(x, axis=1, keepdims=True), axis=0)",
    ] {
        let subject =
            Subject::of_body(&parameters, &format!("{body}\nz[...] = min(x, axis=1)"), "");
        for (shape, cores) in [("R=31 N=67", 9), ("R=301 N=3", 1), ("R=503 N=5", 2)] {
            let call = subject.call(&format!("{shape} odd=0"));
            subject.agree(&call, cores).unwrap();
            let taken = subject.plan(&call, cores).phases.remove(0).taken.unwrap();
            assert!(
                taken.layout == "packed" && taken.hoisted[0].starts_with("partial"),
                "{taken:?}"
            );
        }
    }
}

#[test]
fn a_table_stays_in_ub_if_it_is_small_and_its_rows_recur() {
    let subject = everyday("add_segments", "T=f32");
    for (shape, is_kept) in
        [("R=90 P=3 N=64", true), ("R=90 P=30 N=64", false), ("R=900 P=99 N=640", false)]
    {
        let taken = subject.plan(&subject.call(shape), 2).phases.remove(0).taken.unwrap();
        assert_eq!(taken.hoisted == ["all of `segments`"], is_kept, "{shape}");
    }
}

#[test]
fn long_sums_of_equal_terms_do_not_drift() {
    let parameters = ["x: f32[R, N]", "y: Out[f32[R, N]]", "c: Out[f32[N]]"];
    for (body, plan, rows) in [
        ("c[...] = sum(x, axis=0)\ny[...] = x * 2", "distribution=local", 9001),
        ("c[...] = sum(x, axis=0)\ny[...] = x * 2", "materialise=stream", 9001),
        ("c[...] = sum(x, axis=0)\ny[...] = x * 2", "batch=2", 19_001),
        ("c[...] = sum(x, axis=0)", "", 1_000_001),
    ] {
        let subject = Subject::of_body(&parameters, body, &format!("plan={plan}"));
        let mut call = subject.call(&format!("R={rows} N=1"));
        call.bytes[0] = 0.1f32.to_le_bytes().repeat(rows);
        subject.agree(&call, 1).unwrap();
    }
}

#[test]
fn a_kept_batch_is_loaded_again_when_its_rows_change() {
    let parameters =
        ["x: f32[B, A, S, N]", "c: f32[B, S, N]", "line: f32[B * S, N]", "y: Out[f32[B, A, S, N]]"];
    // The last starts at the same row for every `b`.
    for row in ["c[b, s]", "x[b, a // B, s]", "c[b, s] - line[b * s]"] {
        let body = format!("for b, a, s in parallel(B, A, S):\n    y[b, a, s] = {row} - a");
        let subject = Subject::of_body(&parameters, &body, "");
        let call = subject.call("B=3 A=7 S=50 N=256 odd=0");
        subject.agree(&call, 2).unwrap();
        assert!(subject.plan(&call, 2).to_string().contains("interchanged"), "{row}");
    }
}
