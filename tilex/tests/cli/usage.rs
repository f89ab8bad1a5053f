//! Exit statuses, help, and mistakes on the command line.

use crate::support::{Finished, Folder, TILEX, assert_contains, json};

#[test]
fn help_and_version_succeed() {
    let folder = Folder::new();
    assert_contains(&folder.tilex("--help").ok(), &["run", "check", "plan", "compile", "list"]);
    assert_contains(&folder.tilex("run --help").ok(), &["--set", "local_lanes=", "interp"]);
    assert_eq!(folder.tilex("--version").ok(), concat!("tilex ", env!("CARGO_PKG_VERSION"), "\n"));
}

#[test]
fn a_wrong_command_line_is_status_2() {
    let folder = Folder::new();
    for (line, phrase) in [
        ("", "Usage"),
        ("frobnicate", "unrecognized subcommand"),
        ("run", "<KERNEL>"),
        ("run softmax x.npy", "NAME=VALUE"),
        ("run rmsnorm x=x.npy", "missing w=FILE"),
        ("run rmsnorm x=x.npy w=w.npy esp=1", "did you mean `eps`?"),
        ("run rmsnorm x=x.npy w=w.npy eps=small", "takes a number"),
        ("run rmsnorm x=x.npy w=1.5", "`w` is a tensor"),
        ("run softmax x=x.npy x=w.npy", "given twice"),
        ("run softmax x=x.npy y=out.npy", "pass -o y=out.npy"),
        ("run softmax x=x.npy -o z=out.npy", "no output called `z`"),
        ("run softmax x=x.npy --threads 0", "from 1 to 1024"),
        ("run softmax x=x.npy --backend gpu", "llvm, cranelift, interp"),
        ("plan softmax --set M=4", "it has dim, R, N, T"),
        ("plan softmax --set N=-1", "whole number"),
        ("plan softmax --set N=f32", "a dim"),
        ("plan softmax --set T=float32", "bf16"),
        ("plan softmax --set N=4 --set N=5", "given twice"),
        ("plan softmax --plan width=3", "1, 2, 4, 8 or 16"),
        ("plan softmax --plan colour=red", "not a plan factor"),
        ("check softmax --set M=4", "no dim"),
        ("compile softmax", "--emit"),
        ("compile softmax --emit wasm", "xir, packet, llvm, clif, asm"),
    ] {
        folder.tilex(line).fails(2, &[phrase]);
    }
}

#[test]
fn a_kernel_that_is_not_there_is_status_1() {
    let folder = Folder::new();
    folder.tilex("check rmsnrom").fails(1, &["did you mean `rmsnorm`?"]);
    folder.tilex("check absent.tile:name").fails(1, &["cannot read absent.tile:", "No such file"]);
    folder.tilex("check double.tile:triple").fails(1, &["no kernel called `triple`", "double"]);
    folder.tilex("check .").fails(1, &["directory"]);
}

#[test]
fn a_bad_thread_count_in_the_environment_is_named() {
    let mut command = Folder::new().command(TILEX);
    command.current_dir(".").env("TILEX_NUM_THREADS", "many").args(["check", "softmax"]);
    Finished::from(command.output().unwrap()).fails(2, &["TILEX_NUM_THREADS is `many`"]);
}

#[test]
fn a_closed_pipe_is_not_an_error() {
    let folder = Folder::new();
    for line in ["list", "--help", "plan softmax --all", "run softmax x=x.npy"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = folder.command(TILEX).args(line.split(' ')).stdout(writer).output().unwrap();
        assert_eq!(Finished::from(output).ok(), "");
    }
}

#[test]
fn list_shows_the_whole_library() {
    let folder = Folder::new();
    let (text, listed) = (folder.tilex("list").ok(), json(&folder.tilex("list --json").ok()));
    let listed = listed.as_array().unwrap();
    assert!(listed.iter().map(|kernel| kernel["name"].as_str().unwrap()).eq(tilex::library()));
    for kernel in listed {
        assert_contains(&text, &["signature", "doc"].map(|key| kernel[key].as_str().unwrap()));
    }
    assert_eq!(listed[0]["parameters"][2]["kind"], "out");
}

#[test]
fn compile_emits_each_stage() {
    let folder = Folder::new();
    for (form, phrase) in [
        ("xir", "kernel softmax"),
        ("packet", "tilex_run"),
        ("llvm", "define "),
        ("asm", "tilex_run:"),
    ] {
        let line = format!("compile softmax --set N=64 --emit {form}");
        let text = folder.tilex(&line).ok();
        assert_contains(&text, &[phrase]);
        assert_eq!(folder.tilex(&format!("{line} -o out.txt")).ok(), "");
        let saved = String::from_utf8(folder.read("out.txt")).unwrap();
        let (listing, seal) = saved.trim_end().rsplit_once('\n').unwrap();
        assert_eq!(listing, text.trim_end());
        assert_contains(seal, &["tilex listing sha256:"]);
    }
    folder.tilex("compile softmax --emit xir -o no/k.xir").fails(1, &["folder does not exist"]);
}
