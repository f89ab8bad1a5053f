//! The kinds of output, and how each recognises an earlier one.

use super::{Seal, digest};
use crate::files::{names, npy, safetensors};
use object::{Object, ObjectKind, ObjectSymbol};

#[derive(Clone, Debug)]
pub enum Kind {
    Npy,
    /// With the names of the tensors to come.
    Safetensors(Vec<String>),
    /// A kernel with the C ABI.
    Object,
    SharedLibrary,
    /// Text that people may edit. It is sealed as it is written.
    Text(Seal),
    /// A file of a project, with the [digests](digest) that it is known to have when unedited.
    ProjectFile(Vec<String>),
    /// A project's list of those digests, as `sha256sum` prints them.
    Checksums,
}

impl Kind {
    /// What would be lost if an output of this kind replaced `old`.
    pub(super) fn loss(&self, old: &[u8]) -> Option<String> {
        let unless = |is_ours: bool, loss: &str| (!is_ours).then(|| loss.into());
        match self {
            Self::Npy => unless(is_one_array(old), "it is not a .npy file of one tensor"),
            Self::Safetensors(names) => checkpoint_loss(old, names),
            Self::Object => unless(
                is_kernel(old, ObjectKind::Relocatable),
                "it is not an object file that tilex wrote",
            ),
            Self::SharedLibrary => unless(
                is_kernel(old, ObjectKind::Dynamic),
                "it is not a shared library that tilex wrote",
            ),
            Self::Text(seal) => seal.loss(old),
            Self::ProjectFile(digests) => unless(
                digests.contains(&digest(old)),
                "it has been edited, or tilex did not write it for this project",
            ),
            Self::Checksums => unless(is_checksums(old), "it is not a list of checksums"),
        }
    }
}

/// `numpy.save` can append several arrays to one open file.
fn is_one_array(old: &[u8]) -> bool {
    old.starts_with(npy::MAGIC) && npy::locate(old).is_ok_and(|array| array.end() == old.len())
}

fn checkpoint_loss(old: &[u8], new_names: &[String]) -> Option<String> {
    let Ok((_, header)) = safetensors::header(old) else {
        return Some("it is not a safetensors file".into());
    };
    let mut others = header.offset_keys();
    others.retain(|name| !new_names.contains(name));
    if !others.is_empty() {
        return Some(format!("its other tensors would be lost ({})", names::listed(&others)));
    }
    let has_metadata = header.metadata().as_ref().is_some_and(|entries| !entries.is_empty());
    has_metadata.then(|| "its metadata would be lost".into())
}

/// Whether it defines the functions of one exported kernel, and offers nothing else. So a library
/// that was linked from a kernel and the user's own code is not one.
fn is_kernel(old: &[u8], kind: ObjectKind) -> bool {
    let Some(file) = object::File::parse(old).ok().filter(|file| file.kind() == kind) else {
        return false;
    };
    let is_function = |symbol: &object::Symbol| {
        symbol.is_global() && symbol.is_definition() && symbol.kind() == object::SymbolKind::Text
    };
    let functions = file.symbols().chain(file.dynamic_symbols()).filter(is_function);
    let names: Vec<_> = functions.filter_map(|symbol| symbol.name().ok()).collect();
    let kernel = names.iter().filter_map(|name| name.strip_suffix("_workspace_bytes")).min();
    kernel.is_some_and(|kernel| names.iter().all(|name| name.starts_with(kernel)))
}

fn is_checksums(old: &[u8]) -> bool {
    let is_digest = |word: &str| word.len() == 64 && word.bytes().all(|b| b.is_ascii_hexdigit());
    let is_entry = |line: &str| line.split_once("  ").is_some_and(|(word, _)| is_digest(word));
    str::from_utf8(old).is_ok_and(|text| text.lines().all(is_entry))
}
