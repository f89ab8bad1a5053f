//! What a phase does once its snapshots are chosen: loops, their order, and the temporaries.
//!
//! A tile value either has a *home*, a temporary that holds it, or *streams*: it is reloaded or
//! recomputed inside each loop that needs it. A loop is a [`Stage`], which feeds [`Sink`]s.

mod build;
mod footprint;
mod homes;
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
use tilex_xir::ir::{Inst, Kernel, Op, Order, Param, ParamKind, Reduce, ReduceKind, Value};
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
    pub homes: FxHashMap<Value, Temp>,
    pub steps: Vec<Step>,
    /// What the outermost stages of all programs touch of the rows that each has to itself.
    pub tensor_bytes: Sym,
}

impl Schedule {
    /// Whether some loop could write past the caches.
    pub(crate) fn can_stream(&self, problem: &Problem, packet: Packet) -> bool {
        self.outermost_stages().any(|stage| stage.can_stream(problem, packet))
    }

    /// The stages that are in no loop or branch.
    pub fn outermost_stages(&self) -> impl Iterator<Item = &Stage> {
        self.steps
            .iter()
            .filter_map(|step| if let Step::Stage(stage) = step { Some(stage) } else { None })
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
    /// After each trip, for all pairs `(to, from)` in `trades` at once, `to` takes over the storage
    /// of `from`.
    For {
        inst: Inst,
        body: Vec<Step>,
        trades: Vec<(Temp, Temp)>,
        prefetches: Vec<Prefetch>,
    },
    If {
        inst: Inst,
        then: Vec<Step>,
        otherwise: Vec<Step>,
    },
}

/// A loop nest over `shape`. At each point it computes the values of all its sinks before it writes
/// any, and the points may be visited in any order that the reductions allow.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stage {
    pub shape: Vec<Sym>,
    pub sinks: Vec<Sink>,
    pub footprint: Footprint,
    pub writes: Vec<Access>,
    /// What it asks for ahead of time, if the plan prefetches.
    pub prefetches: Vec<Prefetch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sink {
    /// Computes a value into its home. The stage's other sinks see it without reading it back.
    Snapshot(Value),
    Copy {
        value: Value,
        to: Temp,
    },
    /// Writes the new part of an `Insert` into the result's home, which holds the old tile.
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
}

impl Walk {
    pub fn of(kernel: &Kernel, reduce: &Reduce) -> Self {
        let is_last = reduce.axis + 1 == kernel.ty(reduce.value).shape.len();
        let sequential = is_order_sensitive(kernel, reduce) && reduce.order == Order::Sequential;
        Self { axis: reduce.axis, shared: is_last && !sequential }
    }
}

/// Whether the order of the elements can change the result.
pub fn is_order_sensitive(kernel: &Kernel, reduce: &Reduce) -> bool {
    matches!(reduce.kind, ReduceKind::Sum | ReduceKind::Prod)
        && kernel.ty(reduce.value).dtype.is_float()
}

/// The vectors of partials for a reduction over `chunks` packets: its `stripes`, if it has an order.
/// Otherwise enough to hide a step's latency, but not so many that joining them costs more.
pub fn partial_count(stripes: Option<usize>, unroll: usize, chunks: u64) -> usize {
    const MOST_UNORDERED: usize = 4;
    const LEAST_CHUNKS_EACH: u64 = 4;
    match stripes {
        // Partials that no element reaches would stay at the identity.
        Some(stripes) => chunks.min(stripes as u64).next_power_of_two() as usize,
        None => {
            1 << (chunks / LEAST_CHUNKS_EACH).clamp(1, unroll.min(MOST_UNORDERED) as u64).ilog2()
        }
    }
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

    pub fn accesses(&self) -> impl Iterator<Item = &Access> {
        self.footprint.reads.iter().chain(&self.writes)
    }

    /// All reductions of a stage walk alike.
    pub fn walk(&self, kernel: &Kernel) -> Option<Walk> {
        self.reductions(kernel).next().map(|(_, reduce)| Walk::of(kernel, reduce))
    }

    /// Whether it can write past the caches. It must only fill rows of outputs from other tensors:
    /// then it may start anywhere along the row, and does not read back what it writes.
    pub fn can_stream(&self, problem: &Problem, packet: Packet) -> bool {
        /// The narrowest streaming store of a vector.
        const STREAMED_BYTES: usize = 16;
        let kernel = problem.kernel;
        let is_from_elsewhere = |read: &Access| read.place.is_constant(kernel);
        let fills_output = |write: &Access| {
            let is_output = |tensor: Param| {
                kernel[tensor].kind == ParamKind::Tensor(Role::Out)
                    && kernel.in_place.iter().all(|&(_, output)| output != tensor)
                    && packet.width * kernel[tensor].ty.dtype.size() >= STREAMED_BYTES
                    && write.lane_axis.is_some_and(|axis| problem.is_contiguous(tensor, axis))
            };
            matches!(write.place, Place::Tensor(tensor) if is_output(tensor))
                && write.is_along_row()
        };
        problem.machine.has_streaming_stores
            && packet.programs() == 1
            && self.sinks.iter().all(|sink| matches!(sink, Sink::Store(_)))
            && self.shape.iter().all(Sym::is_static)
            && self.footprint.reads.iter().all(is_from_elsewhere)
            && self.writes.iter().all(fills_output)
    }

    /// A loop of known length is written out in full if it has at most so many packets.
    pub fn most_straight(&self, kernel: &Kernel) -> Option<i64> {
        const STRAIGHT_OPERATIONS: i64 = 160;
        let operations = i64::from(self.footprint.operations(kernel)) + self.sinks.len() as i64;
        let holds_loop = self.walk(kernel).is_some_and(|walk| walk.axis + 1 < self.shape.len());
        (!holds_loop).then_some(STRAIGHT_OPERATIONS / operations)
    }

    /// Packets in one trip. Long bodies have enough to overlap without copies of themselves.
    pub fn unroll(&self, kernel: &Kernel, most: usize) -> usize {
        const BODY_OPERATIONS: u32 = 160;
        let copies = BODY_OPERATIONS / self.footprint.operations(kernel).max(1);
        1 << (copies as usize).clamp(1, most).ilog2()
    }
}

/// Whether a value is a tile that can be computed element by element wherever it is needed.
pub fn is_streamable(kernel: &Kernel, value: Value) -> bool {
    let pure = matches!(
        kernel.definition(value),
        Some(
            Op::Iota(_)
                | Op::Map(..)
                | Op::Broadcast { .. }
                | Op::Load { .. }
                | Op::Extract { .. }
                | Op::Lookup { .. }
                | Op::Blank(_)
        )
    );
    pure && !kernel.ty(value).is_scalar()
}
