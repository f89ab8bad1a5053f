//! A kernel that the target cannot take is refused at its line, never changed in meaning.

use crate::support::program;

const HEAD: &str = "def k(x: T[A, N], index: J[K], src: T[K, N], y: Out[T[K, N]], s: f32):\n";

fn assert_refused(text: &str, settings: &str, line: u32, words: &str) {
    let Err(diagnostic) = program(text, settings) else { panic!("it takes {text}") };
    assert!(diagnostic.message.contains(words), "{text}: {diagnostic}");
    assert_eq!(diagnostic.site.line, line, "{text}: {diagnostic}");
    assert!(diagnostic.help.unwrap().contains("it takes"), "{text}");
}

#[test]
fn anything_but_one_whole_index_operation() {
    let bodies = [
        ("y[...] = src * 2", 2, "no index operation"),
        ("g = gather(x, index, axis=0)\n    y[...] = g * s", 3, "other work"),
        ("z = x + 1\n    y[...] = gather(z, index, axis=0)", 2, "other work"),
        ("y[...] = gather(x, index - 1, axis=0)", 2, "other work"),
        ("y[...] = gather(x, i32(index), axis=0)", 2, "other work"),
        ("y[...] = f32(bf16(gather(x, index, axis=0)))", 2, "other work"),
        ("y[...] = gather(x[::-1, :], index, axis=0)", 2, "not a whole input"),
        ("y[...] = gather(y, index, axis=0)", 2, "not a whole input"),
        ("y[::-1, :] = gather(x, index, axis=0)", 2, "part of a tensor"),
        ("g = gather(x, index, axis=0)\n    y[...] = gather(g, index, axis=0)", 3, "more than one"),
        ("y[...] = gather(x, index, axis=0)\n    y[...] = src", 3, "a second store"),
        ("g = gather(x, index, axis=0)\n    y[...] = src", 3, "no index operation"),
        ("if s > 0:\n        y[...] = gather(x, index, axis=0)", 2, "loop or branch"),
        ("q = A // K\n    y[...] = gather(x, index, axis=0)", 2, "this operation"),
        ("y[...] = scatter(src, index, src * s, axis=0)", 2, "other work"),
        ("y[...] = scatter(src, index, src * src, axis=0, reduce=\"sum\")", 2, "other work"),
        ("for r in parallel(K):\n        y[r, :] = x[index[r], :] * s", 3, "other work"),
        ("for r in parallel(K):\n        y[r, :] = x[index[K - 1 - r], :]", 3, "inside a loop"),
        ("for r in parallel(K):\n        y[r, :] = x[index[r], ::-1]", 3, "inside a loop"),
        ("for r in parallel(K):\n        y[r, :] = x[index[r] - 1, :]", 3, "inside a loop"),
    ];
    for (body, line, words) in bodies {
        assert_refused(&format!("{HEAD}    {body}\n"), "", line, words);
    }
}

#[test]
fn other_dtypes_and_other_outputs() {
    let gather = format!("{HEAD}    y[...] = gather(x, index, axis=0)\n");
    assert_refused(&gather, "T=f64", 1, "`x` as f64");
    assert_refused(&gather, "J=i16", 1, "`index` as i16");
    assert_refused(&gather.replace("Out[T", "Out[f16"), "", 1, "`y` as f16");
    assert_refused(&gather.replace("Out[T", "Out[f32"), "T=f16", 1, "`y` as f32");
    assert_refused(&gather.replace("Out[", "InOut["), "", 1, "in place");
    assert_refused(&gather.replace("s: f32", "z: Out[T[K]]"), "", 1, "a second output");
    let widened = format!("{HEAD}    y[...] = scatter(f32(src), index, src, axis=0)\n");
    assert_refused(&widened, "T=f16", 2, "in its own dtype");
}

#[test]
fn a_lookup_cannot_read_its_own_result() {
    let text =
        "def k(x: i32[A], y: Out[i32[K]]):\n    for r in parallel(K):\n        y[r] = x[y[r]]\n";
    assert_refused(text, "", 3, "inside a loop");
}

#[test]
fn the_check_of_an_unused_gather_is_not_lost() {
    let body = "g = gather(src, index, axis=0)\n    y[...] = gather(x, index, axis=0)";
    assert_refused(&format!("{HEAD}    {body}\n"), "", 3, "more than one");
}
