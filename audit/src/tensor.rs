//! Dtypes, and the tensors of a replay with their guards and fingerprints.

use crate::digest::{Digest, Hasher};
use crate::format::Operand;
use serde::Deserialize;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DType {
    Bool,
    U8,
    U16,
    U32,
    U64,
    I8,
    I16,
    I32,
    I64,
    F8E4M3,
    F8E5M2,
    F16,
    BF16,
    F32,
    F64,
}

impl DType {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 | Self::F8E4M3 | Self::F8E5M2 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::BF16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    /// For a float, the bits of its fraction.
    pub(crate) fn fraction_bits(self) -> Option<u32> {
        match self {
            Self::F8E4M3 => Some(3),
            Self::F8E5M2 => Some(2),
            Self::F16 => Some(10),
            Self::BF16 => Some(7),
            Self::F32 => Some(23),
            Self::F64 => Some(52),
            _ => None,
        }
    }

    /// All the bits but the sign.
    pub(crate) fn magnitude_mask(self) -> u64 {
        u64::MAX >> (65 - 8 * self.size())
    }
}

/// Bytes of guard on each side, at least.
const GUARD: usize = 4096;
/// What guards and unwritten outputs hold.
const SPOILED: u8 = 0xa5;

/// A tensor with no gaps that is aligned to 64 bytes and has guards on both sides.
pub struct Tensor {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
    order: Vec<usize>,
    pub is_output: bool,
    memory: Vec<u8>,
    elements: Range<usize>,
}

impl Tensor {
    /// In elements, by axis.
    pub fn strides(&self) -> Vec<isize> {
        let stride = |axis| {
            let inner = self.order.iter().rev().take_while(|&&each| each != axis);
            inner.fold(1isize, |stride, &each| stride.wrapping_mul(self.shape[each] as isize))
        };
        (0..self.shape.len()).map(stride).collect()
    }

    /// `None` if there is no memory for it.
    pub(crate) fn spoiled(operand: &Operand) -> Option<Self> {
        let (bytes, mut memory) = (usize::try_from(operand.bytes()).ok()?, Vec::<u8>::new());
        let length = bytes.checked_add(2 * GUARD + 64)?;
        memory.try_reserve_exact(length).ok()?;
        memory.resize(length, SPOILED);
        let start = GUARD + memory.as_ptr().addr().wrapping_neg() % 64;
        Some(Self {
            name: operand.name.clone(),
            dtype: operand.dtype,
            shape: operand.shape.iter().map(|&axis| axis as usize).collect(),
            order: operand.order.clone().unwrap_or_else(|| (0..operand.shape.len()).collect()),
            is_output: operand.is_output(),
            memory,
            elements: start..start + bytes,
        })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.memory[self.elements.clone()]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.memory[self.elements.clone()]
    }

    /// The address of the first element.
    pub fn address(&mut self) -> *mut u8 {
        self.memory.as_mut_ptr().wrapping_add(self.elements.start)
    }

    /// The elements with their guards: what a runner must bring back from another process.
    pub fn memory(&mut self) -> &mut [u8] {
        &mut self.memory
    }

    pub(crate) fn spoil(&mut self) {
        self.memory.fill(SPOILED);
    }

    pub(crate) fn has_intact_guards(&self) -> bool {
        let guards = [&self.memory[..self.elements.start], &self.memory[self.elements.end..]];
        guards.into_iter().flatten().all(|&byte| byte == SPOILED)
    }

    pub(crate) fn fingerprint(&self) -> Digest {
        let (mut hasher, mut block) = (Hasher::default(), Vec::new());
        for chunk in self.bytes().chunks(1 << 14) {
            chunk.clone_into(&mut block);
            match (self.dtype, self.dtype.fraction_bits()) {
                (DType::Bool, _) => block.iter_mut().for_each(|flag| *flag = (*flag).min(1)),
                (_, None) => {}
                (DType::F8E4M3, _) => {
                    block.iter_mut().filter(|bits| **bits == 0xff).for_each(|nan| *nan = 0x7f)
                }
                (DType::F8E5M2, Some(fraction)) => self.unify_nans::<1>(&mut block, fraction),
                (DType::F32, Some(fraction)) => self.unify_nans::<4>(&mut block, fraction),
                (DType::F64, Some(fraction)) => self.unify_nans::<8>(&mut block, fraction),
                (_, Some(fraction)) => self.unify_nans::<2>(&mut block, fraction),
            }
            hasher.add(&block);
        }
        hasher.finish()
    }

    fn unify_nans<const SIZE: usize>(&self, bytes: &mut [u8], fraction: u32) {
        let magnitude = self.dtype.magnitude_mask();
        let infinity = magnitude >> fraction << fraction;
        let canonical = (infinity | 1 << (fraction - 1)).to_le_bytes();
        for element in bytes.as_chunks_mut::<SIZE>().0 {
            let mut word = [0; 8];
            word[..SIZE].copy_from_slice(element);
            if u64::from_le_bytes(word) & magnitude > infinity {
                element.copy_from_slice(&canonical[..SIZE]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::Role;

    #[test]
    fn only_nans_and_flags_change_before_hashing() {
        for (dtype, given, hashed) in [
            (DType::F16, [0xfc01, 0xfc00], [0x7e00, 0xfc00]),
            (DType::BF16, [0xffff, 0x7e01], [0x7fc0, 0x7e01]),
            (DType::F32, [0x7f80_0001, 0x8000_0000], [0x7fc0_0000, 0x8000_0000]),
            (DType::F64, [u64::MAX, 0x7ff << 52], [0x7ff8 << 48, 0x7ff << 52]),
            (DType::I32, [0xffff_ffff, 2], [0xffff_ffff, 2]),
            (DType::Bool, [7, 0], [1, 0]),
        ] {
            let bytes = |words: [u64; 2]| {
                words.map(|word| word.to_le_bytes()[..dtype.size()].to_vec()).concat()
            };
            let mut tensor = Tensor::spoiled(&Operand {
                order: None,
                name: "x".into(),
                dtype,
                role: Role::Out,
                shape: vec![2],
                touched: 2,
                fill: None,
                fingerprint: None,
                tolerance: None,
            })
            .unwrap();
            tensor.bytes_mut().copy_from_slice(&bytes(given));
            assert_eq!(tensor.address().addr() % 64, 0);
            assert_eq!(tensor.fingerprint(), Digest::of(&bytes(hashed)), "{dtype:?}");
        }
    }
}
