//! `tilex run`.

use super::arguments::{Invocation, Value};
use super::outputs::{Outputs, Requests, written};
use super::syntax::RunCommand;
use super::{Outcome, print, tell};
use crate::options::is_plan_file;
use crate::{Backend, Call, DType, Parameter, ParameterKind, Result, Tensor};
use std::collections::HashMap;

pub fn run(command: &RunCommand) -> Outcome {
    let subject = &command.subject;
    let mut invocation = Invocation::new(subject, &command.arguments)?;
    let requests = Requests::new(&invocation.kernel, &command.output)?;
    let rule = command.replacing.rule().reading(subject.files());
    let outputs = requests.claim(&rule, &invocation.values)?;

    let has_plans =
        matches!(subject.backend.unwrap_or_default(), Backend::Llvm | Backend::Cranelift);
    let has_factors = subject.plan.as_ref().is_some_and(|plan| !is_plan_file(plan));
    let takes_factors = has_factors && subject.backend == Some(Backend::AscendSim);
    if !has_plans && !takes_factors && subject.plan.is_some() {
        tell("note: this back end has no use for a plan");
    }
    let is_forced = has_plans && has_factors;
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
    outputs.write(view_of)?;
    written(&kernel).filter(|&(position, _)| !requests.includes(position)).try_for_each(
        |(position, each)| print(format!("{}: {}", each.name(), view_of(position))),
    )?;
    counters.map_or(Ok(()), print)
}

/// Tries the formats on empty tensors, so that a dtype that one lacks is found before a long run.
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
    outputs.check(|parameter| empty[call.kernel().parameters()[parameter].name()].view())
}
