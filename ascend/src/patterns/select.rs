//! P5, and P1 as its case of one row: one index, shared by the other axes, picks what to read.

use super::gather::{self, SCALAR, SLICED, SLICED_ROW};
use super::geometry::Geometry;
use super::indices::{self, Indices, ROOM};
use super::offsets::RowGather;
use super::parts::{GRAIN, column_tile, even_part, longest_piece, share_lines, unless_held};
use crate::describe::{Builder, Control, Expr, Kernel, Pieces, Tensor, Vector, int};
use crate::operation::Operation;
use crate::tiling::{PIECES, Tiler, UB_BYTES};

pub fn modes(t: &mut Tiler, operation: &Operation, g: &Geometry) {
    t.mode((0, "copies of rows, and nothing else"), g.inner.x().greater(1), |t| {
        rows(t, operation, g)
    });
    let is_short = g.axis.at_most(longest_piece(operation[Tensor::X].elem));
    let summary = "one list of offsets serves a Gather from each row; few rows split the index";
    t.mode((1, summary), is_short, |t| shared_offsets(t, operation, g));
    t.mode((3, SLICED), g.axis.at_most(SLICED_ROW), |t| gather::sliced(t, operation, g, false));
    t.mode((2, SCALAR), int(1), |t| gather::scalar(t, operation, g));
}

fn rows(t: &mut Tiler, operation: &Operation, g: &Geometry) -> Vec<(Expr, Kernel)> {
    let (elem, index_elem) = (operation[Tensor::X].elem, operation[Tensor::Index].elem);
    let (Geometry { axis, len, .. }, outer, inner) = (g, &g.outer.x(), &g.inner.x());
    // Where rows are few, cut them up so that each core has several parts.
    let wanted = inner.div_up((&t.cores * 8).div_up(outer * len)).held(4096, longest_piece(elem));
    let width = &t.define("width", even_part(inner, wanted, elem.per_block()));
    let tiles = &t.define("tiles", inner.div_up(width));
    let blocks = t.blocks(outer * tiles * len, int(GRAIN).div_up(width));
    let chunk = &t.define("chunk", len.least(2048));
    let room = int(ROOM) - chunk * indices::bytes_each(index_elem);
    let batch = &t.define("batch", (room / (width * elem.size())).least(chunk).least(PIECES));

    let kernel = Builder::kernel("rows", |k| {
        let staged = &k.buffer("staged", elem, batch * width);
        Indices::with(k, index_elem, [chunk, axis], |k, indices| {
            let held = &k.variable("held", -1);
            let pitch = width;
            share_lines(k, [&(outer * tiles), len], 1, |k, line, [from, to]| {
                let [o, c0, width] = &column_tile(k, line, [inner, tiles, width]);
                k.chunks(["k0", "n"], [from, to, chunk], |k, k0, n| {
                    // Only a core's last chunk can be shorter than one with the same start.
                    unless_held(k, held, k0, |k| indices.fetch(k, k0.clone(), n));
                    k.chunks(["j0", "rows"], [&int(0), n, batch], |k, j0, rows| {
                        k.disjoint(|k| {
                            k.each("j", 0, rows, |k, j| {
                                let row = o * axis + indices.index.get(j0 + j);
                                let from = Tensor::X.at(elem, row * inner + c0);
                                k.load(&staged.from(j * pitch), from, Pieces::one(width));
                            });
                        });
                        let to = Tensor::Y.at(elem, (o * len + k0 + j0) * inner + c0);
                        k.store(to, staged, Pieces::rows(rows, width, inner).pitched(pitch));
                    });
                });
            });
        });
    });
    vec![(blocks, kernel)]
}

fn shared_offsets(t: &mut Tiler, operation: &Operation, g: &Geometry) -> Vec<(Expr, Kernel)> {
    let (elem, index_elem) = (operation[Tensor::X].elem, operation[Tensor::Index].elem);
    let (Geometry { axis, len, .. }, outer, block) = (g, &g.outer.x(), elem.per_block());
    let split = &t.define("kSplit", (&t.cores / outer).held(1, len.div_up(GRAIN)));
    let groups = &t.define("groups", outer.least(&t.cores));
    let blocks = t.define("blocks", groups * split);
    let pitch = &t.define("pitch", axis.round_up(block));
    let chunk = &t.define("chunk", even_part(&len.div_up(split), 6144, block));
    let taken = chunk * indices::bytes_each(index_elem) + (UB_BYTES - ROOM);
    let gather = RowGather::new(t, elem, [pitch, chunk, &outer.div_up(groups)], taken);

    let kernel = Builder::kernel("offsets", |k| {
        let [x, y] = &gather.buffers(k);
        Indices::with(k, index_elem, [chunk, axis], |k, indices| {
            let (core, index) = (&k.core().0, &indices.index);
            let (group, part) = (&k.define("group", core / split), &k.define("part", core % split));
            let first = &k.define("first", outer * group / groups);
            let last = &k.define("last", outer * (group + 1) / groups);
            let end = &k.define("end", len * (part + 1) / split);
            k.chunks(["k0", "n"], [&(len * part / split), end, chunk], |k, k0, n| {
                indices.fetch(k, k0.clone(), n);
                k.with_scalar(Vector::Muls, index, index, elem.size(), n);
                gather.apply(
                    k,
                    [x, y, index],
                    [first, last],
                    [[axis, &int(0), axis], [len, k0, n]],
                );
            });
        });
    });
    vec![(blocks, kernel)]
}
