//! Which checks cannot fail.

use super::Facts;
use crate::ir::{Check, Indices, Kernel, Op, Value};
use crate::sym::Sym;

impl Facts {
    /// Whether `check` is proven to pass, and so is needless.
    pub fn proves(&self, kernel: &Kernel, check: &Check) -> bool {
        match check {
            Check::Index { index, size, .. } => self.is_in_range(&self.exact(*index), size),
            Check::Divisor(divisor) => {
                self.uniform(kernel, *divisor).is_some_and(|divisor| self.is_nonzero(&divisor))
            }
            Check::NonEmpty(length) => self.is_less(&0.into(), length),
            Check::SameLength(a, b) => self.is_equal(a, b),
            Check::Step(step) => self.is_nonzero(step),
            Check::Indices(Indices { index, size, .. }) => {
                matches!(kernel.definition(*index), Some(Op::Sort(sort)) if kernel.ty(sort.value).shape[sort.axis] == *size)
            }
            Check::Counts { counts, sources, len } => {
                let each = self.exact(*counts);
                kernel.ty(*counts).is_scalar()
                    && &each * sources == *len
                    && self.is_moderate(len)
                    && self.is_nonnegative(&each)
            }
            Check::Fits { len, size, .. } => self.is_at_most(len, size),
            Check::Holds { condition, .. } => {
                matches!(kernel.definition(*condition), Some(Op::Const(known)) if known.bits() != 0)
            }
        }
    }

    /// Whether `-size <= index < size`.
    pub fn is_in_range(&self, index: &Sym, size: &Sym) -> bool {
        // `i - 1` is at least `-size`, because `i` itself shows that the axis is not empty.
        let shows_length = |value: Value| {
            self.is_less(&value.into(), size) && self.is_nonnegative(&(index + &value.into() + 1))
        };
        self.is_less(index, size)
            && (self.is_at_most(&-size, index) || index.any_value(shows_length))
    }

    fn is_nonzero(&self, sym: &Sym) -> bool {
        self.is_less(&0.into(), sym) || self.is_less(sym, &0.into())
    }

    /// The formula for every element of an integer tile, if they share one.
    fn uniform(&self, kernel: &Kernel, value: Value) -> Option<Sym> {
        match kernel.definition(value) {
            Some(&Op::Broadcast { value, .. }) => self.uniform(kernel, value),
            _ => kernel.ty(value).is_scalar().then(|| self.exact(value)),
        }
    }
}
