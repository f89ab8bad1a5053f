//! What the planner knows about a CPU.

use crate::Costs;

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

/// What a core's cache misses cost it, which decides where prefetches and non-temporal stores pay.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Misses {
    /// It overlaps them by itself, up to the bandwidth of the memory.
    Overlap,
    /// Their latency sets its bandwidth. Prefetches pay from the second cache on, and streaming
    /// stores never do.
    SetBandwidth,
    /// A store that misses the first cache holds up those behind it, so prefetches pay from there
    /// on. Non-temporal stores pay only where no busy loop can fetch the output meanwhile.
    HoldUpStores,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Machine {
    pub name: &'static str,
    pub arch: Arch,
    pub vector_bytes: usize,
    /// What one issue slot works on. A wider vector takes several.
    pub datapath_bytes: usize,
    pub masked_access: MaskedAccess,
    /// Whether stores can go past the caches, and so need not read what they overwrite.
    pub has_non_temporal_stores: bool,
    pub misses: Misses,
    /// Whether any permutation of a vector's 16-bit words is one quick operation.
    pub permutes_words: bool,
    /// Whether code may use AVX512-VBMI, which no baseline has.
    pub permutes_bytes: bool,
    /// Likewise AVX512-BF16.
    pub rounds_to_bf16: bool,
    /// Likewise the `sdot` and `udot` of ARM64.
    pub has_dotprod: bool,
    /// Whether it can multiply narrow integers, and add their products to `i32`s, without widening them first.
    pub has_integer_dot: bool,
    pub vector_registers: usize,
    /// What one core can count on at each level.
    pub cache_bytes: [f64; 3],
    /// The least work, in nanoseconds, that repays handing a task to another thread.
    pub min_task_ns: f64,
    pub costs: Costs,
}

const KIB: f64 = 1024.0;
const MIB: f64 = KIB * KIB;

impl Machine {
    pub const LINE_BYTES: usize = 64;
    pub const PAGE_BYTES: usize = 4096;

    pub const AVX2: Self = Self {
        name: "x86-64 with AVX2",
        arch: Arch::X86_64,
        vector_bytes: 32,
        datapath_bytes: 32,
        masked_access: MaskedAccess::WideLoads,
        has_non_temporal_stores: true,
        misses: Misses::Overlap,
        permutes_words: false,
        permutes_bytes: false,
        rounds_to_bf16: false,
        has_dotprod: false,
        has_integer_dot: true,
        vector_registers: 16,
        cache_bytes: [32.0 * KIB, 512.0 * KIB, 16.0 * MIB],
        min_task_ns: 10_000.0,
        costs: Costs::ZEN_3,
    };

    pub const AVX512: Self = Self {
        name: "x86-64 with AVX-512",
        vector_bytes: 64,
        datapath_bytes: 64,
        masked_access: MaskedAccess::All,
        vector_registers: 32,
        cache_bytes: [32.0 * KIB, MIB, 16.0 * MIB],
        costs: Costs { operation: 0.5, division: 11.0, shuffle: 1.0, ..Costs::ZEN_3 },
        ..Self::AVX2
    };

    pub const SKYLAKE_SERVER: Self = Self {
        name: "Skylake Xeon with AVX-512",
        misses: Misses::SetBandwidth,
        costs: Costs {
            cycle_ns: 0.4,
            split_line: 2.0,
            past_first_cache: 0.07,
            miss_overlap: 0.8,
            ..Self::AVX512.costs
        },
        ..Self::AVX512
    };

    pub const SAPPHIRE_RAPIDS: Self = Self {
        name: "Sapphire Rapids Xeon with AVX-512",
        misses: Misses::HoldUpStores,
        cache_bytes: [48.0 * KIB, 2.0 * MIB, 16.0 * MIB],
        ..Self::AVX512
    };

    pub const ZEN_4: Self = Self {
        name: "AMD Zen 4",
        datapath_bytes: 32,
        permutes_words: true,
        costs: Costs::ZEN_3,
        ..Self::AVX512
    };

    pub const ZEN_5: Self = Self { name: "AMD Zen 5", permutes_words: true, ..Self::AVX512 };

    pub const APPLE_M1: Self = Self {
        name: "Apple M1",
        arch: Arch::Aarch64,
        vector_bytes: 16,
        datapath_bytes: 16,
        masked_access: MaskedAccess::None,
        has_non_temporal_stores: false,
        vector_registers: 32,
        cache_bytes: [128.0 * KIB, 12.0 * MIB, 20.0 * MIB],
        costs: Costs { operation: 0.25, multiplication: 0.25, division: 1.0, ..Costs::ZEN_3 },
        ..Self::AVX2
    };

    pub const NEOVERSE: Self = Self {
        name: "Arm Neoverse",
        cache_bytes: [64.0 * KIB, MIB, 16.0 * MIB],
        costs: Costs {
            cycle_ns: 0.4,
            operation: 0.5,
            multiplication: 0.5,
            division: 7.0,
            ..Costs::ZEN_3
        },
        ..Self::APPLE_M1
    };

    /// The most packets of `width` lanes that a loop is written out for, however light it is.
    pub fn max_full_unroll(&self, width: usize) -> i64 {
        const UNROLLED_REGISTERS: usize = 64;
        (UNROLLED_REGISTERS / (4 * width).div_ceil(self.vector_bytes)) as i64
    }

    /// Cycles per byte that a working set of `bytes` costs beyond the first-level cache.
    pub(crate) fn cycles_per_byte(&self, bytes: f64, prefetches: bool) -> f64 {
        let Costs { past_first_cache, past_second_cache, past_last_cache, .. } = self.costs;
        let past_last_cache =
            past_last_cache * if prefetches { self.costs.prefetched } else { 1.0 };
        // Misses start at half a cache's size, and are the rule at twice it.
        let missed = |size: f64| ((bytes / size - 0.5) / 1.5).clamp(0.0, 1.0);
        let levels =
            self.cache_bytes.iter().zip([past_first_cache, past_second_cache, past_last_cache]);
        levels.map(|(&size, cycles)| missed(size) * cycles).sum()
    }
}
