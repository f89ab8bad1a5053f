//! What the system says about this machine.

use std::fs;

/// Tells this processor from another that shares the home folder.
pub fn cpu() -> String {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::__cpuid;
        let leaves = [0x8000_0002, 0x8000_0003, 0x8000_0004].map(__cpuid);
        let words = leaves.iter().flat_map(|leaf| [leaf.eax, leaf.ebx, leaf.ecx, leaf.edx]);
        let brand: Vec<u8> =
            words.flat_map(u32::to_le_bytes).take_while(|&byte| byte != 0).collect();
        format!("{} ({:#x})", String::from_utf8_lossy(&brand).trim(), __cpuid(1).eax)
    }
    #[cfg(not(target_arch = "x86_64"))]
    {
        let model = fs::read_to_string("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1");
        format!(
            "{} {}",
            std::env::consts::ARCH,
            model.as_deref().unwrap_or(std::env::consts::OS).trim()
        )
    }
}

/// What one core can count on at each level, where Linux tells. The last level is shared, so half of it.
pub fn cache_bytes() -> Option<[f64; 3]> {
    let read = |index: usize, file: &str| {
        let text =
            fs::read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{index}/{file}"));
        Some(text.ok()?.trim().to_string())
    };
    let size = |level: &str| {
        let is_it = |&index: &usize| {
            read(index, "level").as_deref() == Some(level)
                && read(index, "type").as_deref() != Some("Instruction")
        };
        let kibibytes: u32 = read((0..8).find(is_it)?, "size")?.strip_suffix('K')?.parse().ok()?;
        (kibibytes > 0).then(|| 1024.0 * f64::from(kibibytes))
    };
    Some([size("1")?, size("2")?, size("3")? / 2.0])
}
