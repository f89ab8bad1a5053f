//! The signals that end the command. Only the command handles any: the library leaves them to its
//! host.
#![allow(unsafe_code)]

use libc::{SIG_DFL, SIG_IGN, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ, c_int};
use signal_hook::flag;
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;
use std::sync::{Once, mpsc};
use std::{mem, ptr, thread};
use tilex_runtime::files::Scratch;

const ENDING: [c_int; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];

/// From now on, a signal removes the temporary files before it ends the process as it would have.
pub fn install() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        // A write past `ulimit -f` then fails, and is reported like any other.
        // SAFETY: ignoring a signal runs no code.
        unsafe { libc::signal(SIGXFSZ, SIG_IGN) };
        let is_ending = Scratch::track_all();
        let (ready, is_ready) = mpsc::channel::<()>();
        // If the thread cannot start, the signals keep their usual effect.
        let _ = thread::Builder::new().name("tilex-signals".into()).spawn(move || {
            let Ok(mut signals) = Signals::new(heeded()) else { return };
            // This thread may wake too late to stop a commit, but a handler runs at once.
            heeded().for_each(|signal| drop(flag::register(signal, is_ending.clone())));
            drop(ready);
            if let Some(signal) = signals.forever().next() {
                Scratch::abandon_all(|| drop(emulate_default_handler(signal)));
            }
        });
        let _ = is_ready.recv();
    });
}

/// For a forked child, which has the handlers but not the thread that acts on them.
pub fn restore() {
    for signal in heeded() {
        // SAFETY: the default action runs no code.
        unsafe { libc::signal(signal, SIG_DFL) };
    }
}

/// A signal that is ignored, as under `nohup`, stays so.
fn heeded() -> impl Iterator<Item = c_int> {
    ENDING.into_iter().filter(|&signal| action(signal).sa_sigaction != SIG_IGN)
}

/// What `signal` does now.
pub fn action(signal: c_int) -> libc::sigaction {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut current = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut current);
        current
    }
}
