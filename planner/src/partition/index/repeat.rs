//! P7: each source position fills a run of the result. No index is built.

use super::Mode;
use crate::partition::writer::{BLOCK, Share, Writer, ends, renumber, run, with};
use crate::partition::writer::{Canvas, Output};
use tilex_abi::DType;
use tilex_xir::elementwise::Elementwise::{FloorDiv, Sub};
use tilex_xir::ir::{Op, Subscript, Value};
use tilex_xir::sym::Sym;

/// Positions of the result in one program's block, where each is a whole row.
const BLOCK_OF_ROWS: i64 = 8;

pub(super) struct Repeat {
    pub tile: Value,
    pub counts: Value,
    pub axis: usize,
    pub len: Sym,
}

impl Writer<'_> {
    pub(super) fn repeat(&mut self, op: &Repeat, mode: Mode, output: &mut Output) {
        let (sources, shape) = (self.shape(op.tile), self.shape(output.result));
        match mode {
            Mode::PrefixSum => self.by_prefix_sum(op, output),
            Mode::RowCopies => {
                let mut shares = Share::for_elements(&shape);
                shares[op.axis] = Share::Point;
                self.programs(&shape, &shares, |w, at, _| {
                    let args = [w.int(ends(&at[op.axis]).0), w.cast(op.counts, DType::I64)];
                    let source = Subscript::Point(w.b.map(FloorDiv, &args).into());
                    let row = w.part(op.tile, &with(at, op.axis, source));
                    w.put(output, at, row);
                });
            }
            _ => self.programs(&sources, &Share::rows(sources.len(), op.axis), |w, at, _| {
                let (first, count) = ends(&at[op.axis]);
                if mode == Mode::Runs {
                    return w.runs(op, output, at);
                }
                let part = w.part(op.tile, at);
                for turn in 0..2 {
                    let (start, step, len) = (&first * 2 + turn, 2.into(), count.clone());
                    w.put(output, &with(at, op.axis, Subscript::Range { start, step, len }), part);
                }
            }),
        }
    }

    /// Writes the position `source` of the tile all over the part `at` of the result.
    fn fill(
        &mut self,
        op: &Repeat,
        output: &Output,
        canvas: &mut Canvas,
        at: &[Subscript],
        source: Sym,
    ) {
        let value = self.part(op.tile, &with(at, op.axis, Subscript::Point(source)));
        let shape = Subscript::shape(at);
        let axes = (0..shape.len()).filter(|&axis| axis != renumber(at, op.axis)).collect();
        let part = self.b.value(Op::Broadcast { value, axes, shape });
        let value = self.finish(output, at, part);
        self.write(canvas, at, value);
    }

    fn count(&mut self, op: &Repeat, source: &Sym) -> Value {
        let at = [Subscript::Point(source.clone())];
        let count = self.part(op.counts, &at[..self.shape(op.counts).len()]);
        self.cast(count, DType::I64)
    }

    /// Repeats the part `at` of the tile. With a count for each position, it has the whole axis.
    fn runs(&mut self, op: &Repeat, output: &mut Output, at: &[Subscript]) {
        let (first, sources) = ends(&at[op.axis]);
        let mut canvases = [output.canvas.clone(), Canvas::Value(self.int(0))];
        let len = |w: &mut Self, count: Value| match w.b.as_constant(count) {
            Some(count) => count.as_i64().max(0).into(),
            None => w.bounded(count, op.len.clone()),
        };
        let common = self.b.ty(op.counts).is_scalar().then(|| {
            let count = self.count(op, &first);
            len(self, count)
        });
        self.each(sources, &mut canvases, |w, trip, canvases| {
            let source = trip + &first;
            let place = match common {
                Some(count) => run(&source * &count, count),
                None => {
                    let (start, count) =
                        (Sym::from(w.read(&canvases[1], &[])), w.count(op, &source));
                    canvases[1] = Canvas::Value(w.int(&start + &count.into()));
                    run(start, len(w, count))
                }
            };
            w.fill(op, output, &mut canvases[0], &with(at, op.axis, place), source);
        });
        [output.canvas, _] = canvases;
    }

    fn by_prefix_sum(&mut self, op: &Repeat, output: &Output) {
        let (shape, sources) = (self.shape(output.result), self.shape(op.counts)[0].clone());
        let has_rows = shape[op.axis + 1..].iter().any(|len| !len.is(1));
        let block = Sym::from(if has_rows { BLOCK_OF_ROWS } else { BLOCK });
        let blocks = self.blocks(&op.len, &block);

        // For each block: the source that its first position comes from, and where that one starts.
        let [firsts, origins] =
            ["firsts", "origins"].map(|name| self.table(name, DType::I64, &blocks + 1));
        let zero = self.int(0);
        self.each(sources.clone(), &mut [Canvas::Value(zero)], |w, source, sum| {
            let start = Sym::from(w.read(&sum[0], &[]));
            let end = &start + &w.count(op, &source).into();
            let [from, to] = [&start, &end].map(|position| w.blocks(position, &block));
            w.each(to - &from, &mut [], |w, trip, _| {
                w.set(&firsts, &trip + &from, source);
                w.set(&origins, trip + &from, start);
            });
            sum[0] = Canvas::Value(w.int(end));
        });
        self.set(&firsts, blocks, sources - 1);

        let mut shares = vec![Share::Point; shape.len()];
        if has_rows {
            shares[op.axis..].fill(Share::Whole);
        }
        shares[op.axis] = Share::Block(block.clone());
        self.programs(&shape, &shares, |w, at, coordinates| {
            let own = Sym::from(coordinates[coordinates.len() - 1]);
            let [first, last] = [0, 1].map(|next| w.get(&firsts, &own + next));
            let (base, origin) = (ends(&at[op.axis]).0, w.get(&origins, own));
            let args = [w.int(origin), w.int(base.clone())];
            // The next source's start, counted from that of the block.
            let mut canvases = [output.canvas.clone(), Canvas::Value(w.b.map(Sub, &args))];
            w.each(last - &first + 1, &mut canvases, |w, trip, canvases| {
                let (source, start) = (trip + &first, w.read(&canvases[1], &[]));
                let end = Sym::from(start) + &w.count(op, &source).into();
                let end = w.int(end);
                let [low, high] = [start, end].map(|position| w.bounded(position, block.clone()));
                let place = run(base + &low, high - &low);
                w.fill(op, output, &mut canvases[0], &with(at, op.axis, place), source);
                canvases[1] = Canvas::Value(end);
            });
        });
    }
}
