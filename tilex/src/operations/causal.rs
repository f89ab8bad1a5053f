//! `causal_softmax`, whose mask starts again with each matrix of scores.

use super::Request;
use super::arguments::Arguments;
use super::axes::reshaped;
use super::form::Form;
use crate::Result;
use tilex_runtime::{Tensor, View};

/// The kernel that sees the last two axes. The other one sees rows, and starts again after `N`.
pub(super) const BY_MATRIX: &str = "_causal_softmax";

pub(super) fn request<'a>(given: &Arguments<'a>, _: &'a mut Option<Tensor>) -> Result<Request<'a>> {
    let (x, offset) = (given.tensor("x")?, given.whole_number("offset")?.unwrap_or(0));
    let mut form = Form::new(given, x.dtype())?;
    // With two axes, `x` is taken for square matrices stacked on each other.
    if offset == 0 && !matches!(x.shape(), [_, .., rows, columns] if rows != columns) {
        return Ok(Request::new(form, x.shape()).with("x", x).with("y", given.get("y")));
    }
    form.kernel = BY_MATRIX;
    let matrix = |view: View<'a>| match view.shape() {
        [] | [_] => reshaped(view, &[1, view.len()]),
        _ => view,
    };
    let request = Request::new(form, x.shape()).with("x", matrix(x));
    Ok(request
        .with("offset", given.get("offset"))
        .with_output(given.output(x.shape())?.map(matrix)))
}
