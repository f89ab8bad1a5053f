//! Loop nests in words.

use crate::wording::list;
use tilex_planner::nest::{Lanes, Loop, LoopKind, Nest, ProductNest};
use tilex_planner::schedule::{Stage, Step};
use tilex_planner::{Problem, Variant};
use tilex_xir::ir::Inst;

/// A line for each stage that has loops, with the outermost first.
pub fn describe(problem: &Problem, variant: &Variant) -> Vec<String> {
    let line = |stage: &Stage| {
        let nest = &variant.programs.nests[stage.number];
        let word = |each: &Loop| {
            format!("{}{}", problem.kernel.show(&stage.shape[each.axis]), manner(nest, each.kind))
        };
        let loops: Vec<String> = nest.loops.iter().map(word).collect();
        (!loops.is_empty())
            .then(|| format!("line {}: {}", stage.site(problem.kernel).line, loops.join(" > ")))
    };
    let tile = variant
        .programs
        .tile
        .map(|tile| format!("each run of programs takes its rows in tiles of {tile}"));
    let step = |step: &Step| match step {
        Step::Stage(stage) => line(stage),
        Step::Product { inst, .. } => Some(product(problem, *inst, &variant.products[inst])),
        _ => None,
    };
    tile.into_iter().chain(variant.schedule.walk().filter_map(step)).collect()
}

fn product(problem: &Problem, inst: Inst, nest: &ProductNest) -> String {
    let (kernel, tiling) = (problem.kernel, nest.tiling);
    let operands = kernel[inst].op.uses();
    let [rows, columns, depth] = [(0, 0), (1, 0), (0, 1)]
        .map(|(side, axis)| kernel.show(&kernel.ty(operands[side]).shape[axis]));
    let words = |words: &[Option<String>]| list(words.iter().flatten().cloned());
    let [by_depth, by_columns] =
        [Lanes::Depth, Lanes::Columns].map(|lanes| (tiling.lanes == lanes).then(|| "lanes".into()));
    let packs_right = tiling.pack_right_from.map(|least| format!("right packed from {least} rows"));
    let loops = [
        format!("{rows} (blocks of {})", tiling.block_rows),
        format!(
            "{depth} ({})",
            words(&[
                Some(format!("spans of {}", nest.span)),
                tiling.pack_left.then(|| "left packed".into())
            ])
        ),
        format!(
            "{columns} ({})",
            words(&[
                by_columns,
                Some(format!("tiles of {}", tiling.columns)),
                nest.spreads_columns.then(|| "far apart".into()),
                packs_right
            ])
        ),
        format!("{rows} (tiles of {})", tiling.rows),
        format!(
            "{depth} ({})",
            words(&[
                by_depth,
                Some("reduce in registers".into()),
                (nest.dot.is_some() || nest.pairs_bf16).then(|| "dot instruction".into())
            ])
        ),
    ];
    format!("line {}: {}; {}", kernel[inst].site.line, loops.join(" > "), nest.reasons.join("; "))
}

fn manner(nest: &Nest, kind: LoopKind) -> String {
    let blocks = |block: Option<usize>| block.map(|block| format!("blocks of {block}"));
    let words = match kind {
        LoopKind::Serial => return String::new(),
        LoopKind::Tile(length) => vec![Some(format!("tiles of {length}"))],
        LoopKind::Vector(vector) => vec![
            Some("lanes".into()),
            (vector.unroll > 1).then(|| format!("unroll {}", vector.unroll)),
            vector.is_fully_unrolled.then(|| "written out".into()),
            vector.split.map(|_| "split at a mask".into()),
            nest.is_non_temporal.then(|| "may stream".into()),
        ],
        LoopKind::Reduce { block } => {
            let place = if nest.accumulators.iter().any(|each| each.in_memory) {
                "memory"
            } else {
                "registers"
            };
            vec![Some(format!("reduce in {place}")), blocks(block)]
        }
        LoopKind::Tree(_) => vec![Some("reduce in registers, written out".into())],
        LoopKind::Rows(rows) => vec![
            Some(format!("reduce in memory, {} rows at a time", rows.group)),
            blocks(rows.block),
        ],
    };
    format!(" ({})", list(words.into_iter().flatten()))
}
