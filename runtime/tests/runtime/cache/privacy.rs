//! Nothing that another user could have written is trusted, and nothing of theirs is touched.

use super::*;
use std::os::unix::fs::{chown, symlink};
use std::process::Command;

fn make_pipe(path: &Path) {
    assert!(Command::new("mkfifo").args(["-m", "600"]).arg(path).status().unwrap().success());
}

#[test]
fn a_shared_folder_gets_a_private_subfolder_and_keeps_its_mode() {
    let shared = tempfile::tempdir().unwrap();
    set_mode(shared.path(), 0o1777);
    let cache = Cache::inside(shared.path(), BLOCK);
    cache.put(&key(1), b"code");
    assert_eq!(folder(&cache).parent(), Some(shared.path()));
    assert_eq!(mode(shared.path()), 0o1777);
    assert_eq!(mode(&folder(&cache)), 0o700);
    assert_eq!(mode(&entry_path(&cache, 1)), 0o600);
}

#[test]
fn a_folder_that_is_not_ours_alone_is_left_unused() {
    let (parent, cache) = new_cache(BLOCK);
    let path = folder(&cache);
    for loose in [0o777, 0o750, 0o701] {
        set_mode(&path, loose);
        assert_off(&Cache::inside(parent.path(), BLOCK), &format!("its mode is {loose:o}"));
        assert_eq!(mode(&path), loose);
    }
    set_mode(&path, 0o700);
    // Only root can give a folder away, and only root could then open it.
    if rustix::process::geteuid().is_root() {
        chown(&path, Some(1), None).unwrap();
        assert_off(&Cache::inside(parent.path(), BLOCK), "belongs to another user");
    }
    assert!(names(&path).is_empty());
}

#[test]
fn a_link_or_a_pipe_in_place_of_the_folder_is_left_unused() {
    let (parent, cache) = new_cache(BLOCK);
    let (path, moved) = (folder(&cache), parent.path().join("moved"));
    fs::rename(&path, &moved).unwrap();
    symlink(&moved, &path).unwrap();
    assert_off(&Cache::inside(parent.path(), BLOCK), "cannot use");
    fs::remove_file(&path).unwrap();
    make_pipe(&path);
    assert_off(&Cache::inside(parent.path(), BLOCK), "cannot use");
    assert!(names(&moved).is_empty());
}

#[test]
fn a_folder_swapped_in_after_the_check_is_not_read() {
    let (_other_parent, other) = new_cache(BLOCK);
    other.put(&key(1), b"theirs");
    let (parent, cache) = new_cache(BLOCK);
    cache.put(&key(1), b"ours");
    fs::rename(folder(&cache), parent.path().join("moved")).unwrap();
    fs::rename(folder(&other), folder(&cache)).unwrap();
    assert_eq!(cache.get(&key(1)).unwrap(), b"ours");
}

#[test]
fn an_entry_that_is_a_link_a_pipe_or_open_to_others_is_a_miss() {
    let (parent, cache) = new_cache(Cache::DEFAULT_MAX_BYTES);
    let (path, moved) = (entry_path(&cache, 1), parent.path().join("moved"));
    let assert_removed = || {
        assert_eq!(cache.get(&key(1)), None);
        assert!(path.symlink_metadata().is_err());
    };
    cache.put(&key(1), b"code");
    fs::rename(&path, &moved).unwrap();
    symlink(&moved, &path).unwrap();
    assert_removed();
    make_pipe(&path);
    assert_removed();
    fs::rename(&moved, &path).unwrap();
    set_mode(&path, 0o666);
    assert_removed();
}

#[test]
fn nothing_is_written_through_a_link() {
    let (parent, cache) = new_cache(Cache::DEFAULT_MAX_BYTES);
    let precious = parent.path().join("precious");
    fs::write(&precious, "mine").unwrap();
    set_mode(&precious, 0o600);
    for name in ["ledger", "unfinished", &format!("{}.entry", key(1))] {
        symlink(&precious, folder(&cache).join(name)).unwrap();
    }
    cache.put(&key(1), b"code");
    assert_eq!(cache.get(&key(1)).unwrap(), b"code");
    assert_eq!(fs::read(&precious).unwrap(), b"mine");
}
