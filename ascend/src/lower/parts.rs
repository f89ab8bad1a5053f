//! Slices that together make up a short row. A [packed](super::packed) batch moves the whole rows as one piece, and
//! takes them apart or joins them in UB.

use super::copies::{Copies, keep};
use super::memory::Memory;
use super::moves::{Cut, Offsets};
use super::operand::{Lanes, Operand, Position, Spread};
use super::region::{MOST_STEP, Region};
use super::state::Lowering;
use super::unit::{LANES, Unit};
use crate::describe::{Expr, Pattern, View, int};
use tilex_planner::npu::Piece;
use tilex_planner::schedule::{Access, Place, Stage};
use tilex_xir::ir::{Op, Param, Subscript};
use tilex_xir::sym::Sym;

/// A row is loaded whole for a slice that lacks so few elements of it. Rounding up a piece costs more.
const MOST_SKIPPED: i64 = 8;

/// One of the parts of a row. They lie side by side as in `x[:H]` and `x[H:]`, or take turns as in `x[0::2]` and
/// `x[1::2]`.
pub struct Part {
    number: usize,
    takes_turns: bool,
    start: Expr,
    /// Of each part, and of the row.
    lens: Vec<Expr>,
    row: Expr,
}

/// Whole rows, of which so many parts are in a buffer so far.
pub struct Joining {
    rows: Region,
    parts: View,
    count: usize,
}

impl Part {
    fn count(&self) -> i64 {
        self.lens.len() as i64
    }

    /// At most how many times a block's room the rows take.
    fn width(&self) -> i64 {
        self.count().max(2)
    }

    fn piece(&self, rows: &Region) -> Piece<Expr> {
        Piece { parts: self.lens.clone(), bytes: rows.elem.size(), is_whole: false }
    }
}

/// The start and the length of `other` along the last axis, if that is all that it differs in from `own`.
fn slice_beside<'a>(own: &[Subscript], other: &'a [Subscript]) -> Option<[&'a Sym; 2]> {
    let (Subscript::Range { step, .. }, outer) = own.split_last()? else { return None };
    let (Subscript::Range { start, step: its, len }, rest) = other.split_last()? else {
        return None;
    };
    ((its, rest) == (step, outer)).then_some([start, len])
}

impl<'a> Lowering<'a> {
    /// Which part of a row of `tensor` the access `own` is, if it makes one up with some of `all`.
    fn part_among(&self, tensor: Param, own: &[Subscript], all: &[&[Subscript]]) -> Option<Part> {
        let (facts, row) = (&self.shared.problem.facts, self.kernel[tensor].ty.shape.last()?);
        let Subscript::Range { start, step, len } = own.last()? else { return None };
        let slices = [own].into_iter().chain(all.iter().copied());
        let slices = slices.filter_map(|other| slice_beside(own, other));
        let slices = Vec::from_iter(slices.filter(|it| it.iter().all(|sym| sym.is_static())));
        let step = step.as_constant().filter(|step| (1..=MOST_STEP).contains(step))?;
        let (mut parts, mut covered) = (Vec::new(), Sym::from(0));
        while !facts.is_equal(&covered, row) {
            let next = if step == 1 { covered.clone() } else { (parts.len() as i64).into() };
            let is_next = |[start, its]: &&[&Sym; 2]| {
                facts.is_equal(start, &next) && (step == 1 || *its == len)
            };
            let part = *slices.iter().find(is_next).filter(|_| parts.len() < MOST_STEP as usize)?;
            covered = covered + part[1];
            parts.push(part);
        }
        let number = parts.iter().position(|part| *part == [start, len])?;
        let length = |sym| self.shared.length(sym);
        (parts.len() > 1 && (step == 1 || parts.len() as i64 == step)).then(|| Part {
            number,
            takes_turns: step > 1,
            start: length(start),
            lens: parts.iter().map(|part| length(part[1])).collect(),
            row: length(row),
        })
    }

    /// The subscripts of those `accesses` that take a row of `tensor` as long as `len`.
    fn slices(tensor: Param, accesses: &'a [Access], len: &[Sym]) -> Vec<&'a [Subscript]> {
        let is_slice = |access: &&Access| {
            access.place == Place::Tensor(tensor)
                && !access.map.is_gathered(None)
                && Subscript::shape(&access.map.at) == len
        };
        accesses.iter().filter(is_slice).map(|access| &access.map.at[..]).collect()
    }

    /// What the present stage reads `at`, as a part. Rows that change are loaded anew in each stage.
    pub fn loaded_part(&self, tensor: Param, at: &[Subscript]) -> Option<Part> {
        if self.is_stored(tensor) {
            let all = Self::slices(tensor, self.reads, &Subscript::shape(at));
            return self.part_among(tensor, at, &all);
        }
        let stages = self.variant.schedule.outermost_stages();
        let all = stages.flat_map(|it| Self::slices(tensor, &it.footprint.reads, &it.shape));
        self.part_among(tensor, at, &Vec::from_iter(all)).or_else(|| {
            let Subscript::Range { start, step, len } = at.last()? else { return None };
            let row = self.kernel[tensor].ty.shape.last()?;
            let skipped = (row - len).as_constant()?;
            let [start, len, row] =
                [start, len, row].map(|it| it.is_static().then(|| self.shared.length(it)));
            (step.is(1) && (1..=MOST_SKIPPED).contains(&skipped)).then_some(Part {
                number: 0,
                takes_turns: false,
                start: start?,
                lens: vec![len?],
                row: row?,
            })
        })
    }

    /// What `stage` stores `at`, as a part. It waits for the others, so nothing else may touch the tensor meanwhile.
    pub fn stored_part(&self, stage: &'a Stage, tensor: Param, at: &[Subscript]) -> Option<Part> {
        let loads = |op: &Op| matches!(op, Op::Load { tensor: it, .. } if *it == tensor);
        let stages = match self.kernel.contains(self.phase.body, loads) {
            true => vec![stage],
            false => self.variant.schedule.outermost_stages().collect(),
        };
        let writes = stages.iter().flat_map(|stage| &stage.writes);
        let count = writes.filter(|write| write.place == Place::Tensor(tensor)).count();
        let all = stages.iter().flat_map(|it| Self::slices(tensor, &it.writes, &it.shape));
        let all = Vec::from_iter(all);
        let parts = all.iter().map(|each| self.part_among(tensor, each, &all));
        let are_all = parts.filter(|it| it.as_ref().is_some_and(|it| it.lens.len() == count));
        self.part_among(tensor, at, &all).filter(|_| are_all.count() == count)
    }

    /// The rows of which the frame takes `part` at `index`, if they can move as one piece.
    pub fn whole_rows(&self, memory: &Memory, index: &[Position], part: &Part) -> Option<Region> {
        let frame = &self.unit.frame;
        let (_, outer) =
            index.split_last().filter(|_| memory.elem().is_movable() && frame.is_packed())?;
        let rows = Region::new(memory, &[outer, &[Position::lanes_from(int(0))]].concat());
        (part.lens[part.number] == frame.lanes && rows.is_flat(&part.row)).then_some(rows)
    }
}

impl Copies {
    /// Takes a part from whole `rows`, which come in once for all their parts, and stay if they are shared.
    pub fn load_part(
        &mut self,
        unit: &mut Unit,
        rows: &Region,
        part: &Part,
        is_shared: bool,
    ) -> Operand {
        let (len, block) = (unit.frame.lanes.clone(), unit.capacities.block.clone());
        let known = self.whole.iter().find(|(its, _)| its.shift_from(rows) == Some(0));
        let whole = known.map(|(_, whole)| whole.clone()).unwrap_or_else(|| {
            let room = (&block + LANES) * part.width();
            let mut load = |unit: &mut Unit, to: &View| {
                self.flat(unit, true, (rows, to), (part.piece(rows), &part.row, part.width()))
            };
            let whole = if is_shared {
                keep(unit, rows, &room, load)
            } else {
                let whole = unit.buffer(rows.elem, &room);
                load(unit, &whole);
                whole
            };
            self.whole.push((rows.clone(), whole.clone()));
            whole
        });
        let (count, number) = (part.count(), part.number as i64);
        if part.takes_turns && Pattern::new(count, number).is_some() {
            return unit.every((&whole, count), Spread::Block, [count, number]).into();
        }
        let step = if part.takes_turns { count } else { 1 };
        let offsets = Offsets::of_rows(block, &len, [part.row.clone(), int(step)]);
        let to = unit.register(rows.elem, Spread::Block);
        unit.gather_by([&to.view, &whole], offsets, &part.start, &unit.frame.count(Spread::Block));
        to.into()
    }

    /// Sets a part aside. With the last one, the whole `rows` go out.
    pub fn store_part(&mut self, unit: &mut Unit, rows: Region, part: &Part, lanes: &Lanes) {
        let room = &unit.capacities.block + LANES;
        let all = &room * part.count();
        let known = self.joining.iter().position(|it| it.rows.shift_from(&rows) == Some(0));
        let Joining { rows, parts, count } = match known {
            Some(at) => self.joining.remove(at),
            None => Joining { parts: unit.buffer(rows.elem, &all), rows, count: 0 },
        };
        let place = Lanes { view: parts.from(&room * part.number as i64), ..lanes.clone() };
        unit.assign(&place, &lanes.clone().into());
        if count + 1 < part.lens.len() {
            return self.joining.push(Joining { rows, parts, count: count + 1 });
        }
        let offsets = if part.takes_turns {
            Offsets::of_rows(all.clone(), &int(part.count()), [int(1), room])
        } else {
            let (mut lane, mut cuts) = (int(0), Vec::new());
            for pair in part.lens.windows(2) {
                lane = lane + &pair[0];
                let (jump, per_row) = (&room - &pair[0], &pair[1] - &pair[0]);
                cuts.push(Cut { lane: lane.clone(), jump, per_row });
            }
            Offsets {
                cuts,
                ..Offsets::of_rows(all.clone(), &part.row, [part.lens[0].clone(), int(1)])
            }
        };
        let whole = unit.buffer(rows.elem, &all);
        unit.gather_by([&whole, &parts], offsets, &int(0), &(&unit.frame.rows * &part.row));
        self.flat(unit, false, (&rows, &whole), (part.piece(&rows), &part.row, part.width()));
    }

    pub fn has_stored_all(&self) -> bool {
        self.joining.is_empty()
    }
}
