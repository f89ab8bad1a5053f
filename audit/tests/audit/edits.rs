//! Edits to a bundle's contents, each with stale checksums and then with fresh ones.

use crate::{Bundle, assert_finds, assert_passes, audit, sample};
use serde_json::{Value, json};
use tilex_audit::{Check, Digest, Options};

const EXPERIMENT: &str = "experiment.json";
const VISITS: &str = "visits.jsonl";
const SUMMARY: &str = "summary.json";

#[track_caller]
fn is_rejected(check: Check, phrase: &str, edit: impl FnOnce(&Bundle)) {
    let bundle = sample();
    edit(&bundle);
    let stale = audit(&bundle);
    assert_finds(&stale, Check::Checksum, "SHA256SUMS");
    assert_finds(&stale, check, phrase);
    bundle.refresh_checksums();
    let fresh = audit(&bundle);
    assert!(fresh.findings.iter().all(|finding| finding.check != Check::Checksum));
    assert_finds(&fresh, check, phrase);
}

fn list(value: &mut Value) -> &mut Vec<Value> {
    value.as_array_mut().unwrap()
}

fn add(value: &mut Value, more: u64) {
    *value = json!(value.as_u64().unwrap() + more);
}

fn times(value: &mut Value, factor: u64) {
    *value = json!(value.as_u64().unwrap() * factor);
}

fn other_digest() -> String {
    Digest::of(b"other").to_string()
}

#[test]
fn the_sample_passes_and_says_what_is_not_verified() {
    let bundle = sample();
    let verdict = audit(&bundle);
    assert_passes(&verdict);
    assert_eq!(verdict.root_digest, Some(bundle.root_digest()));
    assert_eq!(verdict.counts.files, bundle.files().len());
    assert_eq!(verdict.counts.visits, bundle.text(VISITS).lines().count());
    assert_eq!(verdict.counts.figures, numbers(&bundle.json(SUMMARY)).len());
    let marks = bundle.text("report.html").matches("data-figure=").count();
    assert!(marks > 0 && verdict.counts.report_figures == marks);
    let unverified = verdict.not_verified.join("\n");
    assert!(["--expect", "--replay", "the report's"].iter().all(|each| unverified.contains(each)));
}

#[test]
fn what_was_left_out_may_be_an_arm() {
    let bundle = sample();
    bundle.set(EXPERIMENT, "/omitted", json!(["an arm", "a case"]));
    let notes = audit(&bundle).notes;
    assert!(notes.iter().any(|note| note == "2 of the definition's cases and arms left out"));
}

#[test]
fn a_changed_boundary() {
    for (file, pointer, place) in [
        (EXPERIMENT, "/boundary", "visits.jsonl:1: boundary"),
        (VISITS, "/2/boundary", "visits.jsonl:3: boundary"),
        (SUMMARY, "/boundary", "summary.json: boundary"),
    ] {
        is_rejected(Check::Boundary, place, |bundle| bundle.set(file, pointer, "device"));
    }
    let everywhere = |bundle: &Bundle| {
        let old = format!("\"{}\"", bundle.experiment_text("/boundary"));
        for file in [EXPERIMENT, VISITS, SUMMARY] {
            bundle.replace(file, &old, "\"host\"");
        }
    };
    is_rejected(Check::Boundary, "cases[0].arms[0].code: cannot be an object", everywhere);
}

#[test]
fn an_edited_sample() {
    is_rejected(Check::Sample, "visits.jsonl:2: attempts[0].ns[1]", |bundle| {
        bundle.edit(VISITS, |visits| add(&mut visits[1]["attempts"][0]["ns"][1], 1));
    });
    // With its clock reading too, and by too little to move a median.
    is_rejected(Check::Summary, "total_ns", |bundle| {
        bundle.edit(VISITS, |visits| {
            for field in ["ns", "clock"] {
                add(list(&mut visits[1]["attempts"][0][field]).last_mut().unwrap(), 1);
            }
        });
    });
    is_rejected(Check::Summary, "total_calls", |bundle| {
        bundle.edit(VISITS, |visits| add(&mut visits[1]["calls"], 1));
    });
}

#[test]
fn resampling_at_will() {
    let attempt = |start: u64, ns: [u64; 2]| {
        let batches = sample().json(EXPERIMENT)["protocol"]["batches"].as_u64().unwrap();
        let ns: Vec<u64> = (0..batches).map(|at| ns[usize::from(2 * at >= batches)]).collect();
        let clock: Vec<_> = (0..=ns.len()).map(|at| start + ns[..at].iter().sum::<u64>()).collect();
        json!({ "clock": clock, "ns": ns })
    };
    for (attempts, phrase) in [
        (json!([attempt(0, [9, 9]), attempt(900, [5, 5])]), "attempts[0]: is not dispersed"),
        (json!([attempt(0, [5, 9])]), "attempts[0]: is dispersed"),
        (json!([attempt(900, [5, 9]), attempt(0, [5, 5])]), "the clock runs backwards"),
        (json!([]), "attempts: must be one to three"),
    ] {
        is_rejected(Check::Sample, phrase, |bundle| bundle.set(VISITS, "/0/attempts", attempts));
    }
}

#[test]
fn a_warm_up_that_had_no_time() {
    is_rejected(Check::Sample, "for a warm-up of 60000 ms", |bundle| {
        bundle.set(EXPERIMENT, "/protocol/warmup_ms", 60_000);
    });
}

#[test]
fn a_changed_oracle_count() {
    for (when, what) in [("before", "elements"), ("after", "elements"), ("after", "guards")] {
        is_rejected(Check::Oracle, &format!("visits.jsonl:4: {when}.{what}"), |bundle| {
            bundle.edit(VISITS, |visits| add(&mut visits[3][when][what], 1));
        });
    }
    is_rejected(Check::Oracle, "visits.jsonl:1: before.elements", |bundle| {
        bundle.edit(VISITS, |visits| {
            for visit in list(visits) {
                times(&mut visit["before"]["elements"], 2);
                times(&mut visit["after"]["elements"], 2);
            }
        });
    });
}

#[test]
fn a_changed_input_identity() {
    let name = sample().experiment_text("/cases/0/tensors/0/name");
    is_rejected(Check::Input, &format!("visits.jsonl:2: inputs.{name}"), |bundle| {
        bundle.set(VISITS, &format!("/1/inputs/{name}"), other_digest());
    });
    is_rejected(Check::Input, &format!("visits.jsonl:1: inputs.{name}"), |bundle| {
        bundle.set(EXPERIMENT, "/cases/0/tensors/0/fingerprint", other_digest());
    });
}

#[test]
fn a_deleted_visit() {
    let mut visits = sample().json(VISITS);
    let visits = list(&mut visits);
    for index in [0, 1, visits.len() - 1] {
        let [case, arm] = ["case", "arm"].map(|field| visits[index][field].as_str().unwrap());
        let (line, round) = (index + 1, &visits[index]["round"]);
        let phrase = format!(
            "visits.jsonl:{line}: a visit is missing here: case `{case}`, round {round}, arm `{arm}`"
        );
        is_rejected(Check::Coverage, &phrase, |bundle| {
            bundle.edit(VISITS, |visits| drop(list(visits).remove(index)));
            bundle.set(SUMMARY, "/visits", visits.len() - 1);
        });
    }
    let all = format!("{} visits are missing", visits.len());
    is_rejected(Check::Coverage, &all, |bundle| bundle.write(VISITS, ""));
}

#[test]
fn a_repeated_or_moved_visit() {
    is_rejected(Check::Coverage, "visits.jsonl:2: repeats the visit of line 1", |bundle| {
        bundle.edit(VISITS, |visits| visits[1] = visits[0].clone());
    });
    is_rejected(Check::Coverage, "visits.jsonl:2: is out of order", |bundle| {
        bundle.edit(VISITS, |visits| list(visits).swap(0, 1));
    });
}

#[test]
fn an_altered_artifact() {
    for path in sample().files().iter().filter(|path| path.starts_with("artifacts/")) {
        is_rejected(Check::Artifact, &format!("{path}: was altered"), |bundle| {
            bundle.write(path, [bundle.read(path), vec![0]].concat());
        });
    }
    let code = sample().experiment_text("/cases/0/arms/0/code");
    is_rejected(Check::Artifact, "cases[0].arms[0].code", |bundle| {
        bundle.swap_artifact(&code, b"other", &[]);
    });
    is_rejected(Check::Artifact, "visits.jsonl:1: code", |bundle| {
        bundle.swap_artifact(&code, b"other", &[EXPERIMENT]);
    });
}

#[test]
fn an_edited_summary() {
    is_rejected(Check::Summary, "summary.json: cases[0].ratios[0].median: is 0.001", |bundle| {
        bundle.set(SUMMARY, "/cases/0/ratios/0/median", 0.001);
    });
    is_rejected(Check::Summary, "summary.json: cases: is a list of", |bundle| {
        bundle.edit(SUMMARY, |summary| drop(list(&mut summary["cases"]).pop()));
    });
}

#[test]
fn an_edited_figure_in_the_report() {
    let report = sample().text("report.html");
    let marks: Vec<_> = report.match_indices("data-figure=").map(|(at, _)| at).collect();
    for &mark in marks.iter().step_by(marks.len().div_ceil(20)) {
        let last = mark + report[mark..].find('<').unwrap() - 1;
        let line = 1 + report[..mark].matches('\n').count();
        is_rejected(Check::Report, &format!("report.html:{line}: shows"), |bundle| {
            let mut bytes = report.clone().into_bytes();
            bytes[last] = b'0' + (bytes[last] - b'0' + 2) % 10;
            bundle.write("report.html", bytes);
        });
    }
}

/// The pointer to every value inside `value`, with that value.
pub fn parts(value: &Value) -> Vec<(String, &Value)> {
    let children: Vec<(String, &Value)> = match value {
        Value::Array(items) => (0..).map(|at: usize| at.to_string()).zip(items).collect(),
        Value::Object(fields) => fields.iter().map(|(key, field)| (key.clone(), field)).collect(),
        _ => Vec::new(),
    };
    let mut all = Vec::new();
    for (step, child) in children {
        all.push((format!("/{step}"), child));
        all.extend(parts(child).into_iter().map(|(rest, part)| (format!("/{step}{rest}"), part)));
    }
    all
}

fn numbers(value: &Value) -> Vec<(String, &Value)> {
    parts(value).into_iter().filter(|(_, part)| part.is_number()).collect()
}

#[test]
fn no_value_of_a_visit_or_of_the_summary_can_change_alone() {
    let bundle = sample();
    for (file, within) in [(VISITS, "/1/"), (SUMMARY, "/")] {
        let (original, whole) = (bundle.read(file), bundle.json(file));
        for (pointer, part) in parts(&whole).into_iter().filter(|(at, _)| at.starts_with(within)) {
            let changed = match part {
                Value::Number(number) if number.is_u64() => json!(number.as_u64().unwrap() + 1),
                Value::Number(number) => json!(number.as_f64().unwrap() * (1.0 + 1e-8)),
                Value::Array(items) if !items.is_empty() => items[1..].into(),
                _ => other_digest().into(),
            };
            bundle.set(file, &pointer, changed);
            bundle.refresh_checksums();
            assert!(!audit(&bundle).ok, "{file} {pointer}");
            bundle.write(file, &original);
        }
    }
}

#[test]
fn a_consistent_rewrite_shows_only_in_the_root_digest() {
    let bundle = sample();
    let published = Options { expect: Some(bundle.root_digest()), replay: None };
    assert_passes(&tilex_audit::audit(bundle.folder(), published));

    // Every arm becomes twice as fast.
    bundle.edit(VISITS, |visits| list(visits).iter_mut().for_each(|v| times(&mut v["calls"], 2)));
    bundle.edit(SUMMARY, |summary| {
        for arm in list(&mut summary["cases"]).iter_mut().flat_map(|case| list(&mut case["arms"])) {
            times(&mut arm["total_calls"], 2);
            for (field, factor) in [("median_ns", 0.5), ("min_ns", 0.5), ("gb_per_s", 2.0)] {
                arm[field] = json!(arm[field].as_f64().unwrap() * factor);
            }
        }
    });
    bundle.write("report.html", "<p>Twice as fast");
    bundle.refresh_checksums();
    let unaided = audit(&bundle);
    assert_passes(&unaided);
    assert!(unaided.not_verified.iter().any(|line| line.contains("marks none")));

    let verdict = tilex_audit::audit(bundle.folder(), published);
    assert_finds(&verdict, Check::Expect, &bundle.root_digest().to_string());
    assert_eq!(verdict.findings.len(), 1);
}

#[test]
fn an_experiment_that_breaks_a_rule() {
    let first_arm = sample().experiment_text("/arms/0");
    let candidate = |detail, time| json!({ "detail": detail, "pilot_ns": time, "predicted_ns": 1 });
    let chosen = sample().experiment_text("/cases/0/arms/0/detail");
    let rivals = json!([candidate(chosen.as_str(), 2), candidate("faster", 1)]);
    for (pointer, value, phrase) in [
        ("/arms/1", json!(first_arm), "arms: must be distinct"),
        ("/comparisons/0/arm", json!("nobody"), "comparisons[0]: must be two different"),
        ("/protocol/repeats", json!(1001), "but a case has 1 to 1000"),
        ("/protocol/batches", json!(2), "must be at least 3"),
        ("/cases", json!([]), "at least one case"),
        ("/cases/0/groups", json!(["twice", "twice"]), "groups[1]: repeats"),
        ("/cases/0/slots", json!([1]), "slots: must name each tensor"),
        ("/cases/0/tensors/0/touched", json!(1u64 << 40), "touched: is more than"),
        ("/cases/0/tensors/0/fill", json!(null), "fill: must be given"),
        ("/cases/0/arms/0/candidates", rivals, "detail: is not that of the candidate"),
    ] {
        is_rejected(Check::Experiment, phrase, |bundle| bundle.set(EXPERIMENT, pointer, value));
    }
    is_rejected(Check::Boundary, "protocol.standard", |bundle| {
        bundle.edit(EXPERIMENT, |experiment| {
            let standard = &mut experiment["protocol"]["standard"];
            *standard = json!(*standard == false);
        });
    });
}
