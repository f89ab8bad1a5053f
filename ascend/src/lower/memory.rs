//! Tensors in GM and temporaries in UB, as a frame reads and writes them.

use super::operand::{Lanes, Operand, Position, Spread};
use super::unit::{LANES, Unit, scalar_elem, widened};
use crate::describe::{Control, Elem, Expr, Tensor, Vector, View, int};
use tilex_abi::DType;

#[derive(Clone)]
pub struct Memory {
    pub home: Home,
    pub dtype: DType,
    /// Of the first element. A batch has a temporary for each row.
    pub origin: Position,
    /// With any padding.
    pub shape: Vec<Expr>,
}

#[derive(Clone, PartialEq)]
pub enum Home {
    /// Nothing in the launch writes it if it `is_constant`, so the scalar cache may serve it.
    Global { tensor: Tensor, elem: Elem, is_constant: bool },
    /// Each row starts on a block, unless it is packed.
    Local(View),
}

impl Memory {
    pub fn new(home: Home, dtype: DType, shape: &[Expr]) -> Self {
        Self { home, dtype, origin: 0.into(), shape: shape.to_vec() }
    }

    pub fn address(&self, index: &[Position]) -> Position {
        let term =
            |(axis, at): (usize, &Position)| at.times(&Expr::product(&self.shape[axis + 1..]));
        index.iter().enumerate().map(term).fold(self.origin.clone(), |sum, term| sum.plus(&term))
    }

    pub fn elem(&self) -> Elem {
        match &self.home {
            Home::Global { elem, .. } => *elem,
            Home::Local(view) => view.elem,
        }
    }
}

impl Unit {
    /// Whether the frame's lanes are neighbours in a row of a temporary, from the start of a block.
    fn is_aligned(&self, memory: &Memory, index: &[Position]) -> bool {
        let Some((last, outer)) = index.split_last() else { return false };
        let own =
            Position { constant: last.constant, ..Position::lanes_from(self.frame.start.clone()) };
        *last == own
            && last.constant % memory.elem().per_block() == 0
            && outer.iter().all(|each| !each.spread().by_lane())
    }

    pub fn read_local(&mut self, memory: &Memory, view: &View, index: &[Position]) -> Operand {
        let (at, elem) = (memory.address(index), view.elem);
        let spread = at.spread();
        if spread == Spread::Uniform {
            let value = widened(view.get(at.first()), elem, memory.dtype);
            let elem = scalar_elem(memory.dtype);
            return Operand::Scalar(self.define(elem, value), elem);
        }
        let is_packed = spread == Spread::Block && self.frame.is_packed();
        if self.is_aligned(memory, index) && self.is_a_register(&at, index) {
            return Lanes { view: view.from(at.first()), spread, is_mask: false }.into();
        }
        // The rows of a packed batch's own temporary do not start on blocks.
        if self.is_aligned(memory, index) && !(is_packed && memory.origin.spread().by_row()) {
            let copied = self.made_padded(spread, |unit| {
                if unit.is_a_register(&at, index) {
                    return Lanes { view: view.from(at.first()), spread, is_mask: false };
                }
                let to = unit.register(elem, spread);
                unit.copy_rows(elem, |frame, r| {
                    [to.view.from(r * &frame.pitch), view.from(at.at(frame, [r, &int(0)]))]
                });
                to
            });
            return copied.into();
        }
        if !elem.is_movable() {
            return self
                .by_scalars(elem, spread, |frame, place| view.get(at.at(frame, place)))
                .into();
        }
        // A position that is not listed by lane needs only one row of offsets.
        let (within, is_listed) = match at.step(spread) {
            Some(step) if spread.by_lane() && !is_packed => {
                let last = if step < 0 { (&self.frame.lanes - 1) * -step } else { int(0) };
                (Position { per_lane: int(step), ..last.into() }, false)
            }
            _ => (at.clone(), true),
        };
        let offsets = within.times(&int(elem.size()));
        let offsets =
            self.lanes(&offsets.into(), Elem::I32, if is_listed { spread } else { Spread::Row });
        let (to, frame) = (self.register(elem, spread), self.frame.clone());
        // Packed rows are taken as one.
        let (rows, count) = match spread {
            Spread::Block if !is_packed => (frame.rows.clone(), frame.lanes.clone()),
            _ => (int(1), frame.count(spread)),
        };
        // The vendor's checks refuse a long `Gather` from a short source.
        let step = if is_listed { int(LANES) } else { count.clone() };
        self.disjoint(|unit| {
            unit.each("r", 0, rows, |unit, r| {
                let base =
                    if is_listed { int(0) } else { at.at(&frame, [r, &int(0)]) - within.first() };
                let row = |lanes: &Lanes, c: &Expr| match lanes.spread {
                    Spread::Block => lanes.view.from(r * &frame.pitch + c),
                    _ => lanes.view.from(c),
                };
                unit.chunks(["c", "count"], [&int(0), &count, &step], |unit, c, count| {
                    unit.k.gather(
                        &row(&to, c),
                        [view, &row(&offsets, c)],
                        base * elem.size(),
                        count,
                    );
                });
            });
        });
        to.into()
    }

    /// Whether an aligned part of a temporary lies as a register of the frame would.
    fn is_a_register(&self, at: &Position, index: &[Position]) -> bool {
        let is_shifted = index.last().is_some_and(|last| last.constant != 0);
        at.spread() == Spread::Row
            || at.listed.is_empty() && at.per_row == self.frame.pitch && !is_shifted
    }

    /// `ends` gives where a row of the frame goes, and where it comes from.
    fn copy_rows(
        &mut self,
        elem: Elem,
        ends: impl FnOnce(&super::operand::Frame, &Expr) -> [View; 2],
    ) {
        self.disjoint(|unit| {
            unit.each("r", 0, unit.frame.rows.clone(), |unit, r| {
                let [to, from] = ends(&unit.frame, r);
                unit.k.vector(
                    Vector::DataCopy,
                    &to,
                    &[&from],
                    None,
                    &unit.frame.lanes.round_up(elem.per_block()),
                );
            });
        });
    }

    /// If it `fills_rows`, it may also write the padding after them.
    pub fn write_local(
        &mut self,
        (memory, view, index): (&Memory, &View, &[Position]),
        (value, spread): (&Operand, Spread),
        fills_rows: bool,
    ) {
        let (at, elem) = (memory.address(index), view.elem);
        let starts_a_block = spread.by_lane() && self.is_aligned(memory, index);
        let is_aligned = fills_rows && starts_a_block;
        if starts_a_block && at.spread() == spread && self.is_a_register(&at, index) {
            let to = view.from(at.first());
            if fills_rows {
                return self.assign(&Lanes { view: to, spread, is_mask: false }, value);
            } else if self.frame.is_packed() && elem == Elem::F32 {
                // A copy would run on to the end of a block, and the next row starts there.
                let from = self.lanes(value, elem, spread).view;
                return self.k.binary(Vector::Max, &to, [&from, &from], &self.frame.count(spread));
            }
        }
        if let Operand::Scalar(value, own) = value
            && (*own == elem || elem == Elem::I32)
            && !spread.by_lane()
        {
            let value = if elem == Elem::I32 { value.cast(elem) } else { value.clone() };
            return self.each_element(spread, |unit, place| {
                unit.k.assign(&view.get(at.at(&unit.frame, place)), value)
            });
        }
        let lanes = self.lanes(value, elem, spread);
        if is_aligned && spread == Spread::Block && self.frame.padded.as_ref() == Some(&at.per_row)
        {
            return self.with_padding(&[&lanes], |unit, all| {
                unit.write_local((memory, view, index), (&all[0].clone().into(), spread), true)
            });
        }
        let from = lanes.view;
        if is_aligned && !self.frame.is_packed() {
            return self.copy_rows(elem, |frame, r| {
                [view.from(at.at(frame, [r, &int(0)])), from.from(r * &frame.pitch)]
            });
        }
        self.disjoint(|unit| {
            unit.each_element(spread, |unit, place| {
                let element = from.get(unit.frame.offset(spread, place));
                unit.k.assign(&view.get(at.at(&unit.frame, place)), element);
            });
        });
    }
}
