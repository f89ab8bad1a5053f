//! Reads a kernel's signature from its annotations.

use super::{Global, Module, advice, kernel};
use crate::diagnostic::Diagnostic;
use crate::ir::Site;
use crate::syntax::ast::{self, BinaryOp, Expr, ExprKind, Function, UnaryOp};
use crate::syntax::{Result, with_stack};
use rustc_hash::FxHashMap;
use tilex_abi::*;

/// A range proof may try each dim in turn, so their number is capped.
const MOST_DIMS: usize = 256;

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

pub fn read(module: &Module, function: &Function, work: &mut usize) -> Result<Signature> {
    let names = function.parameters.iter().map(|each| (&*each.name.text, Meaning::Parameter));
    let mut reader =
        Reader { module, names: names.collect(), dims: Vec::new(), dtype_variables: Vec::new() };
    let parameters = function.parameters.iter().map(|each| reader.parameter(each, work));
    let parameters = parameters.collect::<Result<_>>()?;
    let Reader { dims, dtype_variables, .. } = reader;
    Ok(Signature { name: function.name.text.clone(), parameters, dims, dtype_variables })
}

#[derive(Clone, Copy)]
enum Meaning {
    Parameter,
    Dim(usize),
    DTypeVariable(usize),
}

struct Reader<'m> {
    module: &'m Module,
    names: FxHashMap<&'m str, Meaning>,
    dims: Vec<DimVariable>,
    dtype_variables: Vec<String>,
}

impl<'m> Reader<'m> {
    fn parameter(&mut self, parameter: &'m ast::Parameter, work: &mut usize) -> Result<Parameter> {
        let name = parameter.name.text.clone();
        let Some(mut ty) = parameter.annotation.as_ref() else {
            let message = format!("the kernel parameter `{name}` needs a type");
            let help =
                format!("write `{name}: f32[N]` for a tensor, or `{name}: f32` for a scalar");
            return Err(Diagnostic::new(parameter.name.site, message).with_help(help));
        };
        let role = role_of(head(ty));
        if role != Role::In {
            ty = match &ty.kind {
                ExprKind::Subscript(_, entries) if entries.len() == 1 => &entries[0],
                _ => return Err(not_a_type(ty.site)),
            };
        }
        let dtype = self.dtype(head(ty))?;
        let kind = match (&ty.kind, role, &parameter.default) {
            (ExprKind::Subscript(_, axes), _, None) => {
                ParameterKind::Tensor { role, shape: self.shape(axes)? }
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
                return Err(Diagnostic::new(default.site, "only a scalar can have a default"));
            }
        };
        Ok(Parameter { name, dtype, kind })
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

    fn shape(&mut self, axes: &'m [Expr]) -> Result<Vec<Affine>> {
        if let [Expr { kind: ExprKind::Tuple(axes), .. }] = axes {
            return self.shape(axes);
        }
        if let Some(extra) = axes.get(limits::RANK) {
            let message = format!("rank {} is past the limit of {}", axes.len(), limits::RANK);
            return Err(Diagnostic::new(extra.site, message)
                .with_help("write `*B` for any number of leading axes"));
        }
        axes.iter().enumerate().map(|(position, axis)| self.axis(position, axis)).collect()
    }

    fn axis(&mut self, position: usize, axis: &'m Expr) -> Result<Affine> {
        if let ExprKind::Starred(starred) = &axis.kind {
            return match starred.as_name() {
                Some(name) if position == 0 => self.dim(name, axis.site, true),
                Some(name) => Err(Diagnostic::new(axis.site, format!("`*{name}` must come first"))
                    .with_help("it stands for the leading axes")),
                None => Err(Diagnostic::new(axis.site, "`*` takes a plain name, as in `*B`")),
            };
        }
        let size = self.affine(axis)?;
        if size.constant < 0 && size.terms.iter().all(|&(_, coefficient)| coefficient < 0) {
            return Err(Diagnostic::new(axis.site, "the size of an axis cannot be negative"));
        }
        Ok(size)
    }

    fn dim(&mut self, name: &'m str, site: Site, is_batch: bool) -> Result<Affine> {
        if DType::from_name(name).is_some() {
            return Err(Diagnostic::new(site, format!("`{name}` is a dtype, not a dim")));
        }
        let index = match *self.names.entry(name).or_insert(Meaning::Dim(self.dims.len())) {
            Meaning::Dim(index) => index,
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
            let help = format!("`*{name}` is always a whole first axis, and always has its star");
            return Err(Diagnostic::new(site, message).with_help(help));
        }
        Ok(Affine { constant: 0, terms: vec![(index, 1)] })
    }

    fn affine(&mut self, expr: &'m Expr) -> Result<Affine> {
        let constant = |constant| Affine { constant, terms: Vec::new() };
        let combine = |a, scale, b| add_scaled(a, scale, b).ok_or_else(|| too_large(expr.site));
        with_stack(|| match &expr.kind {
            ExprKind::Number(Number::Int(value)) => combine(constant(0), 1, constant(*value)),
            ExprKind::Name(name) => match self.module.globals.get(name) {
                Some(Global::Constant(Number::Int(value))) => {
                    combine(constant(0), 1, constant(*value))
                }
                Some(Global::Constant(_)) => Err(not_affine(expr.site)),
                _ => self.dim(name, expr.site, false),
            },
            ExprKind::Unary(UnaryOp::Plus, operand) => self.affine(operand),
            ExprKind::Unary(UnaryOp::Minus, operand) => {
                combine(constant(0), -1, self.affine(operand)?)
            }
            ExprKind::Chain(first, rest) => {
                rest.iter().try_fold(self.affine(first)?, |left, (op, right)| {
                    let right = self.affine(right)?;
                    let known = (left.terms.is_empty(), right.terms.is_empty());
                    match (op, known) {
                        (BinaryOp::Add, _) => combine(left, 1, right),
                        (BinaryOp::Sub, _) => combine(left, -1, right),
                        (BinaryOp::Mul, (true, _)) => combine(constant(0), left.constant, right),
                        (BinaryOp::Mul, (_, true)) => combine(constant(0), right.constant, left),
                        (BinaryOp::FloorDiv, (true, true)) if right.constant > 0 => {
                            Ok(constant(left.constant.div_euclid(right.constant)))
                        }
                        _ => Err(not_affine(expr.site)),
                    }
                })
            }
            _ => Err(not_affine(expr.site)),
        })
    }
}

/// `sum + scale * other`, unless one of its numbers is larger than any dim.
fn add_scaled(mut sum: Affine, scale: i64, other: Affine) -> Option<Affine> {
    let add = |total: &mut i64, part: i64| {
        *total = total.checked_add(part.checked_mul(scale)?)?;
        (-limits::DIM..=limits::DIM).contains(total).then_some(())
    };
    add(&mut sum.constant, other.constant)?;
    for (dim, coefficient) in other.terms {
        let position = sum.terms.partition_point(|&(each, _)| each < dim);
        if sum.terms.get(position).is_none_or(|&(each, _)| each != dim) {
            sum.terms.insert(position, (dim, 0));
        }
        add(&mut sum.terms[position].1, coefficient)?;
    }
    sum.terms.retain(|&(_, coefficient)| coefficient != 0);
    Some(sum)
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

fn not_affine(site: Site) -> Diagnostic {
    Diagnostic::new(site, "the size of an axis must be an integer, a name, or affine in names")
        .with_help("name the smaller part: write `2 * H` and `H` rather than `N` and `N // 2`")
}

fn clash(name: &str, site: Site, first: Meaning, second: &str) -> Diagnostic {
    let first = match first {
        Meaning::Parameter => "a parameter",
        Meaning::Dim(_) => "a dim",
        Meaning::DTypeVariable(_) => "a dtype variable",
    };
    Diagnostic::new(site, format!("`{name}` is both {first} and {second}"))
        .with_help("rename one of them")
}
