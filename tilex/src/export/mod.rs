//! Kernels compiled ahead of time, for programs that have no tilex.

mod assemble;
mod link;
mod save;

pub use assemble::{Assembled, assemble};
pub use save::{Destination, usual_name};

use crate::Result;
use std::fmt;
use std::path::Path;
use tilex_backends::Target;
use tilex_runtime::files::Rule;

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
    /// not at all. They replace only files of their kinds that tilex wrote, and no header that has
    /// been edited.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.save_with_header(path.as_ref(), false)
    }

    /// Like [`save`](Self::save), but first links a shared library. That takes the target's C
    /// compiler driver, or the one that `CC` names.
    pub fn save_shared(&self, path: impl AsRef<Path>) -> Result<()> {
        self.save_with_header(path.as_ref(), true)
    }

    /// The bytes that [`save_shared`](Self::save_shared) would write to a file of this name.
    pub(crate) fn link(&self, name: &str) -> Result<Vec<u8>> {
        link::link(&self.bytes, &self.target, name.as_ref())
    }

    fn save_with_header(&self, path: &Path, is_shared: bool) -> Result<()> {
        let usual = usual_name(&self.symbol, &self.target, is_shared);
        Destination::claim(&Rule::library(), path, &usual, is_shared)?.write(self)
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Object({} for {})", self.symbol, self.target.triple)
    }
}
