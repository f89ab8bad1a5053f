//! The exponentials, `sigmoid` and `tanh`. Each writes its argument as a multiple of `ln(2)` plus a small
//! rest, and none branches: they are the inner loops of softmax and the activations.

use super::coefficients::*;
use super::formula::{Formula, Term, two_to};
use crate::basic::Basic;
use smallvec::SmallVec;
use std::f64::consts::{LN_2, LOG2_E};

/// The integer `n` nearest to a product.
pub(super) struct Exponent<B: Basic> {
    pub n: Term<B>,
    /// A float whose low bits are `n` plus the format's bias and the offset.
    biased: Term<B>,
}

impl<B: Basic> Exponent<B> {
    #[inline]
    pub fn nearest(f: &Formula<B>, x: Term<B>, factor: f64) -> Self {
        Self::offset(f, x, factor, 0)
    }

    /// One whose [`power`](Self::power) is `2^(n + offset)`.
    #[inline]
    fn offset(f: &Formula<B>, x: Term<B>, factor: f64, offset: i64) -> Self {
        let format = f.format(x);
        let shifter = format.shifter() + (format.bias + offset) as f64;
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

/// A subnormal result needs a `2^n` below the normal range. So that is formed `2^HEADROOM` times too
/// large, and the other factor as much too small.
const HEADROOM: i64 = 64;

/// `exp(x) / 2^n`, times `scale`, which is a power of two.
#[inline]
fn significand<B: Basic>(f: &Formula<B>, x: Term<B>, n: Term<B>, scale: f64) -> Term<B> {
    let coefficients = f.format(x).pick(EXP_F32, EXP_F64).iter().map(|each| each * scale);
    f.polynomial(reduce(f, x, n, -1.0), &coefficients.collect::<SmallVec<[f64; 16]>>())
}

pub(super) fn exp<B: Basic>(f: &Formula<B>, x: Term<B>) -> Term<B> {
    let format = f.format(x);
    // At the lower clamp both factors below are zero. Nothing underflows there, which is slow on
    // some CPUs, and so a mask of -inf costs no more than any other number.
    let least = -2.0 * format.bias as f64 * LN_2;
    let x = f.min(format.pick(89.0, 710.0), f.max(least, x));
    let exponent = Exponent::offset(f, x, LOG2_E, format.bias);
    let [greater, lesser] = halves(f, &exponent);
    f.mul(f.mul(significand(f, x, exponent.n, 1.0), greater), lesser)
}

/// Two factors of `2^n` that are in the normal range, where it may not be. The offset is the bias.
#[inline]
fn halves<B: Basic>(f: &Formula<B>, exponent: &Exponent<B>) -> [Term<B>; 2] {
    let format = f.format(exponent.n);
    // Shifted one place short of the exponent field, `n` reads as `2^floor(n / 2)`, times 1.5 if `n` is odd.
    let both = f.shl(f.bits(exponent.biased), format.fraction_bits - 1);
    let lesser = f.float(f.and(both, !format.fraction_mask()));
    [f.fma(f.float(both), 2.0, f.neg(lesser)), lesser]
}

pub(super) fn exp2<B: Basic>(f: &Formula<B>, x: Term<B>) -> Term<B> {
    let format = f.format(x);
    let x = f.min((format.bias + 2) as f64, f.max(-2.0 * format.bias as f64, x));
    let exponent = Exponent::offset(f, x, 1.0, format.bias);
    let [greater, lesser] = halves(f, &exponent);
    let significand =
        f.polynomial(f.mul(f.sub(x, exponent.n), LN_2), format.pick(EXP_F32, EXP_F64));
    f.mul(f.mul(significand, greater), lesser)
}

/// As `2^n * expm1(r) + (2^n - 1)`, halved so that the greatest `2^n` is finite.
pub(super) fn expm1<B: Basic>(f: &Formula<B>, x: Term<B>) -> Term<B> {
    let format = f.format(x);
    let clamped = f.min(format.pick(89.0, 710.0), f.max(-40.0, x));
    let exponent = Exponent::offset(f, clamped, LOG2_E, -1);
    let rest = reduce(f, clamped, exponent.n, -1.0);
    // Taylor's series, from the square on.
    let terms = (2..=format.pick(7, 13)).scan(1.0, |term, k| {
        *term /= f64::from(k);
        Some(*term)
    });
    let small =
        f.fma(f.mul(rest, rest), f.polynomial(rest, &terms.collect::<SmallVec<[f64; 16]>>()), rest);
    let half = exponent.power(f);
    // Halving would cost a subnormal its last bit, and the sum would cost a zero its sign.
    f.select(f.lt(f.abs(x), two_to(-60)), x, f.mul(f.fma(half, small, f.sub(half, 0.5)), 2.0))
}

pub(super) fn exp_nonpositive<B: Basic>(f: &Formula<B>, x: Term<B>) -> Term<B> {
    let exponent = Exponent::offset(f, x, LOG2_E, HEADROOM);
    let result = f.mul(significand(f, x, exponent.n, two_to(-HEADROOM)), exponent.power(f));
    f.select(f.le(x, f.format(x).pick(-105.0, -746.0)), 0.0, result)
}

pub(super) fn sigmoid<B: Basic>(f: &Formula<B>, x: Term<B>) -> Term<B> {
    let format = f.format(x);
    // At the lower clamp the power is infinite, so the quotient is zero without an underflow.
    let least = -((format.bias + 1 + HEADROOM) as f64) * LN_2;
    let x = f.min(40.0, f.max(least, x));
    let exponent = Exponent::offset(f, x, -LOG2_E, -HEADROOM);
    let rest = reduce(f, x, exponent.n, 1.0);
    // The polynomial is scaled by 4.
    let significand = f.polynomial(rest, format.pick(SIGMOID_F32, SIGMOID_F64));
    let one = two_to(2 - HEADROOM);
    f.div(one, f.fma(significand, exponent.power(f), one))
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
