//! Aligned, zeroed memory that costs nothing until it is touched.
#![allow(unsafe_code)]

use crate::{Error, Result};
use memmap2::{MmapOptions, MmapRaw};
use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::ptr::NonNull;
use tilex_abi::WORKSPACE_ALIGN;

#[derive(Debug)]
pub struct Buffer {
    allocation: NonNull<u8>,
    layout: Layout,
    /// What holds the allocation, unless the allocator does.
    pages: Option<MmapRaw>,
}

// SAFETY: a buffer owns its bytes as a `Box<[u8]>` does.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Buffer {
    pub fn zeroed(bytes: usize) -> Result<Self> {
        // Asked for a large alignment, the allocator would fill the pages instead of calling calloc.
        let layout = Layout::array::<u8>(bytes.saturating_add(WORKSPACE_ALIGN)).ok();
        let buffer = layout.and_then(|layout| {
            // SAFETY: the size is not zero.
            let allocation = NonNull::new(unsafe { alloc_zeroed(layout) })?;
            Some(Self { allocation, layout, pages: None })
        });
        buffer.ok_or_else(|| out_of_memory(bytes))
    }

    /// Straight from the system, which gets it back on drop. An allocator may keep what it frees.
    pub fn mapped(bytes: usize) -> Result<Self> {
        let map = || {
            let layout = Layout::array::<u8>(bytes.checked_add(WORKSPACE_ALIGN)?).ok()?;
            let pages = MmapRaw::from(MmapOptions::new().len(layout.size()).map_anon().ok()?);
            // Large tensors start just past a page boundary. A workspace that started on one would
            // trail them modulo 4 KiB, and its loads would wait for their stores.
            let allocation = NonNull::new(pages.as_mut_ptr().wrapping_add(1))?;
            Some(Self { allocation, layout, pages: Some(pages) })
        };
        map().ok_or_else(|| out_of_memory(bytes))
    }

    pub fn len(&self) -> usize {
        self.layout.size() - WORKSPACE_ALIGN
    }

    /// Aligned to `WORKSPACE_ALIGN`. It stays valid when the buffer moves.
    pub fn as_ptr(&self) -> *mut u8 {
        self.allocation.as_ptr().map_addr(|address| address.next_multiple_of(WORKSPACE_ALIGN))
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.pages.is_none() {
            // SAFETY: it was allocated with this layout.
            unsafe { dealloc(self.allocation.as_ptr(), self.layout) }
        }
    }
}

fn out_of_memory(bytes: usize) -> Error {
    Error::Memory(format!("out of memory: cannot allocate {bytes} bytes"))
}
