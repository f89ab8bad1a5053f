//! XIR as text. Reading back what a kernel with no dead code prints gives it exactly.
//!
//! ```text
//! kernel scale
//! dims R, N
//! in x: f32[R, N] @1:11-1:12
//! out y: f32[R, N]
//! {
//!     parallel [R] (v0 "r": i64) {
//!         v1 "row": f32[N] = load x[v0, :N]    ; a comment
//!         v2: f32 = reduce sum v1 times v1 axis 0 striped
//!         v3: f32[N] = broadcast v2 []
//!         v4: f32[N] = mul v1, v3
//!         store y[v0, :N], v4
//!     }
//! }
//! ```
//!
//! A subscript is a position, `:len`, `start:+len` or `start:+len:step`. A site follows `@`. A name
//! that is not a plain word goes in quotes.

mod lex;
mod parse;
mod print;
#[cfg(test)]
mod tests;

pub use parse::{ParseError, parse};

use crate::ir::{Order, ParamKind, ReduceKind};
use crate::sym::PairOp;
use tilex_abi::{FaultKind, Role};

const PARAM_KINDS: &[(ParamKind, &str)] = &[
    (ParamKind::Scalar, "scalar"),
    (ParamKind::Tensor(Role::In), "in"),
    (ParamKind::Tensor(Role::Out), "out"),
    (ParamKind::Tensor(Role::InOut), "inout"),
    (ParamKind::Scratch, "scratch"),
];
const REDUCE_KINDS: &[(ReduceKind, &str)] = &[
    (ReduceKind::Sum, "sum"),
    (ReduceKind::Prod, "prod"),
    (ReduceKind::Max, "max"),
    (ReduceKind::Min, "min"),
    (ReduceKind::ArgMax, "argmax"),
    (ReduceKind::ArgMin, "argmin"),
];
const ORDERS: &[(Order, &str)] = &[(Order::Striped, "striped"), (Order::Sequential, "sequential")];
const FAULTS: &[(FaultKind, &str)] = &[
    (FaultKind::IndexOutOfRange, "index_out_of_range"),
    (FaultKind::ZeroDivisor, "zero_divisor"),
    (FaultKind::EmptyReduction, "empty_reduction"),
    (FaultKind::LengthMismatch, "length_mismatch"),
    (FaultKind::ZeroStep, "zero_step"),
    (FaultKind::NegativeCount, "negative_count"),
    (FaultKind::CountMismatch, "count_mismatch"),
    (FaultKind::IndexTooLong, "index_too_long"),
    (FaultKind::Assertion, "assertion"),
    (FaultKind::ShapeMismatch, "shape_mismatch"),
    (FaultKind::BadCount, "bad_count"),
];
const PAIR_OPS: &[(PairOp, &str)] =
    &[(PairOp::Min, "min"), (PairOp::Max, "max"), (PairOp::Div, "div")];

/// Whether `word` is spelled as a value is: `v` and digits.
fn is_value(word: &str) -> bool {
    word.strip_prefix('v').is_some_and(is_digits)
}

fn is_digits(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '.')
}
