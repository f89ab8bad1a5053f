//! A plan together with its reasons. `gather` fills these records and `text` prints them.

mod gather;
mod nests;
mod table;
mod text;

use serde::Serialize;
use std::collections::BTreeMap;
use tilex_planner::{Layout, Plan};

/// How a kernel will run, what else was considered, and why.
///
/// It prints as `tilex plan` does. The alternate form, `{:#}`, lists every candidate.
#[derive(Clone, Debug)]
pub struct Report(Contents);

impl Report {
    /// Notes that the code runs only once the shape has run for so long.
    pub(crate) fn after(self, wait: Option<std::time::Duration>) -> Self {
        Self(Contents { runs_after_ms: wait.map(|wait| wait.as_millis()), ..self.0 })
    }

    /// The report as `tilex plan --json` prints it. Its `plan` field is a stable, versioned format
    /// that [`Options::plan_json`](crate::Options::plan_json) takes. The other fields may change.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(&self.0).expect("a report's maps have string keys")
    }

    /// Where a forced factor did not apply, and what else held the planner back.
    pub fn notes(&self) -> impl Iterator<Item = &str> {
        self.0.phases.iter().flat_map(|phase| &phase.notes).map(String::as_str)
    }
}

#[derive(Clone, Debug, Serialize)]
struct Contents {
    kernel: String,
    signature: String,
    source: String,
    machine: &'static str,
    /// Dtype variables, dims and scalars that the code is specialised to.
    bound: BTreeMap<String, String>,
    open_dims: Vec<String>,
    runs_after_ms: Option<u128>,
    /// How the tensors depart from dense ones that do not overlap.
    addressing: Vec<String>,
    /// With the layouts that were given, not those asked for.
    plan: Plan,
    routes: Vec<Route>,
    phases: Vec<Phase>,
}

/// One use of an index.
#[derive(Clone, Debug, Serialize)]
struct Route {
    line: u32,
    column: u32,
    pattern: String,
    /// The lengths before the axis, of it and after it.
    shape: [String; 3],
    pattern_reason: &'static str,
    mode: String,
    mode_reason: &'static str,
}

/// Runs parallel to its namesake in the plan.
#[derive(Clone, Debug, Serialize)]
struct Phase {
    line: u32,
    code: String,
    /// The number of programs is their product.
    extents: Vec<String>,
    ordered: bool,
    choices: Vec<Choice>,
    illegal: Vec<Illegal>,
    notes: Vec<String>,
}

/// Runs parallel to its namesake in the plan.
#[derive(Clone, Debug, Serialize)]
struct Choice {
    /// The lengths that it serves, where there are several choices.
    when: Option<String>,
    distribution: &'static str,
    snapshots: Vec<String>,
    nests: Vec<String>,
    temporaries: Vec<Temporary>,
    /// The values of the open dims at which the candidates were compared.
    assumed: BTreeMap<String, i64>,
    /// Cheapest first. Empty where the plan was given.
    candidates: Vec<Costed>,
}

#[derive(Clone, Debug, Serialize)]
struct Temporary {
    /// What the plan calls it.
    key: String,
    name: String,
    /// What one program holds.
    #[serde(rename = "type")]
    ty: String,
    /// For a whole packet. `None` where an open dim decides.
    bytes: Option<u64>,
    /// The same in terms of dims, less padding.
    bytes_formula: String,
    place: &'static str,
    layout: Layout,
    /// Why the closed-alloca check does not allow `soa`.
    refusal: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
struct Candidate {
    distribution: &'static str,
    width: usize,
    local_lanes: usize,
    materialise: String,
    layout: Option<Layout>,
    #[serde(rename = "merge")]
    collapse: bool,
    unroll: usize,
}

#[derive(Clone, Debug, Serialize)]
struct Costed {
    #[serde(flatten)]
    candidate: Candidate,
    estimated_ns: f64,
    chosen: bool,
}

#[derive(Clone, Debug, Serialize)]
struct Illegal {
    reason: String,
    candidates: Vec<Candidate>,
}
