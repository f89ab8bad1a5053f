//! Casts, in the few conversions that every back end has.

use crate::basic::Basic;
use crate::maths::formula::{Formula, Term, two_to};
use tilex_abi::{DType, Float8, Scalar};

pub(super) fn cast<B: Basic>(f: &Formula<B>, x: Term<B>, to: DType) -> Term<B> {
    use DType::*;
    let from = f.dtype(x);
    match (from, to) {
        _ if from == to => x,
        (BF16, _) => cast(f, f.float(f.shl(f.convert(f.bitcast(x, I16), I32), 16)), to),
        (F16, _) => cast(f, f.convert(x, F32), to),
        (F8E4M3 | F8E5M2, _) => cast(f, widen_float8(f, x), to),
        (F32 | F64, Bool) => f.ne(x, 0.0),
        (_, Bool) => f.ne(x, 0),
        (Bool, _) if to.is_float() => f.select(x, f.constant(Scalar::float(to, 1.0)), 0.0),
        (_, F8E4M3 | F8E5M2) => round_to_float8(f, cast(f, x, F32), to),
        (F32, BF16) => round_to_bf16(f, x),
        (F32, F16) => f.convert(x, F16),
        (F64, F16 | BF16) => cast(f, round_to_odd(f, x), to),
        (I32 | I64 | U32 | U64, BF16) => cast(f, f.convert(x, F64), to),
        // An integer that `f32` would round overflows `f16` anyway.
        (_, F16 | BF16) => cast(f, f.convert(x, F32), to),
        (F32 | F64, _) if to.is_integer() => saturate(f, x, to),
        _ => f.convert(x, to),
    }
}

fn round_to_bf16<B: Basic>(f: &Formula<B>, x: Term<B>) -> Term<B> {
    let bits = f.bits(x);
    let odd = f.and(f.shr_logical(bits, 16), 1);
    // The carry could turn a NaN into an infinity or a zero. All ones is a NaN.
    let nan = f.select(f.ne(x, x), f.like(bits, -1), 0);
    let rounded = f.or(f.add(f.add(bits, 0x7FFF), odd), nan);
    f.bitcast(f.convert(f.shr_logical(rounded, 16), DType::I16), DType::BF16)
}

/// Narrows to `f32` so that a second rounding, to 16 bits, gives what one rounding would have.
fn round_to_odd<B: Basic>(f: &Formula<B>, x: Term<B>) -> Term<B> {
    let nearest = f.convert(x, DType::F32);
    let back = f.convert(nearest, DType::F64);
    let rounded_away = f.convert(f.lt(f.abs(x), f.abs(back)), DType::I32);
    let inexact = f.convert(f.ne(x, back), DType::I32);
    f.float(f.or(f.sub(f.bits(nearest), rounded_away), inexact))
}

fn saturate<B: Basic>(f: &Formula<B>, x: Term<B>, to: DType) -> Term<B> {
    let end = two_to(8 * to.size() as i64 - i64::from(!to.is_unsigned()));
    match to {
        DType::U8 | DType::U16 => {
            return f.convert(f.convert(f.min(f.max(x, 0.0), end - 1.0), DType::I32), to);
        }
        DType::U32 => {
            return f.convert(
                f.convert(f.min(f.max(f.convert(x, DType::F64), 0.0), end - 1.0), DType::I64),
                to,
            );
        }
        DType::U64 => {
            // The upper half of the range goes by way of the negative integers.
            let signed = f.select(f.le(end / 2.0, x), f.sub(x, end), f.max(x, 0.0));
            return f.convert(f.select(f.le(end, x), -1, f.convert(signed, DType::I64)), to);
        }
        _ => {}
    }
    let floored = f.max(f.select(f.eq(x, x), x, 0.0), -end);
    if to.size() < f.dtype(x).size() {
        f.convert(f.convert(f.min(floored, end - 1.0), DType::I32), to)
    } else {
        // No float holds the greatest integer, so it cannot be the clamp.
        f.select(f.le(end, x), i64::MAX >> (64 - 8 * to.size()), f.convert(floored, to))
    }
}

fn widen_float8<B: Basic>(f: &Formula<B>, x: Term<B>) -> Term<B> {
    let (format, bits) = (Float8::of(f.dtype(x)), f.convert(f.bitcast(x, DType::I8), DType::I32));
    let (rest, greatest) = (f.and(bits, 0x7f), i64::from(format.greatest));
    let normal = f.float(f.add(f.shl(rest, 23 - format.fraction_bits), (127 - format.bias) << 23));
    let subnormal = f.mul(f.convert(rest, DType::F32), format.spacing(0));
    let mut magnitude = f.select(f.lt(rest, 1 << format.fraction_bits), subnormal, normal);
    if format.has_infinity {
        magnitude = f.select(f.eq(rest, greatest), f64::INFINITY, magnitude);
    }
    let magnitude = f.select(f.lt(greatest, rest), f64::NAN, magnitude);
    f.flip_sign(magnitude, f.and(bits, i64::from(i32::MIN)))
}

fn round_to_float8<B: Basic>(f: &Formula<B>, x: Term<B>, to: DType) -> Term<B> {
    let (format, magnitude) = (Float8::of(to), f.abs(x));
    let (bits, dropped) = (f.bits(magnitude), 23 - format.fraction_bits);
    // Adding just under half a step, and the last bit that stays, rounds ties to even.
    let rebiased = f.add(bits, (1 << (dropped - 1)) - 1 - ((127 - format.bias) << 23));
    let normal = f.shr(f.add(rebiased, f.and(f.shr(bits, dropped), 1)), dropped);
    // The last place of this sum is worth one subnormal step.
    let subnormal = f.and(f.bits(f.add(magnitude, format.spacing(0) * two_to(23))), 0xff);
    let rounded = f.select(f.lt(magnitude, two_to(1 - format.bias)), subnormal, normal);
    let rest =
        f.select(f.ne(x, x), i64::from(Float8::NAN), f.min(rounded, i64::from(format.greatest)));
    f.bitcast(f.convert(f.or(rest, f.shr_logical(f.sign(x), 24)), DType::I8), to)
}
