//! A kernel together with the arguments that a command line gives it.

use super::spec::{Assignment, existing_file, refuse_repeats};
use super::subject::new_kernel;
use super::syntax::Subject;
use super::watch::Watched;
use super::{Failure, Outcome};
use crate::options::{is_plan_file, settable};
use crate::values::Constant;
use crate::wording::alternatives;
use crate::{Argument, Setting, Source, Tensor};
use crate::{Call, DType, Error, ErrorKind, Kernel, Options, ParameterKind, Result};
use std::path::PathBuf;
use tilex_abi::{Number, Signature, limits};
use tilex_runtime::files::Input;

pub struct Invocation {
    /// With only the dims that `--set` binds, as a call from Python or Rust would have it.
    pub kernel: Kernel,
    source: Source,
    options: Options,
    has_plan_file: bool,
    /// Those that are given as arguments. They stay open.
    dims: Vec<(String, i64)>,
    /// By parameter.
    pub values: Vec<Value>,
}

pub enum Value {
    Missing,
    Number(Number),
    Word(String),
    Tensor {
        tensor: Tensor,
        /// As it was named, which may be the index that led to `watched`.
        file: PathBuf,
        watched: &'static Watched,
    },
}

impl Invocation {
    pub fn new(subject: &Subject, assignments: &[Assignment]) -> Outcome<Self> {
        let source = subject.source()?;
        let signature = &source.module()?.kernels()[source.choose()?].signature;
        let mut settings = subject.set.clone();
        let names: Vec<String> = match source.operation() {
            Some(operation) => {
                operation.parameters().iter().map(|each| each.name().into()).collect()
            }
            None => signature.parameters.iter().map(|each| each.name.clone()).collect(),
        };
        let mut given = vec![None; names.len()];
        for assignment @ Assignment { name, .. } in assignments {
            match names.iter().position(|each| each == name) {
                Some(parameter) if given[parameter].replace(assignment).is_some() => {
                    return Err(Failure::Usage(format!("`{name}` is given twice; drop one")));
                }
                Some(_) => {}
                None => settings.push(variable(signature, &names, assignment)?),
            }
        }
        refuse_repeats(&settings)?;
        let mut dims = Vec::new();
        for (name, value) in settings.split_off(subject.set.len()) {
            match value.0 {
                Constant::Number(Number::Int(size @ 0..=limits::DIM))
                    if signature.dims.iter().any(|dim| dim.name == name) =>
                {
                    dims.push((name, size));
                }
                // A dtype variable, or a value that `Kernel::new` will refuse.
                _ => settings.push((name, value)),
            }
        }
        let options = subject.options(&settings)?;
        let kernel = new_kernel(&source, &options)?;
        check_presence(&kernel, &given)?;

        let read = |(parameter, given): (&crate::Parameter, Option<&Assignment>)| match given {
            None => Ok(Value::Missing),
            Some(given) if given.value == "None" && parameter.default() == Some("None") => {
                Ok(Value::Missing)
            }
            Some(given) => match parameter.kind() {
                ParameterKind::Scalar => number(given),
                ParameterKind::ScalarOrIn => number(given).or_else(|_| tensor(given)),
                ParameterKind::Word | ParameterKind::Pair => {
                    Ok(Value::Word(given.value.to_string_lossy().into()))
                }
                _ => tensor(given),
            },
        };
        let values = kernel.parameters().iter().zip(given).map(read).collect::<Outcome<_>>()?;
        let has_plan_file = subject.plan.as_deref().is_some_and(is_plan_file);
        Ok(Self { kernel, source, options, has_plan_file, dims, values })
    }

    /// Gives `work` the call. Its outcome counts only if no input has changed by the end.
    pub fn with_call<T>(&mut self, work: impl Fn(&Call) -> Result<T>) -> Result<T> {
        let outcome = self.attempt(work);
        self.values.iter().try_for_each(|value| match value {
            Value::Tensor { watched, .. } => watched.check(),
            _ => Ok(()),
        })?;
        outcome
    }

    fn attempt<T>(&mut self, work: impl Fn(&Call) -> Result<T>) -> Result<T> {
        let arguments = (self.kernel.parameters().iter().zip(&mut self.values))
            .map(|(parameter, value)| value.lend(parameter.kind()))
            .collect::<Result<Vec<_>>>()?;
        let open = call(&self.kernel, &arguments, &self.dims);
        // Such errors come before anything runs.
        let is_refusal =
            |error: &Error| matches!(error.kind(), ErrorKind::Source | ErrorKind::Plan);
        match work(&open) {
            // A plan that was made with the dims bound may be legal only so.
            Err(error) if self.has_plan_file && error.kind() == ErrorKind::Plan => {
                let bound = Kernel::new(&self.source, &with_dims_of(&open, &self.options)?);
                (bound.and_then(|kernel| work(&call(&kernel, &arguments, &[]))))
                    .map_err(|other| if is_refusal(&other) { error } else { other })
            }
            outcome => outcome,
        }
    }
}

/// `options`, with the dims and dtypes of `call` bound.
fn with_dims_of(call: &Call, options: &Options) -> Result<Options> {
    call.resolved(|call, _| {
        let (dims, dtypes) =
            call.checked(|call| Ok((call.dims().to_vec(), call.dtype_variables().to_vec())))?;
        let signature = call.kernel().signature();
        let dims = signature.dims.iter().map(|dim| &dim.name).zip(dims.iter().map(|&d| d.into()));
        let dtypes = dtypes.iter().map(|&dtype| Setting::from(DType::from_abi(dtype)));
        let options = options.clone().ignoring_unknown();
        Ok((dims.chain(signature.dtype_variables.iter().zip(dtypes)))
            .fold(options, |options, (name, value)| options.set(name, value)))
    })
}

impl Value {
    fn lend(&mut self, kind: ParameterKind) -> Result<Argument<'_>> {
        Ok(match self {
            Self::Missing => Argument::default(),
            Self::Number(number) => Argument((*number).into()),
            Self::Word(word) => word.as_str().into(),
            Self::Tensor { tensor, .. } => match kind {
                ParameterKind::InOut => tensor.view_mut()?.into(),
                _ => tensor.view().into(),
            },
        })
    }
}

fn call<'a>(kernel: &'a Kernel, arguments: &[Argument<'a>], dims: &[(String, i64)]) -> Call<'a> {
    let mut call = kernel.call();
    for &argument in arguments {
        call.arg(argument);
    }
    for (name, size) in dims {
        call.named(name, *size);
    }
    call
}

/// A dim or a dtype variable, given as if it were a parameter.
fn variable(
    signature: &Signature,
    parameters: &[String],
    assignment: &Assignment,
) -> Outcome<(String, Setting)> {
    let name = &assignment.name;
    if settable(signature).all(|each| each != name) {
        let parameters = parameters.iter().map(String::as_str);
        let dims = signature.dims.iter().map(|dim| dim.name.as_str());
        let (kernel, others) = (&signature.name, alternatives(name, parameters.chain(dims)));
        let message = format!("`{kernel}` has no parameter or dim called `{name}`; {others}");
        return Err(Failure::Usage(message));
    }
    let value = assignment.value.to_string_lossy().parse();
    let value = value.map_err(|error| Failure::Usage(format!("cannot set `{name}`: {error}")))?;
    Ok((name.clone(), value))
}

/// Every input has a value, and no `Out` tensor has.
fn check_presence(kernel: &Kernel, given: &[Option<&Assignment>]) -> Outcome {
    let mut missing = Vec::new();
    for (position, (parameter, given)) in kernel.parameters().iter().zip(given).enumerate() {
        let name = parameter.name();
        match (parameter.kind(), given) {
            (ParameterKind::Out, Some(given)) => {
                let file = given.value.display();
                let message = format!("`{name}` is an output; to write it, pass -o {name}={file}");
                return Err(Failure::Usage(message));
            }
            (ParameterKind::In, None) if parameter.default().is_some() => {}
            (ParameterKind::In | ParameterKind::InOut, None) => {
                missing.push(format!("{name}=FILE"))
            }
            (_, None) if parameter.default().is_some() || kernel.is_bound(position) => {}
            (ParameterKind::Scalar | ParameterKind::ScalarOrIn, None) => {
                missing.push(format!("{name}=NUMBER"));
            }
            (ParameterKind::Pair, None) => missing.push(format!("{name}=A,B")),
            (ParameterKind::Word, None) => missing.push(format!("{name}=WORD")),
            _ => {}
        }
    }
    if missing.is_empty() {
        return Ok(());
    }
    Err(Failure::Usage(format!("missing {}\n  for {kernel}", missing.join(" "))))
}

fn number(Assignment { name, value }: &Assignment) -> Outcome<Value> {
    match value.to_string_lossy().parse() {
        Ok(Setting(Constant::Number(number))) => Ok(Value::Number(number)),
        _ => Err(Failure::Usage(format!(
            "`{name}` is a scalar, and takes a number, True or False, not `{}`",
            value.display()
        ))),
    }
}

fn tensor(Assignment { name, value }: &Assignment) -> Outcome<Value> {
    let (file, part) = existing_file(value, &["safetensors", "npz", "json"]);
    if !file.exists() && value.to_string_lossy().parse::<f64>().is_ok() {
        let message = format!("`{name}` is a tensor, and takes a .npy, .npz or safetensors file");
        return Err(Failure::Usage(format!("{message}, not the number {}", value.display())));
    }
    let load = || {
        let watched = Watched::new(Input::open(file, part).map_err(Error::runtime)?);
        let tensor = watched.input.read().map(Tensor).map_err(Error::runtime);
        watched.check()?;
        Ok(Value::Tensor { tensor: tensor?, file: file.into(), watched })
    };
    load().map_err(|error: Error| Error::new(error.kind(), format!("for `{name}`: {error}")).into())
}
