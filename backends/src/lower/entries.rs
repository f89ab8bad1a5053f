//! The two exported functions: one sizes the workspaces and the tasks, the other runs a task.

use super::frame::{Frame, Workspace};
use crate::packet::{Builder, Emit, Expr, Func, Function, Module, Stmt, Ty, Val, walk};
use tilex_abi::{DType, Query, Scalar, Signature, WORKSPACE_ALIGN, symbols};
use tilex_planner::schedule::Step;
use tilex_planner::{Choice, Phase, Problem, Resolved, ResolvedPhase, Variant};
use tilex_xir::ir::ParamKind;
use tilex_xir::sym::Sym;

/// By phase and variant.
type Bodies = [Vec<(Func, Workspace)>];

/// More tasks than threads let a quick thread take over from a slow one.
const TASKS_PER_THREAD: i64 = 4;
/// Collapsed loops are cut at multiples of this, so that tasks rarely share a cache line.
const COLLAPSED_GRAIN_MULTIPLE: usize = 64;

/// Runs `emit` for the variant that the launch selects.
fn select(
    b: &mut Builder,
    frame: &Frame,
    phase: &Phase,
    plan: &ResolvedPhase,
    from: usize,
    emit: &dyn Fn(&mut Builder, usize) -> Vec<Val>,
) -> Vec<Val> {
    let variant = &plan.variants[from];
    let mut tests: Vec<Val> =
        variant.up_to.iter().map(|&(dim, most)| b.le(frame.dim(dim), most)).collect();
    let Choice { min_programs, min_fill, .. } = variant.choice;
    if let Some(extent) =
        phase.extents.last().filter(|_| min_programs.is_some() || min_fill.is_some())
    {
        let programs = frame.axes(b, extent).1.pop().expect("an axis");
        tests.extend(min_programs.map(|least| b.le(least, programs)));
        if let Some(fill) = min_fill {
            let spare = variant.choice.packet().programs() as i64 - 1;
            let places = b.add(programs, spare);
            let places = b.and(places, !spare);
            let (needed, filled) = (b.mul(places, i64::from(fill)), b.mul(programs, 100));
            tests.push(b.le(needed, filled));
        }
    }
    match tests.into_iter().reduce(|a, c| b.and(a, c)) {
        Some(applies) => b.branch(
            applies,
            false,
            |b| emit(b, from),
            |b| select(b, frame, phase, plan, from + 1, emit),
        ),
        None => emit(b, from),
    }
}

fn has_non_temporal_stores(function: &Function) -> bool {
    let mut found = false;
    walk(&function.body, &mut |stmt| found |= matches!(stmt, Stmt::NonTemporalStore { .. }));
    found
}

pub fn run(
    module: &Module,
    problem: &Problem,
    resolved: &Resolved,
    signature: &Signature,
    bodies: &Bodies,
) -> Function {
    let mut b = Builder::new(
        symbols::RUN,
        &[Ty::Pointer, Ty::Pointer, Ty::Pointer, Ty::I64, Ty::I64, Ty::I64],
        Some(Ty::I32),
    );
    let [slots, shared, local, phase, begin, end] = b.params();
    let frame = Frame::new(&mut b, problem, signature, slots);
    for (index, plan) in resolved.phases.iter().enumerate() {
        let is_this = b.eq(phase, index as i64);
        b.when(is_this, |b| {
            select(b, &frame, &problem.phases[index], plan, 0, &|b, variant| {
                let status = b.define(
                    Expr::Call(bodies[index][variant].0, vec![slots, shared, local, begin, end]),
                    Ty::I32,
                );
                if has_non_temporal_stores(&module.functions[bodies[index][variant].0]) {
                    b.push(Stmt::Fence);
                }
                b.push(Stmt::Return(Some(status)));
                Vec::new()
            });
        });
    }
    let success = b.zero(Ty::I32);
    b.push(Stmt::Return(Some(success)));
    Function { is_exported: true, ..b.finish() }
}

pub fn query(
    problem: &Problem,
    resolved: &Resolved,
    signature: &Signature,
    bodies: &Bodies,
) -> Function {
    let mut b = Builder::new(symbols::QUERY, &[Ty::Pointer, Ty::I64, Ty::Pointer], None);
    let [slots, threads, answer] = b.params();
    let frame = Frame::new(&mut b, problem, signature, slots);
    let report = |b: &mut Builder, index: usize, value: Val| {
        let pointer = b.offset(answer, index as i64, size_of::<i64>());
        b.store(pointer, value);
    };

    let scratch = problem.kernel.params.values().filter(|data| data.kind == ParamKind::Scratch);
    let shared_bytes = total_bytes(
        &mut b,
        &frame,
        0,
        scratch.map(|data| (&data.ty.shape[..], 1, data.ty.dtype.size())),
    );
    report(&mut b, Query::SHARED_BYTES, shared_bytes);

    let mut local_bytes = b.int(tilex_abi::Fault::RESERVED_BYTES as i64);
    for (index, (phase, plan)) in problem.phases.iter().zip(&resolved.phases).enumerate() {
        let answers = select(&mut b, &frame, phase, plan, 0, &|b, chosen| {
            let (variant, workspace) = (&plan.variants[chosen], &bodies[index][chosen].1);
            let packet = variant.choice.packet();
            let arrays = (variant.schedule.temps.iter())
                .filter(|(temp, _)| !variant.on_stack.contains_key(temp))
                .map(|(_, data)| {
                    (&data.capacity[..], packet.local_lanes, packet.programs() * data.dtype.size())
                });
            let bytes =
                total_bytes(b, &frame, workspace.before_temps + workspace.spill_bytes, arrays);
            let items = frame.sym(b, &items(phase, variant));
            vec![bytes, items, grain(b, &frame, problem, phase, variant, items, threads)]
        });
        local_bytes = b.max(local_bytes, answers[0]);
        report(&mut b, Query::items(index), answers[1]);
        report(&mut b, Query::grain(index), answers[2]);
    }
    report(&mut b, Query::LOCAL_BYTES, local_bytes);
    b.push(Stmt::Return(None));
    Function { is_exported: true, ..b.finish() }
}

fn float(b: &mut Builder, value: f64) -> Val {
    b.constant(Scalar::float(DType::F64, value))
}

/// At least the bytes of `fixed` and of aligned arrays, each given as its shape, the multiple that
/// its rows are padded to, and the bytes of an element. Floats keep the sum from wrapping.
fn total_bytes<'a>(
    b: &mut Builder,
    frame: &Frame,
    fixed: usize,
    arrays: impl Iterator<Item = (&'a [Sym], usize, usize)>,
) -> Val {
    let mut total = float(b, fixed as f64);
    for (shape, row_multiple, element_bytes) in arrays {
        let mut bytes = float(b, element_bytes as f64);
        for (axis, length) in shape.iter().enumerate() {
            let length = frame.sym(b, length);
            let length =
                if axis + 1 == shape.len() { b.round_up(length, row_multiple) } else { length };
            let length = b.convert(length, DType::F64);
            bytes = b.mul(bytes, length);
        }
        let padded = b.add(bytes, WORKSPACE_ALIGN as i64);
        total = b.add(total, padded);
    }
    let saturated = b.min(total, 1i64 << 62);
    b.convert(saturated, DType::I64)
}

/// Programs, or elements under `merge`.
fn items(phase: &Phase, variant: &Variant) -> Sym {
    match variant.schedule.steps.last() {
        Some(Step::Stage(stage)) if variant.choice.collapse => {
            Sym::product(phase.extents.iter().chain(&stage.shape))
        }
        _ => Sym::product(&phase.extents),
    }
}

fn grain(
    b: &mut Builder,
    frame: &Frame,
    problem: &Problem,
    phase: &Phase,
    variant: &Variant,
    items: Val,
    threads: Val,
) -> Val {
    let (choice, everything) = (&variant.choice, b.max(items, 1));
    if let Some(grain) = choice.grain {
        return b.int(grain);
    }
    if phase.is_ordered() {
        return everything;
    }
    let mut item_tasks = float(b, 0.0);
    for (ns, count) in &variant.work.0 {
        let (share, count) = (float(b, ns / problem.machine.min_task_ns), frame.sym(b, count));
        let count = b.convert(count, DType::F64);
        item_tasks = b.mul_add(share, count, item_tasks);
    }
    let count = b.convert(items, DType::F64);
    let worthwhile = b.mul(item_tasks, count);
    let (has_work, has_threads) = (b.le(2, worthwhile), b.lt(1, threads));
    let splits = b.and(has_work, has_threads);
    let split = |b: &mut Builder| {
        let worthwhile = b.min(worthwhile, 1i64 << 20);
        let worthwhile = b.convert(worthwhile, DType::I64);
        // A whole number of tasks for each thread, so that all end together.
        let rounds = b.div(worthwhile, threads);
        let rounds = b.min(rounds, TASKS_PER_THREAD);
        let (even, few) = (b.mul(rounds, threads), b.min(worthwhile, threads));
        let (tasks, last) = (b.max(even, few), b.sub(items, 1));
        let grain = b.div(last, tasks);
        let grain = b.add(grain, 1);
        vec![b.round_up(
            grain,
            if choice.collapse { COLLAPSED_GRAIN_MULTIPLE } else { choice.packet().programs() },
        )]
    };
    // As a rare branch, nothing in it runs ahead of the test.
    b.branch(splits, true, split, |_| vec![everything])[0]
}
