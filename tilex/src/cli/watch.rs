//! Notices an input file that another program changes during the command.
//!
//! Inputs are mapped. Reading one that has been cut short, as `numpy.save` first does, raises
//! `SIGBUS`. One that is rewritten gives a mixture of old and new values, or an index that is no
//! longer the one that was checked. So files are compared with how they were opened, both after the
//! work and on a fault.
#![allow(unsafe_code)]

use super::{ERROR, signals};
use crate::{Error, ErrorKind, Result};
use libc::{SIGBUS, SIGSEGV, c_int};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{iter, ptr};
use tilex_runtime::files::Input;

/// A node of a list that a signal handler can walk, since nothing in it is locked or freed.
pub struct Watched {
    pub input: Input,
    complaint: String,
    next: OnceLock<&'static Watched>,
}

static FIRST: OnceLock<&'static Watched> = OnceLock::new();
static EARLIER_ACTIONS: OnceLock<[(c_int, libc::sigaction); 2]> = OnceLock::new();

impl Watched {
    pub fn new(input: Input) -> &'static Self {
        let complaint = format!(
            "{} was changed while it was being read; run again once it is written",
            input.path().display()
        );
        let complaint = Error::new(ErrorKind::Io, complaint).to_string();
        let watched = &*Box::leak(Box::new(Self { input, complaint, next: OnceLock::new() }));
        let mut link = &FIRST;
        while link.set(watched).is_err() {
            link = &link.wait().next;
        }
        EARLIER_ACTIONS.get_or_init(|| [SIGBUS, SIGSEGV].map(|signal| (signal, handle(signal))));
        watched
    }

    pub fn check(&self) -> Result<()> {
        match self.input.has_changed() {
            true => Err(Error::new(ErrorKind::Io, &self.complaint)),
            false => Ok(()),
        }
    }
}

/// Gives the action that it replaces.
fn handle(signal: c_int) -> libc::sigaction {
    let earlier = signals::action(signal);
    let mut ours = earlier;
    ours.sa_sigaction = on_fault as extern "C" fn(c_int) as libc::sighandler_t;
    ours.sa_flags = libc::SA_ONSTACK;
    // SAFETY: the handler takes no lock and allocates nothing.
    unsafe { libc::sigaction(signal, &ours, ptr::null_mut()) };
    earlier
}

extern "C" fn on_fault(_: c_int) {
    static IS_ENDING: AtomicBool = AtomicBool::new(false);
    let mut all = iter::successors(FIRST.get(), |watched| watched.next.get());
    match all.find(|watched| watched.input.has_changed()) {
        // Another thread has faulted too, and is about to end the process.
        Some(_) if IS_ENDING.swap(true, Relaxed) => {}
        // SAFETY: both calls are allowed in a handler, and each pointer comes with its length.
        Some(watched) => unsafe {
            for text in ["error: ", &watched.complaint, "\n"] {
                libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len());
            }
            libc::_exit(ERROR.into())
        },
        // The fault has another cause. It recurs on return, and meets the earlier action.
        None => {
            for (signal, earlier) in EARLIER_ACTIONS.get().into_iter().flatten() {
                // SAFETY: the action is one that was in force before.
                unsafe { libc::sigaction(*signal, earlier, ptr::null_mut()) };
            }
        }
    }
}
