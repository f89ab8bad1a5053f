//! An operation's arguments, by name and by type.

use super::{Definition, Operation};
use crate::values::Constant;
use crate::{Error, ErrorKind, Options, ParameterKind, Result};
use tilex_abi::Number;
use tilex_runtime::{Argument, View};

const MOST_PARAMETERS: usize = 7;

/// An argument that is no tensor.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Bound {
    Number(Number),
    Word(crate::values::Word),
}

/// Takes the operation's own parameters out of the settings.
pub(super) fn bind(
    definition: &Definition,
    options: &Options,
) -> Result<(Vec<Option<Bound>>, Options)> {
    let (mut bound, mut rest) = (vec![None; definition.parameters.len()], options.clone());
    for name in definition.settable() {
        let Some(setting) = rest.unset(name) else { continue };
        let position = definition.position(name).expect("it is a parameter");
        bound[position] = Some(match setting.0 {
            Constant::Number(number) => Bound::Number(number),
            Constant::Word(word) => Bound::Word(word),
            Constant::DType(_) => {
                let message = format!("cannot set `{name}` to {setting}: it takes no dtype");
                return Err(Error::new(ErrorKind::Type, message));
            }
        });
    }
    Ok((bound, rest))
}

pub(super) struct Arguments<'a> {
    definition: &'static Definition,
    values: [Argument<'a>; MOST_PARAMETERS],
}

impl<'a> Arguments<'a> {
    /// Checks that each is of a kind that its parameter takes. Those past the end are left out.
    pub fn new(operation: &'a Operation, given: &[Argument<'a>]) -> Result<Self> {
        use ParameterKind::*;
        let definition = operation.definition;
        let mut values = [Argument::Missing; MOST_PARAMETERS];
        for (position, declared) in definition.parameters.iter().enumerate() {
            let (name, given) = (declared.0, given.get(position).copied().unwrap_or_default());
            let value = match (&operation.bound[position], given) {
                (None, _) => given,
                (Some(Bound::Number(number)), Argument::Missing) => Argument::Number(*number),
                (Some(Bound::Word(word)), Argument::Missing) => Argument::Word(word),
                (Some(Bound::Number(bound)), Argument::Number(number)) if *bound == number => given,
                (Some(Bound::Word(bound)), Argument::Word(word)) if bound.as_str() == word => given,
                _ => {
                    let message = format!("`{name}` was set to another value; leave it out");
                    return Err(Error::new(ErrorKind::Value, message));
                }
            };
            let wanted = match (declared.1, value) {
                (_, Argument::Missing)
                | (In | Out | ScalarOrIn, Argument::Tensor(_))
                | (Scalar | ScalarOrIn, Argument::Number(_))
                | (Word, Argument::Word(_)) => {
                    values[position] = value;
                    continue;
                }
                (Scalar, _) => "a number",
                (ScalarOrIn, _) => "a number or a tensor",
                (Word, _) => "a word",
                _ => "a tensor",
            };
            return Err(Error::new(ErrorKind::Type, format!("`{name}` takes {wanted}")));
        }
        Ok(Self { definition, values })
    }

    pub fn operation(&self) -> &'static str {
        self.definition.name
    }

    pub fn has_parameter(&self, name: &str) -> bool {
        self.definition.position(name).is_some()
    }

    /// `Missing` also where the operation has no such parameter.
    pub fn get(&self, name: &str) -> Argument<'a> {
        self.definition.position(name).map_or(Argument::Missing, |position| self.values[position])
    }

    pub fn missing(&self, name: &str) -> Error {
        Error::new(ErrorKind::Type, format!("`{}` needs the argument `{name}`", self.operation()))
    }

    pub fn tensor(&self, name: &str) -> Result<View<'a>> {
        match self.get(name) {
            Argument::Tensor(view) => Ok(view),
            _ => Err(self.missing(name)),
        }
    }

    pub fn integers(&self, name: &str) -> Result<View<'a>> {
        let view = self.tensor(name)?;
        if view.dtype().is_integer() {
            return Ok(view);
        }
        let message = format!("`{name}` is {}; convert it to i64 or i32", view.dtype());
        Err(Error::new(ErrorKind::Type, message))
    }

    /// The output, if it was passed.
    pub fn output(&self, shape: &[usize]) -> Result<Option<View<'a>>> {
        let y = self.tensor("y").ok();
        y.map_or(Ok(()), |y| require_shape("y", &y, shape)).map(|()| y)
    }

    pub fn whole_number(&self, name: &str) -> Result<Option<i64>> {
        match self.get(name) {
            Argument::Number(Number::Int(number)) => Ok(Some(number)),
            Argument::Number(other) => {
                let message = format!("`{name}` takes a whole number, not {other}");
                Err(Error::new(ErrorKind::Type, message))
            }
            _ => Ok(None),
        }
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool> {
        match self.get(name) {
            Argument::Number(Number::Bool(flag)) => Ok(flag),
            Argument::Number(Number::Int(flag @ (0 | 1))) => Ok(flag == 1),
            Argument::Number(other) => {
                let message = format!("`{name}` takes True or False, not {other}");
                Err(Error::new(ErrorKind::Type, message))
            }
            _ => Ok(default),
        }
    }

    /// The axis of `x` that `dim` names, if it was given. A 0-d tensor counts as having one.
    pub fn axis(&self, x: &View) -> Result<Option<usize>> {
        let Some(dim) = self.whole_number("dim")? else { return Ok(None) };
        let rank = x.shape().len().max(1) as i64;
        if (-rank..rank).contains(&dim) {
            return Ok(Some(dim.rem_euclid(rank) as usize));
        }
        let (shape, last) = (x.shape(), rank - 1);
        let message =
            format!("`dim` is {dim}, but `x` has the shape {shape:?}; give -{rank} to {last}");
        Err(Error::new(ErrorKind::Index, message))
    }

    pub fn required_axis(&self, x: &View) -> Result<usize> {
        self.axis(x)?.ok_or_else(|| self.missing("dim"))
    }
}

pub(super) fn require_shape(name: &str, view: &View, wanted: &[usize]) -> Result<()> {
    match view.shape() == wanted {
        true => Ok(()),
        false => Err(misfit(name, view, format_args!("it must be {wanted:?}"))),
    }
}

pub(super) fn misfit(name: &str, view: &View, rule: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Value, format!("`{name}` has the shape {:?}, but {rule}", view.shape()))
}
