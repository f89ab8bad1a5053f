//! Scans and sorting, one run along the axis at a time.

use super::tile::{Tile, View, temporary_bytes, write};
use super::{Error, Evaluate};
use crate::elementwise::Elementwise::Cast;
use crate::ir::{Scan, Sort};
use std::cmp::Ordering;
use std::rc::Rc;
use tilex_abi::{DType, Scalar};

pub(super) fn scan(op: &Scan, tile: &Tile, evaluate: Evaluate) -> Result<Tile, Error> {
    let wide = Scan::accumulator(tile.dtype);
    let (identity, join) = (op.kind.identity(wide), |a, b| evaluate(op.step(), &[a, b]));
    along(tile, op.axis, tile.dtype, tile.view.shape[op.axis], |run| {
        let (mut before, mut results) = (identity, Vec::new());
        for block in run.chunks(if op.has_blocks() { Scan::BLOCK } else { usize::MAX }) {
            let mut within = identity;
            for &element in block {
                within = join(within, evaluate(Cast(wide), &[element]));
                results.push(evaluate(Cast(tile.dtype), &[join(before, within)]));
            }
            before = join(before, within);
        }
        results
    })
}

pub(super) fn sort(op: &Sort, tile: &Tile, count: usize) -> Result<Tile, Error> {
    along(tile, op.axis, DType::I64, count, |run| {
        let mut positions = Vec::from_iter(0..run.len());
        positions.sort_by(|&a, &b| {
            if op.is_descending { compare(run[b], run[a]) } else { compare(run[a], run[b]) }
        });
        positions[..count]
            .iter()
            .map(|&position| Scalar::int(DType::I64, position as i64))
            .collect()
    })
}

fn compare(a: Scalar, b: Scalar) -> Ordering {
    if !a.dtype().is_float() {
        return a.as_i128().cmp(&b.as_i128());
    }
    let (a, b) = (a.as_f64(), b.as_f64());
    a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
}

/// Replaces each run along `axis` with the `len` elements that `work` makes of it.
fn along(
    tile: &Tile,
    axis: usize,
    dtype: DType,
    len: usize,
    work: impl Fn(&[Scalar]) -> Vec<Scalar>,
) -> Result<Tile, Error> {
    let mut shape = tile.view.shape.clone();
    shape[axis] = len;
    let (mut bytes, view) = (vec![0; temporary_bytes(dtype, &shape)?], View::dense(&shape));
    let ((sources, length, stride), (targets, _, step)) = (tile.view.split(axis), view.split(axis));
    for (source, target) in sources.places().zip(targets.places()).take_while(|_| len > 0) {
        let run = Vec::from_iter((0..length as isize).map(|at| tile.at(source + at * stride)));
        (0..)
            .zip(work(&run))
            .for_each(|(at, result)| write(&mut bytes, target + at * step, result));
    }
    Ok(Tile { dtype, bytes: Rc::new(bytes), view })
}
