//! The files and fields of format version 2. Version 1 lacks only the `order` of a tensor.

use crate::digest::Digest;
use crate::findings::{Check, Finding, Location, quote};
use crate::tensor::DType;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::fmt;

pub const CHECKSUMS: &str = "SHA256SUMS";
pub const EXPERIMENT: &str = "experiment.json";
pub const VISITS: &str = "visits.jsonl";
pub const SUMMARY: &str = "summary.json";
pub const REPORT: &str = "report.html";
pub const DOCUMENTS: [&str; 5] = [CHECKSUMS, EXPERIMENT, VISITS, SUMMARY, REPORT];
pub const ARTIFACTS: &str = "artifacts";

/// Another version may differ in everything else, so this comes before any other check.
pub fn refuse_other_versions(experiment: &[u8]) -> Result<(), Finding> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u64,
    }
    match serde_json::from_slice(experiment) {
        Ok(Versioned { version }) if !(1..=2).contains(&version) => {
            let why =
                format!("is {version}, but this tilex reads 1 and 2; audit it with a newer tilex");
            Err(Location::file(EXPERIMENT).field("version").finding(Check::Format, why))
        }
        _ => Ok(()),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Experiment {
    #[serde(rename = "version")]
    _version: u64,
    pub name: String,
    pub definition: Artifact,
    pub boundary: Boundary,
    pub protocol: Protocol,
    pub machine: Machine,
    pub versions: BTreeMap<String, String>,
    pub logs: Vec<Artifact>,
    pub arms: Vec<String>,
    pub comparisons: Vec<Comparison>,
    pub cases: Vec<Case>,
    pub omitted: Vec<String>,
}

impl Experiment {
    /// Those that gave the outputs.
    pub fn numerics(&self) -> &str {
        self.versions.get("numerics").map_or("1", String::as_str)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Boundary {
    Runtime,
    Native,
    Host,
    Device,
}

impl Boundary {
    pub fn name(self) -> &'static str {
        ["runtime", "native", "host", "device"][self as usize]
    }
}

impl fmt::Display for Boundary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.name())
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Protocol {
    pub standard: bool,
    pub warmup_ms: u64,
    pub batches: u64,
    pub batch_ms: u64,
    pub guards: u64,
    pub repeats: u64,
}

/// The machine that a bundle says it was measured on.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Machine {
    pub arch: String,
    pub os: String,
    pub cpu: String,
    pub features: Vec<String>,
    pub cpus: u64,
    pub(crate) caches: Vec<Cache>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cache {
    pub name: String,
    pub bytes: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Comparison {
    pub arm: String,
    pub baseline: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub name: String,
    pub groups: Vec<String>,
    pub source: Artifact,
    pub kernel: String,
    pub set: BTreeMap<String, String>,
    pub oracle: Oracle,
    pub tensors: Vec<Operand>,
    pub slots: Vec<Slot>,
    pub arms: Vec<Arm>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Oracle {
    Reference,
    F64,
}

/// One word of an object's arguments.
#[derive(Deserialize)]
#[serde(untagged, expecting = "a slot is a 64-bit integer or a tensor's name")]
pub enum Slot {
    Word(i64),
    Address(String),
}

/// Naming the function keeps serde from reading an absent field as `null`.
fn nullable<'de, T: Deserialize<'de>, D: serde::Deserializer<'de>>(
    reader: D,
) -> Result<Option<T>, D::Error> {
    Option::deserialize(reader)
}

/// A tensor parameter.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Operand {
    pub name: String,
    pub dtype: DType,
    pub role: Role,
    pub shape: Vec<u64>,
    #[serde(default)]
    pub order: Option<Vec<usize>>,
    pub touched: u64,
    #[serde(deserialize_with = "nullable")]
    pub fill: Option<Fill>,
    #[serde(deserialize_with = "nullable")]
    pub fingerprint: Option<Digest>,
    #[serde(deserialize_with = "nullable")]
    pub tolerance: Option<Decimal>,
}

impl Operand {
    /// Saturates.
    pub fn elements(&self) -> u64 {
        self.shape.iter().fold(1, |product, &axis| product.saturating_mul(axis))
    }

    /// Saturates.
    pub fn bytes(&self) -> u64 {
        self.elements().saturating_mul(self.dtype.size() as u64)
    }

    pub fn is_input(&self) -> bool {
        self.role != Role::Out
    }

    pub fn is_output(&self) -> bool {
        self.role != Role::In
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    In,
    Out,
    InOut,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase", deny_unknown_fields)]
pub enum Fill {
    Sin { offset: Decimal, amplitude: Decimal, frequency: Decimal },
    Cos { offset: Decimal, amplitude: Decimal, frequency: Decimal },
    Uniform { low: Decimal, high: Decimal, seed: u64 },
    Normal { seed: u64 },
    Constant { value: Decimal },
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Decimal(pub f64);

impl TryFrom<String> for Decimal {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse().map(Self).map_err(|_| format!("{} is not a decimal", quote(&text)))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Arm {
    pub name: String,
    pub kind: Kind,
    pub detail: String,
    #[serde(deserialize_with = "nullable")]
    pub backend: Option<String>,
    pub open: Vec<String>,
    pub code: Artifact,
    #[serde(deserialize_with = "nullable")]
    pub plan: Option<Artifact>,
    pub sources: Vec<Artifact>,
    pub threads: u64,
    pub tasks: u64,
    pub notes: Vec<String>,
    pub candidates: Vec<Candidate>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Tilex,
    Peer,
    Traffic,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Candidate {
    pub detail: String,
    pub pilot_ns: f64,
    #[serde(rename = "predicted_ns", deserialize_with = "nullable")]
    _predicted_ns: Option<f64>,
}

/// A path `artifacts/DIGEST.EXT`, which cannot lead out of the folder.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Artifact {
    path: String,
    pub digest: Digest,
}

impl Artifact {
    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn extension(&self) -> &str {
        self.path.rsplit('.').next().unwrap_or_default()
    }
}

impl TryFrom<String> for Artifact {
    type Error = String;

    fn try_from(path: String) -> Result<Self, String> {
        let is_extension = |text: &str| {
            (1..=8).contains(&text.len())
                && text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
        };
        let name = path.strip_prefix(ARTIFACTS).and_then(|rest| rest.strip_prefix('/'));
        let parts = name.and_then(|name| name.split_once('.'));
        match parts.filter(|(_, extension)| is_extension(extension)).map(|(stem, _)| stem.parse()) {
            Some(Ok(digest)) => Ok(Self { path, digest }),
            _ => Err(format!(
                "{} is not a path inside a bundle, which is {ARTIFACTS}/DIGEST.EXT",
                quote(&path)
            )),
        }
    }
}

pub type Fingerprints = BTreeMap<String, Digest>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Visit {
    pub case: String,
    pub arm: String,
    pub round: u64,
    pub boundary: Boundary,
    pub code: Digest,
    pub inputs: Fingerprints,
    pub outputs: Fingerprints,
    pub before: Checked,
    pub after: Checked,
    pub calls: u64,
    pub attempts: Vec<Attempt>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Checked {
    pub elements: u64,
    pub guards: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Attempt {
    pub clock: Vec<u64>,
    pub ns: Vec<u64>,
}
