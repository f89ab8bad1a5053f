//! Paired experiments: times the arms of a case in turn, checks them, and writes a bundle.
//!
//! An [`Experiment`] is read from TOML, [prepared](Session::prepare) with a [`Compiler`], and
//! [run](Session::run) to give a [`Bundle`]. `docs/measurement.md` describes the method, and
//! `docs/bundle.md` the format.

mod arena;
mod arms;
mod boundary;
mod bundle;
mod compiler;
mod elements;
mod error;
mod experiment;
mod fill;
mod oracle;
mod peers;
mod report;
mod session;
mod statistics;
mod visit;

pub use boundary::{Native, Runtime, Time};
pub use bundle::{Bundle, Destination};
pub use compiler::{Compiled, Compiler, Job, KernelSource};
pub use error::{Error, Result};
pub use experiment::{Experiment, QuickLook, Selection};
pub use peers::measure_models;
pub use session::Session;
