//! Decides how a kernel runs. Knows nothing of LLVM, files or clocks.
//!
//! [`search`] picks a [`Plan`], a plain value. [`resolve`] works out what a plan means for one
//! kernel, and [`check`] confirms that, sharing no logic with either.

mod caches;
mod calibration;
mod check;
mod constants;
mod cost;
mod force;
pub mod graph;
mod json;
mod legality;
mod machine;
mod materialise;
pub mod nest;
pub mod npu;
mod operations;
pub mod partition;
mod plan;
mod problem;
mod resolve;
pub mod schedule;
mod search;

pub use calibration::Calibration;
pub use check::{CheckError, check};
pub use constants::Costs;
pub use cost::{Sample, Work, fit};
pub use force::{Distribution, Forced};
pub use machine::{Arch, Machine, MaskedAccess, Misses};
pub use materialise::Policy;
pub use plan::{Choice, Layout, Packet, PhasePlan, Plan, PlanError, Transform};
pub use problem::{Analysed, Phase, Problem};
pub use resolve::{Resolved, ResolvedPhase, Variant, resolve};
pub use search::{Candidate, Comparison, Effort, PhaseSearch, Search, search};
