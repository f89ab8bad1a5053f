//! Runs compiled kernels on tensors. Knows nothing of the compiler.
//!
//! A call takes three steps:
//!
//! 1. [`Call::check`] holds the arguments against the signature, which settles dtypes and dims.
//! 2. [`Call::prepare`] allocates outputs, deals with overlap and describes the strides. With that
//!    [`Launch`] in hand, the caller finds or compiles code to suit.
//! 3. [`Executable::run`] runs the code, on as many [`Threads`] as it can use.

pub mod cache;
mod call;
mod code;
mod error;
pub mod files;
mod float_environment;
mod fork;
mod pool;
mod tensor;

pub use call::{Argument, Call, Launch};
pub use code::{Code, Executable, LaunchCache, check_host};
pub use error::{Category, Error, Result};
pub use float_environment::with_default_floats;
pub use fork::without_fork;
pub use pool::Threads;
pub use tensor::{Element, Shape, Tensor, View};
