//! Sorts a shared index by the block of the output that each entry goes to, keeping its order within
//! a block. Each program then meets only its own updates.

use crate::partition::writer::Canvas;
use crate::partition::writer::Writer;
use tilex_abi::{DType, Scalar};
use tilex_xir::elementwise::Elementwise::{Add, Div, Mul};
use tilex_xir::ir::{Scatter, Subscript, Value};
use tilex_xir::sym::Sym;

/// A block of this size stays in a second-level cache from its copy to its last update.
const BLOCK_BYTES: i64 = 256 << 10;
/// Larger tensors get larger blocks, so that sorting has few places to write to.
const MOST_BLOCKS: i64 = 256;

pub(super) struct Buckets {
    /// Positions along the axis in one block.
    pub block: Sym,
    /// Positions in the index. The limit on scratch memory keeps them within an `i32`.
    pub order: Canvas,
    /// Block `b` has the entries of `order` from `starts[b]` up to `starts[b + 1]`.
    pub starts: Canvas,
}

impl Writer<'_> {
    pub(super) fn buckets(&mut self, op: &Scatter) -> Buckets {
        let (ty, updates) = (self.b.ty(op.tile).clone(), self.shape(op.index)[0].clone());
        let (size, facts) = (&ty.shape[op.axis], self.b.facts());
        let capacity = |len: &Sym| facts.capacity(len).expect("a verified length has a capacity");
        let row: Vec<Sym> = ty.shape[op.axis + 1..].iter().map(capacity).collect();
        let cached =
            Sym::quotient((BLOCK_BYTES / ty.dtype.size() as i64).into(), Sym::product(&row));
        let least = self.blocks(&capacity(size), &MOST_BLOCKS.into());
        let block = self.max(self.max(cached, least), 1.into());
        let blocks = self.blocks(size, &block);

        let order = self.table("order", DType::I32, updates.clone());
        let mut starts = self.table("starts", DType::I32, (MOST_BLOCKS + 2).into());
        let used = [self.bounded(blocks.clone(), MOST_BLOCKS.into()) + 2];
        let zero = self.b.constant(Scalar::int(DType::I32, 0));
        let zeros = self.b.splat(zero, &used);
        self.write(&mut starts, &Subscript::whole(&used), zeros);

        // A counting sort in one table. Bucket `b` is counted in entry `b + 2`, so that the prefix sums
        // leave its start in entry `b + 1`. Placing its updates advances that entry to the start of
        // bucket `b + 1`, and the table ends up as the starts. With counts 2 and 3:
        //
        //     counted 0 0 2 3    summed 0 0 2 5    placed 0 2 5 5
        let bucket_of = self.bucket_finder(op, size, &block);
        self.each(updates.clone(), &mut [], |w, update, _| {
            let entry = bucket_of(w, update) + 2;
            let count = w.get(&starts, entry.clone());
            w.set(&starts, entry, count + 1);
        });
        self.each(blocks, &mut [], |w, bucket, _| {
            let sum = w.get(&starts, &bucket + 1) + &w.get(&starts, &bucket + 2);
            w.set(&starts, bucket + 2, sum);
        });
        self.each(updates, &mut [], |w, update, _| {
            let entry = bucket_of(w, update.clone()) + 1;
            let cursor = w.get(&starts, entry.clone());
            w.set(&order, cursor.clone(), update);
            w.set(&starts, entry, cursor + 1);
        });
        Buckets { block, order, starts }
    }

    /// Divides by a multiplication. That is exact: the quotient is at most 256, so it is off by less
    /// than 2^-43, while `position + 0.5` is at least 2^-41 blocks from a boundary.
    fn bucket_finder(
        &mut self,
        op: &Scatter,
        size: &Sym,
        block: &Sym,
    ) -> impl Fn(&mut Writer<'_>, Sym) -> Sym + use<> {
        let [half, one] = [0.5, 1.0].map(|value| self.b.constant(Scalar::float(DType::F64, value)));
        let block = self.int(block.clone());
        let block = self.cast(block, DType::F64);
        let (scale, index, size) = (self.b.map(Div, &[one, block]), op.index, size.clone());
        move |w, update| {
            let index = w.part(index, &[Subscript::Point(update)]);
            let position = w.positions(index, &size);
            let mut quotient: Value = w.cast(position, DType::F64);
            for (op, by) in [(Add, half), (Mul, scale)] {
                quotient = w.b.map(op, &[quotient, by]);
            }
            w.cast(quotient, DType::I64).into()
        }
    }
}
