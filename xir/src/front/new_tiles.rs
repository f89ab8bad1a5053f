//! `zeros`, `full`, `arange` and `len`.

use super::arguments::Given;
use super::elaborator::Elaborator;
use super::items::{Item, Operand};
use crate::diagnostic::Diagnostic;
use crate::ir::{Op, Value};
use crate::sym::Sym;
use crate::syntax::Result;
use tilex_abi::Number;

impl<'m> Elaborator<'m> {
    pub fn new_shape(&mut self, Given { item, site }: Given<'m>) -> Result<Vec<Sym>> {
        let items = if let Item::Tuple(items) = item { items.to_vec() } else { vec![item] };
        self.at(site, |this| {
            this.check_rank(items.len())?;
            let length = |item| {
                let operand = this.operand_of(item)?;
                if let Operand::Weak(Number::Int(..0)) = operand {
                    return Err(this.error("a length cannot be negative"));
                }
                let count = this.integer(operand, "a length")?;
                this.new_length(this.facts().exact(count))
            };
            items.into_iter().map(length).collect()
        })
    }

    pub fn full(
        &mut self,
        shape: Given<'m>,
        value: Given<'m>,
        dtype: Option<Given<'m>>,
    ) -> Result<Value> {
        let (shape, site, operand) = (self.new_shape(shape)?, value.site, self.given(value)?);
        let dtype = self.given_dtype(dtype)?.unwrap_or(self.dtype(operand));
        let value = self.at(site, |this| this.convert(operand, dtype))?;
        self.fit(value, &shape)?.ok_or_else(|| {
            let (from, to) = (self.show_shape(self.shape(operand)), self.show_shape(&shape));
            Diagnostic::new(site, format!("a tile of shape {from} cannot fill the shape {to}"))
        })
    }

    pub fn arange(
        &mut self,
        first: Given<'m>,
        second: Option<Given<'m>>,
        step: Option<Given<'m>>,
    ) -> Result<Operand> {
        let what = "a bound of `arange`";
        let first = self.given_integer(first, what)?;
        let second = second.map(|second| self.given_integer(second, what)).transpose()?;
        let step = self.maybe_given(step)?.map(|step| self.nonzero_step(step)).transpose()?;
        let range = self.progression(second.and(Some(first)), second.unwrap_or(first), step);
        let length = self.new_length(range.count.clone())?;
        let positions = self.value(Op::Iota(length));
        self.element(&range, positions)
    }

    pub fn len(&mut self, item: Item<'m>) -> Result<Item<'m>> {
        if let Item::Tuple(items) = item {
            return Ok((items.len() as i64).into());
        }
        match self.shape_of(item)?.first() {
            Some(length) => Ok(self.size(length).into()),
            None => Err(self.error("a scalar has no length")),
        }
    }
}
