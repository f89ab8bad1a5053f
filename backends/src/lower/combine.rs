//! How each kind of reduction takes in an element, and joins two partial results.

use super::bundle::apply_once;
use crate::packet::{Builder, Val};
use tilex_abi::{DType, Scalar};
use tilex_planner::schedule::Stage;
use tilex_planner::{Arch, Problem};
use tilex_xir::basic::Prim;
use tilex_xir::elementwise::Elementwise;
use tilex_xir::ir::{Reduce, ReduceKind};

/// A partial result: its value, and for the arg kinds its position.
pub type Partial = Vec<Val>;

#[derive(Clone, Copy)]
pub struct Combiner {
    pub kind: ReduceKind,
    pub dtype: DType,
    pub arch: Arch,
}

/// Whether taking in `value` once, anywhere, gives the same result as doing so many times.
pub fn is_idempotent(kind: ReduceKind, value: Scalar) -> bool {
    match kind {
        ReduceKind::Max | ReduceKind::Min => true,
        ReduceKind::Sum => value.as_f64() == 0.0,
        ReduceKind::Prod => value.as_f64() == 1.0,
        ReduceKind::ArgMax | ReduceKind::ArgMin => false,
    }
}

impl Combiner {
    /// One for each of a stage's reductions.
    pub fn all(problem: &Problem, stage: &Stage) -> Vec<Self> {
        let (kernel, machine) = (problem.kernel, problem.machine);
        let of = |(_, reduce): (_, &Reduce)| Self {
            kind: reduce.kind,
            dtype: kernel.ty(reduce.value).dtype,
            arch: machine.arch,
        };
        stage.reductions(kernel).map(of).collect()
    }

    pub fn is_arg(self) -> bool {
        matches!(self.kind, ReduceKind::ArgMax | ReduceKind::ArgMin)
    }

    /// On x86 a float minimum takes fewer operations than a maximum, so maxima run negated.
    fn is_negated(self) -> bool {
        self.kind == ReduceKind::Max && self.dtype.is_float() && self.arch == Arch::X86_64
    }

    /// Within a block, a position counts from the block's start and is an `i32`.
    pub fn identity(self, b: &mut Builder, lanes: usize) -> Partial {
        let kind = if self.is_negated() { ReduceKind::Min } else { self.kind };
        let value = b.constant(kind.identity(self.dtype));
        let position = self.is_arg().then(|| b.zero(crate::packet::Ty::Data(DType::I32, lanes)));
        [b.widen(value, lanes)].into_iter().chain(position).collect()
    }

    /// Takes in `value`, or `value * factor`, which lies after all that `partial` has seen.
    pub fn take(
        self,
        b: &mut Builder,
        partial: &Partial,
        value: Val,
        factor: Option<Val>,
        position: Val,
    ) -> Partial {
        if let Some(factor) = factor {
            return vec![b.apply(Prim::Fma, &[value, factor, partial[0]])];
        }
        if self.is_arg() {
            let wins = self.beats(b, value, partial[0]);
            return vec![b.select(wins, value, partial[0]), b.select(wins, position, partial[1])];
        }
        let value = if self.is_negated() { b.apply(Prim::Neg, &[value]) } else { value };
        self.join(b, partial, &vec![value])
    }

    /// Commutative, so that it does not matter which partial comes first.
    pub fn join(self, b: &mut Builder, left: &Partial, right: &Partial) -> Partial {
        let op = match (self.kind, self.dtype) {
            (ReduceKind::ArgMax | ReduceKind::ArgMin, _) => {
                let (better, worse) =
                    (self.beats(b, right[0], left[0]), self.beats(b, left[0], right[0]));
                let (no_worse, earlier) = (b.not(worse), b.lt(right[1], left[1]));
                let wins_tie = b.and(no_worse, earlier);
                let wins = b.or(better, wins_tie);
                return left
                    .iter()
                    .zip(right)
                    .map(|(&left, &right)| b.select(wins, right, left))
                    .collect();
            }
            (ReduceKind::Sum, _) => Elementwise::Add,
            (ReduceKind::Prod, _) => Elementwise::Mul,
            (ReduceKind::Max, DType::Bool) => Elementwise::Or,
            (ReduceKind::Min, DType::Bool) => Elementwise::And,
            (ReduceKind::Max, _) if !self.is_negated() => Elementwise::Maximum,
            _ => Elementwise::Minimum,
        };
        vec![apply_once(b, op, &[left[0], right[0]])]
    }

    pub fn result(self, b: &mut Builder, partial: &Partial) -> Val {
        let last = partial[partial.len() - 1];
        if self.is_negated() { b.apply(Prim::Neg, &[last]) } else { last }
    }

    /// Whether `value` is strictly more extreme than `best`. A NaN beats all but another NaN.
    fn beats(self, b: &mut Builder, value: Val, best: Val) -> Val {
        let (low, high) =
            if self.kind == ReduceKind::ArgMax { (best, value) } else { (value, best) };
        if !self.dtype.is_float() {
            return b.lt(low, high);
        }
        let falls_short = b.le(high, low);
        let (exceeds, is_number) = (b.not(falls_short), b.eq(best, best));
        b.and(exceeds, is_number)
    }
}
