//! The ways to run a phase that its structure allows.

use super::folds::Fold;
use super::groups::grouped;
use super::invariants::{Invariants, invariants};
use super::records::records;
use super::reuse::{Order, is_shared_row, order, tables};
use super::sharing::share_temporaries;
use super::updates::updates;
use super::windows::{Window, windows};
use super::{Kind, Layout, Update, Variant};
use crate::legality::{can_collapse, why_one_program, why_ordered};
use crate::materialise::{choose, materialise_from};
use crate::schedule::{Place, Schedule, Sink, Step};
use crate::{Analysed, Distribution, Forced, Phase, Policy};
use rustc_hash::FxHashSet;
use tilex_xir::ir::{Check, Inst, Op, Value};
use tilex_xir::sym::Sym;

pub struct Variants {
    /// A launch takes the first that suits it. The last suits any.
    pub options: Vec<Variant>,
    /// The scalars that a core computes once.
    pub scalars: Vec<Value>,
    /// The checks that the dims decide, and so the host makes.
    pub host_checks: Vec<Inst>,
    /// Why some option is missing, or why a forced factor does not apply.
    pub notes: Vec<String>,
}

/// `folds` are those of the whole kernel.
pub fn variants(problem: &Analysed, phase: &Phase, folds: &[Fold], forced: &Forced) -> Variants {
    let is_own = |fold: &Fold| problem.kernel.stores_to(phase.body, fold.tensor);
    let folds = Vec::from_iter(folds.iter().copied().filter(is_own));
    let Invariants { scalars, rows, all } = invariants(problem, phase);
    let host_checks = host_checks(problem, phase);
    let schedule = |policy, added: &[Update], skipped: &FxHashSet<Value>| {
        let attempt = |policy, skipped: &FxHashSet<Value>| {
            let mut snapshots = &choose(problem, phase, policy) - skipped;
            snapshots.extend(added.iter().map(|update| update.value));
            materialise_from(problem, phase, policy, snapshots)
        };
        let found =
            attempt(policy, skipped).or_else(|| attempt(Policy::Reused, &Default::default()));
        found.expect("nothing is recomputed if all that is reused is kept").schedule
    };
    let (mut updates, none) = (updates(problem, phase), &FxHashSet::default());
    let (mut kept, mut inlined) =
        (schedule(Policy::Reused, &[], &all), schedule(Policy::Inline, &[], none));
    if !updates.is_empty() && !inlined.temps.is_empty() {
        inlined = schedule(Policy::Inline, &updates, none);
    }
    updates.retain(|update| update.spares_a_temporary(&inlined));
    share_temporaries(&mut kept);

    let mut notes = Vec::from_iter(why_ordered(problem, phase));
    let why_whole = why_whole(problem, phase, &inlined, &host_checks);
    let (layout, is_batch_forced) =
        (forced.npu.layout, forced.distribution == Some(Distribution::Program));
    let collapses = !phase.extents.is_empty()
        && folds.is_empty()
        && can_collapse(problem, phase, &inlined)
        && layout != Some(Layout::Padded)
        && !is_batch_forced;
    let streamed = Variant {
        kind: Kind::Streamed,
        layout: if collapses { Layout::Packed } else { Layout::Padded },
        spans_runs: false,
        order: Order::RowMajor,
        schedule: inlined,
        hoisted: Vec::new(),
        tables: Vec::new(),
        windows: Vec::new(),
        records: Vec::new(),
        folds: folds.clone(),
        grouped: Vec::new(),
        updates,
        can_split: why_whole.is_none(),
    };
    notes.extend(why_whole.map(|why| format!("cores cannot share a program, since {why}")));

    let splits = streamed.can_split && forced.npu.parts.is_some_and(|parts| parts > 1);
    let wants_rows = is_batch_forced || forced.npu.batch.is_some();
    let is_local = forced.distribution == Some(Distribution::Local)
        || !wants_rows && (splits || forced.npu.chunk.is_some());

    let mut options = Vec::new();
    if !collapses && forced.materialise != Some(Policy::Inline) {
        let rows: Vec<_> = rows.into_iter().filter(|row| !kept.buffers.contains_key(row)).collect();
        let ordered = |kind, layout, order| Variant {
            kind,
            layout,
            spans_runs: false,
            order,
            schedule: kept.clone(),
            hoisted: rows.clone(),
            tables: tables(problem, phase, order, &all),
            windows: Vec::new(),
            records: match kind {
                Kind::Batched => records(problem, &kept, layout),
                _ => Vec::new(),
            },
            folds: folds.clone(),
            grouped: Vec::new(),
            updates: Vec::new(),
            can_split: streamed.can_split,
        };
        let best_order = order(problem, phase);
        let variant = |kind, layout| ordered(kind, layout, best_order);
        // These take the programs as their rows lie in GM.
        let flat = |kind| ordered(kind, Layout::Packed, Order::RowMajor);
        match why_unbatched(problem, phase, &kept) {
            _ if is_local => {}
            Some(why) => {
                notes.push(format!("each instruction takes one program, since {why}"));
                let mut grouped = grouped(problem, phase);
                grouped.retain(|each| folds.iter().all(|fold| fold.tensor != each.tensor));
                if !grouped.is_empty() && layout != Some(Layout::Padded) {
                    options.push(Variant { grouped, ..flat(Kind::Resident) });
                }
            }
            None => {
                let has_rows = kept.outermost_stages().any(|stage| stage.shape.len() == 1);
                if has_rows && layout != Some(Layout::Padded) {
                    if phase.extents.len() > 1 && has_static_extents(problem, phase) {
                        options.push(Variant { spans_runs: true, ..flat(Kind::Batched) });
                    }
                    options.push(variant(Kind::Batched, Layout::Packed));
                }
                if !has_rows || layout != Some(Layout::Packed) {
                    options.push(variant(Kind::Batched, Layout::Padded));
                }
            }
        }
        let resident = variant(Kind::Resident, Layout::Padded);
        let is_shared = |op: &Op| is_shared_row(problem, phase, resident.order, op);
        let shares = problem.kernel.contains(phase.body, is_shared) || !resident.tables.is_empty();
        let keeps = shares || !(kept.temps.is_empty() && rows.is_empty() && folds.is_empty());

        // Each way has forms with windows too, and those come first.
        let [by_lines, by_rows] =
            [Order::LastOutermost, Order::RowMajor].map(|order| windows(problem, phase, order));
        let mut sliding = Vec::new();
        for (windows, order) in [(&by_lines, Order::LastOutermost), (&by_rows, Order::RowMajor)] {
            // A strip of one program shares no rows along a line.
            let alone = !wants_rows && (order == Order::RowMajor || are_dense(windows));
            let can_slide = |each: &&Variant| !windows.is_empty() && !each.spans_runs;
            let ways = options.iter().chain(alone.then_some(&resident)).filter(can_slide);
            sliding.extend(ways.map(|each| Variant {
                order,
                tables: tables(problem, phase, order, &all),
                windows: windows.clone(),
                ..each.clone()
            }));
        }
        if !by_rows.is_empty() && !wants_rows && are_dense(&by_rows) {
            options.clear();
        }
        options.splice(..0, sliding);
        options.extend(keeps.then_some(resident));
    }
    options.push(streamed);
    notes.extend(idle_factors(&options, forced));
    Variants { options, scalars, host_checks, notes }
}

fn are_dense(windows: &[Window]) -> bool {
    windows.iter().all(Window::is_dense)
}

/// Notes on the forced factors that some launches will not heed.
fn idle_factors(options: &[Variant], forced: &Forced) -> impl Iterator<Item = String> {
    let (npu, is_batched) = (forced.npu, options[0].kind == Kind::Batched);
    let Forced { distribution, materialise, .. } = *forced;
    let own = Forced { distribution, materialise, npu, ..Forced::default() };
    let notes = [
        (*forced != own, "some of the forced factors are a CPU's, and do not apply"),
        (npu.batch.is_some() && !is_batched, "`batch` does not apply, since no variant is batched"),
        (npu.chunk.or(npu.parts).is_some() && is_batched, "a batch has no `chunk` or `parts`"),
    ];
    notes.into_iter().filter(|note| note.0).map(|note| note.1.into())
}

fn has_static_extents(problem: &Analysed, phase: &Phase) -> bool {
    phase.extents.iter().all(|extent| problem.facts.expand(extent).is_static())
}

fn host_checks(problem: &Analysed, phase: &Phase) -> Vec<Inst> {
    let (kernel, facts) = (problem.kernel, &problem.facts);
    let is_static = |sym: &Sym| facts.expand(sym).is_static();
    let is_counter = |value| kernel[phase.body].params.contains(&value);
    if !has_static_extents(problem, phase) {
        return Vec::new();
    }
    let is_decided = |inst: &Inst| match &kernel[*inst].op {
        Op::Check(Check::NonEmpty(len) | Check::Step(len)) => is_static(len),
        Op::Check(Check::SameLength(a, b)) => is_static(a) && is_static(b),
        Op::Check(Check::Index { index, size, position }) => {
            is_static(&(*index).into())
                && is_static(size)
                && !position.any_value(|value| !is_counter(value))
        }
        _ => false,
    };
    kernel[phase.body].insts.iter().copied().filter(is_decided).collect()
}

fn why_unbatched(problem: &Analysed, phase: &Phase, schedule: &Schedule) -> Option<String> {
    if phase.is_ordered() {
        return Some("they take effect in order".into());
    }
    let kernel = problem.kernel;
    let obstacle = |step: &Step| {
        let (site, what) = match step {
            Step::For { inst, .. } | Step::If { inst, .. } | Step::Product { inst, .. } => {
                (kernel[*inst].site, "is a loop or a branch")
            }
            Step::Stage(stage) if stage.shape.len() > 1 => (stage.site(kernel), "has several axes"),
            Step::Stage(stage) if !stage.shape.iter().all(Sym::is_static) => {
                (stage.site(kernel), "has a length that the dims do not decide")
            }
            Step::Stage(stage) if matches!(stage.sinks[0], Sink::Insert(_)) => {
                (stage.site(kernel), "replaces part of a tile")
            }
            _ => return None,
        };
        Some(format!("{}:{} {what}", site.line, site.column))
    };
    why_one_program(problem, phase).or_else(|| schedule.steps.iter().find_map(obstacle))
}

/// Why one core must run all of a program. Each launch of a split one runs its scalar steps again.
fn why_whole(
    problem: &Analysed,
    phase: &Phase,
    schedule: &Schedule,
    host_checks: &[Inst],
) -> Option<String> {
    let kernel = problem.kernel;
    let is_left_alone = |place| {
        let mut writes = schedule.outermost_stages().flat_map(|stage| &stage.writes);
        matches!(place, Place::Tensor(_)) && writes.all(|write| write.place != place)
    };
    let obstacle = |step: &Step| {
        let (site, what) = match step {
            Step::For { inst, .. } | Step::If { inst, .. } | Step::Product { inst, .. } => {
                (kernel[*inst].site, "is a loop or a branch")
            }
            Step::Scalar { inst, footprint } => match kernel[*inst].op {
                Op::Check(_) if !host_checks.contains(inst) => (kernel[*inst].site, "can fail"),
                _ if footprint.reads.iter().all(|read| is_left_alone(read.place)) => {
                    return None;
                }
                _ => (kernel[*inst].site, "reads an element that the kernel writes"),
            },
            Step::Stage(stage) if matches!(stage.sinks[0], Sink::Check(_)) => {
                (stage.site(kernel), "can fail")
            }
            Step::Stage(_) => return None,
        };
        Some(format!("{}:{} {what}", site.line, site.column))
    };
    if phase.is_ordered() {
        return Some("programs take effect in order".into());
    }
    if !has_static_extents(problem, phase) {
        return Some("the dims do not decide how many there are".into());
    }
    schedule.steps.iter().find_map(obstacle)
}
