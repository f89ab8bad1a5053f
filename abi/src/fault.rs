//! Errors that only the data can reveal.

/// What went wrong. The numbers are the status codes of compiled code, where 0 is success.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(i32)]
pub enum FaultKind {
    /// `value` is an index outside `-limit..limit`.
    IndexOutOfRange = 1,
    /// An integer `//` or `%` met a zero divisor.
    ZeroDivisor = 2,
    /// A reduction with no identity met an empty axis.
    EmptyReduction = 3,
    /// Tiles of lengths `value` and `limit` met.
    LengthMismatch = 4,
    /// A range or a slice has step zero.
    ZeroStep = 5,
    /// `value` is a negative count of a `repeat`.
    NegativeCount = 6,
    /// The counts of a `repeat` add up to `value`, which saturates, but its result has the length
    /// `limit`. `position` is that of the first count that does not fit, or else the last.
    CountMismatch = 7,
    /// Along the axis `position`, an index of length `value` is longer than the `limit` of its tile.
    IndexTooLong = 8,
    /// An `assert` failed. If `position` is 1, it compared the integers `value` and `limit`.
    Assertion = 9,
    /// A `reshape` or a `bitcast` met `value` elements, where it needs `limit` or, if `position` is 1, a
    /// multiple of that.
    ShapeMismatch = 10,
    /// The `k` of a `topk` is `value`, outside `0..=limit`.
    BadCount = 11,
}

/// The record that failing code leaves at the start of its workspace. Unused fields are zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Fault {
    pub kind: FaultKind,
    /// Where in the source, counting from 1.
    pub line: u32,
    pub column: u32,
    pub value: i64,
    pub limit: i64,
    /// The row-major position of the offending element in its tensor or tile.
    pub position: i64,
}

impl Fault {
    /// Workspace bytes set aside for the record.
    pub const RESERVED_BYTES: usize = 64;
}
