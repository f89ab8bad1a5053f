//! How two accesses to one tensor or tile lie to each other.

use super::Facts;
use super::span::{Span, absolute};
use crate::ir::Subscript;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    /// No element is in both.
    Disjoint,
    /// Element `i` of one is element `i` of the other.
    Same,
    Unknown,
}

/// Compares two accesses for equal values of all variables.
pub fn relation(facts: &Facts, a: &[Subscript], b: &[Subscript]) -> Relation {
    let axes = || a.iter().zip(b);
    if axes().all(|(a, b)| is_same(facts, a, b)) {
        Relation::Same
    } else if axes().any(|(a, b)| is_disjoint(facts, &Span::of(facts, a), &Span::of(facts, b))) {
        Relation::Disjoint
    } else {
        Relation::Unknown
    }
}

fn is_same(facts: &Facts, a: &Subscript, b: &Subscript) -> bool {
    use Subscript::{Point, Range};
    match (a, b) {
        (Point(a), Point(b)) => facts.is_equal(a, b),
        (Range { start, step, len }, Range { start: b_start, step: b_step, len: b_len }) => {
            facts.is_equal(start, b_start)
                && facts.is_equal(len, b_len)
                && (len.is(1) || facts.is_equal(step, b_step))
        }
        _ => false,
    }
}

fn is_disjoint(facts: &Facts, a: &Span, b: &Span) -> bool {
    a.is_empty(facts)
        || b.is_empty(facts)
        || a.is_apart(b, facts, &|_| false)
        || differ_in_residue(facts, a, b)
}

/// Whether some modulus divides both steps but not the distance between the starts.
fn differ_in_residue(facts: &Facts, a: &Span, b: &Span) -> bool {
    let distance = &a.start - &b.start;
    let (constant, variable): (Vec<_>, Vec<_>) =
        distance.terms().iter().partition(|term| term.atoms.is_empty());
    let multiples = variable.into_iter().chain(a.step.terms()).chain(b.step.terms());
    let modulus = multiples.map(|term| term.coefficient.unsigned_abs()).fold(0, gcd);
    if constant.iter().any(|term| !term.coefficient.unsigned_abs().is_multiple_of(modulus)) {
        return true;
    }
    a.step == b.step
        && (absolute(facts, &distance).zip(absolute(facts, &a.step))).is_some_and(
            |(distance, step)| {
                facts.is_less(&0.into(), &distance) && facts.is_less(&distance, &step)
            },
        )
}

fn gcd(a: u128, b: u128) -> u128 {
    if b == 0 { a } else { gcd(b, a % b) }
}
