//! Runs statements in order, and assigns.

use super::elaborator::Elaborator;
use super::items::{Item, Tensor};
use super::operators::Addend;
use super::signature;
use crate::diagnostic::Diagnostic;
use crate::ir::{Check, Value};
use crate::syntax::Result;
use crate::syntax::ast::{Arm, BinaryOp, Expr, ExprKind, Function, Stmt, StmtKind};
use tilex_abi::{DType, FaultKind};

/// How a run of statements ends.
pub enum Flow<'m> {
    Continues,
    Returned(Item<'m>),
    /// It has returned the item if the bool is true.
    MayHaveReturned(Value, Item<'m>),
}

impl<'m> Elaborator<'m> {
    /// Runs a function's body in the current frame, and gives what it returns.
    pub fn body(&mut self, function: &'m Function) -> Result<Item<'m>> {
        match self.block(&function.body)? {
            Flow::Returned(item) => Ok(item),
            Flow::Continues | Flow::MayHaveReturned(_, Item::None) => Ok(Item::None),
            Flow::MayHaveReturned(..) => {
                let message = format!("`{}` does not return on every path", function.name.text);
                Err(Diagnostic::new(function.name.site, message)
                    .with_help("end it with a `return`"))
            }
        }
    }

    pub fn block(&mut self, mut statements: &'m [Stmt]) -> Result<Flow<'m>> {
        let returns =
            |arm: &Arm| matches!(arm.body.last(), Some(Stmt { kind: StmtKind::Return(_), .. }));
        while let Some((statement, rest)) = statements.split_first() {
            if let StmtKind::If { arms, otherwise } = &statement.kind
                && otherwise.is_empty()
                && arms.iter().all(returns)
            {
                return self.at(statement.site, |this| this.if_statement(arms, rest));
            }
            match self.at(statement.site, |this| this.statement(statement))? {
                Flow::Continues => statements = rest,
                Flow::MayHaveReturned(flag, item) if !rest.is_empty() => {
                    let side = |this: &mut Self, has_returned| match has_returned {
                        true => Ok(Flow::Returned(item.clone())),
                        false => this.block(rest),
                    };
                    return self.at(statement.site, |this| this.branch(flag, side));
                }
                flow => return Ok(flow),
            }
        }
        Ok(Flow::Continues)
    }

    fn statement(&mut self, statement: &'m Stmt) -> Result<Flow<'m>> {
        match &statement.kind {
            StmtKind::Expr(Expr { kind: ExprKind::Text(_) | ExprKind::Ellipsis, .. }) => {}
            StmtKind::Expr(expr) => drop(self.reference(expr)?),
            StmtKind::Assign { targets, annotation, value } => {
                let mut item = self.expression(value)?;
                if let Some(dtype) = self.declared_dtype(annotation.as_ref())? {
                    let operand = self.operand_of(item)?;
                    let value = self.convert(operand, dtype)?;
                    item = self.pinned(value).into();
                }
                targets.iter().try_for_each(|target| self.assign(target, item.clone()))?;
            }
            StmtKind::Update { target, op, value } => self.update(target, *op, value)?,
            StmtKind::If { arms, otherwise } => return self.if_statement(arms, otherwise),
            StmtKind::For(source) if source.is_parallel => {
                self.at(source.site, |this| this.parallel(source))?;
            }
            StmtKind::For(source) => self.at(source.site, |this| this.range_loop(source))?,
            StmtKind::Assert(condition) => self.assertion(condition)?,
            StmtKind::Return(value) => {
                let item = value.as_ref().map_or(Ok(Item::None), |value| self.expression(value))?;
                if self.is_in_kernel() && !matches!(item, Item::None) {
                    return Err(self
                        .error("a kernel returns nothing")
                        .with_help("store the result in an `Out` parameter: `y[...] = ...`"));
                }
                return Ok(Flow::Returned(item));
            }
        }
        Ok(Flow::Continues)
    }

    /// The dtype that an annotated assignment converts to, if it names one.
    fn declared_dtype(&self, annotation: Option<&Expr>) -> Result<Option<DType>> {
        let Some(head) = annotation.map(signature::head) else { return Ok(None) };
        match head.as_name().map(|name| (name, self.lookup(name))) {
            Some((_, Ok(Item::DType(dtype)))) => Ok(Some(dtype)),
            // Python's own `int` and `float` are what a literal is anyway.
            Some((name, Err(_))) if !matches!(name, "int" | "float") => {
                signature::refuse_foreign_dtype(name, head.site).map(|()| None)
            }
            _ => Ok(None),
        }
    }

    /// The fault reports the two sides of a comparison of integers.
    fn assertion(&mut self, condition: &'m Expr) -> Result<()> {
        let mut details = [0.into(), 0.into(), 0.into()];
        let holds = match &condition.kind {
            ExprKind::Compare(left, rest) if let [(op, right)] = &rest[..] => 'compared: {
                let item = self.expression(left)?;
                if let Some(holds) = self.compare_names(&item, rest)? {
                    break 'compared holds;
                }
                let sides =
                    [self.at(left.site, |this| this.operand_of(item))?, self.operand(right)?];
                if sides.iter().all(|&s| {
                    self.shape(s).is_empty()
                        && self.dtype(s).is_integer()
                        && self.dtype(s) != DType::U64
                }) {
                    let [a, b] = sides.map(|side| self.materialise(side).into());
                    details = [a, b, 1.into()];
                }
                self.at(condition.site, |this| this.compare(*op, sides[0], sides[1]))?
            }
            _ => self.operand(condition)?,
        };
        let holds = self.at(condition.site, |this| this.scalar_truth(holds))?;
        let condition = self.materialise(holds);
        self.check(Check::Holds { condition, fault: FaultKind::Assertion, details });
        Ok(())
    }

    fn assign(&mut self, target: &'m Expr, item: Item<'m>) -> Result<()> {
        self.at(target.site, |this| match (&target.kind, item) {
            (ExprKind::Name(name), item) => this.rebind(name, item),
            (ExprKind::Tuple(targets), Item::Tuple(items)) if targets.len() == items.len() => {
                let mut pairs = targets.iter().zip(items.iter());
                pairs.try_for_each(|(target, item)| this.assign(target, item.clone()))
            }
            (ExprKind::Tuple(targets), item) => {
                let (count, found) = (targets.len(), item.describe());
                Err(this.error(format!("expected a tuple of {count} to unpack, found {found}")))
            }
            (_, item) => {
                let operand = this.operand_of(item)?;
                this.learn_from_store(target, operand)?;
                let place = this.place(target)?;
                this.write(place, operand)
            }
        })
    }

    pub fn rebind(&mut self, name: &'m str, item: Item<'m>) -> Result<()> {
        if self.is_in_kernel() && self.writable_tensor(name).is_some() {
            return Err(self
                .error(format!("this would only rename `{name}`, and store nothing in it"))
                .with_help(format!("write `{name}[...] = ...`, or use another name")));
        }
        self.bind(name, item);
        Ok(())
    }

    pub fn writable_tensor(&self, name: &str) -> Option<&Tensor> {
        match self.frame.get(name) {
            Some(Ok(Item::Tensor(tensor))) if tensor.is_writable => Some(tensor),
            _ => None,
        }
    }

    /// `target op= value`.
    fn update(&mut self, target: &'m Expr, op: BinaryOp, value: &'m Expr) -> Result<()> {
        if let Some(name) = target.as_name()
            && !matches!(self.frame.get(name), Some(Ok(Item::Tensor(_))))
        {
            let (old, value) = (self.operand(target)?, self.operand_for(op, value)?);
            let new = self.contract(op, Addend::Plain(old), value)?;
            return self.rebind(name, new.into());
        }
        if let Some(name) = target.as_name()
            && self.localise(name)
        {
            return self.update(target, op, value);
        }
        let place = self.at(target.site, |this| this.place(target))?;
        let old = self.at(target.site, |this| Ok(this.take(&place.holder, &place.part)))?;
        let value = self.operand_for(op, value)?;
        let new = self.contract(op, Addend::Plain(old.into()), value)?;
        self.write(place, new)
    }

    /// In a helper, turns a read-only tensor that is about to be written into a local copy.
    pub fn localise(&mut self, name: &'m str) -> bool {
        match self.frame.get(name) {
            Some(Ok(item @ Item::Tensor(tensor)))
                if !tensor.is_writable && !self.is_in_kernel() =>
            {
                let copy = self.snapshot(item.clone());
                self.bind(name, copy);
                true
            }
            _ => false,
        }
    }
}
