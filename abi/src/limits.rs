//! The limits that the language reference states.

/// Bytes of source text.
pub const SOURCE_BYTES: usize = 1 << 20;
/// Depth of brackets, blocks and helper calls.
pub const NESTING: usize = 200;
/// Axes of a tensor or a tile.
pub const RANK: usize = 8;
/// Operations in a kernel once its helpers are inlined.
pub const INLINED_OPERATIONS: usize = 50_000;
/// Bytes of temporaries that one thread holds, and likewise of those that all threads share.
pub const TEMPORARY_BYTES: u64 = 1 << 31;
/// The greatest value of a dim. Range proofs rely on it to rule out overflow.
pub const DIM: i64 = 1 << 48;
