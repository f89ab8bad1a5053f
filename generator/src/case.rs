//! A kernel with all that is needed to run it again, and its form as a `.tile` file.

use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

/// Every trial runs on every set of inputs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Case {
    pub setup: Setup,
    pub inputs: Vec<Inputs>,
    pub trials: Vec<Trial>,
    pub source: String,
}

/// What the sets of inputs share, so that one compilation can serve them all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Setup {
    /// Dims that are set at compile time.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub bound: BTreeSet<String>,
    /// By parameter. The others are dense, and have memory of their own.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub layouts: BTreeMap<String, Layout>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Layout {
    /// Gaps between rows.
    Padded,
    /// Column-major.
    Transposed,
    /// The last axis but one is innermost, as with channels last.
    Swapped,
    /// Every other element.
    Stepped,
    /// Every stride negative.
    Reversed,
    /// An input with a zero stride along its last axis.
    Repeated,
    /// An input of size 1 along the first axis of its batch.
    Broadcast,
    /// An input that is the named output, moved along by so many elements.
    Within(String, isize),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Inputs {
    /// By dim. Only a batch has more than one axis.
    pub sizes: BTreeMap<String, Vec<usize>>,
    /// Seeds the elements.
    pub data: u64,
}

/// One way to compile and run the kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Trial {
    pub backend: String,
    /// Factors to force, as `--plan` takes them.
    pub plan: String,
    pub threads: usize,
    /// Seeds changes to the plan that no factor can ask for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vary: Option<u64>,
    /// Whether the last inputs run again, with code for their shape alone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub turns_hot: bool,
}

impl Inputs {
    /// The size of an axis that is spelled as a sum of products.
    pub fn evaluate(&self, axis: &str) -> Result<usize, String> {
        let factor = |name: &str| match self.sizes.get(name) {
            Some(axes) => Ok(axes.iter().product()),
            None => name.parse::<usize>().map_err(|_| format!("no size is given for `{name}`")),
        };
        let term = |term: &str| term.split(" * ").map(factor).product::<Result<usize, _>>();
        axis.split(" + ").map(term).sum()
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn line(f: &mut fmt::Formatter<'_>, key: &str, value: &impl Serialize) -> fmt::Result {
            writeln!(f, "# {key}: {}", serde_json::to_string(value).map_err(|_| fmt::Error)?)
        }
        writeln!(f, "# To replay: cargo run -p tilex-generator -- --replay THIS_FILE")?;
        if self.setup != Setup::default() {
            line(f, "setup", &self.setup)?;
        }
        self.inputs.iter().try_for_each(|inputs| line(f, "inputs", inputs))?;
        self.trials.iter().try_for_each(|trial| line(f, "trial", trial))?;
        write!(f, "\n{}", self.source)
    }
}

impl FromStr for Case {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut case = Self::default();
        let mut lines = text.trim_start_matches('\u{feff}').lines().map(str::trim_end).peekable();
        while let Some(line) = lines.next_if(|line| line.is_empty() || line.starts_with('#')) {
            let bad = |error| format!("cannot read `{line}`: {error}");
            match line.split_once(": ") {
                Some(("# setup", json)) => case.setup = serde_json::from_str(json).map_err(bad)?,
                Some(("# inputs", json)) => {
                    case.inputs.push(serde_json::from_str(json).map_err(bad)?)
                }
                Some(("# trial", json)) => {
                    case.trials.push(serde_json::from_str(json).map_err(bad)?)
                }
                _ => {}
            }
        }
        if case.inputs.is_empty() || case.trials.is_empty() {
            return Err("a case needs `# inputs:` and `# trial:` lines, as `--show` prints".into());
        }
        case.source = lines.flat_map(|line| [line, "\n"]).collect();
        Ok(case)
    }
}
