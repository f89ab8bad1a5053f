//! Blocks whose rows follow each other with no padding, as they do in GM, so that a batch is one piece of a copy.
//!
//! Element-wise work does not see the rows. But an instruction starts on a block, and most rows do not:
//!
//! ```text
//! |a a a a a b b b |b b c c c c c d |d d d d e e e e |e f f f f f g g |g g g h h h h h |i i i i i ...
//! ```
//!
//! Eight rows are whole blocks, so every eighth row has the same *phase* in its first block. An instruction that
//! broadcasts a column or reduces the rows runs once for each phase, with a mask. A row is broadcast from eight
//! copies of it, end to end. All else is [moved](super::moves) to padded rows and back.

use super::moves::Offsets;
use super::operand::{Frame, Lanes, Spread};
use super::unit::{LANES, Unit};
use crate::describe::{BLOCK_BYTES, Control, Elem, Expr, Vector, View, int};
use tilex_planner::npu::ASCEND_910B;

const PHASES: i64 = BLOCK_BYTES / 4;

/// The rows of one phase, and a chunk of their lanes.
pub struct Phase {
    /// The first of the rows, and the elements before the chunk's first block.
    pub row: Expr,
    pub start: Expr,
    /// The first lane that the mask takes, and the end of those.
    pub lanes: [Expr; 2],
    pub repeats: Expr,
    /// The blocks from one repeat to the next.
    pub stride: Expr,
}

impl Phase {
    pub fn of_block(&self, view: &View) -> (View, [Expr; 2]) {
        (view.from(&self.start), [int(1), self.stride.clone()])
    }

    /// For an operand with so many `blocks` for each row.
    pub fn of_rows(&self, view: &View, blocks: i64, block_stride: i64) -> (View, [Expr; 2]) {
        (view.from(&self.row * (blocks * PHASES)), [block_stride, blocks * PHASES].map(int))
    }
}

impl Unit {
    /// The lanes from the start of a row's first block to the row's end, at most.
    pub fn reach(&self) -> Expr {
        let len = &self.frame.lanes;
        len + (PHASES - 2) + len % 2
    }

    /// Builds an instruction for each phase, on the lanes from `chunk` on.
    pub fn each_phase(&mut self, chunk: &Expr, build: impl FnOnce(&mut Self, &Phase)) {
        let Frame { rows, lanes: len, .. } = self.frame.clone();
        // Where eight rows are too long for a stride, each row has an instruction.
        let has_stride = len.at_most(ASCEND_910B.repeat_stride);
        self.each("r", 0, has_stride.select(rows.least(PHASES), &rows), |unit, row| {
            let phase = unit.k.define("phase", row * &len % PHASES - chunk);
            let end = &phase + &len;
            unit.when(end.greater(0), |unit| {
                let phase = Phase {
                    row: row.clone(),
                    start: row * &len - &phase,
                    lanes: [phase.most(0), end.least(LANES)],
                    repeats: has_stride.select((&rows - row).div_up(PHASES), 1),
                    stride: has_stride.select(&len, 0),
                };
                build(unit, &phase)
            });
        });
    }

    /// An instruction that gives a block from operands of other spreads.
    pub fn broadcast_packed(&mut self, op: Vector, operands: [&Lanes; 2]) -> Lanes {
        let has = |spread| operands.iter().any(|each| each.spread == spread);
        if has(Spread::Column) && has(Spread::Row) {
            let [a, b] = operands.map(|each| match each.spread {
                Spread::Row => self.broadcast_packed(Vector::Max, [each, each]),
                _ => each.clone(),
            });
            return self.broadcast_packed(op, [&a, &b]);
        }
        let [a, b] = operands;
        let prepare = |unit: &mut Self, each: &Lanes| match each.spread {
            Spread::Row => unit.tiled(&each.view),
            _ => unit.spread_out(each),
        };
        let first = prepare(self, a);
        let views = [first.clone(), if a == b { first } else { prepare(self, b) }];
        let to = self.register(a.view.elem, Spread::Block);
        self.disjoint(|unit| {
            if has(Spread::Row) {
                let (count, step) = (unit.frame.count(Spread::Block), &unit.frame.lanes * PHASES);
                return unit.chunks(["c", "count"], [&int(0), &count, &step], |unit, c, count| {
                    let [a, b] = [0, 1].map(|at| match operands[at].spread {
                        Spread::Block => views[at].from(c),
                        _ => views[at].clone(),
                    });
                    unit.k.binary(op, &to.view.from(c), [&a, &b], count);
                });
            }
            unit.steps("c", [&int(0), &unit.reach(), &int(LANES)], |unit, chunk| {
                unit.each_phase(chunk, |unit, phase| {
                    let [a, b] = [0, 1].map(|at| match operands[at].spread {
                        Spread::Block => phase.of_block(&views[at]),
                        _ => phase.of_rows(&views[at], 1, 0),
                    });
                    let operands = [phase.of_block(&to.view), a, b];
                    unit.k.masked(op, &operands, &phase.lanes, &phase.repeats);
                });
            });
        });
        to
    }

    /// Copies a row that never changes now, so that no batch has to.
    pub fn tile_once(&mut self, row: &View, len: &Expr) {
        let outer = std::mem::replace(&mut self.frame, Frame::row(int(0), len.clone()));
        let copies = self.tiled(row);
        self.tiled.push((row.clone(), len.clone(), copies));
        self.frame = outer;
    }

    fn tiled(&mut self, row: &View) -> View {
        let len = &self.frame.lanes.clone();
        let known = self.tiled.iter().find(|(own, its, _)| (own, its) == (row, len));
        known.map(|(.., copies)| copies.clone()).unwrap_or_else(|| {
            // A `Gather` is slow, so it makes only four copies. The rest may start half a block off, which is a
            // whole block of 8-byte lanes.
            let (all, half) = (len * PHASES, len * (PHASES / 2));
            let (gathered, copies) = (half.round_up(PHASES), self.buffer(row.elem, &all));
            let offsets = Offsets::of_rows(gathered.clone(), len, [0, 1].map(int));
            self.gather_by([&copies, row], offsets, &int(0), &gathered);
            let (bits, wide) = (copies.view(Elem::I32), self.buffer(Elem::I64, &half));
            self.k.convert(&wide, &bits, &half);
            self.k.convert(
                &bits.from(&gathered),
                &wide.from(&gathered - &half),
                &(all - &gathered),
            );
            copies
        })
    }
}
