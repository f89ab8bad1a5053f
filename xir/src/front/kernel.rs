//! Elaborates a whole kernel: binds its parameters, runs its body and tidies the result.

use super::defaults::Defaults;
use super::elaborator::Elaborator;
use super::items::{Item, Operand};
use super::repeats::Lengths;
use super::scope::Frame;
use super::{Declaration, Module, signature};
use crate::analysis::{Facts, Independence, independence};
use crate::builder::Builder;
use crate::diagnostic::Diagnostic;
use crate::ir::{Dim, Kernel, Op, Param, ParamData, ParamKind, Type};
use crate::sym::Sym;
use crate::syntax::Result;
use crate::syntax::ast::{Expr, Function};
use crate::transform::tidy;
use cranelift_entity::{EntityRef, PrimaryMap};
use tilex_abi::{Affine, Bindings, DType, DTypeSpec, Number, ParameterKind, Signature, limits};

/// Passes over XIR recurse once for each level of blocks.
const STACK_FOR_PASSES: usize = 4 << 20;

/// The value of an expression outside any function.
pub fn constant(module: &Module, expr: &Expr, work: &mut usize) -> Result<Number> {
    let builder = Builder::new(String::new(), PrimaryMap::new(), PrimaryMap::new());
    let mut elaborator = Elaborator::new(module, builder, Defaults::default(), *work);
    let item = elaborator.expression(expr)?;
    *work = elaborator.work;
    match item {
        Item::Operand(Operand::Weak(number)) => Ok(number),
        _ => Err(Diagnostic::new(expr.site, "this must be a plain number")
            .with_help("write a literal, or arithmetic on literals and earlier constants")),
    }
}

pub fn elaborate(module: &Module, declared: &Declaration, bindings: &Bindings) -> Result<Kernel> {
    let mut defaults = Defaults::new(&declared.signature, bindings);
    let mut work = 0;
    // A bound scalar folds away, and would leave no trace of having served as an index.
    let mut with_open_scalars = bindings.clone();
    for (parameter, bound) in with_open_scalars.parameters.iter_mut().enumerate() {
        bound.take_if(|_| defaults.is_unset(parameter));
    }
    let count_bound = |bindings: &Bindings| bindings.parameters.iter().flatten().count();
    if count_bound(&with_open_scalars) < count_bound(bindings) {
        // Only the dtypes that it chooses matter. The binding may well cure any error.
        let _ = attempts(module, declared, &with_open_scalars, &mut defaults, &mut work);
    }
    let kernel = attempts(module, declared, bindings, &mut defaults, &mut work)?;
    stacker::maybe_grow(STACK_FOR_PASSES, STACK_FOR_PASSES, || {
        let kernel = tidy(&kernel);
        refuse_conflicts(&kernel).map(|()| kernel)
    })
}

/// Elaborates the kernel until `defaults` has no other dtypes to try, and each `repeat` has a length.
fn attempts(
    module: &Module,
    declared: &Declaration,
    bindings: &Bindings,
    defaults: &mut Defaults,
    work: &mut usize,
) -> Result<Kernel> {
    let (function, signature) = (&module.functions[declared.function], &declared.signature);
    let dims = dims(declared, bindings)?;
    let mut lengths = Lengths::default();
    loop {
        let builder = builder(function, signature, &dims, defaults.dtypes())?;
        let mut elaborator = Elaborator::new(module, builder, std::mem::take(defaults), *work);
        elaborator.repeat_lengths = lengths;
        let outcome = elaborator.kernel(function, signature, bindings, &dims);
        (*defaults, *work) = (elaborator.defaults, elaborator.work);
        lengths = elaborator.repeat_lengths;
        let (kernel, settled) = (elaborator.builder.finish(), lengths.settle());
        if settled == Ok(false) {
            defaults.discard_attempt();
        } else if defaults.accept(&kernel, outcome.and(settled.map(drop)))? {
            return Ok(kernel);
        }
    }
}

fn refuse_conflicts(kernel: &Kernel) -> Result<()> {
    let (facts, mut loops) = (Facts::of(kernel), Vec::new());
    kernel.walk(kernel.body, &mut |inst| {
        loops.extend(matches!(kernel[inst].op, Op::Parallel { .. }).then_some(inst));
    });
    for inst in loops {
        let Independence::Conflict { site, other, .. } = independence(kernel, &facts, inst) else {
            continue;
        };
        let error = match site == other {
            true => Diagnostic::new(site, "several programs store to the same elements here"),
            false => Diagnostic::new(site, "this stores to elements that another program uses")
                .with_related(other, "the other program uses them here"),
        };
        return Err(error.with_related(kernel[inst].site, "the programs are made here").with_help(
            "programs are independent: give each its own elements, reduce with `sum` and kin, \
             or use `range` for an ordered loop",
        ));
    }
    Ok(())
}

/// Each dim's value: a constant where it is bound.
fn dims(declared: &Declaration, bindings: &Bindings) -> Result<Vec<Sym>> {
    let value = |(index, bound): (usize, &Option<i64>)| match *bound {
        None => Ok(Dim::new(index).into()),
        Some(size @ 0..=limits::DIM) => Ok(size.into()),
        Some(size) => {
            let (name, bits) = (&declared.signature.dims[index].name, limits::DIM.ilog2());
            let message = format!("`{name}` is {size}, outside the limits of a dim, 0 to 2^{bits}");
            Err(Diagnostic::new(declared.site, message))
        }
    };
    bindings.dims.iter().enumerate().map(value).collect()
}

fn builder(
    function: &Function,
    signature: &Signature,
    dims: &[Sym],
    dtypes: Vec<DType>,
) -> Result<Builder> {
    let mut params = PrimaryMap::new();
    for (parameter, source) in signature.parameters.iter().zip(&function.parameters) {
        let (name, site) = (parameter.name.clone(), source.name.site);
        let dtype = match parameter.dtype {
            DTypeSpec::Fixed(dtype) => dtype,
            DTypeSpec::Variable(index) => dtypes[index],
        };
        let size = |axis: &Affine| {
            let add = |size: Sym, &(dim, times): &(usize, i64)| size + &(&dims[dim] * times);
            let size = axis.terms.iter().fold(axis.constant.into(), add);
            let constant = size.terms().first().filter(|term| term.atoms.is_empty());
            if constant.is_some_and(|term| term.coefficient.abs() > limits::DIM.into()) {
                return Err(signature::too_large(site));
            }
            if let Some(size @ ..0) = size.as_constant() {
                let message =
                    format!("with the dims as bound, `{name}` has an axis of size {size}");
                return Err(Diagnostic::new(site, message));
            }
            Ok(size)
        };
        let (kind, shape) = match &parameter.kind {
            ParameterKind::Scalar { .. } => (ParamKind::Scalar, Vec::new()),
            ParameterKind::Tensor { role, shape } => {
                (ParamKind::Tensor(*role), shape.iter().map(size).collect::<Result<_>>()?)
            }
        };
        params.push(ParamData { name, kind, ty: Type { dtype, shape }, site });
    }
    let names = signature.dims.iter().map(|dim| dim.name.clone()).collect();
    Ok(Builder::new(signature.name.clone(), names, params))
}

impl<'m> Elaborator<'m> {
    fn kernel(
        &mut self,
        function: &'m Function,
        signature: &'m Signature,
        bindings: &Bindings,
        dims: &[Sym],
    ) -> Result<()> {
        self.frame = Frame::of(function, 0);
        self.has_bound_sizes = bindings.dims.iter().any(Option::is_some)
            || bindings.parameters.iter().any(Option::is_some);
        self.builder.site = function.name.site;
        for (name, dtype) in signature.dtype_variables.iter().zip(self.defaults.dtypes()) {
            self.frame.assign(name, Item::DType(dtype));
        }
        for (dim, size) in signature.dims.iter().zip(dims) {
            let size = self.size(size);
            self.frame.assign(&dim.name, size.into());
        }
        for (index, source) in function.parameters.iter().enumerate() {
            let item = self.at(source.name.site, |this| {
                this.spend(Self::OPERATION)?;
                this.parameter(Param::new(index), bindings.parameters[index])
            })?;
            self.frame.assign(&source.name.text, item);
        }
        self.body(function)?;
        self.spend(0)
    }

    fn parameter(&mut self, param: Param, bound: Option<Number>) -> Result<Item<'m>> {
        let ParamData { name, kind, ty, .. } = self.builder.kernel()[param].clone();
        if kind != ParamKind::Scalar {
            return Ok(Item::tensor(param, ty.shape, kind.is_writable()));
        }
        let Some(number) = bound else {
            let value = self.value(Op::Arg(param));
            self.builder.name(value, &name);
            return Ok(value.into());
        };
        match number.to_scalar(ty.dtype) {
            Some(scalar) => Ok(self.value(Op::Const(scalar)).into()),
            None => {
                let message = format!("`{name}` is {number}, which does not fit in {}", ty.dtype);
                Err(self.error(message))
            }
        }
    }
}
