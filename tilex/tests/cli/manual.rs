//! Runs the commands that the README and the manual show.
//!
//! A `python` or `toml` block that begins with `# FILE` is saved under that name. In a `console`
//! block, a line that starts with `$ ` is run by the shell. If lines follow it, they are its output.

use crate::support::{Finished, Folder, TILEX};
use std::path::Path;

/// The language and the text of each fenced block.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
}

fn follow(page: &str) -> Folder {
    let folder = Folder::new();
    let mut commands = 0;
    for block in blocks(page) {
        match block {
            ("python" | "toml", code) => {
                if let Some(name) = code.lines().next().unwrap().strip_prefix("# ") {
                    folder.write(name, code);
                }
            }
            ("console", session) => {
                for exchange in format!("\n{session}").split("\n$ ").skip(1) {
                    let (command, shown) = exchange.split_once('\n').unwrap_or((exchange, ""));
                    run(&folder, command, shown.trim_end());
                    commands += 1;
                }
            }
            _ => {}
        }
    }
    assert!(commands > 0);
    folder
}

fn run(folder: &Folder, command: &str, shown: &str) {
    let binaries = Path::new(TILEX).parent().unwrap().display();
    let path = format!("{binaries}:{}", std::env::var("PATH").unwrap());
    let output = folder.command("sh").env("PATH", path).args(["-c", command]).output().unwrap();
    let Finished { stdout, stderr, status } = output.into();
    assert_eq!(status, Some(i32::from(shown.starts_with("error"))), "{command}\n{stderr}");
    if !shown.is_empty() {
        assert_eq!((stderr + &stdout).trim_end(), shown, "{command}");
    }
}

#[test]
fn readme() {
    follow(include_str!("../../../README.md"));
}

#[test]
fn tutorial() {
    let page = include_str!("../../../docs/tutorial.md");
    let folder = follow(page);
    if cfg!(feature = "llvm") {
        let plan = page.lines().find(|line| line.starts_with("$ tilex plan")).unwrap();
        let (_, shown) = blocks(page).find(|&(language, _)| language == "text").unwrap();
        let report = folder.tilex(&plan["$ tilex".len()..]).ok();
        assert!(report.starts_with(shown), "the report is now:\n{report}");
    }
}

#[test]
fn command_line() {
    follow(include_str!("../../../docs/command-line.md"));
}

#[test]
fn library() {
    follow(include_str!("../../../docs/library.md"));
}

#[test]
fn ascend() {
    follow(include_str!("../../../docs/ascend.md"));
}

#[test]
fn measurement() {
    follow(include_str!("../../../docs/measurement.md"));
}

#[test]
fn audit() {
    follow(include_str!("../../../docs/audit.md"));
}

/// They take too long to run, so each is stopped where it picks its cases. The Python tests run `models`.
#[test]
fn the_benchmarks_are_commands_that_exist() {
    let (folder, page) = (Folder::new(), include_str!("../../../docs/performance.md"));
    let commands = Vec::from_iter(
        page.split('`')
            .filter(|code| code.starts_with("tilex measure ") && !code.contains("models")),
    );
    assert!(!commands.is_empty());
    for command in commands {
        let stopped = folder.tilex(&format!("{} --cases absent", &command["tilex".len()..]));
        stopped.fails(1, &["no case", "absent"]);
    }
}

#[test]
fn every_option_is_in_the_manual() {
    let (folder, page) = (Folder::new(), include_str!("../../../docs/command-line.md"));
    for command in ["run", "check", "plan", "compile", "list", "calibrate", "cache"] {
        let help = folder.tilex_with(&[command, "-h"]).ok();
        let lines = help.lines().filter_map(|line| line.split_whitespace().next());
        for option in lines.filter(|word| word.starts_with('-') && *word != "-h,") {
            assert!(page.contains(&format!("`{}", option.trim_end_matches(','))), "{option}");
        }
    }
}
