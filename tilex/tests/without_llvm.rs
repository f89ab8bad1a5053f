//! A build without LLVM. `make test` runs this with `--no-default-features`, and nothing else does.

#[path = "cli/support.rs"]
#[allow(dead_code)]
mod support;

use support::{Folder, assert_contains};

#[test]
fn cranelift_runs_and_exports_kernels() {
    assert_eq!(tilex::Backend::default(), tilex::Backend::Cranelift);
    let folder = Folder::new();
    folder.tilex("run layernorm x=x.npy w=w.npy b=w.npy -o y=native.npy").ok();
    folder.tilex("run layernorm x=x.npy w=w.npy b=w.npy -o y=wanted.npy --backend interp").ok();
    assert_eq!(folder.read("native.npy"), folder.read("wanted.npy"));

    folder.tilex("compile softmax --target aarch64-linux-gnu --emit obj -o k.o").ok();
    assert!(folder.read("k.o").starts_with(b"\x7fELF"));
    assert_contains(&folder.tilex("compile softmax --emit asm").ok(), &["tilex_run"]);
}

#[test]
fn asking_for_llvm_gives_the_way_out() {
    let folder = Folder::new();
    for line in ["run softmax x=x.npy --backend llvm", "compile softmax --emit llvm"] {
        folder.tilex(line).fails(1, &["built without LLVM", "cranelift"]);
    }
}
