//! The recomputed summary as a tree, and its comparison with a claimed one.

use crate::findings::{Check, Findings, Location, count, quote};
use serde_json::Value;
use std::fmt;

/// Numbers that are not integers agree within this relative difference.
pub const TOLERANCE: f64 = 1e-9;

/// Borrows its names, which a bundle could make long and have repeated a million times.
pub enum Figure<'a> {
    Null,
    Name(&'a str),
    Count(u64),
    Number(f64),
    List(Vec<Self>),
    Fields(Vec<(&'static str, Self)>),
}

impl Figure<'_> {
    pub fn numbers(values: &[f64]) -> Self {
        Self::List(values.iter().copied().map(Self::Number).collect())
    }

    /// The number at a JSON pointer.
    pub fn number_at(&self, pointer: &str) -> Option<f64> {
        let mut figure = self;
        for step in pointer.strip_prefix('/')?.split('/') {
            figure = match figure {
                Self::List(items) => items.get(step.parse::<usize>().ok()?)?,
                Self::Fields(fields) => &fields.iter().find(|(name, _)| *name == step)?.1,
                _ => return None,
            };
        }
        match *figure {
            Self::Count(count) => Some(count as f64),
            Self::Number(number) => Some(number),
            _ => None,
        }
    }

    /// Gives how many numbers agree. `path` leads to this figure within `file`.
    pub fn compare(
        &self,
        claim: &Value,
        file: &Location,
        path: &str,
        findings: &mut Findings,
    ) -> usize {
        let place = |path: &str| if path.is_empty() { file.clone() } else { file.field(path) };
        let agrees = match (self, claim) {
            (Self::List(items), Value::Array(claims)) if items.len() == claims.len() => {
                let compare = |(index, (item, claim)): (usize, (&Self, _))| {
                    item.compare(claim, file, &format!("{path}[{index}]"), findings)
                };
                return items.iter().zip(claims).enumerate().map(compare).sum();
            }
            (Self::Fields(fields), Value::Object(claims)) => {
                let within =
                    |name: &str| format!("{path}.{name}").trim_start_matches('.').to_owned();
                for key in claims.keys().filter(|key| fields.iter().all(|(name, _)| name != key)) {
                    findings.add(Check::Format, place(&within(key)), "is no field of the format");
                }
                let mut agreed = 0;
                for (name, field) in fields {
                    match claims.get(*name) {
                        Some(claim) => {
                            agreed += field.compare(claim, file, &within(name), findings)
                        }
                        None => findings.add(Check::Summary, place(&within(name)), "is missing"),
                    }
                }
                return agreed;
            }
            (Self::Null, _) => claim.is_null(),
            (Self::Name(name), _) => claim.as_str() == Some(name),
            (Self::Count(count), _) => claim.as_u64() == Some(*count),
            (Self::Number(number), _) => claim
                .as_f64()
                .is_some_and(|claim| (claim - number).abs() <= TOLERANCE * number.abs()),
            _ => false,
        };
        if !agrees {
            let check = if path == "boundary" { Check::Boundary } else { Check::Summary };
            let why = format!("is {}, but the visits give {self}", describe(claim));
            findings.add(check, place(path), why);
        }
        usize::from(agrees && claim.is_number())
    }
}

fn describe(claim: &Value) -> String {
    match claim {
        Value::String(text) => quote(text),
        Value::Array(items) => format!("a list of {}", count(items.len(), "item")),
        Value::Object(_) => "an object".into(),
        _ => claim.to_string(),
    }
}

impl fmt::Display for Figure<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::Name(name) => f.write_str(&quote(name)),
            Self::Count(count) => count.fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::List(items) => write!(f, "a list of {}", count(items.len(), "item")),
            Self::Fields(_) => f.write_str("an object"),
        }
    }
}
