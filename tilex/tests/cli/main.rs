//! The command line, the Rust API and the library, used as their documentation says.

mod allocation;
mod inputs;
mod library;
mod manual;
mod outputs;
mod plans;
mod rust_api;
mod sources;
mod support;
mod usage;
