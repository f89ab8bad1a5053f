//! Copies between a view and dense, row-major memory.
#![allow(unsafe_code)]

use super::{Element, Layout, Tensor, View};
use crate::{Error, Result};
use std::fs::File;
use std::io::{self, Write};
use std::{ptr, slice};
use tilex_abi::DType;

impl View<'_> {
    /// The elements' bytes in row-major order.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = filled_vec(self.layout().bytes())?;
        // SAFETY: `bytes` is new and as long as a dense copy.
        unsafe { self.gather(bytes.as_mut_ptr()) };
        Ok(bytes)
    }

    /// The elements in row-major order.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        if T::DTYPE != self.dtype() {
            return Err(Error::Type(format!("the tensor is {}, not {}", self.dtype(), T::DTYPE)));
        }
        let mut elements = filled_vec::<T>(self.len())?;
        let bytes = elements.as_mut_ptr().cast::<u8>();
        // SAFETY: `elements` is new and as long as a dense copy. Any bits make a `T` unless it is
        // `bool`, whose bytes are put right before anything reads them as such.
        unsafe {
            self.gather(bytes);
            if T::DTYPE == DType::Bool {
                let flags = slice::from_raw_parts_mut(bytes, self.len());
                flags.iter_mut().for_each(|flag| *flag = u8::from(*flag != 0));
            }
        }
        Ok(elements)
    }

    /// A dense copy.
    pub fn to_tensor(&self) -> Result<Tensor> {
        let mut tensor = Tensor::zeros(self.dtype(), self.shape())?;
        // SAFETY: `tensor` is new, dense and of this shape.
        unsafe { self.gather(tensor.view_mut()?.as_ptr()) };
        Ok(tensor)
    }

    /// Overwrites the elements with `bytes`, in row-major order. A `bool` is stored as 0 or 1.
    pub fn write_bytes(&self, bytes: &[u8]) -> Result<()> {
        if !self.is_writable() {
            return Err(Error::Value("cannot write to a read-only view".into()));
        }
        if bytes.len() != self.layout().bytes() {
            let (dtype, shape, len) = (self.dtype(), self.shape(), bytes.len());
            return Err(Error::Value(format!("{len} bytes do not fill a tensor {dtype}{shape:?}")));
        }
        let is_bool = self.dtype() == DType::Bool;
        for_each_run(self.layout(), |strided, dense, len| {
            let run = &bytes[dense..dense + len];
            // SAFETY: the run consists of this view's elements, which are writable and so lie
            // apart from `bytes`.
            unsafe {
                let target = self.as_ptr().offset(strided);
                if is_bool {
                    (0..len).for_each(|index| target.add(index).write(u8::from(run[index] != 0)));
                } else {
                    ptr::copy_nonoverlapping(run.as_ptr(), target, len);
                }
            }
        });
        Ok(())
    }

    /// Appends the elements to `file` in row-major order.
    pub(crate) fn write_to(&self, file: &mut File) -> io::Result<()> {
        if self.is_empty() || !self.is_dense() {
            return file.write_all(&self.to_bytes().map_err(io::Error::other)?);
        }
        // SAFETY: these bytes are exactly the elements, and only this thread may write them.
        file.write_all(unsafe { slice::from_raw_parts(self.as_ptr(), self.layout().bytes()) })
    }

    /// # Safety
    /// `target` has room for a dense copy and lies apart from this view.
    unsafe fn gather(&self, target: *mut u8) {
        for_each_run(self.layout(), |strided, dense, len| {
            // SAFETY: the run consists of this view's elements; the caller vouches for `target`.
            unsafe {
                ptr::copy_nonoverlapping(self.as_ptr().offset(strided), target.add(dense), len)
            }
        });
    }
}

fn filled_vec<T: Element>(len: usize) -> Result<Vec<T>> {
    let mut elements = Vec::new();
    elements.try_reserve_exact(len).map_err(|_| {
        Error::Memory(format!("out of memory: cannot allocate {} bytes", len * size_of::<T>()))
    })?;
    elements.resize(len, T::default());
    Ok(elements)
}

/// Calls `visit(offset in the view, offset in a dense copy, length)`, all in bytes, for each run of
/// adjacent elements in row-major order.
fn for_each_run(layout: &Layout, mut visit: impl FnMut(isize, usize, usize)) {
    let (shape, strides, element) = (layout.shape(), layout.strides(), layout.dtype().size());
    let (mut outer_axes, mut run) = (shape.len(), 1);
    while outer_axes > 0 && shape[outer_axes - 1] > 0 && strides[outer_axes - 1] == run as isize {
        outer_axes -= 1;
        run *= shape[outer_axes];
    }
    let mut index = [0; tilex_abi::limits::RANK];
    let mut offset = 0;
    for dense in (0..layout.len()).step_by(run) {
        visit(offset * element as isize, dense * element, run * element);
        for axis in (0..outer_axes).rev() {
            if index[axis] + 1 < shape[axis] {
                index[axis] += 1;
                offset += strides[axis];
                break;
            }
            offset -= std::mem::take(&mut index[axis]) as isize * strides[axis];
        }
    }
}
