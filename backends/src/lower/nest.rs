//! Spells out the loops of a [`Nest`].

use super::Lowering;
use super::cursor::Cursor;
use super::position::{Position, Trip};
use crate::packet::{Emit, Val};
use tilex_abi::Scalar;
use tilex_planner::nest::{Loop, LoopKind, Nest, Vector};
use tilex_planner::schedule::Stage;

pub(super) type Body<'b, L> = dyn FnMut(&mut L, Position, Trip) + 'b;

impl Lowering<'_> {
    pub(super) fn nest(&mut self, stage: &Stage, nest: &Nest) {
        self.storage.spilled = 0;
        let (zero, rank) = (self.b.int(0), stage.shape.len());
        let (index, spans) = (vec![Position::at(&mut self.b, zero); rank], vec![self.span; rank]);
        let mut cursor =
            Cursor { stage, nest, index, spans, trip: Trip::SINGLE, accumulators: Vec::new() };
        self.loops(&mut cursor, &nest.loops);
    }

    pub(super) fn span(&mut self, cursor: &Cursor, axis: usize) -> (Val, Val) {
        let whole = (self.b.int(0), self.frame.sym(&mut self.b, &cursor.stage.shape[axis]));
        cursor.spans[axis].unwrap_or(whole)
    }

    pub(super) fn loops(&mut self, cursor: &mut Cursor, loops: &[Loop]) {
        let Some((&Loop { axis, kind }, inner)) = loops.split_first() else {
            return self.point(cursor.stage, &cursor.index, cursor.trip, &mut cursor.accumulators);
        };
        let ((begin, end), outside) = (self.span(cursor, axis), (cursor.spans[axis], cursor.trip));
        match kind {
            LoopKind::Serial => self.count(begin, end, 1, |this, position| {
                cursor.index[axis] = Position::at(&mut this.b, position);
                this.loops(cursor, inner);
            }),
            LoopKind::Vector(vector) => {
                let (stage, nest, outer) = (cursor.stage, cursor.nest, cursor.index.clone());
                let body = &mut |this: &mut Self, position, trip| {
                    (cursor.index[axis], cursor.trip) = (position, trip);
                    this.loops(cursor, inner);
                };
                let begin = match nest.is_non_temporal {
                    true => {
                        self.store_non_temporally(stage, vector.unroll, &outer, (begin, end), body)
                    }
                    false => begin,
                };
                self.vector_loop(stage, vector, (begin, end), body);
            }
            LoopKind::Tile(length) => self.tiles(begin, end, length, |this, span| {
                cursor.spans[axis] = Some(span);
                this.loops(cursor, inner);
            }),
            LoopKind::Reduce { block } => self.reduction(cursor, axis, block, inner),
            LoopKind::Tree(length) => {
                let results = self.tree(cursor, (axis, length), 0, 1);
                self.deliver(cursor, axis, &results);
            }
            LoopKind::Rows(rows) => self.reduction_by_rows(cursor, axis, rows, inner),
        }
        (cursor.spans[axis], cursor.trip) = outside;
    }

    pub(super) fn tiles(
        &mut self,
        begin: Val,
        end: Val,
        length: usize,
        body: impl FnOnce(&mut Self, (Val, Val)),
    ) {
        self.count(begin, end, length, |this, first| {
            let next = this.b.add(first, length as i64);
            let last = this.b.min(next, end);
            body(this, (first, last));
        });
    }

    /// Unmasked whole packets, and then one tail.
    pub(super) fn vector_loop(
        &mut self,
        stage: &Stage,
        vector: Vector,
        (begin, end): (Val, Val),
        body: &mut Body<Self>,
    ) {
        let (lanes, length) = (self.packet.local_lanes, self.b.sub(end, begin));
        let whole = self.b.and(length, -(lanes as i64));
        let first = self.b.add(begin, whole);
        let settled = match vector.split {
            Some(split) => Some(self.around_threshold(stage, (begin, first), split, body)),
            None => {
                self.whole_chunks(vector, begin, length, body);
                None
            }
        };
        let count = self.b.and(length, lanes as i64 - 1);
        let mut tail = |this: &mut Self, applies: Val, trip: Trip| {
            let has_tail = this.b.ne(count, 0);
            let runs = this.b.and(has_tail, applies);
            this.when(runs, |this| {
                let position = Position::chunk(&mut this.b, first);
                body(this, position, Trip { count: Some(count), ..trip });
            });
        };
        let mut is_open = self.b.constant(Scalar::bool(true));
        if let Some((has_changed, trip)) = settled {
            tail(self, has_changed, trip);
            is_open = self.b.not(has_changed);
        }
        tail(self, is_open, Trip::SINGLE);
    }

    fn whole_chunks(&mut self, vector: Vector, begin: Val, length: Val, body: &mut Body<Self>) {
        let mut done = self.b.int(0);
        for chunks in vector.trips() {
            let step = chunks * self.packet.local_lanes;
            let trip = Trip { chunks, is_main: chunks == vector.unroll, ..Trip::SINGLE };
            let covered = if step == 1 { length } else { self.b.and(length, -(step as i64)) };
            let (from, to) = (self.b.add(begin, done), self.b.add(begin, covered));
            if vector.is_fully_unrolled {
                let [from, to] =
                    [done, covered].map(|val| self.b.as_int(val).expect("a constant length"));
                for offset in (from..to).step_by(step) {
                    let first = self.b.add(begin, offset);
                    let position = Position::chunk(&mut self.b, first);
                    body(self, position, trip);
                }
            } else {
                self.trips(from, to, trip, body);
            }
            done = covered;
        }
    }

    pub(super) fn trips(&mut self, from: Val, to: Val, trip: Trip, body: &mut Body<Self>) {
        self.count(from, to, trip.chunks * self.packet.local_lanes, |this, first| {
            let position = Position::chunk(&mut this.b, first);
            body(this, position, trip);
        });
    }
}
