//! `exp`, `sigmoid` and `tanh`. Each writes its argument as a multiple of `ln(2)` plus a small
//! rest, and none branches: they are the inner loops of softmax and the activations.

use super::coefficients::*;
use super::formula::{Format, Formula, Term, two_to};
use crate::basic::Basic;
use std::f64::consts::{LN_2, LOG2_E};

/// The integer `n` nearest to a product.
pub(super) struct Exponent<B: Basic> {
    pub n: Term<B>,
    /// A float whose low bits are `n` plus the format's bias.
    biased: Term<B>,
}

impl<B: Basic> Exponent<B> {
    #[inline]
    pub fn nearest(f: &Formula<B>, x: Term<B>, factor: f64) -> Self {
        let format = f.format(x);
        let shifter = format.shifter() + format.bias as f64;
        let biased = f.fma(x, factor, shifter);
        Self { n: f.sub(biased, shifter), biased }
    }

    /// `2^n`, if that is a normal number.
    #[inline]
    pub fn power(&self, f: &Formula<B>) -> Term<B> {
        f.float(f.shl(f.bits(self.biased), f.format(self.n).fraction_bits))
    }
}

/// `x + sign * n * ln(2)`. The first step is exact.
#[inline]
fn reduce<B: Basic>(f: &Formula<B>, x: Term<B>, n: Term<B>, sign: f64) -> Term<B> {
    let [high, low] = f.format(x).pick(LN_2_F32, LN_2_F64);
    f.fma(n, sign * low, f.fma(n, sign * high, x))
}

/// `exp(x) / 2^n`.
#[inline]
fn significand<B: Basic>(f: &Formula<B>, x: Term<B>, n: Term<B>) -> Term<B> {
    f.polynomial(reduce(f, x, n, -1.0), f.format(x).pick(EXP_F32, EXP_F64))
}

/// The greatest argument whose exponential is below the normal range.
fn last_flushed(format: Format) -> f64 {
    format.pick((-87.33655_f32).into(), -708.3964185322642)
}

pub(super) fn exp<B: Basic>(f: &Formula<B>, x: Term<B>) -> Term<B> {
    let format = f.format(x);
    let low = last_flushed(format);
    let x = f.min(format.pick(89.0, 710.0), f.max(low, x));
    // `2^n` itself may be one past the largest exponent, so `n` is added to the result's instead.
    let shifted = f.fma(x, LOG2_E, format.shifter());
    let significand = significand(f, x, f.sub(shifted, format.shifter()));
    let scaled = f.add(f.bits(significand), f.shl(f.bits(shifted), format.fraction_bits));
    // One steep line settles all three special cases. It is 0 at the lower clamp, NaN for NaN,
    // above `exp` in between, and infinite where an overflow left `scaled` with the bits of a NaN.
    let slope = two_to(format.pick(121, 1014));
    f.min(f.float(scaled), f.fma(x, slope, -low * slope))
}

pub(super) fn exp_nonpositive<B: Basic>(f: &Formula<B>, x: Term<B>) -> Term<B> {
    let exponent = Exponent::nearest(f, x, LOG2_E);
    let result = f.mul(significand(f, x, exponent.n), exponent.power(f));
    f.select(f.le(x, last_flushed(f.format(x))), 0.0, result)
}

pub(super) fn sigmoid<B: Basic>(f: &Formula<B>, x: Term<B>) -> Term<B> {
    let format = f.format(x);
    let x = f.min(40.0, f.max(format.pick(-88.0, -709.0), x));
    let exponent = Exponent::nearest(f, x, -LOG2_E);
    let rest = reduce(f, x, exponent.n, 1.0);
    // Scaled by 4, the denominator overflows just when the result should be flushed.
    let significand = f.polynomial(rest, format.pick(SIGMOID_F32, SIGMOID_F64));
    f.div(4.0, f.fma(significand, exponent.power(f), 4.0))
}

/// By the addition formula, from `tanh(n * ln(2) / 2) = (2^n - 1) / (2^n + 1)`.
pub(super) fn tanh<B: Basic>(f: &Formula<B>, x: Term<B>) -> Term<B> {
    let x = f.min(20.0, f.max(-20.0, x));
    let exponent = Exponent::nearest(f, x, 2.0 * LOG2_E);
    // One step is enough, since `tanh` flattens faster than the error in `ln(2)` adds up.
    let rest = f.fma(exponent.n, -LN_2 / 2.0, x);
    let small = f.mul(rest, f.polynomial(f.mul(rest, rest), f.format(x).pick(TANH_F32, TANH_F64)));
    let power = exponent.power(f);
    // For `n = 0` the difference is -0.0, which lets a zero keep its sign.
    let (difference, sum) = (f.neg(f.sub(1.0, power)), f.add(power, 1.0));
    f.div(f.fma(sum, small, difference), f.fma(difference, small, sum))
}
