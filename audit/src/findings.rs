//! What is wrong and where, in text that is safe to show whatever the bundle holds.

use crate::limits;
use serde::{Serialize, Serializer};
use std::fmt::{self, Display};

/// Which kind of claim failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    Files,
    Checksum,
    Expect,
    Format,
    Experiment,
    Boundary,
    Artifact,
    Coverage,
    Input,
    Output,
    Oracle,
    Sample,
    Summary,
    Report,
    Replay,
}

impl Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl Serialize for Check {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A file, and where they are known, a line and a field such as `cases[2].ratios[0].median`.
#[derive(Clone, Debug, Serialize)]
pub struct Location {
    pub file: String,
    pub line: Option<usize>,
    pub field: Option<String>,
}

impl Location {
    pub(crate) fn file(file: &str) -> Self {
        Self { file: printable(file, 200), line: None, field: None }
    }

    pub(crate) fn line(&self, line: usize) -> Self {
        Self { line: Some(line), ..self.clone() }
    }

    /// A field within this place's own.
    pub(crate) fn field(&self, field: impl Display) -> Self {
        let outer = self.field.as_ref().map_or(String::new(), |outer| format!("{outer}."));
        Self { field: Some(printable(&format!("{outer}{field}"), 200)), ..self.clone() }
    }

    pub(crate) fn finding(self, check: Check, message: impl Display) -> Finding {
        Finding { check, place: self, message: printable(&message.to_string(), 600) }
    }
}

impl Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        self.line.iter().try_for_each(|line| write!(f, ":{line}"))?;
        self.field.iter().try_for_each(|field| write!(f, ": {field}"))
    }
}

/// One reason to reject a bundle. It prints as one short line with no control character.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub check: Check,
    #[serde(flatten)]
    pub place: Location,
    pub message: String,
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "error[{}]: {}: {}", self.check, self.place, self.message)
    }
}

#[derive(Default)]
pub struct Findings(Vec<Finding>);

impl Findings {
    pub fn add(&mut self, check: Check, place: Location, message: impl Display) {
        if !self.is_full() {
            self.0.push(place.finding(check, message));
        }
    }

    pub fn push(&mut self, finding: Finding) {
        if !self.is_full() {
            self.0.push(finding);
        }
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether it is time to stop looking.
    pub fn is_full(&self) -> bool {
        self.0.len() >= limits::FINDINGS
    }

    pub fn into_vec(self) -> Vec<Finding> {
        self.0
    }
}

/// A bundle's text, for use inside a message.
pub fn quote(text: &str) -> String {
    format!("`{}`", printable(text, 80))
}

/// The first `most` characters, with each that is invisible or could drive a terminal spelled out.
pub fn printable(text: &str, most: usize) -> String {
    let (mut shown, mut characters) = (String::new(), text.chars());
    for character in characters.by_ref().take(most) {
        match character {
            '"' | '\'' | '\\' => shown.push(character),
            _ => shown.extend(character.escape_debug()),
        }
    }
    if characters.next().is_some() {
        shown.push_str("...");
    }
    shown
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
