//! Masks that change once along a row, whose discarded side is skipped.

use crate::support::{Arguments, Array, Draw, Types};
use crate::support::{compare, contrasting_variants, for_each, interpreter, launch, text};
use tilex::DType;

const CODE: &str = "
def skipped(x: f32[R, N], edge: i64[R], y: Out[f32[R, N]]):
    for r in parallel(R):
        keep = arange(N) >= edge[r]
        peak = max(where(keep, x[r, :], -inf))
        powers = where(keep, exp(x[r, :] - peak), 0)
        y[r, :] = powers / sum(powers)

def needed_on_both_sides(x: f32[R, N], edge: i64[R], y: Out[f32[R, N]]):
    for r in parallel(R):
        keep = arange(N) < edge[r]
        powers = exp(x[r, :] - max(where(keep, x[r, :], -inf)))
        y[r, :] = where(keep, 1, powers) * sum(where(keep, powers, 0.5))
";

/// Unmasked, `exp` overflows on the discarded elements.
#[test]
fn the_mask_may_change_anywhere() {
    let call = |len: usize| {
        let shape = [len + 3, len];
        let x = Draw::new(Types::F32[0], 0, len).floats(DType::F32, &shape);
        let x = Array::new(DType::F32, &shape, x.values().into_iter().map(|value| 40.0 * value));
        let edge = Array::from_fn(DType::I64, &shape[..1], |r| r as f64 - 1.0);
        Arguments::of([("x", x), ("edge", edge)])
    };
    let calls = [5, 64, 147].map(call);
    for name in ["skipped", "needed_on_both_sides"] {
        let source = text(CODE).select(name);
        let expected = calls.each_ref().map(|call| launch(&interpreter(&source), call));
        assert!(expected.iter().all(Result::is_ok));
        for_each(contrasting_variants(), |variant| {
            let kernel = variant.kernel(&source);
            let mut cases = calls.iter().zip(&expected);
            cases.try_for_each(|(call, expected)| compare(call, &launch(&kernel, call), expected))
        });
    }
}
