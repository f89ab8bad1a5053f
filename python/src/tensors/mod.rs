//! Borrows the memory of arrays for the length of one call, and allocates its outputs.
#![allow(unsafe_code)]

mod dlpack;
mod memory;
mod numpy;
mod rule;
mod torch;

pub use numpy::set_up as set_up_numpy;

use crate::failure::{Outcome, refuse};
use crate::fork::name;
use memory::{Memory, Permission};
use once_cell::race::OnceBox;
use pyo3::prelude::*;
use pyo3::types::PyString;
use smallvec::SmallVec;
use std::cell::{Cell, OnceCell, RefCell};
use tilex::{DType, ErrorKind, View};
use torch::{Model, Torch};

type Object<'py> = Bound<'py, PyAny>;

/// Each dtype as NumPy and torch call it.
const DTYPES: [(DType, &str); 15] = [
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
    (DType::U16, "uint16"),
    (DType::U32, "uint32"),
    (DType::U64, "uint64"),
    (DType::F8E4M3, "float8_e4m3fn"),
    (DType::F8E5M2, "float8_e5m2"),
];

pub struct Loans<'py> {
    py: Python<'py>,
    /// What must outlive the views, besides the arguments themselves.
    owners: RefCell<SmallVec<[Object<'py>; 2]>>,
    /// The first torch tensor, if it comes before any other array. Outputs are made like it.
    model: OnceCell<Option<Model<'py>>>,
    written_tensors: RefCell<Vec<Object<'py>>>,
    /// Aligned copies of inputs.
    copies: RefCell<Vec<Vec<u64>>>,
    elements: Cell<usize>,
    /// Whether the rule for torch tensors has been applied to the call as a whole.
    is_admitted: Cell<bool>,
}

impl<'py> Loans<'py> {
    #[inline]
    pub fn new(py: Python<'py>) -> Self {
        let (owners, model, written_tensors, copies, elements, is_admitted) = Default::default();
        Self { py, owners, model, written_tensors, copies, elements, is_admitted }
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
                return dlpack::lend(self, name, array, None, writes);
            }
        }
        self.model.get_or_init(|| None);
        numpy::lend(self, name, array, writes)
    }

    /// A torch tensor, and as one axis all of its storage from its first element to its last.
    pub fn lend_span<'a>(
        &'a self,
        tensor: &'a Object<'py>,
        writes: bool,
    ) -> Outcome<[View<'a>; 2]> {
        // Whatever traces a compiled graph sees it from outside, as one call.
        self.is_admitted.set(true);
        let name = "a tensor of the graph";
        let Some(torch) = Torch::of(tensor)? else {
            return refuse(ErrorKind::Type, format!("{name} is {}", type_name(tensor)));
        };
        let copies = self.copies.borrow().len();
        let view = torch.lend(self, name, tensor, writes)?;
        if copies < self.copies.borrow().len() || view.strides().iter().any(|&stride| stride < 0) {
            return refuse(
                ErrorKind::Value,
                format!("{name} is misaligned or runs backwards; clone it"),
            );
        }
        let reaches = view
            .shape()
            .iter()
            .zip(view.strides())
            .map(|(&length, &stride)| Some(length.checked_sub(1)? * stride as usize));
        let length = reaches.sum::<Option<usize>>().map_or(0, |last| last + 1);
        // SAFETY: both ends were found to lie in the tensor's storage, which is one allocation.
        let span = unsafe {
            View::from_raw_parts(view.as_ptr().cast_mut(), view.dtype(), &[length], None, writes)
        };
        Ok([view, span?])
    }

    /// For an array with no axes, before its `item` is taken. It may be on any device.
    pub fn admit_scalar(&self, name: &str, array: &Object) -> Outcome<()> {
        let Some(torch) = Torch::of(array)? else { return Ok(()) };
        let storage = torch.admit(self, name, array)?;
        let size: usize = array.call_method0("element_size")?.extract()?;
        let offset: usize = array.call_method0("storage_offset")?.extract()?;
        if (offset + 1) * size > storage.len() {
            torch.rule.explain_failure(name, array)?;
            return memory::refuse_missing(name);
        }
        Ok(())
    }

    pub fn allocate(
        &self,
        name: &str,
        dtype: DType,
        shape: &[usize],
        order: Option<&[usize]>,
    ) -> Outcome<(Object<'py>, View<'_>)> {
        let (array, view);
        match self.model.get().and_then(Option::as_ref) {
            Some(model) => {
                array = model.allocate(name, dtype, shape, order)?;
                view = model.torch.lend_new(self, name, &array)?;
            }
            None => {
                array = match order {
                    Some(order) => numpy::allocate_permuted(self.py, name, dtype, shape, order)?,
                    None => numpy::allocate(self.py, name, dtype, shape)?,
                };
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
        let elements = memory.elements();
        memory.check(name, elements, writes)?;
        let Memory { mut first, dtype, shape, mut strides, .. } = memory;
        if first.addr() & (dtype.size() - 1) != 0 && elements > 0 {
            // SAFETY: the caller vouches for the description.
            let mut copy = unsafe { memory.aligned_copy(name, writes)? };
            (first, strides) = (copy.as_mut_ptr().cast(), None);
            self.copies.borrow_mut().push(copy);
        }
        self.elements.set(self.elements.get().saturating_add(elements));
        // SAFETY: the array lives as long as `self`, and its library vouches for the description.
        // As with any array library, Python code must not change it from another thread meanwhile.
        let view = unsafe { View::from_raw_parts(first, dtype, shape, strides, writes) };
        view.or_else(|error| refuse(error.kind(), format!("`{name}`: {error}")))
    }
}

/// See [`rule::Rule::admit_operands`].
pub fn admit_operands(operands: &[(String, Object)]) -> Outcome<()> {
    match operands.first().map(|(_, tensor)| Torch::of(tensor)).transpose()?.flatten() {
        Some(torch) => torch.rule.admit_operands(operands),
        None => Ok(()),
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
