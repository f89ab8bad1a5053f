//! Work that crosses rows: loops in another order, bands, tiles, and accumulators in memory.

use crate::support::Spacing::{self, Dense, Transposed};
use crate::support::{Arguments, Draw, Edge, Placement, Types};
use crate::support::{compare, contrasting_variants, for_each, interpreter, launch, launch_placed};
use tilex::{DType, Kernel, Source};

/// Rows around a stripe, a tree, a block of either order and several; columns around a packet, a band
/// and a tile.
const SIZES: [[usize; 2]; 10] = [
    [0, 9],
    [1, 33],
    [7, 3],
    [31, 70],
    [64, 17],
    [65, 1061],
    [300, 300],
    [643, 131],
    [4099, 35],
    [12301, 11],
];

/// `expected` is part of the plan's report at one size, which shows that the test reaches its subject.
fn check(body: &str, spacing: Spacing, expected: &str) {
    let code = format!(
        "def k(x: f32[M, N], y: Out[f32[M, N]], s: Out[f32[N]], t: Out[f32[M]]):\n    {}\n",
        body.replace('\n', "\n    ")
    );
    let source = Source::text("k.tile", &code);
    let cases = SIZES.map(|size @ [rows, len]| {
        let x = Draw::new(Types::F32[0], rows, len).floats(DType::F32, &size);
        let arguments = Arguments::of([("x", x)]);
        (size, launch(&interpreter(&source), &arguments), arguments)
    });
    for_each(contrasting_variants().into_iter().enumerate(), |(turn, variant)| {
        let open = variant.kernel(&source);
        for (number, ([rows, len], wanted, arguments)) in cases.iter().enumerate() {
            let bound =
                || Kernel::new(&source, &variant.options().set("M", *rows).set("N", *len)).unwrap();
            let bound = (number % 5 == turn % 5).then(bound);
            for kernel in bound.iter().chain([&open]) {
                compare(
                    arguments,
                    &launch_placed(kernel, arguments, Placement(&[spacing], Edge::End)),
                    wanted,
                )?;
            }
        }
        Ok(())
    });

    let (size, data) = ([2000, 700], vec![0f32; 2000 * 700]);
    let strides = if let Dense = spacing { [700, 1] } else { [1, 2000] };
    let x = tilex::View::new(&data, &size).unwrap().strided(0, &size, &strides).unwrap();
    let kernel = Kernel::new(&source, &tilex::Options::new().set("M", 2000).set("N", 700)).unwrap();
    let report = kernel.call().arg(x).explain().unwrap().to_string();
    assert!(report.contains(expected), "{report}");
}

#[test]
fn a_sum_down_columns_keeps_its_order() {
    check("s[...] = sum(x * x, axis=0) + max(x, axis=0, init=-9)", Dense, "8 rows at a time");
    check("s[...] = sum(x, axis=0)", Transposed, "the order of memory");
}

#[test]
fn programs_that_cross_rows_become_bands() {
    let normalise =
        "for j in parallel(N):\n    d = x[:, j] - mean(x[:, j])\n    y[:, j] = d * sum(d * d) + j";
    check(normalise, Dense, "bands");
    check("for i in parallel(M): t[i] = prod(1 + x[i, :] / 64)", Transposed, "8 rows at a time");
    check(
        "for j in parallel(N): s[N - 1 - j] = max(x[::-1, j] * arange(M), init=0)",
        Dense,
        "bands",
    );
}

#[test]
fn a_recurrence_down_columns_carries_a_row() {
    let scan = "for j in parallel(N):
    level = 0.5
    for i in range(M):
        level = level / 2 + x[i, j]
        if i > 1: y[i, j] = level
    s[j] = level";
    check(scan, Dense, "bands");
}

#[test]
fn a_transposed_operand_is_read_in_tiles() {
    let body = "def k(x: f32[M, N], y: Out[f32[N, M]]):\n    for j in parallel(N): y[j, :] = x[:, j] + j\n";
    let source = Source::text("k.tile", body);
    let options = tilex::Options::new().plan("width=8,local_lanes=1");
    let kernel = Kernel::new(&source, &options).unwrap();
    assert!(kernel.explain().unwrap().to_string().contains("in tiles of 256"));
    for_each(SIZES, |size @ &[rows, len]| {
        let arguments =
            Arguments::of([("x", Draw::new(Types::F32[0], rows, len).floats(DType::F32, size))]);
        compare(
            &arguments,
            &launch(&kernel, &arguments),
            &launch(&interpreter(&source), &arguments),
        )
    });
}

#[test]
fn a_border_may_be_wider_than_any_axis() {
    for test in [
        "i > 9223372036854775807",
        "i - K >= 9223372036854775807",
        "i + K < -9223372036854775807",
        "i > K * 32768 + 4611686018427387904",
        "i > K * K * K",
        "i >= K",
        "i + K >= L",
    ] {
        let code = format!(
            "def k(x: f32[L], w: f32[K], y: Out[f32[L]]):
    for i in parallel(L):
        y[i] = (0.0 if {test} else x[i]) + (x[i - 1] if i >= 1 else 0.0)
"
        );
        let source = Source::text("k.tile", &code);
        let kernel = Kernel::new(&source, &tilex::Options::new()).unwrap();
        for [length, window] in [[0, 0], [1, 3], [6, 20], [40, 0], [40, 3]] {
            let mut draw = Draw::new(Types::F32[0], 1, length);
            let [x, w] = [length, window].map(|count| draw.floats(DType::F32, &[count]));
            let arguments = Arguments::of([("x", x), ("w", w)]);
            let wanted = launch(&interpreter(&source), &arguments);
            assert_eq!(
                compare(&arguments, &launch(&kernel, &arguments), &wanted),
                Ok(()),
                "{test}"
            );
        }
    }
}
