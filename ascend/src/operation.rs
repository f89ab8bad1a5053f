//! Finds the one index operation that a kernel must be, or says why this target cannot take it.

use crate::describe::{Elem, Tensor};
use tilex_abi::{DType, Role, Scalar};
use tilex_xir::Diagnostic;
use tilex_xir::analysis::{Pattern, Route, routes};
use tilex_xir::elementwise::{Elementwise, evaluate};
use tilex_xir::ir::{
    Check, Combine, Indices, Inst, Kernel, Op, Param, ParamKind, ReduceKind, Scatter, Site,
    Subscript, Value,
};
use tilex_xir::sym::{Atom, Sym};

const WHAT_IT_TAKES: &str = "it takes one `gather`, `scatter`, `repeat`, `argmax` or `argmin` of \
    whole input tensors, stored to a whole `Out` tensor, as in `y[...] = gather(x, index, axis=1)`; \
    a scatter's `src` may be multiplied by a scalar";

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
    Arg(ReduceKind),
}

#[derive(Clone, Copy, Debug)]
pub enum Number {
    Constant(Scalar),
    /// A scalar parameter, and its declared dtype.
    Argument(Param, DType),
}

#[derive(Debug)]
pub struct Operand {
    pub tensor: Tensor,
    pub param: Param,
    pub dtype: DType,
    pub elem: Elem,
    pub shape: Vec<Sym>,
}

impl Operation {
    pub fn find(kernel: &Kernel) -> Result<Self, Diagnostic> {
        let mut finder = Finder { kernel, operands: Vec::new(), checks: Vec::new() };
        let (route, kind) = finder.operation()?;
        let Finder { mut operands, checks, .. } = finder;
        operands.sort_by_key(|operand| operand.tensor);
        let (reason, site) = (route.reason(kernel), kernel[route.inst].site);
        Ok(Self { pattern: route.pattern, reason, site, axis: route.axis, kind, operands, checks })
    }

    pub fn get(&self, tensor: Tensor) -> Option<&Operand> {
        self.operands.iter().find(|operand| operand.tensor == tensor)
    }

    /// Whether the kernel checks indices, and so has a status word.
    pub fn has_indices(&self) -> bool {
        matches!(self.kind, Kind::Gather | Kind::Scatter { .. })
    }

    /// The scalar parameter that the launcher takes, if any: a factor or a count.
    pub fn scalar_argument(&self) -> Option<(Param, DType)> {
        match self.kind {
            Kind::Scatter { alpha: Some(Number::Argument(param, dtype)), .. }
            | Kind::Repeat { count: Some(Number::Argument(param, dtype)) } => Some((param, dtype)),
            _ => None,
        }
    }
}

impl std::ops::Index<Tensor> for Operation {
    type Output = Operand;

    fn index(&self, tensor: Tensor) -> &Operand {
        self.get(tensor).expect("the pattern has such an operand")
    }
}

type Found<T> = Result<T, Diagnostic>;

fn refuse<T>(site: Site, what: &str) -> Found<T> {
    Err(Diagnostic::new(site, format!("the ascend910b target cannot take {what}"))
        .with_help(WHAT_IT_TAKES))
}

struct Finder<'a> {
    kernel: &'a Kernel,
    operands: Vec<Operand>,
    checks: Vec<(Check, Site)>,
}

impl<'a> Finder<'a> {
    fn operation(&mut self) -> Found<(Route, Kind)> {
        let kernel = self.kernel;
        if let Some(product) = kernel.insts.values().find(|inst| matches!(inst.op, Op::Product(_)))
        {
            return refuse(product.site, "a matrix product");
        }
        let mut stores = Vec::new();
        kernel.walk(kernel.body, &mut |inst| {
            if let Op::Store { tensor, at, value } = &kernel[inst].op {
                stores.push((kernel[inst].site, *tensor, at, *value));
            }
        });
        let outputs = kernel.params.iter().filter(|(_, param)| param.kind.is_writable());
        let outputs: Vec<_> = outputs.collect();
        let route = match (&routes(kernel)[..], &stores[..], &outputs[..]) {
            ([], ..) => {
                let site = stores.first().map_or(outputs[0].1.site, |store| store.0);
                return refuse(site, "a kernel with no index operation");
            }
            ([_, second, ..], ..) => {
                return refuse(kernel[second.inst].site, "more than one index operation");
            }
            (_, [_, second, ..], _) => return refuse(second.0, "a second store"),
            (.., [_, second, ..]) => return refuse(second.1.site, "a second output"),
            (.., [(_, only)]) if only.kind != ParamKind::Tensor(Role::Out) => {
                return refuse(only.site, "a tensor that is updated in place");
            }
            ([only], [], _) => {
                return refuse(kernel[only.inst].site, "a result that is not stored");
            }
            ([only], ..) => only.clone(),
        };
        let (site, y, at, stored) = stores[0];
        let kind = if route.is_in_program {
            self.lookup(&route, y, at, stored)?
        } else {
            self.statements(kernel.body, route.inst)?;
            if *at != Subscript::whole(&kernel[y].ty.shape) {
                return refuse(site, "a store to part of a tensor");
            }
            let kind = self.whole(&route)?;
            self.require_result(stored, route.inst, matches!(kind, Kind::Arg(_)), site)?;
            kind
        };
        let dtypes: &[DType] = match kind {
            Kind::Arg(_) => &[DType::I32, DType::I64],
            _ => &[self.operands[0].dtype],
        };
        self.operand(Tensor::Y, y, dtypes)?;
        Ok((route, kind))
    }

    /// Notes the checks, and refuses control flow. What else is unused cannot fail or be seen.
    fn statements(&mut self, block: tilex_xir::ir::Block, operation: Inst) -> Found<()> {
        let kernel = self.kernel;
        let operands = kernel[operation].op.uses();
        let mut of_data = None;
        for &inst in &kernel[block].insts {
            let site = kernel[inst].site;
            match &kernel[inst].op {
                Op::For { .. } | Op::If { .. } | Op::Parallel { .. } => {
                    return refuse(site, "this loop or branch");
                }
                Op::Check(
                    check @ (Check::Indices(Indices { index: checked, .. })
                    | Check::Counts { counts: checked, .. }),
                ) if operands.contains(checked) => {
                    // An operation whose result is unused still leaves its check.
                    let first = *of_data.get_or_insert(check);
                    if first != check {
                        return refuse(site, "more than one index operation");
                    }
                }
                Op::Check(
                    check @ (Check::NonEmpty(_) | Check::SameLength(..) | Check::Fits { .. }),
                ) if kernel[inst].op.uses().is_empty() => self.checks.push((check.clone(), site)),
                Op::Check(_) => return refuse(site, "this operation"),
                _ => {}
            }
        }
        Ok(())
    }

    fn whole(&mut self, route: &Route) -> Found<Kind> {
        let (kernel, site) = (self.kernel, self.kernel[route.inst].site);
        Ok(match &kernel[route.inst].op {
            &Op::Gather { tile, index, .. } => {
                self.input(Tensor::X, tile, VALUES)?;
                self.input(Tensor::Index, index, INDICES)?;
                Kind::Gather
            }
            &Op::Scatter(Scatter { tile, index, updates, combine, include_self, .. }) => {
                self.input(Tensor::X, tile, VALUES)?;
                self.input(Tensor::Index, index, INDICES)?;
                let dtypes = [kernel.ty(tile).dtype, kernel.ty(updates).dtype];
                let (src, alpha) = self.factors(updates).filter(|_| combine.is_some()).unzip();
                self.input(Tensor::Src, src.unwrap_or(updates), &dtypes)?;
                Kind::Scatter { combine, include_self, alpha }
            }
            &Op::Repeat { tile, counts, .. } => {
                self.input(Tensor::X, tile, VALUES)?;
                let count = self.number(counts);
                if count.is_none() {
                    self.input(Tensor::Index, counts, INDICES)?;
                }
                Kind::Repeat { count }
            }
            Op::Reduce(reduce) => {
                self.input(Tensor::X, reduce.value, VALUES)?;
                Kind::Arg(reduce.kind)
            }
            _ => return refuse(site, "a subscript that is loaded from a tensor here"),
        })
    }

    /// `for r in parallel(R): y[r, :] = table[ids[r], :]`, which is a gather with a shared index.
    fn lookup(&mut self, route: &Route, y: Param, at: &[Subscript], stored: Value) -> Found<Kind> {
        let (kernel, site) = (self.kernel, self.kernel[route.inst].site);
        let refusal =
            || refuse(site, "this inside a loop, other than `y[r, :] = table[ids[r], :]`");
        let mut effects = Vec::new();
        kernel.walk(kernel.body, &mut |inst| {
            let op = &kernel[inst].op;
            if matches!(op, Op::Check(_) | Op::For { .. } | Op::If { .. } | Op::Parallel { .. }) {
                effects.push(op);
            }
        });
        let (
            [Op::Parallel { extents, body }, Op::Check(Check::Index { index, size, .. })],
            Op::Load { tensor: x, at: from },
        ) = (&effects[..], &kernel[route.inst].op)
        else {
            return refusal();
        };
        self.require_result(stored, route.inst, false, site)?;
        let row = Subscript::Point(kernel[*body].params[0].into());
        let (index, rest) = (self.unwidened(*index), Subscript::whole(&kernel[*x].ty.shape[1..]));
        let Some(Op::Load { tensor: ids, at: id }) = kernel.definition(index) else {
            return refusal();
        };
        let shape = [&extents[..], &kernel[*x].ty.shape[1..]].concat();
        let is_lookup = *id == [row.clone()]
            && kernel[*ids].ty.shape == *extents
            && kernel[y].ty.shape == shape
            && *at == [vec![row], rest.clone()].concat()
            && from[1..] == rest
            && ![*x, *ids].contains(&y)
            && *size == kernel[*x].ty.shape[0]
            && self.counts_from_the_end(&from[0], index);
        if !is_lookup {
            return refusal();
        }
        self.operand(Tensor::X, *x, VALUES)?;
        self.operand(Tensor::Index, *ids, INDICES)?;
        Ok(Kind::Gather)
    }

    /// Whether `position` is what the front end makes of the checked subscript `index`.
    fn counts_from_the_end(&self, position: &Subscript, index: Value) -> bool {
        let Subscript::Point(position) = position else { return false };
        let Some(&Atom::Value(position)) = position.as_atom() else { return false };
        matches!(self.kernel.definition(position),
            Some(Op::Map(Elementwise::Select, args)) if self.unwidened(args[2]) == index)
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

    /// A position may also be narrowed, since axes are shorter than 2^31, or keep its axis.
    fn require_result(&self, stored: Value, of: Inst, is_position: bool, site: Site) -> Found<()> {
        let kernel = self.kernel;
        let strip = |value| match kernel.definition(self.unwidened(value)) {
            Some(Op::Broadcast { value, axes, shape })
                if is_position
                    && (0..shape.len()).all(|axis| axes.contains(&axis) || shape[axis].is(1)) =>
            {
                self.unwidened(*value)
            }
            _ => self.unwidened(value),
        };
        let value = match kernel.definition(strip(stored)) {
            // Either it is back to the dtype that was widened, or the output's dtype is refused.
            Some(Op::Map(Elementwise::Cast(to), args)) if *to == kernel.ty(stored).dtype => args[0],
            _ => stored,
        };
        match kernel.values[strip(value)].inst == Some(of) {
            true => Ok(()),
            false => self.refuse_computation(strip(value), site),
        }
    }

    fn refuse_computation<T>(&self, value: Value, otherwise: Site) -> Found<T> {
        let site = self.kernel.values[value].inst.map_or(otherwise, |inst| self.kernel[inst].site);
        refuse(site, "other work around an index operation")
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
            Op::Arg(param) if Elem::of(kernel[*param].ty.dtype).is_some() => {
                Some(Number::Argument(*param, kernel[*param].ty.dtype))
            }
            _ => None,
        }
    }

    fn input(&mut self, tensor: Tensor, value: Value, dtypes: &[DType]) -> Found<()> {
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
            Some(Op::Load { .. }) => {
                let site = kernel[kernel.values[plain].inst.expect("it has a definition")].site;
                refuse(site, "an operand that is not a whole input tensor, in its own dtype")
            }
            _ => self.refuse_computation(plain, Site::default()),
        }
    }

    fn is_scattered(&self, value: Value) -> bool {
        let mut ops = self.kernel.insts.values().map(|inst| &inst.op);
        ops.any(|op| matches!(op, Op::Scatter(scatter) if scatter.tile == value))
    }

    fn operand(&mut self, tensor: Tensor, param: Param, dtypes: &[DType]) -> Found<()> {
        let data = &self.kernel[param];
        let (dtype, shape) = (data.ty.dtype, data.ty.shape.clone());
        let Some(elem) = Elem::of(dtype).filter(|_| dtypes.contains(&dtype)) else {
            let mut names: Vec<_> = dtypes.iter().map(|dtype| dtype.name()).collect();
            names.dedup();
            let message = format!("the ascend910b target cannot take `{}` as {dtype}", data.name);
            return Err(Diagnostic::new(data.site, message)
                .with_help(format!("here it takes {}", names.join(", "))));
        };
        self.operands.push(Operand { tensor, param, dtype, elem, shape });
        Ok(())
    }
}

const VALUES: &[DType] = &[DType::F32, DType::F16, DType::BF16, DType::I32];
const INDICES: &[DType] = &[DType::I32, DType::I64];
