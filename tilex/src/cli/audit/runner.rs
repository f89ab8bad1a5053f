//! Runs the programs of a replay on this machine.
#![allow(unsafe_code)]

use super::{child, machine_code};
use crate::wording::list;
use crate::{Backend, Kernel, Options, Result, Source, View};
use std::collections::BTreeMap;
use std::env::consts::{ARCH, OS};
use tilex_audit::{Job, Machine, Program, Runner, Tensor};

pub struct ThisMachine;

impl Runner for ThisMachine {
    fn objection(&self, machine: &Machine) -> Option<String> {
        if (machine.arch.as_str(), machine.os.as_str()) != (ARCH, OS) {
            return Some(format!("this is {ARCH} {OS}, not {} {}", machine.arch, machine.os));
        }
        let lacking = list(machine.features.iter().filter(|name| !has_feature(name)));
        if !lacking.is_empty() {
            return Some(format!("this CPU lacks {lacking}"));
        }
        tilex_runtime::check_host().err().map(|error| error.to_string())
    }

    fn numerics(&self) -> u32 {
        tilex_abi::NUMERICS_VERSION
    }

    fn run(&self, job: &Job, tensors: &mut [Tensor]) -> Result<(), String> {
        match job.program {
            Program::Object { bytes, slots, phases } => {
                child::apart(job.seconds, tensors, |tensors| {
                    // SAFETY: the user vouched for the code with `--replay`, and this is a child.
                    unsafe { machine_code::run_object(bytes, slots, phases, tensors) }
                })
            }
            Program::Library { bytes, open_dims } => {
                // Made here, so that it is removed even if the child dies.
                let copy = machine_code::copy_library(bytes)?;
                child::apart(job.seconds, tensors, |tensors| {
                    // SAFETY: as above.
                    unsafe { machine_code::run_library(copy.path(), open_dims, tensors) }
                })
            }
            Program::Source { text, kernel, set } => {
                child::apart(job.seconds, tensors, |tensors| {
                    interpret(text, kernel, set, tensors).map_err(|error| {
                        format!("failed: {}", error.to_string().lines().next().unwrap_or_default())
                    })
                })
            }
        }
    }
}

fn interpret(
    text: &str,
    kernel: &str,
    set: &BTreeMap<String, String>,
    tensors: &mut [Tensor],
) -> Result<()> {
    let mut options = Options::new().backend(Backend::Interp).threads(1).disk_cache(false);
    for (name, value) in set {
        options = options.set(name, value.parse::<crate::Setting>()?);
    }
    let source = Source::text("the source", text).select(kernel);
    // The dims of an instance may have had other names. The tensors give them again.
    if source.module()?.kernels()[source.choose()?].template.is_some() {
        options = options.ignoring_unknown();
    }
    let kernel = Kernel::new(&source, &options)?;
    let mut call = kernel.call();
    for tensor in tensors {
        let (first, dtype) = (tensor.address(), tensor.dtype.name().parse()?);
        let strides = tensor.strides();
        // SAFETY: the tensor holds this many elements with no gaps, and nothing else uses it until the call ends.
        let view = unsafe {
            View::from_raw_parts(first, dtype, &tensor.shape, Some(&strides), tensor.is_output)
        };
        call.named(&tensor.name, view?);
    }
    call.run().map(drop)
}

/// The standard library takes only literal names. One that is not listed counts as lacking, so
/// each list includes all that `measure` records.
macro_rules! detect {
    ($detect:ident: $($feature:tt)*) => {
        fn has_feature(name: &str) -> bool {
            [$(($feature, std::arch::$detect!($feature))),*].contains(&(name, true))
        }
    };
}

#[cfg(target_arch = "x86_64")]
detect!(is_x86_feature_detected:
    "sse" "sse2" "sse3" "ssse3" "sse4.1" "sse4.2" "popcnt" "cmpxchg16b" "xsave" "avx" "avx2" "fma"
    "f16c" "bmi1" "bmi2" "lzcnt" "movbe" "avxvnni" "avx512f" "avx512bw" "avx512cd" "avx512dq"
    "avx512vl" "avx512vbmi" "avx512vbmi2" "avx512vnni" "avx512bf16" "avx512fp16" "gfni"
);

#[cfg(target_arch = "aarch64")]
detect!(is_aarch64_feature_detected:
    "neon" "fp" "fp16" "fhm" "bf16" "dotprod" "i8mm" "lse" "rdm" "crc" "sve" "sve2"
);
