//! Checks a call's dims, and lays out its workspace:
//!
//! ```text
//! | the record | shared by all tasks | task 0 | task 1 | ...
//! ```
//!
//! Nothing but the end depends on the number of tasks, so that may change between phases.

use super::{Entries, Interface, Rejection, WORD, any, give, is_outside, read, reject_if, write};
use crate::lower::apply_once;
use crate::packet::{Builder, Expr, Function, Ty, Val};
use tilex_abi::{Compound, DType, Fault, Query, Scalar, Size, SizeOp, WORKSPACE_ALIGN, limits};
use tilex_xir::elementwise::Elementwise;

/// No tensor or workspace is larger, so that sums of sizes and addresses cannot wrap.
const MOST_BYTES: i64 = 1 << 62;

/// Positions in what `measure` writes.
pub struct Measured;

impl Measured {
    pub const TOTAL_BYTES: usize = 0;
    pub const FIRST_TASK_OFFSET: usize = 1;
    pub const TASK_BYTES: usize = 2;

    /// Where the answer of one set's query starts.
    pub fn answer(interface: &Interface, set: usize) -> usize {
        3 + set * Query::len(interface.phases)
    }

    /// Room for all of it, whether there is one set or two.
    pub fn reserve(b: &mut Builder, interface: &Interface) -> Val {
        b.define(Expr::Stack(WORD * Self::answer(interface, 2)), Ty::Pointer)
    }
}

/// `(slots, tasks, measured) -> status`. Of the slots, only the dims are read.
pub fn measure(interface: &Interface, sets: &[Entries]) -> Function {
    let mut builder = Builder::new("measure", &[Ty::Pointer, Ty::I64, Ty::Pointer], Some(Ty::I32));
    let b = &mut builder;
    let [slots, tasks, measured] = b.params();
    check_dims(b, interface, slots);

    let (zero, threads) = (b.int(0), b.max(tasks, 1));
    let mut most = [zero; 2];
    for (set, entries) in sets.iter().enumerate() {
        let answer = b.offset(measured, Measured::answer(interface, set) as i64, WORD);
        b.define(Expr::Call(entries.query, vec![slots, threads, answer]), Ty::I32);
        for absent in entries.phases..interface.phases {
            write(b, answer, Query::items(absent), zero);
            write(b, answer, Query::grain(absent), threads);
        }
        // Running in place may take more, and its being past the limit must not stop other calls.
        let is_past = is_past_limit(b, answer);
        if set == 0 {
            reject_if(b, is_past, Rejection::Memory);
        }
        for (most, index) in most.iter_mut().zip([Query::SHARED_BYTES, Query::LOCAL_BYTES]) {
            let bytes = read(b, answer, index);
            let bytes = b.select(is_past, zero, bytes);
            *most = b.max(*most, bytes);
        }
    }
    let [shared, local] = most.map(|bytes| b.round_up(bytes, WORKSPACE_ALIGN));
    let rough = rough_product(b, [local, tasks]);
    let is_past = b.lt(MOST_BYTES, rough);
    reject_if(b, is_past, Rejection::Memory);

    let first = b.add(shared, Fault::RESERVED_BYTES as i64);
    let total = b.mul_add(local, tasks, first);
    write(b, measured, Measured::TOTAL_BYTES, total);
    write(b, measured, Measured::FIRST_TASK_OFFSET, first);
    write(b, measured, Measured::TASK_BYTES, local);
    give(b, 0);
    builder.finish()
}

/// Whether a query's `answer` asks for more than the language allows.
pub fn is_past_limit(b: &mut Builder, answer: Val) -> Val {
    let past = [Query::SHARED_BYTES, Query::LOCAL_BYTES].map(|index| {
        let bytes = read(b, answer, index);
        b.lt(limits::TEMPORARY_BYTES as i64, bytes)
    });
    any(b, past)
}

fn check_dims(b: &mut Builder, interface: &Interface, slots: Val) {
    let dims = interface.dims(b, slots);
    let mut flaws: Vec<Val> = dims.iter().map(|&dim| is_outside(b, dim, 0, limits::DIM)).collect();
    for (parameter, _, shape) in interface.tensors() {
        let mut factors = vec![b.int(interface.dtype(parameter).size() as i64)];
        for axis in shape {
            let size = axis_size(b, &dims, axis);
            if axis.as_dim().is_none() {
                magnitude(b, &dims, axis, &mut flaws);
                flaws.push(is_outside(b, size, 0, limits::DIM));
            }
            // An empty tensor still has strides.
            factors.push(b.max(size, 1));
        }
        let bytes = rough_product(b, factors);
        flaws.push(b.lt(MOST_BYTES, bytes));
    }
    flaws.sort_unstable();
    flaws.dedup();
    let is_flawed = any(b, flaws);
    reject_if(b, is_flawed, Rejection::Dim);
}

pub fn axis_size(b: &mut Builder, dims: &[Val], axis: &Size) -> Val {
    let constant = b.int(axis.constant);
    let affine =
        axis.terms.iter().fold(constant, |sum, &(dim, factor)| b.mul_add(dims[dim], factor, sum));
    axis.compounds.iter().fold(affine, |sum, (Compound { op, sides }, factor)| {
        let [left, right] = sides.each_ref().map(|side| axis_size(b, dims, side));
        let part = match op {
            SizeOp::Mul => b.mul(left, right),
            SizeOp::Div => apply_once(b, Elementwise::FloorDiv, &[left, right]),
            SizeOp::Min => b.min(left, right),
            SizeOp::Max => b.max(left, right),
        };
        b.mul_add(part, *factor, sum)
    })
}

/// As a float, a bound on the magnitude of `axis`. Adds to `flaws` what would keep it from having a value.
fn magnitude(b: &mut Builder, dims: &[Val], axis: &Size, flaws: &mut Vec<Val>) -> Val {
    let mut total = b.constant(Scalar::float(DType::F64, axis.constant.abs() as f64));
    for &(dim, factor) in &axis.terms {
        let dim = b.convert(dims[dim], DType::F64);
        total = b.mul_add(dim, factor.abs(), total);
    }
    for (Compound { op, sides }, factor) in &axis.compounds {
        let [left, right] = sides.each_ref().map(|side| magnitude(b, dims, side, flaws));
        let part = if *op == SizeOp::Mul { b.mul(left, right) } else { b.max(left, right) };
        total = b.mul_add(part, factor.abs(), total);
        if *op == SizeOp::Div {
            let divisor = axis_size(b, dims, &sides[1]);
            flaws.push(b.le(divisor, 0));
        }
    }
    flaws.push(b.lt(Size::MOST_PART, total));
    total
}

/// As a float, which cannot wrap.
fn rough_product(b: &mut Builder, factors: impl IntoIterator<Item = Val>) -> Val {
    let floats: Vec<Val> = factors.into_iter().map(|each| b.convert(each, DType::F64)).collect();
    floats.into_iter().reduce(|left, right| b.mul(left, right)).expect("a factor")
}
