//! Packet IR: structured code over scalars and short vectors, shared by all CPU back ends.
//!
//! A value is defined once and is visible to the end of its block. What changes lives in a variable.
//! An expression that touches neither memory nor a variable cannot fail, so it may move freely.
//!
//! Temporaries are at first abstract: an [`Expr::Alloca`], addressed by [`Expr::Slot`] and
//! [`Expr::Element`]. The layout pass turns those into plain pointers before any emitter runs.

mod builder;
mod control;
mod print;
mod rewrite;

pub use builder::Builder;
pub use control::Emit;
pub use rewrite::{Rewriter, remove_unused};

use cranelift_entity::{PrimaryMap, entity_impl};
use smallvec::SmallVec;
use tilex_abi::{DType, Scalar};
use tilex_planner::schedule::Temp;
use tilex_xir::basic::Prim;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Val(u32);
entity_impl!(Val, "v");

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Var(u32);
entity_impl!(Var, "var");

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Func(u32);
entity_impl!(Func, "fn");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ty {
    Pointer,
    /// From 1 to 16 lanes, a power of two; one lane is a scalar. A vector of bools is a mask.
    Data(DType, usize),
}

impl Ty {
    pub const I32: Self = Self::Data(DType::I32, 1);
    pub const I64: Self = Self::Data(DType::I64, 1);

    pub fn lanes(self) -> usize {
        match self {
            Self::Pointer => 1,
            Self::Data(_, lanes) => lanes,
        }
    }

    /// A pointer counts as an `i64`.
    pub fn dtype(self) -> DType {
        match self {
            Self::Pointer => DType::I64,
            Self::Data(dtype, _) => dtype,
        }
    }

    pub fn bytes(self) -> usize {
        self.lanes() * self.dtype().size()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Module {
    /// Each calls only those before it.
    pub functions: PrimaryMap<Func, Function>,
}

#[derive(Clone, Debug)]
pub struct Function {
    /// A C identifier.
    pub name: String,
    pub is_exported: bool,
    pub params: Vec<Val>,
    pub returns: Option<Ty>,
    pub vals: PrimaryMap<Val, Ty>,
    pub vars: PrimaryMap<Var, Ty>,
    /// Ends with a `Return`.
    pub body: Vec<Stmt>,
    /// Instructions for the target, from entry to return, that stand in for an empty body.
    pub machine_code: Option<Vec<u8>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expr {
    Const(Scalar),
    /// Lane by lane. All operands have the same number of lanes. `Select` takes pointers too,
    /// and a `Bitcast` to `i64` gives a pointer's address.
    Prim(Prim, SmallVec<[Val; 3]>),
    /// A scalar in every lane.
    Splat(Val),
    /// One scalar for each lane.
    Vector(Vec<Val>),
    Lane(Val, usize),
    /// Picks lanes from two vectors of one type, the second's numbered after the first's. The
    /// result may have another number of lanes, but at least two.
    Shuffle(Val, Val, Vec<usize>),
    /// A mask as an `i32` with lane 0 in the lowest bit.
    MaskBits(Val),
    Native(Native, Val),
    /// The `i32`s of the first, plus the products of the narrow integers of the other two. Which lane takes which
    /// product is left open. With `f32` sums, it is x86's `vdpbf16ps` on words of two `bf16`s.
    /// It appears only where the machine's description allows it.
    Dot([Val; 3]),
    /// `pointer + index * scale` in bytes, for an `i64` index. It need not point at anything.
    Offset {
        pointer: Val,
        index: Val,
        scale: usize,
    },
    /// So many bytes of the function's frame, 64-byte aligned and not initialised.
    Stack(usize),
    Get(Var),
    /// Reads consecutive elements, which need only an element's alignment. Never a bool.
    Load(Val),
    /// As `Load`, but lanes outside the mask are zero and touch no memory.
    MaskedLoad {
        pointer: Val,
        mask: Val,
    },
    Call(Func, Vec<Val>),
    /// A temporary, with one array for each program of the packet, kept at `storage`.
    Alloca {
        temp: Temp,
        storage: Val,
    },
    /// In each lane, the address of element `position + l` of its program's array, where `l` is the
    /// lane's place within the program. `position` is a multiple of the local lanes, so this is the
    /// lane's own slot.
    Slot(TempPosition),
    /// In each lane, the address of element `position + step * l`, whichever lane owns that.
    Element {
        place: TempPosition,
        step: Val,
    },
    /// Reads through a `Slot` or an `Element`. Lanes outside the limits are arbitrary.
    LoadLanes {
        address: Val,
        limits: Limits,
    },
}

/// An AVX-512 instruction, which appears only where the machine's description allows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Native {
    /// From `bf16` to `f32`, in one permutation of words.
    WidenBf16,
    /// The same, in one of bytes.
    WidenBf16ByBytes,
    /// From one or two vectors of `f32` to the nearest `bf16`, except that a subnormal becomes zero.
    RoundToBf16,
    IsSubnormal,
}

impl Native {
    pub const LANES: usize = 16;
}

/// A position in a temporary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TempPosition {
    pub array: Val,
    pub dtype: DType,
    /// How many elements each program has, a multiple of the local lanes.
    pub elements: Val,
    /// A scalar, or a vector that is the same in all lanes of a program.
    pub position: Val,
}

/// Which lanes take part in an access.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Limits {
    /// Only so many lanes of each program: at least one, but not all.
    pub count: Option<Val>,
    pub guard: Option<Guard>,
}

/// Keeps the programs outside `mask` from touching anything but the memory around `dummy`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Guard {
    pub mask: Val,
    pub dummy: Val,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Stmt {
    Def(Val, Expr),
    Set(Var, Val),
    Store {
        pointer: Val,
        value: Val,
    },
    MaskedStore {
        pointer: Val,
        value: Val,
        mask: Val,
    },
    StoreLanes {
        address: Val,
        value: Val,
        limits: Limits,
    },
    /// A store that goes past the caches, to an address aligned to the value's size. Other threads
    /// see it only after a `Fence`.
    NonTemporalStore {
        pointer: Val,
        value: Val,
    },
    Fence,
    /// Asks for a cache line. Any address will do.
    Prefetch(Val),
    /// `is_rare` says that `then` is seldom taken.
    If {
        condition: Val,
        then: Vec<Stmt>,
        otherwise: Vec<Stmt>,
        is_rare: bool,
    },
    /// Runs `body`, then again for as long as `again`, which it may define, holds.
    Loop {
        body: Vec<Stmt>,
        again: Val,
    },
    Return(Option<Val>),
}

impl Limits {
    fn operands_mut(&mut self) -> impl Iterator<Item = &mut Val> {
        let guard = self.guard.iter_mut().flat_map(|guard| [&mut guard.mask, &mut guard.dummy]);
        self.count.iter_mut().chain(guard)
    }
}

impl Expr {
    pub fn operands_mut(&mut self) -> SmallVec<[&mut Val; 4]> {
        fn of_place(place: &mut TempPosition) -> impl Iterator<Item = &mut Val> {
            [&mut place.array, &mut place.elements, &mut place.position].into_iter()
        }
        match self {
            Self::Const(_) | Self::Stack(_) | Self::Get(_) => SmallVec::new(),
            Self::Prim(_, args) => args.iter_mut().collect(),
            Self::Dot(args) => args.iter_mut().collect(),
            Self::Vector(args) | Self::Call(_, args) => args.iter_mut().collect(),
            Self::Splat(a)
            | Self::Lane(a, _)
            | Self::MaskBits(a)
            | Self::Native(_, a)
            | Self::Load(a)
            | Self::Alloca { storage: a, .. } => [a].into_iter().collect(),
            Self::Shuffle(a, b, _)
            | Self::Offset { pointer: a, index: b, .. }
            | Self::MaskedLoad { pointer: a, mask: b } => [a, b].into_iter().collect(),
            Self::Slot(place) => of_place(place).collect(),
            Self::Element { place, step } => of_place(place).chain([step]).collect(),
            Self::LoadLanes { address, limits } => {
                [address].into_iter().chain(limits.operands_mut()).collect()
            }
        }
    }

    pub fn operands(&self) -> SmallVec<[Val; 4]> {
        self.clone().operands_mut().into_iter().map(|operand| *operand).collect()
    }

    /// Whether the operands alone decide the result.
    pub fn is_pure(&self) -> bool {
        !matches!(
            self,
            Self::Stack(_)
                | Self::Get(_)
                | Self::Load(_)
                | Self::MaskedLoad { .. }
                | Self::Call(..)
                | Self::LoadLanes { .. }
        )
    }
}

impl Stmt {
    /// Its own operands, not those of the statements inside it.
    pub fn operands_mut(&mut self) -> SmallVec<[&mut Val; 4]> {
        match self {
            Self::Def(_, expr) => expr.operands_mut(),
            Self::Set(_, a)
            | Self::Prefetch(a)
            | Self::If { condition: a, .. }
            | Self::Loop { again: a, .. } => [a].into_iter().collect(),
            Self::Fence => SmallVec::new(),
            Self::Store { pointer, value } | Self::NonTemporalStore { pointer, value } => {
                [pointer, value].into_iter().collect()
            }
            Self::MaskedStore { pointer, value, mask } => {
                [pointer, value, mask].into_iter().collect()
            }
            Self::StoreLanes { address, value, limits } => {
                [address, value].into_iter().chain(limits.operands_mut()).collect()
            }
            Self::Return(value) => value.iter_mut().collect(),
        }
    }

    pub fn operands(&self) -> SmallVec<[Val; 4]> {
        match self {
            Self::If { condition: a, .. } | Self::Loop { again: a, .. } => {
                [*a].into_iter().collect()
            }
            _ => self.clone().operands_mut().into_iter().map(|operand| *operand).collect(),
        }
    }
}

/// Visits the statements of `block` at every depth, each before those inside it.
pub fn walk<'a>(block: &'a [Stmt], visit: &mut dyn FnMut(&'a Stmt)) {
    for stmt in block {
        visit(stmt);
        match stmt {
            Stmt::If { then, otherwise, .. } => {
                [then, otherwise].into_iter().for_each(|inner| walk(inner, visit))
            }
            Stmt::Loop { body, .. } => walk(body, visit),
            _ => {}
        }
    }
}
