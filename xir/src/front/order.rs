//! Scans, sorting and top-k.

use super::arguments::Given;
use super::elaborator::Elaborator;
use super::items::Item;
use super::promotion::widened;
use crate::diagnostic::Diagnostic;
use crate::elementwise::Elementwise::{And, Le};
use crate::ir::{Check, Op, ReduceKind, Scan, Sort, Subscript, Value};
use crate::sym::Sym;
use crate::syntax::Result;
use tilex_abi::{DType, FaultKind};

impl<'m> Elaborator<'m> {
    /// With no axis, it runs over all elements in row-major order.
    pub fn scan(
        &mut self,
        kind: ReduceKind,
        x: Given<'m>,
        axis: Option<Given<'m>>,
        dtype: Option<Given<'m>>,
    ) -> Result<Value> {
        let (mut operand, asked) = (self.given(x.clone())?, self.given_dtype(dtype)?);
        if let Some(dtype) = asked {
            operand = self.cast(operand, dtype).into();
        }
        let own = self.dtype(operand);
        let wide = if own.is_float() { widened(own) } else { DType::I64 };
        let mut value = self.cast(operand, wide);
        if axis.is_none() {
            value = self.reshaped(value, &[None])?;
        }
        let is_scalar = self.builder.ty(value).is_scalar();
        let (value, axis) = self.run_along(Given { item: value.into(), ..x }, axis)?;
        let scanned = self.value(Op::Scan(Scan { kind, value, axis }));
        let scanned = self.like_the_run(scanned, is_scalar);
        Ok(self.cast(scanned.into(), asked.unwrap_or(if own == DType::U64 { own } else { wide })))
    }

    /// The first `k` values in order, or all of them, and their positions. The default axis is the last.
    pub fn sort(
        &mut self,
        x: Given<'m>,
        axis: Option<Given<'m>>,
        is_descending: bool,
        k: Option<Given<'m>>,
    ) -> Result<[Value; 2]> {
        let mut operand = self.given(x.clone())?;
        let axis = match axis {
            Some(Given { item: Item::None, .. }) => {
                operand = self.flattened(operand)?;
                None
            }
            _ => axis,
        };
        let is_scalar = self.shape(operand).is_empty() && k.is_none();
        let axis = axis.unwrap_or(Given { item: (-1).into(), site: x.site });
        let (tile, axis) = self.run_along(Given { item: operand.into(), ..x }, Some(axis))?;
        let (dtype, length) =
            (self.builder.ty(tile).dtype, self.builder.ty(tile).shape[axis].clone());
        let count = match k {
            Some(k) => self.count_up_to(k, &length)?,
            None => length,
        };
        let value =
            self.cast(tile.into(), if dtype == DType::Bool { DType::U8 } else { widened(dtype) });
        let index = self.value(Op::Sort(Sort { value, axis, is_descending, count }));
        let values = self.value(Op::Gather { tile, index, axis });
        Ok([values, index].map(|result| self.like_the_run(result, is_scalar)))
    }

    /// As [`Self::along_axis`], but a scalar is a run of one.
    fn run_along(&mut self, mut x: Given<'m>, axis: Option<Given<'m>>) -> Result<(Value, usize)> {
        if let Item::Operand(operand) = x.item
            && self.shape(operand).is_empty()
        {
            let scalar = self.materialise(operand);
            x.item = self.splat(scalar, &[1.into()]).into();
        }
        self.along_axis(x, axis)
    }

    fn like_the_run(&mut self, tile: Value, is_scalar: bool) -> Value {
        if is_scalar {
            self.value(Op::Extract { tile, at: vec![Subscript::Point(0.into())] })
        } else {
            tile
        }
    }

    fn count_up_to(&mut self, k: Given<'m>, length: &Sym) -> Result<Sym> {
        let (site, value) = (k.site, self.given_integer(k, "`k`")?);
        let (facts, k) = (self.facts(), self.facts().exact(value));
        let count = facts.min(facts.max(k.clone(), 0.into()), length.clone());
        if self.guards == 0 && (facts.is_less(&k, &0.into()) || facts.is_less(length, &k)) {
            let (k, length) = (self.show(&k), self.show(length));
            return Err(Diagnostic::new(
                site,
                format!("`k` is {k}, but the axis has {length} elements"),
            )
            .with_help(format!("give 0 to {length}")));
        }
        if count != k {
            let [zero, most] = [&0.into(), length].map(|bound| self.size(bound));
            let tests = [self.map(Le, &[zero, value]), self.map(Le, &[value, most])];
            let (condition, details) = (self.map(And, &tests), [k, length.clone(), 0.into()]);
            self.at(site, |this| {
                this.check(Check::Holds { condition, fault: FaultKind::BadCount, details });
                Ok(())
            })?;
        }
        Ok(count)
    }
}
