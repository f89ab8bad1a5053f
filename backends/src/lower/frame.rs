//! What a function starts from: its arguments, its scalars, and the memory for its temporaries.

use super::bundle;
use crate::memory::DUMMY_REACH;
use crate::packet::{Builder, Expr, Ty, Val, Var};
use cranelift_entity::{EntityRef, PrimaryMap};
use rustc_hash::FxHashMap;
use tilex_abi::{DType, Fault, ParameterKind, Signature, Slots, Strides, WORKSPACE_ALIGN};
use tilex_planner::schedule::Temp;
use tilex_planner::{Phase, Problem, Variant};
use tilex_xir::elementwise::Elementwise;
use tilex_xir::ir::{Dim, Inst, Op, Param, ParamKind, Value};
use tilex_xir::sym::{Atom, PairOp, Sym};

/// The dtype that holds a `dtype` in memory.
pub fn stored(dtype: DType) -> DType {
    if dtype == DType::Bool { DType::U8 } else { dtype }
}

pub struct Tensor {
    pub pointer: Val,
    /// In elements, by declared axis. The first is unused if there is a `batch`.
    pub strides: Vec<Val>,
    /// A first axis that stands for several, with the stride of each.
    pub batch: Option<(Dim, Vec<Val>)>,
}

pub struct Frame<'a> {
    problem: &'a Problem<'a>,
    dims: PrimaryMap<Dim, Val>,
    /// The sizes of the axes that each dim stands for.
    pub batches: PrimaryMap<Dim, Vec<Val>>,
    pub tensors: PrimaryMap<Param, Tensor>,
    /// The scalars lowered so far.
    pub scalars: FxHashMap<Value, Val>,
    args: PrimaryMap<Param, Val>,
}

impl<'a> Frame<'a> {
    /// Reads everything in `slots`. What goes unused is dropped later.
    pub fn new(
        b: &mut Builder,
        problem: &'a Problem<'a>,
        signature: &Signature,
        slots: Val,
    ) -> Self {
        let (kernel, addressing) = (problem.kernel, problem.addressing);
        let layout = Slots::new(signature, addressing);
        let read = |b: &mut Builder, slot: usize, ty: Ty| {
            let pointer = b.offset(slots, slot as i64, size_of::<i64>());
            b.load(pointer, ty)
        };
        let dims: PrimaryMap<Dim, Val> =
            kernel.dims.keys().map(|dim| read(b, layout.dim(dim.index()), Ty::I64)).collect();
        let batches = dims.iter().map(|(dim, &whole)| match addressing.batch_axes[dim.index()] {
            1 => vec![whole],
            axes => (0..axes)
                .map(|axis| read(b, layout.batch_size(dim.index(), axis), Ty::I64))
                .collect(),
        });
        let batches = batches.collect();
        let (tensors, scalars, args) = Default::default();
        let mut frame = Self { problem, dims, batches, tensors, scalars, args };

        for (param, data) in kernel.params.iter() {
            let (index, shape) = (param.index(), &data.ty.shape);
            let arg = match data.kind {
                ParamKind::Scalar => {
                    read(b, layout.parameter(index), Ty::Data(stored(data.ty.dtype), 1))
                }
                ParamKind::Tensor(_) => read(b, layout.parameter(index), Ty::Pointer),
                ParamKind::Scratch => slots,
            };
            let strides = frame.packed_strides(b, shape, problem.strides(param));
            let mut tensor = Tensor { pointer: arg, strides, batch: None };
            if !problem.strides(param).is_packed()
                && let ParameterKind::Tensor { shape: declared, .. } =
                    &signature.parameters[index].kind
            {
                let batch =
                    signature.batch_of(declared).filter(|&dim| addressing.batch_axes[dim] > 1);
                let extra = batch.map_or(0, |dim| addressing.batch_axes[dim] - 1);
                let mut strides: Vec<Val> = (0..shape.len() + extra)
                    .map(|axis| read(b, layout.stride(index, axis), Ty::I64))
                    .collect();
                if let Some((axis, stride)) = problem.strides(param).fixed_stride(shape.len()) {
                    strides[extra + axis] = b.int(stride);
                }
                tensor.batch = batch.map(|dim| (Dim::new(dim), strides[..=extra].to_vec()));
                tensor.strides = strides.split_off(extra);
            }
            frame.tensors.push(tensor);
            frame.args.push(arg);
        }
        for &inst in kernel[kernel.body]
            .insts
            .iter()
            .filter(|&&inst| !matches!(kernel[inst].op, Op::Parallel { .. }))
        {
            frame.lower_pure(b, inst);
        }
        frame
    }

    /// The strides of a tensor with no gaps, whose axes lie in the order of `class`.
    fn packed_strides(&self, b: &mut Builder, shape: &[Sym], class: Strides) -> Vec<Val> {
        let order = || class.order(shape.len());
        let in_memory: Vec<Sym> = order().map(|axis| shape[axis].clone()).collect();
        let mut strides: Vec<_> = order().zip(self.dense_strides(b, &in_memory, 1)).collect();
        strides.sort_by_key(|&(axis, _)| axis);
        strides.into_iter().map(|(_, stride)| stride).collect()
    }

    /// Row-major strides, with each row padded to a multiple of `row_multiple`.
    pub fn dense_strides(&self, b: &mut Builder, shape: &[Sym], row_multiple: usize) -> Vec<Val> {
        let mut strides = vec![b.int(1); shape.len()];
        for axis in (1..shape.len()).rev() {
            let length = self.sym(b, &shape[axis]);
            let length =
                if axis + 1 == shape.len() { b.round_up(length, row_multiple) } else { length };
            strides[axis - 1] = b.mul(strides[axis], length);
        }
        strides
    }

    /// Lays the scratch tensors out one after another.
    pub fn place_scratch(&mut self, b: &mut Builder, shared: Val) {
        let mut offset = b.int(0);
        for (param, data) in
            self.problem.kernel.params.iter().filter(|(_, data)| data.kind == ParamKind::Scratch)
        {
            self.tensors[param].pointer = b.offset(shared, offset, 1);
            let bytes = self.sym(b, &(Sym::product(&data.ty.shape) * data.ty.dtype.size() as i64));
            let bytes = b.round_up(bytes, WORKSPACE_ALIGN);
            offset = b.add(offset, bytes);
        }
    }

    /// Lowers a scalar instruction that reads no tensor and no tile.
    pub fn lower_pure(&mut self, b: &mut Builder, inst: Inst) {
        let kernel = self.problem.kernel;
        let val = match &kernel[inst].op {
            Op::Const(constant) => b.constant(*constant),
            Op::Arg(param) if kernel[*param].ty.dtype == DType::Bool => b.ne(self.args[*param], 0),
            Op::Arg(param) => self.args[*param],
            Op::Size(sym) => self.sym(b, sym),
            Op::Map(op @ (Elementwise::FloorDiv | Elementwise::Mod), args) => {
                let args = [args[0], args[1]].map(|arg| self.with_known_sign(b, arg));
                bundle::apply_once(b, *op, &args)
            }
            Op::Map(op, args) => bundle::apply_once(
                b,
                *op,
                &args.iter().map(|arg| self.scalars[arg]).collect::<Vec<_>>(),
            ),
            op => unreachable!("{op:?} is not a pure scalar operation"),
        };
        self.scalars.insert(kernel[inst].results[0], val);
    }

    /// Clears a sign bit that is proven clear, so that the back end drops what handles negatives.
    fn with_known_sign(&self, b: &mut Builder, value: Value) -> Val {
        let (kernel, facts, val) = (self.problem.kernel, &self.problem.facts, self.scalars[&value]);
        match kernel.ty(value).dtype == DType::I64 && facts.is_nonnegative(&facts.exact(value)) {
            true => b.and(val, i64::MAX),
            false => val,
        }
    }

    pub fn dim(&self, dim: Dim) -> Val {
        self.dims[dim]
    }

    /// The dim that `extent` is, if any, and the sizes of the axes that it stands for.
    pub fn axes(&self, b: &mut Builder, extent: &Sym) -> (Option<Dim>, Vec<Val>) {
        match extent.as_atom() {
            Some(&Atom::Dim(dim)) => (Some(dim), self.batches[dim].clone()),
            _ => (None, vec![self.sym(b, extent)]),
        }
    }

    pub fn atom(&self, b: &mut Builder, atom: &Atom) -> Val {
        match atom {
            Atom::Dim(dim) => self.dims[*dim],
            Atom::Value(value) => b.convert(self.scalars[value], DType::I64),
            Atom::Pair(op, pair) => {
                let (left, right) = (self.sym(b, &pair[0]), self.sym(b, &pair[1]));
                match op {
                    PairOp::Min => b.min(left, right),
                    PairOp::Max => b.max(left, right),
                    PairOp::Div => bundle::apply_once(b, Elementwise::FloorDiv, &[left, right]),
                }
            }
        }
    }

    /// An `i64`: a scalar, or a vector if it differs between the packet's programs.
    pub fn sym(&self, b: &mut Builder, sym: &Sym) -> Val {
        let mut sum = b.int(0);
        for term in sym.terms() {
            let mut product = b.int(term.coefficient as i64);
            for atom in &term.atoms {
                let factor = self.atom(b, atom);
                product = b.mul(factor, product);
            }
            sum = b.add(product, sum);
        }
        sum
    }
}

/// What a function needs of its local workspace, which holds in this order: the fault record, the
/// dummy, the temporaries that are not on the stack, and spill space for one stage at a time.
#[derive(Default)]
pub struct Workspace {
    pub before_temps: usize,
    pub spill_bytes: usize,
}

pub struct Array {
    pub address: ArrayAddress,
    /// In elements of one program.
    pub strides: Vec<Val>,
    pub elements: Val,
}

#[derive(Clone, Copy)]
pub enum ArrayAddress {
    Fixed(Val),
    /// It swaps storage with other temporaries.
    Swapped(Var),
}

pub struct Storage {
    pub workspace: Workspace,
    pub fault: Val,
    /// Where masked-off programs load and store.
    pub dummy: Val,
    pub arrays: PrimaryMap<Temp, Array>,
    spill: Val,
    /// The spill space taken by the current stage.
    pub spilled: usize,
}

impl Storage {
    pub fn new(
        b: &mut Builder,
        frame: &Frame,
        phase: &Phase,
        variant: &Variant,
        local: Val,
    ) -> Self {
        let (kernel, packet, schedule) =
            (frame.problem.kernel, variant.choice.packet(), &variant.schedule);
        let mut may_mask = false;
        kernel.walk(phase.body, &mut |inst| {
            may_mask |=
                matches!(kernel[inst].op, Op::Check(_)) || phase.varying.diverges(&kernel[inst].op)
        });
        let dummy_bytes = if may_mask && packet.programs() > 1 { 2 * DUMMY_REACH } else { 0 };
        let workspace =
            Workspace { before_temps: Fault::RESERVED_BYTES + dummy_bytes, ..Workspace::default() };
        let swapped: Vec<Temp> = schedule.swapped().collect();

        let (mut offset, mut arrays) = (b.int(workspace.before_temps as i64), PrimaryMap::new());
        for (temp, data) in schedule.temps.iter() {
            let strides = frame.dense_strides(
                b,
                &[&[Sym::from(1)], &data.capacity[..]].concat(),
                packet.local_lanes,
            );
            let elements = strides[0];
            let storage = match variant.on_stack.get(&temp) {
                Some(&bytes) => zeroed_stack(b, Ty::Data(stored(data.dtype), packet.width), bytes),
                None => {
                    let storage = b.offset(local, offset, 1);
                    let bytes = b.mul(elements, (packet.programs() * data.dtype.size()) as i64);
                    let bytes = b.round_up(bytes, WORKSPACE_ALIGN);
                    offset = b.add(offset, bytes);
                    storage
                }
            };
            let array = b.define(Expr::Alloca { temp, storage }, Ty::Pointer);
            let address = if swapped.contains(&temp) {
                ArrayAddress::Swapped(b.variable(array))
            } else {
                ArrayAddress::Fixed(array)
            };
            arrays.push(Array { address, strides: strides[1..].to_vec(), elements });
        }
        let dummy = b.offset(local, (Fault::RESERVED_BYTES + DUMMY_REACH) as i64, 1);
        Self {
            workspace,
            fault: local,
            dummy,
            arrays,
            spill: b.offset(local, offset, 1),
            spilled: 0,
        }
    }

    /// Memory that lasts until the stage ends.
    pub fn spill(&mut self, b: &mut Builder, bytes: usize) -> Val {
        let pointer = b.offset(self.spill, self.spilled as i64, 1);
        self.spilled += bytes.next_multiple_of(WORKSPACE_ALIGN);
        self.workspace.spill_bytes = self.workspace.spill_bytes.max(self.spilled);
        pointer
    }
}

/// Padding lanes are read too, and an optimiser may assume anything of stack never written.
fn zeroed_stack(b: &mut Builder, packet: Ty, bytes: usize) -> Val {
    let (storage, zero) = (b.define(Expr::Stack(bytes.max(1)), Ty::Pointer), b.zero(packet));
    for index in 0..bytes / packet.bytes() {
        let pointer = b.offset(storage, index as i64, packet.bytes());
        b.store(pointer, zero);
    }
    storage
}
