//! The verifier. Every other part of the compiler may assume what it checks:
//!
//! - **Parameters.** Names are distinct. A scalar has no shape, and a tensor's shape mentions dims
//!   only. Scratch tensors come last. An in-place pair is an `In` tensor and an output of its type.
//! - **Structure.** Every index exists. Each block, instruction and value has one place.
//! - **Scope.** A value is defined before its use, in the same block or one around it. That holds
//!   inside symbolic integers and types too, where the value must be an integer scalar.
//! - **Operands.** Dtypes are ones the operation takes, and shapes agree to the letter.
//! - **Subscripts.** There is one for each axis, and no constant step is zero.
//! - **Memory.** Loads are from tensors, and stores to writable ones.
//! - **Results.** They have the types that the operation gives, of rank within the limit.
//! - **Blocks.** Parameters and yields fit the instruction. No `Parallel` is inside another.
//! - **Capacity.** Every length of a tile has an upper bound in terms of dims.

#[cfg(test)]
mod tests;

use crate::analysis::Facts;
use crate::elementwise::Elementwise;
use crate::ir::*;
use crate::sym::{Atom, Sym};
use cranelift_entity::EntitySet;
use rustc_hash::FxHashSet;
use std::fmt;
use tilex_abi::{DType, Role, limits};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VerifyError {
    /// `None` for an error in the parameters or the kernel's outermost block.
    pub inst: Option<Inst>,
    pub site: Site,
    pub message: String,
}

impl fmt::Display for VerifyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.inst {
            Some(inst) => write!(f, "{inst} at {}: {}", self.site, self.message),
            None => f.write_str(&self.message),
        }
    }
}

impl std::error::Error for VerifyError {}

/// Checks the rules that this module lists, and reports at most one error for each instruction.
pub fn verify(kernel: &Kernel) -> Result<(), Vec<VerifyError>> {
    let mut verifier = Verifier {
        kernel,
        errors: Vec::new(),
        blocks: EntitySet::new(),
        insts: EntitySet::new(),
        defined: EntitySet::new(),
        in_scope: EntitySet::new(),
        sound: EntitySet::new(),
    };
    verifier.params();
    if verifier.errors.is_empty() {
        let outcome = verifier
            .block(kernel.body, false)
            .and_then(|()| verifier.signature(kernel.body, &[], Some(&[])));
        verifier.report(None, outcome);
    }
    // The range analysis relies on all the other rules.
    if verifier.errors.is_empty() {
        verifier.capacities();
    }
    if verifier.errors.is_empty() { Ok(()) } else { Err(verifier.errors) }
}

type Outcome = Result<(), String>;

macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err(format!($($message)*));
        }
    };
}

mod index;

struct Verifier<'a> {
    kernel: &'a Kernel,
    errors: Vec<VerifyError>,
    blocks: EntitySet<Block>,
    insts: EntitySet<Inst>,
    defined: EntitySet<Value>,
    in_scope: EntitySet<Value>,
    /// The values whose types mention only what exists.
    sound: EntitySet<Value>,
}

impl Verifier<'_> {
    fn report(&mut self, inst: Option<Inst>, outcome: Outcome) {
        if let Err(message) = outcome {
            let site = inst.map(|inst| self.kernel[inst].site).unwrap_or_default();
            self.errors.push(VerifyError { inst, site, message });
        }
    }

    fn params(&mut self) {
        let kernel = self.kernel;
        let mut names = FxHashSet::default();
        for name in kernel.dims.values().filter(|&name| !names.insert(name)) {
            self.report(None, Err(format!("two dims are named `{name}`")));
        }
        let mut names = FxHashSet::default();
        let mut after_scratch = false;
        for ParamData { name, kind, ty, .. } in kernel.params.values() {
            let outcome = (|| {
                require!(names.insert(name), "the name is taken");
                require!(*kind != ParamKind::Scalar || ty.is_scalar(), "a scalar has a shape");
                require!(
                    !after_scratch || *kind == ParamKind::Scratch,
                    "it follows a scratch tensor"
                );
                self.ty(ty)
            })();
            after_scratch |= *kind == ParamKind::Scratch;
            self.report(None, outcome.map_err(|why| format!("parameter `{name}`: {why}")));
        }
        for &(input, output) in &kernel.in_place {
            let pair = kernel.params.get(input).zip(kernel.params.get(output));
            if !pair.is_some_and(|(input, output)| {
                input.kind == ParamKind::Tensor(Role::In)
                    && matches!(output.kind, ParamKind::Tensor(Role::Out | Role::InOut))
                    && input.ty == output.ty
            }) {
                let message =
                    format!("{input} and {output} are not an input and an output of one type");
                self.report(None, Err(message));
            }
        }
    }

    fn value(&self, value: Value) -> Outcome {
        require!(self.in_scope.contains(value), "{value} is not in scope");
        require!(self.sound.contains(value), "{value} has a broken type");
        Ok(())
    }

    fn sym(&self, sym: &Sym) -> Outcome {
        for atom in sym.atoms() {
            match atom {
                Atom::Dim(dim) => require!(self.kernel.dims.is_valid(*dim), "{dim} does not exist"),
                Atom::Value(value) => {
                    self.value(*value)?;
                    let ty = self.kernel.ty(*value);
                    require!(
                        ty.is_scalar() && ty.dtype.is_integer(),
                        "{value} is in a symbolic integer, but is not an integer scalar"
                    );
                }
                Atom::Pair(_, pair) => pair.iter().try_for_each(|side| self.sym(side))?,
            }
        }
        Ok(())
    }

    fn ty(&self, ty: &Type) -> Outcome {
        require!(ty.shape.len() <= limits::RANK, "the rank is above {}", limits::RANK);
        for len in &ty.shape {
            self.sym(len)?;
            require!(len.as_constant().is_none_or(|len| len >= 0), "a length is negative");
        }
        Ok(())
    }

    /// Brings `values` into scope, even if they are faulty, so that their uses get no blame.
    fn define(&mut self, values: &[Value], inst: Option<Inst>) -> Outcome {
        let mut outcome = Ok(());
        for &value in values {
            let data =
                self.kernel.values.get(value).ok_or_else(|| format!("{value} does not exist"))?;
            require!(self.defined.insert(value), "{value} is defined twice");
            require!(data.inst == inst, "{value} names the wrong definition");
            match self.ty(&data.ty) {
                Ok(()) => drop(self.sound.insert(value)),
                error => outcome = error,
            }
            self.in_scope.insert(value);
        }
        outcome
    }

    fn block(&mut self, block: Block, in_parallel: bool) -> Outcome {
        let kernel = self.kernel;
        let data = kernel.blocks.get(block).ok_or_else(|| format!("{block} does not exist"))?;
        require!(self.blocks.insert(block), "{block} is used twice");
        let mut outcome = self.define(&data.params, None);
        let mut results = Vec::new();
        for &inst in &data.insts {
            if !kernel.insts.is_valid(inst) || !self.insts.insert(inst) {
                outcome = Err(format!("{inst} does not exist or is used twice"));
                continue;
            }
            let verdict = stacker::maybe_grow(64 << 10, 1 << 20, || self.inst(inst, in_parallel));
            self.report(Some(inst), verdict);
            results.extend(&kernel[inst].results);
        }
        let yields = data.yields.iter().try_for_each(|&value| self.value(value));
        for &value in data.params.iter().chain(results) {
            self.in_scope.remove(value);
        }
        outcome.and(yields)
    }

    fn inst(&mut self, inst: Inst, in_parallel: bool) -> Outcome {
        let InstData { op, results, .. } = &self.kernel[inst];
        let is_parallel = matches!(op, Op::Parallel { .. });
        let mut outcome = op.clone().operands_mut().iter().try_for_each(|operand| match operand {
            OperandMut::Value(value) => self.value(**value),
            OperandMut::Sym(sym) => self.sym(sym),
        });
        for block in op.blocks() {
            outcome = outcome.and(self.block(block, in_parallel || is_parallel));
        }
        outcome.and(self.define(results, Some(inst)))?;
        require!(!(is_parallel && in_parallel), "a parallel loop is inside another");
        self.op(op)?;
        self.agree("the results", &self.types(results), &self.kernel.result_types(op))
    }

    fn types(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.kernel.ty(value).clone()).collect()
    }

    fn show(&self, types: &[Type]) -> String {
        let shown: Vec<_> = types.iter().map(|ty| self.kernel.show_type(ty)).collect();
        format!("({})", shown.join(", "))
    }

    fn agree(&self, what: &str, found: &[Type], wanted: &[Type]) -> Outcome {
        require!(
            found == wanted,
            "{what}: expected {}, found {}",
            self.show(wanted),
            self.show(found)
        );
        Ok(())
    }

    fn has_type(&self, value: Value, dtype: DType, shape: Vec<Sym>) -> Outcome {
        self.agree(&value.to_string(), &self.types(&[value]), &[Type { dtype, shape }])
    }

    fn signature(&self, block: Block, params: &[Type], yields: Option<&[Type]>) -> Outcome {
        let data = &self.kernel[block];
        self.agree("the block's parameters", &self.types(&data.params), params)?;
        yields.map_or(Ok(()), |yields| self.agree("the yields", &self.types(&data.yields), yields))
    }

    fn param(&self, param: Param) -> Result<&ParamData, String> {
        self.kernel.params.get(param).ok_or_else(|| format!("{param} does not exist"))
    }

    fn subscripts(&self, at: &[Subscript], of: &Type) -> Outcome {
        require!(at.len() == of.shape.len(), "{} subscripts for rank {}", at.len(), of.shape.len());
        let stands_still =
            |at: &Subscript| matches!(at, Subscript::Range { step, .. } if step.is(0));
        require!(!at.iter().any(stands_still), "a step is zero");
        Ok(())
    }

    /// The rules of one operation, whose operands are in scope.
    fn op(&self, op: &Op) -> Outcome {
        let kernel = self.kernel;
        let counter = Type::scalar(DType::I64);
        match op {
            Op::Const(_) | Op::Size(_) | Op::Iota(_) => {}
            Op::Print { texts, values } => {
                require!(texts.len() == values.len() + 1, "a text is missing")
            }
            Op::Reshape(Reshape { tile, axes, lengths }) => {
                let sides = [axes.len(), lengths.len()];
                require!(matches!(sides, [1, (2..)] | [(2..), 1]), "it neither splits nor merges");
                self.length(*tile, axes.end - 1)?;
            }
            Op::Concatenate { tiles, axis } => {
                require!(!tiles.is_empty(), "there is nothing to join");
                self.length(tiles[0], *axis)?;
                for &tile in tiles {
                    let Type { dtype, mut shape } = kernel.ty(tiles[0]).clone();
                    shape[*axis] = self.length(tile, *axis)?.clone();
                    self.has_type(tile, dtype, shape)?;
                }
            }
            Op::Product(product) => {
                let (left, right) = (kernel.ty(product.left), kernel.ty(product.right));
                let (takes, rank) = (
                    matches!(left.dtype, DType::F32 | DType::F64 | DType::I32 | DType::I64),
                    left.shape.len(),
                );
                require!(takes && left.dtype == right.dtype, "there is no such product");
                let agrees =
                    |axis: usize| axis + 2 == rank || left.shape[axis] == right.shape[axis];
                require!(
                    rank >= 2 && right.shape.len() == rank && (0..rank).all(agrees),
                    "the shapes of a product differ"
                );
            }
            Op::Scan(Scan { kind, value, axis }) => {
                let takes = matches!(kernel.ty(*value).dtype, DType::F32 | DType::F64 | DType::I64);
                require!(
                    takes && matches!(kind, ReduceKind::Sum | ReduceKind::Prod),
                    "there is no such scan"
                );
                self.length(*value, *axis)?;
            }
            Op::Sort(Sort { value, axis, .. }) => {
                let dtype = kernel.ty(*value).dtype;
                require!(Elementwise::Lt.result(&[dtype; 2]).is_some(), "{dtype} has no order");
                self.length(*value, *axis)?;
            }
            Op::Arg(param) => {
                let param = self.param(*param)?;
                require!(param.kind == ParamKind::Scalar, "`{}` is not a scalar", param.name);
            }
            Op::Map(function, args) => {
                let types = self.types(args);
                let dtypes: Vec<_> = types.iter().map(|ty| ty.dtype).collect();
                let name = function.name();
                require!(
                    function.result(&dtypes).is_some(),
                    "`{name}` does not take {}",
                    self.show(&types)
                );
                let agree = types.iter().all(|ty| ty.shape == types[0].shape);
                require!(agree, "the shapes differ: {}", self.show(&types));
            }
            Op::Broadcast { value, axes, shape } => {
                let differ = (0..axes.len()).all(|own| !axes[..own].contains(&axes[own]));
                let exist = axes.iter().all(|&axis| axis < shape.len());
                require!(differ && exist, "{axes:?} are not distinct axes of the result");
                let lengths = axes.iter().map(|&axis| shape[axis].clone()).collect();
                self.has_type(*value, kernel.ty(*value).dtype, lengths)?;
            }
            Op::Load { tensor, at } => {
                let tensor = self.param(*tensor)?;
                require!(tensor.kind != ParamKind::Scalar, "`{}` is not a tensor", tensor.name);
                self.subscripts(at, &tensor.ty)?;
            }
            Op::Blank(ty) => require!(!ty.is_scalar(), "a scalar cannot be blank"),
            Op::Prefetch { tensor, at } => {
                let tensor = self.param(*tensor)?;
                let is_input = tensor.kind == ParamKind::Tensor(Role::In);
                require!(is_input, "`{}` is not an input", tensor.name);
                self.subscripts(at, &tensor.ty)?;
            }
            Op::Store { tensor, at, value } => {
                let tensor = self.param(*tensor)?;
                require!(tensor.kind.is_writable(), "`{}` is not writable", tensor.name);
                self.subscripts(at, &tensor.ty)?;
                self.has_type(*value, tensor.ty.dtype, Subscript::shape(at))?;
            }
            Op::Extract { tile, at } => self.subscripts(at, kernel.ty(*tile))?,
            Op::Insert { tile, at, value } => {
                self.subscripts(at, kernel.ty(*tile))?;
                self.has_type(*value, kernel.ty(*tile).dtype, Subscript::shape(at))?;
            }
            Op::Reduce(reduce) => self.reduce(reduce)?,
            Op::Check(Check::Index { index, .. }) => {
                self.has_type(*index, DType::I64, Vec::new())?
            }
            Op::Check(Check::Divisor(value)) => {
                require!(kernel.ty(*value).dtype.is_integer(), "the divisor is not an integer");
            }
            Op::Check(check) => self.index_check(check)?,
            Op::Gather { tile, index, axis } => self.index(*tile, *index, *axis)?,
            Op::Lookup { tile, positions, axis } => self.lookup(*tile, *positions, *axis)?,
            Op::Scatter(scatter) => self.scatter(scatter)?,
            Op::Repeat { tile, counts, axis, .. } => {
                self.counts(*counts, self.length(*tile, *axis)?)?
            }
            Op::For { carried, body, .. } => {
                let carried = self.types(carried);
                self.signature(*body, &[&[counter], &carried[..]].concat(), Some(&carried))?;
            }
            Op::If { condition, then, otherwise } => {
                self.has_type(*condition, DType::Bool, Vec::new())?;
                self.signature(*then, &[], None)?;
                self.signature(*otherwise, &[], Some(&self.types(&kernel[*then].yields)))?;
            }
            Op::Parallel { extents, body } => {
                self.signature(*body, &vec![counter; extents.len()], Some(&[]))?;
            }
        }
        Ok(())
    }

    fn reduce(&self, &Reduce { kind, value, times, axis, .. }: &Reduce) -> Outcome {
        let Type { dtype, shape } = self.kernel.ty(value);
        require!(axis < shape.len(), "there is no axis {axis} in rank {}", shape.len());
        let is_float = matches!(dtype, DType::F32 | DType::F64);
        let takes = match kind {
            ReduceKind::Sum | ReduceKind::Prod => *dtype == DType::I64,
            ReduceKind::Max | ReduceKind::Min => !dtype.is_float(),
            ReduceKind::ArgMax | ReduceKind::ArgMin => dtype.is_integer(),
        };
        require!(is_float || takes, "{kind:?} does not take {dtype}");
        times.map_or(Ok(()), |times| {
            require!(kind == ReduceKind::Sum && is_float, "only a float sum takes a second factor");
            self.has_type(times, *dtype, shape.clone())
        })
    }

    fn capacities(&mut self) {
        let kernel = self.kernel;
        let facts = Facts::of(kernel);
        // A length is blamed once, where it first appears.
        let mut seen = FxHashSet::default();
        kernel.walk(kernel.body, &mut |inst| {
            let mut lengths =
                kernel[inst].results.iter().flat_map(|&value| &kernel.ty(value).shape);
            if let Some(len) =
                lengths.find(|&len| seen.insert(len) && facts.capacity(len).is_none())
            {
                let message = format!("no dims bound the length {}", kernel.show(len));
                self.report(Some(inst), Err(message));
            }
        });
    }
}
