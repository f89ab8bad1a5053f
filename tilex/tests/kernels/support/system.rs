//! Guard pages and `fork`.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::Once;
use tilex::{DType, View};

/// Which end of a buffer touches a page that cannot be read or written.
#[derive(Clone, Copy, Debug)]
pub enum Edge {
    Start,
    End,
}

/// Bytes between two guard pages.
pub struct Guarded {
    mapping: *mut libc::c_void,
    mapped: usize,
    first: *mut u8,
    len: usize,
}

impl Guarded {
    pub fn new(contents: &[u8], edge: Edge) -> Self {
        // SAFETY: the mapping is new, and all that is written lies in its accessible middle.
        unsafe {
            let (page, len) = (libc::sysconf(libc::_SC_PAGESIZE) as usize, contents.len());
            let usable = len.max(1).next_multiple_of(page);
            let (mapped, flags) = (usable + 2 * page, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
            let mapping = libc::mmap(std::ptr::null_mut(), mapped, libc::PROT_NONE, flags, -1, 0);
            assert_ne!(mapping, libc::MAP_FAILED);
            let middle = mapping.add(page);
            assert_eq!(libc::mprotect(middle, usable, libc::PROT_READ | libc::PROT_WRITE), 0);
            let first = middle.cast::<u8>().add(match edge {
                Edge::Start => 0,
                Edge::End => usable - len,
            });
            first.copy_from(contents.as_ptr(), len);
            Self { mapping, mapped, first, len }
        }
    }

    /// All the bytes, as one writable axis.
    pub fn view(&self, dtype: DType) -> View<'_> {
        let shape = [self.len / dtype.size()];
        // SAFETY: the bytes are writable, no reference to them exists, and `self` is not `Sync`.
        unsafe { View::from_raw_parts(self.first, dtype, &shape, None, true) }.unwrap()
    }

    pub fn contents(&self) -> Vec<u8> {
        // SAFETY: the bytes are initialised, and nothing writes them during the copy.
        unsafe { std::slice::from_raw_parts(self.first, self.len) }.to_vec()
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own, and every view of it has ended.
        unsafe { libc::munmap(self.mapping, self.mapped) };
    }
}

thread_local! {
    static ACTIVITY: Cell<*const [u8]> = const { Cell::new(b"a worker thread's task") };
}

/// Prints `activity` if `work` touches a guard page, since that ends every test at once.
pub fn naming_crashes<T>(activity: &str, work: impl FnOnce() -> T) -> T {
    extern "C" fn report(_: libc::c_int) {
        for words in [&raw const *b"\nbad memory access in ".as_slice(), ACTIVITY.get(), b"\n"] {
            // SAFETY: `write` only reads the bytes, and is allowed in a signal handler.
            unsafe { libc::write(libc::STDERR_FILENO, words.cast(), words.len()) };
        }
    }
    static INSTALL: Once = Once::new();
    // SAFETY: all zeros is a valid action. The handler runs once, and then the access kills.
    INSTALL.call_once(|| unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = report as *const () as usize;
        action.sa_flags = libc::SA_ONSTACK | libc::SA_RESETHAND;
        libc::sigaction(libc::SIGSEGV, &action, std::ptr::null_mut());
    });
    struct Restore(*const [u8]);
    impl Drop for Restore {
        fn drop(&mut self) {
            ACTIVITY.set(self.0);
        }
    }
    let _outer = Restore(ACTIVITY.replace(activity.as_bytes()));
    work()
}

/// Whether `child` returns true in a forked process, without hanging.
pub fn holds_after_fork(child: impl FnOnce() -> bool) -> bool {
    let mut status = 0;
    // SAFETY: the child ends in `_exit`, so it never returns into the test harness.
    unsafe {
        let process = libc::fork();
        if process == 0 {
            libc::alarm(60);
            let held = std::panic::catch_unwind(std::panic::AssertUnwindSafe(child));
            libc::_exit(i32::from(!held.unwrap_or(false)));
        }
        libc::waitpid(process, &mut status, 0) == process && status == 0
    }
}
