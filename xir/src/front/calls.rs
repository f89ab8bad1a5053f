//! Calls: matching arguments to parameters, and inlining helpers.

use super::elaborator::Elaborator;
use super::items::Item;
use super::scope::Frame;
use super::signature;
use crate::diagnostic::{Diagnostic, closest};
use crate::ir::ParamKind;
use crate::syntax::ast::{Argument, Expr, ExprKind, Function};
use crate::syntax::{Result, too_deep};
use tilex_abi::limits;

/// How many of the calls that lead to an error are shown, besides the kernel's own.
const CALLS_SHOWN: usize = 3;

impl<'m> Elaborator<'m> {
    pub fn call(&mut self, callee: &'m Expr, arguments: &'m [Argument]) -> Result<Item<'m>> {
        match self.reference(callee)? {
            Item::Function(function) => self.inline(function, arguments),
            Item::Builtin(builtin) => self.builtin(builtin, arguments),
            Item::DType(dtype) => {
                self.match_arguments(dtype.name(), &["x"], |_| true, arguments)?;
                let operand = self.operand(&arguments[0].value)?;
                let value = self.cast(operand, dtype);
                Ok(self.pinned(value).into())
            }
            other => {
                let message = format!("expected a function, found {}", other.describe());
                let help = match callee.as_name() {
                    Some(name) => format!("`{name}` is a variable here; subscripts go in `[...]`"),
                    None => "to multiply, write `*`".into(),
                };
                Err(Diagnostic::new(callee.site, message).with_help(help))
            }
        }
    }

    /// The position among `parameters` of each argument.
    pub fn match_arguments(
        &mut self,
        function: &str,
        parameters: &[&str],
        is_required: impl Fn(usize) -> bool,
        arguments: &[Argument],
    ) -> Result<Vec<usize>> {
        let usage = || format!("it is called as `{function}({})`", parameters.join(", "));
        let (mut positions, mut is_given) = (Vec::new(), vec![false; parameters.len()]);
        self.spend(parameters.len())?;
        for (index, Argument { keyword, value }) in arguments.iter().enumerate() {
            let position = match keyword {
                None if index < parameters.len() => index,
                None => {
                    let message = format!("too many arguments for `{function}`");
                    return Err(Diagnostic::new(value.site, message).with_help(usage()));
                }
                Some(keyword) => {
                    self.spend(parameters.len() / 4)?;
                    let name = &*keyword.text;
                    parameters.iter().position(|&each| each == name).ok_or_else(|| {
                        let help = closest(name, parameters.iter().copied())
                            .map_or_else(usage, |other| format!("did you mean `{other}`?"));
                        let message = format!("`{function}` has no parameter `{name}`");
                        Diagnostic::new(keyword.site, message).with_help(help)
                    })?
                }
            };
            if std::mem::replace(&mut is_given[position], true) {
                let message = format!("`{}` is given twice", parameters[position]);
                return Err(Diagnostic::new(value.site, message));
            }
            positions.push(position);
        }
        match (0..parameters.len()).find(|&each| !is_given[each] && is_required(each)) {
            Some(missing) => Err(self
                .error(format!("`{function}` needs the argument `{}`", parameters[missing]))
                .with_help(usage())),
            None => Ok(positions),
        }
    }

    fn inline(&mut self, function: &'m Function, arguments: &'m [Argument]) -> Result<Item<'m>> {
        let (name, parameters, site) =
            (&function.name.text, &function.parameters, self.builder.site);
        if signature::is_kernel(function) {
            return Err(self
                .error(format!("`{name}` is a kernel, so it cannot be called"))
                .with_help("move the shared code to a helper: a `def` with no `Out` or `InOut`"));
        }
        let names: Vec<&str> = parameters.iter().map(|each| &*each.name.text).collect();
        let is_required = |position: usize| parameters[position].default.is_none();
        let positions = self.match_arguments(name, &names, is_required, arguments)?;
        let mut items = vec![None; parameters.len()];
        for (argument, position) in arguments.iter().zip(positions) {
            items[position] = Some(self.argument(&argument.value)?);
        }

        self.spend(Self::OPERATION + self.callers.len() / 16)?;
        let runs_it =
            |frame: &Frame<'m>| frame.function.is_some_and(|its| std::ptr::eq(its, function));
        if self.callers.iter().chain([&self.frame]).any(runs_it) {
            return Err(self
                .error(format!("`{name}` is recursive"))
                .with_help("helpers are inlined, so write a loop instead"));
        }
        if self.callers.len() == limits::NESTING {
            return Err(too_deep(site, "helper calls go"));
        }
        let fresh = self.call_chains.len() + 1;
        let chain = *self.call_chains.entry((self.frame.call_chain, site)).or_insert(fresh);
        self.callers.push(std::mem::replace(&mut self.frame, Frame::of(function, chain)));
        self.frame.called_at = site;
        let result = self.enter_helper(function, items);
        self.frame = self.callers.pop().expect("the caller waits");
        result.map_err(|error| match error.related.len() < CALLS_SHOWN || self.is_in_kernel() {
            true => error.with_related(site, format!("in this call of `{name}`")),
            false => error,
        })
    }

    fn argument(&mut self, expr: &'m Expr) -> Result<Item<'m>> {
        let mut item = self.reference(expr)?;
        // A scratch tensor stands for a local tile, which a helper cannot change.
        if let Item::Tensor(tensor) = &mut item {
            tensor.is_writable &= self.builder.kernel()[tensor.param].kind != ParamKind::Scratch;
        }
        Ok(item)
    }

    fn enter_helper(
        &mut self,
        function: &'m Function,
        items: Vec<Option<Item<'m>>>,
    ) -> Result<Item<'m>> {
        // Defaults come first, since they must not see the parameters.
        let mut arguments = Vec::new();
        for (parameter, item) in function.parameters.iter().zip(items) {
            arguments.push(match (item, &parameter.default) {
                (Some(item), _) => item,
                (None, default) => self.expression(default.as_ref().expect("it is optional"))?,
            });
        }
        for (parameter, item) in function.parameters.iter().zip(arguments) {
            if let Some(annotation) = &parameter.annotation {
                self.name_parts(annotation, &item);
            }
            self.bind(&parameter.name.text, item);
        }
        self.body(function)
    }

    /// Gives the new names in an annotation such as `T[N]` the dtype and the lengths of `item`.
    fn name_parts(&mut self, annotation: &'m Expr, item: &Item<'m>) {
        let Some(outline) = self.outline(item) else { return };
        let new =
            |this: &Self, expr: &'m Expr| expr.as_name().filter(|name| !this.is_defined(name));
        if let Some(name) = new(self, signature::head(annotation)) {
            self.frame.assign(name, Item::DType(outline.kind.dtype()));
        }
        let ExprKind::Subscript(_, axes) = &annotation.kind else { return };
        for (axis, length) in axes.iter().rev().zip(outline.shape.iter().rev()) {
            let axis = if let ExprKind::Starred(inner) = &axis.kind { inner } else { axis };
            if let Some(name) = new(self, axis) {
                let length = self.size(length);
                self.frame.assign(name, length.into());
            }
        }
    }
}
