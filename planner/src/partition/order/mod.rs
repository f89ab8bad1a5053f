//! Spells scans and sorting out in programs, loops and reductions, which are then planned as any others are.

mod scan;
mod select;
mod sort;

pub(super) use scan::has_few_long_rows;
pub(super) use sort::{is_short, selects};
