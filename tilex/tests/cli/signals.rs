//! What happens to a run from outside: signals, limits, and inputs that change.
//!
//! An output that is a named pipe holds the command at a known point, so nothing here waits on time.
#![allow(unsafe_code)]

use crate::support::{Finished, Folder, TILEX, assert_contains};
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::time::SystemTime;

const TWO: &str = "\
def two(x: f32[N], a: Out[f32[N]], b: Out[f32[N]]):
    a[:] = x
    b[:] = x + x
";

/// Its tensors are far larger than a pipe holds.
fn folder_with_pipes(pipes: &[&str]) -> Folder {
    let folder = Folder::new();
    folder.write("two.tile", TWO);
    folder.save("big.npy", &vec![1f32; 1 << 19], &[1 << 19]);
    // So that a write shows even where the clock of the file system is coarse.
    File::open(folder.path("big.npy")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    assert!(folder.command("mkfifo").args(pipes).status().unwrap().success());
    folder
}

fn two(folder: &Folder) -> Command {
    let mut command = folder.command(TILEX);
    command.args("run two.tile x=big.npy --backend cranelift -o a=a.npy -o b=b.npy".split(' '));
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Starts a run with `action` for `signal`, and sends that once `a.npy` is staged and `b.npy` is
/// being written.
fn interrupt(folder: &Folder, signal: i32, action: libc::sighandler_t) -> (Child, File) {
    let (before, mut command) = (folder.listing().len(), two(folder));
    // SAFETY: the child only makes a system call, and the action is not a handler.
    unsafe {
        command.pre_exec(move || {
            libc::signal(signal, action);
            Ok(())
        })
    };
    let child = command.spawn().unwrap();
    let mut pipe = File::open(folder.path("b.npy")).unwrap();
    pipe.read_exact(&mut [0]).unwrap();
    assert_eq!(folder.listing().len(), before + 1);
    // SAFETY: the process is our child, and has not been waited for.
    assert_eq!(unsafe { libc::kill(child.id() as i32, signal) }, 0);
    (child, pipe)
}

#[test]
fn a_signal_leaves_no_partial_file_and_the_old_one_whole() {
    let folder = folder_with_pipes(&["b.npy"]);
    folder.save("a.npy", &[7f32], &[1]);
    let before = folder.listing();
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        let (mut child, mut pipe) = interrupt(&folder, signal, libc::SIG_DFL);
        // This lets the write finish, so that the commit races the signal.
        pipe.read_to_end(&mut Vec::new()).unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(signal));
        assert_eq!(folder.listing(), before);
        assert_eq!(folder.load::<f32>("a.npy", None), [7.0]);
    }
}

#[test]
fn a_signal_that_was_ignored_stays_so() {
    let folder = folder_with_pipes(&["b.npy"]);
    let (child, mut pipe) = interrupt(&folder, libc::SIGHUP, libc::SIG_IGN);
    let rest = pipe.read_to_end(&mut Vec::new()).unwrap();
    Finished::from(child.wait_with_output().unwrap()).ok();
    assert_eq!(1 + rest, folder.read("a.npy").len());
}

#[test]
fn an_input_that_changes_during_the_run_is_an_error() {
    let cut: fn(&File) = |file| file.set_len(0).unwrap();
    let rewritten: fn(&File) = |file| file.write_all_at(&[0; 4], 4096).unwrap();
    for change in [cut, rewritten] {
        let folder = folder_with_pipes(&["a.npy", "b.npy"]);
        let child = two(&folder).spawn().unwrap();
        // Outputs are opened in turn, after the inputs are mapped and before the kernel runs.
        let _first = File::open(folder.path("a.npy")).unwrap();
        change(&File::options().write(true).open(folder.path("big.npy")).unwrap());
        let _second = File::open(folder.path("b.npy")).unwrap();
        let finished = Finished::from(child.wait_with_output().unwrap());
        finished.fails(1, &["error: big.npy was changed while it was being read"]);
    }
}

#[test]
fn an_input_may_be_replaced_during_the_run() {
    let folder = folder_with_pipes(&["a.npy", "b.npy"]);
    let (child, original) = (two(&folder).spawn().unwrap(), folder.read("big.npy"));
    let mut first = File::open(folder.path("a.npy")).unwrap();
    folder.save("big.npy", &[0f32], &[1]);
    let (mut second, mut copy) = (File::open(folder.path("b.npy")).unwrap(), Vec::new());
    first.read_to_end(&mut copy).and_then(|_| second.read_to_end(&mut Vec::new())).unwrap();
    Finished::from(child.wait_with_output().unwrap()).ok();
    assert!(copy == original);
}

#[test]
fn a_limit_on_file_size_stops_only_an_output_that_passes_it() {
    let folder = Folder::new();
    folder.save("big.npy", &[1f32; 1024], &[1, 1024]);
    let limited = |line: &str| {
        let script = format!("ulimit -f 1 && exec \"$0\" {line}");
        let mut command = folder.command("sh");
        command.env("TILEX_CACHE_DIR", folder.path("cache")).args(["-c", &script, TILEX]);
        Finished::from(command.output().unwrap())
    };
    assert_contains(&limited("run double.tile x=x.npy").ok(), &["[2.0, 4.0,"]);
    limited("run double.tile x=x.npy -o small.npy").ok();
    let before = folder.listing();
    limited("run double.tile x=big.npy -o y.npy").fails(1, &["y.npy", "`ulimit -f`"]);
    limited("compile gelu --emit so").fails(1, &["`ulimit -f`"]);
    limited("measure double.tile --set R=2 --set N=4 --quick -o out > /dev/null")
        .fails(1, &["File too large"]);
    assert_eq!(folder.listing(), before);
    limited("list > list.txt").fails(1, &["standard output", "File too large"]);
}
