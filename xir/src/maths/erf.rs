//! The error function.

use super::coefficients::{ERF_F32, ERF_FAR_F64, ERF_NEAR_F64};
use super::exponential::exp_nonpositive;
use super::formula::{Formula, Term};
use crate::basic::Basic;
use tilex_abi::DType;

pub(super) fn erf<B: Basic>(f: &Formula<B>, x: Term<B>) -> Term<B> {
    if f.dtype(x) == DType::F32 { single(f, x) } else { double(f, x) }
}

/// `u / sqrt(u^2 + k^2)` for an odd polynomial `u`. The quotient saturates by itself, so one
/// polynomial serves everywhere. With `k = 0.75` the intermediate values lie just below a power
/// of two, where rounding costs least.
fn single<B: Basic>(f: &Formula<B>, x: Term<B>) -> Term<B> {
    let x = f.min(5.0, f.max(-5.0, x));
    let u = f.mul(x, f.polynomial(f.mul(x, x), ERF_F32));
    f.div(u, f.sqrt(f.fma(u, u, 0.75 * 0.75)))
}

fn double<B: Basic>(f: &Formula<B>, x: Term<B>) -> Term<B> {
    let a = f.min(6.0, f.abs(x));
    let square = f.mul(a, a);
    let near = f.fma(a, f.polynomial(square, ERF_NEAR_F64), a);
    let tail = f.polynomial(f.div(f.sub(a, 2.5), f.add(a, 2.5)), ERF_FAR_F64);
    let far = f.fma(f.neg(tail), exp_nonpositive(f, f.neg(square)), 1.0);
    f.flip_sign(f.select(f.lt(a, 1.0), near, far), f.sign(x))
}
