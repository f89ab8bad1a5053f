//! What the lowering of one variant knows, and where its tensors and temporaries lie.

use super::copies::Copies;
use super::loads::{Runs, Table};
use super::memory::{Home, Memory};
use super::operand::{Operand, Position};
use super::ranges::Ranges;
use super::reduce::elem_of;
use super::unit::Unit;
use super::windows::Slider;
use crate::describe::{Builder, Control, Elem, Expr, Function, Tensor, int};
use crate::interface::Interface;
use crate::limits::length;
use rustc_hash::FxHashMap;
use tilex_abi::DType;
use tilex_planner::npu::{Kind, Layout, Variant, own_subscripts};
use tilex_planner::schedule::{Access, Temp};
use tilex_planner::{Analysed, Phase};
use tilex_xir::ir::{Inst, Kernel, Param, ParamKind, Value};
use tilex_xir::sym::Sym;

/// More than UB holds, and little enough to add up.
pub const TOO_MANY: i64 = 1 << 30;

/// What is the same for all phases.
pub struct Shared<'a> {
    pub problem: &'a Analysed<'a>,
    pub ranges: Ranges<'a>,
    pub interface: &'a Interface,
    /// The open ones, as fields of the tiling.
    pub dims: Vec<Option<Expr>>,
    pub cores: Expr,
}

impl Shared<'_> {
    pub fn length(&self, len: &Sym) -> Expr {
        length(len, &self.dims)
    }

    pub fn capacity(&self, len: &Sym) -> Expr {
        self.length(&self.problem.facts.capacity(len).expect("verified lengths are bounded"))
    }

    pub fn name_of(&self, scalar: Param) -> String {
        let found = self.interface.scalars.iter().find(|each| each.param == scalar);
        found.expect("a bound scalar is folded").name.clone()
    }
}

/// Fields of the tiling. The planner's formulas will define the variant's own.
pub struct Fields {
    /// The programs of each core.
    pub each: Expr,
    pub size: Expr,
    pub buffers: Expr,
    pub parts: Expr,
    pub segments: Expr,
    pub pass: Expr,
}

/// A part of the workspace that a variant needs for each program in progress.
pub struct Slab {
    pub tensor: Tensor,
    pub shape: Vec<Expr>,
    pub elem: Elem,
}

pub struct Lowering<'a> {
    pub shared: &'a Shared<'a>,
    pub kernel: &'a Kernel,
    pub phase: &'a Phase,
    pub variant: &'a Variant,
    pub host_checks: &'a [Inst],
    pub fields: Fields,
    /// Rows in UB are padded to a multiple of this.
    pub row_unit: i64,
    /// How many earlier phases can fail.
    pub earlier_records: i64,

    pub unit: Unit,
    pub copies: Copies,
    pub scalars: FxHashMap<Value, Operand>,
    pub hoisted: FxHashMap<Value, Memory>,
    /// A core's results of each fold, where they are in UB.
    pub partials: FxHashMap<Param, Memory>,
    pub tables: FxHashMap<Param, Table>,
    /// For each of the variant's windows.
    pub sliders: Vec<Slider>,
    pub grouped: FxHashMap<Param, Memory>,
    /// The programs of a group, and the runs of the present batch, if there are such.
    pub group: Option<Expr>,
    pub runs: Option<Runs>,
    pub temps: FxHashMap<Temp, Memory>,
    /// Which slab the present program has, and which part of it this is.
    pub slab: Expr,
    pub part: Expr,
    /// Which of how many even runs of the programs the core is at. It has one, unless there are folds.
    pub segment: (Expr, Expr),
    /// In a streamed variant: the row that the present program is folded into, and whether it is the first.
    pub fold_row: (Expr, Expr),
    /// The most that the present stage's last axis can hold.
    pub longest_row: Expr,
    /// What the present stage reads, and what this trip of it has computed.
    pub reads: &'a [Access],
    pub computed: FxHashMap<Value, Vec<(Vec<Position>, Operand)>>,

    /// The number of the next scratch tensor.
    pub scratch: u32,
    pub slabs: Vec<Slab>,
    /// Whether it relies on the [ranges](super::ranges) of dims.
    pub narrows: bool,
    pub can_fail: bool,
}

impl Control for Lowering<'_> {
    fn k(&mut self) -> &mut Builder {
        &mut self.unit.k
    }
}

pub fn saturating_product(lengths: &[Expr]) -> Expr {
    lengths.iter().fold(int(1), |all, len| Function::Times.of(all, len))
}

pub fn tensor_of(kernel: &Kernel, param: Param) -> Tensor {
    match kernel[param].kind {
        ParamKind::Scratch => Tensor::Scratch(param.as_u32()),
        _ => Tensor::Argument(param.as_u32()),
    }
}

impl Lowering<'_> {
    pub fn is_batched(&self) -> bool {
        self.variant.kind == Kind::Batched
    }

    pub fn is_packed(&self) -> bool {
        self.is_batched() && self.variant.layout == Layout::Packed
    }

    pub fn is_stored(&self, param: Param) -> bool {
        self.kernel.stores_to(self.phase.body, param)
    }

    pub fn tensor(&self, param: Param) -> Memory {
        if let Some(rows) = self.grouped.get(&param) {
            return rows.clone();
        }
        let (kernel, ty) = (self.kernel, &self.kernel[param].ty);
        let is_constant = !self.is_stored(param);
        let home =
            Home::Global { tensor: tensor_of(kernel, param), elem: elem_of(ty.dtype), is_constant };
        Memory::new(
            home,
            ty.dtype,
            &Vec::from_iter(ty.shape.iter().map(|len| self.shared.length(len))),
        )
    }

    /// Where a tile lies, unless it is inlined.
    pub fn held(&self, value: Value) -> Option<Memory> {
        let temp = || self.temps.get(self.variant.schedule.buffers.get(&value)?);
        self.hoisted.get(&value).or_else(temp).cloned()
    }

    /// Gives the present program, or batch, its temporaries.
    pub fn allocate_temporaries(&mut self) {
        let schedule = &self.variant.schedule;
        for (temp, data) in &schedule.temps {
            let held = schedule.buffers.iter().filter(|&(_, &each)| each == temp);
            let elems = held.map(|(&value, _)| self.lane_elem(value));
            let Some(elem) = elems.max_by_key(|elem| elem.size()) else { continue };
            self.narrows |= data.dtype == DType::I64 && elem == Elem::I32;
            let shape: Vec<_> = data.capacity.iter().map(|len| self.shared.length(len)).collect();
            let update = self.variant.updates.iter().find(|it| schedule.buffers[&it.value] == temp);
            let memory = match self.variant.kind {
                _ if let Some(update) = update => self.own_row(update.tensor),
                Kind::Streamed => {
                    let memory = self.in_workspace(data.dtype, elem, shape);
                    self.unit.k.watch(self.slabs[self.slabs.len() - 1].tensor);
                    memory
                }
                kind => self.in_ub(data.dtype, elem, shape, kind == Kind::Batched),
            };
            self.temps.insert(temp, memory);
        }
    }

    /// What the present program's coordinates pick of `tensor`.
    fn own_row(&mut self, tensor: Param) -> Memory {
        let own = self.subscripts(&own_subscripts(self.shared.problem, self.phase), &[]);
        let whole = self.tensor(tensor);
        Memory { origin: whole.address(&own), shape: whole.shape[own.len()..].to_vec(), ..whole }
    }

    pub fn in_ub(
        &mut self,
        dtype: DType,
        elem: Elem,
        mut shape: Vec<Expr>,
        is_batch: bool,
    ) -> Memory {
        let last = shape.len() - 1;
        let packed = shape[last].clone();
        shape[last] = packed.round_up(self.row_unit);
        if is_batch {
            let view = self.unit.buffer(elem, &(&self.fields.size * &shape[0]));
            let pitch = if self.is_packed() { &packed } else { &shape[0] };
            let origin = Position::rows_from(int(0)).times(pitch);
            return Memory { origin, ..Memory::new(Home::Local(view), dtype, &shape) };
        }
        let len = saturating_product(&shape);
        Memory::new(Home::Local(self.unit.buffer(elem, &len.least(TOO_MANY))), dtype, &shape)
    }

    pub fn in_workspace(&mut self, dtype: DType, elem: Elem, shape: Vec<Expr>) -> Memory {
        let tensor = Tensor::Scratch(self.scratch);
        self.scratch += 1;
        let memory = Memory::new(Home::Global { tensor, elem, is_constant: false }, dtype, &shape);
        let origin = (&self.slab * Expr::product(&shape)).into();
        self.slabs.push(Slab { tensor, shape, elem });
        Memory { origin, ..memory }
    }
}
