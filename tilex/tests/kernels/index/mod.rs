//! The library's index operations.

mod edge_cases;
mod naive;
mod properties;
