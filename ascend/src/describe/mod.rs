//! A typed description of one device kernel: buffers, copies, vector instructions and loops.
//!
//! A pattern builds one with no synchronisation in it. [`flags`] derives that from the dependences.

mod builder;
mod expr;
mod flags;
mod instructions;

pub use builder::Builder;
pub use expr::{Expr, Function, Known, Node, Operator, int};

use std::sync::Arc;
use tilex_abi::DType;

pub const BLOCK_BYTES: i64 = 32;
/// The scalar cache's line, which two cores must not both scatter into.
pub const LINE_BYTES: i64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Elem {
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    F16,
    BF16,
    F32,
}

impl Elem {
    pub fn of(dtype: DType) -> Option<Self> {
        Some(match dtype {
            DType::I32 => Self::I32,
            DType::I64 => Self::I64,
            DType::F16 => Self::F16,
            DType::BF16 => Self::BF16,
            DType::F32 => Self::F32,
            _ => return None,
        })
    }

    pub fn size(self) -> i64 {
        match self {
            Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::BF16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 => 8,
        }
    }

    pub fn per_block(self) -> i64 {
        BLOCK_BYTES / self.size()
    }

    pub fn per_line(self) -> i64 {
        LINE_BYTES / self.size()
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32)
    }

    /// The type in which scalar code moves such elements.
    pub fn bits(self) -> Self {
        if self.size() == 2 { Self::U16 } else { Self::U32 }
    }
}

/// What a pointer in GM is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tensor {
    X,
    /// Indices, or the counts of a `repeat`.
    Index,
    Src,
    Y,
    Workspace,
    Status,
}

impl Tensor {
    pub fn name(self) -> &'static str {
        ["x", "index", "src", "y", "workspace", "status"][self as usize]
    }

    pub fn at(self, elem: Elem, offset: impl Into<Expr>) -> Global {
        Global { tensor: self, elem, offset: offset.into() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Global {
    pub tensor: Tensor,
    pub elem: Elem,
    pub offset: Expr,
}

#[derive(Debug, PartialEq)]
pub struct Buffer {
    pub number: usize,
    pub name: &'static str,
    pub elem: Elem,
    pub bytes: Expr,
}

/// A buffer from some element on.
#[derive(Clone, Debug, PartialEq)]
pub struct View {
    pub buffer: Arc<Buffer>,
    pub elem: Elem,
    pub offset: Expr,
}

impl View {
    pub fn from(&self, offset: impl Into<Expr>) -> Self {
        Self { offset: &self.offset + offset, ..self.clone() }
    }

    /// The same bytes as another type.
    pub fn view(&self, elem: Elem) -> Self {
        assert!(self.offset.literal() == Some(0) || elem.size() == self.elem.size());
        Self { elem, ..self.clone() }
    }

    /// One element, for scalar code to read or assign.
    pub fn get(&self, offset: impl Into<Expr>) -> Expr {
        Node::Local(self.from(offset)).into()
    }
}

/// What one copy moves: `rows` pieces of `len` elements. A load pads each with zeros to 32 B.
#[derive(Clone, Debug)]
pub struct Pieces {
    pub len: Expr,
    pub rows: Expr,
    /// Elements from the start of one piece to the next, in GM.
    pub stride: Expr,
    /// The same in UB, where it is more than the padded piece.
    pub pitch: Option<Expr>,
}

impl Pieces {
    pub fn one(len: impl Into<Expr>) -> Self {
        let len = len.into();
        Self { rows: int(1), stride: len.clone(), len, pitch: None }
    }

    pub fn rows(rows: &Expr, len: &Expr, stride: impl Into<Expr>) -> Self {
        Self { len: len.clone(), rows: rows.clone(), stride: stride.into(), pitch: None }
    }

    pub fn pitched(self, pitch: &Expr) -> Self {
        Self { pitch: Some(pitch.clone()), ..self }
    }
}

#[derive(Clone, Debug)]
pub struct Transfer {
    pub is_load: bool,
    pub local: View,
    pub global: Global,
    pub pieces: Pieces,
}

/// Named as the vendor names them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vector {
    Add,
    Sub,
    Mul,
    Div,
    Max,
    Min,
    Or,
    Adds,
    Muls,
    Maxs,
    Mins,
    ShiftRight,
    Duplicate,
    CreateVecIndex,
    Cast(Rounding),
    DataCopy,
    Gather,
    /// For equality.
    Compare,
    Select,
    ReduceMax,
    ReduceMin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    None,
    Nearest,
    Floor,
}

/// The operands are in the vendor's order.
#[derive(Clone, Debug)]
pub struct Instruction {
    pub op: Vector,
    pub to: View,
    pub sources: Vec<View>,
    pub scratch: Option<View>,
    pub scalar: Option<Expr>,
    pub count: Expr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pipe {
    S,
    V,
    Mte2,
    Mte3,
}

#[derive(Clone, Debug)]
pub enum Statement {
    Comment(&'static str),
    Let {
        name: String,
        elem: Elem,
        value: Expr,
        is_mutable: bool,
    },
    Assign {
        target: Expr,
        value: Expr,
    },
    Loop {
        head: Head,
        may_be_empty: bool,
        body: Vec<Statement>,
    },
    If {
        condition: Expr,
        then: Vec<Statement>,
        otherwise: Vec<Statement>,
    },
    /// Work whose parts write disjoint bytes, and so needs no order inside. The model checks that.
    Disjoint(Vec<Statement>),
    Transfer(Transfer),
    Vector(Instruction),
    /// A flag from one pipe to another, or a barrier if they are the same.
    Order {
        from: Pipe,
        to: Pipe,
        guards: &'static str,
    },
}

#[derive(Clone, Debug)]
pub enum Head {
    /// A negative step counts down, and `end` is then the last value.
    For {
        name: &'static str,
        start: Expr,
        end: Expr,
        step: Expr,
    },
    While(Expr),
}

impl Statement {
    pub fn blocks(&self) -> Vec<&Vec<Statement>> {
        match self {
            Self::Loop { body, .. } | Self::Disjoint(body) => vec![body],
            Self::If { then, otherwise, .. } => vec![then, otherwise],
            _ => Vec::new(),
        }
    }

    pub fn walk<'a>(&'a self, visit: &mut dyn FnMut(&'a Statement)) {
        visit(self);
        self.blocks().into_iter().flatten().for_each(|inner| inner.walk(visit));
    }

    /// What the scalar pipe evaluates for the statement itself, apart from its blocks.
    pub fn scalars(&self) -> Vec<&Expr> {
        match self {
            Self::Comment(_) | Self::Disjoint(_) | Self::Order { .. } => Vec::new(),
            Self::Let { value, .. } | Self::If { condition: value, .. } => vec![value],
            Self::Assign { target, value } => vec![target, value],
            Self::Loop { head: Head::While(condition), .. } => vec![condition],
            Self::Loop { head: Head::For { start, end, step, .. }, .. } => vec![start, end, step],
            Self::Transfer(Transfer { local, global, pieces, .. }) => {
                let all =
                    [&local.offset, &global.offset, &pieces.len, &pieces.rows, &pieces.stride];
                all.into_iter().chain(&pieces.pitch).collect()
            }
            Self::Vector(Instruction { to, sources, scalar, count, .. }) => {
                let offsets = sources.iter().chain([to]).map(|view| &view.offset);
                offsets.chain(scalar).chain([count]).collect()
            }
        }
    }
}

#[derive(Debug)]
pub struct Kernel {
    pub name: &'static str,
    pub buffers: Vec<Arc<Buffer>>,
    pub body: Vec<Statement>,
}

impl Kernel {
    pub fn walk<'a>(&'a self, visit: &mut dyn FnMut(&'a Statement)) {
        self.body.iter().for_each(|statement| statement.walk(visit));
    }

    /// The pointers that it takes, in order, each with the type in which it is seen.
    pub fn tensors(&self) -> Vec<(Tensor, Elem)> {
        let mut found = Vec::new();
        self.walk(&mut |statement| {
            if let Statement::Transfer(Transfer { global, .. }) = statement {
                found.push((global.tensor, global.elem));
            }
            for scalar in statement.scalars() {
                scalar.walk(&mut |node| {
                    if let Node::Global(global) = node {
                        found.push((global.tensor, global.elem));
                    }
                });
            }
        });
        found.sort();
        found.dedup();
        assert!(found.windows(2).all(|pair| pair[0].0 != pair[1].0), "one type for each tensor");
        found
    }

    pub fn ub_bytes(&self) -> Expr {
        self.buffers.iter().fold(int(0), |sum, buffer| sum + buffer.bytes.round_up(BLOCK_BYTES))
    }
}
