//! A kernel together with the arguments that a command line gives it.

use super::spec::{Assignment, existing_file};
use super::subject::new_kernel;
use super::syntax::Subject;
use super::{Failure, Outcome};
use crate::options::{is_plan_file, settable};
use crate::values::Constant;
use crate::wording::alternatives;
use crate::{Argument, Setting, Source, Tensor};
use crate::{Call, DType, Error, ErrorKind, Kernel, Options, ParameterKind, Result};
use std::path::PathBuf;
use tilex_abi::{Number, Signature};

pub struct Invocation {
    /// With only what the command line binds.
    pub kernel: Kernel,
    source: Source,
    options: Options,
    has_plan_file: bool,
    /// By parameter.
    pub values: Vec<Value>,
}

pub enum Value {
    Missing,
    Number(Number),
    Word(String),
    Tensor {
        tensor: Tensor,
        file: PathBuf,
        /// Whether it was picked by name, from a file that may hold others.
        is_part: bool,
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
                ParameterKind::Word => Ok(Value::Word(given.value.to_string_lossy().into())),
                _ => tensor(given),
            },
        };
        let values = kernel.parameters().iter().zip(given).map(read).collect::<Outcome<_>>()?;
        let has_plan_file = subject.plan.as_deref().is_some_and(is_plan_file);
        Ok(Self { kernel, source, options, has_plan_file, values })
    }

    /// Gives `work` a call of the kernel, compiled for these very dims where it can be.
    pub fn with_call<T>(&mut self, work: impl Fn(&Call) -> Result<T>) -> Result<T> {
        let arguments = (self.kernel.parameters().iter().zip(&mut self.values))
            .map(|(parameter, value)| value.lend(parameter.kind()))
            .collect::<Result<Vec<_>>>()?;
        let open = call(&self.kernel, &arguments);
        let options = open.resolved(|call, _| {
            let (dims, dtypes) =
                call.checked(|call| Ok((call.dims().to_vec(), call.dtype_variables().to_vec())))?;
            // Known dims could hide a mistake that `tilex check` reports.
            call.kernel().typed(&dtypes)?;

            let signature = call.kernel().signature();
            let dims =
                signature.dims.iter().map(|dim| &dim.name).zip(dims.iter().map(|&d| d.into()));
            let dtypes = dtypes.iter().map(|&dtype| Setting::from(DType::from_abi(dtype)));
            let options = self.options.clone().ignoring_unknown();
            Ok((dims.chain(signature.dtype_variables.iter().zip(dtypes)))
                .fold(options, |options, (name, value)| options.set(name, value)))
        })?;
        let bound = || work(&call(&Kernel::new(&self.source, &options)?, &arguments));
        // Such errors come before anything runs.
        let is_refusal =
            |error: &Error| matches!(error.kind(), ErrorKind::Source | ErrorKind::Plan);
        if self.has_plan_file {
            // The plan may have been made with the dims open, or with them bound.
            return work(&open).or_else(|error| match is_refusal(&error) {
                true => bound().map_err(|other| if is_refusal(&other) { error } else { other }),
                false => Err(error),
            });
        }
        // With known dims the compiler also refuses what this launch might never reach.
        bound().or_else(|error| if is_refusal(&error) { work(&open) } else { Err(error) })
    }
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

fn call<'a>(kernel: &'a Kernel, arguments: &[Argument<'a>]) -> Call<'a> {
    let mut call = kernel.call();
    for &argument in arguments {
        call.arg(argument);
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
            (ParameterKind::In | ParameterKind::InOut, None) => {
                missing.push(format!("{name}=FILE"))
            }
            (_, None) if parameter.default().is_some() || kernel.is_bound(position) => {}
            (ParameterKind::Scalar | ParameterKind::ScalarOrIn, None) => {
                missing.push(format!("{name}=NUMBER"));
            }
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
    let (file, part) = existing_file(value, "safetensors");
    if !file.exists() && value.to_string_lossy().parse::<f64>().is_ok() {
        let message = format!("`{name}` is a tensor, and takes a .npy or safetensors file");
        return Err(Failure::Usage(format!("{message}, not the number {}", value.display())));
    }
    let tensor = Tensor::load(file, part)
        .map_err(|error| Error::new(error.kind(), format!("for `{name}`: {error}")))?;
    Ok(Value::Tensor { tensor, file: file.into(), is_part: part.is_some() })
}
