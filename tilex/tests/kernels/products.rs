//! Products have their stated order, and the interpreter's bits under every tiling.
//!
//! The Python tests compare the library's kernels with torch.

use crate::support::{Arguments, Array, Draw, Edge, Placement, Spacing, Types};
use crate::support::{
    compare, contrasting_variants, for_each, interpreter, launch, launch_placed, library, text,
};
use tilex::DType::{self, BF16, F32, F64, I8, I32, I64, U8};
use tilex::{Backend, Kernel, Options};

const BY_ROWS: &str = "def k(x: T[M, K], w: U[N, K], y: Out[V[...]]): y[...] = x @ w.T";
/// Rows, columns and terms, on both sides of each tile, block and packet.
const SIZES: [[usize; 3]; 8] = [
    [2, 3, 0],
    [1, 1, 1],
    [1, 37, 1030],
    [5, 9, 7],
    [13, 33, 64],
    [26, 18, 2100],
    [100, 7, 33],
    [3, 530, 17],
];
const TILINGS: [&str; 8] = [
    "",
    "product_lanes=depth,pack=none,tile=2x8,dot=off",
    "product_lanes=depth,pack=both,tile=3x2,block_rows=7,dot=on",
    "product_lanes=depth,pack=both,tile=4x1,width=16,dot=on",
    "product_lanes=depth,pack=left,tile=2x4,width=16",
    "product_lanes=columns,pack=none,tile=2x2,block_rows=5",
    "product_lanes=columns,pack=both,tile=3x4",
    "product_lanes=columns,pack=right,tile=1x1,width=16",
];

fn operands([left, right]: [DType; 2], [rows, columns, depth]: [usize; 3]) -> Arguments {
    let mut draw = Draw::new(Types::F32[0], rows + columns, depth);
    let mut operand = |dtype: DType, lines| match dtype {
        I8 | U8 | I32 => draw.integers(dtype, &[lines, depth], -(1 << 30)..1 << 30),
        _ => draw.floats(dtype, &[lines, depth]),
    };
    Arguments::of([("x", operand(left, rows)), ("w", operand(right, columns))])
}

#[test]
fn the_order_is_that_of_the_reference() {
    let arguments = operands([F32; 2], [1, 1, 2500]);
    let [x, w] = ["x", "w"].map(|name| arguments[name].values());
    let mut total = 0f32;
    for (x, w) in x.chunks(1024).zip(w.chunks(1024)) {
        let p = Vec::from_iter((0..8).map(|stripe| {
            x.iter()
                .zip(w)
                .skip(stripe)
                .step_by(8)
                .fold(0f32, |sum, (&x, &w)| (x as f32).mul_add(w as f32, sum))
        }));
        total += ((p[0] + p[1]) + (p[2] + p[3])) + ((p[4] + p[5]) + (p[6] + p[7]));
    }
    assert_eq!(
        launch(&interpreter(&text(BY_ROWS)), &arguments).unwrap()[0].values(),
        [f64::from(total)]
    );
}

#[test]
fn every_tiling_gives_the_same_bits_in_any_layout() {
    let layouts = [
        [Spacing::Dense; 2],
        [Spacing::Transposed; 2],
        [Spacing::Padded, Spacing::Transposed],
        [Spacing::Reversed, Spacing::EveryOther],
    ];
    let source = text(BY_ROWS);
    for (turn, dtypes) in
        [[F32; 2], [BF16; 2], [F64; 2], [I8, U8], [I32; 2]].into_iter().enumerate()
    {
        let cases = SIZES
            .map(|size| operands(dtypes, size))
            .map(|arguments| (launch(&interpreter(&source), &arguments), arguments));
        for_each(TILINGS.iter().enumerate(), |&(number, plan)| {
            let backend = if (turn + number) % 4 == 3 { Backend::Cranelift } else { Backend::Llvm };
            let kernel = Kernel::new(
                &source,
                &Options::new().plan(*plan).backend(backend).threads(1 + number % 3),
            )
            .unwrap();
            let spacings = if turn < 2 { &layouts[(turn + number / 2) % 4] } else { &layouts[0] };
            cases.iter().try_for_each(|(expected, arguments)| {
                compare(
                    arguments,
                    &launch_placed(&kernel, arguments, Placement(spacings, Edge::End)),
                    expected,
                )
            })
        });
    }
}

#[test]
fn bound_dims_keep_the_bits() {
    let source = text(BY_ROWS);
    for_each(SIZES.into_iter().chain([[11, 54, 40]]).enumerate(), |&(turn, size)| {
        let arguments = operands([BF16; 2], size);
        let options = ["M", "N", "K"]
            .into_iter()
            .zip(size)
            .fold(Options::new(), |options, (dim, size)| options.set(dim, size));
        let placement = Placement([&[Spacing::Transposed], &[Spacing::Dense]][turn % 2], Edge::End);
        compare(
            &arguments,
            &launch_placed(&Kernel::new(&source, &options).unwrap(), &arguments, placement),
            &launch(&interpreter(&source), &arguments),
        )
    });
}

#[test]
fn the_bf16_dot_is_left_out_where_it_would_flush() {
    let source = text(BY_ROWS);
    let kernel = Kernel::new(&source, &Options::new().plan("pack=both,dot=on")).unwrap();
    // Terms, products and partials that are subnormal, and the least terms that are safe.
    for [left, right] in [[-130, 100], [100, -130], [-70, -70], [-57, -57], [-56, -56]] {
        let side = |power: i32, signs: usize| {
            Array::from_fn(BF16, &[2, 40], |at| {
                2f64.powi(power)
                    * if at / 8 % signs == 1 { -1.0078125 } else { 1.0 + (at % 3) as f64 / 128.0 }
            })
        };
        let arguments = Arguments::of([("x", side(left, 2)), ("w", side(right, 3))]);
        let expected = launch(&interpreter(&source), &arguments);
        assert!(expected.as_ref().unwrap()[0].values().iter().any(|&sum| sum != 0.0));
        assert_eq!(compare(&arguments, &launch(&kernel, &arguments), &expected), Ok(()));
    }
}

#[test]
fn work_around_a_product_shares_its_phase() {
    let source = text(
        "def k(x: bf16[M, K], up: i8[N, K], gate: f32[N, K], b: f32[N], rest: f32[M, N], y: Out[bf16[M, N]]):
    y[...] = (x @ (0.5 * up).T + b) * sigmoid(x @ gate.T) + rest",
    );
    let report = Kernel::new(&source, &Options::new()).unwrap().explain().unwrap().to_string();
    assert!(report.contains("phase 1 of 1") && report.contains("lies along the depth"), "{report}");
}

#[test]
fn the_library_gives_the_same_bits_under_any_plan() {
    let d = &mut Draw::new(Types::F32[0], 1, 1);
    let mut floats = |shapes: &[(&'static str, &[usize])]| {
        Arguments::of(shapes.iter().map(|&(name, shape)| (name, d.floats(F32, shape))))
    };
    let with = |mut arguments: Arguments, name, shape: &[usize], dtype, below: usize| {
        arguments
            .tensors
            .push((name, Array::from_fn(dtype, shape, |at| ((at * 7 + 5) % below) as f64)));
        arguments
    };
    let paged =
        floats(&[("q", &[2, 4, 9]), ("k_cache", &[5, 4, 2, 9]), ("v_cache", &[5, 4, 2, 10])]);
    let cases = [
        ("matmul", floats(&[("a", &[2, 1, 11, 19]), ("b", &[3, 19, 21])])),
        ("linear", floats(&[("x", &[2, 7, 35]), ("w", &[9, 35]), ("bias", &[9])])),
        ("linear_q8_0", with(floats(&[("x", &[11, 64])]), "blocks", &[5, 68], U8, 60)),
        ("linear_q4_0", with(floats(&[("x", &[2, 96])]), "blocks", &[7, 54], U8, 60)),
        (
            "conv2d",
            floats(&[("x", &[2, 4, 9, 7]), ("w", &[6, 2, 3, 2])])
                .with("groups", 2)
                .with("padding", 1),
        ),
        (
            "scaled_dot_product_attention",
            floats(&[("q", &[4, 53, 9]), ("k", &[2, 60, 9]), ("v", &[2, 60, 5])])
                .with("is_causal", 1)
                .with("enable_gqa", 1),
        ),
        (
            "paged_attention",
            with(with(paged, "block_table", &[2, 3], I32, 5), "lengths", &[2], I64, 13),
        ),
    ];
    for (name, arguments) in cases {
        let expected = launch(&interpreter(&library(name)), &arguments);
        assert!(expected.is_ok(), "{name}: {expected:?}");
        let variants = contrasting_variants().into_iter().filter(|each| {
            each.plan.is_empty()
                || each.plan.contains("=16,local_lanes=16")
                || each.plan.contains("=8,local_lanes=2")
        });
        for_each(variants, |variant| {
            compare(&arguments, &launch(&variant.kernel(&library(name)), &arguments), &expected)
        });
    }
}
