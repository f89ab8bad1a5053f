//! Compiled maths gives the interpreter's bits, whose error the `xir` tests bound.

use crate::support::{Arguments, Array, compare, contrasting_variants, for_each};
use crate::support::{interpreter, launch, text};
use fastrand::Rng;
use std::f64::consts::FRAC_PI_2;
use tilex::DType::{self, F32, F64};

const LEN: usize = 37;

/// Thresholds with their neighbours, any bits at all, and moderate sizes, in a random order.
fn samples(dtype: DType, seed: u64) -> Array {
    const COUNT: usize = 200 * LEN;
    const EDGES: [f64; 22] = [
        0.0,
        1e-310,
        1e-40,
        1.175_494_4e-38,
        0.5,
        1.0,
        2.0,
        3.0,
        FRAC_PI_2,
        87.336_55,
        88.722_84,
        95.0,
        103.972_08,
        176.0,
        730.0,
        708.396_418_532_264_1,
        709.782_712_893_384,
        1_048_576.0,
        1_099_511_627_776.0,
        3.402_823_4e38,
        f64::INFINITY,
        f64::NAN,
    ];
    let mut rng = Rng::with_seed(seed);
    let bits_of = |value: f64| Array::new(dtype, &[], [value]).bits(0);
    let sample = |_| {
        let magnitude = match rng.u8(..4) {
            0 => bits_of(EDGES[rng.usize(..EDGES.len())]).saturating_add_signed(rng.i64(-2..=2)),
            1 => rng.u64(..),
            2 => bits_of(rng.f64() * 8.0),
            _ => bits_of(2f64.powf(rng.f64() * 36.0 - 24.0)),
        };
        magnitude | bits_of(if rng.bool() { 0.0 } else { -0.0 })
    };
    Array::from_bits(dtype, &[COUNT / LEN, LEN], (0..COUNT).map(sample))
}

fn check(expression: &str) {
    let source = text(&format!(
        "def f(x: T[R, N], u: T[R, N], y: Out[T[R, N]]):\n    y[...] = {expression}\n"
    ));
    for dtype in [F32, F64] {
        let arguments = Arguments::of([("x", samples(dtype, 1)), ("u", samples(dtype, 2))]);
        let expected = Ok(launch(&interpreter(&source), &arguments).unwrap());
        for_each(contrasting_variants(), |variant| {
            compare(&arguments, &launch(&variant.kernel(&source), &arguments), &expected)
        });
    }
}

macro_rules! expressions {
    ($($name:ident: $expression:literal,)*) => {$(
        #[test]
        fn $name() {
            check($expression);
        }
    )*};
}

expressions! {
    exp: "exp(x)",
    shifted_exp: "exp(x - max(x, axis=1, keepdims=True))",
    log: "log(x)",
    tanh: "tanh(x)",
    sigmoid: "sigmoid(x)",
    erf: "erf(x)",
    sin: "sin(x)",
    cos: "cos(x)",
    power: "x ** u",
    roots: "where(u < 0, sqrt(x), rsqrt(x))",
    remainder: "x % u",
    floor_division: "x // u",
    extremes: "where(x * u < 1, maximum(x, u), minimum(x, u))",
    rounding: "where(u < 0, round(x), where(u < 1, floor(x), ceil(x)))",
    narrowing: "where(u < 0, f32(f16(x)), f32(bf16(x)))",
    saturation: "where(u < 0, i64(i32(x)), where(u < 1, i64(u8(x)), i64(x)))",
}
