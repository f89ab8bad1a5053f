//! Borrowed tensors.
#![allow(unsafe_code)]

use crate::{DType, Element, Error, Result, Tensor};
use std::cell::Cell;
use std::fmt;
use tilex_abi::Scalar;
use tilex_runtime as runtime;

/// A borrowed tensor of up to 8 axes. Strides count elements, and may be zero or negative.
///
/// A view behaves like a `&[Cell<T>]`: copies of it may overlap, any copy of a writable view can be
/// an output, and none can leave its thread. It prints as its dtype, shape and first values.
#[derive(Clone, Copy)]
pub struct View<'a>(pub(crate) runtime::View<'a>);

impl<'a> View<'a> {
    /// A read-only, row-major view of all of `data`.
    #[inline]
    pub fn new<T: Element>(data: &'a [T], shape: &[usize]) -> Result<Self> {
        Self::wrap(runtime::View::new(data, shape))
    }

    /// A writable, row-major view of all of `data`.
    #[inline]
    pub fn new_mut<T: Element>(data: &'a mut [T], shape: &[usize]) -> Result<Self> {
        Self::wrap(runtime::View::new_mut(data, shape))
    }

    /// A writable, row-major view of all of `data`, which other views may overlap.
    #[inline]
    pub fn from_cells<T: Element>(data: &'a [Cell<T>], shape: &[usize]) -> Result<Self> {
        Self::wrap(runtime::View::from_cells(data, shape))
    }

    /// A view of memory that another language or library owns. `first` is the element at index
    /// zero. No `strides` means row-major. A misaligned `first` is an error.
    ///
    /// # Safety
    /// During `'a` every element must be readable, and writable if `writable`. No other thread may
    /// write an element, nor read one that is writable. Rust may hold no `&mut` to an element, nor
    /// a `&` to one that is writable.
    #[inline]
    pub unsafe fn from_raw_parts(
        first: *mut u8,
        dtype: DType,
        shape: &[usize],
        strides: Option<&[isize]>,
        writable: bool,
    ) -> Result<Self> {
        // SAFETY: the caller makes the same promise.
        Self::wrap(unsafe {
            runtime::View::from_raw(first, dtype.to_abi(), shape, strides, writable)
        })
    }

    /// Another view of this row-major view's elements, which starts `offset` elements in.
    ///
    /// ```
    /// let whole = tilex::View::new(&[1, 2, 3, 4, 5, 6], &[2, 3])?;
    /// let transposed = whole.strided(0, &[3, 2], &[1, 3])?;
    /// assert_eq!(transposed.to_vec::<i32>()?, [1, 4, 2, 5, 3, 6]);
    /// # Ok::<(), tilex::Error>(())
    /// ```
    pub fn strided(&self, offset: usize, shape: &[usize], strides: &[isize]) -> Result<Self> {
        Self::wrap(self.0.restride(offset, shape, strides))
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        DType::from_abi(self.0.dtype())
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    /// The elements from one position to the next, on each axis.
    pub fn strides(&self) -> &[isize] {
        self.0.strides()
    }

    /// The address of the element at index zero.
    pub fn as_ptr(&self) -> *const u8 {
        self.0.as_ptr()
    }

    /// A copy of the elements, in row-major order. `T` must match the dtype.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.0.to_vec().map_err(Error::runtime)
    }

    /// The elements' little-endian bytes, in row-major order.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.0.to_bytes().map_err(Error::runtime)
    }

    /// A row-major copy.
    pub fn to_tensor(&self) -> Result<Tensor> {
        self.0.to_tensor().map(Tensor).map_err(Error::runtime)
    }

    #[inline]
    fn wrap(view: runtime::Result<runtime::View<'a>>) -> Result<Self> {
        view.map(Self).map_err(Error::runtime)
    }

    /// The element at a row-major position.
    fn element(&self, position: usize) -> Scalar {
        assert!(position < self.0.len());
        let (mut rest, mut offset) = (position, 0);
        for (&size, &stride) in self.0.shape().iter().zip(self.0.strides()).rev() {
            offset += (rest % size) as isize * stride;
            rest /= size;
        }
        let (mut bytes, size) = ([0; 8], self.dtype().size());
        // SAFETY: each index is within its axis, so these are the bytes of one of the elements.
        unsafe { self.0.as_ptr().offset(offset * size as isize).copy_to(bytes.as_mut_ptr(), size) };
        Scalar::from_bits(self.0.dtype(), u64::from_le_bytes(bytes))
    }
}

impl fmt::Display for View<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 8;
        let first = (0..self.0.len().min(SHOWN)).map(|position| self.element(position));
        let more = if self.0.len() > SHOWN { ", ..." } else { "" };
        write!(f, "{}{:?} = [{}{more}]", self.dtype(), self.shape(), crate::wording::list(first))
    }
}

impl fmt::Debug for View<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
