//! Any array that speaks DLPack 0.x or 1.x. The structures are those of `dlpack.h`.
#![allow(unsafe_code)]

use super::{Loans, Memory, Object, Permission, refuse_dtype, type_name};
use crate::failure::{Outcome, refuse};
use pyo3::exceptions::PyTypeError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;
use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::slice;
use tilex::{DType, ErrorKind, View};

const MAJOR_VERSION: u32 = 1;
/// The CPU's memory: ordinary, or pinned by CUDA or by ROCm.
const HOST_DEVICES: [i32; 3] = [1, 3, 11];
const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;

/// Also the start of the unversioned `DLManagedTensor`.
#[repr(C)]
struct Tensor {
    data: *mut u8,
    device: [i32; 2],
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const usize,
    strides: *const isize,
    byte_offset: usize,
}

#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context_and_deleter: [*const c_void; 2],
    flags: u64,
    tensor: Tensor,
}

type Describe = unsafe extern "C" fn(*mut ffi::PyObject, *mut Tensor) -> c_int;

#[repr(C)]
struct ExchangeTable {
    version: [u32; 2],
    previous: *const c_void,
    managed_functions: [*const c_void; 3],
    describe: Option<Describe>,
}

/// A class's C function that describes its instances, which spares a capsule for each.
pub struct Exchange(Describe);

/// The contents of `object`, if it is a capsule called `name`.
fn contents<T>(object: &Object, name: &CStr) -> Option<*const T> {
    // SAFETY: both take any object, and the first promises that the second succeeds.
    unsafe {
        (ffi::PyCapsule_IsValid(object.as_ptr(), name.as_ptr()) != 0)
            .then(|| ffi::PyCapsule_GetPointer(object.as_ptr(), name.as_ptr()).cast_const().cast())
    }
}

impl Exchange {
    pub fn of(class: &Object) -> PyResult<Option<Self>> {
        let capsule = class.getattr_opt("__dlpack_c_exchange_api__")?;
        let table = capsule.and_then(|it| contents::<ExchangeTable>(&it, c"dlpack_exchange_api"));
        // SAFETY: such a table lasts as long as the process, and its version gives the rest's layout.
        let describe = |table: *const ExchangeTable| unsafe {
            if (*table).version[0] == MAJOR_VERSION { (*table).describe } else { None }
        };
        Ok(table.and_then(describe).map(Self))
    }

    /// `array` is an instance of the class, and outlives `loans` or is kept by it.
    pub fn lend<'a>(
        &self,
        loans: &'a Loans,
        name: &str,
        array: &Object,
        storage: &Range<usize>,
        writes: bool,
    ) -> Outcome<View<'a>> {
        let mut tensor = MaybeUninit::zeroed();
        // SAFETY: the function takes any instance, with the GIL held.
        if unsafe { self.0(array.as_ptr(), tensor.as_mut_ptr()) } != 0 {
            return refuse_export(name, PyErr::fetch(array.py()), array.py());
        }
        // SAFETY: it has been filled in, and holds until Python code next runs.
        unsafe { tensor.assume_init_ref().view(loans, name, Permission::Within(storage), writes) }
    }
}

/// `storage` is that of a torch tensor.
pub fn lend<'a, 'py>(
    loans: &'a Loans<'py>,
    name: &str,
    array: &Object<'py>,
    storage: Option<&Range<usize>>,
    writes: bool,
) -> Outcome<View<'a>> {
    let py = array.py();
    let Some(export) = array.getattr_opt("__dlpack__")? else {
        let message = format!(
            "`{name}` takes a NumPy array, a torch tensor or another array with DLPack, not {}",
            type_name(array)
        );
        return refuse(ErrorKind::Type, message);
    };
    if let Some(device) = array.getattr_opt("__dlpack_device__")? {
        require_cpu(name, device.call0()?.get_item(0)?.extract()?)?;
    }
    let keywords = [("max_version", (MAJOR_VERSION, 0))].into_py_dict(py)?;
    let capsule = match export.call((), Some(&keywords)) {
        Err(error) if error.is_instance_of::<PyTypeError>(py) => export.call0(),
        capsule => capsule,
    };
    let capsule = capsule.or_else(|error| refuse_export(name, error, py))?;
    // It is borrowed and not consumed, so it frees its tensor itself when the call ends.
    loans.keep(capsule.clone());
    let access = |stated| storage.map_or(stated, Permission::Within);
    // SAFETY: the capsule's name says what it holds, and the version gives the rest's layout.
    unsafe {
        if let Some(versioned) = contents::<Versioned>(&capsule, c"dltensor_versioned")
            && (*versioned).version[0] == MAJOR_VERSION
        {
            let is_writable = (*versioned).flags & (READ_ONLY | IS_COPIED) == 0;
            return (*versioned).tensor.view(
                loans,
                name,
                access(Permission::of(is_writable)),
                writes,
            );
        }
        if let Some(tensor) = contents::<Tensor>(&capsule, c"dltensor") {
            return (*tensor).view(loans, name, access(Permission::Unstated), writes);
        }
    }
    refuse(ErrorKind::Type, format!("`{name}` gives no capsule of DLPack 0 or 1; convert it"))
}

pub fn refuse_export<T>(name: &str, error: PyErr, py: Python) -> Outcome<T> {
    let why = error.value(py).to_string();
    let why = why.lines().next().unwrap_or_default();
    refuse(ErrorKind::Type, format!("`{name}` cannot share its memory ({why}); pass a dense array"))
}

fn require_cpu(name: &str, device: i32) -> Outcome<()> {
    if HOST_DEVICES.contains(&device) {
        return Ok(());
    }
    let message = format!("`{name}` is on another device (DLPack's {device}); copy it to the CPU");
    refuse(ErrorKind::Value, message)
}

impl Tensor {
    /// As NumPy, `ml_dtypes` and torch spell it.
    #[cold]
    fn dtype_name(&self) -> String {
        /// From the code 7 on.
        const SMALL_FLOATS: [&str; 11] = [
            "e3m4",
            "e4m3",
            "e4m3b11fnuz",
            "e4m3fn",
            "e4m3fnuz",
            "e5m2",
            "e5m2fnuz",
            "e8m0fnu",
            "e2m3fn",
            "e3m2fn",
            "e2m1fn",
        ];
        let Self { code, bits, lanes, .. } = *self;
        let element = match code {
            0 => format!("int{bits}"),
            1 => format!("uint{bits}"),
            2 => format!("float{bits}"),
            3 => "opaque handle".into(),
            4 => format!("bfloat{bits}"),
            5 => format!("complex{bits}"),
            6 if bits == 8 => "bool".into(),
            6 => format!("bool{bits}"),
            7..=17 => format!("float{bits}_{}", SMALL_FLOATS[usize::from(code - 7)]),
            _ => format!("number {code} of DLPack, with {bits} bits"),
        };
        if lanes == 1 { element } else { format!("{element}_x{lanes}") }
    }

    /// # Safety
    /// As for [`Loans::view`].
    unsafe fn view<'a>(
        &self,
        loans: &'a Loans,
        name: &str,
        access: Permission,
        writes: bool,
    ) -> Outcome<View<'a>> {
        require_cpu(name, self.device[0])?;
        let dtype = match (self.code, self.bits, self.lanes) {
            (0, 8, 1) => DType::I8,
            (0, 16, 1) => DType::I16,
            (0, 32, 1) => DType::I32,
            (0, 64, 1) => DType::I64,
            (1, 8, 1) => DType::U8,
            (1, 16, 1) => DType::U16,
            (1, 32, 1) => DType::U32,
            (1, 64, 1) => DType::U64,
            (2, 16, 1) => DType::F16,
            (2, 32, 1) => DType::F32,
            (2, 64, 1) => DType::F64,
            (4, 16, 1) => DType::BF16,
            (6, 8, 1) => DType::Bool,
            (10, 8, 1) => DType::F8E4M3,
            (12, 8, 1) => DType::F8E5M2,
            _ => return refuse_dtype(name, self.dtype_name()),
        };
        let rank = usize::try_from(self.rank).unwrap_or(0);
        // SAFETY: where there is an axis, the shape has an entry for each, and so do any strides.
        let (shape, strides) = unsafe {
            let has_strides = rank > 0 && !self.strides.is_null();
            let shape = if rank > 0 { slice::from_raw_parts(self.shape, rank) } else { &[] };
            (shape, has_strides.then(|| slice::from_raw_parts(self.strides, rank)))
        };
        let offset = if self.data.is_null() { 0 } else { self.byte_offset };
        let first = self.data.wrapping_add(offset);
        // SAFETY: the caller makes the same promise.
        unsafe { loans.view(name, Memory { first, dtype, shape, strides, access }, writes) }
    }
}
