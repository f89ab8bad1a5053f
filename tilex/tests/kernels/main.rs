//! Compiled kernels against `f64` references and against the interpreter's bits.
//!
//! Dtypes take turns across the plans. With `TILEX_TEST_FULL=1` every plan meets every dtype, and
//! the tests that use a few contrasting plans use them all.

mod columns;
mod edge_cases;
mod faults;
mod hot_shapes;
mod index;
mod library;
mod limits;
mod masks;
mod maths;
mod order;
mod per_row;
mod pipelines;
mod plans;
mod products;
mod reductions;
mod snapshots;
mod strides;
mod support;
