//! torch tensors. Their memory comes through DLPack, and this adds what only torch knows.

use super::dlpack::{self, Exchange};
use super::{DTYPES, Loans, Object, if_imported};
use crate::failure::{Outcome, refuse};
use once_cell::race::OnceBox;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyTuple};
use tilex::{DType, ErrorKind, View};

pub struct Torch {
    tensor: Py<PyAny>,
    is_grad_enabled: Py<PyAny>,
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
        let torch = if_imported(&TORCH, intern!(py, "torch"), |module| {
            let get = |name| module.getattr(name).map(Bound::unbind);
            let graph = module.getattr("autograd")?.getattr("graph")?;
            Ok(Self {
                tensor: get("Tensor")?,
                is_grad_enabled: get("is_grad_enabled")?,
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

    pub fn lend<'a, 'py>(
        &self,
        loans: &'a Loans<'py>,
        name: &str,
        tensor: &Object<'py>,
        writes: bool,
    ) -> Outcome<View<'a>> {
        let py = tensor.py();
        let requires_grad = tensor.getattr(intern!(py, "requires_grad"))?.is_truthy()?;
        if requires_grad && self.is_grad_enabled.bind(py).call0()?.is_truthy()? {
            let message = format!(
                "`{name}` requires grad, and tilex computes no gradients; pass `{name}.detach()`, \
                 or call under `torch.no_grad()`"
            );
            return refuse(ErrorKind::Value, message);
        }
        if tensor.call_method0(intern!(py, "is_neg"))?.is_truthy()? {
            let message = format!("`{name}` is a negated view; pass `{name}.resolve_neg()`");
            return refuse(ErrorKind::Value, message);
        }
        let view = match requires_grad && self.exchange.is_none() {
            true => self.lend_unchecked(loans, name, &tensor.call_method0("detach")?, writes),
            false => self.lend_unchecked(loans, name, tensor, writes),
        };
        if view.is_err() && !tensor.getattr("is_cpu")?.is_truthy()? {
            let device = tensor.getattr("device")?;
            let message = format!("`{name}` is on the device {device}; pass `{name}.cpu()`");
            return refuse(ErrorKind::Value, message);
        }
        view
    }

    pub fn lend_unchecked<'a, 'py>(
        &self,
        loans: &'a Loans<'py>,
        name: &str,
        tensor: &Object<'py>,
        writes: bool,
    ) -> Outcome<View<'a>> {
        match &self.exchange {
            Some(exchange) => exchange.lend(loans, name, tensor, writes),
            None => dlpack::lend(loans, name, tensor, writes),
        }
    }
}

/// A tensor that outputs are made like. They are on its device, whatever the default one is.
pub struct Model<'py> {
    pub torch: &'static Torch,
    pub tensor: Object<'py>,
    pub dtype: DType,
}

impl<'py> Model<'py> {
    pub fn allocate(&self, name: &str, dtype: DType, shape: &[usize]) -> Outcome<Object<'py>> {
        let py = self.tensor.py();
        let position = DTYPES.iter().position(|&(each, _)| each == dtype).expect("all are there");
        let keywords = [(intern!(py, "dtype"), &self.torch.dtypes[position])];
        let keywords = (dtype != self.dtype).then(|| keywords.into_py_dict(py)).transpose()?;
        // torch reads separate sizes quicker than a tuple of them.
        let sizes = PyTuple::new(py, shape)?;
        let sizes = if shape.is_empty() { PyTuple::new(py, [sizes])? } else { sizes };
        self.tensor.call_method(intern!(py, "new_empty"), sizes, keywords.as_ref()).or_else(
            |error| {
                refuse(ErrorKind::Memory, format!("cannot allocate `{name}`: {}", error.value(py)))
            },
        )
    }
}

pub fn announce_write(tensor: &Object) -> PyResult<()> {
    let torch = Torch::of(tensor)?.expect("it is a tensor");
    torch.increment_version.bind(tensor.py()).call1((tensor,)).map(drop)
}
