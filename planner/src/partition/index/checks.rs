//! The checks of indices and counts.

use crate::partition::writer::Canvas;
use crate::partition::writer::{Share, Writer, ends};
use tilex_abi::{DType, FaultKind, Scalar};
use tilex_xir::elementwise::Elementwise::*;
use tilex_xir::ir::{Check, Indices, Op, Order, Reduce, ReduceKind, Subscript, Value};
use tilex_xir::sym::Sym;

impl Writer<'_> {
    pub fn check(&mut self, check: &Check) {
        match check {
            Check::Indices(indices) => {
                let shape = self.shape(indices.index);
                self.programs(&shape, &Share::for_elements(&shape), |w, at, _| {
                    w.check_part(indices, at);
                });
            }
            Check::Counts { counts, sources, len } => self.check_counts(*counts, sources, len),
            Check::Fits { len, size, axis } => {
                let fits = self.test(Le, len.clone(), size.clone());
                let details = [len.clone(), size.clone(), (*axis as i64).into()];
                self.require(fits, FaultKind::IndexTooLong, details);
            }
            _ => unreachable!("{check:?} stays as it is"),
        }
    }

    fn require(&mut self, condition: Value, fault: FaultKind, details: [Sym; 3]) {
        self.b.push(Op::Check(Check::Holds { condition, fault, details }));
    }

    /// Checks the part `at` of an index by one reduction, and looks for the culprit only if that fails.
    pub fn check_part(&mut self, check: &Indices, at: &[Subscript]) {
        let index = self.part(check.index, at);
        let (dtype, shape) = (self.b.ty(index).dtype, self.shape(index));
        // Flipping the bits of the negative ones folds `-size..size` onto `0..size`.
        let mut worst = index;
        if !dtype.is_unsigned() {
            let sign_bit = self.b.constant(Scalar::int(dtype, 8 * dtype.size() as i64 - 1));
            let sign = self.with_scalar(Shr, index, sign_bit);
            worst = self.b.map(Xor, &[index, sign]);
        }
        for axis in (0..shape.len()).rev() {
            let (kind, order) = (ReduceKind::Max, Order::Striped);
            worst =
                self.b.value(Op::Reduce(Reduce { kind, value: worst, times: None, axis, order }));
        }
        let condition = self.test(Le, check.size.clone(), worst);

        self.b.open(&[], &[]);
        self.nest(&shape, &mut [], &mut |w, counters, _| {
            let points: Vec<_> = counters.iter().cloned().map(Subscript::Point).collect();
            w.check_element(check, &Subscript::compose(at, &points));
        });
        let then = self.b.close(Vec::new());
        self.b.open(&[], &[]);
        let otherwise = self.b.close(Vec::new());
        self.b.push(Op::If { condition, then, otherwise });
    }

    pub fn check_element(&mut self, check: &Indices, at: &[Subscript]) {
        let index = self.part(check.index, at);
        let index = self.cast(index, DType::I64);
        let advance = |sum: Sym, (at, step): (&Subscript, &Sym)| sum + &(ends(at).0 * step);
        let position = at.iter().zip(&check.steps).fold(check.first.clone(), advance);
        self.b.push(Op::Check(Check::Index { index, size: check.size.clone(), position }));
    }

    fn check_counts(&mut self, counts: Value, sources: &Sym, len: &Sym) {
        let [zero, most] = [0, i64::MAX].map(|value| self.int(value));
        let [count_of_sources, wanted] = [sources, len].map(|sym| self.int(sym.clone()));
        let count = |w: &mut Self, at: &[Subscript], position: Sym| {
            let count = w.part(counts, at);
            let count = w.cast(count, DType::I64);
            let is_valid = w.b.map(Le, &[zero, count]);
            w.require(is_valid, FaultKind::NegativeCount, [count.into(), 0.into(), position]);
            count
        };
        // The sum, which saturates, and how many counts fit in the result.
        let [total, fitting] = if self.b.ty(counts).is_scalar() {
            let count = count(self, &[], 0.into());
            let [room, fitting] = [most, wanted].map(|sum| self.b.map(FloorDiv, &[sum, count]));
            let product = self.b.map(Mul, &[count, count_of_sources]);
            let is_zero = self.b.map(Eq, &[count, zero]);
            let fits = self.b.map(Le, &[count_of_sources, room]);
            let fits = self.b.map(Or, &[is_zero, fits]);
            [[fits, product, most], [is_zero, count_of_sources, fitting]]
                .map(|args| self.b.map(Select, &args))
        } else {
            let mut sums = [zero, zero].map(Canvas::Value);
            self.each(sources.clone(), &mut sums, |w, source, sums| {
                let count = count(w, &[Subscript::Point(source.clone())], source);
                let [total, fitting] = [0, 1].map(|which| w.read(&sums[which], &[]));
                let room = w.b.map(Sub, &[most, total]);
                let count = w.b.map(Minimum, &[count, room]);
                let total = w.b.map(Add, &[total, count]);
                let fits = w.b.map(Le, &[total, wanted]);
                let fits = w.cast(fits, DType::I64);
                sums[0] = Canvas::Value(total);
                sums[1] = Canvas::Value(w.b.map(Add, &[fitting, fits]));
            });
            sums.map(|sum| self.read(&sum, &[]))
        };
        let (agree, position) =
            (self.b.map(Eq, &[total, wanted]), self.bounded(fitting, sources - 1));
        self.require(agree, FaultKind::CountMismatch, [total.into(), len.clone(), position]);
    }
}
