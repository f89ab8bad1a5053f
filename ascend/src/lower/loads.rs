//! Loads of a tensor, and the ways in which programs share one.

use super::memory::{Home, Memory};
use super::moves::Offsets;
use super::operand::{Lanes, Operand, Position, Spread};
use super::records::Member;
use super::region::Region;
use super::siblings;
use super::state::{Lowering, TOO_MANY, saturating_product};
use crate::describe::{Control, Elem, Expr, Pieces, int};
use tilex_abi::DType;
use tilex_planner::npu::{ASCEND_910B, Kind, Order, is_shared_row, keeps_table, rows_taken};
use tilex_xir::ir::{Param, Subscript, Value};

/// A copy of a whole tensor in UB, which is there only if the dims let it be.
#[derive(Clone)]
pub struct Table {
    /// As the launcher can work it out, and as the kernel has.
    pub condition: Expr,
    is_kept: Expr,
    memory: Memory,
}

/// A batch of several whole runs of the last coordinate.
#[derive(Clone)]
pub struct Runs {
    /// The coordinate before the last, of the first run.
    pub first: Expr,
    pub count: Expr,
    pub len: Expr,
    /// For each row, the number of its run.
    pub numbers: Lanes,
}

impl Runs {
    /// The last two.
    pub fn coordinates(&self) -> [Position; 2] {
        let listed = |factor| vec![(self.numbers.clone(), factor)];
        [
            Position { listed: listed(int(1)), ..self.first.clone().into() },
            Position { listed: listed(int(0) - &self.len), ..Position::rows_from(int(0)) },
        ]
    }
}

impl<'a> Lowering<'a> {
    pub fn load(
        &mut self,
        value: Value,
        tensor: Param,
        at: &[Subscript],
        inner: &[Position],
    ) -> Operand {
        if let Some(found) = self.load_from_window(value, inner) {
            return found;
        }
        let memory = self.tensor(tensor);
        let is_as_stored = inner.iter().all(|each| *each == Position::lanes_from(int(0)));
        let part = self.member(tensor, at, false).filter(|_| is_as_stored);
        let index = self.place(&memory, at, inner);
        let load = self.kernel.definition(value).expect("it is a load");
        let is_one_for_a_run = memory.address(&index).spread() == Spread::Block
            && !inner.iter().any(|each| each.spread().by_row())
            && !load.uses().into_iter().any(|used| self.phase.varying.value(used));
        let Some(runs) = self.runs.clone().filter(|_| is_one_for_a_run) else {
            return self.load_rows(value, (tensor, &memory), &index, part);
        };

        let rows = std::mem::replace(&mut self.unit.frame.rows, runs.count.clone());
        let index = Vec::from_iter(index.iter().map(|each| self.for_each_run(&runs, each)));
        let Operand::Vector(once) = self.load_rows(value, (tensor, &memory), &index, part) else {
            unreachable!("it has rows")
        };
        self.unit.frame.rows = rows;
        // Back to the start after each row, and on to the next after each run.
        let (len, count) = (&self.unit.frame.lanes, self.unit.capacities.block.clone());
        let jumps = vec![[len.clone(), int(0) - len], [len * &runs.len, len.clone()]];
        let (to, all) = (
            self.unit.register(once.view.elem, Spread::Block),
            self.unit.frame.count(Spread::Block),
        );
        self.unit.gather_by(
            [&to.view, &once.view],
            Offsets::new(count, int(1), jumps),
            &int(0),
            &all,
        );
        to.into()
    }

    /// As [`Self::subscripts`]. Where a tensor has whole runs, their rows are counted on from the first.
    pub fn place(
        &mut self,
        memory: &Memory,
        at: &[Subscript],
        inner: &[Position],
    ) -> Vec<Position> {
        let mut index = self.subscripts(at, inner);
        let Some(runs) = &self.runs else { return index };
        let [outer, inner] = runs.coordinates();
        if let Some(axis) = index.iter().position(|each| *each == outer)
            && let Some(along) = index.get(axis + 1)
            && let Some(step) = along.per_row.literal()
        {
            // A program may have several rows, as in `x[b, 2 * s + 1]`.
            let moved = |from: Position| from.times(&int(step)).plus(&along.constant.into());
            let extent =
                self.shared.problem.facts.expand(&self.phase.extents[self.phase.extents.len() - 1]);
            if *along == moved(inner)
                && memory.shape[axis + 1] == self.shared.length(&(extent * step))
            {
                (index[axis], index[axis + 1]) =
                    (runs.first.clone().into(), moved(Position::rows_from(int(0))));
            }
        }
        index
    }

    /// A position that is the same throughout each run, in a frame with a row for each.
    fn for_each_run(&mut self, runs: &Runs, position: &Position) -> Position {
        let mut own = Position { listed: Vec::new(), ..position.clone() };
        for (lanes, factor) in &position.listed {
            if *lanes == runs.numbers {
                own.per_row = &own.per_row + factor;
            } else if lanes.spread.by_row() {
                let firsts =
                    self.unit.by_scalars(lanes.view.elem, lanes.spread, |frame, [r, j]| {
                        lanes.view.get(frame.offset(lanes.spread, [&(r * &runs.len), j]))
                    });
                own.listed.push((firsts, factor.clone()));
            } else {
                own.listed.push((lanes.clone(), factor.clone()));
            }
        }
        own
    }

    fn load_rows(
        &mut self,
        value: Value,
        (tensor, memory): (Param, &Memory),
        index: &[Position],
        part: Option<Member<'a>>,
    ) -> Operand {
        let at = memory.address(index);
        let is_shared = matches!(memory.home, Home::Global { .. }) && self.is_shared(value, &at);
        if let Some(records) = part.and_then(|part| self.frame_records(part, memory, index)) {
            return self.copies.load_part(&mut self.unit, &records, is_shared);
        }
        let from_tensor = |this: &mut Self| match is_shared {
            true => {
                let room = match this.is_batched() {
                    true => this.unit.capacity(at.spread()),
                    false => this.longest_row.round_up(this.row_unit).least(TOO_MANY),
                };
                this.copies.load_kept(&mut this.unit, &Region::new(memory, index), &room)
            }
            false => this.read(
                memory,
                index,
                &siblings::shifts(this.reads, value, &this.kernel[tensor].ty.shape)
                    .unwrap_or(vec![0]),
            ),
        };
        // A span that siblings share must not come in under a condition.
        let is_plain = at.spread().by_lane() && matches!(at.step(at.spread()), Some(1) | None);
        let Some(table) = self.tables.get(&tensor).filter(|_| is_plain).cloned() else {
            return from_tensor(self);
        };
        let to = self.unit.register(memory.elem(), at.spread());
        let give = |this: &mut Self, found: Operand| this.unit.assign(&to, &found);
        self.either(
            table.is_kept.clone(),
            |this| {
                let found = this.read(&table.memory, index, &[0]);
                give(this, found)
            },
            |this| {
                let found = from_tensor(this);
                give(this, found)
            },
        );
        to.into()
    }

    /// Whether what `value` loads is worth keeping in UB from one program or batch to the next.
    fn is_shared(&self, value: Value, at: &Position) -> bool {
        let counters = &self.kernel[self.phase.body].params;
        let load = self.kernel.definition(value).expect("it is a load");
        let is_by_program =
            self.is_batched() && self.variant.order == Order::LastOutermost && at.listed.is_empty();
        self.variant.kind != Kind::Streamed
            && counters.iter().all(|counter| self.scalars.contains_key(counter))
            && self.kernel.ty(value).dtype != DType::Bool
            && is_shared_row(self.shared.problem, self.phase, self.variant.order, load)
            && (at.spread() == Spread::Row || at.spread() == Spread::Block && is_by_program)
            && at.step(at.spread()) == Some(1)
    }

    /// Loads each of the variant's tables that is small enough.
    pub fn load_tables(&mut self) {
        let tables = &self.variant.tables;
        for &tensor in tables {
            let memory = self.tensor(tensor);
            let (mut shape, elem) = (memory.shape.clone(), memory.elem());
            let last = shape.len() - 1;
            let len =
                std::mem::replace(&mut shape[last], memory.shape[last].round_up(self.row_unit));
            let (rows, pitch) =
                (saturating_product(&shape[..last]).least(TOO_MANY), shape[last].least(TOO_MANY));
            let taken = self.shared.length(&rows_taken(self.shared.problem, self.phase, tensor));
            let taken = saturating_product(&[self.fields.each.clone(), taken]);
            let condition =
                keeps_table(&ASCEND_910B, tables.len(), [&rows, &(&pitch * elem.size()), &taken]);
            let (rows, len) = (condition.select(rows, 0), condition.select(len, 0));
            let view = self.unit.buffer(elem, &(&rows * &pitch));
            let is_kept = self.unit.define(Elem::I64, condition.clone());
            let first = Region::new(&memory, &[]).first();
            self.when(is_kept.clone(), |this| {
                this.unit.k.load(&view, first, Pieces::rows(&rows, &len, &len).pitched(&pitch));
            });
            let memory = Memory::new(Home::Local(view), memory.dtype, &shape);
            self.tables.insert(tensor, Table { condition, is_kept, memory });
        }
    }
}
