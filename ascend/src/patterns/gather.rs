//! P2: the index has the result's shape, and picks what to read.

use super::geometry::Geometry;
use super::indices::{self, Indices, ROOM};
use super::offsets::{SOURCE_SLACK, gather_source};
use super::parts::{GRAIN, column_tile, even_part, longest_piece, share_lines, unless_held};
use crate::describe::{Builder, Control, Elem, Expr, Kernel, Node, Pieces, Tensor, Vector, int};
use crate::operation::Operation;
use crate::tiling::{GATHER_COUNT, PIECES, Tiler};

/// The longest rows, of `x` and of the index, that go into UB whole.
const WHOLE_ROW: i64 = 8192;
/// Past this, reading each element from GM beats a pass over the index for each slice of a row.
pub const SLICED_ROW: i64 = 131_072;
/// The same for tiles of columns, of whose rows a slice holds fewer.
const SLICED_COLUMN: i64 = 24_576;
/// A slice of a tile of columns. It leaves UB room for about a thousand indices.
const SLICE_BYTES: i64 = 128 << 10;

pub const SLICED: &str = "slices of a row pass through UB, and a mask merges what each gives";
pub const SCALAR: &str = "scalar code reads each element from GM, and the result is staged in UB";

pub fn modes(t: &mut Tiler, operation: &Operation, g: &Geometry) {
    let is_last = g.inner.x().equals(1);
    let are_short = g.axis.at_most(WHOLE_ROW).and(g.len.at_most(WHOLE_ROW));
    let summary = "batches of whole rows, with one Gather for each batch";
    t.mode((0, summary), is_last.and(are_short), |t| whole_rows(t, operation, g));
    t.mode((1, SLICED), is_last.and(g.axis.at_most(SLICED_ROW)), |t| {
        sliced(t, operation, g, false)
    });
    let summary = "as mode 1, on tiles of columns that strided copies bring in";
    let is_strided = g.inner.x().greater(1).and(g.axis.at_most(SLICED_COLUMN));
    t.mode((3, summary), is_strided, |t| sliced(t, operation, g, true));
    t.mode((2, SCALAR), int(1), |t| scalar(t, operation, g));
}

fn whole_rows(t: &mut Tiler, operation: &Operation, g: &Geometry) -> Vec<(Expr, Kernel)> {
    let (elem, index_elem) = (operation[Tensor::X].elem, operation[Tensor::Index].elem);
    let (rows, Geometry { axis, len, .. }) = (g.outer.index(), g);
    let blocks = t.blocks(rows.clone(), int(GRAIN).div_up(axis + len));
    // One flat copy serves where the rows of x follow each other.
    let pitch = &if g.outer.is_dense() {
        axis.clone()
    } else {
        t.define("pitch", axis.round_up(elem.per_block()))
    };
    let row_bytes = pitch * elem.size() + len * (indices::bytes_each(index_elem) + 4);
    let batch = (int(ROOM - 2 * SOURCE_SLACK) / row_bytes).least(int(GATHER_COUNT) / len);
    let batch = &t
        .define("batch", batch.least(int(longest_piece(elem)) / pitch).least(rows.div_up(&blocks)));
    let chunk = &t.define("chunk", batch * len);

    let kernel = Builder::kernel("rows", |k| {
        let x = &k.buffer("x", elem, gather_source(elem, batch * pitch, chunk));
        let bases = &k.buffer("bases", Elem::I32, chunk);
        k.comment("For each element of a batch, the byte at which its row of x starts.");
        k.count_up(&bases.view(Elem::F32), chunk);
        k.quotients(bases, &bases.view(Elem::F32), [&int(0), len, chunk]);
        k.with_scalar(Vector::Muls, bases, bases, pitch * elem.size(), chunk);
        Indices::with(k, index_elem, [chunk, axis], |k, indices| {
            let (index, y) = (&indices.index, &indices.scratch.view(elem));
            let [begin, end] = &k.share(rows, 1);
            k.chunks(["r0", "rows"], [begin, end, batch], |k, r0, rows| {
                let n = &k.define("n", rows * len);
                k.disjoint(|k| {
                    let piece = &int(Indices::longest(index_elem));
                    k.chunks(["j0", "piece"], [&int(0), n, piece], |k, j0, piece| {
                        let from = Tensor::Index.at(index_elem, r0 * len + j0);
                        k.load(&indices.raw.from(j0), from, Pieces::one(piece));
                    });
                });
                indices.normalise(k, n);
                if g.outer.is_dense() {
                    k.load(x, Tensor::X.at(elem, r0 * axis), Pieces::one(rows * axis));
                } else {
                    k.disjoint(|k| {
                        k.each("r", 0, rows, |k, r| {
                            let from = Tensor::X.at(elem, g.outer.to_x(r0 + r) * axis);
                            k.load(&x.from(r * pitch), from, Pieces::one(axis));
                        });
                    });
                }
                k.with_scalar(Vector::Muls, index, index, elem.size(), n);
                k.binary(Vector::Add, index, [index, bases], n);
                k.gather(y, [x, index], int(0), n);
                k.store(Tensor::Y.at(elem, r0 * len), y, Pieces::one(n));
            });
        });
    });
    vec![(blocks, kernel)]
}

/// Each step along the axis is one element or, if `is_strided`, a row of a tile of columns.
pub fn sliced(
    t: &mut Tiler,
    operation: &Operation,
    g: &Geometry,
    is_strided: bool,
) -> Vec<(Expr, Kernel)> {
    let (elem, index_elem) = (operation[Tensor::X].elem, operation[Tensor::Index].elem);
    let (Geometry { axis, len, .. }, (middle, last)) = (g, g.inner.split_last());
    let (size, block) = (elem.size(), elem.per_block());
    let bytes_each =
        indices::bytes_each(index_elem) + 4 + 2 * size + if is_strided { 4 } else { 0 };
    let (pitch, tiles, slice, lines) = &if is_strided {
        let wanted = last.index.div_up(t.cores.div_up(g.outer.index() * middle.index()));
        let fitting = (int(SLICE_BYTES / size) / axis).round_down(block);
        let pitch = t.define("pitch", fitting.held(block, wanted.round_up(block).least(512)));
        let tiles = t.define("tiles", last.index.div_up(&pitch));
        let slice = even_part(axis, int(SLICE_BYTES / size) / &pitch, 1);
        let lines = g.outer.index() * middle.index() * &tiles;
        (pitch, tiles, t.define("slice", slice), lines)
    } else {
        (
            int(1),
            int(1),
            t.define("slice", even_part(axis, longest_piece(elem), block)),
            g.outer.index(),
        )
    };
    let blocks = t.blocks(lines * len, int(GRAIN).div_up(pitch));
    // A bit of the mask, rounded up to a byte, for each lane.
    let fitting = (int(ROOM - SOURCE_SLACK) - slice * pitch * size) / (bytes_each + 1);
    let fitting = fitting.least(Indices::longest(index_elem).min(8192)).round_down(64) / pitch;
    let chunk =
        &t.define("chunk", even_part(&len.least((lines * len).div_up(&blocks)), fitting, 1));
    let lanes = &t.define("lanes", (chunk * pitch).round_up(64));

    let kernel = Builder::kernel(if is_strided { "strided" } else { "sliced" }, |k| {
        let x = &k.buffer("x", elem, gather_source(elem, slice * pitch, lanes));
        let [y, part] = &["y", "part"].map(|name| k.buffer(name, elem, lanes));
        let (offsets, mask) =
            (&k.buffer("offsets", Elem::I32, lanes), &k.buffer("mask", Elem::U8, lanes / 8));
        let columns = is_strided.then(|| {
            k.watch(Tensor::Y);
            let columns = k.buffer("columns", Elem::I32, lanes);
            k.comment("For each lane, the byte of its column in a row of the tile.");
            k.count_up(&columns.view(Elem::F32), lanes);
            k.quotients(offsets, &columns.view(Elem::F32), [&int(0), pitch, lanes]);
            k.with_scalar(Vector::Muls, offsets, offsets, pitch, lanes);
            k.convert(&columns, &columns.view(Elem::F32), lanes);
            k.binary(Vector::Sub, &columns, [&columns, offsets], lanes);
            k.with_scalar(Vector::Muls, &columns, &columns, size, lanes);
            columns
        });
        Indices::with(k, index_elem, [lanes, axis], |k, indices| {
            let (index, relative) = (&indices.index, &indices.scratch);
            let held = &k.variable("held", -1);
            share_lines(k, [lines, len], 1, |k, line, [from, to]| {
                let (x_at, y_at, width) = &if is_strided {
                    let [row, c0, width] = column_tile(k, line, [&last.index, tiles, pitch]);
                    let (o, m) = (&row / middle.index(), row % middle.index());
                    let x_at = g.outer.to_x(o.clone()) * axis * g.inner.x()
                        + middle.to_x(m.clone()) * &last.x;
                    let y_at = o * len * g.inner.index() + m * &last.index;
                    (k.define("xAt", x_at + &c0), k.define("yAt", y_at + &c0), width)
                } else {
                    (
                        k.define("xAt", g.outer.to_x(line.clone()) * axis),
                        k.define("yAt", line * len),
                        int(1),
                    )
                };
                let [x_step, y_step] =
                    &if is_strided { [g.inner.x(), g.inner.index()] } else { [int(1), int(1)] };
                let pieces = |steps: &Expr, stride: &Expr| match is_strided {
                    true => Pieces::rows(steps, width, stride).pitched(pitch),
                    false => Pieces::one(steps),
                };
                let result = |k0: &Expr| Tensor::Y.at(elem, y_at + k0 * y_step);
                let fetch = |k: &mut Builder, k0: &Expr, steps: &Expr| {
                    let n = k.define("n", steps * pitch);
                    k.when(width.less(pitch), |k| {
                        k.fill(&indices.raw.view(Elem::I32), 0, &(&n * (index_elem.size() / 4)));
                    });
                    let index_at = if g.is_shared { k0.clone() } else { y_at + k0 * y_step };
                    indices.load(k, index_at, pieces(steps, y_step));
                    indices.normalise(k, &n);
                    n
                };
                let hold = |k: &mut Builder, a0: &Expr, span: &Expr| {
                    let slice_at = &k.define("sliceAt", x_at + a0 * x_step);
                    unless_held(k, held, slice_at, |k| {
                        if !is_strided {
                            return k.load(x, Tensor::X.at(elem, slice_at), pieces(span, x_step));
                        }
                        k.disjoint(|k| {
                            k.chunks(
                                ["p0", "pieces"],
                                [&int(0), span, &int(PIECES)],
                                |k, p0, count| {
                                    let from = Tensor::X.at(elem, slice_at + p0 * x_step);
                                    k.load(&x.from(p0 * pitch), from, pieces(count, x_step));
                                },
                            );
                        });
                    });
                };
                // `resume` brings what earlier slices gave into `y`.
                let pick =
                    |k: &mut Builder, [a0, span, n]: [&Expr; 3], resume: &dyn Fn(&mut Builder)| {
                        k.with_scalar(Vector::Adds, relative, index, int(0) - a0, n);
                        k.with_scalar(Vector::Maxs, offsets, relative, 0, n);
                        k.with_scalar(Vector::Mins, offsets, offsets, span - 1, n);
                        k.compare(mask, [relative, offsets], &n.round_up(64));
                        k.with_scalar(Vector::Muls, offsets, offsets, pitch * size, n);
                        if let Some(columns) = &columns {
                            k.with_scalar(Vector::Mins, relative, columns, (width - 1) * size, n);
                            k.binary(Vector::Add, offsets, [offsets, relative], n);
                        }
                        k.either(
                            a0.equals(0),
                            |k| k.gather(y, [x, offsets], int(0), n),
                            |k| {
                                resume(k);
                                k.gather(part, [x, offsets], int(0), n);
                                k.choose(y, mask, [part, y], n);
                            },
                        );
                    };
                if !is_strided {
                    return k.chunks(["k0", "steps"], [from, to, chunk], |k, k0, steps| {
                        let n = &fetch(k, k0, steps);
                        k.chunks(["a0", "span"], [&int(0), axis, slice], |k, a0, span| {
                            hold(k, a0, span);
                            pick(k, [a0, span, n], &|_| {});
                        });
                        k.store(result(k0), y, pieces(steps, y_step));
                    });
                }
                k.comment("A slice holds far more than a chunk of the index, so it stays while that passes.");
                k.chunks(["a0", "span"], [&int(0), axis, slice], |k, a0, span| {
                    hold(k, a0, span);
                    k.chunks(["k0", "steps"], [from, to, chunk], |k, k0, steps| {
                        let n = &fetch(k, k0, steps);
                        pick(k, [a0, span, n], &|k| k.load(y, result(k0), pieces(steps, y_step)));
                        k.store(result(k0), y, pieces(steps, y_step));
                    });
                });
            });
        });
    });
    vec![(blocks, kernel)]
}

/// Cores own whole lines of the result.
pub fn scalar(t: &mut Tiler, operation: &Operation, g: &Geometry) -> Vec<(Expr, Kernel)> {
    const CHUNK: i64 = 4096;
    let (bits, index_elem) = (operation[Tensor::X].elem.bits(), operation[Tensor::Index].elem);
    let (rows, row) = (&g.outer.index(), &t.define("row", &g.len * g.inner.index()));
    let blocks = t.blocks(rows * row, GRAIN);
    let kernel = Builder::kernel("scalar", |k| {
        let y = &k.buffer("y", bits, CHUNK);
        Indices::with(k, index_elem, [&int(CHUNK), &g.axis], |k, indices| {
            share_lines(k, [rows, row], bits.per_line(), |k, line, [from, to]| {
                let x_at = &k.define("xAt", g.outer.to_x(line.clone()) * &g.axis * g.inner.x());
                k.chunks(["p0", "n"], [from, to, &int(CHUNK)], |k, p0, n| {
                    indices.fetch(k, if g.is_shared { p0.clone() } else { line * row + p0 }, n);
                    k.each("j", 0, n, |k, j| {
                        let within = match g.is_shared {
                            true => indices.index.get(j),
                            false => {
                                indices.index.get(j) * g.inner.x()
                                    + g.inner.to_x((p0 + j) % g.inner.index())
                            }
                        };
                        k.assign(&y.get(j), Node::Global(Tensor::X.at(bits, x_at + within)));
                    });
                    k.store(Tensor::Y.at(bits, line * row + p0), y, Pieces::one(n));
                });
            });
        });
    });
    vec![(blocks, kernel)]
}
