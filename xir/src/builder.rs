//! Appends operations to a kernel, folding constants and reusing equal values as it goes.

use crate::analysis::Facts;
use crate::elementwise::{self, Elementwise};
use crate::ir::*;
use crate::sym::Sym;
use cranelift_entity::PrimaryMap;
use rustc_hash::FxHashMap;
use tilex_abi::{DType, Scalar};

pub struct Builder {
    kernel: Kernel,
    facts: Facts,
    /// The open blocks, innermost last, each with the keys it added to `reusable`.
    open: Vec<(Block, Vec<Op>)>,
    reusable: FxHashMap<Op, Inst>,
    /// The source of what is appended next.
    pub site: Site,
}

impl Builder {
    pub fn new(
        name: String,
        dims: PrimaryMap<Dim, String>,
        params: PrimaryMap<Param, ParamData>,
    ) -> Self {
        let mut blocks = PrimaryMap::new();
        let body = blocks.push(BlockData::default());
        let (values, insts) = (PrimaryMap::new(), PrimaryMap::new());
        let kernel =
            Kernel { name, dims, params, in_place: Vec::new(), values, insts, blocks, body };
        let (facts, open) = (Facts::of(&kernel), vec![(body, Vec::new())]);
        Self { kernel, facts, open, reusable: FxHashMap::default(), site: Site::default() }
    }

    /// An empty kernel with the same name and parameters as `kernel`.
    pub fn like(kernel: &Kernel) -> Self {
        let mut builder =
            Self::new(kernel.name.clone(), kernel.dims.clone(), kernel.params.clone());
        builder.kernel.in_place = kernel.in_place.clone();
        builder
    }

    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    pub fn ty(&self, value: Value) -> &Type {
        self.kernel.ty(value)
    }

    pub fn finish(self) -> Kernel {
        self.kernel
    }

    pub fn scratch(&mut self, name: String, ty: Type) -> Param {
        self.kernel.params.push(ParamData { name, kind: ParamKind::Scratch, ty, site: self.site })
    }

    /// Drops the scratch tensors after the first `params` parameters. Only blocks that no
    /// operation takes may refer to them.
    pub fn forget_scratch(&mut self, params: usize) {
        if self.kernel.params.len() > params {
            self.kernel.params = self.kernel.params.values().take(params).cloned().collect();
        }
    }

    /// Names a value that has no name yet.
    pub fn name(&mut self, value: Value, name: &str) {
        self.kernel.values[value].name.get_or_insert_with(|| name.to_owned());
    }

    /// Opens a block whose parameters are a counter for each of `counts`, then one of each type in
    /// `carried`. Operations go into it until [`Builder::close`].
    pub fn open(&mut self, counts: &[Sym], carried: &[Type]) -> Vec<Value> {
        let types = counts.iter().map(|_| Type::scalar(DType::I64)).chain(carried.iter().cloned());
        let params: Vec<Value> = types.map(|ty| self.new_value(ty, None)).collect();
        for (&counter, count) in params.iter().zip(counts) {
            self.facts.learn_counter(counter, count);
        }
        let block =
            self.kernel.blocks.push(BlockData { params: params.clone(), ..BlockData::default() });
        self.open.push((block, Vec::new()));
        params
    }

    /// Opens a closed block again, to append to it.
    pub fn reopen(&mut self, block: Block) {
        self.open.push((block, Vec::new()));
    }

    /// Closes the innermost block. One that no operation then takes is dropped by
    /// [`remove_dead_code`](crate::transform::remove_dead_code).
    pub fn close(&mut self, yields: Vec<Value>) -> Block {
        let (block, keys) = self.open.pop().expect("a block is open");
        for key in keys {
            self.reusable.remove(&key);
        }
        self.kernel.blocks[block].yields = yields;
        block
    }

    /// Moves the operations of a closed block with no parameters to the end of the innermost one.
    pub fn inline(&mut self, block: Block) {
        let insts = std::mem::take(&mut self.kernel.blocks[block].insts);
        let (innermost, _) = self.open.last().expect("a block is open");
        self.kernel.blocks[*innermost].insts.extend(insts);
    }

    /// Appends an operation, or finds what it would give, and returns its results.
    pub fn push(&mut self, op: Op) -> Vec<Value> {
        let op = match self.simplify(op) {
            Ok(value) => return vec![value],
            Err(op) => op,
        };
        let reusable = match &op {
            Op::Load { tensor, .. } => self.kernel.is_constant(*tensor),
            Op::Store { .. } | Op::Insert { .. } | Op::Blank(_) | Op::Print { .. } => false,
            op => op.blocks().is_empty(),
        };
        // Partitioning moves a product into programs, where it may have just the same operands.
        let is_near = |inst: &Inst| {
            !matches!(op, Op::Product(_))
                || self
                    .open
                    .last()
                    .is_some_and(|(block, _)| self.kernel[*block].insts.contains(inst))
        };
        if reusable && let Some(inst) = self.reusable.get(&op).copied().filter(is_near) {
            return self.kernel[inst].results.clone();
        }
        let inst = self.kernel.insts.next_key();
        let types = self.kernel.result_types(&op);
        let results: Vec<Value> =
            types.into_iter().map(|ty| self.new_value(ty, Some(inst))).collect();
        let (block, keys) = self.open.last_mut().expect("a block is open");
        if reusable {
            keys.push(op.clone());
            self.reusable.insert(op.clone(), inst);
        }
        self.kernel.insts.push(InstData { op, results: results.clone(), site: self.site });
        self.kernel.blocks[*block].insts.push(inst);
        self.facts.learn(&self.kernel, inst);
        results
    }

    /// As [`Builder::push`], for an operation with one result.
    pub fn value(&mut self, op: Op) -> Value {
        self.push(op)[0]
    }

    pub fn constant(&mut self, value: Scalar) -> Value {
        self.value(Op::Const(value))
    }

    pub fn map(&mut self, op: Elementwise, args: &[Value]) -> Value {
        self.value(Op::Map(op, args.to_vec()))
    }

    /// A tile of `shape` that has the scalar `value` everywhere.
    pub fn splat(&mut self, value: Value, shape: &[Sym]) -> Value {
        self.value(Op::Broadcast { value, axes: Vec::new(), shape: shape.to_vec() })
    }

    /// The positions that `subscript` takes.
    pub fn positions_of(&mut self, subscript: &Subscript) -> Value {
        let (start, step, len) = match subscript {
            Subscript::Point(position) => return self.value(Op::Size(position.clone())),
            Subscript::Range { start, step, len } => (start, step, len),
        };
        let mut positions = self.value(Op::Iota(len.clone()));
        for (op, by, neutral) in [(Elementwise::Mul, step, 1), (Elementwise::Add, start, 0)] {
            if !by.is(neutral) {
                let by = self.value(Op::Size(by.clone()));
                let by = self.splat(by, std::slice::from_ref(len));
                positions = self.map(op, &[positions, by]);
            }
        }
        positions
    }

    pub fn as_constant(&self, value: Value) -> Option<Scalar> {
        match self.kernel.definition(value)? {
            Op::Const(constant) => Some(*constant),
            _ => None,
        }
    }

    fn new_value(&mut self, ty: Type, inst: Option<Inst>) -> Value {
        self.kernel.values.push(ValueData { ty, inst, name: None })
    }

    /// The value that `op` comes to, or else the operation to append.
    fn simplify(&mut self, op: Op) -> Result<Value, Op> {
        match &op {
            Op::Size(sym) if let Some(size) = sym.as_constant() => {
                Err(Op::Const(Scalar::int(DType::I64, size)))
            }
            Op::Map(Elementwise::Cast(dtype) | Elementwise::Bitcast(dtype), args)
                if self.ty(args[0]).dtype == *dtype =>
            {
                Ok(args[0])
            }
            Op::Map(function, args) => {
                let constants: Option<Vec<_>> =
                    args.iter().map(|&arg| self.as_constant(arg)).collect();
                Err(constants
                    .map_or(op.clone(), |args| Op::Const(elementwise::evaluate(*function, &args))))
            }
            Op::Broadcast { value, axes, shape } if axes.iter().copied().eq(0..shape.len()) => {
                Ok(*value)
            }
            Op::Broadcast { value, axes: outer, shape } => match self.kernel.definition(*value) {
                Some(Op::Broadcast { value, axes, .. }) => {
                    let axes = axes.iter().map(|&axis| outer[axis]).collect();
                    self.simplify(Op::Broadcast { value: *value, axes, shape: shape.clone() })
                }
                _ => Err(op),
            },
            Op::Extract { tile, at } if *at == Subscript::whole(&self.ty(*tile).shape) => Ok(*tile),
            Op::Extract { tile, at: inner } => match self.kernel.definition(*tile) {
                Some(Op::Load { tensor, at }) if self.kernel.is_constant(*tensor) => {
                    let at = Subscript::compose(at, inner);
                    Err(if at.iter().all(is_light) { Op::Load { tensor: *tensor, at } } else { op })
                }
                _ => Err(op),
            },
            Op::Insert { tile, at, value } if *at == Subscript::whole(&self.ty(*tile).shape) => {
                Ok(*value)
            }
            _ => Err(op),
        }
    }
}

/// Whether a composed subscript is worth having: slices of slices must not grow without end.
fn is_light(subscript: &Subscript) -> bool {
    const MOST_WEIGHT: usize = 100;
    let is_light = |sym: &Sym| {
        let fits = sym.terms().iter().all(|term| i64::try_from(term.coefficient).is_ok());
        fits && sym.weight() <= MOST_WEIGHT
    };
    match subscript {
        Subscript::Point(position) => is_light(position),
        Subscript::Range { start, step, .. } => is_light(start) && is_light(step),
    }
}
