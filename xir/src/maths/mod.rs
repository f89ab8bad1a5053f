//! The maths functions of the language, for `f32` and `f64`, written in basic operations.
//!
//! Each covers the whole range. `docs/numerics.md` gives the error bounds.

mod coefficients;
mod erf;
mod exponential;
pub(crate) mod formula;
mod logarithm;
mod power;
mod random;
#[cfg(test)]
pub(crate) mod tests;
mod trigonometric;

pub use coefficients::ERF_F32;

use crate::basic::Basic;
use formula::{Formula, Term};

/// `e^x`.
pub fn exp<B: Basic>(b: &mut B, x: B::Value) -> B::Value {
    exponential::exp(&Formula::new(b), Term(x)).0
}

/// The bits of [`exp`] in fewer operations, provided that `x <= 0` or `x` is NaN.
pub fn exp_nonpositive<B: Basic>(b: &mut B, x: B::Value) -> B::Value {
    exponential::exp_nonpositive(&Formula::new(b), Term(x)).0
}

/// `2^x`.
pub fn exp2<B: Basic>(b: &mut B, x: B::Value) -> B::Value {
    exponential::exp2(&Formula::new(b), Term(x)).0
}

/// `e^x - 1`.
pub fn expm1<B: Basic>(b: &mut B, x: B::Value) -> B::Value {
    exponential::expm1(&Formula::new(b), Term(x)).0
}

pub fn log2<B: Basic>(b: &mut B, x: B::Value) -> B::Value {
    logarithm::log2(&Formula::new(b), Term(x)).0
}

/// `log(1 + x)`.
pub fn log1p<B: Basic>(b: &mut B, x: B::Value) -> B::Value {
    logarithm::log1p(&Formula::new(b), Term(x)).0
}

/// A uniform `f32` in [0, 1) that two `i64`s decide.
pub fn random<B: Basic>(b: &mut B, seed: B::Value, position: B::Value) -> B::Value {
    random::uniform(&Formula::new(b), Term(seed), Term(position)).0
}

/// The natural logarithm.
pub fn log<B: Basic>(b: &mut B, x: B::Value) -> B::Value {
    logarithm::log(&Formula::new(b), Term(x)).0
}

pub fn tanh<B: Basic>(b: &mut B, x: B::Value) -> B::Value {
    exponential::tanh(&Formula::new(b), Term(x)).0
}

/// `1 / (1 + e^-x)`.
pub fn sigmoid<B: Basic>(b: &mut B, x: B::Value) -> B::Value {
    exponential::sigmoid(&Formula::new(b), Term(x)).0
}

pub fn erf<B: Basic>(b: &mut B, x: B::Value) -> B::Value {
    erf::erf(&Formula::new(b), Term(x)).0
}

pub fn sin<B: Basic>(b: &mut B, x: B::Value) -> B::Value {
    trigonometric::sin(&Formula::new(b), Term(x)).0
}

pub fn cos<B: Basic>(b: &mut B, x: B::Value) -> B::Value {
    trigonometric::cos(&Formula::new(b), Term(x)).0
}

/// `x^y`, with the special cases of C99.
pub fn pow<B: Basic>(b: &mut B, x: B::Value, y: B::Value) -> B::Value {
    power::pow(&Formula::new(b), Term(x), Term(y)).0
}
