//! A schedule boiled down to what its cost depends on, whatever the packet.

use crate::nest::Skeleton;
use crate::operations::Operations;
use crate::problem::{packed_stride, stride};
use crate::schedule::{Access, Footprint, Place, Schedule, Sink, Stage, Step, Temp};
use crate::{Analysed, Phase, Problem};
use rustc_hash::FxHashSet;
use tilex_xir::analysis::{End, Threshold};
use tilex_xir::elementwise::Elementwise;
use tilex_xir::ir::{Inst, Kernel, Op, ReduceKind, Subscript, Value};
use tilex_xir::sym::{Atom, Sym};

/// Stands in for a count that only the data decides.
const UNKNOWN_COUNT: i64 = 16;

/// An operand of a product comes from afar, which takes as long as so many operations on it.
const FETCH_OPERATIONS: u32 = 4;

/// How far apart two neighbours lie in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum StrideClass {
    Zero,
    Unit,
    /// Every second or third element, or backwards: a shuffle sorts that out.
    Near,
    Far,
    /// Wherever the data says, within a row.
    Scattered,
}

impl StrideClass {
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
    /// How many writes are interleaved with this one, itself included.
    pub turns: f64,
    /// Between neighbouring elements of the stage.
    pub along_lanes: StrideClass,
    /// Between neighbouring programs. For a temporary, whether their positions differ.
    pub across_programs: StrideClass,
    /// For a temporary: its lanes can own these elements if their number divides this.
    pub alignment: i64,
    /// The greatest power of two that divides the bytes between a tensor's rows, if they are known.
    pub row_alignment: Option<f64>,
    /// The bytes to the next program's element, and to that of the stage's next row, where known.
    pub program_bytes: Option<f64>,
    pub row_bytes: Option<f64>,
    /// Whether this is where the program first touches the tensor.
    pub is_first: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Reduction {
    pub element_bytes: f64,
    /// Vector operations that take in one packet.
    pub operations: f64,
}

/// A stage, or a run of scalar instructions.
#[derive(Clone, Debug, Default)]
pub(super) struct LoopSummary {
    /// How often a program runs the innermost loop.
    pub repeats: Sym,
    /// The innermost loop's length. `None` for scalars.
    pub length: Option<Sym>,
    pub operations: Operations,
    /// For scalars: the part of `operations` that differs between programs.
    pub varying: Operations,
    pub traffic: Vec<Traffic>,
    pub reductions: Vec<Reduction>,
    /// For a stage with loops: its number, and what its nests have in common.
    pub stage: Option<(usize, Skeleton)>,
    /// Whether a mask changes once along the row, at a place that differs between programs.
    pub has_own_threshold: bool,
    /// Whether each run waits for the one before.
    pub is_chained: bool,
    /// Whether the data gives each program its own number of `repeats`.
    pub is_ragged: bool,
    /// For part of a product, where a repeat is one element: its operations and its bytes.
    pub product: Option<(f64, f64)>,
}

pub(super) struct Profile<'a> {
    pub(super) problem: &'a Problem<'a>,
    pub(super) phase: &'a Phase,
    pub(super) schedule: &'a Schedule,
    pub(super) summaries: Vec<LoopSummary>,
    touched: FxHashSet<(Place, Vec<Subscript>)>,
}

impl<'a> Profile<'a> {
    pub fn of(problem: &'a Problem<'a>, phase: &'a Phase, schedule: &'a Schedule) -> Self {
        let touched = Default::default();
        let mut profile = Self { problem, phase, schedule, summaries: Vec::new(), touched };
        profile.add_steps(&schedule.steps, &1.into(), false);
        profile
    }

    /// A stand-in for `count` that is known at launch.
    fn at_launch(&self, count: &Sym) -> Sym {
        self.bound_at_launch(count).unwrap_or(UNKNOWN_COUNT.into())
    }

    fn bound_at_launch(&self, count: &Sym) -> Option<Sym> {
        let Analysed { kernel, facts, uses, .. } = &self.problem.analysed;
        let bound =
            facts.bound(count, End::High, &|value| uses.defining_block(value) != kernel.body);
        bound.filter(|bound| {
            bound.as_constant().is_none_or(|most| most < i32::MAX.into() || count.is_static())
        })
    }

    fn add_steps(&mut self, steps: &[Step], repeats: &Sym, is_chained: bool) {
        let kernel = self.problem.kernel;
        let mut scalars =
            LoopSummary { repeats: repeats.clone(), is_chained, ..LoopSummary::default() };
        for step in steps {
            match step {
                Step::Scalar { inst, footprint } => {
                    let operations = self.operations(footprint);
                    scalars.operations += operations;
                    if kernel[*inst].results.iter().any(|&result| self.phase.varying.value(result))
                    {
                        scalars.varying += operations;
                    }
                    scalars.traffic.extend(self.traffic(&footprint.reads, &[], None));
                }
                Step::Stage(stage) if stage.shape.is_empty() => {
                    scalars.traffic.extend(self.traffic(&[], &stage.writes, None))
                }
                Step::Stage(stage) => self.add_stage(stage, repeats),
                Step::Product { inst, operands } => self.add_product(*inst, operands, repeats),
                Step::For { inst, body, .. } => {
                    let Op::For { count, carried, .. } = &kernel[*inst].op else {
                        unreachable!("a loop step")
                    };
                    let deeper = repeats * &self.at_launch(count);
                    let repeats = if deeper.weight() < 64 { &deeper } else { repeats };
                    let first = self.summaries.len();
                    self.add_steps(
                        body,
                        repeats,
                        carried.iter().any(|&value| kernel.ty(value).is_scalar()),
                    );
                    if self.phase.varying.sym(count) && self.bound_at_launch(count).is_none() {
                        self.summaries[first..].iter_mut().for_each(|each| each.is_ragged = true);
                    }
                }
                Step::If { inst, .. } if only_checks(kernel, *inst) => {}
                Step::If { then, otherwise, .. } => {
                    [then, otherwise]
                        .into_iter()
                        .for_each(|branch| self.add_steps(branch, repeats, false));
                }
            }
        }
        self.summaries.push(scalars);
    }

    fn add_stage(&mut self, stage: &Stage, repeats: &Sym) {
        let kernel = self.problem.kernel;
        let skeleton = Skeleton::of(self.problem, self.phase, self.schedule, stage);
        let lengths: Vec<Sym> =
            skeleton.axes.iter().map(|&axis| self.at_launch(&stage.shape[axis])).collect();
        let (length, outer) = lengths.split_last().expect("a stage over a tile");
        let reductions = stage.reductions(kernel).map(|(_, reduce)| {
            let dtype = kernel.ty(reduce.value).dtype;
            let operations = match reduce.kind {
                ReduceKind::ArgMax | ReduceKind::ArgMin => 6.0,
                ReduceKind::Max | ReduceKind::Min if dtype.is_float() => 3.5,
                _ => 1.0,
            };
            Reduction { element_bytes: dtype.size() as f64, operations }
        });
        let mut operations = self.operations(&stage.footprint);
        if let [Sink::Check(_)] = stage.sinks[..] {
            operations += Operations::of(Elementwise::Eq, tilex_abi::DType::I32);
        }
        let mut traffic =
            self.traffic(&stage.footprint.reads, &stage.writes, skeleton.axes.last().copied());
        for turns in &skeleton.interleaved {
            for each in &mut traffic[stage.footprint.reads.len()..][turns.clone()] {
                (each.along_lanes, each.turns) = (StrideClass::Unit, turns.len() as f64);
            }
        }
        // What stays the same along the row comes from memory once.
        for each in traffic.iter_mut().filter(|each| each.along_lanes == StrideClass::Zero) {
            each.is_first = false;
        }
        let summary = LoopSummary {
            repeats: Sym::product(outer) * repeats,
            length: Some(length.clone()),
            operations,
            traffic,
            reductions: reductions.collect(),
            stage: Some((stage.number, skeleton)),
            has_own_threshold: (stage.footprint.computed.iter())
                .filter_map(|&mask| Threshold::of(kernel, mask))
                .any(|threshold| self.phase.varying.value(threshold.bound)),
            ..LoopSummary::default()
        };
        self.summaries.push(summary);
    }

    fn add_product(&mut self, inst: Inst, footprints: &[Footprint; 2], repeats: &Sym) {
        let kernel = self.problem.kernel;
        let types =
            Vec::from_iter(kernel[inst].op.uses().into_iter().map(|operand| kernel.ty(operand)));
        let [rows, columns, depth] = [(0, 0), (1, 0), (0, 1)]
            .map(|(operand, axis)| self.at_launch(&types[operand].shape[axis]));
        let fetching =
            |footprint: &Footprint| f64::from(FETCH_OPERATIONS + footprint.operations(kernel));
        let work = [
            (&rows * &columns, 1.0),
            (rows, fetching(&footprints[0])),
            (columns, fetching(&footprints[1])),
        ];
        self.summaries.extend(work.map(|(count, operations)| LoopSummary {
            repeats: count * &depth * repeats,
            product: Some((operations, types[0].dtype.size() as f64)),
            ..LoopSummary::default()
        }));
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

    /// `lanes` is the innermost loop.
    fn traffic(
        &mut self,
        reads: &[Access],
        writes: &[Access],
        lanes: Option<usize>,
    ) -> Vec<Traffic> {
        let accesses =
            reads.iter().map(|read| (read, false)).chain(writes.iter().map(|write| (write, true)));
        accesses.map(|(access, is_write)| self.describe(access, is_write, lanes)).collect()
    }

    fn describe(&mut self, access: &Access, is_write: bool, lanes: Option<usize>) -> Traffic {
        let (kernel, map) = (self.problem.kernel, &access.map);
        let temp = if let Place::Temp(temp) = access.place { Some(temp) } else { None };
        let (strides, shape) = access.place.layout(self.problem, self.schedule);
        let class = |axis: usize, step: &Sym| {
            stride(strides, shape, axis)
                .map_or(StrideClass::Far, |stride| StrideClass::of(&(stride * step)))
        };
        let (start, along) =
            (|axis: usize| map.at[axis].start(), lanes.and_then(|lanes| map.along(lanes)));
        let along_lanes = match along {
            _ if map.is_gathered(lanes) => StrideClass::Scattered,
            Some((axis, step)) => class(axis, step),
            None => StrideClass::Zero,
        };
        let counter: Option<Value> = kernel[self.phase.body].params.last().copied();
        let moving: Vec<usize> =
            (0..map.at.len()).filter(|&axis| self.phase.varying.sym(start(axis))).collect();
        let step = match (&moving[..], counter) {
            (&[axis], Some(counter)) => {
                let (factor, rest) = start(axis).split(&Atom::Value(counter));
                (!self.phase.varying.sym(&rest)).then_some((axis, factor))
            }
            _ => None,
        };
        let across_programs = match &step {
            _ if along_lanes == StrideClass::Scattered => StrideClass::Far,
            _ if moving.is_empty() => StrideClass::Zero,
            Some((axis, factor)) => class(*axis, factor),
            None => StrideClass::Far,
        };
        let element_bytes = kernel.ty(access.value).dtype.size() as f64;
        let outermost = strides.order(shape.len()).next();
        let (lane_axis, last) = (along.map(|(axis, _)| axis), map.at.len().wrapping_sub(1));
        let is_along_row = lane_axis == Some(last) && along_lanes == StrideClass::Unit;
        let bytes =
            |elements: Sym| Some(elements.as_constant()?.unsigned_abs() as f64 * element_bytes);
        let next_row = (0..map.rank)
            .rev()
            .filter(|&each| Some(each) != lanes)
            .find_map(|each| map.along(each));
        Traffic {
            temp,
            element_bytes,
            is_write,
            turns: 1.0,
            along_lanes,
            across_programs,
            alignment: if is_along_row { start(last).as_constant().unwrap_or(1) } else { 1 },
            row_alignment: (lane_axis.filter(|&axis| temp.is_none() && Some(axis) != outermost))
                .and_then(|axis| (packed_stride(strides, shape, axis) * &shape[axis]).as_constant())
                .map(|row| 2f64.powi(row.trailing_zeros() as i32) * element_bytes),
            program_bytes: step
                .and_then(|(axis, factor)| bytes(stride(strides, shape, axis)? * &factor)),
            row_bytes: next_row
                .and_then(|(axis, step)| bytes(stride(strides, shape, axis)? * step)),
            is_first: temp.is_none() && self.touched.insert((access.place, map.at.clone())),
        }
    }
}

/// Whether a branch does nothing but look for an error, and so is hardly ever taken.
fn only_checks(kernel: &Kernel, branch: Inst) -> bool {
    let stores = |block| kernel.contains(block, |op| matches!(op, Op::Store { .. }));
    kernel[branch].results.is_empty() && !kernel[branch].op.blocks().into_iter().any(stores)
}
