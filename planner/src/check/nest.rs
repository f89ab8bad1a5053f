//! Checks that loops visit each point of a stage once, in an order that its sinks allow.

use super::{Checked, require};
use crate::nest::{Lanes, Loop, LoopKind, Nest, ProgramLoop};
use crate::schedule::{Sink, Stage, Step};
use crate::{Phase, Problem, Variant};
use tilex_xir::ir::{Op, Order, Product, ReduceKind};

pub(super) fn check_programs(problem: &Problem, phase: &Phase, variant: &Variant) -> Checked {
    let (kernel, ProgramLoop { tile, may_overlap, nests, remainder, .. }) =
        (problem.kernel, &variant.programs);
    let reads_output =
        |op: &Op| matches!(op, Op::Load { tensor, .. } if !kernel.is_constant(*tensor));
    require(!(*may_overlap && kernel.contains(phase.body, reads_output)), || {
        "a program that reads what is written may run twice".into()
    })?;
    let can_be_cut = |(place, step): (usize, &Step)| match step {
        Step::Scalar { inst, .. } => {
            !matches!(&kernel[*inst].op, Op::Check(_)) && !reads_output(&kernel[*inst].op)
        }
        Step::Stage(stage) => {
            place == 0
                && stage.shape.len() == 1
                && stage.sinks.iter().all(|sink| matches!(sink, Sink::Store(_)))
        }
        _ => false,
    };
    let is_cut = tile.is_some() || variant.choice.collapse;
    require(!is_cut || variant.schedule.steps.iter().rev().enumerate().all(can_be_cut), || {
        "programs that are more than one element-wise loop are cut into parts".into()
    })?;
    for (inst, _) in variant.schedule.products() {
        // A tile at the end of a row runs on into its padding, and each packet holds whole stripes.
        let (packet, tiling) = (variant.choice.packet(), variant.products[&inst].tiling);
        let stays_in_row =
            tiling.lanes == Lanes::Columns || packet.width.is_multiple_of(tiling.columns);
        let has_stripes = packet.programs() == 1 && packet.width.is_multiple_of(Product::STRIPES);
        require(stays_in_row && has_stripes, || {
            format!("the tiles of {inst} do not fit its packet")
        })?;
    }
    let stages = variant.schedule.stages();
    for nests in [nests].into_iter().chain(remainder) {
        stages.iter().try_for_each(|stage| check(problem, variant, stage, &nests[stage.number]))?;
    }
    Ok(())
}

pub(super) fn check(problem: &Problem, variant: &Variant, stage: &Stage, nest: &Nest) -> Checked {
    let (kernel, lanes) = (problem.kernel, variant.choice.local_lanes);
    let most = |axis: usize| variant.greatest(problem, &stage.shape[axis]) as usize;
    let visits = |each: &&Loop| {
        matches!(each.kind, LoopKind::Serial | LoopKind::Vector(_) | LoopKind::Tree(_))
    };
    let order: Vec<usize> = nest.loops.iter().filter(visits).map(|each| each.axis).collect();
    let covers_all =
        order.len() == stage.shape.len() && (0..order.len()).all(|axis| order.contains(&axis));
    require(covers_all, || "a nest does not have one loop for each axis".into())?;
    let only_stores = stage.sinks.iter().all(|sink| matches!(sink, Sink::Store(_)));
    let fills_rows = nest.vector().is_none_or(|(axis, _)| axis + 1 == order.len());
    let is_row_major = order.is_sorted() || !matches!(stage.sinks[..], [Sink::Check(_)]);
    require((only_stores || fills_rows) && is_row_major, || {
        "a nest takes its axes out of order".into()
    })?;
    if let (Some(rows), Some((axis, _))) = (nest.rows(), nest.vector()) {
        let tile = nest.loops.iter().find_map(|each| match each.kind {
            LoopKind::Tile(length) if each.axis == axis => Some(length),
            _ => None,
        });
        require(tile.unwrap_or(most(axis)) <= rows.packets * lanes, || {
            "a row of accumulators is too short".into()
        })?;
    }

    for ((inst, reduce), accumulator) in stage.reductions(kernel).zip(&nest.accumulators) {
        let mut along =
            nest.loops.iter().filter(|each| each.axis == reduce.axis).map(|each| each.kind);
        let (block, stripes) = match (along.next(), along.next(), accumulator.partials) {
            (Some(LoopKind::Reduce { block }), Some(LoopKind::Serial), None) => (block, Some(1)),
            (Some(LoopKind::Reduce { block }), Some(LoopKind::Vector(_)), Some(partials)) => (
                block,
                Some(partials * lanes).filter(|&count| accumulator.is_striped || count == 1),
            ),
            (Some(LoopKind::Tree(length)), None, None)
                if stage.shape[reduce.axis].is(length as i64) =>
            {
                (None, Some(Order::Striped.stripes()))
            }
            (Some(LoopKind::Rows(rows)), Some(LoopKind::Serial), None) => {
                let leaves =
                    rows.block.map_or(1, |block| most(reduce.axis).div_ceil(block)) * rows.stripes;
                require(leaves.max(1).ilog2() < rows.depth as u32, || {
                    "too few rows of accumulators".into()
                })?;
                (rows.block, Some(rows.stripes))
            }
            _ => return Err(format!("no loop of the nest reduces {inst}")),
        };
        let has_order = matches!(reduce.kind, ReduceKind::Sum | ReduceKind::Prod)
            && kernel.ty(reduce.value).dtype.is_float();
        // A length too short to reach the next block or stripe needs none.
        let serves = |found: Option<usize>, wanted: usize| found == Some(wanted);
        let length = most(reduce.axis);
        let keeps_order = (serves(block, reduce.order.block())
            || block.is_none() && length <= reduce.order.block())
            && (serves(stripes, reduce.order.stripes())
                || reduce.order == Order::Striped
                    && stripes
                        .is_some_and(|count| (length..Order::Striped.stripes()).contains(&count)));
        require(!has_order || keeps_order, || format!("the nest changes the order of {inst}"))?;
    }
    Ok(())
}
