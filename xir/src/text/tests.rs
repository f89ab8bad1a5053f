//! The text form reads back exactly, and damaged text gives an error.

use super::parse;
use crate::ir::{Inst, Op, Param, Value};
use crate::transform::remove_dead_code;
use crate::verify;
use tilex_abi::{DType, Scalar};

const EVERYTHING: &str = r#"kernel größe
dims N, "min", "v1"
in x: f32[N, 2*"min" + 1] @1:2-3:4
in "a \22b\5c\0a": i64["v1"]
out y: f32[N, 2*"min" + 1]
inout 長さ: i64
scalar eps: f32
scratch row.1: f32[N]
in_place x, y
{
    v0 "ε": f32 = arg eps
    check nonempty N @5:1-5:9
    check same_length N, "v1"
    check step N - 3
    parallel [N] @6:1-9:2 (v1 "r": i64) {
        v2: i64 = load "a \22b\5c\0a"[v1]
        check index v2, N, v1
        check divisor v2
        v3: f32["min"] = load x[N - v1 - 1, 1:+"min":2]
        v4: f32 = reduce sum v3 times v3 axis 0 striped
        v9: f32["min"], v10: f32 = for div("min", 2) carry v3, v4 (v5: i64, v6: f32["min"], v7: f32) {
            v8: f32["min"] = insert v6[v5], v7
            yield v8, v0
        }
        v11: bool = lt v10, v0
        v14: f32["min"] = if v11 {
            v12: f32["min"] = broadcast v0 []
            yield v12
        } else {
            v13: f32["min"] = extract v9["min" - 1:+"min":-1]
            yield v13
        }
        store y[v1, 1:+"min"], v14
    }
    v15: i64[max(0, N - 1)] = iota max(0, N - 1)
    v16: i64 = reduce argmin v15 axis 0 sequential
    v17: i64 = size N*N*v16 - 9223372036854775808
    store 長さ[], v17
    v18: f32 = cast v16
    store row.1[0], v18
}
"#;

#[test]
fn every_construct_prints_as_it_was_written() {
    let kernel = parse(EVERYTHING).unwrap();
    assert_eq!(kernel.to_string(), EVERYTHING);
    assert_eq!(verify(&kernel), Ok(()));
    assert_eq!(kernel[Param::from_u32(1)].name, "a \"b\\\n");
    assert_eq!(remove_dead_code(&kernel), kernel, "the parser numbers things as the builder does");
    assert_eq!(parse(&format!("\u{feff}{}", EVERYTHING.replace('\n', " ; note\r\n"))), Ok(kernel));
}

#[test]
fn reports_use_the_names_of_the_source() {
    let kernel = parse(EVERYTHING).unwrap();
    assert_eq!(kernel.show_type(&kernel[Param::from_u32(0)].ty), "f32[N, 2*min + 1]");
    let Some(Op::Load { at, .. }) = kernel.definition(Value::from_u32(3)) else { panic!() };
    assert_eq!(kernel.show_subscripts(at), "[N - r - 1, 1:+min:2]");
}

#[test]
fn constants_keep_every_bit() {
    let mut random = fastrand::Rng::with_seed(1);
    for &dtype in DType::ALL {
        let zero = if dtype == DType::Bool { "False" } else { "0" };
        let mut kernel = parse(&format!("kernel k {{ v0: {dtype} = const {zero} }}")).unwrap();
        let sign = 1 << (8 * dtype.size() - 1);
        let mut cases = vec![0, 1, sign, sign - 1, u64::MAX];
        if dtype.is_float() {
            let infinity = Scalar::float(dtype, f64::INFINITY).bits();
            cases.extend([infinity, infinity | sign, infinity + 1, infinity - 1]);
        }
        for bits in cases.into_iter().chain((0..500).map(|_| random.u64(..))) {
            kernel.insts[Inst::from_u32(0)].op = Op::Const(Scalar::from_bits(dtype, bits));
            assert_eq!(parse(&kernel.to_string()).as_ref(), Ok(&kernel), "{kernel}");
        }
    }
}

#[test]
fn errors_give_the_line_and_what_was_expected() {
    for (text, message) in [
        ("", "line 1: expected `kernel`, found the end of the text"),
        ("kernel k {\nv0: f32 = frob v1 }", "line 2: expected an operation, found `frob`"),
        ("kernel k {\n\nv0: f32 = neg v0 }", "line 3: expected a value defined above, found `v0`"),
        ("kernel k { v0: u8 = const 256 }", "line 1: expected a constant of type u8, found `256`"),
        ("kernel k { v0: u8 = const 1 v0: u8 = const 1 }", "line 1: `v0` is defined twice"),
        ("kernel k in x: f32[M] {}", "line 1: expected a number, a dim or a value, found `M`"),
        ("kernel k {} {}", "line 1: expected the end of the text, found `{`"),
    ] {
        assert_eq!(parse(text).unwrap_err().to_string(), message);
    }
    for opening in ["parallel [] {", "check step min("] {
        let deep =
            format!("kernel k {{ {opening}{}", opening.replace("check step ", "").repeat(100_000));
        assert!(parse(&deep).unwrap_err().message.contains("nesting is limited"));
    }
}

#[test]
fn damaged_text_is_refused_or_reads_back() {
    let mut random = fastrand::Rng::with_seed(2);
    let pieces: Vec<&str> = EVERYTHING.split_inclusive([' ', '[', ',', '"']).collect();
    let pieces: Vec<&str> = pieces.into_iter().filter(|piece| *piece != " ").collect();
    let mut outcomes = [0; 3];
    for _ in 0..4000 {
        let mut damaged = pieces.clone();
        damaged[random.usize(..pieces.len())] = pieces[random.usize(..pieces.len())];
        let outcome = parse(&damaged.concat()).map(|kernel| verify(&kernel).map(|()| kernel));
        if let Ok(Ok(kernel)) = &outcome {
            assert_eq!(parse(&kernel.to_string()).as_ref(), Ok(kernel));
        }
        outcomes[outcome.map_or(0, |verdict| 1 + usize::from(verdict.is_ok()))] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 10), "{outcomes:?}");
}
