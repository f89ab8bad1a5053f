//! Tensor files, which are NumPy's `.npy` and `.npz` and safetensors, and the way that any output
//! gets to its file: a [`Rule`] grants an [`Output`], which is [`Staged`] and then [committed](commit).

mod names;
mod npy;
mod npy_header;
mod npz;
mod output;
mod read;
mod safetensors;
mod shards;
mod write;

pub use output::{Kind, Output, Rule, Scratch, Seal, Staged, check_size, commit, digest, identity};
pub use read::{Input, read};
pub use write::{TensorFile, write};

use crate::tensor::Layout;

/// Where a tensor lies in its file.
struct Stored {
    start: usize,
    layout: Layout,
    big_endian: bool,
}

impl Stored {
    fn end(&self) -> usize {
        self.start + self.layout.bytes()
    }
}
