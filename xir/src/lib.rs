//! The tile language and its IR. Knows no target.

pub mod analysis;
pub mod basic;
mod builder;
mod diagnostic;
pub mod elementwise;
mod front;
pub mod interp;
pub mod ir;
pub mod maths;
pub mod sym;
mod syntax;
pub mod text;
pub mod transform;
mod verify;

pub use builder::Builder;
pub use diagnostic::Diagnostic;
pub use front::{Declaration, Module, builtin_names, template};
pub use verify::{VerifyError, verify};
