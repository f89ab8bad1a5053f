//! Compares the compiled back ends with the interpreter on random kernels.
//!
//! [`draw`] turns a seed into a [`Case`]. A [`Worker`] judges it in another process, which may crash
//! or hang. [`shrink`] makes a failing case small, and a [`Campaign`] does all three for many seeds.

mod arguments;
mod campaign;
mod case;
mod compare;
mod draw;
mod fenced;
mod grammar;
mod parameter;
mod plans;
mod random;
mod shrink;
mod values;
mod worker;

pub use campaign::{Campaign, Finding, Tally};
pub use case::Case;
pub use compare::{Failure, Symptom, Verdict};
pub use draw::draw;
pub use shrink::shrink;
pub use worker::{PATIENCE, Worker, serve};
