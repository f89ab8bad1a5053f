//! Borrows the memory of arrays for the length of one call, and allocates its outputs.
#![allow(unsafe_code)]

mod dlpack;
mod numpy;
mod torch;

use crate::failure::{Outcome, refuse};
use once_cell::race::OnceBox;
use pyo3::prelude::*;
use pyo3::types::PyString;
use smallvec::SmallVec;
use std::cell::{Cell, OnceCell, RefCell};
use tilex::{DType, ErrorKind, View};
use torch::{Model, Torch};

type Object<'py> = Bound<'py, PyAny>;

/// Each dtype as NumPy and torch call it.
const DTYPES: [(DType, &str); 10] = [
    (DType::F32, "float32"),
    (DType::BF16, "bfloat16"),
    (DType::F16, "float16"),
    (DType::F64, "float64"),
    (DType::I64, "int64"),
    (DType::I32, "int32"),
    (DType::I16, "int16"),
    (DType::I8, "int8"),
    (DType::U8, "uint8"),
    (DType::Bool, "bool"),
];

/// Where an array's elements are. Strides count elements.
struct Memory<'a> {
    first: *mut u8,
    dtype: DType,
    shape: &'a [usize],
    strides: Option<&'a [isize]>,
    is_writable: bool,
}

pub struct Loans<'py> {
    py: Python<'py>,
    /// What must outlive the views, besides the arguments themselves.
    owners: RefCell<SmallVec<[Object<'py>; 2]>>,
    /// The first torch tensor, if it comes before any other array. Outputs are made like it.
    model: OnceCell<Option<Model<'py>>>,
    written_tensors: RefCell<Vec<Object<'py>>>,
    elements: Cell<usize>,
}

impl<'py> Loans<'py> {
    #[inline]
    pub fn new(py: Python<'py>) -> Self {
        let (owners, model, written_tensors, elements) = Default::default();
        Self { py, owners, model, written_tensors, elements }
    }

    /// Of all the arrays so far.
    pub fn elements(&self) -> usize {
        self.elements.get()
    }

    #[inline]
    pub fn lend<'a>(
        &'a self,
        name: &str,
        array: &'a Object<'py>,
        writes: bool,
    ) -> Outcome<View<'a>> {
        if !numpy::is_plain_array(array)? {
            if let Some(torch) = Torch::of(array)? {
                let view = torch.lend(self, name, array, writes)?;
                self.model.get_or_init(|| {
                    Some(Model { torch, tensor: array.clone(), dtype: view.dtype() })
                });
                if writes {
                    self.written_tensors.borrow_mut().push(array.clone());
                }
                return Ok(view);
            }
            if !numpy::is_array(array)? {
                self.model.get_or_init(|| None);
                return dlpack::lend(self, name, array, writes);
            }
        }
        self.model.get_or_init(|| None);
        numpy::lend(self, name, array, writes)
    }

    pub fn allocate(
        &self,
        name: &str,
        dtype: DType,
        shape: &[usize],
    ) -> Outcome<(Object<'py>, View<'_>)> {
        let (array, view);
        match self.model.get().and_then(Option::as_ref) {
            Some(model) => {
                array = model.allocate(name, dtype, shape)?;
                view = model.torch.lend_unchecked(self, name, &array, true)?;
            }
            None => {
                array = numpy::allocate(self.py, name, dtype, shape)?;
                view = numpy::lend(self, name, &array, true)?;
            }
        }
        self.keep(array.clone());
        Ok((array, view))
    }

    /// Lets autograd notice that tensors which it has saved were changed.
    #[inline]
    pub fn announce_writes(&self) -> PyResult<()> {
        self.written_tensors.borrow().iter().try_for_each(torch::announce_write)
    }

    fn keep(&self, owner: Object<'py>) {
        self.owners.borrow_mut().push(owner);
    }

    /// # Safety
    /// `memory` describes an array that is an argument of the call, or that is [kept](Self::keep).
    #[inline]
    unsafe fn view(&self, name: &str, memory: Memory, writes: bool) -> Outcome<View<'_>> {
        let Memory { first, dtype, shape, strides, is_writable } = memory;
        let elements = shape.iter().fold(1usize, |product, &size| product.saturating_mul(size));
        if writes && !is_writable {
            let message =
                format!("`{name}` is read-only, and the kernel writes to it; pass a copy");
            return refuse(ErrorKind::Value, message);
        }
        if first.is_null() && elements > 0 {
            let message = format!("`{name}` has no memory of its own; pass a plain tensor");
            return refuse(ErrorKind::Value, message);
        }
        self.elements.set(self.elements.get().saturating_add(elements));
        // SAFETY: the array lives as long as `self`, and its library vouches for the description.
        // As with any array library, Python code must not change it from another thread meanwhile.
        let view = unsafe { View::from_raw_parts(first, dtype, shape, strides, writes) };
        view.or_else(|error| refuse(error.kind(), format!("`{name}`: {error}")))
    }
}

pub fn type_name(object: &Object) -> String {
    object.get_type().fully_qualified_name().map_or("this".into(), |name| format!("a `{name}`"))
}

fn refuse_dtype<T>(name: &str, dtype: impl std::fmt::Display) -> Outcome<T> {
    let known = DTYPES.map(|(_, name)| name).join(", ");
    refuse(ErrorKind::Type, format!("`{name}` has the dtype {dtype}; convert it to one of {known}"))
}

/// What is needed of a library, if the program has imported it. tilex imports neither by itself.
#[inline]
fn if_imported<'c, T>(
    cell: &'c OnceBox<T>,
    name: &Bound<PyString>,
    gather: impl FnOnce(&Object) -> PyResult<T>,
) -> PyResult<Option<&'c T>> {
    if let Some(found) = cell.get() {
        return Ok(Some(found));
    }
    let modules = name.py().import("sys")?.getattr("modules")?;
    match modules.get_item(name) {
        Ok(module) if !module.is_none() => {
            // Importing waits for another thread that is in the middle of it.
            cell.get_or_try_init(|| gather(&name.py().import(name)?.into_any()).map(Box::new))
                .map(Some)
        }
        _ => Ok(None),
    }
}
