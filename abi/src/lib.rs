//! What the compiler and the runtime agree on: element types, kernel signatures, how arguments
//! reach compiled code, and how that code reports an error.

mod dtype;
mod entry;
mod fault;
mod float8;
pub mod limits;
mod scalar;
mod signature;
mod size;
mod strides;

pub use dtype::DType;
pub use entry::{Addressing, Query, Slots, WORKSPACE_ALIGN, symbols};
pub use fault::{Fault, FaultKind};
pub use float8::{Float8, f8e4m3, f8e5m2};
pub use scalar::{Number, Scalar};
pub use signature::{Bindings, DTypeSpec, DimVariable, Parameter, ParameterKind, Role, Signature};

/// The version of `docs/numerics.md`. A change that moves any last bit of a result raises it.
pub const NUMERICS_VERSION: u32 = 2;
pub use size::{Compound, Size, SizeOp};
pub use strides::{AxisOrder, Strides};
