//! Lowers a planned kernel to packet IR: one function for each choice of each phase, and the two
//! entries that [`tilex_abi::symbols`] names.
//!
//! Lane `p * L + l` of a packet works for program `p` on element `L * q + l`, where `L` is the plan's
//! local lanes. A value that is the same in all lanes stays a scalar.

mod bf16;
mod bundle;
mod caches;
mod checks;
mod combine;
mod control;
mod cursor;
mod entries;
mod frame;
mod lookup;
mod nest;
mod pipeline;
mod places;
mod position;
mod product;
mod programs;
mod reduce;
mod reshape;
mod rows;
mod sinks;
mod threshold;
mod tiles;

pub(crate) use bundle::apply_once;

use crate::layout::{self, Refusal};
use crate::packet::{Builder, Emit, Function, Module, Stmt, Ty, Val, remove_unused};
use frame::{Frame, Workspace};
use tilex_abi::Signature;
use tilex_planner::nest::Nest;
use tilex_planner::schedule::{Schedule, Temp};
use tilex_planner::{Choice, Layout, Packet, Phase, Problem, Resolved, Variant};
use tilex_xir::ir::Kernel;

pub struct Lowered {
    pub module: Module,
    pub temporaries: Vec<Temporary>,
}

/// What became of one temporary.
#[derive(Clone, Copy, Debug)]
pub struct Temporary {
    pub phase: usize,
    pub variant: usize,
    pub temp: Temp,
    pub layout: Layout,
    /// The verdict of the closed-alloca check, whichever layout was asked for.
    pub refusal: Option<Refusal>,
}

pub fn lower(problem: &Problem, resolved: &Resolved, signature: &Signature) -> Lowered {
    let (mut module, mut temporaries, mut bodies) = (Module::default(), Vec::new(), Vec::new());
    for (phase_index, (phase, plan)) in problem.phases.iter().zip(&resolved.phases).enumerate() {
        let mut phase_bodies = Vec::new();
        for (variant_index, variant) in plan.variants.iter().enumerate() {
            let (name, packet) =
                (format!("phase{phase_index}_{variant_index}"), variant.choice.packet());
            let (function, workspace) = Lowering::run(&name, problem, signature, phase, variant);
            let refusals = layout::refusals(&function, packet.local_lanes);
            let granted =
                |temp: Temp| (!refusals.contains_key(&temp)).then(|| variant.layouts[temp]);
            temporaries.extend(variant.schedule.temps.keys().map(|temp| Temporary {
                phase: phase_index,
                variant: variant_index,
                temp,
                layout: granted(temp).unwrap_or(Layout::Aos),
                refusal: refusals.get(&temp).copied(),
            }));
            let function =
                layout::lay_out(&function, packet, problem.machine.masked_access, granted);
            phase_bodies.push((module.functions.push(function), workspace));
        }
        bodies.push(phase_bodies);
    }
    module.functions.push(entries::query(problem, resolved, signature, &bodies));
    let run = entries::run(&module, problem, resolved, signature, &bodies);
    module.functions.push(run);
    module.functions.values_mut().for_each(remove_unused);
    Lowered { module, temporaries }
}

/// The state of lowering one choice of one phase.
struct Lowering<'a> {
    b: Builder,
    problem: &'a Problem<'a>,
    kernel: &'a Kernel,
    phase: &'a Phase,
    choice: &'a Choice,
    variant: &'a Variant,
    schedule: &'a Schedule,
    /// Those of the copy of the body that is being lowered.
    nests: &'a [Nest],
    packet: Packet,
    frame: Frame<'a>,
    storage: frame::Storage,
    programs: programs::Programs,
    masks: checks::Masks,
    /// Where programs are collapsed or tiled, the part of their one loop that is due.
    span: Option<(Val, Val)>,
    caches: caches::Uses,
    /// While a pipeline's joined loop is lowered, the programs that share it.
    flights: Vec<pipeline::Flight>,
}

impl Emit for Lowering<'_> {
    fn builder(&mut self) -> &mut Builder {
        &mut self.b
    }
}

impl<'a> Lowering<'a> {
    fn run(
        name: &str,
        problem: &'a Problem<'a>,
        signature: &'a Signature,
        phase: &'a Phase,
        variant: &'a Variant,
    ) -> (Function, Workspace) {
        let (schedule, choice) = (&variant.schedule, &variant.choice);
        let mut b = Builder::new(
            name,
            &[Ty::Pointer, Ty::Pointer, Ty::Pointer, Ty::I64, Ty::I64],
            Some(Ty::I32),
        );
        let [slots, shared, local, begin, end] = b.params();
        let mut frame = Frame::new(&mut b, problem, signature, slots);
        frame.place_scratch(&mut b, shared);
        let storage = frame::Storage::new(&mut b, &frame, phase, variant, local);
        let masks = checks::Masks::new(&mut b, problem, phase, choice.packet());
        let caches = caches::Uses::new(&mut b, &frame, variant);
        let (kernel, packet, programs) = (problem.kernel, choice.packet(), Default::default());
        let mut this = Self {
            b,
            problem,
            kernel,
            phase,
            choice,
            variant,
            schedule,
            nests: &variant.programs.nests,
            packet,
            frame,
            storage,
            programs,
            masks,
            span: None,
            caches,
            flights: Vec::new(),
        };
        this.work_items(begin, end);
        let success = this.b.zero(Ty::I32);
        this.b.push(Stmt::Return(Some(success)));
        (this.b.finish(), this.storage.workspace)
    }

    /// The lanes that a scalar has if it differs between programs.
    fn varying_lanes(&self) -> usize {
        if self.packet.programs() > 1 { self.packet.width } else { 1 }
    }
}
