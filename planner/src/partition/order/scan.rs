//! Scans. A running value is a chain of dependent steps, so lanes take different chains: columns, rows, or
//! the [blocks](Scan) of one row.

use crate::partition::Mode;
use crate::partition::interchange::FEW_PROGRAMS;
use crate::partition::writer::{Canvas, Output, Share, Writer, run, with};
use tilex_xir::analysis::Route;
use tilex_xir::ir::{Scan, Subscript, Type, Value};
use tilex_xir::sym::Sym;

const BLOCK: i64 = Scan::BLOCK as i64;
/// Two rows of so many `f64`s stay in a first-level cache.
const COLUMNS: i64 = 1024;

/// Whether only the blocks of its rows could fill a packet.
pub fn has_few_long_rows(route: &Route) -> bool {
    route.outer.as_constant().is_some_and(|rows| rows < FEW_PROGRAMS)
        && route.size.as_constant().is_none_or(|length| length >= 2 * FEW_PROGRAMS * BLOCK)
}

impl Writer<'_> {
    pub fn scan(&mut self, op: &Scan, mode: Mode, output: &mut Output) {
        let shape = self.shape(op.value);
        let mut shares = vec![Share::Point; shape.len()];
        if mode == Mode::ScanBlocks {
            return self.scan_by_blocks(op, &shares, output);
        }
        shares[shape.len() - 1] = Share::Block(COLUMNS.into());
        if mode == Mode::ScanRows {
            shares.fill(Share::Point);
        }
        shares[op.axis] = Share::Whole;
        let (mut canvas, others) = (
            output.canvas.clone(),
            Vec::from_iter((0..shape.len()).filter(|&axis| axis != op.axis)),
        );
        self.programs(&shape, &shares, |w, at, _| match mode {
            Mode::ScanColumns => w.scan_along(op, output, at, &mut canvas),
            _ => w.each_of(at, &others, &mut canvas, &mut |w, at, canvas| {
                w.scan_along(op, output, at, canvas)
            }),
        });
        output.canvas = canvas;
    }

    /// The running values for the other axes of `at`, before any element.
    fn identities(&mut self, op: &Scan, at: &[Subscript]) -> Value {
        let identity = op.kind.identity(Scan::accumulator(self.b.ty(op.value).dtype));
        self.filled(identity, &Subscript::shape(&with(at, op.axis, Subscript::Point(0.into()))))
    }

    /// Scans the part `at`, which has all of the axis.
    fn scan_along(&mut self, op: &Scan, output: &Output, at: &[Subscript], canvas: &mut Canvas) {
        let length = self.shape(op.value)[op.axis].clone();
        let mut state = [canvas.clone(), Canvas::Value(self.identities(op, at))];
        self.each(self.blocks(&length, &BLOCK.into()), &mut state, |w, block, state| {
            let first = block * BLOCK;
            let at = with(at, op.axis, run(first.clone(), w.min(BLOCK.into(), length - &first)));
            let before = state[1].value();
            state[1] = Canvas::Value(w.scan_block(op, output, &at, before, &mut state[0]));
        });
        [*canvas, _] = state;
    }

    /// Scans the one block `at`, from the running values `before` it, and gives those after it.
    fn scan_block(
        &mut self,
        op: &Scan,
        output: &Output,
        at: &[Subscript],
        before: Value,
        canvas: &mut Canvas,
    ) -> Value {
        let Subscript::Range { start, len, .. } = at[op.axis].clone() else {
            unreachable!("a block")
        };
        let (dtype, wide) = (self.b.ty(op.value).dtype, self.b.ty(before).dtype);
        let total = |w: &mut Self, within| {
            if op.has_blocks() { w.b.map(op.step(), &[before, within]) } else { within }
        };
        let step = |w: &mut Self, within: &mut Canvas, element| {
            let element = w.cast(element, wide);
            *within = Canvas::Value(w.b.map(op.step(), &[within.value(), element]));
            let total = total(w, within.value());
            w.cast(total, dtype)
        };
        let within = Canvas::Value(if op.has_blocks() { self.identities(op, at) } else { before });
        // A row is scanned in a tile, so that it comes and goes in packets.
        let is_row = self.b.ty(before).is_scalar();
        let mut state =
            [if is_row { Canvas::Value(self.part(op.value, at)) } else { canvas.clone() }, within];
        self.each(len, &mut state, |w, trip, state| {
            let at = if is_row {
                vec![Subscript::Point(trip)]
            } else {
                with(at, op.axis, Subscript::Point(trip + &start))
            };
            let element = if is_row { w.read(&state[0], &at) } else { w.part(op.value, &at) };
            let result = step(w, &mut state[1], element);
            let result = if is_row { result } else { w.finish(output, &at, result) };
            w.write(&mut state[0], &at, result);
        });
        if is_row {
            let results = self.finish(output, at, state[0].value());
            self.write(canvas, at, results);
        } else {
            *canvas = state[0].clone();
        }
        total(self, state[1].value())
    }

    /// Sums each block, then scans those sums, and then scans each block from the sum before it.
    fn scan_by_blocks(&mut self, op: &Scan, shares: &[Share], output: &Output) {
        let (Type { dtype, shape }, axis) = (self.b.ty(op.value).clone(), op.axis);
        let (whole, wide) =
            (Sym::quotient(shape[axis].clone(), BLOCK.into()), Scan::accumulator(dtype));
        let resized = |length: Sym| [&shape[..axis], &[length], &shape[axis + 1..]].concat();
        let (blocks, rows) = (resized(whole.clone()), resized(1.into()));
        let mut sums = self.temporary("sums", Type { dtype: wide, shape: blocks.clone() });
        let block = |at: &[Subscript]| with(at, axis, run(at[axis].start() * BLOCK, BLOCK.into()));

        self.programs(&blocks, shares, |w, at, _| {
            let elements = w.part(op.value, &block(at));
            let elements = w.cast(elements, wide);
            let sum = w.reduce(op.kind, elements);
            w.write(&mut sums, at, sum);
        });
        self.programs(&rows, shares, |w, at, _| {
            let mut running = [Canvas::Value(w.identities(op, at))];
            w.each(whole.clone(), &mut running, |w, block, running| {
                let at = with(at, axis, Subscript::Point(block));
                let (before, own) = (running[0].value(), w.read(&sums, &at));
                w.write(&mut sums, &at, before);
                running[0] = Canvas::Value(w.b.map(op.step(), &[before, own]));
            });
            let first = &whole * BLOCK;
            let rest = with(at, axis, run(first.clone(), &shape[axis] - &first));
            w.scan_block(op, output, &rest, running[0].value(), &mut output.canvas.clone());
        });
        self.programs(&blocks, shares, |w, at, _| {
            let before = w.read(&sums, at);
            w.scan_block(op, output, &block(at), before, &mut output.canvas.clone());
        });
    }
}
