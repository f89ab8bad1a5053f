//! NumPy arrays, through NumPy's C interface.
#![allow(unsafe_code)]

use super::{DTYPES, Loans, Memory, Object, Permission, if_imported, name, refuse_dtype};
use crate::failure::{Outcome, refuse};
use numpy::npyffi::{_PyArray_GET_ITEM_DATA, NPY_ARRAY_WRITEABLE};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use once_cell::race::OnceBox;
use pyo3::prelude::*;
use pyo3::types::{PyTuple, PyType};
use smallvec::SmallVec;
use tilex::{DType, ErrorKind, View};

struct NumPy {
    array: Py<PyType>,
    scalar: Py<PyAny>,
    as_array: Py<PyAny>,
    empty: Py<PyAny>,
    /// In the order of [`DTYPES`]. Those that only `ml_dtypes` adds stay names.
    dtypes: Vec<Py<PyAny>>,
}

#[inline]
fn imported(py: Python) -> PyResult<Option<&'static NumPy>> {
    static NUMPY: OnceBox<NumPy> = OnceBox::new();
    if_imported(&NUMPY, name!(py, "numpy"), |module| {
        let get = |name| module.getattr(name).map(Bound::unbind);
        let dtype = |&(dtype, name): &(DType, &str)| match dtype {
            DType::BF16 | DType::F8E4M3 | DType::F8E5M2 => {
                Ok(name.into_pyobject(py)?.into_any().unbind())
            }
            _ => module.call_method1("dtype", (name,)).map(Bound::unbind),
        };
        Ok(NumPy {
            array: module.getattr("ndarray")?.cast_into()?.unbind(),
            scalar: get("generic")?,
            as_array: get("asarray")?,
            empty: get("empty")?,
            dtypes: DTYPES.iter().map(dtype).collect::<PyResult<_>>()?,
        })
    })
}

/// Has the `numpy` crate find NumPy's C interface and its version now, if NumPy is imported.
pub fn set_up(py: Python) -> PyResult<()> {
    if let Some(numpy) = imported(py)? {
        let array = numpy.empty.bind(py).call1((0,))?;
        dtype_of(&array.cast::<PyUntypedArray>()?.dtype())?;
    }
    Ok(())
}

#[inline]
pub fn is_plain_array(object: &Object) -> PyResult<bool> {
    Ok(imported(object.py())?
        .is_some_and(|numpy| object.get_type_ptr().cast() == numpy.array.as_ptr()))
}

/// Subclasses and NumPy's scalars count too.
pub fn is_array(object: &Object) -> PyResult<bool> {
    let (py, class) = (object.py(), object.get_type());
    let Some(numpy) = imported(py)? else { return Ok(false) };
    Ok(class.is_subclass(numpy.array.bind(py))? || class.is_subclass(numpy.scalar.bind(py))?)
}

/// `object` [is an array](is_array), and outlives `loans` or is kept by it.
#[inline]
pub fn lend<'a, 'py>(
    loans: &'a Loans<'py>,
    name: &str,
    object: &Object<'py>,
    writes: bool,
) -> Outcome<View<'a>> {
    let Ok(array) = object.cast::<PyUntypedArray>() else {
        return lend_copy(loans, name, object, writes, "a scalar");
    };
    if !object.is_exact_instance_of::<PyUntypedArray>() && object.hasattr("filled")? {
        let message = format!("`{name}` is a masked array; pass `{name}.filled(VALUE)`");
        return refuse(ErrorKind::Type, message);
    }
    let description = array.dtype();
    let Some(dtype) = dtype_of(&description)? else { return refuse_dtype(name, description) };
    // SAFETY: it is an array, and nothing changes it while this thread holds the GIL.
    let fields = unsafe { &*_PyArray_GET_ITEM_DATA(array.as_array_ptr()) };
    let (first, flags) = (fields.data, fields.flags);
    let (shift, mut spread) = (dtype.size().trailing_zeros(), first as isize);
    let in_elements = |(&bytes, &size): (&isize, &usize)| {
        spread |= if size > 1 { bytes } else { 0 };
        bytes >> shift
    };
    let strides: SmallVec<[isize; 8]> =
        array.strides().iter().zip(array.shape()).map(in_elements).collect();
    if description.is_native_byteorder() == Some(false) {
        return lend_copy(loans, name, object, writes, "in a foreign byte order");
    }
    if spread.trailing_zeros() < shift {
        return lend_copy(loans, name, object, writes, "not aligned");
    }
    let (shape, access) = (array.shape(), Permission::of(flags & NPY_ARRAY_WRITEABLE != 0));
    let memory = Memory { first: first.cast(), dtype, shape, strides: Some(&strides), access };
    // SAFETY: it describes `object`.
    unsafe { loans.view(name, memory, writes) }
}

#[cold]
#[inline(never)]
fn lend_copy<'a, 'py>(
    loans: &'a Loans<'py>,
    name: &str,
    object: &Object<'py>,
    writes: bool,
    flaw: &str,
) -> Outcome<View<'a>> {
    if writes {
        let message = format!("`{name}` is {flaw}, so it cannot be written; pass a plain array");
        return refuse(ErrorKind::Value, message);
    }
    let numpy = imported(object.py())?.expect("it made the object");
    let array = numpy.as_array.bind(object.py()).call1((object,))?;
    let native = array.getattr("dtype")?.call_method1("newbyteorder", ("=",))?;
    let copy = array.call_method1("astype", (native,))?;
    loans.keep(copy.clone());
    lend(loans, name, &copy, false)
}

#[inline]
fn dtype_of(description: &Bound<PyArrayDescr>) -> PyResult<Option<DType>> {
    Ok(Some(match (description.kind(), description.itemsize()) {
        (b'f', 4) => DType::F32,
        (b'f', 8) => DType::F64,
        (b'f', 2) => DType::F16,
        (b'i', 8) => DType::I64,
        (b'i', 4) => DType::I32,
        (b'i', 2) => DType::I16,
        (b'i', 1) => DType::I8,
        (b'u', 1) => DType::U8,
        (b'u', 2) => DType::U16,
        (b'u', 4) => DType::U32,
        (b'u', 8) => DType::U64,
        (b'b', 1) => DType::Bool,
        (_, 1) if description.getattr("name")?.eq("float8_e4m3fn")? => DType::F8E4M3,
        (_, 1) if description.getattr("name")?.eq("float8_e5m2")? => DType::F8E5M2,

        (b'V', 2) if description.getattr("name")?.eq("bfloat16")? => DType::BF16,
        _ => return Ok(None),
    }))
}

/// As [`allocate`], with the axes in `order` in memory.
pub fn allocate_permuted<'py>(
    py: Python<'py>,
    name: &str,
    dtype: DType,
    shape: &[usize],
    order: &[usize],
) -> Outcome<Object<'py>> {
    let in_memory: Vec<usize> = order.iter().map(|&axis| shape[axis]).collect();
    let mut inverse: Vec<usize> = (0..order.len()).collect();
    inverse.sort_by_key(|&place| order[place]);
    Ok(allocate(py, name, dtype, &in_memory)?.call_method1("transpose", (inverse,))?)
}

pub fn allocate<'py>(
    py: Python<'py>,
    name: &str,
    dtype: DType,
    shape: &[usize],
) -> Outcome<Object<'py>> {
    let numpy = match imported(py)? {
        None if py.import("numpy").is_ok() => imported(py)?,
        found => found,
    };
    let cannot = |kind, why: String| refuse(kind, format!("cannot allocate `{name}`: {why}"));
    let Some(numpy) = numpy else {
        return cannot(ErrorKind::Type, "NumPy is not installed; install it, or pass `out`".into());
    };
    let position = DTYPES.iter().position(|&(each, _)| each == dtype).expect("all are there");
    match numpy.empty.bind(py).call1((PyTuple::new(py, shape)?, &numpy.dtypes[position])) {
        Ok(array) => Ok(array),
        Err(error) if error.is_instance_of::<pyo3::exceptions::PyTypeError>(py) => {
            let why = "NumPy has no bfloat16; pass torch tensors, or import ml_dtypes";
            cannot(ErrorKind::Type, why.into())
        }
        Err(error) => cannot(ErrorKind::Memory, error.value(py).to_string()),
    }
}
