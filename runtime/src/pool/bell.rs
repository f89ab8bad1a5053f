//! Lets one thread wait for a condition, first spinning and then asleep.
//!
//! `std::thread::park` would be shorter, but on macOS it is not usable after a `fork`.

use super::sync::atomic::Ordering::{Relaxed, SeqCst};
use super::sync::atomic::{AtomicBool, fence};
use super::sync::{Condvar, Mutex, spin_until};
use std::sync::PoisonError;

#[derive(Default)]
pub struct Bell {
    /// Written only under the lock.
    asleep: AtomicBool,
    lock: Mutex<()>,
    rung: Condvar,
}

impl Bell {
    /// Whoever makes `ready` true must then call [`ring`].
    pub fn wait_until(&self, ready: impl Fn() -> bool) {
        if spin_until(&ready) {
            return;
        }
        let mut guard = self.lock.lock().unwrap_or_else(PoisonError::into_inner);
        loop {
            self.asleep.store(true, Relaxed);
            // With the fence in `ring`: either we see the change, or the ringer sees `asleep`.
            fence(SeqCst);
            if ready() {
                return self.asleep.store(false, Relaxed);
            }
            guard = self.rung.wait(guard).unwrap_or_else(PoisonError::into_inner);
        }
    }
}

/// Has each waiter look at its condition again. One that is still spinning costs no system call.
pub fn ring<'a>(bells: impl IntoIterator<Item = &'a Bell>) {
    fence(SeqCst);
    for bell in bells {
        if bell.asleep.load(Relaxed) {
            // The waiter holds the lock until it is inside `wait`.
            let guard = bell.lock.lock();
            bell.asleep.store(false, Relaxed);
            drop(guard);
            bell.rung.notify_one();
        }
    }
}
