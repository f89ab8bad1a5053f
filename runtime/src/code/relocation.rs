//! The few position-independent relocations that our back ends emit, and how to apply each.

use super::image::PAGE_BYTES;
use object::{Architecture, Relocation, RelocationFlags, elf, macho};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fixup {
    /// Four bytes that hold the distance to the target.
    Distance,
    /// The same on x86-64 Mach-O, which keeps the addend in the field and counts from its end.
    MachODisplacement,
    /// AArch64 `b` or `bl`.
    Branch,
    /// AArch64 `adrp`.
    Page,
    /// The AArch64 `add`, load or store that follows an `adrp`.
    PageOffset,
}

impl Fixup {
    pub fn of(architecture: Architecture, relocation: &Relocation) -> Option<Self> {
        use Architecture::{Aarch64, X86_64};
        match relocation.flags() {
            RelocationFlags::Elf { r_type } => match (architecture, r_type) {
                (X86_64, elf::R_X86_64_PC32 | elf::R_X86_64_PLT32)
                | (Aarch64, elf::R_AARCH64_PREL32) => Some(Self::Distance),
                (Aarch64, elf::R_AARCH64_CALL26 | elf::R_AARCH64_JUMP26) => Some(Self::Branch),
                (Aarch64, elf::R_AARCH64_ADR_PREL_PG_HI21) => Some(Self::Page),
                (
                    Aarch64,
                    elf::R_AARCH64_ADD_ABS_LO12_NC
                    | elf::R_AARCH64_LDST8_ABS_LO12_NC
                    | elf::R_AARCH64_LDST16_ABS_LO12_NC
                    | elf::R_AARCH64_LDST32_ABS_LO12_NC
                    | elf::R_AARCH64_LDST64_ABS_LO12_NC
                    | elf::R_AARCH64_LDST128_ABS_LO12_NC,
                ) => Some(Self::PageOffset),
                _ => None,
            },
            RelocationFlags::MachO { r_type, .. } => match (architecture, r_type) {
                (
                    X86_64,
                    macho::X86_64_RELOC_BRANCH
                    | macho::X86_64_RELOC_SIGNED
                    | macho::X86_64_RELOC_SIGNED_1
                    | macho::X86_64_RELOC_SIGNED_2
                    | macho::X86_64_RELOC_SIGNED_4,
                ) => Some(Self::MachODisplacement),
                (Aarch64, macho::ARM64_RELOC_BRANCH26) => Some(Self::Branch),
                (Aarch64, macho::ARM64_RELOC_PAGE21) => Some(Self::Page),
                (Aarch64, macho::ARM64_RELOC_PAGEOFF12) => Some(Self::PageOffset),
                _ => None,
            },
            _ => None,
        }
    }

    /// Patches the start of `field`, which lies at `place`. `None` if the value does not fit.
    pub fn apply(self, field: &mut [u8], place: i64, symbol: i64, addend: i64) -> Option<()> {
        let field = field.first_chunk_mut::<4>()?;
        let word = u32::from_le_bytes(*field);
        let target = symbol.checked_add(addend)?;
        let distance = target.checked_sub(place)?;
        let page = PAGE_BYTES as i64;
        let patched = match self {
            Self::Distance => signed_bits(distance, 32)?,
            Self::MachODisplacement => {
                signed_bits(symbol.checked_add(i64::from(word as i32) - place - 4)?, 32)?
            }
            Self::Branch => word & 0xfc00_0000 | signed_bits(exact_quotient(distance, 4)?, 26)?,
            Self::Page => {
                let pages = signed_bits(target.div_euclid(page) - place / page, 21)?;
                word & 0x9f00_001f | (pages & 3) << 29 | (pages >> 2) << 5
            }
            Self::PageOffset => {
                let offset = exact_quotient(target.rem_euclid(page), offset_unit(word))?;
                word & !(0xfff << 10) | (offset as u32) << 10
            }
        };
        *field = patched.to_le_bytes();
        Some(())
    }
}

/// The bytes that an instruction's 12-bit offset counts in: for a load or store, the access size.
fn offset_unit(instruction: u32) -> i64 {
    let is_access = instruction & 0x3b00_0000 == 0x3900_0000;
    let is_quadword = instruction & 0x0480_0000 == 0x0480_0000;
    match (is_access, is_quadword) {
        (false, _) => 1,
        (true, true) => 16,
        (true, false) => 1 << (instruction >> 30),
    }
}

fn exact_quotient(value: i64, unit: i64) -> Option<i64> {
    (value % unit == 0).then_some(value / unit)
}

/// `value` in two's complement, if it fits `bits`.
fn signed_bits(value: i64, bits: u32) -> Option<u32> {
    let half = 1 << (bits - 1);
    (-half..half).contains(&value).then_some((value & (2 * half - 1)) as u32)
}
