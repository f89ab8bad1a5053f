//! Why an experiment stopped.

use std::fmt::Display;
use std::io;
use std::path::Path;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn within(self, place: impl Display) -> Self {
        Self(format!("{place}: {}", self.0))
    }

    /// For `map_err`: "cannot `verb` `path`".
    pub(crate) fn io(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self(format!("cannot {verb} {}: {cause}", path.display()))
    }
}

impl From<tilex_runtime::Error> for Error {
    fn from(error: tilex_runtime::Error) -> Self {
        Self(error.to_string())
    }
}

/// Returns an [`Error`] with this message.
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::Error(format!($($message)*)))
    };
}
pub(crate) use refuse;

pub(crate) fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
