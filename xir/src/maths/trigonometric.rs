//! `sin` and `cos`. Of one argument, the two differ only in their last few operations, so a back
//! end that shares common subexpressions gets the second almost free.

use super::coefficients::*;
use super::formula::{Formula, Term, two_to};
use crate::basic::Basic;
use std::f64::consts::FRAC_2_PI;
use tilex_abi::DType;

pub(super) fn sin<B: Basic>(f: &Formula<B>, x: Term<B>) -> Term<B> {
    let [rest, quadrant] = reduce(f, f.abs(x));
    f.flip_sign(sin_in_quadrant(f, rest, quadrant), f.sign(x))
}

pub(super) fn cos<B: Basic>(f: &Formula<B>, x: Term<B>) -> Term<B> {
    let [rest, quadrant] = reduce(f, f.abs(x));
    sin_in_quadrant(f, rest, f.add(quadrant, 1))
}

/// `sin(quadrant * pi / 2 + rest)`.
fn sin_in_quadrant<B: Basic>(f: &Formula<B>, rest: Term<B>, quadrant: Term<B>) -> Term<B> {
    let format = f.format(rest);
    let square = f.mul(rest, rest);
    let sin = f.fma(f.mul(rest, square), f.polynomial(square, format.pick(SIN_F32, SIN_F64)), rest);
    let cos = f.polynomial(square, format.pick(COS_F32, COS_F64));
    let odd = f.lt(f.shl(quadrant, format.pick(31, 63)), 0);
    let sign = f.and(f.shl(quadrant, format.pick(30, 62)), format.sign_mask());
    f.flip_sign(f.select(odd, cos, sin), sign)
}

/// Writes `a >= 0` as `n * pi / 2 + rest`. Gives the rest, and an integer that is `n` modulo 4.
fn reduce<B: Basic>(f: &Formula<B>, a: Term<B>) -> [Term<B>; 2] {
    let format = f.format(a);
    let shifted = f.fma(a, FRAC_2_PI, format.shifter());
    let n = f.sub(shifted, format.shifter());
    let parts = format.pick(HALF_PI_F32, HALF_PI_F64);
    let rest = parts.iter().fold(a, |rest, part| f.fma(n, -part, rest));
    let huge = f.lt(two_to(format.pick(20, 40)), a);
    let [rest, shifted] = f.unlikely(huge, [rest, shifted], |f| {
        let [far_rest, n] = reduce_huge(f, a).map(|value| f.convert(value, format.float));
        [far_rest, f.add(n, format.shifter())]
    });
    [rest, f.bits(shifted)]
}

/// The width of a digit in [`TWO_OVER_PI`].
const DIGIT_BITS: i64 = 52;

/// Payne and Hanek's reduction, in `f64`: multiplies by as many digits of `2 / pi` as matter and
/// drops the multiples of 4. Gives the rest and a small `n`.
fn reduce_huge<B: Basic>(f: &Formula<B>, a: Term<B>) -> [Term<B>; 2] {
    // No `f64` comes within 2^-62 of a multiple of pi / 2, so the product is needed to about
    // 2^-120. It is summed in three limbs, of which the first two are exact integers.
    const UNITS: [f64; 2] = [two_to(-40), two_to(-80)];
    let (a, digits) = relevant_digits(f, a);
    let split = |term, unit: f64| {
        let count = f.round(f.mul(term, 1.0 / unit));
        (count, f.fma(count, -unit, term))
    };
    let mut limbs = [f.like(a, 0.0); 3];
    for (place, digit) in (1..).zip(digits) {
        let scaled = f.mul(a, two_to(-DIGIT_BITS * place));
        let high = f.mul(scaled, digit);
        for term in [high, f.fma(scaled, digit, f.neg(high))] {
            let (_, term) = split(term, 4.0);
            let (first, term) = split(term, UNITS[0]);
            let (second, third) = split(term, UNITS[1]);
            limbs = [f.add(limbs[0], first), f.add(limbs[1], second), f.add(limbs[2], third)];
        }
    }
    let (n, first) = split(f.mul(limbs[0], UNITS[0]), 1.0);
    let high = f.fma(limbs[1], UNITS[1], first);
    let low = f.add(f.fma(limbs[1], UNITS[1], f.sub(first, high)), limbs[2]);
    let [half_pi, half_pi_low, _] = HALF_PI_F64;
    [f.fma(high, half_pi, f.fma(low, half_pi, f.mul(high, half_pi_low))), n]
}

/// Skips the digits of `2 / pi` whose product with `a` is a multiple of 4, and scales `a` to match.
fn relevant_digits<B: Basic>(f: &Formula<B>, a: Term<B>) -> (Term<B>, Vec<Term<B>>) {
    let single = f.dtype(a) == DType::F32;
    let mut a = f.convert(a, DType::F64);
    let digit = |&digit: &u64| f.like(a, digit as f64);
    if single {
        return (a, TWO_OVER_PI[..4].iter().map(digit).collect());
    }
    const NEEDED: usize = 5;
    let mut digits: Vec<_> = TWO_OVER_PI.iter().map(digit).collect();
    // A barrel shifter, since lanes cannot index a table.
    for skip in [16, 8, 4, 2, 1] {
        let bits = DIGIT_BITS * skip as i64;
        let large = f.le(two_to(bits + 54), a);
        a = f.select(large, f.mul(a, two_to(-bits)), a);
        for index in 0..(NEEDED + skip - 1).min(digits.len() - skip) {
            digits[index] = f.select(large, digits[index + skip], digits[index]);
        }
    }
    digits.truncate(NEEDED);
    (a, digits)
}
