//! A batch's [records](tilex_planner::npu::Record), which come and go as one piece.

use super::copies::{Copies, keep};
use super::memory::Memory;
use super::moves::{Cut, Offsets};
use super::operand::{Lanes, Operand, Position, Spread};
use super::region::Region;
use super::state::Lowering;
use super::unit::{LANES, Unit};
use crate::describe::{Elem, Expr, Pattern, Pieces, View, int};
use tilex_planner::npu::{Joining, Piece, Record};
use tilex_xir::ir::{Param, Subscript};

/// Which part of which record an access is.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub record: &'a Record,
    number: usize,
}

/// The records of the present frame.
pub struct Records<'a> {
    part: Member<'a>,
    region: Region,
    /// The length of a record, and of each of its parts.
    len: Expr,
    lens: Vec<Expr>,
    /// Where this part starts in it.
    start: Expr,
}

/// Records of which so many parts are in a buffer so far.
pub struct Unfinished {
    region: Region,
    parts: View,
    count: usize,
}

impl<'a> Lowering<'a> {
    pub fn member(&self, tensor: Param, at: &[Subscript], is_store: bool) -> Option<Member<'a>> {
        let is_alike = |it: &&Record| (it.key.tensor, it.joining.is_some()) == (tensor, is_store);
        self.variant.records.iter().filter(is_alike).find_map(|record| {
            Some(Member { record, number: record.parts.iter().position(|part| part.at == at)? })
        })
    }

    /// The records of which the frame takes `part` at `index`, if they follow each other in `memory`.
    pub fn frame_records(
        &self,
        part: Member<'a>,
        memory: &Memory,
        index: &[Position],
    ) -> Option<Records<'a>> {
        let (Record { key, parts, .. }, length) = (part.record, |len| self.shared.length(len));
        let (own, (along, outer)) = (&parts[part.number], index[..key.prefix.len()].split_last()?);
        let follow = along.per_row == int(key.rows)
            && along.listed.is_empty()
            && outer.iter().all(|each| each.spread() == Spread::Uniform);
        let lens = Vec::from_iter(parts.iter().map(|part| length(&part.len)));
        (follow && (own.is_scalar || lens[part.number] == self.unit.frame.lanes)).then(|| {
            let first = [outer, &[along.plus(&(-own.row).into())]].concat();
            let region = Region::new(memory, &first);
            Records { part, region, len: length(&key.len), lens, start: length(&own.start) }
        })
    }
}

impl Records<'_> {
    /// For a part, and for all of the batch's records.
    fn rooms(&self, unit: &Unit) -> [Expr; 2] {
        let record = self.part.record;
        let spread = if record.has_only_scalars() { Spread::Column } else { Spread::Block };
        let (room, block) = (unit.capacity(spread), self.region.elem.per_block());
        let apart = if record.has_only_scalars() { room.round_up(block) } else { room.clone() };
        [apart, (room + LANES) * record.room_factor()]
    }
}

impl Copies {
    /// Takes a part from the records, which come in once for all their parts, and stay if they are shared.
    pub fn load_part(&mut self, unit: &mut Unit, records: &Records, is_shared: bool) -> Operand {
        let Records { part: Member { record, number }, region, len, lens, start } = records;
        let known = self.whole.iter().find(|(its, _)| its.shift_from(region) == Some(0));
        let whole = known.map(|(_, whole)| whole.clone()).unwrap_or_else(|| {
            let [_, room] = records.rooms(unit);
            let whole = if is_shared {
                let place = (region.at.first(), &unit.frame.rows * len);
                keep(unit, (region.elem, &room), place, |unit, to| {
                    self.transfer(unit, true, records, to)
                })
            } else {
                let whole = unit.buffer(region.elem, &room);
                self.transfer(unit, true, records, &whole);
                whole
            };
            self.whole.push((region.clone(), whole.clone()));
            whole
        });
        let own = &record.parts[*number];
        let spread = if own.is_scalar { Spread::Column } else { Spread::Block };
        let step = record.key.len.divide_exactly(&own.len).and_then(|step| step.as_constant());
        if let (Some(step), Some(first)) = (step, own.start.as_constant())
            && (own.is_scalar || own.step == step)
            && Pattern::new(step, first).is_some()
        {
            return unit.every((&whole, step), spread, [step, first]).into();
        }
        let offsets =
            Offsets::of_rows(unit.capacity(spread), &lens[*number], [len.clone(), int(own.step)]);
        let to = unit.register(region.elem, spread);
        unit.gather_by([&to.view, &whole], offsets, start, &unit.frame.count(spread));
        to.into()
    }

    /// Sets a part aside. With the last one, the records go out.
    pub fn store_part(&mut self, unit: &mut Unit, records: &Records, lanes: &Lanes) {
        let (Records { part, region, len, lens, .. }, [room, all]) = (records, records.rooms(unit));
        let known = self.unfinished.iter().position(|it| it.region.shift_from(region) == Some(0));
        let Unfinished { region, parts, count } = match known {
            Some(at) => self.unfinished.remove(at),
            None => Unfinished {
                parts: unit.buffer(region.elem, &all),
                region: region.clone(),
                count: 0,
            },
        };
        let place = Lanes { view: parts.from(&room * part.number as i64), ..lanes.clone() };
        unit.assign(&place, &lanes.clone().into());
        if count + 1 < lens.len() {
            return self.unfinished.push(Unfinished { region, parts, count: count + 1 });
        }
        let offsets = if part.record.joining == Some(Joining::TakingTurns)
            || part.record.has_only_scalars()
        {
            Offsets::of_rows(all.clone(), &int(lens.len() as i64), [int(1), room])
        } else {
            let (mut lane, mut cuts) = (int(0), Vec::new());
            for pair in lens.windows(2) {
                lane = lane + &pair[0];
                let (jump, per_row) = (&room - &pair[0], &pair[1] - &pair[0]);
                cuts.push(Cut { lane: lane.clone(), jump, per_row });
            }
            Offsets { cuts, ..Offsets::of_rows(all.clone(), len, [lens[0].clone(), int(1)]) }
        };
        let whole = unit.buffer(region.elem, &all);
        unit.gather_by([&whole, &parts], offsets, &int(0), &(&unit.frame.rows * len));
        self.transfer(unit, false, records, &whole);
    }

    pub fn has_stored_all(&self) -> bool {
        self.unfinished.is_empty()
    }

    fn transfer(&mut self, unit: &mut Unit, is_load: bool, records: &Records, local: &View) {
        let Records { part: Member { record, .. }, region, len, lens, .. } = records;
        // Beside rows, a batch is too small for its scalars to fill a piece.
        if !record.has_only_scalars() || unit.capacities.row.literal() == Some(0) {
            // A `Gather` takes as many elements as a piece has floats.
            unit.copied_bytes = unit.copied_bytes.max(record.room_factor() * Elem::F32.size());
        }
        if !record.has_only_scalars() {
            self.merged.push(Piece {
                parts: lens.clone(),
                bytes: region.elem.size(),
                is_plain: false,
            });
        }
        unit.k.transfer(is_load, local, region.first(), Pieces::one(&unit.frame.rows * len));
    }
}
