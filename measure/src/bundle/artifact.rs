//! Files that are named by their contents, and the fingerprints of tensors.

use crate::elements::{elements, encode};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest, Sha256};
use std::sync::Arc;
use tilex_abi::{DType, Scalar};

pub const FOLDER: &str = "artifacts";

/// It is stored as its path, and one that is read back has no bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Artifact {
    pub path: String,
    bytes: Arc<Vec<u8>>,
}

impl Artifact {
    pub fn new(bytes: impl Into<Vec<u8>>, extension: &str) -> Self {
        let bytes = Arc::new(bytes.into());
        Self { path: format!("{FOLDER}/{}.{extension}", digest(&bytes)), bytes }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn digest(&self) -> &str {
        self.path.split(['/', '.']).nth(1).unwrap_or_default()
    }
}

impl Serialize for Artifact {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.path.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Artifact {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self { path: String::deserialize(deserializer)?, bytes: Arc::default() })
    }
}

pub fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn fingerprint(bytes: &[u8], dtype: DType) -> String {
    // The bits of the greatest magnitude that is no NaN, and of the one NaN.
    let (infinity, nan): (u64, u64) = match dtype {
        DType::F8E4M3 => (0x7e, 0x7f),
        DType::F8E5M2 => (0x7c, 0x7e),
        DType::F16 => (0x7c00, 0x7e00),
        DType::BF16 => (0x7f80, 0x7fc0),
        DType::F32 => (0x7f80_0000, 0x7fc0_0000),
        DType::F64 => (0x7ff0 << 48, 0x7ff8 << 48),
        DType::Bool => return digest(&encode(elements(bytes, dtype))),
        _ => return digest(bytes),
    };
    let magnitude = u64::MAX >> (65 - 8 * dtype.size());
    let is_nan = |element: Scalar| element.bits() & magnitude > infinity;
    if !elements(bytes, dtype).any(is_nan) {
        return digest(bytes);
    }
    let canonical = |element| if is_nan(element) { Scalar::from_bits(dtype, nan) } else { element };
    digest(&encode(elements(bytes, dtype).map(canonical)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_nan_has_one_fingerprint_and_nothing_else_shares_it() {
        for dtype in [DType::F16, DType::BF16, DType::F32, DType::F64] {
            let of = |element| fingerprint(&encode([element]), dtype);
            let float = |value| of(Scalar::float(dtype, value));
            assert_eq!(of(Scalar::from_bits(dtype, u64::MAX)), float(f64::NAN));
            assert_ne!(float(f64::NEG_INFINITY), float(f64::NAN));
            assert_ne!(float(0.0), float(-0.0));
        }
        assert_eq!(fingerprint(&[0xff; 4], DType::F32), digest(&[0, 0, 0xc0, 0x7f]));
    }
}
