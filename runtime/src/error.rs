//! Everything that can go wrong at run time.

use std::path::PathBuf;
use tilex_abi::{Fault, FaultKind};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An argument is missing, or is of the wrong kind or dtype.
    #[error("{0}")]
    Type(String),
    /// A shape, a number or a setting is wrong.
    #[error("{0}")]
    Value(String),
    /// Outputs overlap.
    #[error("{0}")]
    Overlap(String),
    /// Memory ran out, or a limit on it was passed.
    #[error("{0}")]
    Memory(String),
    /// The system refused to read or write a file.
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: std::io::Error },
    /// A file does not hold, or cannot hold, what was asked for.
    #[error("{}: {reason}", path.display())]
    File { path: PathBuf, reason: String },
    /// The loader cannot take an object.
    #[error("cannot load the compiled kernel: {0}")]
    Object(String),
    /// This machine cannot run compiled kernels.
    #[error("{0}")]
    Host(String),
    /// The kernel met bad data. The message leaves out the line and column.
    #[error("{}", describe(.0))]
    Fault(Fault),
}

/// Which of a host language's standard errors an [`Error`] resembles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Category {
    Type,
    Value,
    Index,
    ZeroDivision,
    Memory,
    Io,
    Other,
}

impl Error {
    pub fn category(&self) -> Category {
        match self {
            Self::Type(_) => Category::Type,
            Self::Fault(Fault { kind: FaultKind::IndexOutOfRange, .. }) => Category::Index,
            Self::Fault(Fault { kind: FaultKind::ZeroDivisor, .. }) => Category::ZeroDivision,
            Self::Value(_) | Self::Overlap(_) | Self::File { .. } | Self::Fault(_) => {
                Category::Value
            }
            Self::Memory(_) => Category::Memory,
            Self::Io { .. } => Category::Io,
            Self::Object(_) | Self::Host(_) => Category::Other,
        }
    }
}

fn describe(&Fault { kind, value, limit, position, .. }: &Fault) -> String {
    match kind {
        FaultKind::IndexOutOfRange => format!(
            "index {value} at position {position} is out of range for an axis of size {limit}"
        ),
        FaultKind::ZeroDivisor => "integer division or remainder by zero".into(),
        FaultKind::EmptyReduction => "this reduction has no value over an empty axis".into(),
        FaultKind::LengthMismatch => format!("tiles of lengths {value} and {limit} do not match"),
        FaultKind::ZeroStep => "a step cannot be zero".into(),
        FaultKind::NegativeCount => format!("the count {value} at position {position} is negative"),
        FaultKind::CountMismatch if value > limit => format!(
            "the counts add up to {value}, and pass the output's length of {limit} at position \
             {position}"
        ),
        FaultKind::CountMismatch => {
            format!("the counts add up to {value}, short of the output's length of {limit}")
        }
        FaultKind::IndexTooLong => format!(
            "the index has length {value} on axis {position}, where what it indexes has only {limit}"
        ),
        FaultKind::ShapeMismatch if position == 1 => format!(
            "there are {value} elements here, but the new shape needs a multiple of {limit}"
        ),
        FaultKind::ShapeMismatch => {
            format!("there are {value} elements here, but the new shape has {limit}")
        }
        FaultKind::BadCount => {
            format!("`k` is {value}, but the axis has {limit} elements; give 0 to {limit}")
        }
        FaultKind::Assertion if position == 1 => {
            format!("this assertion failed: its left side is {value}, and its right side {limit}")
        }
        FaultKind::Assertion => "this assertion failed".into(),
    }
}
