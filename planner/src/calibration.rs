//! A machine's measured description, and its file format.

use crate::{Machine, PlanError, json};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Calibration {
    /// What shows `tilex calibrate` whether the file was edited.
    #[serde(default, skip_serializing)]
    seal: Option<String>,
    version: u32,
    /// The processor that it was measured on.
    pub cpu: String,
    /// The built-in description that it refines.
    machine: String,
    cache_bytes: [f64; 3],
    min_task_ns: f64,
    /// By name, so that a model with other numbers can still use those that it shares.
    costs: BTreeMap<String, f64>,
}

impl Calibration {
    /// The version of the file format.
    pub const VERSION: u32 = 1;

    pub fn of(cpu: &str, machine: &Machine) -> Self {
        let (&Machine { name, cache_bytes, min_task_ns, .. }, mut costs) = (machine, machine.costs);
        let costs = costs
            .named()
            .map(|(name, value)| (name.into(), (*value * 1e5).round().max(1.0) / 1e5))
            .collect();
        Self {
            seal: None,
            version: Self::VERSION,
            cpu: cpu.into(),
            machine: name.into(),
            cache_bytes,
            min_task_ns,
            costs,
        }
    }

    pub fn check_suits(&self, machine: &Machine) -> Result<(), PlanError> {
        if self.machine != machine.name {
            return Err(PlanError(format!(
                "it is for {}, but the target is {}; leave it out, or calibrate on such a machine",
                self.machine, machine.name
            )));
        }
        Ok(())
    }

    /// `machine` with what was measured.
    pub fn refine(&self, machine: &Machine) -> Machine {
        let mut costs = machine.costs;
        for (name, value) in costs.named() {
            *value = self.costs.get(name).copied().unwrap_or(*value);
        }
        Machine {
            cache_bytes: self.cache_bytes,
            min_task_ns: self.min_task_ns,
            costs,
            ..machine.clone()
        }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("its map has string keys") + "\n"
    }

    pub fn from_json(text: &str) -> Result<Self, PlanError> {
        let bad = |why: &dyn std::fmt::Display| {
            PlanError(format!("this is not a calibration: {why}; `tilex calibrate` writes one"))
        };
        let document: serde_json::Value = json::parse(text).map_err(|error| bad(&error))?;
        if let Some(version) =
            document["version"].as_u64().filter(|&version| version != u64::from(Self::VERSION))
        {
            return Err(PlanError(format!(
                "the calibration has format version {version}, but this tilex reads version {}; \
                 upgrade tilex or calibrate again",
                Self::VERSION
            )));
        }
        let read: Self = json::parse(text).map_err(|error| bad(&error))?;
        let sizes = read
            .cache_bytes
            .iter()
            .map(|bytes| ("cache_bytes", bytes))
            .chain([("min_task_ns", &read.min_task_ns)]);
        let mut numbers =
            read.costs.iter().map(|(name, value)| (name.as_str(), value)).chain(sizes);
        if let Some((name, value)) = numbers.find(|(_, value)| !(1e-6..=1e12).contains(*value)) {
            return Err(bad(&format_args!("`{name}` is {value}, and must be from 1e-6 to 1e12")));
        }
        drop(numbers);
        Ok(read)
    }
}
