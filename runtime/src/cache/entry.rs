//! An entry is a file named after its key: the payload, the key, and a SHA-256 of those two.
//!
//! The payload comes first so that a hit hands over the buffer it read. The file's modification
//! time is the time of its last use.

use super::Key;
use super::folder::Folder;
use rustix::fs::{FileType, OFlags};
use sha2::{Digest, Sha256};
use std::io::{self, Read, Write};
use std::time::SystemTime;

const EXTENSION: &str = ".entry";
const CHECKSUM_LEN: usize = 32;
const TRAILER_LEN: usize = Key::LEN + CHECKSUM_LEN;

/// The entry that is being written. Writers take turns, so one name serves them all, and each
/// removes what a killed one left.
pub const UNFINISHED: &str = "unfinished";

pub struct Listed {
    pub name: String,
    pub size: u64,
    /// Seconds and nanoseconds.
    pub last_use: (i128, i128),
}

pub fn file_size(payload: &[u8]) -> u64 {
    (payload.len() + TRAILER_LEN) as u64
}

/// The payload, if the entry is sound. A damaged one is removed.
pub fn read(folder: &Folder, key: &Key, max_size: u64) -> Option<Vec<u8>> {
    let name = name(key);
    let (mut file, metadata) = folder.open(&name, OFlags::RDONLY).ok()?;
    if metadata.len() > max_size {
        return None;
    }
    let size = usize::try_from(metadata.len()).ok()?;
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(size).ok()?;
    bytes.resize(size, 0);
    file.read_exact(&mut bytes).ok()?;

    let (payload, found) = bytes.split_at(size.saturating_sub(TRAILER_LEN));
    if found != trailer(key, payload).as_flattened() {
        let _ = folder.remove(&name);
        return None;
    }
    // On a read-only disk this fails, and the entry is as good as ever.
    let _ = file.set_modified(SystemTime::now());
    bytes.truncate(size - TRAILER_LEN);
    Some(bytes)
}

/// The caller holds the ledger's lock. Nothing is synced: the checksum notices what a power cut
/// loses.
pub fn write(folder: &Folder, key: &Key, payload: &[u8]) -> io::Result<()> {
    let fill_and_rename = || {
        let (mut file, _) =
            folder.open(UNFINISHED, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
        file.write_all(payload)?;
        file.write_all(trailer(key, payload).as_flattened())?;
        // The kernel's own stamps are too coarse to be ordered against those that hits leave.
        file.set_modified(SystemTime::now())?;
        folder.rename(UNFINISHED, &name(key))
    };
    folder.remove(UNFINISHED)?;
    fill_and_rename().inspect_err(|_| drop(folder.remove(UNFINISHED)))
}

/// The files that are named as entries are.
pub fn list(folder: &Folder) -> io::Result<Vec<Listed>> {
    let describe = |name: String| {
        // Another process may have removed it since the listing.
        let stat = folder.stat(&name).ok()?;
        let last_use = (stat.st_mtime.into(), stat.st_mtime_nsec.into());
        let is_folder = FileType::from_raw_mode(stat.st_mode).is_dir();
        (!is_folder).then_some(Listed { name, size: stat.st_size as u64, last_use })
    };
    Ok(folder.names()?.into_iter().filter(|name| is_entry(name)).filter_map(describe).collect())
}

fn name(key: &Key) -> String {
    format!("{key}{EXTENSION}")
}

fn is_entry(name: &str) -> bool {
    name.strip_suffix(EXTENSION).is_some_and(|digits| {
        digits.len() == 2 * Key::LEN && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
    })
}

fn trailer(key: &Key, payload: &[u8]) -> [[u8; CHECKSUM_LEN]; 2] {
    let checksum = Sha256::new().chain_update(payload).chain_update(key.as_bytes()).finalize();
    [*key.as_bytes(), checksum.into()]
}
