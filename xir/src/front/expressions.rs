//! Evaluates expressions.

use super::elaborator::Elaborator;
use super::items::{Item, Operand};
use super::operators::Addend;
use crate::diagnostic::Diagnostic;
use crate::elementwise::Elementwise;
use crate::ir::Op;
use crate::ir::Value;
use crate::sym::Sym;
use crate::syntax::ast::{Attribute, BinaryOp, Comparison, Expr, ExprKind, LogicOp};
use crate::syntax::{Result, span};
use tilex_abi::{Number, Scalar};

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
            ExprKind::Chain(first, rest) if joins_tuples(first, rest) => {
                self.joined_tuples(first, rest)?
            }
            ExprKind::Chain(first, rest)
                if let (ExprKind::Tuple(_), [(BinaryOp::Mul, count)]) =
                    (&first.kind, &rest[..]) =>
            {
                self.repeated_tuple(first, count)?
            }
            ExprKind::Chain(first, rest) => self.chain(first, rest)?.into(),
            ExprKind::Compare(first, rest) => {
                let item = self.expression(first)?;
                if let Some(holds) = self.compare_names(&item, rest)? {
                    return Ok(holds.into());
                }
                let first = self.at(first.site, |this| this.operand_of(item))?;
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
            ExprKind::Attribute(base, attribute) => self.attribute(base, *attribute)?,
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

    fn attribute(&mut self, base: &'m Expr, attribute: Attribute) -> Result<Item<'m>> {
        let item = self.reference(base)?;
        let shape = self.at(base.site, |this| this.shape_of(item.clone()))?;
        Ok(match attribute {
            Attribute::Shape => {
                Item::Tuple(shape.iter().map(|length| self.size(length).into()).collect())
            }
            Attribute::Rank => (shape.len() as i64).into(),
            Attribute::Size => self.size(&Sym::product(&shape)).into(),
            Attribute::DType => {
                let operand = self.operand_of(item)?;
                Item::DType(self.dtype(operand))
            }
            Attribute::Transposed => {
                let operand = self.operand_of(item)?;
                self.permute(operand, &Vec::from_iter((0..shape.len()).rev())).into()
            }
        })
    }

    fn joined_tuples(&mut self, first: &'m Expr, rest: &'m [(BinaryOp, Expr)]) -> Result<Item<'m>> {
        let mut items = Vec::new();
        for part in std::iter::once(first).chain(rest.iter().map(|(_, part)| part)) {
            match self.expression(part)? { Item::Tuple(more) => items.extend(more.iter().cloned()),
other => return Err(Diagnostic::new(part.site, format!("expected a tuple to join, found {}", other.describe()))
.with_help("a tuple holds no elements to compute with; for a tile, use `arange`, `full` or `stack`")),
}
        }
        self.tuple(items)
    }

    fn repeated_tuple(&mut self, tuple: &'m Expr, count: &'m Expr) -> Result<Item<'m>> {
        let (Item::Tuple(items), Operand::Weak(Number::Int(count))) =
            (self.expression(tuple)?, self.operand(count)?)
        else {
            return Err(self.error("a tuple can only be repeated a literal number of times"));
        };
        let length = items.len().saturating_mul(count.max(0) as usize);
        self.spend(length.min(1 << 30))?;
        self.tuple(items.iter().cycle().take(length).cloned().collect())
    }

    /// The outcome of `==` or `!=` between two words, two dtypes or two shapes. `None` if `left` is none of those.
    pub fn compare_names(
        &mut self,
        left: &Item<'m>,
        rest: &'m [(Comparison, Expr)],
    ) -> Result<Option<Operand>> {
        let (
            [(op @ (Comparison::Eq | Comparison::Ne), right)],
            Item::Text(_) | Item::DType(_) | Item::Tuple(_),
        ) = (rest, left)
        else {
            return Ok(None);
        };
        let right = self.expression(right)?;
        if std::mem::discriminant(left) != std::mem::discriminant(&right) {
            return Err(self.error(format!(
                "{} cannot be compared with {}",
                left.describe(),
                right.describe()
            )));
        }
        let truth =
            |holds: bool| Ok(Some(Operand::Weak(Number::Bool(holds == (*op == Comparison::Eq)))));
        let (Item::Tuple(left), Item::Tuple(right)) = (left, &right) else {
            return truth(left.is(&right));
        };
        if left.len() != right.len() || left.is_empty() {
            return truth(left.len() == right.len());
        }
        let mut all = self.value(Op::Const(Scalar::bool(true)));
        for pair in left.iter().zip(right.iter()) {
            let mut sides = Vec::new();
            for item in <[_; 2]>::from(pair) {
                let operand = self.operand_of(item.clone())?;
                sides.push(self.integer(operand, "a length")?);
            }
            let is_equal = self.map(Elementwise::Eq, &sides);
            all = self.map(Elementwise::And, &[all, is_equal]);
        }
        Ok(Some(
            if *op == Comparison::Eq { all } else { self.map(Elementwise::Not, &[all]) }.into(),
        ))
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

/// Whether this is a sum with a tuple written out in it, as `x.shape[:-1] + (G, -1)` is.
fn joins_tuples(first: &Expr, rest: &[(BinaryOp, Expr)]) -> bool {
    let is_tuple = |part: &Expr| matches!(part.kind, ExprKind::Tuple(_));
    rest.iter().all(|(op, _)| *op == BinaryOp::Add)
        && (is_tuple(first) || rest.iter().any(|(_, part)| is_tuple(part)))
}
