//! Launch checks: from a signature and arguments to what compiled code is given.

mod addressing;
mod arguments;
mod check;
mod complaints;
mod dims;
mod launch;
mod overlap;

pub use arguments::Argument;
pub use check::Call;
pub use launch::Launch;
pub(crate) use {addressing::SlotArray, overlap::are_apart};
