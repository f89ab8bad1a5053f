//! Cuts work into parts: for the cores, and to fit UB and the copies.

use crate::describe::{BLOCK_BYTES, Builder, Control, Elem, Expr, int};
use crate::tiling::PIECE_BYTES;
use tilex_planner::npu::ASCEND_910B;
pub use tilex_planner::npu::even_part;

pub const GRAIN: i64 = ASCEND_910B.grain;
/// What rounding each buffer up to whole blocks can add.
pub const SLACK: i64 = 16 * BLOCK_BYTES;

/// The most elements in one piece of a copy, in whole blocks.
pub fn longest_piece(elem: Elem) -> i64 {
    PIECE_BYTES / BLOCK_BYTES * elem.per_block()
}

/// Shares out `count` lines of `len` steps, and visits each line of which this core has some steps.
pub fn share_lines(
    k: &mut Builder,
    [count, len]: [&Expr; 2],
    unit: i64,
    visit: impl FnOnce(&mut Builder, &Expr, [&Expr; 2]),
) {
    let [begin, end] = &k.share(count * len, unit);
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
