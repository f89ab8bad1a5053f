//! Runs `tests/cases/*.tile`. A line `# --- name` starts a case, which is a source of its own.
//!
//! | Comment | Meaning |
//! |---|---|
//! | `# error: text` | The case is refused at this line, with a report that contains the text. |
//! | `# set: T=bf16 N=4` | Bindings for the whole case. |
//! | `# xir: text`, `# no xir: text` | The printed XIR contains the text, or does not. |
//! | `# run: x=[1, 2] k=3 -> y=[3, 6]` | The outputs have these bits. Dims come from the shapes. |
//! | `# run: ... -> IndexOutOfRange value=4` | The run faults, with these fields. |
//!
//! Each run is repeated in phases, and again with its dims and scalars bound at compile time.

use crate::harness::{accept, compile, run, scalar};
use libtest_mimic::Trial;
use std::path::Path;
use tilex_abi::{Bindings, DType, Fault, Number, ParameterKind, Scalar, Signature};
use tilex_xir::Module;
use tilex_xir::ir::Kernel;

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases");
    for entry in folder.read_dir().unwrap() {
        let path = entry.unwrap().path();
        let (text, file) = (std::fs::read_to_string(&path).unwrap(), path.file_stem().unwrap());
        let mut line = 0;
        for (index, case) in text.split("# --- ").enumerate() {
            if index > 0 {
                let name = format!("{}::{}", file.display(), case.lines().next().unwrap());
                // The padding keeps line numbers those of the file.
                let source = "\n".repeat(line) + "# " + case;
                trials.push(crate::trial(name, move || check(&source)));
            }
            line += case.matches('\n').count();
        }
    }
    trials.sort_by(|a, b| a.name().cmp(b.name()));
    trials
}

/// The text after each `# {key}: `, with its line number.
fn comments<'a>(source: &'a str, key: &str) -> Vec<(u32, &'a str)> {
    let marker = format!("# {key}: ");
    let comment = |(number, line): (u32, &'a str)| Some((number, line.split_once(&marker)?.1));
    (1..).zip(source.lines()).filter_map(comment).collect()
}

fn check(source: &str) {
    let settings = pairs(comments(source, "set").first().map_or("", |&(_, text)| text));
    let bind = |signature: &Signature, bindings: &mut Bindings| set(signature, bindings, &settings);
    if let [(line, text)] = comments(source, "error")[..] {
        let error = compile(source, bind).expect_err("the case should be refused");
        // Without the comment, which would otherwise find itself in the report.
        let report = error.render("case", &source.replace(&format!("# error: {text}"), ""));
        return assert!(error.site.line == line && report.contains(text), "{report}");
    }
    let kernel = accept(source, bind);
    let printed = kernel.to_string();
    let [present, absent, runs] = ["xir", "no xir", "run"].map(|key| comments(source, key));
    assert!(present.len() + absent.len() + runs.len() > 0, "the case expects nothing");
    for (expected, comments) in [(true, present), (false, absent)] {
        for (line, text) in comments {
            assert_eq!(printed.contains(text), expected, "line {line}: `{text}` in\n{printed}");
        }
    }

    let signature = Module::parse(source).unwrap().kernels()[0].signature.clone();
    for (line, text) in runs {
        let (inputs, outputs) = text.split_once("->").expect("a run has an arrow");
        let launch = Launch::new(&signature, [pairs(inputs), settings.clone()].concat(), outputs);
        let bound = accept(source, |signature, bindings| {
            bind(signature, bindings);
            launch.bind(bindings);
        });
        for kernel in [&kernel, &tilex_planner::partition::phases(&kernel, &[]), &bound] {
            let outcome = run(kernel, &launch.dims, &launch.data);
            assert!(launch.expects(kernel, &outcome), "line {line}: {}\n{kernel}", show(&outcome));
        }
    }
}

fn show(outcome: &Result<Vec<Vec<Scalar>>, Fault>) -> String {
    let list = |elements: &Vec<Scalar>| elements.iter().map(|each| format!("{each} ")).collect();
    match outcome {
        Ok(tensors) => tensors.iter().map(list).collect::<Vec<String>>().join("| "),
        Err(fault) => format!("{fault:?}"),
    }
}

type Pairs = Vec<(String, String)>;

fn pairs(text: &str) -> Pairs {
    let pair = |word: &str| word.split_once('=').map(|(name, value)| (name.into(), value.into()));
    text.replace(", ", ",").split_whitespace().filter_map(pair).collect()
}

fn find<'a>(pairs: &'a Pairs, name: &str) -> Option<&'a str> {
    pairs.iter().find(|(key, _)| key == name).map(|(_, value)| &**value)
}

fn numbers(text: &str) -> Vec<Number> {
    let number = |word: &str| match word.parse() {
        Ok(value) => Number::Int(value),
        Err(_) => Number::Float(word.parse().unwrap()),
    };
    text.split(['[', ']', ',']).filter(|word| !word.is_empty()).map(number).collect()
}

/// The shape of nested lists, as far as it shows.
fn shape(text: &str) -> Vec<i64> {
    let rank = text.chars().take_while(|&c| c == '[').count();
    let length = |axis: usize| {
        let (first, _) = text[axis + 1..].split_once(&"]".repeat(rank - axis)).unwrap();
        let separator = "]".repeat(rank - axis - 1) + ",";
        if first.is_empty() { 0 } else { first.matches(&separator).count() as i64 + 1 }
    };
    (0..rank).map(length).collect()
}

fn set(signature: &Signature, bindings: &mut Bindings, settings: &Pairs) {
    for (dim, bound) in signature.dims.iter().zip(&mut bindings.dims) {
        *bound = find(settings, &dim.name).map(|size| size.parse().unwrap());
    }
    for (name, bound) in signature.dtype_variables.iter().zip(&mut bindings.dtype_variables) {
        *bound = find(settings, name).map(|dtype| DType::from_name(dtype).unwrap());
    }
    for (parameter, bound) in signature.parameters.iter().zip(&mut bindings.parameters) {
        *bound = find(settings, &parameter.name).map(|value| numbers(value)[0]);
    }
}

struct Launch<'a> {
    signature: &'a Signature,
    dims: Vec<i64>,
    data: Vec<Vec<Number>>,
    expected: &'a str,
}

impl<'a> Launch<'a> {
    fn new(signature: &'a Signature, inputs: Pairs, expected: &'a str) -> Self {
        let everything = [inputs.clone(), pairs(expected)].concat();
        let mut known = Bindings::open(signature);
        set(
            signature,
            &mut known,
            &inputs.iter().filter(|(_, v)| !v.contains('[')).cloned().collect(),
        );
        let mut data = Vec::new();
        for parameter in &signature.parameters {
            let text = find(&everything, &parameter.name);
            match &parameter.kind {
                ParameterKind::Scalar { default } => {
                    data.push(text.map_or(Vec::from_iter(*default), numbers));
                }
                ParameterKind::Tensor { shape: axes, .. } => {
                    data.push(text.map(numbers).unwrap_or_default());
                    for (axis, size) in axes.iter().zip(text.map(shape).unwrap_or_default()) {
                        if let [(dim, times)] = axis.terms[..] {
                            known.dims[dim].get_or_insert((size - axis.constant) / times);
                        }
                    }
                }
            }
        }
        let dims = known.dims.iter().map(|size| size.expect("the run gives every dim")).collect();
        Self { signature, dims, data, expected }
    }

    fn bind(&self, bindings: &mut Bindings) {
        bindings.dims = self.dims.iter().copied().map(Some).collect();
        for (index, parameter) in self.signature.parameters.iter().enumerate() {
            if let ParameterKind::Scalar { .. } = parameter.kind {
                bindings.parameters[index] = Some(self.data[index][0]);
            }
        }
    }

    fn expects(&self, kernel: &Kernel, outcome: &Result<Vec<Vec<Scalar>>, Fault>) -> bool {
        let (expected, first_word) =
            (pairs(self.expected), self.expected.split_whitespace().next());
        let tensors = match outcome {
            Ok(tensors) => tensors,
            Err(Fault { kind, value, limit, position, .. }) => {
                let actual = pairs(&format!("value={value} limit={limit} position={position}"));
                return first_word == Some(&format!("{kind:?}"))
                    && expected.iter().all(|field| actual.contains(field));
            }
        };
        let matches = |(name, text): &(String, String)| {
            let mut params = kernel.params.values().zip(tensors);
            let (param, actual) = params.find(|(param, _)| param.name == *name).unwrap();
            let wanted: Vec<_> = numbers(text).iter().map(|&n| scalar(n, param.ty.dtype)).collect();
            wanted.len() == actual.len() && wanted.iter().zip(actual).all(|(a, &b)| a.same_as(b))
        };
        first_word.is_some_and(|word| word.contains('=')) && expected.iter().all(matches)
    }
}
