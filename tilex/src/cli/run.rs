//! `tilex run`.

use super::arguments::{Invocation, Value};
use super::outputs::{Outputs, written};
use super::syntax::Run;
use super::{Failure, Outcome, print, tell};
use crate::options::is_plan_file;
use crate::{Backend, Call, DType, Error, Parameter, ParameterKind, Result, Tensor};
use std::collections::HashMap;

pub fn run(command: &Run) -> Outcome {
    let subject = &command.subject;
    let mut invocation = Invocation::new(subject, &command.arguments)?;
    let outputs = Outputs::new(&invocation.kernel, &command.output)?;
    protect_checkpoints(&invocation, &outputs)?;

    let has_plans =
        matches!(subject.backend.unwrap_or_default(), Backend::Llvm | Backend::Cranelift);
    if !has_plans && subject.plan.is_some() {
        tell("note: this back end has no use for a plan");
    }
    let is_forced = has_plans && subject.plan.as_ref().is_some_and(|p| !is_plan_file(p));
    let (allocated, counters) = invocation.with_call(|call| {
        rehearse(call, &outputs)?;
        if is_forced {
            call.explain()?.notes().for_each(|note| tell(format_args!("note: {note}")));
        }
        let mut counters = None;
        Ok((call.run_counting(&mut counters)?, counters))
    })?;
    let mut allocated = allocated.into_iter();

    let Invocation { kernel, values, .. } = invocation;
    let tensors: Vec<Option<Tensor>> = (kernel.parameters().iter().zip(values))
        .map(|(parameter, value)| match value {
            Value::Tensor { tensor, .. } => Some(tensor),
            _ if parameter.kind() == ParameterKind::Out => allocated.next(),
            _ => None,
        })
        .collect();
    let view_of = |parameter: usize| tensors[parameter].as_ref().expect("it is an output").view();
    for file in outputs.stage(view_of)? {
        file.commit().map_err(Error::runtime)?;
    }
    written(&kernel).filter(|&(position, _)| !outputs.includes(position)).try_for_each(
        |(position, each)| print(format!("{}: {}", each.name(), view_of(position))),
    )?;
    counters.map_or(Ok(()), print)
}

/// Writes the files with empty tensors and discards them, so that a bad path or a dtype that the
/// format lacks is found before a long run.
fn rehearse(call: &Call, outputs: &Outputs) -> Result<()> {
    let empty = call.resolved(|resolved, _| {
        let names = resolved.kernel().parameters().iter().map(Parameter::name);
        resolved.checked(|checked| {
            let empty = |(position, name): (usize, &str)| {
                Ok((
                    name.to_owned(),
                    Tensor::zeros(DType::from_abi(checked.dtype(position)), &[0])?,
                ))
            };
            names.enumerate().map(empty).collect::<Result<HashMap<_, _>>>()
        })
    })?;
    outputs.stage(|parameter| empty[call.kernel().parameters()[parameter].name()].view()).map(drop)
}

/// A file is replaced whole, which would lose the other tensors of a checkpoint.
fn protect_checkpoints(invocation: &Invocation, outputs: &Outputs) -> Outcome {
    for (parameter, value) in invocation.kernel.parameters().iter().zip(&invocation.values) {
        if let Value::Tensor { file, is_part: true, .. } = value
            && outputs.replaces(file)
        {
            return Err(Failure::Usage(format!(
                "-o would replace all of {}, which `{}` is read from; write to another file",
                file.display(),
                parameter.name()
            )));
        }
    }
    Ok(())
}
