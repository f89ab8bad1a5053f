//! Turns the calls of the operations that take an index, or give one, into calls of kernels.

use super::Request;
use super::arguments::{Arguments, misfit, require_shape};
use super::axes::{Merged, emptied, flat, reshaped, resized, with_an_axis};
use super::form::Form;
use crate::{Error, ErrorKind, Result};
use tilex_abi::{DType, Number};
use tilex_runtime::{Argument, Shape, Tensor, View};

pub(super) fn take<'a>(given: &Arguments<'a>, copy: &'a mut Option<Tensor>) -> Result<Request<'a>> {
    let (x, index) = (flat(given.tensor("x")?, copy)?, given.integers("index")?);
    let (mut form, y) = (Form::new(given, x.dtype())?, given.output(index.shape())?);
    let flatten = |view: View<'a>| view.reshape(&[view.len()]);
    if let (Some(flat), true) = (flatten(index), y.is_none_or(|y| flatten(y).is_some())) {
        let request = Request::new(form, index.shape()).with("x", x).with("index", flat);
        return Ok(request.with_output(y.and_then(flatten)));
    }
    // Otherwise each row of the index gathers from all of `x`.
    (form.kernel, form.outer) = ("gather", index.shape().len() - 1);
    let rows =
        x.broadcast_to(&resized(index.shape(), form.outer, x.len())).map_err(Error::runtime)?;
    Ok(Request::new(form, index.shape()).with("x", rows).with("index", index).with_output(y))
}

/// An index with a position for each element, along `axis` of `x`. As in PyTorch, an empty one may
/// have any shape.
fn full_index<'a>(given: &Arguments<'a>, x: &View, axis: usize) -> Result<View<'a>> {
    let (original, sizes) = (given.integers("index")?, x.shape());
    if original.is_empty() {
        return Ok(emptied(original, sizes.len()));
    }
    let index = with_an_axis(original);
    if index.shape().len() != sizes.len() {
        return Err(misfit("index", &original, format_args!("`x` has {} axes", sizes.len())));
    }
    match (0..sizes.len()).find(|&other| other != axis && index.shape()[other] > sizes[other]) {
        None => Ok(index),
        Some(other) => {
            let rule = format_args!("`x` is {sizes:?}, which is shorter on axis {other}");
            Err(misfit("index", &index, rule))
        }
    }
}

fn shared_index<'a>(given: &Arguments<'a>) -> Result<View<'a>> {
    let index = with_an_axis(given.integers("index")?);
    if index.shape().len() == 1 {
        Ok(index)
    } else {
        Err(misfit("index", &index, "it must have one axis"))
    }
}

/// `x` with at least one axis, its shape as it was given, and the axis to work along.
fn subject<'a>(given: &Arguments<'a>) -> Result<(View<'a>, Shape, usize)> {
    let x = given.tensor("x")?;
    Ok((with_an_axis(x), x.shape().iter().copied().collect(), given.required_axis(&x)?))
}

/// The request with `views`, which are of one rank and start with `x`, and an output of `shape`.
pub(super) fn merged<'a, const N: usize>(
    given: &Arguments<'a>,
    axis: usize,
    views: [(&'static str, View<'a>); N],
    shape: &[usize],
) -> Result<Request<'a>> {
    let rank = views[0].1.shape().len();
    // The output of a gather has the shape of its index, and is emptied along with it.
    let like_the_index = |y: View<'a>| match given.operation() == "gather" && y.is_empty() {
        true => emptied(y, rank),
        false => with_an_axis(y),
    };
    let (y, mut all) = (given.output(shape)?.map(like_the_index), [None; 4]);
    all.iter_mut().zip(views).for_each(|(place, (_, view))| *place = Some(view));
    all[N] = y;
    let axes = Merged::new(axis, &all);
    let request = Request::new(axes.form(Form::new(given, views[0].1.dtype())?), shape);
    let add = |request: Request<'a>, (name, view)| request.with(name, axes.apply(view));
    Ok(views.into_iter().fold(request, add).with_output(y.map(|y| axes.apply(y))))
}

pub(super) fn gather<'a>(given: &Arguments<'a>, _: &'a mut Option<Tensor>) -> Result<Request<'a>> {
    let (x, _, axis) = subject(given)?;
    let index = full_index(given, &x, axis)?;
    merged(given, axis, [("x", x), ("index", index)], given.tensor("index")?.shape())
}

pub(super) fn select<'a>(given: &Arguments<'a>, _: &'a mut Option<Tensor>) -> Result<Request<'a>> {
    let ((x, shape, axis), index) = (subject(given)?, shared_index(given)?);
    let stays_0d = shape.is_empty() && index.len() == 1;
    let shape = if stays_0d { shape } else { resized(x.shape(), axis, index.len()) };
    Ok(merged(given, axis, [("x", x)], &shape)?.with("index", index))
}

pub(super) fn scatter<'a>(
    given: &Arguments<'a>,
    copy: &'a mut Option<Tensor>,
) -> Result<Request<'a>> {
    let (x, shape, axis) = subject(given)?;
    let index = full_index(given, &x, axis)?;
    let src = match given.get("src") {
        Argument::Number(number) => {
            let element = copy.insert(element(number, x.dtype())?).view();
            element.broadcast_to(index.shape()).map_err(Error::runtime)?
        }
        _ if index.is_empty() => emptied(given.tensor("src")?, index.shape().len()),
        _ => given.tensor("src")?,
    };
    let Some(used) = with_an_axis(src).corner(index.shape()) else {
        let rule = format_args!("it must be at least that of `index`, {:?}", index.shape());
        return Err(misfit("src", &src, rule));
    };
    if given.has_parameter("reduce") && matches!(given.get("reduce"), Argument::Missing) {
        return Err(given.missing("reduce"));
    }
    merged(given, axis, [("x", x), ("index", index), ("src", used)], &shape)
}

/// `src` as a tensor with no axes. As in PyTorch, a float is truncated for an integer dtype.
fn element(src: Number, dtype: DType) -> Result<Tensor> {
    const INTEGERS: std::ops::Range<f64> = i64::MIN as f64..i64::MAX as f64;
    let number = match src {
        Number::Int(int) if dtype == DType::Bool => Number::Bool(int != 0),
        Number::Float(float) if dtype == DType::Bool => Number::Bool(float != 0.0),
        Number::Float(float) if dtype.is_integer() && INTEGERS.contains(&float) => {
            Number::Int(float as i64)
        }
        _ => src,
    };
    let scalar =
        tilex_runtime::with_default_floats(|| number.to_scalar(dtype)).ok_or_else(|| {
            let message = format!("`src` is {src}, which {dtype} cannot hold; convert `x` first");
            Error::new(ErrorKind::Value, message)
        })?;
    let mut tensor = Tensor::zeros(dtype, &[]).map_err(Error::runtime)?;
    let bytes = &scalar.bits().to_le_bytes()[..dtype.size()];
    tensor.view_mut().and_then(|view| view.write_bytes(bytes)).map_err(Error::runtime)?;
    Ok(tensor)
}

/// `index_add` and `index_copy`.
pub(super) fn update<'a>(given: &Arguments<'a>, _: &'a mut Option<Tensor>) -> Result<Request<'a>> {
    let ((x, shape, axis), index) = (subject(given)?, shared_index(given)?);
    let source = with_an_axis(given.tensor("source")?);
    require_shape("source", &source, &resized(x.shape(), axis, index.len()))?;
    let request = merged(given, axis, [("x", x), ("source", source)], &shape)?.with("index", index);
    Ok(match given.get("alpha") {
        Argument::Missing => request,
        alpha => request.with("alpha", alpha),
    })
}

/// `argmax` and `argmin`.
pub(super) fn locate<'a>(
    given: &Arguments<'a>,
    copy: &'a mut Option<Tensor>,
) -> Result<Request<'a>> {
    let original = given.tensor("x")?;
    let (named, keepdim) = (given.axis(&original)?, given.flag("keepdim", false)?);
    let size = |(axis, &size): (usize, &usize)| match named {
        Some(named) if named != axis => Some(size),
        _ => keepdim.then_some(1),
    };
    let shape: Shape = original.shape().iter().enumerate().filter_map(size).collect();
    let (x, axis) = match named {
        Some(axis) => (with_an_axis(original), axis),
        None => (flat(original, copy)?, 0),
    };
    let y = given.output(&shape)?.map(|y| reshaped(y, &resized(x.shape(), axis, 1)));
    let axes = Merged::new(axis, &[Some(x), y]);
    let request = Request::new(axes.form(Form::new(given, x.dtype())?), &shape);
    Ok(request.with("x", axes.apply(x)).with_output(y.map(|y| axes.apply_without_axis(y))))
}

pub(super) fn softmax<'a>(given: &Arguments<'a>, _: &'a mut Option<Tensor>) -> Result<Request<'a>> {
    let x = given.tensor("x")?;
    if !x.dtype().is_float() {
        let message = format!("`x` is {}; convert it to a float dtype, such as f32", x.dtype());
        return Err(Error::new(ErrorKind::Type, message));
    }
    match given.axis(&x)? {
        Some(axis) if axis + 1 < x.shape().len() => merged(given, axis, [("x", x)], x.shape()),
        _ => {
            let request = Request::new(Form::new(given, x.dtype())?, x.shape());
            Ok(request.with("x", x).with("y", given.get("y")))
        }
    }
}
