//! The files of an exported kernel: its code, and the header beside it.

use super::{Object, link};
use crate::{Error, ErrorKind, Result};
use std::path::{Path, PathBuf};
use tilex_backends::Target;
use tilex_runtime::files::{Kind, Output, Rule, Seal, commit};

pub struct Destination {
    code: Output,
    /// A device or a pipe has nothing beside it.
    header: Option<Output>,
    is_shared: bool,
}

/// What the code's file is usually called.
pub fn usual_name(symbol: &str, target: &Target, is_shared: bool) -> PathBuf {
    PathBuf::from(match (is_shared, target.is_macos()) {
        (false, _) => format!("{symbol}.o"),
        (true, false) => format!("lib{symbol}.so"),
        (true, true) => format!("lib{symbol}.dylib"),
    })
}

impl Destination {
    /// `usual` is suggested where `path` will not do.
    pub fn claim(rule: &Rule, path: &Path, usual: &Path, is_shared: bool) -> Result<Self> {
        let is_header = path.extension().is_some_and(|found| found.eq_ignore_ascii_case("h"));
        if is_header || path.file_name().is_none() {
            let message = format!(
                "cannot write the code to {} and a header beside it; use a name such as {}",
                path.display(),
                usual.display()
            );
            return Err(Error::new(ErrorKind::Value, message));
        }
        let claim = |path: &Path, kind| rule.claim(path, kind).map_err(Error::runtime);
        let code = claim(path, if is_shared { Kind::SharedLibrary } else { Kind::Object })?;
        let header = Kind::Text(Seal::comment("header", "/* ", " */"));
        let header = (!Output::is_stream(path)).then(|| claim(&path.with_extension("h"), header));
        Ok(Self { code, header: header.transpose()?, is_shared })
    }

    pub fn write(self, object: &Object) -> Result<()> {
        let name = self.code.path().file_name().unwrap_or_default();
        let linked = self.is_shared.then(|| link::link(&object.bytes, &object.target, name));
        let linked = linked.transpose()?;
        let write = || {
            let code = self.code.stage(linked.as_ref().unwrap_or(&object.bytes))?;
            let header = self.header.map(|file| file.stage_text(&object.header)).transpose()?;
            commit(header.into_iter().chain([code]))
        };
        write().map_err(Error::runtime)
    }
}
