//! Where an array's elements are, and whether a call may use them there.
#![allow(unsafe_code)]

use crate::failure::{Outcome, refuse};
use std::ops::Range;
use tilex::{DType, ErrorKind};

/// Strides count elements, and none means row-major.
#[derive(Clone, Copy)]
pub struct Memory<'a> {
    pub first: *mut u8,
    pub dtype: DType,
    pub shape: &'a [usize],
    pub strides: Option<&'a [isize]>,
    pub access: Permission<'a>,
}

#[derive(Clone, Copy)]
pub enum Permission<'a> {
    Writable,
    ReadOnly,
    /// DLPack before 1.0 has no flag for it, so the array counts as read-only, as in NumPy.
    Unstated,
    /// These addresses are writable, and the array may claim others.
    Within(&'a Range<usize>),
}

impl Permission<'_> {
    pub fn of(is_writable: bool) -> Self {
        if is_writable { Self::Writable } else { Self::ReadOnly }
    }
}

impl Memory<'_> {
    #[inline]
    pub fn elements(&self) -> usize {
        self.shape.iter().fold(1, |product, &size| product.saturating_mul(size))
    }

    #[inline]
    pub fn check(&self, name: &str, elements: usize, writes: bool) -> Outcome<()> {
        match self.access {
            Permission::ReadOnly if writes => refuse_write(name, "is read-only"),
            Permission::Unstated if writes => {
                refuse_write(name, "counts as read-only, since its DLPack is older than 1.0")
            }
            _ if elements == 0 => Ok(()),
            _ if self.first.is_null() => refuse_missing(name),
            Permission::Within(storage) if !self.lies_in(storage, elements) => refuse_missing(name),
            _ => Ok(()),
        }
    }

    /// For an array that is not empty.
    #[inline(never)]
    fn lies_in(&self, storage: &Range<usize>, elements: usize) -> bool {
        let (mut lowest, mut highest) = (0i128, 0i128);
        match self.strides {
            None => highest = elements as i128 - 1,
            Some(strides) => {
                for (&size, &stride) in self.shape.iter().zip(strides) {
                    let end = if stride < 0 { &mut lowest } else { &mut highest };
                    *end = end.saturating_add((size as i128 - 1) * stride as i128);
                }
            }
        }
        let (first, size) = (self.first.addr() as i128, self.dtype.size() as i128);
        lowest.saturating_mul(size) >= storage.start as i128 - first
            && highest.saturating_mul(size) <= storage.end as i128 - first - size
    }

    /// The elements in row-major order, for an array that is not empty.
    ///
    /// # Safety
    /// Every element can be read.
    #[cold]
    pub unsafe fn aligned_copy(&self, name: &str, writes: bool) -> Outcome<Vec<u64>> {
        if writes {
            let message =
                format!("`{name}` is not aligned, so it cannot be written; pass a plain array");
            return refuse(ErrorKind::Value, message);
        }
        let (size, elements, mut copy) = (self.dtype.size(), self.elements(), Vec::<u64>::new());
        let words = elements.saturating_mul(size).div_ceil(8);
        if let Err(error) = copy.try_reserve_exact(words) {
            return refuse(
                ErrorKind::Memory,
                format!("cannot allocate a copy of `{name}`: {error}"),
            );
        }
        copy.resize(words, 0);
        // Whole runs move at once: all of a row-major array, or else a last axis without gaps.
        let (run, axes) = match (self.strides, self.shape) {
            (None, _) => (elements, 0),
            (Some([.., 1]), [outer @ .., last]) => (*last, outer.len()),
            _ => (1, self.shape.len()),
        };
        let outer = self.shape.iter().zip(self.strides.unwrap_or_default()).take(axes).rev();
        for number in 0..elements / run {
            let (_, offset) = outer.clone().fold((number, 0), |(rest, offset), (len, stride)| {
                (rest / len, offset + (rest % len) as isize * stride)
            });
            // SAFETY: the run is among the elements, and the copy has room for all of them.
            unsafe {
                let to = copy.as_mut_ptr().cast::<u8>().add(number * run * size);
                to.copy_from_nonoverlapping(self.first.offset(offset * size as isize), run * size);
            }
        }
        Ok(copy)
    }
}

#[cold]
fn refuse_write(name: &str, why: &str) -> Outcome<()> {
    let message = format!("`{name}` {why}, and the kernel writes to it; pass a writable copy");
    refuse(ErrorKind::Value, message)
}

#[cold]
pub fn refuse_missing(name: &str) -> Outcome<()> {
    let message = format!(
        "`{name}` has no memory for some of its elements: its storage was freed, shrunk or never \
         allocated; pass a tensor that holds its values"
    );
    refuse(ErrorKind::Value, message)
}
