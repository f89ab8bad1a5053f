//! The memory of one case. Every arm works on these same tensors, which have guards between them.
#![allow(unsafe_code)]

use crate::experiment::Tensor;
use crate::{Error, Result};
use memmap2::{MmapMut, MmapRaw};
use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;

/// Elements on each side of an output.
pub const GUARDS: usize = 256;
const GUARD_BYTE: u8 = 0x5a;
/// Tensors start on this boundary, as large allocations do, and are at least this far apart.
const PAGE: usize = 4096;

/// Code that writes through [`address`](Self::address) must be called under a `&mut Arena`, so that
/// no slice is alive meanwhile.
pub struct Arena {
    memory: MmapRaw,
    spans: Vec<Range<usize>>,
    shared: Option<SharedFile>,
}

impl Arena {
    pub fn new(sizes: impl IntoIterator<Item = usize>, is_shared: bool) -> Result<Self> {
        let mut end = PAGE;
        let place = |bytes: usize| {
            let span = end..end + bytes;
            end = span.end.next_multiple_of(PAGE) + PAGE;
            span
        };
        let spans = sizes.into_iter().map(place).collect();
        let map = || {
            if !is_shared {
                return Ok((MmapMut::map_anon(end)?.into(), None));
            }
            let shared = SharedFile::new()?;
            shared.file.set_len(end as u64)?;
            Ok((MmapRaw::map_raw(&shared.file)?, Some(shared)))
        };
        let (memory, shared) = map().map_err(|cause: std::io::Error| {
            Error(format!("no memory for {end} bytes of tensors: {cause}"))
        })?;
        let mut arena = Self { memory, spans, shared };
        arena.all_mut().fill(GUARD_BYTE);
        Ok(arena)
    }

    fn all(&self) -> &[u8] {
        // SAFETY: the mapping lives as long as `self`, and is written only under `&mut self`.
        unsafe { std::slice::from_raw_parts(self.memory.as_ptr(), self.memory.len()) }
    }

    fn all_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `all`.
        unsafe { std::slice::from_raw_parts_mut(self.memory.as_mut_ptr(), self.memory.len()) }
    }

    pub fn bytes(&self, tensor: usize) -> &[u8] {
        &self.all()[self.spans[tensor].clone()]
    }

    pub fn bytes_mut(&mut self, tensor: usize) -> &mut [u8] {
        let span = self.spans[tensor].clone();
        &mut self.all_mut()[span]
    }

    pub fn address(&self, tensor: usize) -> *mut u8 {
        self.memory.as_mut_ptr().wrapping_add(self.spans[tensor].start)
    }

    /// The file by which another process maps the arena, and where the tensors lie in it.
    pub fn sharing(&self) -> Option<(&PathBuf, Vec<usize>)> {
        let offsets = self.spans.iter().map(|span| span.start).collect();
        self.shared.as_ref().map(|shared| (&shared.path, offsets))
    }

    /// How many of an output's guards are intact, or the position of one that is not.
    pub fn guards(&self, number: usize, tensor: &Tensor) -> Result<usize, isize> {
        let (size, length) = (tensor.dtype.size(), tensor.elements() as isize);
        let positions = (-(GUARDS as isize)..0).chain(length..length + GUARDS as isize);
        positions.into_iter().try_fold(0, |intact, position| {
            let start = self.spans[number].start.wrapping_add_signed(position * size as isize);
            let is_intact = self.all()[start..][..size].iter().all(|&byte| byte == GUARD_BYTE);
            if is_intact { Ok(intact + 1) } else { Err(position) }
        })
    }
}

struct SharedFile {
    file: File,
    path: PathBuf,
    #[cfg(not(target_os = "linux"))]
    _removal: tempfile::TempPath,
}

impl SharedFile {
    /// In memory only, so that no write-back to a disk disturbs the timing.
    #[cfg(target_os = "linux")]
    fn new() -> std::io::Result<Self> {
        use std::os::fd::FromRawFd;
        // SAFETY: the name is a C string.
        let descriptor = unsafe { libc::memfd_create(c"tilex".as_ptr(), libc::MFD_CLOEXEC) };
        if descriptor < 0 {
            return Err(std::io::Error::last_os_error());
        }
        let path = format!("/proc/{}/fd/{descriptor}", std::process::id()).into();
        // SAFETY: the descriptor is open, and nothing else owns it.
        Ok(Self { file: unsafe { File::from_raw_fd(descriptor) }, path })
    }

    #[cfg(not(target_os = "linux"))]
    fn new() -> std::io::Result<Self> {
        let (file, removal) = tempfile::NamedTempFile::new()?.into_parts();
        Ok(Self { file, path: removal.to_path_buf(), _removal: removal })
    }
}
