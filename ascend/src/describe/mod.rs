//! A typed description of one device kernel: buffers, copies, vector instructions and loops.
//!
//! A pattern, or the lowering of a plan, builds one with a buffer for each value and no
//! synchronisation. [`allocate`] then lays the buffers out in UB, and [`flags`] orders the pipes.

mod allocate;
mod builder;
mod expr;
mod flags;
mod instructions;
mod statement;

pub use builder::{Builder, Control};
pub use expr::{Expr, Function, Known, Node, Operator, int};
pub use instructions::scalar_for;
pub use statement::{
    Comparison, Extent, Head, Instruction, Pattern, Pieces, Pipe, Rounding, Statement, Transfer,
    Vector,
};

use std::sync::{Arc, OnceLock};
use tilex_abi::DType;

pub const BLOCK_BYTES: i64 = 32;
/// The scalar cache's line, which two cores must not both scatter into.
pub const LINE_BYTES: i64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Elem {
    I8,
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
            DType::I8 => Self::I8,
            DType::U8 | DType::Bool => Self::U8,
            DType::I16 => Self::I16,
            DType::U16 => Self::U16,
            DType::U32 => Self::U32,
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
            Self::I8 | Self::U8 => 1,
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

    /// Whether the vector unit can move single elements of this type.
    pub fn is_movable(self) -> bool {
        [2, 4].contains(&self.size())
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
    /// A parameter of a planned kernel, by its position.
    Argument(u32),
    /// A part of the workspace.
    Scratch(u32),
    Workspace,
    Status,
}

impl Tensor {
    pub fn name(self) -> String {
        match self {
            Self::Argument(number) => format!("tensor{number}"),
            Self::Scratch(number) => format!("scratch{number}"),
            _ => format!("{self:?}").to_lowercase(),
        }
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

#[derive(Debug)]
pub struct Buffer {
    pub number: usize,
    pub name: String,
    pub elem: Elem,
    pub bytes: Expr,
    /// How many loops are around its declaration. Its values outlast no trip of those.
    depth: usize,
    /// Where the allocator has put it, unless it has storage of its own.
    alias: OnceLock<View>,
}

impl PartialEq for Buffer {
    fn eq(&self, other: &Self) -> bool {
        self.number == other.number
    }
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

    /// The same place, in a buffer that has storage of its own.
    pub fn resolved(&self) -> Self {
        match self.buffer.alias.get() {
            Some(alias) => alias.resolved().view(self.elem).from(&self.offset),
            None => self.clone(),
        }
    }

    /// One element, for scalar code to read or assign.
    pub fn get(&self, offset: impl Into<Expr>) -> Expr {
        Node::Local(self.from(offset)).into()
    }
}

/// A buffer with storage of its own.
#[derive(Debug)]
pub struct Slot {
    pub buffer: Arc<Buffer>,
    /// Whether it has two sides, which the trips of alternating loops use in turn.
    pub alternates: bool,
}

#[derive(Debug)]
pub struct Kernel {
    pub name: String,
    pub slots: Vec<Slot>,
    /// How many sides there are: 1 or 2.
    pub sides: Expr,
    /// Each trip of an alternating loop ends by setting these flags, and the next trip on the same
    /// side starts by waiting for them.
    pub handovers: Vec<(Pipe, Pipe)>,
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
        let one = int(1);
        let bytes = |Slot { buffer, alternates }: &Slot| {
            buffer.bytes.round_up(BLOCK_BYTES) * if *alternates { &self.sides } else { &one }
        };
        self.slots.iter().fold(int(0), |sum, slot| sum + bytes(slot))
    }
}
