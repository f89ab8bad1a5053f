//! Each rule, broken once. An expected error is a comment on its line: `; error: part of message`.

use super::verify;
use crate::ir::{Block, Inst, Kernel, Op, Param, Value};
use crate::text::parse;

const HEADER: &str = "kernel k dims N in x: f32[N] in n: i64 out y: f32[N] scalar s: f32";

/// Gives each line of `body` that expects an error its own site, and compares.
#[track_caller]
fn check(body: &str) {
    let mut expected = Vec::new();
    let mut text =
        format!("{HEADER} {{ v0: f32[N] = load x[:N] v1: i64 = load n[] v2: f32 = arg s\n");
    for (line, source) in (1..).zip(body.lines()) {
        let Some((code, message)) = source.split_once("; error: ") else {
            text += &format!("{source}\n");
            continue;
        };
        let (op, blocks) = code.split_at(code.find(['(', '{']).unwrap_or(code.len()));
        text += &format!("{op} @{line}:1-{line}:2 {blocks}\n");
        expected.push((line, message));
    }
    let mut errors = verify(&parse(&(text + "}")).unwrap()).err().unwrap_or_default();
    errors.sort_by_key(|error| error.site);
    assert_eq!(errors.len(), expected.len(), "{errors:#?}");
    for (error, (line, message)) in errors.iter().zip(expected) {
        assert!(error.site.line == line && error.message.contains(message), "{error}");
    }
}

#[track_caller]
fn assert_refused(kernel: &Kernel, message: &str) {
    let errors = verify(kernel).unwrap_err();
    assert!(errors.iter().any(|error| error.to_string().contains(message)), "{errors:#?}");
}

#[test]
fn parameters() {
    for (text, message) in [
        ("scalar s: f32[2] {}", "a scalar has a shape"),
        ("in x: f32[-1] {}", "a length is negative"),
        ("in x: f32[1, 1, 1, 1, 1, 1, 1, 1, 1] {}", "the rank is above 8"),
        ("scratch t: f32 in x: f32 {}", "follows a scratch tensor"),
        ("in x: f32[2] out y: f32[3] in_place x, y {}", "of one type"),
        ("inout x: f32[2] out y: f32[2] in_place x, y {}", "not an input and an output"),
        ("(v0: i64) {}", "the block's parameters"),
        ("{ v0: i64 = const 1 yield v0 }", "the yields"),
    ] {
        assert_refused(&parse(&format!("kernel k {text}")).unwrap(), message);
    }
}

#[test]
fn scopes() {
    check(
        "for N (v3: i64) { v4: f32 = load x[v3] }
         store y[0], v4            ; error: v4 is not in scope
         store y[v3], v2           ; error: v3 is not in scope
         v5: f32[v3] = neg v0      ; error: v3 is not in scope
         store y[v2], v2           ; error: not an integer scalar
         v6: f32 = for N carry v2 (v7: i64, v8: f32) { yield v4 } ; error: v4 is not in scope",
    );
}

#[test]
fn operands_and_results() {
    check(
        "v3: f32 = add v2, v1                 ; error: `add` does not take (f32, i64)
         v4: f32[N] = add v0, v2              ; error: the shapes differ
         v5: f64[N] = add v0, v0              ; error: expected (f32[N]), found (f64[N])
         neg v2                               ; error: the results
         v6: f32[N, 2] = broadcast v0 [1]     ; error: expected (f32[2]), found (f32[N])
         v7: f32[N, 2] = broadcast v6 [0, 0]  ; error: not distinct axes
         v8: f32[N] = broadcast v0 [1]        ; error: not distinct axes
         v9: f32[N] = arg x                   ; error: `x` is not a scalar
         check index v2, N, 0                 ; error: expected (i64)
         check divisor v0                     ; error: not an integer",
    );
}

#[test]
fn reductions() {
    check(
        "v3: f32 = reduce sum v0 times v0 axis 0 striped
         v4: f32 = reduce sum v0 axis 1 striped           ; error: no axis 1
         v5: f32 = reduce max v0 times v0 axis 0 striped  ; error: only a float sum
         v6: f32 = reduce sum v0 times v2 axis 0 striped  ; error: expected (f32[N])
         v7: f32 = reduce argmax v0 axis 0 striped        ; error: expected (i64)
         v8: i32[N] = cast v0
         v9: i32 = reduce sum v8 axis 0 striped           ; error: does not take i32",
    );
}

#[test]
fn memory_and_subscripts() {
    check(
        "v3: f32 = load s[]             ; error: `s` is not a tensor
         v4: f32 = load x[0, 0]         ; error: 2 subscripts for rank 1
         v5: f32[2] = load x[0:+2:0]    ; error: a step is zero
         store x[:N], v0                ; error: `x` is not writable
         store y[:N], v2                ; error: expected (f32[N])
         store y[0], v1                 ; error: expected (f32)
         v6: f32 = extract v0[]         ; error: 0 subscripts for rank 1
         v7: f32[N] = insert v0[0], v0  ; error: expected (f32)",
    );
}

#[test]
fn blocks() {
    check(
        "for N {}                                                  ; error: parameters
         v3: f32 = for N carry v2 (v4: i64, v5: f32) { yield v4 }  ; error: the yields
         if v2 {} else {}                                          ; error: expected (bool)
         v6: bool = const True
         v7: f32 = if v6 { yield v2 } else { yield v1 }            ; error: the yields
         parallel [N, N] (v8: i64) {}                              ; error: parameters
         parallel [] { for 2 (v9: i64) {
             parallel [] {}                                        ; error: inside another
         } }",
    );
}

#[test]
fn capacities() {
    check(
        "v3: i64[max(0, min(v1, N))] = iota max(0, min(v1, N))
         v4: i64[v1] = iota v1   ; error: no dims bound the length v1
         v5: i64[v1] = neg v4",
    );
}

#[test]
fn structure_that_text_cannot_break() {
    let text = format!("{HEADER} {{ v0: f32 = arg s for N (v1: i64) {{ store y[v1], v0 }} }}");
    let sound = parse(&text).unwrap();
    assert_eq!(verify(&sound), Ok(()));
    const ARG: u32 = 0;
    const LOOP: u32 = 2;
    fn set(kernel: &mut Kernel, inst: u32, op: Op) {
        kernel.insts[Inst::from_u32(inst)].op = op;
    }
    fn loop_over(body: u32) -> Op {
        Op::For { count: 1.into(), carried: Vec::new(), body: Block::from_u32(body) }
    }
    type Damage = fn(&mut Kernel);
    let cases: [(Damage, &str); 10] = [
        (|k| set(k, ARG, Op::Arg(Param::from_u32(9))), "param9 does not exist"),
        (|k| set(k, ARG, Op::Size(Value::from_u32(9).into())), "v9 is not in scope"),
        (|k| set(k, LOOP, loop_over(9)), "block9 does not exist"),
        (|k| set(k, LOOP, loop_over(0)), "block0 is used twice"),
        (
            |k| k.blocks[k.body].insts.push(Inst::from_u32(ARG)),
            "inst0 does not exist or is used twice",
        ),
        (|k| k.insts[Inst::from_u32(LOOP)].results.push(Value::from_u32(0)), "v0 is defined twice"),
        (|k| k.values[Value::from_u32(0)].inst = None, "v0 names the wrong definition"),
        (|k| k.dims.clear(), "dim0 does not exist"),
        (|k| _ = k.dims.push("N".to_owned()), "two dims are named `N`"),
        (|k| k.params[Param::from_u32(1)].name = "x".to_owned(), "the name is taken"),
    ];
    for (damage, message) in cases {
        let mut kernel = sound.clone();
        damage(&mut kernel);
        assert_refused(&kernel, message);
    }
}
