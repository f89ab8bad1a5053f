//! Scalar expressions. The tiling evaluates them here, and both it and the kernels print them.

use super::{Elem, Global, View};
use std::sync::Arc;

/// An `int64_t` or a `bool`, unless it comes from an element, a cast or a typed variable.
#[derive(Clone, Debug, PartialEq)]
pub struct Expr(Arc<Node>);

#[derive(Debug, PartialEq)]
pub enum Node {
    Int(i64),
    Float(f32),
    /// A value that the host knows before a launch: an argument, or a field of the tiling.
    Known(Known),
    Variable(Variable),
    Binary(Operator, Expr, Expr),
    Select(Expr, Expr, Expr),
    Call(Function, Vec<Expr>),
    Cast(Elem, Expr),
    /// The first element of a view, through a raw pointer.
    Local(View),
    Global(Global),
    /// An entry of one of the tiling's tables.
    Entry(&'static str, Expr),
}

#[derive(Debug, PartialEq)]
pub struct Known {
    /// As C++ spells it.
    pub name: String,
    /// Its place among the values that [`Expr::evaluate`] is given.
    pub slot: usize,
    /// Its value, if the bound dims decide it.
    pub constant: Option<i64>,
}

#[derive(Debug, PartialEq)]
pub struct Variable {
    pub name: String,
    /// See [`Expr::upper_bound`].
    pub bound: Option<Expr>,
    pub comes_from_ub: bool,
    pub is_mutable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    Less,
    AtMost,
    Greater,
    AtLeast,
    Equal,
    Differs,
    And,
    Or,
    BitAnd,
    BitOr,
    BitXor,
}

/// A small function that the emitted file defines, or that the vendor does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Function {
    Least,
    Most,
    DivUp,
    RoundUp,
    RoundDown,
    /// A product that saturates.
    Times,
    /// Whether `0 <= a < b`, for an `a` that fits 32 bits.
    Within,
    /// For a positive divisor.
    FloorDiv,
    /// The language's operations on integers.
    Quotient,
    Modulo,
    Power,
    ShiftUp,
    ShiftDown,
    Random,
    /// Those on floats.
    Maximum,
    Minimum,
    FloatQuotient,
    FloatModulo,
    /// From the bits of a large float, an angle from -pi to pi with the same sine and cosine.
    Wrapped,
    /// The vendor's.
    Sqrt,
    ToFloat,
    ToBfloat16,
}

impl Operator {
    fn apply(self, a: i64, b: i64) -> Option<i64> {
        Some(match self {
            Self::Add => a.checked_add(b)?,
            Self::Sub => a.checked_sub(b)?,
            Self::Mul => a.checked_mul(b)?,
            Self::Div => a.checked_div(b)?,
            Self::Rem => a.checked_rem(b)?,
            Self::Less => (a < b).into(),
            Self::AtMost => (a <= b).into(),
            Self::Greater => (a > b).into(),
            Self::AtLeast => (a >= b).into(),
            Self::Equal => (a == b).into(),
            Self::Differs => (a != b).into(),
            Self::And => (a != 0 && b != 0).into(),
            Self::Or => (a != 0 || b != 0).into(),
            Self::BitAnd => a & b,
            Self::BitOr => a | b,
            Self::BitXor => a ^ b,
        })
    }
}

impl Function {
    fn apply(self, a: i64, b: i64) -> Option<i64> {
        let div_up = || a.checked_add(b - 1)?.checked_div(b);
        match self {
            Self::Least => Some(a.min(b)),
            Self::Most => Some(a.max(b)),
            Self::DivUp => div_up(),
            Self::RoundUp => div_up()?.checked_mul(b),
            Self::RoundDown => Some(a.checked_div(b)? * b),
            Self::Times => Some(a.saturating_mul(b)),
            Self::FloorDiv => a.checked_div_euclid(b),
            _ => None,
        }
    }

    pub fn of_one(self, a: Expr) -> Expr {
        Node::Call(self, vec![a]).into()
    }

    pub fn of(self, a: impl Into<Expr>, b: impl Into<Expr>) -> Expr {
        let (a, b) = (a.into(), b.into());
        match (self, a.literal(), b.literal()) {
            (_, Some(x), Some(y)) if let Some(value) = self.apply(x, y) => value.into(),
            (
                Self::DivUp | Self::RoundUp | Self::RoundDown | Self::Times | Self::FloorDiv,
                _,
                Some(1),
            ) => a,
            (Self::Times, Some(1), _) => b,
            (Self::Least | Self::Most, ..) if a == b => a,
            _ => Node::Call(self, vec![a, b]).into(),
        }
    }
}

macro_rules! methods {
    ($($name:ident => $function:ident),*; $($test:ident => $operator:ident),*) => {
        $(pub fn $name(&self, other: impl Into<Expr>) -> Expr {
            Function::$function.of(self, other)
        })*
        $(pub fn $test(&self, other: impl Into<Expr>) -> Expr {
            Expr::binary(Operator::$operator, self.clone(), other.into())
        })*
    };
}

impl Expr {
    methods!(least => Least, most => Most, div_up => DivUp, round_up => RoundUp,
        round_down => RoundDown, within => Within;
        less => Less, at_most => AtMost, greater => Greater, at_least => AtLeast, equals => Equal,
        differs => Differs, and => And, or => Or, bit_and => BitAnd, bit_or => BitOr,
        bit_xor => BitXor);

    pub fn node(&self) -> &Node {
        &self.0
    }

    /// At least `low`, and otherwise at most `high`.
    pub fn held(&self, low: impl Into<Expr>, high: impl Into<Expr>) -> Expr {
        self.least(high).most(low)
    }

    pub fn select(&self, then: impl Into<Expr>, otherwise: impl Into<Expr>) -> Expr {
        match self.literal() {
            Some(0) => otherwise.into(),
            Some(_) => then.into(),
            None => Node::Select(self.clone(), then.into(), otherwise.into()).into(),
        }
    }

    pub fn cast(&self, elem: Elem) -> Expr {
        Node::Cast(elem, self.clone()).into()
    }

    /// An integer as a float, by way of `int32_t` as the device's compiler wants.
    pub fn to_float(&self) -> Expr {
        self.cast(Elem::I32).cast(Elem::F32)
    }

    pub fn product<'a>(factors: impl IntoIterator<Item = &'a Expr>) -> Expr {
        factors.into_iter().fold(1.into(), |product: Expr, factor| product * factor)
    }

    fn binary(operator: Operator, a: Expr, b: Expr) -> Expr {
        use Operator::*;
        match (operator, a.literal(), b.literal()) {
            (_, Some(x), Some(y)) if let Some(value) = operator.apply(x, y) => value.into(),
            (Add | Sub | Or, _, Some(0)) | (Mul | Div | And, _, Some(1)) => a,
            (Add | Or, Some(0), _) | (Mul | And, Some(1), _) => b,
            (Mul | Div | Rem | And, Some(0), _) | (Mul | And, _, Some(0)) | (Rem, _, Some(1)) => {
                0.into()
            }
            (Or, Some(1), _) | (Or, _, Some(1)) => 1.into(),
            _ => Node::Binary(operator, a, b).into(),
        }
    }

    pub fn literal(&self) -> Option<i64> {
        if let Node::Int(value) = *self.0 { Some(value) } else { None }
    }

    /// Whether it is a name or a literal.
    pub fn is_simple(&self) -> bool {
        matches!(*self.0, Node::Int(_) | Node::Known(_))
            || matches!(&*self.0, Node::Variable(variable) if !variable.is_mutable)
    }

    /// The value, if the bound dims decide it.
    pub fn constant(&self) -> Option<i64> {
        self.compute(&|known| known.constant)
    }

    /// `None` where C++ would overflow or divide by zero, or where only a core knows the value.
    pub fn evaluate(&self, slots: &[i64]) -> Option<i64> {
        self.compute(&|known| Some(slots[known.slot]))
    }

    fn compute(&self, value_of: &impl Fn(&Known) -> Option<i64>) -> Option<i64> {
        match self.node() {
            Node::Int(value) => Some(*value),
            Node::Known(known) => value_of(known),
            Node::Binary(operator, a, b) => match (operator, a.compute(value_of)) {
                (Operator::And, Some(0)) => Some(0),
                (Operator::Or, Some(1)) => Some(1),
                (_, a) => operator.apply(a?, b.compute(value_of)?),
            },
            Node::Select(test, a, b) => {
                if test.compute(value_of)? != 0 { a } else { b }.compute(value_of)
            }
            Node::Call(function, args) => {
                function.apply(args[0].compute(value_of)?, args.get(1)?.compute(value_of)?)
            }
            _ => None,
        }
    }

    /// For a count or a size, whose parts are never negative: a bound that the host can evaluate.
    pub fn upper_bound(&self) -> Option<Expr> {
        if self.is_known() {
            return Some(self.clone());
        }
        match self.node() {
            Node::Variable(variable) => variable.bound.clone(),
            Node::Binary(Operator::Div, a, b) if b.literal().is_some() => {
                Some(a.upper_bound()? / b)
            }
            Node::Binary(Operator::Sub | Operator::Div, a, _) => a.upper_bound(),
            Node::Binary(operator @ (Operator::Add | Operator::Mul), a, b) => {
                Some(Self::binary(*operator, a.upper_bound()?, b.upper_bound()?))
            }
            Node::Select(_, a, b) => Some(a.upper_bound()?.most(b.upper_bound()?)),
            Node::Call(Function::Least, args) => {
                args.iter().filter_map(Self::upper_bound).reduce(|a, b| a.least(b))
            }
            Node::Call(function @ (Function::RoundUp | Function::DivUp), args)
                if args[1].is_known() =>
            {
                Some(function.of(args[0].upper_bound()?, &args[1]))
            }
            _ => None,
        }
    }

    /// `[a, b]` such that this is `a + b * field`, for a field that only sums and products hold.
    pub fn linear_in(&self, field: &Expr) -> [Expr; 2] {
        let mentions = |part: &Expr| part.any(&|node| node == field.node());
        match self.node() {
            _ if !mentions(self) => [self.clone(), int(0)],
            Node::Binary(Operator::Add, a, b) => {
                let ([a0, a1], [b0, b1]) = (a.linear_in(field), b.linear_in(field));
                [a0 + b0, a1 + b1]
            }
            Node::Binary(Operator::Mul, a, b) if !mentions(b) => {
                a.linear_in(field).map(|it| it * b)
            }
            Node::Known(_) => [int(0), int(1)],
            _ => panic!("`{self}` is not linear in `{field}`"),
        }
    }

    /// Whether the host can evaluate it.
    fn is_known(&self) -> bool {
        !self.any(&|node| match node {
            Node::Int(_) | Node::Known(_) | Node::Binary(..) | Node::Select(..) => false,
            Node::Call(function, _) => function.apply(1, 1).is_none(),
            _ => true,
        })
    }

    pub fn comes_from_ub(&self) -> bool {
        self.any(&|node| match node {
            Node::Variable(variable) => variable.comes_from_ub,
            node => matches!(node, Node::Local(_)),
        })
    }

    fn any(&self, test: &dyn Fn(&Node) -> bool) -> bool {
        let mut found = false;
        self.walk(&mut |node| found |= test(node));
        found
    }

    pub fn walk<'a>(&'a self, visit: &mut dyn FnMut(&'a Node)) {
        visit(self.node());
        let parts = match self.node() {
            Node::Int(_) | Node::Float(_) | Node::Known(_) | Node::Variable(_) => vec![],
            Node::Binary(_, a, b) => vec![a, b],
            Node::Select(test, a, b) => vec![test, a, b],
            Node::Call(_, args) => args.iter().collect(),
            Node::Cast(_, part) | Node::Entry(_, part) => vec![part],
            Node::Local(View { offset, .. }) | Node::Global(Global { offset, .. }) => vec![offset],
        };
        parts.into_iter().for_each(|part| part.walk(visit));
    }
}

impl From<Node> for Expr {
    fn from(node: Node) -> Self {
        Self(Arc::new(node))
    }
}

impl From<i64> for Expr {
    fn from(value: i64) -> Self {
        Node::Int(value).into()
    }
}

impl From<f32> for Expr {
    fn from(value: f32) -> Self {
        Node::Float(value).into()
    }
}

impl From<&Expr> for Expr {
    fn from(expr: &Expr) -> Self {
        expr.clone()
    }
}

macro_rules! arithmetic {
    ($($operator:ident $method:ident),*) => {$(
        impl<T: Into<Expr>> std::ops::$operator<T> for Expr {
            type Output = Expr;
            fn $method(self, other: T) -> Expr {
                Expr::binary(Operator::$operator, self, other.into())
            }
        }
        impl<T: Into<Expr>> std::ops::$operator<T> for &Expr {
            type Output = Expr;
            fn $method(self, other: T) -> Expr {
                Expr::binary(Operator::$operator, self.clone(), other.into())
            }
        }
    )*};
}
arithmetic!(Add add, Sub sub, Mul mul, Div div, Rem rem);

/// A literal, where a method needs an expression on its left.
pub fn int(value: i64) -> Expr {
    value.into()
}
