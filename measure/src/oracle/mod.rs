//! The right answers, found without the code under test.

mod references;
mod widened;

use crate::Result;
use crate::arena::elements;
use crate::error::refuse;
use crate::experiment::{Case, Tensor};
use serde::{Deserialize, Serialize};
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

    /// Gives how many elements matched, which is all of them.
    pub fn check(&self, tensor: &Tensor, bytes: &[u8]) -> Result<usize> {
        let tolerance = tensor.tolerance;
        let is_close = |found: f64, wanted: f64| match wanted.is_finite() {
            true => (found - wanted).abs() <= tolerance * (1.0 + wanted.abs()),
            false => found == wanted || found.is_nan() && wanted.is_nan(),
        };
        // Any other byte would read as true, so an element that was never written could pass.
        if tensor.dtype == DType::Bool
            && let Some(at) = bytes.iter().position(|&byte| byte > 1)
        {
            refuse!("element {at} of `{}` is the byte {}, not 0 or 1", tensor.name, bytes[at]);
        }
        let mut matched = 0;
        for found in elements(bytes, tensor.dtype) {
            let wanted = match self {
                Self::Floats(all) if !is_close(found.as_f64(), all[matched]) => {
                    format!("{:?} (tolerance {tolerance})", all[matched])
                }
                Self::Integers(all) if found.as_i64() != all[matched] => all[matched].to_string(),
                _ => {
                    matched += 1;
                    continue;
                }
            };
            refuse!(
                "element {matched} of `{}` is {found}, but the oracle has {wanted}",
                tensor.name
            );
        }
        Ok(matched)
    }
}

/// What each output should hold, in declared order. `inputs` has an entry for every tensor.
pub fn expect(case: &Case, inputs: &[Vec<u8>]) -> Result<(OracleKind, Vec<Expected>)> {
    match references::expect(case, inputs) {
        Some(output) => Ok((OracleKind::Reference, vec![output])),
        None => Ok((OracleKind::F64, widened::expect(case, inputs)?)),
    }
}

#[allow(unsafe_code)]
mod system {
    // SAFETY: this is the C library's `erf`, which takes any double.
    unsafe extern "C" {
        pub safe fn erf(x: f64) -> f64;
    }
}
