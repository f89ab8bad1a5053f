//! A kernel's parameters as declared, and the values given to its variables.

use crate::{DType, Number, Size};

#[derive(Clone, Debug, PartialEq)]
pub struct Signature {
    pub name: String,
    pub parameters: Vec<Parameter>,
    /// In order of first appearance.
    pub dims: Vec<DimVariable>,
    /// In order of first appearance.
    pub dtype_variables: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DimVariable {
    pub name: String,
    /// Written `*B`: it stands for any number of leading axes, and is only ever a whole first axis.
    pub is_batch: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    pub name: String,
    pub dtype: DTypeSpec,
    pub kind: ParameterKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DTypeSpec {
    Fixed(DType),
    /// An index into [`Signature::dtype_variables`].
    Variable(usize),
}

#[derive(Clone, Debug, PartialEq)]
pub enum ParameterKind {
    Scalar { default: Option<Number> },
    Tensor { role: Role, shape: Vec<Size> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    In,
    Out,
    InOut,
}

impl Signature {
    /// The dtype in which `parameter` is passed, given the dtype of each variable. Beside an `f64`
    /// parameter, an `f32` scalar is passed as `f64`, so that 0.1 is not rounded on its way there.
    #[inline]
    pub fn dtype(&self, parameter: usize, variable: impl Fn(usize) -> DType) -> DType {
        let declared = |parameter: &Parameter| match parameter.dtype {
            DTypeSpec::Fixed(dtype) => dtype,
            DTypeSpec::Variable(index) => variable(index),
        };
        match &self.parameters[parameter] {
            Parameter {
                dtype: DTypeSpec::Fixed(DType::F32),
                kind: ParameterKind::Scalar { .. },
                ..
            } if self.parameters.iter().any(|other| declared(other) == DType::F64) => DType::F64,
            parameter => declared(parameter),
        }
    }

    /// The `*B` dim that `shape` starts with.
    #[inline]
    pub fn batch_of(&self, shape: &[Size]) -> Option<usize> {
        shape.first()?.as_dim().filter(|&dim| self.dims[dim].is_batch)
    }

    /// An axis as source would spell it: `2 * N - 1`.
    pub fn formula(&self, axis: &Size) -> String {
        axis.spell(&|dim| &self.dims[dim].name)
    }
}

/// What is fixed at compile time. Each list runs parallel to its namesake in the [`Signature`].
#[derive(Clone, Debug, PartialEq)]
pub struct Bindings {
    pub dims: Vec<Option<i64>>,
    pub dtype_variables: Vec<Option<DType>>,
    /// Always `None` for a tensor.
    pub parameters: Vec<Option<Number>>,
}

impl Bindings {
    /// Leaves everything open.
    pub fn open(signature: &Signature) -> Self {
        Self {
            dims: vec![None; signature.dims.len()],
            dtype_variables: vec![None; signature.dtype_variables.len()],
            parameters: vec![None; signature.parameters.len()],
        }
    }
}
