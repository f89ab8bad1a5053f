//! What an expression comes to at compile time.

use super::builtins::Builtin;
use super::elaborator::Elaborator;
use crate::ir::{Op, Param, Subscript, Value};
use crate::sym::Sym;
use crate::syntax::ast::Function;
use crate::syntax::{Result, too_deep};
use std::rc::Rc;
use tilex_abi::{DType, Number, limits};

/// A number or a tile.
#[derive(Clone, Copy)]
pub enum Operand {
    /// A literal, which takes the type that it meets.
    Weak(Number),
    Typed(Value),
    /// An `f32` scalar parameter, or what comes of such and of literals, held as an `f64`. It
    /// promotes as `f32`, but is not rounded on its way to `f64`.
    Precise(Value),
}

#[derive(Clone)]
pub enum Item<'m> {
    Operand(Operand),
    /// A tensor that has not been loaded. A tuple never holds one.
    Tensor(Tensor),
    Tuple(Rc<[Item<'m>]>),
    DType(DType),
    Function(&'m Function),
    Builtin(&'static Builtin),
    /// A word, such as a way for `scatter` to combine.
    Text(&'m str),
    None,
}

#[derive(Clone)]
pub struct Tensor {
    pub param: Param,
    /// Smaller than the parameter's, where a scratch tensor holds a tile of run-time length.
    pub shape: Rc<[Sym]>,
    /// Whether assigning to a subscript stores.
    pub is_writable: bool,
}

impl From<Value> for Operand {
    fn from(value: Value) -> Self {
        Self::Typed(value)
    }
}

impl From<i64> for Operand {
    fn from(value: i64) -> Self {
        Self::Weak(Number::Int(value))
    }
}

impl From<bool> for Operand {
    fn from(value: bool) -> Self {
        Self::Weak(Number::Bool(value))
    }
}

impl<T: Into<Operand>> From<T> for Item<'_> {
    fn from(operand: T) -> Self {
        Self::Operand(operand.into())
    }
}

impl Item<'_> {
    pub fn tensor(param: Param, shape: Vec<Sym>, is_writable: bool) -> Self {
        Self::Tensor(Tensor { param, shape: shape.into(), is_writable })
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Operand(Operand::Weak(_) | Operand::Precise(_)) => "a number".into(),
            Self::Operand(Operand::Typed(_)) => "a number or a tile".into(),
            Self::Tensor(_) => "a tensor".into(),
            Self::Tuple(items) => format!("a tuple of {}", items.len()),
            Self::DType(dtype) => format!("the dtype {dtype}"),
            Self::Function(_) | Self::Builtin(_) => "a function".into(),
            Self::Text(_) => "a string".into(),
            Self::None => "None".into(),
        }
    }

    /// Whether two items that are not tuples are one and the same.
    pub fn is(&self, other: &Self) -> bool {
        use Operand::{Precise, Typed, Weak};
        match (self, other) {
            (Self::Operand(Weak(Number::Float(a))), Self::Operand(Weak(Number::Float(b)))) => {
                a.to_bits() == b.to_bits()
            }
            (Self::Operand(Weak(a)), Self::Operand(Weak(b))) => a == b,
            (Self::Operand(Typed(a)), Self::Operand(Typed(b)))
            | (Self::Operand(Precise(a)), Self::Operand(Precise(b))) => a == b,
            (Self::Tensor(a), Self::Tensor(b)) => a.param == b.param,
            (Self::DType(a), Self::DType(b)) => a == b,
            (Self::Function(a), Self::Function(b)) => std::ptr::eq(*a, *b),
            (Self::Builtin(a), Self::Builtin(b)) => a.name == b.name,
            (Self::Text(a), Self::Text(b)) => a == b,
            (Self::None, Self::None) => true,
            _ => false,
        }
    }

    /// Whether the two are tuples in the same places and of the same lengths.
    pub fn is_arranged_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Tuple(a), Self::Tuple(b)) => {
                a.len() == b.len() && a.iter().zip(b.iter()).all(|(a, b)| a.is_arranged_like(b))
            }
            (Self::Tuple(_), _) | (_, Self::Tuple(_)) => false,
            _ => true,
        }
    }

    /// What it holds at any depth, or itself if it is no tuple.
    pub fn leaves(&self) -> Vec<Self> {
        let mut leaves = Vec::new();
        self.visit(0, &mut |item, _| {
            if !matches!(item, Self::Tuple(_)) {
                leaves.push(item.clone());
            }
        });
        leaves
    }

    /// The same arrangement around other leaves.
    pub fn with_leaves(&self, leaves: &mut dyn Iterator<Item = Self>) -> Self {
        match self {
            Self::Tuple(items) => {
                Self::Tuple(items.iter().map(|item| item.with_leaves(leaves)).collect())
            }
            _ => leaves.next().expect("as many leaves as before"),
        }
    }

    /// How many items it is made of, and how deep they go.
    pub fn measure(&self) -> (usize, usize) {
        let (mut size, mut deepest) = (0, 0);
        self.visit(0, &mut |_, depth| (size, deepest) = (size + 1, deepest.max(depth)));
        (size, deepest)
    }

    fn visit(&self, depth: usize, visit: &mut dyn FnMut(&Self, usize)) {
        visit(self, depth);
        if let Self::Tuple(items) = self {
            items.iter().for_each(|item| item.visit(depth + 1, visit));
        }
    }
}

impl<'m> Elaborator<'m> {
    /// The item as a value of its own: a tensor is loaded.
    pub fn snapshot(&mut self, item: Item<'m>) -> Item<'m> {
        let Item::Tensor(Tensor { param, shape, .. }) = item else { return item };
        self.value(Op::Load { tensor: param, at: Subscript::whole(&shape) }).into()
    }

    pub fn operand_of(&mut self, item: Item<'m>) -> Result<Operand> {
        match self.snapshot(item) {
            Item::Operand(operand) => Ok(operand),
            other => {
                let found = other.describe();
                let error = self.error(format!("expected a number or a tile, found {found}"));
                Err(match other {
                    Item::Tuple(_) => error.with_help("unpack it, as in `a, b = pair`, or make it a tile with `stack`"),
                    Item::None => error.with_help("an optional parameter that was left out is None, and so is what a helper with no `return` gives; test it with `is None`"),
                    Item::Text(_) => error.with_help("a string can only be compared, printed, or given as `reduce=` of `scatter`"),
                    _ => error.with_help("call it on a value"),
                })
            }
        }
    }

    pub fn tuple(&mut self, items: Vec<Item<'m>>) -> Result<Item<'m>> {
        for item in &items {
            let (size, depth) = item.measure();
            self.spend(size)?;
            if depth == limits::NESTING {
                return Err(too_deep(self.builder.site, "tuples go"));
            }
        }
        Ok(Item::Tuple(items.into()))
    }
}
