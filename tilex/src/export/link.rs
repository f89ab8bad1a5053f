//! Makes a shared library of an object, with the target's C compiler driver.

use crate::{Error, ErrorKind, Result};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};
use tilex_backends::Target;
use tilex_planner::Arch;
use tilex_runtime::files::{Scratch, check_size};

/// `name` is the library's file name, which a Mach-O library has to know.
pub fn link(object: &[u8], target: &Target, name: &OsStr) -> Result<Vec<u8>> {
    let folder = Scratch::folder(&env::temp_dir());
    let folder = folder.map_err(|cause| Error::io("write in", &env::temp_dir(), cause))?;
    // Linkers record these names, so they are always the same.
    let [input, output] = ["kernel.o", "kernel.so"].map(|file| folder.path().join(file));
    let written = check_size(object.len()).and_then(|()| fs::write(&input, object));
    written.map_err(|cause| Error::io("write", &input, cause))?;

    let driver = chosen_driver().unwrap_or_else(|| usual_driver(target));
    let mut command = Command::new(&driver[0]);
    command.args(&driver[1..]).stdin(Stdio::null());
    if target.is_macos() {
        let arch = if target.machine.arch == Arch::X86_64 { "x86_64" } else { "arm64" };
        command.args(["-arch", arch, "-dynamiclib", "-install_name"]);
        command.arg(Path::new("@rpath").join(name));
    } else {
        command.args(["-shared", "-nostdlib", "-Wl,-z,noexecstack", "-Wl,-z,defs"]);
    }
    command.arg("-o").args([&output, &input]);

    let refuse = |what: String| {
        let message = format!(
            "the C compiler `{}` {what}\nA shared library needs a C compiler for {}. Install one, \
             name one in CC, or emit an object, which needs no tool.",
            driver[0].display(),
            target.triple
        );
        Error::new(ErrorKind::Unsupported, message)
    };
    let finished = command.output().map_err(|cause| refuse(format!("cannot be run: {cause}")))?;
    if !finished.status.success() {
        let said = String::from_utf8_lossy(&finished.stderr);
        return Err(refuse(format!("could not link ({})\n{}", finished.status, said.trim_end())));
    }
    fs::read(&output).map_err(|_| refuse("wrote no library".into()))
}

/// `CC` is a program, or one followed by arguments. No shell sees it.
fn chosen_driver() -> Option<Vec<OsString>> {
    let value = env::var_os("CC")?;
    if Path::new(&value).is_file() && value.as_bytes().contains(&b'/') {
        return Some(vec![value]);
    }
    let words = value.as_bytes().split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let words: Vec<OsString> = words.map(|word| OsStr::from_bytes(word).into()).collect();
    (!words.is_empty()).then_some(words)
}

fn usual_driver(target: &Target) -> Vec<OsString> {
    let words: &[&str] = match (target.is_macos(), target.machine.arch) {
        _ if target.is_native() => &["cc"],
        (true, _) if cfg!(target_os = "macos") => &["cc"],
        (true, _) => &["clang", "-target", &target.triple, "-fuse-ld=lld", "-nostdlib"],
        (false, Arch::X86_64) => &["x86_64-linux-gnu-gcc"],
        (false, Arch::Aarch64) => &["aarch64-linux-gnu-gcc"],
    };
    words.iter().map(OsString::from).collect()
}
