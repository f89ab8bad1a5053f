//! The x86-64 CPUs that this machine may not be: those with AVX-512, and those without AVX2.

use crate::folder::{Finished, Folder, TILEX, assert_contains};
use crate::support::{BACKENDS, Driver, Subject, System, export, llvm, succeed, text_of};
use tilex::{Backend, Emit, Options};
use tilex_abi::DType::{BF16, F16, F32, F64};

fn avx512() -> Options {
    System::Host.options(Backend::Llvm).cpu("x86-64-v4")
}

fn has_avx512() -> bool {
    is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vl")
}

#[test]
fn avx512_has_whole_registers_and_masked_tails() {
    for (name, floats) in [("rmsnorm", F32), ("softmax", BF16), ("swiglu", F16)] {
        let options = avx512().set("R", 3).set("N", 1003).plan("distribution=local");
        let assembly = Subject::library(name, floats).kernel(options).emit(Emit::Asm).unwrap();
        let any = |test: fn(&str) -> bool| assembly.lines().map(str::trim).any(test);
        assert!(any(|line| line.starts_with("vmulps") && line.contains("%zmm")), "{assembly}");
        assert!(any(|line| line.contains("), %") && line.ends_with("{z}")), "no masked load");
        assert!(any(|line| line.contains(") {%k")), "no masked store in {assembly}");
        assert!(!any(|line| line.starts_with("vpextr")), "a store by lanes in {assembly}");
    }
}

/// Without AVX-512 here, the same LLVM IR is compiled for AVX2. That still runs the wide packets
/// and the masked tails against a guard page, and leaves out only LLVM's choice of instructions.
#[test]
fn code_for_avx512_gives_the_same_bits() {
    let mut driver = Driver::new(System::Host);
    for (turn, name) in tilex::library().iter().enumerate() {
        let subject = Subject::library(name, [F32, BF16, F32, F16, F64][turn % 5]);
        let options =
            avx512().plan(["local_lanes=16", "stores=streaming", "local_lanes=4"][turn % 3]);
        let symbol = driver.add(&subject, &subject.cases(), options.clone());
        if !has_avx512() {
            let ir = subject.kernel(options.symbol(&symbol)).emit(Emit::Llvm).unwrap();
            driver.folder.write("wide.ll", ir);
            let flags = ["-O1", "-mcpu=x86-64-v3", "-relocation-model=pic", "-filetype=obj"];
            let mut llc = llvm(&driver.folder, "llc");
            succeed(llc.args(flags).args(["wide.ll", "-o", &format!("{symbol}.o")]));
        }
    }
    driver.check();
}

#[test]
fn supported_knows_each_generation() {
    let program = "#include \"v3.h\"\n#include \"v4.h\"\n#include <stdio.h>\n\
        int main(void) { return printf(\"%d%d\", v3_supported(), v4_supported()) < 0; }\n";
    for backend in BACKENDS {
        let folder = Folder::new();
        for level in ["v3", "v4"] {
            let options = System::Host.options(backend).cpu(format!("x86-64-{level}"));
            let object = export(crate::folder::DOUBLE, &options.symbol(level));
            object.save(folder.path(&format!("{level}.o"))).unwrap();
        }
        folder.write("main.c", program);
        System::Host.build(&folder, ["main.c", "v3.o", "v4.o"]);
        let here = text_of(&mut System::Host.launcher(&folder));
        // Cranelift's code is the same for both levels.
        let with_avx2 = if backend == Backend::Llvm { "10" } else { "11" };
        assert_eq!(here, if has_avx512() { "11" } else { with_avx2 });
        let cpus = [
            ("Nehalem", "00"),
            ("IvyBridge", "00"),
            ("Haswell,-fma", "00"),
            ("Haswell", with_avx2),
        ];
        for (cpu, answers) in cpus {
            let found = text_of(folder.command("qemu-x86_64").args(["-cpu", cpu, "./a.out"]));
            assert_eq!(found, answers, "{cpu}");
        }
    }
}

#[test]
fn a_cpu_that_lacks_the_instructions_gets_a_message() {
    let folder = Folder::new();
    let run = |cpu: &str, options: &str| -> Finished {
        let mut command = folder.command("qemu-x86_64");
        command.args(["-cpu", cpu, TILEX, "run", "double.tile", "x=x.npy"]);
        command.args(options.split_whitespace()).output().unwrap().into()
    };
    run("Nehalem", "").fails(1, &["this CPU lacks", "AVX2", "--backend interp"]);
    run("Haswell", "--cpu x86-64-v4").fails(1, &["this CPU lacks AVX512F", "older CPU"]);
    assert_contains(&run("Nehalem", "--backend interp").stdout, &["16"]);
}
