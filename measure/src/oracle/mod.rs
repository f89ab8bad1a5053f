//! The right answers, found without the code under test.

mod references;
#[cfg(test)]
mod tests;
mod ties;
mod widened;

use crate::Result;
use crate::elements::elements;
use crate::error::refuse;
use crate::experiment::Case;
use serde::{Deserialize, Serialize};
use std::cell::OnceCell;
use tilex_abi::{DType, Scalar};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OracleKind {
    /// A plain program of its own.
    Reference,
    /// The kernel itself, evaluated in f64 with the system's maths.
    F64,
}

/// What an output should hold. Integers are apart, since f64 cannot hold them all.
pub enum Expected {
    Floats(Vec<f64>),
    Integers(Vec<i64>),
}

impl Expected {
    fn of(dtype: DType, values: impl Iterator<Item = Scalar>) -> Self {
        match dtype.is_float() {
            true => Self::Floats(values.map(Scalar::as_f64).collect()),
            false => Self::Integers(values.map(Scalar::as_i64).collect()),
        }
    }

    fn admits(&self, at: usize, found: Scalar, tolerance: f64) -> bool {
        match self {
            Self::Floats(all) => is_close(found.as_f64(), all[at], tolerance),
            Self::Integers(all) => found.as_i64() == all[at],
        }
    }

    fn describe(&self, at: usize, tolerance: f64) -> String {
        match self {
            Self::Floats(all) => format!("{:?} (tolerance {tolerance})", all[at]),
            Self::Integers(all) => all[at].to_string(),
        }
    }
}

fn is_close(found: f64, wanted: f64, tolerance: f64) -> bool {
    match wanted.is_finite() {
        true => (found - wanted).abs() <= tolerance * (1.0 + wanted.abs()),
        false => found == wanted || found.is_nan() && wanted.is_nan(),
    }
}

/// What a case should give on its inputs, of which there is an entry for every tensor.
pub struct Oracle {
    pub kind: OracleKind,
    /// By tensor: how many distinct elements the kernel reads or writes.
    pub touched: Vec<usize>,
    /// By output.
    expected: Vec<Expected>,
    /// Likewise, with near [`ties`] settled in the kernel's own precision. Few cases need it.
    settled: OnceCell<Option<Vec<Expected>>>,
}

impl Oracle {
    pub fn new(case: &Case, inputs: &[Vec<u8>]) -> Result<Self> {
        if let Some(output) = references::expect(case, inputs) {
            let touched = widened::run_as_written(case, inputs, &widened::apply)?.touched;
            let (expected, settled) = (vec![output], OnceCell::from(None));
            return Ok(Self { kind: OracleKind::Reference, touched, expected, settled });
        }
        // A tie that falls the other way can put an index out of range.
        let widened::Evaluation { expected, touched } =
            widened::evaluate(case, inputs, &widened::apply)
                .or_else(|_| ties::evaluate(case, inputs))?;
        Ok(Self { kind: OracleKind::F64, touched, expected, settled: OnceCell::new() })
    }

    /// Gives how many output elements matched, which is all of them. `bytes` gives a tensor's.
    pub fn check<'a>(
        &self,
        case: &Case,
        inputs: &[Vec<u8>],
        bytes: impl Fn(usize) -> &'a [u8],
    ) -> Result<usize> {
        let settle = || Some(ties::evaluate(case, inputs).ok()?.expected);
        for (output, (number, tensor)) in case.outputs().enumerate() {
            let (name, tolerance, bytes) = (&tensor.name, tensor.tolerance, bytes(number));
            // Any other byte would read as true, so an element that was never written could pass.
            if tensor.dtype == DType::Bool
                && let Some(at) = bytes.iter().position(|&byte| byte > 1)
            {
                refuse!("element {at} of `{name}` is the byte {}, not 0 or 1", bytes[at]);
            }
            for (at, found) in elements(bytes, tensor.dtype).enumerate() {
                let admits = |expected: &[Expected]| expected[output].admits(at, found, tolerance);
                if !admits(&self.expected)
                    && !self.settled.get_or_init(settle).as_deref().is_some_and(admits)
                {
                    let wanted = self.expected[output].describe(at, tolerance);
                    refuse!("element {at} of `{name}` is {found}, but the oracle has {wanted}");
                }
            }
        }
        Ok(case.outputs().map(|(_, tensor)| tensor.elements()).sum())
    }
}

#[allow(unsafe_code)]
mod system {
    // SAFETY: this is the C library's `erf`, which takes any double.
    unsafe extern "C" {
        pub safe fn erf(x: f64) -> f64;
    }
}
