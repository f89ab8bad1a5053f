//! Conversions between `f16` and `f32`, for a target without them. No step makes an `f32` subnormal,
//! which some processors are slow at.

use crate::packet::{Builder, Val};
use tilex_abi::DType::{F16, F32, I16, I32};
use tilex_abi::{DType, Scalar};
use tilex_xir::basic::Prim;

/// How many more fraction bits an `f32` has.
const EXTRA_BITS: i64 = 13;
const FRACTION_BITS: i64 = 23;
const SIGN: i64 = 1 << 31;
const EXPONENT: i64 = 0xFF << FRACTION_BITS;
/// The exponent of the least normal `f16`.
const LEAST_EXPONENT: i64 = -14;

pub fn widen(b: &mut Builder, half: Val) -> Val {
    let bits = bitcast(b, half, I16);
    let bits = b.convert(bits, I32);
    let aligned = shift(b, Prim::Shl, bits, EXTRA_BITS);
    // With its three extra exponent bits set, an infinity or a NaN is one as an `f32` too.
    let magnitude = b.and(aligned, !SIGN);
    let magnitude = b.or(magnitude, 7 << 28);
    let (magnitude, scale) = (bitcast(b, magnitude, F32), float(b, two_to(-112)));
    let normal = b.mul(magnitude, scale);
    // A subnormal was read with a leading one and half its scale. Undoing that lowers no other value.
    let (two, leading_one) = (float(b, 2.0), float(b, -two_to(LEAST_EXPONENT)));
    let subnormal = b.apply(Prim::Fma, &[normal, two, leading_one]);
    let magnitude = b.min(normal, subnormal);
    let (magnitude, sign) = (bitcast(b, magnitude, I32), b.and(bits, SIGN));
    let signed = b.or(magnitude, sign);
    bitcast(b, signed, F32)
}

pub fn narrow(b: &mut Builder, single: Val) -> Val {
    let bits = bitcast(b, single, I32);
    let magnitude = b.and(bits, !SIGN);
    let (magnitude, overflow) = (bitcast(b, magnitude, F32), float(b, two_to(16)));
    let magnitude = b.min(magnitude, overflow);
    let exponent = bitcast(b, magnitude, I32);
    let exponent = b.and(exponent, EXPONENT);
    let least = (127 + LEAST_EXPONENT) << FRACTION_BITS;
    let exponent = b.max(exponent, least);
    // Adding a power of two whose last place is the result's rounds, and leaves the significand in
    // the low bits. Its leading one, or a carry, adds to the exponent.
    let power = b.add(exponent, EXTRA_BITS << FRACTION_BITS);
    let power = bitcast(b, power, F32);
    let sum = b.add(magnitude, power);
    let significand = bitcast(b, sum, I32);
    let exponent = b.sub(exponent, least);
    let exponent = shift(b, Prim::ShrLogical, exponent, EXTRA_BITS);
    let half = b.add(significand, exponent);
    let sign = shift(b, Prim::ShrLogical, bits, 16);
    let sign = b.and(sign, SIGN >> 16);
    let half = b.or(half, sign);
    // All ones is a NaN.
    let (is_nan, ones) = (b.ne(single, single), b.constant(Scalar::int(I32, -1)));
    let zero = b.zero(b.ty(ones));
    let nan = b.select(is_nan, ones, zero);
    let half = b.or(half, nan);
    let half = b.convert(half, I16);
    bitcast(b, half, F16)
}

fn two_to(exponent: i64) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}

fn float(b: &mut Builder, value: f64) -> Val {
    b.constant(Scalar::float(F32, value))
}

fn bitcast(b: &mut Builder, val: Val, to: DType) -> Val {
    b.apply(Prim::Bitcast(to), &[val])
}

fn shift(b: &mut Builder, prim: Prim, val: Val, amount: i64) -> Val {
    let amount = b.constant(Scalar::int(I32, amount));
    b.apply(prim, &[val, amount])
}
