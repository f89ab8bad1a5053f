//! Reads a kernel's signature from its annotations.

use super::builtins::{Builtin, LITERAL_PARAMETERS};
use super::template::{Form, Template};
use super::{Global, Module, advice, kernel};
use crate::diagnostic::Diagnostic;
use crate::ir::Site;
use crate::syntax::ast::{self, BinaryOp, Expr, ExprKind, Function, UnaryOp};
use crate::syntax::{Result, with_stack};
use rustc_hash::FxHashMap;
use tilex_abi::*;

/// A range proof may try each dim in turn, so their number is capped.
const MOST_DIMS: usize = 256;
/// Multiplied out, a size grows with the power of this.
const MOST_COMPOUNDS: usize = 6;

pub fn is_kernel(function: &Function) -> bool {
    let mut annotations = function.parameters.iter().filter_map(|each| each.annotation.as_ref());
    annotations.any(|annotation| role_of(head(annotation)) != Role::In)
}

/// What comes before an annotation's brackets.
pub fn head(annotation: &Expr) -> &Expr {
    match &annotation.kind {
        ExprKind::Subscript(base, _) => base,
        _ => annotation,
    }
}

fn role_of(head: &Expr) -> Role {
    match head.as_name() {
        Some("Out") => Role::Out,
        Some("InOut") => Role::InOut,
        _ => Role::In,
    }
}

pub fn read(module: &Module, function: &Function, work: &mut usize) -> Result<Template> {
    let names = function
        .parameters
        .iter()
        .enumerate()
        .map(|(position, each)| (&*each.name.text, Meaning::Parameter(position)));
    let mut reader = Reader {
        module,
        function,
        names: names.collect(),
        dims: Vec::new(),
        dtype_variables: Vec::new(),
        groups: Vec::new(),
        lengths: Vec::new(),
        compounds: 0,
    };
    let read = function.parameters.iter().map(|each| reader.parameter(each, work));
    let (parameters, mut forms): (Vec<Parameter>, Vec<Form>) = read.collect::<Result<_>>()?;
    let Reader { mut dims, dtype_variables, groups, lengths, .. } = reader;
    for (position, dim, site) in lengths {
        let is_integer =
            matches!(parameters[position].dtype, DTypeSpec::Fixed(dtype) if dtype.is_integer());
        if !is_integer
            || !matches!(forms[position], Form::Plain | Form::Literal)
            || !matches!(parameters[position].kind, ParameterKind::Scalar { .. })
        {
            return Err(clash(&dims[dim].name, site, Meaning::Parameter(position), "a dim"));
        }
        if forms[position] == Form::Plain {
            forms[position] = Form::Length(dim);
        }
    }
    groups.iter().for_each(|&dim| dims[dim].is_batch = false);
    let signature =
        Signature { name: function.name.text.clone(), parameters, dims, dtype_variables };
    let optional = (0..forms.len()).filter(|&at| is_optional(&function.parameters[at])).collect();
    Ok(Template { signature, forms, groups, optional })
}

#[derive(Clone, Copy)]
enum Meaning {
    Parameter(usize),
    Dim(usize),
    DTypeVariable(usize),
}

struct Reader<'m> {
    module: &'m Module,
    function: &'m Function,
    names: FxHashMap<&'m str, Meaning>,
    /// Until the end, every starred one is a batch.
    dims: Vec<DimVariable>,
    dtype_variables: Vec<String>,
    groups: Vec<usize>,
    /// Each parameter that is a dim too, that dim, and where it first is one.
    lengths: Vec<(usize, usize, Site)>,
    /// In the axis at hand.
    compounds: usize,
}

impl<'m> Reader<'m> {
    fn parameter(
        &mut self,
        parameter: &'m ast::Parameter,
        work: &mut usize,
    ) -> Result<(Parameter, Form)> {
        let name = parameter.name.text.clone();
        let Some(mut ty) = parameter.annotation.as_ref() else {
            let message = format!("the kernel parameter `{name}` needs a type");
            let help =
                format!("write `{name}: f32[N]` for a tensor, or `{name}: f32` for a scalar");
            return Err(Diagnostic::new(parameter.name.site, message).with_help(help));
        };
        if ty.as_name() == Some("str") {
            let default = parameter.default.as_ref().map(|default| match &default.kind {
                ExprKind::Text(word) => Ok(word.clone()),
                _ => Err(Diagnostic::new(default.site, "the default of a `str` is a string")),
            });
            let (dtype, kind) =
                (DTypeSpec::Fixed(DType::Bool), ParameterKind::Scalar { default: None });
            return Ok((Parameter { name, dtype, kind }, Form::Word(default.transpose()?)));
        }
        let (role, is_const) = (role_of(head(ty)), head(ty).as_name() == Some("Const"));
        if role != Role::In || is_const {
            ty = match &ty.kind {
                ExprKind::Subscript(_, entries) if entries.len() == 1 => &entries[0],
                _ => return Err(not_a_type(ty.site)),
            };
        }
        let dtype = self.dtype(head(ty))?;
        if is_const && is_pair(ty) {
            let mut integer = |expr: &Expr| match kernel::constant(self.module, expr, work)? {
                Number::Int(value) => Ok(value),
                _ => Err(Diagnostic::new(expr.site, "the default of a pair is one integer or two")),
            };
            let default = match parameter.default.as_ref().map(|default| (default, &default.kind)) {
                None => None,
                Some((_, ExprKind::Tuple(both))) if both.len() == 2 => {
                    Some([integer(&both[0])?, integer(&both[1])?])
                }
                Some((default, _)) => Some([integer(default)?; 2]),
            };
            return Ok((
                Parameter { name, dtype, kind: ParameterKind::Scalar { default: None } },
                Form::Pair(default),
            ));
        }
        let can_be_literal = ty.as_name().is_some()
            && role == Role::In
            && matches!(dtype, DTypeSpec::Fixed(dtype) if !dtype.is_float());
        if is_const && !can_be_literal {
            return Err(Diagnostic::new(ty.site, "only an integer or a bool can be `Const`").with_help("write `Const[i64]`, `Const[i64[2]]` or `Const[bool]`; to compile another scalar in, bind it with `--set`"));
        }
        let mut form = if can_be_literal && (is_const || self.needs_literal(&name)) {
            Form::Literal
        } else {
            Form::Plain
        };
        let default =
            parameter.default.as_ref().filter(|_| !is_optional(parameter) || role != Role::In);
        let kind = match (&ty.kind, role, default) {
            (ExprKind::Subscript(_, axes), _, None) => {
                ParameterKind::Tensor { role, shape: self.shape(axes, &mut form)? }
            }
            (_, Role::Out | Role::InOut, None) => ParameterKind::Tensor { role, shape: Vec::new() },
            (_, Role::In, None) => ParameterKind::Scalar { default: None },
            (ExprKind::Name(_), Role::In, Some(default)) => {
                let value = kernel::constant(self.module, default, work)?;
                if let DTypeSpec::Fixed(dtype) = dtype
                    && value.to_scalar(dtype).is_none()
                {
                    let message = format!("the default {value} does not fit in {dtype}");
                    return Err(Diagnostic::new(default.site, message)
                        .with_help("change the default or the type"));
                }
                ParameterKind::Scalar { default: Some(value) }
            }
            (_, _, Some(default)) => {
                return Err(Diagnostic::new(
                    default.site,
                    "only a scalar can have a default, and only an input can be `None`",
                ));
            }
        };
        Ok((Parameter { name, dtype, kind }, form))
    }

    /// Whether the body gives the parameter `name` straight to a keyword that takes only literals.
    fn needs_literal(&self, name: &str) -> bool {
        let is_builtin = |callee: &str| {
            Builtin::named(callee).is_some()
                && match self.module.globals.get(callee) {
                    Some(&Global::Function(index)) => is_kernel(&self.module.functions[index]),
                    other => other.is_none(),
                }
        };
        self.function.passed.iter().any(|[callee, keyword, passed]| {
            passed == name && LITERAL_PARAMETERS.contains(&keyword.as_str()) && is_builtin(callee)
        })
    }

    fn dtype(&mut self, expr: &'m Expr) -> Result<DTypeSpec> {
        let Some(name) = expr.as_name().filter(|_| role_of(expr) == Role::In) else {
            return Err(not_a_type(expr.site));
        };
        if let Some(dtype) = DType::from_name(name) {
            return Ok(DTypeSpec::Fixed(dtype));
        }
        // As a dtype variable it would quietly be f32.
        refuse_foreign_dtype(name, expr.site)?;
        let fresh = Meaning::DTypeVariable(self.dtype_variables.len());
        match *self.names.entry(name).or_insert(fresh) {
            Meaning::DTypeVariable(index) => {
                if index == self.dtype_variables.len() {
                    self.dtype_variables.push(name.to_owned());
                }
                Ok(DTypeSpec::Variable(index))
            }
            other => Err(clash(name, expr.site, other, "a dtype variable")),
        }
    }

    /// The axes but for a `...`, whose place goes into `form`.
    fn shape(&mut self, axes: &'m [Expr], form: &mut Form) -> Result<Vec<Size>> {
        if let [Expr { kind: ExprKind::Tuple(axes), .. }] = axes {
            return self.shape(axes, form);
        }
        if let Some(extra) = axes.get(limits::RANK) {
            let message = format!("rank {} is past the limit of {}", axes.len(), limits::RANK);
            return Err(Diagnostic::new(extra.site, message)
                .with_help("write `*B` for any number of leading axes"));
        }
        let is_open = |axis: &&Expr| matches!(axis.kind, ExprKind::Ellipsis | ExprKind::Starred(_));
        let mut shape = Vec::new();
        for (position, axis) in axes.iter().enumerate() {
            match &axis.kind {
                ExprKind::Ellipsis if axes.iter().filter(is_open).count() > 1 => {
                    return Err(Diagnostic::new(
                        axis.site,
                        "a shape with `...` can have no other `...` or `*`",
                    )
                    .with_help("name the other axes one by one"));
                }
                ExprKind::Ellipsis => *form = Form::AnyRank(position),
                ExprKind::Starred(starred) => {
                    let name = starred.as_name().ok_or_else(|| {
                        Diagnostic::new(axis.site, "`*` takes a plain name, as in `*B`")
                    })?;
                    let dim = self.dim(name, axis.site, true)?;
                    if (position > 0 || axes.iter().filter(is_open).count() > 1)
                        && !self.groups.contains(&dim)
                    {
                        self.groups.push(dim);
                    }
                    shape.push(Size::dim(dim));
                }
                _ => shape.push(self.axis(axis)?),
            }
        }
        Ok(shape)
    }

    fn axis(&mut self, axis: &'m Expr) -> Result<Size> {
        self.compounds = 0;
        let size = self.size(axis)?;
        if size.constant < 0
            && size.compounds.is_empty()
            && size.terms.iter().all(|&(_, coefficient)| coefficient < 0)
        {
            return Err(Diagnostic::new(axis.site, "the size of an axis cannot be negative"));
        }
        Ok(size)
    }

    fn dim(&mut self, name: &'m str, site: Site, is_batch: bool) -> Result<usize> {
        if DType::from_name(name).is_some() {
            return Err(Diagnostic::new(site, format!("`{name}` is a dtype, not a dim")));
        }
        let meaning = self.names.entry(name).or_insert(Meaning::Dim(self.dims.len()));
        let index = match *meaning {
            Meaning::Dim(index) => index,
            Meaning::Parameter(position) if !is_batch => {
                *meaning = Meaning::Dim(self.dims.len());
                self.lengths.push((position, self.dims.len(), site));
                self.dims.len()
            }
            other => return Err(clash(name, site, other, "a dim")),
        };
        if index == MOST_DIMS {
            let message = format!("this kernel is past the limit of {MOST_DIMS} dims");
            return Err(Diagnostic::new(site, message));
        }
        if index == self.dims.len() {
            self.dims.push(DimVariable { name: name.to_owned(), is_batch });
        }
        if self.dims[index].is_batch != is_batch {
            let message = format!("`{name}` is used both as `*{name}` and as a plain dim");
            let help = format!("`*{name}` is always a whole axis, and always has its star");
            return Err(Diagnostic::new(site, message).with_help(help));
        }
        Ok(index)
    }

    /// The name of the dim that stands for `base[0]` or `base[1]`, until the pair has a value.
    fn half_of_pair(&self, base: &Expr, entries: &[Expr]) -> Option<String> {
        let [Expr { kind: ExprKind::Number(Number::Int(half @ (0 | 1))), .. }] = entries else {
            return None;
        };
        let parameter = self
            .function
            .parameters
            .iter()
            .find(|each| Some(&*each.name.text) == base.as_name())?;
        let ExprKind::Subscript(outer, inner) = &parameter.annotation.as_ref()?.kind else {
            return None;
        };
        (outer.as_name() == Some("Const") && inner.iter().all(is_pair))
            .then(|| format!("{}[{half}]", parameter.name.text))
    }

    fn size(&mut self, expr: &'m Expr) -> Result<Size> {
        let fitting = |size: Option<Size>| size.ok_or_else(|| too_large(expr.site));
        let scaled = |by, size| fitting(Size::default().plus(by, size));
        with_stack(|| {
            match &expr.kind {
ExprKind::Number(Number::Int(value)) => scaled(1, (*value).into()),
ExprKind::Number(Number::Large(_)) => fitting(None),
ExprKind::Name(name) => match self.module.globals.get(name) {
Some(Global::Constant(Number::Int(value))) => scaled(1, (*value).into()),
Some(Global::Constant(_)) => Err(not_a_size(expr.site)),
_ => self.dim(name, expr.site, false).map(Size::dim),
},
ExprKind::Subscript(base, entries) if let Some(name) = self.half_of_pair(base, entries) => {
let known = self.dims.iter().position(|dim| dim.name == name);
Ok(Size::dim(known.unwrap_or_else(|| { self.dims.push(DimVariable { name, is_batch: false }); self.dims.len() - 1 })))
}
ExprKind::Unary(UnaryOp::Plus, operand) => self.size(operand),
ExprKind::Unary(UnaryOp::Minus, operand) => scaled(-1, self.size(operand)?),
ExprKind::Chain(first, rest) => rest.iter().try_fold(self.size(first)?, |left, (op, right)| {
let right = self.size(right)?;
let op = match op {
BinaryOp::Add => return fitting(left.plus(1, right)),
BinaryOp::Sub => return fitting(left.plus(-1, right)),
BinaryOp::Mul => SizeOp::Mul,
BinaryOp::FloorDiv if right.as_constant().is_none_or(|divisor| divisor > 0) => SizeOp::Div,
BinaryOp::FloorDiv => return Err(Diagnostic::new(expr.site, "a size can be divided only by a positive number")),
_ => return Err(not_a_size(expr.site)),
};
let is_affine = left.as_constant().is_some() && op == SizeOp::Mul || right.as_constant().is_some() && (op == SizeOp::Mul || left.as_constant().is_some());
self.compounds += usize::from(!is_affine);
if self.compounds > MOST_COMPOUNDS || !is_affine && [&left, &right].iter().any(|side| side.dims().len() > MOST_COMPOUNDS) {
let message = format!("this size is past the limit of {MOST_COMPOUNDS} products and quotients, of {MOST_COMPOUNDS} dims each");
return Err(Diagnostic::new(expr.site, message).with_help("give the axis a dim of its own"));
}
fitting(Size::combine(op, left, right)) }),
_ => Err(not_a_size(expr.site)),
}
        })
    }
}

pub fn too_large(site: Site) -> Diagnostic {
    let message = format!("this size is past the limit of 2^{} for an axis", limits::DIM.ilog2());
    Diagnostic::new(site, message)
}

/// Refuses what another language or library calls a dtype.
pub fn refuse_foreign_dtype(name: &str, site: Site) -> Result<()> {
    advice::for_dtype(name).map_or(Ok(()), |help| {
        Err(Diagnostic::new(site, format!("`{name}` is not a dtype")).with_help(help))
    })
}

fn not_a_type(site: Site) -> Diagnostic {
    Diagnostic::new(site, "this is not a type")
        .with_help("types look like `f32`, `T[*R, N]`, `Out[f32[N]]` or `InOut[T[2 * H]]`")
}

fn not_a_size(site: Site) -> Diagnostic {
    Diagnostic::new(
        site,
        "the size of an axis must be made of integers and names, with `+`, `-`, `*` and `//`",
    )
    .with_help("give the axis a dim of its own, and `assert` what it has to be")
}

fn clash(name: &str, site: Site, first: Meaning, second: &str) -> Diagnostic {
    let first = match first {
        Meaning::Parameter(_) => "a parameter",
        Meaning::Dim(_) => "a dim",
        Meaning::DTypeVariable(_) => "a dtype variable",
    };
    Diagnostic::new(site, format!("`{name}` is both {first} and {second}"))
        .with_help("rename one of them")
}

fn is_optional(parameter: &ast::Parameter) -> bool {
    parameter.default.as_ref().is_some_and(|default| matches!(default.kind, ExprKind::None))
}

/// Whether this is `i64[2]`.
fn is_pair(ty: &Expr) -> bool {
    matches!(&ty.kind, ExprKind::Subscript(base, axes) if base.as_name() == Some("i64") && matches!(axes[..], [Expr { kind: ExprKind::Number(Number::Int(2)), .. }]))
}
