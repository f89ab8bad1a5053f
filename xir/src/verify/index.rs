//! The rules of the index operations and their checks.

use super::{Outcome, Verifier};
use crate::ir::{Check, Indices, Scatter, Value};
use crate::sym::Sym;
use tilex_abi::DType;

impl Verifier<'_> {
    pub(super) fn length(&self, tile: Value, axis: usize) -> Result<&Sym, String> {
        let shape = &self.kernel.ty(tile).shape;
        shape.get(axis).ok_or_else(|| format!("there is no axis {axis} in rank {}", shape.len()))
    }

    fn integers(&self, value: Value) -> Result<&[Sym], String> {
        let ty = self.kernel.ty(value);
        require!(ty.dtype.is_integer(), "{value} does not hold integers");
        Ok(&ty.shape)
    }

    pub(super) fn index(&self, tile: Value, index: Value, axis: usize) -> Outcome {
        self.length(tile, axis)?;
        let (rank, wanted) = (self.integers(index)?.len(), self.kernel.ty(tile).shape.len());
        require!(
            rank == 1 || rank == wanted,
            "an index of rank {rank} for a tile of rank {wanted}"
        );
        Ok(())
    }

    pub(super) fn lookup(&self, tile: Value, positions: Value, axis: usize) -> Outcome {
        self.length(tile, axis)?;
        let mut shape = self.kernel.ty(tile).shape.clone();
        shape[axis] = self.length(positions, axis)?.clone();
        self.has_type(positions, DType::I64, shape)
    }

    pub(super) fn scatter(&self, scatter: &Scatter) -> Outcome {
        let &Scatter { tile, index, updates, axis, combine, include_self } = scatter;
        self.index(tile, index, axis)?;
        require!(include_self || combine.is_some(), "only what combines can leave itself out");
        let dtype = match (self.kernel.ty(tile).dtype, self.kernel.ty(updates).dtype) {
            (dtype, DType::F32) if dtype.is_narrow_float() && combine.is_some() => DType::F32,
            (dtype, _) => dtype,
        };
        self.has_type(updates, dtype, self.kernel.indexed_shape(tile, index, axis))
    }

    pub(super) fn counts(&self, counts: Value, sources: &Sym) -> Outcome {
        let shape = self.integers(counts)?;
        require!(
            shape.is_empty() || shape == std::slice::from_ref(sources),
            "{counts} is neither a scalar nor one count for each position"
        );
        Ok(())
    }

    pub(super) fn index_check(&self, check: &Check) -> Outcome {
        match check {
            Check::Indices(Indices { index, steps, .. }) => {
                let rank = self.integers(*index)?.len();
                require!(rank > 0 && rank == steps.len(), "{} steps for rank {rank}", steps.len());
                Ok(())
            }
            Check::Counts { counts, sources, .. } => self.counts(*counts, sources),
            Check::Holds { condition, .. } => self.has_type(*condition, DType::Bool, Vec::new()),
            _ => Ok(()),
        }
    }
}
