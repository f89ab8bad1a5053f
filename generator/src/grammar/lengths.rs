//! The lengths of axes, and the slices that lead from one to another.

use crate::random::Random;
use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Length {
    Fixed(usize),
    Dim(&'static str),
    /// `2 * dim`.
    Double(&'static str),
    /// `dim + 2`.
    Padded(&'static str),
    /// What any of these slices takes from an axis of the dim's length.
    Part(&'static str, Vec<String>),
}

use Length::*;

pub const ONE: Length = Fixed(1);

impl Length {
    pub fn dim(&self) -> Option<&'static str> {
        match self {
            Fixed(_) => None,
            Dim(dim) | Double(dim) | Padded(dim) | Part(dim, _) => Some(dim),
        }
    }

    pub fn is_part(&self) -> bool {
        matches!(self, Part(..))
    }

    pub fn at_most(&self, size_of: &dyn Fn(&str) -> usize) -> usize {
        match self {
            Fixed(size) => *size,
            Dim(dim) | Part(dim, _) => size_of(dim),
            Double(dim) => 2 * size_of(dim),
            Padded(dim) => size_of(dim) + 2,
        }
    }

    /// Whether every position below this length lies on `axis`.
    pub fn fits(&self, axis: &Self) -> bool {
        match (self, axis) {
            (Fixed(own), Fixed(size)) => own <= size,
            (Dim(own) | Part(own, _), Dim(dim) | Double(dim) | Padded(dim)) => own == dim,
            _ => self == axis,
        }
    }

    /// An axis that a signature can declare, and from which this length can be sliced.
    pub fn container(&self, random: &Random) -> Self {
        match *self {
            Part(dim, _) => Dim(dim),
            Dim(dim) if dim != super::ROWS && random.percent(20) => {
                random.pick(&[Double(dim), Double(dim), Padded(dim)])
            }
            Fixed(size) if random.percent(25) => Fixed(random.pick(&[size + 2, 2 * size])),
            _ => self.clone(),
        }
    }

    /// A slice that takes this length from `axis`. A `{}` in it is for an offset from 0 to 2.
    pub fn slice_of(&self, axis: &Self, random: &Random) -> Option<String> {
        let pick = |slices: &[&str]| Some(random.pick(slices).replace('n', &self.to_string()));
        match (self, axis) {
            _ if self == axis => pick(&[":", ":", ":", ":", ":", ":", ":", "::-1"]),
            (Part(own, slices), Dim(dim)) if own == dim => Some(random.pick(slices)),
            (Dim(own), Double(dim)) if own == dim => pick(&["0::2", "1::2", ":n", "n:", "::-2"]),
            (Dim(own), Padded(dim)) if own == dim => pick(&["1:-1", "2:", ":n", "{}:{} + n"]),
            (&Fixed(own), &Fixed(size)) if size == 2 * own => pick(&["0::2", "1::2", "n:"]),
            (&Fixed(own), &Fixed(size)) if size >= own + 2 => pick(&["1:n + 1", "{}:{} + n"]),
            (&Fixed(own), &Fixed(size)) if size > own => pick(&[":n", "-n:"]),
            _ => None,
        }
    }

    /// An `i64` tile of this length.
    pub fn arange(&self) -> String {
        match self {
            Part(dim, slices) => format!("arange({dim})[{}]", slices[0]),
            _ => format!("arange({self})"),
        }
    }
}

impl fmt::Display for Length {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Fixed(size) => write!(f, "{size}"),
            Dim(dim) => f.write_str(dim),
            Double(dim) => write!(f, "2 * {dim}"),
            Padded(dim) => write!(f, "{dim} + 2"),
            Part(..) => write!(f, "len({})", self.arange()),
        }
    }
}

/// The shape as `zeros` and `full` take it.
pub fn tuple(shape: &[Length]) -> String {
    match shape {
        [length] => length.to_string(),
        _ => format!("({})", shape.iter().map(Length::to_string).collect::<Vec<_>>().join(", ")),
    }
}

pub fn resized(shape: &[Length], axis: usize, length: &Length) -> Vec<Length> {
    let mut shape = shape.to_vec();
    shape[axis] = length.clone();
    shape
}
