//! Each element-wise operation in as few basic operations as give the reference's bits.

use super::Elementwise::{self, *};
use super::casts::cast;
use crate::basic::{Basic, Prim};
use crate::maths;
use crate::maths::formula::{Formula, Term, two_to};
use tilex_abi::{DType, Scalar};

/// Carries out `op` on operands that [`Elementwise::result`] accepts.
pub fn expand<B: Basic>(b: &mut B, op: Elementwise, args: &[B::Value]) -> B::Value {
    let float = b.dtype(args[0]).is_float();
    let (x, y) = (Term(args[0]), Term(args[args.len() - 1]));
    match op {
        Add => b.apply(Prim::Add, args),
        Sub => b.apply(Prim::Sub, args),
        Mul => b.apply(Prim::Mul, args),
        Div => b.apply(Prim::Div, args),
        Neg => b.apply(Prim::Neg, args),
        Abs => b.apply(Prim::Abs, args),
        Fma => b.apply(Prim::Fma, args),
        And => b.apply(Prim::And, args),
        Or => b.apply(Prim::Or, args),
        Xor => b.apply(Prim::Xor, args),
        Not => b.apply(Prim::Not, args),
        Eq => b.apply(Prim::Eq, args),
        Ne => b.apply(Prim::Ne, args),
        Lt => b.apply(Prim::Lt, args),
        Le => b.apply(Prim::Le, args),
        Select => b.apply(Prim::Select, args),
        Floor => b.apply(Prim::Floor, args),
        Ceil => b.apply(Prim::Ceil, args),
        Round => b.apply(Prim::Round, args),
        Sqrt => b.apply(Prim::Sqrt, args),
        Rsqrt => {
            let f = Formula::new(b);
            f.div(1.0, f.sqrt(x)).0
        }
        Exp => maths::exp(b, x.0),
        Exp2 => maths::exp2(b, x.0),
        Expm1 => maths::expm1(b, x.0),
        Log => maths::log(b, x.0),
        Log2 => maths::log2(b, x.0),
        Log1p => maths::log1p(b, x.0),
        Random => maths::random(b, x.0, y.0),
        Tanh => maths::tanh(b, x.0),
        Sigmoid => maths::sigmoid(b, x.0),
        Erf => maths::erf(b, x.0),
        Sin => maths::sin(b, x.0),
        Cos => maths::cos(b, x.0),
        Pow if float => maths::pow(b, x.0, y.0),
        Pow => integer_power(&Formula::new(b), x, y).0,
        Minimum if float => float_minimum(&Formula::new(b), x, y).0,
        Maximum if float => float_maximum(&Formula::new(b), x, y).0,
        Minimum => b.apply(Prim::Min, args),
        Maximum => b.apply(Prim::Max, args),
        FloorDiv if float => float_floor_div(&Formula::new(b), x, y).0,
        Mod if float => float_mod(&Formula::new(b), x, y).0,
        FloorDiv | Mod => integer_division(&Formula::new(b), op, x, y).0,
        Shl | Shr => shift(&Formula::new(b), op, x, y).0,
        Cast(to) => cast(&Formula::new(b), x, to).0,
        Bitcast(to) => b.apply(Prim::Bitcast(to), args),
    }
}

/// If either operand is a known number: that number, its term and the other term.
fn known_bound<B: Basic>(
    f: &Formula<B>,
    a: Term<B>,
    b: Term<B>,
) -> Option<(f64, Term<B>, Term<B>)> {
    [(a, b), (b, a)]
        .into_iter()
        .filter_map(|(bound, other)| Some((f.known(bound)?.as_f64(), bound, other)))
        .find(|(value, ..)| !value.is_nan())
}

fn float_minimum<B: Basic>(f: &Formula<B>, a: Term<B>, b: Term<B>) -> Term<B> {
    match known_bound(f, a, b) {
        Some((value, bound, other)) if value == 0.0 && value.is_sign_negative() => {
            f.float(f.or(f.bits(f.min(bound, other)), f.format(a).sign_mask()))
        }
        Some((_, bound, other)) => f.min(bound, other),
        // The two orders differ only for a NaN or for zeros, and then the set bits should win.
        None => f.float(f.or(f.bits(f.min(a, b)), f.bits(f.min(b, a)))),
    }
}

fn float_maximum<B: Basic>(f: &Formula<B>, a: Term<B>, b: Term<B>) -> Term<B> {
    match known_bound(f, a, b) {
        Some((value, bound, other)) if value == 0.0 && value.is_sign_positive() => {
            f.add(f.max(bound, other), 0.0)
        }
        Some((_, bound, other)) => f.max(bound, other),
        None => {
            // As for the minimum, but where zeros differ this ends in -0.0 - -0.0, which is 0.0.
            let (one, other) = (f.bits(f.max(a, b)), f.bits(f.max(b, a)));
            f.sub(f.float(f.or(one, other)), f.float(f.xor(one, other)))
        }
    }
}

fn width(dtype: DType) -> i64 {
    8 * dtype.size() as i64
}

/// `Shl` or `Shr`.
fn shift<B: Basic>(f: &Formula<B>, op: Elementwise, x: Term<B>, amount: Term<B>) -> Term<B> {
    let dtype = f.dtype(x);
    let shifted = |amount| if op == Shl { f.shl(x, amount) } else { f.shr(x, amount) };
    if f.known(amount).is_some_and(|amount| (0..width(dtype)).contains(&amount.as_i64())) {
        return shifted(amount);
    }
    let fits = f.eq(f.and(amount, -width(dtype)), 0);
    if op == Shr && !dtype.is_unsigned() {
        shifted(f.select(fits, amount, width(dtype) - 1))
    } else {
        f.select(fits, shifted(amount), 0)
    }
}

/// `FloorDiv` or `Mod`.
fn integer_division<B: Basic>(f: &Formula<B>, op: Elementwise, a: Term<B>, b: Term<B>) -> Term<B> {
    let dtype = f.dtype(a);
    let remainder = |quotient, divisor| f.sub(a, f.mul(quotient, divisor));
    match f.known(b).map(Scalar::as_i64) {
        Some(divisor @ 1..) if divisor.count_ones() == 1 => match op {
            Mod => f.and(a, divisor - 1),
            _ => f.shr(a, i64::from(divisor.ilog2())),
        },
        Some(1..) => {
            let quotient = if dtype.is_unsigned() {
                f.div(a, b)
            } else {
                // For a negative `a`, the floored quotient is the complement of `!a / b`.
                let negative = f.shr(a, width(dtype) - 1);
                f.xor(f.div(f.xor(a, negative), b), negative)
            };
            if op == Mod { remainder(quotient, b) } else { quotient }
        }
        _ if dtype.is_unsigned() => {
            let divisor = f.max(b, 1);
            let quotient = f.div(a, divisor);
            if op == Mod { remainder(quotient, divisor) } else { f.select(f.eq(b, 0), 0, quotient) }
        }
        _ => {
            // Dividing by 0 or -1 gives the product, and leaves the remainder of dividing by 1.
            let traps = f.eq(f.shr_logical(f.add(b, 1), 1), 0);
            let divisor = f.select(traps, 1, b);
            let quotient = f.div(a, divisor);
            let rest = remainder(quotient, divisor);
            let rounded_up = f.and(f.ne(rest, 0), f.lt(f.xor(a, b), 0));
            match op {
                Mod => f.add(rest, f.select(rounded_up, b, 0)),
                _ => f.select(traps, f.mul(a, b), f.sub(quotient, f.convert(rounded_up, dtype))),
            }
        }
    }
}

fn integer_power<B: Basic>(f: &Formula<B>, base: Term<B>, exponent: Term<B>) -> Term<B> {
    if let Some(exponent @ 1..) = f.known(exponent).map(Scalar::as_i64) {
        return (0..exponent.ilog2()).rev().fold(base, |power, bit| {
            let square = f.mul(power, power);
            if exponent >> bit & 1 == 1 { f.mul(square, base) } else { square }
        });
    }
    // Under a negative exponent only 1 and -1 survive, and for them its parity is enough.
    let negative = f.lt(exponent, 0);
    let start = f.select(f.and(negative, f.ne(f.abs(base), 1)), 0, f.like(base, 1));
    let [power, ..] = f.repeat_while(
        [start, base, f.select(negative, f.and(exponent, 1), exponent)],
        |f, [_, _, exponent]| f.ne(exponent, 0),
        |f, [power, base, exponent]| {
            let power = f.select(f.eq(f.and(exponent, 1), 0), power, f.mul(power, base));
            [power, f.mul(base, base), f.shr_logical(exponent, 1)]
        },
    );
    power
}

/// The exact remainder of `|a| / |b|`.
fn remainder_of_magnitudes<B: Basic>(f: &Formula<B>, a: Term<B>, b: Term<B>) -> Term<B> {
    /// Exact while the quotient fits the fraction. Rounding can make it one too large.
    fn reduce<B: Basic>(f: &Formula<B>, a: Term<B>, b: Term<B>) -> Term<B> {
        let rest = f.fma(f.neg(f.floor(f.div(a, b))), b, a);
        f.select(f.lt(rest, 0.0), f.add(rest, b), rest)
    }
    let format = f.format(a);
    let (a, b) = (f.abs(a), f.abs(b));
    let limit = f.mul(b, two_to(format.fraction_bits));
    // Long division: each step takes off a multiple of `b` scaled to a word below what is left.
    let [small] = f.repeat_while(
        [a],
        |f, [rest]| f.lt(limit, rest),
        |f, [rest]| {
            let normal = f.select(f.lt(b, format.least_normal()), limit, b);
            let fraction = f.and(f.bits(normal), format.fraction_mask());
            let word_below =
                f.float(f.or(fraction, format.bits_of(two_to(1 - format.fraction_bits))));
            let scale = f.float(f.and(f.bits(rest), !format.fraction_mask()));
            [reduce(f, rest, f.mul(word_below, scale))]
        },
    );
    f.select(f.lt(a, b), a, reduce(f, small, b))
}

/// Whether truncating `a / b`, which leaves `rest`, gives more than its floor.
fn rounded_up<B: Basic>(f: &Formula<B>, a: Term<B>, b: Term<B>, rest: Term<B>) -> Term<B> {
    f.and(f.lt(0.0, rest), f.lt(f.xor(f.bits(a), f.bits(b)), 0))
}

fn float_mod<B: Basic>(f: &Formula<B>, a: Term<B>, b: Term<B>) -> Term<B> {
    let rest = remainder_of_magnitudes(f, a, b);
    f.flip_sign(f.select(rounded_up(f, a, b, rest), f.sub(f.abs(b), rest), rest), f.sign(b))
}

fn float_floor_div<B: Basic>(f: &Formula<B>, a: Term<B>, b: Term<B>) -> Term<B> {
    let rest = remainder_of_magnitudes(f, a, b);
    // A zero divisor must give the quotient's infinity, not the remainder's NaN.
    let multiple = f.select(f.eq(b, 0.0), f.abs(a), f.sub(f.abs(a), rest));
    let truncated = f.div(f.flip_sign(multiple, f.sign(a)), b);
    let nearly = f.select(rounded_up(f, a, b, rest), f.sub(truncated, 1.0), truncated);
    let floor = f.floor(nearly);
    f.select(f.lt(0.5, f.sub(nearly, floor)), f.add(floor, 1.0), floor)
}
