//! XIR: structured SSA whose values are tiles.
//!
//! Nothing is implicit: operands of one operation agree in dtype and, to the letter, in shape.
//! Only [`Op::Check`] can fail, and every subscript is in range once the checks before it pass.

mod index;
mod map;
mod order;
mod product;
mod reshape;

pub use index::{Combine, Indices, Scatter};
pub use map::IndexMap;
pub use order::{Scan, Sort};
pub use product::Product;
pub use reshape::Reshape;

use crate::elementwise::Elementwise;
use crate::sym::Sym;
use cranelift_entity::{PrimaryMap, entity_impl};
use std::fmt;
use std::ops::Index;
use tilex_abi::{DType, FaultKind, Role, Scalar};

macro_rules! entities {
    ($($(#[$doc:meta])* $name:ident $prefix:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(u32);
        entity_impl!($name, $prefix);
    )*};
}
entities! {
    /// Numbered as in the signature.
    Dim "dim";
    /// Numbered as in the signature, with scratch tensors after.
    Param "param";
    /// Numbered in order of definition.
    Value "v";
    Inst "inst";
    Block "block";
}

/// A stretch of source text. Lines and columns count characters from 1; the end is exclusive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Site {
    pub line: u32,
    pub column: u32,
    pub end_line: u32,
    pub end_column: u32,
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}-{}:{}", self.line, self.column, self.end_line, self.end_column)
    }
}

/// A tile's type. A scalar is a tile of rank 0. Lengths are never negative.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub dtype: DType,
    pub shape: Vec<Sym>,
}

impl Type {
    pub fn scalar(dtype: DType) -> Self {
        Self { dtype, shape: Vec::new() }
    }

    pub fn is_scalar(&self) -> bool {
        self.shape.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Kernel {
    pub name: String,
    /// The dims' names. A bound dim keeps its place, but nothing refers to it.
    pub dims: PrimaryMap<Dim, String>,
    pub params: PrimaryMap<Param, ParamData>,
    /// Pairs `(input, output)` that may be exactly the same elements. No load of such an input
    /// runs after a store to the elements it reads.
    pub in_place: Vec<(Param, Param)>,
    pub values: PrimaryMap<Value, ValueData>,
    pub insts: PrimaryMap<Inst, InstData>,
    pub blocks: PrimaryMap<Block, BlockData>,
    pub body: Block,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ParamData {
    pub name: String,
    pub kind: ParamKind,
    /// The shape mentions dims only. A `*B` batch is one axis.
    pub ty: Type,
    pub site: Site,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParamKind {
    Scalar,
    /// An `Out` tensor reads as zeros until it is written.
    Tensor(Role),
    /// A dense tensor in the shared workspace, written before it is read.
    Scratch,
}

impl ParamKind {
    pub fn is_writable(self) -> bool {
        matches!(self, Self::Tensor(Role::Out | Role::InOut) | Self::Scratch)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ValueData {
    pub ty: Type,
    /// The instruction that has it as a result. `None` for a block's parameter.
    pub inst: Option<Inst>,
    /// The variable it was first assigned to. Only for showing to people.
    pub name: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct InstData {
    pub op: Op,
    pub results: Vec<Value>,
    pub site: Site,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct BlockData {
    pub params: Vec<Value>,
    pub insts: Vec<Inst>,
    pub yields: Vec<Value>,
}

/// What to take along one axis. Positions are never negative.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subscript {
    /// One position; the axis goes away.
    Point(Sym),
    /// Positions `start + step * i` for `i` in `0..len`. The step is not zero.
    Range { start: Sym, step: Sym, len: Sym },
}

impl Subscript {
    /// Whether the dims alone decide it.
    pub fn is_static(&self) -> bool {
        match self {
            Self::Point(position) => position.is_static(),
            Self::Range { start, step, len } => [start, step, len].iter().all(|it| it.is_static()),
        }
    }

    /// In a dense tensor of this `shape`: the element at which `at` starts, and the step of its last range, or 1.
    pub fn flatten(at: &[Self], shape: &[Sym]) -> (Sym, Sym) {
        let (mut first, mut apart) = (Sym::default(), Sym::from(1));
        for (subscript, len) in at.iter().zip(shape) {
            let (Self::Point(start) | Self::Range { start, .. }) = subscript;
            first = first * len + start;
            apart =
                if let Self::Range { step, .. } = subscript { step.clone() } else { apart * len };
        }
        (first, if Self::shape(at).is_empty() { 1.into() } else { apart })
    }

    /// The first `len` positions.
    pub fn prefix(len: Sym) -> Self {
        Self::Range { start: 0.into(), step: 1.into(), len }
    }

    /// The first position.
    pub fn start(&self) -> &Sym {
        let (Self::Point(start) | Self::Range { start, .. }) = self;
        start
    }

    /// Subscripts that take all of `shape`.
    pub fn whole(shape: &[Sym]) -> Vec<Self> {
        shape.iter().cloned().map(Self::prefix).collect()
    }

    /// The shape of what `subscripts` take.
    pub fn shape(subscripts: &[Self]) -> Vec<Sym> {
        let len = |subscript: &Self| match subscript {
            Self::Point(_) => None,
            Self::Range { len, .. } => Some(len.clone()),
        };
        subscripts.iter().filter_map(len).collect()
    }

    /// The subscripts that take directly what `inner` takes from the result of `outer`.
    pub fn compose(outer: &[Self], inner: &[Self]) -> Vec<Self> {
        let mut inner = inner.iter();
        let compose = |subscript: &Self| {
            let Self::Range { start: base, step: scale, .. } = subscript else {
                return subscript.clone();
            };
            match inner.next().expect("one inner subscript for each range") {
                Self::Point(position) => Self::Point(position * scale + base),
                Self::Range { start, step, len } => Self::Range {
                    start: start * scale + base,
                    step: step * scale,
                    len: len.clone(),
                },
            }
        };
        outer.iter().map(compose).collect()
    }

    fn syms_mut(&mut self) -> Vec<&mut Sym> {
        match self {
            Self::Point(position) => vec![position],
            Self::Range { start, step, len } => vec![start, step, len],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ReduceKind {
    /// Over nothing, a float sum is -0.0, the true identity. The front end adds the initial value.
    Sum,
    Prod,
    /// As [`Elementwise::Maximum`]. Over nothing, the least value of the dtype. On bools, "any".
    Max,
    Min,
    /// The `i64` position of the first NaN, else of the first extreme. Zeros tie. 0 over nothing.
    ArgMax,
    ArgMin,
}

impl ReduceKind {
    /// The value that leaves the running result unchanged.
    pub fn identity(self, dtype: DType) -> Scalar {
        let float = |value| Scalar::float(dtype, value);
        let sign_bit = 1 << (8 * dtype.size() - 1);
        let unsigned = dtype.is_unsigned() || dtype == DType::Bool;
        let least = if unsigned { 0 } else { sign_bit };
        match (self, dtype.is_float()) {
            (Self::Sum, true) => float(-0.0),
            (Self::Prod, true) => float(1.0),
            (Self::Max | Self::ArgMax, true) => float(f64::NEG_INFINITY),
            (Self::Min | Self::ArgMin, true) => float(f64::INFINITY),
            (Self::Sum, false) => Scalar::int(dtype, 0),
            (Self::Prod, false) => Scalar::int(dtype, 1),
            (Self::Max | Self::ArgMax, false) => Scalar::from_bits(dtype, least),
            (Self::Min | Self::ArgMin, false) => Scalar::from_bits(dtype, !least),
        }
    }
}

/// The order in which a float sum or product meets its elements.
///
/// The axis is cut into blocks of [`Order::block`] elements. Element `i` of a block joins partial
/// `i % stripes`, in rising order. Then, for `half` = `stripes / 2`, ..., 2, 1, partial `j` takes in
/// partial `j + half`. The blocks' results join pairwise: a run of blocks splits after the largest
/// power of two that is less than its length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    /// For an axis that the source has last, so that a packet can share it.
    Striped,
    /// For any other axis, so that a lane can follow it in one register.
    Sequential,
}

impl Order {
    /// How many elements one partial takes in.
    pub const PARTIAL_LENGTH: usize = 128;

    pub const fn stripes(self) -> usize {
        match self {
            Self::Striped => 32,
            Self::Sequential => 1,
        }
    }

    pub const fn block(self) -> usize {
        self.stripes() * Self::PARTIAL_LENGTH
    }
}

/// A reduction along one axis. Sums and products take `f32`, `f64` or `i64`; the arg kinds take
/// `f32`, `f64` or an integer; `Max` and `Min` take `bool` too.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reduce {
    pub kind: ReduceKind,
    pub value: Value,
    /// In a float sum: each `value * times` joins its partial with one rounding.
    pub times: Option<Value>,
    pub axis: usize,
    pub order: Order,
}

/// A condition that ends the launch with a [`Fault`](tilex_abi::Fault) unless it holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Check {
    /// `-size <= index < size`, for an `i64` scalar. The fault reports `position`.
    Index {
        index: Value,
        size: Sym,
        position: Sym,
    },
    /// No element of an integer tile is zero. The fault reports the first, in row-major order.
    Divisor(Value),
    NonEmpty(Sym),
    SameLength(Sym, Sym),
    /// The step is not zero.
    Step(Sym),
    Indices(Indices),
    /// Of `sources` counts, or of one scalar that stands for them all: none is negative, and then
    /// that they add up to `len`.
    Counts {
        counts: Value,
        sources: Sym,
        len: Sym,
    },
    /// `len <= size`, for the lengths along `axis` of an index and of what it indexes.
    Fits {
        len: Sym,
        size: Sym,
        axis: usize,
    },
    /// A bool scalar is true. The fault's value, limit and position are the `details`.
    Holds {
        condition: Value,
        fault: FaultKind,
        details: [Sym; 3],
    },
}

impl Check {
    /// `Counts` may also report [`FaultKind::NegativeCount`].
    pub fn fault(&self) -> FaultKind {
        match self {
            Self::Index { .. } | Self::Indices(_) => FaultKind::IndexOutOfRange,
            Self::Divisor(_) => FaultKind::ZeroDivisor,
            Self::NonEmpty(_) => FaultKind::EmptyReduction,
            Self::SameLength(..) => FaultKind::LengthMismatch,
            Self::Step(_) => FaultKind::ZeroStep,
            Self::Counts { .. } => FaultKind::CountMismatch,
            Self::Fits { .. } => FaultKind::IndexTooLong,
            Self::Holds { fault, .. } => *fault,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Const(Scalar),
    /// A scalar parameter's value.
    Arg(Param),
    /// A symbolic integer as an `i64`.
    Size(Sym),
    /// The `i64` tile `0, 1, ..., len - 1`.
    Iota(Sym),
    Map(Elementwise, Vec<Value>),
    /// Axis `i` of `value` becomes axis `axes[i]` of `shape`, with the same length. Along the other
    /// axes the value repeats. With `axes` out of order, this transposes.
    Broadcast {
        value: Value,
        axes: Vec<usize>,
        shape: Vec<Sym>,
    },
    /// A snapshot of part of a tensor, with one subscript for each axis.
    Load {
        tensor: Param,
        at: Vec<Subscript>,
    },
    Store {
        tensor: Param,
        at: Vec<Subscript>,
        value: Value,
    },
    Extract {
        tile: Value,
        at: Vec<Subscript>,
    },
    /// A copy of `tile` with one part replaced.
    Insert {
        tile: Value,
        at: Vec<Subscript>,
        value: Value,
    },
    Reshape(Reshape),
    /// Tiles that differ only in their lengths along `axis`, one after another along it.
    Concatenate {
        tiles: Vec<Value>,
        axis: usize,
    },
    Reduce(Reduce),
    Product(Product),
    Scan(Scan),
    Sort(Sort),
    /// The elements of `tile` at the positions along `axis` that `index` gives, a negative one
    /// counting from the end. An index of the tile's rank gives the result its shape, and may be
    /// shorter than the tile on the other axes. One of rank 1 is shared by all other axes.
    Gather {
        tile: Value,
        index: Value,
        axis: usize,
    },
    Scatter(Scatter),
    /// Each position of `tile` along `axis`, as often as its count says. `counts` is an integer
    /// scalar or has one element for each position, and they add up to `len`.
    Repeat {
        tile: Value,
        counts: Value,
        axis: usize,
        len: Sym,
    },
    /// The `Gather` that is left in a partitioned kernel: `positions` are `i64`, never
    /// negative, and of the tile's shape on every axis but `axis`.
    Lookup {
        tile: Value,
        positions: Value,
        axis: usize,
    },
    /// A tile whose elements are all written before they are read.
    Blank(Type),
    /// A hint that part of an input will soon be read. It need not be in range.
    Prefetch {
        tensor: Param,
        at: Vec<Subscript>,
    },
    Check(Check),
    /// A line for the interpreter to show: each of `values` stands between two of `texts`.
    Print {
        texts: Vec<String>,
        values: Vec<Value>,
    },
    /// Runs `body` for `0..count`, in order; a negative count means no trips. The body's parameters
    /// are the `i64` counter and the carried values; it yields their next values.
    For {
        count: Sym,
        carried: Vec<Value>,
        body: Block,
    },
    /// Takes a bool scalar. The results are what the taken block yields.
    If {
        condition: Value,
        then: Block,
        otherwise: Block,
    },
    /// One program for each point of `extents`, which are never negative. The body's parameters are
    /// the `i64` coordinates. The effect is that of running them in row-major order. Never nested.
    Parallel {
        extents: Vec<Sym>,
        body: Block,
    },
}

/// Something that an operation refers to.
pub enum OperandMut<'a> {
    Value(&'a mut Value),
    Sym(&'a mut Sym),
}

impl Op {
    /// Everything the operation refers to, but not what its blocks do.
    pub fn operands_mut(&mut self) -> Vec<OperandMut<'_>> {
        fn subscripts(at: &mut [Subscript]) -> Vec<&mut Sym> {
            at.iter_mut().flat_map(Subscript::syms_mut).collect()
        }
        let (values, syms): (Vec<&mut Value>, Vec<&mut Sym>) = match self {
            Self::Const(_) | Self::Arg(_) => (vec![], vec![]),
            Self::Size(sym) | Self::Iota(sym) => (vec![], vec![sym]),
            Self::Map(_, args)
            | Self::Concatenate { tiles: args, .. }
            | Self::Print { values: args, .. } => (args.iter_mut().collect(), vec![]),
            Self::Reshape(Reshape { tile, lengths, .. }) => {
                (vec![tile], lengths.iter_mut().collect())
            }
            Self::Product(Product { left, right }) => (vec![left, right], vec![]),
            Self::Scan(Scan { value, .. }) => (vec![value], vec![]),
            Self::Sort(Sort { value, count, .. }) => (vec![value], vec![count]),
            Self::Broadcast { value, shape, .. } => (vec![value], shape.iter_mut().collect()),
            Self::Blank(ty) => (vec![], ty.shape.iter_mut().collect()),
            Self::Load { at, .. } | Self::Prefetch { at, .. } => (vec![], subscripts(at)),
            Self::Store { at, value, .. } | Self::Extract { tile: value, at } => {
                (vec![value], subscripts(at))
            }
            Self::Insert { tile, at, value } => (vec![tile, value], subscripts(at)),
            Self::Reduce(Reduce { value, times, .. }) => {
                (std::iter::once(value).chain(times).collect(), vec![])
            }
            Self::Check(Check::Index { index, size, position }) => {
                (vec![index], vec![size, position])
            }
            Self::Check(Check::Divisor(value)) | Self::If { condition: value, .. } => {
                (vec![value], vec![])
            }
            Self::Check(Check::NonEmpty(sym) | Check::Step(sym)) => (vec![], vec![sym]),
            Self::Check(Check::SameLength(a, b) | Check::Fits { len: a, size: b, .. }) => {
                (vec![], vec![a, b])
            }
            Self::Check(Check::Indices(Indices { index, size, first, steps })) => {
                (vec![index], [size, first].into_iter().chain(steps).collect())
            }
            Self::Check(Check::Counts { counts, sources, len }) => {
                (vec![counts], vec![sources, len])
            }
            Self::Check(Check::Holds { condition, details, .. }) => {
                (vec![condition], details.iter_mut().collect())
            }
            Self::Gather { tile, index, .. } | Self::Lookup { tile, positions: index, .. } => {
                (vec![tile, index], vec![])
            }
            Self::Scatter(Scatter { tile, index, updates, .. }) => {
                (vec![tile, index, updates], vec![])
            }
            Self::Repeat { tile, counts, len, .. } => (vec![tile, counts], vec![len]),
            Self::For { count, carried, .. } => (carried.iter_mut().collect(), vec![count]),
            Self::Parallel { extents, .. } => (vec![], extents.iter_mut().collect()),
        };
        let values = values.into_iter().map(OperandMut::Value);
        values.chain(syms.into_iter().map(OperandMut::Sym)).collect()
    }

    /// The values it refers to, directly and then inside symbolic integers.
    pub fn uses(&self) -> Vec<Value> {
        if let Self::Map(_, args) = self {
            return args.clone();
        }
        let mut uses = Vec::new();
        for operand in self.clone().operands_mut() {
            match operand {
                OperandMut::Value(value) => uses.push(*value),
                OperandMut::Sym(sym) => sym.for_each_value(&mut |value| uses.push(value)),
            }
        }
        uses
    }

    pub fn blocks(&self) -> Vec<Block> {
        match *self {
            Self::For { body, .. } | Self::Parallel { body, .. } => vec![body],
            Self::If { then, otherwise, .. } => vec![then, otherwise],
            _ => Vec::new(),
        }
    }
}

impl Kernel {
    pub fn ty(&self, value: Value) -> &Type {
        &self.values[value].ty
    }

    /// Whether a store to `written` can change what lies at the same subscripts of `read`.
    pub fn aliases(&self, read: Param, written: Param) -> bool {
        read == written || self.in_place.contains(&(read, written))
    }

    /// Whether nothing changes the tensor during a launch.
    pub fn is_constant(&self, tensor: Param) -> bool {
        !self[tensor].kind.is_writable() && self.in_place.iter().all(|&(input, _)| input != tensor)
    }

    /// The operation that has `value` as a result.
    pub fn definition(&self, value: Value) -> Option<&Op> {
        self.values[value].inst.map(|inst| &self.insts[inst].op)
    }

    /// The types of an operation's results, if its operands are sound.
    pub fn result_types(&self, op: &Op) -> Vec<Type> {
        let like = |value: Value, shape: Vec<Sym>| Type { dtype: self.ty(value).dtype, shape };
        let types = |values: &[Value]| values.iter().map(|&value| self.ty(value).clone()).collect();
        vec![match op {
            Op::Const(value) => Type::scalar(value.dtype()),
            Op::Arg(param) => self[*param].ty.clone(),
            Op::Size(_) => Type::scalar(DType::I64),
            Op::Iota(len) => Type { dtype: DType::I64, shape: vec![len.clone()] },
            Op::Map(op, args) => {
                let dtypes: Vec<_> = args.iter().map(|&arg| self.ty(arg).dtype).collect();
                let Some(dtype) = op.result(&dtypes) else { panic!("{op:?} of {dtypes:?}") };
                Type { dtype, shape: self.ty(args[0]).shape.clone() }
            }
            Op::Broadcast { value, shape, .. } => like(*value, shape.clone()),
            Op::Load { tensor, at } => {
                Type { dtype: self[*tensor].ty.dtype, shape: Subscript::shape(at) }
            }
            Op::Extract { tile, at } => like(*tile, Subscript::shape(at)),
            Op::Insert { tile, .. } | Op::Scatter(Scatter { tile, .. }) => self.ty(*tile).clone(),
            Op::Gather { tile, index, axis } | Op::Lookup { tile, positions: index, axis } => {
                like(*tile, self.indexed_shape(*tile, *index, *axis))
            }
            Op::Repeat { tile, axis, len, .. } => {
                let mut ty = self.ty(*tile).clone();
                ty.shape[*axis] = len.clone();
                ty
            }
            Op::Reduce(reduce) => {
                let mut ty = self.ty(reduce.value).clone();
                ty.shape.remove(reduce.axis);
                if matches!(reduce.kind, ReduceKind::ArgMax | ReduceKind::ArgMin) {
                    ty.dtype = DType::I64;
                }
                ty
            }
            Op::Reshape(reshape) => like(reshape.tile, reshape.shape(&self.ty(reshape.tile).shape)),
            Op::Concatenate { tiles, axis } => {
                let mut ty = self.ty(tiles[0]).clone();
                ty.shape[*axis] = tiles
                    .iter()
                    .fold(0.into(), |sum: Sym, &tile| sum + &self.ty(tile).shape[*axis]);
                ty
            }
            Op::Product(Product { left, right }) => {
                let (mut ty, columns) = (self.ty(*left).clone(), &self.ty(*right).shape);
                ty.shape[columns.len() - 1] = columns[columns.len() - 2].clone();
                ty
            }
            Op::Scan(scan) => self.ty(scan.value).clone(),
            Op::Sort(sort) => {
                let mut shape = self.ty(sort.value).shape.clone();
                shape[sort.axis] = sort.count.clone();
                Type { dtype: DType::I64, shape }
            }
            Op::Blank(ty) => ty.clone(),
            Op::Store { .. }
            | Op::Prefetch { .. }
            | Op::Check(_)
            | Op::Print { .. }
            | Op::Parallel { .. } => {
                return Vec::new();
            }
            Op::For { carried, .. } => return types(carried),
            Op::If { then, .. } => return types(&self[*then].yields),
        }]
    }

    /// Whether some operation in `block`, at any depth, passes `test`.
    pub fn contains(&self, block: Block, test: impl Fn(&Op) -> bool) -> bool {
        let mut found = false;
        self.walk(block, &mut |inst| found |= test(&self[inst].op));
        found
    }

    /// Whether something in `block`, at any depth, loads from `tensor`.
    pub fn loads_from(&self, block: Block, tensor: Param) -> bool {
        self.contains(block, |op| matches!(op, Op::Load { tensor: it, .. } if *it == tensor))
    }

    /// Whether something in `block`, at any depth, stores to `tensor`.
    pub fn stores_to(&self, block: Block, tensor: Param) -> bool {
        self.contains(block, |op| matches!(op, Op::Store { tensor: it, .. } if *it == tensor))
    }

    /// Visits the instructions of `block` at every depth, each before those it contains.
    pub fn walk(&self, block: Block, visit: &mut dyn FnMut(Inst)) {
        for &inst in &self[block].insts {
            visit(inst);
            for inner in self[inst].op.blocks() {
                self.walk(inner, visit);
            }
        }
    }
}

macro_rules! index_kernel {
    ($($key:ident => $field:ident: $data:ident),*) => {$(
        impl Index<$key> for Kernel {
            type Output = $data;
            fn index(&self, key: $key) -> &$data {
                &self.$field[key]
            }
        }
    )*};
}
index_kernel!(Param => params: ParamData, Value => values: ValueData, Inst => insts: InstData, Block => blocks: BlockData);
