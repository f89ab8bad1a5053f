//! Loop nests: exactly how each stage runs. The cost model, the checker, reports and lowering all
//! read these, and none of them decides anything more.
//!
//! The three ways to sum `x[i, j]`, with each loop inside the one above it:
//!
//! ```text
//! over j, along rows      over i, in registers     over i, by rows
//! i: Serial               j: Vector                j: Tile
//! j: Reduce               i: Reduce                i: Rows
//! j: Vector               i: Serial                j: Vector
//!                                                  i: Serial
//! ```

mod choose;
mod product;
mod programs;

pub use choose::{Factors, Skeleton, greatest, partial_count};
pub use product::{Lanes, ProductNest, Shape, Tiling};
pub use programs::{Nests, ProgramLoop};

use std::ops::Range;
use tilex_xir::analysis::Threshold;
use tilex_xir::ir::Value;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Nest {
    /// Outermost first. Each axis has one `Serial`, `Vector` or `Tree` loop, which covers as much of the axis
    /// as the loops around it leave.
    pub loops: Vec<Loop>,
    /// One for each of the stage's reductions.
    pub accumulators: Vec<Accumulator>,
    /// Writes that take turns along a row, so that together they are one run.
    pub interleaved: Vec<Range<usize>>,
    /// Whether a launch of the plan's size writes past the caches.
    pub is_non_temporal: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Loop {
    pub axis: usize,
    pub kind: LoopKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LoopKind {
    /// One position at a time.
    Serial,
    /// Fills the lanes of each program. Whole packets come first, and then one tail.
    Vector(Vector),
    /// Strip-mines the axis into tiles of this length.
    Tile(usize),
    /// Starts the accumulators afresh for each block of the axis, and joins the blocks pairwise.
    Reduce {
        block: Option<usize>,
    },
    Rows(Rows),
    /// A striped reduction over so many positions, written out in the order of its tree.
    Tree(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Vector {
    /// Packets in a trip of the main loop.
    pub unroll: usize,
    /// Whether the length is a constant. What the main loop leaves then takes one trip of each smaller
    /// size, and otherwise a loop of single packets.
    pub is_constant: bool,
    pub is_fully_unrolled: bool,
    pub split: Option<Split>,
}

/// Index-set splitting, where a mask changes. Each side drops the work that the mask discards.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Split {
    pub mask: Value,
    pub threshold: Threshold,
    /// Packets in a trip on either side.
    pub unroll: usize,
}

/// A reduction down columns that reads whole rows, with a row of accumulators in memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rows {
    pub block: Option<usize>,
    /// The partials of a block. Each takes in all its rows before the next starts.
    pub stripes: usize,
    /// How many rows join in registers between a load and a store of the accumulators.
    pub group: usize,
    /// The most rows of accumulators that wait to be joined, and the packets in each.
    pub depth: usize,
    pub packets: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Accumulator {
    /// Packets of partial results, where lanes share the reduced axis. Otherwise each packet of a trip
    /// has one.
    pub partials: Option<usize>,
    /// Whether element `i` must join partial `i % stripes`.
    pub is_striped: bool,
    pub in_memory: bool,
}

impl Nest {
    /// The loop that fills lanes, and its axis.
    pub fn vector(&self) -> Option<(usize, Vector)> {
        self.loops.iter().find_map(|each| match each.kind {
            LoopKind::Vector(vector) => Some((each.axis, vector)),
            _ => None,
        })
    }

    pub fn rows(&self) -> Option<Rows> {
        self.loops.iter().find_map(|each| match each.kind {
            LoopKind::Rows(rows) => Some(rows),
            _ => None,
        })
    }
}

impl Vector {
    /// The packets in a trip of each of its loops, in turn.
    pub fn trips(self) -> impl Iterator<Item = usize> {
        let sizes = (0..=self.unroll.ilog2()).rev().map(|power| 1 << power);
        sizes.filter(move |&size| self.is_constant || size == self.unroll || size == 1)
    }
}
