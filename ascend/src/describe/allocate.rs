//! Lays a kernel's buffers out in UB, by coalescing copies and then colouring live intervals.
//!
//! Buffers of one size share a slot where their intervals do not meet. An instruction may write over
//! a source that dies there, so `y = exp(x * 2) + 1` runs in the one slot that `x` was loaded into.

use super::{Buffer, Instruction, Pipe, Slot, Statement, Vector, View, int};
use std::sync::Arc;

pub fn allocate(body: &mut Vec<Statement>, buffers: &[Arc<Buffer>]) -> Vec<Slot> {
    let mut uses = vec![0; buffers.len()];
    body.iter().for_each(|each| touches(each, &mut |view| uses[view.buffer.number] += 1));
    coalesce(body, 0, &uses);

    let mut survey = Survey { lives: vec![None; buffers.len()], loops: Vec::new(), now: 0 };
    survey.block(body);
    let mut lives: Vec<_> = buffers
        .iter()
        .zip(survey.lives)
        .filter_map(|(buffer, life)| Some((buffer, life?)))
        .collect();
    lives.sort_by_key(|(_, life)| (!life.alternates, life.start));

    let mut slots: Vec<(Slot, Vec<Life>)> = Vec::new();
    for (buffer, life) in lives {
        let suits = |(slot, taken): &&mut (Slot, Vec<Life>)| {
            slot.buffer.bytes == buffer.bytes
                && if slot.alternates { life.is_within_a_turn } else { !life.alternates }
                && taken.iter().all(|other| other.end < life.start || life.end < other.start)
        };
        match slots.iter_mut().find(suits) {
            Some((slot, taken)) => {
                let home = View { buffer: slot.buffer.clone(), elem: buffer.elem, offset: int(0) };
                buffer.alias.set(home).expect("it has storage of its own so far");
                taken.push(life);
            }
            None => {
                let slot = Slot { buffer: buffer.clone(), alternates: life.alternates };
                slots.push((slot, vec![life]));
            }
        }
    }
    slots.sort_by_key(|(slot, _)| slot.buffer.number);
    slots.into_iter().map(|(slot, _)| slot).collect()
}

/// At any depth.
fn touches<'a>(statement: &'a Statement, visit: &mut dyn FnMut(&'a View)) {
    statement.walk(&mut |each| each.touches(&mut |view, _, _| visit(view)));
}

/// The one instruction that a statement runs, perhaps on several parts of its operands.
fn only_instruction(statement: &Statement) -> Option<&Instruction> {
    let (mut found, mut others) = (None, 0);
    statement.walk(&mut |each| match each {
        Statement::Vector(instruction) if found.is_none() => found = Some(instruction),
        _ => each.touches(&mut |_, _, _| others += 1),
    });
    found.filter(|_| {
        others == 0 && matches!(statement, Statement::Vector(_) | Statement::Disjoint(_))
    })
}

/// Where a value is made once and copied whole, makes it in the copy's destination instead, and reads it
/// from there. A copy of a part must be in a `Disjoint`.
fn coalesce(block: &mut Vec<Statement>, depth: usize, uses: &[usize]) {
    let mut at = 0;
    while at < block.len() {
        let inner = depth + usize::from(matches!(block[at], Statement::Loop { .. }));
        block[at].blocks_mut().into_iter().for_each(|each| coalesce(each, inner, uses));
        if let Statement::Vector(Instruction { op: Vector::DataCopy, to, sources, .. }) = &block[at]
            && sources[0].buffer.depth == depth
            && can_coalesce([&block[..at], &block[at + 1..]], to, &sources[0], uses)
        {
            sources[0].buffer.alias.set(to.clone()).expect("it has storage of its own so far");
            block.remove(at);
        } else {
            at += 1;
        }
    }
}

fn can_coalesce(
    [before, after]: [&[Statement]; 2],
    to: &View,
    from: &View,
    uses: &[usize],
) -> bool {
    let count = |statement, of: &View| {
        let (mut count, of) = (0, of.resolved().buffer);
        touches(statement, &mut |view| count += usize::from(view.resolved().buffer == of));
        count
    };
    let Some(first) = before.iter().position(|each| count(each, from) > 0) else { return false };
    let is_in_place = only_instruction(&before[first]).is_some_and(|instruction| {
        let is_safe = |(at, source): (usize, &View)| {
            source.resolved().buffer != to.resolved().buffer
                || source == to && instruction.may_replace(at)
        };
        instruction.to == *from && instruction.sources.iter().enumerate().all(is_safe)
    });
    let after = &after[..after.iter().rposition(|it| count(it, from) > 0).map_or(0, |at| at + 1)];
    let local: usize = before[first..].iter().chain(after).map(|each| count(each, from)).sum();
    // A later write may cover more than the copy does, as an accumulator's do before it is folded.
    !is_written(&before[first + 1..], from)
        && !is_written(after, from)
        && !is_written(after, to)
        && from.offset.literal() == Some(0)
        && from.elem.size() == from.buffer.elem.size()
        && from.buffer.alias.get().is_none()
        && local + 1 == uses[from.buffer.number]
        && before[first + usize::from(is_in_place)..].iter().all(|each| count(each, to) == 0)
}

fn is_written(statements: &[Statement], view: &View) -> bool {
    let (mut found, buffer) = (false, view.resolved().buffer);
    for statement in statements {
        statement.walk(&mut |each| {
            each.touches(&mut |view, _, writes| {
                found |= writes && view.resolved().buffer == buffer
            });
        });
    }
    found
}

/// A statement reads at one point in time, and writes at the next.
#[derive(Clone, Copy)]
struct Life {
    start: usize,
    end: usize,
    /// Whether it lasts for one trip of an alternating loop, and whether a copy touches it there.
    is_within_a_turn: bool,
    alternates: bool,
}

#[derive(Clone, Copy)]
struct Span {
    start: usize,
    end: usize,
    alternates: bool,
}

struct Survey {
    lives: Vec<Option<Life>>,
    /// Those around the present statement.
    loops: Vec<Span>,
    now: usize,
}

impl Survey {
    fn block(&mut self, block: &[Statement]) {
        for statement in block {
            self.now += 2;
            match statement {
                Statement::Loop { alternates, body, .. } => {
                    let (start, end) = (self.now, self.now + duration(body) + 1);
                    self.loops.push(Span { start, end, alternates: *alternates });
                    statement.touches(&mut |view, pipe, _| self.note(view, pipe, [start, end]));
                    self.block(body);
                    self.loops.pop();
                }
                Statement::If { then, otherwise, .. } => {
                    let now = self.now;
                    statement.touches(&mut |view, pipe, _| self.note(view, pipe, [now, now]));
                    [then, otherwise].into_iter().for_each(|branch| self.block(branch));
                }
                _ => self.simple(statement),
            }
        }
    }

    fn simple(&mut self, statement: &Statement) {
        let (reads, writes) = (self.now, self.now + 1);
        let Some(instruction @ Instruction { op, to, sources, .. }) = only_instruction(statement)
        else {
            return statement.walk(&mut |each| {
                each.touches(&mut |view, pipe, _| self.note(view, pipe, [reads, writes]));
            });
        };
        statement.walk(&mut |each| {
            each.touches(&mut |view, pipe, _| {
                if pipe == Pipe::S {
                    self.note(view, pipe, [reads, writes]);
                }
            });
        });
        for (at, source) in sources.iter().enumerate() {
            let is_replaced =
                instruction.may_replace(at) && source.resolved().offset == to.resolved().offset;
            self.note(source, Pipe::V, [reads, if is_replaced { reads } else { writes }]);
        }
        // The scalar pipe starts a `CreateVecIndex`, unseen by the flags, so it needs a fresh slot.
        self.note(to, Pipe::V, [if *op == Vector::CreateVecIndex { 0 } else { writes }, writes]);
    }

    fn note(&mut self, view: &View, pipe: Pipe, [mut start, mut end]: [usize; 2]) {
        let buffer = view.resolved().buffer;
        let (around, within) = self.loops.split_at(buffer.depth.min(self.loops.len()));
        if let Some(outermost) = within.first() {
            (start, end) = (start.min(outermost.start), end.max(outermost.end));
        }
        let is_within_a_turn = around.iter().any(|each| each.alternates);
        // With slots of their own, loads can run ahead of the arithmetic, and stores behind it.
        match (pipe, around.last()) {
            (Pipe::Mte2, Some(trip)) if is_within_a_turn => start = trip.start,
            (Pipe::Mte3, Some(trip)) if is_within_a_turn => end = trip.end,
            _ => {}
        }
        let alternates = is_within_a_turn && matches!(pipe, Pipe::Mte2 | Pipe::Mte3);
        let new = Life { start, end, is_within_a_turn, alternates };
        let life = self.lives[buffer.number].get_or_insert(new);
        (life.start, life.end) = (life.start.min(start), life.end.max(end));
        life.alternates |= alternates;
    }
}

fn duration(block: &[Statement]) -> usize {
    let of = |statement: &Statement| match statement {
        Statement::Disjoint(_) => 2,
        _ => 2 + statement.blocks().into_iter().map(|inner| duration(inner)).sum::<usize>(),
    };
    block.iter().map(of).sum()
}
