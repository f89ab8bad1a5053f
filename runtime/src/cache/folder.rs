//! A folder that only the current user can enter.
//!
//! It is checked once, through the descriptor that every later operation uses. So whoever controls
//! the folders above it cannot swap in another.

use rustix::fs::{self as system, AtFlags, Dir, Mode, OFlags};
use rustix::process::geteuid;
use std::fs::{DirBuilder, File, Metadata};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

const FOLDER_MODE: u32 = 0o700;
const GROUP_AND_OTHERS: u32 = 0o077;

/// Follow no link, wait for no pipe, and pass nothing on to other programs.
const WARILY: OFlags = OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);

#[derive(Debug)]
pub struct Folder {
    handle: File,
    path: PathBuf,
    owner: u32,
}

impl Folder {
    /// Opens or creates this user's subfolder of `parent`, or says why that cannot be done.
    pub fn inside(parent: &Path) -> Result<Self, String> {
        let owner = geteuid().as_raw();
        let path = parent.join(format!("tilex-{owner}"));
        let refuse = |reason: String| {
            format!(
                "cannot use {}: {reason}; set TILEX_CACHE_DIR to another folder",
                path.display()
            )
        };
        let (handle, metadata) =
            open_or_create(&path).map_err(|cause| refuse(cause.to_string()))?;
        if metadata.uid() != owner {
            return Err(refuse("it belongs to another user".into()));
        }
        match metadata.mode() & 0o777 {
            FOLDER_MODE => Ok(Self { handle, path, owner }),
            // Tightening the mode would not undo what others may already have put there.
            mode => Err(refuse(format!("its mode is {mode:o}, not {FOLDER_MODE:o}"))),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Opens a regular file that is this user's alone. Anything else of that name is removed.
    pub fn open(&self, name: &str, flags: OFlags) -> io::Result<(File, Metadata)> {
        match system::openat(&self.handle, name, flags | WARILY, Mode::RUSR | Mode::WUSR) {
            Ok(file) => {
                let file = File::from(file);
                let metadata = file.metadata()?;
                let is_private =
                    metadata.uid() == self.owner && metadata.mode() & GROUP_AND_OTHERS == 0;
                if metadata.is_file() && is_private {
                    return Ok((file, metadata));
                }
            }
            // This is how `NOFOLLOW` reports a link.
            Err(rustix::io::Errno::LOOP) => {}
            Err(cause) => return Err(cause.into()),
        }
        self.remove(name)?;
        Err(io::ErrorKind::NotFound.into())
    }

    /// Removes a file or a link, if it is there.
    pub fn remove(&self, name: &str) -> io::Result<()> {
        match system::unlinkat(&self.handle, name, AtFlags::empty()) {
            Err(rustix::io::Errno::NOENT) => Ok(()),
            outcome => Ok(outcome?),
        }
    }

    pub fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        Ok(system::renameat(&self.handle, from, &self.handle, to)?)
    }

    /// Describes a file, or a link itself.
    pub fn stat(&self, name: &str) -> io::Result<system::Stat> {
        Ok(system::statat(&self.handle, name, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    pub fn names(&self) -> io::Result<Vec<String>> {
        Dir::read_from(&self.handle)?
            .map(|item| Ok(item?.file_name().to_string_lossy().into_owned()))
            .collect()
    }
}

fn open_or_create(path: &Path) -> io::Result<(File, Metadata)> {
    let open = || system::open(path, OFlags::RDONLY | OFlags::DIRECTORY | WARILY, Mode::empty());
    let handle = File::from(match open() {
        Err(rustix::io::Errno::NOENT) => {
            DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(path)?;
            open()?
        }
        outcome => outcome?,
    });
    let metadata = handle.metadata()?;
    Ok((handle, metadata))
}
