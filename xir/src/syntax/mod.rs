//! From source text to a syntax tree. The grammar is a subset of Python's.

pub(crate) mod ast;
mod expressions;
mod lexer;
mod parser;
mod statements;

use crate::diagnostic::Diagnostic;
use crate::ir::Site;
use std::borrow::Cow;
use tilex_abi::limits;

pub(crate) type Result<T, E = Diagnostic> = std::result::Result<T, E>;

pub(crate) fn parse(source: &str) -> Result<ast::File> {
    if source.len() > limits::SOURCE_BYTES {
        let (size, limit) = (source.len(), limits::SOURCE_BYTES >> 20);
        let message = format!("the source has {size} bytes, past the limit of {limit} MiB");
        return Err(Diagnostic::new(Site::default(), message)
            .with_help("split the kernels over several files"));
    }
    parser::Parser::new(lexer::file(&normalise(source))?).file()
}

/// The text without a byte-order mark, and with `\n` for every line ending.
pub(crate) fn normalise(source: &str) -> Cow<'_, str> {
    let source = source.strip_prefix('\u{feff}').unwrap_or(source);
    if source.contains('\r') {
        source.replace("\r\n", "\n").replace('\r', "\n").into()
    } else {
        source.into()
    }
}

/// Runs one level of a recursion, on a new stack if this one is nearly used up.
pub(crate) fn with_stack<T>(run: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(256 << 10, 4 << 20, run)
}

pub(crate) fn too_deep(site: Site, what: &str) -> Diagnostic {
    Diagnostic::new(site, format!("{what} past the nesting limit of {}", limits::NESTING))
}

/// From the start of `first` to the end of `last`.
pub(crate) fn span(first: Site, last: Site) -> Site {
    Site { end_line: last.end_line, end_column: last.end_column, ..first }
}
