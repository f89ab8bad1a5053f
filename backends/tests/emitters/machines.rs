//! Runs a module through each back end: here with the runtime's loader, and on ARM64 under QEMU.
#![allow(unsafe_code)]

use std::process::Command;
use tilex_backends::packet::Module;
use tilex_backends::{Target, cranelift};
use tilex_runtime::Code;

pub type Compiler = fn(&Module, &Target) -> Vec<u8>;

pub fn with_cranelift(module: &Module, target: &Target) -> Vec<u8> {
    cranelift::compile(module, target, cranelift::Output::Object).unwrap()
}

#[cfg(feature = "llvm")]
fn with_llvm(module: &Module, target: &Target) -> Vec<u8> {
    use tilex_backends::llvm::{Output, compile};
    compile(module, target, Output::Object).unwrap()
}

pub const COMPILERS: &[(&str, Compiler)] = &[
    ("Cranelift", with_cranelift),
    #[cfg(feature = "llvm")]
    ("LLVM", with_llvm),
];

pub fn host() -> Target {
    Target::host().unwrap()
}

pub fn arm64() -> Target {
    Target::new(Some("aarch64-unknown-linux-gnu"), None).unwrap()
}

const DRIVER: &str = r#"
#include <stdio.h>
int tilex_run(void *, void *, void *, long, long, long);
static _Alignas(64) char memory[1 << 27];
int main(void) {
    size_t bytes = fread(memory, 1, sizeof memory, stdin);
    int status = tilex_run(0, memory, 0, 0, 0, 0);
    fwrite(memory, 1, bytes, stdout);
    return status;
}
"#;

/// Gives `check` the name of each back end and machine, and what `tilex_run` there made of `memory`,
/// which is its second argument.
pub fn run_everywhere(module: &Module, memory: &[u8], check: impl Fn(&str, &[u8])) {
    for (name, compile) in COMPILERS {
        check(&format!("{name} here"), &run_loaded(&compile(module, &host()), memory));
        let after = run_linked(&compile(module, &arm64()), DRIVER, true, memory);
        check(&format!("{name} on ARM64"), &after);
    }
}

pub fn run_loaded(object: &[u8], memory: &[u8]) -> Vec<u8> {
    let code = Code::load(object).unwrap();
    let mut words = vec![0u64; memory.len().div_ceil(8)];
    let (start, null) = (words.as_mut_ptr().cast::<u8>(), std::ptr::null_mut());
    // SAFETY: the words have room for the memory, and the tests' functions touch nothing else.
    unsafe {
        start.copy_from(memory.as_ptr(), memory.len());
        assert_eq!(code.run_entry()(std::ptr::null(), start, null, 0, 0, 0), 0);
        std::slice::from_raw_parts(start, memory.len()).to_vec()
    }
}

/// What a C program prints, given `input`, once it is linked with `object`.
pub fn run_linked(object: &[u8], program: &str, on_arm64: bool, input: &[u8]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in [("code.o", object), ("main.c", program.as_bytes()), ("input", input)] {
        std::fs::write(folder.path().join(name), bytes).unwrap();
    }
    let succeed = |command: &mut Command| {
        let output = command.current_dir(&folder).output();
        let output = output.unwrap_or_else(|why| panic!("cannot start {command:?}: {why}"));
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{command:?}: {}\n{complaint}", output.status);
        output.stdout
    };
    let (compiler, launcher) =
        if on_arm64 { ("aarch64-linux-gnu-gcc", "qemu-aarch64") } else { ("cc", "env") };
    succeed(Command::new(compiler).args(["-static", "-Wl,--fatal-warnings", "main.c", "code.o"]));
    let input = std::fs::File::open(folder.path().join("input")).unwrap();
    succeed(Command::new(launcher).arg("./a.out").stdin(input))
}
