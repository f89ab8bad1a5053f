use super::*;
use crate::elements::encode;
use crate::experiment::tests::case_of;
use tilex_abi::Role;

/// A kernel `k` from `x: f32[N]` to `y`, with its oracle on these values of `x`.
struct Subject {
    case: Case,
    inputs: Vec<Vec<u8>>,
    oracle: Oracle,
}

impl Subject {
    fn new(y: &str, body: &str, x: &[f64]) -> Self {
        let text =
            format!("def k(x: f32[N], y: Out[{y}]):\n    {}\n", body.replace("; ", "\n    "));
        let case = case_of(&text, &format!("N = {}", x.len()));
        let inputs = vec![encode(x.iter().map(|&x| Scalar::float(DType::F32, x))), Vec::new()];
        Self { oracle: Oracle::new(&case, &inputs).unwrap(), case, inputs }
    }

    fn accepts(&self, y: &[f64]) -> bool {
        let dtype = self.case.tensors[1].dtype;
        let element = |&y: &f64| match dtype {
            DType::Bool => Scalar::bool(y != 0.0),
            _ if dtype.is_float() => Scalar::float(dtype, y),
            _ => Scalar::int(dtype, y as i64),
        };
        let bytes = encode(y.iter().map(element));
        self.oracle.check(&self.case, &self.inputs, |_| &bytes).is_ok()
    }
}

#[test]
fn a_near_tie_may_fall_either_way_and_nothing_else_may() {
    // `x - TINY` is `x` in f32, and a little less in f64. The second element is far from any tie.
    let cases = &[
        ("i8[N]", "y[...] = i8(round(x - TINY))", [3.5, 1.25], [4.0, 1.0], [3.0, 1.0]),
        ("f32[N]", "y[...] = floor(x - TINY) * 3", [2.0, 1.25], [6.0, 3.0], [3.0, 3.0]),
        ("f32[N]", "y[...] = ceil(x + TINY)", [2.0, 1.25], [2.0, 2.0], [3.0, 2.0]),
        ("i32[N]", "y[...] = i32(x - TINY)", [2.0, 1.25], [2.0, 1.0], [1.0, 1.0]),
        ("f32[N]", "y[...] = (x - TINY) // 2", [4.0, 3.0], [2.0, 1.0], [1.0, 1.0]),
        ("f32[N]", "y[...] = (x - TINY) % 2", [4.0, 3.0], [0.0, 1.0], [2.0, 1.0]),
        ("f32[N]", "y[...] = where(x - TINY < 2, 7, x)", [2.0, 3.0], [2.0, 3.0], [7.0, 3.0]),
        ("f32[N]", "y[...] = where(x - TINY == 2, 7, x)", [2.0, 3.0], [7.0, 3.0], [2.0, 3.0]),
        (
            "f32[N]",
            "y[...] = f32(bf16(x - TINY))",
            [1.01171875, 1.25],
            [1.015625, 1.25],
            [1.0078125, 1.25],
        ),
        (
            "i64[N]",
            "y[0] = argmax(x + f32(arange(N)) * TINY); y[1] = 5",
            [2.0, 2.0],
            [0.0, 5.0],
            [1.0, 5.0],
        ),
        // Two ties in one element, which fall in opposite directions.
        (
            "f32[N]",
            "y[...] = 10 * round(x - TINY) + round(x - 1 + TINY)",
            [3.5, 1.25],
            [42.0, 10.0],
            [33.0, 10.0],
        ),
    ];
    for (y, body, x, in_f32, in_f64) in cases {
        let subject = Subject::new(y, &body.replace("TINY", "1e-9"), x);
        assert!(subject.accepts(in_f32) && subject.accepts(in_f64), "{body}");
        assert!(!subject.accepts(&[in_f32[0], in_f32[1] + 1.0]), "{body}");
        assert!(!subject.accepts(&[f64::max(in_f32[0], in_f64[0]) + 1.0, in_f32[1]]), "{body}");
    }
}

#[test]
fn an_exact_tie_has_one_answer() {
    let subject = Subject::new("i8[N]", "y[...] = i8(round(x))", &[2.5]);
    assert!(subject.accepts(&[2.0]) && !subject.accepts(&[3.0]));
    let subject = Subject::new("bool[N]", "y[...] = x > 0.5", &[0.5]);
    assert!(subject.accepts(&[0.0]) && !subject.accepts(&[1.0]));
}

#[test]
fn what_f32_loses_before_a_step_is_still_a_mistake() {
    let subject = Subject::new("f32[N]", "y[...] = round((x + 1e8) - 1e8)", &[3.0]);
    assert!(subject.accepts(&[3.0]) && !subject.accepts(&[0.0]));
}

#[test]
fn a_tie_that_would_fault_only_in_f64_does_not() {
    let subject = Subject::new("f32[N]", "y[...] = x[i64(ceil(x[0] + 1e-9))]", &[1.0, 6.0]);
    assert!(subject.accepts(&[6.0, 6.0]) && !subject.accepts(&[1.0, 1.0]));
}

/// For a table of 100 rows of 8, and the 6 `ids` 3, 3, 7, -97, 9 and 7, which name 3 rows.
fn touched(table: &str, body: &str) -> usize {
    let text = format!("def k(table: {table}, ids: i64[R], y: Out[f32[R, N]]):\n    {body}\n");
    let case = case_of(&text, "V = 100, R = 6, N = 8");
    let mut inputs = case.generate_inputs().unwrap();
    inputs[1] = encode([3, 3, 7, -97, 9, 7].map(|id| Scalar::int(DType::I64, id)));
    let touched = Oracle::new(&case, &inputs).unwrap().touched;
    assert_eq!((case.tensors[2].role, touched[2]), (Role::Out, 48));
    assert_eq!(touched[1], if body.contains("ids") { 6 } else { 0 }, "{body}");
    touched[0]
}

#[test]
fn only_the_elements_that_a_kernel_needs_count_as_moved() {
    for (body, rows) in [
        ("for r in parallel(R):\n        y[r, :] = table[ids[r], :]", 3),
        ("y[...] = gather(table, ids, axis=0)", 3),
        ("y[...] = gather(f32(table), ids, axis=0) * 2", 3),
        ("y[...] = table[10, :] + table[11, :] * table[10, :]", 2),
        ("t = table[...]\n    y[...] = t[5, :]", 1),
        ("y[...] = sum(table[::4, :], axis=0)", 25),
        ("y[...] = gather(table, ids, axis=0) + max(table)", 100),
        ("y[...] = 1", 0),
    ] {
        for dtype in ["f32", "bf16"] {
            assert_eq!(touched(&format!("{dtype}[V, N]"), body), 8 * rows, "{dtype}: {body}");
        }
    }
    for (body, rows) in [
        ("for r in range(R):\n        table[ids[r], :] = 1", 3),
        ("table[...] = scatter(table, ids, y[...], axis=0, reduce=\"sum\")", 3),
        ("table[...] = table + 1", 100),
    ] {
        assert_eq!(touched("InOut[f32[V, N]]", body), 8 * rows, "{body}");
    }
}
