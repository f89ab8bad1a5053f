//! The one rule for calls with torch tensors: PyTorch cannot see into a kernel, so a call is
//! refused wherever PyTorch would have to.
//!
//! | PyTorch would have to | A direct call | A registered operator |
//! |---|---|---|
//! | record it, for a tracer or a dispatch mode | [`Rule::admit_call`] | it sees the operator |
//! | unwrap a subclass or a tensor of `torch.func` | [`Rule::admit`] | it does that first |
//! | find its gradient | [`Rule::admit`] | `backward` fails (`_operator.py`) |
//! | find its tangent | [`Rule::admit`] | [`Rule::admit_operands`] |
//! | fetch elements that are not in the CPU's memory | [`Rule::admit`], and the storage's bounds | [`Rule::admit_operands`] |
//!
//! An operator ends in a direct call, so it meets both columns. Every small call pays for these
//! tests, so each is one quick question to torch, and the reasons are worked out after a failure.

use super::{DTYPES, Object, name, refuse_dtype, type_name};
use crate::failure::{Outcome, refuse};
use pyo3::prelude::*;
use std::ops::Range;
use tilex::ErrorKind;

const REGISTER: &str = "make the kernel an operator with `tilex.torch.register`, and call that";

pub struct Rule {
    tensor: Py<PyAny>,
    /// The `__torch_dispatch__` of a class that defines none.
    no_dispatch: Py<PyAny>,
    dispatch_modes: Py<PyAny>,
    /// It belongs to `torch.jit.trace`, which torch has dropped.
    is_tracing: Option<Py<PyAny>>,
    is_transforming: Py<PyAny>,
    is_grad_enabled: Py<PyAny>,
    forward_ad: Py<PyAny>,
    /// Whether this thread has turned a dispatch key on or off, and the two keys of interest.
    is_included: Py<PyAny>,
    is_excluded: Py<PyAny>,
    pre_dispatch: Py<PyAny>,
    autograd: Py<PyAny>,
}

impl Rule {
    pub fn new(torch: &Object) -> PyResult<Self> {
        let get = |path: &str| {
            path.split('.').try_fold(torch.clone(), |at, name| at.getattr(name)).map(Bound::unbind)
        };
        Ok(Self {
            tensor: get("Tensor")?,
            no_dispatch: get("Tensor.__torch_dispatch__")?,
            dispatch_modes: get("_C._len_torch_dispatch_stack")?,
            is_tracing: get("_C._is_tracing").ok(),
            is_transforming: get("_C._are_functorch_transforms_active")?,
            is_grad_enabled: get("is_grad_enabled")?,
            forward_ad: get("autograd.forward_ad")?,
            is_included: get("_C._dispatch_tls_is_dispatch_key_included")?,
            is_excluded: get("_C._dispatch_tls_is_dispatch_key_excluded")?,
            pre_dispatch: get("_C.DispatchKey.PreDispatch")?,
            autograd: get("_C.DispatchKey.AutogradFunctionality")?,
        })
    }

    /// Once for each call. A tracer would record the allocation of the outputs and nothing else.
    pub fn admit_call(&self, py: Python) -> Outcome<()> {
        let ask = |question: &Py<PyAny>| question.bind(py).call0()?.is_truthy();
        // `torch.export` keeps its modes on a stack of their own, behind the key `PreDispatch`.
        if ask(&self.dispatch_modes)?
            || self.is_tracing.as_ref().map_or(Ok(false), ask)?
            || self.is_included.bind(py).call1((&self.pre_dispatch,))?.is_truthy()?
        {
            let why = "PyTorch is tracing or has a dispatch mode on, and cannot see a direct call";
            return refuse(ErrorKind::Value, format!("{why}; {REGISTER}"));
        }
        Ok(())
    }

    /// For each tensor that a call reads or writes, or takes a number from. Gives the addresses
    /// of its storage, which its elements may lie outside: a storage can be resized under its views.
    pub fn admit(&self, name: &str, tensor: &Object) -> Outcome<Range<usize>> {
        let (py, class) = (tensor.py(), tensor.get_type());
        if !class.is(&self.tensor)
            && !class.getattr(name!(py, "__torch_dispatch__"))?.is(&self.no_dispatch)
        {
            let what = type_name(tensor);
            let why = format!("`{name}` is {what}, which only PyTorch's operators can read");
            return refuse(ErrorKind::Type, format!("{why}; pass a plain tensor, or {REGISTER}"));
        }
        if tensor.getattr(name!(py, "requires_grad"))?.is_truthy()?
            && self.is_grad_enabled.bind(py).call0()?.is_truthy()?
        {
            let message = format!(
                "`{name}` requires grad, and tilex computes no gradients; pass `{name}.detach()`, \
                 or call under `torch.no_grad()`"
            );
            return refuse(ErrorKind::Value, message);
        }
        self.require_no_tangent(name, tensor)?;
        storage(tensor).or_else(|error| {
            self.explain_failure(name, tensor)?;
            super::dlpack::refuse_export(name, error, py)
        })
    }

    /// What PyTorch's dispatcher leaves unchecked for an operator. With one tensor on `meta` it runs
    /// the shape function alone, which is right only if there are no values at all.
    pub fn admit_operands(&self, operands: &[(String, Object)]) -> Outcome<()> {
        let mut is_all_meta = true;
        for (name, tensor) in operands {
            self.require_no_tangent(name, tensor)?;
            is_all_meta &= tensor.getattr(name!(tensor.py(), "is_meta"))?.is_truthy()?;
        }
        match is_all_meta {
            true => Ok(()),
            false => operands.iter().try_for_each(|(name, tensor)| require_cpu(name, tensor)),
        }
    }

    /// Refuses a tensor whose memory could not be had, if torch knows a better reason than DLPack.
    #[cold]
    pub fn explain_failure(&self, name: &str, tensor: &Object) -> Outcome<()> {
        require_cpu(name, tensor)?;
        let dtype = tensor.getattr("dtype")?.to_string();
        let dtype = dtype.trim_start_matches("torch.");
        if DTYPES.iter().all(|&(_, known)| known != dtype) {
            return refuse_dtype(name, dtype);
        }
        if self.is_transforming.bind(tensor.py()).call0()?.is_truthy()?
            && !storage(tensor).is_ok_and(|addresses| !addresses.is_empty())
        {
            let why = format!("`{name}` belongs to a transform of `torch.func`, such as `vmap`");
            return refuse(ErrorKind::Type, format!("{why}; {REGISTER}"));
        }
        Ok(())
    }

    /// Forward mode goes on under `no_grad`.
    fn require_no_tangent(&self, name: &str, tensor: &Object) -> Outcome<()> {
        let (py, forward_ad) = (tensor.py(), self.forward_ad.bind(tensor.py()));
        if forward_ad.getattr(name!(py, "_current_level"))?.extract::<i64>()? < 0
            // Below autograd, a tangent is the concern of the operator that is running.
            || self.is_excluded.bind(py).call1((&self.autograd,))?.is_truthy()?
            || forward_ad.call_method1("unpack_dual", (tensor,))?.get_item(1)?.is_none()
        {
            return Ok(());
        }
        let message = format!(
            "`{name}` has a tangent, and tilex computes no derivatives; pass `{name}.detach()`"
        );
        refuse(ErrorKind::Value, message)
    }
}

fn require_cpu(name: &str, tensor: &Object) -> Outcome<()> {
    if tensor.getattr(name!(tensor.py(), "is_cpu"))?.is_truthy()? {
        return Ok(());
    }
    let device = tensor.getattr("device")?;
    refuse(ErrorKind::Value, format!("`{name}` is on the device {device}; pass it on the CPU"))
}

fn storage(tensor: &Object) -> PyResult<Range<usize>> {
    let py = tensor.py();
    let storage = tensor.call_method0(name!(py, "untyped_storage"))?;
    // A storage that was never allocated may have a size. Its address is null, or asking is an error.
    let start: usize =
        storage.call_method0(name!(py, "data_ptr")).map_or(Ok(0), |at| at.extract())?;
    let bytes = storage.len()?;
    Ok(if start == 0 { 0..0 } else { start..start.saturating_add(bytes) })
}
