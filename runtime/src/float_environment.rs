//! Keeps a caller's flush-to-zero or rounding mode from changing a kernel's results.
#![allow(unsafe_code)]

/// Runs `work` rounding to nearest, with subnormals and without traps, then puts back whatever
/// mode the thread was in.
#[inline]
pub fn with_default_floats<T>(work: impl FnOnce() -> T) -> T {
    let found = register::read();
    let _restore = (found & register::MODE_BITS != register::DEFAULT).then(|| {
        register::write(register::DEFAULT);
        Restore(found)
    });
    apart(work)
}

/// The optimiser takes arithmetic to be pure, and could move it across a change of mode.
#[inline(never)]
fn apart<T>(work: impl FnOnce() -> T) -> T {
    std::hint::black_box(work)()
}

struct Restore(register::Bits);

impl Drop for Restore {
    fn drop(&mut self) {
        register::write(self.0);
    }
}

/// MXCSR.
#[cfg(target_arch = "x86_64")]
mod register {
    use std::arch::asm;

    pub type Bits = u32;
    /// All but the six flags that record past exceptions.
    pub const MODE_BITS: Bits = !0x3f;
    pub const DEFAULT: Bits = 0x1f80;

    #[inline]
    pub fn read() -> Bits {
        let mut bits = 0;
        // SAFETY: this stores four bytes to `bits`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut bits, options(nostack, preserves_flags)) };
        bits
    }

    pub fn write(bits: Bits) {
        // SAFETY: `bits` is the mode that Rust assumes, or the one that the thread came with.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const bits, options(nostack)) };
    }
}

/// FPCR.
#[cfg(target_arch = "aarch64")]
mod register {
    use std::arch::asm;

    pub type Bits = u64;
    pub const MODE_BITS: Bits = !0;
    pub const DEFAULT: Bits = 0;

    #[inline]
    pub fn read() -> Bits {
        let bits;
        // SAFETY: reading this register has no effect.
        unsafe { asm!("mrs {}, fpcr", out(reg) bits, options(nostack, preserves_flags)) };
        bits
    }

    pub fn write(bits: Bits) {
        // SAFETY: `bits` is the mode that Rust assumes, or the one that the thread came with.
        unsafe { asm!("msr fpcr, {}", in(reg) bits, options(nostack)) };
    }
}
