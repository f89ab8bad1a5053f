//! The protocol by which a caller borrows workers.
//!
//! The caller opens a job, rings the workers that it invites, and sets to work itself. A worker may
//! join only while the job is open. The caller closes it and waits for those that joined, and so
//! never for one that is slow to wake. One atomic word holds all of that state.
#![allow(unsafe_code)]

use super::bell::{Bell, ring};
use super::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use super::sync::atomic::{AtomicPtr, AtomicU64};
use super::sync::{Arc, Mutex};

type Help<'a> = &'a (dyn Fn() + Sync);

/// Starts a thread, and returns whether it could.
pub type Spawn = fn(Box<dyn FnOnce() + Send>) -> bool;

/// From the low bits up: how many workers are in the job, how many are invited, two flags, and the
/// job's serial number.
#[derive(Clone, Copy)]
struct State(u64);

impl State {
    const COUNT_BITS: u32 = 15;
    const COUNT: u64 = (1 << Self::COUNT_BITS) - 1;
    const OPEN: u64 = 1 << 30;
    const DISMISSED: u64 = 1 << 31;

    fn opening(serial: u32, invited: usize) -> Self {
        Self(u64::from(serial) << 32 | Self::OPEN | (invited as u64) << Self::COUNT_BITS)
    }

    fn joined(self) -> u64 {
        self.0 & Self::COUNT
    }

    fn invites(self, worker: usize) -> bool {
        (worker as u64) < self.0 >> Self::COUNT_BITS & Self::COUNT
    }

    fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }

    fn serial(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

/// What the workers watch. It has its cache lines to itself.
#[repr(align(128))]
struct Board {
    state: AtomicU64,
    /// A [`Help`] on the caller's stack, valid for any worker that has joined.
    job: AtomicPtr<()>,
    caller: Bell,
}

pub struct Team {
    board: Arc<Board>,
    /// Each worker's bell. Whoever holds the lock is the caller.
    workers: Mutex<Vec<Arc<Bell>>>,
    spawn: Spawn,
}

impl Team {
    pub fn new(spawn: Spawn) -> Self {
        let (state, job) = (AtomicU64::new(0), AtomicPtr::new(std::ptr::null_mut()));
        let board = Arc::new(Board { state, job, caller: Bell::default() });
        Self { board, workers: Mutex::new(Vec::new()), spawn }
    }

    /// Runs `own` here, and meanwhile `help` at most once on each of `helpers` other threads. Returns
    /// when all that started have finished.
    ///
    /// There may be no help at all: the team may be busy, slow to wake or unable to start threads.
    /// So `own` must go on until no work is left to claim.
    pub fn share<T>(&self, helpers: usize, help: Help, own: impl FnOnce() -> T) -> T {
        let Ok(mut workers) = self.workers.try_lock() else { return own() };
        let helpers = helpers.min(State::COUNT as usize);
        let board = &*self.board;
        let last_serial = State(board.state.load(Relaxed)).serial();
        while workers.len() < helpers {
            let bell = Arc::new(Bell::default());
            let (board, its_bell, index) = (self.board.clone(), bell.clone(), workers.len());
            if !(self.spawn)(Box::new(move || board.serve(index, &its_bell, last_serial))) {
                break;
            }
            workers.push(bell);
        }
        let invited = &workers[..helpers.min(workers.len())];

        board.job.store((&raw const help).cast_mut().cast(), Relaxed);
        board.state.store(State::opening(last_serial.wrapping_add(1), invited.len()).0, Release);
        let _closing = Closing(board);
        ring(invited.iter().map(|bell| &**bell));
        own()
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        self.board.state.fetch_or(State::DISMISSED, Relaxed);
        if let Ok(workers) = self.workers.lock() {
            ring(workers.iter().map(|bell| &**bell));
        }
    }
}

/// Ends a job even if the caller unwinds, since workers may be using its stack.
struct Closing<'a>(&'a Board);

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        let Board { state, caller, .. } = self.0;
        if State(state.fetch_and(!State::OPEN, AcqRel)).joined() > 0 {
            caller.wait_until(|| State(state.load(Acquire)).joined() == 0);
        }
    }
}

impl Board {
    /// A worker's life. `seen` is the last job that it need not look at.
    fn serve(&self, worker: usize, bell: &Bell, mut seen: u32) {
        loop {
            let is_news = |state: State| state.serial() != seen && state.invites(worker);
            bell.wait_until(|| {
                let state = State(self.state.load(Relaxed));
                is_news(state) || state.has(State::DISMISSED)
            });
            let joining = self.state.fetch_update(Acquire, Relaxed, |state| {
                (is_news(State(state)) && State(state).has(State::OPEN)).then_some(state + 1)
            });
            let (Ok(state) | Err(state)) = joining;
            if State(state).has(State::DISMISSED) {
                return;
            }
            seen = State(state).serial();
            if joining.is_ok() {
                self.help();
            }
        }
    }

    /// Takes part in the job that this worker has joined, then leaves it.
    fn help(&self) {
        // SAFETY: the caller stored the job before opening it, and stays in `share` until we leave.
        let help = unsafe { *self.job.load(Relaxed).cast::<Help>() };
        // After a panic the caller would wait for ever, or else miss the work that was claimed.
        if std::panic::catch_unwind(std::panic::AssertUnwindSafe(help)).is_err() {
            std::process::abort();
        }
        let before = State(self.state.fetch_sub(1, Release));
        if before.joined() == 1 && !before.has(State::OPEN) {
            ring([&self.caller]);
        }
    }
}
