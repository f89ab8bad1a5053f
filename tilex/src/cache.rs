//! A list that only grows, and that threads share without a lock.

use once_cell::race::OnceBox;

/// No thread ever waits for another, so a `fork` cannot catch it locked. The price is that two
/// threads may both make an entry, of which one is kept.
pub struct Cache<T>(OnceBox<Node<T>>);

struct Node<T> {
    entry: T,
    rest: Cache<T>,
}

impl<T> Cache<T> {
    /// The entry that `fits`. If there is none, `make` gives one that does.
    #[inline]
    pub fn find_or_make<E>(
        &self,
        fits: impl Fn(&T) -> bool,
        make: impl FnOnce() -> Result<T, E>,
    ) -> Result<&T, E> {
        match self.find(&fits) {
            Ok(entry) => Ok(entry),
            Err(end) => end.append(fits, make),
        }
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        std::iter::successors(self.0.get(), |node| node.rest.0.get()).map(|node| &node.entry)
    }

    /// The entry that fits, or else the end of the list.
    #[inline]
    fn find(&self, fits: impl Fn(&T) -> bool) -> Result<&T, &Self> {
        let mut list = self;
        while let Some(node) = list.0.get() {
            if fits(&node.entry) {
                return Ok(&node.entry);
            }
            list = &node.rest;
        }
        Err(list)
    }

    #[cold]
    #[inline(never)]
    fn append<E>(
        &self,
        fits: impl Fn(&T) -> bool,
        make: impl FnOnce() -> Result<T, E>,
    ) -> Result<&T, E> {
        let mut node = Box::new(Node { entry: make()?, rest: Self::default() });
        loop {
            let end = match self.find(&fits) {
                Ok(entry) => return Ok(entry),
                Err(end) => end,
            };
            match end.0.set(node) {
                Ok(()) => return Ok(&end.0.get().expect("it was just set").entry),
                Err(refused) => node = refused,
            }
        }
    }
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self(OnceBox::new())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn racing_threads_agree_on_one_entry_for_each_key() {
        let cache = Cache::default();
        let fill = |maker: usize| -> Vec<(usize, usize)> {
            let entry = |key| {
                let make = || {
                    std::thread::yield_now();
                    Ok::<_, ()>((key, maker))
                };
                *cache.find_or_make(|entry: &(usize, usize)| entry.0 == key, make).unwrap()
            };
            (0..200).map(entry).collect()
        };
        let seen = std::thread::scope(|scope| {
            [0, 1, 2, 3].map(|maker| scope.spawn(move || fill(maker))).map(|t| t.join().unwrap())
        });
        assert!(seen.iter().all(|entries| *entries == fill(4)));
    }

    #[test]
    fn a_failure_is_not_kept() {
        let cache = Cache::default();
        assert_eq!(cache.find_or_make(|_| true, || Err("no")), Err("no"));
        assert_eq!(cache.find_or_make(|_| true, || Ok::<_, ()>(7)), Ok(&7));
        assert_eq!(cache.find_or_make(|_| true, || Err(())), Ok(&7));
    }
}
