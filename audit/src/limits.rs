//! The limits that `docs/audit.md` states. They bound the time and memory that any folder can cost.

/// Bytes of each file that is neither `visits.jsonl` nor an artifact.
pub const DOCUMENT_BYTES: u64 = 32 << 20;
/// Bytes of `visits.jsonl`, and of each artifact.
pub const BULK_BYTES: u64 = 256 << 20;
pub const BUNDLE_BYTES: u64 = 2 << 30;
pub const LINE_BYTES: usize = 1 << 20;
pub const ARTIFACTS: usize = 50_000;
/// Values in one JSON document.
pub const VALUES: usize = 2_000_000;
pub const DEPTH: usize = 32;
pub const ROUNDS: u64 = 1000;
pub const FINDINGS: usize = 1000;
/// Bytes of one case's tensors, in a replay.
pub const REPLAY_BYTES: u64 = 4 << 30;
/// Processor time for one call in a replay.
pub const REPLAY_SECONDS: u64 = 600;
