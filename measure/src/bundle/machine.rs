//! What the figures were measured on.

use super::artifact::digest;
use crate::{Error, Result};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr};
use std::fs;
use std::os::unix::ffi::OsStrExt;

#[derive(Serialize, Deserialize)]
pub struct Machine {
    pub arch: String,
    pub os: String,
    pub cpu: String,
    pub features: Vec<String>,
    pub cpus: usize,
    /// Those that hold data, from the smallest.
    pub caches: Vec<Cache>,
}

#[derive(Serialize, Deserialize)]
pub struct Cache {
    pub name: String,
    pub bytes: u64,
}

pub fn describe() -> Machine {
    let (cpu, mut caches) = system::cpu_and_caches();
    caches.sort_by_key(|cache| cache.bytes);
    Machine {
        arch: std::env::consts::ARCH.into(),
        os: std::env::consts::OS.into(),
        cpu: cpu.unwrap_or("an unnamed CPU".into()),
        features: features(),
        cpus: std::thread::available_parallelism().map_or(1, usize::from),
        caches,
    }
}

/// The identity of this build.
pub fn versions() -> Result<BTreeMap<String, String>> {
    let executable = own_code()
        .map_err(|cause| Error(format!("cannot read tilex's own executable: {cause}")))?;
    let profile = if cfg!(debug_assertions) { " (debug build)" } else { "" };
    let version = format!("{}{profile}", env!("CARGO_PKG_VERSION"));
    let numerics = tilex_abi::NUMERICS_VERSION.to_string();
    let versions = [("tilex", version), ("build", digest(&executable)), ("numerics", numerics)];
    Ok(versions.map(|(name, version)| (name.into(), version)).into())
}

/// The executable, or the Python extension that the command is running from.
#[allow(unsafe_code)]
fn own_code() -> std::io::Result<Vec<u8>> {
    // SAFETY: zeros are null pointers, and a name that `dladdr` gives lasts while this code is loaded.
    let image = unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(own_code as *const libc::c_void, &mut found);
        (!found.dli_fname.is_null()).then(|| CStr::from_ptr(found.dli_fname).to_bytes())
    };
    match image.filter(|path| path.ends_with(b".so")) {
        Some(extension) => fs::read(OsStr::from_bytes(extension)),
        // On Linux this is the running image, even if its file has been replaced since.
        None => fs::read("/proc/self/exe").or_else(|_| fs::read(std::env::current_exe()?)),
    }
}

/// A replay runs machine code only if its runner, in `tilex/src/cli/audit`, knows each name.
fn features() -> Vec<String> {
    macro_rules! detect {
        ($detect:ident: $($name:tt),*) => { [$(($name, std::arch::$detect!($name))),*] };
    }
    #[cfg(target_arch = "x86_64")]
    let all = detect!(is_x86_feature_detected: "avx2", "fma", "f16c", "bmi1", "bmi2", "lzcnt",
        "movbe", "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl", "avx512bf16",
        "avx512fp16", "avx512vbmi", "avx512vbmi2", "avx512vnni", "avxvnni", "gfni");
    #[cfg(target_arch = "aarch64")]
    let all = detect!(is_aarch64_feature_detected: "neon", "fp16", "bf16", "dotprod", "sve");
    all.into_iter().filter(|&(_, is_here)| is_here).map(|(name, _)| name.into()).collect()
}

#[cfg(target_os = "linux")]
mod system {
    use super::{Cache, fs};

    pub fn cpu_and_caches() -> (Option<String>, Vec<Cache>) {
        let about = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let field = |name: &str| {
            let mut fields = about.lines().filter_map(|line| line.split_once(':'));
            fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
        };
        // A virtual machine may give only the brand, so the family and model are worth having.
        let cpu = field("model name").map(|name| match (field("cpu family"), field("model")) {
            (Some(family), Some(model)) => format!("{name} (family {family}, model {model})"),
            _ => name.into(),
        });
        let cache = |index: usize| {
            let folder = format!("/sys/devices/system/cpu/cpu0/cache/index{index}");
            let read =
                |name| Some(fs::read_to_string(format!("{folder}/{name}")).ok()?.trim().to_owned());
            let kibibytes: u64 = read("size")?.strip_suffix('K')?.parse().ok()?;
            let name = format!("L{}", read("level")?);
            (read("type")? != "Instruction").then_some(Cache { name, bytes: kibibytes << 10 })
        };
        (cpu, (0..8).filter_map(cache).collect())
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use super::Cache;

    pub fn cpu_and_caches() -> (Option<String>, Vec<Cache>) {
        let ask = |key: &str| {
            let answer = std::process::Command::new("sysctl").args(["-n", key]).output().ok()?;
            Some(String::from_utf8(answer.stdout).ok()?.trim().to_owned())
        };
        let cache = |(name, key): (&str, &str)| {
            let bytes = ask(key)?.parse().ok().filter(|&bytes| bytes > 0)?;
            Some(Cache { name: name.into(), bytes })
        };
        let keys = [("L1", "hw.l1dcachesize"), ("L2", "hw.l2cachesize"), ("L3", "hw.l3cachesize")];
        (ask("machdep.cpu.brand_string"), keys.into_iter().filter_map(cache).collect())
    }
}
