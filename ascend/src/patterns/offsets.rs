//! Applies byte offsets with `Gather`.

use super::parts::SLACK;
use crate::describe::{BLOCK_BYTES, Builder, Control, Elem, Expr, Pieces, Tensor, View, int};
use crate::tiling::{PIECES, Tiler, UB_BYTES};

/// Room for `len` elements that a `Gather` of up to `count` reads. The vendor's checks refuse a
/// source of less than 256 B and 32 B for each further repeat.
pub fn gather_source(elem: Elem, len: Expr, count: &Expr) -> Expr {
    len.most((count.div_up(8 * elem.per_block()) + 7) * elem.per_block())
}

/// The most that [`gather_source`] can add for a count of up to 8192.
pub const SOURCE_SLACK: i64 = (8192 / 64 + 7) * BLOCK_BYTES;

/// Applies one list of byte offsets to many rows of `x`, a batch of rows at a time.
pub struct RowGather {
    elem: Elem,
    batch: Expr,
    x_len: Expr,
    chunk: Expr,
}

impl RowGather {
    /// `x_len` and `chunk` are the longest parts of a row of `x` and of `y`, in whole blocks.
    pub fn new(t: &mut Tiler, elem: Elem, [x_len, chunk, rows]: [&Expr; 3], taken: Expr) -> Self {
        let room = int(UB_BYTES - SLACK - SOURCE_SLACK) - taken;
        let batch = (room / ((x_len + chunk) * elem.size())).least(rows).least(PIECES);
        Self { elem, batch: t.define("batch", batch), x_len: x_len.clone(), chunk: chunk.clone() }
    }

    pub fn buffers(&self, k: &mut Builder) -> [View; 2] {
        let x = gather_source(self.elem, &self.batch * &self.x_len, &self.chunk);
        [k.buffer("x", self.elem, x), k.buffer("y", self.elem, &self.batch * &self.chunk)]
    }

    /// `from` and `to` are each a row's stride, and the start and the length of its part.
    pub fn apply(
        &self,
        k: &mut Builder,
        [x, y, offsets]: [&View; 3],
        [first, last]: [&Expr; 2],
        [from, to]: [[&Expr; 3]; 2],
    ) {
        let elem = self.elem;
        k.chunks(["o0", "rows"], [first, last, &self.batch], |k, o0, rows| {
            let pieces = |[stride, _, len]: [&Expr; 3], pitch| {
                Pieces::rows(rows, len, stride).pitched(pitch)
            };
            k.load(x, Tensor::X.at(elem, o0 * from[0] + from[1]), pieces(from, &self.x_len));
            k.disjoint(|k| {
                k.each("r", 0, rows, |k, r| {
                    let base = r * &self.x_len * elem.size();
                    k.gather(&y.from(r * &self.chunk), [x, offsets], base, to[2]);
                });
            });
            k.store(Tensor::Y.at(elem, o0 * to[0] + to[1]), y, pieces(to, &self.chunk));
        });
    }
}
