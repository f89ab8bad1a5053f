//! Of several errors the first in logical order is reported, and what does not run raises none.

use crate::library::by_row;
use crate::support::{Arguments, Array, Draw, Outcome, Subject, Types};
use crate::support::{compare, every_variant, for_each, interpreter, launch, text};
use tilex::DType::{F32, I32, I64};
use tilex::ErrorKind;

const TABLE: usize = 7;
const SIZES: [[usize; 2]; 7] = [[1, 1], [3, 2], [17, 5], [17, 16], [35, 33], [3, 67], [300, 3]];

/// The kind of an error, its line, and words of its message.
type Expected = Option<(ErrorKind, u32, String)>;

fn out_of_range(line: u32, indices: &Array, position: usize) -> Expected {
    let (index, size) = (indices.value(position), TABLE as f64);
    let words =
        format!("index {index} at position {position} is out of range for an axis of size {size}");
    (!(-size..size).contains(&index)).then_some((ErrorKind::Index, line, words))
}

fn zero_divisor(line: u32, divisor: f64) -> Expected {
    (divisor == 0.0).then(|| (ErrorKind::ZeroDivision, line, "by zero".into()))
}

/// Indices into the table, of which about two are out of range.
fn indices(d: &mut Draw, shape: &[usize]) -> Array {
    let (size, count) = (TABLE as i64, shape.iter().product::<usize>());
    let bad = [size, -size - 1, 1 << 32, -(1 << 40), 1000];
    Array::from_fn(I64, shape, |_| match d.rng.usize(..count + 2) < 2 {
        true => bad[d.rng.usize(..bad.len())] as f64,
        false => d.rng.i64(-size..size) as f64,
    })
}

/// About one is zero.
fn divisors(d: &mut Draw) -> Array {
    let count = d.rows * d.len;
    Array::from_fn(I32, &[d.rows, d.len], |_| match d.rng.usize(..=count) {
        0 => 0.0,
        _ => [-3.0, -1.0, 2.0, 5.0][d.rng.usize(..4)],
    })
}

fn check_faults(code: &str, draw: fn(&mut Draw) -> Arguments, first: fn(&Arguments) -> Expected) {
    let source = text(code);
    let interpreter = interpreter(&source);
    let mut cases: Vec<(Arguments, Outcome)> = Vec::new();
    for [rows, len] in SIZES {
        let data = &mut Draw::new(Types::F32[0], rows, len);
        for arguments in (0..12).map(|_| draw(data)) {
            let outcome = launch(&interpreter, &arguments);
            match (&outcome, first(&arguments)) {
                (Ok(_), None) => {}
                (Err(error), Some((kind, line, words))) => {
                    assert_eq!(
                        (error.kind(), error.location().unwrap().0),
                        (kind, line),
                        "{error}"
                    );
                    assert!(error.to_string().contains(&words), "{error}\nlacks: {words}");
                }
                (_, expected) => panic!("{:?} is not {expected:?}", outcome.err()),
            }
            cases.push((arguments, outcome));
        }
    }
    let failing = cases.iter().filter(|(_, outcome)| outcome.is_err()).count();
    assert!((cases.len() / 2..cases.len()).contains(&failing), "{failing} cases fail");
    for_each(every_variant(code.len()), |variant| {
        let kernel = variant.kernel(&source);
        (cases.iter())
            .try_for_each(|(case, expected)| compare(case, &launch(&kernel, case), expected))
    });
}

#[test]
fn an_earlier_program_wins_over_an_earlier_line() {
    const CODE: &str = "\
def three(table: i32[K, N], a: i64[R], b: i64[R], by: i32[R, N], y: Out[i32[R, N]]):
    for r in parallel(R):
        first = table[a[r], :]
        quotient = first // by[r, :]
        y[r, :] = quotient + table[b[r], :]
";
    let draw = |d: &mut Draw| {
        let table = d.integers(I32, &[TABLE, d.len], -99..99);
        let [a, b] = [(); 2].map(|()| indices(d, &[d.rows]));
        Arguments::of([("table", table), ("a", a), ("b", b), ("by", divisors(d))])
    };
    check_faults(CODE, draw, |a| {
        a["by"].rows().iter().enumerate().find_map(|(r, by)| {
            out_of_range(3, &a["a"], r)
                .or_else(|| by.iter().find_map(|&divisor| zero_divisor(4, divisor)))
                .or_else(|| out_of_range(5, &a["b"], r))
        })
    });
}

#[test]
fn an_earlier_program_wins_over_an_earlier_trip() {
    const CODE: &str = "\
def walk(table: f32[K], ids: i64[R, N], by: i32[R, N], y: Out[f32[R, N]]):
    for r in parallel(R):
        for i in range(N):
            entry = table[ids[r, i]]
            y[r, i] = entry + 100 % by[r, i]
";
    let draw = |d: &mut Draw| {
        let (table, ids) = (d.floats(F32, &[TABLE]), indices(d, &[d.rows, d.len]));
        Arguments::of([("table", table), ("ids", ids), ("by", divisors(d))])
    };
    check_faults(CODE, draw, |a| {
        (0..a["ids"].len()).find_map(|at| {
            out_of_range(4, &a["ids"], at).or_else(|| zero_divisor(5, a["by"].value(at)))
        })
    });
}

#[test]
fn only_the_branch_taken_can_fail() {
    const CODE: &str = "\
def either(table: f32[K, N], a: i64[R], b: i64[R], side: bool[R], y: Out[f32[R, N]]):
    for r in parallel(R):
        if side[r]:
            y[r, :] = table[a[r], :]
        else:
            y[r, :] = -table[b[r], :]
";
    let draw = |d: &mut Draw| {
        let [a, b] = [(); 2].map(|()| indices(d, &[d.rows]));
        let side = d.integers(tilex::DType::Bool, &[d.rows], 0..2);
        Arguments::of([
            ("table", d.floats(F32, &[TABLE, d.len])),
            ("a", a),
            ("b", b),
            ("side", side),
        ])
    };
    check_faults(CODE, draw, |a| {
        (0..a["side"].len()).find_map(|r| match a["side"].bits(r) {
            0 => out_of_range(6, &a["b"], r),
            _ => out_of_range(4, &a["a"], r),
        })
    });
}

#[test]
fn guarded_operations_raise_nothing() {
    const CODE: &str = "
def guarded(x: i32[R, N], y: Out[i32[R, N]]):
    for r in parallel(R):
        for i in range(N):
            v = x[r, i]
            if v != 0 and 100 // v > 0:
                y[r, i] = 100 % v
            elif -N <= v * 9 and v < 0:
                y[r, i] = x[r, v * 9]
            elif i + 1 < N:
                y[r, i] = x[r, i + 1]
";
    let reference = |a: &Arguments| {
        by_row(a, |_, x| {
            let element = |(i, &v): (usize, &f64)| match x.len() as f64 + v * 9.0 {
                _ if v > 0.0 => 100.0 % v,
                from_end if v < 0.0 && from_end >= 0.0 => x[from_end as usize],
                _ => x.get(i + 1).copied().unwrap_or(0.0),
            };
            x.iter().enumerate().map(element).collect()
        })
    };
    Subject {
        types: Types::F32,
        draw: |d| Arguments::of([("x", d.integers(I32, &[d.rows, d.len], -8..8))]),
        ..Subject::new(text(CODE), reference)
    }
    .check();
}

#[test]
fn a_position_that_is_always_out_of_range_is_an_error_in_the_data() {
    const CODE: &str = "
def past(x: i64[16, N], y: Out[i64[N + 2, M, 18]]):
    if all(x):
        pass
    else:
        v = arange(N)[:, None, None] - 1 - 1
        y[1:v[0, 1, -1] + N, :, 1:17] = v
";
    for variant in crate::support::contrasting_variants() {
        let x = tilex::View::new(&[0i64; 16], &[16, 1]).unwrap();
        let error = variant.kernel(&text(CODE)).call().arg(x).named("M", 1).run().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Index, "{error}");
    }
}
