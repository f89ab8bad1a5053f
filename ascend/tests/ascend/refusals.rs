//! What cannot lower is refused with its line, the operation and the reason.

use crate::support::{Subject, program};

const HEAD: &str = "def k(x: T[N, N], y: Out[T[N, N]]):\n    z = x + 1\n    ";

#[test]
fn each_refusal_has_a_line_and_a_reason() {
    let long = "z = z * x - 1\n    ".repeat(1100) + "y[...] = z";
    for (body, settings, line, what, why) in [
        ("y[...] = z @ x", "", 3, "a matrix product", "cube cores"),
        ("y[...] = sort(z, axis=1)", "", 3, "sorting", "cannot scatter"),
        ("y[:, :1], _ = topk(z, 1)", "", 3, "top-k", "`argmax`"),
        ("y[...] = cumsum(z, axis=0)", "", 3, "a running sum", "torch_npu"),
        ("y[...] = T(f64(z) * 3)", "", 3, "this value as f64", "no such type"),
        ("y[...] = z", "T=f64", 1, "`x` as f64", "f32, f16, bf16"),
        (&long, "", 997, "more than 1000 operations", "split the kernel"),
    ] {
        let Err(diagnostic) = program(&format!("{HEAD}{body}\n"), settings) else {
            panic!("it takes {body}")
        };
        assert!(diagnostic.message.contains(what), "{what}: {diagnostic}");
        assert!(diagnostic.site.line.abs_diff(line) <= line / 100, "{what}: {}", diagnostic.site);
        assert!(diagnostic.help.unwrap().contains(why), "{what}");
    }
}

#[test]
fn a_variant_with_too_many_buffers_is_left_out() {
    let sum_of = |count: usize| {
        let tables = Vec::from_iter((0..count).map(|at| format!("t{at}")));
        let (parameters, sum) = (tables.join(": T[P, N], "), tables.join("[p] + "));
        let body = format!(
            "for r in parallel(R):\n        p = position[r]\n        y[r] = ({sum}[p]) / 9"
        );
        format!("def k(position: J[R], {parameters}: T[P, N], y: Out[T[R, N]]):\n    {body}\n")
    };
    let subject = Subject::new(&sum_of(22), "");
    let call = subject.call("R=40 N=9 P=3 odd=0");
    subject.agree(&call, 2).unwrap();
    let notes = subject.plan(&call, 2).phases.remove(0).notes;
    assert!(notes.iter().any(|note| note.starts_with("no variant is batched")), "{notes:?}");
    assert!(program(&sum_of(40), "").is_err_and(|it| it.message.contains("so many values")));
}
