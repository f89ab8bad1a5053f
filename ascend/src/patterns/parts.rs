//! Pieces of kernels that several patterns use.

use crate::describe::{BLOCK_BYTES, Builder, Elem, Expr, Pieces, Tensor, Vector, View, int};
use crate::tiling::{PIECE_BYTES, PIECES, Tiler, UB_BYTES};

/// A core that would get fewer elements than this is not worth starting.
pub const GRAIN: i64 = 256;
/// What rounding each buffer up to whole blocks can add.
pub const SLACK: i64 = 16 * BLOCK_BYTES;

/// The most elements in one piece of a copy, in whole blocks.
pub fn longest_piece(elem: Elem) -> i64 {
    PIECE_BYTES / BLOCK_BYTES * elem.per_block()
}

/// A length near `total / parts` in whole `unit`s, for the fewest parts of at most `most` elements.
pub fn even_part(total: &Expr, most: impl Into<Expr>, unit: i64) -> Expr {
    total.div_up(total.div_up(most)).round_up(unit)
}

/// This core's run of `0..total`, in whole `unit`s. Runs differ by at most one unit.
pub fn share(k: &mut Builder, total: Expr, unit: i64) -> [Expr; 2] {
    let (core, cores) = k.core();
    let total = k.define("total", total);
    let units = if unit == 1 { total.clone() } else { k.define("units", total.div_up(unit)) };
    let end = &units * (&core + 1) / &cores * unit;
    let begin = k.define("begin", units * core / cores * unit);
    [begin, k.define("end", if unit == 1 { end } else { end.least(total) })]
}

/// Shares out `count` lines of `len` steps, and visits each line of which this core has some steps.
pub fn share_lines(
    k: &mut Builder,
    [count, len]: [&Expr; 2],
    unit: i64,
    visit: impl FnOnce(&mut Builder, &Expr, [&Expr; 2]),
) {
    let [begin, end] = &share(k, count * len, unit);
    if count.literal() == Some(1) {
        return visit(k, &int(0), [begin, end]);
    }
    k.each("line", begin / len, end.div_up(len), |k, line| {
        let from = k.define("from", (begin - line * len).most(0));
        let to = k.define("to", (end - line * len).least(len));
        visit(k, line, [&from, &to]);
    });
}

/// Cuts `line` into the number of a row and a tile of its `columns`: the start and the width.
pub fn column_tile(k: &mut Builder, line: &Expr, [columns, tiles, width]: [&Expr; 3]) -> [Expr; 3] {
    let row = k.define("row", line / tiles);
    let start = k.define("c0", line % tiles * width);
    let width = k.define("width", width.least(columns - &start));
    [row, start, width]
}

/// Runs `refill` unless the buffer that `held` describes has `key` already.
pub fn unless_held(k: &mut Builder, held: &Expr, key: &Expr, refill: impl FnOnce(&mut Builder)) {
    k.when(held.differs(key), |k| {
        refill(k);
        k.assign(held, key);
    });
}

/// Sets `to[j]` to `(j + shift) / divisor`, from `counting[j] = j` as floats.
///
/// The vector unit cannot divide integers. Below 2^20, the product with a reciprocal is off by less
/// than the half that is added first, so its floor is exact.
pub fn quotients(k: &mut Builder, to: &View, counting: &View, [shift, divisor, count]: [&Expr; 3]) {
    let floats = &to.view(Elem::F32);
    let half = Expr::from(0.5);
    let shift = if shift.literal() == Some(0) { half } else { shift.to_float() + half };
    k.with_scalar(Vector::Adds, floats, counting, shift, count);
    k.with_scalar(Vector::Muls, floats, floats, Expr::from(1.0) / divisor.to_float(), count);
    k.convert(to, floats, count);
}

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
