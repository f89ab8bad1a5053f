//! Reductions along each axis and over everything.

use crate::library::{by_row, total};
use crate::support::{Arguments, Array, Subject, Types, text};
use tilex::DType;

/// The sum of 12293 values within 3 of zero passes through partial sums of about this size.
const PARTIAL_SUMS: f64 = 64.0;

fn sum(values: &[f64]) -> f64 {
    total(values.iter().copied())
}

fn first_extreme(values: &[f64], sign: f64) -> Option<f64> {
    let better =
        |best: usize, i: usize| if sign * values[i] > sign * values[best] { i } else { best };
    (0..values.len()).reduce(better).map(|position| position as f64)
}

fn columns(x: &Array) -> Vec<Vec<f64>> {
    let rows = x.rows();
    (0..x.shape[1]).map(|i| rows.iter().map(|row| row[i]).collect()).collect()
}

#[test]
fn an_initial_value_enters_once() {
    const CODE: &str = "
def seeded(x: T[*R, N], y: Out[T[*R, 4]]):
    for r in parallel(R):
        row = x[r, :]
        y[r, 0] = sum(row, init=100.0)
        y[r, 1] = prod(where(row < 0, -1.0, 1.0), init=3.0)
        y[r, 2] = max(row, init=2.5)
        y[r, 3] = min(row, init=-2.5)
";
    let reference = |a: &Arguments| {
        by_row(a, |_, x| {
            let fold = |init, combine: fn(f64, f64) -> f64| x.iter().copied().fold(init, combine);
            let signs = fold(3.0, |product, v| if v < 0.0 { -product } else { product });
            vec![sum(x) + 100.0, signs, fold(2.5, f64::max), fold(-2.5, f64::min)]
        })
    };
    Subject { cancellation: PARTIAL_SUMS, ..Subject::new(text(CODE), reference) }.check();
}

#[test]
fn positions_and_truths_along_a_row() {
    const CODE: &str = "
def survey(x: T[*R, N], y: Out[i64[*R, 5]]):
    for r in parallel(R):
        row = x[r, :]
        y[r, 0] = argmax(row)
        y[r, 1] = argmin(floor(row))
        y[r, 2] = any(row > 2.875)
        y[r, 3] = all(row > -2.875)
        y[r, 4] = sum(row > 0, init=7)
";
    Subject::new(text(CODE), |a| {
        let survey = |x: Vec<f64>| {
            let above = |bound: f64| x.iter().filter(|&&v| v > bound).count();
            Some([
                first_extreme(&x, 1.0)?,
                first_extreme(&Vec::from_iter(x.iter().map(|v| v.floor())), -1.0)?,
                f64::from(above(2.875) > 0),
                f64::from(above(-2.875) == x.len()),
                7.0 + above(0.0) as f64,
            ])
        };
        Some(vec![a["x"].rows().into_iter().map(survey).collect::<Option<Vec<_>>>()?.concat()])
    })
    .check();
}

fn down_columns() -> Subject {
    const CODE: &str = "
def down(x: T[R, N], total: Out[T[N]], best: Out[i64[N]]):
    total[:] = sum(x, axis=0, init=100.0)
    best[:] = argmax(x, axis=0)
";
    let reference = |a: &Arguments| {
        let columns = columns(&a["x"]);
        let best =
            columns.iter().map(|column| first_extreme(column, 1.0)).collect::<Option<_>>()?;
        Some(vec![columns.iter().map(|column| sum(column) + 100.0).collect(), best])
    };
    Subject { cancellation: PARTIAL_SUMS, ..Subject::new(text(CODE), reference) }
}

#[test]
fn down_many_short_columns() {
    down_columns().check();
}

#[test]
fn down_a_few_long_columns() {
    Subject {
        dims: ["N", "R"],
        draw: |d| Arguments::of([("x", d.floats(d.types.0, &[d.len, d.rows]))]),
        ..down_columns()
    }
    .check();
}

#[test]
fn over_everything() {
    const CODE: &str = "
def whole(x: T[R, N], y: Out[T[R, N]], total: Out[T[1]], best: Out[i64[1]]):
    y[...] = x - max(x)
    total[0] = sum(x, init=100.0)
    best[0] = argmin(x)
";
    let reference = |a: &Arguments| {
        let x = a["x"].values();
        let peak = x[first_extreme(&x, 1.0)? as usize];
        let y = x.iter().map(|v| v - peak).collect();
        Some(vec![y, vec![sum(&x) + 100.0], vec![first_extreme(&x, -1.0)?]])
    };
    Subject { cancellation: 4.0 * PARTIAL_SUMS, ..Subject::new(text(CODE), reference) }.check();
}

#[test]
fn along_both_axes_of_a_programs_tile() {
    const CODE: &str = "
def centre(x: T[R, A, N], y: Out[T[R, A, N]]):
    for r in parallel(R):
        tile = x[r, :, :]
        y[r, :, :] = tile - mean(tile, axis=1, keepdims=True) + sum(tile * tile, axis=0)
";
    let reference = |a: &Arguments| {
        let (rows, height) = (a["x"].rows(), a["x"].shape[1]);
        by_row(a, |r, x| {
            let (tile, mean) = (&rows[r - r % height..][..height], sum(x) / x.len() as f64);
            (0..x.len())
                .map(|i| x[i] - mean + total(tile.iter().map(|row| row[i] * row[i])))
                .collect()
        })
    };
    Subject {
        draw: |d| {
            let height = if d.len < 100 { 1 + d.len % 3 } else { 1 + 3 / d.rows };
            Arguments::of([("x", d.floats(d.types.0, &[d.rows, height, d.len]))])
        },
        ..Subject::new(text(CODE), reference)
    }
    .check();
}

#[test]
fn narrow_integers_add_up_in_i64() {
    const CODE: &str = "
def count(x: T[*R, N], y: Out[i64[*R, 2]]):
    for r in parallel(R):
        y[r, 0] = sum(x[r, :])
        y[r, 1] = max(x[r, :], init=0)
";
    use DType::{I8, I16, I32, U8};
    let reference =
        |a: &Arguments| by_row(a, |_, x| vec![sum(x), x.iter().copied().fold(0.0, f64::max)]);
    Subject {
        types: &[Types(I8, I8), Types(U8, U8), Types(I16, I16), Types(I32, I32)],
        draw: |d| Arguments::of([("x", d.integers(d.types.0, &[d.rows, d.len], 0..1 << 32))]),
        ..Subject::new(text(CODE), reference)
    }
    .check();
}
