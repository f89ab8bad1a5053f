//! Decides what each phase does, walking the statements from last to first.
//!
//! A statement with an effect starts a phase and asks for its operands. By the time the walk reaches
//! a value, it knows every phase that wants it. Either they all compute it for themselves, and ask
//! for its operands in turn, or it gets a phase where it stands and they read it from scratch.

use super::Guide;
use super::outline::{Guard, Outline};
use super::slice::{Pick, Slice};
use crate::partition::bands;
use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use tilex_abi::Strides;
use tilex_xir::analysis::{Facts, Relation, relation};
use tilex_xir::ir::{Block, Inst, Kernel, Op, Param, Site, Subscript, Value};
use tilex_xir::sym::Sym;

/// A load is not moved past more stores to its tensor than this, which keeps the time linear.
const MAX_STORES_PASSED: usize = 32;

pub(super) struct Phase {
    pub programs: Programs,
    pub extents: Vec<Sym>,
    /// The length that the last extent covers and the width of a band, if it counts bands.
    pub banded: Option<(Sym, Sym)>,
    pub guard: Guard,
    pub site: Site,
    pub tasks: Vec<Task>,
}

#[derive(PartialEq)]
pub(super) enum Programs {
    Serial,
    /// Those of a `Parallel` in the source, which has this body.
    Explicit(Block),
    /// Each has this slice of the tile that the phase stores.
    Sliced(Slice),
}

/// One step of a phase's programs. Values and instructions are those of the source.
pub(super) enum Task {
    /// Computes a slice of a value from slices of its operands.
    Compute(Value, Slice),
    /// Notes where in memory the result of a `Load` lies.
    Locate(Value),
    /// Notes that an earlier phase spilled the value.
    LocateSpilled(Value),
    /// Takes a slice of a value that is located, or that this phase has whole.
    Fetch(Value, Slice),
    Spill(Value, Slice),
    Store(Inst, Slice),
    /// Runs an instruction as it is, but for turning parallel loops into ordered ones.
    Run(Inst),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Want {
    Slice(Slice),
    /// Its place in memory, in order to subscript it.
    Place,
}

/// The phases, in order.
pub(super) fn schedule(
    kernel: &Kernel,
    facts: &Facts,
    outline: &Outline,
    guide: Guide,
) -> Vec<Phase> {
    let (wants, stores) = (SecondaryMap::new(), FxHashMap::default());
    let mut scheduler =
        Scheduler { kernel, facts, outline, guide, phases: Vec::new(), wants, stores };
    for &(inst, guard) in outline.statements.iter().rev() {
        scheduler.statement(inst, guard);
    }
    let mut phases = scheduler.phases;
    phases.reverse();
    phases.iter_mut().for_each(|phase| phase.tasks.reverse());
    phases
}

struct Scheduler<'a> {
    kernel: &'a Kernel,
    facts: &'a Facts,
    outline: &'a Outline,
    guide: Guide<'a>,
    /// Last first, and so are their tasks.
    phases: Vec<Phase>,
    /// Each with the phase that has it.
    wants: SecondaryMap<Value, Vec<(usize, Want)>>,
    /// The stores met so far, each with its phase.
    stores: FxHashMap<Param, Vec<(usize, &'a [Subscript])>>,
}

impl Scheduler<'_> {
    fn statement(&mut self, inst: Inst, guard: Guard) {
        let kernel = self.kernel;
        let (op, site) = (&kernel[inst].op, kernel[inst].site);
        match op {
            Op::Store { tensor, at, value } => {
                let has_every_axis = at.len() == kernel.ty(*value).shape.len();
                let strides = Some(self.guide.strides(*tensor)).filter(|_| has_every_axis);
                let (phase, slice) =
                    self.phase_for(*value, strides.unwrap_or_default(), guard, site);
                self.phases[phase].tasks.push(Task::Store(inst, slice.clone()));
                self.want_operands(op, phase, Want::Slice(slice));
                self.stores.entry(*tensor).or_default().push((phase, at));
            }
            Op::Parallel { extents, body }
                if extents.iter().all(|extent| self.outline.is_known_at_launch(extent)) =>
            {
                let phase = self.start(Programs::Explicit(*body), extents.clone(), guard, site);
                self.want_all_inside(inst, phase);
            }
            Op::Check(_)
            | Op::Insert { .. }
            | Op::For { .. }
            | Op::If { .. }
            | Op::Parallel { .. } => {
                let phase = self.start(Programs::Serial, Vec::new(), guard, site);
                for &result in &kernel[inst].results {
                    let wants = self.take_wants(result);
                    self.share(result, wants, phase, Slice::whole(kernel, result));
                }
                self.phases[phase].tasks.push(Task::Run(inst));
                self.want_all_inside(inst, phase);
            }
            _ => {
                let value = kernel[inst].results[0];
                let mut wants = self.take_wants(value);
                if !self.is_recomputed(value, op, &wants) {
                    let (phase, slice) = self.phase_for(value, Strides::Dense, guard, site);
                    self.share(value, wants, phase, slice.clone());
                    wants = vec![(phase, Want::Slice(slice))];
                }
                for (phase, want) in wants {
                    let (task, of_operands) = match want {
                        Want::Place => (Task::Locate(value), None),
                        Want::Slice(slice) => {
                            (Task::Compute(value, slice.clone()), slice.of_operands(kernel, op))
                        }
                    };
                    self.phases[phase].tasks.push(task);
                    self.want_operands(op, phase, of_operands.map_or(Want::Place, Want::Slice));
                }
            }
        }
    }

    /// A phase that comes before all those so far. Serial neighbours are one phase.
    fn start(&mut self, programs: Programs, extents: Vec<Sym>, guard: Guard, site: Site) -> usize {
        match self.phases.last_mut() {
            Some(next)
                if programs == Programs::Serial
                    && next.programs == programs
                    && next.guard == guard =>
            {
                next.site = site;
            }
            _ => {
                let (banded, tasks) = Default::default();
                self.phases.push(Phase { programs, extents, banded, guard, site, tasks });
            }
        }
        self.phases.len() - 1
    }

    /// Starts a phase that computes all of `value`, and gives each program's slice.
    fn phase_for(
        &mut self,
        value: Value,
        strides: Strides,
        guard: Guard,
        site: Site,
    ) -> (usize, Slice) {
        let mut slice = Slice::whole(self.kernel, value);
        let (mut extents, mut banded) = (Vec::new(), None);
        for axis in self.outline.program_axes(self.kernel, value, strides) {
            let len = &self.kernel.ty(value).shape[axis];
            let band = self.guide.threads.map_or(bands::NARROW, |threads| {
                bands::width(len, &extents, threads, bands::NARROW)
            });
            if axis + 1 < slice.0.len() || !self.outline.has_columns(value) {
                slice.0[axis] = Pick::Program(extents.len());
                extents.push(len.clone());
            } else if len.as_constant().is_none_or(|len| len > band) {
                slice.0[axis] = Pick::Band(extents.len());
                let band = self.guide.band.cloned().unwrap_or(band.into());
                extents.push(Sym::quotient(len + &band - 1, band.clone()));
                banded = Some((len.clone(), band));
            }
        }
        let programs =
            if extents.is_empty() { Programs::Serial } else { Programs::Sliced(slice.clone()) };
        let phase = self.start(programs, extents, guard, site);
        self.phases[phase].banded = banded;
        (phase, slice)
    }

    fn want(&mut self, value: Value, phase: usize, want: Want) {
        if self.outline.defines(value) {
            // A reshape has no place of its own, and is subscripted as it is inlined.
            let is_reshape = want == Want::Place
                && matches!(self.kernel.definition(value), Some(Op::Reshape(_)));
            let is_whole = is_reshape || self.kernel.ty(value).is_scalar();
            self.wants[value].push((
                phase,
                if is_whole { Want::Slice(Slice::whole(self.kernel, value)) } else { want },
            ));
        }
    }

    fn want_whole(&mut self, value: Value, phase: usize) {
        self.want(value, phase, Want::Slice(Slice::whole(self.kernel, value)));
    }

    /// Asks for `of_tiles` of each tile that `op` uses, and for the scalars.
    fn want_operands(&mut self, op: &Op, phase: usize, of_tiles: Want) {
        op.uses().into_iter().for_each(|operand| self.want(operand, phase, of_tiles.clone()));
    }

    /// Asks for what `inst` and those inside it use, and notes their stores.
    fn want_all_inside(&mut self, inst: Inst, phase: usize) {
        let kernel = self.kernel;
        let mut visit = |inst: Inst| {
            let op = &kernel[inst].op;
            if let Op::Extract { .. } = op {
                return self.want_operands(op, phase, Want::Place);
            }
            if let Op::Store { tensor, at, .. } = op {
                self.stores.entry(*tensor).or_default().push((phase, at));
            }
            let yields = op.blocks().into_iter().flat_map(|block| &kernel[block].yields).copied();
            op.uses().into_iter().chain(yields).for_each(|value| self.want_whole(value, phase));
        };
        visit(inst);
        kernel[inst].op.blocks().into_iter().for_each(|block| kernel.walk(block, &mut visit));
    }

    fn take_wants(&mut self, value: Value) -> Vec<(usize, Want)> {
        let mut wants = std::mem::take(&mut self.wants[value]);
        wants.sort();
        wants.dedup();
        wants
    }

    /// Serves `wants` from the phase `producer`, whose programs each compute `own` of `value`.
    fn share(&mut self, value: Value, wants: Vec<(usize, Want)>, producer: usize, own: Slice) {
        if wants.iter().any(|&(phase, _)| phase != producer) {
            self.phases[producer].tasks.push(Task::Spill(value, own));
        }
        for (phase, want) in wants {
            if let Want::Slice(slice) = want {
                self.phases[phase].tasks.push(Task::Fetch(value, slice));
            }
            if phase != producer {
                self.phases[phase].tasks.push(Task::LocateSpilled(value));
                for len in &self.kernel.ty(value).shape {
                    len.for_each_value(&mut |scalar| self.want_whole(scalar, phase));
                }
            }
        }
    }

    /// Whether the phases that want `value` can compute it for themselves, and should.
    fn is_recomputed(&self, value: Value, op: &Op, wants: &[(usize, Want)]) -> bool {
        wants.iter().all(|(index, want)| {
            let phase = &self.phases[*index];
            let is_computed_once = wants.len() == 1
                && match want {
                    Want::Slice(slice) => slice.coordinates() == phase.extents.len(),
                    Want::Place => true,
                };
            let is_affordable = is_computed_once || self.outline.is_cheap(value);
            match (op, want) {
                (Op::Load { tensor, at }, _) => {
                    is_affordable && self.is_unchanged(*tensor, at, *index, want)
                }
                // An `Extract` too, or the subscripts of a chain of them would grow without end.
                (_, Want::Place) => false,
                // Its operand is smaller, so that is the one to spill.
                (Op::Broadcast { .. }, _) => true,
                // A serial phase would take the threads from one that has axes left.
                (Op::Reduce(_), _) if phase.extents.is_empty() => {
                    is_computed_once && self.kernel.ty(value).is_scalar()
                }
                (Op::Reduce(_), _) => is_computed_once,
                _ => is_affordable,
            }
        })
    }

    /// Whether the load being looked at gives the same if it runs in `phase`.
    fn is_unchanged(&self, tensor: Param, at: &[Subscript], phase: usize, want: &Want) -> bool {
        let stores = self.stores.get(&tensor).into_iter().flatten().rev();
        let mut passed = stores.take_while(|&&(owner, _)| owner >= phase).enumerate();
        passed.all(|(count, &(owner, store))| {
            // Within one program, the load still comes first.
            let keeps_order = match (&self.phases[phase].programs, want) {
                (Programs::Serial, Want::Slice(_)) => owner == phase,
                (Programs::Sliced(stored), Want::Slice(loaded)) => {
                    owner == phase && program_ranges(at, loaded) == program_ranges(store, stored)
                }
                _ => false,
            };
            count < MAX_STORES_PASSED
                && (keeps_order || relation(self.facts, at, store) == Relation::Disjoint)
        })
    }
}

/// The axes of a tensor along which the programs are spread, each with its coordinate and range.
fn program_ranges<'a>(at: &'a [Subscript], slice: &Slice) -> Vec<(usize, Pick, &'a Subscript)> {
    let ranges = at.iter().enumerate().filter(|(_, at)| matches!(at, Subscript::Range { .. }));
    let picked = ranges.zip(&slice.0).filter(|(_, pick)| pick.is_coordinate());
    picked.map(|((axis, range), &pick)| (axis, pick, range)).collect()
}
