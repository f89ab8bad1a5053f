//! What the model counts during a run. It knows nothing of time.

use std::collections::BTreeMap;
use std::fmt;

#[derive(Clone, Debug)]
pub struct Counters {
    cores: i64,
    figures: BTreeMap<String, i64>,
}

impl Counters {
    pub(super) fn parse(text: &str, cores: i64) -> Self {
        let figure = |line: &str| {
            let (name, value) = line.split_once(' ')?;
            Some((name.into(), value.parse().ok()?))
        };
        Self { cores, figures: text.lines().filter_map(figure).collect() }
    }

    /// A figure by the name that the engine's `Report`, or the program, gave it.
    pub fn get(&self, name: &str) -> Option<i64> {
        self.figures.get(name).copied()
    }

    /// As the chip moves them: each piece of a copy is rounded up to 128 B.
    pub fn bytes_moved(&self) -> i64 {
        self["loaded"] + self["stored"]
    }

    /// The mean over all cores of the bytes moved, as a share of the busiest core's.
    pub fn byte_balance(&self) -> f64 {
        self.balance(self.bytes_moved(), self["busiest.bytes"])
    }

    /// The same for scalar steps.
    pub fn step_balance(&self) -> f64 {
        self.balance(self["scalarSteps"], self["busiest.scalarSteps"])
    }

    fn balance(&self, total: i64, most: i64) -> f64 {
        if most == 0 { 1.0 } else { total as f64 / (most * self.cores) as f64 }
    }
}

impl std::ops::Index<&str> for Counters {
    type Output = i64;

    fn index(&self, name: &str) -> &i64 {
        self.figures.get(name).unwrap_or_else(|| panic!("the model reports no `{name}`"))
    }
}

impl fmt::Display for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (bytes, steps) = (100.0 * self.byte_balance(), 100.0 * self.step_balance());
        writeln!(
            f,
            "launches          {}, of up to {} blocks on {} cores",
            self["launches"], self["blocks"], self.cores
        )?;
        writeln!(
            f,
            "bytes moved       {} in, {} out, by {} copies that asked for {}",
            self["loaded"], self["stored"], self["copies"], self["asked"]
        )?;
        writeln!(
            f,
            "vector work       {} instructions of {} cycles in all, in {} bytes of UB",
            self["vectorInstructions"], self["vectorCycles"], self["ubBytes"]
        )?;
        writeln!(f, "synchronisations  {} flags, {} barriers", self["flags"], self["barriers"])?;
        writeln!(
            f,
            "scalar steps      {}, of which {} read GM",
            self["scalarSteps"], self["scalarGlobalReads"]
        )?;
        write!(f, "balance           {bytes:.0}% by bytes, {steps:.0}% by scalar steps")
    }
}
