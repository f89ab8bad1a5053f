//! The one error type.

use crate::wording::printable;
use std::fmt;
use tilex_runtime::Category;

/// What every fallible function here returns.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Anything that goes wrong. It prints as a message for a person, with the source line at fault
/// where there is one. The wording may change between releases; the [kind](Self::kind) will not.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    location: Option<(u32, u32)>,
}

/// What sort of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The kernel's source has a mistake, or no kernel has the name asked for.
    Source,
    /// A plan is malformed or illegal, or the kernel has no legal plan.
    Plan,
    /// An argument or setting is missing, unknown, or of the wrong kind or dtype.
    Type,
    /// A shape, a number or a tensor file's contents are wrong, or outputs overlap.
    Value,
    /// The kernel met an index out of range.
    Index,
    /// The kernel divided an integer by zero.
    ZeroDivision,
    /// Memory ran out, or a limit on it was passed.
    Memory,
    /// A file could not be read or written.
    Io,
    /// This machine, or this build of tilex, cannot do what was asked.
    Unsupported,
    /// A bug in tilex.
    Internal,
}

impl Error {
    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The line and column in the kernel's source, counting from 1, if the error has a place there.
    pub fn location(&self) -> Option<(u32, u32)> {
        self.0.location
    }

    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        let message = printable(message.to_string().trim_end());
        Self(Box::new(Details { kind, message, location: None }))
    }

    pub(crate) fn at(mut self, line: u32, column: u32) -> Self {
        self.0.location = (line > 0).then_some((line, column));
        self
    }

    pub(crate) fn internal(pass: &str, cause: impl fmt::Display) -> Self {
        let version = env!("CARGO_PKG_VERSION");
        let message = format!(
            "internal error in {pass}: {cause}\n\
             This is a bug in tilex {version}. Please report it, with the kernel and its options."
        );
        Self::new(ErrorKind::Internal, message)
    }

    pub(crate) fn io(action: &str, path: &std::path::Path, cause: std::io::Error) -> Self {
        Self::new(ErrorKind::Io, format!("cannot {action} {}: {cause}", path.display()))
    }

    /// Not a `From`, which would make the runtime's type part of the public API.
    #[cold]
    pub(crate) fn runtime(error: tilex_runtime::Error) -> Self {
        let kind = match error.category() {
            Category::Type => ErrorKind::Type,
            Category::Value => ErrorKind::Value,
            Category::Index => ErrorKind::Index,
            Category::ZeroDivision => ErrorKind::ZeroDivision,
            Category::Memory => ErrorKind::Memory,
            Category::Io => ErrorKind::Io,
            Category::Other => ErrorKind::Unsupported,
        };
        Self::new(kind, error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

/// Keeps its line breaks, since this is what `unwrap` and a failing `main` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}
