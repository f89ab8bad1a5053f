//! Maps a file and tells its format from its first bytes.
#![allow(unsafe_code)]

use super::{Stored, npy, safetensors};
use crate::{Error, Result, Tensor};
use memmap2::Mmap;
use std::fs::{self, File};
use std::path::Path;

/// Reads a `.npy` file, or the tensor called `name` in a safetensors file. A file with one tensor
/// needs no name.
///
/// The file is mapped, so only the pages that are used get read. It may be replaced or deleted while
/// the tensor lives, as [`write`](super::write()) does, but must not be changed in place.
pub fn read(path: &Path, name: Option<&str>) -> Result<Tensor> {
    let failed = |cause| Error::Io { action: "read", path: path.into(), cause };
    let refuse = |reason| Error::File { path: path.into(), reason };
    // Opening a pipe could block, so look first.
    if !fs::metadata(path).map_err(failed)?.is_file() {
        return Err(refuse("this is not a regular file; give a .npy or .safetensors file".into()));
    }
    // SAFETY: as with any mapping, this rests on no other program changing the file in place.
    let file = File::open(path).and_then(|file| unsafe { Mmap::map(&file) }).map_err(failed)?;
    let Stored { start, layout, big_endian } = locate(&file, name).map_err(refuse)?;
    Tensor::mapped(file, start, layout, big_endian)
}

fn locate(file: &[u8], name: Option<&str>) -> Result<Stored, String> {
    if file.starts_with(npy::MAGIC) {
        return match name {
            Some(name) => Err(format!("a .npy file has one unnamed tensor; leave out `{name}`")),
            None => npy::locate(file),
        };
    }
    if safetensors::is_likely(file) {
        return safetensors::locate(file, name);
    }
    let reason = if file.is_empty() {
        "the file is empty"
    } else if file.starts_with(b"PK\x03\x04") {
        "this is a zip archive, such as a .npz or a PyTorch checkpoint; save the tensor with \
         `numpy.save` or as safetensors"
    } else if file.starts_with(b"version https://git-lfs") {
        "this is a Git LFS pointer; fetch the data with `git lfs pull`"
    } else {
        "this is neither a .npy nor a safetensors file"
    };
    Err(reason.into())
}
