//! Loads compiled objects into memory and runs them.

mod executable;
mod image;
mod launch_cache;
mod memory;
mod perf_map;
mod relocation;
mod workspace;

pub use executable::Executable;
pub use launch_cache::LaunchCache;
pub use memory::{Code, check_host};
