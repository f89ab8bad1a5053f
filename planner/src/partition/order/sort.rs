//! Sorting. Elements become signed integer keys that rise in the wanted order. With its position beside it,
//! no two keys tie, so any method gives the stable order.

use crate::partition::writer::{Canvas, Output, Share, Writer, with};
use tilex_abi::{DType, Scalar};
use tilex_xir::elementwise::Elementwise::*;
use tilex_xir::ir::{Op, ReduceKind, Sort, Subscript, Type, Value};
use tilex_xir::sym::Sym;

/// Up to this length, comparing all pairs in packets beats clearing and summing a radix sort's counts.
const MOST_RANKED: i64 = 96;
/// From this length on, a pass less is worth eight times the counts.
const LEAST_FOR_WIDE_DIGITS: i64 = 2048;
/// A row of so few elements is ranked sooner than a threshold is found.
const MOST_UNSELECTED: i64 = 32;

/// Whether a row is ranked, if its length is known.
pub fn is_short(length: &Sym) -> Option<bool> {
    length.as_constant().map(|length| length <= MOST_RANKED)
}

/// Whether to drop most elements before sorting the rest.
pub fn selects(count: &Sym, length: &Sym) -> bool {
    count != length
        && length.as_constant().is_none_or(|length| {
            length > MOST_UNSELECTED && count.as_constant().is_none_or(|count| 2 * count < length)
        })
}

impl Writer<'_> {
    pub fn sort(&mut self, op: &Sort, output: &mut Output) {
        let shape = self.shape(op.value);
        let mut shares = vec![Share::Point; shape.len()];
        shares[op.axis] = Share::Whole;
        let (mut canvas, others) = (
            output.canvas.clone(),
            Vec::from_iter((0..shape.len()).filter(|&axis| axis != op.axis)),
        );
        let first = [Subscript::prefix(op.count.clone())];
        self.programs(&shape, &shares, |w, at, _| {
            w.each_of(at, &others, &mut canvas, &mut |w, at, canvas| {
                let row = w.part(op.value, at);
                let mut keys = w.keys(row, op.is_descending);
                let candidates =
                    selects(&op.count, &shape[op.axis]).then(|| w.candidates(keys, &op.count));
                if let Some(positions) = candidates {
                    keys = w.look_up(keys, positions);
                }
                let order = w.order(keys);
                let order = w.b.value(Op::Extract { tile: order, at: first.to_vec() });
                let order = candidates.map_or(order, |positions| w.look_up(positions, order));
                let at = with(at, op.axis, first[0].clone());
                let finished = w.finish(output, &at, order);
                w.write(canvas, &at, finished);
            });
        });
        output.canvas = canvas;
    }

    fn look_up(&mut self, tile: Value, positions: Value) -> Value {
        self.b.value(Op::Lookup { tile, positions, axis: 0 })
    }

    /// `i64`s for a 64-bit dtype, and `i32`s for any other.
    fn keys(&mut self, row: Value, is_descending: bool) -> Value {
        let Type { dtype, shape } = self.b.ty(row).clone();
        let signed = DType::signed(dtype.size().max(4));
        let greatest = ReduceKind::Min.identity(signed);
        let keys = if dtype.is_float() {
            // Adding zero makes the zeros tie. Below zero, a greater magnitude is a lesser key.
            let zero = self.b.constant(Scalar::float(dtype, 0.0));
            let number = self.with_scalar(Add, row, zero);
            let bits = self.b.map(Bitcast(signed), &[number]);
            let sign = self.with_int(Shr, bits, 8 * signed.size() as i64 - 1);
            let flipped = self.with_int(And, sign, greatest.as_i64());
            let choice = [
                self.b.map(Ne, &[row, row]),
                self.filled(greatest, &shape),
                self.b.map(Xor, &[bits, flipped]),
            ];
            self.b.map(Select, &choice)
        } else {
            let keys = self.cast(row, signed);
            if dtype == DType::unsigned(signed.size()) {
                self.with_int(Xor, keys, !greatest.as_i64())
            } else {
                keys
            }
        };
        if is_descending { self.b.map(Not, &[keys]) } else { keys }
    }

    /// The `i64` positions of `keys`, in their stable order.
    fn order(&mut self, keys: Value) -> Value {
        let length = self.shape(keys).remove(0);
        let most = self.b.facts().capacity(&length).expect("a verified length has a capacity");
        match is_short(&length).or(is_short(&most).filter(|&is_short| is_short)) {
            Some(true) => self.order_by_ranks(keys),
            Some(false) => self.order_by_radix(keys),
            None => {
                let condition = self.test(Le, length, MOST_RANKED);
                let [then, otherwise] =
                    [Self::order_by_ranks, Self::order_by_radix].map(|method| {
                        self.b.open(&[], &[]);
                        let order = method(self, keys);
                        self.b.close(vec![order])
                    });
                self.b.value(Op::If { condition, then, otherwise })
            }
        }
    }

    /// The low 32 bits of each key, above its position.
    fn records(&mut self, keys: Value, positions: Value) -> Value {
        let wide = self.cast(keys, DType::I64);
        let high = self.with_int(Shl, wide, 32);
        self.b.map(Or, &[high, positions])
    }

    /// An element's rank is the number of those that come before it.
    fn order_by_ranks(&mut self, keys: Value) -> Value {
        let length = self.shape(keys).remove(0);
        let positions = self.b.value(Op::Iota(length.clone()));
        let compare = |w: &mut Self, test, value| {
            let sides = [0, 1].map(|axis| {
                w.b.value(Op::Broadcast { value, axes: vec![axis], shape: vec![length.clone(); 2] })
            });
            w.b.map(test, &sides)
        };
        let precedes = if self.b.ty(keys).dtype == DType::I32 {
            let records = self.records(keys, positions);
            compare(self, Lt, records)
        } else {
            let [is_earlier, is_at_most, is_less] = [(Lt, positions), (Le, keys), (Lt, keys)]
                .map(|(test, value)| compare(self, test, value));
            let wins_tie = self.b.map(And, &[is_earlier, is_at_most]);
            self.b.map(Or, &[is_less, wins_tie])
        };
        let ones = self.cast(precedes, DType::I64);
        let ranks = Canvas::Value(self.reduce(ReduceKind::Sum, ones));
        let mut order = [self.blank(Type { dtype: DType::I64, shape: vec![length.clone()] })];
        self.each(length, &mut order, |w, position, order| {
            let (rank, position) = (w.get(&ranks, position.clone()), w.int(position));
            w.write(&mut order[0], &[Subscript::Point(rank)], position);
        });
        order[0].value()
    }

    /// From the least significant digit up, for one 32-bit word of the keys after another.
    fn order_by_radix(&mut self, keys: Value) -> Value {
        let Type { dtype, shape } = self.b.ty(keys).clone();
        let unsigned = self.with_int(Xor, keys, ReduceKind::Max.identity(dtype).as_i64());
        let mut order = self.b.value(Op::Iota(shape[0].clone()));
        for word in 0..dtype.size() / 4 {
            let words = match word {
                0 => unsigned,
                _ => {
                    let keys = self.look_up(unsigned, order);
                    self.with_int(Shr, keys, 32)
                }
            };
            let records = self.records(words, order);
            let sorted = self.by_upper_halves(records);
            order = self.with_int(And, sorted, u32::MAX.into());
        }
        order
    }

    /// `records`, sorted stably by their upper 32 bits as unsigned numbers.
    fn by_upper_halves(&mut self, records: Value) -> Value {
        let ty = self.b.ty(records).clone();
        let length = &ty.shape[0];
        let bits: i64 =
            if length.as_constant().is_some_and(|length| length >= LEAST_FOR_WIDE_DIGITS) {
                11
            } else {
                8
            };
        let passes = 32usize.div_ceil(bits as usize);
        // Counts one more record of its digit, and gives how many came before.
        let count = |w: &mut Self, counts: &mut Canvas, record: Value, pass: usize| {
            let unsigned = w.cast(record, DType::U64);
            let shifted = w.with_int(Shr, unsigned, 32 + bits * pass as i64);
            let shifted = w.cast(shifted, DType::I64);
            let digit = [Subscript::Point(w.with_int(And, shifted, (1 << bits) - 1).into())];
            let before = w.read(counts, &digit);
            let after = w.with_int(Add, before, 1);
            w.write(counts, &digit, after);
            before
        };

        let zero = Scalar::int(DType::U32, 0);
        let zeros = Canvas::Value(self.filled(zero, &[(1 << bits).into()]));
        let mut state = [vec![zeros; passes], vec![Canvas::Value(records)]].concat();
        self.each(length.clone(), &mut state, |w, position, state| {
            let record = w.read(&state[passes], &[Subscript::Point(position)]);
            state[..passes]
                .iter_mut()
                .enumerate()
                .for_each(|(pass, counts)| _ = count(w, counts, record, pass));
        });
        let (mut from, mut to) = (state.pop().expect("the records"), self.blank(ty.clone()));

        // Each count becomes the place where its digit starts.
        state.extend(vec![Canvas::Value(self.b.constant(zero)); passes]);
        self.each((1 << bits).into(), &mut state, |w, digit, state| {
            let (digit, (counts, sums)) = ([Subscript::Point(digit)], state.split_at_mut(passes));
            for (counts, sum) in counts.iter_mut().zip(sums) {
                let own = w.read(counts, &digit);
                w.write(counts, &digit, sum.value());
                *sum = Canvas::Value(w.b.map(Add, &[sum.value(), own]));
            }
        });
        for (pass, starts) in state.into_iter().take(passes).enumerate() {
            let mut state = [starts, to];
            self.each(length.clone(), &mut state, |w, position, state| {
                let record = w.read(&from, &[Subscript::Point(position)]);
                let place = count(w, &mut state[0], record, pass);
                w.write(&mut state[1], &[Subscript::Point(place.into())], record);
            });
            (from, to) = (state[1].clone(), from);
        }
        from.value()
    }
}
