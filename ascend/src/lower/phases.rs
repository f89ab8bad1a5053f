//! The launches of each phase, with the tiling that picks among its variants.
//!
//! A variant is lowered with its size left open. What its buffers then take of UB goes back to the
//! planner, whose formulas define that size.

use super::formulas::{Named, footprint};
use super::loads::Table;
use super::ranges::MOST_DIM;
use super::reduce::elem_of;
use super::state::{Fields, Lowering, Shared, Slab, tensor_of};
use crate::describe::{Expr, Function, int};
use crate::limits::{MOST_ELEMENTS, require_check, require_elements};
use crate::tiling::{Launch, Tiler};
use rustc_hash::FxHashMap;
use tilex_planner::npu::{self, ASCEND_910B, Fold, Kind, Tile, Variant, Variants};
use tilex_planner::{Analysed, Forced, Phase};
use tilex_xir::Diagnostic;
use tilex_xir::ir::{Inst, Op, Param, ParamKind, ReduceKind, Site};
use tilex_xir::sym::{Atom, Sym};

/// A `TPipe` hands out no more.
const MOST_BUFFERS: usize = 64;
/// The fields for the dims that the planner adds.
pub const PARTIALS: &str = "partialRows";
pub const BAND: &str = "band";
/// Where each part of the workspace starts.
const WORKSPACE_ALIGNMENT: i64 = 512;

/// What the report shows of a phase.
#[derive(Debug)]
pub struct PhasePlan {
    pub site: Site,
    pub programs: Expr,
    /// The most columns of a program, where it has a band of them.
    pub band: Option<Expr>,
    pub notes: Vec<String>,
    pub options: Vec<VariantPlan>,
}

#[derive(Debug)]
pub struct VariantPlan {
    pub name: String,
    pub summary: &'static str,
    pub spans_runs: bool,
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

pub struct Planner<'a> {
    shared: &'a Shared<'a>,
    folds: &'a [Fold],
    forced: &'a Forced,
    pub launches: Vec<Launch>,
    /// Its bytes so far.
    workspace: Expr,
    /// The phases so far that can fail.
    pub records: i64,
    /// The number of the next scratch tensor.
    scratch: u32,
}

impl<'a> Planner<'a> {
    pub fn new(shared: &'a Shared<'a>, folds: &'a [Fold], forced: &'a Forced) -> Self {
        let scratch = shared.problem.kernel.params.len() as u32;
        Self { shared, folds, forced, launches: Vec::new(), workspace: int(0), records: 0, scratch }
    }

    pub fn phases(&mut self, t: &mut Tiler) -> Result<Vec<PhasePlan>, Diagnostic> {
        let (problem, kernel) = (self.shared.problem, self.shared.problem.kernel);
        t.define("pass", 0);
        t.define(PARTIALS, 0);
        let variants = |phase| npu::variants(problem, phase, self.folds, self.forced);
        let variants = Vec::from_iter(problem.phases.iter().map(variants));
        let named = &mut Named(t, self.shared, BAND);
        let band = npu::band_width(named, (problem, &variants), (&ASCEND_910B, self.forced));
        t.define(BAND, band);
        let plan = |(at, (phase, variants))| self.phase(t, at, phase, variants).transpose();
        let plans = problem.phases.iter().zip(&variants).enumerate().filter_map(plan).collect();
        for (param, data) in &kernel.params {
            let loads = |op: &Op| matches!(op, Op::Load { tensor, .. } if *tensor == param);
            if data.kind == ParamKind::Scratch && kernel.contains(kernel.body, loads) {
                let mut shape =
                    Vec::from_iter(data.ty.shape.iter().map(|len| self.shared.length(len)));
                if self.folds.iter().any(|fold| fold.tensor == param) {
                    shape[0] = t.field(PARTIALS);
                }
                let (tensor, elem) = (tensor_of(kernel, param), elem_of(data.ty.dtype));
                self.reserve(t, &Slab { tensor, shape, elem }, &int(1));
            }
        }
        t.define("workspaceBytes", &self.workspace);
        plans
    }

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
        variants: &Variants,
    ) -> Result<Option<PhasePlan>, Diagnostic> {
        let Shared { problem, dims, .. } = self.shared;
        let (kernel, site) = (problem.kernel, problem.kernel[phase.inst].site);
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
        let mut notes = variants.notes.clone();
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
            let (pass, each) = (
                t.field("pass"),
                programs.div_up(npu::cores(phase, self.forced, &self.shared.cores)),
            );
            let segments = if variant.folds.is_empty() {
                int(1)
            } else {
                t.field(&format!("{name}_segments"))
            };
            let fields = Fields {
                each,
                size: size.clone(),
                buffers,
                parts,
                segments: segments.clone(),
                pass,
            };
            let lowered = Lowering::of(
                self.shared,
                (phase, variants, variant),
                fields,
                self.forced,
                (self.records, self.scratch),
            );
            let device = lowered.unit.k.finish(&name, lowered.fields.buffers);
            let slots: usize =
                device.slots.iter().map(|slot| 1 + usize::from(slot.alternates)).sum();
            if slots > MOST_BUFFERS && variant.kind == Kind::Streamed {
                let message = "the Ascend 910B cannot take so many values at once";
                return Err(Diagnostic::new(site, message)
                    .with_help("a kernel has 64 buffers in UB; split this one"));
            } else if slots > MOST_BUFFERS {
                notes.push(format!(
                    "no variant is {variant}, since it would need more than 64 buffers"
                ));
                continue;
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
                t.define(PARTIALS, so_far + copies * segments);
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
        let band = npu::Bands::of(problem, phase)
            .map(|bands| self.shared.length(&bands.width).least(self.shared.length(&bands.len)));
        Ok(Some(PhasePlan { site, programs: programs.clone(), band, notes, options }))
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
    let windows = variant.windows.iter().map(|window| {
        let rows = if window.halo == 1 { "row".into() } else { format!("{} rows", window.halo) };
        (format!("the last {rows} of `{}`", name(window.track.tensor)), int(1))
    });
    let schedule = &variant.schedule;
    let is_used = |(temp, _): &(_, _)| schedule.buffers.values().any(|each| each == temp);
    VariantPlan {
        name: variant.to_string(),
        summary: variant.description()[1],
        spans_runs: variant.spans_runs,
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
        hoisted: rows.chain(tables).chain(windows).chain(folds).collect(),
    }
}
