//! A kernel's parameters, as its users see them.

use crate::wording::list;
use std::fmt;
use tilex_abi::{self as abi, DTypeSpec, Role};
use tilex_xir::Declaration;
use tilex_xir::template::Form;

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
    /// A word, such as the `reduce` of `scatter_reduce`.
    Word,
    /// One integer or two, such as the `stride` of `conv2d`.
    Pair,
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

    pub(crate) fn new(declared: &Declaration, position: usize) -> Self {
        let (signature, template) = (&declared.signature, declared.template.as_ref());
        let (parameter, form) = (
            &signature.parameters[position],
            template.map_or(&Form::Plain, |template| &template.forms[position]),
        );
        let dtype = match parameter.dtype {
            DTypeSpec::Fixed(dtype) => dtype.name(),
            DTypeSpec::Variable(variable) => &signature.dtype_variables[variable],
        };
        let (kind, annotation, default) = match (&parameter.kind, form) {
            (_, Form::Pair(default)) => {
                let show =
                    |[a, b]: [i64; 2]| if a == b { a.to_string() } else { format!("({a}, {b})") };
                (ParameterKind::Pair, "Const[i64[2]]".into(), default.map(show))
            }
            (_, Form::Word(default)) => (
                ParameterKind::Word,
                "str".into(),
                default.as_ref().map(|word| format!("{word:?}")),
            ),
            (abi::ParameterKind::Scalar { default }, _) => {
                (ParameterKind::Scalar, dtype.into(), default.map(|number| number.to_string()))
            }
            (abi::ParameterKind::Tensor { role, shape }, _) => {
                let is_starred = |dim: usize| {
                    signature.dims[dim].is_batch
                        || template.is_some_and(|template| template.groups.contains(&dim))
                };
                let spell = |axis: &abi::Size| {
                    format!(
                        "{}{}",
                        if axis.as_dim().is_some_and(is_starred) { "*" } else { "" },
                        signature.formula(axis)
                    )
                };
                let mut axes = Vec::from_iter(shape.iter().map(spell));
                if let Form::AnyRank(at) = form {
                    axes.insert(*at, "...".into());
                }
                let tensor =
                    format!("{dtype}[{}]", if axes.is_empty() { "()".into() } else { list(axes) });
                match role {
                    Role::In => (ParameterKind::In, tensor, None),
                    Role::Out => (ParameterKind::Out, format!("Out[{tensor}]"), None),
                    Role::InOut => (ParameterKind::InOut, format!("InOut[{tensor}]"), None),
                }
            }
        };
        let is_optional = template.is_some_and(|template| template.optional.contains(&position));
        let default = if is_optional { Some("None".into()) } else { default };
        Self { name: parameter.name.clone(), kind, annotation, default }
    }

    pub(crate) fn described(
        name: &str,
        kind: ParameterKind,
        annotation: &str,
        default: Option<String>,
    ) -> Self {
        let (name, annotation) = (name.into(), annotation.into());
        Self { name, kind, annotation, default }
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
