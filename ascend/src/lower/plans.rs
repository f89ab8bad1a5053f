//! What the report shows of a lowered kernel, as formulas of the tiling.

use super::loads::Table;
use crate::describe::{Expr, int};
use rustc_hash::FxHashMap;
use tilex_planner::Analysed;
use tilex_planner::npu::{self, Kind, Tile, Variant};
use tilex_xir::ir::{Param, Site};

#[derive(Debug)]
pub struct PhasePlan {
    pub site: Site,
    pub programs: Expr,
    /// The most columns of a program, where it has a band of them.
    pub band: Option<Expr>,
    pub forced: npu::Forced,
    pub notes: Vec<String>,
    pub options: Vec<VariantPlan>,
}

#[derive(Debug)]
pub struct VariantPlan {
    pub name: String,
    pub summary: &'static str,
    pub spans_runs: bool,
    pub is_grouped: bool,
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

impl VariantPlan {
    pub fn of(
        problem: &Analysed,
        variant: &Variant,
        (tile, passes): (Tile<Expr>, Expr),
        tables: &FxHashMap<Param, Table>,
    ) -> Self {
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
            let unit = if window.lines().is_some() { "line" } else { "row" };
            let kept = match window.reaches[0].halo() {
                0 => format!("the present {unit}s"),
                1 => format!("the last {unit}"),
                count => format!("the last {count} {unit}s"),
            };
            (format!("{kept} of `{}`", name(window.track.tensor)), int(1))
        });
        let schedule = &variant.schedule;
        let is_used = |(temp, _): &(_, _)| schedule.buffers.values().any(|each| each == temp);
        Self {
            name: variant.description().name,
            summary: variant.description().summary,
            spans_runs: variant.spans_runs,
            is_grouped: variant.is_grouped(),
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
}
