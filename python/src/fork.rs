//! Keeps Python's `fork` from catching another thread in the middle of some one-time set-up.
//!
//! pyo3's cells stay locked while their thread waits for the GIL, which a thread that forks is
//! holding. So this crate has none of its own, and those inside pyo3 and `numpy` are filled before
//! each fork.

use crate::tensors;
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;

/// An interned string, like that of `pyo3::intern!` but with no lock.
macro_rules! name {
    ($py:expr, $text:literal) => {{
        use ::pyo3::types::PyString;
        static NAME: ::once_cell::race::OnceBox<Py<PyString>> = ::once_cell::race::OnceBox::new();
        NAME.get_or_init(|| Box::new(PyString::intern($py, $text).unbind())).bind($py)
    }};
}
pub(crate) use name;

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    let py = module.py();
    let hooks = [("before", wrap_pyfunction!(finish_set_up, module)?)].into_py_dict(py)?;
    py.import("os")?.call_method("register_at_fork", (), Some(&hooks)).map(drop)
}

#[pyfunction]
fn finish_set_up(py: Python) -> PyResult<()> {
    let none = py.None().into_bound(py);
    // pyo3 has cells for naming a type, and for fetching an exception.
    tensors::type_name(&none);
    none.getattr_opt("absent")?;
    tensors::set_up_numpy(py)
}
