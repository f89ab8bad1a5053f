//! Writes a file so that it appears whole or not at all, and ends up as `cp` would leave it.
//!
//! The contents go to a temporary file, which is then renamed. Where a new file cannot pass for the
//! old one, because of its owner, its other names or its folder, the finished contents are copied
//! into the old one instead. A device or a pipe is written to directly.

use super::{Kind, Rule, Scratch};
use crate::{Error, Result};
use rustix::fs::{getxattr, listxattr};
use rustix::process::{Resource, getrlimit};
use std::collections::BTreeMap;
use std::env;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

const SETUID_AND_SETGID: u32 = 0o6000;

/// A path that a [`Rule`] allows to be written.
#[derive(Debug)]
#[must_use]
pub struct Output {
    rule: Rule,
    path: PathBuf,
    kind: Kind,
    /// A device or a pipe. It is opened at once, as a shell's redirection would be.
    stream: Option<File>,
    may_write_in_place: bool,
}

/// Complete contents that wait for [`commit`]. Dropping them leaves nothing behind.
#[derive(Debug)]
#[must_use]
pub struct Staged(Option<Pending>);

#[derive(Debug)]
struct Pending {
    scratch: Scratch,
    file: File,
    /// With links resolved.
    target: PathBuf,
    old: Option<Metadata>,
    may_write_in_place: bool,
    should_rename: bool,
}

impl Output {
    pub(super) fn new(rule: Rule, path: &Path, kind: Kind) -> Result<Self> {
        rule.judge(path, &kind)?;
        // What a descriptor's file holds already, as after `>>`, stays.
        let open = || File::options().write(true).append(path.is_file()).open(path);
        let stream = Self::is_stream(path).then(open).transpose().map_err(failed(path))?;
        let output = Self { rule, path: path.into(), kind, stream, may_write_in_place: true };
        if output.stream.is_none() {
            output.begin().map_err(failed(path))?;
        }
        Ok(output)
    }

    /// Whether `path` is a device, a pipe or the name of an open descriptor.
    pub fn is_stream(path: &Path) -> bool {
        let descriptors = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];
        descriptors.iter().any(|name| path.starts_with(name))
            || path.metadata().is_ok_and(|old| !old.is_file() && !old.is_dir())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// For a file that this process may have mapped.
    pub(crate) fn never_in_place(self) -> Self {
        Self { may_write_in_place: false, ..self }
    }

    pub fn stage(self, contents: &[u8]) -> Result<Staged> {
        self.stage_with(contents.len(), |file| file.write_all(contents))
    }

    /// Seals the text if its kind has a seal and it goes to a file.
    pub fn stage_text(self, text: &str) -> Result<Staged> {
        match (&self.kind, &self.stream) {
            (Kind::Text(seal), None) => {
                let sealed = seal.apply(text);
                self.stage(sealed.as_bytes())
            }
            _ => self.stage(text.as_bytes()),
        }
    }

    pub(crate) fn stage_with(
        mut self,
        bytes: usize,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> Result<Staged> {
        if let Some(stream) = &mut self.stream {
            return fill(stream).map(|()| Staged(None)).map_err(failed(&self.path));
        }
        // The work may have taken long enough for something else to be put there.
        self.rule.judge(&self.path, &self.kind)?;
        let stage = || {
            check_size(bytes)?;
            let mut pending = self.begin()?;
            fill(&mut pending.file)?;
            if let Some(old) = &pending.old {
                pending.should_rename &= pending.imitate(old)? || !self.may_write_in_place;
            }
            Ok(Staged(Some(pending)))
        };
        stage().map_err(failed(&self.path))
    }

    fn begin(&self) -> io::Result<Pending> {
        let (target, old) = Rule::occupant(&self.path)?.unzip();
        let target = target.unwrap_or_else(|| self.path.clone());
        if target.is_dir() || target.as_os_str().as_bytes().ends_with(b"/") {
            return Err(io::Error::other("it is a folder, not a regular file; give a file's name"));
        }
        let mode = match (&old, &self.kind) {
            (Some(_), _) => {
                Rule::check_writable(&target)?;
                0o600
            }
            (None, Kind::SharedLibrary) => 0o777,
            (None, _) => 0o666,
        };
        let may_write_in_place = self.may_write_in_place && old.is_some();
        let folder = Path::new(".").join(target.parent().ok_or(ErrorKind::InvalidFilename)?);
        let ((scratch, file), should_rename) = match Scratch::file(&folder, mode) {
            Ok(beside) => (beside, true),
            Err(cause) => match cause.kind() {
                ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem
                    if may_write_in_place =>
                {
                    (Scratch::file(&env::temp_dir(), mode)?, false)
                }
                ErrorKind::NotFound => {
                    return Err(io::Error::new(cause.kind(), "its folder does not exist"));
                }
                _ => return Err(cause),
            },
        };
        Ok(Pending { scratch, file, target, old, may_write_in_place, should_rename })
    }
}

impl Pending {
    /// Gives the new file the old one's owner and mode, and says whether it can now pass for it.
    /// It never gets a setuid bit: whether that survives a write is for the system to decide.
    fn imitate(&self, old: &Metadata) -> io::Result<bool> {
        let mode = old.mode() & 0o7777;
        let has_group = fchown(&self.file, None, Some(old.gid())).is_ok();
        // The group's rights are not passed to another group.
        let granted = mode & !SETUID_AND_SETGID & if has_group { !0 } else { !0o070 };
        self.file.set_permissions(Permissions::from_mode(granted))?;
        let has_owner = fchown(&self.file, Some(old.uid()), None).is_ok();
        Ok(has_group
            && has_owner
            && granted == mode
            && old.nlink() == 1
            && attributes(&self.target) == attributes(self.scratch.path()))
    }

    fn commit(&self) -> io::Result<()> {
        if self.should_rename {
            match fs::rename(self.scratch.path(), &self.target) {
                // A file that is mounted by itself, as containers do, cannot be renamed over.
                Err(cause)
                    if cause.kind() == ErrorKind::ResourceBusy && self.may_write_in_place => {}
                outcome => return outcome,
            }
        }
        let mut contents = &self.file;
        contents.rewind()?;
        let mut old = File::options().write(true).truncate(true).open(&self.target)?;
        io::copy(&mut contents, &mut old).map(drop)
    }
}

/// Puts the files in place. A signal does not come between them.
pub fn commit(files: impl IntoIterator<Item = Staged>) -> Result<()> {
    let files: Vec<Pending> = files.into_iter().filter_map(|staged| staged.0).collect();
    Scratch::uninterrupted(|| {
        files.iter().try_for_each(|file| file.commit().map_err(failed(&file.target)))
    })
}

/// Refuses a file past the process's limit. Trying to write it would raise `SIGXFSZ`, which kills a
/// host that has not set that signal aside.
pub fn check_size(bytes: usize) -> io::Result<()> {
    match getrlimit(Resource::Fsize).current {
        Some(limit) if bytes as u64 > limit => Err(io::Error::new(
            ErrorKind::FileTooLarge,
            format!(
                "its {bytes} bytes are past the limit of {limit} for a file; raise `ulimit -f`"
            ),
        )),
        _ => Ok(()),
    }
}

/// A file's extended attributes, among which are its access control lists.
fn attributes(path: &Path) -> BTreeMap<Vec<u8>, Vec<u8>> {
    let fetch = |call: &dyn Fn(&mut [u8]) -> rustix::io::Result<usize>| {
        let mut bytes = vec![0; 1 << 16];
        let length = call(&mut bytes).unwrap_or(0);
        bytes[..length].to_vec()
    };
    let names = fetch(&|bytes| listxattr(path, bytes));
    let names = names.split(|&byte| byte == 0).filter(|name| !name.is_empty());
    names.map(|name| (name.to_vec(), fetch(&|bytes| getxattr(path, name, bytes)))).collect()
}

fn failed(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Io { action: "write", path: path.into(), cause }
}
