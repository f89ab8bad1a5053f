//! Plans for the vector cores of an NPU, which compute only in a small buffer of their own (UB).
//!
//! [`prepare`] partitions a kernel. Each phase then has a few [`variants`], and [`tile`] writes the
//! formulas by which a launch picks one and sizes it. They are formulas since the dims may be open,
//! and the number of cores is known only on the board.

mod bands;
mod coalesce;
mod folds;
mod formulas;
mod groups;
mod invariants;
mod machine;
mod margins;
mod pieces;
mod prepare;
mod records;
mod reuse;
mod rows;
mod sharing;
mod taps;
mod tile;
mod updates;
mod variant;
mod variants;
mod windows;

pub use crate::check::npu::check;
pub use bands::{Bands, band_width};
pub use folds::Fold;
pub use formulas::{Formulas, Integer, even_part};
pub use groups::{Grouped, group_size, own_subscripts, strip_size};
pub use machine::{ASCEND_910B, Machine};
pub use pieces::{Piece, repays_joining};
pub use prepare::prepare;
pub use records::{Joining, Record};
pub use reuse::{Order, is_shared_row, keeps_table, rows_taken};
pub use taps::{Reach, Track};
pub use tile::{Footprint, Tile, cores, extents, may_suit, tile};
pub use updates::Update;
pub use variant::{Description, Kind, Layout, Variant};
pub use variants::{Variants, variants};
pub use windows::Window;

/// Chunks of rows are whole multiples of this, so that each starts on a multiple of 256 B.
pub const CHUNK_UNIT: i64 = 128;

/// The factors that only an NPU has. It shares `distribution` and `materialise` with the CPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Forced {
    pub layout: Option<Layout>,
    /// The most cores to start.
    pub cores: Option<i64>,
    /// Into how many parts the cores cut each program.
    pub parts: Option<i64>,
    /// Rows in a batch.
    pub batch: Option<i64>,
    /// Elements in a chunk of a row.
    pub chunk: Option<i64>,
    pub buffers: Option<i64>,
}
