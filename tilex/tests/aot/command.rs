//! The command line's targets, back ends and files of code.

use crate::folder::{Folder, assert_contains};

#[test]
fn every_back_end_writes_the_same_file() {
    let folder = Folder::new();
    let outputs = ["interp", "llvm", "cranelift"].map(|backend| {
        folder.tilex(&format!("run softmax x=x.npy --backend {backend} -o y=y.npy")).ok();
        folder.read("y.npy")
    });
    assert!(outputs[0] == outputs[1] && outputs[0] == outputs[2]);
}

#[test]
fn plans_and_listings_follow_the_target() {
    let folder = Folder::new();
    let show = |line: &str| folder.tilex(line).ok();
    assert_contains(&show("plan gelu --target arm64-apple-darwin"), &["Apple M1"]);
    assert_contains(&show("plan gelu --target aarch64-linux-gnu --cpu Neoverse_V2"), &["Neoverse"]);
    assert_contains(&show("compile double.tile --emit clif"), &["tilex_run", "f32x4"]);
    assert_contains(&show("compile double.tile --emit llvm --symbol twice"), &["@twice_task("]);
    assert_contains(&show("compile double.tile --emit asm --target aarch64-linux-gnu"), &[".4s"]);
}

#[test]
fn a_target_that_will_not_do_is_refused_with_those_that_will() {
    let folder = Folder::new();
    let compile = |options: &str| folder.tilex(&format!("compile gelu --emit obj {options}"));
    let before = folder.listing();
    compile("--target riscv64-linux-gnu").fails(2, &["riscv64", "aarch64-apple-darwin"]);
    compile("--target x86_64-pc-windows-msvc").fails(2, &["x86_64-unknown-linux-gnu"]);
    compile("--target x86_64-linux --cpu nehalem").fails(2, &["too old", "haswell"]);
    compile("--target x86_64-linux --cpu apple-m1").fails(2, &["another architecture"]);
    compile("--target arm64-macos --cpu m1").fails(2, &["`m1`", "apple-m1"]);
    compile("--symbol 9lives").fails(2, &["`tilex_9lives` can"]);
    compile("--backend interp").fails(2, &["no machine code"]);
    compile("-o -").fails(2, &["two files"]);
    compile("-o gelu.h").fails(1, &["gelu.o"]);
    compile("-o missing/gelu.o").fails(1, &["folder does not exist"]);
    assert_eq!(folder.listing(), before);

    let other = if cfg!(target_os = "macos") { "x86_64-linux" } else { "arm64-macos" };
    folder.tilex(&format!("run gelu x=x.npy --target {other}")).fails(1, &["cannot run on this"]);
}

#[test]
fn files_are_named_after_the_symbol_and_appear_together() {
    let folder = Folder::new();
    let finished = folder.tilex("compile double.tile --emit obj");
    assert_eq!(finished.stdout, "tilex_double.o\ntilex_double.h\n");
    assert_contains(&finished.stderr, &["note: `double` is exported as `tilex_double`"]);

    std::fs::create_dir(folder.path("k.h")).unwrap();
    folder.tilex("compile gelu --emit obj -o k.o").fails(1, &["k.h", "not a regular file"]);
    assert!(!folder.path("k.o").exists());
}

#[test]
fn a_header_of_the_users_own_is_not_replaced() {
    let folder = Folder::new();
    let line = "compile gelu --backend cranelift --emit obj -o ops.o";
    folder.tilex(line).ok();
    folder.tilex(line).ok();
    folder.write("ops.h", "int mine(void);\n");
    folder.tilex(line).fails(1, &["ops.h", "not a header that tilex wrote"]);
    assert_eq!(folder.read("ops.h"), b"int mine(void);\n");
}
