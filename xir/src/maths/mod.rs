//! The maths functions of the language, for `f32` and `f64`, written in basic operations.

pub(crate) mod formula;

use crate::basic::Basic;
use formula::{Formula, Term, two_to};
use std::f64::consts::*;

/// Rises whenever a release changes the bits of any result.
pub const NUMERICS_VERSION: u32 = 1;

fn series(first: f64, terms: usize, ratio: impl Fn(f64) -> f64) -> Vec<f64> {
    let mut c = vec![first];
    (1..terms).for_each(|k| c.push(c[k - 1] * ratio(k as f64)));
    c
}

pub fn exp<B: Basic>(b: &mut B, x: B::Value) -> B::Value {
    let (f, x) = (Formula::new(b), Term(x));
    let format = f.format(x);
    let limit = format.bias as f64 * LN_2;
    let x = f.min(limit + LN_2, f.max(-limit, x));
    let n = f.round(f.mul(x, LOG2_E));
    let p = f.polynomial(f.fma(n, -LN_2, x), &series(1.0, 14, |k| 1.0 / k));
    let n = f.bits(f.add(n, 1.5 * two_to(format.fraction_bits) + format.bias as f64));
    f.mul(p, f.float(f.shl(n, format.fraction_bits))).0
}

pub fn exp_nonpositive<B: Basic>(b: &mut B, x: B::Value) -> B::Value {
    exp(b, x)
}

pub fn log<B: Basic>(b: &mut B, x: B::Value) -> B::Value {
    let (f, x) = (Formula::new(b), Term(x));
    let format = f.format(x);
    let e = f.shr(f.sub(f.bits(x), format.bits_of(FRAC_1_SQRT_2)), format.fraction_bits);
    let m = f.float(f.sub(f.bits(x), f.shl(e, format.fraction_bits)));
    let s = f.div(f.sub(m, 1.0), f.add(m, 1.0));
    let p = f.polynomial(f.mul(s, s), &series(2.0, 11, |k| (k - 0.5) / (k + 0.5)));
    let y = f.fma(f.convert(e, format.float), LN_2, f.mul(s, p));
    f.select(f.lt(0.0, x), y, f.div(-1.0, f.abs(f.sqrt(x)))).0
}

pub fn sigmoid<B: Basic>(b: &mut B, x: B::Value) -> B::Value {
    let x = Formula::new(b).neg(Term(x));
    let e = Term(exp(b, x.0));
    let f = Formula::new(b);
    f.div(1.0, f.add(e, 1.0)).0
}

pub fn tanh<B: Basic>(b: &mut B, x: B::Value) -> B::Value {
    let x = Formula::new(b).mul(Term(x), 2.0);
    let s = Term(sigmoid(b, x.0));
    Formula::new(b).fma(s, 2.0, -1.0).0
}

pub fn erf<B: Basic>(b: &mut B, x: B::Value) -> B::Value {
    let (f, x) = (Formula::new(b), Term(x));
    let x = f.mul(x, f.polynomial(f.mul(x, x), &[FRAC_2_SQRT_PI, 0.1009]));
    tanh(b, x.0)
}

pub fn sin<B: Basic>(b: &mut B, x: B::Value) -> B::Value {
    let (f, x) = (Formula::new(b), Term(x));
    let r = f.fma(f.round(f.div(x, TAU)), -TAU, x);
    f.mul(r, f.polynomial(f.mul(r, r), &series(1.0, 15, |k| -0.5 / k / (2.0 * k + 1.0)))).0
}

pub fn cos<B: Basic>(b: &mut B, x: B::Value) -> B::Value {
    let x = Formula::new(b).add(Term(x), FRAC_PI_2);
    sin(b, x.0)
}

pub fn pow<B: Basic>(b: &mut B, x: B::Value, y: B::Value) -> B::Value {
    let l = Term(log(b, x));
    let product = Formula::new(b).mul(l, Term(y));
    exp(b, product.0)
}
