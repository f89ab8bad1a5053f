//! The process's worker threads: started on demand, and started afresh after a `fork`.
#![allow(unsafe_code)]

#[cfg(target_os = "linux")]
mod affinity;
mod bell;
mod team;
mod threads;

pub use threads::Threads;

#[cfg(target_os = "linux")]
use affinity::unpinned;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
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
    let team = unsafe { TEAM.load(Acquire).as_ref() };
    team.unwrap_or_else(start_team).share(helpers, help, own)
}

#[cold]
fn start_team() -> &'static Team {
    let team = Box::into_raw(Box::new(Team::new(spawn)));
    match TEAM.compare_exchange(ptr::null_mut(), team, AcqRel, Acquire) {
        // SAFETY: it is now published, so it is never freed.
        Ok(_) => unsafe { &*team },
        // SAFETY: ours was never shared, and the other is published.
        Err(published) => unsafe {
            drop(Box::from_raw(team));
            &*published
        },
    }
}

/// A forked child has none of the workers, and the team may have been in mid-launch.
pub fn abandon_team() {
    TEAM.store(ptr::null_mut(), Relaxed);
}

fn spawn(worker: Box<dyn FnOnce() + Send>) -> bool {
    let thread = std::thread::Builder::new().name("tilex-worker".into()).stack_size(STACK_BYTES);
    unpinned(|| thread.spawn(worker).is_ok())
}

/// Other systems do not pin threads.
#[cfg(not(target_os = "linux"))]
fn unpinned<T>(work: impl FnOnce() -> T) -> T {
    work()
}
