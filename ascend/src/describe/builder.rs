//! Builds a kernel's buffers, variables and control flow.

use super::expr::Variable;
use super::{Buffer, Elem, Expr, Head, Kernel, Node, Statement, View, flags, int};
use std::sync::Arc;

#[derive(Default)]
pub struct Builder {
    buffers: Vec<Arc<Buffer>>,
    block: Vec<Statement>,
}

fn named(name: &str, bound: Option<Expr>, comes_from_ub: bool) -> Expr {
    Node::Variable(Variable { name: name.into(), bound, comes_from_ub }).into()
}

impl Builder {
    pub fn kernel(name: &'static str, build: impl FnOnce(&mut Self)) -> Kernel {
        let mut builder = Self::default();
        build(&mut builder);
        let body = flags::derive(builder.block, &builder.buffers);
        Kernel { name, buffers: builder.buffers, body }
    }

    pub(super) fn push(&mut self, statement: Statement) {
        self.block.push(statement);
    }

    fn nested(&mut self, build: impl FnOnce(&mut Self)) -> Vec<Statement> {
        let outer = std::mem::take(&mut self.block);
        build(self);
        std::mem::replace(&mut self.block, outer)
    }

    pub fn buffer(&mut self, name: &'static str, elem: Elem, len: impl Into<Expr>) -> View {
        let bytes = len.into() * elem.size();
        let buffer = Arc::new(Buffer { number: self.buffers.len(), name, elem, bytes });
        self.buffers.push(buffer.clone());
        View { buffer, elem, offset: int(0) }
    }

    /// This core's number, and how many the launch has.
    pub fn core(&self) -> (Expr, Expr) {
        (named("GetBlockIdx()", None, false), named("GetBlockNum()", None, false))
    }

    /// The factor of a scatter's updates, where it is an argument.
    pub fn alpha(&self) -> Expr {
        named("t.alpha", None, false)
    }

    pub fn comment(&mut self, text: &'static str) {
        self.push(Statement::Comment(text));
    }

    /// A constant integer. One that is a literal or a field needs no name of its own.
    pub fn define(&mut self, name: &str, value: impl Into<Expr>) -> Expr {
        let value = value.into();
        if matches!(value.node(), Node::Int(_) | Node::Known(_)) {
            return value;
        }
        self.define_as(name, Elem::I64, value)
    }

    pub fn define_as(&mut self, name: &str, elem: Elem, value: Expr) -> Expr {
        let variable = named(name, value.upper_bound(), value.comes_from_ub());
        self.push(Statement::Let { name: name.into(), elem, value, is_mutable: false });
        variable
    }

    pub fn variable(&mut self, name: &str, value: impl Into<Expr>) -> Expr {
        self.variable_as(name, Elem::I64, value.into())
    }

    pub fn variable_as(&mut self, name: &str, elem: Elem, value: Expr) -> Expr {
        self.push(Statement::Let { name: name.into(), elem, value, is_mutable: true });
        named(name, None, false)
    }

    pub fn assign(&mut self, target: &Expr, value: impl Into<Expr>) {
        self.push(Statement::Assign { target: target.clone(), value: value.into() });
    }

    fn repeat(&mut self, head: Head, build: impl FnOnce(&mut Self)) {
        let body = self.nested(build);
        self.push(Statement::Loop { head, may_be_empty: false, body });
    }

    /// Says that the loop just built may make no trip. Any other makes at least one.
    pub fn may_be_empty(&mut self) {
        let Some(Statement::Loop { may_be_empty, .. }) = self.block.last_mut() else {
            panic!("the last statement is not a loop")
        };
        *may_be_empty = true;
    }

    pub fn steps(
        &mut self,
        name: &'static str,
        [start, end, step]: [&Expr; 3],
        build: impl FnOnce(&mut Self, &Expr),
    ) {
        let head = Head::For { name, start: start.clone(), end: end.clone(), step: step.clone() };
        self.repeat(head, |k| build(k, &named(name, None, false)));
    }

    pub fn each(
        &mut self,
        name: &'static str,
        start: impl Into<Expr>,
        end: impl Into<Expr>,
        build: impl FnOnce(&mut Self, &Expr),
    ) {
        let (start, end) = (start.into(), end.into());
        if (start.literal(), end.literal()) == (Some(0), Some(1)) {
            return build(self, &start);
        }
        self.steps(name, [&start, &end, &int(1)], build);
    }

    /// From `count - 1` down to 0.
    pub fn backwards(
        &mut self,
        name: &'static str,
        count: &Expr,
        build: impl FnOnce(&mut Self, &Expr),
    ) {
        self.steps(name, [&(count - 1), &int(0), &int(-1)], build);
    }

    /// Cuts a range into chunks, and gives each one's start and length under these `names`.
    pub fn chunks(
        &mut self,
        names: [&'static str; 2],
        range @ [_, end, step]: [&Expr; 3],
        build: impl FnOnce(&mut Self, &Expr, &Expr),
    ) {
        self.steps(names[0], range, |k, start| {
            let len = k.define(names[1], step.least(end - start));
            build(k, start, &len);
        });
    }

    pub fn repeat_while(&mut self, condition: Expr, build: impl FnOnce(&mut Self)) {
        self.repeat(Head::While(condition), build);
    }

    pub fn when(&mut self, condition: Expr, build: impl FnOnce(&mut Self)) {
        self.either(condition, build, |_| {});
    }

    pub fn either(
        &mut self,
        condition: Expr,
        then: impl FnOnce(&mut Self),
        otherwise: impl FnOnce(&mut Self),
    ) {
        match condition.literal() {
            Some(0) => otherwise(self),
            Some(_) => then(self),
            None => {
                let (then, otherwise) = (self.nested(then), self.nested(otherwise));
                self.push(Statement::If { condition, then, otherwise });
            }
        }
    }

    pub fn disjoint(&mut self, build: impl FnOnce(&mut Self)) {
        let body = self.nested(build);
        self.push(Statement::Disjoint(body));
    }
}
