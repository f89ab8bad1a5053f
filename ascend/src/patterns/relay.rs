//! P6 on the last axis, where short rows with a long index do not divide evenly among the cores.
//!
//! Splitting such a row's result saves nothing, since each part needs all the row's updates. So the
//! index is split, between two launches, which keeps the updates in order. In the first, the cores
//! that have one whole row fewer than the rest begin one row for each core. In the second, each core
//! ends one of those. With 8 rows on 5 cores:
//!
//! ```text
//! core     first launch           second launch
//!    0     5 5 5                  0 0
//!    1     6 6 6                  1 1
//!    2     7 7 7                  2 2      Each figure is a third of that row's updates.
//!    3     0 2 4                  3 3
//!    4     1 3                    4 4
//! ```

use super::combine::{Buffers, Rule};
use super::geometry::Geometry;
use super::indices::Indices;
use super::scatter::{self, UpdateRun};
use crate::describe::{Builder, Control, Elem, Expr, Global, Kernel, Pieces, Tensor, View, int};
use crate::operation::Operation;
use crate::tiling::Tiler;

/// A row's trip through the workspace must be small beside its updates.
const LONGEST_ROW: i64 = 1024;
/// A share of fewer updates does not pay for a second launch.
const SHORTEST_INDEX: i64 = 4096;
/// With this many rows for each core, one more or less hardly matters.
const MANY_ROWS: i64 = 10;

pub const SUMMARY: &str =
    "one core begins a row's updates, and in a second launch another ends them";

pub fn suits(g: &Geometry, cores: &Expr) -> Expr {
    let (is_last, rows) = (g.inner.x().equals(1), &g.outer.x());
    (is_last.and(g.axis.at_most(LONGEST_ROW)).and(g.len.at_least(SHORTEST_INDEX)))
        .and(rows.greater(cores))
        .and(rows.less(cores * MANY_ROWS))
        .and((rows % cores).differs(0))
}

pub fn launches(t: &mut Tiler, operation: &Operation, g: &Geometry) -> Vec<(Expr, Kernel)> {
    let (rule, index_elem) = (Rule::of(operation), operation[Tensor::Index].elem);
    let (Geometry { axis, len, .. }, rows, elem) = (g, &g.outer.x(), rule.elem);
    let blocks = &t.define("blocks", t.cores.clone());
    let spare = &t.define("spare", blocks - rows % blocks);
    let head = &t.define("head", len.div_up(blocks.div_up(spare)));
    let chunk = &scatter::chunk(t, operation, [axis, len]);
    let state_bytes = rule.total.size() + if rule.is_counting() { 4 } else { 0 };
    t.define("workspaceBytes", rows * axis * state_bytes);

    // What a row needs to go on from where it stopped, and the place of that in the workspace.
    let state = |b: &Buffers, row: &Expr| {
        let mut at = row * axis * (state_bytes / 2);
        let place = |view: &View| -> (View, Global, Pieces) {
            let (global, len) =
                (Tensor::Workspace.at(Elem::U16, &at), axis * (view.elem.size() / 2));
            at = &at + &len;
            (view.view(Elem::U16), global, Pieces::one(len))
        };
        Vec::from_iter([&b.total].into_iter().chain(&b.counts).map(place))
    };
    let done_first = |row: &Expr| row.less(blocks).select(head, len);
    let update =
        |k: &mut Builder, b: &Buffers, indices: &Indices, row: &Expr, [from, to]: [&Expr; 2]| {
            k.chunks(["k0", "n"], [from, to, chunk], |k, k0, n| {
                indices.fetch(k, k0.clone(), n);
                k.load(&b.src, Tensor::Src.at(rule.src, row * len + k0), Pieces::one(n));
                rule.prepare(k, b, n);
                UpdateRun::along_row(indices).apply(k, &rule, b, [&int(0), axis, n]);
            });
        };
    let buffers = |k: &mut Builder| rule.buffers(k, [axis.clone(), axis.clone(), chunk.clone()]);

    let first = Builder::kernel("begin", |k| {
        let (b, core) = (&buffers(k), &k.core().0);
        Indices::with(k, index_elem, [chunk, axis], |k, indices| {
            let whole = &k.define("wholeRows", (rows - core - 1) / blocks);
            k.comment("Only the last `spare` cores begin rows for others.");
            let turn = &k.define("turn", core - (blocks - spare));
            let begun = &k.define("begun", turn.less(0).select(0, (blocks - turn).div_up(spare)));
            k.each("v", 0, whole + begun, |k, v| {
                let row = v.less(whole).select(core + (v + 1) * blocks, turn + (v - whole) * spare);
                let row = &k.define("row", row);
                k.load(&b.piece, Tensor::X.at(elem, row * axis), Pieces::one(axis));
                rule.begin(k, b, [axis, axis]);
                let end = &k.define("end", done_first(row));
                update(k, b, indices, row, [&int(0), end]);
                for (local, global, pieces) in state(b, row) {
                    k.store(global, &local, pieces);
                }
            });
        });
    });
    let second = Builder::kernel("end", |k| {
        let (b, core) = (&buffers(k), &k.core().0);
        Indices::with(k, index_elem, [chunk, axis], |k, indices| {
            k.steps("row", [core, rows, blocks], |k, row| {
                for (local, global, pieces) in state(b, row) {
                    k.load(&local, global, pieces);
                }
                update(k, b, indices, row, [&done_first(row), len]);
                k.may_be_empty();
                rule.divide_elements(k, b, axis);
                k.convert(&b.piece, &b.total, axis);
                k.store(Tensor::Y.at(elem, row * axis), &b.piece, Pieces::one(axis));
            });
        });
    });
    vec![(blocks.clone(), first), (blocks.clone(), second)]
}
