//! The machine that code is compiled for.
//!
//! A named CPU decides the tuning and the planner's [`Machine`]. The instructions are those of its
//! baseline alone (x86-64-v3, x86-64-v4 or ARMv8-A), so what a kernel needs is a short, known list.

use std::env::consts::{ARCH, OS};
use tilex_planner::{Arch, Machine};

#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    /// One of the four canonical spellings.
    pub triple: String,
    /// An LLVM processor name. `None` is this machine's, with every feature that it has.
    pub cpu: Option<String>,
    pub machine: Machine,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct TargetError(pub String);

const X86_LINUX: &str = "x86_64-unknown-linux-gnu";
const X86_MACOS: &str = "x86_64-apple-darwin";
const ARM_LINUX: &str = "aarch64-unknown-linux-gnu";
const ARM_MACOS: &str = "aarch64-apple-darwin";

const X86_V3: &str = "x86-64-v3";
const X86_V4: &str = "x86-64-v4";
const ARM_GENERIC: &str = "generic";

/// Names with a space between them, as that keeps the table readable.
const CPUS: [(Machine, &str); 8] = [
    (
        Machine::AVX2,
        "x86-64-v3 haswell broadwell skylake alderlake raptorlake meteorlake arrowlake \
         sierraforest znver1 znver2 znver3",
    ),
    (Machine::AVX512, "x86-64-v4 icelake-client icelake-server tigerlake rocketlake"),
    (Machine::SAPPHIRE_RAPIDS, "sapphirerapids emeraldrapids graniterapids"),
    (Machine::ZEN_4, "znver4"),
    (Machine::ZEN_5, "znver5"),
    (Machine::SKYLAKE_SERVER, "skylake-avx512 cascadelake cooperlake"),
    (
        Machine::NEOVERSE,
        "generic neoverse-n1 neoverse-n2 neoverse-n3 neoverse-v1 neoverse-v2 neoverse-v3 ampere1 \
         cortex-a72 cortex-a76 cortex-a78",
    ),
    (Machine::APPLE_M1, "apple-m1 apple-m2 apple-m3 apple-m4"),
];

/// x86 CPUs that people may well ask for, and that lack AVX2 or FMA.
const TOO_OLD: &str = "x86-64 x86-64-v2 nocona core2 penryn nehalem corei7 westmere sandybridge \
    ivybridge atom silvermont goldmont tremont k8 amdfam10 btver1 btver2 bdver1 bdver2 bdver3";

/// A register in which CPUID reports features.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Report {
    Leaf1Ecx,
    Leaf7Ebx,
    ExtendedEcx,
}

/// An x86 extension, and its bit in a [`Report`].
pub(crate) struct Feature {
    name: &'static str,
    pub report: Report,
    pub bit: u32,
    is_here: fn() -> bool,
}

macro_rules! features {
    ($($report:ident: $($name:tt $bit:literal),*;)*) => {
        &[$($(Feature {
            name: $name,
            report: Report::$report,
            bit: $bit,
            #[cfg(target_arch = "x86_64")]
            is_here: || is_x86_feature_detected!($name),
            #[cfg(not(target_arch = "x86_64"))]
            is_here: || false,
        }),*),*]
    };
}

const V3_FEATURES: &[Feature] = features! {
    Leaf1Ecx: "sse3" 0, "ssse3" 9, "fma" 12, "sse4.1" 19, "sse4.2" 20, "movbe" 22, "popcnt" 23,
        "avx" 28, "f16c" 29;
    Leaf7Ebx: "bmi1" 3, "avx2" 5, "bmi2" 8;
    ExtendedEcx: "lzcnt" 5;
};

const V4_FEATURES: &[Feature] = features! {
    Leaf7Ebx: "avx512f" 16, "avx512dq" 17, "avx512cd" 28, "avx512bw" 30, "avx512vl" 31;
};

impl Target {
    /// With no `triple`, this machine's system. With no `cpu`, the triple's oldest supported one, or
    /// this machine's if there is no triple either.
    pub fn new(triple: Option<&str>, cpu: Option<&str>) -> Result<Self, TargetError> {
        let canonical = triple.map_or_else(host_triple, parse_triple)?;
        match cpu {
            None if triple.is_none() => Self::host(),
            None => Self::named(canonical, default_cpu(canonical)),
            Some("native") if host_triple() == Ok(canonical) => Self::host(),
            Some("native") => Err(TargetError(format!(
                "the CPU `native` is this machine's, which is not {canonical}; name a CPU or leave it out"
            ))),
            Some(cpu) => Self::named(canonical, cpu),
        }
    }

    /// A CPU too old for tilex gets the oldest target, which [`Self::check_runs_here`] refuses.
    pub fn host() -> Result<Self, TargetError> {
        let triple = host_triple()?;
        let has = |features: &[Feature]| features.iter().all(|feature| (feature.is_here)());
        if !has(V3_FEATURES) {
            #[cfg(target_arch = "aarch64")]
            let has_dotprod = std::arch::is_aarch64_feature_detected!("dotprod");
            #[cfg(not(target_arch = "aarch64"))]
            let has_dotprod = false;
            let oldest = Self::named(triple, default_cpu(triple))?;
            return Ok(Self { machine: Machine { has_dotprod, ..oldest.machine }, ..oldest });
        }
        let machine = if has(V4_FEATURES) { avx512_host() } else { Machine::AVX2 };
        Ok(Self { triple: triple.into(), cpu: None, machine })
    }

    fn named(triple: &str, cpu: &str) -> Result<Self, TargetError> {
        let arch = if triple.starts_with("x86_64") { Arch::X86_64 } else { Arch::Aarch64 };
        let wanted = cpu.trim().to_ascii_lowercase().replace('_', "-");
        let has_it = |names: &str| names.split(' ').any(|name| name == wanted);
        let flaw = match CPUS.into_iter().find(|(_, names)| has_it(names)) {
            Some((machine, _)) if machine.arch == arch => {
                return Ok(Self { triple: triple.into(), cpu: Some(wanted), machine });
            }
            Some(_) if wanted != ARM_GENERIC => {
                let other = if arch == Arch::X86_64 { ARM_LINUX } else { X86_LINUX };
                format!("belongs to another architecture, and needs a target such as {other}")
            }
            _ if arch == Arch::X86_64 && (has_it(TOO_OLD) || wanted == ARM_GENERIC) => {
                "is too old: tilex needs AVX2 and FMA".into()
            }
            _ => "is not one that tilex knows".into(),
        };
        let groups = (CPUS.iter().filter(|(machine, _)| machine.arch == arch))
            .map(|(machine, names)| format!("\n  {}: {}", machine.name, names.replace(' ', ", ")));
        let groups: String = groups.collect();
        Err(TargetError(format!("the CPU `{cpu}` {flaw}. These work for {triple}:{groups}")))
    }

    /// Every CPU that has a name.
    pub fn cpus() -> impl Iterator<Item = (Arch, &'static str)> {
        CPUS.iter().flat_map(|(machine, names)| names.split(' ').map(|name| (machine.arch, name)))
    }

    /// The same with this machine's CPU replaced by its baseline, for code that will run elsewhere.
    #[must_use]
    pub fn portable(&self) -> Self {
        let cpu = self.cpu.clone().unwrap_or_else(|| self.baseline().into());
        let machine = Machine {
            permutes_bytes: false,
            rounds_to_bf16: false,
            has_dotprod: false,
            ..self.machine.clone()
        };
        Self { cpu: Some(cpu), machine, ..self.clone() }
    }

    /// The LLVM processor whose instructions code for a named CPU keeps to.
    pub fn baseline(&self) -> &'static str {
        match self.machine.arch {
            Arch::Aarch64 => ARM_GENERIC,
            Arch::X86_64 if self.has_avx512() => X86_V4,
            Arch::X86_64 => X86_V3,
        }
    }

    /// The LLVM processor to schedule for, unless it is this machine's.
    pub fn tuning(&self) -> Option<&str> {
        self.cpu.as_deref().map(|cpu| if cpu == ARM_GENERIC { "neoverse-n1" } else { cpu })
    }

    pub fn is_macos(&self) -> bool {
        self.triple.contains("apple")
    }

    /// Whether the architecture and the system are this machine's.
    pub fn is_native(&self) -> bool {
        host_triple().is_ok_and(|host| host == self.triple)
    }

    pub(crate) fn has_avx512(&self) -> bool {
        self.machine.vector_bytes >= Machine::AVX512.vector_bytes
    }

    /// What the baseline needs beyond the architecture. Every ARM64 system has NEON.
    pub(crate) fn features(&self) -> impl Iterator<Item = &'static Feature> + use<> {
        let v3 = if self.machine.arch == Arch::X86_64 { V3_FEATURES } else { &[] };
        v3.iter().chain(if self.has_avx512() { V4_FEATURES } else { &[] })
    }

    pub fn check_runs_here(&self) -> Result<(), TargetError> {
        if !self.is_native() {
            return Err(TargetError(format!(
                "code for {} cannot run on this machine, which is {ARCH} on {OS}; leave out the \
                 target, or compile an object to run there",
                self.triple
            )));
        }
        let lacking = self.features().filter(|feature| !(feature.is_here)());
        let lacking: Vec<_> = lacking.map(|feature| feature.name.to_uppercase()).collect();
        if lacking.is_empty() {
            return Ok(());
        }
        let way_out = if self.has_avx512() { "choose an older CPU" } else { "use a newer machine" };
        Err(TargetError(format!(
            "this CPU lacks {}, which code for {} needs; {way_out}, or run with `--backend interp`",
            lacking.join(", "),
            self.baseline(),
        )))
    }

    /// Text that differs between any two targets that may get different code.
    pub fn identity(&self) -> String {
        #[cfg(target_arch = "x86_64")]
        if self.cpu.is_none() {
            use std::arch::x86_64::__cpuid_count;
            // The model and every feature, but not the rest of leaf 1, which differs between cores.
            let [basic, more @ ..] = [(1, 0), (7, 0), (7, 1), (0x8000_0001, 0)]
                .map(|(leaf, subleaf)| __cpuid_count(leaf, subleaf));
            return format!("{self:?} {} {} {more:?}", basic.eax, basic.ecx);
        }
        format!("{self:?}")
    }
}

/// This machine, which has AVX-512.
fn avx512_host() -> Machine {
    #[cfg(target_arch = "x86_64")]
    let (signature, permutes_bytes, rounds_to_bf16) = (
        std::arch::x86_64::__cpuid(1).eax,
        is_x86_feature_detected!("avx512vbmi"),
        is_x86_feature_detected!("avx512bf16"),
    );
    #[cfg(not(target_arch = "x86_64"))]
    let (signature, permutes_bytes, rounds_to_bf16) = (0u32, false, false);
    let family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
    let model = signature >> 12 & 0xf0 | signature >> 4 & 0xf;
    let machine = match (family, model) {
        // Cascade Lake and Cooper Lake have this number too.
        (6, 85) => Machine::SKYLAKE_SERVER,
        // With Emerald Rapids and Granite Rapids.
        (6, 143 | 207 | 173 | 174) => Machine::SAPPHIRE_RAPIDS,
        (25, _) => Machine::ZEN_4,
        (26, _) => Machine::ZEN_5,
        _ => Machine::AVX512,
    };
    Machine { permutes_bytes, rounds_to_bf16, ..machine }
}

fn default_cpu(triple: &str) -> &'static str {
    match triple {
        ARM_LINUX => ARM_GENERIC,
        ARM_MACOS => "apple-m1",
        _ => X86_V3,
    }
}

fn host_triple() -> Result<&'static str, TargetError> {
    parse_triple(&format!("{ARCH}-{OS}")).map_err(|_| {
        TargetError(format!(
            "tilex compiles for x86-64 and ARM64 on Linux and macOS, not for {ARCH} on {OS}; \
             `--backend interp` runs anywhere"
        ))
    })
}

/// Takes the spellings of GCC, Clang and Rust, with any vendor. An object needs no C library, so
/// `gnu` and `musl` are the same.
fn parse_triple(triple: &str) -> Result<&'static str, TargetError> {
    let lower = triple.trim().to_ascii_lowercase().replace("x86-64", "x86_64");
    let is_versioned = |part: &str, system: &str| {
        let version = part.strip_prefix(system);
        version.is_some_and(|version| version.chars().all(|c| c.is_ascii_digit() || c == '.'))
    };
    let (arch, rest) = lower.split_once('-').unwrap_or((&lower, ""));
    let is_macos = match rest.split('-').collect::<Vec<_>>()[..] {
        ["linux"] | [_, "linux"] | ["linux", "gnu" | "musl"] | [_, "linux", "gnu" | "musl"] => {
            Some(false)
        }
        [system] | ["apple", system] => ["darwin", "macos", "macosx"]
            .iter()
            .any(|name| is_versioned(system, name))
            .then_some(true),
        _ => None,
    };
    match (arch, is_macos) {
        ("x86_64" | "amd64", Some(false)) => Ok(X86_LINUX),
        ("x86_64" | "amd64", Some(true)) => Ok(X86_MACOS),
        ("aarch64" | "arm64", Some(false)) => Ok(ARM_LINUX),
        ("aarch64" | "arm64", Some(true)) => Ok(ARM_MACOS),
        _ => Err(TargetError(format!(
            "tilex does not compile for the target `{triple}`; it takes {X86_LINUX}, {ARM_LINUX}, \
             {X86_MACOS} and {ARM_MACOS}, and their usual aliases"
        ))),
    }
}
