//! Bad data gives the interpreter's error, with its value and position, in every mode.

use crate::cases::{Family, VARIANTS, compiled, shapes, usual};
use crate::support::{Call, Subject, encode};
use tilex_abi::{DType, Scalar};
use tilex_ascend::Refusal;
use tilex_ascend::model::{Error, Options, Word};

fn assert_fails(subject: &Subject, call: &Call, cores: i64) {
    assert!(subject.agree(call, cores).is_none(), "{}", call.title);
}

/// Replaces the element that lies `fraction` of the way through a parameter.
pub fn poke(subject: &Subject, call: &mut Call, name: &str, fraction: f64, value: i64) {
    let at = subject.position(name);
    let dtype = subject.kernel.params.values().nth(at).unwrap().ty.dtype;
    let last = call.bytes[at].len() / dtype.size() - 1;
    let start = (last as f64 * fraction) as usize * dtype.size();
    call.bytes[at].splice(start..start + dtype.size(), encode(dtype, [Scalar::int(dtype, value)]));
}

#[test]
fn an_index_out_of_range_is_found_wherever_it_is() {
    let mut turn = 0;
    for family in [Family::Take, Family::Gather, Family::Scatter, Family::Select, Family::IndexAdd]
    {
        let subject = usual(family);
        for &(_, shape, cores) in shapes(family) {
            let mut call = subject.call(shape);
            if call.bytes[1].is_empty() {
                continue;
            }
            let axis = call.dims[usize::from(family != Family::Take)];
            let bad = [
                axis,
                -axis - 1,
                1 << 32,
                (1 << 32) + 1,
                -(1 << 32),
                i64::MIN,
                i64::MAX,
                1 << 16 << 4,
            ];
            poke(&subject, &mut call, "index", [1.0, 0.0, 0.6][turn % 3], bad[turn % bad.len()]);
            assert_fails(&subject, &call, cores);
            turn += 1;
        }
    }
}

#[test]
fn a_bad_index_shows_once_the_stream_has_finished_with_no_call_waiting_for_it() {
    let subject = usual(Family::Take);
    let mut call = subject.call("A=9 K=9");
    let seen = |call: &Call| {
        let mut bytes = call.bytes.clone();
        let [x, index, y] = &mut bytes[..] else { unreachable!() };
        let words = &mut [
            Word::Input(x),
            Word::Input(index),
            Word::Output(y),
            Word::Number(9),
            Word::Number(9),
        ];
        let counters = subject.simulator.executable.run(words, Options::default()).unwrap();
        [counters["failedAtOnce"], counters["failedLater"]]
    };
    assert_eq!(seen(&call), [0, 0]);
    poke(&subject, &mut call, "index", 0.5, 9);
    assert_eq!(seen(&call), [0, 1]);
}

#[test]
fn the_ends_of_int32_and_the_first_of_several_are_reported() {
    let narrow = VARIANTS.iter().find(|variant| variant.2 == "T=i32 J=i32").unwrap();
    let subject = compiled(*narrow);
    for (first, second) in [(i32::MIN, 3), (i32::MAX, -4)] {
        let mut call = subject.call("O=90 A=3 K=300");
        poke(&subject, &mut call, "index", 0.9, second.into());
        poke(&subject, &mut call, "index", 0.2, first.into());
        assert_fails(&subject, &call, 40);
    }
}

#[test]
fn shapes_that_cannot_work_fail_before_any_launch() {
    use Family::*;
    let cases = [
        (Take, "A=0 K=2"),
        (Gather, "O=2 P=3 A=4 K=4"),
        (Scatter, "A=4 K=4 I=2 Q=3"),
        (RepeatAll, "A=4 K=9"),
        (RepeatAll, "A=4 K=3"),
        (RepeatAll, "A=0 K=3"),
        (RepeatEach, "A=0 K=3"),
    ];
    for (family, shape) in cases {
        assert_fails(&usual(family), &usual(family).call(shape), 40);
    }
}

#[test]
fn counts_must_be_positive_and_add_up() {
    for (family, name, shape) in
        [(Family::RepeatEach, "counts", "A=50 counts=4"), (Family::RepeatAll, "n", "A=50 K=100")]
    {
        let subject = usual(family);
        for count in [-1, 9, i64::MAX, i64::MIN] {
            let mut call = subject.call(shape);
            poke(&subject, &mut call, name, 0.5, count);
            assert_fails(&subject, &call, 40);
        }
    }
}

#[test]
fn a_shape_past_a_limit_is_refused_by_name() {
    let subject = usual(Family::Select);
    let mut call = subject.call("A=2 K=2");
    // The launcher looks at no tensor before it has accepted the dims.
    for (dims, limit) in
        [([1, 1 << 31, 1, 2], "shorter than 2^31"), ([1 << 30, 2, 1 << 30, 2], "2^40 elements")]
    {
        call.dims = dims.into();
        let outcome = subject.simulate(&call, Options::default()).0;
        assert!(
            matches!(&outcome, Err(Error::Refused(Refusal::Limit(_, why))) if why.contains(limit)),
            "{outcome:?}"
        );
    }
}

#[test]
fn narrow_floats_accumulate_in_f32() {
    let variant =
        VARIANTS.iter().find(|each| each.0 == Family::IndexAdd && each.2.contains("bf16"));
    let subject = compiled(*variant.unwrap());
    for inner in [1, 2] {
        let mut call = subject.call(&format!("A=1 K=300 I={inner}"));
        let all =
            |value, count| encode(DType::BF16, vec![Scalar::float(DType::BF16, value); count]);
        (call.bytes[0], call.bytes[2], call.bytes[3]) =
            (all(0.0, inner), all(1.0, 300 * inner), all(1.0, 1));
        assert_eq!(subject.simulate(&call, Options::default()).1[4], all(300.0, inner));
    }
}

#[test]
fn nothing_fails_where_all_outputs_are_empty() {
    let body = "for r in parallel(R):\n    y[r] = x[0] * x[1, r // N]";
    let subject = Subject::of_body(&["x: f32[N, N]", "y: Out[f32[R, N]]"], body, "");
    assert_eq!(subject.agree(&subject.call("R=16 N=0"), 2).unwrap()["launches"], 0);
}
