//! An operation's shapes as `[outer, axis, inner]`, where the index may be shorter than `x`.

use crate::describe::{Expr, Tensor, int};
use crate::limits::length;
use crate::operation::{Kind, Operation};
use crate::tiling::Tiler;
use tilex_xir::analysis::Pattern;
use tilex_xir::sym::Sym;

/// The length of one axis in `x`, and in the index.
#[derive(Clone)]
pub struct Extent {
    pub x: Expr,
    pub index: Expr,
}

/// Neighbouring axes, each of which the index may cover only in part.
#[derive(Clone)]
pub struct Axes(Vec<Extent>);

impl Axes {
    fn new(t: &mut Tiler, name: &str, x: &[Sym], index: &[Sym], dims: &[Option<Expr>]) -> Self {
        // An axis that the index covers whole merges into the one before it.
        let mut merged: Vec<[Expr; 2]> = Vec::new();
        for (x, index) in x.iter().zip(index) {
            let lengths = [x, index].map(|len| length(len, dims));
            match merged.last_mut() {
                Some(last) if x == index => *last = [0, 1].map(|at| &last[at] * &lengths[at]),
                _ => merged.push(lengths),
            }
        }
        let is_single = merged.len() == 1;
        let define = |(at, [x, index]): (usize, [Expr; 2])| {
            let name = if is_single { name.into() } else { format!("{name}{at}") };
            let (is_same, x) = (x == index, t.extent(&name, x));
            let index =
                if is_same { x.clone() } else { t.extent(&format!("{name}Indexed"), index) };
            Extent { x, index }
        };
        Self(merged.into_iter().enumerate().map(define).collect())
    }

    pub fn x(&self) -> Expr {
        Expr::product(self.0.iter().map(|extent| &extent.x))
    }

    pub fn index(&self) -> Expr {
        Expr::product(self.0.iter().map(|extent| &extent.index))
    }

    /// Whether positions in `x` and in the index are the same numbers.
    pub fn is_dense(&self) -> bool {
        self.0.len() <= 1
    }

    pub fn split_last(&self) -> (Self, Extent) {
        match self.0.split_last() {
            Some((last, rest)) => (Self(rest.to_vec()), last.clone()),
            None => (self.clone(), Extent { x: int(1), index: int(1) }),
        }
    }

    /// The row-major position in `x` of one in the index.
    pub fn to_x(&self, position: Expr) -> Expr {
        if self.is_dense() {
            return position;
        }
        let (rest, last) = self.split_last();
        rest.to_x(&position / &last.index) * &last.x + position % &last.index
    }

    /// Whether the index has a position of `x`, and which.
    pub fn to_index(&self, position: Expr) -> (Expr, Expr) {
        let (rest, last) = self.split_last();
        let covers = |at: &Expr| if last.x == last.index { int(1) } else { at.less(&last.index) };
        if self.is_dense() {
            return (covers(&position), position);
        }
        let ((is_inside, outer), at) = (rest.to_index(&position / &last.x), position % &last.x);
        (is_inside.and(covers(&at)), outer * &last.index + at)
    }
}

pub struct Geometry {
    pub outer: Axes,
    /// The length of the axis in `x`.
    pub axis: Expr,
    /// Its length in the index, or in the result of a `repeat`.
    pub len: Expr,
    pub inner: Axes,
    /// Whether one index of rank 1 serves all other axes.
    pub is_shared: bool,
}

impl Geometry {
    pub fn new(t: &mut Tiler, operation: &Operation, dims: &[Option<Expr>]) -> Self {
        let (x, at) = (&operation[Tensor::X].shape, operation.axis);
        let is_shared =
            matches!(operation.pattern, Pattern::Take | Pattern::IndexSelect | Pattern::IndexAdd);
        let (index, len) = match operation.kind {
            Kind::Repeat { .. } => (x, &operation[Tensor::Y].shape[at]),
            _ if is_shared => (x, &operation[Tensor::Index].shape[0]),
            _ => (&operation[Tensor::Index].shape, &operation[Tensor::Index].shape[at]),
        };
        let outer = Axes::new(t, "outer", &x[..at], &index[..at], dims);
        let axis = t.define("axis", length(&x[at], dims));
        let len = t.define("len", length(len, dims));
        let inner = Axes::new(t, "inner", &x[at + 1..], &index[at + 1..], dims);
        t.limit(
            axis.most(&len).less(i64::from(i32::MAX)),
            "the axis must be shorter than 2^31 - 1",
        );
        Self { outer, axis, len, inner, is_shared }
    }
}
