//! Copies between GM and a frame's registers.
//!
//! A copy moves only runs of neighbours. So `x[0::2]` and `x[1::2]` come in as one span that `Gather`s
//! take apart, and go out as one that a `Gather` has woven. Anything else goes element by element.

use super::memory::{Home, Memory};
use super::operand::{Frame, Lanes, Operand, Position, Spread};
use super::unit::{LANES, Unit, scalar_elem, widened};
use crate::describe::{Control, Elem, Expr, Node, Pieces, Tensor, Vector, View, int};
use tilex_abi::DType;

/// With a longer step, a span holds too little of what is wanted.
pub const MOST_STEP: i64 = 8;

/// What the copies of a kernel share.
#[derive(Default)]
pub struct Copies {
    /// Whether a batch of whole rows moves as one piece.
    pub packs: bool,
    /// Offsets for `Gather`s, each with what it is for.
    tables: Vec<(Table, View)>,
    /// Those that this trip has loaded, by where they start.
    spans: Vec<(Tensor, Position, View)>,
}

#[derive(PartialEq)]
enum Table {
    /// The length and the pitch of the rows, the size of an element, and whether it is for a load.
    Packing(Expr, Expr, i64, bool),
    /// The step, and the size of an element.
    Weaving(i64, i64),
}

/// Where a frame lies in a tensor.
pub struct Region {
    tensor: Tensor,
    elem: Elem,
    is_constant: bool,
    pub at: Position,
    /// Whether each row starts after the one before has ended.
    are_rows_apart: bool,
}

impl Region {
    pub fn new(memory: &Memory, index: &[Position]) -> Self {
        let Home::Global { tensor, elem, is_constant } = memory.home else {
            unreachable!("a region is of GM")
        };
        let (at, by_row) = (memory.address(index), |each: &Position| each.spread().by_row());
        let are_rows_apart = index.iter().position(by_row).is_some_and(|axis| {
            index[axis].per_row.literal().is_some_and(|step| step > 0)
                && !index[..=axis].iter().any(|each| each.spread().by_lane())
                && !index[axis + 1..].iter().any(by_row)
        });
        Self {
            tensor,
            elem,
            is_constant,
            are_rows_apart: are_rows_apart && at.listed.is_empty(),
            at,
        }
    }

    /// Whether it differs from `other` only by a shift, and by how many elements.
    pub fn shift_from(&self, other: &Self) -> Option<i64> {
        let shifted = Position { constant: self.at.constant, ..other.at.clone() };
        (self.tensor == other.tensor && self.at == shifted)
            .then(|| self.at.constant.wrapping_sub(other.at.constant))
    }

    fn shifted(&self, by: impl Into<Expr>) -> Self {
        Self { at: self.at.plus(&by.into().into()), ..*self }
    }

    /// The step, if `Gather`s can make up for it.
    pub fn gathered_step(&self, spread: Spread) -> Option<i64> {
        let is_possible = spread.by_lane() && [2, 4].contains(&self.elem.size());
        self.at.step(spread).filter(|step| {
            is_possible && ![0, 1].contains(step) && (-MOST_STEP..=MOST_STEP).contains(step)
        })
    }
}

impl Copies {
    pub fn begin_trip(&mut self) {
        self.spans.clear();
    }

    /// `siblings` are the shifts from this region of those that the trip reads with the same step.
    pub fn load(
        &mut self,
        unit: &mut Unit,
        region: &Region,
        dtype: DType,
        siblings: &[i64],
    ) -> Operand {
        let (&Region { tensor, elem, is_constant, .. }, spread) = (region, region.at.spread());
        if spread == Spread::Uniform {
            let element = if is_constant {
                Node::Global(tensor.at(elem, region.at.first())).into()
            } else {
                let staged = unit.buffer(elem, &int(0));
                unit.k.load(&staged, tensor.at(elem, region.at.first()), Pieces::one(1));
                staged.get(0)
            };
            let value = unit.define(scalar_elem(dtype), widened(element, elem, dtype));
            return Operand::Scalar(value, scalar_elem(dtype));
        }
        // Another core may be writing what lies between the elements.
        let is_own = |step: &i64| is_constant || siblings.len() as i64 == step.abs();
        let lanes = if region.at.step(spread) == Some(1) {
            let to = unit.register(elem, spread);
            self.dense(unit, true, region, &to);
            to
        } else if let Some(step) = region.gathered_step(spread).filter(is_own) {
            self.pick_from_span(unit, region, step, siblings)
        } else if is_constant {
            unit.by_scalars(elem, spread, |frame, at| {
                Node::Global(tensor.at(elem, region.at.at(frame, at))).into()
            })
        } else {
            let to = unit.register(elem, spread);
            by_elements(unit, true, region, &to);
            to
        };
        match dtype {
            DType::Bool => {
                unit.arithmetic(Vector::Min, Elem::F32, [&lanes.into(), &Operand::float(1.0)])
            }
            _ => lanes.into(),
        }
    }

    /// `from` has the tensor's type, and the frame's whole spread.
    pub fn store(&mut self, unit: &mut Unit, region: &Region, from: &Lanes) {
        let is_single = from.spread == Spread::Column && !unit.frame.has_rows();
        match region.at.step(from.spread) {
            step if is_single || step == Some(1) => self.dense(unit, false, region, from),
            Some(-1) if region.gathered_step(from.spread).is_some() => {
                let start = region.shifted(int(1) - &unit.frame.lanes);
                let reversed = gather_rows(unit, (&from.view, 1), from.spread, -1, 0);
                self.dense(
                    unit,
                    false,
                    &Region { at: Position { per_lane: int(1), ..start.at }, ..start },
                    &reversed,
                );
            }
            _ => by_elements(unit, false, region, from),
        }
    }

    /// Stores a part to each position between one of `region` and the next.
    pub fn weave(&mut self, unit: &mut Unit, region: &Region, parts: &[Lanes]) {
        let (step, elem, spread) = (parts.len() as i64, region.elem, parts[0].spread);
        let (Frame { rows, lanes, pitch, .. }, block) =
            (unit.frame.clone(), unit.capacities.block.clone());
        let room = &block + LANES;
        let [joined, woven] = [(); 2].map(|()| unit.buffer(elem, &(&room * step)));
        for (at, part) in (0..).zip(parts) {
            unit.assign(
                &Lanes { view: joined.from(&room * at), ..part.clone() },
                &part.clone().into(),
            );
        }
        let table = self.table(unit, Table::Weaving(step, elem.size()), |unit| {
            let len = &unit.capacities.row * step;
            let table = unit.buffer(Elem::I32, &len);
            unit.each("j", 0, len, |unit, j| {
                unit.k.assign(
                    &table.get(j),
                    ((j % step * &room + j / step) * elem.size()).cast(Elem::I32),
                );
            });
            table
        });
        unit.disjoint(|unit| {
            unit.each("r", 0, rows, |unit, r| {
                let (to, base) = (woven.from(r * &pitch * step), r * &pitch * elem.size());
                unit.k.gather(&to, [&joined, &table], base, &(&lanes * step));
            });
        });
        transfer(unit, false, region, (&woven, spread), (&lanes * step, step));
    }

    fn pick_from_span(
        &mut self,
        unit: &mut Unit,
        region: &Region,
        step: i64,
        siblings: &[i64],
    ) -> Lanes {
        let (spread, reach) = (region.at.spread(), (&unit.frame.lanes - 1) * step.abs());
        let [lowest, highest] =
            [i64::min, i64::max].map(|end| siblings.iter().copied().fold(0, end));
        let start = region.shifted(lowest).shifted(if step < 0 { int(0) - &reach } else { int(0) });
        let known =
            self.spans.iter().find(|(tensor, at, _)| *tensor == region.tensor && *at == start.at);
        let span = known.map(|(.., span)| span.clone()).unwrap_or_else(|| {
            let own =
                if spread == Spread::Row { &unit.capacities.row } else { &unit.capacities.block };
            let span = unit.buffer(region.elem, &(own * step.abs()));
            transfer(
                unit,
                true,
                &start,
                (&span, spread),
                (reach + (highest - lowest + 1), step.abs()),
            );
            self.spans.push((region.tensor, start.at.clone(), span.clone()));
            span
        });
        gather_rows(unit, (&span, step.abs()), spread, step, -lowest)
    }

    fn dense(&mut self, unit: &mut Unit, is_load: bool, region: &Region, lanes: &Lanes) {
        let (Frame { rows, lanes: len, pitch, .. }, elem) = (unit.frame.clone(), region.elem);
        let is_flat =
            lanes.spread == Spread::Block && region.are_rows_apart && region.at.per_row == len;
        // `Gather` takes no bytes, so those pass through it as halves.
        let moved = if elem == Elem::U8 { Elem::F16 } else { elem };
        if !(self.packs && is_flat && [2, 4].contains(&moved.size())) {
            let len = if lanes.spread.by_lane() { len } else { rows };
            return transfer(unit, is_load, region, (&lanes.view, lanes.spread), (len, 1));
        }
        // Padded lane `i` is packed lane `i - i / pitch * gap`, and back it is `i + i / len * gap`.
        let key = Table::Packing(len.clone(), pitch.clone(), moved.size(), is_load);
        let [counting, ramp] = [Elem::F32, Elem::I32].map(|elem| unit.ramp(elem));
        let table = self.table(unit, key, |unit| {
            let (table, count) =
                (unit.register(Elem::I32, Spread::Block).view, &unit.capacities.block);
            let (divisor, gap) =
                if is_load { (&pitch, &len - &pitch) } else { (&len, &pitch - &len) };
            unit.k.quotients(&table, &counting, [&int(0), divisor, count]);
            unit.k.with_scalar(Vector::Muls, &table, &table, gap, count);
            unit.k.binary(Vector::Add, &table, [&table, &ramp], count);
            unit.k.with_scalar(Vector::Muls, &table, &table, moved.size(), count);
            table
        });
        let (flat, at) =
            (unit.register(elem, Spread::Block).view, region.tensor.at(elem, region.at.first()));
        let (packed, padded) = (&(&rows * &len), &(&rows * &pitch));
        let gather = |unit: &mut Unit, (to, wanted): (&View, &Expr), (from, held)| {
            if moved == elem {
                return unit.k.gather(to, [from, &table], int(0), wanted);
            }
            let [before, after] = [(); 2].map(|()| unit.register(moved, Spread::Block).view);
            unit.k.convert(&before, from, held);
            unit.k.gather(&after, [&before, &table], int(0), wanted);
            unit.k.convert(to, &after, wanted);
        };
        if is_load {
            unit.k.load(&flat, at, Pieces::one(packed));
            gather(unit, (&lanes.view, padded), (&flat, packed));
        } else {
            gather(unit, (&flat, packed), (&lanes.view, padded));
            unit.k.store(at, &flat, Pieces::one(packed));
        }
    }

    fn table(&mut self, unit: &mut Unit, key: Table, fill: impl FnOnce(&mut Unit) -> View) -> View {
        if let Some((_, table)) = self.tables.iter().find(|(other, _)| *other == key) {
            return table.clone();
        }
        unit.at_start(|unit| self.tables.push((key, fill(unit))));
        self.tables[self.tables.len() - 1].1.clone()
    }
}

/// Moves a run of `len` neighbours for each row. In UB, the rows are `wide` times a block's apart.
fn transfer(
    unit: &mut Unit,
    is_load: bool,
    region: &Region,
    (local, spread): (&View, Spread),
    (len, wide): (Expr, i64),
) {
    let (&Region { tensor, elem, ref at, .. }, frame) = (region, unit.frame.clone());
    unit.copied_bytes = unit.copied_bytes.max(wide * elem.size().max(4));
    let pitch = &frame.pitch * wide;
    let copy = |unit: &mut Unit, r: &Expr, pieces| {
        let (local, global) =
            (local.from(r * &pitch), tensor.at(elem, at.at(&frame, [r, &int(0)])));
        if is_load {
            unit.k.load(&local, global, pieces)
        } else {
            unit.k.store(global, &local, pieces)
        }
    };
    match spread {
        Spread::Block if region.are_rows_apart => {
            copy(unit, &int(0), Pieces::rows(&frame.rows, &len, &at.per_row).pitched(&pitch));
        }
        Spread::Block => unit.disjoint(|unit| {
            unit.each("r", 0, &frame.rows, |unit, r| copy(unit, r, Pieces::one(len)))
        }),
        _ => copy(unit, &int(0), Pieces::one(len)),
    }
}

/// Takes every `step`th element of each row of `from`, whose rows are `wide` times a block's apart.
/// The lowest that it takes is at `first`.
fn gather_rows(
    unit: &mut Unit,
    (from, wide): (&View, i64),
    spread: Spread,
    step: i64,
    first: i64,
) -> Lanes {
    let (Frame { rows, lanes, pitch, .. }, size) = (unit.frame.clone(), from.elem.size());
    let start = if step < 0 { (&lanes - 1) * -step } else { int(0) };
    let offsets = Position { per_lane: int(step), ..start.into() }.times(&int(size));
    let (offsets, to) =
        (unit.lanes(&offsets.into(), Elem::I32, Spread::Row), unit.register(from.elem, spread));
    unit.disjoint(|unit| {
        unit.each("r", 0, if spread.by_row() { rows } else { int(1) }, |unit, r| {
            let base = (r * &pitch * wide + first) * size;
            unit.k.gather(&to.view.from(r * &pitch), [from, &offsets.view], base, &lanes);
        });
    });
    to
}

/// A copy for each element, through a block each. Some go out or come in together.
fn by_elements(unit: &mut Unit, is_load: bool, region: &Region, lanes: &Lanes) {
    let (&Region { tensor, elem, ref at, .. }, frame, spread) =
        (region, unit.frame.clone(), lanes.spread);
    let staged = unit.buffer(elem, &int(LANES * elem.per_block()));
    let (outer, inner) = match spread {
        Spread::Block => (frame.rows.clone(), &frame.lanes),
        Spread::Row => (int(1), &frame.lanes),
        _ => (int(1), &frame.rows),
    };
    unit.each("r", 0, outer, |unit, r| {
        unit.chunks(["c", "count"], [&int(0), inner, &int(LANES)], |unit, c, count| {
            for is_copy in [is_load, !is_load] {
                unit.disjoint(|unit| {
                    unit.each("j", 0, count, |unit, j| {
                        let (along, zero) = (c + j, int(0));
                        let place = if spread.by_lane() { [r, &along] } else { [&along, &zero] };
                        let (own, global) = (
                            staged.from(j * elem.per_block()),
                            tensor.at(elem, at.at(&frame, place)),
                        );
                        let lane = lanes.view.get(frame.offset(spread, place));
                        match (is_copy, is_load) {
                            (true, true) => unit.k.load(&own, global, Pieces::one(1)),
                            (true, false) => unit.k.store(global, &own, Pieces::one(1)),
                            (false, true) => unit.k.assign(&lane, own.get(0)),
                            (false, false) => unit.k.assign(&own.get(0), lane),
                        }
                    });
                });
            }
        });
    });
}
