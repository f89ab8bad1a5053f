//! The plan as a value, and its file format.

use crate::json;
use crate::nest::Tiling;
use serde::{Deserialize, Deserializer, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// Why a plan, or a request for one, cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct PlanError(pub String);

/// How a kernel runs. Parts of the kernel are named by their place in the source, so a stored plan
/// does not depend on how one build of the compiler numbers things.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    pub version: u32,
    /// Version 1 had none.
    #[serde(default)]
    pub transforms: BTreeSet<Transform>,
    /// The threads that bands and products were cut for, if there are any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub threads: Option<usize>,
    pub phases: Vec<PhasePlan>,
}

/// A change to the loops of the phases. They apply in this order, before anything else is chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Transform {
    SplitReductions,
    Interchange,
    ForwardStores,
    SplitRanges,
    Bands,
    PrefetchRows,
}

impl Transform {
    pub const ALL: [Self; 6] = [
        Self::SplitReductions,
        Self::Interchange,
        Self::ForwardStores,
        Self::SplitRanges,
        Self::Bands,
        Self::PrefetchRows,
    ];
}

impl fmt::Display for Transform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::SplitReductions => "long reductions are cut into programs",
            Self::Interchange => "loops follow the order of memory",
            Self::ForwardStores => "stores are forwarded to loads",
            Self::SplitRanges => "borders have phases of their own",
            Self::Bands => "neighbouring columns go in wide bands",
            Self::PrefetchRows => "indexed rows are prefetched",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PhasePlan {
    pub at: String,
    /// In version 1, the one dim that every `up_to` limited.
    #[serde(default, skip_serializing)]
    pub(crate) by: Option<String>,
    /// The first one that admits the launch runs.
    pub choices: Vec<Choice>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Choice {
    /// The greatest value of each of some dims.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty", deserialize_with = "limits")]
    pub up_to: BTreeMap<String, i64>,
    /// With fewer programs than this along the last axis, the next choice is tried.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_programs: Option<i64>,
    /// So it is if those programs fill fewer per cent of their packets than this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_fill: Option<u8>,
    pub width: usize,
    pub local_lanes: usize,
    /// The most packets that one trip of a loop handles.
    pub unroll: usize,
    /// From so many bytes of tensors in the phase, loops ask for memory ahead of time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prefetch_from: Option<i64>,
    /// From so many bytes of tensors in the phase, outputs are written past the caches.
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "stream_from")]
    pub non_temporal_from: Option<i64>,
    /// On rows of up to so many elements, the loops of neighbouring programs run as one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pipeline_up_to: Option<i64>,
    /// Whether to run all programs as one element-wise loop.
    #[serde(rename = "merge")]
    pub collapse: bool,
    /// Work items in a task. `None` decides at launch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grain: Option<i64>,
    /// Whether a snapshot shares its loop with the first statements that use it.
    pub fuse: bool,
    /// The tile values that are kept in temporaries. The others are inlined.
    pub snapshots: BTreeSet<String>,
    /// By temporary.
    pub layouts: BTreeMap<String, Layout>,
    /// By product.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub products: BTreeMap<String, Tiling>,
}

/// Version 1 has a bare number, which goes under an empty name until its dim is known.
fn limits<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, i64>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a whole number for each dim, as in {\"N\": 64}")]
    enum Limits {
        ByDim(BTreeMap<String, i64>),
        Bare(Option<i64>),
    }
    Ok(match Limits::deserialize(from)? {
        Limits::ByDim(limits) => limits,
        Limits::Bare(most) => most.map(|most| (String::new(), most)).into_iter().collect(),
    })
}

/// How a temporary's slots are arranged. With two lanes `a` and `b` of three slots each:
///
/// ```text
/// aos: a0 a1 a2 b0 b1 b2        soa: a0 b0 a1 b1 a2 b2
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Layout {
    #[default]
    Aos,
    Soa,
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Aos { "aos" } else { "soa" })
    }
}

/// How the lanes of a packet are shared out. With width 4, as `program:element`:
///
/// ```text
/// local_lanes 1 (program):  0:0 1:0 2:0 3:0
/// local_lanes 2:            0:0 0:1 1:0 1:1
/// local_lanes 4 (local):    0:0 0:1 0:2 0:3
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Packet {
    pub width: usize,
    pub local_lanes: usize,
}

impl Packet {
    pub const WIDTHS: [usize; 5] = [1, 2, 4, 8, 16];
    pub const UNROLLS: [usize; 4] = [1, 2, 4, 8];

    /// Every packet, by rising width.
    pub fn all() -> impl Iterator<Item = Self> {
        Self::WIDTHS.into_iter().flat_map(|width| {
            let shares = Self::WIDTHS.into_iter().rev().filter(move |&lanes| lanes <= width);
            shares.map(move |local_lanes| Self { width, local_lanes })
        })
    }

    pub fn programs(self) -> usize {
        self.width / self.local_lanes
    }

    /// The distribution's name.
    pub fn distribution(self) -> &'static str {
        match (self.programs(), self.local_lanes) {
            (1, 1) => "scalar",
            (1, _) => "local",
            (_, 1) => "program",
            _ => "mixed",
        }
    }
}

impl Choice {
    pub fn packet(&self) -> Packet {
        Packet { width: self.width, local_lanes: self.local_lanes }
    }
}

impl Plan {
    /// The version of the file format.
    pub const VERSION: u32 = 2;

    pub fn to_json(&self) -> serde_json::Value {
        serde_json::to_value(self).expect("a plan's maps have string keys")
    }

    /// Reads a plan, alone or as the `plan` field of a report.
    pub fn from_json(text: &str) -> Result<Self, PlanError> {
        #[derive(Deserialize)]
        struct Report {
            plan: Plan,
        }
        let bad = |error: String| {
            PlanError(format!("this is not a plan file: {error}; `tilex plan --json` writes one"))
        };
        let document: serde_json::Value = json::parse(text).map_err(bad)?;
        let in_report = document.get("plan");
        let plan = in_report.unwrap_or(&document);
        let version = plan.get("version").and_then(serde_json::Value::as_u64);
        if let Some(version) = version.filter(|each| !(1..=Self::VERSION.into()).contains(each)) {
            return Err(PlanError(format!(
                "the plan has format version {version}, but this tilex reads versions 1 to {}; \
                 upgrade tilex or make the plan again",
                Self::VERSION
            )));
        }
        let plan = match in_report {
            Some(_) => json::parse(text).map(|Report { plan }| plan),
            None => json::parse(text),
        };
        let mut plan = plan.map_err(bad)?;
        for PhasePlan { by, choices, .. } in &mut plan.phases {
            let Some(by) = by.take() else { continue };
            for Choice { up_to, .. } in choices {
                let bare = up_to.remove("");
                up_to.extend(bare.map(|most| (by.clone(), most)));
            }
        }
        Ok(plan)
    }

    /// Gives each place in the source that it names another name.
    pub fn rename_places(&mut self, rename: &dyn Fn(&str) -> String) {
        for phase in &mut self.phases {
            phase.at = rename(&phase.at);
            for Choice { snapshots, layouts, .. } in &mut phase.choices {
                *snapshots = snapshots.iter().map(|place| rename(place)).collect();
                *layouts = layouts.iter().map(|(place, layout)| (rename(place), *layout)).collect();
            }
        }
    }
}
