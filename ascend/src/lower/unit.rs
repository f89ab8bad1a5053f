//! The vector unit: registers in UB, and the instructions on operands of any spread.

use super::moves::Offsets;
use super::operand::{Frame, Lanes, Operand, Position, Spread};
use crate::describe::{
    BLOCK_BYTES, Builder, Comparison, Control, Elem, Expr, Function, Rounding, Vector, View, int,
    scalar_for,
};
use tilex_abi::DType;
use tilex_planner::npu::ASCEND_910B;

pub const LANES: i64 = ASCEND_910B.lanes;
/// What each register has to spare, for instructions that run on to the end of a repeat. It also
/// staggers the registers across UB's banks.
const SPARE_BYTES: i64 = 256;

/// The most elements of each kind of register. Each is linear in the variant's size.
pub struct Capacities {
    pub block: Expr,
    pub row: Expr,
    pub column: Expr,
    pub ramp: Expr,
}

pub struct Unit {
    pub k: Builder,
    pub frame: Frame,
    pub capacities: Capacities,
    /// The most bytes of one copy that a lane has stood for.
    pub copied_bytes: i64,
    /// Whether the padded rows of a frame may come and go as one piece.
    pub joins_rows: bool,
    /// What a core makes once: offsets in bytes for elements of some size, and the copies of a row of some length.
    pub offsets: Vec<(Offsets, i64, View)>,
    pub tiled: Vec<(View, Expr, View)>,
    ramps: Vec<View>,
    names: usize,
}

impl Control for Unit {
    fn k(&mut self) -> &mut Builder {
        &mut self.k
    }
}

impl Unit {
    pub fn new(capacities: Capacities, joins_rows: bool) -> Self {
        let (k, frame) = (Builder::default(), Frame::single());
        let (offsets, tiled, ramps) = Default::default();
        Self { k, frame, capacities, copied_bytes: 4, joins_rows, offsets, tiled, ramps, names: 0 }
    }

    pub fn name(&mut self, stem: &str) -> String {
        self.names += 1;
        format!("{stem}{}", self.names)
    }

    pub fn buffer(&mut self, elem: Elem, len: &Expr) -> View {
        let name = self.name("ub");
        self.k.buffer(&name, elem, len + SPARE_BYTES / elem.size())
    }

    pub fn register(&mut self, elem: Elem, spread: Spread) -> Lanes {
        Lanes { view: self.buffer(elem, &self.capacity(spread)), spread, is_mask: false }
    }

    pub fn capacity(&self, spread: Spread) -> Expr {
        let Capacities { block, row, column, .. } = &self.capacities;
        match spread {
            Spread::Block => block.clone(),
            Spread::Row => row.clone(),
            Spread::Uniform | Spread::Column => column.clone(),
        }
    }

    /// A register with a block of 32 B for each row.
    pub fn block_for_each_row(&mut self, elem: Elem) -> View {
        self.buffer(elem, &(&self.capacities.column * elem.per_block()))
    }

    /// `0, 1, 2, ...`, as floats or `int32_t`s.
    pub fn ramp(&mut self, elem: Elem) -> View {
        if self.ramps.iter().all(|ramp| ramp.elem != elem) {
            self.at_start(|unit| {
                let len = unit.capacities.ramp.clone();
                let ramp = unit.buffer(elem, &len);
                unit.k.count_up(&ramp, &len);
                unit.ramps.push(ramp);
            });
        }
        self.ramps.iter().find(|ramp| ramp.elem == elem).expect("it has been made").clone()
    }

    pub fn define(&mut self, elem: Elem, value: Expr) -> Expr {
        if value.is_simple() && elem == Elem::I64 {
            return value;
        }
        let name = self.name("v");
        self.k.define_as(&name, elem, value)
    }

    /// Scalar code for each row `r` and lane `j` that `spread` has.
    pub fn each_element(&mut self, spread: Spread, build: impl FnOnce(&mut Self, [&Expr; 2])) {
        let extent = |is_along, len: &Expr| if is_along { len.clone() } else { int(1) };
        let rows = extent(spread.by_row(), &self.frame.rows);
        let lanes = extent(spread.by_lane(), &self.frame.lanes);
        self.each("r", 0, rows, |unit, r| unit.each("j", 0, lanes, |unit, j| build(unit, [r, j])));
    }

    /// A new vector, whose elements scalar code computes.
    pub fn by_scalars(
        &mut self,
        elem: Elem,
        spread: Spread,
        value: impl FnOnce(&Frame, [&Expr; 2]) -> Expr,
    ) -> Lanes {
        let to = self.register(elem, spread);
        self.disjoint(|unit| {
            unit.each_element(spread, |unit, at| {
                let (element, value) = (unit.frame.offset(spread, at), value(&unit.frame, at));
                let is_narrowed = !elem.is_float() && elem != Elem::I64;
                unit.k.assign(
                    &to.view.get(element),
                    if is_narrowed { value.cast(elem) } else { value },
                );
            });
        });
        to
    }

    /// An operand in a form that scalar code can read with [`element`].
    pub fn readable(&mut self, operand: &Operand) -> Operand {
        match operand {
            Operand::Vector(lanes) if lanes.is_mask || lanes.view.elem.is_float() => {
                self.converted(lanes, Elem::F32).into()
            }
            _ => operand.clone(),
        }
    }

    /// The first element of an operand, as a scalar.
    pub fn first(&mut self, operand: &Operand, dtype: DType) -> Operand {
        let operand = self.readable(operand);
        let value = element(&self.frame, &operand, dtype, [&int(0), &int(0)]);
        Operand::Scalar(self.define(scalar_elem(dtype), value), scalar_elem(dtype))
    }

    /// An operand as a vector of exactly this type and spread. Integers wrap.
    pub fn lanes(&mut self, operand: &Operand, elem: Elem, spread: Spread) -> Lanes {
        // Only 32-bit lanes can be computed on.
        let working = if elem.is_float() { Elem::F32 } else { Elem::I32 };
        let lanes = match operand {
            Operand::Vector(lanes) if lanes.spread == spread => lanes.clone(),
            _ if elem == Elem::I64 => {
                return self
                    .by_scalars(elem, spread, |frame, at| element(frame, operand, DType::I64, at));
            }
            Operand::Scalar(value, own) => {
                let to = self.register(working, spread);
                let value = if working == Elem::F32 && *own != working {
                    value.cast(working)
                } else {
                    value.clone()
                };
                self.k.fill(&to.view, value, &self.frame.count(spread));
                to
            }
            Operand::Position(position) => {
                let own = self.materialised(position);
                return self.lanes(&own, elem, spread);
            }
            Operand::Vector(lanes) => {
                let narrow = self.converted(lanes, working);
                self.broadcast(Vector::Max, [&narrow, &narrow])
            }
        };
        self.converted(&lanes, elem)
    }

    fn materialised(&mut self, position: &Position) -> Operand {
        let mut terms = position.listed.clone();
        for (spread, step) in
            [(Spread::Column, &position.per_row), (Spread::Row, &position.per_lane)]
        {
            if step.literal() != Some(0) {
                terms.push((
                    Lanes { view: self.ramp(Elem::I32), spread, is_mask: false },
                    step.clone(),
                ));
            }
        }
        terms.into_iter().fold(Operand::integer(position.first()), |sum, (lanes, factor)| {
            let term = match factor.literal() {
                Some(1) => lanes.into(),
                _ => self.arithmetic(
                    Vector::Mul,
                    Elem::I32,
                    [&lanes.into(), &Operand::integer(factor)],
                ),
            };
            match sum == Operand::integer(0) {
                true => term,
                false => self.arithmetic(Vector::Add, Elem::I32, [&term, &sum]),
            }
        })
    }

    /// The same values in another type, and never a mask. They must be in its range, unless they are `int64_t`s.
    pub fn converted(&mut self, from: &Lanes, elem: Elem) -> Lanes {
        use Elem::*;
        if from.is_mask {
            let ones = self.lanes(&Operand::float(1.0), F32, from.spread);
            let floats = self.select(from, F32, [&ones.into(), &Operand::float(0.0)]);
            return self.converted(&floats, elem);
        }
        let through = match (from.view.elem, elem) {
            (a, b) if a == b => return from.clone(),
            (F32, F16 | BF16 | I32 | I64) | (F16 | BF16 | I32 | I64, F32) => None,
            (I32, I16 | I64) | (I8 | U8, F16) | (F16, I8 | U8) => None,
            (I8 | U8, F32 | I32) | (F32, I8 | U8) => Some(F16),
            (F16 | BF16, _) | (_, F16 | BF16) | (I32, I8 | U8) => Some(F32),
            (F32, _) | (_, F32) => Some(I64),
            _ => {
                let (spread, from) = (from.spread, &from.clone().into());
                return self
                    .by_scalars(elem, spread, |frame, at| element(frame, from, DType::I64, at));
            }
        };
        if let Some(through) = through {
            let between = self.converted(from, through);
            return self.converted(&between, elem);
        }
        let (to, count) = (self.register(elem, from.spread), self.frame.count(from.spread));
        match (from.view.elem, elem) {
            (F32, I32 | I64) => {
                self.k.vector(Vector::Cast(Rounding::Trunc), &to.view, &[&from.view], None, &count)
            }
            _ => self.k.convert(&to.view, &from.view, &count),
        }
        to
    }

    /// `Add`, `Sub`, `Mul`, `Div`, `Max` or `Min`, of floats or `int32_t`s.
    pub fn arithmetic(&mut self, op: Vector, elem: Elem, [a, b]: [&Operand; 2]) -> Operand {
        use Vector::*;
        let spread = Spread::for_vector([a, b]);
        let with_scalar = match op {
            Add | Sub => Some(Adds),
            Mul => Some(Muls),
            Max => Some(Maxs),
            Min => Some(Mins),
            _ => None,
        };
        match (a, b, with_scalar) {
            (_, Operand::Scalar(scalar, own), Some(with_scalar)) => {
                let scalar = if elem == Elem::F32 && *own != elem {
                    scalar.cast(elem)
                } else {
                    scalar.clone()
                };
                let scalar = if op == Sub { int(0) - scalar } else { scalar };
                let (from, to) = (self.lanes(a, elem, spread), self.register(elem, spread));
                self.k.with_scalar(
                    with_scalar,
                    &to.view,
                    &from.view,
                    scalar,
                    &self.frame.count(spread),
                );
                to.into()
            }
            (Operand::Scalar(..), _, Some(_)) if op != Sub => self.arithmetic(op, elem, [b, a]),
            _ => {
                let [a, b] = [a, b].map(|each| match each.spread() {
                    Spread::Uniform => self.lanes(each, elem, spread),
                    own => self.lanes(each, elem, own),
                });
                if a.spread != b.spread {
                    return self.broadcast(op, [&a, &b]).into();
                }
                let to = self.register(elem, spread);
                self.k.binary(op, &to.view, [&a.view, &b.view], &self.frame.count(spread));
                to.into()
            }
        }
    }

    /// A column with a block for each row. Any other operand stays as it is.
    pub fn spread_out(&mut self, operand: &Lanes) -> View {
        if operand.spread != Spread::Column {
            return operand.view.clone();
        }
        let blocks = self.block_for_each_row(operand.view.elem);
        let operands = [(blocks.clone(), [1, 8].map(int)), (operand.view.clone(), [1, 1].map(int))];
        self.k.repeated(Vector::Brcb, &operands, [int(LANES), self.frame.rows.div_up(8)]);
        blocks
    }

    /// An instruction that gives a block, with a repeat for each row. A row's stride between repeats
    /// is 0, and a column is first spread to a block for each row, whose stride between blocks is 0.
    fn broadcast(&mut self, op: Vector, [a, b]: [&Lanes; 2]) -> Lanes {
        if self.frame.is_packed() {
            return self.broadcast_packed(op, [a, b]);
        }
        let (Frame { rows, lanes, pitch, .. }, elem) = (self.frame.clone(), a.view.elem);
        let first = self.spread_out(a);
        let views = [first.clone(), if a == b { first } else { self.spread_out(b) }];
        let to = self.register(elem, Spread::Block);
        self.disjoint(|unit| {
            unit.chunks(["c", "mask"], [&int(0), &lanes, &int(LANES)], |unit, c, mask| {
                let strided = |view: &View, spread| match spread {
                    Spread::Block => (view.from(c), [int(1), &pitch / (BLOCK_BYTES / 4)]),
                    Spread::Row => (view.from(c), [1, 0].map(int)),
                    _ => (view.clone(), [0, 1].map(int)),
                };
                let operands =
                    [(&to.view, to.spread), (&views[0], a.spread), (&views[1], b.spread)];
                let operands = operands.map(|(view, spread)| strided(view, spread));
                unit.k.repeated(op, &operands, [mask.clone(), rows.clone()]);
            });
        });
        to
    }

    /// Of floats.
    pub fn unary(&mut self, op: Vector, operand: &Operand) -> Operand {
        let spread = Spread::for_vector([operand]);
        let (from, to) = (self.lanes(operand, Elem::F32, spread), self.register(Elem::F32, spread));
        self.k.vector(op, &to.view, &[&from.view], None, &self.frame.count(spread));
        to.into()
    }

    /// `int32_t`s can only be compared for equality.
    pub fn compare(&mut self, comparison: Comparison, elem: Elem, [a, b]: [&Operand; 2]) -> Lanes {
        use Comparison::*;
        let spread = Spread::for_vector([a, b]);
        if a.spread() == Spread::Uniform && b.spread() != Spread::Uniform {
            let mirrored = match comparison {
                Lt => Gt,
                Le => Ge,
                Gt => Lt,
                Ge => Le,
                Eq | Ne => comparison,
            };
            return self.compare(mirrored, elem, [b, a]);
        }
        let mut sources = vec![self.lanes(a, elem, spread).view];
        let scalar = match b {
            Operand::Scalar(value, own) if (*own == Elem::F32) == (elem == Elem::F32) => {
                Some(scalar_for(&sources[0], value.clone()))
            }
            _ => {
                sources.push(self.lanes(b, elem, spread).view);
                None
            }
        };
        let to = Lanes { is_mask: true, ..self.register(Elem::U8, spread) };
        let count = self.frame.count(spread).round_up(LANES);
        self.k.vector(
            Vector::Compare(comparison),
            &to.view,
            &Vec::from_iter(&sources),
            scalar,
            &count,
        );
        to
    }

    /// A bool as a mask of this spread.
    pub fn mask(&mut self, operand: &Operand, spread: Spread) -> Lanes {
        match operand {
            Operand::Vector(lanes) if lanes.is_mask && lanes.spread == spread => lanes.clone(),
            _ => {
                let floats = self.lanes(operand, Elem::F32, spread);
                self.compare(Comparison::Ne, Elem::F32, [&floats.into(), &Operand::float(0.0)])
            }
        }
    }

    /// `And`, `Or` or `Not`, of bools.
    pub fn logic(&mut self, op: Vector, operands: &[&Operand]) -> Operand {
        let spread = Spread::for_vector(operands.iter().copied());
        let masks = Vec::from_iter(
            operands.iter().map(|each| self.mask(each, spread).view.view(Elem::I16)),
        );
        let to = Lanes { is_mask: true, ..self.register(Elem::U8, spread) };
        let count = self.frame.count(spread).div_up(16);
        self.k.vector(op, &to.view.view(Elem::I16), &Vec::from_iter(&masks), None, &count);
        to.into()
    }

    /// `a` where `condition` holds, else `b`.
    pub fn choose(&mut self, condition: &Operand, elem: Elem, [a, b]: [&Operand; 2]) -> Operand {
        let mask = self.mask(condition, Spread::for_vector([condition, a, b]));
        self.select(&mask, elem, [a, b]).into()
    }

    fn select(&mut self, mask: &Lanes, elem: Elem, [a, b]: [&Operand; 2]) -> Lanes {
        let (spread, count) = (mask.spread, self.frame.count(mask.spread));
        let a = self.lanes(a, elem, spread).view;
        if let Operand::Scalar(scalar, Elem::F32) = b {
            let to = self.register(elem, spread);
            self.k.vector(
                Vector::Select,
                &to.view,
                &[&mask.view, &a],
                Some(scalar.clone()),
                &count,
            );
            return to;
        }
        let (b, to) = (self.lanes(b, elem, spread).view, self.register(elem, spread));
        self.k.choose(&to.view, &mask.view, [&a, &b], &count);
        to
    }

    /// Overwrites `to`, and the rest of its last block.
    pub fn assign(&mut self, to: &Lanes, operand: &Operand) {
        let from = self.lanes(operand, to.view.elem, to.spread);
        let count = self.frame.count(to.spread).round_up(to.view.elem.per_block());
        // Anything but a register of this spread may hold more than is copied.
        let size = from.view.elem.size();
        let is_whole =
            from.view.buffer.bytes == (self.capacity(to.spread) + SPARE_BYTES / size) * size;
        match is_whole {
            _ if from.view == to.view => {}
            true => self.k.copy(&to.view, &from.view, &count),
            false => self.disjoint(|unit| unit.k.copy(&to.view, &from.view, &count)),
        }
    }
}

pub fn scalar_elem(dtype: DType) -> Elem {
    if dtype.is_float() { Elem::F32 } else { Elem::I64 }
}

/// One element of a [readable](Unit::readable) operand, in its [scalar type](scalar_elem).
pub fn element(frame: &Frame, operand: &Operand, dtype: DType, at: [&Expr; 2]) -> Expr {
    match operand {
        Operand::Scalar(value, _) => value.clone(),
        Operand::Position(position) => position.at(frame, at),
        Operand::Vector(Lanes { view, spread, .. }) => {
            widened(view.get(frame.offset(*spread, at)), view.elem, dtype)
        }
    }
}

/// An element that is held as `elem`, in the [scalar type](scalar_elem) of its dtype.
pub fn widened(element: Expr, elem: Elem, dtype: DType) -> Expr {
    match elem {
        Elem::F32 if dtype == DType::Bool => element.differs(0.0).cast(Elem::I64),
        _ if dtype == DType::Bool => element.differs(0).cast(Elem::I64),
        Elem::F32 | Elem::I64 => element,
        Elem::F16 => element.cast(Elem::F32),
        Elem::BF16 => Function::ToFloat.of_one(element),
        _ => element.cast(Elem::I64),
    }
}
