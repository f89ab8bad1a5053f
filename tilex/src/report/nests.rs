//! Loop nests in words.

use crate::wording::list;
use tilex_planner::nest::{Loop, LoopKind, Nest};
use tilex_planner::schedule::Stage;
use tilex_planner::{Problem, Variant};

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
    tile.into_iter().chain(variant.schedule.stages().into_iter().filter_map(line)).collect()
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
