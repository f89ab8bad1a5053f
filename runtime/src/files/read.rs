//! Maps a file and tells its format from its first bytes.
#![allow(unsafe_code)]

use super::{Stored, npy, npz, safetensors, shards};
use crate::{Error, Result, Tensor};
use memmap2::Mmap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Reads a `.npy` file, or the tensor called `name` in a safetensors file, a sharded checkpoint or a
/// `.npz` file. A file with one tensor needs no name.
///
/// The file is mapped, so only the pages that are used get read. It may be replaced or deleted while
/// the tensor lives, as [`write`](super::write()) does, but must not be changed in place.
pub fn read(path: &Path, name: Option<&str>) -> Result<Tensor> {
    Input::open(path, name)?.read()
}

/// The open file that holds a tensor, for a reader that must notice if it changes.
#[derive(Debug)]
pub struct Input {
    path: PathBuf,
    name: Option<String>,
    file: File,
    stamp: Stamp,
}

/// A file's length and modification time. A rename or an unlink changes neither.
type Stamp = (u64, i64, i64);

impl Input {
    /// Follows the index of a sharded checkpoint to the shard. Maps nothing yet.
    pub fn open(path: &Path, name: Option<&str>) -> Result<Self> {
        let given = Self::open_file(path, name)?;
        let read_on = |text: &mut Vec<u8>, bytes| {
            (&given.file).take(bytes).read_to_end(text).map_err(|cause| failed(path, cause))
        };
        let mut text = Vec::new();
        read_on(&mut text, 512)?;
        if !shards::is_likely(&text) {
            return Ok(given);
        }
        read_on(&mut text, shards::INDEX_BYTES)?;
        let (name, shard) = shards::locate(&text, name).map_err(|reason| refused(path, reason))?;
        // Links are not resolved: in a download cache, each file of the folder links elsewhere.
        Self::open_file(&path.with_file_name(shard), Some(&name))
    }

    fn open_file(path: &Path, name: Option<&str>) -> Result<Self> {
        let failed = |cause| failed(path, cause);
        // Opening a pipe could block, so look first.
        if !fs::metadata(path).map_err(failed)?.is_file() {
            let reason = "this is not a regular file; give a .npy, .npz or .safetensors file";
            return Err(refused(path, reason.into()));
        }
        let file = File::open(path).map_err(failed)?;
        let stamp = stamp(&file).map_err(failed)?;
        Ok(Self { path: path.into(), name: name.map(Into::into), file, stamp })
    }

    /// For a sharded checkpoint, that of the shard.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn read(&self) -> Result<Tensor> {
        let file = map(&self.file).map_err(|cause| failed(&self.path, cause))?;
        let (bytes, Stored { start, layout, big_endian }) =
            locate(file, self.name.as_deref()).map_err(|reason| refused(&self.path, reason))?;
        Tensor::mapped(bytes, start, layout, big_endian)
    }

    /// Whether it was written to since it was opened. A signal handler may call this: it is one
    /// system call.
    pub fn has_changed(&self) -> bool {
        stamp(&self.file).ok() != Some(self.stamp)
    }
}

pub(super) fn map(file: &File) -> io::Result<Mmap> {
    // SAFETY: as with any mapping, this rests on no other program changing the file in place.
    unsafe { Mmap::map(file) }
}

fn stamp(file: &File) -> io::Result<Stamp> {
    file.metadata().map(|about| (about.len(), about.mtime(), about.mtime_nsec()))
}

fn locate(file: Mmap, name: Option<&str>) -> Result<(Mmap, Stored), String> {
    if file.starts_with(npy::MAGIC) {
        return match name {
            Some(name) => Err(format!("a .npy file has one unnamed tensor; leave out `{name}`")),
            None => npy::locate(&file).map(|stored| (file, stored)),
        };
    }
    if safetensors::is_likely(&file) {
        return safetensors::locate(&file, name).map(|stored| (file, stored));
    }
    if npz::is_likely(&file) {
        return npz::unpack(&file, name);
    }
    let reason = match file[..] {
        [] => "the file is empty",
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => "this is UTF-16 text; save an index as UTF-8",
        _ if file.starts_with(b"version https://git-lfs") => {
            "this is a Git LFS pointer; fetch the data with `git lfs pull`"
        }
        _ => "this is not a .npy, .npz or safetensors file, or the index of a sharded checkpoint",
    };
    Err(reason.into())
}

fn failed(path: &Path, cause: io::Error) -> Error {
    Error::Io { action: "read", path: path.into(), cause }
}

fn refused(path: &Path, reason: String) -> Error {
    Error::File { path: path.into(), reason }
}
