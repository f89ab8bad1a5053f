//! Checks the variants of a phase for an NPU. The launcher checks their sizes, against the code.

use super::{CheckError, Checked, check_schedule, require};
use crate::npu::{Grouped, Kind, Order, Reach, Record, Variant, Variants, Window, own_subscripts};
use crate::schedule::{Place, Sink, Step};
use crate::{Analysed, Phase};
use tilex_abi::Role;
use tilex_xir::ir::{Op, ParamKind, Subscript, Value};
use tilex_xir::sym::Sym;

pub fn check(problem: &Analysed, phase: &Phase, variants: &Variants) -> Result<(), CheckError> {
    let last = variants.options.last().map(|variant| variant.kind);
    require(last == Some(Kind::Streamed), || "no variant takes rows of any length".into())
        .and_then(|()| {
            variants.options.iter().try_for_each(|each| variant(problem, phase, variants, each))
        })
        .map_err(|reason| CheckError { phase: phase.key.clone(), reason })
}

fn variant(problem: &Analysed, phase: &Phase, variants: &Variants, variant: &Variant) -> Checked {
    let (kernel, facts, schedule) = (problem.kernel, &problem.facts, &variant.schedule);
    let is_batched = variant.kind == Kind::Batched;
    let is_split = variant.can_split && variant.kind == Kind::Streamed;
    check_schedule(problem, phase, schedule, is_batched)?;
    if is_batched || is_split || variant.is_collapsed() {
        require(!phase.is_ordered(), || "programs that may conflict run together".into())?;
        let is_straight = |step: &Step| matches!(step, Step::Scalar { .. } | Step::Stage(_));
        require(schedule.steps.iter().all(is_straight), || {
            "a loop or a branch is batched or split".into()
        })?;
    }
    let is_a_row = |shape: &[Sym]| shape.len() <= 1 && shape.iter().all(Sym::is_static);
    require(!is_batched || schedule.stages().iter().all(|stage| is_a_row(&stage.shape)), || {
        "a batch holds more than a row of each program".into()
    })?;

    require(variant.order == Order::RowMajor || !phase.is_ordered(), || {
        "programs that may conflict change their order".into()
    })?;
    require(variant.tables.iter().all(|&table| kernel.is_constant(table)), || {
        "a core keeps a copy of a tensor that the kernel writes".into()
    })?;

    for Window { track, reaches, loads, .. } in &variant.windows {
        let order = if reaches.len() == 1 { Order::RowMajor } else { Order::LastOutermost };
        let slides = variant.order == order && !variant.spans_runs && !is_split;
        let is_inside = |(taken, reach): (&Subscript, &Reach)| match taken {
            Subscript::Point(row) => facts.is_below(row, &reach.span.into()),
            Subscript::Range { start, step, len } => {
                step.is(1)
                    && facts.is_nonnegative(start)
                    && facts.is_at_most(&(start + len), &reach.span.into())
            }
        };
        let holds = loads.iter().all(|(_, at)| at.iter().zip(reaches).all(is_inside));
        require(slides && holds && kernel.is_constant(track.tensor), || {
            format!("the window on `{}` may not hold what is read", kernel[track.tensor].name)
        })?;
    }

    for Record { key, parts, joining, .. } in &variant.records {
        // A store that waits must not pass another.
        let passes = |op: &Op| matches!(op, Op::Store { tensor, at, .. } if *tensor == key.tensor && parts.iter().all(|it| it.at != *at));
        require(is_batched && !(joining.is_some() && kernel.contains(phase.body, passes)), || {
            format!("the records of `{}` miss a store", kernel[key.tensor].name)
        })?;
    }

    for &Grouped { tensor, is_loaded, is_stored, .. } in &variant.grouped {
        let own = own_subscripts(problem, phase);
        let has_values = is_loaded || kernel[tensor].kind == ParamKind::Tensor(Role::Out);
        let strays = |op: &Op| match op {
            Op::Load { tensor: it, at } if *it == tensor => !at.starts_with(&own) || !has_values,
            Op::Store { tensor: it, at, .. } if *it == tensor => {
                !at.starts_with(&own) || !is_stored
            }
            _ => false,
        };
        let are_neighbours = variant.order == Order::RowMajor || variant.has_strips();
        require(are_neighbours && !kernel.contains(phase.body, strays), || {
            format!("a group's copies of `{}` miss an access", kernel[tensor].name)
        })?;
    }

    for update in &variant.updates {
        require(
            update.is_the_only_store(problem, phase) && variant.kind == Kind::Streamed,
            || {
                format!(
                    "a row of `{}` stands in for a temporary, but may change",
                    kernel[update.tensor].name
                )
            },
        )?;
    }

    // Every launch of a split program runs its scalar steps again, and none may stop early.
    let is_written = |place: Place| match place {
        Place::Tensor(tensor) => kernel.stores_to(phase.body, tensor),
        Place::Temp(_) => true,
    };
    let is_repeatable = |step: &Step| match step {
        Step::Scalar { inst, footprint } => {
            (!matches!(kernel[*inst].op, Op::Check(_)) || variants.host_checks.contains(inst))
                && !footprint.reads.iter().any(|read| is_written(read.place))
        }
        Step::Stage(stage) => !stage.sinks.iter().any(|sink| matches!(sink, Sink::Check(_))),
        _ => false,
    };
    require(!is_split || schedule.steps.iter().all(is_repeatable), || {
        "a split program can fail, or its scalars can change between launches".into()
    })?;

    let mut work: Vec<Value> = variants.scalars.iter().chain(&variant.hoisted).copied().collect();
    let mut seen = rustc_hash::FxHashSet::default();
    while let Some(value) = work.pop() {
        let is_shared = match kernel.definition(value) {
            Some(Op::Load { tensor, at }) => {
                kernel.is_constant(*tensor) && *at == Subscript::whole(&kernel[*tensor].ty.shape)
            }
            Some(op) => op.blocks().is_empty(),
            None => false,
        };
        require(is_shared, || format!("{value} is computed once, but programs may not share it"))?;
        let uses = kernel.definition(value).map(Op::uses).unwrap_or_default();
        work.extend(uses.into_iter().filter(|&used| seen.insert(used)));
    }
    Ok(())
}
