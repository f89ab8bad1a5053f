//! The syntax tree. Runs of operators and of `elif`s are lists, so that long ones stay shallow.

use crate::ir::Site;
use std::ops::Range;
use tilex_abi::Number;

#[derive(Default)]
pub struct File {
    pub functions: Vec<Function>,
    pub constants: Vec<(Name, Expr)>,
}

#[derive(Clone)]
pub struct Name {
    pub text: String,
    pub site: Site,
}

pub struct Function {
    pub name: Name,
    pub parameters: Vec<Parameter>,
    pub docstring: Option<String>,
    pub body: Vec<Stmt>,
    /// Every assignment to a variable in the body, in source order.
    pub writes: Vec<Write>,
    /// Each `callee(keyword=name)` in the body, as those three words.
    pub passed: Vec<[String; 3]>,
    /// The message of each `assert` that has one, and where its keyword is.
    pub messages: Vec<(Site, String)>,
}

pub struct Parameter {
    pub name: Name,
    pub annotation: Option<Expr>,
    pub default: Option<Expr>,
}

pub struct Write {
    pub name: Name,
    pub kind: WriteKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WriteKind {
    /// `a = ...`
    Rebind,
    /// `a += ...`
    Update,
    /// `a[i] = ...` or `a[i] += ...`
    Part,
}

pub struct Stmt {
    pub kind: StmtKind,
    pub site: Site,
}

pub enum StmtKind {
    Expr(Expr),
    Assign { targets: Vec<Expr>, annotation: Option<Expr>, value: Expr },
    Update { target: Expr, op: BinaryOp, value: Expr },
    If { arms: Vec<Arm>, otherwise: Vec<Stmt> },
    For(Loop),

    Assert(Expr),
    Return(Option<Expr>),
}

/// An `if` or an `elif`.
pub struct Arm {
    pub condition: Expr,
    pub body: Vec<Stmt>,
}

pub struct Loop {
    pub is_parallel: bool,
    pub targets: Vec<Name>,
    pub arguments: Vec<Expr>,
    /// The call to `range` or `parallel`.
    pub site: Site,
    pub body: Vec<Stmt>,
    /// The part of [`Function::writes`] that the body makes.
    pub writes: Range<usize>,
}

pub struct Expr {
    pub kind: ExprKind,
    pub site: Site,
}

/// A tree within the nesting limits can still be thousands of nodes deep.
impl Drop for Expr {
    fn drop(&mut self) {
        let kind = std::mem::replace(&mut self.kind, ExprKind::None);
        super::with_stack(|| drop(kind));
    }
}

pub enum ExprKind {
    Number(Number),
    Name(String),
    Text(String),
    None,
    Ellipsis,
    Tuple(Vec<Expr>),
    /// `*B`, as an entry of a subscript.
    Starred(Box<Expr>),
    /// `start:stop:step`, as an entry of a subscript.
    Slice(Box<[Option<Expr>; 3]>),
    Unary(UnaryOp, Box<Expr>),
    /// Operators of one precedence, applied from the left.
    Chain(Box<Expr>, Vec<(BinaryOp, Expr)>),
    Compare(Box<Expr>, Vec<(Comparison, Expr)>),
    IsNone(Box<Expr>),
    Logic(LogicOp, Vec<Expr>),
    Conditional {
        condition: Box<Expr>,
        then: Box<Expr>,
        otherwise: Box<Expr>,
    },
    Call(Box<Expr>, Vec<Argument>),
    Subscript(Box<Expr>, Vec<Expr>),
    Attribute(Box<Expr>, Attribute),
}

#[derive(Clone, Copy)]
pub enum Attribute {
    Shape,
    Rank,
    Size,
    DType,
    Transposed,
}

impl Attribute {
    pub const NAMED: [(&str, Self); 5] = [
        ("shape", Self::Shape),
        ("ndim", Self::Rank),
        ("size", Self::Size),
        ("dtype", Self::DType),
        ("T", Self::Transposed),
    ];
}

impl Expr {
    pub fn as_name(&self) -> Option<&str> {
        match &self.kind {
            ExprKind::Name(name) => Some(name),
            _ => None,
        }
    }
}

pub struct Argument {
    pub keyword: Option<Name>,
    pub value: Expr,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UnaryOp {
    Plus,
    Minus,
    Invert,
    Not,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LogicOp {
    And,
    Or,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Comparison {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BinaryOp {
    Or,
    Xor,
    And,
    Shl,
    Shr,
    Add,
    Sub,
    Mul,
    Div,
    FloorDiv,
    MatMul,
    Mod,
    Pow,
}

impl BinaryOp {
    pub fn from_symbol(symbol: &str) -> Option<Self> {
        Some(match symbol {
            "|" => Self::Or,
            "^" => Self::Xor,
            "&" => Self::And,
            "<<" => Self::Shl,
            ">>" => Self::Shr,
            "+" => Self::Add,
            "-" => Self::Sub,
            "*" => Self::Mul,
            "/" => Self::Div,
            "//" => Self::FloorDiv,
            "@" => Self::MatMul,
            "%" => Self::Mod,
            "**" => Self::Pow,
            _ => return None,
        })
    }

    /// Higher binds tighter.
    pub fn precedence(self) -> u8 {
        match self {
            Self::Or => 0,
            Self::Xor => 1,
            Self::And => 2,
            Self::Shl | Self::Shr => 3,
            Self::Add | Self::Sub => 4,
            Self::Mul | Self::Div | Self::FloorDiv | Self::MatMul | Self::Mod => 5,
            Self::Pow => 6,
        }
    }
}
