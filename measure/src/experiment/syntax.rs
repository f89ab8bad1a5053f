//! An experiment file, as written. `docs/measurement.md` explains each key.

use crate::Result;
use crate::boundary::{BoundaryName, Pace};
use crate::error::refuse;
use crate::fill::{Fill, Text};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::PathBuf;

pub const VERSION: i64 = 1;

pub type Settings = BTreeMap<String, Text>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    pub version: i64,
    pub name: Option<String>,
    pub boundary: BoundaryName,
    pub threads: Option<usize>,
    pub repeats: Option<usize>,
    pub pace: Option<Pace>,
    /// Pairs of an arm and its baseline.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub comparisons: Vec<[String; 2]>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub suites: Vec<String>,
    pub arm: Vec<Arm>,
    pub case: Vec<Cases>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Arm {
    pub name: String,
    pub plan: Option<String>,
    pub backend: Option<String>,
    pub threads: Option<usize>,
    /// Whether to compile with every dim and scalar open, as a shape's first call does.
    pub open: Option<bool>,
    /// Plans, of which a pilot run keeps the fastest.
    pub best_of: Option<Vec<String>>,
    /// Peers, of whose spellings a pilot run keeps the fastest.
    pub peers: Option<Vec<Peer>>,
    pub library: Option<PathBuf>,
    pub symbol: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Peer {
    Inductor,
    Halide,
    Traffic,
    Aten,
    Compile,
    Numpy,
    Onnxruntime,
}

impl Peer {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn boundary(self) -> BoundaryName {
        match self {
            Self::Inductor | Self::Halide | Self::Traffic => BoundaryName::Native,
            Self::Aten | Self::Compile | Self::Numpy | Self::Onnxruntime => BoundaryName::Host,
        }
    }
}

/// One kernel, at one or more shapes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cases {
    pub kernel: String,
    pub name: Option<String>,
    /// The operation that peers compute for it.
    pub like: Option<String>,
    /// What PyTorch runs for it, as `FILE.py:FUNCTION`.
    pub torch: Option<String>,
    pub tolerance: Option<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shapes: Vec<Settings>,
    /// Stored experiments may have it. It is ignored, since the oracle counts what a kernel reads.
    #[serde(default, skip_serializing)]
    #[expect(dead_code)]
    pub picked: Vec<String>,
    #[serde(default)]
    pub set: Settings,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub inputs: BTreeMap<String, Fill>,
    /// By tensor: its axes in memory, outermost first.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub order: BTreeMap<String, Vec<usize>>,
}

impl File {
    pub fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: Option<i64>,
        }
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let malformed = |error: toml::de::Error| crate::Error(error.to_string().trim_end().into());
        match toml::from_str::<Versioned>(text).map_err(malformed)?.version {
            Some(VERSION) => toml::from_str(text).map_err(malformed),
            Some(other) => refuse!(
                "it has format version {other}, but this tilex reads version {VERSION}; upgrade tilex"
            ),
            None => refuse!("it has no version; begin it with `version = {VERSION}`"),
        }
    }
}
