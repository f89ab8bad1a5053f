//! Folders that are made to exhaust, mislead or escape the audit.

use crate::edits::parts;
use crate::{assert_finds, audit, sample};
use serde_json::{Value, json};
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use tilex_audit::{Check, Digest};

const JSON_FILES: [&str; 3] = ["experiment.json", "visits.jsonl", "summary.json"];

fn one_file_of_each_kind() -> Vec<String> {
    let mut files = sample().files();
    files.dedup_by_key(|path| path.split('/').next().unwrap().to_owned());
    files
}

#[test]
fn a_link_is_refused_even_to_the_right_bytes() {
    for path in one_file_of_each_kind().iter().map(String::as_str).chain(["artifacts"]) {
        let (bundle, outside) = (sample(), tempfile::tempdir().unwrap());
        let target = outside.path().join("target");
        fs::rename(bundle.path(path), &target).unwrap();
        symlink(&target, bundle.path(path)).unwrap();
        assert_finds(&audit(&bundle), Check::Files, &format!("{path}: is a link"));
    }
}

#[test]
fn a_pipe_or_a_folder_is_not_opened() {
    for path in one_file_of_each_kind() {
        let bundle = sample();
        fs::remove_file(bundle.path(&path)).unwrap();
        let mkfifo = std::process::Command::new("mkfifo").arg(bundle.path(&path)).status();
        assert!(mkfifo.unwrap().success());
        assert_finds(&audit(&bundle), Check::Files, &format!("{path}: is a pipe"));
        fs::remove_file(bundle.path(&path)).unwrap();
        fs::create_dir(bundle.path(&path)).unwrap();
        assert_finds(&audit(&bundle), Check::Files, &format!("{path}: is a folder"));
    }
}

#[test]
fn a_path_cannot_leave_the_folder() {
    let digest = Digest::of(b"");
    for path in ["../x", "/x", "artifacts/../../x", &format!("artifacts/{digest}.o/../../../x")] {
        let bundle = sample();
        bundle.set("experiment.json", "/cases/0/source", path);
        bundle.write("SHA256SUMS", format!("{digest}  {path}\n"));
        let verdict = audit(&bundle);
        assert_finds(&verdict, Check::Format, "cases[0].source");
        assert_finds(&verdict, Check::Format, "is not a path inside a bundle");
        assert_finds(&verdict, Check::Checksum, "is not a path inside a bundle");
    }
}

#[test]
fn huge_files_are_refused_by_their_size() {
    for path in one_file_of_each_kind() {
        let bundle = sample();
        File::create(bundle.path(&path)).unwrap().set_len(1 << 36).unwrap();
        assert_finds(
            &audit(&bundle),
            Check::Files,
            &format!("{path}: has 68719476736 bytes, past"),
        );
    }
    let bundle = sample();
    for number in 0..9 {
        let path = format!("artifacts/{}.o", Digest::of(&[number]));
        File::create(bundle.path(&path)).unwrap().set_len(256 << 20).unwrap();
    }
    assert_finds(&audit(&bundle), Check::Files, "past the limit of 2 GiB");
}

#[test]
fn malformed_json_is_refused() {
    for file in JSON_FILES {
        let text = sample().text(file);
        let many =
            if file == "visits.jsonl" { "limit of 1 MiB" } else { "limit of 2000000 values" };
        for (contents, phrase) in [
            (text[..text.len() - 3].into(), "is cut short"),
            (format!("{}\n", "[".repeat(100_000)), "is nested past the limit"),
            (format!("{}\n", "{\"a\":".repeat(100_000)), "is nested past the limit"),
            (format!("[{}0]\n", "0,".repeat(2_000_000)), many),
            (text.replacen('{', "{\"boundary\": \"host\",", 1), "has the key `boundary` twice"),
            (text.replacen('{', "{\"extra\": 1,", 1), "extra"),
            (format!("{}]\n", text.trim_end()), "is not JSON: trailing characters"),
        ] {
            let bundle = sample();
            bundle.write(file, contents);
            bundle.refresh_checksums();
            let verdict = audit(&bundle);
            assert_finds(&verdict, Check::Format, phrase);
            assert_eq!(verdict.findings[0].place.file, file);
        }
    }
}

#[test]
fn a_field_that_may_be_null_must_still_be_there() {
    let bundle = sample();
    bundle.edit("experiment.json", |experiment| {
        experiment["cases"][0]["tensors"][0].as_object_mut().unwrap().remove("tolerance");
    });
    assert_finds(&audit(&bundle), Check::Format, "tensors[0]: missing field `tolerance`");
}

/// Integer overflow panics in a test build, so this finds unchecked arithmetic too.
#[test]
fn no_value_brings_a_panic_or_reaches_the_terminal() {
    let text = format!("\u{1b}[2J\r\npassed\u{9b}\u{202e}\u{200b}{}", "long".repeat(1000));
    let bundle = sample();
    bundle.write("\u{1b}[2J\nname", "");
    let is_first = |pointer: &str| pointer.split('/').all(|step| step.parse().unwrap_or(0) == 0);
    for file in JSON_FILES {
        let (original, whole) = (bundle.read(file), bundle.json(file));
        for (pointer, part) in parts(&whole).into_iter().filter(|(pointer, _)| is_first(pointer)) {
            let values = match part {
                Value::Number(_) => vec![json!(0), json!(u64::MAX), json!(-1e308)],
                Value::Array(items) => vec![json!([]), [&items[..], items].concat().into()],
                Value::Object(_) => vec![json!({ &text: text })],
                _ => vec![json!(text), json!(null)],
            };
            for value in values {
                bundle.set(file, &pointer, value);
                let verdict = audit(&bundle);
                let shown = verdict.to_string();
                for line in shown.lines().chain(verdict.errors().iter().map(String::as_str)) {
                    let is_plain = line.bytes().all(|byte| (b' '..=b'~').contains(&byte));
                    assert!(is_plain && line.len() < 1500, "{file} {pointer}: {line:?}");
                    assert!(!line.starts_with("passed"));
                }
                bundle.write(file, &original);
            }
        }
    }
}

#[test]
fn a_flood_of_findings_is_cut_off() {
    let bundle = sample();
    bundle.write("visits.jsonl", bundle.text("visits.jsonl").repeat(200));
    let verdict = audit(&bundle);
    assert_eq!(verdict.findings.len(), 1000);
    assert!(verdict.errors().len() < 20);
    assert!(verdict.to_string().ends_with("rejected: stopped at 1000 findings"));
}
