//! What a replay asks of its runner. The tests of the command line run real code.

use crate::{Bundle, assert_finds, sample};
use std::cell::RefCell;
use tilex_audit::{Check, Digest, Job, Machine, Options, Program, Runner, Tensor, Verdict};

/// Notes what it is given, and computes nothing.
#[derive(Default)]
struct Idle {
    objection: Option<String>,
    overruns: bool,
    /// How many versions its numerics are ahead of the sample's.
    ahead: u32,
    programs: RefCell<Vec<Digest>>,
}

impl Runner for Idle {
    fn objection(&self, _: &Machine) -> Option<String> {
        self.objection.clone()
    }

    fn numerics(&self) -> u32 {
        1 + self.ahead
    }

    fn run(&self, job: &Job, tensors: &mut [Tensor]) -> Result<(), String> {
        self.programs.borrow_mut().push(Digest::of(match job.program {
            Program::Object { bytes, .. } | Program::Library { bytes, .. } => bytes,
            Program::Source { text, .. } => text.as_bytes(),
        }));
        for tensor in tensors.iter_mut().filter(|tensor| self.overruns && tensor.is_output) {
            let end = tensor.bytes().as_ptr_range().end.addr() - tensor.memory().as_ptr().addr();
            tensor.memory()[end] = 0;
        }
        Ok(())
    }
}

impl Idle {
    fn replay(&self, bundle: &Bundle, expect: Option<Digest>) -> Verdict {
        tilex_audit::audit(bundle.folder(), Options { expect, replay: Some(self) })
    }
}

#[test]
fn wrong_outputs_and_overruns_are_findings() {
    let (bundle, runner) = (sample(), Idle::default());
    let verdict = runner.replay(&bundle, None);
    assert_finds(&verdict, Check::Replay, "but the visit on line 1 has");
    assert!(verdict.findings.iter().all(|finding| finding.check == Check::Replay));
    let code = bundle.read(&bundle.experiment_text("/cases/0/arms/0/code"));
    assert_eq!(runner.programs.borrow()[0], Digest::of(&code));

    let runner = Idle { overruns: true, ..Idle::default() };
    assert_finds(&runner.replay(&bundle, None), Check::Replay, "wrote outside");
}

#[test]
fn another_machine_interprets_each_case_once() {
    let (bundle, runner) = (sample(), Idle { objection: Some("no".into()), ..Idle::default() });
    let verdict = runner.replay(&bundle, None);
    assert_finds(&verdict, Check::Replay, "cases[0].source");
    let experiment = bundle.json("experiment.json");
    let cases = experiment["cases"].as_array().unwrap().iter();
    let sources = cases.map(|case| Digest::of(&bundle.read(case["source"].as_str().unwrap())));
    assert_eq!(*runner.programs.borrow(), sources.collect::<Vec<_>>());
    assert!(verdict.not_verified.iter().any(|line| line.ends_with("the source instead, as no")));
}

#[test]
fn an_interpreter_with_other_numerics_refutes_nothing() {
    let (bundle, runner) =
        (sample(), Idle { objection: Some("no".into()), ahead: 1, ..Idle::default() });
    let verdict = runner.replay(&bundle, None);
    crate::assert_passes(&verdict);
    assert_eq!((verdict.counts.replayed, verdict.counts.interpreted), (0, 0));
    let is_unconfirmed = |line: &&String| line.ends_with("numerics are 2 and the bundle's are 1");
    assert_eq!(verdict.not_verified.iter().filter(is_unconfirmed).count(), 2);

    // The bundle's own code must give its outputs under any numerics.
    let verdict = Idle { ahead: 1, ..Idle::default() }.replay(&bundle, None);
    assert_finds(&verdict, Check::Replay, "cases[0].arms[0].code");

    bundle.edit("experiment.json", |experiment| experiment["versions"]["numerics"] = "2".into());
    bundle.refresh_checksums();
    assert_finds(&runner.replay(&bundle, None), Check::Replay, "cases[0].source");
}

#[test]
fn a_rejected_bundle_is_never_run() {
    let (bundle, runner) = (sample(), Idle::default());
    assert_finds(&runner.replay(&bundle, Some(Digest::of(b""))), Check::Expect, "root digest");
    bundle.set("summary.json", "/visits", 0);
    bundle.refresh_checksums();
    assert_finds(&runner.replay(&bundle, None), Check::Summary, "visits");
    assert_eq!(*runner.programs.borrow(), []);
}

#[test]
fn an_input_that_was_renamed_everywhere_is_caught_by_its_generator() {
    let bundle = sample();
    let old = bundle.experiment_text("/cases/0/tensors/0/fingerprint");
    for file in ["experiment.json", "visits.jsonl"] {
        bundle.replace(file, &old, &Digest::of(b"other").to_string());
    }
    bundle.refresh_checksums();
    crate::assert_passes(&crate::audit(&bundle));
    let verdict = Idle::default().replay(&bundle, None);
    assert_finds(&verdict, Check::Input, "cases[0].tensors[0].fingerprint");
    assert_finds(&verdict, Check::Input, &format!("`fill` gives {old}"));
}

#[test]
fn huge_tensors_are_not_allocated() {
    let bundle = sample();
    bundle.set("experiment.json", "/cases/0/tensors/0/shape/0", 1u64 << 36);
    bundle.refresh_checksums();
    assert_finds(&Idle::default().replay(&bundle, None), Check::Replay, "limit of 4 GiB");
}
