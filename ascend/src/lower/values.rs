//! Computes a value of the kernel at the positions of a frame, by following it back to memory.

use super::elementwise::Types;
use super::memory::{Home, Memory};
use super::operand::{Operand, Position, Spread};
use super::reduce::constant;
use super::region::Region;
use super::state::Lowering;
use super::unit::scalar_elem;
use crate::describe::{Elem, Expr};
use crate::limits::of_pair;
use tilex_abi::DType;
use tilex_xir::elementwise::Elementwise::{self, *};
use tilex_xir::ir::{Op, Reshape, Subscript, Value};
use tilex_xir::sym::{Atom, PairOp, Sym};

impl Lowering<'_> {
    pub fn value(&mut self, value: Value, index: &[Position]) -> Operand {
        if self.kernel.ty(value).is_scalar() {
            return self.scalars[&value].clone();
        }
        let mut known = self.computed.get(&value).into_iter().flatten();
        if let Some((_, operand)) = known.find(|(at, _)| at == index) {
            return operand.clone();
        }
        let operand = match self.held(value) {
            Some(memory) => self.read(&memory, index, &[0]),
            None => self.compute(value, index),
        };
        self.computed.entry(value).or_default().push((index.to_vec(), operand.clone()));
        operand
    }

    pub fn read(&mut self, memory: &Memory, index: &[Position], siblings: &[i64]) -> Operand {
        match &memory.home {
            Home::Local(view) => self.unit.read_local(memory, view, index),
            Home::Global { .. } => self.copies.load(
                &mut self.unit,
                &Region::new(memory, index),
                memory.dtype,
                siblings,
            ),
        }
    }

    /// From its operands, even if a temporary is to hold it.
    pub fn compute(&mut self, value: Value, index: &[Position]) -> Operand {
        let (kernel, dtype) = (self.kernel, self.kernel.ty(value).dtype);
        match kernel.definition(value).expect("a block's parameters are held") {
            Op::Const(scalar) => constant(*scalar),
            Op::Blank(_) if dtype.is_float() => Operand::float(0.0),
            Op::Blank(_) => Operand::integer(0),
            Op::Arg(param) => {
                let argument = self.unit.k.argument(&self.shared.name_of(*param));
                Operand::Scalar(self.unit.define(scalar_elem(dtype), argument), scalar_elem(dtype))
            }
            Op::Size(sym) => match self.sym(sym).into() {
                Operand::Scalar(size, elem) => Operand::Scalar(self.unit.define(elem, size), elem),
                position => position,
            },
            Op::Iota(_) => index[0].clone().into(),
            Op::Map(op, args) => self.map(value, *op, args, index),
            Op::Broadcast { value, axes, .. } => {
                self.value(*value, &Vec::from_iter(axes.iter().map(|&axis| index[axis].clone())))
            }
            Op::Load { tensor, at } => self.load(value, *tensor, at, index),
            Op::Extract { tile, at } => {
                let index = self.subscripts(at, index);
                self.value(*tile, &index)
            }
            Op::Reshape(reshape) => {
                let index = self.reshaped(reshape, index);
                self.value(reshape.tile, &index)
            }
            &Op::Lookup { tile, positions, axis } => {
                let mut inner = index.to_vec();
                inner[axis] = self.value(positions, index).position();
                self.value(tile, &inner)
            }
            op => unreachable!("the schedule holds the result of {op:?}"),
        }
    }

    fn map(
        &mut self,
        result: Value,
        op: Elementwise,
        args: &[Value],
        index: &[Position],
    ) -> Operand {
        let kernel = self.kernel;
        if let (Mul, &[a, b]) = (op, args)
            && let Some((factor, x)) =
                [(a, b), (b, a)].into_iter().find_map(|(a, b)| Some((a, self.sigmoid_of(b)?)))
        {
            let [factor, x] = [factor, x].map(|each| self.value(each, index));
            return self.unit.times_sigmoid(&factor, &x);
        }
        let (ranges, dtype) = (&self.shared.ranges, kernel.ty(args[args.len() - 1]).dtype);
        let is_narrow =
            ranges.is_exact_in_i32(result) && args.iter().all(|&arg| ranges.fits_i32(arg));
        let operands: Vec<_> = args.iter().map(|&arg| self.value(arg, index)).collect();
        self.narrows |=
            is_narrow && dtype == DType::I64 && Spread::of_all(&operands) != Spread::Uniform;
        self.unit.map(op, Types { dtype, is_narrow }, &Vec::from_iter(&operands))
    }

    /// The `x` of a `sigmoid(x)` that has only one use.
    fn sigmoid_of(&self, value: Value) -> Option<Value> {
        let is_inlined = self.held(value).is_none() && !self.kernel.ty(value).is_scalar();
        match self.kernel.definition(value)? {
            Op::Map(Sigmoid, args)
                if is_inlined && self.shared.problem.uses.users(value).len() == 1 =>
            {
                Some(args[0])
            }
            _ => None,
        }
    }

    pub fn sym(&mut self, sym: &Sym) -> Position {
        sym.terms().iter().rev().fold(0.into(), |sum: Position, term| {
            let product =
                term.atoms.iter().fold((term.coefficient as i64).into(), |product, atom| {
                    let factor = self.atom(atom);
                    self.product(&product, &factor)
                });
            sum.plus(&product)
        })
    }

    /// For a `sym` that is the same throughout the frame.
    pub fn length(&mut self, sym: &Sym) -> Expr {
        // Lengths are compared with strides and pitches by their spelling.
        if sym.is_static() {
            return self.shared.length(sym);
        }
        let position = self.sym(sym);
        assert_eq!(position.spread(), Spread::Uniform, "a length differs within a batch");
        position.first()
    }

    fn atom(&mut self, atom: &Atom) -> Position {
        match atom {
            Atom::Dim(dim) => self.shared.length(&(*dim).into()).into(),
            Atom::Value(value) => self.scalars[value].position(),
            Atom::Pair(op, pair) => {
                let [a, b] = pair.each_ref().map(|part| self.sym(part));
                if a.spread().join(b.spread()) == Spread::Uniform {
                    return of_pair(*op, [a.first(), b.first()]).into();
                }
                let op = match op {
                    PairOp::Min => Minimum,
                    PairOp::Max => Maximum,
                    PairOp::Div => FloorDiv,
                };
                self.integers(op, [a, b])
            }
        }
    }

    pub fn integers(&mut self, op: Elementwise, operands: [Position; 2]) -> Position {
        self.unit.map(op, DType::I64, &operands.map(Operand::from).each_ref()).position()
    }

    fn product(&mut self, a: &Position, b: &Position) -> Position {
        match (a.spread(), b.spread()) {
            (Spread::Uniform, _)
                if a.base.literal() == Some(0) || b.spread() != Spread::Uniform =>
            {
                b.times(&a.first())
            }
            (_, Spread::Uniform) => a.times(&b.first()),
            _ => self.integers(Mul, [a.clone(), b.clone()]),
        }
    }

    /// From positions in what `at` takes, those in what it takes them from.
    pub fn subscripts(&mut self, at: &[Subscript], index: &[Position]) -> Vec<Position> {
        let mut inner = index.iter();
        let position = |subscript: &Subscript| match subscript {
            Subscript::Point(position) => self.sym(position),
            Subscript::Range { start, step, .. } => {
                let (start, step) = (self.sym(start), self.sym(step));
                start.plus(&self.product(&step, inner.next().expect("each range has a position")))
            }
        };
        at.iter().map(position).collect()
    }

    fn reshaped(&mut self, reshape: &Reshape, index: &[Position]) -> Vec<Position> {
        let (made, shape) = (reshape.made(), &self.kernel.ty(reshape.tile).shape);
        let mut taken = Vec::new();
        if !reshape.is_merge() {
            let parts = index[made.clone()].iter().zip(&reshape.lengths);
            taken.push(parts.fold(0.into(), |flat: Position, (position, len)| {
                let len = self.sym(len);
                self.product(&len, &flat).plus(position)
            }));
        } else if self.lies_flat(reshape) {
            // The last of the axes runs on into the next row, which is where that lies.
            taken.extend(reshape.axes.clone().skip(1).map(|_| 0.into()));
            taken.push(index[made.start].clone());
        } else {
            let mut rest = index[made.start].clone();
            for len in shape[reshape.axes.clone()][1..].iter().rev() {
                let len = self.sym(len);
                taken.insert(0, self.integers(Mod, [rest.clone(), len.clone()]));
                rest = self.integers(FloorDiv, [rest, len]);
            }
            taken.insert(0, rest);
        }
        [&index[..made.start], &taken, &index[made.end..]].concat()
    }

    /// Whether the axes that `merge` joins follow on from each other in a tensor.
    fn lies_flat(&self, merge: &Reshape) -> bool {
        let (kernel, mut tile) = (self.kernel, merge.tile);
        while let Some(Op::Map(_, args)) = kernel.definition(tile)
            && args.len() == 1
            && self.held(tile).is_none()
        {
            tile = args[0];
        }
        let Some(Op::Load { tensor, at }) = kernel.definition(tile) else { return false };
        let is_range = |axis: &usize| matches!(at[*axis], Subscript::Range { .. });
        let axes = &Vec::from_iter((0..at.len()).filter(is_range))[merge.axes.clone()];
        let (first, last) = (axes[0], axes[axes.len() - 1]);
        self.held(tile).is_none()
            && matches!(&at[first], Subscript::Range { step, .. } if step.is(1))
            && at[first + 1..=last] == Subscript::whole(&kernel[*tensor].ty.shape[first + 1..=last])
    }

    /// What holds each element of a tile in a temporary.
    pub fn lane_elem(&self, value: Value) -> Elem {
        match self.kernel.ty(value).dtype {
            DType::Bool => Elem::F32,
            dtype if dtype.is_float() => super::reduce::elem_of(dtype),
            _ if self.shared.ranges.fits_i32(value) => Elem::I32,
            _ => Elem::I64,
        }
    }
}
