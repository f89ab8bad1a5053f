//! Kernels that ship without the compiler, other targets, and the disk cache.

mod cache;
mod command;
mod examples;
#[path = "../cli/support.rs"]
#[allow(dead_code)]
mod folder;
mod headers;
mod library;
mod objects;
mod overlap;
mod protection;
mod protocol;
mod support;
#[cfg(target_arch = "x86_64")]
mod x86;
