//! Symbolic integers, the prover and the range analysis, on random formulas at every small point.

use crate::analysis::{End, Facts, Relation, relation};
use crate::builder::Builder;
use crate::elementwise::{Elementwise, evaluate};
use crate::ir::{Dim, Op, Subscript, Value};
use crate::sym::{Atom, PairOp, Sym};
use crate::text::parse;
use cranelift_entity::EntityRef;
use fastrand::Rng;
use tilex_abi::{DType, Scalar, limits};

/// Values `v0` to `v3` are a free integer, two counters and a bit.
const SCOPE: &str = "kernel k dims A, B scalar s: i64 {
    v0: i64 = arg s
    for A (v1: i64) { for max(0, B - v1) (v2: i64) { for 2 (v3: i64) {} } }
}";

/// The dims, then the values.
type Point = [i64; 6];

fn scope() -> (Facts, Vec<Point>) {
    let mut points = Vec::new();
    for (a, b) in (0..5).flat_map(|a| (0..5).map(move |b| (a, b))) {
        for (i, j) in (0..a).flat_map(|i| (0..b - i).map(move |j| (i, j))) {
            for free in [-7, -1, 0, 1, 2, 9] {
                points.extend([0, 1].map(|bit| [a, b, free, i, j, bit]));
            }
        }
    }
    (Facts::of(&parse(SCOPE).unwrap()), points)
}

fn at(sym: &Sym, point: &[i64]) -> i64 {
    sym.evaluate(&|atom| match atom {
        Atom::Dim(dim) => point[dim.index()],
        Atom::Value(value) => point[2 + value.index()],
        Atom::Pair(..) => unreachable!(),
    })
}

fn formula(random: &mut Rng, depth: u32) -> Sym {
    if depth == 0 || random.u8(..6) == 0 {
        return match random.u8(..3) {
            0 => random.i64(-3..5).into(),
            1 => Dim::new(random.usize(..2)).into(),
            _ => Value::new(random.usize(..4)).into(),
        };
    }
    let (a, b) = (formula(random, depth - 1), formula(random, depth - 1));
    match random.u8(..9) {
        0 | 1 => a + &b,
        2 | 3 => a - &b,
        4 => a * &b,
        5 => Sym::pair(PairOp::Min, a, b),
        6 => Sym::pair(PairOp::Max, a, b),
        _ => Sym::pair(PairOp::Div, a, divisor(random)),
    }
}

fn divisor(random: &mut Rng) -> Sym {
    match random.u8(..4) {
        0 => Dim::new(random.usize(..2)).into(),
        1 => Value::new(random.usize(1..4)).into(),
        _ => random.i64(0..5).into(),
    }
}

#[test]
fn arithmetic_agrees_with_evaluation() {
    let (random, (_, points)) = (&mut Rng::with_seed(1), scope());
    for _ in 0..2000 {
        let (a, b) = (formula(random, 3), formula(random, 2));
        let point = &points[random.usize(..points.len())];
        let (x, y) = (at(&a, point), at(&b, point));
        assert_eq!([&a + &b, &a - &b, &a * &b].map(|sym| at(&sym, point)), [x + y, x - y, x * y]);
        assert_eq!((&a + &b) * &b, &b * &b + &(&b * &a), "equal polynomials compare equal");
        let atom = Atom::Value(Value::new(0));
        let (factor, rest) = a.split(&atom);
        assert_eq!(factor * &Sym::from(atom.clone()) + &rest, a);
        let mut moved = *point;
        moved[2] = y;
        assert_eq!(at(&a.replace(&atom, &b), point), at(&a, &moved));
        assert!(a.divide_exactly(&b).is_none_or(|quotient| quotient * &b == a));
    }
}

#[test]
fn what_is_proven_nonnegative_is() {
    let (random, (facts, points)) = (&mut Rng::with_seed(2), scope());
    let mut tight = 0;
    for _ in 0..4000 {
        let sym = formula(random, 3);
        let least = points.iter().map(|point| at(&sym, point)).min().unwrap();
        assert!(!facts.is_nonnegative(&(&sym - least - 1)), "{sym:?} can be {least}");
        tight += usize::from(facts.is_nonnegative(&(&sym - least)));
    }
    assert!(tight > 1000, "only {tight} least values were proven");
}

#[test]
fn bounds_and_simplifications_hold() {
    let (random, (facts, points)) = (&mut Rng::with_seed(3), scope());
    let mut found = 0;
    for _ in 0..2000 {
        let (sym, other, by) = (formula(random, 3), formula(random, 2), divisor(random));
        let dropped = random.u8(..16);
        let drops = |value: Value| dropped >> value.index() & 1 == 1;
        let [low, high] = [End::Low, End::High].map(|end| facts.bound(&sym, end, &drops));
        assert!(low.iter().chain(&high).all(|bound| !bound.any_value(drops)));
        let capacity = facts.capacity(&sym);
        assert!(capacity.as_ref().is_none_or(Sym::is_static));
        found += usize::from(high.is_some() && sym.any_value(drops));
        let (min, max) =
            (facts.min(sym.clone(), other.clone()), facts.max(sym.clone(), other.clone()));
        let quotient = Sym::quotient(sym.clone(), by.clone());
        for point in points.iter().skip(random.usize(..5)).step_by(5) {
            let (a, b) = (at(&sym, point), at(&other, point));
            assert!(low.iter().all(|low| at(low, point) <= a), "{sym:?} {low:?} {point:?}");
            assert!(
                high.iter().chain(&capacity).all(|high| a <= at(high, point)),
                "{sym:?} {point:?}"
            );
            assert_eq!([at(&min, point), at(&max, point)], [a.min(b), a.max(b)]);
            assert_eq!(at(&quotient, point), PairOp::Div.evaluate(a, at(&by, point)));
        }
    }
    assert!(found > 300, "only {found} bounds were found");
}

#[test]
fn relations_hold() {
    let (random, (facts, points)) = (&mut Rng::with_seed(4), scope());
    let positions = |subscript: &Subscript, point: &Point| match subscript {
        Subscript::Point(position) => vec![at(position, point)],
        Subscript::Range { start, step, len } => {
            (0..at(len, point)).map(|i| at(start, point) + i * at(step, point)).collect()
        }
    };
    let mut verdicts = [0; 3];
    for _ in 0..3000 {
        let base = formula(random, 1);
        let [a, b] = [0, 1].map(|depth| {
            let start = &base + &formula(random, depth);
            let step = [1.into(), 2.into(), (-2).into(), Sym::from(Dim::new(0)) + 1];
            let (step, len) =
                (step[random.usize(..4)].clone(), facts.max(formula(random, 1), 0.into()));
            [if random.u8(..3) == 0 {
                Subscript::Point(start)
            } else {
                Subscript::Range { start, step, len }
            }]
        });
        let verdict = relation(&facts, &a, &b);
        verdicts[verdict as usize] += 1;
        for point in points.iter().filter(|_| verdict != Relation::Unknown).step_by(3) {
            let (of_a, of_b) = (positions(&a[0], point), positions(&b[0], point));
            let is_disjoint = of_a.iter().all(|position| !of_b.contains(position));
            let holds = if verdict == Relation::Same { of_a == of_b } else { is_disjoint };
            assert!(holds, "{verdict:?} {a:?} {b:?} {point:?}");
        }
    }
    assert!(verdicts.iter().all(|&count| count > 1), "{verdicts:?}");
}

/// Random integer code on extreme values: nothing that wrapped may pass for exact.
#[test]
fn facts_about_values_survive_wrapping() {
    use Elementwise::*;
    let random = &mut Rng::with_seed(5);
    let extremes = [0, 1, -1, 3, 255, 1 << 31, 1 << 40, 1 << 62, i64::MAX, i64::MIN];
    let empty = parse("kernel k dims A, B scalar s: i64 scalar t: i32 {}").unwrap();
    for _ in 0..1500 {
        let mut builder = Builder::like(&empty);
        let mut pool: Vec<Value> = empty.params.keys().map(|p| builder.value(Op::Arg(p))).collect();
        pool.extend(empty.dims.keys().map(|dim| builder.value(Op::Size(dim.into()))));
        for _ in 0..3 {
            pool.push(builder.constant(Scalar::int(DType::I64, random.choice(extremes).unwrap())));
        }
        for _ in 0..10 {
            let dtype = if random.u8(..5) == 0 { DType::I32 } else { DType::I64 };
            let args =
                [(); 2].map(|()| builder.map(Cast(dtype), &[*random.choice(&pool).unwrap()]));
            let op = random
                .choice([Add, Sub, Mul, Neg, Minimum, Maximum, FloorDiv, Mod, And, Shr])
                .unwrap();
            pool.push(builder.map(op, &args[..if op == Neg { 1 } else { 2 }]));
        }
        let (kernel, facts) = (builder.kernel(), builder.facts());
        for _ in 0..8 {
            let mut point: Vec<i64> =
                (0..2).map(|_| random.choice([0, 1, 5, limits::DIM]).unwrap()).collect();
            for (value, data) in &kernel.values {
                let scalar =
                    |value: &Value| Scalar::int(kernel.ty(*value).dtype, point[2 + value.index()]);
                let actual = match kernel.definition(value).unwrap() {
                    // A check would have ended the launch.
                    Op::Map(FloorDiv | Mod, args) if scalar(&args[1]).bits() == 0 => break,
                    Op::Map(op, args) => {
                        evaluate(*op, &args.iter().map(scalar).collect::<Vec<_>>())
                    }
                    Op::Const(constant) => *constant,
                    Op::Size(sym) => Scalar::int(DType::I64, at(sym, &point)),
                    _ => Scalar::int(data.ty.dtype, random.choice(extremes).unwrap()),
                };
                point.push(actual.as_i64());
                let (actual, exact) = (actual.as_i64(), facts.exact(value));
                assert_eq!(at(&exact, &point), actual, "{value} at {point:?} in {kernel}");
                let holds = !(actual < 0 && facts.is_nonnegative(&exact)
                    || actual > 0 && facts.is_nonnegative(&-&exact)
                    || actual > point[0] && facts.is_at_most(&exact, &Dim::new(0).into())
                    || actual.unsigned_abs() > 1 << 60 && facts.is_moderate(&exact));
                assert!(holds, "{value} at {point:?} in {kernel}");
            }
        }
    }
}
