//! The library's row kernels, from rows of one element to rows longer than UB.

use crate::support::{Subject, decode, is_full, subject};
use std::collections::BTreeSet;
use std::sync::Arc;
use tilex_abi::DType;
use tilex_ascend::model::Options;

const SOURCES: [&str; 6] = [
    include_str!("../../../kernels/norms.tile"),
    include_str!("../../../kernels/softmax.tile"),
    include_str!("../../../kernels/activations.tile"),
    include_str!("../../../kernels/rope.tile"),
    include_str!("../../../kernels/routing.tile"),
    include_str!("../../../kernels/gradients.tile"),
];

pub fn source_of(name: &str) -> &'static str {
    SOURCES.iter().find(|text| text.contains(&format!("def {name}("))).unwrap()
}

pub fn row_kernel(name: &str, dtype: &str) -> Arc<Subject> {
    subject(source_of(name), &format!("kernel={name} T={dtype} U={dtype}"))
}

/// Those of every dim that some kernel has.
pub fn shape(rows: i64, len: i64) -> String {
    let (heads, picks) = (if rows % 3 == 0 { 3 } else { 1 }, len.min(3));
    let outer = rows / heads;
    format!(
        "R={rows} S={outer} B={heads} M={outer} A={heads} P=9 N={len} H={len} E={len} K={picks} offset=2"
    )
}

/// Rows, their length and the cores. Between them they take every variant, with several trips.
const SHAPES: [(i64, i64, i64); 16] = [
    (600, 1, 2),
    (603, 3, 1),
    (90, 17, 40),
    (300, 64, 1),
    (66, 65, 2),
    (42, 131, 1),
    (21, 193, 1),
    (21, 1001, 1),
    (6, 800, 1),
    (7, 2040, 1),
    (3, 2041, 1),
    (5, 9001, 2),
    (1, 37, 40),
    (2, 60_001, 1),
    (2, 30_001, 7),
    (0, 5, 40),
];

fn agree(names: &[&str], variants: &[&str]) {
    for (turn, name) in names.iter().enumerate() {
        let dtypes = ["f32", "f16", "bf16"];
        for dtype in if is_full() { &dtypes } else { &dtypes[turn % 3..][..1] } {
            let (subject, mut taken) = (row_kernel(name, dtype), BTreeSet::new());
            for (rows, len, cores) in SHAPES {
                let call = subject.call(&format!("{} odd=0", shape(rows, len)));
                if subject.agree(&call, cores).is_some() {
                    let phases = subject.plan(&call, cores).phases.into_iter();
                    taken.extend(phases.filter_map(|phase| Some(phase.taken?.variant)));
                }
            }
            assert_eq!(Vec::from_iter(taken), variants, "{name}");
        }
    }
}

const ALL: [&str; 4] = ["batched", "batched and packed", "resident", "streamed"];

#[test]
fn norms() {
    agree(&["rmsnorm", "add_rmsnorm", "layernorm"], &ALL);
}

#[test]
fn softmaxes() {
    agree(&["softmax", "log_softmax", "masked_softmax", "causal_softmax", "_causal_softmax"], &ALL);
}

#[test]
fn activations() {
    agree(&["swiglu", "gelu_tanh", "gelu_residual", "gelu", "gelu_erf"], &["collapsed"]);
}

#[test]
fn rotations() {
    agree(&["rope"], &["batched", "batched and packed", "streamed"]);
    agree(&["rope_interleaved"], &[&ALL[..1], &["batched across runs"], &ALL[1..]].concat());
}

#[test]
fn routers() {
    agree(&["route_topk", "route_top2"], &["grouped", "resident", "streamed"]);
}

/// Rows of a few elements have gradients that cancel, and so do the sums down many rows.
#[test]
fn gradients() {
    let names = [
        "_layernorm_backward",
        "_add_rmsnorm_backward",
        "_rope_backward",
        "_rmsnorm_backward",
        "_log_softmax_backward",
        "_swiglu_backward",
        "_gelu_erf_backward",
        "_gelu_tanh_backward",
        "_gelu_residual_backward",
        "_rope_interleaved_backward",
        "_route_topk_backward",
    ];
    for name in &names[..if is_full() { names.len() } else { 3 }] {
        let subject = row_kernel(name, "f32");
        for (rows, len, cores) in
            [(30, 33, 2), (21, 128, 1), (9, 2041, 2), (3, 20_001, 1), (0, 5, 40)]
        {
            subject.agree(&subject.call(&format!("{} odd=0", shape(rows, len))), cores).unwrap();
        }
    }
}

#[test]
fn infinities_and_nans_are_where_the_interpreter_has_them() {
    for name in ["rmsnorm", "softmax", "masked_softmax", "swiglu", "route_topk"] {
        let subject = row_kernel(name, "f32");
        for (rows, len) in [(300, 3), (90, 70), (9, 2100)] {
            let mut call = subject.call(&format!("{} odd=0", shape(rows, len)));
            let specials = [f32::INFINITY, f32::NEG_INFINITY, f32::NAN, -0.0].into_iter().cycle();
            for (row, special) in (0..rows).step_by(2).zip(specials) {
                let at = 4 * (row * len + row % len) as usize;
                call.bytes[0][at..at + 4].copy_from_slice(&special.to_le_bytes());
            }
            subject.agree(&call, 2).unwrap();
        }
    }
}

#[test]
fn small_probabilities_keep_their_digits() {
    let subject = row_kernel("softmax", "f32");
    for len in [50, 5000, 70_000] {
        let mut call = subject.call(&format!("R=2 N={len} odd=0"));
        for x in call.bytes[0].as_chunks_mut().0 {
            *x = (f32::from_le_bytes(*x) * 20.0).to_le_bytes();
        }
        let (found, expected) =
            (subject.simulate(&call, Options::default()).1, subject.interpret(&call).unwrap());
        for pair in found[1].chunks(4).zip(expected[1].chunks(4)) {
            let [a, b] = [pair.0, pair.1].map(|bytes| decode(DType::F32, bytes).as_f64());
            assert!((a - b).abs() <= 1e-5 * b + f64::from(f32::MIN_POSITIVE), "{a} is not {b}");
        }
    }
}
