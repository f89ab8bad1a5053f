//! `experiment.json` and `visits.jsonl`, field by field as `docs/bundle.md` has them.

use super::artifact::Artifact;
use super::machine::Machine;
use crate::boundary::{BoundaryName, Pace};
use crate::experiment::{self, Comparison};
use crate::fill::{Fill, Text};
use crate::oracle::{Oracle, OracleKind};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use tilex_abi::{Addressing, Role, Slots};

pub const VERSION: u64 = 2;

/// By the tensor's name.
pub type Fingerprints = BTreeMap<String, String>;

#[derive(Serialize, Deserialize)]
pub struct Experiment {
    pub version: u64,
    pub name: String,
    pub definition: Artifact,
    pub boundary: BoundaryName,
    pub protocol: Protocol,
    pub machine: Machine,
    pub versions: BTreeMap<String, String>,
    pub logs: Vec<Artifact>,
    pub arms: Vec<String>,
    pub comparisons: Vec<Comparison>,
    pub cases: Vec<Case>,
    pub omitted: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Protocol {
    pub standard: bool,
    #[serde(flatten)]
    pub pace: Pace,
    pub guards: usize,
    pub repeats: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Case {
    pub name: String,
    pub groups: Vec<String>,
    pub source: Artifact,
    pub kernel: String,
    pub set: BTreeMap<String, String>,
    pub oracle: OracleKind,
    pub tensors: Vec<Tensor>,
    pub slots: Vec<Slot>,
    pub arms: Vec<Arm>,
}

#[derive(Serialize, Deserialize)]
pub struct Tensor {
    pub name: String,
    pub dtype: String,
    pub role: String,
    pub shape: Vec<usize>,
    #[serde(default)]
    pub order: Option<Vec<usize>>,
    pub touched: usize,
    pub fill: Option<Fill>,
    pub fingerprint: Option<String>,
    pub tolerance: Option<Text>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Slot {
    Word(i64),
    /// Stands for its address.
    Tensor(String),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Arm {
    pub name: String,
    pub kind: ArmKind,
    pub detail: String,
    pub backend: Option<String>,
    pub open: Vec<String>,
    pub code: Artifact,
    pub plan: Option<Artifact>,
    pub sources: Vec<Artifact>,
    pub threads: usize,
    pub tasks: usize,
    pub notes: Vec<String>,
    pub candidates: Vec<Candidate>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ArmKind {
    Tilex,
    Peer,
    Traffic,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Candidate {
    pub detail: String,
    pub pilot_ns: f64,
    pub predicted_ns: Option<f64>,
}

#[derive(Clone, Serialize)]
pub struct Visit {
    pub case: String,
    pub arm: String,
    pub round: usize,
    pub boundary: BoundaryName,
    pub code: String,
    pub inputs: Fingerprints,
    pub outputs: Fingerprints,
    pub before: Counts,
    pub after: Counts,
    pub calls: u64,
    pub attempts: Vec<Attempt>,
}

#[derive(Clone, Serialize)]
pub struct Counts {
    pub elements: usize,
    pub guards: usize,
}

#[derive(Clone, Serialize)]
pub struct Attempt {
    pub clock: Vec<u64>,
    pub ns: Vec<u64>,
}

impl Experiment {
    pub fn artifacts(&self) -> Vec<&Artifact> {
        let mut all = Vec::from_iter(self.logs.iter().chain([&self.definition]));
        for case in &self.cases {
            all.push(&case.source);
            for arm in &case.arms {
                all.extend(arm.sources.iter().chain(&arm.plan).chain([&arm.code]));
            }
        }
        all
    }
}

impl Case {
    pub fn new(
        case: &experiment::Case,
        oracle: &Oracle,
        inputs: &Fingerprints,
        arms: Vec<Arm>,
    ) -> Self {
        let tensor = |(tensor, &touched): (&experiment::Tensor, _)| Tensor {
            name: tensor.name.clone(),
            dtype: tensor.dtype.name().into(),
            role: role_name(tensor.role).into(),
            shape: tensor.shape.clone(),
            order: tensor.order.clone(),
            touched,
            fill: tensor.fill.clone(),
            fingerprint: inputs.get(&tensor.name).cloned(),
            tolerance: (tensor.role != Role::In).then(|| Text::of(tensor.tolerance)),
        };
        Self {
            name: case.name.clone(),
            groups: case.groups.clone(),
            source: Artifact::new(case.source.text.as_str(), "tile"),
            kernel: case.origin.0.clone(),
            set: case.settings().into_iter().chain(case.origin.1.clone()).collect(),
            oracle: oracle.kind,
            tensors: case.tensors.iter().zip(&oracle.touched).map(tensor).collect(),
            slots: slots(case),
            arms,
        }
    }
}

pub fn role_name(role: Role) -> &'static str {
    match role {
        Role::In => "in",
        Role::Out => "out",
        Role::InOut => "inout",
    }
}

/// What an object's entries are given.
pub fn slots(case: &experiment::Case) -> Vec<Slot> {
    let layout = Slots::new(&case.signature, &Addressing::dense(&case.signature));
    let mut slots = vec![Slot::Word(0); layout.count()];
    for (parameter, scalar) in case.scalars.iter().enumerate() {
        slots[layout.parameter(parameter)] = match scalar {
            Some(scalar) => Slot::Word(scalar.bits() as i64),
            None => Slot::Tensor(case.signature.parameters[parameter].name.clone()),
        };
    }
    for (dim, &size) in case.dims.iter().enumerate() {
        slots[layout.dim(dim)] = Slot::Word(size);
    }
    slots
}
