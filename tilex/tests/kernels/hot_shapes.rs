//! A shape that has used enough time gets code of its own.
//!
//! The waits here are none, a nanosecond and an hour, so that no outcome rests on the clock.

use std::time::Duration;
use tilex::{Backend, Call, Kernel, Options, Source, View};

static ONES: [f32; 256] = [1.0; 256];

fn kernel(wait: Option<Duration>) -> Kernel {
    let source = Source::text("k.tile", "def k(x: f32[N], y: Out[f32]):\n    y[...] = sum(x)\n");
    Kernel::new(&source, &Options::new().backend(Backend::Cranelift).specialise_after(wait))
        .unwrap()
}

/// Runs the kernel, and tells whether that length now has its own code.
fn run(kernel: &Kernel, len: usize) -> bool {
    let has_own_code = |call: &Call| {
        let report: serde_json::Value =
            serde_json::from_str(&call.explain().unwrap().to_json()).unwrap();
        report["bound"]["N"].as_str() == Some(&len.to_string()) && report["runs_after_ms"].is_null()
    };
    let (mut total, mut call) = ([0f32], kernel.call());
    call.arg(View::new(&ONES[..len], &[len]).unwrap()).arg(View::new_mut(&mut total, &[]).unwrap());
    call.run().unwrap();
    let answer = has_own_code(&call);
    drop(call);
    assert_eq!(total, [len as f32]);
    answer
}

#[test]
fn a_shape_is_specialised_only_when_it_comes_back() {
    let kernel = kernel(Some(Duration::from_nanos(1)));
    assert_eq!(
        [7, 7, 7, 9, 7, 9].map(|len| run(&kernel, len)),
        [false, true, true, false, true, true]
    );
    assert!((10..100).all(|len| !run(&kernel, len)));
}

#[test]
fn a_shape_that_has_not_used_its_time_keeps_the_general_code() {
    for wait in [None, Some(Duration::from_secs(3600))] {
        let kernel = kernel(wait);
        assert_eq!([7; 3].map(|len| run(&kernel, len)), [false; 3]);
    }
}

#[test]
fn a_kernel_specialises_a_bounded_number_of_shapes() {
    let kernel = kernel(Some(Duration::ZERO));
    assert_eq!((1..=70).filter(|&len| run(&kernel, len)).count(), 64);
    assert!(run(&kernel, 1) && !run(&kernel, 70));
}

#[test]
fn an_output_stays_in_place_only_if_the_bound_kernel_allows_it() {
    let code = "\
def k(x: f32[N], w: f32[M], y: Out[f32[N]], s: Out[f32[M]], z: Out[f32[N]]):
    for i in parallel(M): s[i] = w[i]
    for i in parallel(N): y[i] = x[i] * 2
    for i in parallel(N): z[i] = x[i] + s[0]
";
    let options = Options::new().specialise_after(Some(Duration::ZERO));
    let kernel = Kernel::new(&Source::text("k.tile", code), &options).unwrap();
    let (mut x, mut z) = ([3f32; 8], [0f32; 8]);
    let shared = View::new_mut(&mut x, &[8]).unwrap();
    let (w, sums) = (View::new(&ONES[..8], &[8]).unwrap(), View::new_mut(&mut z, &[8]).unwrap());
    kernel.call().arg(shared).arg(w).arg(shared).named("z", sums).run().unwrap();
    assert_eq!((x, z), ([6.0; 8], [4.0; 8]));
}

#[test]
fn an_explanation_shows_the_code_that_a_shape_will_get() {
    let explain = |wait| {
        kernel(wait).call().arg(View::new(&ONES, &[256]).unwrap()).explain().unwrap().to_string()
    };
    let report = explain(Some(Duration::from_secs(3600)));
    assert!(report.contains("N = 256") && report.contains("has used 3600000 ms"), "{report}");
    assert!(explain(None).contains("open dims   N"));
}

#[test]
fn a_growing_length_moves_from_the_first_code_to_the_general_one() {
    let source = Source::text("k.tile", "def k(x: f32[N], y: Out[f32]):\n    y[...] = sum(x)\n");
    for wait in [Duration::from_nanos(1), Duration::from_secs(3600)] {
        let kernel = Kernel::new(&source, &Options::new().specialise_after(Some(wait))).unwrap();
        assert!((1..40).all(|len| !run(&kernel, len)));
    }
}
