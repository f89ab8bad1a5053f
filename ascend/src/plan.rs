//! What `tilex plan` shows for this target: the pattern or the phases, and the tiling at one shape.

use crate::describe::Tensor;
use crate::lower::{PhasePlan, VariantPlan};
use crate::operation::{Kind, Number, Operation};
use crate::tiling::{self, Outcome};
use crate::{Program, Route, TARGET};
use serde::Serialize;
use tilex_abi::Fault;
use tilex_planner::npu;
use tilex_xir::ir::Site;

/// Of the JSON form.
const VERSION: u32 = 1;

#[derive(Debug, Serialize)]
pub struct Plan {
    version: u32,
    pub(crate) target: &'static str,
    pub(crate) kernel: String,
    pub(crate) cores: i64,
    /// These four are for a kernel that is one index operation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pattern: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) reason: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) axis: Option<usize>,
    /// Those that the bound dims leave possible. The first whose condition holds is taken.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub modes: Vec<ModeChoice>,
    /// Those of any other kernel.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub phases: Vec<PhaseReport>,
    /// The dims that would have to be set for there to be a `tiling`.
    pub(crate) open_dims: Vec<String>,
    /// Also `None` where the results are empty.
    pub tiling: Option<Tiled>,
}

#[derive(Debug, Serialize)]
pub struct PhaseReport {
    pub(crate) at: String,
    pub notes: Vec<String>,
    /// Those that the bound dims leave possible, in the order in which a launch tries them.
    pub variants: Vec<VariantReport>,
    /// The variant that this shape takes. There is none if a dim is open, or if nothing is to be done.
    pub taken: Option<Factors>,
}

#[derive(Debug, Serialize)]
pub struct VariantReport {
    pub name: String,
    #[serde(skip)]
    pub(crate) summary: &'static str,
    /// Why this shape passes it over.
    pub(crate) passed_over: Option<&'static str>,
}

#[derive(Debug, Serialize)]
pub struct Factors {
    pub variant: String,
    pub programs: i64,
    /// Whether the last coordinate is outermost.
    pub(crate) interchanged: bool,
    pub cores: i64,
    /// Of each program.
    pub parts: i64,
    pub launches: i64,
    pub(crate) distribution: &'static str,
    /// One of these two is there.
    pub batch: Option<i64>,
    pub chunk: Option<i64>,
    pub layout: &'static str,
    #[serde(skip)]
    pub(crate) spans_runs: bool,
    #[serde(skip)]
    pub(crate) is_grouped: bool,
    #[serde(skip)]
    pub(crate) forced: npu::Forced,
    /// The columns of each program, where it has a band of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub band: Option<i64>,
    pub buffers: i64,
    pub(crate) temporaries: Vec<String>,
    pub hoisted: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct ModeChoice {
    pub mode: i64,
    pub(crate) when: String,
    pub(crate) summary: &'static str,
}

#[derive(Debug, Serialize)]
pub struct Tiled {
    pub mode: i64,
    /// Of each launch.
    pub blocks: Vec<i64>,
    /// As the emitted `Tiling` has them.
    #[serde(serialize_with = "in_order")]
    pub fields: Vec<(String, i64)>,
    pub demands: Vec<Demand>,
}

/// The most that the mode's kernels ask of one of the chip's limits.
#[derive(Debug, Serialize)]
pub struct Demand {
    pub what: &'static str,
    pub most: i64,
    pub limit: i64,
}

/// Why there can be no launch at a shape.
#[derive(Debug, PartialEq)]
pub enum Refusal {
    Fault(Fault),
    /// It is past a limit of the target.
    Limit(Site, &'static str),
}

fn in_order<S: serde::Serializer>(fields: &[(String, i64)], to: S) -> Result<S::Ok, S::Error> {
    to.collect_map(fields.iter().map(|(name, value)| (name, value)))
}

impl Program {
    /// `dims` has an entry for every dim. A count that is an argument is taken to fit them.
    pub fn plan(&self, dims: &[Option<i64>], cores: i64) -> Result<Plan, Refusal> {
        let unset = self.dims.iter().zip(dims).zip(&self.signature.dims);
        let unset = unset.filter(|((open, given), _)| open.is_some() && given.is_none());
        let open_dims: Vec<_> = unset.map(|(_, dim)| dim.name.clone()).collect();
        let dims: Vec<_> = dims.iter().map(|dim| dim.unwrap_or(0)).collect();
        let tiled = if open_dims.is_empty() { self.tiled(&dims, None, cores)? } else { None };
        let choice = |(at, mode): (usize, &tiling::Mode)| ModeChoice {
            mode: mode.number,
            when: match at + 1 == self.tiling.modes.len() {
                true => if at == 0 { "always" } else { "otherwise" }.into(),
                false => mode.condition.to_string().replace("t.", ""),
            },
            summary: mode.summary,
        };
        let (operation, phases) = match &self.route {
            Route::Pattern(operation) => (Some(operation), &[][..]),
            Route::Planned(phases) => (None, &phases[..]),
        };
        let modes = self.tiling.modes.iter().enumerate().filter(|_| operation.is_some());
        Ok(Plan {
            version: VERSION,
            target: TARGET,
            kernel: self.signature.name.clone(),
            cores,
            pattern: operation.map(|it| it.pattern.to_string()),
            reason: operation.map(|it| it.reason),
            axis: operation.map(|it| it.axis),
            modes: modes.map(choice).collect(),
            phases: phases.iter().map(|phase| report(phase, tiled.as_ref())).collect(),
            open_dims,
            tiling: tiled.map(|tiled| Tiled {
                mode: tiled.mode.number,
                blocks: tiled.blocks(),
                fields: tiled.fields().map(|(name, value)| (name.into(), value)).collect(),
                demands: demands(&tiled),
            }),
        })
    }

    /// The tiling's demands alone, which is quick. There are none where the result is empty.
    pub fn demands(&self, dims: &[i64], cores: i64) -> Result<Vec<Demand>, Refusal> {
        Ok(self.tiled(dims, None, cores)?.as_ref().map(demands).unwrap_or_default())
    }

    /// The values of the open dims, in order.
    pub(crate) fn open(&self, dims: &[i64]) -> Vec<i64> {
        self.dims.iter().zip(dims).filter_map(|(name, &dim)| name.as_ref().map(|_| dim)).collect()
    }

    pub(crate) fn tiled(
        &self,
        dims: &[i64],
        count: Option<i64>,
        cores: i64,
    ) -> Result<Option<tiling::Tiled<'_>>, Refusal> {
        let mut inputs = [vec![cores], self.open(dims)].concat();
        if let Some(operation) = self.operation()
            && let Kind::Repeat { count: Some(Number::Argument(..)) } = operation.kind
        {
            inputs.push(count.unwrap_or_else(|| self.fitting_count(operation, dims)));
        }
        match self.tiling.evaluate(&inputs) {
            Outcome::Launch(tiled) => Ok(Some(tiled)),
            Outcome::Nothing => Ok(None),
            Outcome::Refused(requirement, [value, limit, position]) => {
                let Site { line, column, .. } = requirement.site;
                Err(match requirement.fault {
                    Some((kind, _)) => {
                        Refusal::Fault(Fault { kind, line, column, value, limit, position })
                    }
                    None => Refusal::Limit(requirement.site, requirement.message),
                })
            }
        }
    }

    fn fitting_count(&self, operation: &Operation, dims: &[i64]) -> i64 {
        let length = |tensor| {
            let len = &self.declared_shape(&operation[tensor])[operation.axis];
            let value = len.evaluate(&|dim| self.bindings.dims[dim].unwrap_or(dims[dim]));
            value.and_then(|it| i64::try_from(it).ok()).unwrap_or(0)
        };
        length(Tensor::Y).checked_div(length(Tensor::X)).unwrap_or(0)
    }
}

fn report(phase: &PhasePlan, tiled: Option<&tiling::Tiled>) -> PhaseReport {
    let variant = |option: &VariantPlan| {
        let mut conditions = option.tile.conditions.iter();
        let failed = tiled.and_then(|tiled| conditions.find(|(holds, _)| tiled.value(holds) == 0));
        VariantReport {
            name: option.name.clone(),
            summary: option.summary,
            passed_over: failed.map(|&(_, why)| why),
        }
    };
    let factors = |tiled: &tiling::Tiled| {
        let taken = phase.options.iter().find(|option| tiled.value(&option.passes) > 0)?;
        let (size, is_batched) = (tiled.value(&taken.tile.size), taken.kind == npu::Kind::Batched);
        let kept = taken.hoisted.iter().filter(|(_, condition)| tiled.value(condition) != 0);
        Some(Factors {
            variant: taken.name.clone(),
            programs: tiled.value(&phase.programs),
            interchanged: taken.order == npu::Order::LastOutermost,
            cores: tiled.value(&taken.tile.blocks),
            parts: tiled.value(&taken.tile.parts),
            launches: tiled.value(&taken.passes),
            distribution: if is_batched { "program" } else { "local" },
            batch: is_batched.then_some(size),
            chunk: (!is_batched).then_some(size),
            layout: if taken.layout == npu::Layout::Packed { "packed" } else { "padded" },
            spans_runs: taken.spans_runs,
            forced: phase.forced,
            is_grouped: taken.is_grouped,
            band: phase.band.as_ref().map(|width| tiled.value(width)),
            buffers: tiled.value(&taken.tile.buffers),
            temporaries: taken.temporaries.clone(),
            hoisted: kept.map(|(what, _)| what.clone()).collect(),
        })
    };
    PhaseReport {
        at: format!("{}:{}", phase.site.line, phase.site.column),
        notes: phase.notes.clone(),
        variants: phase.options.iter().map(variant).collect(),
        taken: tiled.and_then(factors),
    }
}

fn demands(tiled: &tiling::Tiled) -> Vec<Demand> {
    let mut demands: Vec<Demand> = Vec::new();
    for (limit, amount) in &tiled.mode.demands {
        let most = tiled.value(amount);
        match demands.iter_mut().find(|demand| demand.what == limit.what) {
            Some(demand) => demand.most = demand.most.max(most),
            None => demands.push(Demand { what: limit.what, most, limit: limit.most }),
        }
    }
    demands.retain(|demand| demand.most > 0);
    demands
}

impl Plan {
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("it is plain data")
    }
}
