//! The language's reductions, in terms of XIR's, which take one axis and no initial value.

use super::elaborator::Elaborator;
use super::items::Operand;
use super::operators::Addend;
use super::promotion::{Kind, floating, widened};
use crate::diagnostic::Diagnostic;
use crate::elementwise::Elementwise;
use crate::ir::{Check, Op, Order, Reduce, ReduceKind, Site, Subscript, Value};
use crate::sym::Sym;
use crate::syntax::Result;
use crate::syntax::ast::BinaryOp;

use tilex_abi::{DType, Number};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reduction {
    Sum,
    Prod,
    Max,
    Min,
    Mean,
    Any,
    All,
    ArgMax,
    ArgMin,
}

pub struct Request {
    pub reduction: Reduction,
    /// A product only for a sum or a mean.
    pub operand: Addend,
    /// Those of a tuple, or one, or none for all.
    pub axes: Option<Vec<(i64, Site)>>,
    pub keepdims: bool,
    pub init: Option<Operand>,
}

impl Elaborator<'_> {
    pub fn reduction(&mut self, request: Request) -> Result<Operand> {
        let Request { reduction, operand, axes, keepdims, init } = request;
        let dtype = self.accumulator(reduction, self.dtype(operand.representative()), init);
        let mut factors = match operand {
            Addend::Plain(operand) => vec![self.cast(operand, dtype)],
            Addend::Product(factors) => factors.map(|each| self.cast(each.into(), dtype)).to_vec(),
        };
        self.broadcast(&mut factors)?;
        let shape = self.builder.ty(factors[0]).shape.clone();
        let mut axes = match axes {
            Some(named) => self.distinct_axes(&named, &shape)?,
            None => Vec::from_iter(0..shape.len()),
        };
        axes.sort_unstable();
        let axes = &axes[..];
        // Sums and products wrap alike, with a sign or without.
        let is_unsigned = self.dtype(operand.representative()) == DType::U64 && dtype == DType::I64;

        let result = match reduction {
            Reduction::Sum | Reduction::Prod if is_unsigned => {
                let (kind, op) = if reduction == Reduction::Sum {
                    (ReduceKind::Sum, BinaryOp::Add)
                } else {
                    (ReduceKind::Prod, BinaryOp::Mul)
                };
                let total = self.along(kind, &factors, axes);
                let total = self.cast(total.into(), DType::U64).into();
                init.map_or(Ok(total), |init| self.binary(op, init, total))?
            }
            Reduction::Sum => self.sum(&factors, axes, init.unwrap_or(0.into()))?,
            Reduction::Mean => {
                let total = self.sum(&factors, axes, 0.into())?;
                let mut count = 1.into();
                for &axis in axes {
                    count = self.lighten(count * &shape[axis]);
                }
                let count = self.size(&count).into();
                self.compute(Elementwise::Div, &[total, count], floating(dtype))?
            }
            Reduction::Prod => {
                let total = self.along(ReduceKind::Prod, &factors, axes).into();
                init.map_or(Ok(total), |init| self.binary(BinaryOp::Mul, init, total))?
            }
            Reduction::Any => self.along(ReduceKind::Max, &factors, axes).into(),
            Reduction::All => self.along(ReduceKind::Min, &factors, axes).into(),
            Reduction::Max => self.extreme(ReduceKind::Max, factors[0], axes, init)?,
            Reduction::Min => self.extreme(ReduceKind::Min, factors[0], axes, init)?,
            Reduction::ArgMax => self.locate(ReduceKind::ArgMax, factors[0], axes).into(),
            Reduction::ArgMin => self.locate(ReduceKind::ArgMin, factors[0], axes).into(),
        };
        if matches!(reduction, Reduction::Max | Reduction::Min) {
            let sources: Vec<_> = init.into_iter().chain([operand.representative()]).collect();
            self.note_exact(result, &sources);
        }
        if self.shape(result).len() > shape.len() - axes.len() {
            return Err(self.error("`init` has more axes than the result"));
        }
        if !keepdims {
            return Ok(result);
        }
        let (value, mut kept) = (self.materialise(result), self.shape(result).to_vec());
        axes.iter().for_each(|&axis| kept.insert(axis, 1.into()));
        let axes = (0..kept.len()).filter(|axis| !axes.contains(axis)).collect();
        Ok(self.value(Op::Broadcast { value, axes, shape: kept }).into())
    }

    /// The dtype in which elements of `dtype` are combined.
    fn accumulator(&self, reduction: Reduction, dtype: DType, init: Option<Operand>) -> DType {
        let promoted = init.map_or(dtype, |init| Kind::Typed(dtype).join(self.kind(init)).dtype());
        match reduction {
            Reduction::Mean if dtype == DType::U64 => DType::F32,
            Reduction::Sum | Reduction::Prod | Reduction::Mean if !dtype.is_float() => DType::I64,
            Reduction::Any | Reduction::All => DType::Bool,
            Reduction::ArgMax | Reduction::ArgMin if dtype == DType::Bool => DType::U8,
            _ => widened(promoted),
        }
    }

    /// An axis of `shape`, counted from the start. A scalar counts as having one.
    pub fn axis_of(&self, (axis, site): (i64, Site), shape: &[Sym]) -> Result<usize> {
        let rank = shape.len().max(1) as i64;
        if !(-rank..rank).contains(&axis) {
            let message = format!("there is no axis {axis} in shape {}", self.show_shape(shape));
            return Err(Diagnostic::new(site, message)
                .with_help(format!("its axes run from -{rank} to {}", rank - 1)));
        }
        Ok(axis.rem_euclid(rank) as usize)
    }

    /// Those of the `named` axes that exist: a scalar has none.
    pub fn distinct_axes(&self, named: &[(i64, Site)], shape: &[Sym]) -> Result<Vec<usize>> {
        let mut axes = Vec::new();
        for &(axis, site) in named {
            let axis = self.axis_of((axis, site), shape)?;
            if axes.contains(&axis) {
                return Err(Diagnostic::new(site, format!("axis {axis} is named twice"))
                    .with_help("name each axis once"));
            }
            axes.push(axis);
        }
        axes.truncate(shape.len());
        Ok(axes)
    }

    /// Reduces one tile, or the product of two, along `axes`: the last of them first.
    fn along(&mut self, kind: ReduceKind, factors: &[Value], axes: &[usize]) -> Value {
        let mut times = factors.get(1).copied();
        axes.iter().rfold(factors[0], |value, &axis| {
            let is_last = axis + 1 == self.builder.ty(value).shape.len();
            let order = if is_last { Order::Striped } else { Order::Sequential };
            self.value(Op::Reduce(Reduce { kind, value, times: times.take(), axis, order }))
        })
    }

    fn sum(&mut self, factors: &[Value], axes: &[usize], init: Operand) -> Result<Operand> {
        let total = match *factors {
            [a, b] if axes.is_empty() => Addend::Product([a, b]),
            _ => Addend::Plain(self.along(ReduceKind::Sum, factors, axes).into()),
        };
        if matches!(init, Operand::Weak(Number::Int(0)))
            && self.dtype(total.representative()).is_integer()
        {
            return self.round(total);
        }
        self.contract(BinaryOp::Add, Addend::Plain(init), total)
    }

    fn extreme(
        &mut self,
        kind: ReduceKind,
        value: Value,
        axes: &[usize],
        init: Option<Operand>,
    ) -> Result<Operand> {
        let Some(init) = init else {
            self.require_elements(value, axes);
            return Ok(self.along(kind, &[value], axes).into());
        };
        let (total, dtype) = (self.along(kind, &[value], axes), self.builder.ty(value).dtype);
        let op = match (kind, dtype) {
            (ReduceKind::Max, DType::Bool) => Elementwise::Or,
            (_, DType::Bool) => Elementwise::And,
            (ReduceKind::Max, _) => Elementwise::Maximum,
            _ => Elementwise::Minimum,
        };
        self.compute(op, &[init, total.into()], dtype)
    }

    fn require_elements(&mut self, value: Value, axes: &[usize]) {
        for &axis in axes {
            self.check(Check::NonEmpty(self.builder.ty(value).shape[axis].clone()));
        }
    }

    /// `argmax` or `argmin`. Over several axes, the row-major position.
    fn locate(&mut self, kind: ReduceKind, value: Value, axes: &[usize]) -> Value {
        self.require_elements(value, axes);
        if axes.len() == 1 {
            return self.along(kind, &[value], axes);
        }
        let shape = self.builder.ty(value).shape.clone();
        let extreme = if kind == ReduceKind::ArgMax { ReduceKind::Max } else { ReduceKind::Min };
        // Each axis in turn: the first part that holds the extreme is where it first occurs.
        let (mut part, mut position) = (value, self.size(&0.into()));
        for (axis, length) in shape.iter().enumerate() {
            let later = &shape[axis + 1..];
            let extremes = self.along(extreme, &[part], &Vec::from_iter(1..=later.len()));
            let found = self.along(kind, &[extremes], &[0]);
            let at = [vec![Subscript::Point(found.into())], Subscript::whole(later)].concat();
            part = self.value(Op::Extract { tile: part, at });
            position = self.size(&(self.facts().exact(position) * length + &found.into()));
        }
        position
    }
}
