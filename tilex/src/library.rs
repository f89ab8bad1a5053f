//! The kernels that come with tilex.

use crate::operations::{DEFINITIONS, Definition};
use crate::wording::alternatives;
use crate::{Error, ErrorKind, Result, Source};
use tilex_planner::Plan;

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
    "kernels/routing.tile",
    "kernels/order.tile",
    "kernels/products.tile",
    "kernels/attention.tile",
    "kernels/convolution.tile",
    "kernels/gradients.tile"
];

/// The source of the [operations](crate::operations).
pub(crate) const OPERATIONS: (&str, &str) = embed!["kernels/index.tile"][0];

/// Stored plans name values by their place in the source. These are the values of the library that
/// have moved since a release: the kernel, the old place and the new one.
const MOVED: &[(&str, &str, &str)] = &[("layernorm", "12:31-12:44", "32:24-32:35")];

/// Brings a stored plan up to date, if it is for a kernel of the library.
pub(crate) fn migrate(plan: &mut Plan, source: &Source, kernel: &str) {
    if std::mem::replace(&mut plan.version, Plan::VERSION) == 1 && source.code() == OPERATIONS.1 {
        plan.rename_places(&|place| {
            operation_place(source.selected().unwrap_or(kernel), place)
                .unwrap_or_else(|| place.into())
        });
    }
    let is_ours = || FILES.iter().any(|&(_, code)| code == source.code());
    for &(_, old, new) in MOVED.iter().filter(|(name, ..)| *name == kernel && is_ours()) {
        for choice in plan.phases.iter_mut().flat_map(|phase| &mut phase.choices) {
            if choice.snapshots.remove(old) {
                choice.snapshots.insert(new.into());
            }
            if let Some(layout) = choice.layouts.remove(old) {
                choice.layouts.insert(new.into(), layout);
            }
        }
    }
}

/// Where a place of a version 1 plan is now, in the operation `kernel`. Its source then had a digit for `dim`,
/// literals for its other options, and no variant of its own.
fn operation_place(kernel: &str, place: &str) -> Option<String> {
    let (span, number) = place.split_at(place.find('#').unwrap_or(place.len()));
    let numbers: Vec<usize> =
        span.split([':', '-']).map(|each| each.parse().ok()).collect::<Option<_>>()?;
    let [line, column, _, end] = numbers[..] else { return None };
    let line = line
        + match kernel {
            "_index_add" => 32,
            "_repeat_interleave" => 26,
            _ => 0,
        };
    let text = OPERATIONS.1.lines().nth(line.checked_sub(1)?)?;
    let end = match end > text.find("axis=")? {
        false => end,
        true if kernel == "scatter_reduce" => text.len() + 1,
        true => end + "dim".len() - 1,
    };
    Some(format!("{line}:{column}-{line}:{end}{number}"))
}

/// The names that [`Source::library`] takes.
pub fn library() -> Vec<String> {
    let kernels = |&(name, code): &(&str, &str)| {
        Source::text(name, code).kernels().expect("the tests parse the library")
    };
    let mut names: Vec<String> = FILES.iter().flat_map(kernels).collect();
    names.retain(|name| !name.starts_with('_'));
    for Definition { name, .. } in DEFINITIONS {
        if names.iter().all(|known| known != name) {
            names.push((*name).into());
        }
    }
    names
}

pub(crate) fn find(kernel: &str) -> Result<Source> {
    let Some(definition) = Definition::named(kernel) else {
        return plain(kernel).ok_or_else(|| {
            let others = alternatives(kernel, library().iter().map(String::as_str));
            let message = format!("the library has no kernel called `{kernel}`; {others}");
            Error::new(ErrorKind::Source, message)
        });
    };
    let (name, code) = OPERATIONS;
    Ok(plain(kernel).unwrap_or_else(|| Source::text(name, code).select(kernel)).of(definition))
}

/// A kernel that runs as it is written.
pub(crate) fn plain(kernel: &str) -> Option<Source> {
    // Parsing the other files would be most of the time that a cached kernel takes to start.
    let heading = format!("def {kernel}(");
    let (name, code) = FILES.iter().find(|(_, code)| code.contains(&heading))?;
    let source = Source::text(name, code);
    source.kernels().ok()?.iter().any(|name| name == kernel).then(|| source.select(kernel))
}
