//! What computing a value involves, once streaming has been followed back to memory.

use super::Temp;
use crate::cost::operation_count;
use rustc_hash::{FxHashMap, FxHashSet};
use std::rc::Rc;
use tilex_xir::analysis::{Facts, Relation, relation};
use tilex_xir::ir::{Kernel, Op, Param, Subscript, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Tensor(Param),
    Temp(Temp),
}

impl Place {
    pub fn is_constant(self, kernel: &Kernel) -> bool {
        matches!(self, Self::Tensor(tensor) if kernel.is_constant(tensor))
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
    /// The load, the tile with this home, or the value written.
    pub value: Value,
    pub at: Vec<Subscript>,
    /// Whether the stage's point `i` touches element `i` of `at`, with nothing broadcast.
    pub in_step: bool,
    /// The axis of the place that the stage's last axis moves along.
    pub lane_axis: Option<usize>,
    /// Whether each lane goes to a position of its own, which the data decides.
    pub is_scattered: bool,
}

impl Access {
    pub fn write(place: Place, value: Value, at: Vec<Subscript>) -> Self {
        let lane_axis = range_axes(&at).last();
        Self { place, value, at, in_step: true, lane_axis, is_scattered: false }
    }

    /// How this access relates to a write.
    pub fn relation(&self, kernel: &Kernel, facts: &Facts, write: &Access) -> Relation {
        if !self.place.is_changed_by(kernel, write.place) {
            return Relation::Disjoint;
        }
        match relation(facts, &self.at, &write.at) {
            Relation::Same if !self.in_step => Relation::Unknown,
            relation => relation,
        }
    }

    /// Whether the stage's last axis takes consecutive positions of the place's last axis.
    pub fn is_along_row(&self) -> bool {
        matches!(self.at.last(), Some(Subscript::Range { step, .. }) if step.is(1))
            && self.lane_axis == Some(self.at.len() - 1)
    }

    /// Whether its position depends on a value that `test` selects.
    pub fn mentions(&self, test: impl Fn(Value) -> bool) -> bool {
        self.at.iter().any(|subscript| match subscript {
            Subscript::Point(start) | Subscript::Range { start, .. } => start.any_value(&test),
        })
    }
}

fn range_axes(at: &[Subscript]) -> impl Iterator<Item = usize> {
    (0..at.len()).filter(|&axis| matches!(at[axis], Subscript::Range { .. }))
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Footprint {
    /// The streamed values, once for each way that they are indexed.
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

/// The part of a value that a stage goes over.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct View {
    at: Vec<Subscript>,
    in_step: bool,
    lane_axis: Option<usize>,
    is_scattered: bool,
}

impl View {
    fn through(&self, at: &[Subscript]) -> Self {
        let lane_axis = self.lane_axis.and_then(|axis| range_axes(at).nth(axis));
        Self { at: Subscript::compose(at, &self.at), lane_axis, ..*self }
    }

    fn access(&self, place: Place, value: Value) -> Access {
        Access {
            place,
            value,
            at: self.at.clone(),
            in_step: self.in_step,
            lane_axis: self.lane_axis,
            is_scattered: self.is_scattered,
        }
    }
}

/// The values that a stage already computes, each under a view.
pub(super) type Seen = FxHashSet<(Value, Rc<View>)>;

pub(super) struct Tracer<'a> {
    pub kernel: &'a Kernel,
    pub homes: &'a FxHashMap<Value, Temp>,
    pub known: &'a Seen,
}

impl Tracer<'_> {
    /// What `roots`, which share a shape, add to what is known. `defined` is computed even if it is
    /// a scalar or has a home. Gives up after `budget` values.
    pub fn trace(
        &self,
        roots: &[Value],
        defined: Option<Value>,
        budget: usize,
    ) -> Option<(Footprint, Seen)> {
        let kernel = self.kernel;
        let shape = &kernel.ty(roots[0]).shape;
        let whole = Rc::new(View {
            at: Subscript::whole(shape),
            in_step: true,
            lane_axis: shape.len().checked_sub(1),
            is_scattered: false,
        });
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
            let (value, view) = item;
            if Some(value) != defined {
                if kernel.ty(value).is_scalar() {
                    footprint.scalars.push(value);
                    continue;
                }
                if let Some(&home) = self.homes.get(&value) {
                    footprint.reads.push(view.access(Place::Temp(home), value));
                    continue;
                }
            }
            footprint.computed.push(value);
            let op = kernel.definition(value).expect("a block's tile parameters have homes");
            if !matches!(op, Op::Map(..)) {
                footprint
                    .scalars
                    .extend(op.uses().into_iter().filter(|&used| kernel.ty(used).is_scalar()));
            }
            match op {
                Op::Map(_, args) => work.extend(args.iter().map(|&arg| (arg, view.clone()))),
                Op::Load { tensor, at } => {
                    footprint.reads.push(view.through(at).access(Place::Tensor(*tensor), value))
                }
                Op::Extract { tile, at } => work.push((*tile, Rc::new(view.through(at)))),
                Op::Broadcast { value, axes, .. } => {
                    let at = axes.iter().map(|&axis| view.at[axis].clone()).collect();
                    let lane_axis = axes.iter().position(|&axis| Some(axis) == view.lane_axis);
                    work.push((*value, Rc::new(View { at, in_step: false, lane_axis, ..*view })));
                }
                Op::Lookup { tile, positions, axis } => {
                    let mut at = view.at.clone();
                    at[*axis] = Subscript::prefix(kernel.ty(*tile).shape[*axis].clone());
                    let is_shared = matches!(
                        (kernel.definition(*positions), view.lane_axis),
                        (Some(Op::Broadcast { axes, .. }), Some(lanes)) if !axes.contains(&lanes)
                    );
                    let is_scattered = view.is_scattered || !is_shared;
                    work.push((*tile, Rc::new(View { at, in_step: false, is_scattered, ..*view })));
                    work.push((*positions, view));
                }
                _ => {}
            }
        }
        Some((footprint, seen))
    }
}
