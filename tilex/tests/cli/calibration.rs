//! Calibration files.

use crate::support::{Finished, Folder, TILEX};

const VERSION_1: &str = include_str!("version1/calibration.json");
const FOR_AVX2: &str = "softmax --set R=64 --set N=300 --target x86_64-linux-gnu";

#[test]
fn version_1_changes_the_estimates() {
    let folder = Folder::new();
    folder.write("c.json", format!("\u{feff}{}", VERSION_1.replace('\n', "\r\n")));
    let plan = |option: &str| folder.tilex(&format!("plan {FOR_AVX2} {option}")).ok();
    assert_ne!(plan("--calibration c.json"), plan(""));
    assert_eq!(plan("--calibration off"), plan(""));
}

#[test]
fn the_usual_file_serves_only_runs_on_its_own_cpu() {
    let folder = Folder::new();
    let with_usual = |line: &str| {
        let mut command = folder.command(TILEX);
        command.env("TILEX_CALIBRATION", folder.path("c.json")).args(line.split(' '));
        Finished::from(command.output().unwrap()).ok()
    };
    let (plan, export) = ("plan softmax", "compile softmax --symbol k --emit llvm");
    let [plain_plan, plain_export] = [plan, export].map(with_usual);
    with_usual("calibrate --seconds 1");
    let calibrated_plan = with_usual(plan);
    assert_ne!(calibrated_plan, plain_plan);
    assert_eq!(with_usual(export), plain_export);

    let text = String::from_utf8(folder.read("c.json")).unwrap();
    folder.write("c.json", text.replace("\"machine\": \"", "\"machine\": \"once called "));
    assert_eq!(with_usual(plan), calibrated_plan);
    folder.write("c.json", text.replace("\"cpu\": \"", "\"cpu\": \"another "));
    assert_eq!(with_usual(plan), plain_plan);
}

#[test]
fn a_file_that_cannot_serve_is_refused() {
    let folder = Folder::new();
    for (from, to, phrase) in [
        ("\"version\": 1", "\"version\": 2", "upgrade tilex"),
        ("\"crowding\": ", "\"crowding\": -", "`crowding`"),
        ("with AVX2", "with AVX-512", "calibrate on such a machine"),
        ("\"crowding\": ", "\"crowding\": true, \"_\": ", "in `costs.crowding`, invalid type"),
        ("\"version\": 1", "\"version\": \"1\"", "expected u32 at line 2"),
        ("}", "", "not a calibration"),
    ] {
        folder.write("c.json", VERSION_1.replace(from, to));
        folder
            .tilex(&format!("plan {FOR_AVX2} --calibration c.json"))
            .fails(1, &["c.json", phrase]);
    }
}
