//! Loops of neighbouring programs that run as one.

use crate::support::{Arguments, Array, Draw, Types, compare, for_each, interpreter, launch, text};
use tilex::{DType, Kernel, Options, Source};

const CODE: &str = "
def two(x: f32[*R, N], at: i64[*R], y: Out[f32[*R, N]], picked: Out[f32[*R]]):
    for r in parallel(R):
        first = x[r, at[r]]
        scale = sum(x[r, :]) + first
        y[r, :] = x[r, :] * scale
        picked[r] = first + scale

def with_temporary(x: f32[*R, N], at: i64[*R], y: Out[f32[*R, N]]):
    for r in parallel(R):
        peak = max(x[r, :])
        powers = exp(x[r, :] - peak)
        y[r, :] = powers / (sum(powers) + x[r, at[r]])

def four(x: InOut[f32[*R, N]], at: i64[*R], best: Out[i64[*R]]):
    for r in parallel(R):
        low = min(x[r, :])
        total = sum(x[r, :] - low)
        x[r, :] = x[r, :] * total
        best[r] = argmax(x[r, :]) + at[r]

def two_checks(x: f32[*R, N], at: i64[*R], y: Out[f32[*R, N]]):
    for r in parallel(R):
        total = sum(x[r, :] * x[r, at[r]])
        y[r, :] = x[r, :] * total * x[r, 2 * at[r]]

def long_lived(x: f32[*R, N], at: i64[*R], y: Out[f32[*R, N]]):
    for r in parallel(R):
        powers = exp(x[r, :])
        total = sum(powers)
        y[r, :] = powers * max(x[r, :] * total)
";

fn kernel(source: &Source, options: Options, plan: &str) -> Kernel {
    Kernel::new(source, &options.plan(format!("pipeline=on,distribution=local,{plan}"))).unwrap()
}

fn is_pipelined(kernel: &Kernel) -> bool {
    kernel.explain().unwrap().to_json().contains("pipeline_up_to")
}

/// From program `first_fault` on, each index is out of range, and no two are equal.
fn call(rows: &[usize], len: usize, first_fault: usize) -> Arguments {
    let x = Draw::new(Types::F32[0], rows[0], len).floats(DType::F32, &[rows, &[len]].concat());
    let index = |r: usize| if r < first_fault { r % len } else { len + r } as f64;
    Arguments::of([("x", x), ("at", Array::from_fn(DType::I64, rows, index))])
}

#[test]
fn any_number_of_programs_gives_the_same_bits_and_the_first_fault() {
    let sizes = (0..8).flat_map(|rows| [1, 8, 37].map(|len| call(&[rows], len, usize::MAX)));
    let faults = (0..7).map(|first| call(&[7], 9, first));
    let others = [call(&[3, 5], 20, usize::MAX), call(&[5], 4200, usize::MAX)];
    let calls = Vec::from_iter(sizes.chain(faults).chain(others));
    for name in ["two", "with_temporary", "four"] {
        let source = text(CODE).select(name);
        let expected = Vec::from_iter(calls.iter().map(|call| launch(&interpreter(&source), call)));
        let plans = [("width=8", 1), ("width=2,unroll=2,grain=5,prefetch=on", 2)];
        for_each(plans, |&(plan, threads)| {
            let kernel = kernel(&source, Options::new().threads(threads), plan);
            assert!(is_pipelined(&kernel), "{name} under {plan}");
            let mut cases = calls.iter().zip(&expected);
            cases.try_for_each(|(call, expected)| compare(call, &launch(&kernel, call), expected))
        });
        let (bound, call) = (Options::new().set("R", 6).set("N", 37), call(&[6], 37, usize::MAX));
        let outcome = launch(&kernel(&source, bound, "width=8"), &call);
        compare(&call, &outcome, &launch(&interpreter(&source), &call)).unwrap();
    }
}

#[test]
fn programs_that_would_disturb_each_other_take_turns() {
    for name in ["two_checks", "long_lived"] {
        let kernel = kernel(&text(CODE).select(name), Options::new(), "materialise=snapshot");
        assert!(!is_pipelined(&kernel), "{name}");
        let report = kernel.explain().unwrap();
        assert!(report.notes().any(|note| note.contains("pipeline does not apply")), "{report}");
    }
}

#[test]
fn a_forced_pipeline_takes_the_place_of_streaming_stores() {
    let (source, large) = (text(CODE).select("two"), Options::new().set("R", 1 << 20).set("N", 64));
    let large = large.target("x86_64-linux-gnu");
    let forced = kernel(&source, large.clone(), "width=8");
    assert!(is_pipelined(&forced) && !forced.explain().unwrap().to_json().contains("stream_from"));
    assert!(!is_pipelined(&kernel(&source, large, "stores=streaming")));
}
