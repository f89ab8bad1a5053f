//! The process's worker threads: started on demand, and started afresh after a `fork`.
#![allow(unsafe_code)]

mod bell;
mod team;
mod threads;

pub use threads::Threads;

use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use team::Team;

/// What `bell` and `team` are built on. The tests build them a second time, on loom.
mod sync {
    pub use std::sync::{Arc, Condvar, Mutex, atomic};
    use std::time::{Duration, Instant};

    /// Long enough to bridge back-to-back launches, and short enough to leave other pools the cores.
    const SPIN: Duration = Duration::from_micros(50);

    /// Polls `ready` for a short while. Returns whether it came true.
    pub fn spin_until(ready: impl Fn() -> bool) -> bool {
        let mut deadline = None;
        loop {
            for _ in 0..16 {
                if ready() {
                    return true;
                }
                std::hint::spin_loop();
            }
            let now = Instant::now();
            if now >= *deadline.get_or_insert(now + SPIN) {
                return false;
            }
        }
    }
}

/// As much as a main thread usually has.
const STACK_BYTES: usize = 8 << 20;

/// Null or leaked. No lock guards it: a `fork` could leave one held for ever.
static TEAM: AtomicPtr<Team> = AtomicPtr::new(ptr::null_mut());

/// Runs `own` here and `help` on up to `helpers` other threads, as [`Team::share`] describes.
pub fn share<T>(helpers: usize, help: &(dyn Fn() + Sync), own: impl FnOnce() -> T) -> T {
    // SAFETY: a team that has been published is never freed.
    match unsafe { TEAM.load(Acquire).as_ref() }.or_else(start_team) {
        Some(team) => team.share(helpers, help, own),
        None => own(),
    }
}

#[cold]
fn start_team() -> Option<&'static Team> {
    static HANDLES_FORK: AtomicBool = AtomicBool::new(false);
    // Threads that race here register the handler twice, which does no harm.
    if !HANDLES_FORK.load(Acquire) {
        // SAFETY: the handler only stores to an atomic, which a forked child may do.
        if unsafe { libc::pthread_atfork(None, None, Some(abandon_team)) } != 0 {
            return None;
        }
        HANDLES_FORK.store(true, Release);
    }
    let team = Box::into_raw(Box::new(Team::new(spawn)));
    match TEAM.compare_exchange(ptr::null_mut(), team, AcqRel, Acquire) {
        // SAFETY: it is now published, so it is never freed.
        Ok(_) => unsafe { team.as_ref() },
        // SAFETY: ours was never shared, and the other is published.
        Err(published) => unsafe {
            drop(Box::from_raw(team));
            published.as_ref()
        },
    }
}

/// A forked child has none of the workers, and the team may have been in mid-launch.
extern "C" fn abandon_team() {
    TEAM.store(ptr::null_mut(), Relaxed);
}

fn spawn(worker: Box<dyn FnOnce() + Send>) -> bool {
    let thread = std::thread::Builder::new().name("tilex-worker".into()).stack_size(STACK_BYTES);
    thread.spawn(worker).is_ok()
}
