//! Keeps a forked child from inheriting what only its parent's other threads could finish.
//!
//! tilex's own shared state takes no lock. The code generators do, in their one-time set-up and
//! elsewhere, so a `fork` waits until no thread is inside one. Two counters stand in for a
//! read-write lock, which a child could not safely release.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

/// The threads that are in [`without_fork`].
static WORKING: AtomicUsize = AtomicUsize::new(0);
/// The threads that are in `fork`.
static FORKING: AtomicUsize = AtomicUsize::new(0);

/// Runs `work`, and makes any `fork` wait until it is over. It must not fork, call this function
/// again, or wait for a thread that may fork.
pub fn without_fork<T>(work: impl FnOnce() -> T) -> T {
    struct Working;
    impl Drop for Working {
        fn drop(&mut self) {
            WORKING.fetch_sub(1, SeqCst);
        }
    }
    loop {
        wait_for_none(&FORKING);
        // Each side counts itself before it looks at the other, so at least one of them gives way.
        WORKING.fetch_add(1, SeqCst);
        let _working = Working;
        if FORKING.load(SeqCst) == 0 {
            return work();
        }
    }
}

fn wait_for_none(threads: &AtomicUsize) {
    while threads.load(SeqCst) != 0 {
        std::thread::sleep(Duration::from_micros(200));
    }
}

extern "C" fn before() {
    FORKING.fetch_add(1, SeqCst);
    wait_for_none(&WORKING);
}

extern "C" fn in_parent() {
    FORKING.fetch_sub(1, SeqCst);
}

extern "C" fn in_child() {
    FORKING.store(0, SeqCst);
    WORKING.store(0, SeqCst);
    crate::pool::abandon_team();
}

extern "C" fn register() {
    // SAFETY: the child's handler only stores to atomics, which a forked child may do.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}

/// Runs as tilex is loaded. On first use would be too late for a `fork` that is already under way.
// SAFETY: these sections hold pointers to C functions, and this one needs nothing to be set up.
#[used]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
static REGISTER: extern "C" fn() = register;
