//! Holds the folder's files against `SHA256SUMS`, and that against the published digest.

use crate::digest::Digest;
use crate::findings::{Check, Finding, Findings, Location, quote};
use crate::folder::Folder;
use crate::format::{ARTIFACTS, Artifact, CHECKSUMS, DOCUMENTS};
use crate::format::{EXPERIMENT, REPORT, SUMMARY, VISITS};
use crate::limits;
use std::collections::BTreeMap;

/// Each document is read once, so the bytes that are hashed are the bytes that are checked.
pub struct Files {
    checksums: Vec<u8>,
    pub visits: Vec<u8>,
    pub summary: Vec<u8>,
    pub report: Vec<u8>,
    pub artifacts: Vec<Artifact>,
    /// By path, of every file but `SHA256SUMS`.
    pub digests: BTreeMap<String, Digest>,
}

/// Reads nothing unless every file is fit to be read. `definition` is `experiment.json`.
pub fn read_files(
    folder: &Folder,
    definition: &[u8],
    findings: &mut Findings,
) -> Result<Option<Files>, Finding> {
    let artifacts = folder.list_artifacts(findings)?;
    let (mut total, mut is_fit) = (0, true);
    for path in DOCUMENTS.into_iter().chain(artifacts.iter().map(Artifact::path)) {
        match folder.size(path) {
            Ok(size) => total += size,
            Err(refusal) => {
                findings.push(refusal);
                is_fit = false;
            }
        }
    }
    if total > limits::BUNDLE_BYTES {
        let limit = limits::BUNDLE_BYTES >> 30;
        let why = format!("brings the bundle to {total} bytes, past the limit of {limit} GiB");
        return Err(Location::file(ARTIFACTS).finding(Check::Files, why));
    }
    if !is_fit {
        return Ok(None);
    }
    let (visits, summary) = (folder.read(VISITS)?, folder.read(SUMMARY)?);
    let (checksums, report) = (folder.read(CHECKSUMS)?, folder.read(REPORT)?);
    let read =
        [(EXPERIMENT, definition), (VISITS, &visits), (SUMMARY, &summary), (REPORT, &report)];
    let mut digests = BTreeMap::from(read.map(|(path, bytes)| (path.into(), Digest::of(bytes))));
    for path in artifacts.iter().map(Artifact::path) {
        digests.insert(path.into(), folder.digest(path)?);
    }
    Ok(Some(Files { checksums, visits, summary, report, artifacts, digests }))
}

impl Files {
    pub fn count(&self) -> usize {
        self.digests.len() + 1
    }

    /// Gives the root digest.
    pub fn check(&self, expected: Option<Digest>, findings: &mut Findings) -> Digest {
        let root = Digest::of(&self.checksums);
        if let Some(expected) = expected.filter(|&expected| expected != root) {
            let why = format!("the root digest is {root}, not {expected}: this is another bundle");
            findings.add(Check::Expect, Location::file(CHECKSUMS), why);
        }
        match parse(&self.checksums) {
            Ok(listed) => self.compare(&listed, findings),
            Err(finding) => findings.push(finding),
        }
        root
    }

    fn compare(&self, listed: &BTreeMap<&str, Digest>, findings: &mut Findings) {
        for (path, actual) in &self.digests {
            let why = match listed.get(path.as_str()) {
                Some(digest) if digest == actual => continue,
                Some(digest) => format!("has the digest {actual}, but {CHECKSUMS} lists {digest}"),
                None => format!("is not listed in {CHECKSUMS}"),
            };
            findings.add(Check::Checksum, Location::file(path), why);
        }
        for path in listed.keys().filter(|&&path| !self.digests.contains_key(path)) {
            let why = format!("is missing, though {CHECKSUMS} lists it");
            findings.add(Check::Files, Location::file(path), why);
        }
    }
}

fn parse(checksums: &[u8]) -> Result<BTreeMap<&str, Digest>, Finding> {
    let mut listed = BTreeMap::new();
    for (index, line) in checksums.split_inclusive(|&byte| byte == b'\n').enumerate() {
        let refuse =
            |why: &str| Location::file(CHECKSUMS).line(index + 1).finding(Check::Checksum, why);
        let text = str::from_utf8(line).ok().and_then(|line| line.strip_suffix('\n'));
        let (digest, path) = (text.and_then(|text| text.split_once("  ")))
            .ok_or_else(|| refuse("is not a digest, two spaces, a path and a line feed"))?;
        if path.ends_with('\r') {
            return Err(refuse("ends in CRLF; copy the bundle without converting its line ends"));
        }
        let is_document = path != CHECKSUMS && DOCUMENTS.contains(&path);
        if !is_document && Artifact::try_from(path.to_owned()).is_err() {
            return Err(refuse(&format!("{} is not a path inside a bundle", quote(path))));
        }
        if listed.last_key_value().is_some_and(|(&last, _)| last >= path) {
            return Err(refuse(&format!("{} is repeated or out of order", quote(path))));
        }
        listed.insert(path, digest.parse().map_err(refuse)?);
    }
    Ok(listed)
}
