//! `gather` and `scatter`.

use super::arguments::{Given, flag, literal_axis};
use super::elaborator::Elaborator;
use super::items::Item;
use super::promotion::widened;
use crate::diagnostic::Diagnostic;
use crate::ir::{Check, Combine, Indices, Op, Scatter, Subscript, Value};
use crate::syntax::Result;

impl<'m> Elaborator<'m> {
    pub fn gather(
        &mut self,
        x: Given<'m>,
        index: Given<'m>,
        axis: Option<Given<'m>>,
    ) -> Result<Value> {
        let (tile, axis) = self.along_axis(x, axis)?;
        let index = self.index_into(tile, index, axis)?;
        self.check_indices(tile, index, axis);
        Ok(self.value(Op::Gather { tile, index, axis }))
    }

    pub fn scatter(
        &mut self,
        [x, index, src]: [Given<'m>; 3],
        axis: Option<Given<'m>>,
        reduce: Option<Given<'m>>,
        include_self: Option<Given<'m>>,
    ) -> Result<Value> {
        let (tile, axis) = self.along_axis(x, axis)?;
        let index = self.index_into(tile, index, axis)?;
        let combine = reduce.map(combine).transpose()?;
        let include_self = flag(include_self, "include_self", true)? || combine.is_none();

        let (site, src, own) = (src.site, self.given(src)?, self.builder.ty(tile).dtype);
        let dtype = if combine.is_none() || self.dtype(src) == own { own } else { widened(own) };
        let updates = self.at(site, |this| this.convert(src, dtype))?;
        let shape = self.builder.kernel().indexed_shape(tile, index, axis);
        let Some(updates) = self.fit(updates, &shape)? else {
            let (from, to) = (self.show_shape(self.shape(src)), self.show_shape(&shape));
            let message = format!("`src` has the shape {from}, but the index calls for {to}");
            return Err(Diagnostic::new(site, message)
                .with_help("slice `src`, or give equal axes the same dim"));
        };
        self.check_indices(tile, index, axis);
        Ok(self.value(Op::Scatter(Scatter { tile, index, updates, axis, combine, include_self })))
    }

    /// The tile that an index operation works on, and the axis that it works along.
    pub fn along_axis(&mut self, x: Given<'m>, axis: Option<Given<'m>>) -> Result<(Value, usize)> {
        let (site, operand) = (x.site, self.given(x)?);
        let shape = self.shape(operand).to_vec();
        if shape.is_empty() {
            return Err(Diagnostic::new(site, "a scalar has no axis to work along")
                .with_help("give it one, as in `x[None]`"));
        }
        let axis = match axis {
            None if shape.len() == 1 => 0,
            None => {
                let shape = self.show_shape(&shape);
                return Err(self
                    .error(format!("a tile of shape {shape} has several axes"))
                    .with_help("say which one is meant, as in `axis=0`"));
            }
            Some(axis) => self.axis_of(literal_axis(axis)?, &shape)?,
        };
        Ok((self.materialise(operand), axis))
    }

    /// An index whose shape is known to suit `tile`.
    fn index_into(&mut self, tile: Value, index: Given<'m>, axis: usize) -> Result<Value> {
        let (site, operand) = (index.site, self.given(index)?);
        let index = self.at(site, |this| this.integers(operand, "an index"))?;
        let [sizes, lengths] = [tile, index].map(|value| self.builder.ty(value).shape.clone());
        let refusal = |this: &Self, help: String| {
            let (index, tile) = (this.show_shape(&lengths), this.show_shape(&sizes));
            let message = format!("an index of shape {index} does not suit a tile of shape {tile}");
            Err(Diagnostic::new(site, message).with_help(help))
        };
        match lengths.len() {
            0 => return refusal(self, "for one position, write a subscript: `x[i]`".into()),
            1 => return Ok(index),
            rank if rank == sizes.len() => {}
            _ => return refusal(self, "an index has one axis, or as many as the tile".into()),
        }
        for other in (0..sizes.len()).filter(|&other| other != axis) {
            let (len, size) = (lengths[other].clone(), sizes[other].clone());
            self.spend_on_proofs([&len, &size])?;
            if self.guards == 0 && self.facts().is_less(&size, &len) {
                return refusal(
                    self,
                    format!("it may be longer than the tile on axis {axis} only"),
                );
            }
            self.check(Check::Fits { len, size, axis: other });
        }
        Ok(index)
    }

    fn check_indices(&mut self, tile: Value, index: Value, axis: usize) {
        let shape = self.builder.ty(index).shape.clone();
        let (first, steps) = match self.origin(index) {
            Some(origin) => origin,
            None => self.row_major(&Subscript::whole(&shape), &shape),
        };
        let size = self.builder.ty(tile).shape[axis].clone();
        self.check(Check::Indices(Indices { index, size, first, steps }));
    }
}

fn combine(Given { item, site }: Given<'_>) -> Result<Combine> {
    // PyTorch's words for the extremes start with an `a`.
    let is_named = |name: &str| matches!(item, Item::Text(text) if text == name || matches!(text, "amax" | "amin") && text[1..] == *name);
    let found = Combine::NAMED.iter().find(|(_, name)| is_named(name));
    found.map(|&(combine, _)| combine).ok_or_else(|| {
        Diagnostic::new(site, "this is not a way to combine updates")
            .with_help(r#"`reduce` is "sum", "prod", "mean", "max" or "min", in quotes, or None"#)
    })
}
