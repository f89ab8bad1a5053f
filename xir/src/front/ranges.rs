//! The arithmetic of slices and ranges.
//!
//! A [`Sym`] evaluates modulo 2^64, while proofs take it as a true integer. So every formula made
//! here, and every argument of a `min`, `max` or division in it, has its true value within `i64`.

use super::elaborator::Elaborator;
use super::items::Operand;
use crate::elementwise::Elementwise::{Add, FloorDiv, Lt, Mod, Mul, Select, Sub};
use crate::ir::{Check, Subscript, Value};
use crate::sym::{PairOp, Sym};
use crate::syntax::Result;
use tilex_abi::{DType, Number, limits};

/// A formula heavier than this is replaced by its value, so that formulas do not pile up.
const MOST_WEIGHT: usize = 48;

/// `start`, `start + step` and so on, `count` times. A negative count means none.
pub struct Progression {
    pub start: Value,
    pub step: Value,
    pub count: Sym,
}

impl Elaborator<'_> {
    pub fn lighten(&mut self, sym: Sym) -> Sym {
        if sym.weight() <= MOST_WEIGHT { sym } else { self.size(&sym).into() }
    }

    pub fn nonzero_step(&mut self, operand: Operand) -> Result<Value> {
        if matches!(operand, Operand::Weak(Number::Int(0))) {
            return Err(self.error("a step cannot be zero"));
        }
        let step = self.integer(operand, "a step")?;
        let exact = self.facts().exact(step);
        self.check(Check::Step(exact.clone()));
        // Nothing runs after a check that always fails, but it still has to be well formed.
        Ok(if exact.is(0) { self.size(&1.into()) } else { step })
    }

    /// How many steps of a positive size start within `span`. Not positive if `span` is not.
    fn steps(&self, span: Sym, step: &Sym) -> Sym {
        let facts = self.facts();
        match step.as_constant() {
            Some(1) => span,
            Some(2..=limits::DIM) if facts.is_moderate(&span) => {
                Sym::quotient(span + step - 1, step.clone())
            }
            _ => Sym::quotient(span - 1, step.clone()) + 1,
        }
    }

    /// NumPy's `start:stop:step` on an axis of `size`. The step is known not to be zero.
    pub fn slice(&mut self, parts: [Option<Value>; 3], size: &Sym) -> Result<Subscript> {
        let [start, stop, step] = parts;
        let step = step.map_or(1.into(), |step| self.facts().exact(step));
        if start.is_none() && stop.is_none() && (step.is(1) || step.is(-1)) {
            let start = if step.is(1) { 0.into() } else { size - 1 };
            return Ok(Subscript::Range { start, step, len: size.clone() });
        }
        let bounds = self.exact_bounds(start, stop);
        self.spend_on_proofs(bounds.iter().flatten().chain([size, &step]))?;
        let bounds = bounds.map(|bound| bound.map(|bound| self.count_from_start(bound, size)));

        let facts = self.facts();
        // The least integer has no opposite, and no axis is long enough to tell the two apart.
        let opposite = match facts.is_moderate(&step) {
            true => -&step,
            false => -&facts.max(step.clone(), (-i64::MAX).into()),
        };
        let (start, len) = if facts.is_nonnegative(&step) {
            self.forward(&bounds, &step, size)
        } else if facts.is_at_most(&step, &0.into()) {
            self.backward(&bounds, &opposite, size)
        } else {
            let stride = facts.max(step.clone(), opposite);
            let (up, down) =
                (self.forward(&bounds, &stride, size), self.backward(&bounds, &stride, size));
            let [zero, step] = [&0.into(), &step].map(|sym| self.size(sym));
            let is_forward = self.map(Lt, &[zero, step]);
            let mut pick = |up: Sym, down: Sym| {
                let [up, down] = [up, down].map(|sym| self.size(&sym));
                Sym::from(self.map(Select, &[is_forward, up, down]))
            };
            (pick(up.0, down.0), pick(up.1, down.1))
        };
        self.spend_on_proofs([&len])?;
        Ok(Subscript::Range { start: self.lighten(start), step, len: self.at_most(len, size) })
    }

    /// A slice's bounds. Where the stop and the width are both small, so is the start.
    fn exact_bounds(&mut self, start: Option<Value>, stop: Option<Value>) -> [Option<Sym>; 2] {
        let [mut first, last] = [start, stop].map(|bound| Some(self.facts().exact(bound?)));
        if let (Some(start), Some(stop), Some(last)) = (start, stop, &last)
            && first.as_ref().is_some_and(|first| !self.facts().is_moderate(first))
        {
            let width = self.map(Sub, &[stop, start]);
            let (facts, width) = (self.facts(), self.facts().exact(width));
            if facts.is_moderate(last) && facts.is_moderate(&width) {
                first = Some(last - &width);
            }
        }
        [first, last]
    }

    /// The start and the length of a slice with a positive step.
    fn forward(&self, [start, stop]: &[Option<Sym>; 2], stride: &Sym, size: &Sym) -> (Sym, Sym) {
        let [low, high] = self.clamp([start, stop], 0.into(), size.clone());
        (low.clone(), self.facts().max(self.steps(high - &low, stride), 0.into()))
    }

    /// The start and the length of a slice with the step `-stride`.
    fn backward(&self, [start, stop]: &[Option<Sym>; 2], stride: &Sym, size: &Sym) -> (Sym, Sym) {
        let [low, high] = self.clamp([stop, start], (-1).into(), size - 1);
        (high.clone(), self.facts().max(self.steps(high - &low, stride), 0.into()))
    }

    /// Cuts an interval down to `least..most`. An empty one may stay outside, if not far.
    fn clamp(&self, [low, high]: [&Option<Sym>; 2], least: Sym, most: Sym) -> [Sym; 2] {
        let facts = self.facts();
        let low = low.clone().map_or(least.clone(), |low| facts.max(low, least.clone()));
        let high = high.clone().map_or(most.clone(), |high| facts.min(high, most.clone()));
        if facts.is_at_most(&low, &high) {
            return [low, high];
        }
        [
            if facts.is_moderate(&low) { low } else { facts.min(low, most) },
            if facts.is_moderate(&high) { high } else { facts.max(high, least) },
        ]
    }

    /// A length in `0..=size`, as a light formula that has a capacity.
    fn at_most(&mut self, length: Sym, size: &Sym) -> Sym {
        let facts = self.facts();
        if length.weight() <= MOST_WEIGHT
            && facts.is_nonnegative(&length)
            && facts.capacity(&length).is_some()
        {
            return length;
        }
        let capacity = facts.capacity(size).expect("every length has a capacity");
        let length = Sym::pair(PairOp::Max, self.size(&length).into(), 0.into());
        Sym::pair(PairOp::Min, length, capacity)
    }

    /// The progression of a `range` or an `arange`. The step is known not to be zero.
    pub fn progression(
        &mut self,
        start: Option<Value>,
        stop: Value,
        step: Option<Value>,
    ) -> Progression {
        let start = start.unwrap_or_else(|| self.size(&0.into()));
        let step = step.unwrap_or_else(|| self.size(&1.into()));
        let facts = self.facts();
        let [first, last, stride] = [start, stop, step].map(|value| facts.exact(value));
        let is_moderate = [&first, &last, &stride].iter().all(|sym| facts.is_moderate(sym));
        let count = if first.is(0) && stride.is(1) {
            last
        } else if is_moderate && facts.is_nonnegative(&stride) {
            self.steps(last - &first, &stride)
        } else if is_moderate && facts.is_at_most(&stride, &0.into()) {
            self.steps(first - &last, &-&stride)
        } else {
            self.count_without_overflow(start, stop, step).into()
        };
        Progression { start, step, count }
    }

    /// The length of any range, or the greatest `i64` if it is longer.
    fn count_without_overflow(&mut self, start: Value, stop: Value, step: Value) -> Value {
        let [zero, greatest] = [0, i64::MAX].map(|value| self.size(&value.into()));
        let is_forward = self.map(Lt, &[zero, step]);
        let precedes = |this: &mut Self, a, b| {
            let (less, greater) = (this.map(Lt, &[a, b]), this.map(Lt, &[b, a]));
            this.map(Select, &[is_forward, less, greater])
        };
        // Dividing the ends apart avoids their difference, which may not fit.
        let quotients = [stop, start].map(|end| self.map(FloorDiv, &[end, step]));
        let [of_start, of_stop] = [start, stop].map(|end| self.map(Mod, &[end, step]));
        let whole = self.map(Sub, &quotients);
        let partial = precedes(self, of_start, of_stop);
        let partial = self.cast(partial.into(), DType::I64);
        let count = self.map(Add, &[whole, partial]);
        let fits = self.map(Lt, &[zero, count]);
        let count = self.map(Select, &[fits, count, greatest]);
        let has_any = precedes(self, start, stop);
        self.map(Select, &[has_any, count, zero])
    }

    /// `start + step * position`, for a scalar or a tile of positions.
    pub fn element(&mut self, of: &Progression, position: Value) -> Result<Operand> {
        let mut element = position.into();
        for (op, by, neutral) in [(Mul, of.step, 1), (Add, of.start, 0)] {
            if !self.facts().exact(by).is(neutral) {
                element = self.compute(op, &[element, by.into()], DType::I64)?;
            }
        }
        Ok(element)
    }
}
