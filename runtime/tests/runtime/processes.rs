//! What needs a process to itself: `fork`, limits, memory, the environment and the affinity mask.
#![allow(unsafe_code)]

use crate::launching::runs_correctly;
use crate::support::assert_fails;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use tilex_runtime::cache::{Cache, Key};
use tilex_runtime::{Category, Threads, View, files, without_fork};

/// Runs the calling test again in a new process, where `body` is its whole work.
fn alone(threads_setting: &str, body: impl FnOnce()) {
    const MARK: &str = "TILEX_TEST_ALONE";
    match std::env::var(MARK) {
        Ok(mark) if mark == format!("[{threads_setting}]") => body(),
        Ok(_) => {}
        Err(_) => {
            let output = Command::new(std::env::current_exe().unwrap())
                .args(["--exact", std::thread::current().name().unwrap()])
                .env(MARK, format!("[{threads_setting}]"))
                .env("TILEX_NUM_THREADS", threads_setting)
                .output()
                .unwrap();
            let report = String::from_utf8_lossy(&output.stdout);
            assert!(output.status.success() && report.contains("1 passed"), "{report}");
        }
    }
}

/// Whether `child` returns true in a forked process, without hanging.
fn holds_after_fork(child: fn() -> bool) -> bool {
    let mut status = 0;
    // SAFETY: the child ends in `_exit`, so it never returns into the test harness.
    unsafe {
        let process = libc::fork();
        if process == 0 {
            libc::alarm(60);
            libc::_exit(i32::from(!std::panic::catch_unwind(child).unwrap_or(false)));
        }
        libc::waitpid(process, &mut status, 0) == process && status == 0
    }
}

/// Whether this process has `count` threads, where the system will say.
fn has_threads(count: usize) -> bool {
    !cfg!(target_os = "linux") || std::fs::read_dir("/proc/self/task").unwrap().count() == count
}

#[test]
fn a_child_forked_in_mid_launch_gets_workers_of_its_own() {
    alone("", || {
        assert!(runs_correctly(1000, 2));
        let done = AtomicBool::new(false);
        let all_held = std::thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    assert!(runs_correctly(20_000, 2));
                }
            });
            let all_held = (0..30).all(|_| {
                holds_after_fork(|| {
                    runs_correctly(16, 3)
                        && has_threads(1)
                        && runs_correctly(5000, 3)
                        && has_threads(3)
                        && holds_after_fork(|| runs_correctly(5000, 2) && has_threads(2))
                })
            });
            done.store(true, Relaxed);
            all_held
        });
        assert!(all_held);
    });
}

#[test]
fn a_child_inherits_no_lock_that_is_taken_without_fork() {
    static LOCK: Mutex<()> = Mutex::new(());
    alone("", || {
        let (started, done) = (AtomicBool::new(false), AtomicBool::new(false));
        let all_held = std::thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    without_fork(|| {
                        let _held = LOCK.lock();
                        started.store(true, Relaxed);
                        assert!(runs_correctly(20_000, 1));
                    });
                }
            });
            while !started.load(Relaxed) {
                std::thread::yield_now();
            }
            let is_free = || without_fork(|| LOCK.try_lock().is_ok());
            let all_held = (0..30).all(|_| holds_after_fork(is_free));
            done.store(true, Relaxed);
            all_held
        });
        assert!(all_held);
    });
}

#[test]
fn the_environment_sets_the_thread_count() {
    alone(" 37 ", || assert_eq!(Threads::from_environment().unwrap().get(), 37));
    for setting in ["0", "-2", "many", "1025"] {
        let words = format!("TILEX_NUM_THREADS is `{setting}`; set it to a whole number");
        alone(setting, || assert_fails(Threads::from_environment(), Category::Value, &words));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn the_default_thread_count_respects_affinity() {
    alone("", || {
        // SAFETY: an empty CPU set is all zeros, and the size given is the set's own.
        unsafe {
            let mut cpus: libc::cpu_set_t = std::mem::zeroed();
            libc::CPU_SET(libc::sched_getcpu() as usize, &mut cpus);
            assert_eq!(libc::sched_setaffinity(0, size_of_val(&cpus), &cpus), 0);
        }
        assert_eq!(Threads::from_environment().unwrap(), Threads::ONE);
    });
}

#[test]
fn a_limit_on_file_size_does_not_kill_the_host() {
    alone("", || {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::inside(folder.path(), Cache::DEFAULT_MAX_BYTES);
        let limit = |bytes| {
            let limit = Rlimit { current: Some(bytes), ..getrlimit(Resource::Fsize) };
            setrlimit(Resource::Fsize, limit).unwrap();
        };
        let [small, large] = ["small", "large"].map(|name| Key::builder().part(name).finish());
        limit(0);
        cache.put(&small, &[]);
        limit(512);
        cache.put(&small, &[1; 448]);
        cache.put(&large, &[1; 449]);
        assert_eq!((cache.get(&small), cache.get(&large)), (Some(vec![1; 448]), None));
        let tensors = [("a", View::new(&[0u8; 512], &[512]).unwrap())];
        assert_fails(files::write(&folder.path().join("a.npy"), &tensors), Category::Io, "ulimit");
    });
}

#[test]
#[cfg(target_os = "linux")]
fn large_workspaces_are_reused_and_then_given_back() {
    use crate::launching::{SIGNATURE, load, touch_workspaces};
    const BYTES: usize = 16 << 20;
    let number = |file: &str, position: usize| -> usize {
        let text = std::fs::read_to_string(format!("/proc/self/{file}")).unwrap();
        text.rsplit(") ").next().unwrap().split(' ').nth(position).unwrap().parse().unwrap()
    };
    alone("", || {
        // SAFETY: it only reads a setting.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let (resident, page_faults) = (|| number("statm", 1) * page, || number("stat", 7));
        let new_kernel = || load(tilex_abi::Bindings::open(&SIGNATURE));
        let (kernel, other, at_first) = (new_kernel(), new_kernel(), resident());
        let kept = || (resident() + BYTES / 2 - at_first) / BYTES;

        touch_workspaces(&kernel, BYTES, 2);
        assert_eq!(kept(), 0, "after a single launch");
        // A worker that is slow to wake may miss a launch.
        let worker_keeps_one = |_| {
            touch_workspaces(&kernel, BYTES, 2);
            kept() == 2
        };
        assert!((0..10_000).any(worker_keeps_one));
        let before = page_faults();
        (0..50).for_each(|turn| touch_workspaces([&kernel, &other][turn % 2], BYTES, 2));
        assert!(page_faults() - before < 100 && kept() == 2);

        drop(kernel);
        assert_eq!(kept(), 0, "after the kernel is gone");
        for _ in 0..3 {
            std::thread::scope(|scope| scope.spawn(|| touch_workspaces(&other, BYTES, 1)).join())
                .unwrap();
        }
        assert_eq!(kept(), 0, "after the threads are gone");
    });
}
