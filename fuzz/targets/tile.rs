//! Any source gets a diagnostic that renders, or gives kernels that verify before and after `phases`.
#![no_main]

use tilex_abi::{Bindings, DType, Signature};
use tilex_xir::ir::Kernel;
use tilex_xir::{Diagnostic, Module, verify};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let source = String::from_utf8_lossy(bytes);
    let module = match Module::parse(&source) {
        Ok(module) => module,
        Err(diagnostic) => return render(&diagnostic, &source),
    };
    for (index, declaration) in module.kernels().iter().enumerate() {
        match module.elaborate(index, &bindings(&declaration.signature, bytes.len())) {
            Ok(kernel) => {
                assert_verifies(&kernel, "the front end");
                assert_verifies(&tilex_planner::partition::phases(&kernel, &[]), "phases");
            }
            Err(diagnostic) => render(&diagnostic, &source),
        }
    }
});

/// Half of all `choice`s give `f32` and open dims, and the rest mix dtypes and bind some dims. The
/// choice comes from the input's length, so that an input is a plain `.tile` file.
fn bindings(signature: &Signature, choice: usize) -> Bindings {
    const DIMS: [Option<i64>; 7] = [None, Some(0), Some(1), Some(2), None, Some(17), Some(1 << 20)];
    let mut bindings = Bindings::open(signature);
    bindings.dtype_variables.fill(Some(DType::F32));
    if choice % 2 == 1 {
        for (pick, dtype) in (choice / 2..).zip(&mut bindings.dtype_variables) {
            *dtype = Some(DType::ALL[pick % DType::ALL.len()]);
        }
        for (pick, dim) in (choice / 2..).zip(&mut bindings.dims) {
            *dim = DIMS[pick % DIMS.len()];
        }
    }
    bindings
}

fn render(diagnostic: &Diagnostic, source: &str) {
    let text = diagnostic.render("input.tile", source);
    assert!(text.starts_with("error") && text.contains("input.tile"), "{text}");
}

#[track_caller]
fn assert_verifies(kernel: &Kernel, maker: &str) {
    if let Err(errors) = verify(kernel) {
        panic!("{maker} made bad XIR: {errors:?}\n{kernel}");
    }
}
