//! Slices and elements that together make up what each program has of a tensor, as `x[r, :H]` and `x[r, H:]` do, or
//! the four corners in `box[r, 0]` to `box[r, 3]`. A batch moves such *records* whole, as one piece, and takes them
//! apart or joins them in UB.

use super::Layout;
use crate::Analysed;
use crate::schedule::{Access, Place, Schedule, Sink, Step};
use tilex_xir::analysis::Facts;
use tilex_xir::ir::{Op, Param, Subscript};
use tilex_xir::sym::{Atom, PairOp, Sym};

const MOST_PARTS: usize = 16;
/// A record is loaded whole though so few of its elements are not wanted. Rounding up a piece costs more.
const MOST_SKIPPED: i64 = 8;

#[derive(Clone, Debug)]
pub struct Record {
    pub key: Key,
    /// Those that are stored are in order of position.
    pub parts: Vec<Part>,
    /// How the parts go out, once all are there. With none, they are loaded.
    pub joining: Option<Joining>,
}

/// What the parts of a record share.
#[derive(Clone, Debug, PartialEq)]
pub struct Key {
    pub tensor: Param,
    /// What picks a program's record. The last is the first of `rows` positions on its axis.
    pub prefix: Vec<Subscript>,
    pub rows: i64,
    pub len: Sym,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    pub at: Vec<Subscript>,
    /// Which of the record's `rows` it is in.
    pub row: i64,
    /// In elements of the record.
    pub start: Sym,
    pub step: i64,
    pub len: Sym,
    pub is_scalar: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Joining {
    SideBySide,
    /// As in `x[0::2]` and `x[1::2]`.
    TakingTurns,
}

impl Record {
    pub fn has_only_scalars(&self) -> bool {
        self.parts.iter().all(|part| part.is_scalar)
    }

    /// At most how many times as long it is as a batch's longest row, or as one element if it has only scalars.
    pub fn room_factor(&self) -> i64 {
        let skipped = (&self.key.len - &covered(self.parts.iter())).as_constant();
        let skipped = skipped.map_or(MOST_SKIPPED, |skipped| skipped.max(0));
        self.parts.len() as i64 + if self.has_only_scalars() { skipped } else { skipped.min(1) }
    }
}

fn covered<'a>(parts: impl Iterator<Item = &'a Part>) -> Sym {
    parts.fold(0.into(), |all, part| all + &part.len)
}

/// The record that `at` is a part of, if a step of this `shape` takes it as it lies.
fn part(problem: &Analysed, tensor: Param, at: &[Subscript], shape: &[Sym]) -> Option<(Key, Part)> {
    let (facts, ty) = (&problem.facts, &problem.kernel[tensor].ty);
    let axis = at.iter().rposition(|subscript| !subscript.is_static())?;
    let (Subscript::Point(position), own) = (&at[axis], Subscript::shape(at)) else { return None };
    let is_scalar = own.is_empty();
    if !matches!(ty.dtype.size(), 2 | 4)
        || !Subscript::shape(&at[..axis]).is_empty()
        || !is_scalar && own != shape
    {
        return None;
    }

    // In `x[2 * r]` and `x[2 * r + 1]`, a record has two rows.
    let (position, mut first) = (facts.expand(position), None);
    position.for_each_value(&mut |value| first = first.or(Some(value)));
    let (rows, rest) = position.split(&Atom::Value(first?));
    let rows = rows.as_constant().filter(|rows| (1..=MOST_PARTS as i64).contains(rows))?;
    let row = if rows == 1 { 0 } else { rest.as_constant()?.rem_euclid(rows) };
    let first = position - row;
    // The first part to be loaded brings the others' rows, before their checks.
    let is_inside = |row| facts.is_below(&(&first + row), &ty.shape[axis]);
    if rows > 1 && !(is_inside(0) && is_inside(rows - 1)) {
        return None;
    }

    let stride = Sym::product(&ty.shape[axis + 1..]);
    let (start, step) = Subscript::flatten(&at[axis + 1..], &ty.shape[axis + 1..]);
    let (start, step) = (start + &(&stride * row), step.as_constant().filter(|&step| step > 0)?);
    let prefix = [&at[..axis], &[Subscript::Point(first)]].concat();
    let len = own.first().cloned().unwrap_or(1.into());
    let key = Key { tensor, prefix, rows, len: stride * rows };
    Some((key, Part { at: at.to_vec(), row, start, step, len, is_scalar }))
}

/// `sym` without the clamps that do nothing where no part is empty, as none in a batch is. With an open `N`, `x[64:]` has
/// `max(0, N - 64)` elements. If that is 1 or more, `x[:64]` has 64.
fn unclamped(facts: &Facts, parts: &[Part], sym: &Sym) -> Sym {
    let inner = |part: &Part| match part.len.as_atom() {
        Some(Atom::Pair(PairOp::Max, pair)) if pair[0].is(0) => Some(pair[1].clone()),
        _ => None,
    };
    let positive = Vec::from_iter(parts.iter().filter_map(inner));
    let is_at_most =
        |a: &Sym, b: &Sym| positive.iter().any(|len| facts.is_at_most(&(a + len - 1), b));
    sym.substitute(&mut |atom| {
        let Atom::Pair(op @ (PairOp::Min | PairOp::Max), pair) = atom else { return None };
        let least = (0..2).find(|&at| is_at_most(&pair[at], &pair[1 - at]))?;
        Some(pair[least ^ usize::from(*op == PairOp::Max)].clone())
    })
}

/// The `parts` in order, if they fill a record of `len` and do not overlap.
fn in_order(facts: &Facts, parts: &[Part], len: &Sym) -> Option<(Joining, Vec<Part>)> {
    let takes_turns = |part: &Part| (part.step, &part.len) == (parts.len() as i64, &parts[0].len);
    let joining = match parts.iter().all(|part| part.step == 1) {
        true => Joining::SideBySide,
        false => parts.iter().all(takes_turns).then_some(Joining::TakingTurns)?,
    };
    let is_equal =
        |a: &Sym, b: &Sym| facts.is_equal(&unclamped(facts, parts, a), &unclamped(facts, parts, b));
    let (mut left, mut ordered) = (parts.to_vec(), Vec::new());
    while !left.is_empty() {
        let next = match joining {
            Joining::SideBySide => covered(ordered.iter()),
            Joining::TakingTurns => (ordered.len() as i64).into(),
        };
        ordered.push(left.remove(left.iter().position(|part| is_equal(&part.start, &next))?));
    }
    is_equal(&covered(ordered.iter()), len).then_some((joining, ordered))
}

/// One access of a tensor by a program.
struct Touch {
    tensor: Param,
    part: Option<(Key, Part)>,
    is_store: bool,
}

/// In the order of a schedule that has no loop or branch.
fn touches(problem: &Analysed, schedule: &Schedule) -> Vec<Touch> {
    let mut touches = Vec::new();
    for step in &schedule.steps {
        let (footprint, shape, sinks) = match step {
            Step::Scalar { footprint, .. } => (footprint, &[][..], &[][..]),
            Step::Stage(stage) => (&stage.footprint, &stage.shape[..], &stage.sinks[..]),
            _ => unreachable!("a batch has no loop, branch or product"),
        };
        for Access { place, map, .. } in &footprint.reads {
            let &Place::Tensor(tensor) = place else { continue };
            let part = part(problem, tensor, &map.at, shape).filter(|_| !map.is_gathered(None));
            touches.push(Touch { tensor, part, is_store: false });
        }
        for sink in sinks {
            if let &Sink::Store(inst) = sink
                && let Op::Store { tensor, at, .. } = &problem.kernel[inst].op
            {
                let part = part(problem, *tensor, at, shape);
                let part = part.filter(|(_, part)| part.is_scalar == shape.is_empty());
                touches.push(Touch { tensor: *tensor, part, is_store: true });
            }
        }
    }
    touches
}

/// Whether each of the `touches` is of one of the `parts` that none before it has stored. The stores can then wait.
fn touch_only_unstored(touches: &[&Touch], key: &Key, parts: &[Part]) -> bool {
    let mut unstored = Vec::from_iter(parts);
    for touch in touches {
        match &touch.part {
            Some((its, part)) if its == key && unstored.contains(&part) => {
                unstored.retain(|each| !touch.is_store || *each != part)
            }
            _ => return false,
        }
    }
    true
}

/// Those of a schedule that can be batched. Where rows are padded, only scalars make records.
pub fn records(problem: &Analysed, schedule: &Schedule, layout: Layout) -> Vec<Record> {
    let (facts, touches) = (&problem.facts, touches(problem, schedule));
    let mut groups: Vec<((&Key, bool), Vec<Part>)> = Vec::new();
    for Touch { part, is_store, .. } in &touches {
        let Some((key, part)) = part else { continue };
        match groups.iter_mut().find(|(known, _)| *known == (key, *is_store)) {
            Some((_, parts)) if !is_store && parts.contains(part) => {}
            Some((_, parts)) => parts.push(part.clone()),
            None => groups.push(((key, *is_store), vec![part.clone()])),
        }
    }
    let record = |((key, is_store), parts): ((&Key, bool), Vec<Part>)| {
        if parts.len() > MOST_PARTS || parts.iter().any(|part| facts.is_equal(&part.len, &key.len))
        {
            return None;
        }
        let own = Vec::from_iter(touches.iter().filter(|touch| touch.tensor == key.tensor));
        let Some(first_store) = own.iter().position(|touch| touch.is_store) else {
            let skipped = unclamped(facts, &parts, &(&key.len - &covered(parts.iter())));
            let is_wanted = facts.is_at_most(&skipped, &MOST_SKIPPED.into());
            return is_wanted.then(|| Record { key: key.clone(), parts, joining: None });
        };
        let (joining, parts) = in_order(facts, &parts, &key.len)?;
        // A copy in UB serves until something is stored, or after that for the parts that have not been.
        let later = &own[first_store..];
        let is_safe = !is_store && later.iter().all(|it| it.is_store)
            || touch_only_unstored(later, key, &parts);
        is_safe.then(|| Record { key: key.clone(), parts, joining: is_store.then_some(joining) })
    };
    let suits = |record: &Record| layout == Layout::Packed || record.has_only_scalars();
    groups.into_iter().filter_map(record).filter(suits).collect()
}
