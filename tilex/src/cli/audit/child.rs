//! Runs work in a child process, so that a crash or an endless loop is only a finding.
//!
//! This is no sandbox: the child has the user's rights.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitStatus;
use tilex_audit::Tensor;

/// The child's first byte. The outputs follow it, or else a message.
const SUCCESS: u8 = b'+';
const FAILURE: u8 = b'-';

/// Brings back what `work` wrote to the outputs. `seconds` limits its processor time.
pub fn apart(
    seconds: u64,
    tensors: &mut [Tensor],
    work: impl FnOnce(&mut [Tensor]) -> Result<(), String>,
) -> Result<(), String> {
    let cannot_start = |cause: io::Error| format!("could not be started: {cause}");
    let (reader, writer) = io::pipe().map_err(cannot_start)?;
    // SAFETY: the only other thread waits for a signal and holds no lock, and the child never returns.
    let child = match unsafe { libc::fork() } {
        -1 => return Err(cannot_start(io::Error::last_os_error())),
        0 => {
            drop(reader);
            crate::cli::signals::restore();
            let _ = catch_unwind(AssertUnwindSafe(|| {
                let confined = confine(seconds).map_err(cannot_start);
                send(confined.and_then(|()| work(tensors)), tensors, writer)
            }));
            // SAFETY: it ends the child, without the destructors that belong to the parent.
            unsafe { libc::_exit(0) }
        }
        child => child,
    };
    drop(writer);
    let received = receive(tensors, reader);
    let signal = wait(child).and_then(|status| status.signal());
    match (signal, received) {
        (Some(libc::SIGXCPU | libc::SIGALRM), _) => {
            Err(format!("did not finish within {seconds} s of processor time"))
        }
        (Some(signal), _) => Err(format!("crashed, with signal {signal}")),
        (None, Err(_)) => Err("ended its process".into()),
        (None, Ok(outcome)) => outcome,
    }
}

/// Sets the child's limits, and takes the terminal from it.
fn confine(seconds: u64) -> io::Result<()> {
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    // SAFETY: these change only this process, and the pointers are to live values.
    unsafe {
        for stream in 0..3 {
            libc::dup2(nothing.as_raw_fd(), stream);
        }
        // These fail only where a stricter limit is in force.
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        let time = libc::rlimit { rlim_cur: seconds, rlim_max: seconds + 1 };
        libc::setrlimit(libc::RLIMIT_CPU, &time);
        // For code that waits for ever, which takes no processor time.
        libc::alarm(300 + 10 * seconds as u32);
    }
    Ok(())
}

fn outputs(tensors: &mut [Tensor]) -> impl Iterator<Item = &mut [u8]> {
    tensors.iter_mut().filter(|tensor| tensor.is_output).map(Tensor::memory)
}

fn send(
    outcome: Result<(), String>,
    tensors: &mut [Tensor],
    mut pipe: PipeWriter,
) -> io::Result<()> {
    pipe.write_all(&[if outcome.is_ok() { SUCCESS } else { FAILURE }])?;
    match outcome {
        Ok(()) => outputs(tensors).try_for_each(|memory| pipe.write_all(memory)),
        Err(why) => pipe.write_all(&why.as_bytes()[..why.floor_char_boundary(1000)]),
    }
}

fn receive(tensors: &mut [Tensor], mut pipe: PipeReader) -> io::Result<Result<(), String>> {
    let (mut first, mut why) = ([0], String::new());
    pipe.read_exact(&mut first)?;
    if first == [SUCCESS] {
        return outputs(tensors).try_for_each(|memory| pipe.read_exact(memory)).map(Ok);
    }
    pipe.take(1000).read_to_string(&mut why).map(|_| Err(why))
}

/// `None` where the system reaps children by itself.
fn wait(child: libc::pid_t) -> Option<ExitStatus> {
    let mut status = 0;
    // SAFETY: the pointer is to a live integer.
    while unsafe { libc::waitpid(child, &mut status, 0) } == -1 {
        if io::Error::last_os_error().kind() != io::ErrorKind::Interrupted {
            return None;
        }
    }
    Some(ExitStatus::from_raw(status))
}
