//! Sources at and past the limits, each on a thread with a small stack.

use crate::harness::compile;
use crate::trial;
use libtest_mimic::Trial;
use tilex_abi::limits::{NESTING, SOURCE_BYTES};

/// A name, the text of the refusal if one is due, and the source.
type Case = (&'static str, Option<&'static str>, fn() -> String);

const HEADER: &str = "def k(x: f32[N], n: i64, y: Out[f32[N]]):\n";

fn kernel(body: &str) -> String {
    format!("{HEADER} {}\n", body.replace('\n', "\n "))
}

fn store(expression: &str) -> String {
    kernel(&format!("y[...] = {expression}"))
}

fn wrapped(before: &str, inside: &str, after: &str, times: usize) -> String {
    before.repeat(times) + inside + &after.repeat(times)
}

fn numbered(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(line).collect()
}

/// `count` levels of `opening`, each inside the last, around `inside`.
fn nested(count: usize, opening: impl Fn(usize) -> String, inside: &str) -> String {
    let indented = |depth: usize, text: &str| {
        text.lines().map(|line| " ".repeat(depth) + line + "\n").collect::<String>()
    };
    numbered(count, |depth| indented(depth, &opening(depth))) + &indented(count, inside)
}

/// Helpers that each evaluate `body`, in which `f` is the next of them.
fn helpers(count: usize, body: &str, argument: &str) -> String {
    let helper = |i| format!("def f{i}(v): return {}\n", body.replace('f', &format!("f{}", i + 1)));
    numbered(count, helper)
        + &format!("def f{count}(v): return v\n")
        + &store(&format!("f0({argument})"))
}

fn elifs(count: usize) -> String {
    kernel(
        &("if n < 0: y[0] = 1".to_owned()
            + &numbered(count, |i| format!("\nelif n == {i}: y[0] = {i}"))),
    )
}

/// Loops that each start an accumulator of their own as a literal, and add the next one's to it.
fn accumulators(depth: usize, term: &str) -> String {
    let sums = (0..depth).rev().map(|i| format!("{}a{i} += a{}\n", " ".repeat(i + 1), i + 1));
    let opening = |i| format!("a{i} = 0\nfor i{i} in range(n):");
    let loops = nested(depth, opening, &format!("a{depth} = {term}"));
    kernel(&(loops + &sums.collect::<String>() + "y[:1] = sum(a0)"))
}

pub fn trials() -> Vec<Trial> {
    let (nesting, operations, steps) = (
        Some("nesting limit of 200"),
        Some("limit of 50000 operations"),
        Some("steps of expansion"),
    );
    let cases: [Case; _] = [
        ("source", Some("limit of 1 MiB"), || store("x") + &"#".repeat(SOURCE_BYTES)),
        ("full_source", None, || store("x") + &"#".repeat(SOURCE_BYTES - store("x").len())),
        ("long_name", Some("limit of 255 characters"), || store(&"a".repeat(1_000_000))),
        ("brackets", nesting, || store(&wrapped("(", "x", ")", 400_000))),
        ("most_brackets", None, || store(&wrapped("-exp(1 + 2 * ", "x", ")", NESTING))),
        ("prefixes", nesting, || store(&wrapped("-", "x", "", 1_000_000))),
        ("nots", nesting, || store(&wrapped("not ", "x", "", 200_000))),
        ("powers", nesting, || store(&wrapped("x**", "x", "", 300_000))),
        ("conditionals", nesting, || store(&wrapped("x if n else ", "x", "", 80_000))),
        ("comparisons", nesting, || store(&wrapped("n<", "n", "", 500_000))),
        ("subscripts", nesting, || store(&wrapped("", "x", "[:]", 300_000))),
        ("subscripts_in_brackets", nesting, || {
            store(&wrapped("(", "x", &("[:]".repeat(190) + ")"), 190))
        }),
        ("tuples", nesting, || kernel(&("t = 0\n".to_owned() + &"t = (t,)\n".repeat(100_000)))),
        ("doubling_tuples", steps, || kernel(&("t = 0\n".to_owned() + &"t = t, t\n".repeat(100)))),
        ("blocks", nesting, || kernel(&nested(1000, |_| "if n:".into(), "pass"))),
        ("most_blocks", None, || {
            kernel(&nested(NESTING - 1, |i| format!("if n > {i}:"), "y[0] = 1"))
        }),
        ("elifs", nesting, || elifs(30_000)),
        ("most_elifs", None, || elifs(NESTING - 2)),
        ("early_returns", nesting, || {
            kernel(&numbered(30_000, |i| format!("if n == {i}: return\n")))
        }),
        ("calls", nesting, || helpers(20_000, "f(v)", "x")),
        ("most_calls", None, || helpers(NESTING - 1, "f(v) + 1", "x")),
        ("calls_in_brackets", nesting, || helpers(190, &wrapped("1+(", "f(v)", ")", 190), "x")),
        ("long_sum", operations, || store(&wrapped("x+", "x", "", 500_000))),
        ("longest_sum", None, || store(&wrapped("x+", "x", "", 49_000))),
        ("long_constant", None, || store(&wrapped("1+", "1", "", 500_000))),
        ("long_conjunction", operations, || store(&wrapped("n and ", "n", "", 170_000))),
        ("doubling_helpers", operations, || helpers(60, "f(f(v * v + v) * 2 - v)", "x")),
        ("doubling_repeats", steps, || helpers(60, "f(v) + f(v)", "x")),
        ("doubling_constants", steps, || helpers(60, "f(v) + f(v)", "1")),
        ("doubling_maths", steps, || helpers(60, "sin(f(v)) ** f(v)", "1.5")),
        ("doubling_slices", Some("past the limit"), || {
            helpers(60, "f(v[i32(v[0])::i32(v[1])])[1:] + f(v[::2])[1:]", "x")
        }),
        ("doubling_in_a_constant", steps, || helpers(60, "f(v) + f(v)", "1") + "C = f0(1)"),
        ("slices_of_slices", None, || {
            kernel(&("t = x\n".to_owned() + &"t = t[n::2][1:]\n".repeat(100) + "y[0] = sum(t)"))
        }),
        ("squared_index", None, || {
            kernel(&("i = N + n + 1\n".to_owned() + &"i = i * i + n\n".repeat(5000) + "y[i] = 1"))
        }),
        ("many_variables_and_branches", None, || {
            let branches = numbered(4000, |i| format!("if n == {i}: a{i} = x[0]\n"));
            kernel(&(numbered(50_000, |i| format!("a{i} = 0\n")) + &branches + "y[0] = a7"))
        }),
        ("nested_accumulators", None, || accumulators(100, "x")),
        ("nested_accumulators_of_run_time_length", steps, || accumulators(100, "x[:i0]")),
        ("chained_clamps", Some("past the limit"), || {
            let clamp = |i| format!("i = minimum(maximum(i - n, {i}), N // 3 + i) // 2\n");
            kernel(&("i, n = N, i32(n)\n".to_owned() + &numbered(18_000, clamp)))
        }),
        ("many_computed_slices", Some("past the limit"), || {
            let store = |i| format!(" y[i + {i}:n:2] = x[i:n - {i}][::2]\n");
            kernel(&("for i in parallel(N):\n".to_owned() + &numbered(20_000, store)))
        }),
        ("many_stores", None, || {
            let store = |i| format!(" y[5000 * i + {i}] = x[i] + {i}\n");
            kernel(&("for i in parallel(N // 5000):\n".to_owned() + &numbered(5000, store)))
        }),
        ("many_windows", None, || {
            let store = |i| format!(" y[i] += sum(x[i + {i}:i + {i} + 4])\n");
            kernel(&("for i in range(N - 4000):\n".to_owned() + &numbered(3000, store)))
        }),
        ("many_constants", None, || numbered(50_000, |i| format!("C{i} = {i}\n")) + &store("C77")),
        ("many_parameters", None, || {
            format!(
                "def k(y: Out[f32], {}): y[...] = p7",
                numbered(40_000, |i| format!("p{i}: f32[()], "))
            )
        }),
        ("dims", Some("limit of 256 dims"), || {
            format!(
                "def k(y: Out[f32], {}): pass",
                numbered(40_000, |i| format!("p{i}: f32[D{i}], "))
            )
        }),
    ];
    let case = |(name, refusal, source): Case| {
        let check = move || match (compile(&source(), |_, _| {}), refusal) {
            (Ok(_), refusal) => assert_eq!(refusal, None),
            (Err(error), refusal) => {
                let report = error.render("k", &source());
                assert!(refusal.is_some_and(|text| report.contains(text)), "{report}");
            }
        };
        let thread = std::thread::Builder::new().stack_size(2 << 20);
        trial(format!("limits::{name}"), move || thread.spawn(check).unwrap().join().unwrap())
    };
    cases.into_iter().map(case).collect()
}
