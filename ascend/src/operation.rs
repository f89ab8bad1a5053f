//! Finds the one index operation that a kernel is, if it is nothing more.

use crate::describe::{Elem, Tensor};
use crate::interface::{Faults, Interface, Operand, ScalarArgument};
use tilex_abi::{DType, Role, Scalar};
use tilex_xir::analysis::{Pattern, Route, routes};
use tilex_xir::elementwise::{Elementwise, evaluate};
use tilex_xir::ir::{
    Check, Combine, Indices, Inst, Kernel, Op, Param, ParamKind, Scatter, Site, Subscript, Value,
};
use tilex_xir::sym::{Atom, Sym};

#[derive(Debug)]
pub struct Operation {
    pub pattern: Pattern,
    pub reason: &'static str,
    pub site: Site,
    pub axis: usize,
    pub kind: Kind,
    /// In the order of [`Tensor`].
    pub operands: Vec<Operand>,
    /// The checks that the dims decide, in order.
    pub checks: Vec<(Check, Site)>,
}

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Gather,
    Scatter { combine: Option<Combine>, include_self: bool, alpha: Option<Number> },
    Repeat { count: Option<Number> },
}

#[derive(Clone, Copy, Debug)]
pub enum Number {
    Constant(Scalar),
    /// A scalar parameter, and its declared dtype.
    Argument(Param, DType),
}

impl Operation {
    pub fn find(kernel: &Kernel) -> Option<Self> {
        let mut finder = Finder { kernel, operands: Vec::new(), checks: Vec::new() };
        let (route, kind) = finder.operation()?;
        let Finder { mut operands, checks, .. } = finder;
        operands.sort_by_key(|operand| operand.tensor);
        let (reason, site) = (route.reason(kernel), kernel[route.inst].site);
        Some(Self {
            pattern: route.pattern,
            reason,
            site,
            axis: route.axis,
            kind,
            operands,
            checks,
        })
    }

    pub fn get(&self, tensor: Tensor) -> Option<&Operand> {
        self.operands.iter().find(|operand| operand.tensor == tensor)
    }

    /// Whether the kernel checks indices, and so has a status word.
    pub fn has_indices(&self) -> bool {
        matches!(self.kind, Kind::Gather | Kind::Scatter { .. })
    }

    pub fn interface(&self) -> Interface {
        let scalar = match self.kind {
            Kind::Scatter { alpha: Some(Number::Argument(param, dtype)), .. } => {
                Some(("alpha", param, dtype, if dtype.is_float() { Elem::F32 } else { Elem::I32 }))
            }
            Kind::Repeat { count: Some(Number::Argument(param, dtype)) } => {
                Some(("count", param, dtype, Elem::I64))
            }
            _ => None,
        };
        let scalar = scalar.map(|(name, param, dtype, elem)| ScalarArgument {
            name: String::from(name),
            param,
            dtype,
            elem,
        });
        let faults = if self.has_indices() { Faults::Indices } else { Faults::None };
        Interface { tensors: self.operands.clone(), scalars: Vec::from_iter(scalar), faults }
    }
}

impl std::ops::Index<Tensor> for Operation {
    type Output = Operand;

    fn index(&self, tensor: Tensor) -> &Operand {
        self.get(tensor).expect("the pattern has such an operand")
    }
}

struct Finder<'a> {
    kernel: &'a Kernel,
    operands: Vec<Operand>,
    checks: Vec<(Check, Site)>,
}

impl<'a> Finder<'a> {
    fn operation(&mut self) -> Option<(Route, Kind)> {
        let kernel = self.kernel;
        let body = kernel[kernel.body].insts.iter().map(|&inst| &kernel[inst].op);
        let stores: Vec<_> = body.filter(|op| matches!(op, Op::Store { .. })).collect();
        let outputs = kernel.params.values().filter(|param| param.kind.is_writable());
        let ([route], [Op::Store { tensor: y, at, value }], 1) =
            (&routes(kernel)[..], &stores[..], outputs.count())
        else {
            return None;
        };
        self.statements(route.inst)?;
        let kind = self.whole(route)?;
        let is_plain = kernel[*y].kind == ParamKind::Tensor(Role::Out)
            && *at == Subscript::whole(&kernel[*y].ty.shape)
            && self.is_result(*value, route.inst);
        is_plain.then_some(())?;
        self.operand(Tensor::Y, *y, &[self.operands[0].dtype])?;
        Some((route.clone(), kind))
    }

    /// Notes the checks, and admits no control flow. What else is unused cannot fail or be seen.
    fn statements(&mut self, operation: Inst) -> Option<()> {
        let kernel = self.kernel;
        let operands = kernel[operation].op.uses();
        let mut of_data = None;
        for &inst in &kernel[kernel.body].insts {
            match &kernel[inst].op {
                // An operation whose result is unused still leaves its check.
                Op::Check(
                    check @ (Check::Indices(Indices { index: checked, .. })
                    | Check::Counts { counts: checked, .. }),
                ) if operands.contains(checked) && *of_data.get_or_insert(check) == check => {}
                Op::Check(
                    check @ (Check::NonEmpty(_) | Check::SameLength(..) | Check::Fits { .. }),
                ) if kernel[inst].op.uses().is_empty() => {
                    self.checks.push((check.clone(), kernel[inst].site));
                }
                Op::Check(_) | Op::For { .. } | Op::If { .. } | Op::Parallel { .. } => return None,
                _ => {}
            }
        }
        Some(())
    }

    fn whole(&mut self, route: &Route) -> Option<Kind> {
        let kernel = self.kernel;
        Some(match kernel[route.inst].op {
            Op::Gather { tile, index, .. } => {
                self.input(Tensor::X, tile, VALUES)?;
                self.input(Tensor::Index, index, INDICES)?;
                Kind::Gather
            }
            Op::Scatter(Scatter { tile, index, updates, combine, include_self, .. }) => {
                self.input(Tensor::X, tile, VALUES)?;
                self.input(Tensor::Index, index, INDICES)?;
                let dtypes = [kernel.ty(tile).dtype, kernel.ty(updates).dtype];
                let (src, alpha) = self.factors(updates).filter(|_| combine.is_some()).unzip();
                self.input(Tensor::Src, src.unwrap_or(updates), &dtypes)?;
                Kind::Scatter { combine, include_self, alpha }
            }
            Op::Repeat { tile, counts, .. } => {
                self.input(Tensor::X, tile, VALUES)?;
                let count = self.number(counts);
                if count.is_none() {
                    self.input(Tensor::Index, counts, INDICES)?;
                }
                Kind::Repeat { count }
            }
            _ => return None,
        })
    }

    /// Looks through what changes no value: exact casts, and a length replaced by an equal one.
    fn unwidened(&self, mut value: Value) -> Value {
        use DType::*;
        let kernel = self.kernel;
        loop {
            value = match kernel.definition(value) {
                Some(Op::Map(Elementwise::Cast(to), args))
                    if matches!((kernel.ty(args[0]).dtype, to), (F16 | BF16, F32) | (I32, I64)) =>
                {
                    args[0]
                }
                Some(Op::Size(sym)) if let Some(&Atom::Value(inner)) = sym.as_atom() => inner,
                Some(Op::Extract { tile, at }) if self.is_whole(at, &kernel.ty(*tile).shape) => {
                    *tile
                }
                Some(Op::Broadcast { value, axes, shape }) if axes.len() == shape.len() => *value,
                _ => return value,
            }
        }
    }

    fn is_whole(&self, at: &[Subscript], shape: &[Sym]) -> bool {
        let lengths = Subscript::shape(at);
        let is_equal = |(a, b): (&Sym, &Sym)| {
            let says_so = |(check, _): &(Check, Site)| matches!(check, Check::SameLength(c, d) if (a, b) == (c, d) || (a, b) == (d, c));
            a == b || self.checks.iter().any(says_so)
        };
        at == Subscript::whole(&lengths) && lengths.iter().zip(shape).all(is_equal)
    }

    fn is_result(&self, stored: Value, of: Inst) -> bool {
        let kernel = self.kernel;
        let value = match kernel.definition(self.unwidened(stored)) {
            // Either it is back to the dtype that was widened, or the output's dtype is not taken.
            Some(Op::Map(Elementwise::Cast(to), args)) if *to == kernel.ty(stored).dtype => args[0],
            _ => stored,
        };
        kernel.values[self.unwidened(value)].inst == Some(of)
    }

    /// `src` and `alpha`, if `updates` is their product in a type that the vector unit has.
    fn factors(&self, updates: Value) -> Option<(Value, Number)> {
        let Op::Map(Elementwise::Mul, args) = self.kernel.definition(updates)? else { return None };
        [(args[0], args[1]), (args[1], args[0])].into_iter().find_map(|(src, alpha)| {
            let Op::Broadcast { value, .. } = self.kernel.definition(alpha)? else { return None };
            Some((src, self.number(*value)?))
        })
    }

    fn number(&self, value: Value) -> Option<Number> {
        let (kernel, dtype) = (self.kernel, self.kernel.ty(value).dtype);
        let cast = |scalar| Number::Constant(evaluate(Elementwise::Cast(dtype), &[scalar]));
        match kernel.definition(self.unwidened(value))? {
            Op::Const(scalar) => Some(cast(*scalar)),
            Op::Arg(param) if [VALUES, INDICES].concat().contains(&kernel[*param].ty.dtype) => {
                Some(Number::Argument(*param, kernel[*param].ty.dtype))
            }
            _ => None,
        }
    }

    fn input(&mut self, tensor: Tensor, value: Value, dtypes: &[DType]) -> Option<()> {
        let kernel = self.kernel;
        // A widened `x` would combine or round in the wider type.
        let is_exact = tensor != Tensor::X || !self.is_scattered(value);
        let plain = self.unwidened(value);
        match kernel.definition(plain) {
            Some(Op::Load { tensor: param, at })
                if self.is_whole(at, &kernel[*param].ty.shape)
                    && !kernel[*param].kind.is_writable()
                    && (is_exact || kernel.ty(plain).dtype == kernel.ty(value).dtype) =>
            {
                self.operand(tensor, *param, dtypes)
            }
            _ => None,
        }
    }

    fn is_scattered(&self, value: Value) -> bool {
        let mut ops = self.kernel.insts.values().map(|inst| &inst.op);
        ops.any(|op| matches!(op, Op::Scatter(scatter) if scatter.tile == value))
    }

    fn operand(&mut self, tensor: Tensor, param: Param, dtypes: &[DType]) -> Option<()> {
        let data = &self.kernel[param];
        let (dtype, shape) = (data.ty.dtype, data.ty.shape.clone());
        let elem = Elem::of(dtype).filter(|_| dtypes.contains(&dtype))?;
        let (name, role) = (tensor.name(), if tensor == Tensor::Y { Role::Out } else { Role::In });
        self.operands.push(Operand { tensor, name, param, role, dtype, elem, shape });
        Some(())
    }
}

const VALUES: &[DType] = &[DType::F32, DType::F16, DType::BF16, DType::I32];
const INDICES: &[DType] = &[DType::I32, DType::I64];
