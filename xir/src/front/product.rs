//! `a @ b`, with NumPy's rules for vectors and for leading axes.

use super::elaborator::Elaborator;
use super::items::Operand;
use super::promotion::widened;
use crate::ir::{Op, Product, Subscript, Value};
use crate::sym::Sym;
use crate::syntax::Result;
use tilex_abi::DType;

impl Elaborator<'_> {
    pub fn matmul(&mut self, a: Operand, b: Operand) -> Result<Value> {
        let shapes = [a, b].map(|operand| self.shape(operand).to_vec());
        if shapes.iter().any(Vec::is_empty) {
            return Err(self
                .error("`@` needs an axis on both sides")
                .with_help("to scale by a number, write `*`"));
        }
        let mismatch = |this: &Self, help: &str| {
            let [a, b] = shapes.each_ref().map(|shape| this.show_shape(shape));
            this.error(format!("the shapes {a} and {b} have no product")).with_help(help)
        };
        let (common, are_bytes) =
            (self.common(a, b), [a, b].iter().all(|&operand| self.dtype(operand).size() == 1));
        let dtype = match common {
            _ if common.is_float() => widened(common),
            _ if are_bytes => DType::I32,
            _ => DType::I64,
        };
        let [left, right] = [a, b].map(|operand| self.cast(operand, dtype));
        let (left, right) = (self.as_rows(left, false), self.as_rows(right, true));

        let [own, other] = [left, right].map(|value| self.builder.ty(value).shape.clone());
        let ((own_batch, own), (other_batch, other)) =
            (own.split_at(own.len() - 2), other.split_at(other.len() - 2));
        if !self.equate(&own[1], &other[1]) {
            return Err(mismatch(
                self,
                "the last axis of the first has to be the last but one of the second; for weights by rows, write `x @ w.T`",
            ));
        }
        let batch = self.common_shape([own_batch, other_batch]);
        let mut fit = |value, lines: &Sym| {
            let fitted =
                self.fit(value, &[&batch[..], &[lines.clone(), own[1].clone()]].concat())?;
            fitted.ok_or_else(|| mismatch(self, "the axes before the last two have to broadcast"))
        };
        let (left, right) = (fit(left, &own[0])?, fit(right, &other[0])?);
        let tile = self.value(Op::Product(Product { left, right }));

        let mut at = Subscript::whole(&self.builder.ty(tile).shape);
        for (subscript, _) in
            at[batch.len()..].iter_mut().zip(&shapes).filter(|(_, shape)| shape.len() == 1)
        {
            *subscript = Subscript::Point(0.into());
        }
        let sums = self.value(Op::Extract { tile, at });
        Ok(self.cast(sums.into(), if common == DType::U64 { common } else { dtype }))
    }

    /// With at least two axes, of which the last is summed over.
    fn as_rows(&mut self, value: Value, is_right: bool) -> Value {
        let shape = self.builder.ty(value).shape.clone();
        if let [depth] = &shape[..] {
            return self.value(Op::Broadcast {
                value,
                axes: vec![1],
                shape: vec![1.into(), depth.clone()],
            });
        }
        let mut order = Vec::from_iter(0..shape.len());
        if is_right {
            order.swap(shape.len() - 2, shape.len() - 1);
        }
        self.permute(value.into(), &order)
    }
}
