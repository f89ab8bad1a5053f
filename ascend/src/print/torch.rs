//! The PyTorch binding.

use super::Lines;
use super::template::Context;
use crate::Program;
use crate::describe::Elem;
use crate::interface::{Faults, Operand, ScalarArgument};
use tilex_abi::{DType, ParameterKind, Role, Size};

fn inputs(program: &Program) -> impl Iterator<Item = &Operand> {
    program.interface.with_role(|role| role != Role::Out)
}

fn outputs(program: &Program) -> impl Iterator<Item = &Operand> {
    program.interface.with_role(|role| role == Role::Out)
}

/// The open dim that a declared length gives away, and its coefficient and the rest of the length.
fn solve(program: &Program, len: &Size) -> Option<(usize, i64, i64)> {
    let Size { constant, terms, compounds } = program.with_bound_dims(len);
    let [(dim, coefficient)] = terms[..] else { return None };
    compounds.is_empty().then_some((dim, coefficient, constant))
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

/// As a `ScalarType`, and as a C++ type.
fn torch_dtype(dtype: DType) -> (&'static str, &'static str) {
    match dtype {
        DType::Bool => ("at::kBool", "bool"),
        DType::F16 => ("at::kHalf", "at::Half"),
        DType::BF16 => ("at::kBFloat16", "at::BFloat16"),
        DType::F32 => ("at::kFloat", "float"),
        DType::I8 => ("at::kChar", "int8_t"),
        DType::U8 => ("at::kByte", "uint8_t"),
        DType::I16 => ("at::kShort", "int16_t"),
        DType::U16 => ("at::kUInt16", "uint16_t"),
        DType::I32 => ("at::kInt", "int32_t"),
        DType::U32 => ("at::kUInt32", "uint32_t"),
        _ => ("at::kLong", "int64_t"),
    }
}

#[derive(Clone)]
struct Parameter {
    name: String,
    cpp: &'static str,
    schema: String,
    default: Option<String>,
}

fn parameters(program: &Program) -> Vec<Parameter> {
    let tensor = |(at, input): (usize, &Operand)| {
        let schema =
            if input.role == Role::In { "Tensor".into() } else { format!("Tensor(u{at}!)") };
        Parameter { name: input.name.clone(), cpp: "const at::Tensor&", schema, default: None }
    };
    let scalar = |ScalarArgument { name, param, dtype, elem }: &ScalarArgument| {
        let (cpp, schema) = match elem {
            Elem::F32 => ("double", "float"),
            _ if *dtype == DType::Bool => ("bool", "bool"),
            _ => ("int64_t", "int"),
        };
        let default = match program.signature.parameters[param.as_u32() as usize].kind {
            ParameterKind::Scalar { default } => default.and_then(|it| it.to_scalar(*dtype)),
            ParameterKind::Tensor { .. } => None,
        };
        let default = default.filter(|it| it.as_f64().is_finite()).map(|it| match schema {
            "float" => format!("{:e}", it.as_f64()),
            "bool" => if it.bits() == 0 { "False" } else { "True" }.into(),
            _ => it.as_i64().to_string(),
        });
        Parameter { name: name.clone(), cpp, schema: schema.into(), default }
    };
    let dim = |(_, name): (_, &String)| Parameter {
        name: name.clone(),
        cpp: "int64_t",
        schema: "int".into(),
        default: None,
    };
    (inputs(program).enumerate().map(tensor))
        .chain(program.interface.scalars.iter().map(scalar))
        .chain(given_dims(program).map(dim))
        .collect()
}

/// What Python calls an argument. A schema has no need of the prefix that C++ does.
fn keyword(name: &str) -> &str {
    name.strip_prefix("arg_").filter(|own| !["check", "out"].contains(own)).unwrap_or(name)
}

pub fn binding(program: &Program, context: Context) -> String {
    let (given, is_single) = (parameters(program), outputs(program).count() == 1);
    let result = |(at, output): (usize, &Operand)| Parameter {
        name: if is_single { "out".into() } else { output.name.clone() },
        cpp: "const at::Tensor&",
        schema: format!("Tensor(o{at}!)"),
        default: None,
    };
    let results: Vec<_> = outputs(program).enumerate().map(result).collect();
    let can_fail = program.interface.faults != Faults::None;
    let cpp = |all: &[Parameter]| {
        let each = all.iter().map(|it| format!("{} {}", it.cpp, it.name));
        Vec::from_iter(each.chain(can_fail.then(|| "bool check".into()))).join(", ")
    };
    // Only the last parameters may have defaults.
    let schema = |all: &[Parameter]| {
        let required = all.iter().rposition(|it| it.default.is_none());
        let each = all.iter().enumerate().map(|(at, Parameter { name, schema, default, .. })| {
            let default = default.as_ref().filter(|_| Some(at) > required);
            let name = keyword(name);
            format!("{schema} {name}{}", default.map(|it| format!("={it}")).unwrap_or_default())
        });
        Vec::from_iter(each.chain(can_fail.then(|| "*, bool check=False".into()))).join(", ")
    };
    let names = |all: &[Parameter]| Vec::from_iter(all.iter().map(|it| it.name.clone()));
    let passed = [names(&given), Vec::from_iter(can_fail.then(|| "check".into()))].concat();
    let all = [given.clone(), results.clone()].concat();
    let device = match inputs(program).next() {
        Some(first) => format!("{}.device()", first.name),
        None => "outs.empty() ? at::Device(at::kPrivateUse1) : outs[0].device()".into(),
    };
    let first = |list: String| if list.is_empty() { list } else { list + ", " };
    (context.with("bindings", arguments(program)).with("device", device))
        .with("call", names(&given).join(", "))
        .with("results", names(&results).join(", "))
        .with("out_call", names(&all).join(", "))
        .with("parameters", cpp(&given))
        .with("leading_parameters", first(cpp(&given)))
        .with("passed", first(passed.join(", ")))
        .with("out_parameters", cpp(&all))
        .with("schema", schema(&given))
        .with("out_schema", schema(&all))
        .with(
            "dispatch",
            if inputs(program).count() > 0 { "PrivateUse1" } else { "CompositeExplicitAutograd" },
        )
        .flag("single", is_single)
        .fill(include_str!("../../templates/torch.cpp"))
}

/// Fills in `Arguments` from the tensors, checks their shapes, and adds the results to `outs`.
fn arguments(program: &Program) -> String {
    let mut out = Lines::at(1);
    let batch = |operand: &Operand| program.signature.batch_of(program.declared_shape(operand));
    let mut solved = Vec::new();
    for input in inputs(program) {
        let (name, shape) = (&input.name, program.declared_shape(input));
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
    for ScalarArgument { name, dtype, .. } in &program.interface.scalars {
        let (_, cpp) = torch_dtype(*dtype);
        if dtype.is_integer() && *dtype != DType::I64 {
            out.add(format_args!(
                "TORCH_CHECK_VALUE({name} == {cpp}({name}), \"{name} must fit {dtype}\");"
            ));
        }
        out.add(format_args!("a.{name} = static_cast<{cpp}>({name});"));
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
        let sizes = format!("Batched({}, {rank}, {rest})", like.name);
        (like.tensor != operand.tensor).then_some(sizes)
    };
    for input in inputs(program) {
        let (name, (dtype, _)) = (&input.name, torch_dtype(input.dtype));
        out.add(match spelt_out(input) {
            Some(sizes) => format!("Expect(\"{name}\", {name}.sizes(), {sizes});"),
            None => {
                format!("Expect(\"{name}\", {name}Sizes, {});", list(program.declared_shape(input)))
            }
        });
        let taken = if input.role == Role::In { "Dense" } else { "Writable" };
        out.add(format_args!(
            "const at::Tensor {name}Dense = {taken}({name}, \"{name}\", {dtype}, device);"
        ));
        out.add(format_args!("a.{name} = {name}Dense.data_ptr();"));
    }
    out.add("size_t bytes = 0;");
    out.add("Raise(WorkspaceBytes(a, &bytes));");
    for (at, output) in outputs(program).enumerate() {
        let sizes = spelt_out(output).unwrap_or(list(program.declared_shape(output)));
        let (name, (dtype, _)) = (&output.name, torch_dtype(output.dtype));
        out.add(format_args!(
            "a.{name} = Result(outs, {at}, {sizes}, {dtype}, device).data_ptr();"
        ));
    }
    out.finish()
}
