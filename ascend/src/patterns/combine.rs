//! How a scatter's updates meet the part of the result that a core holds in UB.

use crate::describe::{Builder, Control, Elem, Expr, Function, Tensor, Vector, View, int};
use crate::operation::{Kind, Number, Operation};
use tilex_xir::ir::Combine;

#[derive(Clone, Copy)]
pub struct Rule {
    pub elem: Elem,
    pub src: Elem,
    /// The type of the updates once widened, and the one in which they join.
    pub update: Elem,
    pub total: Elem,
    pub combine: Option<Combine>,
    pub include_self: bool,
    alpha: Option<Number>,
}

/// `total` is `piece` and `updates` is `src`, unless they are wider.
pub struct Buffers {
    pub piece: View,
    pub total: View,
    pub src: View,
    pub updates: View,
    /// How many updates each element, or each row, has had.
    pub counts: Option<View>,
}

impl Rule {
    pub fn of(operation: &Operation) -> Self {
        let Kind::Scatter { combine, include_self, alpha } = operation.kind else {
            unreachable!("only a scatter combines")
        };
        let x = &operation[Tensor::X];
        let total = combine.and_then(|combine| Elem::of(combine.accumulator(x.dtype)));
        let total = total.unwrap_or(x.elem);
        let update = if total == Elem::I64 { Elem::I32 } else { total };
        let src = operation[Tensor::Src].elem;
        Self { elem: x.elem, src, update, total, combine, include_self, alpha }
    }

    pub fn is_counting(&self) -> bool {
        !self.include_self || self.combine == Some(Combine::Mean)
    }

    /// The bytes of UB for each element of the result, without its count, and for each update.
    pub fn bytes(&self) -> [i64; 2] {
        let both =
            |narrow: Elem, wide: Elem| narrow.size() + if wide == narrow { 0 } else { wide.size() };
        [both(self.elem, self.total), both(self.src, self.update)]
    }

    pub fn buffers(&self, k: &mut Builder, [elements, counts, updates]: [Expr; 3]) -> Buffers {
        let mut pair = |[narrow_name, wide_name]: [&'static str; 2], narrow, wide, len: Expr| {
            let first = k.buffer(narrow_name, narrow, &len);
            (if wide == narrow { first.clone() } else { k.buffer(wide_name, wide, len) }, first)
        };
        let (total, piece) = pair(["piece", "sums"], self.elem, self.total, elements);
        let (updates, src) = pair(["src", "updates"], self.src, self.update, updates);
        let counts = self.is_counting().then(|| k.buffer("counts", Elem::I32, counts));
        Buffers { piece, total, src, updates, counts }
    }

    /// After the piece is loaded.
    pub fn begin(&self, k: &mut Builder, b: &Buffers, [elements, counts]: [&Expr; 2]) {
        k.convert(&b.total, &b.piece, elements);
        if let Some(buffer) = &b.counts {
            k.fill(buffer, 0, counts);
        }
    }

    /// After some of `src` is loaded.
    pub fn prepare(&self, k: &mut Builder, b: &Buffers, count: &Expr) {
        k.convert(&b.updates, &b.src, count);
        let alpha = match self.alpha {
            None => return,
            Some(Number::Argument(..)) => k.argument("alpha"),
            Some(Number::Constant(alpha)) if self.update.is_float() => {
                (alpha.as_f64() as f32).into()
            }
            Some(Number::Constant(alpha)) => alpha.as_i64().into(),
        };
        k.with_scalar(Vector::Muls, &b.updates, &b.updates, alpha, count);
    }

    /// The totals and the updates as scalar code sees them. It moves bits, and wraps integers.
    pub fn scalar_views(&self, b: &Buffers) -> [View; 2] {
        let wraps =
            matches!(self.combine, Some(Combine::Sum | Combine::Prod)) && !self.elem.is_float();
        let as_bits = self.combine.is_none() || wraps;
        [&b.total, &b.updates]
            .map(|view| if as_bits { view.view(view.elem.bits()) } else { view.clone() })
    }

    pub fn join(&self, total: &Expr, update: &Expr) -> Expr {
        let extreme = |float: Function, integer: Function| {
            if self.elem.is_float() { float } else { integer }.of(total, update)
        };
        match self.combine {
            None => update.clone(),
            Some(Combine::Sum | Combine::Mean) => total + update,
            Some(Combine::Prod) => total * update,
            Some(Combine::Max) => extreme(Function::Maximum, Function::Most),
            Some(Combine::Min) => extreme(Function::Minimum, Function::Least),
        }
    }

    /// The instruction that joins a row of updates, if the vector unit has one.
    pub fn instruction(&self) -> Option<Vector> {
        Some(match self.combine? {
            _ if self.total == Elem::I64 => return None,
            Combine::Sum | Combine::Mean => Vector::Add,
            Combine::Prod => Vector::Mul,
            Combine::Max => Vector::Max,
            Combine::Min => Vector::Min,
        })
    }

    /// Takes one update into the element `at`, with scalar code.
    pub fn take(&self, k: &mut Builder, b: &Buffers, at: &Expr, update: &Expr) {
        let total = self.scalar_views(b)[0].get(at);
        let joined = self.join(&total, update);
        let Some(count) = b.counts.as_ref().map(|counts| counts.get(at)) else {
            return k.assign(&total, joined);
        };
        k.assign(
            &total,
            if self.include_self { joined } else { count.equals(0).select(update, joined) },
        );
        k.assign(&count, &count + 1);
    }

    /// How many values a mean has, given the number of updates.
    pub fn divisor(&self, count: Expr) -> Expr {
        if self.include_self { count + 1 } else { count.most(1) }
    }

    /// Turns sums into means, where each element has a count of its own.
    pub fn divide_elements(&self, k: &mut Builder, b: &Buffers, elements: &Expr) {
        let (Some(Combine::Mean), Some(counts)) = (self.combine, &b.counts) else { return };
        if self.total == Elem::I64 {
            return k.each("j", 0, elements, |k, j| {
                let total = b.total.get(j);
                k.assign(&total, Function::FloorDiv.of(&total, self.divisor(counts.get(j))));
            });
        }
        let op = if self.include_self { Vector::Adds } else { Vector::Maxs };
        k.with_scalar(op, counts, counts, int(1), elements);
        let divisors = &counts.view(Elem::F32);
        k.convert(divisors, counts, elements);
        k.binary(Vector::Div, &b.total, [&b.total, divisors], elements);
    }
}
