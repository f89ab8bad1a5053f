//! The arguments of built-in functions, as what each has to be.

use super::elaborator::Elaborator;
use super::items::{Item, Operand};
use crate::diagnostic::Diagnostic;
use crate::ir::{Site, Value};
use crate::syntax::Result;
use tilex_abi::{DType, Number};

/// An evaluated argument.
#[derive(Clone)]
pub struct Given<'m> {
    pub item: Item<'m>,
    pub site: Site,
}

impl Given<'_> {
    /// The items of a tuple, or else this one.
    pub fn items(self) -> Vec<Self> {
        match &self.item {
            Item::Tuple(items) => {
                items.iter().map(|item| Self { item: item.clone(), site: self.site }).collect()
            }
            _ => vec![self],
        }
    }
}

/// The value of the argument `name`, which is a literal bool.
pub fn flag(given: Option<Given<'_>>, name: &str, default: bool) -> Result<bool> {
    given.map_or(Ok(default), |Given { item, site }| match item {
        Item::Operand(Operand::Weak(Number::Bool(flag))) => Ok(flag),
        _ => Err(Diagnostic::new(site, format!("`{name}` must be `True` or `False`"))
            .with_help("a parameter can be one if it is declared `Const[bool]`")),
    })
}

pub fn literal_axis(Given { item, site }: Given<'_>) -> Result<(i64, Site)> {
    match item {
        Item::Operand(Operand::Weak(Number::Int(axis))) => Ok((axis, site)),
        _ => Err(Diagnostic::new(site, "`axis` must be one integer literal")
            .with_help("a parameter can be one if it is declared `Const[i64]`")),
    }
}

/// One axis, or a tuple of them.
pub fn literal_axes(given: Given<'_>) -> Result<Vec<(i64, Site)>> {
    given.items().into_iter().map(literal_axis).collect()
}

impl<'m> Elaborator<'m> {
    pub fn given(&mut self, given: Given<'m>) -> Result<Operand> {
        self.at(given.site, |this| this.operand_of(given.item))
    }

    pub fn maybe_given(&mut self, given: Option<Given<'m>>) -> Result<Option<Operand>> {
        given.map(|given| self.given(given)).transpose()
    }

    pub fn given_integer(&mut self, given: Given<'m>, what: &str) -> Result<Value> {
        let operand = self.given(given.clone())?;
        self.at(given.site, |this| this.integer(operand, what))
    }

    pub fn given_dtype(&self, given: Option<Given<'m>>) -> Result<Option<DType>> {
        let dtype = |Given { item, site }| match item {
            Item::DType(dtype) => Ok(dtype),
            _ => Err(Diagnostic::new(site, format!("expected a dtype, found {}", item.describe()))
                .with_help("a shape of several axes goes in brackets: `zeros((M, N), f32)`")),
        };
        given.map(dtype).transpose()
    }
}
