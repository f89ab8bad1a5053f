//! The programs in `examples/`, and the one in the manual.

use crate::folder::{Folder, TILEX, assert_contains};
use crate::support::{System, text_of};

#[path = "../../../examples/rust/main.rs"]
mod rust;

#[test]
fn the_rust_program() {
    rust::main().unwrap();
}

#[test]
fn the_c_program_prints_the_same_here_and_on_arm64() {
    let cross = ["TARGET=aarch64-linux-gnu", "CC=aarch64-linux-gnu-gcc"];
    let [here, there] =
        [(System::Host, &[][..]), (System::Arm64, &cross)].map(|(system, settings)| {
            let folder = Folder::new();
            folder.write("Makefile", include_str!("../../../examples/c/Makefile"));
            folder.write("main.c", include_str!("../../../examples/c/main.c"));
            folder.write("embed.tile", include_str!("../../../examples/c/embed.tile"));
            text_of(folder.command("make").arg(format!("TILEX={TILEX}")).args(settings));
            std::fs::rename(folder.path("embed"), folder.path("a.out")).unwrap();
            text_of(&mut system.launcher(&folder))
        });
    assert_eq!(here, there);
    let lines = ["on 4 threads: the same bits", "line 4: token 1000 is not in a table of 100 rows"];
    assert_contains(&here, &lines);
}

#[test]
fn the_program_in_the_manual() {
    let page = include_str!("../../../docs/c.md");
    let block = |language: &str| {
        let (_, rest) = page.split_once(&format!("```{language}\n")).unwrap();
        rest.split_once("```").unwrap().0
    };
    let folder = Folder::new();
    folder.write("main.c", block("c"));
    let (commands, shown): (Vec<_>, Vec<_>) =
        block("console").lines().partition(|line| line.starts_with("$ "));
    let script = commands.join("\n").replace("$ tilex", "\"$0\"").replace("$ ", "");
    let printed = text_of(folder.command("sh").args(["-ec", &script, TILEX]));
    assert_eq!(printed.lines().collect::<Vec<_>>(), shown);
}
