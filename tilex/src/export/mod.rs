//! Kernels compiled ahead of time, for programs that have no tilex.

mod assemble;
mod link;

pub use assemble::{Assembled, assemble};

use crate::{Error, ErrorKind, Result};
use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use tilex_backends::{Target, aot};
use tilex_runtime::files::Staged;

/// A relocatable object with a C ABI, and its header. [`Kernel::export`](crate::Kernel::export)
/// makes one.
#[derive(Clone)]
pub struct Object {
    bytes: Vec<u8>,
    header: String,
    symbol: String,
    notes: Vec<String>,
    target: Target,
}

impl Object {
    pub(crate) fn new(bytes: Vec<u8>, assembled: Assembled) -> Self {
        let Assembled { header, symbol, notes, target, .. } = assembled;
        Self { bytes, header, symbol, notes, target }
    }

    /// The object file: ELF for Linux, Mach-O for macOS.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The header, for C99 and C++.
    pub fn header(&self) -> &str {
        &self.header
    }

    /// The name of the main function, with which the other four start.
    pub fn symbol(&self) -> &str {
        &self.symbol
    }

    /// Where it departs from what was asked: a symbol other than the kernel's name, or a forced
    /// factor that did not apply.
    pub fn notes(&self) -> impl Iterator<Item = &str> {
        self.notes.iter().map(String::as_str)
    }

    /// Writes the object, and beside it the header, with the extension `h`. Each appears whole or
    /// not at all. A header that tilex did not write is not replaced.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.save_with_header(path.as_ref(), false)
    }

    /// Like [`save`](Self::save), but first links a shared library. That takes the target's C
    /// compiler driver, or the one that `CC` names.
    pub fn save_shared(&self, path: impl AsRef<Path>) -> Result<()> {
        self.save_with_header(path.as_ref(), true)
    }

    /// What such a file is usually called.
    pub(crate) fn file_name(&self, is_shared: bool) -> PathBuf {
        let symbol = &self.symbol;
        PathBuf::from(match (is_shared, self.target.is_macos()) {
            (false, _) => format!("{symbol}.o"),
            (true, false) => format!("lib{symbol}.so"),
            (true, true) => format!("lib{symbol}.dylib"),
        })
    }

    fn save_with_header(&self, path: &Path, is_shared: bool) -> Result<()> {
        let header_path = path.with_extension("h");
        let is_header = path.extension().is_some_and(|found| found.eq_ignore_ascii_case("h"));
        let Some(name) = path.file_name().filter(|_| !is_header) else {
            let (path, instead) = (path.display(), self.file_name(is_shared));
            let message = format!(
                "cannot write the code to {path} and a header beside it; use a name such as {}",
                instead.display()
            );
            return Err(Error::new(ErrorKind::Value, message));
        };
        protect(&header_path)?;
        let linked = is_shared.then(|| link::link(&self.bytes, &self.target, name)).transpose()?;
        let write = || {
            let code = Staged::new(path, linked.as_ref().unwrap_or(&self.bytes), is_shared)?;
            Staged::new(&header_path, self.header.as_bytes(), false)?.commit()?;
            code.commit()
        };
        write().map_err(Error::runtime)
    }
}

/// The user never named the header, and `ops.o` may well have an `ops.h` of their own beside it.
fn protect(header: &Path) -> Result<()> {
    const LONGEST_LINE: u64 = 2 * tilex_abi::limits::SOURCE_BYTES as u64;
    if !header.metadata().is_ok_and(|old| old.is_file() && old.len() > 0) {
        return Ok(());
    }
    let mut line = Vec::new();
    File::open(header)
        .and_then(|file| BufReader::new(file.take(LONGEST_LINE)).read_until(b'\n', &mut line))
        .and_then(|_| match aot::is_header(&String::from_utf8_lossy(&line)) {
            true => Ok(()),
            false => {
                Err(io::Error::other("tilex did not write it; move it, or choose another name"))
            }
        })
        .map_err(|cause| Error::io("replace", header, cause))
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Object({} for {})", self.symbol, self.target.triple)
    }
}
