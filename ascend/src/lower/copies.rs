//! Copies between GM and a frame's registers.
//!
//! A copy moves only runs of neighbours. So `x[0::2]` and `x[1::2]` come in as one span that `Gather`s
//! take apart, and go out as one that a `Gather` has woven. Anything else goes element by element.
//!
//! A [packed](super::packed) batch moves as one piece if it has whole rows, or all the parts of them. Its other copies
//! go through padded rows.

use super::memory::{Home, Memory};
use super::operand::{Frame, Lanes, Operand, Position, Spread};
use super::packed::Offsets;
use super::siblings::Part;
use super::unit::{LANES, Unit, scalar_elem, widened};
use crate::describe::{Control, Elem, Expr, Node, Pieces, Tensor, Vector, View, int};
use tilex_abi::DType;
use tilex_planner::npu::Piece;

/// With a longer step, a span holds too little of what is wanted.
pub const MOST_STEP: i64 = 8;

/// What the copies of a kernel share.
#[derive(Default)]
pub struct Copies {
    /// For each row of a packed batch or a group: the pieces that it would otherwise be.
    pub merged: Vec<Piece<Expr>>,
    /// Offsets for weaving, by the step and the size of an element.
    tables: Vec<([i64; 2], View)>,
    /// Those that this trip has loaded, by where they start.
    spans: Vec<(Tensor, Position, View)>,
}

pub struct Store {
    pub region: Region,
    /// With the tensor's type, and the frame's whole spread.
    pub lanes: Lanes,
    /// In a packed batch: the whole rows, if it is a part of them.
    pub part: Option<(Region, Part)>,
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

    /// Whether rows of `len` follow each other with no gap.
    pub fn is_flat(&self, len: &Expr) -> bool {
        self.are_rows_apart && self.at.step(Spread::Block) == Some(1) && self.at.per_row == *len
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
        let step = region.at.step(spread);
        let lanes = if unit.frame.is_packed() && region.is_flat(&unit.frame.lanes) {
            let to = unit.register(elem, spread);
            self.flat(unit, true, region, (&to.view, 1));
            to
        } else if step == Some(1) || region.gathered_step(spread).filter(is_own).is_some() {
            let outer = pad(unit, spread);
            let lanes = match step {
                Some(step @ (..=0 | 2..)) => self.pick_from_span(unit, region, step, siblings),
                _ => {
                    let to = unit.register(elem, spread);
                    dense(unit, true, region, &to);
                    to
                }
            };
            let lanes = in_layout_of(unit, &outer, &lanes);
            unit.frame = outer;
            lanes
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

    /// Takes a part from whole `rows`, which come in once for all their parts.
    pub fn load_part(&mut self, unit: &mut Unit, rows: &Region, part: Part) -> Operand {
        let (len, block) = (unit.frame.lanes.clone(), unit.capacities.block.clone());
        let whole = self.span(rows).unwrap_or_else(|| {
            let whole = unit.buffer(rows.elem, &((&block + LANES) * part.count));
            self.flat(unit, true, rows, (&whole, part.count));
            self.spans.push((rows.tensor, rows.at.clone(), whole.clone()));
            whole
        });
        let (step, base) =
            if part.takes_turns { (part.count, int(part.number)) } else { (1, &len * part.number) };
        let offsets = Offsets::of_rows(block, &len, [&len * part.count, int(step)]);
        let to = unit.register(rows.elem, Spread::Block);
        unit.gather_by([&to.view, &whole], offsets, &base, &unit.frame.count(Spread::Block));
        to.into()
    }

    /// In order. Neighbours that together fill their span go as one.
    pub fn store_all(&mut self, unit: &mut Unit, mut stores: &[Store]) {
        while let [first, ..] = stores {
            let (region, spread) = (&first.region, first.lanes.spread);
            let mut taken = 1;
            if let Some((rows, part, parts)) = whole_rows(stores) {
                self.store_parts(unit, rows, part, &parts);
                taken = parts.len();
            } else if unit.frame.is_packed() && region.is_flat(&unit.frame.lanes) {
                self.flat(unit, false, region, (&first.lanes.view, 1));
            } else if let Some((lowest, parts)) = span_of(stores) {
                padded(unit, &parts, |unit, parts| self.weave(unit, lowest, parts));
                taken = parts.len();
            } else if spread == Spread::Column && !unit.frame.has_rows()
                || region.at.step(spread) == Some(1)
            {
                padded(unit, &[&first.lanes], |unit, all| dense(unit, false, region, &all[0]));
            } else if region.gathered_step(spread) == Some(-1) {
                padded(unit, &[&first.lanes], |unit, all| {
                    let start = region.shifted(int(1) - &unit.frame.lanes);
                    let start = Region { at: Position { per_lane: int(1), ..start.at }, ..start };
                    let reversed = gather_rows(unit, (&all[0].view, 1), spread, -1, 0);
                    dense(unit, false, &start, &reversed);
                });
            } else {
                by_elements(unit, false, region, &first.lanes);
            }
            stores = &stores[taken..];
        }
    }

    fn store_parts(&mut self, unit: &mut Unit, rows: &Region, part: Part, parts: &[&Lanes]) {
        let (len, count) = (unit.frame.lanes.clone(), part.count);
        let (joined, room) = side_by_side(unit, parts.iter().copied());
        let (whole, all) = (unit.buffer(rows.elem, &(&room * count)), &room * count);
        let offsets = match part.takes_turns {
            true => Offsets::of_rows(all, &int(count), [int(1), room]),
            // From part to part, and back to the first for the next row.
            false => {
                let jumps = vec![[len.clone(), &room - &len], [&len * count, &len - &all]];
                Offsets { count: all, step: int(1), jumps }
            }
        };
        let elements = unit.frame.count(Spread::Block) * count;
        unit.gather_by([&whole, &joined], offsets, &int(0), &elements);
        self.flat(unit, false, rows, (&whole, count));
    }

    /// Moves a packed batch as one piece. Each row has so many `parts`.
    fn flat(
        &mut self,
        unit: &mut Unit,
        is_load: bool,
        rows: &Region,
        (local, parts): (&View, i64),
    ) {
        let (bytes, len) = (rows.elem.size(), unit.frame.lanes.clone());
        self.merged.push(Piece { bytes, len, parts, is_load });
        unit.copied_bytes = unit.copied_bytes.max(parts * bytes.max(4));
        let global = rows.tensor.at(rows.elem, rows.at.first());
        let pieces = Pieces::one(unit.frame.count(Spread::Block) * parts);
        if is_load {
            unit.k.load(local, global, pieces)
        } else {
            unit.k.store(global, local, pieces)
        }
    }

    fn span(&self, start: &Region) -> Option<View> {
        let mut spans = self.spans.iter();
        let known = spans.find(|(tensor, at, _)| *tensor == start.tensor && *at == start.at);
        known.map(|(.., span)| span.clone())
    }

    /// Stores a part to each position between one of `region` and the next.
    fn weave(&mut self, unit: &mut Unit, region: &Region, parts: &[Lanes]) {
        let (step, elem, spread) = (parts.len() as i64, region.elem, parts[0].spread);
        let Frame { rows, lanes, pitch, .. } = unit.frame.clone();
        let (joined, room) = side_by_side(unit, parts.iter());
        let (woven, key) = (unit.buffer(elem, &(&room * step)), [step, elem.size()]);
        if self.tables.iter().all(|(other, _)| *other != key) {
            unit.at_start(|unit| {
                let len = &unit.capacities.row * step;
                let table = unit.buffer(Elem::I32, &len);
                unit.each("j", 0, len, |unit, j| {
                    let offset = (j % step * &room + j / step) * elem.size();
                    unit.k.assign(&table.get(j), offset.cast(Elem::I32));
                });
                self.tables.push((key, table));
            });
        }
        let (_, table) = self.tables.iter().find(|(other, _)| *other == key).expect("it is made");
        unit.disjoint(|unit| {
            unit.each("r", 0, rows, |unit, r| {
                let (to, base) = (woven.from(r * &pitch * step), r * &pitch * elem.size());
                unit.k.gather(&to, [&joined, table], base, &(&lanes * step));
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
        let span = self.span(&start).unwrap_or_else(|| {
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
}

/// Loads a row, unless this load's last one was the same.
pub fn load_kept(unit: &mut Unit, row: &Region) -> Operand {
    let mut kept = None;
    unit.at_start(|unit| {
        let held = ["heldAt", "heldLanes"].map(|stem| {
            let name = unit.name(stem);
            unit.k.variable(&name, 0)
        });
        kept = Some((held, unit.register(row.elem, Spread::Row)));
    });
    let ([at, len], lanes) = kept.expect("it has been made");
    let (first, wanted) = (row.at.first(), unit.frame.lanes.clone());
    unit.when(at.differs(&first).or(len.differs(&wanted)), |unit| {
        dense(unit, true, row, &lanes);
        unit.k.assign(&at, first);
        unit.k.assign(&len, wanted);
    });
    lanes.into()
}

/// The first stores, if they are all the parts of whole rows.
fn whole_rows(stores: &[Store]) -> Option<(&Region, Part, Vec<&Lanes>)> {
    let (rows, part) = stores[0].part.as_ref()?;
    let group = stores.get(..part.count as usize)?;
    let numbered = |number| {
        let is_it = |(its, own): &(Region, Part)| {
            its.shift_from(rows) == Some(0)
                && (own.number, own.count, own.takes_turns)
                    == (number, part.count, part.takes_turns)
        };
        Some(&group.iter().find(|each| each.part.as_ref().is_some_and(is_it))?.lanes)
    };
    Some((rows, *part, (0..part.count).map(numbered).collect::<Option<_>>()?))
}

/// The first stores from the lowest up, if they take turns to fill a span.
fn span_of(stores: &[Store]) -> Option<(&Region, Vec<&Lanes>)> {
    let step = stores[0].region.gathered_step(stores[0].lanes.spread)?;
    let group = stores.get(..usize::try_from(step).ok()?)?;
    let lowest = &group.iter().min_by_key(|each| each.region.at.constant)?.region;
    let at = |shift| {
        Some(&group.iter().find(|each| each.region.shift_from(lowest) == Some(shift))?.lanes)
    };
    Some((lowest, (0..step).map(at).collect::<Option<_>>()?))
}

/// One buffer with all the parts, and the elements from one to the next.
fn side_by_side<'a>(
    unit: &mut Unit,
    parts: impl ExactSizeIterator<Item = &'a Lanes>,
) -> (View, Expr) {
    let (room, mut parts) = (&unit.capacities.block + LANES, parts.peekable());
    let elem = parts.peek().expect("there are parts").view.elem;
    let joined = unit.buffer(elem, &(&room * parts.len() as i64));
    for (at, part) in (0..).zip(parts) {
        unit.assign(&Lanes { view: joined.from(&room * at), ..part.clone() }, &part.clone().into());
    }
    (joined, room)
}

/// Gives the frame padded rows, if a value of this spread has rows. Returns the frame that it was.
fn pad(unit: &mut Unit, spread: Spread) -> Frame {
    let outer = unit.frame.clone();
    if let Some(pitch) = unit.frame.padded.take_if(|_| spread == Spread::Block) {
        unit.frame.pitch = pitch;
    }
    outer
}

/// A value of the present frame, as `frame` lays it out.
fn in_layout_of(unit: &mut Unit, frame: &Frame, lanes: &Lanes) -> Lanes {
    if frame.pitch == unit.frame.pitch {
        lanes.clone()
    } else {
        unit.repitched(lanes, &frame.pitch)
    }
}

/// Runs `store` on `values` in a frame with padded rows.
fn padded(unit: &mut Unit, values: &[&Lanes], store: impl FnOnce(&mut Unit, &[Lanes])) {
    let outer = pad(unit, values[0].spread);
    let inner = std::mem::replace(&mut unit.frame, outer.clone());
    let values = Vec::from_iter(values.iter().map(|each| in_layout_of(unit, &inner, each)));
    unit.frame = inner;
    store(unit, &values);
    unit.frame = outer;
}

fn dense(unit: &mut Unit, is_load: bool, region: &Region, lanes: &Lanes) {
    let len = if lanes.spread.by_lane() { &unit.frame.lanes } else { &unit.frame.rows }.clone();
    transfer(unit, is_load, region, (&lanes.view, lanes.spread), (len, 1));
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
