//! torch tensors. Their memory comes through DLPack, and this adds what only torch knows.

use super::dlpack::{self, Exchange};
use super::rule::Rule;
use super::{DTYPES, Loans, Object, if_imported, name};
use crate::failure::{Outcome, refuse};
use once_cell::race::OnceBox;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyTuple};
use std::ops::Range;
use tilex::{DType, ErrorKind, View};

pub struct Torch {
    tensor: Py<PyAny>,
    pub rule: Rule,
    increment_version: Py<PyAny>,
    /// In the order of [`DTYPES`].
    dtypes: Vec<Py<PyAny>>,
    exchange: Option<Exchange>,
}

impl Torch {
    /// `None` unless `object` is a torch tensor.
    #[inline]
    pub fn of(object: &Object) -> PyResult<Option<&'static Self>> {
        static TORCH: OnceBox<Torch> = OnceBox::new();
        let py = object.py();
        let torch = if_imported(&TORCH, name!(py, "torch"), |module| {
            let get = |name| module.getattr(name).map(Bound::unbind);
            let graph = module.getattr("autograd")?.getattr("graph")?;
            Ok(Self {
                tensor: get("Tensor")?,
                rule: Rule::new(module)?,
                increment_version: graph.getattr("increment_version")?.unbind(),
                dtypes: DTYPES.iter().map(|&(_, name)| get(name)).collect::<PyResult<_>>()?,
                exchange: Exchange::of(&module.getattr("Tensor")?)?,
            })
        })?;
        match torch {
            Some(torch) if object.is_instance(torch.tensor.bind(py))? => Ok(Some(torch)),
            _ => Ok(None),
        }
    }

    /// Applies the [`Rule`] to an argument, and gives the addresses of its storage.
    pub fn admit(&self, loans: &Loans, name: &str, tensor: &Object) -> Outcome<Range<usize>> {
        if !loans.is_admitted.replace(true) {
            self.rule.admit_call(tensor.py())?;
        }
        self.rule.admit(name, tensor)
    }

    pub fn lend<'a, 'py>(
        &self,
        loans: &'a Loans<'py>,
        name: &str,
        tensor: &Object<'py>,
        writes: bool,
    ) -> Outcome<View<'a>> {
        let storage = self.admit(loans, name, tensor)?;
        if tensor.call_method0(name!(tensor.py(), "is_neg"))?.is_truthy()? {
            let message = format!("`{name}` is a negated view; pass `{name}.resolve_neg()`");
            return refuse(ErrorKind::Value, message);
        }
        self.lend_within(loans, name, tensor, &storage, writes)
    }

    /// For a tensor that [`Model::allocate`] made, whose storage was sized to fit it.
    pub fn lend_new<'a, 'py>(
        &self,
        loans: &'a Loans<'py>,
        name: &str,
        tensor: &Object<'py>,
    ) -> Outcome<View<'a>> {
        self.lend_within(loans, name, tensor, &(1..usize::MAX), true)
    }

    fn lend_within<'a, 'py>(
        &self,
        loans: &'a Loans<'py>,
        name: &str,
        tensor: &Object<'py>,
        storage: &Range<usize>,
        writes: bool,
    ) -> Outcome<View<'a>> {
        let view = match &self.exchange {
            Some(exchange) => exchange.lend(loans, name, tensor, storage, writes),
            // `__dlpack__` refuses a tensor that requires grad, even under `no_grad`.
            None => {
                let detached = tensor.call_method0(name!(tensor.py(), "detach"))?;
                dlpack::lend(loans, name, &detached, Some(storage), writes)
            }
        };
        if view.is_err() {
            self.rule.explain_failure(name, tensor)?;
        }
        view
    }
}

/// A tensor that outputs are made like. They are on its device, whatever the default one is.
pub struct Model<'py> {
    pub torch: &'static Torch,
    pub tensor: Object<'py>,
    pub dtype: DType,
}

impl<'py> Model<'py> {
    pub fn allocate(
        &self,
        name: &str,
        dtype: DType,
        shape: &[usize],
        order: Option<&[usize]>,
    ) -> Outcome<Object<'py>> {
        let py = self.tensor.py();
        let position = DTYPES.iter().position(|&(each, _)| each == dtype).expect("all are there");
        let keywords = [(name!(py, "dtype"), &self.torch.dtypes[position])];
        let keywords = (dtype != self.dtype).then(|| keywords.into_py_dict(py)).transpose()?;
        // torch reads separate sizes quicker than a tuple of them.
        let sizes = PyTuple::new(py, shape)?;
        let (method, arguments) = match order {
            Some(order) => {
                let (mut strides, mut packed) = (vec![0; shape.len()], 1);
                for &axis in order.iter().rev() {
                    (strides[axis], packed) = (packed, packed * shape[axis]);
                }
                (name!(py, "new_empty_strided"), (sizes, strides).into_pyobject(py)?)
            }
            None if shape.is_empty() => (name!(py, "new_empty"), PyTuple::new(py, [sizes])?),
            None => (name!(py, "new_empty"), sizes),
        };
        self.tensor.call_method(method, arguments, keywords.as_ref()).or_else(|error| {
            refuse(ErrorKind::Memory, format!("cannot allocate `{name}`: {}", error.value(py)))
        })
    }
}

pub fn announce_write(tensor: &Object) -> PyResult<()> {
    let torch = Torch::of(tensor)?.expect("it is a tensor");
    torch.increment_version.bind(tensor.py()).call1((tensor,)).map(drop)
}
