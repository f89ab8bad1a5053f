//! Whether strided views share a byte.
//!
//! Two elements meet when a sum of strides times indices hits a target. That is a bounded linear
//! Diophantine problem, hard in general. A search that takes the largest stride first, and prunes by
//! range and by common divisor, settles slices of ordinary arrays in a handful of steps.

use crate::{Argument, View};
use arrayvec::ArrayVec;
use std::cmp::Reverse;
use std::ops::Range;
use tilex_abi::limits::RANK;

/// Steps before the search gives up.
const EFFORT: u32 = 200_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overlap {
    No,
    Yes,
    Undecided,
}

#[inline]
pub fn between(left: &View, right: &View) -> Overlap {
    let (lower, upper) = (addresses(left), addresses(right));
    if lower.end <= upper.start || upper.end <= lower.start || left.is_empty() || right.is_empty() {
        return Overlap::No;
    }
    // Walk up from the first byte of `left` and down from the last byte of `right`.
    let distance = (upper.end - 1 - lower.start) as i64;
    let slack = (left.dtype().size() + right.dtype().size() - 2) as i64;
    solve(terms(left).chain(terms(right)), distance - slack, distance)
}

/// Whether the tensor `one` surely overlaps none of the other arguments.
#[inline]
pub fn are_apart(arguments: &[Argument], one: usize) -> bool {
    let is_apart = |other: usize| match (&arguments[one], &arguments[other]) {
        (Argument::Tensor(left), Argument::Tensor(right)) => {
            one == other || between(left, right) == Overlap::No
        }
        _ => true,
    };
    (0..arguments.len()).all(is_apart)
}

#[inline]
pub fn within(view: &View) -> Overlap {
    if view.is_dense() { Overlap::No } else { within_strided(view) }
}

fn within_strided(view: &View) -> Overlap {
    let mut axes: ArrayVec<Term, RANK> = terms(view).collect();
    axes.sort_unstable_by_key(|axis| Reverse(axis.step));
    for (index, axis) in axes.iter().enumerate() {
        if axis.step == 0 {
            return Overlap::Yes;
        }
        // Two indices differ first on `axis`, by 1 or more, and by anything on the later axes.
        let later = &axes[index + 1..];
        let target = later.iter().map(|axis| axis.step * axis.most).sum::<i64>() - axis.step;
        if target >= 0 {
            let first = Term { most: axis.most - 1, ..*axis };
            let later = later.iter().map(|axis| Term { most: 2 * axis.most, ..*axis });
            match solve(later.chain([first]), target, target) {
                Overlap::No => {}
                verdict => return verdict,
            }
        }
    }
    Overlap::No
}

/// Whether each index names the same element in both.
pub fn identical(left: &View, right: &View) -> bool {
    left.as_ptr() == right.as_ptr()
        && left.dtype() == right.dtype()
        && left.shape() == right.shape()
        && left.strides() == right.strides()
}

#[inline]
fn addresses(view: &View) -> Range<isize> {
    let (first, element) = (view.as_ptr().addr() as isize, view.dtype().size() as isize);
    let reach = view.layout().reach();
    first + reach.start * element..first + reach.end * element
}

/// `step` bytes, taken from 0 to `most` times.
#[derive(Clone, Copy)]
struct Term {
    step: i64,
    most: i64,
}

fn terms(view: &View) -> impl Iterator<Item = Term> {
    let element = view.dtype().size() as i64;
    let axes = view.layout().axes().filter(|&(size, _)| size > 1);
    axes.map(move |(size, stride)| Term {
        step: stride.abs() as i64 * element,
        most: size as i64 - 1,
    })
}

/// A term, and what it and all smaller ones can add up to.
struct Level {
    term: Term,
    reach: i64,
    divisor: i64,
}

/// Whether the terms can add up to something in `low..=high`.
fn solve(terms: impl Iterator<Item = Term>, low: i64, high: i64) -> Overlap {
    let mut terms: ArrayVec<Term, { 2 * RANK }> =
        terms.filter(|term| term.step > 0 && term.most > 0).collect();
    terms.sort_unstable_by_key(|term| term.step);
    let mut levels = ArrayVec::<Level, { 2 * RANK }>::new();
    for term in terms {
        let (reach, divisor) = levels.last().map_or((0, 0), |level| (level.reach, level.divisor));
        let reach = reach + term.step * term.most;
        match levels.last_mut() {
            // A step that continues the one below without a gap only extends it.
            Some(below)
                if term.step % below.term.step == 0
                    && term.step / below.term.step <= below.term.most + 1 =>
            {
                below.term.most += term.step / below.term.step * term.most;
                below.reach = reach;
            }
            _ => levels.push(Level { term, reach, divisor: gcd(divisor, term.step) }),
        }
    }
    search(&levels, low, high, &mut { EFFORT })
}

fn search(levels: &[Level], low: i64, high: i64, effort: &mut u32) -> Overlap {
    let Some((level, smaller)) = levels.split_last() else {
        return if low <= 0 && 0 <= high { Overlap::Yes } else { Overlap::No };
    };
    if high < 0 || high - high % level.divisor < low {
        return Overlap::No;
    }
    let Term { step, most } = level.term;
    let shortfall = (low - smaller.last().map_or(0, |level| level.reach)).max(0);
    for times in (shortfall + step - 1) / step..=most.min(high / step) {
        if *effort == 0 {
            return Overlap::Undecided;
        }
        *effort -= 1;
        match search(smaller, low - times * step, high - times * step, effort) {
            Overlap::No => {}
            verdict => return verdict,
        }
    }
    Overlap::No
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
