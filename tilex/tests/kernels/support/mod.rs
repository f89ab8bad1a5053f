//! What the tests share: arrays, where they lie in memory, plans, and the sweeps over them all.

mod array;
mod launch;
mod subject;
mod system;
mod variants;

pub use array::Array;
pub use launch::{Arguments, Outcome, Placement, Spacing, compare, launch, launch_placed};
pub use subject::{Draw, Subject, Types};
pub use system::{Edge, holds_after_fork};
pub use variants::{Variant, contrasting_variants, every_variant, for_each, is_full_run};

use tilex::{Backend, Kernel, Options, Source};

pub fn library(name: &str) -> Source {
    Source::library(name).unwrap()
}

pub fn text(code: &str) -> Source {
    Source::text("test.tile", code)
}

pub fn interpreter(source: &Source) -> Kernel {
    Kernel::new(source, &Options::new().backend(Backend::Interp)).unwrap()
}
