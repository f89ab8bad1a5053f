//! The logarithms, from `log(m) = 2 * atanh(s)` with `s = (m - 1) / (m + 1)`.

use super::coefficients::{LN_2_F64, LOG_F32, LOG_F64, LOG_LONG, TWO_THIRDS};
use super::formula::{Formula, Term, two_to};
use crate::basic::Basic;
use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};
use tilex_abi::DType;

pub(super) fn log<B: Basic>(f: &Formula<B>, x: Term<B>) -> Term<B> {
    let tail = f.format(x).pick(LOG_F32, LOG_F64);
    of_any_number(f, x, |f, split| split.log(f, tail))
}

pub(super) fn log2<B: Basic>(f: &Formula<B>, x: Term<B>) -> Term<B> {
    let tail = f.format(x).pick(LOG_F32, LOG_F64);
    of_any_number(f, x, |f, split| f.fma(split.log_of_significand(f, tail), LOG2_E, split.exponent))
}

/// `log(1 + x)` as rounded, plus what the rounding lost, times the derivative.
pub(super) fn log1p<B: Basic>(f: &Formula<B>, x: Term<B>) -> Term<B> {
    let (tail, sum) = (f.format(x).pick(LOG_F32, LOG_F64), f.add(x, 1.0));
    let lost = f.div(f.sub(x, f.sub(sum, 1.0)), sum);
    f.select(f.eq(sum, 1.0), x, of_any_number(f, sum, |f, split| f.add(split.log(f, tail), lost)))
}

/// Extends a logarithm of the positive finite numbers to all.
#[inline]
fn of_any_number<B: Basic>(
    f: &Formula<B>,
    x: Term<B>,
    usual: impl Fn(&Formula<B>, Split<B>) -> Term<B>,
) -> Term<B> {
    let format = f.format(x);
    // The offset moves the positive normal numbers to the bottom of the signed integers.
    let offset = format.sign_mask().wrapping_sub(format.bits_of(format.least_normal()));
    let last_finite = (format.bits_of(f64::INFINITY) - 1).wrapping_add(offset);
    let unusual = f.lt(last_finite, f.add(f.bits(x), offset));
    let [result] = f.unlikely(unusual, [usual(f, Split::normal(f, x))], |f| {
        [with_special_cases(f, x, usual(f, Split::positive(f, x)))]
    });
    result
}

/// `log(x)`, given its value wherever `x` is positive and finite.
pub(super) fn with_special_cases<B: Basic>(f: &Formula<B>, x: Term<B>, usual: Term<B>) -> Term<B> {
    let not_positive = f.select(f.eq(x, 0.0), f.like(x, f64::NEG_INFINITY), f64::NAN);
    f.select(f.lt(0.0, x), f.select(f.lt(x, f64::INFINITY), usual, x), not_positive)
}

/// A number as `m * 2^exponent`, with `m` between `sqrt(1/2)` and `sqrt(2)`.
pub(super) struct Split<B: Basic> {
    m: Term<B>,
    exponent: Term<B>,
}

impl<B: Basic> Split<B> {
    #[inline]
    pub fn normal(f: &Formula<B>, x: Term<B>) -> Self {
        let format = f.format(x);
        let least = format.bits_of(FRAC_1_SQRT_2);
        let above = f.sub(f.bits(x), least);
        // Through `i32`, because AVX2 cannot convert an `i64`.
        let exponent = f.convert(f.shr(above, format.fraction_bits), DType::I32);
        Self {
            m: f.float(f.add(f.and(above, format.fraction_mask()), least)),
            exponent: f.convert(exponent, format.float),
        }
    }

    /// Takes subnormal numbers too.
    pub fn positive(f: &Formula<B>, x: Term<B>) -> Self {
        let subnormal = f.lt(x, f.format(x).least_normal());
        let Self { m, exponent } = Self::normal(f, f.select(subnormal, f.mul(x, two_to(64)), x));
        Self { m, exponent: f.select(subnormal, f.sub(exponent, 64.0), exponent) }
    }

    /// `tail` approximates `2 * (atanh(s) - s) / s^3`.
    #[inline]
    pub fn log(&self, f: &Formula<B>, tail: &[f64]) -> Term<B> {
        f.fma(self.exponent, LN_2, self.log_of_significand(f, tail))
    }

    #[inline]
    fn log_of_significand(&self, f: &Formula<B>, tail: &[f64]) -> Term<B> {
        // With `d = m - 1`, `2 * s` is `d - s * d`, which leads with an exact term.
        let d = f.sub(self.m, 1.0);
        let s = f.div(d, f.add(self.m, 1.0));
        let square = f.mul(s, s);
        let correction = f.fma(square, f.polynomial(square, tail), f.neg(d));
        f.fma(s, correction, d)
    }

    /// The logarithm of an `f64` as a sum of two, good to about 63 bits.
    pub fn long_log(&self, f: &Formula<B>) -> [Term<B>; 2] {
        let product = |a, b| {
            let high = f.mul(a, b);
            (high, f.fma(a, b, f.neg(high)))
        };
        let ordered_sum = |larger, smaller| {
            let high = f.add(larger, smaller);
            (high, f.add(f.sub(larger, high), smaller))
        };
        let d = f.sub(self.m, 1.0);
        let (divisor, divisor_low) = ordered_sum(f.like(d, 2.0), d);
        let s = f.div(d, divisor);
        let s_low = f.div(f.fma(f.neg(s), divisor_low, f.fma(f.neg(s), divisor, d)), divisor);

        let (square, square_low) = product(s, s);
        let (cube, cube_low) = product(s, square);
        let cube_low = f.fma(s, square_low, cube_low);
        let series = f.polynomial(square, LOG_LONG);
        let factor = f.fma(square, series, TWO_THIRDS[0]);
        let factor_low = f.add(f.fma(square, series, f.sub(TWO_THIRDS[0], factor)), TWO_THIRDS[1]);
        let (tail, low) = product(cube, factor);
        let low = f.fma(cube, factor_low, f.fma(cube_low, factor, low));
        // `s_low` enters through the derivative, `2 / (1 - s^2)`.
        let low = f.fma(s_low, f.polynomial(square, &[2.0; 3]), low);

        let (high, first_lost) = ordered_sum(f.mul(self.exponent, LN_2_F64[0]), f.add(s, s));
        let (high, second_lost) = ordered_sum(high, tail);
        let low = f.fma(self.exponent, LN_2_F64[1], f.add(low, f.add(first_lost, second_lost)));
        ordered_sum(high, low).into()
    }
}
