//! Puts a linked image in executable memory, on a machine that can run it.
#![allow(unsafe_code)]

use super::image::Image;
use crate::{Error, Result};
use memmap2::{Mmap, MmapMut};
use object::Architecture;
use wasmtime_internal_jit_icache_coherence::pipeline_flush_mt;

/// The type of `tilex_query`.
pub type QueryEntry = unsafe extern "C" fn(slots: *const i64, threads: i64, answer: *mut i64);

/// The type of `tilex_run`.
pub type RunEntry = unsafe extern "C" fn(
    slots: *const i64,
    shared: *mut u8,
    local: *mut u8,
    phase: i64,
    begin: i64,
    end: i64,
) -> i32;

const HOST: Architecture =
    if cfg!(target_arch = "aarch64") { Architecture::Aarch64 } else { Architecture::X86_64 };

/// An object's code and constants in memory, readable and executable but not writable.
#[derive(Debug)]
pub struct Code {
    memory: Mmap,
    query: usize,
    run: usize,
}

impl Code {
    /// Loads a position-independent, relocatable object that needs no symbol from outside.
    pub fn load(object: &[u8]) -> Result<Self> {
        let Image { architecture, bytes, query, run } = Image::link(object)?;
        if architecture != HOST {
            return Err(Error::Object(format!(
                "it is for {architecture:?}, but this machine is {HOST:?}"
            )));
        }
        check_host()?;
        let mut memory = MmapMut::map_anon(bytes.len())
            .map_err(|cause| Error::Memory(format!("no memory for the kernel's code: {cause}")))?;
        memory.copy_from_slice(&bytes);
        let memory = memory.make_exec().map_err(|cause| {
            Error::Host(format!(
                "the system does not allow generated code to run ({cause}); use the interpreter"
            ))
        })?;
        #[cfg(target_arch = "aarch64")]
        flush_instruction_cache(&memory);
        // On ARM, other cores may have fetched what was at this address before, and will run this.
        pipeline_flush_mt().map_err(|cause| {
            Error::Host(format!(
                "the system cannot make new code visible to every core ({cause}); allow the \
                 `membarrier` system call, or use the interpreter"
            ))
        })?;
        Ok(Self { memory, query, run })
    }

    /// Gives the code a name in profiles.
    pub fn announce(&self, name: &str) {
        super::perf_map::announce(&self.memory, name);
    }

    /// `tilex_query`, which lives as long as `self`.
    #[inline]
    pub fn query_entry(&self) -> QueryEntry {
        // SAFETY: the address is not null, and whoever calls it answers for what is there.
        unsafe { std::mem::transmute::<*const u8, QueryEntry>(&self.memory[self.query]) }
    }

    /// `tilex_run`, which lives as long as `self`.
    #[inline]
    pub fn run_entry(&self) -> RunEntry {
        // SAFETY: as in `query_entry`.
        unsafe { std::mem::transmute::<*const u8, RunEntry>(&self.memory[self.run]) }
    }
}

/// Whether this CPU has the instructions that every compiled kernel may use.
pub fn check_host() -> Result<()> {
    #[cfg(target_arch = "x86_64")]
    let features = [
        ("AVX2", is_x86_feature_detected!("avx2")),
        ("FMA", is_x86_feature_detected!("fma")),
        ("F16C", is_x86_feature_detected!("f16c")),
    ];
    #[cfg(target_arch = "aarch64")]
    let features = [("NEON", std::arch::is_aarch64_feature_detected!("neon"))];
    require(&features)
}

fn require(features: &[(&str, bool)]) -> Result<()> {
    let lacking: Vec<_> = features.iter().filter(|(_, has)| !has).map(|&(name, _)| name).collect();
    if lacking.is_empty() {
        return Ok(());
    }
    Err(Error::Host(format!(
        "this CPU lacks {}, which compiled kernels need; use a newer one, or the interpreter",
        lacking.join(" and ")
    )))
}

/// ARM fetches instructions through a cache that stores do not reach.
#[cfg(target_arch = "aarch64")]
fn flush_instruction_cache(code: &[u8]) {
    unsafe extern "C" {
        #[cfg(target_vendor = "apple")]
        fn sys_icache_invalidate(start: *const u8, len: usize);
        #[cfg(not(target_vendor = "apple"))]
        fn __clear_cache(start: *const u8, end: *const u8);
    }
    // SAFETY: the range is mapped and readable.
    unsafe {
        #[cfg(target_vendor = "apple")]
        sys_icache_invalidate(code.as_ptr(), code.len());
        #[cfg(not(target_vendor = "apple"))]
        __clear_cache(code.as_ptr(), code.as_ptr_range().end);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_old_cpu_is_told_what_it_lacks() {
        let error = super::require(&[("AVX2", false), ("FMA", false), ("F16C", true)]).unwrap_err();
        assert!(error.to_string().starts_with("this CPU lacks AVX2 and FMA, which"), "{error}");
    }
}
