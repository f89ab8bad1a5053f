//! Input past a stated limit is refused with the limit named, and input just within it works.

use crate::support::{Arguments, Array, launch, text};
use tilex::{Backend, DType, ErrorKind, Kernel, Options, Result, View};

const HEAD: &str = "def f(x: f32[N], y: Out[f32[N]]):\n";

/// What the kernel makes of a 3.
fn run(code: &str) -> Result<f64> {
    let kernel = Kernel::new(&text(code), &Options::new())?;
    let arguments = Arguments::of([("x", Array::new(DType::F32, &[1], [3.0]))]);
    Ok(launch(&kernel, &arguments)?[0].value(0))
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T>, kind: ErrorKind, limit: &str) {
    let error = outcome.err().expect("it was not refused");
    assert!(error.kind() == kind && error.to_string().contains(limit), "{error:?}");
    assert!(error.to_string().len() < 2000, "the message is too long to read");
}

#[test]
fn source_size() {
    let padded = |bytes: usize| {
        let code = format!("{HEAD}    y[:] = x\n#");
        format!("{code}{}", "-".repeat(bytes - code.len()))
    };
    assert_eq!(run(&padded(1 << 20)).unwrap(), 3.0);
    assert_refused(run(&padded((1 << 20) + 1)), ErrorKind::Source, "1 MiB");
}

#[test]
fn nesting() {
    let brackets = |n: usize| format!("{HEAD}    y[:] = {}x{}\n", "abs(".repeat(n), ")".repeat(n));
    let signs = |n: usize| format!("{HEAD}    y[:] = {}x\n", "- ".repeat(n));
    let blocks = |n: usize| {
        let ifs = String::from_iter((1..=n).map(|i| format!("{:i$}if x[0] > -{i}:\n", "")));
        format!("{HEAD}{ifs} {:n$}y[:] = x\n", "")
    };
    let helpers = |n: usize| {
        let chain = (0..n).map(|i| format!("def h{}(v):\n    return h{i}(v)\n", i + 1));
        format!("def h0(v):\n    return v\n{}{HEAD}    y[:] = h{n}(x)\n", String::from_iter(chain))
    };
    for nest in [brackets, signs, blocks, helpers] {
        assert_eq!(run(&nest(190)).unwrap(), 3.0);
        for depth in [202, 1000] {
            assert_refused(run(&nest(depth)), ErrorKind::Source, "limit of 200");
        }
    }
}

#[test]
fn rank() {
    let declared = |rank: usize| {
        let dims = vec!["1"; rank].join(", ");
        format!("def f(x: f32[1], y: Out[f32[{dims}]]):\n    y[...] = x\n")
    };
    let made = |rank: usize| format!("{HEAD}    y[0] = sum(x[{}:])\n", "None, ".repeat(rank - 1));
    for with_rank in [declared, made] {
        assert_eq!(run(&with_rank(8)).unwrap(), 3.0);
        assert_refused(run(&with_rank(9)), ErrorKind::Source, "limit of 8");
    }
    assert_refused(View::new(&[3.0f32], &[1; 9]), ErrorKind::Value, "8");
}

#[test]
fn inlined_size() {
    let doubling = |n: usize| {
        let chain = (0..n).map(|i| format!("def h{}(v):\n    return h{i}(h{i}(v))\n", i + 1));
        let chain = String::from_iter(chain);
        format!("def h0(v):\n    return v + 1\n{chain}{HEAD}    y[:] = h{n}(x)\n")
    };
    assert_eq!(run(&doubling(8)).unwrap(), 259.0);
    for (levels, limit) in [(17, "limit of 50000 operations"), (100, "limit of 2500000 steps")] {
        assert_refused(run(&doubling(levels)), ErrorKind::Source, limit);
    }
}

/// Its tile is written at a computed position, so no plan can do without it.
const LARGE_TILE: &str = "
def f(empty: f32[0, N], k: i64, y: Out[f32[1]]):
    tile = full(N, 2.0, f32)
    tile[k] = 1
    y[0] = sum(tile)
";

#[test]
fn temporary_memory_at_compile_time() {
    let check = |len: i64| Kernel::new(&text(LARGE_TILE), &Options::new().set("N", len))?.check();
    check(1 << 28).unwrap();
    for len in [1 << 30, 1 << 48] {
        assert_refused(check(len), ErrorKind::Plan, "limit of 2 GiB");
    }
}

#[test]
fn temporary_memory_at_launch() {
    for backend in [Backend::Llvm, Backend::Interp] {
        let kernel = Kernel::new(&text(LARGE_TILE), &Options::new().backend(backend)).unwrap();
        let run = |len| kernel.call().arg(View::new(&[0.0f32; 0], &[0, len])?).arg(5).run();
        for len in [1 << 30, 1 << 48] {
            assert_refused(run(len), ErrorKind::Memory, "limit of 2");
        }
        assert_eq!(run(1000).unwrap()[0].as_slice::<f32>().unwrap(), [1999.0]);
    }
}

/// Going over the whole tile for each update would take 10^12 steps.
#[test]
fn a_scatter_in_a_loop_touches_only_what_it_updates() {
    const LEN: usize = 1 << 20;
    let positions = Vec::from_iter((0..LEN as i64).map(|i| i / 2));
    let cases = [
        ("for r in parallel(1):", "f32", "1.0, reduce='sum'", 2.0),
        ("for r in parallel(1):", "bf16", "1.0, reduce='sum'", 2.0),
        ("for r in parallel(1):", "f32", "1.0, reduce='mean'", 0.75),
        ("for r in parallel(1):", "f32", "gather(t, at) * 2 + 1", 3.0),
        ("if True:", "f32", "1.0", 1.0),
        ("if True:", "f16", "gather(t, at) + 1, reduce='sum'", 3.0),
    ];
    for (context, dtype, update, wanted) in cases {
        let code = format!(
            "def k(ids: i64[N], y: Out[f32[N]]):
    {context}
        t = zeros(N, {dtype})
        for i in range(N):
            at = ids[i:i + 1]
            t = scatter(t, at, {update})
        y[...] = t
"
        );
        let kernel = Kernel::new(&text(&code), &Options::new()).unwrap();
        let y = kernel.call().arg(View::new(&positions, &[LEN]).unwrap()).run().unwrap();
        let (updated, rest) = y[0].as_slice::<f32>().unwrap().split_at(LEN / 2);
        assert!(updated.iter().all(|&each| each == wanted), "{code}");
        assert!(rest.iter().all(|&each| each == 0.0), "{code}");
    }
}
