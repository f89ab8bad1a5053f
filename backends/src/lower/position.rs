//! Positions along an axis, kept apart by what they depend on so that nothing is ever divided back.

use super::Lowering;
use crate::memory::prefix_mask;
use crate::packet::{Builder, Val};
use tilex_abi::DType;
use tilex_xir::analysis::Side;
use tilex_xir::ir::{IndexMap, Subscript};
use tilex_xir::sym::{Atom, Sym};

/// For program `p`, lane `l` of it and chunk `u`, with `L` local lanes:
/// `base + program_step * p + spread[p] + lane_step * (L * u + l)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Position {
    pub base: Val,
    pub program_step: Val,
    /// A vector, for what follows no rule.
    pub spread: Option<Val>,
    pub lane_step: Val,
    /// Whether all but the last term are multiples of `L`.
    pub is_aligned: bool,
}

/// What one pass through a loop's body covers.
#[derive(Clone, Copy)]
pub struct Trip {
    pub chunks: usize,
    /// In a tail: how many lanes of each program take part.
    pub count: Option<Val>,
    /// The side of a mask that the whole trip lies on, and the mask's value there.
    pub settled: Option<(Side, Val)>,
    /// Whether this is the unrolled loop, which does most of the work.
    pub is_main: bool,
    /// An `i64` with a bit for each of the stage's writes, set if it is aligned and streams.
    pub non_temporal: Option<Val>,
}

impl Trip {
    pub const SINGLE: Self =
        Self { chunks: 1, count: None, settled: None, is_main: false, non_temporal: None };
}

impl Position {
    /// The same everywhere.
    pub fn at(b: &mut Builder, base: Val) -> Self {
        Self { base, program_step: b.int(0), spread: None, lane_step: b.int(0), is_aligned: false }
    }

    /// The consecutive elements from `base`, which is a multiple of the local lanes.
    pub fn chunk(b: &mut Builder, base: Val) -> Self {
        Self { lane_step: b.int(1), is_aligned: true, ..Self::at(b, base) }
    }

    /// `self + other * scale`, for a scalar `scale`.
    pub fn add_scaled(self, b: &mut Builder, other: Self, scale: Val) -> Self {
        let scaled = other.spread.map(|spread| b.mul(spread, scale));
        Self {
            base: b.mul_add(other.base, scale, self.base),
            program_step: b.mul_add(other.program_step, scale, self.program_step),
            spread: self.spread.into_iter().chain(scaled).reduce(|a, c| b.add(a, c)),
            lane_step: b.mul_add(other.lane_step, scale, self.lane_step),
            is_aligned: self.is_aligned && other.is_aligned,
        }
    }
}

impl Lowering<'_> {
    pub(super) fn position(&mut self, sym: &Sym) -> Position {
        let b = &mut self.b;
        let zero = b.int(0);
        let mut position = Position::at(b, zero);
        for term in sym.terms() {
            let counter = self.programs.counter.and_then(|(counter, place)| {
                Some((term.atoms.iter().position(|atom| *atom == Atom::Value(counter))?, place))
            });
            let mut scale = b.int(term.coefficient as i64);
            for (index, atom) in term.atoms.iter().enumerate() {
                if counter.is_none_or(|(skipped, _)| skipped != index) {
                    let factor = self.frame.atom(b, atom);
                    scale = b.mul(factor, scale);
                }
            }
            let one = b.int(1);
            position = match counter {
                Some((_, place)) if b.lanes(scale) == 1 => position.add_scaled(b, place, scale),
                _ => {
                    let term = counter.map_or(scale, |(index, _)| {
                        let counter = self.frame.atom(b, &term.atoms[index]);
                        b.mul(scale, counter)
                    });
                    let part = Position::of(b, term);
                    position.add_scaled(b, part, one)
                }
            };
        }
        let is_aligned = sym.divide_exactly(&(self.packet.local_lanes as i64).into()).is_some();
        Position { is_aligned, ..position }
    }

    /// Evaluates `map` where the loops stand at `index`.
    pub(super) fn locate(&mut self, map: &IndexMap, index: &[Position]) -> Vec<Position> {
        let locate =
            |(subscript, counter): (&Subscript, &Option<usize>)| match (subscript, *counter) {
                (Subscript::Range { start, step, .. }, Some(counter)) => {
                    let (start, step) = (self.position(start), self.frame.sym(&mut self.b, step));
                    start.add_scaled(&mut self.b, index[counter], step)
                }
                _ => self.position(subscript.start()),
            };
        map.at.iter().zip(&map.loops).map(locate).collect()
    }

    /// A position at lane 0 of each program in the chunk: a scalar if they all agree.
    pub(super) fn by_program(&mut self, position: Position, chunk: usize) -> Val {
        let b = &mut self.b;
        let mut total =
            b.mul_add(position.lane_step, (chunk * self.packet.local_lanes) as i64, position.base);
        if !b.is(position.program_step, 0) {
            total = b.mul_add(
                self.programs.offset_lanes.expect("a packet of programs"),
                position.program_step,
                total,
            );
        }
        position.spread.map_or(total, |spread| b.add(total, spread))
    }

    /// A position in every lane of the chunk. Lanes past a tail's end repeat the last one before it.
    pub(super) fn by_lane(&mut self, position: Position, chunk: usize, trip: Trip) -> Val {
        let first = self.by_program(position, chunk);
        let (b, lanes) = (&mut self.b, self.packet.local_lanes);
        if b.is(position.lane_step, 0) || lanes == 1 {
            return first;
        }
        let mut places = b.sequence(DType::I64, self.packet.width, |lane| lane % lanes);
        if let Some(count) = trip.count {
            let last = b.sub(count, 1);
            places = b.min(places, last);
        }
        b.mul_add(places, position.lane_step, first)
    }

    /// Whether it is the same for all programs, and each lane has the next position.
    pub(super) fn is_consecutive(&self, at: Position) -> bool {
        self.packet.local_lanes > 1
            && at.spread.is_none()
            && self.b.is(at.lane_step, 1)
            && self.b.is(at.program_step, 0)
    }

    /// The lanes that take part in a tail.
    pub(super) fn tail_mask(&mut self, trip: Trip) -> Option<Val> {
        trip.count.map(|count| {
            prefix_mask(&mut self.b, count, self.packet.local_lanes, self.packet.width)
        })
    }
}

impl Position {
    /// A scalar, or a vector that is the same in all lanes of a program.
    pub fn of(b: &mut Builder, val: Val) -> Self {
        if b.lanes(val) == 1 {
            return Self::at(b, val);
        }
        let zero = b.int(0);
        Self { spread: Some(val), ..Self::at(b, zero) }
    }
}
