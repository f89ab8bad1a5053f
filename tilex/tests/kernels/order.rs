//! The library's sorts, scans and sampler against their definitions, and under every plan.

use crate::library::{by_row, total};
use crate::support::{Arguments, Array, Draw, Subject, Types, interpreter, launch, library, text};
use tilex::DType;

/// The values and the positions of the first `count` of each row, from the highest or the lowest.
fn ranked(a: &Arguments, count: impl Fn(usize) -> usize, sign: f64) -> Option<Vec<Vec<f64>>> {
    let (mut values, mut positions) = (Vec::new(), Vec::new());
    for row in a["x"].rows() {
        let mut order = Vec::from_iter(0..row.len());
        order.sort_by(|&a, &b| (sign * row[a]).partial_cmp(&(sign * row[b])).unwrap());
        order.truncate(count(row.len()));
        values.extend(order.iter().map(|&at| row[at]));
        positions.extend(order.iter().map(|&at| at as f64));
    }
    Some(vec![values, positions])
}

fn generic(name: &str, reference: fn(&Arguments) -> Option<Vec<Vec<f64>>>) -> Subject {
    Subject {
        dims: ["x_0", "x_1"],
        types: &Types::FLOATS[..2],
        ..Subject::new(library(name), reference)
    }
}

fn along_rows(d: &mut Draw) -> Arguments {
    Arguments::of([("x", d.activations())]).with("dim", 1)
}

#[test]
fn sort() {
    let reference = |a: &Arguments| ranked(a, |length| length, 1.0);
    Subject { types: &Types::FLOATS[3..], ..generic("sort", reference) }.check();
}

#[test]
fn argsort() {
    let reference = |a: &Arguments| Some(ranked(a, |length| length, 1.0)?.split_off(1));
    Subject { types: &Types::FLOATS[1..2], ..generic("argsort", reference) }.check();
}

#[test]
fn topk() {
    let draw =
        |d: &mut Draw| Arguments::of([("x", d.activations())]).with("k", d.len.min(1 + d.len % 13));
    let reference = |a: &Arguments| ranked(a, |_| a.integer("k"), -1.0);
    Subject { draw, types: Types::F32, ..generic("topk", reference) }.check();
}

#[test]
fn cumsum() {
    let reference = |a: &Arguments| by_row(a, |_, x| running(x, 0.0, |a, b| a + b));
    Subject { draw: along_rows, ..generic("cumsum", reference) }.check();
}

#[test]
fn cumprod() {
    let draw = |d: &mut Draw| {
        let near_one = Array::from_fn(d.types.0, &[d.rows, d.len], |_| 0.95 + d.rng.f64() / 10.0);
        Arguments::of([("x", near_one)]).with("dim", 1)
    };
    Subject { draw, ..generic("cumprod", |a| by_row(a, |_, x| running(x, 1.0, |a, b| a * b))) }
        .check();
}

fn running(row: &[f64], mut so_far: f64, step: fn(f64, f64) -> f64) -> Vec<f64> {
    let next = |&element: &f64| {
        so_far = step(so_far, element);
        so_far
    };
    row.iter().map(next).collect()
}

#[test]
fn sample() {
    let draw = |d: &mut Draw| {
        let (logits, seed) = (d.activations(), d.integers(DType::I64, &[d.rows], 0..1 << 40));
        Arguments::of([("logits", logits), ("seed", seed)]).with("top_k", 5)
    };
    let reference = |a: &Arguments| {
        let uniform = text("def k(seed: i64[R], y: Out[f32[R]]): y[...] = random(seed, 0)");
        let seeds = Arguments::of([("seed", a["seed"].clone())]);
        let uniform = launch(&interpreter(&uniform), &seeds).ok()?[0].values();
        let token = |(row, uniform): (Vec<f64>, f64)| {
            let mut best = Vec::from_iter(0..row.len());
            if row.len() > 5 {
                best.sort_by(|&a, &b| row[b].total_cmp(&row[a]));
            }
            let weights = Vec::from_iter(best.iter().take(5).map(|&token| row[token].exp()));
            let passes = |&count: &usize| {
                total(weights[..count].to_vec()) > uniform * total(weights.clone())
            };
            Some(best[(1..=weights.len()).find(passes)? - 1] as f64)
        };
        Some(vec![a["logits"].rows().into_iter().zip(uniform).map(token).collect::<Option<_>>()?])
    };
    Subject { draw, types: Types::F32, ..Subject::new(library("sample"), reference) }.check();
}
