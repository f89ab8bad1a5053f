//! The launches of each phase, with the tiling that picks among its variants.
//!
//! A variant is lowered with its size left open. What its buffers then take of UB goes back to the
//! planner, whose formulas define that size.

use super::formulas::{Named, footprint};
use super::plans::{PhasePlan, VariantPlan};
use super::ranges::MOST_DIM;
use super::reduce::elem_of;
use super::state::{Fields, Lowering, Shared, Slab, tensor_of};
use crate::describe::{Expr, Function, int};
use crate::limits::{MOST_ELEMENTS, require_check, require_elements};
use crate::tiling::{Launch, Tiler};
use tilex_planner::npu::{self, ASCEND_910B, Description, Fold, Kind, Variant, Variants};
use tilex_planner::{Analysed, Forced, Phase};
use tilex_xir::Diagnostic;
use tilex_xir::ir::{Inst, Op, ParamKind, ReduceKind};
use tilex_xir::sym::{Atom, Sym};

/// A `TPipe` hands out no more.
const MOST_BUFFERS: usize = 64;
/// The fields for the dims that the planner adds.
pub const PARTIALS: &str = "partialRows";
pub const BAND: &str = "band";
/// Where each part of the workspace starts.
const WORKSPACE_ALIGNMENT: i64 = 512;

/// The variants of a phase that are on offer so far.
struct Offers {
    number: usize,
    plan: PhasePlan,
    /// Whether a launch has programs, and has taken none of them.
    is_left: Expr,
    can_fail: bool,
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
            if data.kind == ParamKind::Scratch && kernel.loads_from(kernel.body, param) {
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
        let (shared, problem, kernel) =
            (self.shared, self.shared.problem, self.shared.problem.kernel);
        npu::check(problem, phase, variants).unwrap_or_else(|error| panic!("{error}"));
        t.site = kernel[phase.inst].site;
        let extents =
            Vec::from_iter(npu::extents(problem, phase).iter().map(|it| shared.length(it)));
        let programs = require_elements(t, &extents, &shared.dims);
        let programs = t.define(&format!("programs{number}"), programs);
        self.check_on_host(t, variants, &programs);
        let is_pure =
            |inst: Inst| !kernel[inst].results.is_empty() && kernel[inst].op.blocks().is_empty();
        let mut insts = kernel[phase.body].insts.iter();
        if insts.all(|inst| is_pure(*inst) || variants.host_checks.contains(inst)) {
            return Ok(None);
        }
        self.limit_positions(t, phase);

        let band = npu::Bands::of(problem, phase)
            .map(|bands| shared.length(&bands.width).least(shared.length(&bands.len)));
        let (site, notes, is_left) = (t.site, variants.notes.clone(), programs.greater(0));
        let plan =
            PhasePlan { site, programs, band, forced: self.forced.npu, notes, options: Vec::new() };
        let mut offers = Offers { number, plan, is_left, can_fail: false };
        for variant in &variants.options {
            if npu::may_suit(variant, &ASCEND_910B, self.forced)
                && self.offer(t, (phase, variants, variant), &mut offers)?
            {
                break;
            }
        }
        self.records += i64::from(offers.can_fail);
        Ok(Some(offers.plan))
    }

    fn check_on_host(&self, t: &mut Tiler, variants: &Variants, programs: &Expr) {
        let Analysed { kernel, facts, .. } = self.shared.problem;
        for &inst in &variants.host_checks {
            let Op::Check(check) = &kernel[inst].op else { unreachable!("a check") };
            // The first program is the one that would fail.
            let first = |atom: &Atom| matches!(atom, Atom::Value(_)).then(Sym::default);
            let of =
                &mut |sym: &Sym| self.shared.length(&facts.expand(sym).substitute(&mut { first }));
            require_check(t, (check, kernel[inst].site), of, programs);
        }
    }

    /// Lowers a variant, and has the launches take it that it suits. Gives whether that is all of them.
    fn offer(
        &mut self,
        t: &mut Tiler,
        (phase, variants, variant): (&Phase, &Variants, &Variant),
        offers: &mut Offers,
    ) -> Result<bool, Diagnostic> {
        let (shared, programs) = (self.shared, &offers.plan.programs);
        let Description { name: title, symbol, .. } = variant.description();
        let name = format!("{symbol}{}", offers.number);
        let [size, buffers, parts, segments] =
            ["size", "buffers", "parts", "segments"].map(|it| t.field(&format!("{name}_{it}")));
        let segments = if variant.folds.is_empty() { int(1) } else { segments };
        let each = programs.div_up(npu::cores(phase, self.forced, &shared.cores));
        let fields = Fields { each, size, buffers, parts, segments, pass: t.field("pass") };
        let earlier = (self.records, self.scratch);
        let lowered =
            Lowering::of(shared, (phase, variants, variant), fields, self.forced, earlier);
        let Fields { size, buffers, segments, .. } = lowered.fields;
        let device = lowered.unit.k.finish(&name, buffers);
        let slots: usize = device.slots.iter().map(|slot| 1 + usize::from(slot.alternates)).sum();
        if slots > MOST_BUFFERS && variant.kind == Kind::Streamed {
            let message = "the Ascend 910B cannot take so many values at once";
            return Err(Diagnostic::new(t.site, message)
                .with_help("a kernel has 64 buffers in UB; split this one"));
        } else if slots > MOST_BUFFERS {
            let note = format!("no variant is {title}, since it would need more than 64 buffers");
            offers.plan.notes.push(note);
            return Ok(false);
        }

        let units = [lowered.row_unit, lowered.unit.copied_bytes];
        let footprint = &footprint(&device, &size, units, (lowered.copies.merged, lowered.group));
        let (named, machine) = (&mut Named(t, shared, &name), (&ASCEND_910B, self.forced));
        let tile = npu::tile(named, (shared.problem, phase, variant), machine, programs, footprint);
        let suits = tile.conditions.iter().fold(int(1), |all, (each, _)| all.and(each));
        if variant.layout == npu::Layout::Packed && suits.constant() == Some(0) {
            return Ok(false);
        }
        let is_split = tile.parts.greater(1);
        let passes = is_split.select(variant.passes(shared.problem), 1);
        let passes =
            t.define(&format!("{name}_passes"), suits.and(&offers.is_left).select(passes, 0));
        offers.is_left = offers.is_left.and(passes.equals(0));

        let copies = passes.equals(0).select(0, is_split.select(programs, &tile.blocks));
        lowered.slabs.iter().for_each(|slab| self.reserve(t, slab, &copies));
        if !variant.folds.is_empty() {
            let so_far = t.field(PARTIALS);
            t.define(PARTIALS, so_far + copies * segments);
        }
        for dim in shared.dims.iter().flatten().filter(|_| lowered.narrows) {
            let message = "a kernel that computes on positions takes dims of up to 2^30";
            t.limit(dim.at_most(MOST_DIM), message);
        }
        (self.scratch, offers.can_fail) = (lowered.scratch, offers.can_fail || lowered.can_fail);
        let blocks = tile.blocks.clone();
        self.launches.push(Launch { kernel: device, blocks, passes: passes.clone() });
        offers.plan.options.push(VariantPlan::of(
            shared.problem,
            variant,
            (tile, passes),
            &lowered.tables,
        ));
        Ok(suits.constant() == Some(1))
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
