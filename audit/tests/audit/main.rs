//! Audits a bundle that `tilex measure` wrote, and edited copies of it.

mod bundle;
mod edits;
mod files;
mod hostile;
mod replay;

use bundle::Bundle;
use tilex_audit::{Check, Options, Verdict};

fn sample() -> Bundle {
    Bundle::copy_of(concat!(env!("CARGO_MANIFEST_DIR"), "/../measure/tests/version1").as_ref())
}

fn audit(bundle: &Bundle) -> Verdict {
    tilex_audit::audit(bundle.folder(), Options::default())
}

/// Some finding is of this kind, and its line holds the `phrase`.
#[track_caller]
fn assert_finds(verdict: &Verdict, check: Check, phrase: &str) {
    let lines = || verdict.findings.iter().map(|finding| (finding.check, finding.to_string()));
    let is_found = lines().any(|(kind, line)| kind == check && line.contains(phrase));
    assert!(is_found && !verdict.ok, "no {check} finding has `{phrase}`: {:#?}", verdict.errors());
}

#[track_caller]
fn assert_passes(verdict: &Verdict) {
    assert!(verdict.ok && verdict.findings.is_empty(), "{:#?}", verdict.errors());
}
