//! Names generated code for Linux's `perf`, which looks for `/tmp/perf-PID.map`.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

/// `perf record` sets the first for what it starts. The second is for a process that it attaches to later.
const VARIABLES: [&str; 2] = ["PERF_BUILDID_DIR", "TILEX_PERF_MAP"];

/// A profile with no names is no reason to fail a call, so errors are dropped.
pub fn announce(code: &[u8], name: &str) {
    if !VARIABLES.iter().any(|variable| {
        std::env::var_os(variable).is_some_and(|value| !value.is_empty() && value != "0")
    }) {
        return;
    }
    // Anyone can make a file there, so it must be no link, no pipe and no other user's.
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let path = format!("/tmp/perf-{}.map", std::process::id());
    let Ok(mut file) =
        OpenOptions::new().create(true).append(true).mode(0o600).custom_flags(flags).open(path)
    else {
        return;
    };
    if file.metadata().is_ok_and(|its| {
        its.is_file() && its.nlink() == 1 && its.uid() == rustix::process::geteuid().as_raw()
    }) {
        let _ = file
            .write_all(format!("{:x} {:x} {name}\n", code.as_ptr().addr(), code.len()).as_bytes());
    }
}
