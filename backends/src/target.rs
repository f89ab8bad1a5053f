//! The machine that code is compiled for.

use tilex_planner::Machine;

#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub triple: String,
    /// An LLVM processor name. `None` is this machine's.
    pub cpu: Option<String>,
    pub machine: Machine,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct TargetError(pub String);

impl Target {
    pub fn host() -> Result<Self, TargetError> {
        use std::env::consts::{ARCH, OS};
        let (triple, machine) = match (ARCH, OS) {
            ("x86_64", "linux") => ("x86_64-unknown-linux-gnu", host_x86()),
            ("x86_64", "macos") => ("x86_64-apple-darwin", host_x86()),
            ("aarch64", "linux") => ("aarch64-unknown-linux-gnu", Machine::NEOVERSE),
            ("aarch64", "macos") => ("aarch64-apple-darwin", Machine::APPLE_M1),
            _ => {
                return Err(TargetError(format!(
                    "tilex compiles for x86-64 and ARM64 on Linux and macOS, not for {ARCH} on {OS}; \
                     `--backend interp` runs anywhere"
                )));
            }
        };
        Ok(Self { triple: triple.into(), cpu: None, machine })
    }
}

fn host_x86() -> Machine {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx512vl")
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512dq")
    {
        return Machine::AVX512;
    }
    Machine::AVX2
}
