//! Builds a kernel's buffers, variables and control flow.

use super::expr::Variable;
use super::{
    Buffer, Elem, Expr, Head, Kernel, Node, Statement, Tensor, View, allocate, flags, int,
};
use std::sync::Arc;

#[derive(Default)]
pub struct Builder {
    buffers: Vec<Arc<Buffer>>,
    prologue: Vec<Statement>,
    block: Vec<Statement>,
    /// How many loops are open.
    depth: usize,
    watched: Vec<Tensor>,
}

fn named(name: &str, bound: Option<Expr>, comes_from_ub: bool) -> Expr {
    Node::Variable(Variable { name: name.into(), bound, comes_from_ub, is_mutable: false }).into()
}

impl Builder {
    pub fn kernel(name: &str, build: impl FnOnce(&mut Self)) -> Kernel {
        let mut builder = Self::default();
        build(&mut builder);
        builder.finish(name, int(1))
    }

    /// `sides` is 1 or 2, for the buffers of alternating loops.
    pub fn finish(self, name: &str, sides: Expr) -> Kernel {
        let mut body = [self.prologue, self.block].concat();
        let slots = allocate::allocate(&mut body, &self.buffers);
        let (body, handovers) = flags::derive(body, &slots, &self.watched);
        Kernel { name: name.into(), slots, sides, handovers, body }
    }

    pub fn push(&mut self, statement: Statement) {
        self.block.push(statement);
    }

    pub fn buffer(&mut self, name: &str, elem: Elem, len: impl Into<Expr>) -> View {
        let (number, bytes, depth) = (self.buffers.len(), len.into() * elem.size(), self.depth);
        let alias = Default::default();
        let buffer = Arc::new(Buffer { number, name: name.into(), elem, bytes, depth, alias });
        self.buffers.push(buffer.clone());
        View { buffer, elem, offset: int(0) }
    }

    /// Says that the kernel's copies may touch an element of `tensor` twice, and so need an order.
    pub fn watch(&mut self, tensor: Tensor) {
        self.watched.push(tensor);
    }

    /// This core's number, and how many the launch has.
    pub fn core(&self) -> (Expr, Expr) {
        (named("GetBlockIdx()", None, false), named("GetBlockNum()", None, false))
    }

    /// A scalar argument of the launcher.
    pub fn argument(&self, name: &str) -> Expr {
        named(&format!("t.{name}"), None, false)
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
        let (name, bound) = (name.into(), None);
        Node::Variable(Variable { name, bound, comes_from_ub: false, is_mutable: true }).into()
    }

    pub fn assign(&mut self, target: &Expr, value: impl Into<Expr>) {
        self.push(Statement::Assign { target: target.clone(), value: value.into() });
    }

    /// Says that the loop just built may make no trip. Any other makes at least one.
    pub fn may_be_empty(&mut self) {
        let Some(Statement::Loop { may_be_empty, .. }) = self.block.last_mut() else {
            panic!("the last statement is not a loop")
        };
        *may_be_empty = true;
    }

    /// Gives the loop just built double buffers. It must be in no other such loop.
    pub fn alternate(&mut self) {
        let Some(Statement::Loop { alternates, .. }) = self.block.last_mut() else {
            panic!("the last statement is not a loop")
        };
        *alternates = true;
    }

    /// This core's run of `0..total`, in whole `unit`s. Runs differ by at most one unit.
    pub fn share(&mut self, total: Expr, unit: i64) -> [Expr; 2] {
        self.share_of(self.core(), total, unit)
    }

    /// The same for one of so many runs.
    pub fn share_of(&mut self, (core, cores): (Expr, Expr), total: Expr, unit: i64) -> [Expr; 2] {
        let total = self.define("total", total);
        let units =
            if unit == 1 { total.clone() } else { self.define("units", total.div_up(unit)) };
        let end = &units * (&core + 1) / &cores * unit;
        let begin = self.define("begin", units * core / cores * unit);
        [begin, self.define("end", if unit == 1 { end } else { end.least(total) })]
    }
}

impl Control for Builder {
    fn k(&mut self) -> &mut Builder {
        self
    }
}

/// Control flow, for a builder or for whatever holds one.
pub trait Control: Sized {
    fn k(&mut self) -> &mut Builder;

    fn nested(&mut self, build: impl FnOnce(&mut Self)) -> Vec<Statement> {
        let outer = std::mem::take(&mut self.k().block);
        build(self);
        std::mem::replace(&mut self.k().block, outer)
    }

    /// Builds what runs once, before everything else.
    fn at_start<T>(&mut self, build: impl FnOnce(&mut Self) -> T) -> T {
        let (depth, outer) =
            (std::mem::take(&mut self.k().depth), std::mem::take(&mut self.k().block));
        let made = build(self);
        let k = self.k();
        k.prologue.extend(std::mem::replace(&mut k.block, outer));
        k.depth = depth;
        made
    }

    fn repeat(&mut self, head: Head, build: impl FnOnce(&mut Self)) {
        self.k().depth += 1;
        let body = self.nested(build);
        self.k().depth -= 1;
        self.k().push(Statement::Loop { head, may_be_empty: false, alternates: false, body });
    }

    fn steps(
        &mut self,
        name: &str,
        [start, end, step]: [&Expr; 3],
        build: impl FnOnce(&mut Self, &Expr),
    ) {
        let [start, end, step] = [start, end, step].map(Expr::clone);
        let head = Head::For { name: name.into(), start, end, step };
        self.repeat(head, |k| build(k, &named(name, None, false)));
    }

    fn each(
        &mut self,
        name: &str,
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
    fn backwards(&mut self, name: &str, count: &Expr, build: impl FnOnce(&mut Self, &Expr)) {
        self.steps(name, [&(count - 1), &int(0), &int(-1)], build);
    }

    /// Cuts a range into chunks, and gives each one's start and length under these `names`.
    fn chunks(
        &mut self,
        names: [&str; 2],
        range @ [_, end, step]: [&Expr; 3],
        build: impl FnOnce(&mut Self, &Expr, &Expr),
    ) {
        self.steps(names[0], range, |this, start| {
            let len = this.k().define(names[1], step.least(end - start));
            build(this, start, &len);
        });
    }

    fn repeat_while(&mut self, condition: Expr, build: impl FnOnce(&mut Self)) {
        self.repeat(Head::While(condition), build);
    }

    fn when(&mut self, condition: Expr, build: impl FnOnce(&mut Self)) {
        self.either(condition, build, |_| {});
    }

    fn either(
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
                self.k().push(Statement::If { condition, then, otherwise });
            }
        }
    }

    fn disjoint(&mut self, build: impl FnOnce(&mut Self)) {
        let body = self.nested(build);
        self.k().push(Statement::Disjoint(body));
    }
}
