//! What a launcher takes, and how its kernels report faults.

use crate::describe::{Elem, Tensor};
use tilex_abi::{DType, Role};
use tilex_xir::ir::Param;
use tilex_xir::sym::Sym;

#[derive(Debug)]
pub struct Interface {
    pub tensors: Vec<Operand>,
    pub scalars: Vec<ScalarArgument>,
    pub faults: Faults,
}

#[derive(Clone, Debug)]
pub struct Operand {
    pub tensor: Tensor,
    /// Among the launcher's arguments.
    pub name: String,
    pub param: Param,
    pub role: Role,
    pub dtype: DType,
    pub elem: Elem,
    pub shape: Vec<Sym>,
}

#[derive(Debug)]
pub struct ScalarArgument {
    pub name: String,
    pub param: Param,
    pub dtype: DType,
    /// The type that holds it in C++.
    pub elem: Elem,
}

/// What a core leaves in its 64 B status word.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Faults {
    None,
    /// Some bit, if it has met a bad index.
    Indices,
    /// The record of the check at which it stopped. Each of so many phases has words of its own.
    Records(i64),
}

impl Interface {
    pub fn with_role(&self, test: impl Fn(Role) -> bool) -> impl Iterator<Item = &Operand> {
        self.tensors.iter().filter(move |operand| test(operand.role))
    }
}
