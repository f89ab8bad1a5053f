//! What `tilex plan` shows for this target: the pattern, its modes, and the tiling at one shape.

use crate::operation::{Kind, Number};
use crate::tiling::{self, Outcome, UB_BYTES};
use crate::{Program, TARGET};
use serde::Serialize;
use std::fmt;
use tilex_abi::Fault;
use tilex_xir::ir::Site;

/// Of the JSON form.
const VERSION: u32 = 1;

#[derive(Debug, Serialize)]
pub struct Plan {
    version: u32,
    target: &'static str,
    kernel: String,
    pub pattern: String,
    reason: &'static str,
    axis: usize,
    cores: i64,
    /// Those that the bound dims leave possible. The first whose condition holds is taken.
    pub modes: Vec<ModeChoice>,
    /// The dims that would have to be set for there to be a `tiling`.
    open_dims: Vec<String>,
    /// Also `None` where the result is empty.
    pub tiling: Option<Tiled>,
}

#[derive(Debug, Serialize)]
pub struct ModeChoice {
    pub mode: i64,
    when: String,
    summary: &'static str,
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
        Ok(Plan {
            version: VERSION,
            target: TARGET,
            kernel: self.signature.name.clone(),
            pattern: self.operation.pattern.to_string(),
            reason: self.operation.reason,
            axis: self.operation.axis,
            cores,
            modes: self.tiling.modes.iter().enumerate().map(choice).collect(),
            open_dims,
            tiling: tiled.map(|tiled| Tiled {
                mode: tiled.mode.number,
                blocks: tiled.mode.launches.iter().map(|(blocks, _)| tiled.value(blocks)).collect(),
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
        if let Kind::Repeat { count: Some(Number::Argument(..)) } = self.operation.kind {
            inputs.push(count.unwrap_or_else(|| self.fitting_count(dims)));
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

    fn fitting_count(&self, dims: &[i64]) -> i64 {
        use crate::describe::Tensor;
        let length = |tensor| {
            let len = self.with_bound_dims(
                &self.declared_shape(&self.operation[tensor])[self.operation.axis],
            );
            len.terms.iter().fold(len.constant, |sum, &(dim, by)| {
                sum.saturating_add(dims[dim].saturating_mul(by))
            })
        };
        length(Tensor::Y).checked_div(length(Tensor::X)).unwrap_or(0)
    }
}

fn demands(tiled: &tiling::Tiled) -> Vec<Demand> {
    let mut demands: Vec<Demand> = Vec::new();
    for &(what, ref amount, limit) in &tiled.mode.demands {
        let most = tiled.value(amount);
        match demands.iter_mut().find(|demand| demand.what == what) {
            Some(demand) => demand.most = demand.most.max(most),
            None => demands.push(Demand { what, most, limit }),
        }
    }
    demands
}

impl Plan {
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("it is plain data")
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kernel, pattern, reason, axis, cores, .. } = self;
        writeln!(
            f,
            "{kernel} for {TARGET}, on {cores} cores with {} KiB of UB each",
            UB_BYTES >> 10
        )?;
        writeln!(f, "{pattern} along axis {axis}: {reason}\n")?;
        let width = self.modes.iter().map(|choice| choice.when.len()).max().unwrap_or(0);
        for ModeChoice { mode, when, summary } in &self.modes {
            let is_taken = self.tiling.as_ref().is_some_and(|tiled| tiled.mode == *mode);
            writeln!(
                f,
                "{} mode {mode}  {when:width$}  {summary}",
                if is_taken { '*' } else { ' ' }
            )?;
        }
        let Some(Tiled { blocks, fields, demands, .. }) = &self.tiling else {
            return match &self.open_dims[..] {
                [] => write!(f, "\nThe result is empty, so nothing is launched."),
                open => write!(
                    f,
                    "\nThe launcher picks the mode. Set {} to see the tiling.",
                    open.join(", ")
                ),
            };
        };
        let blocks: Vec<_> = blocks.iter().map(i64::to_string).collect();
        writeln!(f, "\nblocks  {}", blocks.join(", then "))?;
        for (at, some) in fields.chunks(6).enumerate() {
            let some: Vec<_> = some.iter().map(|(name, value)| format!("{name}={value}")).collect();
            writeln!(f, "{:6}  {}", if at == 0 { "tiling" } else { "" }, some.join(" "))?;
        }
        let demands: Vec<_> = (demands.iter())
            .map(|Demand { what, most, limit }| format!("{most} of {limit} {what}"))
            .collect();
        write!(f, "limits  {}", demands.join("; "))
    }
}
