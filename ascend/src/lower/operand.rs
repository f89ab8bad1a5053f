//! What a value is while one trip of a stage runs.
//!
//! A trip covers a *frame* of rows by lanes. The rows are the programs of a batch, or neighbours
//! along an outer axis, and the lanes run along the last axis. A value takes only the room that it
//! needs: in `x * scale * w`, `x` is a block, each row's `scale` a column, and `w` a row.

use crate::describe::{Elem, Expr, Node, View, int};

#[derive(Clone)]
pub struct Frame {
    pub rows: Expr,
    pub lanes: Expr,
    /// Elements from one row of a block to the next.
    pub pitch: Expr,
    /// Where the rows are [packed](super::packed): the pitch at which each would start on a block.
    pub padded: Option<Expr>,
    /// The position of the first lane along its axis, which is a multiple of any block.
    pub start: Expr,
}

/// Along what a value may change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spread {
    Uniform,
    Column,
    Row,
    Block,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    /// Any float is a `float`, and any integer or bool an `int64_t`.
    Scalar(Expr, Elem),
    /// An integer that is a formula of the row and the lane.
    Position(Position),
    Vector(Lanes),
}

/// Bools are floats of 0 or 1, unless they are a mask, which has a bit for each lane.
#[derive(Clone, Debug, PartialEq)]
pub struct Lanes {
    pub view: View,
    pub spread: Spread,
    pub is_mask: bool,
}

/// `constant + base + per_row * r + per_lane * j`, plus a multiple of each listed vector.
#[derive(Clone, Debug, PartialEq)]
pub struct Position {
    pub constant: i64,
    pub base: Expr,
    pub per_row: Expr,
    pub per_lane: Expr,
    pub listed: Vec<(Lanes, Expr)>,
}

impl Frame {
    pub fn single() -> Self {
        Self::row(int(0), int(1))
    }

    pub fn row(start: Expr, lanes: Expr) -> Self {
        Self { rows: int(1), lanes, pitch: int(0), padded: None, start }
    }

    pub fn has_rows(&self) -> bool {
        self.rows.literal() != Some(1)
    }

    pub fn is_packed(&self) -> bool {
        self.padded.is_some()
    }

    /// With padded rows, if a value of this spread has rows.
    pub fn with_padding(&self, spread: Spread) -> Self {
        match self.padded.clone().filter(|_| spread == Spread::Block) {
            Some(pitch) => Self { pitch, padded: None, ..self.clone() },
            None => self.clone(),
        }
    }

    /// The lanes that an instruction takes, with the padding of a block's rows.
    pub fn count(&self, spread: Spread) -> Expr {
        match spread {
            Spread::Uniform | Spread::Column => self.rows.clone(),
            Spread::Row => self.lanes.clone(),
            Spread::Block => &self.rows * &self.pitch,
        }
    }

    /// Where row `r` and lane `j` lie in a vector.
    pub fn offset(&self, spread: Spread, [r, j]: [&Expr; 2]) -> Expr {
        match spread {
            Spread::Uniform | Spread::Column => r.clone(),
            Spread::Row => j.clone(),
            Spread::Block => r * &self.pitch + j,
        }
    }

    /// Where a packed block's first element lies if its rows and its lanes go in these directions.
    pub fn mirrored_start(&self, [by_row, by_lane]: [i64; 2]) -> Expr {
        (&self.rows - 1) * &self.lanes * i64::from(by_row < 0)
            + (&self.lanes - 1) * i64::from(by_lane < 0)
    }

    /// That of a value that changes along the whole frame.
    pub fn spread(&self) -> Spread {
        if self.has_rows() { Spread::Block } else { Spread::Row }
    }
}

impl Spread {
    fn of(by_row: bool, by_lane: bool) -> Self {
        [[Self::Uniform, Self::Row], [Self::Column, Self::Block]][usize::from(by_row)]
            [usize::from(by_lane)]
    }

    pub fn by_row(self) -> bool {
        matches!(self, Self::Column | Self::Block)
    }

    pub fn by_lane(self) -> bool {
        matches!(self, Self::Row | Self::Block)
    }

    pub fn join(self, other: Self) -> Self {
        Self::of(self.by_row() || other.by_row(), self.by_lane() || other.by_lane())
    }

    /// That of a vector for what `operands` give. One for scalars alone is a column.
    pub fn for_vector<'a>(operands: impl IntoIterator<Item = &'a Operand>) -> Self {
        match Self::of_all(operands) {
            Self::Uniform => Self::Column,
            spread => spread,
        }
    }

    pub fn of_all<'a>(operands: impl IntoIterator<Item = &'a Operand>) -> Self {
        operands.into_iter().fold(Self::Uniform, |all, each| all.join(each.spread()))
    }
}

impl Operand {
    pub fn float(value: f32) -> Self {
        Self::Scalar(value.into(), Elem::F32)
    }

    pub fn integer(value: impl Into<Expr>) -> Self {
        Self::Scalar(value.into(), Elem::I64)
    }

    pub fn spread(&self) -> Spread {
        match self {
            Self::Scalar(..) => Spread::Uniform,
            Self::Position(position) => position.spread(),
            Self::Vector(lanes) => lanes.spread,
        }
    }

    /// For an integer.
    pub fn position(&self) -> Position {
        match self {
            Self::Scalar(value, _) => value.clone().into(),
            Self::Position(position) => position.clone(),
            Self::Vector(lanes) => Position { listed: vec![(lanes.clone(), int(1))], ..0.into() },
        }
    }
}

impl From<Lanes> for Operand {
    fn from(lanes: Lanes) -> Self {
        Self::Vector(lanes)
    }
}

impl From<Position> for Operand {
    fn from(position: Position) -> Self {
        match position.spread() {
            Spread::Uniform => Self::integer(position.first()),
            _ => Self::Position(position),
        }
    }
}

impl From<i64> for Position {
    fn from(constant: i64) -> Self {
        Self { constant, base: int(0), per_row: int(0), per_lane: int(0), listed: Vec::new() }
    }
}

impl From<Expr> for Position {
    fn from(base: Expr) -> Self {
        match base.node() {
            Node::Int(constant) => (*constant).into(),
            _ => Self { base, ..0.into() },
        }
    }
}

impl Position {
    pub fn rows_from(first: Expr) -> Self {
        Self { per_row: int(1), ..first.into() }
    }

    pub fn lanes_from(first: Expr) -> Self {
        Self { per_lane: int(1), ..first.into() }
    }

    pub fn spread(&self) -> Spread {
        let [by_row, by_lane] = [&self.per_row, &self.per_lane].map(|it| it.literal() != Some(0));
        self.listed.iter().fold(Spread::of(by_row, by_lane), |all, (it, _)| all.join(it.spread))
    }

    pub fn plus(&self, other: &Self) -> Self {
        Self {
            constant: self.constant.wrapping_add(other.constant),
            base: &self.base + &other.base,
            per_row: &self.per_row + &other.per_row,
            per_lane: &self.per_lane + &other.per_lane,
            listed: [&self.listed[..], &other.listed].concat(),
        }
    }

    pub fn times(&self, factor: &Expr) -> Self {
        let (constant, base) = match factor.literal() {
            Some(factor) => (self.constant.wrapping_mul(factor), &self.base * factor),
            None => (0, self.first() * factor),
        };
        let listed = self.listed.iter().map(|(lanes, by)| (lanes.clone(), by * factor)).collect();
        let (per_row, per_lane) = (&self.per_row * factor, &self.per_lane * factor);
        Self { constant, base, per_row, per_lane, listed }
    }

    /// Its value at the first row and lane, without the listed part.
    pub fn first(&self) -> Expr {
        &self.base + self.constant
    }

    pub fn at(&self, frame: &Frame, [r, j]: [&Expr; 2]) -> Expr {
        let affine = self.first() + r * &self.per_row + j * &self.per_lane;
        self.listed.iter().fold(affine, |sum, (lanes, by)| {
            sum + lanes.view.get(frame.offset(lanes.spread, [r, j])).cast(Elem::I64) * by
        })
    }

    /// The step from lane to lane or, in a column, from row to row, if it is a literal.
    pub fn step(&self, spread: Spread) -> Option<i64> {
        let is_listed = |(lanes, _): &(Lanes, Expr)| lanes.spread.by_lane() || !spread.by_lane();
        let step = if spread.by_lane() { &self.per_lane } else { &self.per_row };
        step.literal().filter(|_| !self.listed.iter().any(is_listed))
    }
}
