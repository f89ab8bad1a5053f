//! Tests of the runtime through its public interface.

mod addressing;
mod allocation;
mod cache;
mod checks;
mod files;
mod launching;
mod loading;
mod overlap;
mod processes;
mod protocol;
mod support;
mod views;

// `loading` builds the linker's source a second time, and that names these.
use tilex_runtime::{Error, Result};
