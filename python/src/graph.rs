//! Replays a list of kernel calls, with no return to Python between them.
//!
//! Every size, stride and offset is a place in a table that the caller fills, so one graph serves all values of its
//! open dims. Each view is checked against its buffer, and each call against its kernel's signature.

use crate::failure::{Outcome, refuse};
use crate::kernel::{Compiled, run_all_detached};
use crate::tensors::Loans;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyInt, PyList};
use smallvec::SmallVec;
use tilex::{Argument, Call, ErrorKind, Kernel, View};

/// A view of one buffer.
struct Place {
    buffer: usize,
    offset: usize,
    shape: Vec<usize>,
    strides: Vec<usize>,
}

enum Operand {
    Tensor(Place),
    Size(usize),
    Bool(bool),
    Int(i64),
    Float(f64),
    Pair([i64; 2]),
}

struct Step {
    kernel: usize,
    operands: Vec<(String, Operand)>,
}

#[pyclass(frozen, module = "tilex._native")]
pub struct Graph {
    kernels: Vec<Py<Compiled>>,
    /// How the first buffers, which are only read, have to lie.
    inputs: Vec<Place>,
    steps: Vec<Step>,
}

impl Place {
    fn read(place: &Bound<PyAny>) -> PyResult<Self> {
        let (buffer, offset, shape, strides) = place.extract()?;
        Ok(Self { buffer, offset, shape, strides })
    }

    fn layout(&self, sizes: &[i64]) -> (SmallVec<[usize; 8]>, SmallVec<[isize; 8]>) {
        (
            self.shape.iter().map(|&at| sizes[at] as usize).collect(),
            self.strides.iter().map(|&at| sizes[at] as isize).collect(),
        )
    }

    fn fits(&self, view: &View, sizes: &[i64]) -> bool {
        let (shape, strides) = self.layout(sizes);
        view.shape() == &shape[..]
            && (0..shape.len())
                .all(|axis| shape[axis] <= 1 || view.strides()[axis] == strides[axis])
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

impl Step {
    fn call<'a>(
        &self,
        kernels: &[&'a Kernel],
        sizes: &[i64],
        buffers: &[View<'a>],
    ) -> tilex::Result<Call<'a>> {
        let mut call = kernels[self.kernel].call();
        for (name, operand) in &self.operands {
            let argument: Argument = match *operand {
                Operand::Tensor(ref place) => {
                    let (shape, strides) = place.layout(sizes);
                    buffers[place.buffer]
                        .strided(sizes[place.offset] as usize, &shape, &strides)?
                        .into()
                }
                Operand::Size(at) => sizes[at].into(),
                Operand::Bool(value) => value.into(),
                Operand::Int(value) => value.into(),
                Operand::Float(value) => value.into(),
                Operand::Pair(value) => value.into(),
            };
            call.named(name, argument);
        }
        Ok(call)
    }
}

type Object<'py> = Bound<'py, PyAny>;

#[pymethods]
impl Graph {
    #[new]
    fn new(
        kernels: Vec<Py<Compiled>>,
        inputs: Vec<Object>,
        steps: Vec<(usize, Vec<(String, Object)>)>,
    ) -> PyResult<Self> {
        let step = |(kernel, operands): (usize, Vec<(String, Object)>)| {
            let operands =
                operands.into_iter().map(|(name, operand)| Ok((name, Operand::read(&operand)?)));
            Ok(Step { kernel, operands: operands.collect::<PyResult<_>>()? })
        };
        let inputs = inputs.iter().map(Place::read).collect::<PyResult<_>>()?;
        Ok(Self { kernels, inputs, steps: steps.into_iter().map(step).collect::<PyResult<_>>()? })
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
                run_all_detached(
                    py,
                    self.steps[first..end].iter().map(|step| step.call(kernels, &sizes, buffers)),
                )?;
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
            Ok(self.steps[step].call(kernels, &sizes, buffers)?.explain()?.to_string())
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
                    Some(place) if view.shape() != &place.layout(sizes).0[..] => {
                        return refuse(
                            ErrorKind::Value,
                            format!(
                                "the graph was not traced for a tensor of shape {:?}",
                                view.shape()
                            ),
                        );
                    }
                    Some(place) if !place.fits(&view, sizes) => misfits.push(number),
                    _ => {}
                }
                buffers.push(span);
            }
            work(&kernels, &buffers, misfits)
        };
        attempt().map_err(|failure| failure.raise(py))
    }
}
