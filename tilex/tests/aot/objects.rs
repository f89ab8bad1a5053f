//! Object files and shared libraries, as other tools see them.

use crate::folder::{Finished, Folder, TILEX, assert_contains};
use crate::support::{Subject, System, llvm, succeed, text_of};
use tilex::{Backend, Emit};
use tilex_abi::DType::F32;

const FUNCTIONS: [&str; 5] = ["", "_phases", "_supported", "_task", "_workspace_bytes"];

fn compile(folder: &Folder, options: &str) {
    folder.tilex(&format!("compile softmax --set N=100 {options}")).ok();
}

#[test]
fn each_target_gets_its_format_and_exports_five_functions() {
    let targets = [
        ("x86_64-linux-gnu", "elf64-x86-64", ""),
        ("aarch64-unknown-linux-musl", "elf64-littleaarch64", ""),
        ("x86_64-apple-darwin", "Mach-O 64-bit x86-64", "_"),
        ("arm64-apple-macosx14.0", "Mach-O arm64", "_"),
    ];
    let folder = Folder::new();
    for (target, format, prefix) in targets {
        for backend in ["llvm", "cranelift"] {
            compile(&folder, &format!("--target {target} --backend {backend} --emit obj -o k.o"));
            let read = |tool, flags: &[&str]| text_of(llvm(&folder, tool).args(flags).arg("k.o"));
            let wanted = FUNCTIONS.map(|suffix| format!("{prefix}softmax{suffix}\n")).concat();
            assert_eq!(read("llvm-nm", &["--extern-only", "-j"]), wanted, "{target} {backend}");
            let about = read("llvm-readobj", &["--all", "--macho-version-min"]);
            let mark = if prefix.is_empty() { ".note.GNU-stack" } else { "Version: 11.0" };
            assert_contains(&about, &[&format!("Format: {format}"), mark]);
            let unwinds = about.contains("eh_frame") || about.contains("compact_unwind");
            assert_eq!(unwinds, backend == "llvm", "{target} {backend}");
            // This applies every relocation as a linker would.
            read("llvm-jitlink", &["-noexec", &format!("-entry={prefix}softmax")]);
        }
    }
}

#[test]
fn arm64_code_is_neon_and_keeps_off_apples_register() {
    for backend in [Backend::Llvm, Backend::Cranelift] {
        let options = System::Arm64.options(backend).target("arm64-apple-darwin").symbol("k");
        let assembly = Subject::library("softmax", F32).kernel(options).emit(Emit::Asm).unwrap();
        let has = |start: &str| {
            assembly.lines().any(|line| line.trim().starts_with(start) && line.contains(".4s"))
        };
        assert!(has("fmla") && has("fmax"), "{assembly}");
        let mut words = assembly.split(|character: char| !character.is_alphanumeric());
        assert!(!words.any(|word| word == "x18" || word == "w18"), "{assembly}");
    }
}

#[test]
fn the_same_source_and_options_give_the_same_bytes() {
    let options = [
        "--emit so",
        "--emit obj --backend cranelift",
        "--emit obj --target arm64-apple-darwin",
        "--emit so --target aarch64-linux-gnu --backend cranelift",
    ];
    let code = tilex::Source::library("layernorm").unwrap();
    for options in options {
        let [first, second] = [("a.tile", 1), ("another.tile", 7)].map(|(file, threads)| {
            let folder = Folder::new();
            folder.write(file, code.code());
            let kernel = format!("{file}:layernorm --set N=100 --threads {threads}");
            folder.tilex(&format!("compile {kernel} {options} -o k.out")).ok();
            [folder.read("k.out"), folder.read("k.h")]
        });
        assert!(first == second, "{options}");
    }
}

#[test]
fn a_shared_library_needs_no_other() {
    let program = "#include \"libk.h\"\n\
        static char memory[1 << 16] __attribute__((aligned(64)));\n\
        static float x[100], y[100];\n\
        int main(void) { return softmax(x, y, 1, memory) || y[99] != 0.01f; }\n";
    for (system, target) in [(System::Host, ""), (System::Arm64, "--target aarch64-linux-gnu")] {
        for backend in ["llvm", "cranelift"] {
            let folder = Folder::new();
            compile(&folder, &format!("{target} --backend {backend} --emit so -o libk.so"));
            let dynamic = text_of(llvm(&folder, "llvm-readelf").args(["-d", "libk.so"]));
            assert!(!dynamic.contains("NEEDED") && !dynamic.contains("TEXTREL"), "{dynamic}");
            folder.write("main.c", program);
            system.build(&folder, ["main.c", "-L.", "-lk", "-Wl,-rpath,$ORIGIN"]);
            succeed(&mut system.launcher(&folder));
        }
    }
}

#[test]
fn a_scatter_has_phases_enough_for_running_in_place() {
    let program = "#include \"k.h\"\n\
        static char memory[1 << 16] __attribute__((aligned(64)));\n\
        static float x[2] = {1, 2}, y[2], src[2] = {10, 20};\n\
        static int64_t picks[2] = {1, 1}, bad[2] = {0, 2};\n\
        int main(void) {\n\
            if (k(x, picks, src, y, memory) || y[0] != 1 || y[1] != 32 || x[1] != 2) return 1;\n\
            if (!k(x, bad, src, x, memory) || x[0] != 1) return 2;\n\
            return k(x, picks, src, x, memory) || x[0] != 1 || x[1] != 32;\n\
        }\n";
    let folder = Folder::new();
    let sizes = "--set dim=-1 --set O=1 --set P=1 --set A=2 --set K=2";
    folder.tilex(&format!("compile scatter_add {sizes} --symbol k --emit obj")).ok();
    folder.write("main.c", program);
    System::Host.build(&folder, ["main.c", "k.o"]);
    succeed(&mut System::Host.launcher(&folder));
}

#[test]
fn cc_chooses_the_linker_and_an_object_needs_none() {
    let folder = Folder::new();
    let before = folder.listing();
    let compile = |form: &str, variable: &str, value: &str| -> Finished {
        let mut command = folder.command(TILEX);
        command.args(["compile", "double.tile", "--emit", form, "-o", "k; x.out"]);
        command.env_remove("CC").env(variable, value).output().unwrap().into()
    };
    compile("so", "CC", "no-such-cc -O2")
        .fails(1, &["`no-such-cc` cannot be run", "needs no tool"]);
    compile("so", "CC", "false").fails(1, &["`false` could not link"]);
    compile("so", "CC", "true").fails(1, &["wrote no library"]);
    compile("so", "PATH", "/nowhere").fails(1, &["`cc` cannot be run"]);
    assert_eq!(folder.listing(), before);

    assert_eq!(compile("obj", "PATH", "/nowhere").status, Some(0));
    std::fs::remove_file(folder.path("k; x.out")).unwrap();
    assert_eq!(compile("so", "CC", "cc -Wl,-soname,chosen").status, Some(0));
    assert_contains(&text_of(llvm(&folder, "llvm-readelf").args(["-d", "k; x.out"])), &["chosen"]);
}
