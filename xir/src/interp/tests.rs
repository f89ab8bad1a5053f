//! The interpreter against results worked out by hand.

use super::{Argument, Error, run};
use crate::text::parse;
use crate::verify;
use tilex_abi::{Fault, FaultKind};

/// Runs a body that has `x: f32[N]` and writes `y: f32[M]`, which starts as garbage.
fn outcome(body: &str, x: &[f32], outputs: usize) -> Result<Vec<f32>, Error> {
    let kernel =
        parse(&format!("kernel k dims N, M in x: f32[N] out y: f32[M] {{ {body} }}")).unwrap();
    verify(&kernel).unwrap();
    let input: Vec<u8> = x.iter().flat_map(|element| element.to_le_bytes()).collect();
    let mut output = vec![0xff; 4 * outputs];
    let args = &mut [Argument::Input(&input), Argument::Output(&mut output)];
    run(&kernel, &[x.len() as i64, outputs as i64], args)?;
    Ok(output.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect())
}

fn reduced(how: &str, x: &[f32]) -> f32 {
    let dtype = if how.starts_with("arg") { "i64" } else { "f32" };
    let body = format!(
        "v0: f32[N] = load x[:N] v1: {dtype} = reduce {how} v2: f32 = cast v1 store y[0], v2"
    );
    outcome(&body, x, 1).unwrap()[0]
}

#[test]
fn sums_follow_the_documented_order() {
    // Two ones survive beside 2^24 only if they meet each other first.
    let meet_first = |order: &str, len: usize, big: usize, ones: [usize; 2]| {
        let mut x = vec![0.0; len];
        (x[big], x[ones[0]], x[ones[1]]) = (16_777_216.0, 1.0, 1.0);
        reduced(&format!("sum v0 axis 0 {order}"), &x) == 16_777_218.0
    };
    assert!(meet_first("striped", 70, 0, [1, 33]), "one partial");
    assert!(!meet_first("striped", 70, 0, [32, 64]), "rising order");
    assert!(meet_first("striped", 32, 0, [1, 17]), "the first step of the butterfly");
    assert!(!meet_first("striped", 32, 0, [1, 2]), "later steps");
    assert!(!meet_first("striped", 5000, 0, [4064, 4096]), "the end of a block");
    assert!(meet_first("striped", 5000, 0, [4096, 4128]), "the second block");
    assert!(!meet_first("sequential", 200, 0, [127, 128]));
    assert!(meet_first("sequential", 200, 0, [128, 129]));
    assert!(!meet_first("sequential", 3 * 128, 0, [128, 256]), "three blocks split after two");
    assert!(meet_first("sequential", 4 * 128, 0, [256, 384]));
    assert!(!meet_first("sequential", 6 * 128, 0, [384, 512]), "six blocks split after four");
}

#[test]
fn reductions_have_identities_and_fuse_products() {
    assert_eq!(reduced("sum v0 axis 0 striped", &[]).to_bits(), (-0.0f32).to_bits());
    assert_eq!(reduced("prod v0 axis 0 striped", &[2.0, 3.0, 4.0]), 24.0);
    assert_eq!(reduced("max v0 axis 0 striped", &[]), f32::NEG_INFINITY);
    assert!(reduced("min v0 axis 0 striped", &[1.0, f32::NAN, 0.0]).is_nan());
    let (a, b) = (3.0 / 16384.0, 1.0 + 1.0 / 4096.0f32);
    assert_ne!(b.mul_add(b, a * a * 0.25), b * b + a * a * 0.25);
    assert_eq!(
        reduced("sum v0 times v0 axis 0 sequential", &[a / 2.0, b]),
        b.mul_add(b, a * a * 0.25)
    );
}

#[test]
fn arg_reductions_take_the_first_nan_or_extreme() {
    for kind in ["argmax", "argmin"] {
        let position = |x: &[f32]| reduced(&format!("{kind} v0 axis 0 striped"), x);
        assert_eq!(position(&[2.0, f32::NAN, 7.0, f32::NAN]), 1.0);
        assert_eq!([position(&[-0.0, 0.0]), position(&[0.0, -0.0]), position(&[])], [0.0; 3]);
        assert_eq!(position(&[1.0, 5.0, 0.0, 5.0, 0.0]), if kind == "argmax" { 1.0 } else { 2.0 });
    }
}

#[test]
fn views_compose_and_unwritten_outputs_are_zero() {
    let body = "v0: f32[3] = load x[4:+3:-2]
                v1: f32[2, 3] = broadcast v0 [1]
                v2: f32 = const 9.0
                v3: f32[2, 3] = insert v1[1, 0], v2
                v4: f32[3] = reduce sum v3 axis 0 sequential
                v5: f32[2] = extract v4[0:+2:2]
                store y[3:+2:-2], v5";
    assert_eq!(outcome(body, &[1.0, 2.0, 3.0, 4.0, 5.0], 5), Ok(vec![0.0, 2.0, 0.0, 14.0, 0.0]));
}

#[test]
fn an_insert_leaves_other_values_alone() {
    let body = "v0: f32[N] = load x[:N]
                v1: f32[2] = extract v0[:2]
                for 2 (v2: i64) {
                    v3: f32 = const 0.0
                    v4: f32[N] = insert v0[v2], v3
                    v5: f32 = reduce sum v4 axis 0 striped
                    store y[v2], v5
                }
                v6: f32[N] = insert v0[1:+2], v1
                store y[2:+2], v1
                store y[4:+N], v6";
    assert_eq!(outcome(body, &[1.0, 2.0, 4.0], 7), Ok(vec![6.0, 5.0, 1.0, 2.0, 1.0, 1.0, 2.0]));
}

/// With a copy for each insert, this would move 160 GB.
#[test]
fn a_loop_of_guarded_inserts_reuses_its_tile() {
    let body = "v0: f32[N] = load x[:N]
                v8: f32[N] = for N - 1 carry v0 (v1: i64, v2: f32[N]) {
                    v3: f32 = extract v2[v1]
                    v4: bool = eq v3, v3
                    v7: f32[N] = if v4 {
                        v5: f32[1] = extract v2[v1:+1]
                        v6: f32[N] = insert v2[v1 + 1:+1], v5
                        yield v6
                    } else { yield v2 }
                    yield v7
                }
                v9: f32 = extract v8[N - 1]
                store y[0], v9";
    let mut x = vec![0.0; 200_000];
    x[0] = 7.0;
    assert_eq!(outcome(body, &x, 1), Ok(vec![7.0]));
}

#[test]
fn faults_carry_their_details() {
    use FaultKind::*;
    for (check, kind, [value, limit, position]) in [
        ("v0: i64 = const -5 check index v0, N, M + 1", IndexOutOfRange, [-5, 4, 2]),
        ("v0: i64 = const 4 check index v0, N, 0", IndexOutOfRange, [4, 4, 0]),
        ("v0: f32[N] = load x[:N] v1: i8[N] = cast v0 check divisor v1", ZeroDivisor, [0, 0, 2]),
        ("v0: i64 = const -4 check index v0, N, 0 check nonempty N - 4", EmptyReduction, [0; 3]),
        ("check same_length N, M", LengthMismatch, [4, 1, 0]),
        ("for -1 (v0: i64) { check step 0 } check step M - 1", ZeroStep, [0; 3]),
    ] {
        let fault = Fault { kind, line: 3, column: 7, value, limit, position };
        let body = format!("{check} @3:7-3:9");
        assert_eq!(outcome(&body, &[1.0, 2.0, 0.5, 0.0], 1), Err(Error::Fault(fault)));
    }
}

#[test]
fn programs_run_in_row_major_order() {
    let body = "parallel [2, 3] (v0: i64, v1: i64) {
                    v2: i64 = size 2*v0 + v1 check index v2, 2, 3*v0 + v1
                }";
    assert!(matches!(outcome(body, &[], 1), Err(Error::Fault(Fault { position: 2, .. }))));
}

#[test]
fn nothing_runs_if_every_output_is_empty() {
    assert_eq!(outcome("check step 0", &[1.0], 0), Ok(Vec::new()));
}

#[test]
fn a_tile_past_the_limit_is_refused() {
    for op in
        ["i64[N*4294967296] = iota N*4294967296", "f32[4294967296, 4294967296] = broadcast v0 []"]
    {
        let body = format!("v0: f32 = const 1.0 v1: {op}");
        assert_eq!(outcome(&body, &[1.0], 1), Err(Error::TooLarge));
    }
}

#[test]
#[should_panic = "compiler bug"]
fn an_unchecked_access_out_of_range_is_a_bug() {
    _ = outcome("v0: f32[2] = load x[1:+2]", &[1.0, 2.0], 1);
}
