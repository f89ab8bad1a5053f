//! A schedule boiled down to what its cost depends on, whatever the packet.

use super::Operations;
use crate::problem::{packed_stride, stride};
use crate::schedule::{
    Access, Footprint, Place, Schedule, Sink, Stage, Step, Temp, is_order_sensitive,
};
use crate::{Phase, Problem};
use rustc_hash::FxHashSet;
use tilex_abi::Strides;
use tilex_xir::analysis::{End, Threshold};
use tilex_xir::elementwise::Elementwise;
use tilex_xir::ir::{Inst, Kernel, Op, ReduceKind, Subscript, Value};
use tilex_xir::sym::{Atom, Sym};

/// Stands in for a count that only the data decides.
const UNKNOWN_COUNT: i64 = 16;

/// How far apart two neighbours lie in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Gap {
    Zero,
    Unit,
    /// Every second or third element, or backwards: a shuffle sorts that out.
    Near,
    Far,
    /// Wherever the data says, within a row.
    Scattered,
}

impl Gap {
    fn of(step: &Sym) -> Self {
        match step.as_constant() {
            Some(0) => Self::Zero,
            Some(1) => Self::Unit,
            Some(2 | 3 | -1) => Self::Near,
            _ => Self::Far,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Traffic {
    pub temp: Option<Temp>,
    pub element_bytes: f64,
    pub is_write: bool,
    /// Between neighbouring elements of the stage.
    pub along_lanes: Gap,
    /// Between neighbouring programs. For a temporary, whether their positions differ.
    pub across_programs: Gap,
    /// For a temporary: its lanes can own these elements if their number divides this.
    pub alignment: i64,
    /// The greatest power of two that divides the bytes between a tensor's rows, if they are known.
    pub row_alignment: Option<f64>,
    /// Whether this is where the program first touches the tensor.
    pub is_first: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Reduction {
    pub element_bytes: f64,
    pub is_ordered: bool,
    /// Vector operations that take in one packet.
    pub operations: f64,
}

/// A stage, or a run of scalar instructions.
#[derive(Clone, Debug, Default)]
pub(super) struct Piece {
    /// How often a program runs the innermost loop.
    pub repeats: Sym,
    /// The innermost loop's length. `None` for scalars.
    pub length: Option<Sym>,
    pub operations: Operations,
    /// For scalars: the part of `operations` that differs between programs.
    pub varying: Operations,
    pub traffic: Vec<Traffic>,
    pub reductions: Vec<Reduction>,
    /// Whether the lanes of a program share the innermost loop.
    pub is_shared: bool,
    /// Whether each reduction ends with its lanes joining.
    pub joins_lanes: bool,
    /// Whether a mask changes once along the row, at a place that differs between programs.
    pub has_own_threshold: bool,
    /// Whether each run waits for the one before.
    pub is_chained: bool,
    pub most_unroll: usize,
    /// The most packets that are written out in full, if the length is known.
    pub most_straight: Option<i64>,
}

impl Piece {
    pub fn most_unroll(&self) -> usize {
        if self.is_shared { self.most_unroll } else { 1 }
    }
}

pub(super) struct Profile<'a> {
    pub(super) problem: &'a Problem<'a>,
    pub(super) phase: &'a Phase,
    pub(super) schedule: &'a Schedule,
    pub(super) pieces: Vec<Piece>,
    pub(super) traded: FxHashSet<Temp>,
    touched: FxHashSet<(Place, Vec<Subscript>)>,
}

impl<'a> Profile<'a> {
    pub fn of(problem: &'a Problem<'a>, phase: &'a Phase, schedule: &'a Schedule) -> Self {
        let (traded, touched) = Default::default();
        let mut profile = Self { problem, phase, schedule, pieces: Vec::new(), traded, touched };
        profile.add_steps(&schedule.steps, &1.into(), false);
        profile
    }

    /// A stand-in for `count` that is known at launch.
    fn at_launch(&self, count: &Sym) -> Sym {
        let Problem { kernel, facts, uses, .. } = self.problem;
        let bound =
            facts.bound(count, End::High, &|value| uses.defining_block(value) != kernel.body);
        bound
            .filter(|bound| {
                bound.as_constant().is_none_or(|most| most < i32::MAX.into() || count.is_static())
            })
            .unwrap_or(UNKNOWN_COUNT.into())
    }

    fn add_steps(&mut self, steps: &[Step], repeats: &Sym, is_chained: bool) {
        let kernel = self.problem.kernel;
        let mut scalars =
            Piece { repeats: repeats.clone(), is_chained, most_unroll: 1, ..Piece::default() };
        for step in steps {
            match step {
                Step::Scalar { inst, footprint } => {
                    let operations = self.operations(footprint);
                    scalars.operations += operations;
                    if kernel[*inst].results.iter().any(|&result| self.phase.varying.value(result))
                    {
                        scalars.varying += operations;
                    }
                    scalars.traffic.extend(self.traffic(&footprint.reads, &[]));
                }
                Step::Stage(stage) if stage.shape.is_empty() => {
                    scalars.traffic.extend(self.traffic(&[], &stage.writes))
                }
                Step::Stage(stage) => self.add_stage(stage, repeats),
                Step::For { inst, body, trades, .. } => {
                    let Op::For { count, carried, .. } = &kernel[*inst].op else {
                        unreachable!("a loop step")
                    };
                    self.traded.extend(trades.iter().map(|&(temp, _)| temp));
                    let deeper = repeats * &self.at_launch(count);
                    let repeats = if deeper.weight() < 64 { &deeper } else { repeats };
                    self.add_steps(
                        body,
                        repeats,
                        carried.iter().any(|&value| kernel.ty(value).is_scalar()),
                    );
                }
                Step::If { inst, .. } if only_checks(kernel, *inst) => {}
                Step::If { then, otherwise, .. } => {
                    [then, otherwise]
                        .into_iter()
                        .for_each(|branch| self.add_steps(branch, repeats, false));
                }
            }
        }
        self.pieces.push(scalars);
    }

    fn add_stage(&mut self, stage: &Stage, repeats: &Sym) {
        let kernel = self.problem.kernel;
        let lengths: Vec<Sym> = stage.shape.iter().map(|length| self.at_launch(length)).collect();
        let (length, outer) = lengths.split_last().expect("a stage over a tile");
        let walk = stage.walk(kernel);
        let reductions = stage.reductions(kernel).map(|(_, reduce)| {
            let dtype = kernel.ty(reduce.value).dtype;
            let operations = match reduce.kind {
                ReduceKind::ArgMax | ReduceKind::ArgMin => 6.0,
                ReduceKind::Max | ReduceKind::Min if dtype.is_float() => 3.5,
                _ => 1.0,
            };
            Reduction {
                element_bytes: dtype.size() as f64,
                is_ordered: is_order_sensitive(kernel, reduce),
                operations,
            }
        });
        let mut operations = self.operations(&stage.footprint);
        if let [Sink::Check(_)] = stage.sinks[..] {
            operations += Operations::of(Elementwise::Eq, tilex_abi::DType::I32);
        }
        let mut traffic = self.traffic(&stage.footprint.reads, &stage.writes);
        // What stays the same along the row comes from memory once.
        for each in traffic.iter_mut().filter(|each| each.along_lanes == Gap::Zero) {
            each.is_first = false;
        }
        let piece = Piece {
            repeats: Sym::product(outer) * repeats,
            length: Some(length.clone()),
            operations,
            traffic,
            reductions: reductions.collect(),
            is_shared: walk.is_none_or(|walk| walk.shared || walk.axis < outer.len()),
            joins_lanes: walk.is_some_and(|walk| walk.shared),
            has_own_threshold: (stage.footprint.computed.iter())
                .filter_map(|&mask| Threshold::of(kernel, mask))
                .any(|threshold| self.phase.varying.value(threshold.bound)),
            most_unroll: stage.unroll(kernel, 8),
            most_straight: stage.most_straight(kernel),
            ..Piece::default()
        };
        self.pieces.push(piece);
    }

    fn operations(&self, footprint: &Footprint) -> Operations {
        let kernel = self.problem.kernel;
        let mut total = Operations::default();
        for &value in &footprint.computed {
            if let Some(Op::Map(function, args)) = kernel.definition(value) {
                total += Operations::of(*function, kernel.ty(args[args.len() - 1]).dtype);
            }
        }
        total
    }

    fn traffic(&mut self, reads: &[Access], writes: &[Access]) -> Vec<Traffic> {
        let accesses =
            reads.iter().map(|read| (read, false)).chain(writes.iter().map(|write| (write, true)));
        accesses.map(|(access, is_write)| self.describe(access, is_write)).collect()
    }

    fn describe(&mut self, access: &Access, is_write: bool) -> Traffic {
        let kernel = self.problem.kernel;
        let last = access.at.len().wrapping_sub(1);
        let (temp, shape, strides) = match access.place {
            Place::Temp(temp) => (Some(temp), &self.schedule.temps[temp].capacity, Strides::Dense),
            Place::Tensor(tensor) => (None, &kernel[tensor].ty.shape, self.problem.strides(tensor)),
        };
        let gap = |axis: usize, step: &Sym| {
            stride(strides, shape, axis).map_or(Gap::Far, |stride| Gap::of(&(stride * step)))
        };
        let start = |axis: usize| match &access.at[axis] {
            Subscript::Point(start) | Subscript::Range { start, .. } => start,
        };
        let along_lanes = match access.lane_axis.map(|axis| (axis, &access.at[axis])) {
            _ if access.is_scattered => Gap::Scattered,
            Some((axis, Subscript::Range { step, .. })) => gap(axis, step),
            _ => Gap::Zero,
        };
        let counter: Option<Value> = kernel[self.phase.body].params.last().copied();
        let moving: Vec<usize> =
            (0..access.at.len()).filter(|&axis| self.phase.varying.sym(start(axis))).collect();
        let across_programs = match (&moving[..], counter) {
            _ if access.is_scattered => Gap::Far,
            ([], _) => Gap::Zero,
            (&[axis], Some(counter)) => match start(axis).split(&Atom::Value(counter)) {
                (factor, rest) if !self.phase.varying.sym(&rest) => gap(axis, &factor),
                _ => Gap::Far,
            },
            _ => Gap::Far,
        };
        let element_bytes = kernel.ty(access.value).dtype.size() as f64;
        let outermost = strides.order(shape.len()).next();
        let is_along_row = access.lane_axis == Some(last) && along_lanes == Gap::Unit;
        Traffic {
            temp,
            element_bytes,
            is_write,
            along_lanes,
            across_programs,
            alignment: if is_along_row { start(last).as_constant().unwrap_or(1) } else { 1 },
            row_alignment: (access
                .lane_axis
                .filter(|&axis| temp.is_none() && Some(axis) != outermost))
            .and_then(|axis| (packed_stride(strides, shape, axis) * &shape[axis]).as_constant())
            .map(|row| 2f64.powi(row.trailing_zeros() as i32) * element_bytes),
            is_first: temp.is_none() && self.touched.insert((access.place, access.at.clone())),
        }
    }
}

/// Whether a branch does nothing but look for an error, and so is hardly ever taken.
fn only_checks(kernel: &Kernel, branch: Inst) -> bool {
    let mut has_effect = !kernel[branch].results.is_empty();
    for block in kernel[branch].op.blocks() {
        kernel.walk(block, &mut |inst| has_effect |= matches!(kernel[inst].op, Op::Store { .. }));
    }
    !has_effect
}
