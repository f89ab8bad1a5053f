//! Tensor files: NumPy's `.npy` and safetensors. Any file can be written whole with [`Staged`].

mod npy;
mod npy_header;
mod read;
mod safetensors;
mod staged;
mod write;

pub use read::read;
pub use staged::Staged;
pub use write::{stage, write};

use crate::tensor::Layout;

/// Where a tensor lies in its file.
struct Stored {
    start: usize,
    layout: Layout,
    big_endian: bool,
}
