//! Memory between two pages that cannot be touched, so that a stray read is a crash.
#![allow(unsafe_code)]

use std::{io, ptr, slice};

/// A multiple of every page size in use.
const FENCE: usize = 64 << 10;

pub struct Fenced {
    mapping: *mut u8,
    mapped: usize,
    start: usize,
    len: usize,
}

impl Fenced {
    /// A copy of `bytes` that ends at a fence if `at_end`, and otherwise starts at one.
    pub fn new(bytes: &[u8], at_end: bool) -> Self {
        let (len, room) = (bytes.len(), bytes.len().max(1).next_multiple_of(FENCE));
        let (mapped, start) = (room + 2 * FENCE, if at_end { FENCE + room - len } else { FENCE });
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: this makes a new mapping, and opens and fills only the part between its fences.
        unsafe {
            let mapping = libc::mmap(ptr::null_mut(), mapped, libc::PROT_NONE, flags, -1, 0);
            let access = libc::PROT_READ | libc::PROT_WRITE;
            let is_open = mapping != libc::MAP_FAILED
                && libc::mprotect(mapping.byte_add(FENCE), room, access) == 0;
            assert!(is_open, "cannot map {mapped} bytes: {}", io::Error::last_os_error());
            let mapping = mapping.cast::<u8>();
            mapping.add(start).copy_from_nonoverlapping(bytes.as_ptr(), len);
            Self { mapping, mapped, start, len }
        }
    }

    /// A view whose element at index zero is `first` elements in. It must lie within the bytes.
    pub fn view(
        &self,
        dtype: tilex::DType,
        first: usize,
        shape: &[usize],
        strides: &[isize],
        writable: bool,
    ) -> tilex::Result<tilex::View<'_>> {
        if !shape.contains(&0) {
            let reaches = || shape.iter().zip(strides).map(|(&n, step)| (n as isize - 1) * step);
            let low = first as isize + reaches().map(|reach| reach.min(0)).sum::<isize>();
            let high = first as isize + reaches().map(|reach| reach.max(0)).sum::<isize>();
            assert!(low >= 0 && (high as usize + 1) * dtype.size() <= self.len);
        }
        let first = self.mapping.wrapping_add(self.start + first * dtype.size());
        // SAFETY: every element is within the bytes, which no reference or other thread reaches.
        unsafe { tilex::View::from_raw_parts(first, dtype, shape, Some(strides), writable) }
    }

    pub fn into_bytes(self) -> Vec<u8> {
        // SAFETY: these are the bytes that `new` filled, and no view of them is left.
        unsafe { slice::from_raw_parts(self.mapping.add(self.start), self.len) }.to_vec()
    }
}

impl Drop for Fenced {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own, and nothing borrows it any more.
        unsafe { libc::munmap(self.mapping.cast(), self.mapped) };
    }
}
