//! `kernel.json`, from which the script for a board works.

use super::torch::given_dims;
use crate::Program;
use crate::interface::Faults;
use crate::operation::{Kind, Number};
use crate::samples::samples;
use serde_json::{Value, json};
use tilex_abi::{DTypeSpec, ParameterKind, Role, Signature, Size};

/// Of `kernel.json`.
const DESCRIPTION_VERSION: u32 = 2;

fn length(signature: &Signature, len: &Size) -> Value {
    let terms: serde_json::Map<_, _> =
        len.terms.iter().map(|&(at, by)| (signature.dims[at].name.clone(), by.into())).collect();
    let compounds = len.compounds.iter().map(|(compound, by)| {
        let sides = compound.sides.each_ref().map(|side| length(signature, side));
        json!({ "op": format!("{:?}", compound.op), "sides": sides, "times": by })
    });
    json!({ "constant": len.constant, "dims": terms, "compounds": Vec::from_iter(compounds) })
}

pub fn description(program: &Program) -> String {
    let (Program { signature, interface, bindings, .. }, operation) =
        (program, program.operation());
    let dim = |dim: usize| &signature.dims[dim].name;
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
                    .iter()
                    .flat_map(|operation| &operation.operands)
                    .filter(|operand| operand.param.as_u32() as usize == at);
                tensors.push(json!({
                    "name": parameter.name,
                    "dtype": dtype.name(),
                    "role": match role { Role::In => "in", Role::Out => "out", Role::InOut => "inout" },
                    "serves_as": used.map(|operand| operand.tensor.name()).collect::<Vec<_>>(),
                    "shape": shape.iter().map(|len| length(signature, len)).collect::<Vec<_>>(),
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
    let (kind, combine, include_self, scalar) = match operation.map(|it| it.kind) {
        None => ("planned", None, true, None),
        Some(Kind::Gather) => ("gather", None, true, None),
        Some(Kind::Scatter { combine, include_self, alpha }) => {
            ("scatter", combine, include_self, alpha)
        }
        Some(Kind::Repeat { count }) => ("repeat", None, true, count),
    };
    let open = || (0..program.dims.len()).filter(|&at| program.dims[at].is_some());
    let case = |dims: Vec<i64>| {
        Vec::from_iter(open().map(|at| format!("{}={}", dim(at), dims[at]))).join(",")
    };
    let scalars = interface.scalars.iter().map(|it| {
        json!({ "name": signature.parameters[it.param.as_u32() as usize].name, "dtype": it.dtype.name() })
    });
    let description = json!({
        "version": DESCRIPTION_VERSION,
        "tilex": env!("CARGO_PKG_VERSION"),
        "numerics": tilex_abi::NUMERICS_VERSION,
        "name": program.name,
        "kernel": program.origin.0,
        "operation": kind,
        "axis": operation.map(|it| it.axis),
        "can_fail": interface.faults != Faults::None,
        "scalars": Vec::from_iter(scalars),
        "cases": Vec::from_iter(samples(program).into_iter().map(case)),
        "reduce": combine.map(|combine| combine.name()),
        "include_self": include_self,
        "scalar": number(scalar),
        "tensors": tensors,
        "set": set,
        "dims": Vec::from_iter((0..signature.dims.len()).map(dim)),
        "open_dims": open().map(dim).collect::<Vec<_>>(),
        "passed_dims": given_dims(program).map(|(at, _)| dim(at)).collect::<Vec<_>>(),
    });
    format!("{description:#}\n")
}
