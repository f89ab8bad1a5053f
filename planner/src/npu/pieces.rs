//! What the pieces of a copy waste, since each is rounded up.

use super::{Integer, Machine};

/// Rows are packed where a piece for each would add more than one part in so many to their bytes.
pub const BYTES_FOR_EACH_WASTED: i64 = 11;

/// What one row gives to a copy. Each of its `parts` would otherwise be a piece, of elements with so many `bytes`.
pub struct Piece<N> {
    pub parts: Vec<N>,
    pub bytes: i64,
    /// Whether there is one part, which is the whole row, and rows follow each other forwards.
    pub is_plain: bool,
}

impl<N> Piece<N> {
    pub fn whole(len: N, bytes: i64) -> Self {
        Self { parts: vec![len], bytes, is_plain: true }
    }
}

/// The length of each part, with its piece.
pub fn each_part<N>(pieces: &[Piece<N>]) -> impl Iterator<Item = (&N, &Piece<N>)> {
    pieces.iter().flat_map(|piece| piece.parts.iter().map(move |len| (len, piece)))
}

/// What a piece of `len` elements of so many `bytes` moves for nothing.
pub fn waste<N: Integer>(machine: &Machine, len: &N, bytes: i64) -> N {
    let own = len.least(1 << 30).times(bytes);
    own.div_up(machine.transfer_bytes).times(machine.transfer_bytes).minus(own)
}

/// Whether neighbouring rows of `len` should come as one piece, and get their padding in UB.
pub fn repays_joining<N: Integer>(machine: &Machine, len: &N, bytes: i64) -> N {
    let wasted = waste(machine, len, bytes).times(BYTES_FOR_EACH_WASTED);
    wasted.at_least(len.least(1 << 30).times(bytes).plus(1))
}

pub fn row_bytes<N: Integer>(pieces: &[Piece<N>]) -> N {
    each_part(pieces).fold(0.into(), |all, (len, it)| all.plus(len.least(1 << 30).times(it.bytes)))
}
