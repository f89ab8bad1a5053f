//! The loader runs what LLVM emits for this machine, links it for the others, and refuses the rest.
#![allow(unsafe_code)]

#[path = "../../src/code/image.rs"]
mod image;
#[path = "../../src/code/relocation.rs"]
mod relocation;

use crate::support::{assert_fails, compile_c, llvm_tool, run_tool};
use image::Image;
use object::Architecture;
use tilex_runtime::{Category, Code};

/// Has a call, a table, an aligned constant, a pooled literal and a jump table.
const PROGRAM: &str = r#"
@table = private constant [3 x i64] [i64 100, i64 200, i64 300], align 256

define i64 @look_up(i64 %index) noinline {
  %cell = getelementptr i64, ptr @table, i64 %index
  %value = load i64, ptr %cell
  %real = sitofp i64 %value to double
  %scaled = fmul double %real, 1.375e3
  %result = fptosi double %scaled to i64
  ret i64 %result
}
define void @tilex_query(ptr %slots, i64 %threads, ptr %answer) {
  switch i64 %threads, label %other [i64 0, label %a  i64 1, label %b  i64 2, label %c  i64 3, label %d]
a:
  store ptr @table, ptr %answer
  ret void
b:
  store volatile i64 11, ptr %answer
  ret void
c:
  %value = call i64 @look_up(i64 %threads)
  store i64 %value, ptr %answer
  ret void
d:
  store i8 13, ptr %answer
  ret void
other:
  ret void
}
define i32 @tilex_run() {
  ret i32 42
}
"#;

const TRIPLES: [&str; 4] =
    ["x86_64-linux-gnu", "x86_64-apple-macosx", "aarch64-linux-gnu", "arm64-apple-macosx"];

fn is_for_host(triple: &str) -> bool {
    triple.starts_with("x86_64") == cfg!(target_arch = "x86_64")
}

fn compile(triple: &str, flags: &[&str], program: &str) -> Vec<u8> {
    let mut llc = llvm_tool("llc");
    llc.args(["-filetype=obj", "-relocation-model=pic", "-mtriple", triple]).args(flags);
    run_tool(&mut llc, "kernel.ll", program)
}

fn assemble(triple: &str, text: &str) -> Vec<u8> {
    let prefix = if triple.contains("apple") { "_" } else { "" };
    let text = format!("{prefix}tilex_query:\n{prefix}tilex_run:\n{text}\n");
    run_tool(llvm_tool("llvm-mc").args(["-filetype=obj", "-triple", triple]), "kernel.s", &text)
}

/// The first `count` bytes of an image as instructions, on one line.
fn disassemble(triple: &str, image: &Image, count: usize) -> String {
    let bytes: String = image.bytes[..count].iter().map(|byte| format!("{byte} ")).collect();
    let text =
        run_tool(llvm_tool("llvm-mc").args(["-disassemble", "-triple", triple]), "bytes", &bytes);
    String::from_utf8(text).unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn elf_and_mach_o_objects_run_on_their_architecture_only() {
    for triple in TRIPLES {
        for flags in [&[][..], &["-function-sections", "-data-sections"]] {
            let code = Code::load(&compile(triple, flags, PROGRAM));
            if !is_for_host(triple) {
                assert_fails(code, Category::Other, "but this machine is");
                continue;
            }
            let code = code.unwrap();
            let answers = [0, 1, 2, 3, 4].map(|case| {
                let mut answer = 0;
                // SAFETY: the program writes one answer and reads no slot.
                unsafe { code.query_entry()(std::ptr::null(), case, &mut answer) };
                answer
            });
            assert!(answers[0] != 0 && answers[0] % 256 == 0);
            assert_eq!(answers[1..], [11, 412_500, 13, 0], "{triple}");
            let null = std::ptr::null_mut();
            // SAFETY: the program ignores its arguments.
            assert_eq!(unsafe { code.run_entry()(std::ptr::null(), null, null, 0, 0, 0) }, 42);
        }
    }
}

#[test]
fn arm_instructions_are_patched_to_reach_their_targets() {
    let elf = "adrp x0, data+32; add x1, x0, :lo12:data; ldr q0, [x0, :lo12:data+32]
        ldr d0, [x0, :lo12:data]; ldr w1, [x0, :lo12:data]; ldrh w1, [x0, :lo12:data]
        ldrb w1, [x0, :lo12:data]; bl far; b far
        .globl far; far: bl tilex_run
        .section .rodata";
    let mach_o =
        "adrp x0, data@PAGE+32 \n add x1, x0, data@PAGEOFF \n ldr q0, [x0, data@PAGEOFF+32]
        ldr d0, [x0, data@PAGEOFF] \n ldr w1, [x0, data@PAGEOFF] \n ldrh w1, [x0, data@PAGEOFF]
        ldrb w1, [x0, data@PAGEOFF] \n bl far \n b far
        .globl far \n far: bl _tilex_run
        .subsections_via_symbols \n .const";
    for (triple, text) in [(TRIPLES[2], elf), (TRIPLES[3], mach_o)] {
        // The constants start at 48, so `data` lies 16 bytes short of the fifth page.
        let text = format!("{text}\n.p2align 4\n.space 20416\ndata: .ascii \"here\"\n.space 60");
        let image = Image::link(&assemble(triple, &text)).unwrap();
        assert_eq!((image.architecture, image.query, image.run), (Architecture::Aarch64, 0, 0));
        assert_eq!(&image.bytes[5 * 4096 - 16..][..4], b"here");
        let expected = "adrp x0, #20480 add x1, x0, #4080 ldr q0, [x0, #16] ldr d0, [x0, #4080] \
            ldr w1, [x0, #4080] ldrh w1, [x0, #4080] ldrb w1, [x0, #4080] bl #8 b #4 bl #-36";
        let actual = disassemble(triple, &image, 40);
        assert!(actual.ends_with(expected), "{triple}: {actual}");
    }
}

#[test]
fn x86_displacements_allow_for_a_trailing_immediate() {
    for (triple, section, local) in
        [(TRIPLES[0], ".section .rodata", ".Lx"), (TRIPLES[1], ".literal8", "Lx")]
    {
        for label in ["named", local] {
            let text = format!(
                "cmpb $1, {label}(%rip); cmpl $99999, {label}+4(%rip)
                 {section}\n.p2align 6\n.quad 0\n{label}: .quad 7"
            );
            let image = Image::link(&assemble(triple, &text)).unwrap();
            assert_eq!(image.bytes[72], 7);
            let actual = disassemble(triple, &image, 17);
            assert!(actual.contains("$1, 65(%rip) cmpl $99999, 59(%rip)"), "{triple}: {actual}");
        }
    }
}

#[test]
fn what_cannot_be_loaded_is_refused_by_name() {
    let refused = |object: &[u8], words| assert_fails(Code::load(object), Category::Other, words);
    refused(b"not an object, though long enough", "not a well-formed ELF or Mach-O object");
    refused(&compile_c("float expf(float); float tilex_run(float x) { return expf(x); }"), "expf`");
    refused(&compile_c("static int n = 1; int tilex_run(void) { return n++; }"), "writable data");
    refused(&compile_c("void tilex_query(void) {}"), "does not define `tilex_run`");
    refused(&assemble(TRIPLES[0], "movabs $tilex_run, %rax"), "must be position-independent");
    refused(&assemble(TRIPLES[2], "adrp x0, :got:tilex_run"), "must be position-independent");
    refused(&assemble(TRIPLES[0], "ret; .p2align 13"), "cannot be aligned to 8192 bytes");
    let odd = "ldr x0, [x0, :lo12:odd]; .section .rodata; .byte 0; odd: .quad 0";
    refused(&assemble(TRIPLES[2], odd), "does not fit its field");
}

#[test]
fn a_damaged_object_never_panics_the_linker() {
    let mut random = fastrand::Rng::with_seed(4);
    for triple in TRIPLES {
        let object = compile(triple, &[], PROGRAM);
        let survivors = (0..2000).filter(|_| {
            let mut damaged = object.clone();
            for _ in 0..3 {
                damaged[random.usize(..object.len())] = random.u8(..);
            }
            Image::link(&damaged).is_ok_and(|image| image.run < image.bytes.len())
        });
        assert!((1..2000).contains(&survivors.count()));
    }
}
