//! A kernel's signature as data, for the Python package. It is no part of the API.

use crate::{Call, Kernel, Result};
use serde_json::{Value, json};
use tilex_abi::{Compound, DTypeSpec, Number, ParameterKind, Signature, Size};
use tilex_xir::template::{Form, Literal};

impl Kernel {
    /// As JSON: each parameter's name, kind, dtype, shape and values, and the dims and dtypes that are set.
    #[doc(hidden)]
    pub fn description(&self) -> String {
        let (signature, bindings) = (self.signature(), self.bindings());
        let template = self.declaration().template.as_ref();
        let parameter = |(position, shown): (usize, &crate::Parameter)| {
            let mut entry = json!({ "name": shown.name(), "kind": format!("{:?}", shown.kind()), "annotation": shown.annotation(), "text": shown.to_string() });
            let (default, bound) = if let Some(operation) = &self.operation {
                entry["dtype"] = operation.scalar_dtype(position).into();
                (
                    operation.default(position).map(|default| default.map_or(Value::Null, number)),
                    operation.bound(position),
                )
            } else {
                let own = &signature.parameters[position];
                entry["dtype"] = match own.dtype {
                    DTypeSpec::Fixed(dtype) => dtype.name(),
                    DTypeSpec::Variable(variable) => &signature.dtype_variables[variable],
                }
                .into();
                let bound =
                    self.generic.as_ref().and_then(|generic| generic.bound(position).cloned());
                entry["is_literal"] = template
                    .is_some_and(|template| {
                        matches!(
                            template.forms[position],
                            Form::Literal | Form::Word(_) | Form::Pair(_)
                        )
                    })
                    .into();
                let as_dim = signature
                    .dims
                    .iter()
                    .position(|dim| dim.name == own.name)
                    .and_then(|dim| bindings.dims[dim]);
                let bound = bound.or(bindings.parameters[position]
                    .or(as_dim.map(Number::Int))
                    .map(Literal::Number));
                match &own.kind {
                    ParameterKind::Scalar { default } => (
                        template
                            .map_or(default.map(Literal::Number), |template| {
                                template.default(position)
                            })
                            .map(literal),
                        bound,
                    ),
                    ParameterKind::Tensor { shape, .. } => {
                        entry["axes"] = shape.iter().map(|axis| size(signature, axis)).collect();
                        (
                            template.and_then(|template| template.default(position)).map(literal),
                            None,
                        )
                    }
                }
            };
            for (key, value) in [("default", default), ("bound", bound.map(literal))] {
                value.into_iter().for_each(|value| entry[key] = value);
            }
            entry
        };
        let dims = || signature.dims.iter().enumerate();
        let is_starred = |dim: usize| {
            signature.dims[dim].is_batch
                || template.is_some_and(|template| template.groups.contains(&dim))
        };
        let dtypes = signature.dtype_variables.iter().zip(&bindings.dtype_variables);
        json!({
            "name": self.name(),
            "doc": self.doc(),
            "is_operation": self.operation.is_some(),
            "is_generic": self.generic.is_some(),
            "parameters": self.parameters().iter().enumerate().map(parameter).collect::<Value>(),
            "starred": dims().filter(|&(dim, _)| is_starred(dim)).map(|(_, dim)| dim.name.as_str()).collect::<Value>(),
            "dims": dims().filter_map(|(at, dim)| Some((dim.name.as_str(), bindings.dims[at]?))).collect::<Value>(),
            "dtypes": dtypes.filter_map(|(name, dtype)| Some((name.as_str(), dtype.as_ref()?.name()))).collect::<Value>(),
        })
        .to_string()
    }
}

impl Call<'_> {
    /// That of the instance of a generic kernel that these ranks, dtypes and literals pick.
    #[doc(hidden)]
    pub fn description(&self) -> Result<String> {
        match &self.kernel().generic {
            Some(generic) => Ok(generic.kernel_for(self.arguments())?.description()),
            None => Ok(self.kernel().description()),
        }
    }
}

fn size(signature: &Signature, axis: &Size) -> Value {
    let compound = |(Compound { op, sides }, by): &(Compound, i64)| {
        json!([format!("{op:?}"), size(signature, &sides[0]), size(signature, &sides[1]), by])
    };
    json!({
        "constant": axis.constant,
        "terms": axis.terms.iter().map(|&(dim, by)| (signature.dims[dim].name.as_str(), by)).collect::<Value>(),
        "compounds": axis.compounds.iter().map(compound).collect::<Value>(),
    })
}

fn literal(literal: Literal) -> Value {
    match literal {
        Literal::Number(value) => number(value),
        Literal::Word(word) => word.into(),
        Literal::None => Value::Null,
        Literal::Pair([first, second]) if first == second => first.into(),
        Literal::Pair(pair) => json!(pair),
    }
}

fn number(number: Number) -> Value {
    match number {
        Number::Bool(value) => value.into(),
        Number::Int(value) => value.into(),
        Number::Large(value) => value.into(),
        // JSON has no infinity and no NaN.
        Number::Float(value) => json!({ "float": value.to_string() }),
    }
}
