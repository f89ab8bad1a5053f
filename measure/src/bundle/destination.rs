//! Where a bundle goes. It is written beside that place, and then renamed.

use super::{CHECKSUMS, EXPERIMENT, REPORT, SUMMARY, VISITS, artifact};
use crate::error::refuse;
use crate::{Error, Result};
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};
use tilex_runtime::files::{Rule, Scratch};

pub struct Destination {
    folder: PathBuf,
    rule: Rule,
}

impl Destination {
    /// Finds out now, before any time is spent, whether a bundle can be written there.
    pub fn new(folder: &Path, rule: &Rule) -> Result<Self> {
        // A trailing slash would hide that it is a link.
        let resolved = match Rule::occupant(folder.components().as_path()) {
            Ok(Some((real, _))) => Ok(real),
            Ok(None) => std::path::absolute(folder),
            Err(cause) => Err(cause),
        };
        let folder = resolved.map_err(Error::io("write", folder))?;
        let destination = Self { folder, rule: rule.clone() };
        destination.holds_old_bundle()?;
        destination.workplace()?;
        Ok(destination)
    }

    /// Refuses a place that holds anything which may not be replaced. The folder goes whole, so
    /// nothing forces that on one with other files in it.
    fn holds_old_bundle(&self) -> Result<bool> {
        let shown = self.folder.display();
        let names = match listing(&self.folder) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(false),
            names => names.map_err(Error::io("write a bundle to", &self.folder))?,
        };
        Rule::check_writable(&self.folder).map_err(Error::io("write", &self.folder))?;
        let mut parts = [CHECKSUMS, EXPERIMENT, REPORT, SUMMARY, VISITS, artifact::FOLDER];
        parts.sort_unstable();
        let artifacts = listing(&self.folder.join(artifact::FOLDER)).unwrap_or_default();
        let listed = fs::read_to_string(self.folder.join(CHECKSUMS)).unwrap_or_default();
        let is_listed = |name: &String| listed.contains(&format!("/{name}\n"));
        match names == parts && artifacts.iter().all(is_listed) {
            _ if names.is_empty() => Ok(false),
            true => {
                let loss = "it holds a bundle, whose measurements would be lost";
                Ok(self.rule.allow(&self.folder, || Some(loss.into())).map(|()| true)?)
            }
            false => refuse!("{shown} holds files that are not a bundle's; name another folder"),
        }
    }

    fn workplace(&self) -> Result<Scratch> {
        let parent = self.folder.parent().unwrap_or(&self.folder);
        let create = || {
            fs::create_dir_all(parent)?;
            Scratch::folder(parent)
        };
        create().map_err(Error::io("write", &self.folder))
    }

    pub(super) fn write<'a>(
        &self,
        mut files: impl Iterator<Item = (&'a str, &'a [u8])>,
    ) -> Result<()> {
        let workplace = self.workplace()?;
        let (new, old) = (workplace.path().join("new"), workplace.path().join("old"));
        let fill = || {
            fs::create_dir_all(new.join(artifact::FOLDER))?;
            files.try_for_each(|(name, bytes)| fs::write(new.join(name), bytes))?;
            // The folder keeps its mode and, as far as this user may give it away, its owner.
            let Ok(about) = fs::metadata(&self.folder) else { return Ok(()) };
            let _ = chown(&new, None, Some(about.gid()));
            let _ = chown(&new, Some(about.uid()), None);
            fs::set_permissions(&new, about.permissions())
        };
        Scratch::uninterrupted(fill).map_err(Error::io("write", &self.folder))?;
        let publish = || {
            if self.holds_old_bundle()? {
                fs::rename(&self.folder, &old).map_err(Error::io("replace", &self.folder))?;
            }
            fs::rename(&new, &self.folder).map_err(Error::io("write", &self.folder))
        };
        // The place was taken meanwhile, which is no reason to lose the measurements.
        Scratch::uninterrupted(publish).map_err(|error| {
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
