//! Works out a call's dims and batch shapes from the shapes of its tensors.

use super::arguments::Operand;
use super::complaints;
use crate::{Result, Shape};
use smallvec::SmallVec;
use tilex_abi::{Compound, Role, Signature, Size, SizeOp, limits};

const UNKNOWN: i64 = -1;

/// What gave a dim its value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    Bound,
    Named,
    Parameter(u32),
}

/// The axes that a `*B` stands for.
#[derive(Debug)]
pub struct Batch {
    pub dim: usize,
    pub shape: Shape,
    /// The last parameter that added to the shape.
    pub parameter: usize,
}

#[derive(Debug, Default)]
pub struct Dims {
    values: SmallVec<[i64; 8]>,
    origins: SmallVec<[Origin; 8]>,
    batches: SmallVec<[Batch; 2]>,
}

impl Dims {
    /// Starts from the dims that were bound at compile time or given by name.
    pub fn start(
        &mut self,
        signature: &Signature,
        bound: &[Option<i64>],
        named: &[(&str, i64)],
    ) -> Result<()> {
        for (dim, &value) in bound.iter().enumerate() {
            self.values.push(UNKNOWN);
            self.origins.push(Origin::Bound);
            if let Some(value) = value {
                self.assign(signature, dim, value.into(), Origin::Bound)?;
            }
        }
        for &(name, value) in named {
            let Some(dim) = signature.dims.iter().position(|dim| dim.name == name) else {
                return Err(complaints::no_such_dim(signature, name));
            };
            self.assign(signature, dim, value.into(), Origin::Named)?;
        }
        Ok(())
    }

    #[inline]
    pub fn values(&self) -> &[i64] {
        &self.values
    }

    #[inline]
    pub fn known(&self, dim: usize) -> Option<(i64, Origin)> {
        (self.values[dim] != UNKNOWN).then(|| (self.values[dim], self.origins[dim]))
    }

    #[inline]
    pub fn batches(&self) -> &[Batch] {
        &self.batches
    }

    #[inline]
    pub fn batch(&self, dim: usize) -> Option<&Batch> {
        self.batches.iter().find(|batch| batch.dim == dim)
    }

    /// The size of a declared axis whose dims are known.
    pub fn evaluate(&self, axis: &Size) -> Option<i128> {
        axis.evaluate(&|dim| self.values[dim])
    }

    /// Broadcasts an input's leading axes into its batch. An `Out` only shapes a batch that no
    /// input has.
    #[inline]
    pub fn join_batch(&mut self, signature: &Signature, operand: &Operand) -> Result<()> {
        let Some(dim) = operand.batch else { return Ok(()) };
        let (leading, parameter) = (operand.leading(), operand.parameter);
        let Some(batch) = self.batches.iter_mut().find(|batch| batch.dim == dim) else {
            self.batches.push(Batch { dim, shape: leading.iter().copied().collect(), parameter });
            return Ok(());
        };
        if operand.role == Role::Out || leading.iter().eq(&batch.shape) {
            return Ok(());
        }
        let Some(shape) = broadcast(&batch.shape, leading) else {
            return Err(complaints::no_broadcast(signature, operand, batch));
        };
        if shape != batch.shape {
            *batch = Batch { dim, shape, parameter };
        }
        Ok(())
    }

    /// Gives each batch dim the product of its axes.
    #[inline]
    pub fn close_batches(&mut self, signature: &Signature) -> Result<()> {
        for index in 0..self.batches.len() {
            let Batch { dim, ref shape, parameter } = self.batches[index];
            let product = shape.iter().fold(1usize, |product, &size| product.saturating_mul(size));
            self.assign(signature, dim, product as i128, Origin::Parameter(parameter as u32))?;
        }
        Ok(())
    }

    /// Solves every declared axis that has one unknown dim, until none is left.
    #[inline]
    pub fn solve<'s, 'a: 's>(
        &mut self,
        signature: &Signature,
        operands: impl Iterator<Item = Operand<'s, 'a>> + Clone,
    ) -> Result<()> {
        let mut unsolved_before = usize::MAX;
        loop {
            let mut unsolved = 0;
            for operand in operands.clone() {
                let sizes = &operand.view.shape()[operand.leading().len()..];
                for (axis, &size) in operand.declared.iter().zip(sizes) {
                    unsolved += usize::from(!self.solve_axis(signature, &operand, axis, size)?);
                }
            }
            if unsolved == 0 || unsolved == unsolved_before {
                return Ok(());
            }
            unsolved_before = unsolved;
        }
    }

    /// Makes `axis` equal `size`. Returns false if too many of its dims are still unknown.
    #[inline]
    fn solve_axis(
        &mut self,
        signature: &Signature,
        operand: &Operand,
        axis: &Size,
        size: usize,
    ) -> Result<bool> {
        if !axis.compounds.is_empty() {
            return self.solve_compound(signature, operand, axis, size);
        }
        let mut rest = size as i128 - i128::from(axis.constant);
        let mut unknown = None;
        for &(dim, factor) in &axis.terms {
            match self.values[dim] {
                UNKNOWN if unknown.is_some() => return Ok(false),
                UNKNOWN => unknown = Some((dim, i128::from(factor))),
                value => rest -= i128::from(factor) * i128::from(value),
            }
        }
        let solution = match unknown {
            None if rest == 0 => return Ok(true),
            None => None,
            Some((dim, 1)) => Some((dim, rest)),
            Some((dim, factor)) => (rest % factor == 0).then(|| (dim, rest / factor)),
        };
        let Some((dim, value @ 0..)) = solution else {
            return Err(complaints::wrong_axis(signature, self, operand, axis, size));
        };
        self.assign(signature, dim, value, Origin::Parameter(operand.parameter as u32))?;
        Ok(true)
    }

    /// As [`Self::solve_axis`]. It also returns false if several values of the one unknown dim fit.
    #[cold]
    fn solve_compound(
        &mut self,
        signature: &Signature,
        operand: &Operand,
        axis: &Size,
        size: usize,
    ) -> Result<bool> {
        let unknown: Vec<usize> =
            axis.dims().into_iter().filter(|&dim| self.known(dim).is_none()).collect();
        let with = |value| axis.evaluate(&|dim| self.known(dim).map_or(value, |(known, _)| known));
        let wrong = || complaints::wrong_axis(signature, self, operand, axis, size);
        let dim = match unknown[..] {
            [] if with(0) == Some(size as i128) => return Ok(true),
            [] => return Err(wrong()),
            [dim] if never_falls(axis, dim) => dim,
            _ => return Ok(false),
        };
        // By bisection, the least value at which the axis reaches a length.
        let least_for = |length: i128| {
            let (mut low, mut high) = (0, limits::DIM + 1);
            while low < high {
                let middle = low.midpoint(high);
                (low, high) = if with(middle).is_some_and(|found| found < length) {
                    (middle + 1, high)
                } else {
                    (low, middle)
                };
            }
            low
        };
        let (first, end) = (least_for(size as i128), least_for(size as i128 + 1));
        match end - first {
            0 => Err(wrong()),
            1 => self
                .assign(signature, dim, first.into(), Origin::Parameter(operand.parameter as u32))
                .map(|()| true),
            _ => Ok(false),
        }
    }

    #[inline]
    fn assign(
        &mut self,
        signature: &Signature,
        dim: usize,
        value: i128,
        origin: Origin,
    ) -> Result<()> {
        if !(0..=limits::DIM.into()).contains(&value) {
            return Err(complaints::dim_out_of_range(signature, dim, value, origin));
        }
        match self.known(dim) {
            None => (self.values[dim], self.origins[dim]) = (value as i64, origin),
            Some((known, _)) if known == value as i64 => {}
            Some(known) => {
                return Err(complaints::dim_conflict(
                    signature,
                    dim,
                    known,
                    (value as i64, origin),
                ));
            }
        }
        Ok(())
    }
}

/// Whether `size` is sure not to fall as `dim` rises.
fn never_falls(size: &Size, dim: usize) -> bool {
    fn is_nonnegative(size: &Size) -> bool {
        size.constant >= 0
            && size.terms.iter().all(|&(_, by)| by > 0)
            && size
                .compounds
                .iter()
                .all(|(compound, by)| *by > 0 && compound.sides.iter().all(is_nonnegative))
    }
    let has_it = |side: &Size| side.dims().contains(&dim);
    size.terms.iter().all(|&(each, by)| each != dim || by > 0)
        && size.compounds.iter().all(|(Compound { op, sides: [a, b] }, by)| {
            let keeps_order = match op {
                SizeOp::Mul => {
                    (!has_it(a) || is_nonnegative(b)) && (!has_it(b) || is_nonnegative(a))
                }
                SizeOp::Div => !has_it(b),
                SizeOp::Min | SizeOp::Max => true,
            };
            !has_it(a) && !has_it(b)
                || *by > 0 && keeps_order && never_falls(a, dim) && never_falls(b, dim)
        })
}

/// NumPy's rule for two shapes.
fn broadcast(left: &[usize], right: &[usize]) -> Option<Shape> {
    let (long, short) = if left.len() >= right.len() { (left, right) } else { (right, left) };
    let mut shape: Shape = long.iter().copied().collect();
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *size == 1 {
            *size = other;
        } else if other != 1 && other != *size {
            return None;
        }
    }
    Some(shape)
}
