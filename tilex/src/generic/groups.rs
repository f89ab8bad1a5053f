//! A `*B` that does not come first. The body sees one axis, so a call merges the axes that it stands for.

use crate::call::Relabel;
use crate::{Error, ErrorKind, Result};
use tilex_abi::{ParameterKind, Role, Size, limits};
use tilex_runtime::{Argument, Shape, Tensor};
use tilex_xir::template::Template;

/// Lends `work` the arguments with their groups merged. Where strides forbid that, it gets a copy.
pub(super) fn merged<T>(
    template: &Template,
    given: &[Argument],
    work: impl FnOnce(&[Argument], Relabel) -> Result<T>,
) -> Result<T> {
    let groups = Groups::of(template, given)?;
    let (mut merges, mut copies, mut missing) =
        (Vec::new(), Vec::<Option<Tensor>>::new(), Vec::new());
    for (position, (parameter, argument)) in
        template.signature.parameters.iter().zip(given).enumerate()
    {
        match (&parameter.kind, argument) {
            (ParameterKind::Tensor { role, shape }, Argument::Tensor(view))
                if groups.are_in(shape) =>
            {
                let merged = groups.merge(&parameter.name, shape, view.shape())?;
                let needs_copy = view.reshape(&merged).is_none();
                if needs_copy
                    && *role != Role::In
                    && !(view.is_writable() && view.strides().iter().all(|&stride| stride != 0))
                {
                    let message = format!(
                        "`{}` cannot be written to; give it writable memory of its own",
                        parameter.name
                    );
                    return Err(Error::new(ErrorKind::Value, message));
                }
                copies.push(
                    needs_copy.then(|| view.to_tensor()).transpose().map_err(Error::runtime)?,
                );
                merges.push((position, *view, merged, *role));
            }
            (ParameterKind::Tensor { role: Role::Out, shape }, Argument::Missing) => {
                if shape
                    .iter()
                    .map(|axis| groups.lengths(axis).map_or(1, <[usize]>::len))
                    .sum::<usize>()
                    > limits::RANK
                {
                    let message = format!(
                        "`{}` would have more than the limit of {} axes",
                        parameter.name,
                        limits::RANK
                    );
                    return Err(Error::new(ErrorKind::Value, message));
                }
                missing.push(shape);
            }
            _ => {}
        }
    }
    let (mut arguments, mut written) = (given.to_vec(), Vec::new());
    for ((position, view, merged, role), copy) in merges.iter().zip(&mut copies) {
        let copy = copy.as_mut().map(Tensor::view_mut).transpose().map_err(Error::runtime)?;
        written.extend(copy.filter(|_| *role != Role::In).map(|copy| (view, copy)));
        arguments[*position] =
            copy.unwrap_or(*view).reshape(merged).expect("the strides allow it").into();
    }
    let split = |place: usize, own: &[usize]| match groups.are_in(missing[place]) {
        false => own.iter().copied().collect(),
        true => missing[place]
            .iter()
            .zip(own)
            .flat_map(|(axis, own)| groups.lengths(axis).unwrap_or(std::slice::from_ref(own)))
            .copied()
            .collect(),
    };
    let result = work(&arguments, &split)?;
    for (view, copy) in written {
        copy.to_bytes().and_then(|bytes| view.write_bytes(&bytes)).map_err(Error::runtime)?;
    }
    Ok(result)
}

struct Groups<'t> {
    template: &'t Template,
    /// By dim: the lengths of its axes, if it is a group that a tensor gives.
    lengths: Vec<Option<Shape>>,
}

impl<'t> Groups<'t> {
    /// A tensor gives a group once it has no other that is unknown.
    fn of(template: &'t Template, given: &[Argument]) -> Result<Self> {
        let mut groups = Self { template, lengths: vec![None; template.signature.dims.len()] };
        let tensors = || {
            template.signature.parameters.iter().zip(given).filter_map(|each| {
                match (&each.0.kind, each.1) {
                    (ParameterKind::Tensor { shape, .. }, Argument::Tensor(view)) => {
                        Some((&each.0.name, shape, view.shape()))
                    }
                    _ => None,
                }
            })
        };
        for _ in &template.groups {
            for (_, declared, shape) in tensors() {
                let width = |axis: &Size| groups.lengths(axis).map_or(1, <[usize]>::len);
                let unknown = Vec::from_iter(
                    (0..declared.len()).filter(|&at| groups.is_unknown(&declared[at])),
                );
                let [at] = unknown[..] else { continue };
                let [before, after] = [&declared[..at], &declared[at + 1..]]
                    .map(|axes| axes.iter().map(width).sum::<usize>());
                let own = shape.get(before..shape.len().saturating_sub(after)).unwrap_or_default();
                groups.lengths[declared[at].as_dim().expect("a group")] =
                    Some(own.iter().copied().collect());
            }
        }
        match tensors().find(|(_, declared, _)| declared.iter().any(|axis| groups.is_unknown(axis)))
        {
            None => Ok(groups),
            Some((name, ..)) => Err(Error::new(
                ErrorKind::Type,
                format!(
                    "nothing tells where the starred dims of `{name}` end; let another tensor have just one of them, or declare it `T[...]` and pass an axis"
                ),
            )),
        }
    }

    fn is_group(&self, axis: &Size) -> bool {
        axis.as_dim().is_some_and(|dim| self.template.groups.contains(&dim))
    }

    fn is_unknown(&self, axis: &Size) -> bool {
        self.is_group(axis) && self.lengths(axis).is_none()
    }

    fn are_in(&self, declared: &[Size]) -> bool {
        declared.iter().any(|axis| self.is_group(axis))
    }

    fn lengths(&self, axis: &Size) -> Option<&[usize]> {
        self.lengths[axis.as_dim()?].as_deref()
    }

    /// `shape` with one axis for each that is `declared`.
    fn merge(&self, name: &str, declared: &[Size], shape: &[usize]) -> Result<Shape> {
        let mut rest = shape;
        let merged = declared.iter().map(|axis| match self.lengths(axis) {
            Some(lengths) => rest.strip_prefix(lengths).map(|after| {
                rest = after;
                lengths.iter().product()
            }),
            None => rest.split_off_first().copied(),
        });
        merged.collect::<Option<Shape>>().filter(|_| rest.is_empty()).ok_or_else(|| {
            let spell = |axis: &Size| match self.lengths(axis) {
                Some(lengths) => {
                    format!("*{} = {lengths:?}", self.template.signature.formula(axis))
                }
                None => self.template.signature.formula(axis),
            };
            let declared = crate::wording::list(declared.iter().map(spell));
            Error::new(
                ErrorKind::Value,
                format!("`{name}` has the shape {shape:?}, which does not fit [{declared}]"),
            )
        })
    }
}
