//! Every basic operation, on every dtype that it takes, at every width.

use crate::batch::{Batch, Body, WIDTHS};
use tilex_abi::DType::{self, *};
use tilex_abi::Scalar;
use tilex_xir::basic::Prim::{self, *};

const INTEGERS: [DType; 5] = [U8, I8, I16, I32, I64];

fn at_every_width(dtypes: &[DType], fill: impl Fn(&mut Body, DType)) {
    let mut batch = Batch::default();
    for lanes in WIDTHS {
        dtypes.iter().for_each(|&dtype| batch.add(lanes, |body| fill(body, dtype)));
    }
    batch.check();
}

#[test]
fn float_arithmetic() {
    at_every_width(&[F32, F64], |body, dtype| {
        let [x, y, z] = [0, 1, 2].map(|position| body.operand(dtype, position));
        for prim in [Neg, Abs, Sqrt, Floor, Ceil, Round] {
            body.test(prim, &[&x]);
        }
        let constants = [0.0, -2.5].map(|value| body.constant(Scalar::float(dtype, value)));
        for prim in [Add, Sub, Mul, Div, Min, Max, Eq, Ne, Lt, Le] {
            body.test(prim, &[&x, &y]);
            for constant in &constants {
                body.test(prim, &[&x, constant]);
                body.test(prim, &[constant, &x]);
            }
        }
        body.test(Fma, &[&x, &y, &z]);
        let product = body.apply(Mul, &[&x, &y]);
        let negated = body.apply(Neg, &[&product]);
        body.test(Fma, &[&x, &y, &negated]);
        body.test(Add, &[&product, &z]);
    });
}

#[test]
fn integer_arithmetic() {
    at_every_width(&INTEGERS, |body, dtype| {
        let [x, y] = [0, 1].map(|position| body.operand(dtype, position));
        for prim in [Neg, Abs, Not] {
            body.test(prim, &[&x]);
        }
        let [four, negative] = [4, -3].map(|value| body.constant(Scalar::int(dtype, value)));
        let uniform = body.shuffle(&y, &y, &vec![0; body.lanes]);
        for prim in [Add, Sub, Mul, Min, Max, And, Or, Xor, Shl, Shr, ShrLogical, Eq, Ne, Lt, Le] {
            [&y, &four, &negative].into_iter().for_each(|y| body.test(prim, &[&x, y]));
        }
        let scalar = body.b.lane(y.val, 0);
        let amount = crate::batch::Column { val: body.b.widen(scalar, body.lanes), ..uniform };
        for prim in [Shl, Shr, ShrLogical] {
            body.test(prim, &[&x, &amount]);
        }
        let allowed = |y: &Option<Scalar>| {
            y.filter(|y| !matches!(y.as_i64(), 0 | -1)).unwrap_or(Scalar::int(dtype, 3))
        };
        let divisors: Vec<Scalar> = y.values.iter().map(allowed).collect();
        let divisors = body.load("divisors".into(), &divisors);
        [&divisors, &four, &negative].into_iter().for_each(|y| body.test(Div, &[&x, y]));
    });
}

#[test]
fn conversions_and_bitcasts() {
    at_every_width(DType::ALL, |body, from| {
        let x = body.operand(from, 0);
        for &to in DType::ALL.iter().filter(|&&to| to != from) {
            let converts = match (from, to) {
                (F32, F64 | F16) | (F64 | F16, F32) | (F32 | F64, I32 | I64) => true,
                (_, F32 | F64) => from.is_integer(),
                _ => !from.is_float() && to.is_integer(),
            };
            if converts {
                body.test(Convert(to), &[&x]);
            }
            if from.size() == to.size() && from != Bool && to != Bool {
                body.test(Bitcast(to), &[&x]);
            }
        }
    });
}

#[test]
fn every_half_widens_and_every_tie_between_halves_rounds_to_even() {
    let halves: Vec<Scalar> = (0..1 << 16).map(|bits| Scalar::from_bits(F16, bits)).collect();
    let mut batch = Batch::default();
    for lanes in [1, 8] {
        batch.add_rows(lanes, halves.len(), |body| {
            let exact = body.load("half".into(), &halves);
            body.test(Convert(F32), &[&exact]);
            for nudge in [-1, 0, 1] {
                let near_tie = |(half, next): (&Scalar, &Scalar)| {
                    let tie = Scalar::float(F32, (half.as_f64() + next.as_f64()) / 2.0);
                    Scalar::from_bits(F32, tie.bits().wrapping_add_signed(nudge))
                };
                let pairs = halves.iter().zip(halves.iter().cycle().skip(1));
                let singles: Vec<Scalar> = pairs.map(near_tie).collect();
                let singles = body.load(format!("tie + {nudge}"), &singles);
                body.test(Convert(F16), &[&singles]);
            }
        });
    }
    batch.check();
}

#[test]
fn masks_of_every_size_select_combine_and_convert() {
    const COMPARED: [DType; 4] = [I8, I16, F32, F64];
    at_every_width(&COMPARED, |body, compared| {
        let mask = body.mask(compared);
        body.test(Not, &[&mask]);
        for &dtype in DType::ALL {
            let [x, y] = [0, 1].map(|position| body.operand(dtype, position));
            let [zero, ones] =
                [0, u64::MAX].map(|bits| body.constant(Scalar::from_bits(dtype, bits)));
            for (then, otherwise) in [(&x, &y), (&x, &zero), (&ones, &zero)] {
                body.test(Select, &[&mask, then, otherwise]);
            }
        }
        INTEGERS.into_iter().for_each(|to| body.test(Convert(to), &[&mask]));
        for other in COMPARED {
            let other = body.mask(other);
            let logic: [Prim; 5] = [And, Or, Xor, Eq, Ne];
            logic.into_iter().for_each(|prim| body.test(prim, &[&mask, &other]));
        }
    });
}
