//! `tilex._native`: passes Python's arrays to the `tilex` crate, without copies.

mod arguments;
mod failure;
mod fork;
mod graph;
mod kernel;
mod tensors;

use pyo3::prelude::*;

// Arrays are read with no lock but the GIL, so a free-threaded Python has to turn it on.
#[pymodule(gil_used = true)]
mod _native {
    use super::*;
    use crate::failure::Failure;
    use std::ffi::OsString;

    #[pymodule_export]
    use crate::kernel::Compiled;

    #[pymodule_export]
    use crate::graph::{Graph, plan_graph};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        // Python's own `print` reaches a notebook's cell, and whatever has replaced `sys.stdout`.
        tilex::set_printer(|line| {
            Python::attach(|py| {
                let _ = py
                    .import("builtins")
                    .and_then(|builtins| builtins.call_method1("print", (line,)));
            })
        });
        crate::fork::register(module)
    }

    /// Refuses the tensors of a registered operator, by name, if PyTorch would get its result wrong.
    #[pyfunction]
    fn admit_operands(py: Python, operands: Vec<(String, Bound<PyAny>)>) -> PyResult<()> {
        crate::tensors::admit_operands(&operands).map_err(|failure| failure.raise(py))
    }

    /// The names of the library's kernels.
    #[pyfunction]
    fn library() -> Vec<String> {
        tilex::library()
    }

    /// The names of the kernels in a text.
    #[pyfunction]
    fn parse(py: Python, file: &str, code: &str) -> PyResult<Vec<String>> {
        let kernels = tilex::Source::text(file, code).kernels();
        kernels.map_err(|error| Failure::from(error).raise(py))
    }

    /// A source file's text, read as the command line reads it.
    #[pyfunction]
    fn read(py: Python, path: OsString) -> PyResult<String> {
        let source = tilex::Source::file(path).map_err(|error| Failure::from(error).raise(py))?;
        Ok(source.code().into())
    }

    /// Runs the `tilex` command, and gives its exit status.
    #[pyfunction]
    fn command(py: Python, words: Vec<OsString>) -> u8 {
        py.detach(|| tilex::cli::main(words))
    }
}
