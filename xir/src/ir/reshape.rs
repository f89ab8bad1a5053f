//! Splitting one axis into several, and merging several into one.

use super::{Subscript, Value};
use crate::sym::Sym;
use std::ops::Range;

/// The `axes` of `tile` become axes of `lengths`, with the same elements in row-major order. One side is a
/// single axis and the other has several. Any reshape is a few of these.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reshape {
    pub tile: Value,
    pub axes: Range<usize>,
    pub lengths: Vec<Sym>,
}

impl Reshape {
    pub fn is_merge(&self) -> bool {
        self.axes.len() > 1
    }

    /// The axes of the result that it makes.
    pub fn made(&self) -> Range<usize> {
        self.axes.start..self.axes.start + self.lengths.len()
    }

    /// The result's shape, given the tile's.
    pub fn shape(&self, of_tile: &[Sym]) -> Vec<Sym> {
        [&of_tile[..self.axes.start], &self.lengths, &of_tile[self.axes.end..]].concat()
    }

    /// The subscript into one axis that takes what `at` takes once it is split into `lengths`. There is
    /// none if several of `at` are ranges.
    pub fn flatten(at: &[Subscript], lengths: &[Sym]) -> Option<Subscript> {
        let (mut start, mut range) = (Sym::default(), None);
        for (axis, subscript) in at.iter().enumerate() {
            let stride = Sym::product(&lengths[axis + 1..]);
            start = start + &(subscript.start() * &stride);
            // With a stride of zero there is no element to take.
            if let Subscript::Range { step, len, .. } = subscript
                && range
                    .replace((if stride.is(0) { 1.into() } else { step * &stride }, len.clone()))
                    .is_some()
            {
                return None;
            }
        }
        Some(match range {
            Some((step, len)) => Subscript::Range { start, step, len },
            None => Subscript::Point(start),
        })
    }
}
