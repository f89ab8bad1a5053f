//! The reference against answers worked by hand, and the expansions against the reference.

use super::Elementwise::{self, *};
use super::{evaluate, expand};
use crate::basic::{Basic, Direct, Prim};
use crate::maths::tests::{around, special_floats};
use fastrand::Rng;
use tilex_abi::DType::{self, *};
use tilex_abi::Scalar;

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

/// Like [`Direct`], but as unkind as a vector back end may be, and it counts operations.
#[derive(Default)]
struct Strict {
    operations: usize,
    /// Whether to act as if another lane took every rare path.
    rare_paths: bool,
}

#[derive(Clone, Copy)]
struct Tracked {
    value: Scalar,
    known: bool,
}

impl Basic for Strict {
    type Value = Tracked;

    fn constant(&mut self, value: Scalar) -> Tracked {
        Tracked { value, known: true }
    }

    fn apply(&mut self, prim: Prim, args: &[Tracked]) -> Tracked {
        self.operations += 1;
        let args: Vec<_> = args.iter().map(|arg| arg.value).collect();
        let (first, last) = (args[0], args[args.len() - 1]);
        let (dtype, rest) = (last.dtype(), &args[usize::from(prim == Prim::Select)..]);
        assert!(rest.iter().all(|arg| arg.dtype() == dtype), "{prim:?} of {args:?}");
        let mut value = prim.evaluate(&args);
        match prim {
            Prim::Select => assert_eq!(first.dtype(), Bool),
            Prim::Div if dtype.is_unsigned() => assert_ne!(last.bits(), 0),
            Prim::Div => assert!(dtype.is_float() || !matches!(last.as_i64(), 0 | -1)),
            Prim::Bitcast(to) => assert_eq!(to.size(), dtype.size()),
            Prim::Convert(to @ (I32 | I64)) if matches!(dtype, F32 | F64) => {
                let end = 2f64.powi(8 * to.size() as i32 - 1);
                if !(-end..end).contains(&first.as_f64().trunc()) {
                    value = Scalar::int(to, 12345);
                }
            }
            Prim::Convert(to) => assert!(
                matches!((dtype, to), (F32, F64 | F16) | (F64 | F16, F32))
                    || dtype.is_integer() && matches!(to, F32 | F64)
                    || !dtype.is_float() && to.is_integer(),
                "{dtype} to {to}"
            ),
            // Machines disagree on the NaN that arithmetic gives.
            Prim::Add | Prim::Sub | Prim::Mul | Prim::Fma if value.as_f64().is_nan() => {
                value = Scalar::from_bits(dtype, u64::MAX);
            }
            _ => assert!(!matches!(dtype, F16 | BF16)),
        }
        Tracked { value, known: false }
    }

    fn dtype(&self, value: Tracked) -> DType {
        value.value.dtype()
    }

    fn known(&self, value: Tracked) -> Option<Scalar> {
        value.known.then_some(value.value)
    }

    fn unlikely<const N: usize>(
        &mut self,
        condition: Tracked,
        usual: [Tracked; N],
        special: impl FnOnce(&mut Self) -> [Tracked; N],
    ) -> [Tracked; N] {
        let needed = condition.value.bits() != 0;
        let special = (needed || self.rare_paths).then(|| special(self));
        special.filter(|_| needed).unwrap_or(usual)
    }

    fn repeat_while<const N: usize>(
        &mut self,
        mut state: [Tracked; N],
        condition: impl Fn(&mut Self, [Tracked; N]) -> Tracked,
        step: impl Fn(&mut Self, [Tracked; N]) -> [Tracked; N],
    ) -> [Tracked; N] {
        for _ in 0..=64 {
            if condition(self, state).value.bits() == 0 {
                return state;
            }
            state = step(self, state);
        }
        panic!("the loop does not end soon");
    }
}

/// Expands with only the operand at index `known` known.
fn expand_with(b: &mut Strict, op: Elementwise, args: &[Scalar], known: Option<usize>) -> Scalar {
    let tracked = |(index, &value)| Tracked { value, known: known == Some(index) };
    expand(b, op, &args.iter().enumerate().map(tracked).collect::<Vec<_>>()).value
}

fn check_expansion(op: Elementwise, args: &[Scalar]) {
    let want = evaluate(op, args);
    assert_eq!(Some(want.dtype()), op.result(&args.iter().map(|a| a.dtype()).collect::<Vec<_>>()));
    let strict =
        |known| expand_with(&mut Strict { operations: 0, rare_paths: true }, op, args, known);
    for got in [expand(&mut Direct, op, args), strict(None), strict(Some(0)), strict(Some(1))] {
        assert!(got.same_as(want), "{op:?} of {args:?} gives {got}, not {want}");
    }
}

fn specials(dtype: DType) -> Vec<Scalar> {
    if dtype.is_float() {
        return special_floats(dtype);
    }
    let width = 8 * dtype.size() as i64;
    let least = -1_i64 << (width - 1);
    let values = [0, 1, 2, 3, 4, 7, width - 1, width, width + 1, least, !least, least / 2];
    values.into_iter().flat_map(|x| [x, x.wrapping_neg()]).map(|x| Scalar::int(dtype, x)).collect()
}

fn random(rng: &mut Rng, dtype: DType) -> Scalar {
    let sized = rng.i64(..) >> rng.u32(..64);
    match rng.bool() {
        true => Scalar::from_bits(dtype, rng.u64(..)),
        false if dtype.is_float() => Scalar::float(dtype, sized as f64 / f64::from(rng.u8(1..9))),
        false => Scalar::int(dtype, sized),
    }
}

#[test]
fn expansions_give_the_reference_bits() {
    let mut rng = Rng::with_seed(1);
    for &dtype in DType::ALL {
        let values = specials(dtype);
        let casts = DType::ALL.iter().map(|&to| Cast(to));
        for op in Elementwise::NAMED.iter().map(|(op, _)| *op).chain(casts) {
            let signatures: [&[DType]; 4] =
                [&[dtype], &[dtype; 2], &[dtype; 3], &[Bool, dtype, dtype]];
            let Some(dtypes) = signatures.into_iter().find(|each| op.result(each).is_some()) else {
                continue;
            };
            for _ in 0..if matches!(op, FloorDiv | Mod) { 5_000 } else { 500 } {
                check_expansion(
                    op,
                    &dtypes.iter().map(|&d| random(&mut rng, d)).collect::<Vec<_>>(),
                );
            }
            for &a in &values {
                if dtypes.len() == 1 {
                    check_expansion(op, &[a]);
                    continue;
                }
                for &b in &values {
                    check_expansion(op, &[random(&mut rng, dtypes[0]), a, b][3 - dtypes.len()..]);
                }
            }
        }
    }
}

#[test]
fn casts_agree_at_every_limit_and_tie() {
    let powers = [7, 8, 15, 24, 31, 53, 63].map(|n| 2f64.powi(n));
    let ties = [8, 11].into_iter().flat_map(|n| [1.0, 3.0].map(|odd| 1.0 + odd / 2f64.powi(n)));
    let edges = [127.0, 129.0, 255.0, 65520.0, 2f64.powi(-25), 2f64.powi(-134), 3.396_177_529e38];
    for edge in ties.flat_map(|tie| [tie, tie * 2f64.powi(30)]).chain(powers).chain(edges) {
        let floats = [F32, F64].map(|d| around(d, edge, 2).map(move |x| Scalar::float(d, x)));
        let near = [-1, 0, 1].map(|step| (edge as i64).wrapping_add(step));
        let integers = [I32, I64].map(|dtype| near.map(|x| Scalar::int(dtype, x)));
        for x in floats.into_iter().flatten().chain(integers.into_iter().flatten()) {
            DType::ALL.iter().for_each(|&to| check_expansion(Cast(to), &[x]));
        }
    }
}

#[test]
fn the_hot_expansions_stay_short() {
    let cost = |op, args: &[Scalar], known| {
        let mut b = Strict::default();
        expand_with(&mut b, op, args, known);
        b.operations
    };
    let (x, zero) = (Scalar::float(F32, 0.3), Scalar::float(F32, 0.0));
    // These counts include bitcasts and negations, which cost no instruction.
    assert_eq!([Exp, Sigmoid, Tanh, Erf].map(|op| cost(op, &[x], None)), [20, 16, 18, 15]);
    assert_eq!(cost(Maximum, &[x, zero], Some(1)), 2);
    assert_eq!(cost(Minimum, &[x, x], Some(1)), 1);
    assert_eq!(cost(Pow, &[x, Scalar::float(F32, 2.0)], Some(1)), 1);
    let (n, eight) = (Scalar::int(I64, -3), Scalar::int(I64, 8));
    assert_eq!([FloorDiv, Mod, Shl, Pow].map(|op| cost(op, &[n, eight], Some(1))), [1, 1, 1, 3]);
}

#[test]
fn integer_answers() {
    for dtype in [I8, I16, I32, I64] {
        let width = 8 * dtype.size() as i64;
        let least = -1 << (width - 1);
        let cases = [
            (FloorDiv, -7, 2, -4),
            (FloorDiv, 7, -2, -4),
            (FloorDiv, least, -1, least),
            (FloorDiv, 5, 0, 0),
            (Mod, -7, 2, 1),
            (Mod, 7, -2, -1),
            (Mod, least, -1, 0),
            (Mod, 5, 0, 0),
            (Add, !least, 1, least),
            (Pow, -3, 3, -27),
            (Pow, 0, 0, 1),
            (Pow, 2, width, 0),
            (Pow, 2, -1, 0),
            (Pow, 0, -1, 0),
            (Pow, -1, -3, -1),
            (Pow, -1, least, 1),
            (Shl, 1, width - 1, least),
            (Shl, 1, width, 0),
            (Shl, 1, -1, 0),
            (Shr, -5, 1, -3),
            (Shr, -5, width, -1),
            (Shr, 5, -1, 0),
        ];
        for (op, a, b, want) in cases {
            let got = evaluate(op, &[a, b].map(|x| Scalar::int(dtype, x)));
            assert_eq!(got.as_i64(), want, "{op:?}({a}, {b}) in {dtype}");
        }
    }
}

#[test]
fn float_answers() {
    let cases: &[(Elementwise, &[f64], f64)] = &[
        (Maximum, &[-0.0, 0.0], 0.0),
        (Maximum, &[1.0, NAN], NAN),
        (Minimum, &[0.0, -0.0], -0.0),
        (Minimum, &[NAN, 1.0], NAN),
        (Round, &[2.5], 2.0),
        (Round, &[-0.5], -0.0),
        (Rsqrt, &[-0.0], -INF),
        (Mod, &[-7.5, 2.0], 0.5),
        (Mod, &[6.0, -3.0], -0.0),
        (Mod, &[2f64.powi(100), 3.0], 1.0),
        (Mod, &[-1.0, INF], INF),
        (Mod, &[1.0, 0.0], NAN),
        (FloorDiv, &[-7.5, 2.0], -4.0),
        (FloorDiv, &[1.0, 0.1], 9.0),
        (FloorDiv, &[0.0, -2.0], -0.0),
        (FloorDiv, &[-1.0, -2.0], 0.0),
        (FloorDiv, &[-1.0, INF], -1.0),
        (FloorDiv, &[-1.0, 0.0], -INF),
        (FloorDiv, &[INF, 2.0], NAN),
    ];
    for dtype in [F32, F64] {
        for &(op, args, want) in cases {
            let got =
                evaluate(op, &args.iter().map(|&x| Scalar::float(dtype, x)).collect::<Vec<_>>());
            assert!(got.same_as(Scalar::float(dtype, want)), "{op:?}{args:?} = {got} in {dtype}");
        }
    }
}

#[test]
fn cast_answers() {
    let cast = |x, to| evaluate(Cast(to), &[x]);
    let single = |x| Scalar::float(F32, x);
    for (x, want) in [(314.0 / 100.0, 3.140625), (1.00390625, 1.0), (1.01171875, 1.015625)] {
        assert_eq!(cast(single(x), BF16).as_f64(), want);
    }
    for nan in [0x7F80_0001, 0x7FFF_FFFF].map(|bits| Scalar::from_bits(F32, bits)) {
        assert!(cast(nan, BF16).as_f64().is_nan());
        assert_eq!([cast(nan, F32), expand(&mut Direct, Cast(F32), &[nan])], [nan; 2]);
    }
    let cases =
        [(-2.9, I8, -2), (300.0, I8, 127), (-1.0, U8, 0), (NAN, I32, 0), (INF, I64, i64::MAX)];
    for (x, to, want) in cases.into_iter().chain([(NAN, Bool, 1), (-0.0, Bool, 0)]) {
        assert_eq!(cast(single(x), to).as_i64(), want, "{to}({x})");
    }
    assert_eq!(cast(Scalar::int(I32, 300), U8).as_i64(), 44);
}
