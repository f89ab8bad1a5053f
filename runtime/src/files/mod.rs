//! Tensor files: NumPy's `.npy` and safetensors.

mod npy;
mod npy_header;
mod read;
mod safetensors;
mod write;

pub use read::read;
pub use write::{Staged, stage, write};

use crate::tensor::Layout;

/// Where a tensor lies in its file.
struct Stored {
    start: usize,
    layout: Layout,
    big_endian: bool,
}
