//! What cannot lower is refused with its line, the operation and the reason.

use crate::support::program;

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
