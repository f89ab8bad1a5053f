//! Inputs that have tripped other kernel compilers, with the special value in every position.

use crate::support::{Arguments, Array, Variant, compare, contrasting_variants, for_each};
use crate::support::{holds_after_fork, interpreter, is_full_run, launch, library, text};
use std::process::Command;
use tilex::DType::{self, BF16, Bool, F16, F32, F64, I32, I64};
use tilex::{ErrorKind, Kernel, Options, Source, View};

const LENGTHS: [usize; 2] = [33, 513];
const NAN: f64 = f64::NAN;

const EXTREMES: &str = "
def extremes(x: f32[*R, N], high: Out[i64[*R]], low: Out[i64[*R]]):
    for r in parallel(R):
        high[r] = argmax(x[r, :])
        low[r] = argmin(x[r, :])
";

/// Row `p` is `pattern` turned to start at position `p`, and `filler` elsewhere.
fn moving(dtype: DType, len: usize, pattern: &[f64], filler: f64) -> Array {
    let element = |at: usize| pattern.get((at % len + len - at / len) % len).copied();
    Array::from_fn(dtype, &[len, len], |at| element(at).unwrap_or(filler))
}

fn filled(dtype: DType, shape: &[usize], value: f64) -> Array {
    Array::from_fn(dtype, shape, |_| value)
}

fn x(array: Array) -> Arguments {
    Arguments::of([("x", array)])
}

/// The interpreter's outputs, once contrasting plans have given the same bits or the same error.
fn agreed(source: &Source, calls: &[Arguments]) -> Vec<tilex::Result<Vec<Array>>> {
    let interpreter = interpreter(source);
    let outcomes = Vec::from_iter(calls.iter().map(|call| launch(&interpreter, call)));
    for_each(contrasting_variants(), |variant| {
        let kernel = variant.kernel(source);
        let mut cases = calls.iter().zip(&outcomes);
        cases.try_for_each(|(call, expected)| compare(call, &launch(&kernel, call), expected))
    });
    outcomes
}

/// Each case is a call and its outputs. With no tolerance, even the sign of a zero counts.
#[track_caller]
fn check(
    source: &Source,
    tolerance: f64,
    cases: impl IntoIterator<Item = (Arguments, Vec<Array>)>,
) {
    let (calls, wanted): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    for ((call, outcome), wanted) in calls.iter().zip(agreed(source, &calls)).zip(wanted) {
        if tolerance == 0.0 {
            compare(call, &outcome, &Ok(wanted)).unwrap();
            continue;
        }
        for (output, wanted) in outcome.unwrap().iter().zip(wanted) {
            assert_eq!(output.shape, wanted.shape);
            for (at, (got, want)) in output.values().iter().zip(wanted.values()).enumerate() {
                assert!((got - want).abs() <= tolerance * want.abs(), "{got} at {at}, not {want}");
            }
        }
    }
}

#[test]
fn one_large_element_reaches_the_whole_norm() {
    let cases = [(33, 0.176_776_7, 5.656_854), (513, 0.577_913, 18.493_21)];
    let case = |(len, small, large)| {
        let (x, w) = (moving(F32, len, &[32.0], 1.0), filled(F32, &[len], 1.0));
        (Arguments::of([("x", x), ("w", w)]), vec![moving(F32, len, &[large], small)])
    };
    check(&library("rmsnorm"), 1e-6, cases.map(case));
}

#[test]
fn the_first_nan_is_both_extremes() {
    let case = |len: usize| {
        let first_nan = Array::from_fn(I64, &[len], |p| ((p + 1) % len).min((p + 3) % len) as f64);
        (x(moving(F32, len, &[2.0, NAN, 7.0, NAN], 3.0)), vec![first_nan; 2])
    };
    check(&text(EXTREMES), 0.0, [4, 33, 513].map(case));
}

#[test]
fn zeros_of_either_sign_tie() {
    let case = |len| (x(moving(F32, len, &[0.0], -0.0)), vec![filled(I64, &[len], 0.0); 2]);
    check(&text(EXTREMES), 0.0, LENGTHS.map(case));
}

#[test]
fn a_row_with_nothing_kept_gives_zeros() {
    let case = |len, kept: &[f64]| {
        // What is masked must not matter, whatever it is.
        let scores = moving(F32, len, &[5.0, NAN, f64::INFINITY], 1.0);
        let arguments = Arguments::of([("x", scores), ("keep", moving(Bool, len, kept, 0.0))]);
        (arguments, vec![moving(F32, len, kept, 0.0)])
    };
    let cases = LENGTHS.map(|len| [case(len, &[]), case(len, &[1.0])]);
    check(&library("masked_softmax"), 0.0, cases.concat());
}

#[test]
fn softmax_of_nothing_but_minus_infinity_is_nan() {
    let cases = LENGTHS.map(|len| {
        let scores = |finite| x(moving(F32, len, finite, f64::NEG_INFINITY));
        [
            (scores(&[]), vec![filled(F32, &[len, len], NAN)]),
            (scores(&[-7.0]), vec![moving(F32, len, &[1.0], 0.0)]),
        ]
    });
    check(&library("softmax"), 0.0, cases.concat());
}

#[test]
fn tanh_gelu_does_not_overflow() {
    let case = |len| {
        let y = moving(F32, len, &[-0.0, -0.0, 12.0, 22.0, 40.0], 0.0);
        (x(moving(F32, len, &[-40.0, -14.0, 12.0, 22.0, 40.0], 0.0)), vec![y])
    };
    check(&library("gelu_tanh"), 0.0, [5, 33, 513].map(case));
}

#[test]
fn layernorm_does_not_cancel() {
    let case = |len: usize, pattern: &[f64], centre: f64, wanted: &[f64]| {
        let [w, b] = [1.0, 0.0].map(|value| filled(F32, &[len], value));
        let arguments =
            Arguments::of([("x", moving(F32, len, pattern, centre)), ("w", w), ("b", b)]);
        (arguments, vec![moving(F32, len, wanted, 0.0)])
    };
    let close = [40000.0, 40001.0, 40002.0, 40003.0];
    let reported = case(4, &close, 0.0, &[-1.341_635, -0.447_212, 0.447_212, 1.341_635]);
    // The sum of 513 values stays exact in `f32` only up to about 32700 each.
    let stretched = [(33, 40000.0), (513, 32000.0)].map(|(len, centre)| {
        let deviations = [-2.0, -1.0, 1.0, 2.0];
        let spread = (10.0 / len as f64 + 1e-5).sqrt();
        case(len, &deviations.map(|d| centre + d), centre, &deviations.map(|d| d / spread))
    });
    check(&library("layernorm"), 1e-6, stretched.into_iter().chain([reported]));
}

fn unweighted(x: Array) -> Arguments {
    let [w, b] = [1.0, 0.0].map(|value| filled(x.dtype, &x.shape[1..], value));
    Arguments::of([("x", x), ("w", w), ("b", b)])
}

#[test]
fn layernorm_of_a_constant_row_is_zero() {
    let case = |(dtype, len, huge): (DType, usize, f64)| {
        let constants = [1234.567, -0.1, 1e-7, 333.3, huge, -huge];
        let rows = Array::from_fn(dtype, &[constants.len(), len], |at| constants[at / len]);
        (unweighted(rows), vec![filled(dtype, &[constants.len(), len], 0.0)])
    };
    let cases = [(F32, 768, 3e38), (F32, 7, 1e30), (F64, 4097, 1e308), (F16, 4097, 6e4)];
    check(&library("layernorm"), f64::MIN_POSITIVE, cases.map(case));
}

#[test]
fn layernorm_resolves_a_mean_that_falls_between_two_floats() {
    let case = |(len, centre, step): (usize, f64, f64)| {
        let (share, pattern) = (3.0 / len as f64, [centre + step; 3]);
        let spread = (share * (1.0 - share) * step * step + 1e-5).sqrt();
        let [high, low] = [1.0 - share, -share].map(|part| part * step / spread);
        (unweighted(moving(F32, len, &pattern, centre)), vec![moving(F32, len, &[high; 3], low)])
    };
    check(&library("layernorm"), 1e-5, [(33, 1234.5, 2f64.powi(-13)), (513, 1e7, 1.0)].map(case));
}

#[test]
fn an_outlier_does_not_round_a_layernorms_other_values_away() {
    let case = |(len, outlier, count): (usize, f64, usize)| {
        let (share, step) = (count as f64 / len as f64, outlier - 0.25);
        let spread = (share * (1.0 - share)).sqrt() * step;
        let [high, low] = [1.0 - share, -share].map(|part| part * step / spread);
        let rows = moving(F32, len, &vec![outlier; count], 0.25);
        (unweighted(rows), vec![moving(F32, len, &vec![high; count], low)])
    };
    check(&library("layernorm"), 1e-6, [(513, 1e6, 1), (513, 1234.5, 2)].map(case));
}

#[test]
fn eps_reaches_an_f64_norm_unrounded() {
    let x = [1e-3, 3e-3];
    let arguments = Arguments::of([("x", Array::new(F64, &[2], x)), ("w", filled(F64, &[2], 1.0))]);
    let y = Array::new(F64, &[2], x.map(|x| x / 1.5e-5f64.sqrt()));
    check(&library("rmsnorm"), 1e-15, [(arguments, vec![y])]);

    for name in ["rmsnorm", "layernorm"] {
        let kernel = Kernel::new(&library(name), &Options::new()).unwrap();
        let (zeros, mut call) = (View::new(&[0f64; 2], &[2]).unwrap(), kernel.call());
        for input in ["x", "w", "b"].into_iter().take(if name == "rmsnorm" { 2 } else { 3 }) {
            call.named(input, zeros);
        }
        assert_eq!(call.named("eps", 1e-50).run().unwrap()[0].as_slice::<f64>().unwrap(), [0.0; 2]);
    }
}

#[test]
fn softmax_keeps_subnormal_probabilities() {
    let case = |len| {
        let y = moving(F32, len, &[1.0, 6.054_601e-39, 5.521e-42, 1.4e-45], 0.0);
        (x(moving(F32, len, &[0.0, -88.0, -95.0, -103.0], -104.0)), vec![y])
    };
    check(&library("softmax"), 0.0, [5, 33].map(case));
}

#[test]
fn every_head_has_the_same_causal_mask() {
    let case = |(shape, offset): (&[usize], i64)| {
        let (rows, len) = (shape.iter().rev().nth(1).map_or(1, |&m| m), shape[shape.len() - 1]);
        let y = Array::from_fn(F32, shape, |at| {
            let kept = offset.saturating_add((at / len % rows + 1) as i64).clamp(0, len as i64);
            if ((at % len) as i64) < kept { 1.0 / kept as f64 } else { 0.0 }
        });
        (x(filled(F32, shape, 0.0)).with_signed("offset", offset), vec![y])
    };
    let cases: [(&[usize], i64); 10] = [
        (&[2, 2, 4], 0),
        (&[2, 3, 5, 3], 0),
        (&[3, 33, 33], 0),
        (&[2, 2, 4], 2),
        (&[3, 7, 70], 63),
        (&[2, 5, 3], -2),
        (&[2, 6], 4),
        (&[7], 6),
        (&[2, 3, 4], i64::MAX),
        (&[2, 3, 4], i64::MIN),
    ];
    check(&library("causal_softmax"), 1e-7, cases.map(case));

    let stacked = Array::new(F32, &[4, 2], [1.0, 0.0, 0.5, 0.5].repeat(2));
    check(&library("causal_softmax"), 0.0, [(x(filled(F32, &[4, 2], 0.0)), vec![stacked])]);
}

#[test]
fn more_picks_than_experts_are_refused_before_the_first() {
    // Picking first would take 10^12 steps.
    let logits = Arguments::of([("logits", filled(F32, &[1, 1_000_000], 0.0))]);
    let kernel = Kernel::new(&library("route_topk"), &Options::new()).unwrap();
    let error = launch(&kernel, &logits.with("K", 1_000_001)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Value);
    for words in ["is 1000001", "side 1000000", "K > E: there are more picks"] {
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn a_product_of_dims_past_the_limit_is_an_error() {
    let source =
        text("def f(x: u8[A, B], y: Out[i64]):\n    y[...] = len(arange(A * A * A * 3))\n");
    let mut outcomes = agreed(&source, &[5, 1 << 20].map(|a| x(filled(DType::U8, &[a, 0], 0.0))));
    assert_eq!(outcomes.pop().unwrap().unwrap_err().kind(), ErrorKind::Value);
    assert_eq!(outcomes.pop().unwrap().unwrap(), [filled(I64, &[], 375.0)]);
}

#[test]
fn a_long_mean_stays_accurate() {
    let source = text("def average(x: f32[N], y: Out[f32[1]]):\n    y[0] = mean(x)\n");
    check(&source, 1e-6, [(x(filled(F32, &[1 << 20], 0.1)), vec![filled(F32, &[1], 0.1)])]);
}

#[test]
fn a_long_sum_does_not_stall() {
    let source = text("def total(x: f32[N], y: Out[f32[1]]):\n    y[0] = sum(x)\n");
    let ones = View::new(&[1.0f32], &[1]).unwrap().strided(0, &[1 << 29], &[0]).unwrap();
    for plan in ["", "width=1"] {
        let kernel = Kernel::new(&source, &Options::new().plan(plan)).unwrap();
        let total = kernel.call().arg(ones).run().unwrap();
        assert_eq!(total[0].as_slice::<f32>().unwrap(), [2f32.powi(29)]);
    }
}

#[test]
fn bf16_rounds_to_even_and_keeps_nans() {
    let source = text("def narrow(x: f32[R, N], y: Out[bf16[R, N]]):\n    y[...] = x\n");
    let bits = [314.0 / 100.0, 1.003_906_3, 1.011_718_8].map(f32::to_bits);
    let bits = [&bits[..], &[0x7F80_0001, 0x7FFF_FFFF]].concat();
    let case = |len| {
        // Moved as integers, which keeps the signalling NaN as it is.
        let bits = moving(I32, len, &Vec::from_iter(bits.iter().map(|&bits| bits.into())), 0.0);
        let y = moving(BF16, len, &[3.140_625, 1.0, 1.015_625, NAN, NAN], 0.0);
        (x(Array { dtype: F32, ..bits }), vec![y])
    };
    check(&source, 0.0, [5, 33, 513].map(case));
}

/// The rounding instruction of AVX512-BF16 would flush them.
#[test]
fn bf16_keeps_subnormals() {
    let source = text("def narrow(x: f32[R, N], y: Out[bf16[R, N]]):\n    y[...] = x\n");
    let least = 2f64.powi(-133);
    let case = |len| {
        let y = moving(BF16, len, &[3.0 * least, -2.0 * least], 1.0);
        (x(moving(F32, len, &[3.0 * least, -2.5 * least], 1.0)), vec![y])
    };
    check(&source, 0.0, [33, 130].map(case));
}

#[test]
fn a_subscript_counts_from_the_end_or_fails() {
    const CODE: &str = "
def pick(x: i32[K], ids: i64[N], y: Out[i32[N]]):
    for i in parallel(N):
        y[i] = x[ids[i]]
";
    let places = LENGTHS.into_iter().flat_map(|len| (0..len).map(move |p| (len, p)));
    let cases = Vec::from_iter(places.flat_map(|at| [-1i64, 3, -4, 1 << 32].map(|id| (at, id))));
    let one_of = |dtype, (len, p), special, other| {
        Array::from_fn(dtype, &[len], |i| if i == p { special } else { other })
    };
    let calls = Vec::from_iter(cases.iter().map(|&(at, id)| {
        let table = Array::new(I32, &[3], [10.0, 20.0, 30.0]);
        Arguments::of([("x", table), ("ids", one_of(I64, at, id as f64, 1.0))])
    }));
    for (outcome, (at, id)) in agreed(&text(CODE), &calls).into_iter().zip(cases) {
        if id == -1 {
            assert_eq!(outcome.unwrap(), [one_of(I32, at, 30.0, 20.0)]);
        } else {
            let words =
                format!("index {id} at position {} is out of range for an axis of size 3", at.1);
            assert!(outcome.unwrap_err().to_string().contains(&words), "{words}");
        }
    }
}

#[test]
fn argmin_of_an_empty_tensor_depends_on_the_axis() {
    let along = |axis, kept| {
        let code = format!(
            "def f(x: f32[R, N], y: Out[i64[{kept}]]):\n    y[:] = argmin(x, axis={axis})\n"
        );
        agreed(&text(&code), &[3, 33, 513].map(|len| x(filled(F32, &[0, len], 0.0))))
    };
    for outcome in along(1, "R") {
        assert_eq!(outcome.unwrap(), [filled(I64, &[0], 0.0)]);
    }
    for error in along(0, "N").into_iter().map(Result::unwrap_err) {
        assert_eq!(error.kind(), ErrorKind::Value);
        assert!(error.to_string().contains("empty axis"), "{error}");
    }
}

#[test]
fn a_tensor_with_no_axes_reduces_to_itself() {
    const CODE: &str = "
def lone(x: f32[()], share: Out[f32[()]], best: Out[i64[()]]):
    power = exp(x - max(x))
    share[...] = power / sum(power)
    best[...] = argmax(x)
";
    let outputs = vec![filled(F32, &[], 1.0), filled(I64, &[], 0.0)];
    check(&text(CODE), 0.0, [(x(filled(F32, &[], 3.0)), outputs)]);
}

#[test]
fn a_flat_argmax_counts_in_the_views_own_order() {
    let source = text("def flat(x: f32[A, B], y: Out[i64[1]]):\n    y[0] = argmax(x)\n");
    let transposed_argmax = |kernel: &Kernel, data: &[f32]| {
        let len = data.len() / 2;
        let view = View::new(data, &[2, len]).unwrap().strided(0, &[len, 2], &[1, len as isize]);
        kernel.call().arg(view.unwrap()).run().unwrap()[0].as_slice::<i64>().unwrap()[0] as usize
    };
    let kernels = contrasting_variants().into_iter().map(|variant| variant.kernel(&source));
    for kernel in kernels.chain([interpreter(&source)]) {
        assert_eq!(transposed_argmax(&kernel, &[1.0, 2.0, 9.0, 4.0, 5.0, 6.0]), 4);
        for (len, p) in LENGTHS.into_iter().flat_map(|len| (0..2 * len).map(move |p| (len, p))) {
            let data = Vec::from_iter((0..2 * len).map(|i| f32::from(i == p)));
            assert_eq!(transposed_argmax(&kernel, &data), p % len * 2 + p / len);
        }
    }
}

#[test]
fn offsets_past_2_to_the_31_do_not_wrap() {
    const ROWS: usize = 262_144;
    const LEN: usize = 8960;
    const CODE: &str = "
def select(x: u8[R, N], k: i64, y: Out[u8[N]]):
    y[:] = x[k, :]

def select_each(x: u8[R, N], k: i32[M], y: Out[u8[M, N]]):
    for m in parallel(M):
        y[m, :] = x[k[m], :]
";
    // Pages that are never touched cost nothing.
    let mut data = vec![0u8; ROWS * LEN];
    data[(ROWS - 1) * LEN..].fill(7);
    let table = View::new(&data, &[ROWS, LEN]).unwrap();
    let last = [ROWS as i32 - 1, -1, ROWS as i32 - 1];
    let rows: [(_, tilex::Argument); 2] =
        [("select", last[0].into()), ("select_each", View::new(&last, &[3]).unwrap().into())];
    for (name, k) in rows {
        let source = text(CODE).select(name);
        let kernels = contrasting_variants().into_iter().map(|variant| variant.kernel(&source));
        // The interpreter touches them all.
        for kernel in kernels.chain(is_full_run().then(|| interpreter(&source))) {
            let y = kernel.call().arg(table).named("k", k).run().unwrap();
            let y = y[0].as_slice::<u8>().unwrap();
            assert!(y.len() >= LEN && y.iter().all(|&byte| byte == 7));
        }
    }
}

#[test]
fn a_narrowing_store_of_one_last_element_stops_there() {
    // Only LLVM sees that the check settles the length.
    const CODE: &str = "
def narrow(x: U[R, 33], at: i64[1], y: InOut[T[R, 35]]):
    for r in parallel(R):
        y[r, at[0] % 3 : 34] = T(x[r])
";
    let case = |(narrow, wide)| {
        let (x, y) = (filled(wide, &[3, 33], 1.0), filled(narrow, &[3, 35], 6.0));
        let inside = |at: usize| if (1..34).contains(&(at % 35)) { 1.0 } else { 6.0 };
        let arguments = Arguments::of([("x", x), ("at", filled(I64, &[1], 1.0)), ("y", y)]);
        (arguments, vec![Array::from_fn(narrow, &[3, 35], inside)])
    };
    check(&text(CODE), 0.0, [(DType::I16, F32), (DType::I8, I32), (I32, I64)].map(case));
}

#[test]
fn integer_division_floors_and_refuses_zero() {
    const CODE: &str = "
def divide(a: T[R, N], b: T[R, N], quotient: Out[T[R, N]], remainder: Out[T[R, N]]):
    quotient[...] = a // b
    remainder[...] = a % b
";
    let case = |(dtype, len): (DType, usize)| {
        let least = -2f64.powi(8 * dtype.size() as i32 - 1);
        let [a, b, quotient, remainder] = [
            ([-7.0, 7.0, least], 9.0),
            ([2.0, -2.0, -1.0], 4.0),
            ([-4.0, -4.0, least], 2.0),
            ([1.0, -1.0, 0.0], 1.0),
        ]
        .map(|(pattern, filler)| moving(dtype, len, &pattern, filler));
        (Arguments::of([("a", a), ("b", b)]), vec![quotient, remainder])
    };
    check(&text(CODE), 0.0, [(I32, 33), (I32, 513), (I64, 33)].map(case));

    let calls = LENGTHS.into_iter().flat_map(|len| {
        let b = moving(I32, len, &[0.0], 2.0);
        (0..len).map(move |p| Arguments::of([("a", filled(I32, &[1, len], 5.0)), ("b", b.row(p))]))
    });
    for outcome in agreed(&text(CODE), &Vec::from_iter(calls)) {
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::ZeroDivision);
    }
}

#[test]
fn a_forked_child_gives_the_same_output() {
    // Another test's thread might hold a lock at the fork, so this one gets a process to itself.
    const MARK: &str = "TILEX_TEST_ALONE";
    if std::env::var_os(MARK).is_none() {
        let mut alone = Command::new(std::env::current_exe().unwrap());
        alone.args(["--exact", "edge_cases::a_forked_child_gives_the_same_output"]).env(MARK, "1");
        let report = String::from_utf8(alone.output().unwrap().stdout).unwrap();
        return assert!(report.contains("1 passed"), "{report}");
    }
    let variant = Variant { plan: "grain=1".into(), threads: 2 };
    let (kernel, arguments) =
        (variant.kernel(&library("softmax")), x(moving(F32, 513, &[3.0], 1.0)));
    let in_parent = launch(&kernel, &arguments).unwrap();
    let is_same = |kernel: &Kernel| launch(kernel, &arguments).unwrap() == in_parent;
    assert!(holds_after_fork(|| is_same(&kernel) && is_same(&variant.kernel(&library("softmax")))));
    assert!(is_same(&kernel));
}

#[test]
fn editing_a_kernel_or_its_helper_gives_the_new_result() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("edited.tile");
    for (factor, offset) in [(2, 1), (3, 1), (3, 4)] {
        let code = format!(
            "def scaled(v):\n    return v * {factor}\n\n\
             def edited(x: f32[N], y: Out[f32[N]]):\n    y[:] = scaled(x) + {offset}\n"
        );
        std::fs::write(&path, code).unwrap();
        let kernel = Kernel::new(&Source::file(&path).unwrap(), &Options::new()).unwrap();
        let y = launch(&kernel, &x(filled(F32, &[33], 10.0))).unwrap();
        assert_eq!(y, [filled(F32, &[33], f64::from(10 * factor + offset))]);
    }
}
