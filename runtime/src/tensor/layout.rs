//! Shapes and strides, checked once so that later arithmetic on them cannot overflow.

use crate::{Error, Result};
use arrayvec::ArrayVec;
use std::fmt;
use std::ops::Range;
use tilex_abi::DType;
use tilex_abi::limits::RANK;

/// The sizes of a tensor's axes.
pub type Shape = ArrayVec<usize, RANK>;

/// Where a tensor's elements lie, relative to its first.
#[derive(Clone, Copy)]
pub struct Layout {
    shape: [usize; RANK],
    strides: [isize; RANK],
    len: usize,
    rank: u8,
    dtype: DType,
    dense: bool,
}

impl Layout {
    /// Row-major with no gaps.
    #[inline]
    pub fn dense(dtype: DType, shape: &[usize]) -> Result<Self> {
        let mut layout = Self::scalar(dtype);
        layout.give_axes(shape, None).map(|()| layout)
    }

    #[inline]
    pub fn strided(dtype: DType, shape: &[usize], strides: &[isize]) -> Result<Self> {
        let mut layout = Self::scalar(dtype);
        layout.give_axes(shape, Some(strides)).map(|()| layout)
    }

    #[inline]
    pub(super) fn scalar(dtype: DType) -> Self {
        Self { shape: [1; RANK], strides: [0; RANK], len: 1, rank: 0, dtype, dense: true }
    }

    /// Turns a scalar's layout into a tensor's. It works in place, as copies of a layout would take
    /// a good part of a small call's time.
    #[inline]
    pub(super) fn give_axes(&mut self, shape: &[usize], strides: Option<&[isize]>) -> Result<()> {
        if shape.len() > RANK {
            return Err(too_many_axes(shape.len()));
        }
        self.rank = shape.len() as u8;
        let mut stride = 1usize;
        for (axis, &size) in shape.iter().enumerate().rev() {
            self.shape[axis] = size;
            self.strides[axis] = stride as isize;
            self.len = self.len.wrapping_mul(size);
            stride = stride.saturating_mul(size.max(1));
        }
        if stride.saturating_mul(self.dtype.size()) > isize::MAX as usize {
            return Err(too_large(self.dtype, shape));
        }
        strides.map_or(Ok(()), |strides| self.give_strides(shape, strides))
    }

    #[inline]
    fn give_strides(&mut self, shape: &[usize], strides: &[isize]) -> Result<()> {
        if strides.len() != shape.len() {
            return Err(Error::Value(format!(
                "shape {shape:?} needs one stride for each axis, not {strides:?}"
            )));
        }
        if self.len == 0 {
            return Ok(());
        }
        let mut span = 1usize;
        for (axis, (&size, &stride)) in shape.iter().zip(strides).enumerate() {
            if size > 1 {
                self.dense &= self.strides[axis] == stride;
                self.strides[axis] = stride;
                span = span.saturating_add(stride.unsigned_abs().saturating_mul(size - 1));
            }
        }
        if span.saturating_mul(self.dtype.size()) > isize::MAX as usize {
            return Err(Error::Value(format!(
                "shape {shape:?} with strides {strides:?} reaches past the end of memory"
            )));
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        let is_same_axis =
            |at| (self.shape[at], self.strides[at]) == (other.shape[at], other.strides[at]);
        (self.rank, self.dtype) == (other.rank, other.dtype)
            && (0..self.rank.into()).all(is_same_axis)
    }

    /// Column-major with no gaps.
    pub fn fortran(dtype: DType, shape: &[usize]) -> Result<Self> {
        let reversed: Vec<usize> = shape.iter().rev().copied().collect();
        let mut strides = Self::dense(dtype, &reversed)?.strides().to_vec();
        strides.reverse();
        Self::strided(dtype, shape, &strides)
    }

    /// The same places in the same row-major order under another shape, if strides can give that.
    pub fn reshape(&self, shape: &[usize]) -> Option<Self> {
        let dense = Self::dense(self.dtype, shape).ok().filter(|dense| dense.len == self.len)?;
        if self.dense {
            return Some(dense);
        }
        let (mut strides, mut axes) = ([0; RANK], self.axes().rev().filter(|&(size, _)| size > 1));
        // What is left of the run of evenly spaced elements that the next axis is cut from.
        let (mut left, mut step) = (1usize, 0isize);
        for (axis, &size) in shape.iter().enumerate().rev() {
            while !left.is_multiple_of(size) {
                let (more, stride) = axes.next()?;
                if left > 1 && step.checked_mul(left as isize) != Some(stride) {
                    return None;
                }
                (left, step) = (left * more, if left > 1 { step } else { stride });
            }
            strides[axis] = step;
            (left, step) = (left / size, step.wrapping_mul(size as isize));
        }
        Self::strided(self.dtype, shape, &strides[..shape.len()]).ok()
    }

    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape[..self.rank.into()]
    }

    /// An axis of size 1, and any axis of an empty tensor, has the stride that a dense one would.
    #[inline]
    pub fn strides(&self) -> &[isize] {
        &self.strides[..self.rank.into()]
    }

    /// Each axis's size and stride.
    #[inline]
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> {
        self.shape().iter().copied().zip(self.strides().iter().copied())
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// The size of a dense copy.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.len * self.dtype.size()
    }

    #[inline]
    pub fn is_dense(&self) -> bool {
        self.dense
    }

    /// The least range of element offsets that holds every element.
    #[inline]
    pub fn reach(&self) -> Range<isize> {
        if self.dense {
            return 0..self.len as isize;
        }
        self.axes().fold(0..1, |reach, (size, stride)| {
            let travel = (size as isize - 1) * stride;
            reach.start + travel.min(0)..reach.end + travel.max(0)
        })
    }
}

impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?} with strides {:?}", self.dtype, self.shape(), self.strides())
    }
}

#[cold]
fn too_many_axes(rank: usize) -> Error {
    Error::Value(format!("a tensor has {rank} axes, past the limit of {RANK}; merge some of them"))
}

#[cold]
fn too_large(dtype: DType, shape: &[usize]) -> Error {
    Error::Memory(format!("a tensor {dtype}{shape:?} is too large to address"))
}
