//! Appends loops, programs and integer arithmetic.

mod output;
mod part;

pub use output::{Canvas, Output};
pub use part::Parts;

use tilex_abi::{DType, Scalar};
use tilex_xir::Builder;
use tilex_xir::elementwise::Elementwise;
use tilex_xir::ir::{Op, Order, Param, Reduce, ReduceKind, Subscript, Type, Value};
use tilex_xir::sym::Sym;

/// A lone axis is cut into programs of this many elements, whose `i64` indices fit a first-level cache.
pub const BLOCK: i64 = 2048;

pub struct Writer<'b> {
    pub b: &'b mut Builder,
    pub is_in_program: bool,
}

/// How the programs share one axis.
#[derive(Clone)]
pub enum Share {
    /// Each has one position.
    Point,
    /// Each has so many positions, but for the last.
    Block(Sym),
    Whole,
}

impl Share {
    /// Each program has one run along `axis`, or a block of it if there is nothing else to share.
    pub fn rows(rank: usize, axis: usize) -> Vec<Self> {
        let mut shares = vec![Self::Point; rank];
        shares[axis] = if axis == 0 { Self::Block(BLOCK.into()) } else { Self::Whole };
        shares
    }

    /// [`Share::rows`] along the lanes.
    pub fn for_elements(shape: &[Sym]) -> Vec<Self> {
        Self::rows(shape.len(), lane_axis(shape))
    }
}

/// The axis that a packet runs along: the last whose length is not plainly 1.
pub fn lane_axis(shape: &[Sym]) -> usize {
    shape.iter().rposition(|len| !len.is(1)).unwrap_or(shape.len() - 1)
}

/// `len` positions from `start` on.
pub fn run(start: Sym, len: Sym) -> Subscript {
    Subscript::Range { start, step: 1.into(), len }
}

/// The first position and the length of a subscript whose step is 1.
pub fn ends(subscript: &Subscript) -> (Sym, Sym) {
    match subscript {
        Subscript::Point(position) => (position.clone(), 1.into()),
        Subscript::Range { start, len, .. } => (start.clone(), len.clone()),
    }
}

/// `at` with another subscript for `axis`.
pub fn with(at: &[Subscript], axis: usize, subscript: Subscript) -> Vec<Subscript> {
    let mut at = at.to_vec();
    at[axis] = subscript;
    at
}

/// Where `axis` is in what `at` takes.
pub fn renumber(at: &[Subscript], axis: usize) -> usize {
    Subscript::shape(&at[..axis]).len()
}

impl Writer<'_> {
    pub fn shape(&self, value: Value) -> Vec<Sym> {
        self.b.ty(value).shape.clone()
    }

    pub fn int(&mut self, sym: impl Into<Sym>) -> Value {
        self.b.value(Op::Size(sym.into()))
    }

    pub fn cast(&mut self, value: Value, dtype: DType) -> Value {
        self.b.map(Elementwise::Cast(dtype), &[value])
    }

    /// `op` of `value` and a scalar, which is broadcast to its shape.
    pub fn with_scalar(&mut self, op: Elementwise, value: Value, scalar: Value) -> Value {
        let other = self.b.splat(scalar, &self.shape(value));
        self.b.map(op, &[value, other])
    }

    /// `op` of `value` and an integer constant of its dtype.
    pub fn with_int(&mut self, op: Elementwise, value: Value, constant: i64) -> Value {
        let constant = self.b.constant(Scalar::int(self.b.ty(value).dtype, constant));
        self.with_scalar(op, value, constant)
    }

    pub fn filled(&mut self, element: Scalar, shape: &[Sym]) -> Value {
        let element = self.b.constant(element);
        self.b.splat(element, shape)
    }

    /// Reduces the first axis, one element after another.
    pub fn reduce(&mut self, kind: ReduceKind, value: Value) -> Value {
        self.b.value(Op::Reduce(Reduce {
            kind,
            value,
            times: None,
            axis: 0,
            order: Order::Sequential,
        }))
    }

    /// Compares two integers.
    pub fn test(&mut self, op: Elementwise, a: impl Into<Sym>, b: impl Into<Sym>) -> Value {
        let args = [self.int(a), self.int(b)];
        self.b.map(op, &args)
    }

    pub fn min(&self, a: Sym, b: Sym) -> Sym {
        self.b.facts().min(a, b)
    }

    pub fn max(&self, a: Sym, b: Sym) -> Sym {
        self.b.facts().max(a, b)
    }

    /// `value`, which is in `0..=most` anyway, in a form that shows the analyses so.
    pub fn bounded(&self, value: impl Into<Sym>, most: Sym) -> Sym {
        self.max(self.min(value.into(), most), 0.into())
    }

    /// How many blocks of `block` cover `len`.
    pub fn blocks(&self, len: &Sym, block: &Sym) -> Sym {
        Sym::quotient(len + block - 1, block.clone())
    }

    pub fn scratch(&mut self, name: &str, ty: &Type) -> Param {
        let facts = self.b.facts();
        let capacity = |len| {
            facts.max(facts.capacity(len).expect("a verified length has a capacity"), 0.into())
        };
        let shape = ty.shape.iter().map(capacity).collect();
        // No name in the source has a dot.
        let name = format!("{name}.{}", self.b.kernel().params.len());
        self.b.scratch(name, Type { dtype: ty.dtype, shape })
    }

    /// Emits `body` for the part of `shape` that each program has. It is also given the program's
    /// coordinates. Inside a program there are no others, so that one has everything.
    pub fn programs(
        &mut self,
        shape: &[Sym],
        shares: &[Share],
        body: impl FnOnce(&mut Self, &[Subscript], &[Value]),
    ) {
        if self.is_in_program {
            return body(self, &Subscript::whole(shape), &[]);
        }
        let extent = |(len, share): (&Sym, &Share)| match share {
            Share::Point if len.is(1) => None,
            Share::Point => Some(len.clone()),
            Share::Block(block) => Some(self.blocks(len, block)),
            Share::Whole => None,
        };
        let extents: Vec<Sym> = shape.iter().zip(shares).filter_map(extent).collect();
        let coordinates = self.b.open(&extents, &[]);
        let mut remaining = coordinates.iter();
        let mut next = || Sym::from(*remaining.next().expect("a coordinate for each extent"));
        let part = |(len, share): (&Sym, &Share)| match share {
            Share::Point if len.is(1) => Subscript::Point(0.into()),
            Share::Point => Subscript::Point(next()),
            Share::Block(block) => {
                let start = next() * block;
                run(start.clone(), self.min(block.clone(), len - &start))
            }
            Share::Whole => Subscript::prefix(len.clone()),
        };
        let at: Vec<Subscript> = shape.iter().zip(shares).map(part).collect();
        self.is_in_program = true;
        body(self, &at, &coordinates);
        self.is_in_program = false;
        let body = self.b.close(Vec::new());
        self.b.push(Op::Parallel { extents, body });
    }

    /// An ordered loop, which carries those of `canvases` that are values.
    pub fn each(
        &mut self,
        count: Sym,
        canvases: &mut [Canvas],
        body: impl FnOnce(&mut Self, Sym, &mut [Canvas]),
    ) {
        fn values(canvases: &mut [Canvas]) -> impl Iterator<Item = &mut Value> {
            canvases.iter_mut().filter_map(|canvas| match canvas {
                Canvas::Value(value) => Some(value),
                Canvas::Tensor { .. } => None,
            })
        }
        let carried: Vec<Value> = values(canvases).map(|value| *value).collect();
        let types: Vec<Type> = carried.iter().map(|&value| self.b.ty(value).clone()).collect();
        let params = self.b.open(std::slice::from_ref(&count), &types);
        values(canvases).zip(&params[1..]).for_each(|(value, param)| *value = *param);
        body(self, params[0].into(), canvases);
        let body = self.b.close(values(canvases).map(|value| *value).collect());
        let results = self.b.push(Op::For { count, carried, body });
        values(canvases).zip(results).for_each(|(value, result)| *value = result);
    }

    /// Runs `body` for each position of the `axes` of the part `at`, in ordered loops.
    pub fn each_of(
        &mut self,
        at: &[Subscript],
        axes: &[usize],
        canvas: &mut Canvas,
        body: &mut dyn FnMut(&mut Self, &[Subscript], &mut Canvas),
    ) {
        let Some((&axis, rest)) = axes.split_first() else { return body(self, at, canvas) };
        let Subscript::Range { start, step, len } = &at[axis] else {
            return self.each_of(at, rest, canvas, body);
        };
        self.each(len.clone(), std::slice::from_mut(canvas), |w, trip, canvases| {
            w.each_of(
                &with(at, axis, Subscript::Point(trip * step + start)),
                rest,
                &mut canvases[0],
                body,
            );
        });
    }

    /// One ordered loop inside another for each of `counts`. `body` is given all their counters.
    pub fn nest(&mut self, counts: &[Sym], canvases: &mut [Canvas], body: &mut NestBody<Self>) {
        let Some((first, rest)) = counts.split_first() else { return body(self, &[], canvases) };
        self.each(first.clone(), canvases, |w, counter, canvases| {
            w.nest(rest, canvases, &mut |w, inner, canvases| {
                body(w, &[std::slice::from_ref(&counter), inner].concat(), canvases)
            });
        });
    }
}

type NestBody<'a, W> = dyn FnMut(&mut W, &[Sym], &mut [Canvas]) + 'a;
