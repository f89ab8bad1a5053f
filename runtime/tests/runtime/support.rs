//! Signatures from short text, and objects from C or assembly.

use std::fmt::Debug;
use std::path::Path;
use std::process::Command;
use tilex_abi::{Bindings, DType, DTypeSpec, DimVariable, Number, Size};
use tilex_abi::{Parameter, ParameterKind, Role, Signature};
use tilex_runtime::{Argument, Call, Category, Launch, Result, Tensor};

/// Reads text such as `x: T[*R, 2*H+1]; y: Out f32[H]; eps: f32 = 0.5`.
pub fn signature(text: &str) -> Signature {
    let mut signature =
        Signature { name: "k".into(), parameters: vec![], dims: vec![], dtype_variables: vec![] };
    for parameter in text.split("; ") {
        let (name, declared) = parameter.split_once(": ").unwrap();
        let (role, declared) = match declared.split_once(' ') {
            Some(("Out", rest)) => (Role::Out, rest),
            Some(("InOut", rest)) => (Role::InOut, rest),
            _ => (Role::In, declared),
        };
        let (dtype, kind) = if let Some((dtype, axes)) = declared.split_once('[') {
            let axes = axes.trim_end_matches(']').split_terminator(", ");
            let shape = axes.map(|axis| affine(axis, &mut signature.dims)).collect();
            (dtype, ParameterKind::Tensor { role, shape })
        } else {
            let (dtype, default) = declared.split_once(" = ").unwrap_or((declared, ""));
            (dtype, ParameterKind::Scalar { default: default.parse().ok().map(Number::Float) })
        };
        let dtype = DType::from_name(dtype).map(DTypeSpec::Fixed).unwrap_or_else(|| {
            DTypeSpec::Variable(intern(&mut signature.dtype_variables, dtype.into()))
        });
        signature.parameters.push(Parameter { name: name.into(), dtype, kind });
    }
    signature
}

fn affine(text: &str, dims: &mut Vec<DimVariable>) -> Size {
    let mut axis = Size::default();
    for term in text.split('+') {
        let (factor, name) = term.split_once('*').unwrap_or(("1", term));
        match name.parse() {
            Ok(constant) => axis.constant = constant,
            Err(_) => {
                let dim =
                    intern(dims, DimVariable { name: name.into(), is_batch: factor.is_empty() });
                axis.terms.push((dim, factor.parse().unwrap_or(1)));
            }
        }
    }
    axis
}

fn intern<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|known| *known == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}

/// An argument of zeros that is never freed.
pub fn zeros(dtype: DType, shape: &[usize]) -> Argument<'static> {
    Box::leak(Box::new(Tensor::zeros(dtype, shape).unwrap())).view_mut().unwrap().into()
}

pub fn floats(shape: &[usize]) -> Argument<'static> {
    zeros(DType::F32, shape)
}

/// Prepares a launch with nothing bound and nothing in place.
pub fn with_launch<T>(
    text: &str,
    arguments: &[Argument],
    inspect: impl FnOnce(Launch) -> T,
) -> Result<T> {
    let signature = signature(text);
    let bindings = Bindings::open(&signature);
    let call = Call::check(&signature, &bindings, arguments, &[])?;
    call.prepare(|_, _| false).map(inspect)
}

#[track_caller]
pub fn assert_fails<T: Debug>(result: Result<T>, category: Category, words: &str) {
    let error = result.unwrap_err();
    assert!(error.to_string().contains(words), "`{error}` lacks `{words}`");
    assert_eq!(error.category(), category, "{error}");
}

/// Runs `command` on a file called `name` that holds `input`, and returns what it writes.
pub fn run_tool(command: &mut Command, name: &str, input: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let (source, output) = (folder.path().join(name), folder.path().join("output"));
    std::fs::write(&source, input).unwrap();
    assert!(command.arg(source).arg("-o").arg(&output).status().unwrap().success(), "{command:?}");
    std::fs::read(output).unwrap()
}

pub fn compile_c(source: &str) -> Vec<u8> {
    let flags = ["-c", "-O1", "-fPIC", "-fno-stack-protector", "-fno-builtin"];
    run_tool(Command::new("cc").args(flags), "kernel.c", source)
}

/// One of LLVM's programs.
pub fn llvm_tool(name: &str) -> Command {
    match std::env::var_os("LLVM_SYS_221_PREFIX") {
        Some(prefix) => Command::new(Path::new(&prefix).join("bin").join(name)),
        None => Command::new(format!("{name}-22")),
    }
}

/// The offset of each element in row-major order, worked out the slow way.
pub fn offsets(first: isize, shape: &[usize], strides: &[isize]) -> Vec<isize> {
    shape.iter().zip(strides).fold(vec![first], |outer, (&size, &stride)| {
        outer.iter().flat_map(|base| (0..size as isize).map(move |i| base + i * stride)).collect()
    })
}
