//! Error bounds and special cases. `f32` is judged by `f64` libm, and `f64` by long floats.

use super::*;
use crate::basic::Direct;
use crate::elementwise::{Elementwise, Elementwise::*, evaluate};
use dashu_float::{FBig, round::mode::HalfEven};
use fastrand::Rng;
use std::f64::consts::{FRAC_PI_2, LN_2, SQRT_2};
use tilex_abi::DType::{self, F32, F64};
use tilex_abi::Scalar;

type Long = FBig<HalfEven>;

const FUNCTIONS: [Elementwise; 11] =
    [Exp, Exp2, Expm1, Log, Log2, Log1p, Tanh, Sigmoid, Erf, Sin, Cos];
const INF: f64 = f64::INFINITY;

fn run(op: Elementwise, dtype: DType, args: &[f64]) -> f64 {
    evaluate(op, &args.iter().map(|&x| Scalar::float(dtype, x)).collect::<Vec<_>>()).as_f64()
}

fn by_libm(op: Elementwise, args: &[f64]) -> f64 {
    let x = args[0];
    match op {
        Exp => libm::exp(x),
        Exp2 => libm::exp2(x),
        Expm1 => libm::expm1(x),
        Log => libm::log(x),
        Log2 => libm::log2(x),
        Log1p => libm::log1p(x),
        Tanh => libm::tanh(x),
        Sigmoid if x < -40.0 => libm::exp(x),
        Sigmoid => 1.0 / (1.0 + libm::exp(-x)),
        Erf => libm::erf(x),
        Sin => libm::sin(x),
        Cos => libm::cos(x),
        _ => libm::pow(x, args[1]),
    }
}

fn long(x: f64, precision: usize) -> Long {
    Long::try_from(x).unwrap().with_precision(precision).value()
}

/// For finite arguments whose result is finite and not zero.
fn by_long_floats(op: Elementwise, args: &[f64]) -> Long {
    let x = long(args[0], 96);
    match op {
        Erf | Tanh if args[0].abs() > 30.0 => long(args[0].signum(), 96),
        Sigmoid if args[0] > 100.0 => long(1.0, 96),
        Exp => x.exp(),
        Exp2 => (x * long(2.0, 96).ln()).exp(),
        Expm1 if args[0] < -100.0 => long(-1.0, 96),
        Expm1 => x.exp_m1(),
        Log => x.ln(),
        Log2 => x.ln() / long(2.0, 96).ln(),
        Log1p => x.ln_1p(),
        Tanh => x.tanh(),
        Sigmoid => 1 / (1 + (-x).exp()),
        Erf => {
            // erf(x) = 2 / sqrt(pi) * exp(-x^2) * sum of x * (2 x^2)^n / (1 * 3 * ... * (2n + 1)).
            let square = &x * &x;
            let (mut term, mut sum) = (x.clone(), x);
            for n in 1..40 + (3.0 * args[0] * args[0]) as i32 {
                term = term * &square * 2 / (2 * n + 1);
                sum += &term;
            }
            sum * (-square).exp() * 2 / Long::pi(96).sqrt()
        }
        Sin => x.sin(),
        Cos => x.cos(),
        _ => {
            let sign = if args[0] < 0.0 && args[1] % 2.0 != 0.0 { -1 } else { 1 };
            (long(args[0].abs(), 96).ln() * long(args[1], 96)).exp() * sign
        }
    }
}

fn check(op: Elementwise, dtype: DType, args: &[f64]) {
    let args: Vec<_> = args.iter().map(|&x| Scalar::float(dtype, x).as_f64()).collect();
    let (least_normal, epsilon) = match dtype {
        F32 => (f32::MIN_POSITIVE.into(), f32::EPSILON.into()),
        _ => (f64::MIN_POSITIVE, f64::EPSILON),
    };
    let got = run(op, dtype, &args);
    let want = by_libm(op, &args);
    let rounded = Scalar::float(dtype, want);
    if want == 0.0 || !rounded.as_f64().is_finite() || args.iter().any(|x| !x.is_finite()) {
        assert!(Scalar::float(dtype, got).same_as(rounded), "{op:?}{args:?} = {got:?} in {dtype}");
        return;
    }
    let binade = f64::from_bits(want.to_bits() & INF.to_bits()).max(least_normal);
    let error = if dtype == F32 || args.contains(&0.0) || !got.is_finite() {
        (got - want) / binade
    } else {
        ((long(got, 96) - by_long_floats(op, &args)) / long(binade, 96)).to_f64().value()
    };
    let (ulps, bound) = (error.abs() / epsilon, if op == Exp { 2.0 } else { 4.0 });
    assert!(ulps <= bound, "{op:?}{args:?} = {got:?} in {dtype}, {ulps} ulp from {want:?}");
}

/// Zeros, infinities, NaNs of odd payloads, the ends of the ranges, and small round numbers.
pub(crate) fn special_floats(dtype: DType) -> Vec<Scalar> {
    let infinity = Scalar::float(dtype, INF).bits();
    let least_normal = 1 << infinity.trailing_zeros();
    let sign = Scalar::float(dtype, -0.0).bits();
    let edges = [0, 1, 3, least_normal - 1, least_normal, infinity - 1, infinity, infinity + 1];
    let round = [0.1, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 7.0, 1e10];
    let round = round.map(|x| Scalar::float(dtype, x).bits());
    let all = edges.into_iter().chain([sign - 1]).chain(round);
    all.flat_map(|bits| [bits, bits | sign]).map(|bits| Scalar::from_bits(dtype, bits)).collect()
}

/// The floats within `reach` steps of `x`, and their negatives.
pub(crate) fn around(dtype: DType, x: f64, reach: u64) -> impl Iterator<Item = f64> {
    let bits = Scalar::float(dtype, x).bits();
    (bits - reach..=bits + reach)
        .map(move |bits| Scalar::from_bits(dtype, bits).as_f64())
        .flat_map(|x| [x, -x])
}

/// Any bit pattern, or a number from the range in which the functions are not flat.
fn sample(rng: &mut Rng, dtype: DType) -> f64 {
    match rng.u8(..4) {
        0 => Scalar::from_bits(dtype, rng.u64(..)).as_f64(),
        1 => (rng.f64() - 0.5) * 2f64.powi(rng.i32(-30..44)),
        _ => (rng.f64() - 0.5) * 2f64.powi(rng.i32(0..11)),
    }
}

#[test]
fn sampled_errors_are_within_bounds() {
    let mut rng = Rng::with_seed(1);
    for (dtype, samples) in [(F32, 50_000), (F64, 600)] {
        for op in FUNCTIONS {
            (0..samples).for_each(|_| check(op, dtype, &[sample(&mut rng, dtype)]));
        }
    }
}

#[test]
fn special_arguments_give_what_c_gives() {
    for dtype in [F32, F64] {
        let values = special_floats(dtype);
        for &x in &values {
            for op in FUNCTIONS {
                check(op, dtype, &[x.as_f64()]);
                // `check` would quieten a signalling NaN.
                assert!(!x.as_f64().is_nan() || evaluate(op, &[x]).as_f64().is_nan());
            }
            values.iter().for_each(|y| check(Pow, dtype, &[x.as_f64(), y.as_f64()]));
        }
    }
}

#[test]
fn thresholds_fall_on_the_right_float() {
    for (dtype, bias, huge) in [(F32, 127.0, 2f64.powi(20)), (F64, 1023.0, 2f64.powi(40))] {
        let exponents = [0.25, 0.5, bias - 1.5, bias - 1.0, bias, bias + 0.5, bias + 1.0];
        for edge in exponents.map(|n| n * LN_2).into_iter().chain([1.0, SQRT_2, 5.0, 6.0, huge]) {
            for x in around(dtype, edge, 2) {
                FUNCTIONS.into_iter().for_each(|op| check(op, dtype, &[x]));
            }
        }
    }
}

#[test]
fn subnormal_results_are_kept() {
    for op in [Exp, Sigmoid] {
        let got = [-88.0, -95.0, -103.0, -104.0].map(|x| run(op, F32, &[x]) as f32);
        assert_eq!(got, [6.054601e-39, 5.521e-42, 1e-45, 0.0], "{op:?}");
        (0..20_000).for_each(|step| check(op, F32, &[-86.0 - f64::from(step) / 200.0]));
        (0..400).for_each(|step| check(op, F64, &[-707.0 - f64::from(step) / 10.0]));
        [-754.1, -1417.5, -1418.2, -1419.0].into_iter().for_each(|x| check(op, F64, &[x]));
    }
}

#[test]
fn sin_and_cos_are_accurate_next_to_their_zeros() {
    // The floats nearest to a multiple of pi / 2.
    for (dtype, x) in
        [(F32, 16367173.0 * 2f64.powi(72)), (F64, 6381956970095103.0 * 2f64.powi(797))]
    {
        assert!(run(Cos, dtype, &[x]).abs() < 2e-9);
        check(Cos, dtype, &[x]);
        check(Sin, dtype, &[2.0 * x]);
    }
    let mut rng = Rng::with_seed(2);
    for (dtype, samples, bits) in [(F32, 20_000, 24), (F64, 300, 50)] {
        for _ in 0..samples {
            let bits = rng.u32(1..bits);
            let x = rng.u64(1..1 << bits) as f64 * FRAC_PI_2;
            [Sin, Cos].into_iter().for_each(|op| check(op, dtype, &[x]));
        }
    }
}

#[test]
fn powers_are_accurate_from_underflow_to_overflow() {
    let mut rng = Rng::with_seed(3);
    for (dtype, samples, reach) in [(F32, 50_000, 110.0), (F64, 1_000, 760.0)] {
        for _ in 0..samples {
            let near_one = 1.0 + (rng.f64() - 0.5) * 2f64.powi(-rng.i32(0..20));
            let x = if rng.bool() { near_one } else { sample(&mut rng, dtype) };
            let y = (2.0 * rng.f64() - 1.0) * reach / x.abs().ln();
            check(Pow, dtype, &[x.abs(), y]);
            check(Pow, dtype, &[-x.abs(), y.round()]);
        }
    }
}

#[test]
fn small_integer_powers_are_exact() {
    for dtype in [F32, F64] {
        for (base, exponent) in (-15..=15_i32).flat_map(|base| (0..=6).map(move |n| (base, n))) {
            let got = run(Pow, dtype, &[base.into(), exponent.into()]);
            assert_eq!(got, base.pow(exponent).into(), "{base} ** {exponent} in {dtype}");
        }
    }
}

#[test]
fn exp_nonpositive_gives_the_bits_of_exp() {
    let mut rng = Rng::with_seed(4);
    for (dtype, last) in [(F32, 150.0 * LN_2), (F64, 1075.0 * LN_2)] {
        let subnormal = (0..5_000).map(|step| f64::from(step) / 125.0 - 2.0 - last);
        let numbers = (0..50_000).map(|_| sample(&mut rng, dtype)).chain(around(dtype, last, 50));
        let numbers = numbers.chain(subnormal);
        let all = numbers.map(|x| Scalar::float(dtype, x)).chain(special_floats(dtype));
        for x in all.filter(|x| x.as_f64() <= 0.0 || x.as_f64().is_nan()) {
            assert!(exp_nonpositive(&mut Direct, x).same_as(exp(&mut Direct, x)), "{x} in {dtype}");
        }
    }
}

#[test]
fn symmetries_and_ranges_hold_exactly() {
    let mut rng = Rng::with_seed(5);
    for dtype in [F32, F64] {
        assert_eq!([Exp, Cos, Sigmoid].map(|op| run(op, dtype, &[0.0])), [1.0, 1.0, 0.5]);
        for x in (0..10_000).map(|_| sample(&mut rng, dtype)).filter(|x| x.abs() < 1e38) {
            for (op, parity) in [(Tanh, -1.0), (Erf, -1.0), (Sin, -1.0), (Cos, 1.0)] {
                let y = run(op, dtype, &[x]);
                assert!(y.abs() <= 1.0 && run(op, dtype, &[-x]) == parity * y, "{op:?}({x})");
            }
            assert!((0.0..=1.0).contains(&run(Sigmoid, dtype, &[x])));
        }
    }
}

#[test]
fn tanh_gelu_survives_large_arguments() {
    let gelu = |v: f32| {
        let inner = v * (1.595_769 + 0.071_354_82 * v * v);
        (v * run(Sigmoid, F32, &[inner.into()]) as f32).to_bits()
    };
    let want = [-0.0, -0.0, 12.0, 22.0, 40.0].map(f32::to_bits);
    assert_eq!([-40.0, -14.0, 12.0, 22.0, 40.0].map(gelu), want);
}
