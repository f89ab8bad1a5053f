//! Owned tensors, and their files.

use crate::{DType, Element, Error, Result, View};
use std::fmt;
use std::path::Path;
use tilex_runtime::{self as runtime, files};

/// A tensor that owns its elements. It prints as its [`View`] does.
pub struct Tensor(pub(crate) runtime::Tensor);

impl Tensor {
    /// A row-major tensor of zeros.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        runtime::Tensor::zeros(dtype.to_abi(), shape).map(Self).map_err(Error::runtime)
    }

    /// Reads a `.npy` file, or the tensor called `name` in a safetensors file, a `.npz` file or a
    /// sharded checkpoint's `.index.json`. A file with one tensor needs no name.
    ///
    /// The file is mapped, so one tensor of a large checkpoint costs only itself. While the tensor
    /// lives, the file may be replaced or deleted, but must not be changed in place.
    pub fn load(path: impl AsRef<Path>, name: Option<&str>) -> Result<Self> {
        files::read(path.as_ref(), name).map(Self).map_err(Error::runtime)
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        DType::from_abi(self.0.dtype())
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    /// A read-only view.
    pub fn view(&self) -> View<'_> {
        View(self.0.view())
    }

    /// A writable view. A tensor that lies in a file is first copied, so the file never changes.
    pub fn view_mut(&mut self) -> Result<View<'_>> {
        self.0.view_mut().map(View).map_err(Error::runtime)
    }

    /// The elements, without a copy. `T` must match the dtype. A tensor loaded from a file in
    /// Fortran order is not a slice; use [`to_vec`](Self::to_vec).
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        self.0.as_slice().map_err(Error::runtime)
    }

    /// A copy of the elements, in row-major order. `T` must match the dtype.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.view().to_vec()
    }
}

impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.view(), f)
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Writes named tensors to a `.safetensors` file, or one tensor, without its name, to a `.npy`
/// file. The file appears whole or not at all, and replaces any old one that may be written to.
pub fn save(path: impl AsRef<Path>, tensors: &[(&str, View)]) -> Result<()> {
    let tensors: Vec<_> = tensors.iter().map(|&(name, view)| (name, view.0)).collect();
    files::write(path.as_ref(), &tensors).map_err(Error::runtime)
}
