//! Makes a failing case small.
//!
//! It edits text and knows nothing of types: the front end quickly refuses an edit that makes no
//! sense. Every edit makes the case simpler, so shrinking ends.

use crate::parameter::{Parameter, mentions};
use crate::{Case, Failure, Verdict};
use std::io;
use std::ops::Range;
use tilex_abi::DType;

/// The simplest case found that still shows the symptom of `failure`.
pub fn shrink(
    mut case: Case,
    mut failure: Failure,
    mut judge: impl FnMut(&Case) -> io::Result<Verdict>,
) -> io::Result<(Case, Failure)> {
    loop {
        let before = case.clone();
        for edits in [runs, statements, settings, sizes, expressions, dtypes] {
            let (mut candidates, mut next) = (edits(&case), 0);
            while let Some(candidate) = candidates.get(next) {
                match judge(candidate)? {
                    Verdict::Failed(found) if found.symptom == failure.symptom => {
                        (case, failure) = (candidate.clone(), found);
                        candidates = edits(&case);
                    }
                    _ => next += 1,
                }
            }
        }
        if case == before {
            return Ok((case, failure));
        }
    }
}

fn edited(case: &Case, edit: impl FnOnce(&mut Case)) -> Case {
    let mut case = case.clone();
    edit(&mut case);
    case
}

/// `case` with another source, less the settings of what that no longer has.
fn with_source(case: &Case, source: String) -> Case {
    edited(case, |case| {
        case.setup.bound.retain(|dim| mentions(&source, dim));
        case.setup.layouts.retain(|name, _| mentions(&source, name));
        for inputs in &mut case.inputs {
            inputs.sizes.retain(|dim, _| mentions(&source, dim));
        }
        case.source = source;
    })
}

/// One trial, or one set of inputs.
fn runs(case: &Case) -> Vec<Case> {
    let trials = case.trials.iter().map(|one| edited(case, |case| case.trials = vec![one.clone()]));
    let inputs = case.inputs.iter().map(|one| edited(case, |case| case.inputs = vec![one.clone()]));
    trials.chain(inputs).filter(|smaller| smaller != case).collect()
}

/// One binding, layout or plan factor fewer.
fn settings(case: &Case) -> Vec<Case> {
    let mut found = Vec::new();
    for dim in &case.setup.bound {
        found.push(edited(case, |case| case.setup.bound.retain(|other| other != dim)));
    }
    for name in case.setup.layouts.keys() {
        found.push(edited(case, |case| case.setup.layouts.retain(|other, _| other != name)));
    }
    for (index, trial) in case.trials.iter().enumerate() {
        found.push(edited(case, |case| case.trials[index].threads = 1));
        found.push(edited(case, |case| case.trials[index].vary = None));
        // The packet stays forced, so that the case outlives a change to the cost model.
        let is_packet = |factor: &&str| factor.starts_with("width") || factor.starts_with("local");
        for factor in trial.plan.split(',').filter(|factor| !is_packet(factor)) {
            let others: Vec<_> = trial.plan.split(',').filter(|&other| other != factor).collect();
            found.push(edited(case, |case| case.trials[index].plan = others.join(",")));
        }
    }
    found.retain(|smaller| smaller != case);
    found
}

fn sizes(case: &Case) -> Vec<Case> {
    let mut found = Vec::new();
    for (index, inputs) in case.inputs.iter().enumerate() {
        for (dim, axes) in &inputs.sizes {
            let size: usize = axes.iter().product();
            let mut smaller = vec![1, 2, 3, size / 2, size];
            smaller.retain(|&each| each < size || each == size && axes.len() > 1);
            found.extend(smaller.into_iter().map(|size| {
                edited(case, |case| drop(case.inputs[index].sizes.insert(dim.clone(), vec![size])))
            }));
        }
    }
    found
}

/// Without one line and the block under it, or with that block in the line's place.
fn statements(case: &Case) -> Vec<Case> {
    let lines: Vec<&str> = case.source.split_inclusive('\n').collect();
    let indent = |line: &str| line.len() - line.trim_start_matches(' ').len();
    let mut found = Vec::new();
    for (index, &line) in lines.iter().enumerate().rev().filter(|(_, line)| **line != "\n") {
        let inner = |other: &&&str| indent(other) > indent(line) || **other == "\n";
        let end = index + 1 + lines[index + 1..].iter().take_while(inner).count();
        let (before, after) = (lines[..index].concat(), lines[end..].concat());
        found.push(format!("{before}{after}"));
        if end > index + 1 && indent(line) > 0 {
            let block = lines[index + 1..end].iter().map(|line| line.get(4..).unwrap_or(line));
            let block: String = block.collect();
            found.push(format!("{before}{block}{after}"));
            if let ["for", counter, "in", ..] = line.split_whitespace().collect::<Vec<_>>()[..] {
                found.push(format!(
                    "{before}{}{counter} = 0\n{block}{after}",
                    &line[..indent(line)]
                ));
            }
        } else if indent(line) > 0 && line.trim().len() > "pass".len() {
            found.push(format!("{before}{}pass\n{after}", &line[..indent(line)]));
        }
    }
    found.into_iter().map(|source| with_source(case, source)).collect()
}

/// A call, a subscript or a bracketed expression, with the name before it.
struct Term {
    span: Range<usize>,
    /// What is between the brackets, cut at commas and operators.
    parts: Vec<Range<usize>>,
}

/// The terms of `text` after `from`, each before those inside it.
fn terms(text: &str, from: usize) -> Vec<Term> {
    let (mut open, mut closed) = (Vec::<(Term, usize)>::new(), Vec::<Term>::new());
    for (at, byte) in text.bytes().enumerate().skip(from) {
        if let (b' ' | b',' | b')' | b']', Some((term, start))) = (byte, open.last_mut()) {
            term.parts.extend((*start < at).then_some(*start..at));
            *start = at + 1;
        }
        if matches!(byte, b'(' | b'[') {
            let name = text[..at].trim_end_matches(|c: char| c.is_alphanumeric() || c == '_').len();
            let subject = closed.last().filter(|term| term.span.end == at);
            let start = subject.map_or(name, |term| term.span.start);
            let parts = (byte == b'[').then_some(start..at).into_iter().collect();
            open.push((Term { span: start..at, parts }, at + 1));
        } else if matches!(byte, b')' | b']')
            && let Some((mut term, _)) = open.pop()
        {
            term.span.end = at + 1;
            closed.push(term);
        }
    }
    closed.sort_by_key(|term| (term.span.start, std::cmp::Reverse(term.span.end)));
    closed
}

/// With a literal, or one of its own parts, in place of a term.
fn expressions(case: &Case) -> Vec<Case> {
    let source = &case.source;
    let mut found = Vec::new();
    for Term { span, parts } in terms(source, source.find("\n):").unwrap_or(0)) {
        let is_operand = |part: &&str| part.contains(char::is_alphanumeric) && *part != "None";
        let parts = parts.into_iter().map(|part| &source[part]).filter(is_operand);
        for simpler in ["1"].into_iter().chain(parts) {
            let source = format!("{}{simpler}{}", &source[..span.start], &source[span.end..]);
            found.push(with_source(case, source));
        }
    }
    found
}

/// With a parameter as `f32` or `i64`.
fn dtypes(case: &Case) -> Vec<Case> {
    let plainer = |line: &str| {
        let parameter = Parameter::read(line)?;
        let dtype = if parameter.dtype.is_float() { DType::F32 } else { DType::I64 };
        let plain = (parameter.dtype != dtype).then_some(Parameter { dtype, ..parameter })?;
        Some(with_source(case, case.source.replacen(line, &plain.to_string(), 1)))
    };
    case.source.lines().filter_map(plainer).collect()
}
