//! One subscript, in the form that proofs about accesses work with.

use super::{End, Facts};
use crate::ir::{Subscript, Value};
use crate::sym::{Atom, PairOp, Sym};

/// How many clamps to remove from one subscript. A slice has three.
const MAX_CLAMPS: usize = 4;

/// Positions `start + step * i` for `i` in `0..len`, right only if the subscript takes something.
/// That lets the clamps go: `min(16*p, N)` starts a block that is either empty or at `16*p`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Span {
    pub start: Sym,
    /// Zero for a single position.
    pub step: Sym,
    pub len: Sym,
}

impl Span {
    pub fn of(facts: &Facts, subscript: &Subscript) -> Self {
        let mut span = match subscript {
            Subscript::Point(at) => Self { start: at.clone(), step: 0.into(), len: 1.into() },
            Subscript::Range { start, step, len } => {
                Self { start: start.clone(), step: step.clone(), len: len.clone() }
            }
        }
        .map(|sym| facts.expand(sym));
        for _ in 0..MAX_CLAMPS {
            let Some((clamp, side)) = span.idle_clamp(facts) else { break };
            span = span.map(|sym| sym.replace(&clamp, &side));
        }
        if span.len.is(1) {
            span.step = 0.into();
        }
        span
    }

    pub fn all(facts: &Facts, at: &[Subscript]) -> Vec<Self> {
        at.iter().map(|subscript| Self::of(facts, subscript)).collect()
    }

    pub fn map(&self, mut change: impl FnMut(&Sym) -> Sym) -> Self {
        Self { start: change(&self.start), step: change(&self.step), len: change(&self.len) }
    }

    /// A `min` or `max` and its value, where taking its other side leaves the span empty.
    fn idle_clamp(&self, facts: &Facts) -> Option<(Atom, Sym)> {
        self.start.atoms().chain(self.len.atoms()).find_map(|atom| {
            let Atom::Pair(PairOp::Min | PairOp::Max, pair) = atom else { return None };
            let empties =
                |&side: &usize| facts.is_less(&self.len.replace(atom, &pair[side]), &1.into());
            (0..2).find(empties).map(|side| (atom.clone(), pair[1 - side].clone()))
        })
    }

    pub fn is_empty(&self, facts: &Facts) -> bool {
        facts.is_less(&self.len, &1.into())
    }

    /// The least and the greatest position, if the direction is known.
    pub fn ends(&self, facts: &Facts) -> Option<(Sym, Sym)> {
        let last = &self.step * &(&self.len - 1) + &self.start;
        if facts.is_nonnegative(&self.step) {
            Some((self.start.clone(), last))
        } else {
            facts.is_nonnegative(&-&self.step).then(|| (last, self.start.clone()))
        }
    }

    /// Bounds on the positions, whatever the values that `varies` selects are.
    pub fn hull(&self, facts: &Facts, varies: &dyn Fn(Value) -> bool) -> Option<(Sym, Sym)> {
        let (low, high) = self.ends(facts)?;
        Some((facts.bound(&low, End::Low, varies)?, facts.bound(&high, End::High, varies)?))
    }

    /// Whether the two lie in separate intervals, even with different values for what `varies`.
    pub fn is_apart(&self, other: &Self, facts: &Facts, varies: &dyn Fn(Value) -> bool) -> bool {
        let hulls = self.hull(facts, varies).zip(other.hull(facts, varies));
        hulls.is_some_and(|(a, b)| facts.is_less(&a.1, &b.0) || facts.is_less(&b.1, &a.0))
    }
}

/// Whether two sets of subscripts take different elements, whatever values each of them meets.
pub(crate) fn are_always_apart(facts: &Facts, a: &[Subscript], b: &[Subscript]) -> bool {
    let interleave = |a: &Span, b: &Span| {
        let gap = (&a.start - &b.start).as_constant().filter(|_| a.start.is_static());
        let step = a.step.as_constant().filter(|_| a.step == b.step);
        gap.zip(step).is_some_and(|(gap, step)| gap.checked_rem(step).is_some_and(|rest| rest != 0))
    };
    a.iter().zip(b).filter(|(a, b)| a != b).any(|(a, b)| {
        let [a, b] = [a, b].map(|subscript| Span::of(facts, subscript));
        interleave(&a, &b) || a.is_apart(&b, facts, &|_| true)
    })
}

/// The absolute value, if the sign is known.
pub(super) fn absolute(facts: &Facts, sym: &Sym) -> Option<Sym> {
    [sym.clone(), -sym].into_iter().find(|sym| facts.is_nonnegative(sym))
}
