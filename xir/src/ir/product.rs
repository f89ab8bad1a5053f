//! Matrix products.

use super::Value;

/// From `left` of shape `[..., M, K]` and `right` of shape `[..., N, K]`, the `[..., M, N]` sums of
/// products along `K`. Both are `f32`, `f64`, `i32` or `i64`, and have the same leading axes.
///
/// The order depends on `K` alone. In each block, term `k` joins partial `k % STRIPES` by a fused
/// multiply-add. The partials join their neighbours pairwise, and the blocks join one total in turn.
/// Everything starts from +0.0, so terms of zero at the end change nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Product {
    pub left: Value,
    pub right: Value,
}

impl Product {
    pub const STRIPES: usize = 8;
    pub const BLOCK: usize = 1024;
}
