//! P3, P4 and P6: each program owns a slab of the result, copies it and applies its updates in order.

use super::Mode;
use super::buckets::Buckets;
use super::gather::ROWS_AHEAD;
use crate::partition::writer::lane_axis;
use crate::partition::writer::{Canvas, Output};
use crate::partition::writer::{Share, Writer, ends, renumber, with};
use tilex_abi::{DType, Scalar};
use tilex_xir::elementwise::Elementwise::{Add, Div, FloorDiv, Lt};
use tilex_xir::ir::{Combine, Indices, Op, Scatter, Subscript, Type, Value};
use tilex_xir::sym::Sym;

/// The width of a band of columns: several cache lines.
const BAND_BYTES: i64 = 512;

/// The updates that land in one slab.
struct Slab<'a> {
    op: &'a Scatter,
    /// Its place in the tile.
    at: &'a [Subscript],
    /// Where the index was sorted: the tables, and this slab's block.
    bucket: Option<(&'a Buckets, Value)>,
    /// A check that the first pass over the updates still has to make.
    check: Option<&'a Indices>,
}

/// Takes where an update is among the updates, and where it goes in the slab.
type Visit<'v, 'b> = dyn FnMut(&mut Writer<'b>, &[Subscript], &[Subscript], &mut [Canvas]) + 'v;

impl<'b> Writer<'b> {
    pub fn scatter(
        &mut self,
        op: &Scatter,
        mode: Mode,
        output: &mut Output,
        check: Option<&Indices>,
    ) {
        let Type { dtype, shape } = self.b.ty(op.tile).clone();
        let buckets = (mode == Mode::Buckets).then(|| self.buckets(op));
        let mut shares = vec![Share::Point; shape.len()];
        shares[op.axis] = Share::Whole;
        if let Some(buckets) = &buckets {
            shares[op.axis..].fill(Share::Whole);
            shares[op.axis] = Share::Block(buckets.block.clone());
        } else if mode == Mode::OwnedColumns {
            shares[lane_axis(&shape)] = Share::Block((BAND_BYTES / dtype.size() as i64).into());
        }
        self.programs(&shape, &shares, |w, at, coordinates| {
            let bucket = buckets.as_ref().zip(coordinates.last().copied());
            w.slab(&mut Slab { op, at, bucket, check }, output);
        });
    }

    /// A scatter into a tile that a loop carries, in time that does not depend on the tile's size.
    pub fn update(&mut self, mut op: Scatter, result: Value) -> Value {
        // If they were computed on demand, the old tile would have to be kept, as a copy.
        for operand in [&mut op.index, &mut op.updates] {
            if self.may_read(*operand, op.tile) {
                *operand = self.materialised(*operand);
            }
        }
        let (canvas, whole) = (Canvas::Value(op.tile), Subscript::whole(&self.shape(op.tile)));
        let mut output = Output { canvas, result, work: Vec::new(), is_in_place: true };
        self.slab(&mut Slab { op: &op, at: &whole, bucket: None, check: None }, &mut output);
        self.read(&output.canvas, &whole)
    }

    /// Whether computing the elements of `value` may read those of `tile`.
    fn may_read(&self, value: Value, tile: Value) -> bool {
        const MOST_VISITED: usize = 256;
        let (kernel, mut pending) = (self.b.kernel(), vec![value]);
        for _ in 0..MOST_VISITED {
            match pending.pop() {
                None => return false,
                Some(value) if value == tile => return true,
                Some(value) if value < tile || kernel.ty(value).is_scalar() => {}
                Some(value) => {
                    pending.extend(kernel.definition(value).into_iter().flat_map(Op::uses))
                }
            }
        }
        true
    }

    /// A copy of `value` in a temporary.
    fn materialised(&mut self, value: Value) -> Value {
        let ty = self.b.ty(value).clone();
        let mut copy = [self.blank(ty.clone())];
        self.nest(&ty.shape, &mut copy, &mut |w, counters, copy| {
            let at: Vec<_> = counters.iter().cloned().map(Subscript::Point).collect();
            let element = w.part(value, &at);
            w.write(&mut copy[0], &at, element);
        });
        self.read(&copy[0], &Subscript::whole(&ty.shape))
    }

    fn slab(&mut self, slab: &mut Slab, output: &mut Output) {
        let (op, shape) = (slab.op, Subscript::shape(slab.at));
        let (own, whole) = (self.b.ty(op.tile).dtype, Subscript::whole(&shape));
        let dtype = op.combine.map_or(own, |combine| combine.accumulator(own));
        let is_mean = op.combine == Some(Combine::Mean);
        let memory = output.memory(slab.at);
        let direct = memory.clone().filter(|_| dtype == own && !is_mean);
        // In place, the totals that live apart from the tensor exist only where updates go.
        let sparse = memory.filter(|_| output.is_in_place && direct.is_none());

        // The totals, and for a mean how many values each has taken in.
        let mut canvases = Vec::from_iter(direct.clone());
        if canvases.is_empty() {
            canvases.push(self.blank(Type { dtype, shape: shape.clone() }));
            canvases.extend(is_mean.then(|| self.blank(Type { dtype: DType::I64, shape })));
        }
        if !output.is_in_place {
            let old = self.part(op.tile, slab.at);
            self.start(&mut canvases, &whole, old, dtype, 1);
        }
        if let (Some(combine), false) = (op.combine, op.include_self) {
            self.each_update(slab, &mut canvases, &mut |w, _, to, canvases| {
                let identity = w.b.constant(combine.identity(dtype));
                let identity = w.b.splat(identity, &Subscript::shape(to));
                w.start(canvases, to, identity, dtype, 0);
            });
        } else if let Some(memory) = &sparse {
            self.each_update(slab, &mut canvases, &mut |w, _, to, canvases| {
                let old = w.read(memory, to);
                w.start(canvases, to, old, dtype, 1);
            });
        }

        self.each_update(slab, &mut canvases, &mut |w, from, to, canvases| {
            let update = w.part(op.updates, from);
            let mut total = w.cast(update, dtype);
            if let Some(combine) = op.combine {
                let old = w.read(&canvases[0], to);
                total = w.b.map(combine.step(dtype), &[old, total]);
            }
            w.write(&mut canvases[0], to, total);
            if let Some(counts) = canvases.get_mut(1) {
                let (count, one) = (w.read(counts, to), w.int(1));
                let count = w.with_scalar(Add, count, one);
                w.write(counts, to, count);
            }
        });

        let updated = if let Some(memory) = sparse {
            let mut memory = [memory];
            self.each_update(slab, &mut memory, &mut |w, _, to, memory| {
                let result = w.result(&canvases, to, own);
                w.write(&mut memory[0], to, result);
            });
            memory[0].clone()
        } else if direct.is_some() {
            canvases[0].clone()
        } else {
            let result = self.result(&canvases, &whole, own);
            return self.put(output, slab.at, result);
        };
        if let Canvas::Value(_) = updated {
            output.canvas = updated;
        }
    }

    /// Starts the totals `at` from `value`, which counts as `count` values.
    fn start(
        &mut self,
        canvases: &mut [Canvas],
        at: &[Subscript],
        value: Value,
        dtype: DType,
        count: i64,
    ) {
        let value = self.cast(value, dtype);
        self.write(&mut canvases[0], at, value);
        if let Some(counts) = canvases.get_mut(1) {
            let count = self.b.constant(Scalar::int(DType::I64, count));
            let count = self.b.splat(count, &Subscript::shape(at));
            self.write(counts, at, count);
        }
    }

    /// The elements `at` of the result, from their totals.
    fn result(&mut self, canvases: &[Canvas], at: &[Subscript], dtype: DType) -> Value {
        let mut total = self.read(&canvases[0], at);
        if let Some(counts) = canvases.get(1) {
            let (count, wide) = (self.read(counts, at), self.b.ty(total).dtype);
            let count = self.cast(count, wide);
            total = self.b.map(if wide.is_float() { Div } else { FloorDiv }, &[total, count]);
        }
        self.cast(total, dtype)
    }

    fn each_update(&mut self, slab: &mut Slab, canvases: &mut [Canvas], visit: &mut Visit<'_, 'b>) {
        if self.b.kernel().is_shared_index(slab.op.tile, slab.op.index) {
            self.each_row(slab, canvases, visit);
        } else {
            self.each_element(slab, canvases, visit);
        }
    }

    /// The position along the axis that the element `at` of the index names.
    fn target(&mut self, op: &Scatter, at: &[Subscript]) -> Sym {
        let index = self.part(op.index, at);
        self.positions(index, &self.shape(op.tile)[op.axis]).into()
    }

    fn each_row(&mut self, slab: &Slab, canvases: &mut [Canvas], visit: &mut Visit<'_, 'b>) {
        let Slab { op, at, .. } = *slab;
        let (updates, whole) =
            (self.shape(op.index)[0].clone(), Subscript::whole(&Subscript::shape(at)));
        let mut apply = |w: &mut Self, update: Sym, target: Sym, canvases: &mut [Canvas]| {
            let to = with(&whole, renumber(at, op.axis), Subscript::Point(target));
            visit(w, &with(at, op.axis, Subscript::Point(update)), &to, canvases);
        };
        let Some((Buckets { block, order, starts }, bucket)) = slab.bucket else {
            return self.each(updates, canvases, |w, update, canvases| {
                let target = w.target(op, &[Subscript::Point(update.clone())]);
                apply(w, update, target, canvases);
            });
        };
        let [first, end] = [0, 1].map(|next| self.get(starts, Sym::from(bucket) + next));
        self.each(self.min(end - &first, updates.clone()), canvases, |w, trip, canvases| {
            let entry = trip + &first;
            let ahead = w.get(order, w.min(&entry + ROWS_AHEAD, updates - 1));
            let later = w.part(op.updates, &with(at, op.axis, Subscript::Point(ahead)));
            w.prefetch(later);

            let update = w.get(order, entry);
            let target = w.target(op, &[Subscript::Point(update.clone())]);
            let within = w.int(target - &ends(&at[op.axis]).0);
            apply(w, update, w.bounded(within, block - 1), canvases);
        });
    }

    fn each_element(
        &mut self,
        slab: &mut Slab,
        canvases: &mut [Canvas],
        visit: &mut Visit<'_, 'b>,
    ) {
        let (op, at, check) = (slab.op, slab.at, slab.check.take());
        // The index may end before the slab does, or before it starts.
        let (mut counts, mut presence) = (Vec::new(), Sym::from(1));
        let sizes = self.shape(op.tile);
        for (axis, len) in self.shape(op.index).into_iter().enumerate() {
            match &at[axis] {
                _ if axis == op.axis => counts.push(len),
                Subscript::Point(_) if len == sizes[axis] => {}
                Subscript::Point(position) => {
                    let is_inside = self.test(Lt, position.clone(), len);
                    presence = presence * &self.cast(is_inside, DType::I64).into();
                }
                Subscript::Range { start, len: own, .. } => {
                    counts.push(self.min(own.clone(), len - start));
                }
            }
        }
        counts[0] = &counts[0] * &presence;
        self.nest(&counts, canvases, &mut |w, counters, canvases| {
            let points: Vec<_> = counters.iter().cloned().map(Subscript::Point).collect();
            let from = Subscript::compose(at, &points);
            if let Some(check) = check {
                w.check_element(check, &from);
            }
            let target = Subscript::Point(w.target(op, &from));
            visit(w, &from, &with(&points, renumber(at, op.axis), target), canvases);
        });
    }
}
