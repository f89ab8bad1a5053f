//! Lowers a planned kernel: a device kernel for each variant of each phase, and the tiling that
//! picks among them.
//!
//! A variant is lowered with its size left open. What its buffers then take of UB goes back to the
//! planner, whose formulas define that size.

mod copies;
mod elementwise;
mod folds;
mod formulas;
mod groups;
mod loads;
mod maths;
mod memory;
mod moves;
mod operand;
mod packed;
mod programs;
mod ranges;
mod reduce;
mod region;
mod siblings;
mod stage;
mod state;
mod steps;
mod unit;
mod values;

use crate::describe::{Elem, Expr, Function, int};
use crate::interface::{Faults, Interface, Operand, ScalarArgument};
use crate::limits::{MOST_ELEMENTS, require_check, require_elements, require_sizes};
use crate::tiling::{Launch, Tiler, Tiling};
use formulas::{Named, footprint};
use loads::Table;
use ranges::{MOST_DIM, Ranges};
use reduce::elem_of;
use rustc_hash::FxHashMap;
use state::{Fields, Lowering, Shared, Slab, tensor_of};
use tilex_abi::{Addressing, Bindings, Signature};
use tilex_planner::npu::{self, ASCEND_910B, Fold, Kind, Tile, Variant};
use tilex_planner::{Analysed, Forced, Phase};
use tilex_xir::Diagnostic;
use tilex_xir::ir::{Inst, Kernel, Op, Param, ParamKind, ReduceKind, Site};
use tilex_xir::sym::{Atom, Sym};

/// A `TPipe` hands out no more.
const MOST_BUFFERS: usize = 64;
/// The field that counts the rows of partial results which folds leave.
const PARTIALS: &str = "partialRows";
/// Where each part of the workspace starts.
const WORKSPACE_ALIGNMENT: i64 = 512;

/// What the report shows of a phase.
#[derive(Debug)]
pub struct PhasePlan {
    pub site: Site,
    pub programs: Expr,
    pub notes: Vec<String>,
    pub options: Vec<VariantPlan>,
}

#[derive(Debug)]
pub struct VariantPlan {
    pub name: String,
    pub kind: Kind,
    pub layout: npu::Layout,
    pub tile: Tile<Expr>,
    /// How often its kernel is launched: never, unless it is taken.
    pub passes: Expr,
    pub order: npu::Order,
    /// The values that each program keeps, and those that each core does where a condition holds.
    pub temporaries: Vec<String>,
    pub hoisted: Vec<(String, Expr)>,
}

/// `dims` has, for each dim that is open, its name among the launcher's arguments.
pub fn lower(
    source: &Kernel,
    (signature, bindings): (&Signature, &Bindings),
    dims: &[Option<String>],
    forced: &Forced,
) -> Result<(Interface, Tiling, Vec<PhasePlan>), Diagnostic> {
    let ((kernel, folds), addressing) = (&npu::prepare(source)?, &Addressing::dense(signature));
    let problem = &Analysed::new(kernel, addressing);
    let mut interface = interface(source, bindings);
    let mut tiler = Tiler::new(kernel.params.values().next().map(|it| it.site).unwrap_or_default());
    let t = &mut tiler;
    let given: Vec<_> = dims.iter().map(|name| Some(t.argument(name.as_ref()?))).collect();
    require_sizes(t, &interface.tensors, &given);
    let mut dims: Vec<_> =
        dims.iter().zip(given).map(|(name, dim)| Some(t.define(name.as_ref()?, dim?))).collect();
    if !folds.is_empty() {
        t.define(PARTIALS, 0);
        dims.push(Some(t.field(PARTIALS)));
    }
    let cores = t.define("cores", t.cores.clone());
    let shared =
        &Shared { problem, ranges: Ranges::of(kernel), interface: &interface, dims, cores };

    let mut planner = Planner {
        shared,
        folds,
        forced,
        launches: Vec::new(),
        workspace: int(0),
        records: 0,
        scratch: kernel.params.len() as u32,
    };
    let mut phases = Ok(Vec::new());
    t.mode((0, "the planner's variants"), int(1), |t| {
        t.define("pass", 0);
        phases = problem
            .phases
            .iter()
            .enumerate()
            .filter_map(|(at, phase)| planner.phase(t, at, phase).transpose())
            .collect();
        for (param, data) in kernel.params.iter().filter(|(_, it)| it.kind == ParamKind::Scratch) {
            if !kernel.contains(
                kernel.body,
                |op| matches!(op, Op::Load { tensor, .. } if *tensor == param),
            ) {
                continue;
            }
            let mut shape = Vec::from_iter(data.ty.shape.iter().map(|len| shared.length(len)));
            if folds.iter().any(|fold| fold.tensor == param) {
                shape[0] = t.field(PARTIALS);
            }
            let (tensor, elem) = (tensor_of(kernel, param), elem_of(data.ty.dtype));
            planner.reserve(t, &Slab { tensor, shape, elem }, &int(1));
        }
        t.define("workspaceBytes", &planner.workspace);
        std::mem::take(&mut planner.launches)
    });
    if planner.records > 0 {
        interface.faults = Faults::Records(planner.records);
    }
    Ok((interface, tiler.finish(), phases?))
}

fn interface(kernel: &Kernel, bindings: &Bindings) -> Interface {
    let (mut tensors, mut scalars) = (Vec::new(), Vec::new());
    for (param, data) in &kernel.params {
        // The prefix keeps clear of C++'s keywords and macros.
        let name = match crate::is_plain_name(&data.name) {
            true => format!("arg_{}", data.name),
            false => format!("arg{}", param.as_u32()),
        };
        let (dtype, shape) = (data.ty.dtype, data.ty.shape.clone());
        match data.kind {
            ParamKind::Tensor(role) => {
                let (tensor, elem) = (tensor_of(kernel, param), elem_of(dtype));
                tensors.push(Operand { tensor, name, param, role, dtype, elem, shape });
            }
            ParamKind::Scalar if bindings.parameters[param.as_u32() as usize].is_none() => {
                let elem = if dtype.is_float() { Elem::F32 } else { Elem::I64 };
                scalars.push(ScalarArgument { name, param, dtype, elem });
            }
            ParamKind::Scalar | ParamKind::Scratch => {}
        }
    }
    Interface { tensors, scalars, faults: Faults::None }
}

struct Planner<'a> {
    shared: &'a Shared<'a>,
    folds: &'a [Fold],
    forced: &'a Forced,
    launches: Vec<Launch>,
    /// Its bytes so far.
    workspace: Expr,
    /// The phases so far that can fail.
    records: i64,
    /// The number of the next scratch tensor.
    scratch: u32,
}

impl Planner<'_> {
    /// Sets `copies` of a slab aside, and tells the launcher where.
    fn reserve(&mut self, t: &mut Tiler, slab: &Slab, copies: &Expr) {
        let elements =
            slab.shape.iter().fold(copies.clone(), |all, len| Function::Times.of(all, len.most(0)));
        t.limit(elements.at_most(MOST_ELEMENTS), "a temporary may have 2^40 elements");
        let start = t.define(&format!("{}At", slab.tensor.name()), &self.workspace);
        self.workspace = start + (elements * slab.elem.size()).round_up(WORKSPACE_ALIGNMENT);
    }

    /// Gives nothing for a phase that only makes checks which the launcher can.
    fn phase(
        &mut self,
        t: &mut Tiler,
        number: usize,
        phase: &Phase,
    ) -> Result<Option<PhasePlan>, Diagnostic> {
        let Shared { problem, dims, .. } = self.shared;
        let (kernel, site) = (problem.kernel, problem.kernel[phase.inst].site);
        let variants = &npu::variants(problem, phase, self.folds, self.forced);
        npu::check(problem, phase, variants).unwrap_or_else(|error| panic!("{error}"));
        t.site = site;
        let extents =
            Vec::from_iter(npu::extents(problem, phase).iter().map(|len| self.shared.length(len)));
        let programs = require_elements(t, &extents, dims);
        let programs = &t.define(&format!("programs{number}"), programs);
        for &inst in &variants.host_checks {
            let Op::Check(check) = &kernel[inst].op else { unreachable!("a check") };
            // The first program is the one that would fail.
            let first = |atom: &Atom| matches!(atom, Atom::Value(_)).then(Sym::default);
            let of = &mut |sym: &Sym| {
                self.shared.length(&problem.facts.expand(sym).substitute(&mut { first }))
            };
            require_check(t, (check, kernel[inst].site), of, programs);
        }
        let is_pure =
            |inst: Inst| !kernel[inst].results.is_empty() && kernel[inst].op.blocks().is_empty();
        let mut insts = kernel[phase.body].insts.iter();
        if insts.all(|inst| is_pure(*inst) || variants.host_checks.contains(inst)) {
            return Ok(None);
        }
        self.limit_positions(t, phase);

        let (mut options, mut is_left, mut can_fail) = (Vec::new(), programs.greater(0), false);
        for variant in &variants.options {
            if !npu::may_suit(variant, &ASCEND_910B, self.forced) {
                continue;
            }
            let name = format!(
                "{}{number}",
                variant.to_string().rsplit(' ').next().expect("it has a word")
            );
            let [size, buffers, parts] =
                ["size", "buffers", "parts"].map(|it| t.field(&format!("{name}_{it}")));
            let pass = t.field("pass");
            let fields =
                Fields { programs: programs.clone(), size: size.clone(), buffers, parts, pass };
            let lowered = Lowering::of(
                self.shared,
                (phase, variants, variant),
                fields,
                self.forced,
                (self.records, self.scratch),
            );
            let device = lowered.unit.k.finish(&name, lowered.fields.buffers);
            if device.slots.iter().map(|slot| 1 + usize::from(slot.alternates)).sum::<usize>()
                > MOST_BUFFERS
            {
                let message = "the Ascend 910B cannot take so many values at once";
                return Err(Diagnostic::new(site, message)
                    .with_help("a kernel has 64 buffers in UB; split this one"));
            }
            let footprint = &footprint(
                &device,
                &size,
                [lowered.row_unit, lowered.unit.copied_bytes],
                (lowered.copies.merged, lowered.group),
            );
            let named = &mut Named(t, self.shared, &name);
            let tile = npu::tile(
                named,
                (problem, phase, variant),
                (&ASCEND_910B, self.forced),
                programs,
                footprint,
            );

            let suits = tile.conditions.iter().fold(int(1), |all, (each, _)| all.and(each));
            if variant.layout == npu::Layout::Packed && suits.constant() == Some(0) {
                continue;
            }
            let is_final = suits.constant() == Some(1);
            let is_split = tile.parts.greater(1);
            let passes = suits.and(&is_left).select(is_split.select(variant.passes(problem), 1), 0);
            let passes = t.define(&format!("{name}_passes"), passes);
            is_left = is_left.and(passes.equals(0));
            let copies = passes.equals(0).select(0, is_split.select(programs, &tile.blocks));
            lowered.slabs.iter().for_each(|slab| self.reserve(t, slab, &copies));
            if !variant.folds.is_empty() {
                let so_far = t.field(PARTIALS);
                t.define(PARTIALS, so_far + copies);
            }
            for dim in dims.iter().flatten().filter(|_| lowered.narrows) {
                t.limit(
                    dim.at_most(MOST_DIM),
                    "a kernel that computes on positions takes dims of up to 2^30",
                );
            }
            (self.scratch, can_fail) = (lowered.scratch, can_fail || lowered.can_fail);
            self.launches.push(Launch {
                kernel: device,
                blocks: tile.blocks.clone(),
                passes: passes.clone(),
            });
            options.push(describe(problem, variant, (tile, passes), &lowered.tables));
            if is_final {
                break;
            }
        }
        self.records += i64::from(can_fail);
        let (programs, notes) = (programs.clone(), variants.notes.clone());
        Ok(Some(PhasePlan { site, programs, notes, options }))
    }

    /// `argmax` and `argmin` hold positions in 32 bits.
    fn limit_positions(&self, t: &mut Tiler, phase: &Phase) {
        let kernel = self.shared.problem.kernel;
        kernel.walk(phase.body, &mut |inst| {
            if let Op::Reduce(reduce) = &kernel[inst].op
                && matches!(reduce.kind, ReduceKind::ArgMax | ReduceKind::ArgMin)
            {
                let len = self.shared.capacity(&kernel.ty(reduce.value).shape[reduce.axis]);
                t.limit(len.less(i64::from(i32::MAX)), "the axis must be shorter than 2^31 - 1");
            }
        });
    }
}

fn describe(
    problem: &Analysed,
    variant: &Variant,
    (tile, passes): (Tile<Expr>, Expr),
    tables: &FxHashMap<Param, Table>,
) -> VariantPlan {
    let name = |tensor: Param| &problem.kernel[tensor].name;
    let rows = variant.hoisted.iter().map(|&row| (problem.describe(row), int(1)));
    let tables = variant
        .tables
        .iter()
        .map(|it| (format!("all of `{}`", name(*it)), tables[it].condition.clone()));
    let folds = variant
        .folds
        .iter()
        .map(|fold| (format!("partial results of {}", name(fold.tensor)), int(1)));
    let schedule = &variant.schedule;
    let is_used = |(temp, _): &(_, _)| schedule.buffers.values().any(|each| each == temp);
    VariantPlan {
        name: variant.to_string(),
        kind: variant.kind,
        layout: variant.layout,
        tile,
        passes,
        temporaries: schedule
            .temps
            .iter()
            .filter(is_used)
            .map(|(_, it)| problem.describe(it.origin))
            .collect(),
        order: variant.order,
        hoisted: rows.chain(tables).chain(folds).collect(),
    }
}
