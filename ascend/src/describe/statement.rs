//! What a device kernel is made of.

use super::{Elem, Expr, Global, Node, Tensor, View, int};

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

impl Transfer {
    pub fn pipe(&self) -> Pipe {
        if self.is_load { Pipe::Mte2 } else { Pipe::Mte3 }
    }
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
    And,
    Or,
    Not,
    Abs,
    Sqrt,
    Exp,
    Ln,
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
    /// Keeps the lanes of a fixed pattern, and closes the gaps. Its `mask` may pass 64.
    GatherMask(Pattern),
    /// Spreads each value over a block.
    Brcb,
    /// With a scalar operand, this is `CompareScalar`.
    Compare(Comparison),
    Select,
    BlockReduceSum,
    BlockReduceMax,
    BlockReduceMin,
}

/// Every `step`th lane, from `first` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pattern {
    step: i64,
    first: i64,
}

impl Pattern {
    pub const ALL: Self = Self { step: 1, first: 0 };

    /// If the chip has it.
    pub fn new(step: i64, first: i64) -> Option<Self> {
        ([1, 2, 4].contains(&step) && (0..step).contains(&first)).then_some(Self { step, first })
    }

    /// The vendor's.
    pub fn number(self) -> i64 {
        if self == Self::ALL { 7 } else { self.step - 1 + self.first }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    None,
    Nearest,
    Floor,
    Ceil,
    Trunc,
}

/// Each is false of a NaN, `Ne` too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Lt,
    Le,
    Gt,
    Ge,
    Eq,
    Ne,
}

/// The lanes that an instruction takes.
#[derive(Clone, Debug)]
pub enum Extent {
    Count(Expr),
    /// So many times, the first `mask` of 64 less any that are `skipped`. For the result and then each source, `strides` has the
    /// blocks from one of its blocks to the next, and from one repeat to the next.
    Repeats {
        skipped: Option<Expr>,
        mask: Expr,
        repeats: Expr,
        strides: Vec<[Expr; 2]>,
    },
}

/// The operands are in the vendor's order.
#[derive(Clone, Debug)]
pub struct Instruction {
    pub op: Vector,
    pub to: View,
    pub sources: Vec<View>,
    pub scalar: Option<Expr>,
    pub extent: Extent,
}

impl Instruction {
    /// Whether the result may overwrite a source that starts where it does.
    pub fn may_replace(&self, source: usize) -> bool {
        use Vector::*;
        let moves_lanes = matches!(
            self.op,
            DataCopy
                | Gather
                | GatherMask(_)
                | Brcb
                | BlockReduceSum
                | BlockReduceMax
                | BlockReduceMin
        );
        let is_in_step = match &self.extent {
            Extent::Count(_) => true,
            Extent::Repeats { strides, .. } => strides.get(source + 1) == strides.first(),
        };
        !moves_lanes && is_in_step && self.sources[source].elem.size() == self.to.elem.size()
    }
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
        /// Whether its trips take turns on the two sides of the buffers that it copies to and from.
        alternates: bool,
        body: Vec<Statement>,
    },
    If {
        condition: Expr,
        then: Vec<Statement>,
        otherwise: Vec<Statement>,
    },
    /// Work whose parts write disjoint bytes, and so needs no order inside. The model checks that.
    Disjoint(Vec<Statement>),
    /// What follows touches other elements of these tensors than what came before.
    Apart(Vec<Tensor>),
    /// Ends the kernel on this core.
    Return,
    Transfer(Transfer),
    Vector(Instruction),
    /// A flag from one pipe to another, or a barrier if they are the same.
    Order {
        from: Pipe,
        to: Pipe,
        guards: String,
    },
}

#[derive(Clone, Debug)]
pub enum Head {
    /// A negative step counts down, and `end` is then the last value.
    For {
        name: String,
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

    pub fn blocks_mut(&mut self) -> Vec<&mut Vec<Statement>> {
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
            Self::Comment(_)
            | Self::Disjoint(_)
            | Self::Apart(_)
            | Self::Return
            | Self::Order { .. } => Vec::new(),
            Self::Let { value, .. } | Self::If { condition: value, .. } => vec![value],
            Self::Assign { target, value } => vec![target, value],
            Self::Loop { head: Head::While(condition), .. } => vec![condition],
            Self::Loop { head: Head::For { start, end, step, .. }, .. } => vec![start, end, step],
            Self::Transfer(Transfer { local, global, pieces, .. }) => {
                let all =
                    [&local.offset, &global.offset, &pieces.len, &pieces.rows, &pieces.stride];
                all.into_iter().chain(&pieces.pitch).collect()
            }
            Self::Vector(Instruction { to, sources, scalar, extent, .. }) => {
                let offsets = sources.iter().chain([to]).map(|view| &view.offset).chain(scalar);
                match extent {
                    Extent::Count(count) => offsets.chain([count]).collect(),
                    Extent::Repeats { skipped, mask, repeats, strides } => offsets
                        .chain(skipped)
                        .chain([mask, repeats])
                        .chain(strides.iter().flatten())
                        .collect(),
                }
            }
        }
    }

    /// Visits what the statement itself touches of UB, with the pipe and whether it writes.
    pub fn touches<'a>(&'a self, visit: &mut dyn FnMut(&'a View, Pipe, bool)) {
        let assigned = match self {
            Self::Assign { target, .. } => Some(target.node()),
            _ => None,
        };
        for scalar in self.scalars() {
            scalar.walk(&mut |node| {
                if let Node::Local(view) = node {
                    visit(view, Pipe::S, assigned == Some(node));
                }
            });
        }
        match self {
            Self::Transfer(copy) => visit(&copy.local, copy.pipe(), copy.is_load),
            Self::Vector(Instruction { to, sources, .. }) => {
                sources.iter().for_each(|source| visit(source, Pipe::V, false));
                visit(to, Pipe::V, true);
            }
            _ => {}
        }
    }
}
