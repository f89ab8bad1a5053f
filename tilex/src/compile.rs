//! The way from elaborated XIR to machine code.

use crate::{Error, Result};
use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use tilex_runtime::with_default_floats;
use tilex_xir::ir::{Kernel, Param};
use tilex_xir::{transform, verify};

/// Passes recurse as deep as the source nests, and a caller's thread may have little stack.
const STACK_BYTES: usize = 64 << 20;

/// Cuts a kernel into phases, with these pairs of parameters in place.
pub fn phases(kernel: &Kernel, in_place: &[(usize, usize)]) -> Result<Kernel> {
    const PASS: &str = "the split into phases";
    let pairs: Vec<_> =
        in_place.iter().map(|&(input, output)| (param(input), param(output))).collect();
    verified(PASS, pass(PASS, || transform::phases(kernel, &pairs))?)
}

pub fn param(position: usize) -> Param {
    Param::from_u32(position as u32)
}

/// Blames `maker` for a kernel that breaks the IR's rules.
pub fn verified(maker: &str, kernel: Kernel) -> Result<Kernel> {
    match pass("the verifier", || verify(&kernel))? {
        Ok(()) => Ok(kernel),
        Err(errors) => Err(Error::internal(maker, &errors[0])),
    }
}

/// Runs part of the compiler with room on the stack and the default floating-point mode, which
/// constant folding relies on. A panic becomes an error that names the part.
pub fn pass<T>(name: &str, work: impl FnOnce() -> T) -> Result<T> {
    let guarded = || panic::catch_unwind(AssertUnwindSafe(|| with_default_floats(work)));
    stacker::maybe_grow(STACK_BYTES / 2, STACK_BYTES, guarded)
        .map_err(|payload| Error::internal(name, panic_message(&*payload)))
}

fn panic_message(payload: &(dyn Any + Send)) -> &str {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    formatted.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("it panicked")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    #[test]
    fn a_panic_becomes_an_error_that_names_the_pass() {
        let error = pass("the example", || panic!("lane {} is lost", std::hint::black_box(3)));
        let error: Error = error.map(|()| ()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Internal);
        assert!(error.to_string().starts_with("internal error in the example: lane 3 is lost"));
    }
}
