//! What the planner knows about an NPU.

#[derive(Debug)]
pub struct Machine {
    /// The vector cores that a report assumes. A launch asks the runtime.
    pub cores: i64,
    /// What a kernel may take of a core's UB.
    pub ub_bytes: i64,
    /// Every operand in UB starts on a block.
    pub block_bytes: i64,
    /// The floats that one repeat of an instruction takes.
    pub lanes: i64,
    /// The most repeats of one instruction, and the most blocks from one to the next.
    pub repeats: i64,
    pub repeat_stride: i64,
    /// The longest piece of a copy, and the most pieces.
    pub piece_bytes: i64,
    pub pieces: i64,
    /// The most elements of one `Gather`.
    pub gather_count: i64,
    /// Each piece of a copy is rounded up to a multiple of this.
    pub transfer_bytes: i64,
    /// A copy of this size is near its full speed.
    pub efficient_copy_bytes: i64,
    /// A core that would get fewer elements than this is not worth starting.
    pub grain: i64,
}

/// A 910B3.
pub const ASCEND_910B: Machine = Machine {
    cores: 40,
    // Of 192 KiB. The vendor's library keeps some for itself.
    ub_bytes: 176 << 10,
    block_bytes: 32,
    lanes: 64,
    repeats: 255,
    repeat_stride: 255,
    // The longest that has run on a board. The vendor's own limit is higher.
    piece_bytes: 65535,
    pieces: 4095,
    // Past this, one of 4-byte elements silently does nothing.
    gather_count: 16383,
    transfer_bytes: 128,
    efficient_copy_bytes: 16 << 10,
    grain: 256,
};

impl Machine {
    /// Reductions and broadcasts take rows eight at a time.
    pub const fn most_rows(&self) -> i64 {
        self.repeats / 8 * 8
    }

    /// The longest rows of floats that can each be a repeat.
    pub const fn widest_row(&self) -> i64 {
        self.repeat_stride * self.block_bytes / 4
    }
}
