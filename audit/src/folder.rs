//! The only way to a bundle's files. It follows no link, and opens nothing but a regular file.

use crate::digest::{Digest, Hasher};
use crate::findings::{Check, Finding, Findings, Location};
use crate::format::{ARTIFACTS, Artifact, DOCUMENTS, EXPERIMENT, VISITS};
use crate::limits;
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::Path;

const READING: OFlags = OFlags::RDONLY.union(OFlags::CLOEXEC).union(OFlags::NONBLOCK);

/// Holds both directories open, so that no later change to their paths can lead elsewhere.
pub struct Folder {
    top: OwnedFd,
    artifacts: OwnedFd,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self, Finding> {
        let refuse = |why: String| refusal(&path.to_string_lossy(), why);
        let top = rustix::fs::open(path, READING | OFlags::DIRECTORY, Mode::empty()).map_err(
            |cause| match cause {
                Errno::NOTDIR => refuse("is not a folder; name the folder of a bundle".into()),
                _ => refuse(unreadable(cause)),
            },
        )?;
        if let Err(Errno::NOENT) = rustix::fs::statat(&top, EXPERIMENT, AtFlags::SYMLINK_NOFOLLOW) {
            return Err(refuse(format!(
                "has no {EXPERIMENT}; name a folder that `tilex measure` finished"
            )));
        }
        let artifacts = open_entry(&top, ARTIFACTS, FileType::Directory);
        Ok(Self { artifacts: artifacts.map_err(|why| refusal(ARTIFACTS, why))?, top })
    }

    /// The paths of the artifacts, in order. Anything that a bundle cannot hold is a finding.
    pub fn list_artifacts(&self, findings: &mut Findings) -> Result<Vec<Artifact>, Finding> {
        let mut stray = |path: &str| {
            findings.push(refusal(path, "is no part of a bundle; move it out of the folder"));
        };
        for name in names(&self.top, ".")? {
            if name != ARTIFACTS && !DOCUMENTS.contains(&name.as_str()) {
                stray(&name);
            }
        }
        let paths = names(&self.artifacts, ARTIFACTS)?.into_iter();
        let parse = |path: String| Artifact::try_from(path.clone()).map_err(|_| stray(&path)).ok();
        Ok(paths.map(|name| format!("{ARTIFACTS}/{name}")).filter_map(parse).collect())
    }

    /// The size of a file that is fit to be read.
    pub fn size(&self, path: &str) -> Result<u64, Finding> {
        self.open_file(path).map(|file| file.limit())
    }

    pub fn read(&self, path: &str) -> Result<Vec<u8>, Finding> {
        let mut bytes = Vec::new();
        let read = self.open_file(path)?.read_to_end(&mut bytes);
        read.map(|_| bytes).map_err(|cause| refusal(path, unreadable(cause)))
    }

    pub fn digest(&self, path: &str) -> Result<Digest, Finding> {
        let (mut file, mut hasher) = (self.open_file(path)?, Hasher::default());
        let mut block = [0; 1 << 16];
        loop {
            match file.read(&mut block).map_err(|cause| refusal(path, unreadable(cause)))? {
                0 => return Ok(hasher.finish()),
                length => hasher.add(&block[..length]),
            }
        }
    }

    /// `path` is one of the documents or an [`Artifact`], so it has no other slash and no `..`.
    fn open_file(&self, path: &str) -> Result<io::Take<File>, Finding> {
        let (parent, name, limit) = match path.split_once('/') {
            Some((_, name)) => (&self.artifacts, name, limits::BULK_BYTES),
            None if path == VISITS => (&self.top, path, limits::BULK_BYTES),
            None => (&self.top, path, limits::DOCUMENT_BYTES),
        };
        let file = open_entry(parent, name, FileType::RegularFile);
        let file = File::from(file.map_err(|why| refusal(path, why))?);
        let size = file.metadata().map_err(|cause| refusal(path, unreadable(cause)))?.len();
        if size > limit {
            let why = format!("has {size} bytes, past the limit of {} MiB", limit >> 20);
            return Err(refusal(path, why));
        }
        Ok(file.take(size))
    }
}

/// Looks before it opens, because opening a device can have effects.
fn open_entry(parent: &OwnedFd, name: &str, wanted: FileType) -> Result<OwnedFd, String> {
    let found = match rustix::fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => return Err("is missing; get a whole copy of the bundle".into()),
        status => FileType::from_raw_mode(status.map_err(unreadable)?.st_mode),
    };
    if found != wanted {
        return Err(format!("is {}, where a bundle has {}", noun(found), noun(wanted)));
    }
    rustix::fs::openat(parent, name, READING | OFlags::NOFOLLOW, Mode::empty()).map_err(unreadable)
}

fn noun(kind: FileType) -> &'static str {
    match kind {
        FileType::RegularFile => "a regular file",
        FileType::Directory => "a folder",
        FileType::Symlink => "a link",
        _ => "a pipe, socket or device",
    }
}

fn names(directory: &OwnedFd, path: &str) -> Result<Vec<String>, Finding> {
    let mut names = Vec::new();
    for entry in Dir::read_from(directory).map_err(|cause| refusal(path, unreadable(cause)))? {
        let entry = entry.map_err(|cause| refusal(path, unreadable(cause)))?;
        let name = entry.file_name().to_string_lossy();
        if name != "." && name != ".." {
            names.push(name.into_owned());
        }
        if names.len() > limits::ARTIFACTS {
            return Err(refusal(path, format!("is past the limit of {} files", limits::ARTIFACTS)));
        }
    }
    names.sort();
    Ok(names)
}

fn unreadable(cause: impl Into<io::Error>) -> String {
    format!("cannot be read: {}", cause.into())
}

fn refusal(path: &str, why: impl std::fmt::Display) -> Finding {
    Location::file(path).finding(Check::Files, why)
}
