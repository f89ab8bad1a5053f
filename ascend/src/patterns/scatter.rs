//! P3 and P4: the index has the updates' shape, and picks where to write.
//!
//! The result is what gets split, in whole 64 B lines. A core loads a piece of it from `x`, applies
//! the updates that land there in their order, and stores it. So there are no atomics and no clone.

use super::combine::{Buffers, Rule};
use super::geometry::Geometry;
use super::indices::{self, Indices, ROOM};
use super::parts::{GRAIN, column_tile, even_part, longest_piece, share_lines, unless_held};
use crate::describe::{Builder, Control, Elem, Expr, Kernel, Pieces, Tensor, View, int};
use crate::operation::Operation;
use crate::tiling::{PIECES, Tiler};

/// The most UB that a piece of the result takes. The rest is for indices and updates.
const PIECE_ROOM: i64 = 96 << 10;
const UNROLL: i64 = 8;

pub const FLAT: &str = "scalar code applies a row's updates to one piece of it after another";

pub fn modes(t: &mut Tiler, operation: &Operation, g: &Geometry) {
    let (elem, (_, last)) = (operation[Tensor::X].elem, g.inner.split_last());
    t.mode((0, FLAT), g.inner.x().equals(1), |t| flat(t, operation, g));
    let summary = "as mode 0, on tiles of columns that strided copies bring in";
    t.mode((1, summary), (&last.x % elem.per_line()).equals(0), |t| {
        vec![strided(t, operation, g, Tensor::Y, &last.x)]
    });
    let summary = "as mode 1, into rows padded to 64 B, which a second launch packs";
    t.mode((2, summary), int(1), |t| {
        let padded = &t.define("padded", last.x.round_up(elem.per_line()));
        let rows = &t.define("paddedRows", g.outer.x() * &g.axis * g.inner.split_last().0.x());
        t.define("workspaceBytes", rows * padded * elem.size());
        vec![
            strided(t, operation, g, Tensor::Workspace, padded),
            pack(t, elem, [rows, &last.x, padded]),
        ]
    });
}

fn bytes(rule: &Rule, index_elem: Elem) -> [i64; 2] {
    let [element, update] = rule.bytes();
    [element + if rule.is_counting() { 4 } else { 0 }, update + indices::bytes_each(index_elem)]
}

/// How many updates of a row of `len` come into UB at once, beside a `piece` of the result.
pub fn chunk(t: &mut Tiler, operation: &Operation, [piece, len]: [&Expr; 2]) -> Expr {
    let index_elem = operation[Tensor::Index].elem;
    let [element_bytes, update_bytes] = bytes(&Rule::of(operation), index_elem);
    let fitting = ((int(ROOM) - piece * element_bytes) / update_bytes)
        .least(Indices::longest(index_elem).min(8192));
    t.define("chunk", even_part(&len.most(1), fitting, 1))
}

pub fn flat(t: &mut Tiler, operation: &Operation, g: &Geometry) -> Vec<(Expr, Kernel)> {
    let (rule, index_elem) = (Rule::of(operation), operation[Tensor::Index].elem);
    let (Geometry { axis, len, .. }, outer, elem) = (g, &g.outer.x(), rule.elem);
    let [element_bytes, _] = bytes(&rule, index_elem);
    let blocks = t.blocks(outer * axis, GRAIN);
    let owned = (outer * axis).div_up(elem.per_line()).div_up(&blocks) * elem.per_line();
    let longest = longest_piece(elem).min(PIECE_ROOM / element_bytes);
    let piece = &t.define("piece", even_part(&axis.least(owned), longest, 1));
    let chunk = &chunk(t, operation, [piece, len]);

    let kernel = Builder::kernel("flat", |k| {
        let b = &rule.buffers(k, [piece.clone(), piece.clone(), chunk.clone()]);
        Indices::with(k, index_elem, [chunk, axis], |k, indices| {
            let held = &k.variable("held", -1);
            share_lines(k, [outer, axis], elem.per_line(), |k, line, [from, to]| {
                let (is_indexed, row) = g.outer.to_index(line.clone());
                let is_indexed = is_indexed.and(g.inner.to_index(int(0)).0);
                k.comment("A row that the index does not reach is only copied.");
                let updates = &k.define("count", is_indexed.select(len, 0));
                let src_at = &k.define("srcAt", row * len);
                k.chunks(["a0", "span"], [from, to, piece], |k, a0, span| {
                    k.load(&b.piece, Tensor::X.at(elem, line * axis + a0), Pieces::one(span));
                    rule.begin(k, b, [span, span]);
                    k.chunks(["k0", "n"], [&int(0), updates, chunk], |k, k0, n| {
                        let index_at = &if g.is_shared { k0.clone() } else { src_at + k0 };
                        unless_held(k, held, index_at, |k| indices.fetch(k, index_at.clone(), n));
                        k.load(&b.src, Tensor::Src.at(rule.src, src_at + k0), Pieces::one(n));
                        rule.prepare(k, b, n);
                        UpdateRun::along_row(indices).apply(k, &rule, b, [a0, span, n]);
                    });
                    k.may_be_empty();
                    rule.divide_elements(k, b, span);
                    k.convert(&b.piece, &b.total, span);
                    k.store(Tensor::Y.at(elem, line * axis + a0), &b.piece, Pieces::one(span));
                });
            });
        });
    });
    vec![(blocks, kernel)]
}

/// Writes to `output`, whose rows of the last axis start `row_stride` elements apart.
fn strided(
    t: &mut Tiler,
    operation: &Operation,
    g: &Geometry,
    output: Tensor,
    row_stride: &Expr,
) -> (Expr, Kernel) {
    let (rule, index_elem) = (Rule::of(operation), operation[Tensor::Index].elem);
    let (Geometry { axis, len, .. }, (middle, last), elem) = (g, g.inner.split_last(), rule.elem);
    let ([element_bytes, update_bytes], unit) = (bytes(&rule, index_elem), elem.per_line());
    let rows = &(g.outer.x() * middle.x());
    let wanted = last.x.div_up(t.cores.div_up(rows)).round_up(unit).least(512);
    let fitting = (int(PIECE_ROOM / element_bytes) / axis).round_down(unit);
    let tile = &t.define("width", fitting.held(unit, wanted));
    let tiles = &t.define("tiles", last.x.div_up(tile));
    let blocks = t.blocks(rows * tiles * axis, int(GRAIN).div_up(tile));
    let owned = axis.least((rows * tiles * axis).div_up(&blocks));
    let piece = &t.define(
        "piece",
        even_part(&owned, (int(PIECE_ROOM / element_bytes) / tile).least(PIECES), 1),
    );
    let fitting = (int(ROOM) - piece * tile * element_bytes) / (tile * update_bytes);
    let chunk = &t.define("chunk", even_part(&len.most(1), fitting.least(PIECES), 1));

    let kernel = Builder::kernel(if output == Tensor::Y { "strided" } else { "padded" }, |k| {
        let b = &rule.buffers(k, [piece * tile, piece * tile, chunk * tile]);
        Indices::with(k, index_elem, [&(chunk * tile), axis], |k, indices| {
            share_lines(k, [&(rows * tiles), axis], 1, |k, line, [from, to]| {
                let [row, c0, width] = &column_tile(k, line, [&last.x, tiles, tile]);
                let (o, m) = (&(row / middle.x()), &(row % middle.x()));
                let ((is_outer_indexed, index_o), (is_middle_indexed, index_m)) =
                    (g.outer.to_index(o.clone()), middle.to_index(m.clone()));
                let indexed = &k.define("indexed", width.least(&last.index - c0));
                k.comment("Columns that the index does not reach are only copied.");
                let is_indexed = is_outer_indexed.and(is_middle_indexed).and(indexed.greater(0));
                let updates = &k.define("count", is_indexed.select(len, 0));
                let src_at = &k
                    .define("srcAt", index_o * len * g.inner.index() + index_m * &last.index + c0);
                let pitch = &k.define("pitch", width.round_up(elem.per_block()));
                let index_pitch = &k.define("indexPitch", indexed.round_up(index_elem.per_block()));
                let src_pitch = &k.define("srcPitch", indexed.round_up(rule.src.per_block()));
                k.chunks(["a0", "span"], [from, to, piece], |k, a0, span| {
                    let first_row = &k.define("firstRow", (o * axis + a0) * middle.x() + m);
                    let from = Tensor::X.at(elem, first_row * &last.x + c0);
                    k.load(&b.piece, from, Pieces::rows(span, width, g.inner.x()));
                    let lanes = &k.define("elements", span * pitch);
                    rule.begin(k, b, [lanes, lanes]);
                    k.chunks(["k0", "n"], [&int(0), updates, chunk], |k, k0, n| {
                        let (at, pieces) = (
                            src_at + k0 * g.inner.index(),
                            Pieces::rows(n, indexed, g.inner.index()),
                        );
                        indices.load(k, at.clone(), pieces.clone());
                        indices.normalise(k, &(n * index_pitch));
                        k.load(&b.src, Tensor::Src.at(rule.src, at), pieces);
                        rule.prepare(k, b, &(n * src_pitch));
                        k.each("r", 0, n, |k, r| {
                            let index = indices.index.from(r * index_pitch);
                            let run =
                                UpdateRun { index, update_at: r * src_pitch, pitch: Some(pitch) };
                            run.apply(k, &rule, b, [a0, span, indexed]);
                        });
                    });
                    k.may_be_empty();
                    rule.divide_elements(k, b, lanes);
                    k.convert(&b.piece, &b.total, lanes);
                    let pieces = Pieces::rows(span, width, middle.x() * row_stride);
                    k.store(output.at(elem, first_row * row_stride + c0), &b.piece, pieces);
                });
            });
        });
    });
    (blocks, kernel)
}

/// Neighbouring indices and updates in UB.
pub struct UpdateRun<'a> {
    index: View,
    update_at: Expr,
    /// Of the piece's rows, if each update is for a column of its own.
    pitch: Option<&'a Expr>,
}

impl UpdateRun<'_> {
    /// All that are in UB, where they are for one row.
    pub fn along_row(indices: &Indices) -> Self {
        Self { index: indices.index.clone(), update_at: int(0), pitch: None }
    }

    /// Applies those of the `count` updates whose positions are in the `span` from `start`.
    pub fn apply(
        &self,
        k: &mut Builder,
        rule: &Rule,
        b: &Buffers,
        [start, span, count]: [&Expr; 3],
    ) {
        let updates = &rule.scalar_views(b)[1].from(&self.update_at);
        let several = |k: &mut Builder, j: &Expr, unroll: i64| {
            let read = |u: i64| {
                let at = k.define(&format!("at{u}"), self.index.get(j + u) - start);
                (j + u, at, k.define_as(&format!("u{u}"), updates.elem, updates.get(j + u)))
            };
            for (column, at, update) in (0..unroll).map(read).collect::<Vec<_>>() {
                let place = self.pitch.map_or(at.clone(), |pitch| &at * pitch + column);
                k.when(at.within(span), |k| rule.take(k, b, &place, &update));
            }
        };
        k.comment("Loads come before stores, so that they overlap.");
        let whole = &k.define("whole", count.round_down(UNROLL));
        k.steps("j", [&int(0), whole, &int(UNROLL)], |k, j| several(k, j, UNROLL));
        k.may_be_empty();
        k.each("j", whole, count, |k, j| several(k, j, 1));
        k.may_be_empty();
    }
}

/// Copies padded rows from the workspace to `y`, of which cores own whole lines.
fn pack(t: &mut Tiler, elem: Elem, [rows, len, padded]: [&Expr; 3]) -> (Expr, Kernel) {
    let blocks = t.define("packBlocks", (rows * len).div_up(GRAIN).least(&t.cores));
    let longest = &t.define("packLen", len.round_up(elem.per_block()).least(8192));
    let batch = &t.define("packRows", (int(ROOM / elem.size()) / longest).least(PIECES));
    let kernel = Builder::kernel("pack", |k| {
        let staged = &k.buffer("staged", elem, batch * longest);
        let [begin, end] = &k.share(rows * len, elem.per_line());
        let at = &k.variable("at", begin);
        k.repeat_while(at.less(end), |k| {
            let column = &k.define("column", at % len);
            let n = &k.define("n", longest.least((len - column).least(end - at)));
            let rows = &k.define("rows", n.equals(len).select(batch.least((end - at) / len), 1));
            k.load(
                staged,
                Tensor::Workspace.at(elem, at / len * padded + column),
                Pieces::rows(rows, n, padded),
            );
            k.store(Tensor::Y.at(elem, at), staged, Pieces::rows(rows, n, len));
            k.assign(at, at + rows * n);
        });
    });
    (blocks, kernel)
}
