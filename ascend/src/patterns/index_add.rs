//! P6: one index, shared by the other axes, picks where whole rows of updates go.
//!
//! A core holds one slab of the result at a time. It scans the index once for all its slabs, and
//! threads the hits into one list for each. So its scalar work does not grow with their number.
//! Hits that outgrow the table go to the workspace, and each slab then scans only those.

use super::combine::{Buffers, Rule};
use super::geometry::Geometry;
use super::indices::{self, Indices, ROOM};
use super::parts::{GRAIN, column_tile, even_part, share_lines, unless_held};
use super::relay;
use super::scatter::{self, FLAT};
use crate::describe::{
    Builder, Control, Elem, Expr, Function, Kernel, Pieces, Tensor, Vector, View, int,
};
use crate::operation::Operation;
use crate::tiling::{PIECES, Tiler};
use tilex_xir::ir::Combine;

/// Narrower slabs spread a random index more evenly over the cores, and wider ones copy faster.
const WIDTH: i64 = 1024;
const CHUNK: i64 = 1024;
/// The hits that the table holds, besides one chunk's.
const HITS: i64 = 4096;
/// A core may spill so many times its share of an even index. With more, it scans the index for each slab.
const SKEW: i64 = 4;
const UNROLL: i64 = 4;
/// `at * (RECIPROCAL / slab + 1) / RECIPROCAL` is `at / slab`, as `at * slab` is below this.
const RECIPROCAL: i64 = 1 << 36;
/// The slabs that one table serves.
const LISTS: i64 = 1024;

pub fn modes(t: &mut Tiler, operation: &Operation, g: &Geometry) {
    t.mode((2, relay::SUMMARY), relay::suits(g, &t.cores), |t| relay::launches(t, operation, g));
    t.mode((1, FLAT), g.inner.x().equals(1), |t| scatter::flat(t, operation, g));
    let summary = "slabs of rows take their updates as vectors, from a table of each core's hits";
    t.mode((0, summary), int(1), |t| slabs(t, operation, g));
}

fn slabs(t: &mut Tiler, operation: &Operation, g: &Geometry) -> Vec<(Expr, Kernel)> {
    let (rule, index_elem) = (Rule::of(operation), operation[Tensor::Index].elem);
    let (Geometry { axis, len, .. }, outer, inner, elem) =
        (g, &g.outer.x(), &g.inner.x(), rule.elem);
    let [element_bytes, update_bytes] = rule.bytes();
    let tile = &t.define("width", even_part(inner, WIDTH, elem.per_block()));
    let tiles = &t.define("tiles", inner.div_up(tile));
    let blocks = t.blocks(outer * tiles * axis, int(GRAIN).div_up(tile));
    let chunk = &t.define("chunk", len.held(1, CHUNK));
    let capacity = &t.define("hits", len.least(HITS + CHUNK) + 1);
    let room = int(ROOM - 4 * LISTS) - chunk * indices::bytes_each(index_elem) - capacity * 12;
    let batch = &t.define("batch", (&room / (tile * (4 * update_bytes))).least(capacity).least(64));
    let fitting = (room - batch * tile * update_bytes) / (tile * element_bytes + 4);
    let owned = axis.least((outer * tiles * axis).div_up(&blocks));
    let slab = &t.define("slab", even_part(&owned, fitting.least(PIECES), 1));
    let reciprocal = &t.define("reciprocal", int(RECIPROCAL) / slab + 1);
    let likely = Function::Times.of(len.div_up(axis), &owned).least(len) * SKEW + HITS;
    let spill = &t.define("spill", len.greater(HITS).select(likely.least(len).round_up(16), 0));
    t.define("workspaceBytes", &blocks * spill * 8);

    let kernel = Builder::kernel("slabs", |k| {
        let b = &rule.buffers(k, [slab * tile, slab.clone(), batch * tile]);
        k.watch(Tensor::Workspace);
        let heads = &k.buffer("heads", Elem::I32, LISTS);
        let table =
            &Table(["sources", "targets", "next"].map(|name| k.buffer(name, Elem::I32, capacity)));
        Indices::with(k, index_elem, [chunk, axis], |k, indices| {
            let chunks = &k.define("chunks", len.div_up(chunk));
            let [sources, targets, next] = &table.0;
            let (held, found) = (&k.variable("held", -1), &k.variable("found", 0));
            let spilled = &k.variable("spilled", 0);
            // Each entry is written, and kept only if it is a hit, so there is no branch to mispredict.
            let compact = |k: &mut Builder, c: &Expr, [start, span]: [&Expr; 2]| {
                let n = &k.define("n", chunk.least(len - c * chunk));
                indices.fetch(k, c * chunk, n);
                let several = |k: &mut Builder, j: &Expr, unroll: i64| {
                    let read = |u| (j + u, k.define(&format!("at{u}"), indices.index.get(j + u)));
                    for (entry, at) in (0..unroll).map(read).collect::<Vec<_>>() {
                        k.assign(&sources.get(found), c * chunk + entry);
                        k.assign(&targets.get(found), &at);
                        k.assign(found, found + (at - start).within(span));
                    }
                };
                let whole = &k.define("whole", n.round_down(UNROLL));
                k.steps("j", [&int(0), whole, &int(UNROLL)], |k, j| several(k, j, UNROLL));
                k.may_be_empty();
                k.each("j", whole, n, |k, j| several(k, j, 1));
                k.may_be_empty();
            };
            // The sources and the targets that a core has spilled, from some entry on.
            let in_workspace = |k: &Builder, entry: &Expr| {
                let at =
                    |half| Tensor::Workspace.at(Elem::I32, (k.core().0 * 2 + half) * spill + entry);
                [(sources, at(0)), (targets, at(1))]
            };
            share_lines(k, [&(outer * tiles), axis], 1, |k, line, [from, to]| {
                let [o, c0, width] = &column_tile(k, line, [inner, tiles, tile]);
                let pitch = &k.define("pitch", width.round_up(elem.per_block()));
                let rows = Rows {
                    rule,
                    b,
                    table,
                    batch,
                    width,
                    pitch,
                    inner,
                    src_at: o * len * inner + c0,
                };
                k.chunks(["s0", "served"], [from, to, &(slab * LISTS)], |k, s0, served| {
                    // Only a core's last range can be shorter than one with the same start.
                    unless_held(k, held, s0, |k| {
                        k.fill(heads, -1, &int(LISTS));
                        k.assign(found, 0);
                        k.assign(spilled, 0);
                        k.each("c", 0, chunks, |k, c| {
                            compact(k, c, [s0, served]);
                            let is_last = spilled.greater(0).and((c + 1).equals(chunks));
                            k.when(found.greater(HITS).or(is_last), |k| {
                                k.when(found.greater(0).and((spilled + found).at_most(spill)), |k| {
                                    let count = k.define("count", capacity.least(found));
                                    let places = in_workspace(k, spilled);
                                    k.disjoint(|k| places.into_iter().for_each(|(column, at)| k.store(at, column, Pieces::one(&count))));
                                });
                                k.assign(spilled, spilled + found);
                                k.assign(found, 0);
                            });
                        });
                        k.may_be_empty();
                        k.comment("Backwards, so that a list that grows at its head is in the order of the index.");
                        k.backwards("j", found, |k, j| {
                            let list = &k.define("list", (targets.get(j) - s0) * reciprocal / RECIPROCAL);
                            k.assign(&next.get(j), heads.get(list));
                            k.assign(&heads.get(list), j);
                        });
                        k.may_be_empty();
                    });
                    k.chunks(["a0", "span"], [s0, &(s0 + served), slab], |k, a0, span| {
                        let (at, pieces) = ((o * axis + a0) * inner + c0, Pieces::rows(span, width, inner));
                        k.load(&b.piece, Tensor::X.at(elem, &at), pieces.clone());
                        rule.begin(k, b, [&(span * pitch), span]);
                        k.comment("What overflowed comes back a table at a time, from the workspace or else from the index.");
                        let (fits, is_kept) = (&spilled.equals(0), &spilled.at_most(spill));
                        k.each("c", 0, fits.select(1, is_kept.select(spilled.div_up(HITS), chunks)), |k, c| {
                            let hit = &k.variable("hit", fits.select(heads.get((a0 - s0) / slab), -1));
                            k.when(spilled.greater(0), |k| {
                                let reload = |k: &mut Builder| {
                                    let count = k.define("count", int(HITS).least(spilled - c * HITS));
                                    for (column, at) in in_workspace(k, &(c * HITS)) {
                                        k.load(column, at, Pieces::one(&count));
                                    }
                                    k.assign(found, count);
                                };
                                k.either(is_kept.clone(), reload, |k| {
                                    k.assign(found, 0);
                                    compact(k, c, [a0, span]);
                                });
                                k.backwards("j", found, |k, j| {
                                    k.assign(&next.get(j), hit);
                                    k.assign(hit, (targets.get(j) - a0).within(span).select(j, hit));
                                });
                                k.may_be_empty();
                            });
                            rows.apply(k, hit, [a0, span]);
                        });
                        rows.divide(k, span);
                        k.convert(&b.piece, &b.total, &(span * pitch));
                        k.store(Tensor::Y.at(elem, at), &b.piece, pieces);
                    });
                });
            });
        });
    });
    vec![(blocks, kernel)]
}

/// Linked lists of hits: each one's position in the index, its target row, and the next hit or -1.
struct Table([View; 3]);

/// The rows of one tile of columns.
struct Rows<'a> {
    rule: Rule,
    b: &'a Buffers,
    table: &'a Table,
    batch: &'a Expr,
    width: &'a Expr,
    pitch: &'a Expr,
    inner: &'a Expr,
    src_at: Expr,
}

impl Rows<'_> {
    /// Takes the list that starts at `hit` into the slab, a batch of rows at a time.
    fn apply(&self, k: &mut Builder, hit: &Expr, [start, span]: [&Expr; 2]) {
        let (Self { rule, b, width, pitch, .. }, [sources, targets, next]) = (self, &self.table.0);
        k.repeat_while(hit.at_least(0), |k| {
            let (loaded, rows) = (&k.variable("loaded", hit), &k.variable("rows", 0));
            let src_pitch = &k.define("srcPitch", width.round_up(rule.src.per_block()));
            k.disjoint(|k| {
                k.repeat_while(hit.at_least(0).and(rows.less(self.batch)), |k| {
                    let from =
                        Tensor::Src.at(rule.src, &self.src_at + sources.get(hit) * self.inner);
                    k.load(&b.src.from(rows * src_pitch), from, Pieces::one(*width));
                    k.assign(hit, next.get(hit));
                    k.assign(rows, rows + 1);
                });
            });
            rule.prepare(k, b, &(rows * src_pitch));
            k.each("r", 0, rows, |k, r| {
                let row = &k.define("target", targets.get(loaded) - start);
                k.comment("A table that is held from a longer range can name rows past this slab.");
                k.when(row.less(span), |k| self.take(k, row, [row * *pitch, r * src_pitch]));
                k.assign(loaded, next.get(loaded));
            });
        });
        k.may_be_empty();
    }

    fn take(&self, k: &mut Builder, row: &Expr, [total_at, update_at]: [Expr; 2]) {
        let Self { rule, b, width, .. } = self;
        let (total, update) = (&b.total.from(total_at), &b.updates.from(update_at));
        let count = b.counts.as_ref().map(|counts| counts.get(row));
        let is_first = match &count {
            _ if rule.combine.is_none() => int(1),
            Some(count) if !rule.include_self => count.equals(0),
            _ => int(0),
        };
        if rule.total == Elem::I64 {
            k.each("j", 0, *width, |k, j| {
                let (total, update) = (total.get(j), update.get(j));
                k.assign(&total, is_first.select(&update, rule.join(&total, &update)));
            });
        } else {
            let join = |k: &mut Builder| {
                k.binary(rule.instruction().expect("it combines"), total, [total, update], width);
            };
            k.either(
                is_first,
                |k| k.copy(total, update, &width.round_up(total.elem.per_block())),
                join,
            );
        }
        if let Some(count) = count {
            k.assign(&count, &count + 1);
        }
    }

    fn divide(&self, k: &mut Builder, span: &Expr) {
        let Self { rule, b, width, pitch, .. } = self;
        let (Some(Combine::Mean), Some(counts)) = (rule.combine, &b.counts) else { return };
        k.each("r", 0, span, |k, r| {
            let (divisor, total) =
                (&k.define("divisor", rule.divisor(counts.get(r))), &b.total.from(r * *pitch));
            k.when(divisor.greater(1), |k| {
                if rule.total == Elem::I64 {
                    return k.each("j", 0, *width, |k, j| {
                        k.assign(&total.get(j), Function::FloorDiv.of(total.get(j), divisor));
                    });
                }
                k.fill(&b.updates, divisor.to_float(), width);
                k.binary(Vector::Div, total, [total, &b.updates], width);
            });
        });
    }
}
