//! The disk cache, on real folders. Every test holds for root and for an ordinary user.

mod bound;
mod entries;
mod privacy;
mod processes;

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use tempfile::TempDir;
use tilex_runtime::cache::{Cache, Key};

/// What a small entry counts for.
const BLOCK: u64 = 4096;

fn key(number: u64) -> Key {
    Key::builder().part(number.to_le_bytes()).finish()
}

fn new_cache(max_bytes: u64) -> (TempDir, Cache) {
    let parent = tempfile::tempdir().unwrap();
    let cache = Cache::inside(parent.path(), max_bytes);
    (parent, cache)
}

fn folder(cache: &Cache) -> PathBuf {
    cache.info().unwrap().folder.unwrap()
}

fn entry_path(cache: &Cache, number: u64) -> PathBuf {
    folder(cache).join(format!("{}.entry", key(number)))
}

fn names(folder: &Path) -> Vec<String> {
    let items = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> =
        items.map(|item| item.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().mode() & 0o7777
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

#[track_caller]
fn assert_off(cache: &Cache, words: &str) {
    cache.put(&key(0), b"code");
    assert_eq!(cache.get(&key(0)), None);
    assert_eq!(cache.clear().unwrap().entries, 0);
    let reason = cache.info().unwrap().folder.unwrap_err();
    assert!(reason.contains(words), "{reason}");
}
