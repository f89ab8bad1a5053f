//! A mistake in a kernel's source, and how it is shown.

use crate::ir::Site;
use crate::syntax::normalise;
use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use std::fmt;
use std::ops::Range;

/// Characters shown of one line. A longer line is cut down to the part that matters.
const WINDOW: usize = 160;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub message: String,
    pub site: Site,
    /// What to do about it.
    pub help: Option<String>,
    pub notes: Vec<String>,
    /// Other places that play a part, such as the calls that led here, each with a label.
    pub related: Vec<(Site, String)>,
}

impl Diagnostic {
    pub fn new(site: Site, message: impl Into<String>) -> Self {
        Self { message: message.into(), site, help: None, notes: Vec::new(), related: Vec::new() }
    }

    pub fn with_help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    pub fn with_note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    pub fn with_related(mut self, site: Site, label: impl Into<String>) -> Self {
        self.related.push((site, label.into()));
        self
    }

    /// The message with the lines of `source` that it concerns, as plain text.
    pub fn render(&self, path: &str, source: &str) -> String {
        let source = normalise(source);
        let path: String = path.chars().map(printable).collect();
        let title = Level::ERROR.primary_title(&self.message);
        let mut first = quote(Group::with_title(title), &path, &source, self.site);
        for note in &self.notes {
            first = first.element(Level::NOTE.message(note));
        }
        if let Some(help) = &self.help {
            first = first.element(Level::HELP.message(help));
        }
        let mut groups = vec![first];
        for (site, label) in &self.related {
            let group = Group::with_title(Level::NOTE.secondary_title(label));
            groups.push(quote(group, &path, &source, *site));
        }
        Renderer::plain().term_width(8 * WINDOW).render(&groups)
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: {}", self.site.line, self.site.column, self.message)
    }
}

impl std::error::Error for Diagnostic {}

/// Adds the first line of `site` to `group`, underlined.
fn quote<'a>(group: Group<'a>, path: &'a str, source: &str, site: Site) -> Group<'a> {
    let (number, column) = (site.line as usize, site.column as usize);
    let Some(line) = number.checked_sub(1).and_then(|index| source.split('\n').nth(index)) else {
        return group.element(Origin::path(path));
    };
    let line: Vec<char> = line.chars().collect();
    let start = column.saturating_sub(1).min(line.len());
    let end = if site.end_line == site.line { site.end_column as usize } else { usize::MAX };
    let skipped = if line.len() > WINDOW { start.saturating_sub(WINDOW / 4) } else { 0 };
    let shown = skipped..line.len().min(skipped + WINDOW);
    let end = end.saturating_sub(1).clamp(start, shown.end);

    let part = |range: Range<usize>| line[range].iter().copied().map(printable).collect::<String>();
    let dots = |is_cut: bool| if is_cut { "..." } else { "" }.to_owned();
    let before = dots(skipped > 0) + &part(skipped..start);
    let marked = part(start..end);
    let span = before.len()..before.len() + marked.len();
    let text = before + &marked + &part(end..shown.end) + &dots(shown.end < line.len());
    let snippet =
        Snippet::source(text).line_start(number).annotation(AnnotationKind::Primary.span(span));
    if skipped == 0 {
        group.element(snippet.path(path))
    } else {
        // The renderer would count the column from the start of the excerpt.
        group.element(Origin::path(path).line(number).char_column(column)).element(snippet)
    }
}

fn printable(character: char) -> char {
    if character.is_control() && character != '\t' { '\u{fffd}' } else { character }
}

/// The candidate that `name` is most likely a misspelling of.
pub(crate) fn closest<'a>(
    name: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    const CANDIDATES_TRIED: usize = 1000;
    let tolerance = (name.len() / 3).min(3);
    let lowercase = name.to_lowercase();
    (candidates.into_iter())
        .filter(|candidate| candidate.len().abs_diff(name.len()) <= tolerance)
        .take(CANDIDATES_TRIED)
        .map(|candidate| (strsim::osa_distance(&lowercase, &candidate.to_lowercase()), candidate))
        .filter(|&(distance, _)| distance <= tolerance)
        .min()
        .map(|(_, candidate)| candidate)
}
