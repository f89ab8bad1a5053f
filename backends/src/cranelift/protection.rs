//! Control-flow protection: Intel's CET, and ARM's BTI and GCS.
//!
//! A linker turns each on for a program only if every ELF object in it has a note that says that its
//! code complies. Ours does. It returns only to its caller, which is all that a shadow stack asks.
//! It has no jump tables and takes no function's address, so an indirect branch can reach only an
//! exported function, and each of those starts with a landing pad.

use crate::Target;
use cranelift_object::object::{elf, write::Object};
use tilex_planner::Arch;

pub struct Protection {
    /// The type and the bits of the GNU property.
    property: (u32, u32),
    /// How an assembler spells the landing pad.
    pub mnemonic: &'static str,
    /// An older CPU takes it for a no-op.
    landing_pad: [u8; 4],
    no_op: [u8; 4],
}

const GNU_PROPERTY_AARCH64_FEATURE_1_GCS: u32 = 1 << 2;

const X86: Protection = Protection {
    property: (
        elf::GNU_PROPERTY_X86_FEATURE_1_AND,
        elf::GNU_PROPERTY_X86_FEATURE_1_IBT | elf::GNU_PROPERTY_X86_FEATURE_1_SHSTK,
    ),
    mnemonic: "endbr64",
    landing_pad: [0xf3, 0x0f, 0x1e, 0xfa],
    no_op: [0x0f, 0x1f, 0x40, 0x00],
};

const ARM: Protection = Protection {
    property: (
        elf::GNU_PROPERTY_AARCH64_FEATURE_1_AND,
        elf::GNU_PROPERTY_AARCH64_FEATURE_1_BTI | GNU_PROPERTY_AARCH64_FEATURE_1_GCS,
    ),
    mnemonic: "bti c",
    landing_pad: 0xd503_245f_u32.to_le_bytes(),
    no_op: 0xd503_201f_u32.to_le_bytes(),
};

impl Protection {
    /// Mach-O has no such note.
    pub fn of(target: &Target) -> Option<Self> {
        (!target.is_macos()).then_some(match target.machine.arch {
            Arch::X86_64 => X86,
            Arch::Aarch64 => ARM,
        })
    }

    /// The landing pad, filled out so that the code after it keeps its `alignment`.
    pub fn entry(&self, alignment: usize) -> Vec<u8> {
        let filling = self.no_op.into_iter().cycle();
        self.landing_pad.into_iter().chain(filling).take(alignment.max(4)).collect()
    }

    pub fn add_note(&self, object: &mut Object) {
        object.add_elf_gnu_property_u32(self.property.0, self.property.1);
    }
}
