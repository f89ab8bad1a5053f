//! Stencils along two coordinates, whose windows have lines.

use crate::support::{Subject, each_seed, is_full};
use fastrand::Rng;
use std::collections::BTreeSet;
use std::sync::Mutex;

const PARAMETERS: [&str; 7] = [
    "x: T[B, H, W, N]",
    "u: T[B, H, W, N + 2]",
    "padded: T[B, H + 3, W + 3, N]",
    "fine: T[B, 2 * H + 2, 2 * W + 2, N]",
    "coarse: T[B, H + 1, W + 1, N]",
    "gain: T[N]",
    "y: Out[T[B, H, W, N]]",
];

/// A position near `counter`, which stays on an axis of `len` in one of the ways that users have.
fn near(random: &mut Rng, counter: &str, len: &str) -> String {
    let by = random.i64(1..4);
    match random.u8(..6) {
        0 => format!("maximum({counter} - {by}, 0)"),
        1 => format!("minimum({counter} + {by}, {len} - 1)"),
        2 => format!("({counter} + {by}) % {len}"),
        3 => format!("{counter} - 1"),
        _ => counter.into(),
    }
}

/// A few neighbouring rows of one tensor.
fn taps(random: &mut Rng) -> Vec<String> {
    let (tensor, count) = (random.u8(..6), random.usize(2..5));
    let tap = |_| {
        let [h, w] = [("h", "H"), ("w", "W")].map(|(counter, len)| near(random, counter, len));
        let [i, j, k] = [4, 4, 3].map(|end| random.i64(0..end));
        match tensor {
            0 => format!("x[b, {h}, {w}]"),
            1 => format!("u[b, {h}, {w}, {k} : {k} + N]"),
            2 => format!("padded[b, h + {i}, w + {j}]"),
            3 => format!("coarse[b, h // 2 + {}, w // 3 + {}]", i % 2, j % 2),
            4 => format!("coarse[b, (h + {}) // 3, w + {}]", i % 2, j % 2),
            _ => format!("fine[b, 2 * h + {i}, 2 * w + {j}]"),
        }
    };
    (0..count).map(tap).collect()
}

fn stencil(random: &mut Rng) -> String {
    let mut rows = Vec::from_iter((0..random.usize(1..3)).flat_map(|_| taps(random)));
    let (last, sum) = (rows.pop().unwrap(), rows.join(" - "));
    let step = match random.u8(..8) {
        0 => format!("if h > 0 and w != 2:\n    v = v - {last}"),
        1 => "for i in range(3):\n    for j in range(2):\n        v = maximum(v, padded[b, h + i, w + j])".into(),
        2 => "v = v + max(fine[b, 2 * h : 2 * h + 3, 2 * w : 2 * w + 3], axis=(0, 1))".into(),
        3 => format!("v = v - max({last}) * gain"),
        _ => format!("v = maximum(v, {last})"),
    };
    let statements = format!("v = f32({sum})\n{step}\ny[b, h, w] = v");
    format!("for b, h, w in parallel(B, H, W):\n    {}", statements.replace('\n', "\n    "))
}

#[test]
fn generated_stencils_agree_at_every_edge() {
    let taken = Mutex::new(BTreeSet::new());
    each_seed(if is_full() { 100 } else { 2 }, |seed| {
        let random = &mut Rng::with_seed(seed);
        let dtype = random.choice(["f32", "f32", "f16", "bf16"]).unwrap();
        let plans = ["", "", "", "buffers=1", "batch=3", "layout=packed", "layout=padded"];
        let settings = format!("T={dtype} plan={}", random.choice(plans).unwrap());
        let subject = Subject::of_body(&PARAMETERS, &stencil(random), &settings);
        for (lines, rows, len) in
            [(90, 40, 9), (60, 12, 70), (40, 30, 300), (3, 3, 40), (30, 3, 3000)]
        {
            let [h, w, n] = [lines, rows, len].map(|most| random.i64(most / 3..=most));
            let n = if random.bool() { (n + 15) / 16 * 16 } else { n };
            let dims = format!("B={} H={h} W={w} N={n} odd=0 seed={seed}", random.i64(1..4));
            let (call, cores) = (subject.call(&dims), random.i64(1..4));
            subject.agree(&call, cores).unwrap();
            let variant = subject.plan(&call, cores).phases.pop().unwrap().taken.unwrap().variant;
            taken
                .lock()
                .unwrap()
                .extend(variant.strip_suffix(", sliding in strips").map(String::from));
        }
    });
    let taken = taken.into_inner().unwrap();
    assert!(taken.len() >= if is_full() { 4 } else { 1 }, "only {taken:?} had strips");
}

#[test]
fn a_strip_loads_each_line_once_with_its_halo() {
    let parameters = ["x: f32[H + 2, W + 2, N]", "y: Out[f32[H, W, N]]"];
    let pool =
        "for h, w in parallel(H, W):\n    y[h, w] = max(x[h : h + 3, w : w + 3], axis=(0, 1))";
    let cross = "y[...] = x[:-2, 1:-1] - x[2:, 1:-1] + x[1:-1, :-2] - x[1:-1, 2:]";
    for (body, variant) in [(pool, "grouped"), (cross, "batched")] {
        let subject = Subject::of_body(&parameters, body, "");
        let call = subject.call("H=40 W=20 N=32 odd=0");
        let moved = subject.agree(&call, 2).unwrap().bytes_moved() as usize - call.bytes[1].len();
        let taken = subject.plan(&call, 2).phases.remove(0).taken.unwrap().variant;
        // Both cores load the two lines where they meet.
        assert_eq!((taken, moved / 128), (format!("{variant}, sliding in strips"), 44 * 22));
        for empty in ["H=0 W=20 N=32", "H=40 W=0 N=32", "H=40 W=20 N=0"] {
            subject.agree(&subject.call(empty), 2).unwrap();
        }
    }
}
