//! Where a frame lies in a tensor, and the plain ways to copy it.

use super::memory::{Home, Memory};
use super::moves::Rows;
use super::operand::{Frame, Lanes, Position, Spread};
use super::unit::{LANES, Unit};
use crate::describe::{Control, Elem, Expr, Global, Pieces, Tensor, View, int};
use tilex_planner::npu::{ASCEND_910B, repays_joining};

/// With a longer step, a span holds too little of what is wanted.
pub const MOST_STEP: i64 = 8;

#[derive(Clone)]
pub struct Region {
    pub tensor: Tensor,
    pub elem: Elem,
    pub is_constant: bool,
    pub at: Position,
    /// Whether it stands for one that goes [backwards](Self::mirrored).
    pub is_mirrored: bool,
    /// If rows lie along an axis of their own, and so cannot overlap.
    spacing: Option<Spacing>,
}

#[derive(Clone)]
struct Spacing {
    is_backwards: bool,
    /// Elements from each row to its neighbour.
    apart: Expr,
}

impl Region {
    pub fn new(memory: &Memory, index: &[Position]) -> Self {
        let Home::Global { tensor, elem, is_constant } = memory.home else {
            unreachable!("a region is of GM")
        };
        let (at, by_row) = (memory.address(index), |each: &Position| each.spread().by_row());
        let spacing = index.iter().position(by_row).and_then(|axis| {
            let step = index[axis].per_row.literal().filter(|&step| step != 0)?;
            let is_own = at.listed.is_empty()
                && !index[..=axis].iter().any(|each| each.spread().by_lane())
                && !index[axis + 1..].iter().any(by_row);
            let apart = int(step.checked_abs()?) * Expr::product(&memory.shape[axis + 1..]);
            is_own.then_some(Spacing { is_backwards: step < 0, apart })
        });
        Self { tensor, elem, is_constant, at, is_mirrored: false, spacing }
    }

    /// Whether each row starts after the one before has ended.
    fn are_rows_apart(&self) -> bool {
        self.spacing.as_ref().is_some_and(|spacing| !spacing.is_backwards)
    }

    /// Whether it differs from `other` only by a shift, and by how many elements.
    pub fn shift_from(&self, other: &Self) -> Option<i64> {
        let shifted = Position { constant: self.at.constant, ..other.at.clone() };
        (self.tensor == other.tensor && self.at == shifted)
            .then(|| self.at.constant.wrapping_sub(other.at.constant))
    }

    /// Whether rows of `len` follow each other with no gap.
    pub fn is_flat(&self, len: &Expr) -> bool {
        self.are_rows_apart() && self.at.step(Spread::Block) == Some(1) && self.at.per_row == *len
    }

    /// If the rows of a packed `frame` leave no gaps, but they or their lanes go backwards: the flat region of the same
    /// elements, and the directions of the two.
    pub fn mirrored(&self, frame: &Frame) -> Option<(Self, [i64; 2])> {
        let Spacing { is_backwards, apart } = self.spacing.clone()?;
        let steps = [if is_backwards { -1 } else { 1 }, self.at.step(Spread::Block)?];
        let suits = frame.is_packed() && self.elem.is_movable() && apart == frame.lanes;
        (suits && steps[1].unsigned_abs() == 1 && steps != [1, 1]).then(|| {
            let first = self.at.first() - frame.mirrored_start(steps);
            let at = Position { per_row: apart.clone(), ..Position::lanes_from(first) };
            (
                Self {
                    at,
                    is_mirrored: true,
                    spacing: Some(Spacing { is_backwards: false, apart }),
                    ..*self
                },
                steps,
            )
        })
    }

    pub fn shifted(&self, by: impl Into<Expr>) -> Self {
        Self { at: self.at.plus(&by.into().into()), ..self.clone() }
    }

    /// The same elements from the other end, for a step of -1.
    pub fn reversed(&self, lanes: &Expr) -> Self {
        let start = self.shifted(int(1) - lanes);
        Self { at: Position { per_lane: int(1), ..start.at }, ..start }
    }

    /// The step, if moves in UB can make up for it.
    pub fn gathered_step(&self, spread: Spread) -> Option<i64> {
        let is_possible = spread.by_lane() && self.elem.is_movable();
        self.at.step(spread).filter(|step| {
            is_possible && ![0, 1].contains(step) && (-MOST_STEP..=MOST_STEP).contains(step)
        })
    }

    pub fn first(&self) -> Global {
        self.tensor.at(self.elem, self.at.first())
    }
}

impl Unit {
    /// Moves the frame's lanes, which are neighbours in GM.
    pub fn copy_dense(&mut self, is_load: bool, region: &Region, lanes: &Lanes) {
        let (frame, local) = (self.frame.clone(), (&lanes.view, lanes.spread));
        let len = if lanes.spread.by_lane() { &frame.lanes } else { &frame.rows };
        let by_rows = |unit: &mut Self| unit.copy_runs(is_load, region, local, (len.clone(), 1));
        let stride = &region.at.per_row;
        let may_join = self.joins_rows && lanes.spread == Spread::Block && region.elem.is_movable();
        if !may_join || !region.is_flat(stride) {
            return by_rows(self);
        }
        // The buffers are next to nothing where the dims do not call for them.
        let repays = repays_joining(&ASCEND_910B, stride, region.elem.size());
        let (count, room) = (frame.rows.clone(), &self.capacities.block * &repays + LANES);
        let rows = Rows { count, len: stride.least(&frame.pitch), room };
        self.either(
            repays.and(len.equals(stride)).and(len.less(&frame.pitch)),
            |unit| unit.copy_joined(is_load, region.first(), (&lanes.view, &frame.pitch), &rows),
            by_rows,
        );
    }

    /// Moves rows that have no gaps in GM as one piece, though they are `pitch` apart in UB.
    pub fn copy_joined(
        &mut self,
        is_load: bool,
        global: Global,
        (local, pitch): (&View, &Expr),
        rows: &Rows,
    ) {
        let (packed, all) =
            (self.buffer(local.elem, &rows.room), Pieces::one(&rows.count * &rows.len));
        if is_load {
            self.k.load(&packed, global, all);
            self.repitch([local, &packed], [pitch, &rows.len], rows);
        } else {
            self.repitch([&packed, local], [&rows.len, pitch], rows);
            self.k.store(global, &packed, all);
        }
    }

    /// Moves a run of `len` neighbours for each row. In UB, the rows are `wide` times a block's apart.
    pub fn copy_runs(
        &mut self,
        is_load: bool,
        region: &Region,
        (local, spread): (&View, Spread),
        (len, wide): (Expr, i64),
    ) {
        let (&Region { tensor, elem, ref at, .. }, frame) = (region, self.frame.clone());
        self.copied_bytes = self.copied_bytes.max(wide * elem.size().max(4));
        let pitch = &frame.pitch * wide;
        let copy = |unit: &mut Self, r: &Expr, pieces| {
            let global = tensor.at(elem, at.at(&frame, [r, &int(0)]));
            unit.k.transfer(is_load, &local.from(r * &pitch), global, pieces);
        };
        match spread {
            Spread::Block if region.are_rows_apart() => {
                copy(self, &int(0), Pieces::rows(&frame.rows, &len, &at.per_row).pitched(&pitch));
            }
            Spread::Block => self.disjoint(|unit| {
                unit.each("r", 0, &frame.rows, |unit, r| copy(unit, r, Pieces::one(len)))
            }),
            _ => copy(self, &int(0), Pieces::one(len)),
        }
    }

    /// A copy for each element, through a block each. Some go out or come in together.
    pub fn copy_elements(&mut self, is_load: bool, region: &Region, lanes: &Lanes) {
        let (&Region { tensor, elem, ref at, .. }, frame, spread) =
            (region, self.frame.clone(), lanes.spread);
        let staged = self.buffer(elem, &int(LANES * elem.per_block()));
        let (outer, inner) = match spread {
            Spread::Block => (frame.rows.clone(), &frame.lanes),
            Spread::Row => (int(1), &frame.lanes),
            _ => (int(1), &frame.rows),
        };
        self.each("r", 0, outer, |unit, r| {
            unit.chunks(["c", "count"], [&int(0), inner, &int(LANES)], |unit, c, count| {
                for is_copy in [is_load, !is_load] {
                    unit.disjoint(|unit| {
                        unit.each("j", 0, count, |unit, j| {
                            let (along, zero) = (c + j, int(0));
                            let place =
                                if spread.by_lane() { [r, &along] } else { [&along, &zero] };
                            let own = staged.from(j * elem.per_block());
                            let global = tensor.at(elem, at.at(&frame, place));
                            let lane = lanes.view.get(frame.offset(spread, place));
                            match (is_copy, is_load) {
                                (true, _) => unit.k.transfer(is_load, &own, global, Pieces::one(1)),
                                (false, true) => unit.k.assign(&lane, own.get(0)),
                                (false, false) => unit.k.assign(&own.get(0), lane),
                            }
                        });
                    });
                }
            });
        });
    }
}
