//! Float powers, as `exp(y * log(x))` with the product carried in extra precision.

use super::coefficients::{EXP_F64, EXP_WIDE, LN_2_F64, LOG_WIDE};
use super::exponential::Exponent;
use super::formula::{Formula, Term};
use super::logarithm::{Split, with_special_cases};
use crate::basic::Basic;
use std::f64::consts::{LN_2, LOG2_E};
use tilex_abi::DType;

type Shortcut<B> = fn(&Formula<B>, Term<B>) -> Term<B>;

/// Exponents defined by plain arithmetic, so that they cost little when known beforehand.
fn shortcuts<B: Basic>() -> [(f64, Shortcut<B>); 6] {
    [
        (1.0, |_, x| x),
        (2.0, |f, x| f.mul(x, x)),
        (3.0, |f, x| f.mul(f.mul(x, x), x)),
        (-1.0, |f, x| f.div(1.0, x)),
        (0.5, root),
        (-0.5, |f, x| f.div(1.0, root(f, x))),
    ]
}

/// `x^0.5`, which unlike the square root is positive for -0.0 and -inf.
fn root<B: Basic>(f: &Formula<B>, x: Term<B>) -> Term<B> {
    f.select(f.eq(x, f64::NEG_INFINITY), f64::INFINITY, f.abs(f.sqrt(x)))
}

pub(super) fn pow<B: Basic>(f: &Formula<B>, x: Term<B>, y: Term<B>) -> Term<B> {
    if let Some(known) = f.known(y) {
        return match shortcuts().iter().find(|(exponent, _)| *exponent == known.as_f64()) {
            Some((_, shortcut)) => shortcut(f, x),
            None => general(f, x, y),
        };
    }
    let usual = general(f, x, y);
    let small_half_integer = f.and(f.le(f.abs(y), 3.0), is_integer(f, f.add(y, y)));
    let [result] = f.unlikely(small_half_integer, [usual], |f| {
        [shortcuts().iter().fold(usual, |result, (exponent, shortcut)| {
            f.select(f.eq(y, *exponent), shortcut(f, x), result)
        })]
    });
    result
}

/// Infinities count as integers.
fn is_integer<B: Basic>(f: &Formula<B>, x: Term<B>) -> Term<B> {
    f.eq(f.round(x), x)
}

fn general<B: Basic>(f: &Formula<B>, x: Term<B>, y: Term<B>) -> Term<B> {
    let a = f.abs(x);
    let magnitude = if f.dtype(x) == DType::F32 { single(f, a, y) } else { double(f, a, y) };
    let magnitude = f.select(f.or(f.eq(a, 1.0), f.eq(y, 0.0)), 1.0, magnitude);
    let integer = is_integer(f, y);
    let odd_sign = f.select(is_integer(f, f.mul(y, 0.5)), 0, f.sign(x));
    let no_real_root = f.and(f.lt(x, 0.0), f.lt(f64::NEG_INFINITY, x));
    let fractional = f.select(no_real_root, f64::NAN, magnitude);
    f.select(integer, f.flip_sign(magnitude, odd_sign), fractional)
}

/// Works in `f64`. The final narrowing sees to overflow and to subnormal results.
fn single<B: Basic>(f: &Formula<B>, a: Term<B>, y: Term<B>) -> Term<B> {
    let (a, y) = (f.convert(a, DType::F64), f.convert(y, DType::F64));
    let log = with_special_cases(f, a, Split::normal(f, a).log(f, LOG_WIDE));
    let product = f.min(120.0, f.max(-120.0, f.mul(y, log)));
    let exponent = Exponent::nearest(f, product, LOG2_E);
    let significand = f.polynomial(f.fma(exponent.n, -LN_2, product), EXP_WIDE);
    f.convert(f.mul(significand, exponent.power(f)), DType::F32)
}

fn double<B: Basic>(f: &Formula<B>, a: Term<B>, y: Term<B>) -> Term<B> {
    const SATURATED: f64 = 800.0;
    let [log, log_low] = Split::positive(f, a).long_log(f);
    let product = f.mul(y, with_special_cases(f, a, log));
    let low = f.fma(y, log_low, f.fma(y, log, f.neg(product)));
    let low = f.select(f.lt(f.abs(product), SATURATED), low, 0.0);
    let product = f.min(SATURATED, f.max(-SATURATED, product));
    let n = f.round(f.mul(product, LOG2_E));
    let rest = f.add(f.fma(n, -LN_2_F64[0], product), f.fma(n, -LN_2_F64[1], low));
    // `2^n` may lie outside the normal range, but its two halves do not.
    let half = Exponent::nearest(f, n, 0.5);
    let other_half = Exponent::nearest(f, f.sub(n, half.n), 1.0);
    f.mul(f.mul(f.polynomial(rest, EXP_F64), half.power(f)), other_half.power(f))
}
