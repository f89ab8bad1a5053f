//! What the planner knows about a CPU.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arch {
    X86_64,
    Aarch64,
}

/// Which masked memory accesses are quick.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MaskedAccess {
    None,
    /// Loads of 4-byte and 8-byte elements, as in AVX2. Its masked stores are slow on AMD.
    WideLoads,
    All,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Machine {
    pub name: &'static str,
    pub arch: Arch,
    pub vector_bytes: usize,
    pub masked_access: MaskedAccess,
    /// Whether stores can go past the caches, and so need not read what they overwrite.
    pub has_streaming_stores: bool,
    /// Simple vector operations started in a cycle.
    pub vector_issue: f64,
    /// Vector multiplications started in a cycle.
    pub multiply_issue: f64,
    /// Cycles from a fused multiply-add to its result.
    pub fma_latency: f64,
    /// Each cache level's size in bytes, with the bytes that one core moves in a cycle from the
    /// level beyond it.
    pub caches: [(f64, f64); 3],
    pub cycles_per_ns: f64,
    /// The least work, in nanoseconds, that repays handing a task to another thread.
    pub min_task_ns: f64,
}

const KIB: f64 = 1024.0;
const MIB: f64 = KIB * KIB;

impl Machine {
    pub const AVX2: Self = Self {
        name: "x86-64 with AVX2",
        arch: Arch::X86_64,
        vector_bytes: 32,
        masked_access: MaskedAccess::WideLoads,
        has_streaming_stores: true,
        vector_issue: 3.0,
        multiply_issue: 2.0,
        fma_latency: 4.0,
        caches: [(32.0 * KIB, 28.0), (512.0 * KIB, 16.0), (16.0 * MIB, 6.0)],
        cycles_per_ns: 3.0,
        min_task_ns: 10_000.0,
    };

    pub const AVX512: Self = Self {
        name: "x86-64 with AVX-512",
        vector_bytes: 64,
        masked_access: MaskedAccess::All,
        vector_issue: 2.0,
        caches: [(32.0 * KIB, 40.0), (MIB, 12.0), (16.0 * MIB, 5.0)],
        ..Self::AVX2
    };

    pub const APPLE_M1: Self = Self {
        name: "Apple M1",
        arch: Arch::Aarch64,
        vector_bytes: 16,
        masked_access: MaskedAccess::None,
        has_streaming_stores: false,
        vector_issue: 4.0,
        multiply_issue: 4.0,
        caches: [(128.0 * KIB, 26.0), (12.0 * MIB, 20.0), (20.0 * MIB, 17.0)],
        cycles_per_ns: 3.2,
        ..Self::AVX2
    };

    pub const NEOVERSE: Self = Self {
        name: "Arm Neoverse",
        vector_issue: 2.0,
        multiply_issue: 2.0,
        caches: [(64.0 * KIB, 20.0), (MIB, 10.0), (16.0 * MIB, 6.0)],
        cycles_per_ns: 2.5,
        ..Self::APPLE_M1
    };

    /// Cycles per byte that a working set of `bytes` costs beyond the first-level cache.
    pub(crate) fn cycles_per_byte(&self, bytes: f64) -> f64 {
        let outgrown = self.caches.iter().rev().find(|&&(size, _)| bytes > size);
        outgrown.map_or(0.0, |&(_, bandwidth)| 1.0 / bandwidth)
    }
}
