//! What computing a value involves, once inlining has been followed back to memory.

use super::{Schedule, Temp};
use crate::Analysed;
use crate::operations::operation_count;
use rustc_hash::{FxHashMap, FxHashSet};
use std::rc::Rc;
use tilex_abi::Strides;
use tilex_xir::analysis::{Facts, Relation, relation};
use tilex_xir::ir::{IndexMap, Kernel, Op, Param, Reshape, Subscript, Value};
use tilex_xir::sym::Sym;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Tensor(Param),
    Temp(Temp),
}

impl Place {
    pub fn is_constant(self, kernel: &Kernel) -> bool {
        matches!(self, Self::Tensor(tensor) if kernel.is_constant(tensor))
    }

    /// The class of its strides, and its shape.
    pub fn layout<'a>(self, problem: &'a Analysed, schedule: &'a Schedule) -> (Strides, &'a [Sym]) {
        match self {
            Self::Temp(temp) => (Strides::Dense, &schedule.temps[temp].capacity),
            Self::Tensor(tensor) => (problem.strides(tensor), &problem.kernel[tensor].ty.shape),
        }
    }

    fn is_changed_by(self, kernel: &Kernel, written: Place) -> bool {
        match (self, written) {
            (Self::Tensor(read), Self::Tensor(written)) => kernel.aliases(read, written),
            _ => self == written,
        }
    }
}

/// The elements of one place that a stage reads or writes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub place: Place,
    /// The load, the tile with this buffer, or the value written.
    pub value: Value,
    pub map: IndexMap,
}

impl Access {
    pub fn write(place: Place, value: Value, at: Vec<Subscript>) -> Self {
        Self { place, value, map: IndexMap::new(at) }
    }

    /// How this access relates to a write.
    pub fn relation(&self, kernel: &Kernel, facts: &Facts, write: &Access) -> Relation {
        if !self.place.is_changed_by(kernel, write.place) {
            return Relation::Disjoint;
        }
        match relation(facts, &self.map.at, &write.map.at) {
            Relation::Same if !self.map.is_in_step() => Relation::Unknown,
            relation => relation,
        }
    }

    /// Whether the stage's last axis takes consecutive positions of the place's last axis.
    pub fn is_along_row(&self) -> bool {
        self.map.along_row().is_some_and(|(axis, step)| axis + 1 == self.map.at.len() && step.is(1))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Footprint {
    /// The inlined values, once for each way that they are indexed.
    pub computed: Vec<Value>,
    pub reads: Vec<Access>,
    pub scalars: Vec<Value>,
}

impl Footprint {
    /// Roughly how many basic operations one packet takes.
    pub fn operations(&self, kernel: &Kernel) -> u32 {
        let count = |&value: &Value| match kernel.definition(value) {
            Some(Op::Map(function, args)) => {
                operation_count(*function, kernel.ty(args[args.len() - 1]).dtype)
            }
            _ => 0,
        };
        self.computed.iter().map(count).sum::<u32>() + self.reads.len() as u32
    }

    pub(super) fn extend(&mut self, other: Footprint) {
        self.computed.extend(other.computed);
        self.reads.extend(other.reads);
        self.scalars.extend(other.scalars);
    }
}

/// The values that a stage already computes, each under a map.
pub(super) type Seen = FxHashSet<(Value, Rc<IndexMap>)>;

pub(super) struct Tracer<'a> {
    pub kernel: &'a Kernel,
    pub buffers: &'a FxHashMap<Value, Temp>,
    pub known: &'a Seen,
}

impl Tracer<'_> {
    /// What `roots`, which share a shape, add to what is known. `defined` is computed even if it is
    /// a scalar or has a buffer. Gives up after `budget` values.
    pub fn trace(
        &self,
        roots: &[Value],
        defined: Option<Value>,
        budget: usize,
    ) -> Option<(Footprint, Seen)> {
        let kernel = self.kernel;
        let shape = &kernel.ty(roots[0]).shape;
        let whole = Rc::new(IndexMap::identity(shape));
        let mut work: Vec<_> = roots.iter().map(|&root| (root, whole.clone())).collect();
        let (mut footprint, mut seen) = (Footprint::default(), Seen::default());
        shape
            .iter()
            .for_each(|length| length.for_each_value(&mut |value| footprint.scalars.push(value)));
        while let Some(item) = work.pop() {
            if self.known.contains(&item) || !seen.insert(item.clone()) {
                continue;
            }
            if seen.len() > budget {
                return None;
            }
            let (value, map) = item;
            if Some(value) != defined {
                if kernel.ty(value).is_scalar() {
                    footprint.scalars.push(value);
                    continue;
                }
                if let Some(&buffer) = self.buffers.get(&value) {
                    footprint.reads.push(Access {
                        place: Place::Temp(buffer),
                        value,
                        map: (*map).clone(),
                    });
                    continue;
                }
            }
            footprint.computed.push(value);
            let op = kernel.definition(value).expect("a block's tile parameters have buffers");
            if !matches!(op, Op::Map(..)) {
                footprint
                    .scalars
                    .extend(op.uses().into_iter().filter(|&used| kernel.ty(used).is_scalar()));
            }
            match op {
                Op::Map(_, args) => work.extend(args.iter().map(|&arg| (arg, map.clone()))),
                &Op::Load { tensor, .. } => {
                    let map = map.through(kernel, op);
                    footprint.reads.push(Access { place: Place::Tensor(tensor), value, map })
                }
                &Op::Extract { tile, .. }
                | &Op::Reshape(Reshape { tile, .. })
                | &Op::Broadcast { value: tile, .. } => {
                    work.push((tile, Rc::new(map.through(kernel, op))))
                }
                &Op::Lookup { tile, positions, .. } => {
                    work.extend([(tile, Rc::new(map.through(kernel, op))), (positions, map)])
                }
                _ => {}
            }
        }
        Some((footprint, seen))
    }
}
