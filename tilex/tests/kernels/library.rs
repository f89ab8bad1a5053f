//! Each library kernel against its formula, and under every plan.

use crate::support::{Arguments, Draw, Subject, Types, library};
use std::f64::consts::{FRAC_2_PI, SQRT_2};
use tilex::DType;

const EPS: f64 = 1e-5;

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let len = values.len() as f64;
    total(values) / len
}

/// Compensated, so that it can judge an `f64` kernel.
pub fn total(values: impl IntoIterator<Item = f64>) -> f64 {
    let (mut sum, mut lost) = (0.0, 0.0);
    for value in values {
        let next: f64 = sum + value;
        let taken = next - sum;
        lost += (sum - (next - taken)) + (value - taken);
        sum = next;
    }
    sum + lost
}

fn normalised(row: &[f64], w: &[f64]) -> Vec<f64> {
    let root = (mean(row.iter().map(|v| v * v)) + EPS).sqrt();
    row.iter().zip(w).map(|(v, w)| v / root * w).collect()
}

fn probabilities(row: &[f64], keep: impl Fn(usize) -> bool) -> Vec<f64> {
    let powers = Vec::from_iter((0..row.len()).map(|i| if keep(i) { row[i].exp() } else { 0.0 }));
    let sum = total(powers.iter().copied());
    powers.iter().map(|&power| if power == 0.0 { 0.0 } else { power / sum }).collect()
}

/// One output, made row by row from `x`.
pub fn by_row(a: &Arguments, row: impl Fn(usize, &[f64]) -> Vec<f64>) -> Option<Vec<Vec<f64>>> {
    Some(vec![a["x"].rows().iter().enumerate().flat_map(|(r, x)| row(r, x)).collect()])
}

fn by_element(a: &Arguments, element: impl Fn(usize, f64) -> f64) -> Option<Vec<Vec<f64>>> {
    Some(vec![a["x"].values().into_iter().enumerate().map(|(at, x)| element(at, x)).collect()])
}

fn tanh_gelu(x: f64) -> f64 {
    0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh())
}

fn x_and_u(d: &mut Draw) -> Arguments {
    Arguments::of([("x", d.activations()), ("u", d.activations())])
}

pub fn rmsnorm() -> Subject {
    Subject {
        types: Types::MIXED,
        draw: |d| Arguments::of([("x", d.activations()), ("w", d.weights())]),
        cancellation: 0.0,
        ..Subject::new(library("rmsnorm"), |a| by_row(a, |_, x| normalised(x, &a["w"].values())))
    }
}

pub fn layernorm() -> Subject {
    let reference = |a: &Arguments| {
        by_row(a, |_, x| {
            let centre = mean(x.iter().copied());
            let scaled =
                normalised(&Vec::from_iter(x.iter().map(|v| v - centre)), &a["w"].values());
            scaled.iter().zip(a["b"].values()).map(|(v, b)| v + b).collect()
        })
    };
    Subject {
        types: Types::MIXED,
        draw: |d| Arguments::of([("x", d.activations()), ("w", d.weights()), ("b", d.weights())]),
        // A short row may have a small variance, which magnifies the error of its mean.
        cancellation: 8.0,
        ..Subject::new(library("layernorm"), reference)
    }
}

pub fn add_rmsnorm() -> Subject {
    let reference = |a: &Arguments| {
        let add = |(x, r): (Vec<f64>, Vec<f64>)| x.iter().zip(r).map(|(x, r)| x + r).collect();
        let sums: Vec<Vec<f64>> =
            a["x"].rows().into_iter().zip(a["residual"].rows()).map(add).collect();
        let y = sums.iter().flat_map(|sum| normalised(sum, &a["w"].values())).collect();
        Some(vec![sums.concat(), y])
    };
    Subject {
        types: Types::MIXED,
        draw: |d| {
            Arguments::of([
                ("x", d.activations()),
                ("residual", d.activations()),
                ("w", d.weights()),
            ])
        },
        cancellation: 0.0,
        ..Subject::new(library("add_rmsnorm"), reference)
    }
}

pub fn softmax() -> Subject {
    let reference = |a: &Arguments| by_row(a, |_, x| probabilities(x, |_| true));
    Subject { cancellation: 0.0, ..Subject::new(library("softmax"), reference) }
}

pub fn log_softmax() -> Subject {
    Subject::new(library("log_softmax"), |a| {
        by_row(a, |_, x| probabilities(x, |_| true).into_iter().map(f64::ln).collect())
    })
}

pub fn masked_softmax() -> Subject {
    let reference = |a: &Arguments| {
        by_row(a, |r, x| probabilities(x, |i| a["keep"].value(r * x.len() + i) != 0.0))
    };
    Subject {
        draw: |d| {
            let keep = d.integers(DType::Bool, &[d.rows, d.len], 0..2);
            Arguments::of([("x", d.activations()), ("keep", keep)])
        },
        cancellation: 0.0,
        ..Subject::new(library("masked_softmax"), reference)
    }
}

pub fn causal_softmax() -> Subject {
    let reference = |a: &Arguments| by_row(a, |r, x| probabilities(x, |i| i <= r % x.len()));
    Subject { cancellation: 0.0, ..Subject::new(library("causal_softmax"), reference) }
}

pub fn swiglu() -> Subject {
    let reference =
        |a: &Arguments| by_element(a, |at, x| x / (1.0 + (-x).exp()) * a["u"].value(at));
    Subject { draw: x_and_u, cancellation: 0.0, ..Subject::new(library("swiglu"), reference) }
}

pub fn gelu_erf() -> Subject {
    Subject::new(library("gelu_erf"), |a| by_element(a, |_, x| 0.5 * x * libm::erfc(-x / SQRT_2)))
}

pub fn gelu() -> Subject {
    Subject { source: library("gelu"), ..gelu_erf() }
}

pub fn gelu_tanh() -> Subject {
    Subject::new(library("gelu_tanh"), |a| by_element(a, |_, x| tanh_gelu(x)))
}

pub fn gelu_residual() -> Subject {
    let reference = |a: &Arguments| by_element(a, |at, x| tanh_gelu(x) + a["u"].value(at));
    Subject { draw: x_and_u, ..Subject::new(library("gelu_residual"), reference) }
}

fn rotated(x: &[f64], c: &[f64], s: &[f64], pair: impl Fn(usize) -> [usize; 2]) -> Vec<f64> {
    let mut y = x.to_vec();
    for i in 0..c.len() {
        let [first, second] = pair(i);
        y[first] = x[first] * c[i] - x[second] * s[i];
        y[second] = x[first] * s[i] + x[second] * c[i];
    }
    y
}

pub fn rope() -> Subject {
    let reference = |a: &Arguments| {
        let (c, s) = (a["c"].rows(), a["s"].rows());
        by_row(a, |r, x| rotated(x, &c[r], &s[r], |i| [i, x.len() / 2 + i]))
    };
    Subject {
        types: Types::MIXED,
        dims: ["R", "H"],
        draw: |d| {
            let [c, s] = [(); 2].map(|()| d.floats(d.types.1, &[d.rows, d.len]));
            Arguments::of([("x", d.floats(d.types.0, &[d.rows, 2 * d.len])), ("c", c), ("s", s)])
        },
        ..Subject::new(library("rope"), reference)
    }
}

pub fn rope_interleaved() -> Subject {
    const POSITIONS: i64 = 5;
    let reference = |a: &Arguments| {
        let (c, s) = (a["c"].rows(), a["s"].rows());
        by_row(a, |r, x| {
            let p = a["position"].value(r / a["x"].shape[1]).rem_euclid(POSITIONS as f64) as usize;
            rotated(x, &c[p], &s[p], |i| [2 * i, 2 * i + 1])
        })
    };
    Subject {
        types: Types::MIXED,
        dims: ["S", "H"],
        draw: |d| {
            let heads = if d.len < 100 { 1 + d.len % 3 } else { 1 };
            let ids = if d.types.0.size() == 2 { DType::I32 } else { DType::I64 };
            let [c, s] = [(); 2].map(|()| d.floats(d.types.1, &[POSITIONS as usize, d.len]));
            let x = d.floats(d.types.0, &[d.rows, heads, 2 * d.len]);
            let position = d.integers(ids, &[d.rows], -POSITIONS..POSITIONS);
            Arguments::of([("x", x), ("position", position), ("c", c), ("s", s)])
        },
        ..Subject::new(library("rope_interleaved"), reference)
    }
}

fn routed(a: &Arguments, picks: usize) -> Option<Vec<Vec<f64>>> {
    let (mut weights, mut experts) = (Vec::new(), Vec::new());
    for logits in a["logits"].rows() {
        let mut order = Vec::from_iter(0..logits.len());
        order.sort_by(|&a, &b| logits[b].partial_cmp(&logits[a]).unwrap());
        let best = order.get(..picks)?;
        weights.extend(probabilities(&Vec::from_iter(best.iter().map(|&e| logits[e])), |_| true));
        experts.extend(best.iter().map(|&e| e as f64));
    }
    Some(vec![weights, experts])
}

pub fn route_top2() -> Subject {
    Subject {
        dims: ["R", "E"],
        draw: |d| Arguments::of([("logits", d.activations())]),
        cancellation: 0.0,
        ..Subject::new(library("route_top2"), |a| routed(a, 2))
    }
}

pub fn route_topk() -> Subject {
    Subject {
        source: library("route_topk"),
        draw: |d| {
            let picks = if d.len < 100 { 1 + (d.len + d.rows) % 9 } else { 2 };
            Arguments::of([("logits", d.activations())]).with("K", picks)
        },
        reference: |a| routed(a, a.integer("K")),
        ..route_top2()
    }
}

macro_rules! check_library {
    ($($name:ident)*) => {
        mod is_right_under_every_plan {
            $(#[test]
            fn $name() {
                super::$name().check();
            })*
        }

        #[test]
        fn every_library_kernel_is_checked() {
            let checked = [$(stringify!($name)),*];
            for name in tilex::library() {
                let others = [include_str!("index/properties.rs"), include_str!("order.rs"), include_str!("products.rs")];
                let is_elsewhere = others.iter().any(|file| file.contains(&format!("{name:?}")));
                assert!(is_elsewhere || checked.contains(&name.as_str()), "{name} has no reference");
            }
        }
    };
}

check_library! {
    rmsnorm layernorm add_rmsnorm softmax log_softmax masked_softmax causal_softmax swiglu gelu
    gelu_erf gelu_tanh gelu_residual rope rope_interleaved route_top2 route_topk
}
