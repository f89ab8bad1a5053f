//! Evaluates expressions.

use super::elaborator::Elaborator;
use super::items::{Item, Operand};
use super::operators::Addend;
use crate::ir::Value;
use crate::sym::Sym;
use crate::syntax::ast::{BinaryOp, Comparison, Expr, ExprKind, LogicOp};
use crate::syntax::{Result, span};

impl<'m> Elaborator<'m> {
    /// The item of `expr`. A tensor's bare name stays a reference to it.
    pub fn reference(&mut self, expr: &'m Expr) -> Result<Item<'m>> {
        self.at(expr.site, |this| this.evaluate(expr))
    }

    pub fn expression(&mut self, expr: &'m Expr) -> Result<Item<'m>> {
        self.at(expr.site, |this| {
            let item = this.evaluate(expr)?;
            Ok(this.snapshot(item))
        })
    }

    pub fn operand(&mut self, expr: &'m Expr) -> Result<Operand> {
        self.at(expr.site, |this| {
            let item = this.evaluate(expr)?;
            this.operand_of(item)
        })
    }

    /// `expr` as an `i64` scalar, to serve as `what`.
    pub fn integer_expression(&mut self, expr: &'m Expr, what: &str) -> Result<Value> {
        let operand = self.operand(expr)?;
        self.at(expr.site, |this| this.integer(operand, what))
    }

    /// `expr` as an operand of an addition, which a product written there contracts with.
    pub fn addend(&mut self, expr: &'m Expr) -> Result<Addend> {
        match &expr.kind {
            ExprKind::Chain(first, rest)
                if let Some(((BinaryOp::Mul, last), earlier)) = rest.split_last() =>
            {
                self.at(expr.site, |this| {
                    let (left, right) = (this.chain(first, earlier)?, this.operand(last)?);
                    this.product(left, right)
                })
            }
            _ => self.operand(expr).map(Addend::Plain),
        }
    }

    /// An operand of `op`.
    pub fn operand_for(&mut self, op: BinaryOp, expr: &'m Expr) -> Result<Addend> {
        match op {
            BinaryOp::Add | BinaryOp::Sub => self.addend(expr),
            _ => self.operand(expr).map(Addend::Plain),
        }
    }

    fn evaluate(&mut self, expr: &'m Expr) -> Result<Item<'m>> {
        Ok(match &expr.kind {
            ExprKind::Number(number) => Operand::Weak(*number).into(),
            ExprKind::Name(name) => self.lookup(name)?,
            ExprKind::None => Item::None,
            ExprKind::Tuple(items) => {
                let items =
                    items.iter().map(|item| self.expression(item)).collect::<Result<_>>()?;
                self.tuple(items)?
            }
            ExprKind::Unary(op, operand) => {
                let operand = self.operand(operand)?;
                self.unary(*op, operand)?.into()
            }
            ExprKind::Chain(first, rest) => self.chain(first, rest)?.into(),
            ExprKind::Compare(first, rest) => {
                let first = self.operand(first)?;
                self.comparisons(first, rest)?.into()
            }
            ExprKind::IsNone(tested) => matches!(self.reference(tested)?, Item::None).into(),
            ExprKind::Logic(op, operands) => {
                let mut result = self.operand(&operands[0])?;
                for next in &operands[1..] {
                    result = self.logic(*op, result, |this| this.operand(next))?;
                }
                result.into()
            }
            ExprKind::Conditional { condition, then, otherwise } => {
                self.conditional_expression(condition, [then, otherwise])?
            }
            ExprKind::Call(callee, arguments) => self.call(callee, arguments)?,
            ExprKind::Subscript(base, entries) => self.read(base, entries)?,
            ExprKind::Shape(base) => {
                let item = self.reference(base)?;
                let shape = self.shape_of(item)?;
                Item::Tuple(shape.iter().map(|length| self.size(length).into()).collect())
            }
            ExprKind::DType(base) => {
                let operand = self.operand(base)?;
                Item::DType(self.dtype(operand))
            }
            ExprKind::Text(text) => Item::Text(text),
            ExprKind::Ellipsis | ExprKind::Slice(_) => {
                return Err(self.error("this can only stand in a subscript of a tensor or a tile"));
            }
            ExprKind::Starred(_) => {
                return Err(self
                    .error("`*` marks leading axes only in a parameter's type")
                    .with_help("in the body they are one axis: drop the star"));
            }
        })
    }

    /// The shape of a tensor, a tile or a number.
    pub fn shape_of(&mut self, item: Item<'m>) -> Result<Vec<Sym>> {
        if let Item::Tensor(tensor) = item {
            return Ok(tensor.shape.to_vec());
        }
        let operand = self.operand_of(item)?;
        Ok(self.shape(operand).to_vec())
    }

    fn chain(&mut self, first: &'m Expr, rest: &'m [(BinaryOp, Expr)]) -> Result<Operand> {
        let Some(&(first_op, _)) = rest.first() else { return self.operand(first) };
        let mut left = self.operand_for(first_op, first)?;
        for (op, next) in rest {
            let right = self.operand_for(*op, next)?;
            let site = span(first.site, next.site);
            left = Addend::Plain(self.at(site, |this| this.contract(*op, left, right))?);
        }
        self.round(left)
    }

    /// `left < a < b` is `left < a and a < b`, with `a` evaluated once.
    fn comparisons(&mut self, left: Operand, rest: &'m [(Comparison, Expr)]) -> Result<Operand> {
        let ((op, right), rest) = rest.split_first().expect("a comparison has two sides");
        let right = self.operand(right)?;
        let result = self.compare(*op, left, right)?;
        if rest.is_empty() {
            return Ok(result);
        }
        let site = self.builder.site;
        self.logic(LogicOp::And, result, |this| this.at(site, |this| this.comparisons(right, rest)))
    }
}
