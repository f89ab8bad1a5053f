//! Fingerprints this build of the compiler, so that the disk cache never serves another's code.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

const CRATES: [&str; 6] = ["abi", "backends", "planner", "runtime", "tilex", "xir"];

fn main() -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    let mut inputs = vec!["../Cargo.toml".to_string(), "../Cargo.lock".to_string()];
    for name in CRATES {
        // `cargo vendor` names a folder after its package.
        for folder in [format!("../{name}"), format!("../tilex-{name}")] {
            inputs.extend([format!("{folder}/Cargo.toml"), format!("{folder}/src")]);
        }
    }
    for input in inputs.iter().map(Path::new).filter(|input| input.exists()) {
        println!("cargo::rerun-if-changed={}", input.display());
        hash_tree(input, &mut hasher)?;
    }

    let rustc = env::var_os("RUSTC").unwrap_or("rustc".into());
    Command::new(rustc).arg("-vV").output()?.stdout.hash(&mut hasher);
    for variable in ["CARGO_CFG_FEATURE", "CARGO_ENCODED_RUSTFLAGS", "PROFILE", "TARGET"] {
        env::var_os(variable).hash(&mut hasher);
    }
    println!("cargo::rustc-env=TILEX_BUILD={:016x}", hasher.finish());
    Ok(())
}

fn hash_tree(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if path.is_file() {
        (path, fs::read(path)?).hash(hasher);
    } else if path.is_dir() {
        let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
        let mut entries = entries.collect::<io::Result<Vec<_>>>()?;
        entries.sort();
        entries.iter().try_for_each(|entry| hash_tree(entry, hasher))?;
    }
    Ok(())
}
