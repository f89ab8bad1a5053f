//! Kernels that walk along a row, with carried variables, branches and local tiles.

use crate::library::by_row;
use crate::support::{Arguments, Array, Subject, Types, text};
use tilex::DType;

pub fn recurrence() -> Subject {
    const CODE: &str = "
def smooth(x: T[*R, N], y: Out[T[*R, N]], rate: f32 = 0.1):
    for r in parallel(R):
        average = 0.0
        for t in range(N):
            gap = x[r, t] - average
            average = average + rate * gap
            y[r, t] = average
";
    Subject::new(text(CODE), |a| {
        let step = |average: &mut f64, x: &f64| {
            *average += 0.1 * (x - *average);
            Some(*average)
        };
        by_row(a, |_, x| x.iter().scan(0.0, step).collect())
    })
}

pub fn histogram() -> Subject {
    const CODE: &str = "
def tally(x: f32[*R, N], y: Out[i32[*R, 16]]):
    for r in parallel(R):
        counts = zeros(16, i32)
        for t in range(N):
            sample = x[r, t]
            if sample == sample:
                bucket = minimum(maximum(i32(16 * sample), 0), 15)
                counts[bucket] += 1
        y[r, :] = counts
";
    let reference = |a: &Arguments| {
        by_row(a, |_, x| {
            let mut counts = vec![0.0; 16];
            for sample in x.iter().filter(|sample| !sample.is_nan()) {
                counts[((16.0 * sample) as usize).min(15)] += 1.0;
            }
            counts
        })
    };
    Subject {
        types: Types::F32,
        draw: |d| {
            let sample = |_| if d.rng.u8(..8) == 0 { f64::NAN } else { 1.2 * d.rng.f64() - 0.1 };
            Arguments::of([("x", Array::from_fn(DType::F32, &[d.rows, d.len], sample))])
        },
        ..Subject::new(text(CODE), reference)
    }
}

pub fn trading_places() -> Subject {
    const CODE: &str = "
def blur_ring(x: f32[*R, N], y: Out[f32[*R, N]], steps: i64):
    for r in parallel(R):
        front = x[r, :]
        back = zeros(N, f32)
        for trip in range(steps):
            for t in range(N):
                neighbours = front[t - 1] + front[(t + 1) % N]
                back[t] = 0.25 * neighbours + 0.5 * front[t]
            front, back = back, front
        y[r, :] = front
";
    let reference = |a: &Arguments| {
        let blur = |x: Vec<f64>, _| {
            let n = x.len();
            (0..n).map(|i| (x[(i + n - 1) % n] + 2.0 * x[i] + x[(i + 1) % n]) / 4.0).collect()
        };
        by_row(a, |_, x| (0..a.integer("steps")).fold(x.to_vec(), blur))
    };
    Subject {
        types: Types::F32,
        draw: |d| Arguments::of([("x", d.activations())]).with("steps", d.len % 4),
        ..Subject::new(text(CODE), reference)
    }
}

#[test]
fn a_recurrence_along_the_row() {
    recurrence().check();
}

#[test]
fn a_computed_position_under_a_branch() {
    histogram().check();
}

#[test]
fn two_temporaries_that_trade_places() {
    trading_places().check();
}

#[test]
fn lengths_and_branches_that_differ_between_programs() {
    const CODE: &str = "
def ragged(x: T[R, N], count: i32[R], y: Out[T[R, N]]):
    for r in parallel(R):
        n = count[r]
        if n % 3 == 0:
            y[r, :n] = x[r, :n] - sum(x[r, :n])
        elif n % 3 == 1:
            for t in range(n):
                y[r, n - 1 - t] = x[r, t]
";
    let reference = |a: &Arguments| {
        by_row(a, |r, x| {
            let kept = &x[..a["count"].value(r) as usize];
            let sum = crate::library::total(kept.iter().copied());
            let mut y = match kept.len() % 3 {
                0 => kept.iter().map(|v| v - sum).collect(),
                1 => kept.iter().rev().copied().collect(),
                _ => Vec::new(),
            };
            y.resize(x.len(), 0.0);
            y
        })
    };
    Subject {
        draw: |d| {
            let count = d.integers(DType::I32, &[d.rows], 0..d.len as i64 + 1);
            Arguments::of([("x", d.activations()), ("count", count)])
        },
        cancellation: 16.0,
        ..Subject::new(text(CODE), reference)
    }
    .check();
}

#[test]
fn programs_that_may_collide_take_effect_in_order() {
    const CODE: &str = "
def collide(x: T[R, N], to: i64[R], y: Out[T[4, N]]):
    for r in parallel(R):
        y[to[r], :] = x[r, :]
";
    let reference = |a: &Arguments| {
        let mut y = vec![vec![0.0; a["x"].shape[1]]; 4];
        for (row, to) in a["x"].rows().into_iter().zip(a["to"].values()) {
            y[to.rem_euclid(4.0) as usize] = row;
        }
        Some(vec![y.concat()])
    };
    Subject {
        draw: |d| {
            Arguments::of([
                ("x", d.activations()),
                ("to", d.integers(DType::I64, &[d.rows], -4..4)),
            ])
        },
        ..Subject::new(text(CODE), reference)
    }
    .check();
}
