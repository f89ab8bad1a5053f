//! The PyTorch binding.

use super::Lines;
use super::host::scalar;
use super::template::Context;
use crate::Program;
use crate::describe::{Elem, Tensor};
use crate::operation::Operand;
use tilex_abi::{DType, Size};

fn inputs(program: &Program) -> impl Iterator<Item = &Operand> {
    program.operation.operands.iter().filter(|operand| operand.tensor != Tensor::Y)
}

/// The open dim that a declared length gives away, and its coefficient and the rest of the length.
fn solve(program: &Program, len: &Size) -> Option<(usize, i64, i64)> {
    let Size { constant, terms, .. } = program.with_bound_dims(len);
    let [(dim, coefficient)] = terms[..] else { return None };
    Some((dim, coefficient, constant))
}

/// The open dims that no input's shape gives, and so the caller must.
pub fn given_dims(program: &Program) -> impl Iterator<Item = (usize, &String)> {
    let lengths = || inputs(program).flat_map(|input| program.declared_shape(input));
    let is_solved =
        move |dim| lengths().any(|len| solve(program, len).is_some_and(|found| found.0 == dim));
    let open =
        program.dims.iter().enumerate().filter_map(|(dim, name)| Some((dim, name.as_ref()?)));
    open.filter(move |&(dim, _)| !is_solved(dim))
}

fn torch_dtype(dtype: DType) -> &'static str {
    match dtype {
        DType::F16 => "at::kHalf",
        DType::BF16 => "at::kBFloat16",
        DType::F32 => "at::kFloat",
        DType::I32 => "at::kInt",
        _ => "at::kLong",
    }
}

pub fn binding(program: &Program, context: Context) -> String {
    // Each parameter's name, its type in C++, and its type in the schema.
    let tensor = |input: &Operand| (input.tensor.name(), "const at::Tensor&", "Tensor");
    let mut parameters: Vec<_> = inputs(program).map(tensor).collect();
    parameters.extend(scalar(program).map(|(name, elem)| match elem {
        Elem::F32 => (name, "double", "float"),
        _ => (name, "int64_t", "int"),
    }));
    parameters.extend(given_dims(program).map(|(_, name)| (name.as_str(), "int64_t", "int")));
    let list = |show: &dyn Fn(&(&str, &str, &str)) -> String| {
        parameters.iter().map(show).collect::<Vec<_>>().join(", ")
    };
    let checked = |text| if program.operation.has_indices() { text } else { "" };
    (context.with("bindings", arguments(program)))
        .with("parameters", list(&|(name, cpp, _)| format!("{cpp} {name}")))
        .with("schema", list(&|(name, _, schema)| format!("{schema} {name}")))
        .with("call", list(&|(name, ..)| name.to_string()))
        .with("check_parameter", checked(", bool check"))
        .with("check_argument", checked(", check"))
        .with("check_schema", checked(", *, bool check=True"))
        .with("y_dtype", torch_dtype(program.operation[Tensor::Y].dtype))
        .fill(include_str!("../../templates/torch.cpp"))
}

/// Fills in `Arguments` from the tensors, checks their shapes, and works out `ySizes`.
fn arguments(program: &Program) -> String {
    let mut out = Lines::at(1);
    let batch = |operand: &Operand| program.signature.batch_of(program.declared_shape(operand));
    let mut solved = Vec::new();
    for input in inputs(program) {
        let (name, shape) = (input.tensor.name(), program.declared_shape(input));
        let (rank, is_batched) = (shape.len(), batch(input).is_some());
        out.add(format_args!(
            "const Sizes {name}Sizes = Declared({name}, \"{name}\", {rank}, {is_batched});"
        ));
        for (axis, len) in shape.iter().enumerate() {
            let Some((dim, coefficient, rest)) = solve(program, len) else { continue };
            if let (Some(field), false) = (&program.dims[dim], solved.contains(&dim)) {
                out.add(match (coefficient, rest) {
                    (1, 0) => format!("a.{field} = {name}Sizes[{axis}];"),
                    _ => format!("a.{field} = ({name}Sizes[{axis}] - ({rest})) / {coefficient};"),
                });
                solved.push(dim);
            }
        }
    }
    given_dims(program).for_each(|(_, name)| out.add(format_args!("a.{name} = {name};")));
    if let Some(((name, _), (_, dtype))) = scalar(program).zip(program.operation.scalar_argument())
    {
        if dtype == DType::I32 {
            out.add(format_args!(
                "TORCH_CHECK_VALUE({name} == int32_t({name}), \"{name} must fit int32\");"
            ));
        }
        let rounded = match dtype {
            DType::F16 => "at::Half",
            DType::BF16 => "at::BFloat16",
            DType::F32 => "float",
            DType::I32 => "int32_t",
            _ => "int64_t",
        };
        out.add(format_args!("a.{name} = static_cast<{rounded}>({name});"));
    }

    let list = |shape: &[Size]| {
        format!(
            "{{{}}}",
            shape.iter().map(|len| program.length(len, "a.")).collect::<Vec<_>>().join(", ")
        )
    };
    // The first input with a batch gives its axes to the other tensors that have it.
    let spelt_out = |operand: &Operand| {
        let like = inputs(program)
            .find(|input| batch(input).is_some() && batch(input) == batch(operand))?;
        let (rank, rest) =
            (program.declared_shape(like).len(), list(&program.declared_shape(operand)[1..]));
        let sizes = format!("Batched({}, {rank}, {rest})", like.tensor.name());
        (like.tensor != operand.tensor).then_some(sizes)
    };
    for input in inputs(program) {
        let (name, dtype) = (input.tensor.name(), torch_dtype(input.dtype));
        out.add(match spelt_out(input) {
            Some(sizes) => format!("Expect(\"{name}\", {name}.sizes(), {sizes});"),
            None => {
                format!("Expect(\"{name}\", {name}Sizes, {});", list(program.declared_shape(input)))
            }
        });
        out.add(format_args!(
            "const at::Tensor {name}Dense = Dense({name}, \"{name}\", {dtype}, x.device());"
        ));
        out.add(format_args!("a.{name} = {name}Dense.data_ptr();"));
    }
    let y = &program.operation[Tensor::Y];
    out.add(format_args!(
        "const Sizes ySizes = {};",
        spelt_out(y).unwrap_or(list(program.declared_shape(y)))
    ));
    out.finish()
}
