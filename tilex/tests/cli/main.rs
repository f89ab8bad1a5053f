//! The command line, the Rust API and the library, used as their documentation says.

mod allocation;
mod ascend;
mod calibration;
mod inputs;
mod library;
mod manual;
mod measure;
mod outputs;
mod peers;
mod plans;
mod replacing;
mod rust_api;
mod signals;
mod sources;
mod support;
mod usage;
