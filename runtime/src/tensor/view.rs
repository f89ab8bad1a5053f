//! A borrowed, strided window on someone else's elements.
#![allow(unsafe_code)]

use super::{Element, Layout};
use crate::{Error, Result};
use std::cell::Cell;
use std::marker::PhantomData;
use tilex_abi::DType;
use tilex_abi::limits::RANK;

/// A borrowed tensor. Strides count elements, and may be zero or negative.
///
/// A view behaves like a `&[Cell<T>]`: it can be copied, copies may overlap, any copy of a
/// writable view can write, and none can leave its thread.
#[derive(Clone, Copy, Debug)]
pub struct View<'a> {
    first: *mut u8,
    layout: Layout,
    writable: bool,
    borrow: PhantomData<&'a [Cell<u8>]>,
}

impl<'a> View<'a> {
    /// A read-only, row-major view of all of `data`.
    #[inline]
    pub fn new<T: Element>(data: &'a [T], shape: &[usize]) -> Result<Self> {
        let layout = covering::<T>(data.len(), shape)?;
        // SAFETY: the layout covers exactly `data`, which nobody can write during `'a`.
        Ok(unsafe { Self::from_layout(data.as_ptr().cast_mut().cast(), layout, false) })
    }

    /// A writable, row-major view of all of `data`.
    #[inline]
    pub fn new_mut<T: Element>(data: &'a mut [T], shape: &[usize]) -> Result<Self> {
        Self::from_cells(Cell::from_mut(data).as_slice_of_cells(), shape)
    }

    /// A writable, row-major view of all of `data`, which other views may share.
    #[inline]
    pub fn from_cells<T: Element>(data: &'a [Cell<T>], shape: &[usize]) -> Result<Self> {
        let layout = covering::<T>(data.len(), shape)?;
        // SAFETY: the layout covers exactly `data`, and cells are shared within one thread only.
        Ok(unsafe { Self::from_layout(data.as_ptr().cast_mut().cast(), layout, true) })
    }

    /// A view of foreign memory, whose element at index zero is at `first`. No `strides` means
    /// row-major.
    ///
    /// # Safety
    /// During `'a` every element must be readable, and writable if `writable`. No other thread may
    /// write an element, nor read one that is writable, and Rust may hold no `&mut` to an element,
    /// nor a `&` to one that is writable.
    #[inline]
    pub unsafe fn from_raw(
        first: *mut u8,
        dtype: DType,
        shape: &[usize],
        strides: Option<&[isize]>,
        writable: bool,
    ) -> Result<Self> {
        let mut view = Self { first, layout: Layout::scalar(dtype), writable, borrow: PhantomData };
        view.layout.give_axes(shape, strides)?;
        if view.layout.len() != 0 && first.addr() & (dtype.size() - 1) != 0 {
            return Err(Error::Value(format!(
                "{dtype} data must be aligned to {} bytes; pass a copy of the tensor",
                dtype.size()
            )));
        }
        Ok(view)
    }

    /// # Safety
    /// As for [`from_raw`](Self::from_raw), and `first` is aligned unless the view is empty.
    #[inline]
    pub(crate) unsafe fn from_layout(first: *mut u8, layout: Layout, writable: bool) -> Self {
        Self { first, layout, writable, borrow: PhantomData }
    }

    /// Another view of this dense view's elements, which starts `offset` elements in.
    pub fn restride(&self, offset: usize, shape: &[usize], strides: &[isize]) -> Result<Self> {
        // The gaps in a strided view may be someone else's.
        if !self.is_dense() {
            return Err(Error::Value(
                "only a row-major view can take new strides; start from the whole buffer".into(),
            ));
        }
        let layout = Layout::strided(self.dtype(), shape, strides)?;
        if layout.len() == 0 {
            return Ok(Self { layout, ..*self });
        }
        let reach = layout.reach();
        let end = offset.saturating_add(reach.end.unsigned_abs());
        if offset < reach.start.unsigned_abs() || end > self.len() {
            return Err(Error::Value(format!(
                "shape {shape:?} with strides {strides:?} at offset {offset} reaches outside a \
                 buffer of {} elements",
                self.len()
            )));
        }
        Ok(Self { first: self.first.wrapping_add(offset * self.dtype().size()), layout, ..*self })
    }

    /// This view stretched to `shape` by NumPy's rules.
    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        let own = self.shape();
        let fits = |(&own, &size): (&usize, &usize)| own == size || own == 1;
        if own.len() > shape.len() || !own.iter().rev().zip(shape.iter().rev()).all(fits) {
            return Err(Error::Value(format!("shape {own:?} does not broadcast to {shape:?}")));
        }
        let rank = Layout::dense(self.dtype(), shape)?.shape().len();
        let strides = &mut [0; RANK][..rank];
        for (stretched, (size, stride)) in strides.iter_mut().rev().zip(self.layout.axes().rev()) {
            *stretched = if size == 1 { 0 } else { stride };
        }
        Ok(Self { layout: Layout::strided(self.dtype(), shape, strides)?, ..*self })
    }

    /// The same elements in the same row-major order under another shape, if strides can give that.
    pub fn reshape(&self, shape: &[usize]) -> Option<Self> {
        Some(Self { layout: self.layout.reshape(shape)?, ..*self })
    }

    /// The first `shape` positions along each axis, if the view has them.
    pub fn corner(&self, shape: &[usize]) -> Option<Self> {
        let layout = Layout::strided(self.dtype(), shape, self.strides()).ok()?;
        let fits = shape.iter().zip(self.shape()).all(|(size, own)| size <= own);
        fits.then_some(Self { layout, ..*self })
    }

    /// This view with an axis of size 1 before `axis`.
    pub(crate) fn with_unit_axis(&self, axis: usize) -> Result<Self> {
        let (mut shape, mut strides) = (self.shape().to_vec(), self.strides().to_vec());
        shape.insert(axis, 1);
        strides.insert(axis, 0);
        Ok(Self { layout: Layout::strided(self.dtype(), &shape, &strides)?, ..*self })
    }

    /// This view with each axis that only repeats itself cut to size 1.
    pub(crate) fn without_repeats(&self) -> Result<Self> {
        let cut = |(size, stride)| if stride == 0 { 1 } else { size };
        let shape: super::Shape = self.layout.axes().map(cut).collect();
        Ok(Self { layout: Layout::strided(self.dtype(), &shape, self.strides())?, ..*self })
    }

    #[inline]
    pub fn dtype(&self) -> DType {
        self.layout.dtype()
    }

    #[inline]
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// An axis of size 1, and any axis of an empty view, has the stride that a dense one would.
    #[inline]
    pub fn strides(&self) -> &[isize] {
        self.layout.strides()
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.layout.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether it is row-major with no gaps.
    #[inline]
    pub fn is_dense(&self) -> bool {
        self.layout.is_dense()
    }

    #[inline]
    pub fn is_writable(&self) -> bool {
        self.writable
    }

    /// The address of the element at index zero.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.first
    }

    #[inline]
    pub(crate) fn layout(&self) -> &Layout {
        &self.layout
    }
}

/// The dense layout of `shape`, if it has `len` elements.
#[inline]
fn covering<T: Element>(len: usize, shape: &[usize]) -> Result<Layout> {
    let layout = Layout::dense(T::DTYPE, shape)?;
    if layout.len() != len {
        return Err(Error::Value(format!(
            "shape {shape:?} has {} elements, but the data has {len}",
            layout.len()
        )));
    }
    Ok(layout)
}
