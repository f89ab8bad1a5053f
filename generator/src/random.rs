//! Random choices. They borrow immutably, so that one can be an argument of a `&mut self` method.

use std::cell::RefCell;
use std::ops::RangeInclusive;

pub struct Random(RefCell<fastrand::Rng>);

impl Random {
    /// A stream that depends on `seed` and `label` alone.
    pub fn new(seed: u64, label: &str) -> Self {
        let mix = |state: u64, byte| fastrand::Rng::with_seed(state ^ u64::from(byte)).u64(..);
        let state = label.bytes().fold(mix(seed, 0), mix);
        Self(RefCell::new(fastrand::Rng::with_seed(state)))
    }

    pub fn bits(&self) -> u64 {
        self.0.borrow_mut().u64(..)
    }

    pub fn between(&self, range: RangeInclusive<usize>) -> usize {
        self.0.borrow_mut().usize(range)
    }

    /// From 0 up to 1.
    pub fn fraction(&self) -> f64 {
        self.0.borrow_mut().f64()
    }

    pub fn percent(&self, chance: usize) -> bool {
        self.between(0..=99) < chance
    }

    pub fn pick<T: Clone>(&self, items: &[T]) -> T {
        items[self.between(0..=items.len() - 1)].clone()
    }

    pub fn shuffled<T>(&self, items: impl IntoIterator<Item = T>) -> Vec<T> {
        let mut items: Vec<T> = items.into_iter().collect();
        self.0.borrow_mut().shuffle(&mut items);
        items
    }

    pub fn any<T>(&self, items: impl IntoIterator<Item = T>) -> Option<T> {
        self.shuffled(items).pop()
    }
}
