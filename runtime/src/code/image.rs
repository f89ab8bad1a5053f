//! Links one relocatable object, ELF or Mach-O, into a block of position-independent bytes.

use super::relocation::Fixup;
use crate::{Error, Result};
use object::{
    Architecture, BinaryFormat, File, Object, ObjectKind, ObjectSection, ObjectSymbol, Relocation,
    RelocationTarget, Section, SectionIndex, SectionKind, Symbol,
};
use tilex_abi::symbols;

/// The alignment that an image gets, and that AArch64 counts pages in.
pub const PAGE_BYTES: u64 = 4096;

/// Code and constants that work at any multiple of [`PAGE_BYTES`].
#[derive(Debug)]
pub struct Image {
    pub architecture: Architecture,
    pub bytes: Vec<u8>,
    /// The offset of `tilex_query`.
    pub query: usize,
    /// The offset of `tilex_run`.
    pub run: usize,
}

impl Image {
    pub fn link(object: &[u8]) -> Result<Self> {
        let file = File::parse(object).map_err(malformed)?;
        if file.kind() != ObjectKind::Relocatable {
            return Err(Error::Object("it is not a relocatable object".into()));
        }
        let name = |symbol: Symbol| Some(symbol.name().ok()?.to_owned()).filter(|n| !n.is_empty());
        if let Some(name) = file.symbols().filter(Symbol::is_undefined).find_map(name) {
            return Err(Error::Object(format!("it needs the undefined symbol `{name}`")));
        }
        let mut linker = Linker { file: &file, bytes: Vec::new(), placed: Vec::new() };
        for section in file.sections() {
            linker.place(&section)?;
        }
        for section in file.sections() {
            if linker.start_of(section.index()).is_some() {
                for (offset, relocation) in section.relocations() {
                    linker.relocate(&section, offset, &relocation)?;
                }
            }
        }
        let (query, run) = (linker.entry(symbols::QUERY)?, linker.entry(symbols::RUN)?);
        Ok(Self { architecture: file.architecture(), bytes: linker.bytes, query, run })
    }
}

struct Linker<'a> {
    file: &'a File<'a>,
    bytes: Vec<u8>,
    /// Each loaded section, and where it starts in `bytes`.
    placed: Vec<(SectionIndex, usize)>,
}

impl Linker<'_> {
    fn place(&mut self, section: &Section) -> Result<()> {
        let name = section.name().map_err(malformed)?;
        // Kernels never unwind.
        if matches!(name, ".eh_frame" | "__eh_frame" | "__compact_unwind") {
            return Ok(());
        }
        use SectionKind::*;
        match section.kind() {
            Text | ReadOnlyData | ReadOnlyString => {}
            Data | UninitializedData | Common | Tls | UninitializedTls | TlsVariables
                if section.size() > 0 =>
            {
                return Err(Error::Object(format!("it has writable data in `{name}`")));
            }
            _ => return Ok(()),
        }
        let align = section.align().max(1);
        if !PAGE_BYTES.is_multiple_of(align) {
            return Err(Error::Object(format!("`{name}` cannot be aligned to {align} bytes")));
        }
        let start = self.bytes.len().next_multiple_of(align as usize);
        self.bytes.resize(start, 0);
        self.bytes.extend_from_slice(section.data().map_err(malformed)?);
        self.placed.push((section.index(), start));
        Ok(())
    }

    fn relocate(&mut self, section: &Section, offset: u64, relocation: &Relocation) -> Result<()> {
        let refuse = |reason: &str| {
            let (flags, name) = (relocation.flags(), section.name().unwrap_or_default());
            Error::Object(format!("the relocation {flags:?} at `{name}`+{offset:#x} {reason}"))
        };
        let fixup = Fixup::of(self.file.architecture(), relocation)
            .ok_or_else(|| refuse("is not supported; the code must be position-independent"))?;
        let start = self.start_of(section.index()).unwrap_or_default();
        let place = (start as i64).wrapping_add(offset as i64);
        let target = match relocation.target() {
            RelocationTarget::Symbol(symbol) => {
                self.offset_of(&self.file.symbol_by_index(symbol).map_err(malformed)?)
            }
            // Mach-O has already stored the distance to the target as the object lays it out, so
            // only the two sections' moves are left to add.
            RelocationTarget::Section(target) if fixup == Fixup::MachODisplacement => {
                let moves = self.shift_of(target).zip(self.shift_of(section.index()));
                moves.map(|(to, from)| to.wrapping_sub(from).wrapping_add(place).wrapping_add(4))
            }
            _ => None,
        };
        let target = target.ok_or_else(|| refuse("points outside the code and its constants"))?;
        let len = section.data().map_err(malformed)?.len();
        let field = self.bytes[start..start + len].get_mut(offset as usize..).unwrap_or_default();
        (fixup.apply(field, place, target, relocation.addend()))
            .ok_or_else(|| refuse("does not fit its field"))
    }

    fn entry(&self, name: &str) -> Result<usize> {
        let prefix = if self.file.format() == BinaryFormat::MachO { "_" } else { "" };
        let symbol = self.file.symbol_by_name(&format!("{prefix}{name}"));
        let offset = symbol.and_then(|symbol| usize::try_from(self.offset_of(&symbol)?).ok());
        (offset.filter(|&offset| offset < self.bytes.len()))
            .ok_or_else(|| Error::Object(format!("it does not define `{name}`")))
    }

    fn start_of(&self, section: SectionIndex) -> Option<usize> {
        self.placed.iter().find(|placed| placed.0 == section).map(|placed| placed.1)
    }

    /// How far a section has moved from the address that the object gave it.
    fn shift_of(&self, section: SectionIndex) -> Option<i64> {
        let address = self.file.section_by_index(section).ok()?.address();
        Some((self.start_of(section)? as i64).wrapping_sub(address as i64))
    }

    fn offset_of(&self, symbol: &Symbol) -> Option<i64> {
        Some(self.shift_of(symbol.section_index()?)?.wrapping_add(symbol.address() as i64))
    }
}

fn malformed(error: object::Error) -> Error {
    Error::Object(format!("it is not a well-formed ELF or Mach-O object ({error})"))
}
