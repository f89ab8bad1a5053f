//! Matches a Python call's arguments with a kernel's parameters, and returns its outputs.

use crate::failure::{Outcome, refuse};
use crate::tensors::{Loans, type_name};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use smallvec::SmallVec;
use tilex::{Argument, Call, ErrorKind, Kernel, Parameter, ParameterKind, Report};

type Object<'py> = Bound<'py, PyAny>;

pub struct Arguments<'k, 'py> {
    py: Python<'py>,
    kernel: &'k Kernel,
    /// By parameter.
    given: SmallVec<[Option<Object<'py>>; 8]>,
    /// Keywords that name no parameter.
    dims: Vec<(String, Object<'py>)>,
}

fn is_output(parameter: &Parameter) -> bool {
    parameter.kind() == ParameterKind::Out
}

impl<'k, 'py> Arguments<'k, 'py> {
    #[inline]
    pub fn bind(
        kernel: &'k Kernel,
        positional: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> Outcome<Self> {
        let (parameters, mut values) = (kernel.parameters(), positional.iter());
        let take = |parameter| match is_output(parameter) {
            true => None,
            false => values.next().filter(|value| !value.is_none()),
        };
        let given = parameters.iter().map(take).collect();
        if values.next().is_some() {
            let message = format!("too many arguments for `{kernel}`; outputs go by keyword");
            return refuse(ErrorKind::Type, message);
        }
        let mut arguments = Self { py: positional.py(), kernel, given, dims: Vec::new() };
        for (name, value) in keywords.into_iter().flatten() {
            let name = name.cast::<PyString>().map_err(PyErr::from)?.to_str()?;
            match parameters.iter().position(|parameter| parameter.name() == name) {
                Some(position) => arguments.give(position, value)?,
                None if name == "out" => arguments.give_outputs(value)?,
                None => arguments.dims.push((name.into(), value)),
            }
        }
        Ok(arguments)
    }

    fn give(&mut self, position: usize, value: Object<'py>) -> Outcome<()> {
        if !value.is_none() && self.given[position].replace(value).is_some() {
            let name = self.kernel.parameters()[position].name();
            return refuse(ErrorKind::Type, format!("`{name}` was passed twice"));
        }
        Ok(())
    }

    fn output_positions(&self) -> impl Iterator<Item = usize> + use<'k> {
        let parameters = self.kernel.parameters().iter().enumerate();
        parameters.filter_map(|(position, parameter)| is_output(parameter).then_some(position))
    }

    fn give_outputs(&mut self, value: Object<'py>) -> Outcome<()> {
        let values: SmallVec<[Object; 2]> = if value.is_none() {
            return Ok(());
        } else if let Ok(tuple) = value.cast::<PyTuple>() {
            tuple.iter().collect()
        } else if let Ok(list) = value.cast::<PyList>() {
            list.iter().collect()
        } else {
            SmallVec::from_iter([value])
        };
        let (wanted, found) = (self.output_positions().count(), values.len());
        if wanted != found {
            let message = format!("`out` holds {found}, but `{}` has {wanted} Out", self.kernel);
            return refuse(ErrorKind::Type, message + " tensors; pass a tuple with one for each");
        }
        self.output_positions().zip(values).try_for_each(|(at, value)| self.give(at, value))
    }

    pub fn explain(&self) -> Outcome<Report> {
        let (loans, mut call) = (Loans::new(self.py), self.kernel.call());
        self.pass(&mut call, &loans)?;
        // The outputs' memory order is part of what is planned for.
        self.outputs(&mut call, &loans)?;
        Ok(call.explain()?)
    }

    /// Allocates the missing outputs, and gives `launch` the call and how many elements it has.
    #[inline]
    pub fn run(
        &self,
        launch: impl FnOnce(&Call, usize) -> tilex::Result<()>,
    ) -> Outcome<Object<'py>> {
        let (loans, mut call) = (Loans::new(self.py), self.kernel.call());
        self.pass(&mut call, &loans)?;
        let mut outputs = self.outputs(&mut call, &loans)?;
        let outcome = launch(&call, loans.elements());
        // A call that fails may have written too.
        loans.announce_writes()?;
        outcome?;
        Ok(match outputs.len() {
            0 => self.py.None().into_bound(self.py),
            1 => outputs.swap_remove(0),
            _ => PyTuple::new(self.py, outputs)?.into_any(),
        })
    }

    /// Allocates and passes those that are missing.
    #[inline]
    fn outputs<'a>(
        &self,
        call: &mut Call<'a>,
        loans: &'a Loans<'py>,
    ) -> Outcome<SmallVec<[Object<'py>; 2]>> {
        let is_complete = self.output_positions().all(|position| self.given[position].is_some());
        let mut types = if is_complete { Vec::new() } else { call.output_types()? }.into_iter();
        let mut outputs = SmallVec::<[Object; 2]>::new();
        for position in self.output_positions() {
            outputs.push(match &self.given[position] {
                Some(output) => output.clone(),
                None => {
                    let name = self.kernel.parameters()[position].name();
                    let (dtype, shape) = types.next().expect("each missing output has a type");
                    let order = call.output_order(name, &shape);
                    let (output, view) = loans.allocate(name, dtype, &shape, order.as_deref())?;
                    call.named(name, view);
                    output
                }
            });
        }
        Ok(outputs)
    }

    #[inline]
    fn pass<'a>(&'a self, call: &mut Call<'a>, loans: &'a Loans<'py>) -> Outcome<()> {
        use ParameterKind::*;
        for (parameter, value) in self.kernel.parameters().iter().zip(&self.given) {
            let name = parameter.name();
            call.arg(match (value, parameter.kind()) {
                (None, _) => Argument::default(),
                (Some(value), In) => loans.lend(name, value, false)?.into(),
                (Some(value), Out | InOut) => loans.lend(name, value, true)?.into(),
                (Some(value), ScalarOrIn) if has_axes(value)? => {
                    loans.lend(name, value, false)?.into()
                }
                (Some(value), _) => plain(loans, name, value)?,
            });
        }
        for (name, value) in &self.dims {
            // What is wrong with an unknown keyword is its name, whatever its value.
            call.named(name, plain(loans, name, value).unwrap_or(f64::NAN.into()));
        }
        Ok(())
    }
}

fn has_axes(value: &Object) -> PyResult<bool> {
    match value.getattr_opt("ndim")? {
        Some(rank) => rank.is_truthy(),
        None => value.hasattr("__dlpack__"),
    }
}

/// A number, a pair or a word.
#[inline]
pub fn plain<'a>(loans: &Loans, name: &str, value: &'a Object) -> Outcome<Argument<'a>> {
    if let Ok(word) = value.cast::<PyString>() {
        return Ok(word.to_str()?.into());
    }
    if let Some(number) = number(value)? {
        return Ok(number);
    }
    if value.is_instance_of::<PyTuple>() || value.is_instance_of::<PyList>() {
        match value.extract::<Vec<i64>>().as_deref() {
            Ok(&[first, second]) => return Ok([first, second].into()),
            Ok(&[both]) => return Ok([both; 2].into()),
            _ => {
                return refuse(
                    ErrorKind::Type,
                    format!("`{name}` takes a number or a pair of integers, not {value}"),
                );
            }
        }
    }
    // NumPy's scalars, and tensors with no axes.
    if !has_axes(value)? && value.hasattr("item")? {
        loans.admit_scalar(name, value)?;
        if let Some(number) = number(&value.call_method0("item")?)? {
            return Ok(number);
        }
    }
    refuse(ErrorKind::Type, format!("`{name}` takes a number, not {}", type_name(value)))
}

#[inline]
fn number(value: &Object) -> PyResult<Option<Argument<'static>>> {
    Ok(if let Ok(float) = value.cast::<PyFloat>() {
        Some(float.value().into())
    } else if let Ok(flag) = value.cast::<PyBool>() {
        Some(flag.is_true().into())
    } else if value.is_instance_of::<PyInt>() {
        // Past 64 bits it suits only a float parameter.
        let float = |_| value.extract::<f64>().map(Argument::from);
        let huge = |_| value.extract::<u64>().map(Argument::from).or_else(float).ok();
        value.extract::<i64>().map_or_else(huge, |int| Some(int.into()))
    } else {
        None
    })
}
