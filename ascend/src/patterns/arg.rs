//! `argmax` and `argmin`: the first NaN, else the first extreme.

use super::geometry::Geometry;
use super::parts::{GRAIN, SLACK, column_tile, even_part, share};
use crate::describe::{Builder, Elem, Expr, Function, Kernel, Pieces, Tensor, Vector, View, int};
use crate::operation::Operation;
use crate::tiling::{PIECES, Tiler, UB_BYTES};
use tilex_xir::ir::ReduceKind;

/// The most elements of one reduction, and the floats of scratch that it then needs.
const CHUNK: i64 = 8192;
const SCRATCH: i64 = 2 * CHUNK / 64 + 16;
/// Integers below this are exact as floats.
const EXACT: f32 = 16_777_216.0;

struct Arg<'a> {
    g: &'a Geometry,
    elem: Elem,
    /// What values are compared as: `float`, or `int32_t`.
    ordered: Elem,
    output: Elem,
    is_max: bool,
}

pub fn modes(t: &mut Tiler, operation: &Operation, g: &Geometry, kind: ReduceKind) {
    let (elem, output) = (operation[Tensor::X].elem, operation[Tensor::Y].elem);
    let ordered = if elem.is_float() { Elem::F32 } else { elem };
    let arg = Arg { g, elem, ordered, output, is_max: kind == ReduceKind::ArgMax };
    let summary = "lanes are columns, and walk down the axis together";
    t.mode((2, summary), g.inner.x().greater(1), |t| arg.columns(t));
    t.mode((0, "batches of whole rows, with one reduction for each"), g.axis.at_most(CHUNK), |t| {
        arg.rows(t)
    });
    let summary = "parts of rows are reduced apart, and a second launch picks among them";
    t.mode((1, summary), int(1), |t| arg.parts(t));
}

/// What it takes to find the extreme of some neighbours in UB.
struct Finder {
    x: View,
    floats: View,
    /// Whichever of the two is compared.
    values: View,
    result: View,
    scratch: View,
}

impl Arg<'_> {
    fn beats(&self, a: &Expr, b: &Expr) -> Expr {
        match (self.ordered, self.is_max) {
            (Elem::F32, true) => Function::Exceeds.of(a, b),
            (Elem::F32, false) => Function::Undercuts.of(a, b),
            (_, true) => a.greater(b),
            (_, false) => a.less(b),
        }
    }

    fn finder(&self, k: &mut Builder, len: &Expr) -> Finder {
        let x = k.buffer("x", self.elem, len);
        let floats =
            if self.elem == Elem::F32 { x.clone() } else { k.buffer("floats", Elem::F32, len) };
        let values = if self.elem.is_float() { floats.clone() } else { x.clone() };
        let (result, scratch) =
            (k.buffer("result", Elem::F32, 2), k.buffer("scratch", Elem::F32, SCRATCH));
        Finder { x, floats, values, result, scratch }
    }

    /// The position of the extreme among `count` values from `start`.
    fn find(&self, k: &mut Builder, f: &Finder, [start, count]: [&Expr; 2]) -> Expr {
        let op = if self.is_max { Vector::ReduceMax } else { Vector::ReduceMin };
        k.reduce(op, &f.result, [&f.floats.from(start), &f.scratch], count);
        let (peak, values) =
            (&k.define_as("peak", Elem::F32, f.result.get(0)), &f.values.from(start));
        let found = k.variable("found", 0);
        let reported = |k: &mut Builder| k.assign(&found, f.result.view(Elem::I32).get(1));
        if self.elem.is_float() {
            k.comment("Nothing promises which position a reduction reports for a NaN or a zero.");
            k.either(peak.less(0.0).or(peak.greater(0.0)), reported, |k| {
                let goes_on = found.less(count - 1).and(self.beats(peak, &values.get(&found)));
                k.repeat_while(goes_on, |k| k.assign(&found, &found + 1));
                k.may_be_empty();
            });
        } else {
            k.comment("Large integers were rounded, and nothing promises the position of a zero.");
            let is_sure = peak.greater(-EXACT).and(peak.less(EXACT)).and(peak.differs(0.0));
            k.either(is_sure, reported, |k| {
                k.each("j", 1, count, |k, j| {
                    k.when(self.beats(&values.get(j), &values.get(&found)), |k| {
                        k.assign(&found, j)
                    });
                });
                k.may_be_empty();
            });
        }
        found
    }

    fn rows(&self, t: &mut Tiler) -> Vec<(Expr, Kernel)> {
        let (outer, axis, elem) = (&self.g.outer.x(), &self.g.axis, self.elem);
        let blocks = t.blocks(outer.clone(), int(GRAIN).div_up(axis));
        let pitch = &t.define("pitch", axis.round_up(elem.per_block()));
        let row_bytes =
            pitch * if elem == Elem::F32 { 4 } else { elem.size() + 4 } + self.output.size();
        let fitting = int(UB_BYTES - SLACK - 4 * SCRATCH) / row_bytes;
        let batch = &t.define("batch", fitting.least(outer.div_up(&blocks)).least(PIECES));
        let kernel = Builder::kernel("rows", |k| {
            let (f, y) = (&self.finder(k, &(batch * pitch)), &k.buffer("y", self.output, batch));
            let [begin, end] = &share(k, outer.clone(), 1);
            k.chunks(["r0", "rows"], [begin, end, batch], |k, r0, rows| {
                k.load(&f.x, Tensor::X.at(elem, r0 * axis), Pieces::rows(rows, axis, axis));
                k.convert(&f.floats, &f.x, &(rows * pitch));
                k.each("r", 0, rows, |k, r| {
                    let found = self.find(k, f, [&(r * pitch), axis]);
                    k.assign(&y.get(r), found);
                });
                k.store(Tensor::Y.at(self.output, r0), y, Pieces::one(rows));
            });
        });
        vec![(blocks, kernel)]
    }

    /// The workspace has, for each part of each row, its extreme's bits and its position.
    fn parts(&self, t: &mut Tiler) -> Vec<(Expr, Kernel)> {
        let (outer, axis, elem) = (&self.g.outer.x(), &self.g.axis, self.elem);
        let several = t.cores.least(axis / 2048).least(1024);
        let parts = &t.define("parts", outer.less(&t.cores * 16).select(several, 1));
        t.define("workspaceBytes", outer * parts * 8);
        let blocks = t.blocks(outer * parts, 1);
        let chunk = &t.define("chunk", even_part(&axis.div_up(parts), CHUNK, 1));
        let first = Builder::kernel("parts", |k| {
            let (f, pair) = (&self.finder(k, chunk), &k.buffer("pair", Elem::I32, 2));
            let [begin, end] = &share(k, outer * parts, 1);
            k.each("unit", begin, end, |k, unit| {
                let from = &k.define("from", axis * (unit % parts) / parts);
                let to = &k.define("to", axis * (unit % parts + 1) / parts);
                let best = &k.variable_as("best", self.ordered, int(0));
                let position = &k.variable("position", 0);
                k.chunks(["a0", "n"], [from, to, chunk], |k, a0, n| {
                    k.load(&f.x, Tensor::X.at(elem, unit / parts * axis + a0), Pieces::one(n));
                    k.convert(&f.floats, &f.x, n);
                    let found = &self.find(k, f, [&int(0), n]);
                    let value = &k.define_as("value", self.ordered, f.values.get(found));
                    k.when(a0.equals(from).or(self.beats(value, best)), |k| {
                        k.assign(best, value);
                        k.assign(position, a0 + found);
                    });
                });
                k.assign(&pair.view(self.ordered).get(0), best);
                k.assign(&pair.get(1), position);
                k.store(Tensor::Workspace.at(Elem::I32, unit * 2), pair, Pieces::one(2));
            });
        });
        let second = Builder::kernel("merge", |k| {
            let (pairs, y) =
                (&k.buffer("pairs", Elem::I32, parts * 2), &k.buffer("y", self.output, 1));
            let ([begin, end], values) = (&share(k, outer.clone(), 1), &pairs.view(self.ordered));
            k.each("row", begin, end, |k, row| {
                k.load(
                    pairs,
                    Tensor::Workspace.at(Elem::I32, row * parts * 2),
                    Pieces::one(parts * 2),
                );
                let best = &k.variable("best", 0);
                k.each("p", 1, parts, |k, p| {
                    k.when(self.beats(&values.get(p * 2), &values.get(best * 2)), |k| {
                        k.assign(best, p)
                    });
                });
                k.may_be_empty();
                k.assign(&y.get(0), pairs.get(best * 2 + 1));
                k.store(Tensor::Y.at(self.output, row), y, Pieces::one(1));
            });
        });
        vec![(blocks, first), (t.define("mergeBlocks", outer.least(&t.cores)), second)]
    }

    fn columns(&self, t: &mut Tiler) -> Vec<(Expr, Kernel)> {
        let (outer, axis, inner) = (&self.g.outer.x(), &self.g.axis, &self.g.inner.x());
        let (elem, ordered) = (self.elem, self.ordered);
        let wanted = inner.div_up(t.cores.div_up(outer)).least(1024).round_up(64);
        let pitch = &t.define("width", even_part(inner, wanted, 64));
        let tiles = &t.define("tiles", inner.div_up(pitch));
        let blocks = t.blocks(outer * tiles, 1);
        // Four rows of 4-byte lanes, one of positions, and the masks.
        let room = int(UB_BYTES - SLACK) - pitch * (4 * 4 + 8 + 1);
        let row_bytes = pitch * if elem == ordered { 4 } else { elem.size() + 4 };
        let batch = &t.define("batch", (room / row_bytes).least(axis));
        let kernel = Builder::kernel("columns", |k| {
            let x = &k.buffer("x", elem, batch * pitch);
            let values = &if elem == ordered {
                x.clone()
            } else {
                k.buffer("floats", ordered, batch * pitch)
            };
            let [best, joined] = &["best", "joined"].map(|name| k.buffer(name, ordered, pitch));
            let [found, here] = &["found", "here"].map(|name| k.buffer(name, Elem::I32, pitch));
            let y = &if self.output == Elem::I32 {
                found.clone()
            } else {
                k.buffer("y", self.output, pitch)
            };
            let stays = &k.buffer("stays", Elem::U8, pitch / 8);
            let is_number = elem.is_float().then(|| k.buffer("isNumber", Elem::U8, pitch / 8));
            k.comment("Compare reads on to a multiple of 64 lanes.");
            k.fill(&x.view(Elem::I32), 0, &(batch * pitch * elem.size() / 4));
            let [begin, end] = &share(k, outer * tiles, 1);
            k.each("line", begin, end, |k, line| {
                let [o, c0, width] = &column_tile(k, line, [inner, tiles, pitch]);
                k.comment("The bits of the value that loses to every other.");
                k.fill(&best.view(Elem::I32), i64::from(self.worst()), pitch);
                k.fill(found, 0, pitch);
                k.chunks(["a0", "rows"], [&int(0), axis, batch], |k, a0, rows| {
                    let from = Tensor::X.at(elem, (o * axis + a0) * inner + c0);
                    k.load(x, from, Pieces::rows(rows, width, inner).pitched(pitch));
                    k.convert(values, x, &(rows * pitch));
                    k.each("r", 0, rows, |k, r| {
                        let op = if self.is_max { Vector::Max } else { Vector::Min };
                        k.binary(op, joined, [best, &values.from(r * pitch)], pitch);
                        k.fill(here, a0 + r, pitch);
                        if let Some(is_number) = &is_number {
                            k.comment(
                                "A NaN equals nothing, so it takes over; once there, it must stay.",
                            );
                            k.compare(is_number, [best, best], pitch);
                            k.choose(here, is_number, [here, found], pitch);
                        }
                        k.compare(stays, [joined, best], pitch);
                        k.choose(found, stays, [found, here], pitch);
                        k.copy(best, joined, pitch);
                    });
                });
                k.convert(y, found, width);
                k.store(Tensor::Y.at(self.output, o * inner + c0), y, Pieces::one(width));
            });
        });
        vec![(blocks, kernel)]
    }

    fn worst(&self) -> i32 {
        match (self.ordered, self.is_max) {
            (Elem::F32, true) => f32::NEG_INFINITY.to_bits() as i32,
            (Elem::F32, false) => f32::INFINITY.to_bits() as i32,
            (_, true) => i32::MIN,
            (_, false) => i32::MAX,
        }
    }
}
