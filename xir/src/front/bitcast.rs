//! `bitcast`.

use super::arguments::Given;
use super::elaborator::Elaborator;
use super::items::Operand;
use crate::elementwise::Elementwise::{self, Bitcast, Ne, Or, Select, Shl, Shr};
use crate::ir::{Op, Subscript, Value};
use crate::sym::Sym;
use crate::syntax::Result;
use rustc_hash::FxHashSet;
use tilex_abi::{DType, Number, Scalar};

impl<'m> Elaborator<'m> {
    /// Where sizes differ, a wide element is a run of narrow ones along the last axis, the lowest first.
    pub fn bitcast(&mut self, x: Given<'m>, dtype: Given<'m>) -> Result<Value> {
        let (operand, to) = (self.given(x)?, self.given_dtype(Some(dtype))?.expect("it is given"));
        let (tile, from, shape) =
            (self.materialise(operand), self.dtype(operand), self.shape(operand).to_vec());
        if to == DType::Bool {
            return Err(self.error("most bits make no bool").with_help("compare, as in `x != 0`"));
        }
        let bits = self.bits_of(tile)?;
        if from.size() == to.size() {
            let same = self.map(Bitcast(to), &[bits]);
            return Ok(self.pinned(same));
        }
        let Some((last, outer)) = shape.split_last() else {
            return Err(self
                .error(format!("a scalar {from} has no axis to rescale for {to}"))
                .with_help("give it one, as in `x[None]`"));
        };
        self.check_rank(shape.len() + 1)?;
        let (target, narrow) = (DType::unsigned(to.size()), from.size().min(to.size()) as i64);
        let (ratio, axis) = (from.size().max(to.size()) as i64 / narrow, outer.len());
        let shifted = |this: &mut Self, op: Elementwise, value: Value, place: i64| {
            let amount = Operand::Weak(Number::Int(8 * narrow * place));
            let moved = this.compute(op, &[value.into(), amount], this.builder.ty(value).dtype)?;
            Ok(this.cast(moved, target))
        };
        let bits = if to.size() < from.size() {
            let (mut tiles, shape) = (Vec::new(), [&shape[..], &[1.into()]].concat());
            for place in 0..ratio {
                let value = shifted(self, Shr, bits, place)?;
                tiles.push(self.value(Op::Broadcast {
                    value,
                    axes: (0..=axis).collect(),
                    shape: shape.clone(),
                }));
            }
            let runs = self.value(Op::Concatenate { tiles, axis: axis + 1 });
            self.require_countable(&[last * ratio])?;
            self.merged(runs, axis, 2, last * ratio)?
        } else {
            let len = Sym::quotient(last.clone(), ratio.into());
            self.require_as_many(
                [std::slice::from_ref(last), &[&len * ratio]],
                Some(ratio.into()),
                [&shape, &shape],
            )?;
            let mut joined = None;
            for place in 0..ratio {
                let mut at = Subscript::whole(outer);
                at.push(Subscript::Range {
                    start: place.into(),
                    step: ratio.into(),
                    len: len.clone(),
                });
                let part = self.value(Op::Extract { tile: bits, at });
                let part = self.cast(part.into(), target);
                let part = shifted(self, Shl, part, place)?;
                joined = Some(joined.map_or(part, |lower| self.map(Or, &[lower, part])));
            }
            joined.expect("a part")
        };
        Ok(self.map(Bitcast(to), &[bits]))
    }

    /// As unsigned integers. Which NaN arithmetic gives depends on the machine, so those all read alike.
    fn bits_of(&mut self, tile: Value) -> Result<Value> {
        let dtype = self.builder.ty(tile).dtype;
        let unsigned = DType::unsigned(dtype.size());
        if !dtype.is_float() {
            return Ok(self.cast(tile.into(), unsigned));
        }
        let bits = self.map(Bitcast(unsigned), &[tile]);
        if self.is_moved(tile)? {
            return Ok(bits);
        }
        let wide = self.cast(tile.into(), if dtype == DType::F64 { dtype } else { DType::F32 });
        let is_nan = self.map(Ne, &[wide, wide]);
        let nan = Scalar::from_bits(unsigned, Scalar::float(dtype, f64::NAN).bits());
        let nan = self.value(Op::Const(nan));
        let shape = self.builder.ty(tile).shape.clone();
        let nan = self.builder.splat(nan, &shape);
        Ok(self.map(Select, &[is_nan, nan, bits]))
    }

    /// Whether each element is plainly a copy of one that the caller gave, or that a bitcast made.
    fn is_moved(&mut self, tile: Value) -> Result<bool> {
        let (kernel, mut pending, mut seen) =
            (self.builder.kernel(), vec![tile], FxHashSet::default());
        let is_stored = |wanted| {
            let stores = |op: &Op| matches!(op, Op::Store { tensor, .. } if *tensor == wanted);
            self.guards > 0 || kernel.insts.values().any(|inst| stores(&inst.op))
        };
        let mut is_moved = true;
        while is_moved && let Some(value) = pending.pop() {
            match kernel.definition(value) {
                _ if !seen.insert(value) => {}
                Some(Op::Load { tensor, .. }) => {
                    is_moved = !kernel.params[*tensor].kind.is_writable() || !is_stored(*tensor);
                }
                Some(Op::Map(Bitcast(_), _) | Op::Const(_)) => {}
                Some(Op::Map(Select, operands)) => pending.extend(&operands[1..]),
                Some(Op::Concatenate { tiles, .. }) => pending.extend(tiles),
                Some(Op::Reshape(reshape)) => pending.push(reshape.tile),
                Some(
                    Op::Broadcast { value: tile, .. }
                    | Op::Extract { tile, .. }
                    | Op::Gather { tile, .. }
                    | Op::Repeat { tile, .. },
                ) => pending.push(*tile),
                _ => is_moved = false,
            }
        }
        self.spend(seen.len())?;
        Ok(is_moved)
    }
}
