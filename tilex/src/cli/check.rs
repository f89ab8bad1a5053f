//! `tilex check`.

use super::subject::new_kernel;
use super::syntax::{Check, Subject};
use super::{Failure, Outcome, print, tell};
use crate::options::settable;
use crate::{Error, Result};
use serde_json::{Value, json};

/// A kernel's name, or `None` for the file as a whole, and what was found.
type Verdict = (Option<String>, Result<()>);

pub fn check(command: &Check) -> Outcome {
    let verdicts = match verdicts(&command.subject) {
        Err(Failure::Error(error)) => vec![(None, Err(error))],
        other => other?,
    };
    if command.json {
        print(format_args!("{:#}", to_json(&verdicts)))?;
    } else {
        show(&verdicts)?;
    }
    if all_pass(&verdicts) { Ok(()) } else { Err(Failure::Reported) }
}

fn verdicts(subject: &Subject) -> Outcome<Vec<Verdict>> {
    let source = subject.source()?;
    let module = source.module()?;
    let mut signatures: Vec<_> = module.kernels().iter().map(|each| &each.signature).collect();
    if source.selected().is_some() || signatures.is_empty() {
        signatures = vec![signatures[source.choose()?]];
    }
    let has = |signature, name: &str| settable(signature).any(|each| each == name);
    let mut verdicts = Vec::new();
    for &signature in &signatures {
        // A setting goes to the kernels that have its name. If none has, the first refuses it.
        let settings = subject.set.iter().filter(|(name, _)| {
            has(signature, name) || !signatures.iter().any(|other| has(other, name))
        });
        let kernel =
            new_kernel(&source.clone().select(&signature.name), &subject.options(settings)?);
        let verdict = match kernel {
            Ok(kernel) => kernel.check(),
            Err(Failure::Error(error)) => Err(error),
            Err(usage) => return Err(usage),
        };
        verdicts.push((Some(signature.name.clone()), verdict));
    }
    Ok(verdicts)
}

fn all_pass(verdicts: &[Verdict]) -> bool {
    verdicts.iter().all(|(_, verdict)| verdict.is_ok())
}

fn show(verdicts: &[Verdict]) -> Outcome {
    let mut shown = std::collections::HashSet::new();
    for (kernel, verdict) in verdicts {
        match verdict {
            Ok(()) => print(format_args!("{}: ok", kernel.as_deref().unwrap_or_default()))?,
            // Kernels that share a helper share its mistakes.
            Err(error) if shown.insert(error.to_string()) => tell(format_args!("error: {error}")),
            Err(_) => {}
        }
    }
    Ok(())
}

fn to_json(verdicts: &[Verdict]) -> Value {
    let describe = |kernel: &Option<String>, error: &Error| {
        let (line, column) = error.location().unzip();
        json!({ "kernel": kernel, "line": line, "column": column, "message": error.to_string() })
    };
    let errors = (verdicts.iter())
        .filter_map(|(kernel, verdict)| Some(describe(kernel, verdict.as_ref().err()?)));
    let kernels = (verdicts.iter()).filter_map(|(kernel, verdict)| {
        Some(json!({ "name": kernel.as_ref()?, "ok": verdict.is_ok() }))
    });
    json!({
        "ok": all_pass(verdicts),
        "kernels": kernels.collect::<Vec<_>>(),
        "errors": errors.collect::<Vec<_>>(),
    })
}
