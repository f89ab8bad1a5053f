//! Where a bundle goes. It is written beside that place, and then renamed.

use super::{CHECKSUMS, EXPERIMENT, REPORT, SUMMARY, VISITS, artifact};
use crate::error::refuse;
use crate::{Error, Result};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use tempfile::TempDir;

pub struct Destination {
    folder: PathBuf,
    may_replace: bool,
}

impl Destination {
    /// Finds out now, before any time is spent, whether a bundle can be written there.
    pub fn new(folder: &Path, may_replace: bool) -> Result<Self> {
        let resolved = folder.canonicalize().or_else(|_| std::path::absolute(folder));
        let folder = resolved.map_err(Error::io("write", folder))?;
        let destination = Self { folder, may_replace };
        destination.holds_old_bundle()?;
        destination.workplace()?;
        Ok(destination)
    }

    /// Refuses a place that holds anything which may not be replaced.
    fn holds_old_bundle(&self) -> Result<bool> {
        let shown = self.folder.display();
        let names = match listing(&self.folder) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(false),
            names => names.map_err(Error::io("write a bundle to", &self.folder))?,
        };
        let mut parts = [CHECKSUMS, EXPERIMENT, REPORT, SUMMARY, VISITS, artifact::FOLDER];
        parts.sort_unstable();
        let artifacts = listing(&self.folder.join(artifact::FOLDER)).unwrap_or_default();
        let listed = fs::read_to_string(self.folder.join(CHECKSUMS)).unwrap_or_default();
        let is_listed = |name: &String| listed.contains(&format!("/{name}\n"));
        match names == parts && artifacts.iter().all(is_listed) {
            _ if names.is_empty() => Ok(false),
            true if self.may_replace => Ok(true),
            true => refuse!("{shown} holds a bundle already; name another folder, or add --force"),
            false => refuse!("{shown} holds files that are not a bundle's; name another folder"),
        }
    }

    fn workplace(&self) -> Result<TempDir> {
        let parent = self.folder.parent().unwrap_or(&self.folder);
        let create = || {
            fs::create_dir_all(parent)?;
            tempfile::Builder::new().prefix(".tilex-unfinished-").tempdir_in(parent)
        };
        create().map_err(Error::io("write", &self.folder))
    }

    pub(super) fn write<'a>(&self, files: impl Iterator<Item = (&'a str, &'a [u8])>) -> Result<()> {
        let workplace = self.workplace()?;
        let (new, old) = (workplace.path().join("new"), workplace.path().join("old"));
        fs::create_dir_all(new.join(artifact::FOLDER)).map_err(Error::io("write", &self.folder))?;
        for (name, bytes) in files {
            fs::write(new.join(name), bytes).map_err(Error::io("write", &self.folder))?;
        }
        let publish = || {
            if self.holds_old_bundle()? {
                fs::rename(&self.folder, &old).map_err(Error::io("replace", &self.folder))?;
            }
            fs::rename(&new, &self.folder).map_err(Error::io("write", &self.folder))
        };
        // The place was taken meanwhile, which is no reason to lose the measurements.
        publish().map_err(|error| {
            Error(format!(
                "{error}; the new bundle is in {}",
                workplace.keep().join("new").display()
            ))
        })
    }
}

fn listing(folder: &Path) -> io::Result<Vec<String>> {
    let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into());
    let mut names = fs::read_dir(folder)?.map(name).collect::<io::Result<Vec<String>>>()?;
    names.sort_unstable();
    Ok(names)
}
