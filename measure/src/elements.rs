//! Between a tensor's bytes and its elements.

use tilex_abi::{DType, Scalar};

/// The elements that `bytes` holds.
pub fn elements(bytes: &[u8], dtype: DType) -> impl Iterator<Item = Scalar> {
    bytes.chunks_exact(dtype.size()).map(move |element| {
        let bits = match *element {
            [a] => a.into(),
            [a, b] => u16::from_le_bytes([a, b]).into(),
            [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
            _ => u64::from_le_bytes(element.try_into().expect("elements have at most 8 bytes")),
        };
        Scalar::from_bits(dtype, bits)
    })
}

/// The bytes that hold `elements`.
pub fn encode(elements: impl IntoIterator<Item = Scalar>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for element in elements {
        let length = bytes.len() + element.dtype().size();
        bytes.extend_from_slice(&element.bits().to_le_bytes());
        bytes.truncate(length);
    }
    bytes
}
