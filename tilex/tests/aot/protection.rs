//! Exported objects leave CET and BTI on for a program, and their code keeps to them.

use crate::folder::{Folder, assert_contains};
use crate::support::{System, llvm, succeed, text_of};
use std::os::unix::process::ExitStatusExt;

const FUNCTIONS: [&str; 5] = ["k", "k_phases", "k_supported", "k_task", "k_workspace_bytes"];

fn compile(folder: &Folder, target: &str, backend: &str, rest: &str) -> String {
    let options = format!("--target {target}-linux-gnu --backend {backend} --symbol k {rest}");
    folder.tilex(&format!("compile softmax --set N=100 {options}")).ok()
}

#[test]
fn the_note_survives_linking_and_only_landing_pads_can_be_branched_to() {
    for (target, features, landing_pad) in
        [("x86_64", "feature: IBT, SHSTK", "endbr64"), ("aarch64", "feature: BTI, GCS", "bti\tc")]
    {
        for backend in ["llvm", "cranelift"] {
            let folder = Folder::new();
            for (form, file) in [("obj", "k.o"), ("so", "libk.so")] {
                compile(&folder, target, backend, &format!("--emit {form} -o {file}"));
                let notes = text_of(llvm(&folder, "llvm-readelf").args(["--notes", file]));
                assert_contains(&notes, &[features]);
            }
            let flags = ["-d", "--no-show-raw-insn", "--no-leading-addr", "--mattr=+all", "k.o"];
            let code = text_of(llvm(&folder, "llvm-objdump").args(flags));
            for function in FUNCTIONS {
                let (_, body) = code.split_once(&format!("<{function}>:\n")).unwrap();
                assert!(
                    body.trim_start().starts_with(landing_pad),
                    "{target} {backend} {function}"
                );
            }
            // A disassembly would take Cranelift's constants for code, so this reads the listing.
            for line in compile(&folder, target, backend, "--emit asm").lines() {
                let is_indirect = match line.split_whitespace().collect::<Vec<_>>()[..] {
                    ["br" | "blr", ..] => true,
                    ["jmp" | "jmpq" | "call" | "callq", operand, ..] => operand.starts_with('*'),
                    _ => false,
                };
                assert!(!is_indirect, "{target} {backend}: {line}");
            }
        }
    }
}

/// QEMU guards the pages of a library that has the note, as a CPU with BTI does.
#[test]
fn every_function_can_be_called_through_a_pointer_under_bti() {
    let program = "#include \"libk.h\"\n\
        static char memory[1 << 16] __attribute__((aligned(64)));\n\
        static float x[100], y[100];\n\
        int main(int count, char **words) {\n\
            int32_t (*volatile supported)(void) = k_supported;\n\
            if (count > 1 && words) supported = (int32_t (*)(void))((uintptr_t)supported + 4);\n\
            if (!supported() || k_phases(1) != 1 || !k_workspace_bytes(1, 1)) return 1;\n\
            return k_task(x, y, 1, memory, 0, 0, 1) || k(x, y, 1, memory) || y[99] != 0.01f;\n\
        }\n";
    for backend in ["llvm", "cranelift"] {
        let folder = Folder::new();
        compile(&folder, "aarch64", backend, "--emit so -o libk.so");
        folder.write("main.c", program);
        System::Arm64.build(&folder, ["main.c", "-L.", "-lk", "-Wl,-rpath,$ORIGIN"]);
        succeed(&mut System::Arm64.launcher(&folder));
        let past_the_pad = System::Arm64.launcher(&folder).arg("skip").output().unwrap();
        assert_eq!(past_the_pad.status.signal(), Some(libc::SIGILL), "{backend}");
    }
}
