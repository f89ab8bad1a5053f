//! Tests of the language, from source text to the interpreter's results.

mod cases;
mod files;
mod harness;
mod limits;
mod slices;

use libtest_mimic::{Arguments, Trial};

fn main() {
    let mut trials = cases::trials();
    trials.extend([files::trials(), limits::trials(), slices::trials()].into_iter().flatten());
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

/// A test that fails by panicking.
fn trial(name: impl Into<String>, test: impl FnOnce() + Send + 'static) -> Trial {
    Trial::test(name, || {
        test();
        Ok(())
    })
}
