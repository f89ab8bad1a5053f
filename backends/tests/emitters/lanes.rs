//! What moves lanes or reads across them: shuffles, masks' bits and masked accesses.

use crate::batch::{Batch, Body, Column, WIDTHS, untouched};
use tilex_abi::DType::{self, *};
use tilex_abi::Scalar;
use tilex_backends::packet::{Emit, Expr, Stmt, Ty, Val};
use tilex_xir::basic::Prim;

/// Lanes are told apart by their random values, so a few packets are enough.
const ROWS: usize = 128;
/// One for each size of lane, in each kind of register.
const DTYPES: [DType; 6] = [I8, I16, I32, I64, F32, F64];

fn on_every_vector(dtypes: &[DType], fill: impl Fn(&mut Body, DType)) {
    let mut batch = Batch::default();
    for &lanes in &WIDTHS[1..] {
        dtypes.iter().for_each(|&dtype| batch.add_rows(lanes, ROWS, |body| fill(body, dtype)));
    }
    batch.check();
}

#[test]
fn shuffles() {
    on_every_vector(&[U8, BF16, F32, I64, Bool], |body, dtype| {
        let [a, c] = match dtype {
            Bool => [F32, I16].map(|compared| body.mask(compared)),
            _ => [2; 2].map(|position| body.operand(dtype, position)),
        };
        let lanes = body.lanes;
        for count in WIDTHS {
            let patterns: [&dyn Fn(usize) -> usize; 7] = [
                &|lane| lane,
                &|lane| lane + lanes / 2,
                &|lane| lane ^ 1,
                &|lane| count - 1 - lane,
                &|lane| 2 * lane + 1,
                &|lane| lane % 2 * lanes + lane / 2,
                &|_| lanes + 1,
            ];
            let regular = patterns
                .map(|pattern| (0..count).map(|lane| pattern(lane) % (2 * lanes)).collect());
            let random =
                [(); 3].map(|()| (0..count).map(|_| body.random.usize(..2 * lanes)).collect());
            for picks in regular.into_iter().chain::<[Vec<usize>; 3]>(random) {
                let shuffled = body.shuffle(&a, &c, &picks);
                body.expect(&shuffled);
            }
        }
    });
}

#[test]
fn vectors_are_made_of_scalars() {
    on_every_vector(DType::ALL, |body, dtype| {
        let x = body.operand(dtype, 2);
        let backwards: Vec<usize> = (0..body.lanes).rev().collect();
        for picks in [backwards, vec![1; body.lanes]] {
            let scalars: Vec<Val> = picks.iter().map(|&lane| body.b.lane(x.val, lane)).collect();
            let built = Column { val: body.b.vector(&scalars), ..body.shuffle(&x, &x, &picks) };
            body.expect(&built);
        }
        let first = &x.values[..body.lanes];
        let scalars: Vec<Val> =
            first.iter().flatten().map(|&value| body.b.constant(value)).collect();
        let (val, values) = (body.b.vector(&scalars), first.repeat(ROWS / body.lanes));
        body.expect(&Column { name: "constants".into(), val, values, is_exact: true });
    });
}

/// A scalar for each packet of `mask`, made of its lanes as bits.
fn summary(mask: &Column, lanes: usize, val: Val, of_bits: impl Fn(i64) -> Scalar) -> Column {
    let bits = |packet: &[Option<Scalar>]| {
        Some(of_bits(packet.iter().flatten().rfold(0, |bits, lane| bits << 1 | lane.as_i64())))
    };
    let values = mask.values.chunks(lanes).map(bits).collect();
    Column { name: format!("summary({})", mask.name), val, values, is_exact: true }
}

#[test]
fn a_mask_gives_its_bits_and_says_whether_any_is_set() {
    on_every_vector(&DTYPES, |body, dtype| {
        let (even, lanes) = (body.mask(dtype), body.lanes);
        // No lane is set in every other packet, and one in the rest.
        let value = |row: usize| i64::from(row % (2 * lanes) == row / (2 * lanes) * 5 % lanes);
        let values: Vec<Scalar> = (0..ROWS).map(|row| Scalar::int(dtype, value(row))).collect();
        let (x, zero) = (body.load("sparse".into(), &values), body.constant(Scalar::int(dtype, 0)));
        for mask in [even, body.apply(Prim::Ne, &[&x, &zero])] {
            let (bits, any) = (body.b.mask_bits(mask.val), body.b.any(mask.val));
            body.expect(&summary(&mask, lanes, bits, |bits| Scalar::int(I32, bits)));
            body.expect(&summary(&mask, lanes, any, |bits| Scalar::bool(bits != 0)));
        }
    });
}

#[test]
fn masked_accesses_touch_only_their_lanes() {
    on_every_vector(&DTYPES, |body, dtype| {
        let (mask, x) = (body.mask(I32), body.operand(dtype, 2));
        let ty = Ty::Data(dtype, body.lanes);
        let [zero, before] = [Scalar::int(dtype, 0), untouched(dtype)].map(|x| body.constant(x));

        let values: Vec<Scalar> = x.values.iter().flatten().copied().collect();
        let pointer = body.place(&values);
        let val = body.b.define(Expr::MaskedLoad { pointer, mask: mask.val }, ty);
        let loaded = Column { val, ..body.apply(Prim::Select, &[&mask, &x, &zero]) };
        body.expect(&loaded);

        let stored = body.apply(Prim::Select, &[&mask, &x, &before]);
        let pointer = body.destination(&stored);
        body.b.push(Stmt::MaskedStore { pointer, value: x.val, mask: mask.val });

        // No program has memory there.
        let nowhere = body.b.offset(pointer, 1 << 46, 1);
        let none = body.load("none".into(), &[Scalar::bool(false); ROWS]).val;
        let val = body.b.define(Expr::MaskedLoad { pointer: nowhere, mask: none }, ty);
        body.expect(&Column { val, ..zero });
        body.b.push(Stmt::MaskedStore { pointer: nowhere, value: x.val, mask: none });
    });
}

#[test]
fn variables_carry_vectors_and_masks_through_branches_and_loops() {
    on_every_vector(&DTYPES, |body, dtype| {
        let (mask, other) = (body.mask(dtype), body.mask(dtype));
        let [x, y] = [2; 2].map(|position| body.operand(dtype, position));
        let uniform = body.shuffle(&other, &other, &vec![0; body.lanes]);
        let condition = body.b.lane(other.val, 0);
        let joined =
            body.b.branch(condition, true, |_| vec![x.val, mask.val], |_| vec![y.val, other.val]);
        for (val, (then, otherwise)) in joined.into_iter().zip([(&x, &y), (&mask, &other)]) {
            let chosen = body.apply(Prim::Select, &[&uniform, then, otherwise]);
            body.expect(&Column { val, ..chosen });
        }

        let (total, flipped) = (body.b.variable(x.val), body.b.variable(mask.val));
        let (begin, end) = (body.b.int(0), body.b.int(3));
        body.b.count(begin, end, 1, |b, _| {
            let (so_far, mask) = (b.get(total), b.get(flipped));
            let (sum, opposite) = (b.add(so_far, y.val), b.not(mask));
            b.set(total, sum);
            b.set(flipped, opposite);
        });
        let sum = (0..3).fold(x, |sum, _| body.apply(Prim::Add, &[&sum, &y]));
        for (var, wanted) in [(total, sum), (flipped, body.apply(Prim::Not, &[&mask]))] {
            let val = body.b.get(var);
            body.expect(&Column { val, ..wanted });
        }
    });
}
