//! The index operations and their checks, one element at a time.

use super::Error;
use super::tile::{Axes, Tile, View, element_count};
use crate::elementwise::{Elementwise, evaluate};
use crate::ir::{Combine, Scatter};
use rustc_hash::FxHashMap;
use tilex_abi::{DType, FaultKind, Scalar};

/// The coordinates of the element that is number `flat` in row-major order.
fn point(shape: &[usize], mut flat: usize) -> Axes<usize> {
    let mut point: Axes<usize> = shape.into();
    for coordinate in point.iter_mut().rev() {
        (*coordinate, flat) = (flat % *coordinate, flat / *coordinate);
    }
    point
}

fn points(shape: &[usize]) -> impl Iterator<Item = Axes<usize>> {
    (0..element_count(shape)).map(|flat| point(shape, flat))
}

/// One index for each element that is taken from `tile`.
pub(super) fn spread(tile: &Tile, index: &Tile, axis: usize) -> Tile {
    let mut index = index.clone();
    if index.view.shape.len() < tile.view.shape.len() {
        let mut shape = tile.view.shape.clone();
        shape[axis] = index.view.shape[0];
        index.view = index.view.broadcast(&[axis], shape);
    }
    index
}

/// The place in `view` of what each element of a [spread] index names.
pub(super) fn targets(
    view: &View,
    index: &Tile,
    axis: usize,
    wraps: bool,
) -> impl Iterator<Item = isize> {
    points(&index.view.shape).zip(index.elements()).map(move |(mut point, index)| {
        let origin = if wraps && index.as_i64() < 0 { view.shape[axis] as i64 } else { 0 };
        point[axis] = (origin + index.as_i64()) as usize;
        view.place(&point)
    })
}

pub(super) fn gather(tile: &Tile, index: &Tile, axis: usize, wraps: bool) -> Result<Tile, Error> {
    let index = spread(tile, index, axis);
    let elements = targets(&tile.view, &index, axis, wraps).map(|place| tile.at(place));
    Tile::collect(tile.dtype, &index.view.shape, elements)
}

pub(super) fn scatter(
    op: &Scatter,
    tile: &Tile,
    index: &Tile,
    updates: &Tile,
) -> Result<Tile, Error> {
    let (old, index) = (tile.copied()?, spread(tile, index, op.axis));
    let cast = |value, dtype| evaluate(Elementwise::Cast(dtype), &[value]);
    // For each place that is updated: what has come together there, and of how many values.
    let mut totals: FxHashMap<isize, (Scalar, i64)> = FxHashMap::default();
    for (place, update) in targets(&old.view, &index, op.axis, true).zip(updates.elements()) {
        let Some(combine) = op.combine else {
            totals.insert(place, (update, 1));
            continue;
        };
        let dtype = combine.accumulator(tile.dtype);
        let own = op.include_self.then(|| (cast(old.at(place), dtype), 1));
        let update = cast(update, dtype);
        let total = totals.get(&place).copied().or(own).map_or((update, 1), |(total, count)| {
            (evaluate(combine.step(dtype), &[total, update]), count + 1)
        });
        totals.insert(place, total);
    }
    let element = |place| match (totals.get(&place), op.combine) {
        (None, _) => old.at(place),
        (Some(&(last, _)), None) => last,
        (Some(&(total, count)), Some(Combine::Mean)) => {
            let count = cast(Scalar::int(DType::I64, count), total.dtype());
            let is_float = total.dtype().is_float();
            let divide = if is_float { Elementwise::Div } else { Elementwise::FloorDiv };
            cast(evaluate(divide, &[total, count]), tile.dtype)
        }
        (Some(&(total, _)), Some(_)) => cast(total, tile.dtype),
    };
    Tile::collect(tile.dtype, &old.view.shape, old.view.places().map(element))
}

pub(super) fn repeat(tile: &Tile, counts: &Tile, axis: usize, len: usize) -> Result<Tile, Error> {
    let add = |total: &mut usize, count: Scalar| {
        *total += count.as_i64() as usize;
        Some(*total)
    };
    let ends: Vec<usize> = counts.elements().scan(0, add).collect();
    let mut shape = tile.view.shape.clone();
    shape[axis] = len;
    let element = |mut point: Axes<usize>| {
        point[axis] = match counts.view.shape[..] {
            [] => point[axis] / ends[0],
            _ => ends.partition_point(|&end| end <= point[axis]),
        };
        tile.at(tile.view.place(&point))
    };
    Tile::collect(tile.dtype, &shape, points(&shape).map(element))
}

/// The details of the fault of a `Check::Indices`, if it fails.
pub(super) fn first_outside(
    index: &Tile,
    size: i64,
    first: i64,
    steps: &[i64],
) -> Option<[i64; 3]> {
    let mut indices = index.elements().map(Scalar::as_i64).enumerate();
    let (flat, value) = indices.find(|(_, value)| !(-size..size).contains(value))?;
    let advance = |position: i64, (&coordinate, &step): (&usize, &i64)| {
        position.wrapping_add(step.wrapping_mul(coordinate as i64))
    };
    Some([value, size, point(&index.view.shape, flat).iter().zip(steps).fold(first, advance)])
}

/// The fault of a `Check::Counts`, if it fails.
pub(super) fn miscount(counts: &Tile, sources: i64, len: i64) -> Option<(FaultKind, [i64; 3])> {
    let values = || counts.elements().map(Scalar::as_i64);
    if let Some((position, count)) = (0..).zip(values()).find(|&(_, count)| count < 0) {
        return Some((FaultKind::NegativeCount, [count, 0, position]));
    }
    let (total, fitting) = match values().next() {
        Some(count) if counts.view.shape.is_empty() => {
            (count.saturating_mul(sources), len.checked_div(count).unwrap_or(sources))
        }
        _ => values().fold((0, 0), |(total, fitting): (i64, i64), count| {
            let total = total.saturating_add(count);
            (total, fitting + i64::from(total <= len))
        }),
    };
    let position = fitting.min(sources - 1).max(0);
    (total != len).then_some((FaultKind::CountMismatch, [total, len, position]))
}
