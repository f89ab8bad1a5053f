//! What a phase does once its snapshots are chosen: loops, their order, and the temporaries.
//!
//! A tile value either has a *buffer*, a temporary that holds it, or is *inlined*: it is reloaded or
//! recomputed inside each loop that needs it. A loop is a [`Stage`], which feeds [`Sink`]s.

mod buffers;
mod build;
mod footprint;
mod open_stage;
mod pipeline;
mod prefetch;

pub use build::{Hazard, Unschedulable, build};
pub use footprint::{Access, Footprint, Place};
pub use pipeline::Pipeline;
pub use prefetch::{Prefetch, Reach};

use crate::{Packet, Problem};
use cranelift_entity::{PrimaryMap, entity_impl};
use rustc_hash::FxHashMap;
use tilex_abi::{DType, Role};
use tilex_xir::ir::{Inst, Kernel, Op, Order, Param, ParamKind, Reduce, ReduceKind, Site, Value};
use tilex_xir::sym::Sym;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Temp(u32);
entity_impl!(Temp, "temp");

/// An array that each program has to itself.
#[derive(Clone, Debug, PartialEq)]
pub struct TempData {
    pub dtype: DType,
    /// The greatest length of each axis, in terms of dims.
    pub capacity: Vec<Sym>,
    /// The value that it was made for.
    pub origin: Value,
}

impl TempData {
    /// Bytes for a whole packet, given each axis's capacity. Rows are padded to whole packets.
    pub fn bytes(&self, packet: Packet, capacity: impl Fn(&Sym) -> Option<f64>) -> Option<f64> {
        let (last, outer) = self.capacity.split_last()?;
        let slots = (capacity(last)? / packet.local_lanes as f64).ceil();
        let rows: f64 = outer.iter().map(capacity).product::<Option<f64>>()?;
        Some(rows * slots * (packet.width * self.dtype.size()) as f64)
    }

    /// [`TempData::bytes`], if no open dim has a say.
    pub fn fixed_bytes(&self, packet: Packet) -> Option<f64> {
        self.bytes(packet, |length| Some(length.as_constant()? as f64))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Schedule {
    pub temps: PrimaryMap<Temp, TempData>,
    pub buffers: FxHashMap<Value, Temp>,
    pub steps: Vec<Step>,
    /// What the outermost stages of all programs touch of the rows that each has to itself.
    pub tensor_bytes: Sym,
}

impl Schedule {
    /// Whether some loop could write past the caches.
    pub(crate) fn can_store_non_temporally(&self, problem: &Problem, packet: Packet) -> bool {
        self.outermost_stages().any(|stage| stage.can_store_non_temporally(problem, packet))
    }

    /// Every step at any depth, each before those inside it.
    pub fn walk(&self) -> impl Iterator<Item = &Step> {
        let mut pending: Vec<&Step> = self.steps.iter().rev().collect();
        std::iter::from_fn(move || {
            let step = pending.pop()?;
            match step {
                Step::For { body, .. } => pending.extend(body.iter().rev()),
                Step::If { then, otherwise, .. } => {
                    pending.extend(then.iter().chain(otherwise).rev())
                }
                Step::Scalar { .. } | Step::Stage(_) | Step::Product { .. } => {}
            }
            Some(step)
        })
    }

    /// In the order of their numbers.
    pub fn stages(&self) -> Vec<&Stage> {
        self.walk().filter_map(Step::as_stage).collect()
    }

    pub fn products(&self) -> impl Iterator<Item = (Inst, &[Footprint; 2])> {
        self.walk().filter_map(|step| {
            if let Step::Product { inst, operands } = step { Some((*inst, operands)) } else { None }
        })
    }

    /// The temporaries that swap their storage.
    pub fn swapped(&self) -> impl Iterator<Item = Temp> {
        let swaps = self
            .walk()
            .filter_map(|step| if let Step::For { swaps, .. } = step { Some(swaps) } else { None });
        swaps.flatten().map(|&(temp, _)| temp)
    }

    /// The stages that are in no loop or branch.
    pub fn outermost_stages(&self) -> impl Iterator<Item = &Stage> {
        self.steps.iter().filter_map(Step::as_stage)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// An instruction with a scalar result, or a check of scalars.
    Scalar {
        inst: Inst,
        footprint: Footprint,
    },
    Stage(Stage),
    /// A product of two axes, into its buffer. Each footprint is that of an operand.
    Product {
        inst: Inst,
        operands: [Footprint; 2],
    },
    /// After each trip, for all pairs `(to, from)` in `swaps` at once, `to` takes over the storage
    /// of `from`.
    For {
        inst: Inst,
        body: Vec<Step>,
        swaps: Vec<(Temp, Temp)>,
        prefetches: Vec<Prefetch>,
    },
    If {
        inst: Inst,
        then: Vec<Step>,
        otherwise: Vec<Step>,
    },
}

impl Step {
    pub fn as_stage(&self) -> Option<&Stage> {
        if let Self::Stage(stage) = self { Some(stage) } else { None }
    }
}

/// The body of a loop nest over `shape`. At each point it computes the values of all its sinks before it writes
/// any, and the points may be visited in any order that the reductions allow.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stage {
    /// Its place among all stages of the schedule.
    pub number: usize,
    pub shape: Vec<Sym>,
    pub sinks: Vec<Sink>,
    pub footprint: Footprint,
    pub writes: Vec<Access>,
    /// What it asks for ahead of time, if the plan prefetches.
    pub prefetches: Vec<Prefetch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sink {
    /// Computes a value into its buffer. The stage's other sinks see it without reading it back.
    Snapshot(Value),
    Copy {
        value: Value,
        to: Temp,
    },
    /// Writes the new part of an `Insert` into the result's buffer, which holds the old tile.
    Insert(Inst),
    Store(Inst),
    Reduce(Inst),
    /// A `Check::Divisor` of a tile. Alone in its stage, which then runs in row-major order.
    Check(Inst),
}

/// How the reductions of a stage walk their axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Walk {
    pub axis: usize,
    /// Whether the lanes of one program share the axis, rather than each following all of it.
    pub shared: bool,
    /// Whether each lane has to keep the stripes of a sum apart.
    pub is_striped: bool,
}

impl Walk {
    pub fn of(kernel: &Kernel, reduce: &Reduce) -> Self {
        let is_last = reduce.axis + 1 == kernel.ty(reduce.value).shape.len();
        let order = Some(reduce.order).filter(|_| is_order_sensitive(kernel, reduce));
        Self {
            axis: reduce.axis,
            shared: is_last && order != Some(Order::Sequential),
            is_striped: !is_last && order == Some(Order::Striped),
        }
    }
}

/// Whether the order of the elements can change the result.
pub fn is_order_sensitive(kernel: &Kernel, reduce: &Reduce) -> bool {
    matches!(reduce.kind, ReduceKind::Sum | ReduceKind::Prod)
        && kernel.ty(reduce.value).dtype.is_float()
}

impl Stage {
    pub fn reductions<'a>(
        &'a self,
        kernel: &'a Kernel,
    ) -> impl Iterator<Item = (Inst, &'a Reduce)> {
        self.sinks.iter().filter_map(|sink| match *sink {
            Sink::Reduce(inst) if let Op::Reduce(reduce) = &kernel[inst].op => Some((inst, reduce)),
            _ => None,
        })
    }

    /// Where its last sink comes from.
    pub fn site(&self, kernel: &Kernel) -> Site {
        let inst = match self.sinks[self.sinks.len() - 1] {
            Sink::Snapshot(value) | Sink::Copy { value, .. } => kernel[value].inst,
            Sink::Insert(inst) | Sink::Store(inst) | Sink::Reduce(inst) | Sink::Check(inst) => {
                Some(inst)
            }
        };
        inst.map_or_else(Site::default, |inst| kernel[inst].site)
    }

    pub fn accesses(&self) -> impl Iterator<Item = &Access> {
        self.footprint.reads.iter().chain(&self.writes)
    }

    /// All reductions of a stage walk alike.
    pub fn walk(&self, kernel: &Kernel) -> Option<Walk> {
        self.reductions(kernel).next().map(|(_, reduce)| Walk::of(kernel, reduce))
    }

    /// Whether it can write past the caches. It must only fill rows of outputs from other tensors:
    /// then it may start anywhere along the row, and does not read back what it writes.
    pub fn can_store_non_temporally(&self, problem: &Problem, packet: Packet) -> bool {
        /// The narrowest non-temporal store of a vector.
        const STREAMED_BYTES: usize = 16;
        let kernel = problem.kernel;
        let is_from_elsewhere = |read: &Access| read.place.is_constant(kernel);
        let fills_output = |write: &Access| {
            let is_output = |tensor: Param| {
                kernel[tensor].kind == ParamKind::Tensor(Role::Out)
                    && kernel.in_place.iter().all(|&(_, output)| output != tensor)
                    && packet.width * kernel[tensor].ty.dtype.size() >= STREAMED_BYTES
                    && write
                        .map
                        .along_row()
                        .is_some_and(|(axis, _)| problem.is_contiguous(tensor, axis))
            };
            matches!(write.place, Place::Tensor(tensor) if is_output(tensor))
                && write.is_along_row()
        };
        problem.machine.has_non_temporal_stores
            && packet.programs() == 1
            && self.sinks.iter().all(|sink| matches!(sink, Sink::Store(_)))
            && self.shape.iter().all(Sym::is_static)
            && self.footprint.reads.iter().all(is_from_elsewhere)
            && self.writes.iter().all(fills_output)
    }
}

/// Whether a value is a tile that can be computed element by element wherever it is needed.
pub fn can_inline(kernel: &Kernel, value: Value) -> bool {
    let pure = matches!(
        kernel.definition(value),
        Some(
            Op::Iota(_)
                | Op::Map(..)
                | Op::Broadcast { .. }
                | Op::Load { .. }
                | Op::Extract { .. }
                | Op::Reshape(_)
                | Op::Lookup { .. }
                | Op::Blank(_)
        )
    );
    pure && !kernel.ty(value).is_scalar()
}
