//! The operations that follow the order of an axis: scans and sorting.

use super::{ReduceKind, Value};
use crate::elementwise::Elementwise;
use crate::sym::Sym;
use tilex_abi::DType;

/// The running sums or products of an `f32`, `f64` or `i64` tile along `axis`.
///
/// A running value takes in one element after another. A sum starts afresh every [`Scan::BLOCK`]
/// elements, and each result adds it to the last sum of the block before. So lanes can take a block each,
/// and yet a sum of numbers that are not negative never falls, nor moves at a zero.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scan {
    /// `Sum` or `Prod`.
    pub kind: ReduceKind,
    pub value: Value,
    pub axis: usize,
}

impl Scan {
    pub const BLOCK: usize = 128;

    /// A product has no blocks, since one could overflow where the whole does not.
    pub fn has_blocks(&self) -> bool {
        self.kind == ReduceKind::Sum
    }

    pub fn step(&self) -> Elementwise {
        if self.kind == ReduceKind::Sum { Elementwise::Add } else { Elementwise::Mul }
    }

    /// The dtype of the running values, each of which is rounded to `dtype` on its way out.
    pub fn accumulator(dtype: DType) -> DType {
        if dtype.is_float() { DType::F64 } else { dtype }
    }
}

/// The `i64` positions of the first `count` elements along `axis`, were they sorted stably. NaNs are
/// highest and tie, and so do zeros. It takes `f32`, `f64` or an integer, and `count` fits the axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sort {
    pub value: Value,
    pub axis: usize,
    pub is_descending: bool,
    pub count: Sym,
}
