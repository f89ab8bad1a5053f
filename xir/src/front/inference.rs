//! Works out the signature of an instance of a generic kernel, by running its body until nothing is new.
//!
//! ```text
//! def add(a: T[...], b: T[...], y: Out[T[...]]):      as called: a: T[a_0, a_1], b: T[1, b_1]
//!     y[...] = a + b                                  `+` shows b_1 = a_1, and the store y: T[a_0, a_1]
//! ```

use super::elaborator::Elaborator;
use super::items::{Item, Operand};
use super::signature::too_large;
use super::template::{Axis, Choice, Form, Instance, Literal, Template};
use super::{Declaration, Module, kernel};
use crate::diagnostic::Diagnostic;
use crate::ir::{Op, Param, Site};
use crate::sym::{Atom, PairOp, Sym};
use crate::syntax::Result;
use crate::syntax::ast::{Expr, ExprKind};
use cranelift_entity::EntityRef;
use rustc_hash::FxHashSet;
use std::cell::RefCell;
use tilex_abi::{
    Bindings, Compound, DType, DTypeSpec, DimVariable, Number, Parameter, ParameterKind, Role,
    Signature, Size, SizeOp, limits,
};

/// What one run of the body is to find out, and what it has found.
#[derive(Default)]
pub struct Inference {
    /// By dim: whether it comes from a `...`.
    is_anonymous: Vec<bool>,
    /// The outputs that have no shape yet.
    shapeless: Vec<usize>,
    equalities: Vec<(usize, Size)>,
    /// It ends the run, since the parameters change.
    finding: RefCell<Option<Finding>>,
}

enum Finding {
    /// An output is used as more than the target of a whole store.
    Used(usize),
    /// `None` stands for a length that no dims give.
    Stored { output: usize, shape: Vec<Option<Size>>, dtype: DType },
    /// This scalar decides the length of an output.
    Length(usize),
}

impl Inference {
    pub fn has_finding(&self) -> bool {
        self.finding.borrow().is_some()
    }

    pub fn lacks_a_shape(&self) -> bool {
        !self.shapeless.is_empty()
    }

    pub fn lacks_shape(&self, tensor: Param) -> bool {
        self.shapeless.contains(&tensor.index())
    }

    pub fn ask_for_shape(&self, output: Param, site: Site) -> Diagnostic {
        self.end_run(Finding::Used(output.index()), site)
    }

    fn end_run(&self, finding: Finding, site: Site) -> Diagnostic {
        self.finding.borrow_mut().get_or_insert(finding);
        Diagnostic::new(site, "the shape of this output is not known yet")
    }

    /// Notes that two lengths have to be equal, if `is_certain` to be reached. Says whether either could be.
    pub fn meet(&mut self, a: &Sym, b: &Sym, is_certain: bool) -> bool {
        let (low, high) = if a < b { (a, b) } else { (b, a) };
        for (own, other) in [(high, low), (low, high)] {
            if let Some(Atom::Dim(dim)) = own.as_atom()
                && self.is_anonymous.get(dim.index()) == Some(&true)
                && is_certain
                && !other.dims().contains(dim)
                && let Some(size) = size_of(other)
            {
                self.equalities.push((dim.index(), size));
                return true;
            }
        }
        a.dims()
            .into_iter()
            .chain(b.dims())
            .any(|dim| self.is_anonymous.get(dim.index()) == Some(&true))
    }
}

fn size_of(length: &Sym) -> Option<Size> {
    let factor = |atom: &Atom| match atom {
        Atom::Dim(dim) => Some(Size::dim(dim.index())),
        Atom::Value(_) => None,
        Atom::Pair(op, pair) => {
            let op = match op {
                PairOp::Min => SizeOp::Min,
                PairOp::Max => SizeOp::Max,
                PairOp::Div => SizeOp::Div,
            };
            Size::combine(op, size_of(&pair[0])?, size_of(&pair[1])?)
        }
    };
    length.terms().iter().try_fold(Size::default(), |sum, term| {
        let product = term.atoms.iter().try_fold(Size::from(1), |product, atom| {
            Size::combine(SizeOp::Mul, product, factor(atom)?)
        })?;
        sum.plus(term.coefficient.try_into().ok()?, product)
    })
}

impl<'m> Elaborator<'m> {
    /// Ends the run if `target` is all of an output that has no shape yet.
    pub fn learn_from_store(&mut self, target: &'m Expr, operand: Operand) -> Result<()> {
        let ExprKind::Subscript(base, entries) = &target.kind else { return Ok(()) };
        let Some(Ok(Item::Tensor(tensor))) = base.as_name().and_then(|name| self.frame.get(name))
        else {
            return Ok(());
        };
        let output = tensor.param;
        let is_whole = matches!(entries[..], [Expr { kind: ExprKind::Ellipsis, .. }]);
        if !self.inference.lacks_shape(output) || !is_whole || matches!(operand, Operand::Weak(_)) {
            return Ok(());
        }
        let lengths =
            Vec::from_iter(self.shape(operand).iter().map(|length| self.facts().expand(length)));
        for length in &lengths {
            self.learn_from_length(length)?;
        }
        let (output, shape) = (output.index(), lengths.iter().map(size_of).collect());
        let stored = Finding::Stored { output, shape, dtype: self.dtype(operand) };
        Err(self.inference.end_run(stored, target.site))
    }

    /// Ends the run if `length`, which may decide the shape of an output, is computed from an integer scalar.
    pub fn learn_from_length(&mut self, length: &Sym) -> Result<()> {
        let (kernel, mut pending, mut seen) =
            (self.builder.kernel(), Vec::new(), FxHashSet::default());
        length.for_each_value(&mut |value| pending.push(value));
        while let Some(value) = pending.pop().filter(|_| self.inference.lacks_a_shape()) {
            match kernel.definition(value).filter(|_| seen.insert(value)) {
                Some(Op::Arg(param)) if kernel.ty(value).dtype.is_integer() => {
                    return Err(self
                        .inference
                        .end_run(Finding::Length(param.index()), self.builder.site));
                }
                Some(op @ (Op::Map(..) | Op::Size(_))) => pending.extend(op.uses()),
                _ => {}
            }
        }
        self.spend(seen.len())
    }
}

/// A declaration on its way from generic to ordinary.
struct Draft {
    declared: Declaration,
    /// By parameter: where the `...` of an output with no shape yet stands.
    gaps: Vec<Option<usize>>,
    /// The first input that has a `...`, and where its axes start and how many they are.
    model: Option<(String, usize, usize)>,
    anonymous: Vec<String>,
}

pub(super) fn instantiate(
    module: &Module,
    generic: &Declaration,
    instance: &Instance,
    dtypes: &mut [Option<DType>],
) -> Result<Declaration> {
    let template = generic.template.as_ref().expect("a generic kernel");
    let (mut draft, mut work) = (Draft::new(generic, template, instance)?, 0);
    loop {
        let signature = &draft.declared.signature;
        let shapeless =
            Vec::from_iter((0..draft.gaps.len()).filter(|&each| draft.gaps[each].is_some()));
        if shapeless.is_empty() && draft.anonymous.is_empty() {
            return Ok(draft.finish());
        }
        let is_anonymous =
            signature.dims.iter().map(|dim| draft.anonymous.contains(&dim.name)).collect();
        let mut inference = Inference { is_anonymous, shapeless, ..Inference::default() };
        let mut bindings =
            Bindings { dtype_variables: dtypes.to_vec(), ..Bindings::open(signature) };
        // Until a store decides an output's dtype, it is that of the first input.
        let model = draft
            .model
            .as_ref()
            .and_then(|(name, ..)| signature.parameters.iter().find(|each| each.name == *name));
        for &output in &inference.shapeless {
            if let (DTypeSpec::Variable(own), Some(DTypeSpec::Variable(its))) =
                (signature.parameters[output].dtype, model.map(|model| model.dtype))
            {
                bindings.dtype_variables[own] = dtypes[own].or(dtypes[its]);
            }
        }
        let outcome =
            kernel::attempts(module, &draft.declared, &bindings, &mut inference, &mut work);

        let Inference { shapeless, equalities, finding, .. } = inference;
        let finding = match finding.into_inner() {
            None if equalities.is_empty() => {
                outcome.map(|_| shapeless.first().copied().map(Finding::Used))?
            }
            finding => finding,
        };
        match finding {
            None if equalities.is_empty() => return Ok(draft.finish()),
            None => {}
            Some(Finding::Used(output)) => draft.shape_like_model(output)?,
            Some(Finding::Length(scalar)) => draft.make_dim(scalar),
            Some(Finding::Stored { output, shape, dtype }) => {
                draft.shape_as_stored(output, shape)?;
                if let DTypeSpec::Variable(variable) =
                    draft.declared.signature.parameters[output].dtype
                {
                    dtypes[variable].get_or_insert(dtype);
                }
            }
        }
        draft.unify(equalities).ok_or_else(|| too_large(generic.site))?;
        // The same work over again counts less towards the limit.
        work /= 2;
    }
}

impl Draft {
    fn new(generic: &Declaration, template: &Template, instance: &Instance) -> Result<Self> {
        let signature = Signature { parameters: Vec::new(), ..template.signature.clone() };
        let declared = Declaration { signature, template: None, ..generic.clone() };
        let mut draft = Self { declared, gaps: Vec::new(), model: None, anonymous: Vec::new() };
        for ((parameter, form), choice) in
            template.signature.parameters.iter().zip(&template.forms).zip(instance)
        {
            match (form, choice) {
                (_, Choice::Literal(literal)) => {
                    draft.declared.literals.push((parameter.name.clone(), literal.clone()))
                }
                (Form::Length(_), _) => {}
                _ => {
                    draft.declared.signature.parameters.push(parameter.clone());
                    draft.gaps.push(if let Form::AnyRank(at) = form { Some(*at) } else { None });
                }
            }
            if let (&Form::AnyRank(at), Choice::Axes(axes)) = (form, choice) {
                let position = draft.gaps.len() - 1;
                let size = |(number, axis): (usize, &Axis)| match axis {
                    Axis::Unit => 1.into(),
                    Axis::Any => draft.fresh_dim(position, at + number),
                    Axis::Named(name) => draft.dim(name),
                };
                let sizes = axes.iter().enumerate().map(size).collect();
                draft.fill(position, sizes)?;
                if !matches!(parameter.kind, ParameterKind::Tensor { role: Role::Out, .. }) {
                    draft.model.get_or_insert((parameter.name.clone(), at, axes.len()));
                }
            }
        }
        let dims = &template.signature.dims;
        let sizes = draft.declared.literals.iter().flat_map(|(name, literal)| match *literal {
            Literal::Number(Number::Int(size)) => vec![(name.clone(), size)],
            Literal::Pair([first, second]) => {
                vec![(format!("{name}[0]"), first), (format!("{name}[1]"), second)]
            }
            _ => Vec::new(),
        });
        let mut equalities = Vec::new();
        for (name, size) in sizes {
            let Some(dim) = dims.iter().position(|dim| dim.name == name) else { continue };
            let least = i64::from(
                axes(&mut template.signature.parameters.clone()).any(|axis| divides(dim, axis)),
            );
            if !(least..=limits::DIM).contains(&size) {
                return Err(Diagnostic::new(
                    generic.site,
                    format!("`{name}` is {size}, but it is part of a shape"),
                )
                .with_help(if least == 0 {
                    "it cannot be negative, or past 2^48"
                } else {
                    "give it a value from 1 to 2^48"
                }));
            }
            equalities.push((dim, size.into()));
        }
        // A dim that only absent tensors have goes with them.
        let (mut declared, mut kept) =
            (template.signature.parameters.clone(), draft.declared.signature.parameters.clone());
        let [declared, kept] = [&mut declared, &mut kept]
            .map(|all| Vec::from_iter(axes(all).flat_map(|axis| axis.dims())));
        for dim in (0..dims.len()).filter(|dim| declared.contains(dim) && !kept.contains(dim)) {
            if !template.forms.contains(&Form::Length(dim))
                && equalities.iter().all(|(known, _)| *known != dim)
            {
                equalities.push((dim, 0.into()));
            }
        }
        draft.unify(equalities).ok_or_else(|| too_large(generic.site))?;
        Ok(draft)
    }

    fn dim(&mut self, name: &str) -> Size {
        let dims = &mut self.declared.signature.dims;
        Size::dim(dims.iter().position(|dim| dim.name == name).unwrap_or_else(|| {
            dims.push(DimVariable { name: name.into(), is_batch: false });
            dims.len() - 1
        }))
    }

    /// It is named after its axis, as `x_0` is.
    fn fresh_dim(&mut self, parameter: usize, axis: usize) -> Size {
        let Signature { parameters, dims, .. } = &self.declared.signature;
        let mut name = format!("{}_{axis}", parameters[parameter].name);
        while dims
            .iter()
            .map(|dim| &dim.name)
            .chain(parameters.iter().map(|each| &each.name))
            .any(|taken| *taken == name)
        {
            name.push('_');
        }
        self.anonymous.push(name.clone());
        self.dim(&name)
    }

    fn shape(&mut self, parameter: usize) -> &mut Vec<Size> {
        match &mut self.declared.signature.parameters[parameter].kind {
            ParameterKind::Tensor { shape, .. } => shape,
            ParameterKind::Scalar { .. } => unreachable!("a tensor"),
        }
    }

    fn fill(&mut self, parameter: usize, sizes: Vec<Size>) -> Result<()> {
        let at = self.gaps[parameter].take().expect("a gap");
        self.shape(parameter).splice(at..at, sizes);
        let (rank, name) =
            (self.shape(parameter).len(), &self.declared.signature.parameters[parameter].name);
        match rank <= limits::RANK {
            true => Ok(()),
            false => Err(Diagnostic::new(
                self.declared.site,
                format!("`{name}` would have rank {rank}, past the limit of {}", limits::RANK),
            )),
        }
    }

    fn shape_like_model(&mut self, output: usize) -> Result<()> {
        let parameters = &self.declared.signature.parameters;
        let Some((name, at, count)) = self.model.clone() else {
            let name = &parameters[output].name;
            return Err(Diagnostic::new(
                self.declared.site,
                format!("nothing gives the shape of `{name}`"),
            )
            .with_help(format!(
                "write its axes out, or first store a tile to all of it: `{name}[...] = ...`"
            )));
        };
        let model = parameters.iter().position(|each| each.name == name).expect("a parameter");
        let sizes = self.shape(model)[at..at + count].to_vec();
        self.fill(output, sizes)
    }

    fn shape_as_stored(&mut self, output: usize, stored: Vec<Option<Size>>) -> Result<()> {
        let (at, count) = (
            self.gaps[output].expect("a gap"),
            stored.len().saturating_sub(self.shape(output).len()),
        );
        let sizes = stored
            .into_iter()
            .enumerate()
            .skip(at)
            .take(count)
            .map(|(axis, size)| size.unwrap_or_else(|| self.fresh_dim(output, axis)))
            .collect();
        self.fill(output, sizes)
    }

    fn make_dim(&mut self, scalar: usize) {
        self.gaps.remove(scalar);
        let name = self.declared.signature.parameters.remove(scalar).name;
        self.dim(&name);
    }

    /// Numbers the dims in order of first appearance, as those of an ordinary kernel are.
    fn finish(mut self) -> Declaration {
        let Signature { parameters, dims, .. } = &mut self.declared.signature;
        let mut order = Vec::new();
        for dim in axes(parameters).flat_map(|axis| axis.dims()).chain(0..dims.len()) {
            if !order.contains(&dim) {
                order.push(dim);
            }
        }
        let renumbered =
            |dim| Size::dim(order.iter().position(|&each| each == dim).expect("it has them all"));
        axes(parameters)
            .for_each(|axis| *axis = axis.substitute(&renumbered).expect("no number changes"));
        *dims = order.iter().map(|&dim| dims[dim].clone()).collect();
        self.declared
    }

    /// Replaces dims with the sizes that they equal. Any that an earlier one outdates is found again.
    fn unify(&mut self, equalities: Vec<(usize, Size)>) -> Option<()> {
        let mut taken: Vec<(usize, Size)> = Vec::new();
        for (dim, size) in equalities {
            let clashes = |(other, its): &(usize, Size)| {
                *other == dim || size.dims().contains(other) || its.dims().contains(&dim)
            };
            if !taken.iter().any(clashes) {
                taken.push((dim, size));
            }
        }
        let renumbered =
            |dim: usize| Size::dim(dim - taken.iter().filter(|(gone, _)| *gone < dim).count());
        let replaced = |dim: usize| {
            taken
                .iter()
                .find(|(gone, _)| *gone == dim)
                .map_or(Size::dim(dim), |(_, size)| size.clone())
        };
        let Signature { parameters, dims, .. } = &mut self.declared.signature;
        for axis in axes(parameters) {
            *axis = axis.substitute(&replaced)?.substitute(&renumbered)?;
        }
        let mut numbers = 0..;
        dims.retain(|_| {
            numbers.next().is_some_and(|dim| taken.iter().all(|(gone, _)| *gone != dim))
        });
        self.anonymous.retain(|name| dims.iter().any(|dim| dim.name == *name));
        Some(())
    }
}

fn axes(parameters: &mut [Parameter]) -> impl Iterator<Item = &mut Size> {
    parameters.iter_mut().flat_map(|parameter| match &mut parameter.kind {
        ParameterKind::Tensor { shape, .. } => &mut shape[..],
        ParameterKind::Scalar { .. } => &mut [],
    })
}

/// Whether `dim` has a part in a divisor of `size`.
fn divides(dim: usize, size: &Size) -> bool {
    size.compounds.iter().any(|(Compound { op, sides }, _)| {
        *op == SizeOp::Div && sides[1].dims().contains(&dim)
            || sides.iter().any(|side| divides(dim, side))
    })
}
