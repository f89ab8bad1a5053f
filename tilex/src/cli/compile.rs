//! `tilex compile`.

use super::syntax::Compile;
use super::{Outcome, print};
use crate::Error;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

pub fn compile(command: &Compile) -> Outcome {
    let text = command.subject.kernel()?.emit(command.emit)?;
    match &command.output {
        Some(path) if path != "-" => write_whole(path, text.as_bytes())
            .map_err(|cause| Error::io("write", path, cause).into()),
        _ => print(text.trim_end()),
    }
}

/// Writes beside the target and then renames, so that the file appears whole or not at all.
fn write_whole(path: &Path, contents: &[u8]) -> io::Result<()> {
    // A device or a pipe is written to, not replaced.
    if path.metadata().is_ok_and(|old| !old.is_file()) {
        return fs::write(path, contents);
    }
    let target = path.canonicalize().unwrap_or_else(|_| Path::new(".").join(path));
    let mut builder = tempfile::Builder::new();
    builder.prefix(".tilex-").permissions(Permissions::from_mode(0o666));
    // The full error would name the temporary file.
    let created = builder.tempfile_in(target.parent().unwrap_or(&target));
    let mut file = created.map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => io::Error::other("its folder does not exist"),
        kind => kind.into(),
    })?;
    file.as_file_mut().write_all(contents)?;
    file.persist(&target).map(drop).map_err(|error| error.error)
}
