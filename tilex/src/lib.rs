//! Compiles small tensor kernels to planned SIMD code, and runs them.
//!
//! ```
//! use tilex::{Kernel, Options, Source, View};
//!
//! let source = Source::text(
//!     "scale.tile",
//!     "def scale(x: T[*R, N], y: Out[T[*R, N]], by: f32):\n    y[...] = x * by\n",
//! );
//! let scale = Kernel::new(&source, &Options::new())?;
//!
//! let x = View::new(&[1.0f32, 2.0, 3.0, 4.0], &[2, 2])?;
//! let outputs = scale.call().arg(x).named("by", 0.5).run()?;
//! assert_eq!(outputs[0].as_slice::<f32>()?, [0.5, 1.0, 1.5, 2.0]);
//! # Ok::<(), tilex::Error>(())
//! ```
//!
//! A [`Source`] and [`Options`] make a [`Kernel`]. A [`Call`] gives it [`View`]s and numbers, and
//! either runs it or explains it in a [`Report`]. [`Kernel::export`] gives an [`Object`] for
//! programs that have no tilex.
#![deny(missing_docs)]

mod ascend;
mod cache;
mod calibrate;
mod call;
// In the library so that the Python package can be the `tilex` command too. No part of the API.
#[doc(hidden)]
pub mod cli;
mod codegen;
mod compile;
mod description;
mod disk;
mod dtype;
mod error;
mod export;
mod generic;
mod hot;
mod interpret;
mod kernel;
mod library;
mod operations;
mod options;
mod parameter;
mod report;
mod source;
mod tensor;
mod typed;
mod values;
mod view;
mod wording;

pub use call::Call;
pub use dtype::{DType, Element};
pub use error::{Error, ErrorKind, Result};
pub use export::Object;
pub use half::{bf16, f16};
pub use interpret::set_printer;
pub use kernel::{Emit, Kernel};
pub use library::library;
pub use options::{Backend, Options};
pub use parameter::{Parameter, ParameterKind};
pub use report::Report;
pub use source::Source;
pub use tensor::{Tensor, save};
pub use tilex_abi::{f8e4m3, f8e5m2};
// For the Python package. No part of the API.
#[doc(hidden)]
pub use tilex_planner::graph;
pub use values::{Argument, Setting};
pub use view::View;

#[cfg(doctest)]
#[doc = include_str!("../../docs/rust.md")]
struct Manual;
