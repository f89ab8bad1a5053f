//! Proves inequalities between symbolic integers, by replacing one atom at a time with a bound.
//!
//! Formulas count here as true integers, with no wrapping. "No" only ever means "not proven".

use super::Facts;
use crate::ir::Value;
use crate::sym::{Atom, PairOp, Sym};
use std::cell::Cell;

/// Steps that one question may take.
const FUEL: u32 = 120;
/// With larger coefficients, one more substitution could wrap even an `i128`.
const MAX_COEFFICIENT: u128 = 1 << 56;
const MAX_WEIGHT: usize = 200;

/// Which bound is wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Low,
    High,
}

impl Facts {
    pub fn is_nonnegative(&self, sym: &Sym) -> bool {
        Proof::new(self).nonnegative(sym)
    }

    pub fn is_at_most(&self, a: &Sym, b: &Sym) -> bool {
        self.is_nonnegative(&(b - a))
    }

    pub fn is_less(&self, a: &Sym, b: &Sym) -> bool {
        self.is_nonnegative(&(b - a - 1))
    }

    /// Whether `0 <= a < b`.
    pub fn is_below(&self, a: &Sym, b: &Sym) -> bool {
        self.is_nonnegative(a) && self.is_less(a, b)
    }

    pub fn is_equal(&self, a: &Sym, b: &Sym) -> bool {
        a == b || self.is_at_most(a, b) && self.is_at_most(b, a)
    }

    pub fn min(&self, a: Sym, b: Sym) -> Sym {
        match () {
            _ if self.is_at_most(&a, &b) => a,
            _ if self.is_at_most(&b, &a) => b,
            _ => Sym::pair(PairOp::Min, a, b),
        }
    }

    pub fn max(&self, a: Sym, b: Sym) -> Sym {
        match () {
            _ if self.is_at_most(&b, &a) => a,
            _ if self.is_at_most(&a, &b) => b,
            _ => Sym::pair(PairOp::Max, a, b),
        }
    }

    /// A bound on `sym` that mentions none of the values that `drop` selects.
    pub fn bound(&self, sym: &Sym, end: End, drop: &dyn Fn(Value) -> bool) -> Option<Sym> {
        Proof::new(self).bound(sym, end, drop)
    }

    /// An upper bound, never negative, on a length, in terms of dims alone.
    pub fn capacity(&self, length: &Sym) -> Option<Sym> {
        if length.is_static() {
            return Some(length.clone());
        }
        Some(self.max(self.bound(length, End::High, &|_| true)?, 0.into()))
    }
}

struct Proof<'a> {
    facts: &'a Facts,
    fuel: Cell<u32>,
}

/// Atoms that rank higher may be bounded in terms of those that rank lower, never the reverse.
fn rank(atom: &Atom) -> (Option<Value>, usize) {
    let mut latest = None;
    atom.for_each_value(&mut |value| latest = latest.max(Some(value)));
    (
        latest,
        if let Atom::Pair(_, pair) = atom { 1 + pair[0].weight() + pair[1].weight() } else { 0 },
    )
}

fn is_tame(sym: &Sym) -> bool {
    sym.terms().iter().all(|term| term.coefficient.unsigned_abs() <= MAX_COEFFICIENT)
}

impl<'a> Proof<'a> {
    fn new(facts: &'a Facts) -> Self {
        Self { facts, fuel: Cell::new(FUEL) }
    }

    fn may_step(&self, sym: &Sym) -> bool {
        self.fuel.set(self.fuel.get().saturating_sub(1));
        self.fuel.get() > 0 && is_tame(sym) && sym.weight() <= MAX_WEIGHT
    }

    /// The end of an atom's range that gives the low end of `factor * atom`.
    fn lowering_end(&self, factor: &Sym) -> Option<End> {
        if self.nonnegative(factor) {
            Some(End::Low)
        } else {
            self.nonnegative(&-factor).then_some(End::High)
        }
    }

    fn value_bound(&self, value: Value, end: End) -> Option<&Sym> {
        let bounds = self.facts.bounds(value);
        match end {
            End::Low => bounds.low.as_ref(),
            End::High => bounds.high.as_ref(),
        }
    }

    fn nonnegative(&self, sym: &Sym) -> bool {
        if sym.atoms().all(|atom| matches!(atom, Atom::Dim(_))) {
            return sym.terms().iter().all(|term| term.coefficient > 0);
        }
        if !self.may_step(sym) {
            return false;
        }
        let atom = sym.atoms().max_by_key(|atom| rank(atom)).expect("an atom that is not a dim");
        let (factor, rest) = sym.split(atom);
        let Some(end) = self.lowering_end(&factor) else { return false };
        let holds_at = |bound: &Sym| is_tame(bound) && self.nonnegative(&(&factor * bound + &rest));
        match (atom, end) {
            (Atom::Dim(_), _) => unreachable!("dims rank lowest"),
            (Atom::Value(value), _) => self.value_bound(*value, end).is_some_and(holds_at),
            (Atom::Pair(PairOp::Min, pair), End::Low)
            | (Atom::Pair(PairOp::Max, pair), End::High) => pair.iter().all(holds_at),
            (Atom::Pair(PairOp::Min | PairOp::Max, pair), _) => pair.iter().any(holds_at),
            (Atom::Pair(PairOp::Div, pair), _) => {
                let [dividend, divisor] = &**pair;
                if !is_tame(dividend) || !is_tame(divisor) {
                    return false;
                }
                if let Some(divisor) = divisor.as_constant().filter(|&divisor| divisor > 0) {
                    // Scaled by the divisor; an integer above -1 is at least 0.
                    let slack = if end == End::Low { divisor - 1 } else { 0 };
                    let scaled = &factor * &(dividend - slack) + &(&rest * divisor) + (divisor - 1);
                    if self.nonnegative(&scaled) {
                        return true;
                    }
                }
                let at_most_zero = || self.nonnegative(&(divisor - dividend - 1));
                if end == End::High && at_most_zero() && self.nonnegative(&rest) {
                    return true;
                }
                let times_divisor = |multiple: Sym| {
                    self.nonnegative(&-&multiple)
                        && self.nonnegative(&(multiple * dividend + &rest))
                };
                self.nonnegative(dividend)
                    && match end {
                        End::Low => self.nonnegative(&rest),
                        End::High => {
                            factor.divide_exactly(divisor).is_some_and(times_divisor)
                                || holds_at(dividend)
                        }
                    }
            }
        }
    }

    fn bound(&self, sym: &Sym, end: End, drop: &dyn Fn(Value) -> bool) -> Option<Sym> {
        let mentions_dropped = |atom: &&Atom| Sym::from((*atom).clone()).any_value(drop);
        let Some(atom) = sym.atoms().filter(mentions_dropped).max_by_key(|atom| rank(atom)) else {
            return Some(sym.clone());
        };
        if !self.may_step(sym) {
            return None;
        }
        let (factor, rest) = sym.split(atom);
        let atom_end = if self.lowering_end(&factor)? == end { End::Low } else { End::High };
        let bound_at = |bound: &Sym| {
            is_tame(bound).then(|| self.bound(&(&factor * bound + &rest), end, drop)).flatten()
        };
        let pick =
            |least: bool, a, b| if least { self.facts.min(a, b) } else { self.facts.max(a, b) };
        match (atom, atom_end) {
            (Atom::Dim(_), _) => unreachable!("a dim mentions no value"),
            (Atom::Value(value), _) => bound_at(self.value_bound(*value, atom_end)?),
            (Atom::Pair(PairOp::Min, pair), End::Low)
            | (Atom::Pair(PairOp::Max, pair), End::High) => {
                Some(pick(end == End::Low, bound_at(&pair[0])?, bound_at(&pair[1])?))
            }
            (Atom::Pair(PairOp::Min | PairOp::Max, pair), _) => {
                pair.iter().filter_map(bound_at).reduce(|a, b| pick(end == End::High, a, b))
            }
            (Atom::Pair(PairOp::Div, pair), _) if pair[1].any_value(drop) => {
                let bound = if atom_end == End::Low { Sym::default() } else { pair[0].clone() };
                self.nonnegative(&pair[0]).then(|| bound_at(&bound)).flatten()
            }
            (Atom::Pair(PairOp::Div, pair), _) => {
                let dividend = self.bound(&pair[0], atom_end, drop)?;
                bound_at(&Sym::quotient(dividend, pair[1].clone()))
            }
        }
    }
}
