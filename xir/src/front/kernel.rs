//! Elaborates a whole kernel: binds its parameters, runs its body and tidies the result.

use super::contraction::Products;
use super::defaults::Defaults;
use super::elaborator::Elaborator;
use super::inference::Inference;
use super::items::{Item, Operand};
use super::repeats::Lengths;
use super::scope::Frame;
use super::template::Literal;
use super::{Declaration, Module, signature};
use crate::analysis::{Facts, Independence, independence};
use crate::builder::Builder;
use crate::diagnostic::Diagnostic;
use crate::ir::{Dim, Kernel, Op, Param, ParamData, ParamKind, Type};
use crate::sym::{PairOp, Sym};
use crate::syntax::Result;
use crate::syntax::ast::{Expr, Function, Name};
use crate::transform::{Constants, remove_dead_code, specialise};
use cranelift_entity::{EntityRef, PrimaryMap};
use tilex_abi::{
    Bindings, Compound, DType, DTypeSpec, Number, ParameterKind, Signature, Size, SizeOp, limits,
};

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
    refuse_bad_dims(declared, &module.functions[declared.function], bindings)?;
    let (kernel, constants) =
        attempts(module, declared, bindings, &mut Inference::default(), &mut 0)?;
    stacker::maybe_grow(STACK_FOR_PASSES, STACK_FOR_PASSES, || {
        let kernel = remove_dead_code(&kernel);
        refuse_conflicts(&kernel)?;
        let mut scalars = bindings.parameters.iter().zip(&constants.scalars).zip(&kernel.params);
        if let Some(((Some(number), _), (_, param))) =
            scalars.find(|((bound, scalar), _)| bound.is_some() && scalar.is_none())
        {
            let (name, dtype) = (&param.name, param.ty.dtype);
            let message = format!("`{name}` is {number}, which does not fit in {dtype}");
            return Err(Diagnostic::new(param.site, message));
        }
        let is_open = constants.dims.iter().all(Option::is_none)
            && constants.scalars.iter().all(Option::is_none);
        Ok(if is_open { kernel } else { specialise(&kernel, &constants) })
    })
}

/// Elaborates the kernel until `defaults` has no other dtypes to try, each `repeat` has a length,
/// and no product that it computes twice contracts. A finding of the `inference` ends that early.
pub fn attempts(
    module: &Module,
    declared: &Declaration,
    bindings: &Bindings,
    inference: &mut Inference,
    work: &mut usize,
) -> Result<(Kernel, Constants)> {
    let (function, signature) = (&module.functions[declared.function], &declared.signature);
    let mut defaults = Defaults::new(signature, bindings);
    let (mut lengths, mut products) = (Lengths::default(), Products::default());
    loop {
        let builder = builder(function, signature, &defaults.dtypes());
        let params = bindings.parameters.iter().zip(builder.kernel().params.values());
        let scalars = params.map(|(bound, param)| (*bound)?.to_scalar(param.ty.dtype)).collect();
        let mut elaborator = Elaborator::new(module, builder, defaults, *work);
        elaborator.inference = std::mem::take(inference);
        elaborator.constants = Constants { dims: bindings.dims.clone(), scalars };
        (elaborator.repeat_lengths, elaborator.products) = (lengths, products);
        let outcome = elaborator.kernel(function, declared);
        let Elaborator { builder, constants, work: spent, .. } = elaborator;
        (defaults, lengths) = (elaborator.defaults, elaborator.repeat_lengths);
        (products, *inference) = (elaborator.products, elaborator.inference);
        if inference.has_finding() {
            *work = spent;
            return outcome.map(|()| (builder.finish(), constants));
        }

        let settled = lengths.settle();
        if settled == Ok(false) {
            defaults.discard_attempt();
        } else if defaults.accept(builder.kernel(), outcome.and(settled.map(drop)))? {
            if products.settle(builder.kernel(), builder.facts()) {
                return Ok((builder.finish(), constants));
            }
            // The same work over again does not count towards the limit.
            continue;
        }
        products.truncate(0);
        *work = spent;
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

/// Bound dims have to be within the limits, and so do the axes that they make.
fn refuse_bad_dims(declared: &Declaration, function: &Function, bindings: &Bindings) -> Result<()> {
    let signature = &declared.signature;
    for (dim, size) in signature.dims.iter().zip(&bindings.dims) {
        if let Some(size) = size.filter(|size| !(0..=limits::DIM).contains(size)) {
            let (name, bits) = (&dim.name, limits::DIM.ilog2());
            let message = format!("`{name}` is {size}, outside the limits of a dim, 0 to 2^{bits}");
            return Err(Diagnostic::new(declared.site, message));
        }
    }
    for (parameter, source) in signature.parameters.iter().zip(sources(function, signature)) {
        let ParameterKind::Tensor { shape, .. } = &parameter.kind else { continue };
        let (name, site) = (&parameter.name, source.site);
        for axis in shape {
            let size =
                size(axis, &|dim| bindings.dims[dim].map_or(Dim::new(dim).into(), Sym::from));
            let constant = size.terms().first().filter(|term| term.atoms.is_empty());
            if constant.is_some_and(|term| term.coefficient.abs() > limits::DIM.into()) {
                return Err(signature::too_large(site));
            }
            if let Some(size @ ..0) = size.as_constant() {
                let message =
                    format!("with the dims as bound, `{name}` has an axis of size {size}");
                return Err(Diagnostic::new(site, message));
            }
        }
    }
    Ok(())
}

fn size(axis: &Size, dim: &dyn Fn(usize) -> Sym) -> Sym {
    let add = |size: Sym, &(index, times): &(usize, i64)| size + &(dim(index) * times);
    let affine = axis.terms.iter().fold(axis.constant.into(), add);
    axis.compounds.iter().fold(affine, |sum, (Compound { op, sides }, times)| {
        let [a, b] = sides.each_ref().map(|side| size(side, dim));
        let part = match op {
            SizeOp::Mul => a * &b,
            SizeOp::Div => Sym::quotient(a, b),
            SizeOp::Min => Sym::pair(PairOp::Min, a, b),
            SizeOp::Max => Sym::pair(PairOp::Max, a, b),
        };
        sum + &(part * *times)
    })
}

/// Where each parameter of `signature` is declared. An instance lacks some of the function's.
fn sources<'m>(function: &'m Function, signature: &Signature) -> impl Iterator<Item = &'m Name> {
    let mut names = function.parameters.iter().map(|each| &each.name);
    signature
        .parameters
        .iter()
        .map(move |each| names.find(|name| name.text == each.name).expect("they keep their order"))
}

fn builder(function: &Function, signature: &Signature, dtypes: &[DType]) -> Builder {
    let mut params = PrimaryMap::new();
    for (index, (parameter, source)) in
        signature.parameters.iter().zip(sources(function, signature)).enumerate()
    {
        let (kind, shape) = match &parameter.kind {
            ParameterKind::Scalar { .. } => (ParamKind::Scalar, Vec::new()),
            ParameterKind::Tensor { role, shape } => {
                let sizes = shape.iter().map(|axis| size(axis, &|dim| Dim::new(dim).into()));
                (ParamKind::Tensor(*role), sizes.collect())
            }
        };
        let ty = Type { dtype: signature.dtype(index, |variable| dtypes[variable]), shape };
        params.push(ParamData { name: parameter.name.clone(), kind, ty, site: source.site });
    }
    let names = signature.dims.iter().map(|dim| dim.name.clone()).collect();
    Builder::new(signature.name.clone(), names, params)
}

impl<'m> Elaborator<'m> {
    fn kernel(&mut self, function: &'m Function, declared: &'m Declaration) -> Result<()> {
        let signature = &declared.signature;
        self.frame = Frame::of(function, 0);
        self.builder.site = function.name.site;
        for (name, dtype) in signature.dtype_variables.iter().zip(self.defaults.dtypes()) {
            self.frame.assign(name, Item::DType(dtype));
        }
        for (index, dim) in signature.dims.iter().enumerate() {
            let size = self.size(&Dim::new(index).into());
            self.frame.assign(&dim.name, size.into());
        }
        for (name, literal) in &declared.literals {
            self.frame.assign(
                name,
                match literal {
                    Literal::Number(number) => Operand::Weak(*number).into(),
                    Literal::Word(word) => Item::Text(word),
                    Literal::Pair(pair) => Item::Tuple(
                        pair.iter().map(|&each| Operand::Weak(Number::Int(each)).into()).collect(),
                    ),
                    Literal::None => Item::None,
                },
            );
        }
        for (index, source) in sources(function, signature).enumerate() {
            let item = self.at(source.site, |this| {
                this.spend(Self::OPERATION)?;
                Ok(this.parameter(Param::new(index), signature.parameters[index].dtype))
            })?;
            self.frame.assign(&source.text, item);
        }
        self.body(function)?;
        self.spend(0)
    }

    fn parameter(&mut self, param: Param, declared: DTypeSpec) -> Item<'m> {
        let ParamData { name, kind, ty, .. } = self.builder.kernel()[param].clone();
        if kind != ParamKind::Scalar {
            return Item::tensor(param, ty.shape, kind.is_writable());
        }
        let value = self.value(Op::Arg(param));
        self.builder.name(value, &name);
        match (declared, ty.dtype) {
            (DTypeSpec::Fixed(DType::F32), DType::F64) => Operand::Precise(value).into(),
            _ => value.into(),
        }
    }
}
