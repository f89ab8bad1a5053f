//! A seeded run of the generator, the cases that once failed, and the tool's own machinery.

use std::path::Path;
use std::thread;
use std::time::Duration;
use tilex_generator::{Campaign, Case, Failure, PATIENCE, Symptom, Verdict, Worker, draw, shrink};

fn program() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_tilex-generator"))
}

#[test]
fn random_kernels_agree_with_the_interpreter() {
    let is_full = std::env::var_os("TILEX_TEST_FULL").is_some_and(|value| value != "0");
    let kernels = if is_full { 400 } else { 100 };
    let jobs = thread::available_parallelism().map_or(1, usize::from);
    let campaign = Campaign { program: program(), seeds: 0..kernels, jobs, shrink: true };
    let tally = campaign.run(|finding, _| {
        let (seed, verdict) = (finding.seed, &finding.verdict);
        assert!(!matches!(verdict, Verdict::Failed(_)), "seed {seed}: {verdict}\n{}", finding.case);
        Ok(())
    });
    let tally = tally.unwrap();
    assert!(tally.agreed * 100 >= kernels as usize * 97, "too many were skipped: {tally}");
    assert!(tally.faults > 0 && tally.faults * 4 < tally.launches, "errors are skewed: {tally}");
}

#[test]
fn every_function_and_dtype_is_drawn() {
    let sources: String = (0..1500).map(|seed| draw(seed).source).collect();
    let functions = tilex_xir::builtin_names().filter(|name| *name != "print");
    for name in functions.chain(tilex_abi::DType::ALL.iter().map(|dtype| dtype.name())) {
        assert!(sources.contains(&format!("{name}(")), "{name}");
    }
    assert!(sources.contains(" @ "));
}

#[test]
fn nested_loops_get_affordable_sizes() {
    let is_nested = |case: &Case| {
        let mut pairs = case.source.lines().zip(case.source.lines().skip(1));
        pairs.any(|(outer, inner)| outer.ends_with("range(N):") && inner.ends_with("range(N):"))
    };
    for case in (0..).map(draw).filter(is_nested).take(3) {
        assert!(case.inputs.iter().all(|inputs| inputs.sizes["N"][0] <= 24), "{case}");
    }
}

#[test]
fn a_case_reads_back_from_its_file() {
    for case in (0..50).map(draw) {
        assert_eq!(case.to_string().parse(), Ok(case.clone()));
        assert_eq!(case.to_string().replace('\n', "\r\n").parse(), Ok(case));
    }
}

#[test]
fn a_worker_outlives_a_kernel_that_never_ends() {
    let mut endless = draw(0);
    endless.setup = Default::default();
    endless.source = "def kernel(\n    y: InOut[f32[1]],\n):\n    \
        for i in range(1 << 60):\n        y[0] = y[0] * 0.5 + 1\n"
        .into();
    let mut worker = Worker::new(program());
    let verdict = worker.judge(&endless, Duration::from_millis(200)).unwrap();
    assert!(
        matches!(verdict, Verdict::Failed(Failure { symptom: Symptom::Hang, .. })),
        "{verdict}"
    );
    assert!(matches!(worker.judge(&draw(0), PATIENCE).unwrap(), Verdict::Agreed { .. }));
}

#[test]
fn shrinking_keeps_only_what_a_failure_needs() {
    let failure = Failure { symptom: Symptom::WrongValue, details: String::new() };
    let fails = |case: &Case| {
        let source = tilex::Source::text("case.tile", &case.source);
        case.source.contains("argmin(")
            && tilex::Kernel::new(&source, &tilex::Options::new()).is_ok()
    };
    let case = (0..).map(draw).find(|case| case.source.len() > 800 && fails(case)).unwrap();
    let judge = |case: &Case| match fails(case) {
        true => Ok(Verdict::Failed(failure.clone())),
        false => Ok(Verdict::Skipped(String::new())),
    };
    let (small, _) = shrink(case, failure.clone(), judge).unwrap();
    assert!(fails(&small) && small.source.len() < 200, "{small}");
    assert_eq!((small.inputs.len(), small.trials.len()), (1, 1));
}
