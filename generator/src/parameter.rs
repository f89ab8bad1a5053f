//! A kernel's parameters, which a case declares one to a line.

use std::fmt;
use tilex_abi::{DType, Role};

#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: String,
    pub role: Role,
    pub dtype: DType,
    /// As the source spells them: `*R`, `3`, `2 * N` or `N + 2`.
    pub axes: Vec<String>,
    pub purpose: Purpose,
}

/// What values suit an input. It is written as a comment after the declaration.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Purpose {
    Data,
    Divisor,
    /// Positions along an axis of this size.
    Index(String),
}

impl Parameter {
    pub fn all(source: &str) -> Result<Vec<Self>, String> {
        let lines = source.lines().skip_while(|&line| line != "def kernel(").skip(1);
        let read = |line| Self::read(line).ok_or_else(|| format!("cannot read `{line}`"));
        lines.take_while(|&line| line != "):").map(read).collect()
    }

    pub fn read(line: &str) -> Option<Self> {
        let (declaration, comment) = line.split_once("  # ").unwrap_or((line, ""));
        let (name, ty) = declaration.trim().strip_suffix(',')?.split_once(": ")?;
        let (role, ty) = match ty.split_once('[') {
            Some(("Out", inner)) => (Role::Out, inner),
            Some(("InOut", inner)) => (Role::InOut, inner),
            _ => (Role::In, ty),
        };
        let mut parts = ty.trim_end_matches(']').split(['[', ',']).map(str::trim);
        let dtype = DType::from_name(parts.next()?)?;
        let purpose = match comment.strip_prefix("indexes ") {
            Some(size) => Purpose::Index(size.into()),
            None if comment == "divides" => Purpose::Divisor,
            None => Purpose::Data,
        };
        Some(Self {
            name: name.into(),
            role,
            dtype,
            axes: parts.map(Into::into).collect(),
            purpose,
        })
    }

    pub fn is_scalar(&self) -> bool {
        self.role == Role::In && self.axes.is_empty()
    }

    pub fn mentions(&self, dim: &str) -> bool {
        self.axes.iter().any(|axis| mentions(axis, dim))
    }

    pub fn batch(&self) -> Option<&str> {
        self.axes.first()?.strip_prefix('*')
    }
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ty = match &self.axes[..] {
            [] => self.dtype.to_string(),
            axes => format!("{}[{}]", self.dtype, axes.join(", ")),
        };
        match self.role {
            Role::In => write!(f, "    {}: {ty},", self.name)?,
            Role::Out => write!(f, "    {}: Out[{ty}],", self.name)?,
            Role::InOut => write!(f, "    {}: InOut[{ty}],", self.name)?,
        }
        match &self.purpose {
            Purpose::Data => Ok(()),
            Purpose::Divisor => f.write_str("  # divides"),
            Purpose::Index(size) => write!(f, "  # indexes {size}"),
        }
    }
}

/// Whether `name` occurs in `text` as a whole word.
pub fn mentions(text: &str, name: &str) -> bool {
    text.split(|each: char| !each.is_alphanumeric() && each != '_').any(|word| word == name)
}
