//! What the launcher requires of the dims, whatever the kernel.

use crate::describe::{Expr, Function, int};
use crate::interface::Operand;
use crate::tiling::{MOST_CORES, Requirement, Tiler};
use tilex_abi::FaultKind;
use tilex_xir::ir::{Check, Site};
use tilex_xir::sym::{Atom, PairOp, Sym};

/// Leaves room to multiply a number of elements by one of cores or of bytes.
pub const MOST_ELEMENTS: i64 = 1 << 40;

/// A length in terms of the open dims.
pub fn length(sym: &Sym, dims: &[Option<Expr>]) -> Expr {
    let atom = |atom: &Atom| match atom {
        Atom::Dim(dim) => dims[dim.as_u32() as usize].clone().expect("a bound dim is folded"),
        Atom::Pair(op, pair) => of_pair(*op, pair.each_ref().map(|part| length(part, dims))),
        Atom::Value(_) => unreachable!("the dims alone give this length"),
    };
    sym.terms().iter().rev().fold(int(0), |sum, term| {
        let first = int(term.coefficient as i64);
        sum + term.atoms.iter().fold(first, |product, each| product * atom(each))
    })
}

pub fn of_pair(op: PairOp, [a, b]: [Expr; 2]) -> Expr {
    match op {
        PairOp::Min => a.least(b),
        PairOp::Max => a.most(b),
        PairOp::Div => b.equals(0).select(0, Function::FloorDiv.of(a, &b)),
    }
}

/// Requires that lengths are not negative and that their product has room, and gives that.
pub fn require_elements(t: &mut Tiler, shape: &[Expr], dims: &[Option<Expr>]) -> Expr {
    for len in shape.iter().filter(|&len| !dims.iter().flatten().any(|dim| dim == len)) {
        t.limit(len.at_least(0), "these dims make a length negative");
    }
    let most = shape.iter().fold(int(1), |most, len| Function::Times.of(most, len.most(1)));
    t.limit(most.at_most(MOST_ELEMENTS), "a tensor may have 2^40 elements");
    Expr::product(shape)
}

/// Gives the number of elements of each operand.
pub fn require_sizes(t: &mut Tiler, operands: &[Operand], dims: &[Option<Expr>]) -> Vec<Expr> {
    t.limit(t.cores.at_least(1).and(t.cores.at_most(MOST_CORES)), "there must be 1 to 65535 cores");
    for dim in dims.iter().flatten() {
        t.limit(dim.at_least(0).and(dim.at_most(MOST_ELEMENTS)), "a dim must be from 0 to 2^40");
    }
    let count = |operand: &Operand| {
        let shape: Vec<_> = operand.shape.iter().map(|len| length(len, dims)).collect();
        let elements = require_elements(t, &shape, dims);
        t.define(&format!("{}Elements", operand.tensor.name()), elements)
    };
    operands.iter().map(count).collect()
}

/// Makes a check of lengths on the host, wherever it `is_reached`.
pub fn require_check(
    t: &mut Tiler,
    (check, site): (&Check, Site),
    of: &mut dyn FnMut(&Sym) -> Expr,
    is_reached: &Expr,
) {
    let (holds, details) = condition(check, of);
    let (holds, fault) = (is_reached.equals(0).or(holds), check.fault());
    t.require(Requirement { holds, fault: Some((fault, details)), message: message(fault), site });
}

/// When a check of scalars holds, and the value, limit and position of its fault.
pub fn condition(check: &Check, of: &mut dyn FnMut(&Sym) -> Expr) -> (Expr, [Expr; 3]) {
    let nothing = [0, 0, 0].map(int);
    match check {
        Check::NonEmpty(len) => (of(len).greater(0), nothing),
        Check::Step(step) => (of(step).differs(0), nothing),
        &Check::Divisor(divisor) => (of(&divisor.into()).differs(0), nothing),
        Check::SameLength(a, b) => {
            let (a, b) = (of(a), of(b));
            (a.equals(&b), [a, b, int(0)])
        }
        Check::Fits { len, size, axis } => {
            let (len, size) = (of(len), of(size));
            (len.at_most(&size), [len, size, int(*axis as i64)])
        }
        Check::Index { index, size, position } => {
            let (index, size) = (of(&(*index).into()), of(size));
            (index.at_least(int(0) - &size).and(index.less(&size)), [index, size, of(position)])
        }
        Check::Holds { condition, details, .. } => {
            (of(&(*condition).into()).differs(0), details.each_ref().map(of))
        }
        Check::Indices(_) | Check::Counts { .. } => unreachable!("it checks a tile"),
    }
}

pub const FAULTS: [(FaultKind, &str); 11] = {
    use FaultKind::*;
    [
        (IndexOutOfRange, "an index is out of range"),
        (ZeroDivisor, "an integer is divided by zero"),
        (EmptyReduction, "the axis is empty"),
        (LengthMismatch, "two lengths that must agree differ"),
        (ZeroStep, "a step is zero"),
        (NegativeCount, "a count is negative"),
        (CountMismatch, "the counts do not add up to the length of the result"),
        (IndexTooLong, "the index is longer than x on another axis"),
        (Assertion, "an assertion failed"),
        (ShapeMismatch, "the elements do not fill the new shape"),
        (BadCount, "k is outside the length of the axis"),
    ]
};

pub fn message(kind: FaultKind) -> &'static str {
    FAULTS.iter().find(|(each, _)| *each == kind).expect("the table is complete").1
}
