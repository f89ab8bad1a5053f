//! Calls an archived object or library, as `docs/bundle.md` lays down.
//!
//! Nothing here can know what the code does. Each function's caller accepts that it may do anything.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_void};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use tilex_abi::{DType, Query, limits};
use tilex_audit::{Slot, Tensor};
use tilex_runtime::Code;
use tilex_runtime::files::Scratch;

/// # Safety
/// See the module's comment.
pub unsafe fn run_object(
    object: &[u8],
    slots: &[Slot],
    phases: usize,
    tensors: &mut [Tensor],
) -> Result<(), String> {
    let code = Code::load(object).map_err(|error| format!("does not load: {error}"))?;
    let mut addresses = tensors.iter_mut().map(|tensor| tensor.address() as i64);
    let word = |slot: &Slot| match *slot {
        Slot::Word(word) => word,
        Slot::Address(_) => addresses.next().expect("the slots name the tensors in order"),
    };
    let slots: Vec<i64> = slots.iter().map(word).collect();
    let mut answer = vec![0; Query::len(phases)];
    // SAFETY: the caller's promise.
    unsafe { code.query_entry()(slots.as_ptr(), 1, answer.as_mut_ptr()) };
    let mut shared = Workspace::new(answer[Query::SHARED_BYTES] as u64)?;
    let mut local = Workspace::new(answer[Query::LOCAL_BYTES] as u64)?;
    let (shared, local) = (shared.address(), local.address());
    for phase in 0..phases {
        let items = answer[Query::items(phase)];
        if items > 0 {
            // SAFETY: the caller's promise.
            let status =
                unsafe { code.run_entry()(slots.as_ptr(), shared, local, phase as i64, 0, items) };
            succeeded(status)?;
        }
    }
    Ok(())
}

/// The loader needs a path, and the bundle's own file could change after it was checked.
pub fn copy_library(library: &[u8]) -> Result<Scratch, String> {
    let copy = Scratch::file(&std::env::temp_dir(), 0o600);
    let explain = |cause| format!("cannot be copied for loading ({cause}); set TMPDIR");
    copy.and_then(|(copy, mut file)| file.write_all(library).map(|()| copy)).map_err(explain)
}

/// # Safety
/// See the module's comment.
pub unsafe fn run_library(
    path: &Path,
    open_dims: &[i64],
    tensors: &mut [Tensor],
) -> Result<(), String> {
    let path = CString::new(path.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
    // SAFETY: the path ends in a NUL, and the caller's promise covers the library's initialisers.
    let library = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) };
    if library.is_null() {
        // SAFETY: after a failure, this is a string.
        let cause = unsafe { CStr::from_ptr(libc::dlerror()) };
        return Err(format!("does not load: {}", cause.to_string_lossy()));
    }
    let find = |name: &CStr| {
        // SAFETY: the library is open, and the name ends in a NUL.
        let symbol = unsafe { libc::dlsym(library, name.as_ptr()) };
        if symbol.is_null() { Err(format!("has no symbol {name:?}")) } else { Ok(symbol) }
    };
    let (kernel, size) = (find(c"kernel")?, find(c"kernel_workspace_bytes")?);
    let dims = || open_dims.iter().map(|&size| size as usize);
    // SAFETY: the caller's promise.
    let bytes = unsafe { call(size, dims().chain([1])) }?;
    let mut workspace = Workspace::new(bytes as u64)?;
    let addresses = tensors.iter_mut().map(|tensor| tensor.address() as usize);
    let words = addresses.chain(dims()).chain([workspace.address() as usize]);
    // SAFETY: the caller's promise.
    succeeded(unsafe { call(kernel, words) }? as i32)
}

/// Calls a function of any number of 64-bit words. On every supported system the caller removes the
/// arguments, so those past the function's own do no harm.
///
/// # Safety
/// See the module's comment.
unsafe fn call(
    function: *mut c_void,
    mut words: impl Iterator<Item = usize>,
) -> Result<usize, String> {
    macro_rules! call_with {
        ($($name:ident)*) => {{
            type Function = unsafe extern "C" fn($($name: usize),*) -> usize;
            $(let $name = words.next().unwrap_or(0);)*
            if words.next().is_some() {
                return Err("has more than the 25 tensors and dims that a replay can pass".into());
            }
            // SAFETY: the caller's promise.
            Ok(unsafe { std::mem::transmute::<*mut c_void, Function>(function)($($name),*) })
        }};
    }
    call_with!(a b c d e f g h i j k l m n o p q r s t u v w x y z)
}

fn succeeded(status: i32) -> Result<(), String> {
    if status == 0 { Ok(()) } else { Err(format!("returned the error code {status}")) }
}

struct Workspace(tilex_runtime::Tensor);

impl Workspace {
    fn new(bytes: u64) -> Result<Self, String> {
        // A library's workspace holds both the shared and the local one.
        if bytes > 2 * limits::TEMPORARY_BYTES {
            return Err(format!("asks for {bytes} bytes of workspace, which no kernel may"));
        }
        let bytes = (bytes as usize).max(4096);
        let memory = tilex_runtime::Tensor::zeros(DType::U8, &[bytes]);
        memory.map(Self).map_err(|error| format!("has no workspace: {error}"))
    }

    fn address(&mut self) -> *mut u8 {
        self.0.view_mut().expect("a tensor on the heap is writable").as_ptr()
    }
}
