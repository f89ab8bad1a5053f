//! Each part of the language that lowers, in every variant.

use crate::faults::poke;
use crate::support::{Subject, decode, encode};
use tilex_abi::{DType, Scalar};
use tilex_ascend::model::Options;

const SHAPES: [(&str, i64); 6] = [
    ("R=70 N=3 A=5 K=4", 1),
    ("R=23 N=77 A=9 K=130", 2),
    ("R=3 N=2100 A=2 K=5", 1),
    ("R=1 N=1 A=1 K=1", 40),
    ("R=2 N=50001 A=3 K=2", 5),
    ("R=4 N=0 A=3 K=0", 2),
];

fn kernel(body: &str, settings: &str) -> Subject {
    let parameters = [
        "x: T[R, N]",
        "u: T[R, N]",
        "w: T[N]",
        "s: T[R]",
        "keep: bool[R, N]",
        "whole: i32[R, N]",
        "wide: i64[R, N]",
        "small: i8[R, N]",
        "table: T[A, N]",
        "pairs: T[R, 3 * N]",
        "cube: T[A, R, N]",
        "y: Out[T[R, N]]",
        "z: Out[f32[R]]",
        "c: Out[f32[N]]",
        "total: Out[f32]",
        "places: Out[i64[R]]",
        "tops: Out[i64[N]]",
        "ints: Out[i64[R, N]]",
        "bytes: Out[i8[R, N]]",
        "shorts: Out[i16[R, N]]",
        "seen: InOut[bool[R]]",
        "flags: Out[bool[R, N]]",
        "turned: Out[T[N, R]]",
        "state: InOut[T[R, N]]",
        "woven: InOut[T[R, 3 * N]]",
        "plane: Out[f32[A, N]]",
        "alpha: f32",
        "offset: i64",
        "index: J[R]",
    ];
    Subject::of_body(&parameters, body, settings)
}

fn agree(bodies: &[&str]) {
    for (body, dtype) in bodies.iter().zip(["f32", "bf16", "f32", "f16"].into_iter().cycle()) {
        let subject = kernel(body, &format!("T={dtype}"));
        for (shape, cores) in SHAPES {
            subject.agree(&subject.call(&format!("{shape} odd=0 offset=-3")), cores);
        }
    }
}

/// Each `body` is that of a loop over rows, and takes this `variant` where the rows are short.
fn agree_in(variant: &str, bodies: &[&str]) {
    for (body, dtype) in bodies.iter().zip(["f32", "bf16"].into_iter().cycle()) {
        let body = format!("for r in parallel(R):\n{body}").replace('\n', "\n    ");
        let subject = kernel(&body, &format!("T={dtype} J=i32 plan=layout=packed"));
        for (rows, len) in [(700, 1), (333, 6), (50, 59), (41, 67), (35, 200), (19, 259)] {
            let call = subject.call(&format!("R={rows} N={len} A=5 odd=0"));
            subject.agree(&call, 2).unwrap();
            let taken = subject.plan(&call, 2).phases.pop().unwrap().taken.unwrap();
            assert_eq!(taken.variant, variant, "{body}");
        }
    }
}

#[test]
fn packed_rows_meet_every_kind_of_access() {
    agree_in(
        "batched and packed",
        &[
            "row = table[index[r]] * w + pairs[r, N:2 * N]\ny[r] = row[::-1] - max(row) + arange(N) * s[r]\nplaces[r] = argmin(whole[r])",
            "y[r] = pairs[r, :N] + pairs[r, N:2 * N] * pairs[r, 2 * N:]\nwoven[r, N:2 * N] = x[r]\nwoven[r, :N] = u[r]\nwoven[r, 2 * N:] = w",
            "a, b, d = woven[r, 0::3], woven[r, 1::3], woven[r, 2::3]\nwoven[r, 1::3] = a * w\nwoven[r, 0::3] = d\nwoven[r, 2::3] = b + pairs[r, 1::3]\nstate[r, ::-1] = a",
        ],
    );
}

#[test]
fn programs_with_loops_share_their_copies() {
    agree_in(
        "grouped",
        &[
            "row = x[r]\nfor i in range(A):\n    row = row / 2 + table[i]\nstate[r] += row\nplaces[r] = argmax(whole[r])",
            "if s[r] > 0:\n    woven[r, 1::3] = x[r, ::-1]\n    z[r] = max(reshape(pairs[r], (3, N)))",
            "for i in range(N):\n    y[r, i] = x[r, N - 1 - i]\nints[r] = wide[r] + whole[r, 0]",
        ],
    );
}

#[test]
fn reductions_along_any_axis() {
    agree(&[
        "z[...] = mean(x, axis=1) + max(u, axis=1, init=-9) * prod(1 + x[:, :70] / 70, axis=1)",
        "c[...] = mean(x * u, axis=0) + min(x, axis=0)",
        "places[...] = argmax(x, axis=1) + argmin(whole, axis=1)\ntops[...] = argmin(x, axis=0) + argmax(whole, axis=0)",
        "total[...] = mean(abs(x))\ny[...] = x / sqrt(1 + mean(x * x))",
        "plane[...] = mean(cube, axis=1)\nz[...] = mean(max(cube, axis=0), axis=1)",
        "p = exp(x - max(x, axis=0, keepdims=True))\ny[...] = p / sum(p, axis=0, keepdims=True)",
        "places[...] = sum(keep, axis=1) + max(wide, axis=1, init=-5) + i64(any(x > 2, axis=1)) - i64(all(keep, axis=1))",
    ]);
}

#[test]
fn integers_and_bools() {
    agree(&[
        "ints[...] = wide * wide * wide * wide * wide * wide + whole // 7 - wide % 5 + (wide >> 2 ^ wide << 3) + i64(small)",
        "flags[...] = (whole < 3) & keep | ~(x != u) ^ (abs(whole) >= maximum(small, 9))\ny[...] = f32(small) * s[:, None]",
        "y[...] = where(abs(arange(N) - arange(R)[:, None]) < 2, x, f32(i32(u * 3))) + f32(u8(x * 200))",
        "for r in parallel(R):\n    y[r, :] = where(arange(N) > r + offset, x[r], random(7, r * N + arange(N)))",
        "bytes[...] = i8(x * 99)\nshorts[...] = i16(u * 19999) + i16(u8(x * 200))",
        "ints[...] = bitcast(f32(x), i32) + i64(x * 1e12) + whole**2\ny[...] = x % 0.3 + x // 0.25",
    ]);
}

#[test]
fn slices_and_shapes() {
    agree(&[
        "y[:, ::-1] = x * w[::-1] + pairs[:, 1::3] - pairs[:, 2 * N :]",
        "turned[...] = x.T + 1",
        "y[1:-1, 2:] = x[2:, :-2] - x[:-2, 2:]",
        "for r in parallel(R):\n    z[r] = sum(x[r, : N % 7]) + sum(u[r, : i64(f32(N) ** 0.5) >> 1])",
        "woven[:, 0::3], woven[:, 1::3], woven[:, 2::3] = woven[:, 2::3], x, woven[:, 0::3] * 2",
        "woven[:, 1::3] += x\nstate[...] = state * alpha + u",
        "y[:, 1:] = x[:, 1:] - x[:, :-1]",
        "woven[:, :N] = x + pairs[:, ::3] * sum(x[:, 3::4], axis=1)[:, None] / 999\nwoven[:, 0::3] = u",
        "for r in parallel(R):\n    e = exp(x[r] - max(x[r], init=0))\n    y[r, :] = e[::-1] + concatenate((e[1:], e[:1]))",
        "y[...] = mean(reshape(pairs, (R, N, 3)), axis=2)\ntotal[...] = mean(reshape(x, R * N) * reshape(u.T, R * N))",
    ]);
}

#[test]
fn loops_and_branches() {
    agree(&[
        "for r in parallel(R):\n    a, b, n = f32(x[r]), f32(u[r]), 0.0\n    for i in range(r % 3):\n        a, b = b, a\n        n += 1\n    y[r, :] = a * n - b",
        "for r in parallel(R):\n    row = f32(x[r])\n    if s[r] > 0:\n        row = row - mean(row)\n    y[r, :] = row",
        "for r in range(1, R):\n    state[r, :] = maximum(state[r - 1, :], x[r, :])",
        "for r in parallel(R):\n    seen[r] = seen[r] or not seen[r]",
        "for r in parallel(R):\n    z[r] = tanh(s[r]) * r + alpha**2",
    ]);
}

#[test]
fn index_operations_fuse_with_arithmetic() {
    agree(&[
        "for r in parallel(R):\n    e = table[index[r], :] + w\n    y[r, :] = e * rsqrt(mean(e * e) + 1e-5) * w",
        "e = gather(table, index, axis=0)\ny[...] = e * rsqrt(mean(e * e, axis=1, keepdims=True) + 1e-5)",
        "y[...] = gather(exp(x), abs(whole) % maximum(N, 1), axis=1) + 1",
        "plane[...] = tanh(scatter(table, index, x / 8, axis=0, reduce=\"max\"))",
        "for r in parallel(R):\n    y[r, :] = table[index[r], :]",
    ]);
}

#[test]
fn a_lookup_and_its_norm_are_one_pass_over_the_rows() {
    let body = "for r in parallel(R):\n    e = table[index[r], :]\n    y[r, :] = e * rsqrt(mean(e * e) + 1e-5)";
    let subject = kernel(body, "");
    let counters = subject.agree(&subject.call("R=100 N=512 A=999 odd=0"), 2).unwrap();
    assert_eq!(counters["launches"], 1);
    assert!(counters.bytes_moved() <= 2 * 100 * 512 * 4 * 101 / 100, "{counters}");
}

#[test]
fn faults_are_the_interpreters() {
    for (body, name, bad) in [
        ("for r in parallel(R):\n    y[r, :] = table[index[r], :] * 2", "index", 1 << 32),
        ("y[...] = gather(table, index, axis=0) * 2", "index", -99),
        ("ints[...] = 100 // (abs(wide) + 1 - 5001 * (wide > 4000))", "wide", 5000),
        (
            "for r in parallel(R):\n    assert index[r] < 50, \"small\"\n    y[r, :] = x[r, :]",
            "index",
            50,
        ),
    ] {
        let subject = kernel(body, "J=i64");
        for (shape, cores) in &SHAPES[..5] {
            let mut call = subject.call(&format!("{shape} odd=0"));
            subject.agree(&call, *cores).unwrap();
            poke(&subject, &mut call, name, 0.7, bad);
            assert!(subject.agree(&call, *cores).is_none(), "{}", call.title);
        }
    }
}

#[test]
fn the_first_nan_wins_and_zeros_tie() {
    let nan = f64::NAN;
    let rows: [(&[f64], i64); 5] = [
        (&[2.0, nan, 7.0, nan], 1),
        (&[-1.0, -0.0, 0.0, -0.0], 1),
        (&[f64::NEG_INFINITY; 4], 0),
        (&[1.0, 5.0, 5.0, 2.0], 1),
        (&[f64::INFINITY, 3.0, 3.0, nan], 3),
    ];
    let subjects = ["places[...] = argmax(x, axis=1)", "tops[...] = argmax(x, axis=0)"]
        .map(|it| kernel(it, ""));
    // Each value becomes a run, so that the same answer has to survive chunks, parts and columns.
    for ((row, first), run) in rows.into_iter().flat_map(|row| [1, 30, 9000].map(|run| (row, run)))
    {
        let values =
            Vec::from_iter(row.iter().flat_map(|&it| vec![Scalar::float(DType::F32, it); run]));
        let shapes = [format!("R=2 N={}", 4 * run), format!("R={} N=2", 4 * run)];
        let twice = [values.repeat(2), values.iter().flat_map(|&it| [it, it]).collect()];
        for ((subject, shape), values) in subjects.iter().zip(shapes).zip(twice) {
            let mut call = subject.call(&shape);
            call.bytes[0] = encode(DType::F32, values);
            [1, 40].into_iter().for_each(|cores| drop(subject.agree(&call, cores).unwrap()));
            assert_eq!(
                subject.interpret(&call).unwrap()[1][..8],
                (first * run as i64).to_le_bytes()
            );
        }
    }
}

/// Against the interpreter, whose functions are within 3 ulp, over all of `f32`.
#[test]
fn maths_functions_hold_their_stated_error() {
    // Each with its relative error, and the absolute one that it may have instead.
    let tiny = f64::from(f32::MIN_POSITIVE);
    let functions = [
        ("sqrt(x)", 1e-6, 0.0),
        ("rsqrt(x)", 1e-6, 0.0),
        ("exp(x)", 1e-6, tiny),
        ("log(x)", 1e-6, 0.0),
        ("log2(x)", 1e-6, 0.0),
        ("log1p(x)", 2e-6, tiny),
        ("expm1(x)", 2e-6, tiny),
        ("tanh(x)", 2e-6, tiny),
        ("sigmoid(x)", 1e-6, tiny),
        ("erf(x)", 2e-6, tiny),
        ("exp2(x)", 1e-6, tiny),
        ("x ** u", 3e-5, tiny),
        ("x ** 2.5", 2e-6, tiny),
        ("exp2(round(x))", 0.0, 0.0),
        ("log2(exp2(round(x)))", 0.0, 0.0),
        ("sin(x)", 1e-6, 1e-6),
        ("cos(x)", 1e-6, 1e-6),
        ("floor(x) + ceil(u) + round(x)", 0.0, 0.0),
        ("x % u", 0.0, 0.0),
        ("x // u", 0.0, 0.0),
    ];
    let lines =
        functions.iter().enumerate().map(|(at, (call, ..))| format!("    y[{at}] = {call}\n"));
    let head = format!("def k(x: f32[N], u: f32[N], y: Out[f32[{}, N]]):\n", functions.len());
    let subject = Subject::new(&(head + &String::from_iter(lines)), "");
    let specials = [0.0, 1.0, 2.0, 3.0, 0.5, f32::INFINITY, f32::NAN, f32::MAX, 1e-40]
        .map(|it| [it, -it])
        .concat();
    let random = &mut fastrand::Rng::with_seed(3);
    let mut draw = |at| match at % 3 {
        0 => f32::from_bits(random.u32(..)),
        1 => 24.0 * random.f32() - 12.0,
        _ => (random.f32() - 0.5) * 2f32.powi(random.i32(-20..20)),
    };
    let mut pairs =
        Vec::from_iter(specials.iter().flat_map(|&a| specials.iter().map(move |&b| [a, b])));
    pairs.extend((0..12_000).map(|at| [draw(at), draw(at / 3)]));
    let mut call = subject.call(&format!("N={}", pairs.len()));
    for side in 0..2 {
        call.bytes[side] = pairs.iter().flat_map(|pair| pair[side].to_le_bytes()).collect();
    }
    let ((outcome, found), expected) =
        (subject.simulate(&call, Options::default()), subject.interpret(&call).unwrap());
    outcome.unwrap();
    for (at, results) in found[2].chunks(4).zip(expected[2].chunks(4)).enumerate() {
        let ((name, relative, absolute), pair) =
            (functions[at / pairs.len()], pairs[at % pairs.len()]);
        let [a, b] = [results.0, results.1].map(|bytes| decode(DType::F32, bytes).as_f64());
        // A result that near to the largest float may overflow.
        let held = |value: f64| value.clamp(f32::MIN.into(), f32::MAX.into());
        let is_near = (held(a) - held(b)).abs() <= (relative * held(b).abs()).max(absolute);
        assert!(
            a == b || a.is_nan() && b.is_nan() || is_near,
            "{name} of {pair:?} is {a}, not {b}"
        );
    }
}
