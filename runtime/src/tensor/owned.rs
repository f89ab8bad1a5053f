//! A tensor that owns its elements, on the heap or in a mapped file.
#![allow(unsafe_code)]

use super::{Buffer, Element, Layout, View};
use crate::{Error, Result};
use memmap2::Mmap;
use tilex_abi::DType;

/// An owned tensor. It is row-major, unless it was read from a file in Fortran order.
#[derive(Debug)]
pub struct Tensor {
    storage: Storage,
    /// Has no gaps, and covers the storage from its start.
    layout: Layout,
}

#[derive(Debug)]
enum Storage {
    Heap(Buffer),
    Mapped { file: Mmap, start: usize },
}

impl Tensor {
    /// Zeros, aligned to 64 bytes. Pages that are never touched cost nothing.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        let layout = Layout::dense(dtype, shape)?;
        Ok(Self { storage: Storage::Heap(Buffer::zeroed(layout.bytes())?), layout })
    }

    /// The tensor stored from byte `start` of `file`, which must hold all of it. It is copied only
    /// if it is unaligned or `big_endian`.
    pub(crate) fn mapped(
        file: Mmap,
        start: usize,
        layout: Layout,
        big_endian: bool,
    ) -> Result<Self> {
        let element = layout.dtype().size();
        assert!(layout.reach() == (0..layout.len() as isize));
        let stored = &file[start..][..layout.bytes()];
        if stored.as_ptr().addr().is_multiple_of(element) && !big_endian {
            return Ok(Self { storage: Storage::Mapped { file, start }, layout });
        }
        let buffer = Buffer::zeroed(stored.len())?;
        // SAFETY: the buffer is new, initialised and of this length.
        let copy = unsafe { std::slice::from_raw_parts_mut(buffer.as_ptr(), stored.len()) };
        copy.copy_from_slice(stored);
        if big_endian {
            copy.chunks_exact_mut(element).for_each(<[u8]>::reverse);
        }
        Ok(Self { storage: Storage::Heap(buffer), layout })
    }

    pub fn dtype(&self) -> DType {
        self.layout.dtype()
    }

    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// A row-major tensor under another shape with as many elements.
    pub fn reshape(self, shape: &[usize]) -> Option<Self> {
        let layout = self.layout.reshape(shape).filter(Layout::is_dense)?;
        Some(Self { layout, ..self })
    }

    /// A read-only view.
    pub fn view(&self) -> View<'_> {
        // SAFETY: the storage is aligned and holds the layout, and writing takes `&mut self`.
        unsafe { View::from_layout(self.first(), self.layout, false) }
    }

    /// A writable view. A tensor that lies in a file is first copied, so the file never changes.
    pub fn view_mut(&mut self) -> Result<View<'_>> {
        if matches!(self.storage, Storage::Mapped { .. }) {
            *self = self.view().to_tensor()?;
        }
        // SAFETY: the storage is on the heap, aligned, holds the layout and is borrowed uniquely.
        Ok(unsafe { View::from_layout(self.first(), self.layout, true) })
    }

    /// The elements of a row-major tensor, without a copy.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        if T::DTYPE != self.dtype() {
            return Err(Error::Type(format!("the tensor is {}, not {}", self.dtype(), T::DTYPE)));
        }
        // SAFETY: the storage holds this many initialised bytes, and writing takes `&mut self`.
        let bytes = unsafe { std::slice::from_raw_parts(self.first(), self.layout.bytes()) };
        if !self.layout.is_dense() || T::DTYPE == DType::Bool && bytes.iter().any(|&flag| flag > 1)
        {
            return Err(Error::Value(
                "the tensor is not stored as a Rust slice would be; copy it with `to_vec`".into(),
            ));
        }
        // SAFETY: the bytes are aligned and each element is a valid `T`.
        Ok(unsafe { std::slice::from_raw_parts(bytes.as_ptr().cast(), self.layout.len()) })
    }

    fn first(&self) -> *mut u8 {
        match &self.storage {
            Storage::Heap(buffer) => buffer.as_ptr(),
            Storage::Mapped { file, start } => file[*start..].as_ptr().cast_mut(),
        }
    }
}
