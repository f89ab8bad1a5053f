//! Reductions of a frame, along its lanes or its rows, and the joining of partial results.

use super::operand::{Frame, Lanes, Operand, Position, Spread};
use super::unit::{LANES, Unit, element};
use crate::describe::{BLOCK_BYTES, Control, Elem, Expr, Function, Vector, View, int};
use tilex_abi::{DType, Scalar};
use tilex_xir::elementwise::Elementwise::{self, *};
use tilex_xir::ir::ReduceKind;

const BLOCK_LANES: i64 = BLOCK_BYTES / 4;

#[derive(Clone)]
pub struct Reduction {
    pub kind: ReduceKind,
    /// What it computes in: `f32`, `i32` or `i64`.
    pub dtype: DType,
    pub identity: Operand,
}

/// A value and, for `argmax` and `argmin`, its position as an `i32`.
pub type Partial = Vec<Operand>;

pub fn constant(value: Scalar) -> Operand {
    match value.dtype().is_float() {
        true => Operand::float(value.as_f64() as f32),
        false => Operand::integer(value.as_i64()),
    }
}

fn operation(kind: ReduceKind) -> (Elementwise, Vector) {
    match kind {
        ReduceKind::Sum => (Add, Vector::Add),
        ReduceKind::Prod => (Mul, Vector::Mul),
        ReduceKind::Max | ReduceKind::ArgMax => (Maximum, Vector::Max),
        ReduceKind::Min | ReduceKind::ArgMin => (Minimum, Vector::Min),
    }
}

impl Reduction {
    pub fn operation(&self) -> Elementwise {
        operation(self.kind).0
    }

    pub fn has_position(&self) -> bool {
        matches!(self.kind, ReduceKind::ArgMax | ReduceKind::ArgMin)
    }

    /// Those of the parts of a [`Partial`].
    pub fn dtypes(&self) -> Vec<DType> {
        [self.dtype].into_iter().chain(self.has_position().then_some(DType::I32)).collect()
    }
}

pub fn elem_of(dtype: DType) -> Elem {
    Elem::of(dtype).expect("the planner refuses the rest")
}

impl Unit {
    /// Registers that hold the identity.
    pub fn accumulator(&mut self, reduction: &Reduction, spread: Spread) -> Vec<Lanes> {
        let parts =
            reduction.dtypes().into_iter().zip([reduction.identity.clone(), Operand::integer(0)]);
        parts.map(|(dtype, first)| self.lanes(&first, elem_of(dtype), spread)).collect()
    }

    /// Takes `new` into an accumulator. Unless it `may_precede`, its positions are the later ones.
    pub fn accumulate(
        &mut self,
        reduction: &Reduction,
        total: &[Lanes],
        new: &Partial,
        may_precede: bool,
    ) {
        let (dtype, old) =
            (reduction.dtype, Vec::from_iter(total.iter().cloned().map(Operand::from)));
        let joined = self.map(reduction.operation(), dtype, &[&old[0], &new[0]]);
        if reduction.has_position() {
            let stays = self.is_extreme(dtype, &old[0], &joined);
            let mut kept = old[1].clone();
            if may_precede {
                let ties = self.is_extreme(dtype, &new[0], &joined);
                let first = self.map(Minimum, DType::I32, &[&old[1], &new[1]]);
                kept = self.map(Select, DType::I32, &[&ties, &first, &kept]);
            }
            let position = self.map(Select, DType::I32, &[&stays, &kept, &new[1]]);
            self.assign(&total[1], &position);
        }
        self.assign(&total[0], &joined);
    }

    /// Whether `value` is the `extreme` that it took part in. A NaN always is.
    fn is_extreme(&mut self, dtype: DType, value: &Operand, extreme: &Operand) -> Operand {
        let is_equal = self.map(Eq, dtype, &[value, extreme]);
        if !dtype.is_float() {
            return is_equal;
        }
        let is_nan = self.map(Ne, dtype, &[value, value]);
        self.map(Or, DType::Bool, &[&is_equal, &is_nan])
    }

    /// A column with the result of each row. With no positions given, they are those of the lanes.
    pub fn across_lanes(&mut self, reduction: &Reduction, new: &Partial) -> Partial {
        let (dtype, spread) = (reduction.dtype, self.frame.spread());
        let values = self.lanes(&new[0], elem_of(dtype), spread).into();
        let extreme = Operand::from(self.fold_lanes(reduction.kind, dtype, &values));
        if !reduction.has_position() {
            return vec![extreme];
        }
        let own = if self.frame.has_rows() { extreme.clone() } else { self.first(&extreme, dtype) };
        let is_hit = self.is_extreme(dtype, &values, &own);
        let is_counting = new[1] == Position::lanes_from(self.frame.start.clone()).into();
        // Only floats have a quick reduction, and they hold the number of a lane exactly.
        let (dtype, positions, never) = match is_counting {
            true => {
                let lanes =
                    Lanes { view: self.ramp(Elem::F32), spread: Spread::Row, is_mask: false };
                (DType::F32, lanes.into(), Operand::float(f32::INFINITY))
            }
            false => (DType::I32, new[1].clone(), Operand::integer(i64::from(i32::MAX))),
        };
        let hits = self.map(Select, dtype, &[&is_hit, &positions, &never]);
        let first = self.fold_lanes(ReduceKind::Min, dtype, &hits).into();
        let start = if is_counting { self.frame.start.clone() } else { int(0) };
        vec![extreme, self.arithmetic(Vector::Add, Elem::I32, [&first, &Operand::integer(start)])]
    }

    /// Halves a block of partial results until they are in its first row.
    pub fn across_rows(&mut self, reduction: &Reduction, total: &[Lanes]) -> Partial {
        let frame = self.frame.clone();
        let name = self.name("live");
        let live = &self.k.variable(&name, &frame.rows);
        self.repeat_while(live.greater(1), |unit| {
            unit.frame.rows = unit.define(Elem::I64, live / 2);
            unit.k.assign(live, live - &unit.frame.rows);
            let upper = |part: &Lanes| {
                Lanes { view: part.view.from(live * &frame.pitch), ..part.clone() }.into()
            };
            unit.accumulate(reduction, total, &total.iter().map(upper).collect(), true);
        });
        self.k.may_be_empty();
        self.frame = Frame { rows: int(1), ..frame };
        total.iter().map(|part| Lanes { spread: Spread::Row, ..part.clone() }.into()).collect()
    }

    /// Reduces each row of a block, or a lone row, to an element of a column.
    ///
    /// Groups of 64 lanes are first joined lane by lane. Two `BlockReduce`s then take 64 lanes to 8
    /// and to 1, in a sixth of the cycles of a `WholeReduce`.
    pub fn fold_lanes(&mut self, kind: ReduceKind, dtype: DType, operand: &Operand) -> Lanes {
        let (elem, spread, frame) = (elem_of(dtype), operand.spread(), self.frame.clone());
        let (from, to) =
            (self.lanes(operand, elem, spread).view, self.register(elem, Spread::Column));
        let rows = if spread == Spread::Block { frame.rows.clone() } else { int(1) };
        let fold = Fold { kind, dtype, rows, to: to.view.clone() };
        let pitch = if spread == Spread::Block { frame.pitch.clone() } else { int(0) };
        let is_packed = spread == Spread::Block && frame.is_packed();
        let reach = if is_packed { self.reach() } else { frame.lanes.clone() };
        let is_long = if elem == Elem::I64 { int(0) } else { reach.greater(LANES) };
        self.either(
            is_long,
            |unit| {
                let groups = match spread {
                    _ if is_packed => fold.groups_of_packed(unit, &from),
                    Spread::Block => fold.groups_of_block(unit, &from),
                    _ => fold.groups_of_row(unit, &from),
                };
                fold.finish(unit, &groups, [&int(LANES), &int(LANES)], false);
            },
            |unit| fold.finish(unit, &from, [&frame.lanes, &pitch], is_packed),
        );
        to
    }
}

struct Fold {
    kind: ReduceKind,
    dtype: DType,
    rows: Expr,
    to: View,
}

impl Fold {
    fn identity(&self) -> Expr {
        let Operand::Scalar(identity, _) = constant(self.kind.identity(self.dtype)) else {
            unreachable!("a constant is a scalar")
        };
        identity
    }

    /// The repeats walk along the row, and all accumulate in one place.
    fn groups_of_row(&self, unit: &mut Unit, from: &View) -> View {
        let (groups, lanes) = (unit.buffer(from.elem, &int(0)), unit.frame.lanes.clone());
        unit.k.fill(&groups, self.identity(), &int(LANES));
        let take = |unit: &mut Unit, from: View, extent| {
            let total = (groups.clone(), [1, 0].map(int));
            let operands = [total.clone(), (from, [1, BLOCK_LANES].map(int)), total];
            unit.k.repeated(operation(self.kind).1, &operands, extent);
        };
        take(unit, from.clone(), [int(LANES), &lanes / LANES]);
        unit.when((&lanes % LANES).greater(0), |unit| {
            take(unit, from.from(lanes.round_down(LANES)), [&lanes % LANES, int(1)]);
        });
        groups
    }

    /// The repeats walk down the rows, with an instruction for each group.
    fn groups_of_block(&self, unit: &mut Unit, from: &View) -> View {
        let (groups, Frame { lanes, pitch, .. }) =
            (unit.register(from.elem, Spread::Block).view, unit.frame.clone());
        let (op, total) = (operation(self.kind).1, (groups.clone(), [1, BLOCK_LANES].map(int)));
        let group = |c: &Expr| (from.from(c), [int(1), &pitch / BLOCK_LANES]);
        let begin = |unit: &mut Unit, op, second: i64| {
            let operands = [total.clone(), group(&int(0)), group(&int(second))];
            unit.k.repeated(op, &operands, [int(LANES), self.rows.clone()]);
        };
        let has_two = lanes.at_least(2 * LANES);
        unit.either(
            has_two.clone(),
            |unit| begin(unit, op, LANES),
            |unit| begin(unit, Vector::Max, 0),
        );
        unit.chunks(
            ["c", "mask"],
            [&has_two.select(2 * LANES, LANES), &lanes, &int(LANES)],
            |unit, c, mask| {
                unit.k.repeated(
                    op,
                    &[total.clone(), group(c), total.clone()],
                    [mask.clone(), self.rows.clone()],
                );
            },
        );
        unit.k.may_be_empty();
        groups
    }

    /// Lane `j` of a row joins the group's lane that its phase moves it to.
    fn groups_of_packed(&self, unit: &mut Unit, from: &View) -> View {
        let groups = unit.register(from.elem, Spread::Block).view;
        // The groups take in a chunk. With `other`, they start from it and the chunk that far after it.
        let take = |unit: &mut Unit, chunk: &Expr, other: Option<i64>| {
            unit.disjoint(|unit| {
                unit.each_phase(chunk, |unit, phase| {
                    let total = phase.of_rows(&groups, BLOCK_LANES, 1);
                    let other = other.map_or(total.clone(), |by| phase.of_block(&from.from(by)));
                    let operands = [total, phase.of_block(from), other];
                    unit.k.masked(operation(self.kind).1, &operands, &phase.lanes, &phase.repeats);
                });
            });
        };
        // Only the first chunk can start with lanes of another row.
        let has_two_whole = unit.frame.lanes.at_least(3 * LANES);
        unit.either(
            has_two_whole.clone(),
            |unit| take(unit, &int(LANES), Some(LANES)),
            |unit| unit.k.fill(&groups, self.identity(), &(&self.rows * LANES)),
        );
        take(unit, &int(0), None);
        let range = [&has_two_whole.select(3 * LANES, LANES), &unit.reach(), &int(LANES)];
        unit.steps("c", range, |unit, chunk| take(unit, chunk, None));
        groups
    }

    fn finish(&self, unit: &mut Unit, from: &View, [lanes, pitch]: [&Expr; 2], is_packed: bool) {
        let op = match (operation(self.kind).1, self.dtype) {
            (Vector::Add, DType::F32) => Vector::BlockReduceSum,
            (Vector::Max, DType::F32) => Vector::BlockReduceMax,
            (Vector::Min, DType::F32) => Vector::BlockReduceMin,
            _ => return self.finish_by_scalars(unit, from, [lanes, pitch]),
        };
        let eighths = unit.block_for_each_row(Elem::F32);
        if is_packed || lanes.literal() != Some(LANES) {
            // A block that is wholly masked off gives no result.
            unit.k.fill(&eighths, self.identity(), &(&self.rows * BLOCK_LANES));
        }
        let dense = |view: &View| (view.clone(), [1, 1].map(int));
        if is_packed {
            unit.disjoint(|unit| {
                unit.each_phase(&int(0), |unit, phase| {
                    let operands = [phase.of_rows(&eighths, 1, 1), phase.of_block(from)];
                    unit.k.masked(op, &operands, &phase.lanes, &phase.repeats);
                });
            });
        } else {
            let operands = [dense(&eighths), (from.clone(), [int(1), pitch / BLOCK_LANES])];
            unit.k.repeated(op, &operands, [lanes.clone(), self.rows.clone()]);
        }
        let operands = [dense(&self.to), (eighths, [1, BLOCK_LANES].map(int))];
        unit.k.repeated(op, &operands, [int(LANES), self.rows.div_up(BLOCK_LANES)]);
    }

    fn finish_by_scalars(&self, unit: &mut Unit, from: &View, [lanes, pitch]: [&Expr; 2]) {
        let from =
            Operand::from(Lanes { view: from.clone(), spread: Spread::Block, is_mask: false });
        let (frame, name) =
            (Frame { pitch: pitch.clone(), ..unit.frame.clone() }, unit.name("total"));
        unit.disjoint(|unit| {
            unit.each("r", 0, &self.rows, |unit, r| {
                let held = super::unit::scalar_elem(self.dtype);
                let total = &unit.k.variable_as(&name, held, self.identity());
                unit.each("j", 0, lanes, |unit, j| {
                    let next = element(&frame, &from, self.dtype, [r, j]);
                    let joined = match operation(self.kind).0 {
                        Add => total + next,
                        Mul => total * next,
                        Maximum => Function::Most.of(total, next),
                        _ => Function::Least.of(total, next),
                    };
                    unit.k.assign(total, joined);
                });
                unit.k.assign(&self.to.get(r), total.cast(self.to.elem));
            });
        });
    }
}
