//! What takes real processes: the environment and rivals.
#![allow(unsafe_code)]

use super::*;
use crate::support::assert_fails;
use rustix::process::geteuid;
use std::env;
use std::process::{Child, Command, Stdio};
use tilex_runtime::Category;

const ROLE: &str = "TILEX_TEST_ROLE";

/// The calling test again, in a new process in which [`role`] is `role` and the home is `home`.
fn child(role: &str, home: &Path) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap()]).stdout(Stdio::piped());
    for name in ["TILEX_CACHE_DIR", "TILEX_CACHE_MAX_BYTES", "XDG_CACHE_HOME"] {
        command.env_remove(name);
    }
    command.env(ROLE, role).env("HOME", home);
    command
}

fn role() -> Option<String> {
    env::var(ROLE).ok()
}

#[track_caller]
fn assert_passes(child: std::io::Result<Child>) {
    let output = child.unwrap().wait_with_output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains("1 passed"), "{report}");
}

/// The child's role is the folder that it should find its cache in.
#[test]
fn the_environment_names_the_folder() {
    if let Some(parent) = role() {
        let cache = Cache::from_environment().unwrap();
        cache.put(&key(1), b"code");
        return assert_eq!(folder(&cache).parent().unwrap(), Path::new(&parent));
    }
    let home = tempfile::tempdir().unwrap();
    let usual = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };
    for (variable, name) in [("UNRELATED", usual), ("TILEX_CACHE_DIR", "not/yet made")] {
        let parent = home.path().join(name);
        assert_passes(child(parent.to_str().unwrap(), home.path()).env(variable, &parent).spawn());
        assert_eq!(Cache::inside(&parent, BLOCK).get(&key(1)).unwrap(), b"code");
    }
}

/// The child's role is the reason that it should be given.
#[test]
fn without_a_usable_folder_the_cache_is_off() {
    if let Some(reason) = role() {
        // Nothing is read-only to root.
        // SAFETY: `setuid` takes no pointer, and this process runs no other test.
        assert!(!geteuid().is_root() || unsafe { libc::setuid(65534) } == 0);
        return assert_off(&Cache::from_environment().unwrap(), &reason);
    }
    let home = tempfile::tempdir().unwrap();
    let home = home.path();
    set_mode(home, 0o777);
    for value in ["", "off", "OFF"] {
        assert_passes(child("empty or `off`", home).env("TILEX_CACHE_DIR", value).spawn());
    }
    assert_passes(child("no home", &home.join("missing")).spawn());
    set_mode(home, 0o555);
    assert_passes(child("Permission denied", home).spawn());
    assert!(names(home).is_empty());
}

#[test]
fn the_environment_sets_the_bound() {
    match role().map(|expected| expected.parse::<u64>()) {
        Some(Ok(bound)) => {
            assert_eq!(Cache::from_environment().unwrap().info().unwrap().max_bytes, bound);
        }
        Some(Err(_)) => {
            assert_fails(Cache::from_environment(), Category::Value, "a whole number of bytes");
        }
        None => {
            let home = tempfile::tempdir().unwrap();
            for (value, role) in [("", "268435456"), (" 9 ", "9"), ("-1", "bad"), ("1G", "bad")] {
                assert_passes(child(role, home.path()).env("TILEX_CACHE_MAX_BYTES", value).spawn());
            }
        }
    }
}

#[test]
fn rival_processes_see_whole_entries_and_keep_the_bound() {
    const BOUND: u64 = 24 * BLOCK;
    let payload = |number: u64| vec![number as u8; 700 * number as usize];
    let work = |cache: &Cache, seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut hits = 0;
        for round in 1..=500 {
            let number = random.u64(..20);
            match cache.get(&key(number)) {
                Some(found) => {
                    assert!(found == payload(number));
                    hits += 1;
                }
                None => cache.put(&key(number), &payload(number)),
            }
            if round == 100 {
                assert!(cache.clear().is_ok_and(|held| held.bytes <= BOUND));
            }
        }
        assert!(hits > 0);
    };
    if let Some(seed) = role() {
        let (cache, seed) = (Cache::from_environment().unwrap(), seed.parse::<u64>().unwrap());
        return std::thread::scope(|scope| {
            scope.spawn(|| work(&cache, 2 * seed));
            work(&cache, 2 * seed + 1);
        });
    }
    let home = tempfile::tempdir().unwrap();
    let parent = home.path().join("not made yet");
    let rivals = ["0", "1", "2", "3"].map(|seed| {
        let mut rival = child(seed, home.path());
        rival
            .env("TILEX_CACHE_DIR", &parent)
            .env("TILEX_CACHE_MAX_BYTES", BOUND.to_string())
            .spawn()
    });
    rivals.into_iter().for_each(assert_passes);

    let cache = Cache::inside(&parent, BOUND);
    let info = cache.info().unwrap();
    assert!(info.entries > 0 && info.bytes <= BOUND, "{info:?}");
    assert_eq!(names(&folder(&cache)).len(), info.entries + 1, "only the ledger is extra");
    assert_eq!((0..20).filter_map(|number| cache.get(&key(number))).count(), info.entries);
}

#[test]
fn what_a_killed_writer_left_hides_no_entry_and_the_next_put_tidies_it_up() {
    let (_parent, cache) = new_cache(Cache::DEFAULT_MAX_BYTES);
    cache.put(&key(1), b"old");
    let unfinished = folder(&cache).join("unfinished");
    fs::write(&unfinished, [7; 10_000]).unwrap();
    assert_eq!(cache.get(&key(1)).unwrap(), b"old");
    cache.put(&key(2), b"new");
    assert_eq!(cache.get(&key(2)).unwrap(), b"new");
    assert!(!unfinished.exists());
}

#[test]
fn a_writer_that_is_stuck_blocks_no_reader_and_hangs_no_writer() {
    let (_parent, cache) = new_cache(Cache::DEFAULT_MAX_BYTES);
    cache.put(&key(1), b"code");
    let ledger = fs::File::open(folder(&cache).join("ledger")).unwrap();
    ledger.lock().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| cache.put(&key(2), b"code"));
        assert_fails(cache.clear(), Category::Io, "another process is writing");
    });
    assert!(cache.get(&key(1)).is_some() && cache.get(&key(2)).is_none());
}
