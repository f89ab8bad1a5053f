//! The wording of each way in which arguments can fail to fit. All of it is off the hot path.

use super::arguments::{Argument, Operand};
use super::dims::{Batch, Dims, Origin};
use crate::Error;
use tilex_abi::limits::{DIM, RANK};
use tilex_abi::{DType, DTypeSpec, Number, ParameterKind, Role, Signature, Size};

#[cold]
pub fn wrong_count(signature: &Signature, given: usize) -> Error {
    let names = list(signature.parameters.iter().map(|parameter| parameter.name.clone()));
    let (kernel, wanted) = (&signature.name, signature.parameters.len());
    Error::Type(format!("`{kernel}` has {wanted} parameters ({names}), but got {given} arguments"))
}

#[cold]
pub fn missing(signature: &Signature, parameter: usize) -> Error {
    let (name, declared) = (name(signature, parameter), declared(signature, parameter));
    Error::Type(format!("`{}` needs an argument for `{name}: {declared}`", signature.name))
}

#[cold]
pub fn wrong_kind(signature: &Signature, parameter: usize, given: &Argument) -> Error {
    let (name, declared) = (name(signature, parameter), declared(signature, parameter));
    let wanted = match signature.parameters[parameter].kind {
        ParameterKind::Scalar { .. } => "number",
        ParameterKind::Tensor { .. } => "tensor",
    };
    let given = match given {
        Argument::Tensor(_) => "tensor",
        Argument::Word(_) => "word",
        Argument::Pair(_) => "pair",
        _ => "number",
    };
    Error::Type(format!("`{name}: {declared}` takes a {wanted}, but got a {given}"))
}

#[cold]
pub fn read_only(signature: &Signature, parameter: usize) -> Error {
    let name = name(signature, parameter);
    Error::Value(format!(
        "the kernel writes to `{name}`, which is read-only; pass a writable tensor"
    ))
}

#[cold]
pub fn wrong_number(
    signature: &Signature,
    parameter: usize,
    number: Number,
    dtype: DType,
) -> Error {
    let name = name(signature, parameter);
    match number {
        Number::Float(_) => {
            let wanted = if dtype == DType::Bool { "True or False" } else { "an integer" };
            Error::Type(format!("`{name}` is {dtype}, but got the float {number}; pass {wanted}"))
        }
        _ => Error::Value(format!("`{name}` is {dtype}, which cannot hold {number}")),
    }
}

#[cold]
pub fn scalar_is_bound(
    signature: &Signature,
    parameter: usize,
    given: Number,
    bound: Number,
) -> Error {
    Error::Value(format!(
        "`{}` was bound to {bound} at compile time, but got {given}; leave it out or compile again",
        name(signature, parameter)
    ))
}

#[cold]
pub fn unknown_dtype(signature: &Signature, variable: usize) -> Error {
    let output = signature.parameters.iter().find(|parameter| {
        parameter.dtype == DTypeSpec::Variable(variable)
            && matches!(parameter.kind, ParameterKind::Tensor { .. })
    });
    let or_output = output.map(|output| format!(", or pass the output `{}`", output.name));
    let (variable, or_output) =
        (&signature.dtype_variables[variable], or_output.unwrap_or_default());
    Error::Type(format!(
        "no argument determines the dtype {variable}; bind it, as in {variable}=f32{or_output}"
    ))
}

/// `source` is the tensor that a dtype variable was taken from.
#[cold]
pub fn wrong_dtype(
    signature: &Signature,
    operand: &Operand,
    wanted: DType,
    source: Option<Operand>,
) -> Error {
    let reason = match (source, signature.parameters[operand.parameter].dtype) {
        (Some(source), _) => format!(" like `{}`", name(signature, source.parameter)),
        (None, DTypeSpec::Variable(variable)) => {
            format!(", which {} was bound to", signature.dtype_variables[variable])
        }
        (None, DTypeSpec::Fixed(_)) => String::new(),
    };
    let python = wanted.python_name();
    let remedy = match (operand.role, wanted) {
        (Role::Out, _) => format!("allocate it as {python}, or leave it out"),
        (_, DType::BF16 | DType::F8E4M3 | DType::F8E5M2) => {
            format!("convert it with `.to(torch.{python})` in PyTorch")
        }
        _ => format!(
            "convert it with `.astype(\"{python}\")` in NumPy or `.to(torch.{python})` in PyTorch"
        ),
    };
    let (name, given) = (name(signature, operand.parameter), operand.view.dtype());
    Error::Type(format!("`{name}` is {given}, but must be {wanted}{reason}; {remedy}"))
}

#[cold]
pub fn wrong_rank(signature: &Signature, operand: &Operand) -> Error {
    let at_least = if operand.batch.is_some() { "at least " } else { "" };
    let (rank, declared) = (operand.declared.len(), declared(signature, operand.parameter));
    let axes = if rank == 1 { "axis" } else { "axes" };
    Error::Value(format!(
        "{}, but {declared} has {at_least}{rank} {axes}",
        shaped(signature, operand)
    ))
}

#[cold]
pub fn too_many_axes(signature: &Signature, parameter: usize) -> Error {
    Error::Value(format!(
        "`{}` would pass the limit of {RANK} axes; merge some leading axes of the inputs",
        name(signature, parameter)
    ))
}

#[cold]
pub fn no_broadcast(signature: &Signature, operand: &Operand, batch: &Batch) -> Error {
    Error::Value(format!(
        "{}, whose leading axes {:?} do not broadcast with {}",
        shaped(signature, operand),
        operand.leading(),
        batch_shape(signature, batch),
    ))
}

#[cold]
pub fn output_not_batch(signature: &Signature, operand: &Operand, batch: &Batch) -> Error {
    Error::Value(format!(
        "{}, but an output is never broadcast: its leading axes must be {}",
        shaped(signature, operand),
        batch_shape(signature, batch),
    ))
}

#[cold]
pub fn wrong_axis(
    signature: &Signature,
    dims: &Dims,
    operand: &Operand,
    axis: &Size,
    size: usize,
) -> Error {
    let unknown = axis.dims().into_iter().find(|&dim| dims.known(dim).is_none());
    let impossible = unknown.map(|dim| format!(" for any size {}", signature.dims[dim].name));
    Error::Value(format!(
        "{}, which does not fit {}: {size} is not {}{}{}",
        shaped(signature, operand),
        declared(signature, operand.parameter),
        signature.formula(axis),
        impossible.unwrap_or_default(),
        known_dims(signature, dims, axis),
    ))
}

#[cold]
pub fn impossible_axis(
    signature: &Signature,
    dims: &Dims,
    parameter: usize,
    axis: &Size,
    size: Option<i128>,
) -> Error {
    let value =
        size.map_or(", which divides by zero or overflows".into(), |size| format!(" = {size}"));
    Error::Value(format!(
        "`{}` cannot have an axis of size {}{value}{}",
        name(signature, parameter),
        signature.formula(axis),
        known_dims(signature, dims, axis),
    ))
}

#[cold]
pub fn no_such_dim(signature: &Signature, name: &str) -> Error {
    let others = match signature.dims.len() {
        0 => "it has none".into(),
        _ => format!("it has {}", list(signature.dims.iter().map(|dim| dim.name.clone()))),
    };
    Error::Type(format!("`{}` has no dim called {name}; {others}", signature.name))
}

#[cold]
pub fn dim_out_of_range(signature: &Signature, dim: usize, value: i128, origin: Origin) -> Error {
    let dim = dim_value(signature, dim, value, origin);
    Error::Value(format!("{dim} is outside the limits of a dim, 0 to 2^{}", DIM.ilog2()))
}

#[cold]
pub fn dim_conflict(
    signature: &Signature,
    dim: usize,
    first: (i64, Origin),
    second: (i64, Origin),
) -> Error {
    let [first, second] =
        [first, second].map(|(value, origin)| dim_value(signature, dim, value.into(), origin));
    Error::Value(format!("{second} disagrees with {first}"))
}

#[cold]
pub fn unknown_dim(signature: &Signature, arguments: &[Argument], dim: usize) -> Error {
    let output = signature.parameters.iter().zip(arguments).find(|(parameter, argument)| {
        let ParameterKind::Tensor { shape, .. } = &parameter.kind else { return false };
        matches!(argument, Argument::Missing) && shape.iter().any(|axis| axis.dims().contains(&dim))
    });
    let or_output = output.map(|(output, _)| format!(", or pass the output `{}`", output.name));
    let (dim, or_output) = (&signature.dims[dim].name, or_output.unwrap_or_default());
    Error::Type(format!(
        "no argument determines the dim {dim}; give it by name, as in {dim}=8{or_output}"
    ))
}

#[cold]
pub fn outputs_overlap(signature: &Signature, first: usize, second: usize, certain: bool) -> Error {
    let (first, second) = (name(signature, first), name(signature, second));
    let overlap =
        if certain { "overlap" } else { "are too entangled to tell whether they overlap" };
    Error::Overlap(format!(
        "the outputs `{first}` and `{second}` {overlap}; give each its own memory"
    ))
}

#[cold]
pub fn output_overlaps_itself(signature: &Signature, operand: &Operand, certain: bool) -> Error {
    Error::Overlap(format!(
        "the output {} and strides {:?}, so it {} itself; pass a contiguous tensor",
        shaped(signature, operand),
        operand.view.strides(),
        if certain { "overlaps" } else { "may overlap" },
    ))
}

fn name(signature: &Signature, parameter: usize) -> &str {
    &signature.parameters[parameter].name
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

fn shaped(signature: &Signature, operand: &Operand) -> String {
    format!("`{}` has shape {:?}", name(signature, operand.parameter), operand.view.shape())
}

fn batch_shape(signature: &Signature, batch: &Batch) -> String {
    let (dim, source) = (&signature.dims[batch.dim].name, name(signature, batch.parameter));
    format!("*{dim} = {:?} (from `{source}`)", batch.shape)
}

fn dim_value(signature: &Signature, dim: usize, value: i128, origin: Origin) -> String {
    let origin = match origin {
        Origin::Bound => "bound at compile time".into(),
        Origin::Named => "given by name".into(),
        Origin::Parameter(parameter) => format!("from `{}`", name(signature, parameter as usize)),
    };
    format!("{} = {value} ({origin})", signature.dims[dim].name)
}

/// A clause that gives the values of the dims in `axis`, if any is known.
fn known_dims(signature: &Signature, dims: &Dims, axis: &Size) -> String {
    let values = list(axis.dims().into_iter().filter_map(|dim| {
        let (value, origin) = dims.known(dim)?;
        Some(dim_value(signature, dim, value.into(), origin))
    }));
    if values.is_empty() { values } else { format!(", where {values}") }
}

/// A parameter's type as the kernel's source spells it, less `Out[...]`.
fn declared(signature: &Signature, parameter: usize) -> String {
    let parameter = &signature.parameters[parameter];
    let dtype = match parameter.dtype {
        DTypeSpec::Fixed(dtype) => dtype.name(),
        DTypeSpec::Variable(variable) => &signature.dtype_variables[variable],
    };
    let ParameterKind::Tensor { shape, .. } = &parameter.kind else { return dtype.into() };
    let star = if signature.batch_of(shape).is_some() { "*" } else { "" };
    format!("{dtype}[{star}{}]", list(shape.iter().map(|axis| signature.formula(axis))))
}
