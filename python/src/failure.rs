//! Turns errors into the package's exceptions.

use pyo3::prelude::*;
use tilex::ErrorKind;

pub type Outcome<T> = Result<T, Failure>;

pub enum Failure {
    Tilex(tilex::Error),
    Refusal(ErrorKind, String),
    Python(PyErr),
}

impl From<tilex::Error> for Failure {
    fn from(error: tilex::Error) -> Self {
        Self::Tilex(error)
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

#[cold]
pub fn refuse<T>(kind: ErrorKind, message: String) -> Outcome<T> {
    Err(Failure::Refusal(kind, message))
}

impl Failure {
    #[cold]
    pub fn raise(self, py: Python) -> PyErr {
        self.raise_for(&py.None().into_bound(py))
    }

    /// `kernel` knows where its source came from.
    #[cold]
    pub fn raise_for(self, kernel: &Bound<PyAny>) -> PyErr {
        let (kind, message) = match self {
            Self::Python(error) => return error,
            Self::Tilex(error) => (error.kind(), error.to_string()),
            Self::Refusal(kind, message) => (kind, message),
        };
        let errors = kernel.py().import("tilex._errors");
        let arguments = (format!("{kind:?}"), message, kernel);
        let exception = errors.and_then(|errors| errors.call_method1("make", arguments));
        exception.map_or_else(|error| error, PyErr::from_value)
    }
}
