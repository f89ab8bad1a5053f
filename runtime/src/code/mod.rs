//! Loads compiled objects into memory and runs them.

mod executable;
mod image;
mod memory;
mod precedent;
mod relocation;
mod workspace;

pub use executable::Executable;
pub use memory::{Code, check_host};
pub use precedent::Precedents;
