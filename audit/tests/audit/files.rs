//! Changed bytes, and files that are missing, added or moved.

use crate::{assert_finds, assert_passes, audit, sample};
use std::fs;
use tilex_audit::{Check, Digest, Options};

#[test]
fn a_changed_byte_is_noticed_in_every_file() {
    let (bundle, mut random) = (sample(), fastrand::Rng::with_seed(4));
    for path in bundle.files() {
        let original = bundle.read(&path);
        let mut places = vec![0, original.len() - 1];
        places.extend((0..12).map(|_| random.usize(..original.len())));
        if path == "SHA256SUMS" {
            // No digest covers this file, so each byte of a line must be caught for itself.
            places.extend(0..160);
        }
        for at in places {
            for flip in [0x20, random.u8(1..)] {
                let mut bytes = original.clone();
                bytes[at] ^= flip;
                bundle.write(&path, bytes);
                let verdict = audit(&bundle);
                let is_named = verdict.findings.iter().any(|each| each.to_string().contains(&path));
                assert!(is_named && !verdict.ok, "{path} byte {at}: {:?}", verdict.errors());
            }
        }
        bundle.write(&path, original);
    }
    assert_passes(&audit(&bundle));
}

#[test]
fn a_missing_file_is_named() {
    for path in sample().files() {
        let bundle = sample();
        fs::remove_file(bundle.path(&path)).unwrap();
        assert_finds(&audit(&bundle), Check::Files, &path);
        if path != "SHA256SUMS" {
            bundle.refresh_checksums();
            let check = if path.contains('/') { Check::Artifact } else { Check::Files };
            assert_finds(&audit(&bundle), check, &path);
        }
    }
}

#[test]
fn an_added_file_is_named() {
    let well_named = format!("artifacts/{}.txt", Digest::of(b"more"));
    for (path, check) in [
        (".hidden", Check::Files),
        ("artifacts/more.o", Check::Files),
        (&well_named, Check::Artifact),
    ] {
        let bundle = sample();
        bundle.write(path, "more");
        assert_finds(&audit(&bundle), check, path);
        bundle.refresh_checksums();
        assert_finds(&audit(&bundle), check, path);
    }
    let bundle = sample();
    fs::create_dir(bundle.path("empty")).unwrap();
    assert_finds(&audit(&bundle), Check::Files, "empty: is no part of a bundle");
}

#[test]
fn the_checksums_have_one_spelling() {
    let original = sample().text("SHA256SUMS");
    let (first, rest) = original.split_at(original.find('\n').unwrap() + 1);
    for (text, phrase) in [
        (format!("{rest}{first}"), "repeated or out of order"),
        (format!("{first}{original}"), "SHA256SUMS:2"),
        (format!("{original}\n"), "is not a digest, two spaces"),
        (original.replace('\n', "\r\n"), "without converting its line ends"),
        (rest.into(), "is not listed"),
    ] {
        let bundle = sample();
        bundle.write("SHA256SUMS", text);
        assert_finds(&audit(&bundle), Check::Checksum, phrase);
    }
}

#[test]
fn a_moved_folder_keeps_its_root_digest() {
    let (bundle, elsewhere) = (sample(), tempfile::tempdir().unwrap());
    let options = Options { expect: Some(bundle.root_digest()), replay: None };
    let [moved, link] = ["a 'new' place é", "link"].map(|name| elsewhere.path().join(name));
    fs::rename(bundle.folder(), &moved).unwrap();
    std::os::unix::fs::symlink(&moved, &link).unwrap();
    assert_passes(&tilex_audit::audit(&moved, options));
    assert_passes(&tilex_audit::audit(&link, options));
}

#[test]
fn what_is_no_bundle_gets_one_finding() {
    let bundle = sample();
    for (path, phrase) in [
        ("absent", "cannot be read: No such file"),
        ("report.html", "is not a folder"),
        ("artifacts", "has no experiment.json"),
    ] {
        let verdict = tilex_audit::audit(&bundle.path(path), Options::default());
        assert_finds(&verdict, Check::Files, phrase);
        assert_eq!(verdict.findings.len(), 1);
    }
    bundle.write("experiment.json", r#"{"version": 3, "all": "new"}"#);
    let verdict = audit(&bundle);
    assert_finds(&verdict, Check::Format, "version: is 3, but this tilex reads 1 and 2");
    assert_eq!(verdict.findings.len(), 1);
}
