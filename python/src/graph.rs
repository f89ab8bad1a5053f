//! Replays a list of kernel calls, with no return to Python between them.
//!
//! Every size, stride and offset is a place in a table that the caller fills, so one graph serves all values of its
//! open dims. Steps that differ only in their buffers share a *form*. Weights flush the caches between two steps, so
//! what each has of its own must be small. Each view is checked against its buffer, and each call against its kernel's signature.

use crate::failure::{Outcome, refuse};
use crate::kernel::{Compiled, run_all_detached};
use crate::tensors::Loans;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyInt, PyList};
use smallvec::SmallVec;
use tilex::{Argument, Call, ErrorKind, Kernel, View};

/// A view of a buffer.
struct Place {
    offset: usize,
    shape: SmallVec<[usize; 4]>,
    strides: SmallVec<[usize; 4]>,
}

enum Operand {
    Tensor(Place),
    Size(usize),
    Bool(bool),
    Int(i64),
    Float(f64),
    Pair([i64; 2]),
}

struct Form {
    kernel: usize,
    operands: Vec<(String, Operand)>,
}

struct Step {
    form: usize,
    /// One for each tensor of the form.
    buffers: SmallVec<[usize; 8]>,
}

type Layout = (SmallVec<[usize; 8]>, SmallVec<[isize; 8]>);

/// A form at the sizes of one run.
struct SizedForm<'g, 'a> {
    /// With all arguments but the tensors.
    call: Call<'a>,
    /// The name, offset and layout of each.
    tensors: Vec<(&'g str, usize, Layout)>,
}

#[pyclass(frozen, module = "tilex._native")]
pub struct Graph {
    kernels: Vec<Py<Compiled>>,
    /// How the first buffers, which are only read, have to lie.
    inputs: Vec<Place>,
    forms: Vec<Form>,
    steps: Vec<Step>,
}

impl Place {
    fn read(place: &Bound<PyAny>) -> PyResult<Self> {
        let (offset, shape, strides): (_, Vec<_>, Vec<_>) = place.extract()?;
        Ok(Self { offset, shape: shape[..].into(), strides: strides[..].into() })
    }

    fn layout(&self, sizes: &[i64]) -> Layout {
        (
            self.shape.iter().map(|&at| sizes[at] as usize).collect(),
            self.strides.iter().map(|&at| sizes[at] as isize).collect(),
        )
    }

    fn has_shape_of(&self, view: &View, sizes: &[i64]) -> bool {
        self.shape.iter().map(|&at| sizes[at] as usize).eq(view.shape().iter().copied())
    }

    fn has_strides_of(&self, view: &View, sizes: &[i64]) -> bool {
        let mut axes = self.strides.iter().zip(view.strides()).zip(view.shape());
        axes.all(|((&at, &stride), &length)| length <= 1 || sizes[at] as isize == stride)
    }
}

impl Operand {
    /// A place is a tuple, a pair is a list of two, and a place in the table is a list of one.
    fn read(operand: &Bound<PyAny>) -> PyResult<Self> {
        Ok(if operand.is_instance_of::<PyBool>() {
            Self::Bool(operand.extract()?)
        } else if operand.is_instance_of::<PyInt>() {
            Self::Int(operand.extract()?)
        } else if operand.is_instance_of::<PyList>() {
            operand
                .extract()
                .map(Self::Pair)
                .or_else(|_| operand.extract().map(|[at]: [usize; 1]| Self::Size(at)))?
        } else {
            Place::read(operand)
                .map(Self::Tensor)
                .or_else(|_| operand.extract().map(Self::Float))?
        })
    }
}

impl Form {
    fn sized<'a>(&self, kernels: &[&'a Kernel], sizes: &[i64]) -> SizedForm<'_, 'a> {
        let (mut call, mut tensors) = (kernels[self.kernel].call(), Vec::new());
        for (name, operand) in &self.operands {
            let argument: Argument = match *operand {
                Operand::Tensor(ref place) => {
                    tensors.push((&name[..], sizes[place.offset] as usize, place.layout(sizes)));
                    continue;
                }
                Operand::Size(at) => sizes[at].into(),
                Operand::Bool(value) => value.into(),
                Operand::Int(value) => value.into(),
                Operand::Float(value) => value.into(),
                Operand::Pair(value) => value.into(),
            };
            call.named(name, argument);
        }
        SizedForm { call, tensors }
    }
}

impl Step {
    fn call<'a>(&self, form: &SizedForm<'_, 'a>, buffers: &[View<'a>]) -> tilex::Result<Call<'a>> {
        let mut call = form.call.clone();
        for ((name, offset, (shape, strides)), &buffer) in form.tensors.iter().zip(&self.buffers) {
            call.named(name, buffers[buffer].strided(*offset, shape, strides)?);
        }
        Ok(call)
    }
}

/// A kernel's members, why it stores the first of them, and its buffer.
type Group = (Vec<usize>, String, Option<usize>);

/// Takes the operators as JSON.
#[pyfunction]
pub fn plan_graph(operators: &str) -> PyResult<Vec<Group>> {
    let fault = |error: &dyn std::error::Error| PyRuntimeError::new_err(error.to_string());
    let operators: Vec<_> = serde_json::from_str(operators).map_err(|error| fault(&error))?;
    let groups = tilex::graph::plan(&operators).map_err(|error| fault(&error))?;
    Ok(groups.into_iter().map(|it| (it.members, it.reason.to_string(), it.buffer)).collect())
}

type Object<'py> = Bound<'py, PyAny>;

#[pymethods]
impl Graph {
    #[new]
    fn new(
        kernels: Vec<Py<Compiled>>,
        inputs: Vec<Object>,
        forms: Vec<(usize, Vec<(String, Object)>)>,
        steps: Vec<(usize, Vec<usize>)>,
    ) -> PyResult<Self> {
        let form = |(kernel, operands): (usize, Vec<(String, Object)>)| {
            let operands =
                operands.into_iter().map(|(name, operand)| Ok((name, Operand::read(&operand)?)));
            Ok(Form { kernel, operands: operands.collect::<PyResult<_>>()? })
        };
        let step =
            |(form, buffers): (usize, Vec<usize>)| Step { form, buffers: buffers[..].into() };
        Ok(Self {
            kernels,
            inputs: inputs.iter().map(Place::read).collect::<PyResult<_>>()?,
            forms: forms.into_iter().map(form).collect::<PyResult<_>>()?,
            steps: steps.into_iter().map(step).collect(),
        })
    }

    /// Runs the steps from `first` up to `end`. If some inputs do not lie as they should, it runs none, and names those.
    fn run(
        &self,
        py: Python,
        sizes: Vec<i64>,
        tensors: Vec<Object>,
        first: usize,
        end: usize,
    ) -> PyResult<Vec<usize>> {
        self.lend(py, &sizes, &tensors, |kernels, buffers, misfits| {
            if misfits.is_empty() {
                let forms = Vec::from_iter(self.forms.iter().map(|it| it.sized(kernels, &sizes)));
                let call = |step: &Step| step.call(&forms[step.form], buffers);
                run_all_detached(py, self.steps[first..end].iter().map(call))?;
            }
            Ok(misfits)
        })
    }

    fn explain(
        &self,
        py: Python,
        sizes: Vec<i64>,
        tensors: Vec<Object>,
        step: usize,
    ) -> PyResult<String> {
        self.lend(py, &sizes, &tensors, |kernels, buffers, _| {
            let step = &self.steps[step];
            let form = self.forms[step.form].sized(kernels, &sizes);
            Ok(step.call(&form, buffers)?.explain()?.to_string())
        })
    }
}

impl Graph {
    fn lend<T>(
        &self,
        py: Python,
        sizes: &[i64],
        tensors: &[Object],
        work: impl for<'a> FnOnce(&[&'a Kernel], &[View<'a>], Vec<usize>) -> Outcome<T>,
    ) -> PyResult<T> {
        let attempt = || {
            let kernels = self
                .kernels
                .iter()
                .map(|kernel| Compiled::built(kernel.bind(py)))
                .collect::<Outcome<Vec<_>>>()?;
            let (loans, mut buffers, mut misfits) =
                (Loans::new(py), Vec::with_capacity(tensors.len()), Vec::new());
            for (number, tensor) in tensors.iter().enumerate() {
                let expected = self.inputs.get(number);
                let [view, span] = loans.lend_span(tensor, expected.is_none())?;
                match expected {
                    Some(place) if !place.has_shape_of(&view, sizes) => {
                        return refuse(
                            ErrorKind::Value,
                            format!(
                                "the graph was not traced for a tensor of shape {:?}",
                                view.shape()
                            ),
                        );
                    }
                    Some(place) if !place.has_strides_of(&view, sizes) => misfits.push(number),
                    _ => {}
                }
                buffers.push(span);
            }
            work(&kernels, &buffers, misfits)
        };
        attempt().map_err(|failure| failure.raise(py))
    }
}
