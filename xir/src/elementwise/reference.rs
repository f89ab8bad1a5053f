//! What each element-wise operation means, in plain Rust.

use super::Elementwise::{self, *};
use crate::basic::Direct;
use crate::maths;
use tilex_abi::{DType, Scalar};

/// Computes `op` on operands that [`Elementwise::result`] accepts.
pub fn evaluate(op: Elementwise, args: &[Scalar]) -> Scalar {
    let a = args[0];
    match op {
        Select => args[if a.bits() != 0 { 1 } else { 2 }],
        Cast(to) => cast(a, to),
        Bitcast(to) => Scalar::from_bits(to, a.bits()),
        Random => maths::random(&mut Direct, a, args[1]),
        Exp2 => maths::exp2(&mut Direct, a),
        Expm1 => maths::expm1(&mut Direct, a),
        Log2 => maths::log2(&mut Direct, a),
        Log1p => maths::log1p(&mut Direct, a),
        Exp => maths::exp(&mut Direct, a),
        Log => maths::log(&mut Direct, a),
        Tanh => maths::tanh(&mut Direct, a),
        Sigmoid => maths::sigmoid(&mut Direct, a),
        Erf => maths::erf(&mut Direct, a),
        Sin => maths::sin(&mut Direct, a),
        Cos => maths::cos(&mut Direct, a),
        Pow if a.dtype().is_float() => maths::pow(&mut Direct, a, args[1]),
        _ if a.dtype() == DType::F32 => evaluate_f32(op, args),
        _ if a.dtype() == DType::F64 => evaluate_f64(op, args),
        _ => evaluate_integer(op, args),
    }
}

fn cast(value: Scalar, to: DType) -> Scalar {
    let from_float = value.dtype().is_float();
    match to {
        _ if to == value.dtype() => value,
        DType::Bool => Scalar::bool(value.as_f64() != 0.0),
        DType::F32 if !from_float => value.integer_to_f32(),
        _ if to.is_float() => Scalar::float(to, value.as_f64()),
        _ if !from_float => Scalar::int(to, value.as_i64()),
        DType::U8 => Scalar::int(to, (value.as_f64() as u8).into()),
        DType::U16 => Scalar::int(to, (value.as_f64() as u16).into()),
        DType::U32 => Scalar::int(to, (value.as_f64() as u32).into()),
        DType::U64 => Scalar::from_bits(to, value.as_f64() as u64),
        DType::I8 => Scalar::int(to, (value.as_f64() as i8).into()),
        DType::I16 => Scalar::int(to, (value.as_f64() as i16).into()),
        DType::I32 => Scalar::int(to, (value.as_f64() as i32).into()),
        _ => Scalar::int(to, value.as_f64() as i64),
    }
}

fn evaluate_integer(op: Elementwise, args: &[Scalar]) -> Scalar {
    let dtype = args[0].dtype();
    let (a, b) = (args[0].as_i128(), args[args.len() - 1].as_i128());
    let shift_fits = (0..8 * dtype.size() as i128).contains(&b);
    let rounded_up = || a.wrapping_rem(b) != 0 && (a < 0) != (b < 0);
    let result = match op {
        Add => a.wrapping_add(b),
        Sub => a.wrapping_sub(b),
        Mul => a.wrapping_mul(b),
        FloorDiv | Mod if b == 0 => 0,
        FloorDiv => a.wrapping_div(b) - i128::from(rounded_up()),
        Mod => a.wrapping_rem(b) + if rounded_up() { b } else { 0 },
        Pow => integer_power(a, b),
        Neg => a.wrapping_neg(),
        Abs => a.wrapping_abs(),
        Minimum => a.min(b),
        Maximum => a.max(b),
        And => a & b,
        Or => a | b,
        Xor => a ^ b,
        Not if dtype == DType::Bool => a ^ 1,
        Not => !a,
        Shl if shift_fits => a << b,
        Shl => 0,
        Shr if shift_fits => a >> b,
        Shr => a >> 127,
        Eq => return Scalar::bool(a == b),
        Ne => return Scalar::bool(a != b),
        Lt => return Scalar::bool(a < b),
        Le => return Scalar::bool(a <= b),
        _ => panic!("{op:?} is not defined on {dtype}"),
    };
    Scalar::int(dtype, result as i64)
}

fn integer_power(base: i128, exponent: i128) -> i128 {
    match (base, exponent) {
        (_, 0) | (1, _) => 1,
        (-1, _) => 1 - 2 * (exponent & 1),
        (_, ..0) => 0,
        _ => {
            let even_part = integer_power(base.wrapping_mul(base), exponent / 2);
            even_part.wrapping_mul(if exponent % 2 == 1 { base } else { 1 })
        }
    }
}

macro_rules! evaluate_float {
    ($name:ident, $float:ty, $dtype:expr) => {
        fn $name(op: Elementwise, args: &[Scalar]) -> Scalar {
            let arg = |index: usize| <$float>::from_bits(args[index].bits() as _);
            let (a, b) = (arg(0), arg(args.len() - 1));
            let rounded_up = |remainder: $float| remainder != 0.0 && (remainder < 0.0) != (b < 0.0);
            let result = match op {
                Add => a + b,
                Sub => a - b,
                Mul => a * b,
                Div => a / b,
                FloorDiv if b == 0.0 => a / b,
                FloorDiv => {
                    let remainder = a % b;
                    let nearly = (a - remainder) / b - <$float>::from(rounded_up(remainder));
                    let whole = nearly.floor() + <$float>::from(nearly - nearly.floor() > 0.5);
                    whole.copysign(a / b)
                }
                Mod => match a % b {
                    remainder if rounded_up(remainder) => remainder + b,
                    remainder => remainder.copysign(b),
                },
                Neg => -a,
                Abs => a.abs(),
                Fma => a.mul_add(arg(1), arg(2)),
                Minimum | Maximum if a.is_nan() || b.is_nan() => <$float>::NAN,
                Minimum => std::cmp::min_by(a, b, <$float>::total_cmp),
                Maximum => std::cmp::max_by(a, b, <$float>::total_cmp),
                Floor => a.floor(),
                Ceil => a.ceil(),
                Round => a.round_ties_even(),
                Sqrt => a.sqrt(),
                Rsqrt => 1.0 / a.sqrt(),
                Eq => return Scalar::bool(a == b),
                Ne => return Scalar::bool(a != b),
                Lt => return Scalar::bool(a < b),
                Le => return Scalar::bool(a <= b),
                _ => panic!("{op:?} is not defined on {}", $dtype),
            };
            Scalar::from_bits($dtype, result.to_bits().into())
        }
    };
}
evaluate_float!(evaluate_f32, f32, DType::F32);
evaluate_float!(evaluate_f64, f64, DType::F64);
