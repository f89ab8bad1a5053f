//! The few functions that packet IR cannot express, assembled by hand. Linux and macOS agree on the
//! registers that they use.

use super::Interface;
use crate::Target;
use crate::packet::{Builder, Function, Ty};
use crate::target::Report;
use tilex_planner::Arch;

const X86_RETURN: u8 = 0xc3;
const ARM_RETURN: u32 = 0xd65f_03c0;

fn function(name: &str, params: &[Ty], returns: Ty, code: Vec<u8>) -> Function {
    Function { machine_code: Some(code), ..Builder::new(name, params, Some(returns)).finish() }
}

fn arm(instructions: &[u32]) -> Vec<u8> {
    instructions.iter().chain([&ARM_RETURN]).flat_map(|each| each.to_le_bytes()).collect()
}

/// `(pointer, new) -> old`: swaps a word atomically, with acquire and release ordering.
pub fn exchange(target: &Target) -> Function {
    let code = match target.machine.arch {
        Arch::X86_64 => vec![
            0x48, 0x89, 0xf0, // mov rax, rsi
            0x48, 0x87, 0x07, // xchg [rdi], rax
            X86_RETURN,
        ],
        Arch::Aarch64 => arm(&[
            0xc85f_fc02, // again: ldaxr x2, [x0]
            0xc803_fc01, // stlxr w3, x1, [x0]
            0x35ff_ffc3, // cbnz w3, again
            0xaa02_03e0, // mov x0, x2
        ]),
    };
    function("exchange", &[Ty::Pointer, Ty::I64], Ty::I64, code)
}

/// MXCSR or FPCR when rounding to nearest, with subnormals and without traps.
pub fn default_float_mode(target: &Target) -> i64 {
    match target.machine.arch {
        Arch::X86_64 => 0x1f80,
        Arch::Aarch64 => 0,
    }
}

/// `(new) -> old`. Writing the register is slow, so it is left alone if the mode is the same.
pub fn swap_float_mode(target: &Target) -> Function {
    let code = match target.machine.arch {
        Arch::X86_64 => vec![
            0x0f, 0xae, 0x5c, 0x24, 0xfc, // stmxcsr [rsp - 4]
            0x8b, 0x44, 0x24, 0xfc, // mov eax, [rsp - 4]
            0x89, 0x7c, 0x24, 0xfc, // mov [rsp - 4], edi
            0x31, 0xc7, // xor edi, eax
            0xc1, 0xef, 0x06, // shr edi, 6: the low bits only record past exceptions
            0x74, 0x05, // jz done
            0x0f, 0xae, 0x54, 0x24, 0xfc,       // ldmxcsr [rsp - 4]
            X86_RETURN, // done:
        ],
        Arch::Aarch64 => arm(&[
            0xd53b_4401, // mrs x1, fpcr
            0xeb00_003f, // cmp x1, x0
            0x5400_0040, // b.eq done
            0xd51b_4400, // msr fpcr, x0
            0xaa01_03e0, // done: mov x0, x1
        ]),
    };
    function("swap_float_mode", &[Ty::I64], Ty::I64, code)
}

/// `NAME_supported`.
pub fn supported(interface: &Interface) -> Function {
    let code = match interface.target.machine.arch {
        Arch::X86_64 => x86_supported(interface.target),
        Arch::Aarch64 => arm(&[0x5280_0020]), // mov w0, 1
    };
    let name = format!("{}_supported", interface.symbol);
    Function { is_exported: true, ..function(&name, &[], Ty::I32, code) }
}

/// Uses only what the first x86-64 had, until it has seen that there is more.
fn x86_supported(target: &Target) -> Vec<u8> {
    const EAX: u8 = 0;
    const ECX: u8 = 1;
    const EBX: u8 = 3;
    /// The system has enabled XGETBV.
    const OSXSAVE: u32 = 1 << 27;
    // The registers that the system must save: XMM and YMM, and the masks and both parts of ZMM.
    let saved_state: u32 = if target.has_avx512() { 0xe6 } else { 0x06 };
    let wanted = |report: Report| -> u32 {
        let features = target.features().filter(|feature| feature.report == report);
        features.map(|feature| 1 << feature.bit).sum()
    };
    // mov eax, leaf; xor ecx, ecx; cpuid
    let cpuid = |leaf: u32| [&[0xb8][..], &leaf.to_le_bytes(), &[0x31, 0xc9, 0x0f, 0xa2]].concat();
    // Otherwise: pop rbx; xor eax, eax; ret
    let unless = |jump: u8| vec![jump, 0x04, 0x5b, 0x31, 0xc0, X86_RETURN];
    // not register; test register, bits; jz onwards
    let require = |register: u8, bits: u32| {
        let test = [0xf7, 0xd0 | register, 0xf7, 0xc0 | register];
        [&test[..], &bits.to_le_bytes(), &unless(0x74)].concat()
    };
    [
        vec![0x53], // push rbx
        cpuid(0),
        vec![0x83, 0xf8, 0x07], // cmp eax, 7
        unless(0x73),           // jae onwards
        cpuid(1),
        require(ECX, wanted(Report::Leaf1Ecx) | OSXSAVE),
        vec![0x31, 0xc9, 0x0f, 0x01, 0xd0], // xor ecx, ecx; xgetbv
        require(EAX, saved_state),
        cpuid(7),
        require(EBX, wanted(Report::Leaf7Ebx)),
        cpuid(0x8000_0001),
        require(ECX, wanted(Report::ExtendedEcx)),
        vec![0x5b, 0xb8, 1, 0, 0, 0, X86_RETURN], // pop rbx; mov eax, 1
    ]
    .concat()
}
