//! Moves of elements within UB: between packed and padded rows, and out of or into interleaved ones.
//!
//! `GatherMask` closes gaps at 32 lanes a cycle. Nothing opens them but `Gather`, which takes 5 and needs a table.

use super::operand::{Frame, Lanes, Position, Spread};
use super::unit::{LANES, Unit};
use crate::describe::{Control, Elem, Expr, Pattern, Vector, View, int};

/// The position `t * step + Σ t / divisor * jump`, for each `t` below `count`.
#[derive(Clone, PartialEq)]
pub struct Offsets {
    pub count: Expr,
    pub step: Expr,
    /// Each divisor, with its jump.
    pub jumps: Vec<[Expr; 2]>,
    /// In rows as long as the first divisor.
    pub cuts: Vec<Cut>,
}

/// From this `lane` of each row `r` on, a further `jump + r * per_row`.
#[derive(Clone, PartialEq)]
pub struct Cut {
    pub lane: Expr,
    pub jump: Expr,
    pub per_row: Expr,
}

impl Offsets {
    /// Of rows of `len` that start `stride` apart, with `step` from one element to the next.
    pub fn of_rows(count: Expr, len: &Expr, [stride, step]: [Expr; 2]) -> Self {
        Self::new(count, step.clone(), vec![[len.clone(), stride - len * step]])
    }

    pub fn new(count: Expr, step: Expr, jumps: Vec<[Expr; 2]>) -> Self {
        Self { count, step, jumps, cuts: Vec::new() }
    }

    fn at(&self, t: &Expr) -> Expr {
        assert!(self.cuts.is_empty(), "only a Gather joins parts");
        self.jumps.iter().fold(t * &self.step, |sum, [divisor, jump]| sum + t / divisor * jump)
    }
}

/// So many rows of `len`, in buffers with `room` for the most that there can be.
pub struct Rows {
    pub count: Expr,
    pub len: Expr,
    pub room: Expr,
}

impl Unit {
    /// Takes `count` elements of `from`, at the first of the `offsets` from `base`.
    pub fn gather_by(
        &mut self,
        [to, from]: [&View; 2],
        offsets: Offsets,
        base: &Expr,
        count: &Expr,
    ) {
        if !from.elem.is_movable() {
            return self.disjoint(|unit| {
                unit.each("j", 0, count, |unit, j| {
                    unit.k.assign(&to.get(j), from.get(base + offsets.at(j)))
                });
            });
        }
        let table = self.offsets_in_ub(offsets, from.elem.size());
        self.k.gather(to, [from, &table], base * from.elem.size(), count);
    }

    /// The `offsets` times `size`, which a core makes once.
    pub fn offsets_in_ub(&mut self, offsets: Offsets, size: i64) -> View {
        let known = self.offsets.iter().find(|(own, its, _)| (own, *its) == (&offsets, size));
        if let Some((.., table)) = known {
            return table.clone();
        }
        let table = self.at_start(|unit| {
            let Offsets { count, step, jumps, cuts } = &offsets;
            let table = unit.buffer(Elem::I32, count);
            unit.k.count_up(&table, count);
            let quotients = |unit: &mut Self, shift: &Expr, divisor: &Expr| {
                let to = unit.buffer(Elem::I32, count);
                unit.k.convert(&to.view(Elem::F32), &table, count);
                unit.k.quotients(&to, &to.view(Elem::F32), [shift, divisor, count]);
                to
            };
            let mut terms = Vec::new();
            for [divisor, jump] in jumps {
                let term = quotients(unit, &int(0), divisor);
                unit.k.with_scalar(Vector::Muls, &term, &term, jump * size, count);
                terms.push(term);
            }
            for Cut { lane, jump, per_row } in cuts {
                let len = &jumps[0][0];
                let [term, is_past] = [int(0), len - lane].map(|by| quotients(unit, &by, len));
                unit.k.binary(Vector::Sub, &is_past, [&is_past, &term], count);
                unit.k.with_scalar(Vector::Muls, &term, &term, per_row * size, count);
                unit.k.with_scalar(Vector::Adds, &term, &term, jump * size, count);
                unit.k.binary(Vector::Mul, &term, [&term, &is_past], count);
                unit.k.binary(Vector::Add, &terms[0], [&terms[0], &term], count);
            }
            unit.k.with_scalar(Vector::Muls, &table, &table, step * size, count);
            terms.iter().for_each(|term| unit.k.binary(Vector::Add, &table, [&table, term], count));
            table
        });
        self.offsets.push((offsets, size, table.clone()));
        table
    }

    /// Copies rows that are `old` apart to where they are `new` apart.
    pub fn repitch(&mut self, [to, from]: [&View; 2], [new, old]: [&Expr; 2], rows: &Rows) {
        if !from.elem.is_movable() {
            return self.disjoint(|unit| {
                unit.each("r", 0, &rows.count, |unit, r| {
                    unit.each("j", 0, &rows.len, |unit, j| {
                        unit.k.assign(&to.get(r * new + j), from.get(r * old + j))
                    })
                });
            });
        } else if *new == rows.len {
            return self.k.compact([to, from], Pattern::ALL, [&rows.count, &rows.len, old]);
        }
        let offsets = Offsets::of_rows(rows.room.clone(), new, [old.clone(), int(1)]);
        self.gather_by([to, from], offsets, &int(0), &(&rows.count * new));
    }

    /// A packed block with its rows and its lanes in these directions.
    pub fn mirrored(&mut self, from: &View, steps @ [by_row, by_lane]: [i64; 2]) -> Lanes {
        let (len, count) = (self.frame.lanes.clone(), self.frame.count(Spread::Block));
        let offsets =
            Offsets::of_rows(self.capacities.block.clone(), &len, [&len * by_row, int(by_lane)]);
        let size = from.elem.size();
        // A `Gather` takes no negative offset, so their start cannot be its base.
        let (table, moved) =
            (self.offsets_in_ub(offsets, size), self.register(Elem::I32, Spread::Block).view);
        self.k.with_scalar(
            Vector::Adds,
            &moved,
            &table,
            self.frame.mirrored_start(steps) * size,
            &count,
        );
        let to = self.register(from.elem, Spread::Block);
        self.k.gather(&to.view, [from, &moved], int(0), &count);
        to
    }

    /// A value of the frame `old`, as the frame `new` lays it out.
    fn relaid(&mut self, lanes: &Lanes, [new, old]: [&Frame; 2]) -> Lanes {
        if new.pitch == old.pitch {
            return lanes.clone();
        }
        let (count, len, room) =
            (old.rows.clone(), old.lanes.clone(), self.capacities.block.clone());
        let to = self.register(lanes.view.elem, Spread::Block);
        self.repitch([&to.view, &lanes.view], [&new.pitch, &old.pitch], &Rows { count, len, room });
        to
    }

    /// Gives what `make` gives in a frame with padded rows.
    pub fn made_padded(&mut self, spread: Spread, make: impl FnOnce(&mut Self) -> Lanes) -> Lanes {
        let (outer, padded) = (self.frame.clone(), self.frame.with_padding(spread));
        self.frame = padded.clone();
        let lanes = make(self);
        let lanes = self.relaid(&lanes, [&outer, &padded]);
        self.frame = outer;
        lanes
    }

    /// Runs `store` on `values` in a frame with padded rows.
    pub fn with_padding(&mut self, values: &[&Lanes], store: impl FnOnce(&mut Self, &[Lanes])) {
        let (outer, padded) = (self.frame.clone(), self.frame.with_padding(values[0].spread));
        let values = Vec::from_iter(values.iter().map(|each| self.relaid(each, [&padded, &outer])));
        self.frame = padded;
        store(self, &values);
        self.frame = outer;
    }

    /// Takes every `step`th element of each row of `from`, whose rows are `wide` times a block's apart.
    /// The lowest that it takes is at `first`.
    pub fn every(
        &mut self,
        (from, wide): (&View, i64),
        spread: Spread,
        [step, first]: [i64; 2],
    ) -> Lanes {
        let (Frame { rows, lanes, pitch, .. }, size) = (self.frame.clone(), from.elem.size());
        let to = self.register(from.elem, spread);
        if let Some(pattern) = Pattern::new(step, first) {
            let count = self.frame.count(spread) * step;
            self.k.compact([&to.view, from], pattern, [&int(1), &count, &int(0)]);
            return to;
        }
        let start = if step < 0 { (&lanes - 1) * -step } else { int(0) };
        let offsets = Position { per_lane: int(step), ..start.into() }.times(&int(size));
        let offsets = self.lanes(&offsets.into(), Elem::I32, Spread::Row);
        self.disjoint(|unit| {
            unit.each("r", 0, if spread.by_row() { rows } else { int(1) }, |unit, r| {
                let base = (r * &pitch * wide + first) * size;
                unit.k.gather(&to.view.from(r * &pitch), [from, &offsets.view], base, &lanes);
            });
        });
        to
    }

    /// Rows in which the `parts` take turns. They are as many times a block's apart as there are parts.
    pub fn woven(&mut self, parts: &[Lanes]) -> View {
        let (step, elem) = (parts.len() as i64, parts[0].view.elem);
        let Frame { rows, lanes, pitch, .. } = self.frame.clone();
        let room = &self.capacities.block + LANES;
        let joined = self.buffer(elem, &(&room * step));
        for (at, part) in (0..).zip(parts) {
            let place = Lanes { view: joined.from(&room * at), ..part.clone() };
            self.assign(&place, &part.clone().into());
        }
        let woven = self.buffer(elem, &(&room * step));
        let offsets = Offsets::of_rows(&self.capacities.row * step, &int(step), [int(1), room]);
        let table = self.offsets_in_ub(offsets, elem.size());
        self.disjoint(|unit| {
            unit.each("r", 0, rows, |unit, r| {
                let (to, base) = (woven.from(r * &pitch * step), r * &pitch * elem.size());
                unit.k.gather(&to, [&joined, &table], base, &(&lanes * step));
            });
        });
        woven
    }
}
