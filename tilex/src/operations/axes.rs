//! Merges the axes on either side of the one that an operation works along.

use super::form::Form;
use crate::{Error, Result};
use tilex_runtime::{Shape, Tensor, View};

/// `view`, with one axis if it has none.
pub(super) fn with_an_axis(view: View<'_>) -> View<'_> {
    if view.shape().is_empty() { reshaped(view, &[1]) } else { view }
}

/// For a shape that differs from the view's only in ways that its strides allow.
pub(super) fn reshaped<'a>(view: View<'a>, shape: &[usize]) -> View<'a> {
    view.reshape(shape).expect("the strides allow it")
}

/// None of the elements of `view`, on `rank` axes.
pub(super) fn emptied(view: View<'_>, rank: usize) -> View<'_> {
    let view = with_an_axis(view);
    let none = view.corner(&vec![0; view.shape().len()]).expect("it is no larger");
    reshaped(none, &vec![0; rank])
}

/// The elements of `view` along one axis. If its strides do not allow that, they are those of `copy`.
pub(super) fn flat<'a>(view: View<'a>, copy: &'a mut Option<Tensor>) -> Result<View<'a>> {
    let shape = [view.len()];
    match view.reshape(&shape) {
        Some(flat) => Ok(flat),
        None => Ok(reshaped(copy.insert(view.to_tensor().map_err(Error::runtime)?).view(), &shape)),
    }
}

/// `shape` with another size for `axis`.
pub(super) fn resized(shape: &[usize], axis: usize, size: usize) -> Shape {
    let mut shape: Shape = shape.iter().copied().collect();
    shape[axis] = size;
    shape
}

/// How the axes of tensors of one rank merge.
pub(super) struct Merged {
    /// For each axis that is left, the end of the axes that it stands for.
    ends: Shape,
    /// Where the one that is worked along is among them.
    axis: usize,
}

impl Merged {
    /// The first of `views` is there, and no other is longer than it off `axis`.
    pub fn new(axis: usize, views: &[Option<View>]) -> Self {
        let views = views.iter().flatten();
        let shape = views.clone().next().expect("there is a view").shape();
        let (mut ends, mut position, mut previous) = (Shape::new(), 0, None);
        for (next, &size) in shape.iter().enumerate() {
            let is_common = views.clone().all(|view| view.shape()[next] == size);
            if next != axis && is_common && size == 1 {
                continue;
            }
            let continues = |earlier: usize| {
                let whole = |view: &View| view.strides()[next].checked_mul(size as isize);
                let joins = |view: &View| {
                    view.shape()[earlier] == 1 || whole(view) == Some(view.strides()[earlier])
                };
                earlier != axis && next != axis && is_common && views.clone().all(joins)
            };
            if previous.replace(next).is_some_and(continues) {
                ends.pop();
            }
            if next == axis {
                position = ends.len();
            }
            ends.push(next + 1);
        }
        Self { ends, axis: position }
    }

    pub fn form(&self, mut form: Form) -> Form {
        (form.outer, form.inner) = (self.axis, self.ends.len() - self.axis - 1);
        form
    }

    pub fn apply<'a>(&self, view: View<'a>) -> View<'a> {
        reshaped(view, &self.shape(&view))
    }

    /// For a view whose axis that is worked along has length 1, and is to go.
    pub fn apply_without_axis<'a>(&self, view: View<'a>) -> View<'a> {
        let mut shape = self.shape(&view);
        shape.remove(self.axis);
        reshaped(view, &shape)
    }

    fn shape(&self, view: &View) -> Shape {
        let starts = [0].into_iter().chain(self.ends.iter().copied());
        starts
            .zip(&self.ends)
            .map(|(start, &end)| view.shape()[start..end].iter().product())
            .collect()
    }
}
