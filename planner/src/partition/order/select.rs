//! Finds a few more than the `k` least keys of a row, in two passes of packets.
//!
//! Laid out in `2 k` columns, the row has as many column minima. Any threshold that `k` of those meet is met
//! by at least `k` keys. For the least such threshold and keys in random order, that is about `1.4 k`.

use crate::partition::writer::{Canvas, Writer, run};
use tilex_abi::DType;
use tilex_xir::elementwise::Elementwise::*;
use tilex_xir::ir::{Op, Order, Reduce, ReduceKind, Subscript, Type, Value};
use tilex_xir::sym::Sym;

/// The columns are a multiple of this, and so many keys are passed over at once.
const BLOCK: i64 = 32;
/// Halvings of the range in which the threshold lies. Stopping early only lets more keys through.
const HALVINGS: i64 = 12;

impl Writer<'_> {
    /// In rising order, `i64` positions that include those of the `count` least `keys`, with all that tie.
    pub(super) fn candidates(&mut self, keys: Value, count: &Sym) -> Value {
        let (length, threshold) = (self.shape(keys).remove(0), self.threshold(keys, count));
        let kept = self.blank(Type { dtype: DType::I32, shape: vec![length.clone()] });
        let mut state = [kept, Canvas::Value(self.int(0))];
        self.each(self.blocks(&length, &BLOCK.into()), &mut state, |w, block, state| {
            let first = block * BLOCK;
            let len = w.min(BLOCK.into(), &length - &first);
            let block = w.part(keys, &[run(first.clone(), len.clone())]);
            let least = w.total(ReduceKind::Min, block);
            let choice = [w.b.map(Le, &[least, threshold]), w.int(len), w.int(0)];
            let trips = w.b.map(Select, &choice);
            // Each position is written, and stays if its key passes. That takes no branch.
            w.each(trips.into(), state, |w, trip, state| {
                let (found, key) = (
                    state[1].value(),
                    w.read(&Canvas::Value(block), &[Subscript::Point(trip.clone())]),
                );
                let position = w.int(trip + &first);
                let position = w.cast(position, DType::I32);
                w.write(&mut state[0], &[Subscript::Point(found.into())], position);
                let passes = w.b.map(Le, &[key, threshold]);
                let passes = w.cast(passes, DType::I64);
                state[1] = Canvas::Value(w.b.map(Add, &[found, passes]));
            });
        });
        let found = self.bounded(state[1].value(), length);
        let kept = self.read(&state[0], &[Subscript::prefix(found)]);
        self.cast(kept, DType::I64)
    }

    /// A key that at least `count` of the `keys` do not exceed.
    fn threshold(&mut self, keys: Value, count: &Sym) -> Value {
        let length = self.shape(keys).remove(0);
        let columns =
            self.min((Sym::quotient(count * 2, BLOCK.into()) + 1) * BLOCK, length.clone());
        let mut minima = [Canvas::Value(self.part(keys, &[Subscript::prefix(columns.clone())]))];
        self.each(Sym::quotient(length, columns.clone()) - 1, &mut minima, |w, trip, minima| {
            let row = w.part(keys, &[run((trip + 1) * &columns, columns.clone())]);
            minima[0] = Canvas::Value(w.b.map(Minimum, &[minima[0].value(), row]));
        });
        let minima = minima[0].value();

        let mut ends =
            [ReduceKind::Min, ReduceKind::Max].map(|kind| Canvas::Value(self.total(kind, minima)));
        self.each(HALVINGS.into(), &mut ends, |w, _, ends| {
            let (low, high) = (ends[0].value(), ends[1].value());
            let halves = [low, high].map(|end| w.with_int(Shr, end, 1));
            let middle = w.b.map(Add, &halves);
            let meets = w.with_scalar(Le, minima, middle);
            let ones = w.cast(meets, DType::I64);
            let met = w.total(ReduceKind::Sum, ones);
            let suffices = w.test(Le, count.clone(), met);
            for (end, choice) in ends.iter_mut().zip([[low, middle], [middle, high]]) {
                *end = Canvas::Value(w.b.map(Select, &[suffices, choice[0], choice[1]]));
            }
        });
        ends[1].value()
    }

    fn total(&mut self, kind: ReduceKind, value: Value) -> Value {
        self.b.value(Op::Reduce(Reduce {
            kind,
            value,
            times: None,
            axis: 0,
            order: Order::Striped,
        }))
    }
}
