//! The kernels that come with tilex.

use crate::wording::alternatives;
use crate::{Error, ErrorKind, Result, Source};

macro_rules! embed {
    ($($path:literal),*) => {
        &[$(($path, include_str!(concat!("../../", $path)))),*]
    };
}

const FILES: &[(&str, &str)] = embed![
    "kernels/norms.tile",
    "kernels/softmax.tile",
    "kernels/activations.tile",
    "kernels/rope.tile",
    "kernels/routing.tile"
];

/// The names that [`Source::library`] takes.
pub fn library() -> Vec<String> {
    files().flat_map(|(_, kernels)| kernels).collect()
}

pub(crate) fn find(kernel: &str) -> Result<Source> {
    match files().find(|(_, kernels)| kernels.iter().any(|name| name == kernel)) {
        Some((source, _)) => Ok(source.select(kernel)),
        None => {
            let others = alternatives(kernel, library().iter().map(String::as_str));
            let message = format!("the library has no kernel called `{kernel}`; {others}");
            Err(Error::new(ErrorKind::Source, message))
        }
    }
}

fn files() -> impl Iterator<Item = (Source, Vec<String>)> {
    FILES.iter().map(|(name, code)| {
        let source = Source::text(name, code);
        let kernels = source.kernels().expect("the tests parse the library");
        (source, kernels)
    })
}
