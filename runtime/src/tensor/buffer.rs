//! Aligned, zeroed memory that costs nothing until it is touched.
#![allow(unsafe_code)]

use crate::{Error, Result};
use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::ptr::NonNull;
use tilex_abi::WORKSPACE_ALIGN;

#[derive(Debug)]
pub struct Buffer {
    allocation: NonNull<u8>,
    layout: Layout,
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
            Some(Self { allocation: NonNull::new(unsafe { alloc_zeroed(layout) })?, layout })
        });
        buffer.ok_or_else(|| Error::Memory(format!("out of memory: cannot allocate {bytes} bytes")))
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
        // SAFETY: it was allocated with this layout.
        unsafe { dealloc(self.allocation.as_ptr(), self.layout) }
    }
}
