//! What lies inside the clock, and the protocol that goes with it.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::marker::PhantomData;

pub trait Boundary: 'static {
    const NAME: BoundaryName;
}

/// The runtime's launch checks, dispatch and threads are inside the clock.
pub enum Runtime {}
/// A compiled loop calls the real entry, on one thread.
pub enum Native {}
/// A Python loop calls every arm.
pub enum Host {}

impl Boundary for Runtime {
    const NAME: BoundaryName = BoundaryName::Runtime;
}

impl Boundary for Native {
    const NAME: BoundaryName = BoundaryName::Native;
}

impl Boundary for Host {
    const NAME: BoundaryName = BoundaryName::Host;
}

/// The time of one call. Only times of one boundary make a ratio:
///
/// ```
/// use tilex_measure::{Native, Time};
/// assert_eq!(Time::<Native>::from_ns(3.0).over(&Time::<Native>::from_ns(2.0)), 1.5);
/// ```
///
/// ```compile_fail,E0308
/// use tilex_measure::{Native, Runtime, Time};
/// Time::<Native>::from_ns(3.0).over(&Time::<Runtime>::from_ns(2.0));
/// ```
pub struct Time<B>(f64, PhantomData<B>);

impl<B> Time<B> {
    pub fn from_ns(ns: f64) -> Self {
        Self(ns, PhantomData)
    }

    pub fn over(&self, baseline: &Self) -> f64 {
        self.0 / baseline.0
    }

    pub(crate) fn ns(&self) -> f64 {
        self.0
    }
}

/// A boundary as files spell it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BoundaryName {
    #[default]
    Runtime,
    Native,
    Host,
}

impl fmt::Display for BoundaryName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Runtime => "runtime",
            Self::Native => "native",
            Self::Host => "host",
        })
    }
}

/// The lengths of a visit's parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pace {
    pub warmup_ms: u64,
    pub batches: usize,
    pub batch_ms: u64,
}

impl Pace {
    pub const QUICK: Self = Self { warmup_ms: 5, batches: 5, batch_ms: 3 };
}

impl BoundaryName {
    pub fn standard_pace(self) -> Pace {
        match self {
            Self::Runtime => Pace { warmup_ms: 50, batches: 5, batch_ms: 15 },
            Self::Native | Self::Host => Pace { warmup_ms: 100, batches: 7, batch_ms: 30 },
        }
    }

    /// The orders in which rounds visit the arms.
    pub fn orders(self, arms: usize) -> Vec<Vec<usize>> {
        let and_reversed = |rows: Vec<Vec<usize>>| {
            let reversed: Vec<_> =
                rows.iter().map(|row| row.iter().rev().copied().collect()).collect();
            [rows, reversed].concat()
        };
        if self == Self::Runtime {
            return and_reversed(vec![(0..arms).collect()]);
        }
        if arms <= 3 {
            return permutations(&Vec::from_iter(0..arms));
        }
        // A Williams design: each arm takes each place, and follows each other arm, equally often.
        let first = (0..arms).map(|at| if at % 2 == 1 { at.div_ceil(2) } else { arms - at / 2 });
        let row = |shift| first.clone().map(|arm| (arm + shift) % arms).collect();
        let rows = (0..arms).map(row).collect();
        if arms.is_multiple_of(2) { rows } else { and_reversed(rows) }
    }
}

fn permutations(items: &[usize]) -> Vec<Vec<usize>> {
    if items.is_empty() {
        return vec![Vec::new()];
    }
    let starting_with = |&first: &usize| {
        let rest: Vec<_> = items.iter().copied().filter(|&item| item != first).collect();
        permutations(&rest).into_iter().map(move |tail| [vec![first], tail].concat())
    };
    items.iter().flat_map(starting_with).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_arm_takes_every_place_and_follows_every_other_equally_often() {
        for arms in 2..=9 {
            let orders = BoundaryName::Native.orders(arms);
            let share = orders.len() / arms;
            for (arm, other) in (0..arms).flat_map(|arm| (0..arms).map(move |other| (arm, other))) {
                assert_eq!(orders.iter().filter(|order| order[other] == arm).count(), share);
                let neighbours = orders.iter().flat_map(|order| order.windows(2));
                let follows = neighbours.filter(|pair| *pair == [arm, other]).count();
                assert_eq!(follows, if arm == other { 0 } else { share }, "{arms} arms");
            }
        }
        assert_eq!(BoundaryName::Native.orders(3).len(), 6);
        assert_eq!(BoundaryName::Runtime.orders(3), [[0, 1, 2], [2, 1, 0]]);
    }
}
