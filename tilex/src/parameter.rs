//! A kernel's parameters, as its users see them.

use crate::wording::list;
use std::fmt;
use tilex_abi::{self as abi, DTypeSpec, Role, Signature};

/// One parameter of a [`Kernel`](crate::Kernel). It prints as it is declared: `eps: f32 = 1e-5`.
#[derive(Clone, Debug)]
pub struct Parameter {
    name: String,
    kind: ParameterKind,
    annotation: String,
    default: Option<String>,
}

/// What a parameter takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ParameterKind {
    /// A tensor that the kernel only reads.
    In,
    /// A tensor that the kernel writes. A call that leaves it out allocates and returns it.
    Out,
    /// A tensor that the kernel updates in place.
    InOut,
    /// A number.
    Scalar,
    /// A number, or a tensor that is only read: the `repeats` of `repeat_interleave`.
    ScalarOrIn,
    /// One of a few words: the `reduce` of `scatter_reduce`.
    Word,
}

impl Parameter {
    /// Its name in the source.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it takes.
    pub fn kind(&self) -> ParameterKind {
        self.kind
    }

    pub(crate) fn new(signature: &Signature, parameter: &abi::Parameter) -> Self {
        let dtype = match parameter.dtype {
            DTypeSpec::Fixed(dtype) => dtype.name(),
            DTypeSpec::Variable(variable) => &signature.dtype_variables[variable],
        };
        let (kind, annotation, default) = match &parameter.kind {
            abi::ParameterKind::Scalar { default } => {
                (ParameterKind::Scalar, dtype.into(), default.map(|number| number.to_string()))
            }
            abi::ParameterKind::Tensor { role, shape } => {
                let star = if signature.batch_of(shape).is_some() { "*" } else { "" };
                let axes = list(shape.iter().map(|axis| signature.formula(axis)));
                let axes = if shape.is_empty() { "()" } else { &axes };
                let tensor = format!("{dtype}[{star}{axes}]");
                match role {
                    Role::In => (ParameterKind::In, tensor, None),
                    Role::Out => (ParameterKind::Out, format!("Out[{tensor}]"), None),
                    Role::InOut => (ParameterKind::InOut, format!("InOut[{tensor}]"), None),
                }
            }
        };
        Self { name: parameter.name.clone(), kind, annotation, default }
    }

    pub(crate) fn described(
        name: &str,
        kind: ParameterKind,
        annotation: &str,
        default: Option<&str>,
    ) -> Self {
        let (name, annotation) = (name.into(), annotation.into());
        Self { name, kind, annotation, default: default.map(String::from) }
    }

    pub(crate) fn annotation(&self) -> &str {
        &self.annotation
    }

    pub(crate) fn default(&self) -> Option<&str> {
        self.default.as_deref()
    }
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.annotation)?;
        self.default().map_or(Ok(()), |default| write!(f, " = {default}"))
    }
}
