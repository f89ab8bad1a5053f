//! Reductions down columns that read whole rows at a time.
//!
//! The order of a sum is a binary tree. Its leaves are the stripes of each block, in bit-reversed order:
//! 0, 16, 8, 24, and so on. Each leaf fills a row of accumulators on a stack, and rows of equal weight
//! join as a binary counter carries. With four leaves:
//!
//! ```text
//! a    a b    ab    ab c    ab c d    ab cd    abcd
//! ```

use super::Lowering;
use super::combine::Combiner;
use super::cursor::{Accumulator, Cursor};
use super::position::{Position, Trip};
use super::reduce::carry;
use crate::packet::{Builder, Emit, Ty, Val, Var};
use tilex_planner::nest::{Loop, LoopKind, Rows};

/// The rows of accumulators for one reduction.
struct Stack {
    combiner: Combiner,
    identity: Val,
    ty: Ty,
    start: Val,
    packets: usize,
}

impl Stack {
    /// The address of a packet that lies `ahead` places after `packet`.
    fn address(&self, b: &mut Builder, row: Val, packet: Val, ahead: usize) -> Val {
        let row = b.offset(self.start, row, self.packets * self.ty.bytes());
        let first = b.offset(row, packet, self.ty.bytes());
        b.offset(first, ahead as i64, self.ty.bytes())
    }

    fn load(&self, b: &mut Builder, row: Val, packet: Val, count: usize) -> Vec<Val> {
        let load = |ahead| {
            let pointer = self.address(b, row, packet, ahead);
            b.load(pointer, self.ty)
        };
        (0..count).map(load).collect()
    }
}

impl Lowering<'_> {
    pub(super) fn reduction_by_rows(
        &mut self,
        cursor: &mut Cursor,
        axis: usize,
        rows: Rows,
        inner: &[Loop],
    ) {
        let [Loop { axis: columns, kind: LoopKind::Vector(vector) }, _] = *inner else {
            unreachable!("a loop along the rows, and one over a group of them")
        };
        let (stage, lanes) = (cursor.stage, self.packet.local_lanes);
        let ((zero, length), span) = (self.span(cursor, axis), self.span(cursor, columns));
        let stack = |combiner: Combiner| {
            let identity = combiner.identity(&mut self.b, self.packet.width)[0];
            let ty = self.b.ty(identity);
            let start = self.storage.spill(&mut self.b, rows.depth * rows.packets * ty.bytes());
            Stack { combiner, identity, ty, start, packets: rows.packets }
        };
        let combiners = Combiner::all(self.problem, stage);
        let stacks: Vec<Stack> = combiners.into_iter().map(stack).collect();
        let packet_at = |b: &mut Builder, position: Val| {
            let offset = b.sub(position, span.0);
            b.shr(offset, i64::from(lanes.ilog2()))
        };

        let b = &mut self.b;
        let (padded, last_row) = (b.add(span.1, lanes as i64 - 1), b.sub(length, 1));
        let (packets, last_row) = (packet_at(b, padded), b.max(last_row, 0));
        let last_block = rows.block.map_or(zero, |block| b.shr(last_row, i64::from(block.ilog2())));
        let leaves = b.mul_add(last_block, rows.stripes as i64, rows.stripes as i64);
        let top = b.variable(zero);
        self.count(zero, leaves, 1, |this, leaf| {
            let (first, end) = rows_of_leaf(&mut this.b, rows, leaf, length);
            let (row, next) = (this.b.get(top), this.b.variable(first));
            // A leaf with no rows still gets the identity.
            this.repeat(|this| {
                let from = this.b.get(next);
                let following = this.b.add(from, (rows.group * rows.stripes) as i64);
                let (to, is_first) = (this.b.min(following, end), this.b.eq(from, first));
                this.vector_loop(
                    stage,
                    vector,
                    span,
                    &mut |this, position: Position, trip: Trip| {
                        let (b, chunks) = (&mut this.b, trip.chunks);
                        let packet = packet_at(b, position.base);
                        let resume = |stack: &Stack| {
                            let fresh = |_: &mut Builder| vec![stack.identity; chunks];
                            let partials = b.branch(is_first, false, fresh, |b| {
                                stack.load(b, row, packet, chunks)
                            });
                            partials.into_iter().map(|val| b.variable(val)).collect()
                        };
                        let vars: Vec<Vec<Var>> = stacks.iter().map(resume).collect();
                        let mut accumulators: Vec<_> = (stacks.iter().zip(&vars))
                            .map(|(stack, vars)| {
                                Accumulator::of_columns(stack.combiner, vars, zero)
                            })
                            .collect();
                        cursor.index[columns] = position;
                        this.count(from, to, rows.stripes, |this, position| {
                            cursor.index[axis] = Position::at(&mut this.b, position);
                            this.point(stage, &cursor.index, trip, &mut accumulators);
                        });
                        for (stack, vars) in stacks.iter().zip(vars) {
                            for (ahead, var) in vars.into_iter().enumerate() {
                                let (pointer, val) = (
                                    stack.address(&mut this.b, row, packet, ahead),
                                    this.b.get(var),
                                );
                                this.b.store(pointer, val);
                            }
                        }
                    },
                );
                this.b.set(next, following);
                this.b.lt(following, end)
            });

            let b = &mut this.b;
            let next_leaf = b.add(leaf, 1);
            let has_more = b.lt(next_leaf, leaves);
            let left = carry(b, top, leaf, has_more, |b, row| {
                let above = b.add(row, 1);
                b.count(zero, packets, 1, |b, packet| {
                    for stack in &stacks {
                        let [earlier, later] =
                            [row, above].map(|row| stack.load(b, row, packet, 1));
                        let joined = stack.combiner.join(b, &earlier, &later)[0];
                        let pointer = stack.address(b, row, packet, 0);
                        b.store(pointer, joined);
                    }
                });
            });
            let deeper = b.add(left, 1);
            b.set(top, deeper);
        });

        self.vector_loop(stage, vector, span, &mut |this, position: Position, trip: Trip| {
            let packet = packet_at(&mut this.b, position.base);
            let results = stacks.iter().flat_map(|stack| {
                let totals = stack.load(&mut this.b, zero, packet, trip.chunks);
                totals.into_iter().map(|total| (stack.combiner, vec![total]))
            });
            let results: Vec<_> = results.collect();
            (cursor.index[columns], cursor.trip) = (position, trip);
            this.deliver(cursor, axis, &results);
        });
    }
}

/// The first row of a leaf, and the end of its block.
fn rows_of_leaf(b: &mut Builder, rows: Rows, leaf: Val, length: Val) -> (Val, Val) {
    let (bits, block) = (rows.stripes.ilog2(), rows.block.unwrap_or(0) as i64);
    let number = b.shr(leaf, i64::from(bits));
    let begin = b.mul(number, block);
    let first = (0..bits).fold(begin, |first, bit| {
        let shifted = b.shr(leaf, i64::from(bit));
        let is_set = b.and(shifted, 1);
        b.mul_add(is_set, (rows.stripes >> (bit + 1)) as i64, first)
    });
    let limit = b.add(begin, block);
    (first, if rows.block.is_some() { b.min(limit, length) } else { length })
}
