//! The result of an experiment, and the folder that holds it.

pub mod artifact;
mod destination;
pub mod machine;
pub mod records;
pub mod summary;

pub use destination::Destination;

use crate::error::refuse;
use crate::{Error, Result, report};
use records::{Experiment, Visit};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::Path;
use summary::Summary;

const CHECKSUMS: &str = "SHA256SUMS";
const EXPERIMENT: &str = "experiment.json";
const VISITS: &str = "visits.jsonl";
const SUMMARY: &str = "summary.json";
const REPORT: &str = "report.html";
/// For a file that is read back.
const FILE_BYTES: u64 = 256 << 20;

pub struct Bundle {
    pub(crate) experiment: Experiment,
    pub(crate) visits: Vec<Visit>,
    pub(crate) summary: Summary,
}

impl Bundle {
    /// The figures as Markdown tables, which read well on a terminal too.
    pub fn tables(&self) -> String {
        report::tables(&self.experiment, &self.summary)
    }

    /// The same, for a bundle on disk. This checks nothing: that is for `audit`.
    pub fn tables_of(folder: &Path) -> Result<String> {
        #[derive(Deserialize)]
        struct Heading {
            version: u64,
            #[serde(default)]
            boundary: serde_json::Value,
        }
        let Heading { version, boundary } = read(&folder.join(EXPERIMENT))?;
        if !(1..=records::VERSION).contains(&version) {
            refuse!(
                "the bundle has format version {version}, which this tilex cannot read; upgrade"
            );
        }
        if boundary == "device" {
            refuse!(
                "the bundle is from a board; its table is in {}",
                folder.join(REPORT).display()
            );
        }
        Ok(report::tables(&read(&folder.join(EXPERIMENT))?, &read(&folder.join(SUMMARY))?))
    }

    /// The name and the plan file of the fastest tilex arm of the first case.
    pub fn fastest_plan(&self) -> Option<(&str, &[u8])> {
        let arms = self.experiment.cases[0].arms.iter().zip(&self.summary.cases[0].arms);
        let planned = arms.filter_map(|(arm, figures)| Some((figures, arm.plan.as_ref()?)));
        let fastest = planned.min_by(|(a, _), (b, _)| a.median_ns.total_cmp(&b.median_ns));
        fastest.map(|(figures, plan)| (figures.name.as_str(), plan.bytes()))
    }

    /// Writes the folder, whole or not at all, and gives its root digest.
    pub fn save(&self, destination: &Destination) -> Result<String> {
        let visits: String = self.visits.iter().map(|visit| json(visit, false)).collect();
        let (experiment, summary) = (json(&self.experiment, true), json(&self.summary, true));
        let page = report::page(&self.experiment, &self.summary);
        let texts =
            [(VISITS, &visits), (EXPERIMENT, &experiment), (SUMMARY, &summary), (REPORT, &page)];
        let mut files = BTreeMap::from(texts.map(|(name, text)| (name, text.as_bytes())));
        let artifacts = self.experiment.artifacts();
        files.extend(artifacts.iter().map(|artifact| (artifact.path.as_str(), artifact.bytes())));

        let line = |(path, bytes): (_, &&[u8])| format!("{}  {path}\n", artifact::digest(bytes));
        let checksums: String = files.iter().map(line).collect();
        destination.write(files.into_iter().chain([(CHECKSUMS, checksums.as_bytes())]))?;
        Ok(artifact::digest(checksums.as_bytes()))
    }
}

fn json(record: &impl Serialize, is_indented: bool) -> String {
    let write = if is_indented { serde_json::to_string_pretty } else { serde_json::to_string };
    write(record).expect("a record's maps have string keys") + "\n"
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let about = path.metadata().map_err(Error::io("read", path))?;
    if !about.is_file() || about.len() > FILE_BYTES {
        refuse!("{} is not a file of at most {} MiB", path.display(), FILE_BYTES >> 20);
    }
    serde_json::from_slice(&std::fs::read(path).map_err(Error::io("read", path))?)
        .map_err(|flaw| Error(format!("{} is not part of a bundle: {flaw}", path.display())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bundle_that_cannot_be_shown_says_what_to_do() {
        let folder = tempfile::tempdir().unwrap();
        for (text, advice) in
            [(r#"{"version": 3}"#, "upgrade"), (r#"{"version": 1, "boundary": "device"}"#, REPORT)]
        {
            std::fs::write(folder.path().join(EXPERIMENT), text).unwrap();
            assert!(Bundle::tables_of(folder.path()).unwrap_err().0.ends_with(advice));
        }
    }
}
