//! What the index operations of XIR are made of.

use super::{Kernel, ReduceKind, Value};
use crate::elementwise::Elementwise;
use crate::sym::Sym;
use tilex_abi::{DType, Scalar};

/// A copy of `tile` in which each of `updates` goes to the position along `axis` that `index`
/// gives, in row-major order. The index is as that of a [`Gather`](super::Op::Gather), and the
/// updates have the shape of what that would give.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scatter {
    pub tile: Value,
    pub index: Value,
    /// Of the tile's dtype. Those that combine with a narrow float may also be `f32`.
    pub updates: Value,
    pub axis: usize,
    /// With none, the last update wins.
    pub combine: Option<Combine>,
    /// Whether an element that gets updates combines with them, rather than being left out.
    pub include_self: bool,
}

/// How the updates of one element of a [`Scatter`] join, one after another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Combine {
    Sum,
    Prod,
    /// The sum divided by the count, which rounds down for integers.
    Mean,
    Max,
    Min,
}

impl Combine {
    /// As the language and the text form spell them.
    pub const NAMED: &[(Self, &str)] = &[
        (Self::Sum, "sum"),
        (Self::Prod, "prod"),
        (Self::Mean, "mean"),
        (Self::Max, "max"),
        (Self::Min, "min"),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMED.iter().find(|(each, _)| *each == self).expect("the table is complete").1
    }

    /// The dtype in which elements of `dtype` join, before one conversion back.
    pub fn accumulator(self, dtype: DType) -> DType {
        match dtype {
            _ if dtype.is_narrow_float() => DType::F32,
            _ if self == Self::Mean && !dtype.is_float() && dtype != DType::U64 => DType::I64,
            _ => dtype,
        }
    }

    /// The operation that takes in an update, for an [accumulator](Self::accumulator) of `dtype`.
    pub fn step(self, dtype: DType) -> Elementwise {
        match (self, dtype) {
            (Self::Sum | Self::Max, DType::Bool) => Elementwise::Or,
            (_, DType::Bool) => Elementwise::And,
            (Self::Sum | Self::Mean, _) => Elementwise::Add,
            (Self::Prod, _) => Elementwise::Mul,
            (Self::Max, _) => Elementwise::Maximum,
            (Self::Min, _) => Elementwise::Minimum,
        }
    }

    /// The accumulator that a [step](Self::step) turns into the update itself.
    pub fn identity(self, dtype: DType) -> Scalar {
        match self {
            Self::Min | Self::Prod if dtype == DType::Bool => Scalar::bool(true),
            Self::Sum | Self::Mean => ReduceKind::Sum.identity(dtype),
            Self::Prod => ReduceKind::Prod.identity(dtype),
            Self::Max => ReduceKind::Max.identity(dtype),
            Self::Min => ReduceKind::Min.identity(dtype),
        }
    }
}

/// Every element of the integer tile `index` is in `-size..size`. The fault reports the first that
/// is not, in row-major order, at the position `first` plus its coordinates times `steps`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Indices {
    pub index: Value,
    pub size: Sym,
    pub first: Sym,
    pub steps: Vec<Sym>,
}

impl Kernel {
    /// Whether all other axes of `tile` share `index`.
    pub fn is_shared_index(&self, tile: Value, index: Value) -> bool {
        self.ty(index).shape.len() < self.ty(tile).shape.len()
    }

    /// The shape of what `index` takes from `tile` along `axis`.
    pub fn indexed_shape(&self, tile: Value, index: Value, axis: usize) -> Vec<Sym> {
        let lengths = &self.ty(index).shape;
        if !self.is_shared_index(tile, index) {
            return lengths.clone();
        }
        let mut shape = self.ty(tile).shape.clone();
        shape[axis] = lengths[0].clone();
        shape
    }
}
