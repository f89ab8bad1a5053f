//! From a planned kernel to machine code. Does not know why the plan was chosen.
//!
//! [`lower`] gives packet IR, in which every decision is made. The emitters only translate it.

pub mod aot;
pub mod cranelift;
mod extremes;
mod layout;
mod legalise;
#[cfg(feature = "llvm")]
pub mod llvm;
mod lower;
mod memory;
pub mod packet;
mod target;

pub use layout::Refusal;
pub use lower::{Lowered, Temporary, lower};
pub use target::{Target, TargetError};
