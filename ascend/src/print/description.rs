//! `kernel.json`, from which the script for a board works.

use super::torch::given_dims;
use crate::Program;
use crate::operation::{Kind, Number};
use serde_json::{Value, json};
use tilex_abi::{DTypeSpec, ParameterKind, Role, Size};
use tilex_xir::ir::ReduceKind;

/// Of `kernel.json`.
const DESCRIPTION_VERSION: u32 = 1;

pub fn description(program: &Program) -> String {
    let Program { signature, operation, bindings, .. } = program;
    let dim = |dim: usize| &signature.dims[dim].name;
    let length = |len: &Size| {
        let terms: serde_json::Map<_, _> =
            len.terms.iter().map(|&(at, by)| (dim(at).clone(), by.into())).collect();
        json!({ "constant": len.constant, "dims": terms })
    };
    let (mut set, mut tensors) = (serde_json::Map::new(), Vec::new());
    for (at, (parameter, &dtype)) in signature.parameters.iter().zip(&program.dtypes).enumerate() {
        if let DTypeSpec::Variable(variable) = parameter.dtype {
            set.insert(signature.dtype_variables[variable].clone(), dtype.name().into());
        }
        match &parameter.kind {
            ParameterKind::Scalar { default } => {
                let value = bindings.parameters[at].or(*default);
                set.insert(parameter.name.clone(), value.map(|value| value.to_string()).into());
            }
            ParameterKind::Tensor { role, shape } => {
                let used = operation
                    .operands
                    .iter()
                    .filter(|operand| operand.param.as_u32() as usize == at);
                tensors.push(json!({
                    "name": parameter.name,
                    "dtype": dtype.name(),
                    "role": if *role == Role::In { "in" } else { "out" },
                    "serves_as": used.map(|operand| operand.tensor.name()).collect::<Vec<_>>(),
                    "shape": shape.iter().map(length).collect::<Vec<_>>(),
                }));
            }
        }
    }
    for (at, value) in bindings.dims.iter().enumerate() {
        set.insert(dim(at).clone(), value.map(|value| value.to_string()).into());
    }
    set.extend(program.origin.1.iter().map(|(name, value)| (name.clone(), value.as_str().into())));
    let number = |number: Option<Number>| match number {
        Some(Number::Constant(value)) => json!({ "constant": value.to_string() }),
        Some(Number::Argument(param, dtype)) => {
            json!({ "parameter": signature.parameters[param.as_u32() as usize].name, "dtype": dtype.name() })
        }
        None => Value::Null,
    };
    let (kind, combine, include_self, scalar) = match operation.kind {
        Kind::Gather => ("gather", None, true, None),
        Kind::Scatter { combine, include_self, alpha } => ("scatter", combine, include_self, alpha),
        Kind::Repeat { count } => ("repeat", None, true, count),
        Kind::Arg(ReduceKind::ArgMax) => ("argmax", None, true, None),
        Kind::Arg(_) => ("argmin", None, true, None),
    };
    let description = json!({
        "version": DESCRIPTION_VERSION,
        "tilex": env!("CARGO_PKG_VERSION"),
        "numerics": tilex_abi::NUMERICS_VERSION,
        "name": program.name,
        "kernel": program.origin.0,
        "operation": kind,
        "axis": operation.axis,
        "reduce": combine.map(|combine| combine.name()),
        "include_self": include_self,
        "scalar": number(scalar),
        "tensors": tensors,
        "set": set,
        "open_dims": (0..program.dims.len()).filter(|&at| program.dims[at].is_some()).map(dim).collect::<Vec<_>>(),
        "passed_dims": given_dims(program).map(|(at, _)| dim(at)).collect::<Vec<_>>(),
    });
    format!("{description:#}\n")
}
