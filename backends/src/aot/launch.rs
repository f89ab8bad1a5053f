//! What `NAME` and `NAME_task` share: the checks on pointers, and one task's part of some phases.

use super::sizes::{Measured, axis_size, is_past_limit};
use super::{Entries, Interface, Rejection, WORD, any, give, read, reject_if, write};
use crate::packet::{Builder, Emit, Expr, Func, Function, Stmt, Ty, Val};
use rustc_hash::FxHashSet;
use tilex_abi::{Fault, Query, Role, WORKSPACE_ALIGN};
use tilex_xir::basic::Prim;

/// The last word of the record's reserved bytes says whether a task is writing the record.
const CLAIM_WORD: usize = Fault::RESERVED_BYTES / WORD - 1;
/// The workspace starts with any contents, so "free" is every value but this arbitrary one.
const CLAIMED: i64 = 0x5be3_91c7_0d48_a62f;

/// A tensor's memory, or the workspace.
struct Extent {
    parameter: Option<usize>,
    address: Val,
    bytes: Val,
    alignment: usize,
    is_written: bool,
}

/// `(slots, workspace, first_phase, end_phase, task, tasks) -> status`. The last four are valid.
pub fn launch(interface: &Interface, sets: &[Entries], measure: Func, exchange: Func) -> Function {
    let params = [Ty::Pointer, Ty::Pointer, Ty::I64, Ty::I64, Ty::I64, Ty::I64];
    let mut builder = Builder::new("launch", &params, Some(Ty::I32));
    let b = &mut builder;
    let [slots, workspace, first_phase, end_phase, task, tasks] = b.params();
    let measured = Measured::reserve(b, interface);

    let status = b.define(Expr::Call(measure, vec![slots, tasks, measured]), Ty::I32);
    let has_bad_dims = b.eq(status, Rejection::Dim as i64);
    reject_if(b, has_bad_dims, Rejection::Dim);
    let mut extents = tensor_extents(b, interface, slots);
    let outputs = extents.iter().filter(|extent| extent.is_written);
    let filled: Vec<Val> = outputs.map(|output| b.ne(output.bytes, 0)).collect();
    let has_work = any(b, filled);
    let is_idle = b.not(has_work);
    b.unlikely(is_idle, |b| give(b, 0));
    let failed = b.ne(status, 0);
    b.unlikely(failed, |b| b.push(Stmt::Return(Some(status))));

    extents.push(Extent {
        parameter: None,
        // `apply` would fold this away, since a pointer counts as an `i64` there.
        address: b.address_of(workspace),
        bytes: read(b, measured, Measured::TOTAL_BYTES),
        alignment: WORKSPACE_ALIGN,
        is_written: true,
    });
    check_pointers(b, &extents);
    let is_in_place = check_overlap(b, interface, &extents);

    let [first_answer, last_answer] =
        [0, sets.len() - 1].map(|set| b.int(Measured::answer(interface, set) as i64));
    let answer = b.select(is_in_place, last_answer, first_answer);
    let answer = b.offset(measured, answer, WORD);
    let is_past = is_past_limit(b, answer);
    reject_if(b, is_past, Rejection::Memory);

    let shared = b.offset(workspace, Fault::RESERVED_BYTES as i64, 1);
    let [first, each] =
        [Measured::FIRST_TASK_OFFSET, Measured::TASK_BYTES].map(|index| read(b, measured, index));
    let own = b.mul_add(task, each, first);
    let local = b.offset(workspace, own, 1);
    b.count(first_phase, end_phase, 1, |b, phase| {
        let answer = b.offset(answer, phase, WORD * (Query::items(1) - Query::items(0)));
        let [items, grain] = [Query::items(0), Query::grain(0)].map(|index| read(b, answer, index));
        let [begin, end] = share(b, items, grain, task, tasks);
        let has_items = b.lt(begin, end);
        b.when(has_items, |b| {
            let run = |b: &mut Builder, entries: Entries| {
                let args = vec![slots, shared, local, phase, begin, end];
                vec![b.define(Expr::Call(entries.run, args), Ty::I32)]
            };
            let status = match *sets {
                [apart, in_place] => {
                    b.branch(is_in_place, false, |b| run(b, in_place), |b| run(b, apart))[0]
                }
                _ => run(b, sets[0])[0],
            };
            let failed = b.ne(status, 0);
            b.unlikely(failed, |b| {
                publish(b, local, workspace, tasks, exchange);
                b.push(Stmt::Return(Some(status)));
            });
        });
    });
    give(b, 0);
    builder.finish()
}

fn tensor_extents(b: &mut Builder, interface: &Interface, slots: Val) -> Vec<Extent> {
    let (dims, layout) = (interface.dims(b, slots), interface.slots());
    let extents = interface.tensors().map(|(parameter, role, shape)| {
        let alignment = interface.dtype(parameter).size();
        let mut bytes = b.int(alignment as i64);
        for axis in shape {
            let size = axis_size(b, &dims, axis);
            bytes = b.mul(bytes, size);
        }
        let address = read(b, slots, layout.parameter(parameter));
        let is_written = role != Role::In;
        Extent { parameter: Some(parameter), address, bytes, alignment, is_written }
    });
    extents.collect()
}

fn check_pointers(b: &mut Builder, extents: &[Extent]) {
    let mut flaws = Vec::new();
    for extent in extents {
        let excess = b.and(extent.address, extent.alignment as i64 - 1);
        let (is_null, is_askew) = (b.eq(extent.address, 0), b.ne(excess, 0));
        let (is_bad, is_used) = (b.or(is_null, is_askew), b.ne(extent.bytes, 0));
        flaws.push(b.and(is_bad, is_used));
    }
    let is_flawed = any(b, flaws);
    reject_if(b, is_flawed, Rejection::Pointer);
}

/// Gives whether any pair is in place.
///
/// Each written extent is held against every other. Spelled out, that code would grow with the square
/// of the number of tensors, so loops walk a table instead. Its rows are the extents, the written ones
/// last: an address, a size, and a bit for each earlier row that may be exactly this one.
fn check_overlap(b: &mut Builder, interface: &Interface, extents: &[Extent]) -> Val {
    const ADDRESS: usize = 0;
    const BYTES: usize = 1;
    const ALLOWED: usize = 2;
    const BITS: usize = i64::BITS as usize;

    let mut rows = Vec::from_iter(extents);
    rows.sort_by_key(|extent| extent.is_written);
    let inputs = rows.partition_point(|extent| !extent.is_written);
    let row_bytes = WORD * (ALLOWED + rows.len().div_ceil(BITS));
    let table = b.define(Expr::Stack(rows.len() * row_bytes), Ty::Pointer);
    let pairs = FxHashSet::from_iter(interface.in_place.iter().copied());
    for (position, extent) in rows.iter().enumerate() {
        let row = b.offset(table, position as i64, row_bytes);
        write(b, row, ADDRESS, extent.address);
        write(b, row, BYTES, extent.bytes);
        let is_allowed = |other: &Extent| {
            other.parameter.zip(extent.parameter).is_some_and(|pair| pairs.contains(&pair))
        };
        for (word, others) in
            rows[..position].chunks(BITS).enumerate().filter(|_| extent.is_written)
        {
            let bits =
                others.iter().rfold(0, |bits, other| bits << 1 | i64::from(is_allowed(other)));
            let bits = b.int(bits);
            write(b, row, ALLOWED + word, bits);
        }
    }

    let [zero, one, first, end] = [0, 1, inputs, rows.len()].map(|value| b.int(value as i64));
    let in_place = b.variable(zero);
    b.count(first, end, 1, |b, position| {
        let output = b.offset(table, position, row_bytes);
        let [address, bytes] = [ADDRESS, BYTES].map(|index| read(b, output, index));
        b.count(zero, position, 1, |b, earlier| {
            let other = b.offset(table, earlier, row_bytes);
            let [other_address, other_bytes] = [ADDRESS, BYTES].map(|index| read(b, other, index));
            // Differences, since an address may have its top bit set.
            let (ahead, behind) = (b.sub(other_address, address), b.sub(address, other_address));
            let conditions = [
                b.lt(ahead, bytes),
                b.lt(behind, other_bytes),
                b.ne(bytes, 0),
                b.ne(other_bytes, 0),
            ];
            let meets = conditions.into_iter().reduce(|x, y| b.and(x, y)).expect("four");
            b.unlikely(meets, |b| {
                let (word, place) = (b.div(earlier, BITS as i64), b.and(earlier, BITS as i64 - 1));
                let word = b.offset(output, word, WORD);
                let (bits, bit) = (read(b, word, ALLOWED), b.apply(Prim::Shl, &[one, place]));
                let allowed = b.and(bits, bit);
                let flaws = [b.eq(allowed, 0), b.ne(ahead, 0)];
                let clashes = any(b, flaws);
                reject_if(b, clashes, Rejection::Overlap);
                b.set(in_place, one);
            });
        });
    });
    let in_place = b.get(in_place);
    b.ne(in_place, 0)
}

/// A task's items. Tasks take runs of whole grains in order, and the first ones take what is left
/// over. An ordered phase is one grain, which therefore goes to task 0.
fn share(b: &mut Builder, items: Val, grain: Val, task: Val, tasks: Val) -> [Val; 2] {
    let (zero, is_shared) = (b.int(0), b.lt(1, tasks));
    let split = |b: &mut Builder| {
        let (items, last) = (b.max(items, 0), b.sub(grain, 1));
        let padded = b.add(items, last);
        let grains = b.div(padded, grain);
        let each = b.div(grains, tasks);
        let even = b.mul(each, tasks);
        let (left_over, next) = (b.sub(grains, even), b.add(task, 1));
        let starts = [task, next].map(|task| {
            let extra = b.min(task, left_over);
            let first_grain = b.mul_add(task, each, extra);
            let first_item = b.mul(first_grain, grain);
            b.min(first_item, items)
        });
        starts.to_vec()
    };
    let range = b.branch(is_shared, false, split, |_| vec![zero, items]);
    [range[0], range[1]]
}

/// Copies a task's record to the start of the workspace. A task that finds another one doing so
/// leaves it to that one, so the copy is never torn and nobody waits.
fn publish(b: &mut Builder, local: Val, workspace: Val, tasks: Val, exchange: Func) {
    let claim = b.offset(workspace, CLAIM_WORD as i64, WORD);
    let swap = |b: &mut Builder, value: i64| {
        let value = b.int(value);
        b.define(Expr::Call(exchange, vec![claim, value]), Ty::I64)
    };
    // A lone task does not look at what was there, which memory checkers would report.
    let (zero, is_alone) = (b.int(0), b.eq(tasks, 1));
    b.when(is_alone, |b| b.store(claim, zero));
    let found = swap(b, CLAIMED);
    let is_ours = b.ne(found, CLAIMED);
    b.when(is_ours, |b| {
        for index in 0..size_of::<Fault>() / WORD {
            let word = read(b, local, index);
            write(b, workspace, index, word);
        }
        swap(b, 0);
    });
}
