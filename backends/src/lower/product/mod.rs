//! Spells out the [nest of a product](tilex_planner::nest::ProductNest): its blocks, and the packing of its
//! operands.

mod columns;
mod depth;
mod pairs;

use super::Lowering;
use super::frame::ArrayAddress;
use super::position::{Position, Trip};
use super::tiles::Elements;
use crate::packet::{Builder, Emit, Expr, Ty, Val, Var};
use tilex_abi::DType;
use tilex_planner::nest::{Lanes, ProductNest};
use tilex_xir::basic::Prim;
use tilex_xir::ir::{Inst, Op, Product, Value};

const STRIPES: usize = Product::STRIPES;
/// A packed line is zero up to a multiple of this, which is what a trip takes.
const TRIP: usize = 32;

#[derive(Clone, Copy)]
struct Operand {
    value: Value,
    /// What the multiplications take.
    dtype: DType,
    /// Where its current part is packed, if it is.
    panel: Option<Val>,
    /// The lines that take turns in the panel, a stripe at a time.
    interleaved: usize,
    /// What a line of the panel has room for.
    most_terms: usize,
}

impl Operand {
    /// In elements. The odd packet keeps neighbouring lines out of each other's cache sets.
    fn line_stride(self) -> usize {
        self.most_terms.next_multiple_of(TRIP) + TRIP / 2
    }

    /// The address of term `at` in the panel, a multiple of the stripes unless no lines take turns.
    fn packed(self, b: &mut Builder, line: Val, at: Val) -> Val {
        let (size, turns) = (self.dtype.size(), self.interleaved as i64);
        let (group, turn) = (b.and(line, -turns), b.and(line, turns - 1));
        let start = b.offset(self.panel.expect("it is packed"), group, self.line_stride() * size);
        let start = b.offset(start, turn, STRIPES * size);
        b.offset(start, at, self.interleaved * size)
    }
}

/// One block of the rows, and one span or block of the depth.
#[derive(Clone, Copy)]
struct Block<'n> {
    nest: &'n ProductNest,
    dtype: DType,
    left: Operand,
    right: Operand,
    rows: (Val, Val),
    columns: Val,
    /// The block's first term, and how many it has.
    first: Val,
    depth: Val,
    most_depth: usize,
    /// The result, and the elements from row to row.
    sums: Val,
    stride: Val,
}

impl Block<'_> {
    /// Adds the block's sums to those of the blocks before it.
    fn accumulate(&self, b: &mut Builder, row: Val, column: Val, sums: Val) {
        let (size, offset) = (self.dtype.size(), b.mul(row, self.stride));
        let start = b.offset(self.sums, offset, size);
        let (pointer, ty) = (b.offset(start, column, size), b.ty(sums));
        let (is_first, zero, earlier) = (b.eq(self.first, 0), b.zero(ty), b.load(pointer, ty));
        let earlier = b.select(is_first, zero, earlier);
        let total = b.add(earlier, sums);
        b.store(pointer, total);
    }
}

fn zeros(b: &mut Builder, count: usize, ty: Ty) -> Vec<Var> {
    let zero = b.zero(ty);
    (0..count).map(|_| b.variable(zero)).collect()
}

/// The row and column of each sum of a tile. The shorter side stays in registers, and each line of the longer one
/// is used up at once.
fn sums_of_tile(rows: usize, columns: usize) -> impl Iterator<Item = [usize; 2]> {
    (0..rows * columns).map(move |at| {
        if rows > columns { [at / columns, at % columns] } else { [at % rows, at / rows] }
    })
}

impl Lowering<'_> {
    fn multiply_add(&mut self, sum: Var, left: Val, right: Val) {
        let (old, b) = (self.b.get(sum), &mut self.b);
        let new = match (b.ty(old).dtype(), b.ty(left).dtype()) {
            (DType::F32, DType::U32) => self.dot_of_pairs(old, left, right),
            (DType::F32 | DType::F64, _) => b.apply(Prim::Fma, &[left, right, old]),
            (wide, own) if wide == own => b.mul_add(left, right, old),
            _ => b.define(Expr::Dot([old, left, right]), b.ty(old)),
        };
        self.b.set(sum, new);
    }

    pub(super) fn product(&mut self, inst: Inst) {
        let (kernel, nest) = (self.kernel, &self.variant.products[&inst]);
        let Op::Product(Product { left, right }) = kernel[inst].op else {
            unreachable!("a product")
        };
        let (dtype, tiling, zero) = (kernel.ty(left).dtype, nest.tiling, self.b.int(0));
        let [rows, columns, depth] = [(left, 0), (right, 0), (left, 1)]
            .map(|(operand, axis)| self.frame.sym(&mut self.b, &kernel.ty(operand).shape[axis]));
        // With one program to a packet, either layout of the result is a plain array.
        let array = &self.storage.arrays[self.schedule.buffers[&kernel[inst].results[0]]];
        let (stride, sums) = (
            array.strides[0],
            match array.address {
                ArrayAddress::Fixed(array) => array,
                ArrayAddress::Swapped(var) => self.b.get(var),
            },
        );
        let [left, right] =
            [(left, 0, nest.rows_to_a_packet, nest.span), (right, 1, 1, Product::BLOCK)].map(
                |(value, side, interleaved, terms)| Operand {
                    value,
                    dtype: nest.dot.map_or(dtype, |dtypes| dtypes[side]),
                    panel: None,
                    interleaved,
                    most_terms: terms.min(nest.most_depth),
                },
            );
        let mut block = Block {
            nest,
            dtype,
            left,
            right,
            rows: (zero, rows),
            columns,
            first: zero,
            depth,

            most_depth: nest.most_depth,
            sums,
            stride,
        };

        self.storage.spilled = 0;
        let right_lines =
            tiling.columns * if tiling.lanes == Lanes::Columns { self.packet.width } else { 1 };

        let mut panel = |lines: usize, operand: Operand| {
            self.storage.spill(
                &mut self.b,
                lines.next_multiple_of(operand.interleaved)
                    * operand.line_stride()
                    * operand.dtype.size(),
            )
        };
        block.left.panel = tiling.pack_left.then(|| panel(nest.most_rows, left));
        let words =
            nest.pairs_bf16.then(|| [panel(nest.most_rows, left), panel(right_lines, right)]);
        let right_panel = tiling.pack_right_from.map(|least| (least, panel(right_lines, right)));

        self.tiles(zero, rows, tiling.block_rows, |this, rows| {
            this.parts_of_depth(&Block { rows, ..block }, nest.span, &|this, span| {
                if tiling.pack_left {
                    this.count(rows.0, rows.1, 1, |this, row| {
                        let line = this.b.sub(row, rows.0);
                        this.pack_line(span, span.left, row, line);
                    });
                }
                let run = |this: &mut Self, panel: Option<Val>| {
                    let span = Block { right: Operand { panel, ..span.right }, ..*span };
                    match (tiling.lanes, panel) {
                        (Lanes::Depth, _) => {
                            this.along_depth(&span, words.filter(|_| panel.is_some()))
                        }
                        (Lanes::Columns, Some(_)) => this.along_packed_columns(&span),
                        (Lanes::Columns, None) => this.along_streamed_columns(&span),
                    }
                };
                let Some((least, panel)) = right_panel else { return run(this, None) };
                let count = this.b.sub(rows.1, rows.0);
                let packs = this.b.le(least as i64, count);
                match least {
                    1 => run(this, Some(panel)),
                    _ => this.either(packs, |this| run(this, Some(panel)), |this| run(this, None)),
                }
            });
        });
    }

    /// Cuts the terms into parts of `length`. No terms are one part too, which gives zeros.
    fn parts_of_depth(&mut self, whole: &Block, length: usize, body: &dyn Fn(&mut Self, &Block)) {
        if whole.most_depth <= length {
            return body(self, whole);
        }
        let (zero, end) = (self.b.int(0), self.b.max(whole.depth, 1));
        self.count(zero, end, length, |this, at| {
            let (b, mut left) = (&mut this.b, whole.left);
            let rest = b.sub(whole.depth, at);
            // Whole parts have a length that the back end can see.
            let is_even =
                b.as_int(whole.depth).is_some_and(|depth| depth > 0 && depth % length as i64 == 0);
            let depth = if is_even { b.int(length as i64) } else { b.min(rest, length as i64) };
            if whole.most_depth <= left.most_terms {
                left.panel = left.panel.map(|_| whole.left.packed(b, zero, at));
            }
            // The mask changes nothing, but shows where trips start.
            let first = b.add(whole.first, at);
            let first = b.and(first, -(Product::BLOCK as i64));

            body(this, &Block { left, first, depth, most_depth: length, ..*whole });
        });
    }

    /// Runs `tile` with the first row and the number of rows of each tile in the block.
    fn row_tiles(&mut self, block: &Block, tile: &dyn Fn(&mut Self, Val, usize)) {
        let mut done = block.rows.0;
        for &rows in &block.nest.tiles {
            let left = self.b.sub(block.rows.1, done);
            let tiles = self.b.div(left, rows as i64);
            let end = self.b.mul_add(tiles, rows as i64, done);
            self.count(done, end, rows, |this, row| tile(this, row, rows));
            done = end;
        }
    }

    /// Runs `step` for each packet of the block's terms from `begin` on, with the count of a last partial one.
    fn depth_packets(
        &mut self,
        block: &Block,
        begin: Val,
        step: &dyn Fn(&mut Self, Val, Option<Val>),
    ) {
        let width = self.packet.width;
        let (whole, count) =
            (self.b.and(block.depth, -(width as i64)), self.b.and(block.depth, width as i64 - 1));
        self.count(begin, whole, width, |this, at| step(this, at, None));
        let has_tail = self.b.ne(count, 0);
        self.when(has_tail, |this| step(this, whole, Some(count)));
    }

    /// A packet of a line's terms from `at` in the block, and zeros past `count`.
    fn evaluate(
        &mut self,
        block: &Block,
        operand: Operand,
        line: Val,
        at: Val,
        count: Option<Val>,
    ) -> Val {
        let (term, trip) = (self.b.add(block.first, at), Trip { count, ..Trip::SINGLE });
        let index = [Position::at(&mut self.b, line), Position::chunk(&mut self.b, term)];
        let terms = self.elements(operand.value, &index, &mut Elements::new(trip, &index))[0];
        let mut terms = self.b.widen(terms, self.packet.width);
        if let Some(mask) = self.tail_mask(trip) {
            let zero = self.b.zero(self.b.ty(terms));
            terms = self.b.select(mask, terms, zero);
        }
        self.b.convert(terms, operand.dtype)
    }

    /// Copies the block's terms of the line `source` to the line `target` of the operand's panel.
    fn pack_line(&mut self, block: &Block, operand: Operand, source: Val, target: Val) {
        let width = self.packet.width;
        let store = |this: &mut Self, at: Val, terms: Val| {
            let piece = if operand.interleaved > 1 { STRIPES } else { width };
            for first in (0..width).step_by(piece) {
                let (at, part) = (this.b.add(at, first as i64), this.b.part(terms, first, piece));
                let pointer = operand.packed(&mut this.b, target, at);
                this.b.store(pointer, part);
            }
        };
        let copy = |this: &mut Self, at: Val, count: Option<Val>| {
            let terms = this.evaluate(block, operand, source, at, count);
            store(this, at, terms);
        };
        let rest = self.trips_of_terms(block.depth, width, &|this, at, _| copy(this, at, None));
        self.depth_packets(block, rest, &copy);
        let [filled, padded] = [width, TRIP].map(|multiple| self.b.round_up(block.depth, multiple));
        self.count(filled, padded, width, |this, at| {
            let zero = this.b.zero(Ty::Data(operand.dtype, width));
            store(this, at, zero);
        });
    }

    /// Runs `step` for each `unit` terms of the whole trips in `depth`, with their offset in the trip. Gives where those end. The builder
    /// sees that a trip starts at a multiple of its length, so what a group of terms shares is found once.
    fn trips_of_terms(
        &mut self,
        depth: Val,
        unit: usize,
        step: &dyn Fn(&mut Self, Val, usize),
    ) -> Val {
        let (zero, trips) = (self.b.int(0), self.b.shr(depth, i64::from(TRIP.ilog2())));
        self.count(zero, trips, 1, |this, trip| {
            for offset in (0..TRIP).step_by(unit) {
                let at = this.b.mul_add(trip, TRIP as i64, offset as i64);
                step(this, at, offset);
            }
        });
        self.b.mul(trips, TRIP as i64)
    }
}
