//! Model-checks the thread pool: its own source, built on loom's primitives.
#![allow(unsafe_code)]

#[path = "../../src/pool/bell.rs"]
mod bell;
#[path = "../../src/pool/team.rs"]
mod team;

mod sync {
    pub use loom::sync::{Condvar, Mutex, atomic};
    pub use std::sync::Arc;

    /// One look stands for any number: the wait ends either while spinning or after.
    pub fn spin_until(ready: impl Fn() -> bool) -> bool {
        ready()
    }
}

use loom::cell::UnsafeCell;
use loom::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::Arc;
use team::Team;

fn spawn(worker: Box<dyn FnOnce() + Send>) -> bool {
    loom::thread::spawn(worker);
    true
}

fn model(preemptions: usize, scenario: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(scenario);
}

/// Plain memory, so that loom reports any access which the protocol leaves unordered.
struct Task(UnsafeCell<u32>);

// SAFETY: loom checks every access for a race before it happens.
unsafe impl Sync for Task {}

impl Task {
    fn add_one(&self) -> u32 {
        // SAFETY: as above.
        self.0.with_mut(|count| unsafe { count.replace(*count + 1) })
    }
}

/// Shares two tasks. The caller touches each before and after, and each must run once between.
fn launch(team: &Team, helpers: usize) {
    let tasks = [(); 2].map(|()| Task(UnsafeCell::new(0)));
    let next = AtomicUsize::new(0);
    let work = || {
        while let Some(task) = tasks.get(next.fetch_add(1, Relaxed)) {
            task.add_one();
        }
    };
    assert!(tasks.iter().all(|task| task.add_one() == 0));
    team.share(helpers, &work, work);
    assert!(tasks.iter().all(|task| task.add_one() == 2));
}

#[test]
fn one_worker_serves_one_launch_after_another() {
    model(3, || {
        let team = Team::new(spawn);
        launch(&team, 1);
        launch(&team, 1);
    });
}

#[test]
fn two_workers_share_a_launch() {
    model(2, || launch(&Team::new(spawn), 2));
}

#[test]
fn two_callers_contend_for_the_team() {
    model(2, || {
        let team = Arc::new(Team::new(spawn));
        let other = loom::thread::spawn({
            let team = team.clone();
            move || launch(&team, 1)
        });
        launch(&team, 1);
        other.join().unwrap();
    });
}

/// Elsewhere a lost wake-up would pass unseen, because the caller would do all the work.
#[test]
fn an_invited_worker_always_wakes() {
    model(3, || {
        let team = Team::new(spawn);
        for _ in 0..2 {
            let (came, signal) = (loom::sync::Mutex::new(false), loom::sync::Condvar::new());
            let help = || {
                *came.lock().unwrap() = true;
                signal.notify_one();
            };
            team.share(1, &help, || {
                let mut came = came.lock().unwrap();
                while !*came {
                    came = signal.wait(came).unwrap();
                }
            });
            assert!(*came.lock().unwrap());
        }
    });
}

#[test]
fn the_caller_works_alone_when_no_thread_can_start() {
    model(1, || launch(&Team::new(|_| false), 3));
}
