//! P7: each position of the axis fills a run of the result. No index is built.
//!
//! Cores form `tParts x oParts`. The axis is split evenly by positions of the *result*, so that
//! even one long run is shared. For a tensor of counts the host gives each part its first run.

use super::geometry::Geometry;
use super::offsets::RowGather;
use super::parts::{GRAIN, SLACK, even_part, longest_piece, unless_held};
use crate::describe::{
    Builder, Control, Elem, Expr, Function, Kernel, Node, Pieces, Tensor, Vector, View, int,
};
use crate::operation::Operation;
use crate::tiling::{PIECES, Requirement, Tiler, UB_BYTES};
use tilex_abi::FaultKind;

/// The most parts of the axis, for which the tiling has a table.
pub const MOST_PARTS: i64 = 64;
/// A run this long fills its aligned middle with one vector instruction.
const LONG_RUN: i64 = 32;

struct Repeat<'a> {
    g: &'a Geometry,
    elem: Elem,
    /// The one count, or else the type of the tensor of them.
    counts: Result<Expr, Elem>,
    axis_parts: Expr,
    outer_parts: Expr,
    blocks: Expr,
}

/// One core's part: ranges of rows, of positions in the result, and of those in `x` that fill them.
struct Part {
    rows: [Expr; 2],
    results: [Expr; 2],
    sources: [Expr; 2],
    /// Where in the result the first source's run starts.
    run_start: Expr,
}

pub fn modes(t: &mut Tiler, operation: &Operation, g: &Geometry, count: Option<Expr>) {
    let (Geometry { axis, len, .. }, site) = (g, operation.site);
    let mut require = |holds, kind, details, message| {
        t.require(Requirement { holds, fault: Some((kind, details)), message, site });
    };
    let mismatch = "the counts do not add up to the length of the result";
    if let Some(count) = &count {
        let details = [count.clone(), int(0), int(0)];
        require(count.at_least(0), FaultKind::NegativeCount, details, "a count is negative");
        let total = Function::Times.of(count, axis);
        let position = count.equals(0).select(axis, len / count.most(1)).held(0, axis - 1);
        require(
            total.equals(len),
            FaultKind::CountMismatch,
            [total.clone(), len.clone(), position],
            mismatch,
        );
    } else {
        require(axis.greater(0), FaultKind::CountMismatch, [int(0), len.clone(), int(0)], mismatch);
    }
    let counts =
        count.map(|count| t.define("count", count)).ok_or_else(|| operation[Tensor::Index].elem);
    let outer_parts = t.define("oParts", g.outer.x().least(&t.cores));
    let worthwhile = len.div_up(int(GRAIN).div_up(g.inner.x())).least(MOST_PARTS);
    let axis_parts = t.define("tParts", (&t.cores / &outer_parts).least(worthwhile));
    let blocks = t.define("blocks", &axis_parts * &outer_parts);
    let repeat =
        Repeat { g, elem: operation[Tensor::X].elem, counts, axis_parts, outer_parts, blocks };
    let summary = "a row is loaded once, and stored as often as its count says";
    t.mode((0, summary), g.inner.x().greater(1), |t| vec![(repeat.blocks.clone(), repeat.rows(t))]);
    let summary = "offsets are built for a stretch of the result, and serve a Gather from each row";
    t.mode((1, summary), int(1), |t| vec![(repeat.blocks.clone(), repeat.offsets(t))]);
}

impl Repeat<'_> {
    fn part(&self, k: &mut Builder) -> Part {
        let (core, (outer, len)) = (&k.core().0, (&self.g.outer.x(), &self.g.len));
        let part = &k.define("part", core / &self.outer_parts);
        let group = &k.define("group", core % &self.outer_parts);
        let mut range = |names: [&str; 2], total: &Expr, at: &Expr, parts: &Expr| {
            [0, 1].map(|next| k.define(names[next], total * (at + next as i64) / parts))
        };
        let rows = range(["firstRow", "lastRow"], outer, group, &self.outer_parts);
        let results @ [begin, end] = &range(["begin", "end"], len, part, &self.axis_parts);
        let (first, last, run_start) = match &self.counts {
            Ok(count) => (begin / count, end.div_up(count), begin.round_down(count)),
            Err(_) => {
                let entry = |table, at: Expr| Expr::from(Node::Entry(table, at));
                let last = entry("firstSource", part + 1) + 1;
                (entry("firstSource", part.clone()), last, entry("runStart", part.clone()))
            }
        };
        let sources = [k.define("firstSource", first), k.define("lastSource", last)];
        Part { rows, results: results.clone(), sources, run_start }
    }

    fn count_bytes(&self) -> i64 {
        self.counts.as_ref().err().map_or(0, |elem| elem.size())
    }

    fn rows(&self, t: &mut Tiler) -> Kernel {
        let (Geometry { axis, len, .. }, inner, elem) = (self.g, &self.g.inner.x(), self.elem);
        let pitch = &t.define("width", even_part(inner, longest_piece(elem), elem.per_block()));
        let fitting = int(UB_BYTES - SLACK) / (pitch * elem.size() + self.count_bytes());
        let batch = &t.define("batch", fitting.least(axis).least(PIECES));
        Builder::kernel("rows", |k| {
            let staged = &k.buffer("staged", elem, batch * pitch);
            let counts = self
                .counts
                .as_ref()
                .map_err(|&elem| (k.buffer("counts", elem, batch), k.variable("held", -1)));
            let Part { rows, results: [begin, end], sources: [first, last], run_start } =
                &self.part(k);
            k.each("o", &rows[0], &rows[1], |k, o| {
                k.chunks(["c0", "width"], [&int(0), inner, pitch], |k, c0, width| {
                    let at = &k.variable("at", run_start);
                    k.chunks(["a0", "n"], [first, last, batch], |k, a0, n| {
                        if let Err((counts, held)) = &counts {
                            let from = Tensor::Index.at(counts.elem, a0);
                            unless_held(k, held, a0, |k| k.load(counts, from, Pieces::one(n)));
                        }
                        let from = Tensor::X.at(elem, (o * axis + a0) * inner + c0);
                        k.load(staged, from, Pieces::rows(n, width, inner).pitched(pitch));
                        k.disjoint(|k| {
                            k.each("j", 0, n, |k, j| {
                                let count = counts
                                    .as_ref()
                                    .map_or_else(|(all, _)| all.get(j), |&one| one.clone());
                                let stop = &k.define("stop", at + count);
                                k.each("p", at.most(begin), stop.least(end), |k, p| {
                                    let to = Tensor::Y.at(elem, (o * len + p) * inner + c0);
                                    k.store(to, &staged.from(j * pitch), Pieces::one(width));
                                });
                                k.assign(at, stop);
                            });
                        });
                    });
                });
            });
        })
    }

    fn offsets(&self, t: &mut Tiler) -> Kernel {
        let (Geometry { axis, len, .. }, elem, block) = (self.g, self.elem, self.elem.per_block());
        let most = if self.counts.is_ok() { 8192 } else { 4096 };
        let chunk = &t.define("chunk", even_part(&len.div_up(&self.axis_parts), most, block));
        let window = self.counts.as_ref().map_or(int(4096), |count| chunk.div_up(count) + 1);
        let window = &t.define("window", window.least(axis).round_up(block));
        let taken = chunk * if self.counts.is_ok() { 8 } else { 4 } + window * self.count_bytes();
        let rows = &self.g.outer.x().div_up(&self.outer_parts);
        let gather = RowGather::new(t, elem, [window, chunk, rows], taken);
        Builder::kernel("offsets", |k| {
            let ([x, y], offsets) = (&gather.buffers(k), &k.buffer("offsets", Elem::I32, chunk));
            let part = &self.part(k);
            let apply = |k: &mut Builder, [a0, sources]: [&Expr; 2], [p0, n]: [&Expr; 2]| {
                gather.apply(
                    k,
                    [x, y, offsets],
                    part.rows.each_ref(),
                    [[axis, a0, sources], [len, p0, n]],
                );
            };
            match &self.counts {
                Ok(count) => {
                    let counting = &k.buffer("counting", Elem::F32, chunk);
                    k.count_up(counting, chunk);
                    let [begin, end] = &part.results;
                    k.comment("A run longer than a chunk acts as one of just that length.");
                    let period = &k.define("period", count.least(chunk));
                    k.chunks(["p0", "n"], [begin, end, chunk], |k, p0, n| {
                        let a0 = &k.define("a0", p0 / count);
                        let shift = &k.define("shift", (period - (count - p0 % count)).most(0));
                        k.quotients(offsets, counting, [shift, period, n]);
                        k.with_scalar(Vector::Muls, offsets, offsets, elem.size(), n);
                        let sources =
                            &k.define("sources", window.least((p0 + n).div_up(count) - a0));
                        apply(k, [a0, sources], [p0, n]);
                    });
                }
                &Err(count_elem) => {
                    let counts = &k.buffer("counts", count_elem, window);
                    runs(k, part, [counts, offsets], [window, chunk], elem, &apply);
                }
            }
        })
    }
}

type Apply<'a> = &'a dyn Fn(&mut Builder, [&Expr; 2], [&Expr; 2]);

/// Walks a tensor of counts a window at a time, and fills `offsets` a chunk at a time.
fn runs(
    k: &mut Builder,
    part: &Part,
    [counts, offsets]: [&View; 2],
    [window, chunk]: [&Expr; 2],
    elem: Elem,
    apply: Apply,
) {
    let Part { results: [begin, end], sources: [first, last], .. } = part;
    let (at, done) = (&k.variable("at", &part.run_start), &k.variable("done", begin));
    k.chunks(["w0", "w"], [first, last, window], |k, w0, w| {
        k.load(counts, Tensor::Index.at(counts.elem, w0), Pieces::one(w));
        let j = &k.variable("j", 0);
        k.repeat_while(j.less(w).and(done.less(end)), |k| {
            let (j0, room) = (&k.define("j0", j), &k.define("room", chunk.least(end - done)));
            let filled = &k.variable("filled", 0);
            k.disjoint(|k| {
                k.repeat_while(j.less(w).and(filled.less(room)), |k| {
                    let run_end = &k.define("runEnd", at + counts.get(j));
                    let stop = &k.define("stop", room.least(run_end - done));
                    let offset = &k.define("offset", (j - j0) * elem.size());
                    let fill_while = |k: &mut Builder, condition| {
                        k.repeat_while(condition, |k| {
                            k.assign(&offsets.get(filled), offset);
                            k.assign(filled, filled + 1);
                        });
                    };
                    k.when((stop - filled).at_least(LONG_RUN), |k| {
                        fill_while(k, (filled % 8).differs(0));
                        let body = &k.define("body", (stop - filled).round_down(8));
                        k.fill(&offsets.from(filled), offset, body);
                        k.assign(filled, filled + body);
                    });
                    fill_while(k, filled.less(stop));
                    k.when(run_end.at_most(done + filled), |k| {
                        k.assign(at, run_end);
                        k.assign(j, j + 1);
                    });
                });
            });
            k.when(filled.greater(0), |k| {
                let (n, sources) = (
                    &k.define("n", chunk.least(filled)),
                    &k.define("sources", w.least(j + 1) - j0),
                );
                apply(k, [&(w0 + j0), sources], [done, n]);
                k.assign(done, done + n);
            });
        });
        k.may_be_empty();
    });
}
